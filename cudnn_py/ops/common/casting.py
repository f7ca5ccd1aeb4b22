"""Arithmetic on integers and booleans, which only cuDNN's pointwise graphs can read.

Those compute in float32, so a result is exact only if its odd part is at most `EXACT`.
"""

from __future__ import annotations

from collections.abc import Callable

from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region, Slot
from cudnn_py._core.rounding import capacity
from cudnn_py.arrays.dtypes import FLOAT32, INT32, DType
from cudnn_py.arrays.spec import TensorSpec, byte_range
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.recording import record_graph

EXACT = 2**24

_ROW = 64
_FEWEST_ROWS, _MANY_ROWS = 16, 2**14  # between these, a power of two spares a growing mask most compilations


def _map(recorder: Recorder, build: Callable[..., GraphTensor], dtype: DType, *regions: Region) -> Region:
    """Apply `build` to regions of one layout. The result has that layout too.

    The engines want aligned, packed rows, so all the memory that a region spans is copied and mapped, gaps and all.
    """
    first, graph = regions[0], Graph()
    low, high = byte_range(first.spec)
    rows = round_up((high - low) // first.dtype.itemsize, _ROW) // _ROW
    shape = (1, capacity(rows, _FEWEST_ROWS) if recorder.dynamic or rows < _MANY_ROWS else rows, _ROW)
    named = {"result": recorder.scratch(TensorSpec(shape, dtype), first.name)}
    with recorder.scope():
        sources = []
        for number, region in enumerate(regions):
            spec = TensorSpec(shape, region.dtype)
            named[f"x{number}"] = copy = recorder.scratch(spec)
            recorder.driver("cuMemcpyDtoDAsync", copy, Slot(region.index, region.offset + low), high - low)
            sources.append(graph.input(f"x{number}", spec))
        graph.output("result", build(graph, *sources), dtype=dtype)
        record_graph(recorder, graph, named)
    return named["result"].view(first.shape, first.strides, -low // first.dtype.itemsize)


def to_float(recorder: Recorder, integers: Region) -> Region:
    return _map(recorder, lambda g, x: g.pointwise("identity", x, compute_dtype=FLOAT32), FLOAT32, integers)


def log_of_mask(recorder: Recorder, mask: Region, dtype: DType) -> Region:
    """0 for True and -inf for False."""
    return _map(
        recorder, lambda g, x: g.pointwise("log", g.pointwise("identity", x, compute_dtype=FLOAT32)), dtype, mask
    )


def combine(recorder: Recorder, mode: str, a: Region, b: Region, dtype: DType = INT32) -> Region:
    return _map(recorder, lambda g, x, y: g.pointwise(mode, x, y, compute_dtype=FLOAT32), dtype, a, b)


def multiple(recorder: Recorder, a: Region, factor: int) -> Region:
    return _map(recorder, lambda g, x: g.pointwise("mul", x, float(factor), compute_dtype=FLOAT32), INT32, a)


def quotient(recorder: Recorder, number: float, divisor: Region, least: float = 0.0) -> Region:
    """`number / divisor`, for a float32 region of any alignment. `least` is added to the divisor."""
    return _map(recorder, lambda g, x: g.pointwise("reciprocal", x + least) * float(number), FLOAT32, divisor)
