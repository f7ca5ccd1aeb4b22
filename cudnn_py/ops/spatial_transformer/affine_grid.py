"""The routes of `AffineGrid`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.spatial_transformer import SpatialTransformerDescriptor
from cudnn_py.ops.base.aliases import A
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.reductions import reduce
from cudnn_py.ops.spatial_transformer.tiles import Tile, per_piece, term, tiles

TILE_POINTS = 2**24
_LONGEST_UPLOAD = 2**17


class AffineGridInputs(NamedTuple):
    theta: Any


class AffineGridGrads(NamedTuple, Generic[A]):
    """The gradient of `AffineGrid`."""

    theta: A | Any


@dataclass(frozen=True)
class FixedFunction(Route):
    """cuDNN's grid generator, in float32, for a grid of one tile and at least two rows and columns."""

    size: tuple[int, ...]
    align_corners: bool
    deterministic: bool

    name = "fixed_function"

    def forward(self, recorder: Recorder, inputs: AffineGridInputs, output: Region, saved: object) -> None:
        for descriptor, theta, grid in self._pieces(recorder, inputs.theta, output):
            theta = staging.readable(recorder, theta, packed(theta.shape, FLOAT32))
            with staging.writable(recorder, grid, packed(grid.shape, FLOAT32)) as target:
                if not self.align_corners:
                    theta = self._shrink(recorder, theta, recorder.scratch(theta.spec))
                descriptor.grid_forward(recorder, theta, target)

    def backward(
        self, recorder: Recorder, inputs: object, dy: Region, y: object, saved: object, grads: AffineGridGrads
    ) -> None:
        if self.deterministic:  # cuDNN adds the points' terms in no fixed order
            Unfused(self.size, self.align_corners).backward(recorder, inputs, dy, y, saved, grads)
            return
        for descriptor, dtheta, dgrid in self._pieces(recorder, grads.theta, dy):
            with staging.writable(recorder, dtheta, packed(dtheta.shape, FLOAT32)) as target:
                descriptor.grid_backward(
                    recorder, staging.readable(recorder, dgrid, packed(dgrid.shape, FLOAT32)), target
                )
                if not self.align_corners:
                    self._shrink(recorder, target, target)

    def _pieces(
        self, recorder: Recorder, theta: Region, grid: Region
    ) -> Iterator[tuple[SpatialTransformerDescriptor, Region, Region]]:
        for ((start, count),) in copying.tiles(recorder, (theta.shape[0], per_piece(2 * self.size[0] * self.size[1]))):
            with recorder.scope():
                descriptor = SpatialTransformerDescriptor((count, 1, *self.size), FLOAT32)
                yield descriptor, theta.narrow(0, start, count), grid.narrow(0, start, count)

    def _shrink(self, recorder: Recorder, theta: Region, out: Region) -> Region:
        """Move the outer pixels' centres from -1 and 1 to half a pixel inside those."""
        math, (height, width), rows = Arithmetic(recorder, FLOAT32), self.size, (1, 1, theta.shape[0], 6)
        factors = math.constant([1 - 1 / width, 1 - 1 / height, 1] * 2, (1, 1, 1, 6))
        math.combine("mul", theta.reshape(rows), factors, out=out.reshape(rows))
        return out


@dataclass(frozen=True)
class Unfused(Route):
    """`theta[..., 0] * x + theta[..., 1] * y + theta[..., 2]` in float64."""

    size: tuple[int, ...]
    align_corners: bool

    name = "unfused"
    is_last_resort = is_slow = True

    def forward(self, recorder: Recorder, inputs: AffineGridInputs, output: Region, saved: object) -> None:
        math = Arithmetic(recorder)
        for batch, tile, xs, ys in self._parts(math, output):
            with recorder.scope():
                grid, theta = tile.of(output.narrow(0, *batch), 1), math.load(inputs.theta.narrow(0, *batch))
                across, down, shift = (math.load(_column(theta, index)) for index in range(3))
                count, height, width, _ = grid.shape
                row = math.combine("mul", math.expand(across, (count, 1, width, 2)), xs)
                column = math.combine("mul", math.expand(down, (count, height, 1, 2)), ys)
                points = math.expand(math.combine("add", row, shift, out=row), grid.shape)
                math.store(math.combine("add", points, column, out=points), grid)

    def backward(
        self, recorder: Recorder, inputs: object, dy: Region, y: object, saved: object, grads: AffineGridGrads
    ) -> None:
        math = Arithmetic(recorder)
        total = math.zeros(grads.theta.shape)
        for batch, tile, xs, ys in self._parts(math, dy):
            with recorder.scope(), term(recorder, total.narrow(0, *batch), is_first=False) as dtheta:
                dgrid = math.load(tile.of(dy.narrow(0, *batch), 1))
                count, height, width, _ = dgrid.shape
                row, column = math.new((count, 1, width, 2)), math.new((count, height, 1, 2))
                for sums in (row, column):
                    reduce(recorder, "sum", dgrid, sums)
                for index, terms in enumerate((math.combine("mul", row, xs), math.combine("mul", column, ys), row)):
                    reduce(recorder, "sum", terms, _column(dtheta, index))
        math.store(total, grads.theta)

    def _parts(self, math: Arithmetic, grid: Region) -> Iterator[tuple[tuple[int, int], Tile, Region, Region]]:
        """Some samples and a tile, with the x of each of its columns and the y of each row."""
        if not grid.size:
            return
        recorder, (height, width) = math.recorder, self.size
        xs, ys = self._coordinates(math, (1, 1, width, 1)), self._coordinates(math, (1, height, 1, 1))
        for (batch,) in copying.tiles(recorder, (grid.shape[0], per_piece(4 * min(height * width, TILE_POINTS)))):
            for tile in tiles(recorder, self.size, TILE_POINTS):
                with recorder.scope():
                    yield batch, tile, math.load(xs.narrow(2, *tile.columns)), math.load(ys.narrow(1, *tile.rows))

    def _coordinates(self, math: Arithmetic, shape: tuple[int, ...]) -> Region:
        size = max(shape)
        steps, divisor = range(1 - size, size, 2), max(size - self.align_corners, 1)
        if size <= _LONGEST_UPLOAD:
            return math.constant(np.array(steps) / divisor, shape)
        return math.scale(math.constant(steps, (1, 1, 1, size)), 1 / divisor).view(shape)


def _column(theta: Region, index: int) -> Region:
    """As (N, 1, 1, 2)."""
    return theta.narrow(2, index, 1).permute((0, 2, 1)).unsqueeze(1)
