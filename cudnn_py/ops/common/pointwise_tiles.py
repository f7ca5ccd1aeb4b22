"""Element-by-element work of any size, rank and broadcast, cut into the matrices that cuDNN gets right."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from cudnn_py._core import rounding
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py._core.rounding import Block
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.base.contract import Sizes
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.layouts import like, memory_order

Engine = Literal["graph", "fixed_function"]
ROUTES: dict[str, Engine | None] = {"mapped": None, "graph": "graph", "fixed_function": "fixed_function"}
"""The routes of an operation that only maps. The first takes whichever engine suits each tile."""

TILE = 2**24
"""The most elements in one call, which bounds the scratch that a call needs."""
_MOST_ALONG_AN_AXIS = 65535
_FOLD = 1024  # a longer row is only taken if it folds into rows of this length
_NOT_WORTH_COMPILING = 2**16
_SMALLEST_TILE, _FEWEST_COLUMNS = 2**16, 64  # for dynamic sizes
_MANY_ROWS, _WORTH_A_CALL = 2**14, 2**19  # over that many rows, and shorter, are copied several at a time


class Formula(NamedTuple):
    """One function of broadcast operands, for either or both of cuDNN's ways to compute it."""

    name: str
    graph: Callable[..., GraphTensor] | None
    """Takes a `Graph` and its inputs. It computes in float32, so it gets no float64 data."""
    fixed_function: Callable[..., Region] | None
    """Takes an `Arithmetic` and its operands, which it must not change. The result has the full shape."""
    broadcasts: bool = False
    """Whether the two take a row, a column or one number beside a whole matrix. If not, operands are repeated."""


def map_elements(
    recorder: Recorder, formula: Formula, reads: Sequence[Region], out: Region, engine: Engine | None = None
) -> None:
    """`out = formula(*reads)`. The operands have the rank of `out`, and broadcast to it. One may be `out` itself."""
    if not out.size:
        return
    order = memory_order(out.spec)
    reads = [read.without_repeats() if formula.broadcasts else read.broadcast(out.shape) for read in reads]
    with recorder.scope(), staging.writable(recorder, out, like(out.spec)) as dense:
        matrices, (rows, columns) = _as_matrices(recorder, reads, out.shape, order)
        target, is_in_place = dense.view((rows, columns)), any(matrix.index == dense.index for matrix in matrices)
        is_rounded = recorder.dynamic and rows * columns > 1  # one number would pass for one that broadcasts
        for box in (_rounded_tiles if is_rounded else _tiles)(recorder, rows, columns):
            with recorder.scope(), _written_tile(recorder, target, box, is_in_place) as tile:
                parts = [staging.padded(recorder, _cut(x, box), _tile_spec(x, box), zeros=False) for x in matrices]
                _compute(recorder, formula, parts, tile, engine)


def sizes_of(reads: Sequence[TensorSpec], out: TensorSpec) -> Sizes:
    """Name the sizes that mapping these operands compiles for. The columns count only where an operand broadcasts."""
    shapes = [(1,) * (out.ndim - read.ndim) + read.shape for read in reads]
    groups, _ = _grouped_axes(shapes, out.shape, memory_order(out))
    columns = math.prod(out.shape[axis] for axis in groups[1]) if groups[0] else 0
    return Sizes(None, {"rows": out.size, "columns": columns})


def _grouped_axes(
    reads: Sequence[tuple[int, ...]], shape: tuple[int, ...], order: Sequence[int]
) -> tuple[tuple[list[int], list[int]], list[list[bool]]]:
    """The axes that make the rows and those that make the columns, and whether each operand has the two.

    The columns are the innermost axes that each operand has all or none of.
    """
    axes = [axis for axis in order if shape[axis] > 1]
    patterns = [[read[axis] > 1 for read in reads] for axis in axes]
    split = max((i + 1 for i, pattern in enumerate(patterns) if pattern != patterns[-1]), default=0)
    groups = axes[:split], axes[split:]
    spans = [[any(read[axis] > 1 for axis in group) or not group for group in groups] for read in reads]
    if not any(map(all, spans)):
        spans[0] = [True, True]
    return ([], axes) if all(has_rows == has_columns for has_rows, has_columns in spans) else groups, spans


def _as_matrices(
    recorder: Recorder, reads: Sequence[Region], shape: tuple[int, ...], order: Sequence[int]
) -> tuple[list[Region], tuple[int, int]]:
    """Each operand as a whole matrix, a row, a column or one number. At least one is a whole matrix.

    One that has only some of the rows' axes is repeated along the rest.
    """
    groups, spans = _grouped_axes([read.shape for read in reads], shape, order)
    rows, columns = (math.prod(shape[axis] for axis in group) for group in groups)

    matrices = []
    for read, (has_rows, has_columns) in zip(reads, spans, strict=True):
        kept = groups[0] * has_rows + groups[1] * has_columns
        spec = packed([size if axis in kept else 1 for axis, size in enumerate(shape)], read.dtype, order)
        if spec.shape == read.without_repeats().shape:
            dense = staging.readable(recorder, read, spec)
        else:
            dense = recorder.scratch(spec, read.name)
            copying.copy(recorder, read.broadcast(spec.shape), dense)
        matrices.append(dense.view((rows if has_rows else 1, columns if has_columns else 1)))
    return matrices, (rows, columns)


