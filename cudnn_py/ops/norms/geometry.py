"""Each norm's arrays in one form: flat, and (samples, groups, channels, positions) in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import compute_type
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.ops.common.layouts import memory_order

MAX_ROW = 2**30 - 1
"""The elements that may be normalized together. Twice as many still fit cuDNN's 32-bit indices."""

_MAX_ROWS = 2**22  # in one call, since the parameters' gradients are float32 sums over them


class Geometry(NamedTuple):
    """A row is one group of one sample, and is normalized on its own. Each channel of each group has a parameter.

    Layer and RMS norm have one group and one position. Instance norm has one channel in each group.
    """

    data: TensorSpec
    parameter: TensorSpec
    statistic: TensorSpec
    samples: int
    groups: int
    channels: int
    positions: int

    @classmethod
    def trailing(cls, x: TensorSpec, count: int) -> Self:
        """For the last `count` axes. Among themselves, they keep their order in memory, and so do the others."""
        first, dtype, order = x.ndim - count, compute_type(x.dtype), memory_order(x)
        outer, inner = [axis for axis in order if axis < first], [axis for axis in order if axis >= first]
        parameter = packed(x.shape[first:], dtype, [axis - first for axis in inner])
        statistic = packed(x.shape[:first], dtype, outer)
        return cls(packed(x.shape, x.dtype, outer + inner), parameter, statistic, statistic.size, 1, parameter.size, 1)

    @classmethod
    def grouped(cls, x: TensorSpec, groups: int, channels: int) -> Self:
        """For (N, groups * channels, ...)."""
        samples, dtype = x.shape[0], compute_type(x.dtype)
        specs = packed(x.shape, x.dtype), packed(x.shape[1:2], dtype), packed((samples, groups), dtype)
        return cls(*specs, samples, groups, channels, math.prod(x.shape[2:]))

    @classmethod
    def adaptive(cls, x: TensorSpec, parameter: tuple[int, ...]) -> Self:
        """For (N, ..., D), with a group for each row of D. Each sample has its own parameters, which its rows share."""
        dtype = compute_type(x.dtype)
        specs = packed(x.shape, x.dtype), packed(parameter, dtype), packed(x.shape[:-1], dtype)
        return cls(*specs, x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1], 1)

    @property
    def rows(self) -> int:
        return self.samples * self.groups

    @property
    def length(self) -> int:
        """Of a row."""
        return self.channels * self.positions


class Block(NamedTuple):
    """Some of `total` equal items, such as rows."""

    start: int
    length: int
    total: int

    def of(self, flat: Region) -> Region:
        """Its part of a region that has as many elements for each item."""
        width = flat.size // self.total
        return flat.narrow(0, self.start * width, self.length * width)


def items_per_call(width: int, most: int | None = None) -> int:
    """How many items of `width` elements one call takes."""
    return min(most or _MAX_ROWS, max(copying.MAX_SPAN // width, 1))


def blocks(recorder: Recorder, total: int, most: int) -> Iterator[Block]:
    return (Block(*piece, total) for (piece,) in copying.tiles(recorder, (total, most)))
