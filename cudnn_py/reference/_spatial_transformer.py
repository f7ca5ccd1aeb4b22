"""Affine grids, and bilinear sampling with zeros outside the image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, float64


class AffineGridGrads(NamedTuple):
    theta: Array


class GridSampleGrads(NamedTuple):
    x: Array
    grid: Array


def _points(size: Sequence[int], align_corners: bool) -> Array:
    """The (x, y, 1) of each pixel's centre, where the image goes from -1 to 1."""
    ys, xs = ((2 * np.arange(n) + 1 - n) / max(n - align_corners, 1) for n in size[-2:])
    return np.stack(np.broadcast_arrays(xs, ys[:, None], 1.0), -1)


def affine_grid(theta: ArrayLike, *, size: Sequence[int], align_corners: bool = False) -> Array:
    """The (N, H, W, 2) grid of `theta`, which is (N, 2, 3). `size` ends with H and W."""
    return float64(np.einsum("nij,hwj->nhwi", float64(theta), _points(size, align_corners)))


def affine_grid_backward(
    dy: ArrayLike, theta: ArrayLike, *, size: Sequence[int], align_corners: bool = False
) -> AffineGridGrads:
    """The gradient of `affine_grid`."""
    return AffineGridGrads(np.einsum("nhwi,hwj->nij", float64(dy), _points(size, align_corners)))


def _corners(shape: Sequence[int], grid: Array, align_corners: bool) -> Iterator[tuple[Any, Any, Array, Array]]:
    """For each of the four pixels around a point: its index (n, y, x), whether it exists, its weight and its slope."""
    extents = np.array([shape[3], shape[2]])
    scale = (extents - align_corners) / 2
    near = np.clip(grid, -4, 4)  # still outside, and the product cannot overflow
    position = np.where(np.isinf(grid), -2, near * scale + (extents - 1) / 2)  # even where `scale` is 0
    for corner in np.array([(0, 0), (0, 1), (1, 0), (1, 1)]):
        pixel = np.floor(position) + corner
        inside = ((pixel >= 0) & (pixel < extents)).all(-1, keepdims=True)
        shares = (1 - abs(position - pixel)) * inside
        column, row = np.moveaxis(np.where(inside, pixel, 0).astype(np.int64), -1, 0)
        index = np.arange(shape[0])[:, None, None], row, column
        yield index, inside, shares.prod(-1, keepdims=True), shares[..., ::-1] * (2 * corner - 1) * scale


def grid_sample(x: ArrayLike, grid: ArrayLike, *, align_corners: bool = False) -> Array:
    """`x` (N, C, H, W) at the (x, y) points of `grid`, which is (N, H_out, W_out, 2)."""
    image, points = float64(x), float64(grid)
    pixels, y = np.moveaxis(image, 1, -1), np.zeros((*points.shape[:3], image.shape[1]))
    if image.size:
        for index, inside, weight, _ in _corners(image.shape, points, align_corners):
            y += weight * np.where(inside, pixels[index], 0)
    return np.moveaxis(y, -1, 1)


def grid_sample_backward(
    dy: ArrayLike, x: ArrayLike, grid: ArrayLike, *, align_corners: bool = False
) -> GridSampleGrads:
    """The gradients of `grid_sample`."""
    image, points, given = float64(x), float64(grid), np.moveaxis(float64(dy), 1, -1)
    pixels = np.moveaxis(image, 1, -1)
    dx, dgrid = np.zeros(pixels.shape), np.zeros(points.shape)
    if image.size:
        for index, inside, weight, slope in _corners(image.shape, points, align_corners):
            np.add.at(dx, index, np.where(inside, weight * given, 0))
            dgrid += slope * np.where(inside, given * pixels[index], 0).sum(-1, keepdims=True)
    return GridSampleGrads(np.moveaxis(dx, -1, 1), dgrid)
