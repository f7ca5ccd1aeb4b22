"""Copies that the CUDA driver makes: rows of bytes, with a pitch between the rows and another between matrices."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from cudnn_py._checks import INT_MAX
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import LateArgument, Region, Slot

# The driver's CUDA_MEMCPY2D and CUDA_MEMCPY3D, with zeros in the fields that we do not use. The source and then the
# target have a memory type, an address, a pitch and, in 3-D, a height. The width, the rows and the depth follow.
ROWS = struct.Struct("=" + 2 * "16x I 12x Q 8x Q" + "2Q")
MATRICES = struct.Struct("=" + 2 * "32x I 12x Q 16x 2Q" + "3Q")
_ON_DEVICE = 2


class Axis(NamedTuple):
    target_stride: int
    source_stride: int
    size: int


ELEMENT = Axis(1, 1, 1)
"""A row of one element."""


def fits_one_call(axes: Sequence[Axis], itemsize: int) -> bool:
    """Whether the driver takes these axes, from the outermost to the innermost."""
    *outer, row = axes
    if row[:2] != (1, 1) or len(outer) > 2:
        return False
    if outer and (row.size > min(outer[-1][:2]) or max(outer[-1][:2]) * itemsize > INT_MAX):
        return False
    return len(outer) < 2 or all(not rest and height >= outer[1].size for height, rest in _heights(*outer))


def _heights(matrices: Axis, rows: Axis) -> list[tuple[int, int]]:
    return [divmod(between, within) for between, within in zip(matrices[:2], rows[:2], strict=True)]


def one_call(recorder: Recorder, source: Region, target: Region, axes: Sequence[Axis]) -> None:
    *outer, row = axes
    itemsize = source.dtype.itemsize
    if not outer:
        recorder.driver("cuMemcpyDtoDAsync", target, source, row.size * itemsize)
        return
    rows = outer[-1]
    read: list[Slot | int] = [_ON_DEVICE, source, rows.source_stride * itemsize]
    written: list[Slot | int] = [_ON_DEVICE, target, rows.target_stride * itemsize]
    if len(outer) == 1:
        recorder.driver("cuMemcpy2DAsync", LateArgument(ROWS.pack, [*read, *written, row.size * itemsize, rows.size]))
        return
    (target_height, _), (source_height, _) = _heights(*outer)
    numbers = [*read, source_height, *written, target_height, row.size * itemsize, rows.size, outer[0].size]
    recorder.driver("cuMemcpy3DAsync", LateArgument(MATRICES.pack, numbers))


def rearrange(recorder: Recorder, source: Region, target: Region, axes: Sequence[Axis]) -> None:
    """Copy between any positive strides, in the fewest calls. That is slow where the rows are short."""
    splits = [(axes, ELEMENT), *[(axes[:-1], axes[-1])] * (axes[-1][:2] == (1, 1))]
    choices = (
        ([axis for number, axis in enumerate(outer) if number not in taken], [*(outer[n] for n in taken), row])
        for outer, row in reversed(splits)
        for count in range(3)
        for taken in itertools.permutations(range(len(outer)), count)
    )
    fitting = (choice for choice in choices if fits_one_call(choice[1], source.dtype.itemsize))
    _for_each(recorder, source, target, *min(fitting, key=lambda choice: math.prod(axis.size for axis in choice[0])))


def _for_each(recorder: Recorder, source: Region, target: Region, loops: Sequence[Axis], axes: Sequence[Axis]) -> None:
    if not loops:
        one_call(recorder, source, target, axes)
        return
    (target_stride, source_stride, size), *inner = loops
    for position in recorder.passes(size):
        starts = source.view((), (), position * source_stride), target.view((), (), position * target_stride)
        _for_each(recorder, *starts, inner, axes)
