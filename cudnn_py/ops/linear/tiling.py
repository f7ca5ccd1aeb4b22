"""Cutting a product into launches that a kernel takes, and laying out the operands of each."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cudnn_py._core import rounding
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py._core.rounding import Block
from cudnn_py.arrays.dtypes import FLOAT32, compute_type
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.linear.backends import Product, ProductBackend, Scales, Sizes, is_column_major

_TILE_BYTES = 2**31
"""The most that one launch reads or writes of any operand, which keeps its indices within 32 bits."""
_TRANSPOSED = (0, 2, 1)
_LEAST = {"matrices": 1, "rows": 256, "terms": 64, "columns": 64}  # where that size is dynamic

Names = tuple[str, str, str]
"""What the operation calls a product's rows, terms and columns. A gradient's are forward's in another order."""
FORWARD: Names = ("rows", "terms", "columns")
LEFT_GRADIENT: Names = ("rows", "columns", "terms")
RIGHT_GRADIENT: Names = ("terms", "rows", "columns")


class _Tile(NamedTuple):
    """The operands' parts for one launch, and the terms that it is made for."""

    a: Region
    b: Region
    terms: int


def multiply(recorder: Recorder, backend: ProductBackend, product: Product, names: Names = FORWARD) -> None:
    """Record a product of any sizes but 0, in any strides and float types."""
    a, b, out, bias, activation, scales = product
    if bias is None and is_column_major(out):
        a, b, out = (matrices.permute(_TRANSPOSED) for matrices in (b, a, out))
        scales = Scales(*(scale and scale.permute(_TRANSPOSED) for scale in (scales.b, scales.a, scales.out)))
        names = names[::-1]
    axes = list(zip(("matrices", *names), Product(a, b, out).sizes, strict=True))
    most = _tile_sizes(backend, Sizes(*(_longest(recorder, *axis) for axis in axes)))
    batches, heights, depths, widths = (
        partial(_blocks, recorder, *axis, limit) for axis, limit in zip(axes, most, strict=True)
    )
    for matrices in batches():
        for rows in heights():
            for columns in widths():
                parts = (
                    _Tile(_part(a, matrices, rows, terms), _part(b, matrices, terms, columns), terms.length)
                    for terms in map(Block.without_repeats, depths())
                )
                target, first = _part(out, matrices, rows, columns), next(parts)
                lengths = Sizes(matrices.length, rows.length, first.terms, columns.length)
                own_scales = Scales(*(scale and _scale_part(scale, matrices, rows, columns) for scale in scales))
                own = Product(first.a, first.b, target, bias and columns.of(bias, 2), activation, own_scales)
                if first.a.shape[2] == a.shape[2]:
                    _launch(recorder, backend, own, lengths)
                elif bias or activation or out.dtype.itemsize == 1:
                    raise NotSupportedError(
                        f"each sum has {a.shape[2]:,} terms, but a fused one may have {most.terms:,}"
                    )
                else:
                    _sum_products(recorder, backend, own, parts, lengths)


def _longest(recorder: Recorder, name: str, size: int) -> int:
    return rounding.capacity(size, _LEAST[name]) if name in recorder.dynamic else operator.index(size)


def _blocks(recorder: Recorder, name: str, total: int, most: int) -> Iterator[Block]:
    """Matrices and rows follow each other in memory, so their blocks need no copy. The other sizes are padded."""
    if name not in recorder.dynamic:
        return rounding.exact_blocks(recorder, operator.index(total), most)
    cut = rounding.blocks if name in ("matrices", "rows") else rounding.padded_blocks
    return cut(recorder, total, _LEAST[name], most)


def _tile_sizes(backend: ProductBackend, sizes: Sizes) -> Sizes:
    budget, extents = _TILE_BYTES // backend.itemsize, [min(size, backend.longest) for size in sizes[1:]]

    def largest_matrix() -> int:
        _, second, first = sorted(round_up(extent, 8) for extent in extents)  # with room for padding
        return first * second

    while largest_matrix() > budget:
        extents[extents.index(max(extents))] = -(-max(extents) // 2)
    return Sizes(min(backend.most_matrices(Sizes(1, *extents)), budget // largest_matrix()), *extents)


def _part(region: Region, *blocks: Block) -> Region:
    for axis, block in enumerate(blocks):
        region = block.of(region, axis)
    return region


def _scale_part(scale: Region, *blocks: Block) -> Region:
    for axis, block in enumerate(blocks):
        if scale.shape[axis] > 1:
            scale = block.of(scale, axis)
    return scale


def _sum_products(
    recorder: Recorder, backend: ProductBackend, first: Product, others: Iterator[_Tile], lengths: Sizes
) -> None:
    """The partial sums are at least float32, since in a half type they could overflow where the total does not."""
    with recorder.scope():
        total, part = (recorder.scratch(packed(first.out.shape, compute_type(backend.dtype))) for _ in range(2))
        _launch(recorder, backend, first._replace(out=total), lengths)
        for a, b, terms in others:
            _launch(recorder, backend, first._replace(a=a, b=b, out=part), lengths._replace(terms=terms))
            copying.copy(recorder, part, total, add=True)
        copying.copy(recorder, total, first.out)


def _launch(recorder: Recorder, backend: ProductBackend, product: Product, lengths: Sizes) -> None:
    """Record one launch, with zeros after the operands up to `lengths` and whatever more the backend needs."""
    a, b, out, bias, activation, scales = product
    a_by_column, b_by_column = backend.by_column(a, b)
    matrices, rows, terms, columns = backend.padded(lengths, a_by_column, b_by_column)

    def operand(region: Region, shape: Sequence[int], by_column: bool = False) -> Region:
        return backend.operand(recorder, region, packed(shape, backend.dtype, _TRANSPOSED if by_column else None))

    def scale(region: Region | None, *shape: int) -> Region | None:
        if region is None:
            return None
        return staging.padded(recorder, region, packed(region.shape if region.size == 1 else shape, FLOAT32))

    with recorder.scope():
        a, b = operand(a, (matrices, rows, terms), a_by_column), operand(b, (matrices, terms, columns), b_by_column)
        bias = bias and operand(bias, (1, 1, columns))
        scales = Scales(scale(scales.a, matrices, rows, 1), scale(scales.b, matrices, 1, columns), scale(scales.out))
        spec = packed((matrices, rows, columns), backend.result_type(out.dtype))
        with staging.cropped(recorder, out, spec) as result:
            backend.record(recorder, Product(a, b, result, bias, activation, scales))
