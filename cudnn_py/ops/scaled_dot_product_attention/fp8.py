"""The scales and the padding that FP8 attention's graphs need."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.ops.common import casting
from cudnn_py.ops.scaled_dot_product_attention import operands
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8_GRADIENT_SCALES,
    FP8_SCALES,
    AttentionInputs,
    memory_order,
)
from cudnn_py.ops.scaled_dot_product_attention.patterns import FP8_WEIGHT_SCALE
from cudnn_py.runtime.faults import has_fault

_LEAST_MAXIMUM, _QUERIES = 1e-30, 64
_HIGHEST = {"float8_e4m3fn": 448, "float8_e5m2": 57344}


def _number(recorder: Recorder, value: float) -> Region:
    return staging.filled(recorder, packed((1, 1, 1, 1), FLOAT32), value)


def _scales(recorder: Recorder, inputs: AttentionInputs, names: tuple[str, ...], *maxima: str) -> dict[str, Region]:
    own = {"weights_scale": FP8_WEIGHT_SCALE, "weights_descale": 1 / FP8_WEIGHT_SCALE}
    own |= {f"{name}_amax": 0 for name in maxima}
    given = {name: operands.column(getattr(inputs, name) or _number(recorder, 1)) for name in names}
    return given | {name: _number(recorder, value) for name, value in own.items()}


def forward_scales(recorder: Recorder, inputs: AttentionInputs) -> dict[str, Region]:
    return _scales(recorder, inputs, FP8_SCALES, "weights", "y")


@contextmanager
def whole_queries(
    recorder: Recorder, q: Region, dy: Region, y: Region, lse: Region, dq: Region | None
) -> Iterator[list[Any]]:
    """Give the same with more queries, where their number has the fault. Those are zeros, and add to no gradient."""
    steps = operator.index(q.shape[2])
    if not (steps % _QUERIES and has_fault("sdpa-fp8-last-queries", recorder.compute_capability)):
        yield [q, dy, y, lse, dq]
        return

    def longer(x: Region) -> TensorSpec:
        order = memory_order(x.spec) if len(x.shape) == 4 else None
        return packed((*x.shape[:2], round_up(steps, _QUERIES), *x.shape[3:]), x.dtype, order)

    with staging.cropped(recorder, dq, longer(dq)) if dq else nullcontext() as target:
        yield [*(staging.padded(recorder, x, longer(x)) for x in (q, dy, y, lse)), target]


def record_backward(
    recorder: Recorder, inputs: AttentionInputs, regions: dict[str, Region], launch: Callable[[], None]
) -> None:
    """Add the scales to `regions`, and launch.

    The kernel rounds the scores' gradient to FP8, where it would vanish without a good scale. Unless the caller has
    one, a first launch finds the largest magnitude.
    """
    regions |= _scales(recorder, inputs, FP8_SCALES + FP8_GRADIENT_SCALES, "dscores", "dq", "dk", "dv")
    regions["y_descale"] = casting.quotient(recorder, 1, regions.pop("out_scale"))
    regions["dscores_descale"] = casting.quotient(recorder, 1, regions["dscores_scale"])
    launch()
    if inputs.dscores_scale is None:
        highest = _HIGHEST[inputs.q.dtype.name]
        regions["dscores_scale"] = casting.quotient(recorder, highest, regions["dscores_amax"], _LEAST_MAXIMUM)
        regions["dscores_descale"] = casting.quotient(recorder, 1, regions["dscores_scale"])
        launch()
