"""cuDNN's softmax calls, on tiles of an array that is seen as (outer, length, inner)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64, DType
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.ops.base.contract import OnlyX, Route, required
from cudnn_py.ops.common.layouts import like, memory_order
from cudnn_py.ops.softmax.calls import record_softmax
from cudnn_py.runtime.faults import has_fault

_TILE = 2**26
"""The elements in one call, unless a single slice has more. It bounds the scratch."""
_MOST_SAMPLES = 65535
_MOST_PIXELS = 2**20
_FEWEST_LANES, _MOST_LANES = 16, 2048
_MOST_IN_ONE_PASS = 128


class Slices(NamedTuple):
    """The sizes of the axes that lie outside the softmax's in memory, of that axis, and of those inside it."""

    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, x: TensorSpec, axis: int) -> Self:
        if not x.ndim:
            return cls(1, 1, 1)
        order = memory_order(x)
        sizes, position = [x.shape[each] for each in order], order.index(axis % x.ndim)
        return cls(math.prod(sizes[:position]), sizes[position], math.prod(sizes[position + 1 :]))


@dataclass
class SoftmaxRoute(Route):
    """With `by_channel`, cuDNN strides along the axis. Otherwise it gets each slice as a row, copied if need be."""

    name: str
    slices: Slices
    log: bool
    dtype: DType
    by_channel: bool = False

    def forward(self, recorder: Recorder, inputs: OnlyX, output: Region, saved: Any) -> None:
        length, lanes = self.slices.length, self._lanes()
        for (x,), y in self._tiles(recorder, like(inputs.x.spec), [inputs.x], output):
            if lanes == length:
                self._normalize(recorder, x, y)
                continue
            wide = packed((*x.shape[:2], lanes), self.dtype)
            scores, shares = staging.filled(recorder, wide, -math.inf), recorder.scratch(wide)
            copying.copy(recorder, x, scores.narrow(2, 0, length))
            self._normalize(recorder, scores, shares)
            copying.copy(recorder, shares.narrow(2, 0, length), y)

    def _lanes(self) -> int:
        """The length to give cuDNN.

        It fills a short row up to a power of two with the lowest finite number, which takes a share unless the row
        has something higher. Filling it with -inf first leaves no room for that.
        """
        length = self.slices.length
        if self.by_channel or length > _MOST_LANES or not has_fault("softmax-short-rows"):
            return length
        return max(_FEWEST_LANES, 1 << (length - 1).bit_length())

    def _normalize(self, recorder: Recorder, x: Region, y: Region) -> None:
        may_swallow = self.by_channel or self.dtype == FLOAT64 or self.slices.length > _MOST_IN_ONE_PASS
        if self.log and may_swallow and has_fault("softmax-log-huge"):
            # These kernels add the maximum to the sum's logarithm, which a huge maximum swallows. The result is
            # still x less a number near its maximum, so a second pass mends it.
            x, given = recorder.scratch(y.spec), x
            self._call(recorder, [given], x)
        self._call(recorder, [x], y)

    def backward(
        self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Region | None, saved: Any, grads: OnlyX
    ) -> None:
        for reads, dx in self._tiles(recorder, like(inputs.x.spec), [required(y), dy], grads.x):
            self._call(recorder, reads, dx)

    def _tiles(
        self, recorder: Recorder, spec: TensorSpec, reads: list[Region], out: Region
    ) -> Iterator[tuple[list[Region], Region]]:
        """The regions of each call: aligned, row-major and of `dtype`. What is written reaches `out`."""
        if not out.size:
            return
        outer, length, inner = self.slices
        most = max(_TILE // length, 1)
        across = min(inner, most, _MOST_PIXELS if self.by_channel else _MOST_SAMPLES)
        down = min(most // across, _MOST_SAMPLES if self.by_channel else _MOST_SAMPLES // across)
        order = (0, 1, 2) if self.by_channel else (0, 2, 1)
        reads = [staging.readable(recorder, read, spec) for read in reads]
        with staging.writable(recorder, out, spec) as dense:
            for first, last in copying.tiles(recorder, (outer, down), (inner, across)):
                *parts, target = (
                    region.view(self.slices).narrow(0, *first).narrow(2, *last).permute(order)
                    for region in (*reads, dense)
                )
                tile = packed(target.shape, self.dtype)
                with recorder.scope(), staging.writable(recorder, target, tile) as result:
                    yield [staging.readable(recorder, part, tile) for part in parts], result

    def _call(self, recorder: Recorder, reads: list[Region], out: Region) -> None:
        record_softmax(recorder, reads, out, log=self.log, by_channel=self.by_channel)
