"""Local response normalization on a GPU, against the reference."""

from itertools import product

import numpy as np
import pytest

from tests.helpers import FLOATS, assert_close, host
from tests.ops.local_response_norm.cases import BEYOND_THE_GRAPHS, ENDS_OF_THE_GRAPHS, LocalResponseNormCase

pytestmark = pytest.mark.gpu

LAST = "channels_last"


@pytest.mark.parametrize("layout", ["packed", LAST])
@pytest.mark.parametrize(("route", "dtype"), [*product(["graph"], FLOATS[1:]), *product(["unfused"], FLOATS)])
def test_each_route_layout_and_type(route, layout, dtype):
    LocalResponseNormCase(dtype=dtype, route=route).check(layout, dy_layout=layout)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_pytorch_s_defaults_on_the_output_of_a_relu(dtype):
    case = LocalResponseNormCase((2, 96, 7, 7), dtype, scale=100, alpha=1e-4, k=1.0)
    case.arrays["x"][case.arrays["x"] < 0] = 0
    case.check()


@pytest.mark.parametrize("size", [1, 3, 7, 15])
@pytest.mark.parametrize("channels", [1, 7, 33])
def test_odd_windows_on_fewer_and_more_channels(channels, size):
    case = LocalResponseNormCase((2, channels, 3, 4), size=size, route="graph")
    case.check()
    case.check(LAST, dy_layout=LAST)


@pytest.mark.parametrize("options", ENDS_OF_THE_GRAPHS + BEYOND_THE_GRAPHS, ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_unusual_options(dtype, options):
    LocalResponseNormCase((2, 21, 3), dtype, **options).check()


@pytest.mark.parametrize("options", ENDS_OF_THE_GRAPHS, ids=str)
def test_the_ends_of_the_graphs_range(options):
    LocalResponseNormCase((2, 21, 3), route="graph", **options).check()


@pytest.mark.parametrize(
    "shape", [(4, 9), (2, 9, 7), (2, 9, 2, 3, 4), (2, 9, 2, 1, 3, 2), (2, 0, 3), (2, 9, 0)], ids=str
)
@pytest.mark.parametrize("size", [5, 18])
def test_any_rank_and_empty_axes(size, shape):
    case = LocalResponseNormCase(shape, size=size)
    case.check()
    case.check(LAST, dy_layout=LAST)


ROUTES = [("graph", "float32"), ("graph", "bfloat16"), ("unfused", "float32"), ("unfused", "float64")]


def results(case):
    """The output and the gradient, each with its reference."""
    inputs = case.upload()
    found = case.op(**inputs), case.op.backward(case.upload_dy(), **inputs, saved=()).x
    return zip(map(host, found), (case.expected_output(), case.expected_grads()["x"]), strict=True)


@pytest.mark.parametrize(("route", "dtype"), ROUTES)
@pytest.mark.parametrize("name", ["x", "dy"])
def test_a_huge_channel_leaves_the_later_ones_right(name, route, dtype):
    """cuDNN's own call is about 10% off in every channel past the window."""
    case = LocalResponseNormCase((2, 16, 4, 4), dtype, route=route)
    (case.dy if name == "dy" else case.arrays["x"])[:, 3] *= 2.0**30
    for found, expected in results(case):
        for channel in range(16):
            assert_close(found[:, channel], expected[:, channel], dtype, f"channel {channel}")


@pytest.mark.parametrize(("route", "dtype"), ROUTES)
def test_nan_stays_within_its_windows(route, dtype):
    case = LocalResponseNormCase(dtype=dtype, size=4, route=route)
    case.arrays["x"][1, 4, 2, 3] = np.nan
    for found, expected in results(case):
        assert np.array_equal(np.isnan(found), np.isnan(expected))
        assert_close(np.nan_to_num(found.astype("float64")), np.nan_to_num(expected), dtype)


def test_windows_of_huge_data_with_little_in_them():
    LocalResponseNormCase((5, 8, 5, 5, 8), scale=2.0**30, size=3, alpha=1e-4, beta=1.0).check()
