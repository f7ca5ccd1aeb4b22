"""Pooling on a GPU, against the reference."""

import ml_dtypes
import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import FLOATS, assert_close, host, put
from tests.ops.pooling.cases import GEOMETRIES, GRAPHS, MODES, PoolingCase, window

pytestmark = pytest.mark.gpu

LAST = "channels_last"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", GEOMETRIES)
def test_each_geometry_with_channels_first_and_last(name, mode):
    sizes, options = GEOMETRIES[name]
    case = PoolingCase((2, 3, *sizes), **options, **MODES[mode])
    case.check()
    case.check(LAST, dy_layout=LAST)
    case.with_options(route="padded").check()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", MODES)
def test_each_type(mode, dtype):
    for shape in ((2, 3, 7, 8), (2, 3, 4, 5, 6)):
        case = PoolingCase(shape, dtype, **MODES[mode])
        case.check()
        for route in ("fixed_function", "padded"):
            case.with_options(route=route).check()
            case.check(LAST, dy_layout=LAST)


@pytest.mark.parametrize("name", GRAPHS)
def test_channels_last_graphs(name):
    case = GRAPHS[name]()
    assert case.route(LAST) == "graph"
    case.with_options(allow_copy=False).check(LAST, dy_layout=LAST)


def test_channels_last_bfloat16_writes_only_its_output():
    """cuDNN's graph engine writes past the end for both."""
    maxima = PoolingCase((2, 8, 8, 10), "bfloat16", ceil_mode=True)
    for case in (maxima, PoolingCase((2, 16, 7, 7), "bfloat16", mode="avg", **window(7))):
        case.with_options(allow_copy=False).check(LAST, dy_layout=LAST)


def test_a_graph_writes_to_any_strides_and_backward_follows_forward_s_route():
    case = GRAPHS["max, float16"]()
    case.check(LAST, "sliced", "misaligned")
    inputs = case.upload(LAST)
    y, saved = dnn.Pooling(**case.options(), route="fixed_function").forward(**inputs)
    case.check_grads(case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved))


@pytest.mark.parametrize("name", ["1-D", "2-D, ceil with padding", "3-D, ceil"])
@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_divisor_override(name, dtype):
    sizes, options = GEOMETRIES[name]
    PoolingCase((2, 3, *sizes), dtype, mode="avg", divisor_override=1, **options).check()


@pytest.mark.parametrize("mode", MODES)
def test_one_channel_and_one_position(mode):
    PoolingCase((1, 1, 6, 5), **MODES[mode]).check()
    PoolingCase((3, 4, 1, 1), **window(1), **MODES[mode]).check()


@pytest.mark.parametrize("shape", [(2, 0, 5, 5), (2, 3, 0, 5)])
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_empty_axes(shape, mode):
    PoolingCase(shape, mode=mode).check()


@pytest.mark.parametrize("name", ["1-D", "2-D, one window for each element", "2-D, ceil with padding", "3-D"])
def test_a_deterministic_backward_through_overlapping_maxima(name):
    sizes, options = GEOMETRIES[name]
    case = PoolingCase((2, 3, *sizes), deterministic=True, **options)
    first, second = (host(case.check()[1].x) for _ in range(2))
    assert first.tobytes() == second.tobytes()


def tied(case):
    case.arrays["x"][...] = np.random.default_rng(0).integers(0, 2, case.arrays["x"].shape)
    return case


def test_the_graph_gives_the_gradient_to_the_first_of_equal_maxima():
    tied(GRAPHS["max, float16"]()).check(LAST, dy_layout=LAST)


@pytest.mark.parametrize("layout", ["packed", LAST])
@pytest.mark.parametrize("options", [{}, {"deterministic": True}, {"route": "padded"}], ids=str)
def test_one_of_equal_maxima_gets_the_whole_gradient(options, layout):
    case = tied(PoolingCase((2, 3, 6, 7), **options))
    inputs = case.upload(layout)
    y, saved = case.op.forward(**inputs)
    for row, column in np.ndindex(3, 4):
        dy = np.zeros_like(case.dy)
        dy[:, :, row, column] = 1
        dx = host(case.op.backward(put(dy, layout), **inputs, y=y, saved=saved).x)
        inside = (..., slice(max(2 * row - 1, 0), 2 * row + 2), slice(max(2 * column - 1, 0), 2 * column + 2))
        assert (np.count_nonzero(dx, (2, 3)) == 1).all() and (dx[inside].sum((2, 3)) == 1).all()
        assert np.array_equal((dx * case.arrays["x"]).sum((2, 3)), case.expected_output()[:, :, row, column])


def with_extremes(case):
    """Planes of -inf and of the type's extremes, and others with a few values that are not finite."""
    x = case.arrays["x"]
    limits = ml_dtypes.finfo(x.dtype)
    x[0, 0], x[0, 1], x[0, 2] = -np.inf, limits.min, limits.max
    x[1, 0, :4], x[1, 1, 3, 3], x[1, 1, 0, 6], x[1, 2, 2, 5] = -np.inf, np.nan, np.nan, np.inf
    case.dy[0, :3] = 0  # these are all ties
    case.dy[~np.isfinite(case.expected_output())] = 0
    return case


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("route", ["fixed_function", "padded"])
def test_maxima_of_nan_infinities_and_the_extreme_numbers(route, dtype):
    case = with_extremes(PoolingCase(dtype=dtype, route=route))
    case.check()
    case.check(LAST, dy_layout=LAST)


@pytest.mark.parametrize("name", ["max, float16", "max, ceil, float16"])
def test_a_graph_s_maxima_of_nan_infinities_and_the_extreme_numbers(name):
    with_extremes(GRAPHS[name]()).check(LAST, dy_layout=LAST)


@pytest.mark.parametrize("route", [None, "fixed_function", "padded"])
def test_an_average_keeps_nan_and_infinity_within_their_windows(route):
    case = PoolingCase(mode="avg", route=route)
    case.arrays["x"][0, 0, 3, 3], case.arrays["x"][1, 2, 0, 7] = np.nan, -np.inf
    found, expected = host(case.op(**case.upload())), case.expected_output()
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert_close(found[finite], expected[finite], "float32")


@pytest.mark.parametrize("options", [{}, {"ceil_mode": True}], ids=str)
def test_a_float16_average_does_not_overflow_in_its_sum(options):
    case = PoolingCase((2, 3, 8, 8), "float16", mode="avg", **options)
    case.arrays["x"][...] = 60000
    case.check()


@pytest.mark.parametrize("layout", ["packed", "channels_last"])
@pytest.mark.parametrize("options", [{}, {"route": "padded"}, {"deterministic": True}, {"mode": "avg"}], ids=str)
def test_backward_does_without_y(options, layout):
    case = PoolingCase(**options)
    inputs = case.upload(layout)
    case.check_grads(case.op.backward(case.upload_dy(), **inputs, saved=case.op.forward(**inputs)[1]))
