"""A convolution's residual, on a GPU."""

import pytest

from tests.helpers import FLOATS
from tests.ops.convolution.cases import GEOMETRIES, LAST, ConvolutionCase

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
def test_each_type_in_either_layout(layout, dtype):
    ConvolutionCase(dtype=dtype, padding=1, residual=True, activation="relu").check(layout, dy_layout=layout)


@pytest.mark.parametrize("route", ["fused", "separate"])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("activation", [None, "relu", "sigmoid"])
def test_each_route(activation, bias, route):
    ConvolutionCase(dtype="float16", bias=bias, residual=True, activation=activation, route=route).check(**LAST)


@pytest.mark.parametrize("name", ["1-D", "3-D", "odd channels", "grouped", "uneven", "one pixel", "transposed, same"])
def test_geometries(name):
    GEOMETRIES[name]("bfloat16", residual=True, activation="relu").check(**LAST)


def test_a_residual_in_another_layout_than_the_output():
    case = ConvolutionCase(dtype="float16", residual=True, activation="relu")
    case.check({"x": "channels_last", "residual": "sliced"}, "packed")


def test_a_batch_that_is_split():
    ConvolutionCase((70_000, 8, 1), (8, 8, 1), whole=True, residual=True).check()
