"""Dropout's mask from a seed on the device, for work outside fused attention.

cuDNN's own generator is seeded from the host, and its graphs draw random numbers only inside fused attention. With
equal scores and one-hot values, that attention's output is its mask. Among each eight queries, the last six repeat
the decisions of the first two, so only those are kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudnn_py._core import rounding
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.launch import Constant
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.compile.attention_guards import rounds_rate
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.scaled_dot_product_attention.arguments import AttentionInputs, Settings
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused
from cudnn_py.runtime.faults import has_fault

_KEYS, _TILE, _HEAD_SIZE = 128, 128, 16
_DIGITS, _NUMBERS = 16, 32  # of each number, and for each query, where the rate is made from draws at 1/2
_MOST = 2**28
_FEWEST_PAIRS = 1024  # for dynamic sizes. Their 64 tiles of queries do not yet fill a GPU


class DrawnMask:
    """`count` decisions, which each call hands out some more of.

    With dynamic sizes they are the first of a power of two, and may differ. So all passes must be dynamic, or none.
    """

    def __init__(self, recorder: Recorder, rate: float, seed: Region, count: int) -> None:
        if count > _MOST:
            raise NotSupportedError(
                f"dropout needs {count:,} random numbers, but here a (seed, offset) serves up to {_MOST:,}; "
                "pass an integer seed"
            )
        self._math, self.rate, self._used = Arithmetic(recorder), rate, 0
        is_faulty = has_fault("sdpa-dropout-rate", recorder.compute_capability)
        if not (is_faulty and rounds_rate(rate)):
            self._kept = _draw(recorder, rate, seed, count, np.eye(_KEYS))
            return
        # The rate 1/2 needs no rounding. Its decisions become the binary digits of numbers from 0 to 1.
        digits = 0.5 ** np.arange(1, _DIGITS + 1)[:, None]
        self._kept = _draw(recorder, 0.5, seed, count, np.kron(np.eye(_NUMBERS), digits), minus=rate)

    def take(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> Region:
        """The next decisions, as bfloat16 numbers that are above 0 for what is kept."""
        self._used += prod(shape)
        return self._kept.view(shape, strides, self._used - prod(shape))

    def __call__(self, shape: Sequence[int]) -> Region:
        return self._math.load(self.take(shape))


def _draw(
    recorder: Recorder, rate: float, seed: Region, count: int, values: NDArray[Any], minus: float | None = None
) -> Region:
    """At least `count` numbers in bfloat16: rows of decisions, each 0 or 1, times the (keys, width) matrix `values`.

    With `minus`, they are computed in float16, for its three more digits, and that is taken from each.
    """
    (keys, width), dtype = values.shape, "bfloat16" if minus is None else "float16"
    pairs = round_up(-(-count // (2 * width)), _TILE // 8)
    numbers = recorder.scratch(packed((pairs, 2 * width), "bfloat16"))
    queries = 8 * (rounding.capacity(pairs, _FEWEST_PAIRS) if recorder.dynamic else pairs)
    with recorder.scope():
        q, k = (staging.filled(recorder, packed((1, 1, n, _HEAD_SIZE), dtype), 0) for n in (queries, keys))
        # This undoes the softmax and dropout's own factor.
        weights = Constant((values * keys * (1 - rate)).astype(q.dtype).ravel())
        v = recorder.constant("the values", weights).view((1, 1, keys, width))
        drawn = recorder.scratch(packed((1, 1, queries, width), dtype))
        fused = Fused(Settings(1.0, False, None, None, rate, False, False), None, rehearses=False)
        with recorder.exactly():  # these sizes are rounded already
            fused.forward(recorder, AttentionInputs(q, k, v, seed=seed), drawn, None)
        distinct = drawn.view(numbers.shape, (8 * width, 1))
        if minus is not None:
            math = Arithmetic(recorder, FLOAT32)
            wide = math.load(distinct).reshape((1, 1, *numbers.shape))
            distinct = math.combine("add", wide, -minus, out=wide).reshape(numbers.shape)
        copying.copy(recorder, distinct, numbers)
    return numbers
