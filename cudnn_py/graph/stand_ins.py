"""Pointwise graphs on contiguous rows, which stand in for the fixed-function calls that a JIT-only cuDNN lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cudnn_py import _foreign
from cudnn_py._core import rounding
from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64, DType
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.nodes.pointwise import PointwiseNodes
from cudnn_py.graph.recording import record_graph

_SHORTEST, _LONGEST = 2**16, 2**24  # elements in a block. Lengths are powers of two, so a few kernels serve all sizes


def transform(recorder: Recorder, source: Region, target: Region, scale: float, add: bool) -> None:
    """Write `scale * source` to `target`, or add it."""
    if add:
        combine(recorder, "add", source, target, target, (scale, 1))
    else:
        _map(recorder, _scaled, [source], target, scale)


def combine(recorder: Recorder, mode: str, a: Region, b: Region, out: Region, factors: tuple[float, float]) -> None:
    """`out = mode(factors[0] * a, factors[1] * b)`. The minimum and the maximum keep NaN."""
    _map(recorder, _combined, [a, b], out, mode, factors)


def select(recorder: Recorder, x: Region, where: Region, out: Region) -> None:
    """`out` is `x` where `where` is above 0, and 0 elsewhere."""
    _map(recorder, _selected, [x, where], out)


def _scaled(graph: PointwiseNodes, x: GraphTensor, factor: float) -> GraphTensor:
    return graph.pointwise("identity", x) if factor == 1 else x * float(factor)


def _combined(
    graph: PointwiseNodes, a: GraphTensor, b: GraphTensor, mode: Any, factors: Sequence[float]
) -> GraphTensor:
    a, b = _scaled(graph, a, factors[0]), _scaled(graph, b, factors[1])
    if mode not in ("min", "max"):
        return graph.pointwise(mode, a, b)
    # The nodes of these names drop NaN. Here a NaN in b fails the first comparison, and one in a the second.
    best = graph.pointwise("binary_select", a, b, a <= b if mode == "min" else a >= b)
    return graph.pointwise("binary_select", best, a, a >= float("-inf"))


def _selected(graph: PointwiseNodes, x: GraphTensor, where: GraphTensor) -> GraphTensor:
    return graph.pointwise("binary_select", x, 0.0, where > 0.0)


@functools.lru_cache(maxsize=64)
def _graph(build: Callable[..., GraphTensor], length: int, types: tuple[DType, ...], *options: Any) -> PointwiseNodes:
    graph = PointwiseNodes()
    inputs = [graph.input(str(number), TensorSpec((length,), dtype)) for number, dtype in enumerate(types[:-1])]
    graph.output(str(len(inputs)), build(graph, *inputs, *options), dtype=types[-1])
    return graph


def _map(
    recorder: Recorder, build: Callable[..., GraphTensor], reads: list[Region], out: Region, *options: Any
) -> None:
    """The regions are dense and have one layout. `out` may be one of `reads`."""
    if FLOAT64 in (types := tuple(region.dtype for region in (*reads, out))):
        raise NotSupportedError(_foreign.needs_full_library("arithmetic in float64, which this route uses,"))
    for block in rounding.padded_blocks(recorder, out.size, _SHORTEST, _LONGEST):
        with recorder.scope():
            parts = [block.of(region.flat()) for region in (*reads, out)]
            wholes = [_whole(recorder, part, block.length) for part in parts]
            for part, whole in zip(parts[:-1], wholes, strict=False):
                if whole is not part:
                    copying.copy(recorder, part, whole.narrow(0, 0, block.count))
            regions = {str(number): whole for number, whole in enumerate(wholes)}
            record_graph(recorder, _graph(build, block.length, types, *options), regions)
            if wholes[-1] is not parts[-1]:
                copying.copy(recorder, wholes[-1].narrow(0, 0, block.count), parts[-1])


def _whole(recorder: Recorder, part: Region, length: int) -> Region:
    is_usable = part.size == length and part.alignment >= ALIGNMENT
    return part if is_usable else recorder.scratch(TensorSpec((length,), part.dtype))


copying.transform_by_graph = transform
