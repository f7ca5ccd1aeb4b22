"""Dropout's mask from a seed on the device, for work outside fused attention.

cuDNN's own generator is seeded from the host, and its graphs draw random numbers only inside fused attention. With
equal scores and one-hot values, that attention's output is its mask. Among each eight queries, the last six repeat
the decisions of the first two, so only those are kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.launch import Constant
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.scaled_dot_product_attention.arguments import AttentionInputs, Settings
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused
from cudnn_py.ops.steps.arithmetic import Arithmetic
from cudnn_py.plans import copying, staging
from cudnn_py.plans.recorder import Recorder, round_up
from cudnn_py.plans.region import Region

_KEYS, _TILE, _HEAD_SIZE = 128, 128, 16
_MOST = 2**28


class DrawnMask:
    """`count` decisions, which each call hands out some more of, as factors of 0 or 1 / (1 - rate)."""

    def __init__(self, recorder: Recorder, rate: float, seed: Region, count: int) -> None:
        if count > _MOST:
            raise NotSupportedError(
                f"dropout needs {count:,} random numbers, but here a (seed, offset) serves up to {_MOST:,}; "
                "pass an integer seed"
            )
        self._math, self._rate, self._used = Arithmetic(recorder), rate, 0
        pairs = round_up(-(-count // (2 * _KEYS)), _TILE // 8)
        self._kept = recorder.scratch(packed((pairs, 2 * _KEYS), "bfloat16"))
        with recorder.scope():
            q, k = (staging.filled(recorder, packed((1, 1, n, _HEAD_SIZE), "bfloat16"), 0) for n in (8 * pairs, _KEYS))
            identity = Constant(np.eye(_KEYS, dtype=q.dtype).ravel())
            v = recorder.constant("the values", identity).view((1, 1, _KEYS, _KEYS))
            mask = recorder.scratch(packed((1, 1, 8 * pairs, _KEYS), q.dtype))
            fused = Fused(Settings(1.0, False, None, None, rate, False, False), None)
            fused.forward(recorder, AttentionInputs(q, k, v, seed=seed), mask, None)
            copying.copy(recorder, mask.view(self._kept.shape, (8 * _KEYS, 1)), self._kept)

    def take(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> Region:
        """The next decisions, as bfloat16 numbers that are above 0 for what is kept."""
        self._used += prod(shape)
        return self._kept.view(shape, strides, self._used - prod(shape))

    def __call__(self, shape: Sequence[int]) -> Region:
        math, kept = self._math, self.take(shape)
        factors = staging.filled(math.recorder, packed(shape, math.dtype), 1 / (1 - self._rate))
        return math.select(factors, math.load(kept))
