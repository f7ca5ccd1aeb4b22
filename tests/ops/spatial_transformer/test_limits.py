"""Affine grids and sampling at and past cuDNN's limits."""

import ml_dtypes
import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from tests.helpers import FLOATS, assert_close, host, normal
from tests.ops.limits import periodic, sample
from tests.ops.spatial_transformer.cases import AffineCase, SampleCase, points

pytestmark = pytest.mark.gpu

at_and_past = pytest.mark.parametrize("long", [65535, 65536])


@at_and_past
@pytest.mark.parametrize("axis", range(3))
def test_a_long_axis_of_a_grid(axis, long):
    batch, *size = (long if index == axis else 2 for index in range(3))
    AffineCase("float16", batch, tuple(size)).check()


@pytest.mark.parametrize("size", [(1, 700_001), (700_001, 2)], ids=str)
def test_many_tiles_along_an_axis(size):
    AffineCase("float64", 2, size).check()
    SampleCase("float64", (1, 2, 5, 6), size).check()


@at_and_past
def test_a_large_batch_of_images(long):
    SampleCase(shape=(long, 1, 2, 2), size=(1, 1)).check()


@at_and_past
@pytest.mark.parametrize("tall", [False, True])
def test_a_long_output(tall, long):
    """In float64, since thousands of terms are added to each pixel of the gradient."""
    SampleCase("float64", (1, 2, 5, 6), (long, 1) if tall else (1, long)).check()


@at_and_past
@pytest.mark.parametrize("tall", [False, True])
def test_a_long_image(tall, long):
    """In float64, since float32 places a point there only to within a few thousandths of a pixel."""
    SampleCase("float64", (1, 2, long, 3) if tall else (1, 2, 3, long)).check()


@pytest.mark.parametrize(
    ("dtype", "channels"),
    [("float32", 1024), ("float32", 1025), ("float64", 256), ("float64", 257), ("float16", 65535), ("float16", 65536)],
)
def test_many_channels(dtype, channels):
    SampleCase(dtype, (1 if channels > 1025 else 2, channels, 3, 2), (2, 3)).check()


def test_an_output_of_4096_by_4096():
    """cuDNN is reported to fail on that in one call."""
    x, block = normal(np.random.default_rng(0), (1, 1, 5, 6), "float32"), points((7, 4096), (5, 6), "float32", False)
    grid = dnn.asarray(np.resize(block, (1, 4096, 4096, 2)))
    rows, y = [0, 2047, 2048, 4095], host(dnn.GridSample()(dnn.asarray(x), grid))
    assert_close(y[:, :, rows], reference.grid_sample(x, block[None, np.mod(rows, 7)]), "float32")


def test_more_than_2_31_elements():
    count, x = 2**15 + 3, normal(np.random.default_rng(0), (7, 4, 128, 128), "float16")
    grid = points((7, 3, 3), x.shape[2:], "float32", False)
    positions, found = sample(dnn.GridSample()(periodic(x, count), periodic(grid, count)))
    assert_close(found, reference.grid_sample(x, grid)[positions % 7], "float16")


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(5, 6), (1, 5), (5, 1), (1, 1), (2, 2)], ids=str)
@pytest.mark.parametrize(("dtype", "grid_dtype"), [*zip(FLOATS, FLOATS, strict=True), ("float16", "float32")])
def test_huge_and_infinite_coordinates(dtype, grid_dtype, size, align_corners):
    case = SampleCase(dtype, (2, 3, *size), (7, 7), grid_dtype, align_corners=align_corners)
    grid = case.arrays["grid"]
    largest = float(ml_dtypes.finfo(grid.dtype).max)
    grid[:, 1:, :, 0] = np.array([1e4, -1e4, largest, -largest, np.inf, -np.inf])[:, None]
    grid[:, :, 1:, 1] = grid[0, 1:, 0, 0]
    grid[:, 0, :, 0] = grid[:, :, 0, 1] = 0.125
    y, grads = case.check()
    outside = np.isinf(grid) | ((abs(grid) > 1) & (np.array(size[::-1]) > align_corners))
    assert np.array_equal(host(y).any(1), ~outside.any(-1))
    assert not host(grads.grid)[outside.any(-1)].any()


def test_an_infinity_along_an_axis_of_one_pixel_gives_zero():
    x, grid = np.arange(1.0, 6.0).reshape(1, 1, 1, 5), np.array([[[(0, np.inf), (0, -np.inf), (0, 1e30)]]])
    y = dnn.GridSample(align_corners=True)(dnn.asarray(x, "float32"), dnn.asarray(grid, "float32"))
    assert y.numpy().ravel().tolist() == [0, 0, 3]
