"""Copying and filling regions of any size and strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import numpy as np

from cudnn_py._core.copies import by_driver
from cudnn_py._core.copies.by_driver import ELEMENT, Axis
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region, Slot
from cudnn_py.arrays.dtypes import FLOAT32, FLOATS
from cudnn_py.arrays.spec import TensorSpec, byte_range, is_dense, moving_axes, packed, same_layout
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.errors import NotSupportedError

MAX_SPAN = 2**30
"""The elements that one call may cover: half of cuDNN's limit, which leaves room for strides."""

# cudnnTransformTensor picks special kernels by layout, and several fail to launch once one axis, or two
# together, pass about two million elements. Up to three axes, adding axes of size 1 in these positions makes
# it pick ones that take any length. With more axes, each call is kept small instead.
_UNIT_AXES = {1: (0, 0, 0), 2: (0, 0), 3: (2,)}
_MANY_AXES_ELEMENTS = 2**20
_MOST_HALVED = 2**28  # elements. More are first cut into like slabs, which need not all be recorded
# In bytes. On rows of 192 and 2,000 with gaps between them, the driver is far faster than cuDNN. Others are untimed.
_WIDE_ROW = 128
_SMALL_COPY = 2**18  # elements
_REVERSED_ONE_BY_ONE = 64

