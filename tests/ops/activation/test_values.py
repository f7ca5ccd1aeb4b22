import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import FLOATS, assert_close, host, normal, put
from tests.ops.activation.cases import MODES, ActivationCase
from tests.ops.limits import periodic, sample

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("mode", "dtype"), [(mode, dtype) for mode in MODES for dtype in FLOATS if (mode, dtype) != ("gelu", "float64")]
)
def test_each_mode_and_type_on_ordinary_and_huge_values(mode, dtype):
    ActivationCase(mode, dtype=dtype).check()
    huge = ActivationCase(mode, dtype=dtype, scale=1e4 if dtype == "float16" else 1e12)
    huge.arrays["x"][::2] = normal(np.random.default_rng(2), (3, 7, 5), dtype)
    huge.check()


@pytest.mark.parametrize("mode", ["relu", "leaky_relu", "elu", "silu", "sigmoid", "softplus"])
def test_float32_by_the_graph(mode):
    ActivationCase(mode, route="graph").check()


@pytest.mark.parametrize("mode", ["tanh", "gelu_tanh"])
def test_a_large_float32_array_avoids_the_rough_tanh(mode):
    ActivationCase(mode, (70_000,)).check()


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize(
    ("mode", "coefficient"), [("leaky_relu", 3), ("leaky_relu", -0.5), ("elu", 0.25), ("softplus", 2.5)]
)
def test_coefficients(mode, coefficient, dtype):
    ActivationCase(mode, dtype=dtype, coefficient=coefficient).check()


@pytest.mark.parametrize(("dtype", "route"), [*((dtype, "fixed_function") for dtype in FLOATS), ("bfloat16", "graph")])
@pytest.mark.parametrize("alpha", [0.25, 2.0])
def test_the_slope_of_an_elu_just_below_0_is_alpha(alpha, dtype, route):
    scale = {"float64": 2.0**-100, "float16": 2.0**-8}.get(dtype, 2.0**-30)
    case = ActivationCase("elu", dtype=dtype, scale=scale, coefficient=alpha, route=route)
    case.check_grads(case.op.backward(case.upload_dy(), **case.upload(), saved=()))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("mode", ["relu", "sigmoid", "gelu"])
def test_nan_stays_where_it_is(mode, dtype):
    x = ActivationCase(mode, dtype=dtype).arrays["x"]
    x[1, 2] = np.nan
    assert np.array_equal(np.isnan(host(dnn.Activation(mode=mode)(put(x)))), np.isnan(x))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("mode", "coefficient"), [("softplus", 4), ("leaky_relu", 0)])
def test_infinities_and_the_largest_numbers(mode, coefficient, dtype):
    most = np.finfo(dtype).max
    y = dnn.Activation(mode=mode, coefficient=coefficient)(put(np.array([np.inf, most / 2, -most / 2, -np.inf], dtype)))
    np.testing.assert_allclose(host(y), [np.inf, most / 2, 0, 0], atol=1e-6)


@pytest.mark.parametrize("route", ["graph", "fixed_function"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_leaky_relu_keeps_its_slopes_at_the_infinities(route, dtype):
    op, x = dnn.Activation(mode="leaky_relu", coefficient=0.25, route=route), put(np.array([np.inf, 0, -np.inf], dtype))
    y, saved = op.forward(x)
    assert host(op.backward(put(np.full(3, 2, dtype)), x, y=y, saved=saved).x).tolist() == [2, 0.5, 0.5]


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("shape", [(), (65_535,), (65_536, 1), (1, 65_537)], ids=str)
def test_sizes_around_the_limit_of_an_axis(shape, dtype):
    ActivationCase("silu", shape, dtype).check()


def test_more_than_2_31_elements():
    block = normal(np.random.default_rng(0), (7, 1025), "float16")
    positions, y = sample(dnn.Activation(mode="silu")(periodic(block, 2**21)))
    assert_close(y, dnn.reference.activation(block, "silu")[positions % 7], "float16")