_Box = tuple[Block, Block]


def _tiles(recorder: Recorder, rows: int, columns: int) -> Iterator[_Box]:
    if columns <= _MOST_ALONG_AN_AXIS or (recorder.allow_copy and rows > _MANY_ROWS and columns < _WORTH_A_CALL):
        parts = -(-columns // (_MOST_ALONG_AN_AXIS // 16 * 16))
        width = columns if columns <= _MOST_ALONG_AN_AXIS else round_up(-(-columns // parts), 16)
        for down in rounding.exact_blocks(recorder, rows, min(_MOST_ALONG_AN_AXIS, TILE // width)):
            yield from ((down, across) for across in rounding.exact_blocks(recorder, columns, width))
        return
    tail = columns % _FOLD
    for row in recorder.passes(rows):
        yield from ((Block(row, 1, 1), across) for across in rounding.exact_blocks(recorder, columns - tail, TILE))
        if tail:
            yield Block(row, 1, 1), Block(columns - tail, tail, tail)


def _rounded_tiles(recorder: Recorder, rows: int, columns: int) -> Iterator[_Box]:
    if rows == 1:
        yield from ((Block(0, 1, 1), across) for across in rounding.blocks(recorder, columns, _SMALLEST_TILE, TILE))
        return
    if "columns" in recorder.dynamic:
        pieces = rounding.padded_blocks(recorder, columns, _FEWEST_COLUMNS, _MOST_ALONG_AN_AXIS)
    else:
        pieces = rounding.exact_blocks(recorder, operator.index(columns), _MOST_ALONG_AN_AXIS)
    for across in pieces:
        most = min(_MOST_ALONG_AN_AXIS, TILE // across.length)
        for down in rounding.blocks(recorder, rows, max(_SMALLEST_TILE // across.length, 2), most):
            yield down, across


def _cut(matrix: Region, box: _Box) -> Region:
    for axis, block in enumerate(box):
        if matrix.shape[axis] > 1:
            matrix = block.of(matrix, axis)
    return matrix


def _tile_spec(matrix: Region, box: _Box) -> TensorSpec:
    shape = [block.length if size > 1 else 1 for block, size in zip(box, matrix.shape, strict=True)]
    return packed(shape, matrix.dtype)


@contextmanager
def _written_tile(recorder: Recorder, out: Region, box: _Box, is_in_place: bool) -> Iterator[Region]:
    """A place for a tile of the result. In place, what a later tile covers too must stay as it is."""
    spec, (down, across) = _tile_spec(out, box), box
    if is_in_place and (down.repeats or across.repeats):
        yield (tile := recorder.scratch(spec))
        new = _cut(out, (down.without_repeats(), across.without_repeats()))
        copying.copy(recorder, tile.view(new.shape, spec.strides, down.repeats * across.length + across.repeats), new)
    else:
        with staging.cropped(recorder, _cut(out, box), spec) as tile:
            yield tile


@functools.lru_cache(maxsize=16)  # most tiles of an array are alike
def _graph(build: Callable[..., GraphTensor], reads: tuple[TensorSpec, ...], out: TensorSpec) -> Graph:
    graph = Graph()
    result = build(graph, *(graph.input(f"x{number}", spec) for number, spec in enumerate(reads)))
    graph.output("y", result, dtype=out.dtype, strides=out.strides)
    return graph


def _compute(recorder: Recorder, formula: Formula, reads: Sequence[Region], out: Region, engine: Engine | None) -> None:
    types = {region.dtype for region in (*reads, out)}
    fixed = None if engine == "graph" else formula.fixed_function
    build = None if engine == "fixed_function" or FLOAT64 in types else formula.graph
    is_small = types == {FLOAT32} and out.size <= _NOT_WORTH_COMPILING
    if build and not (fixed and is_small and recorder.has_fixed_function):
        graph = _graph(build, tuple(read.spec for read in reads), out.spec)
        try:
            record_graph(recorder, graph, {f"x{number}": read for number, read in enumerate(reads)} | {"y": out})
            return
        except NotSupportedError:
            if fixed is None:
                raise
    if fixed is None:
        if FLOAT64 in types and (engine == "graph" or formula.fixed_function is None):
            kind = "engine" if formula.fixed_function else "engine or call"
            raise NotSupportedError(f"cuDNN has no float64 {kind} for {formula.name}; use float32")
        raise NotSupportedError(f"this route cannot compute {formula.name} accurately in {out.dtype}")
    arithmetic = Arithmetic(recorder, FLOAT64 if FLOAT64 in types else FLOAT32)
    *operands, target = (region.view((1, 1, *region.shape)) for region in (*reads, out))
    arithmetic.store(fixed(arithmetic, *map(arithmetic.load, operands)), target)
