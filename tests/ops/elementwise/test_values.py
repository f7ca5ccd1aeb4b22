import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import assert_close, host, normal, put
from tests.ops.elementwise.cases import BINARY, IN_FLOAT64, UNARY, ElementwiseCase
from tests.ops.limits import periodic, sample

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("mode", BINARY + UNARY)
def test_each_mode_and_type(mode, dtype):
    ElementwiseCase(mode, (6, 35), (35,), dtype).check()


@pytest.mark.parametrize("mode", [*IN_FLOAT64, "sqrt"])
def test_float64(mode):
    ElementwiseCase(mode, dtype="float64").check(backward=mode != "sqrt")


SHAPES = [((), ()), ((), (4, 3)), ((5, 1), (7,)), ((3, 8, 2, 5), (8, 1, 1)), ((2, 1) * 4, (1, 2) * 4)]


@pytest.mark.parametrize(("dtype", "route"), [("float64", None), ("float32", "graph")])
@pytest.mark.parametrize(("a", "b"), SHAPES, ids=str)
def test_broadcasting(a, b, dtype, route):
    ElementwiseCase("sub", a, b, dtype, route=route).check()


def test_a_parameter_for_each_channel_with_channels_last():
    ElementwiseCase("mul", (3, 8, 2, 5), (1, 8, 1, 1), "float16").check("channels_last", dy_layout="channels_last")


@pytest.mark.parametrize("mode", ["min", "max", "pow", "abs"])
def test_ties_and_zeros(mode):
    case = ElementwiseCase(mode, (6, 35), (35,))
    case.arrays["a"][:] = np.arange(6)[:, None] % 3
    if mode != "abs":
        case.arrays["b"][:] = np.arange(35) % 3
    case.check()


def test_powers_of_negative_numbers():
    a, b = np.array([[-2, -2, -2, -2, -1, 0, 2], [2, 3, -1, 0.5, 0, 0, 0.5]], "float32")
    op, expected = dnn.Elementwise(mode="pow"), dnn.reference.elementwise_backward(b + 2, a, b, mode="pow")
    np.testing.assert_allclose(host(op(put(a), put(b))), [4, -8, -0.5, np.nan, 1, 1, 2**0.5], 1e-5)
    np.testing.assert_allclose(host(op.backward(put(b + 2), put(a), put(b), saved=(), needs=["a"]).a), expected.a, 1e-5)


def test_the_slope_of_a_power_of_0_by_its_exponent():
    a, b = np.array([[0, 0, 0], [-1.5, 0, 2]], "float32")
    grads = dnn.Elementwise(mode="pow").backward(put(a + 1), put(a), put(b), saved=(), needs=["b"])
    assert host(grads.b).tolist() == [-np.inf, 0, 0]


@pytest.mark.parametrize("mode", ["add", "min", "max"])
def test_nan_in_either_operand_is_passed_on(mode):
    a, b = np.array([[np.nan, 1, 2, -np.inf], [1, np.nan, 3, 1]], "float32")
    expected = dnn.reference.elementwise(a, b, mode=mode)
    np.testing.assert_array_equal(host(dnn.Elementwise(mode=mode)(put(a), put(b))), expected)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("a", "b"), [((65_537, 3), (3,)), ((2, 65_535), (2, 1)), ((2, 65_537), (65_537,))], ids=str)
def test_sizes_around_the_limit_of_an_axis(a, b, dtype):
    ElementwiseCase("add", a, b, dtype).check()


def test_more_than_2_31_elements():
    block = normal(np.random.default_rng(0), (7, 1025), "float16")
    positions, y = sample(dnn.Elementwise(mode="mul")(periodic(block, 2**21), dnn.asarray(block[0])))
    assert_close(y, (block.astype("float64") * block[0])[positions % 7], "float16")