transform_by_graph: Callable[[Recorder, Region, Region, float, bool], None] | None = None
"""Set by the layer that knows graphs. It stands in for cudnnTransformTensor on two dense regions of one layout."""

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Cut:
    """`total` positions in pieces of `step`, of which the last may be shorter."""

    total: int
    step: int

    @classmethod
    def of(cls, total: int, most: int) -> Cut:
        """Cut into pieces of up to `most`. Where it can, each starts at a multiple of 16."""
        return cls(total, most if most < 16 or total <= most else most // 16 * 16)

    @property
    def count(self) -> int:
        return -(-self.total // self.step)

    def piece(self, number: int) -> tuple[int, int]:
        """Give a piece's start and length."""
        return number * self.step, min(self.step, self.total - number * self.step)


def pieces(total: int, most: int) -> Iterator[tuple[int, int]]:
    """List the (start, length) pairs of `Cut.of`."""
    cut = Cut.of(total, most)
    return map(cut.piece, range(cut.count))


def tiles(recorder: Recorder, *axes: tuple[int, int]) -> Iterator[tuple[tuple[int, int], ...]]:
    """Yield every mix of the `pieces` of each (total, most), for a loop that keeps the rules of `Recorder.passes`."""
    if not axes:
        yield ()
        return
    cut = Cut.of(*axes[0])
    for number in recorder.passes(cut.count):
        for rest in tiles(recorder, *axes[1:]):
            yield cut.piece(number), *rest


def runs(items: Sequence[_Item]) -> Iterator[tuple[int, int, _Item]]:
    """Give (start, count, item) for each run of equal items."""
    start = 0
    for item, group in groupby(items):
        count = sum(1 for _ in group)
        yield start, count, item
        start += count


def copy(recorder: Recorder, source: Region, target: Region, *, scale: float = 1, add: bool = False) -> None:
    """Write `scale * source` to `target`, or add it. The shapes are equal; the float types may differ."""
    assert source.shape == target.shape, (source, target)
    if not target.size:
        return
    if source.dtype != target.dtype:
        _convert(recorder, source, target, scale, add)
        return
    axes = [axis for axis, size in enumerate(source.shape) if size > 1]
    backwards = [axis for axis in axes if source.strides[axis] * target.strides[axis] < 0]
    repeated = [axis for axis in axes if source.strides[axis] == 0]
    if len(backwards) > 1 or (repeated and (add or backwards)):
        # Deal with the repeats, or else with one reversal, on the way to scratch, and the rest from there.
        turned = [axis for axis in axes if (source.strides[axis] < 0) != (axis in backwards[:1] and not repeated)]
        with recorder.scope():
            between = _reverse(recorder.scratch(packed(source.shape, source.dtype)), turned)
            copy(recorder, source, between)
            copy(recorder, between, target, scale=scale, add=add)
    elif backwards:
        _copy_reversed(recorder, source, target, backwards[0], scale, add)
    elif repeated:
        _copy_repeated(recorder, source, target, repeated[0], scale)
    else:
        negative = [axis for axis in axes if source.strides[axis] < 0]
        _copy_forwards(recorder, _reverse(source, negative), _reverse(target, negative), scale, add)


def _convert(recorder: Recorder, source: Region, target: Region, scale: float, add: bool) -> None:
    """Convert in a step of its own where cuDNN would get it wrong while it also rearranges or adds."""
    with recorder.scope():
        if source.dtype.itemsize == target.dtype.itemsize:  # it has no conversion between the two half types
            source, given = recorder.scratch(packed(source.shape, FLOAT32)), source
            copy(recorder, given, source)
        if not is_dense(source.spec) or source.alignment < ALIGNMENT:
            source, given = recorder.scratch(packed(source.shape, source.dtype)), source
            copy(recorder, given, source)
        spec = TensorSpec(source.shape, target.dtype, source.strides)
        is_direct = same_layout(target.spec, spec) and target.alignment == ALIGNMENT and scale == 1 and not add
        converted = target if is_direct else recorder.scratch(spec)
        _copy_forwards(recorder, source.flat(), converted.flat(), 1, False)
        if not is_direct:
            copy(recorder, converted, target, scale=scale, add=add)


def _reverse(region: Region, axes: Sequence[int]) -> Region:
    strides = [-stride if axis in axes else stride for axis, stride in enumerate(region.strides)]
    return region.view(region.shape, strides, sum(region.strides[a] * (region.shape[a] - 1) for a in axes))


def _copy_reversed(recorder: Recorder, source: Region, target: Region, axis: int, scale: float, add: bool) -> None:
    """Copy position by position, as cuDNN takes no negative stride. A long axis becomes two short ones."""
    for parts in zip(_short_parts(source, axis), _short_parts(target, axis), strict=True):
        copy(recorder, *parts, scale=scale, add=add)


def _short_parts(region: Region, axis: int) -> list[Region]:
    size = region.shape[axis]
    if size <= _REVERSED_ONE_BY_ONE or region.dtype.name not in FLOATS:  # other types cannot be rearranged
        return [region.narrow(axis, index, 1) for index in range(size)]
    inner, shape, strides = math.isqrt(size), list(region.shape), list(region.strides)
    shape[axis : axis + 1] = size // inner, inner
    strides.insert(axis, strides[axis] * inner)
    return [region.view(shape, strides), region.narrow(axis, size - size % inner, size % inner)]


def _copy_repeated(recorder: Recorder, source: Region, target: Region, axis: int, scale: float) -> None:
    """Copy along a stride of 0, which cuDNN refuses, by writing one position and then doubling it."""
    copy(recorder, source.narrow(axis, 0, 1), target.narrow(axis, 0, 1), scale=scale)
    done, total = 1, source.shape[axis]
    while done < total:
        more = min(done, total - done)
        copy(recorder, target.narrow(axis, 0, more), target.narrow(axis, done, more))
        done += more


def _merged_axes(source: Region, target: Region) -> list[Axis]:
    """Find the fewest axes that describe the copy, from the target's outermost to its innermost."""
    pairs = zip(moving_axes(target.spec), moving_axes(source.spec), strict=True)
    merged: list[Axis] = []
    for axis in sorted((Axis(to, start, size) for (to, size), (start, _) in pairs), reverse=True):
        if merged and merged[-1][:2] == (axis.target_stride * axis.size, axis.source_stride * axis.size):
            merged[-1] = axis._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return merged or [ELEMENT]


def _copy_forwards(recorder: Recorder, source: Region, target: Region, scale: float, add: bool) -> None:
    axes = _merged_axes(source, target)
    is_plain = source.dtype == target.dtype and scale == 1 and not add
    if is_plain and (rows := _as_rows(recorder, source, axes)):
        by_driver.one_call(recorder, source, target, rows)
        return
    if is_plain and source.dtype.name.startswith("float8"):
        by_driver.rearrange(recorder, source, target, axes)
        return
    if source.dtype.name not in FLOATS:
        raise NotSupportedError(
            f"{source.name} would have to be rearranged, which cuDNN cannot do for {source.dtype}; pass it dense"
        )
    target_strides, source_strides, shape = zip(*axes, strict=True)
    source, target = source.view(shape, source_strides), target.view(shape, target_strides)
    if not recorder.has_fixed_function:
        if is_plain:
            by_driver.rearrange(recorder, source, target, axes)
        else:
            _compute_by_graph(recorder, source, target, scale, add)
        return
    spans = (max(byte_range(side.spec)[1] // side.dtype.itemsize, side.size) for side in (source, target))
    too_wide = max(spans) > MAX_SPAN
    if too_wide or len(axes) > 8 or (len(axes) > 3 and source.size > _MANY_AXES_ELEMENTS):
        if len(axes) > 3 and source.size > _MOST_HALVED:
            axis = max(range(len(axes)), key=lambda i: min(axes[i][:2]))
            most = max(shape[axis] * _MANY_AXES_ELEMENTS // source.size, 1)
        else:
            axis = max(range(len(axes)), key=lambda i: (max(axes[i][:2]) if too_wide else 1) * (axes[i].size - 1))
            most = -(-shape[axis] // 2)
        for (piece,) in tiles(recorder, (shape[axis], most)):
            _copy_forwards(recorder, source.narrow(axis, *piece), target.narrow(axis, *piece), scale, add)
        return
    source, target = _for_transform(source), _for_transform(target)
    x, y = (TensorDescriptor(side.shape, side.dtype, side.strides) for side in (source, target))
    x.transform(recorder, source, (y, target), alpha=scale, beta=int(add))


def _as_rows(recorder: Recorder, source: Region, axes: list[Axis]) -> list[Axis] | None:
    """Give the axes for one copy by the driver, or None if the copy is cuDNN's to make.

    The driver takes sizes as plain numbers, where cuDNN needs new descriptors, so dynamic sizes use it for more.
    """
    is_float, itemsize = source.dtype.name in FLOATS, source.dtype.itemsize
    # In the second choice each element passes for a row, as in a page table with one column.
    for rows in [axes] if is_float else [axes, [*axes, ELEMENT]]:
        if len(rows) > (3 if recorder.dynamic else 2) or not by_driver.fits_one_call(rows, itemsize):
            continue
        if len(rows) == 1 or not is_float or (recorder.dynamic and source.size <= _SMALL_COPY):
            return rows
        if rows[-1].size * itemsize >= _WIDE_ROW:
            return rows
    return None


def _compute_by_graph(recorder: Recorder, source: Region, target: Region, scale: float, add: bool) -> None:
    """Graphs take only contiguous rows, so the driver gathers and scatters the rest."""
    with recorder.scope():
        pairs = ((side, packed(side.shape, side.dtype)) for side in (source, target))
        x, y = (side if same_layout(side.spec, spec) else recorder.scratch(spec) for side, spec in pairs)
        if x is not source:
            copy(recorder, source, x)
        if add and y is not target:
            copy(recorder, target, y)
        assert transform_by_graph
        transform_by_graph(recorder, x, y, scale, add)
        if y is not target:
            copy(recorder, y, target)


def _for_transform(region: Region) -> Region:
    shape, strides = list(region.shape), list(region.strides)
    for position in _UNIT_AXES.get(len(shape), ()):
        strides.insert(position, min(shape[position] * strides[position], 2 * MAX_SPAN - 1))
        shape.insert(position, 1)
    return region.view(shape, strides)


def zero(recorder: Recorder, region: Region) -> None:
    """Clear a dense region."""
    assert is_dense(region.spec), region
    if region.size:
        recorder.driver("cuMemsetD8Async", region, 0, region.spec.nbytes)


def zero_rows(recorder: Recorder, region: Region, skip: int, width: int, pitch: int, rows: int) -> None:
    """Clear `rows` runs of `width` elements, `pitch` apart, starting `skip` elements into the region."""
    itemsize = region.dtype.itemsize
    start = Slot(region.index, region.offset + skip * itemsize)
    if rows == 1:
        recorder.driver("cuMemsetD8Async", start, 0, width * itemsize)
    else:
        recorder.driver("cuMemsetD2D8Async", start, pitch * itemsize, 0, width * itemsize, rows)


def fill(recorder: Recorder, region: Region, value: float) -> None:
    """Set every element of a dense region of floats."""
    if region.dtype.itemsize == 2:
        recorder.driver("cuMemsetD16Async", region, np.array([value], region.dtype).view("uint16").item(), region.size)
        return
    words = np.array([value], region.dtype).view("uint32").tolist()
    if len(set(words)) == 1:
        recorder.driver("cuMemsetD32Async", region, words[0], region.size * len(words))
        return
    for index, word in enumerate(words):
        column = Slot(region.index, region.offset + 4 * index)
        recorder.driver("cuMemsetD2D32Async", column, 4 * len(words), word, 1, region.size)
