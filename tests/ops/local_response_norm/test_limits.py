"""Local response normalization on long axes and extreme values."""

import pytest

from tests.helpers import assert_close
from tests.ops.limits import periodic, sample
from tests.ops.local_response_norm.cases import LocalResponseNormCase

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "shape",
    [(65535, 3, 2), (65536, 3, 2), (1, 65536, 2), (2, 3, 65521), (2, 3, 65535), (2, 3, 65536), (2, 3, 65537)],
    ids=str,
)
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
def test_a_long_axis(layout, shape):
    LocalResponseNormCase(shape).check(layout, dy_layout=layout)


@pytest.mark.parametrize("layout", ["packed", "channels_last"])
def test_many_channels_in_float64(layout):
    LocalResponseNormCase((1, 65535, 2), "float64").check(layout, dy_layout=layout)


@pytest.mark.parametrize("shape", [(70_000, 3, 2), (2, 3, 70_001)], ids=str)
def test_a_long_axis_on_the_unfused_route(shape):
    LocalResponseNormCase(shape, size=2, route="unfused").check()


@pytest.mark.parametrize("size", [4, 5])
@pytest.mark.parametrize(("dtype", "scale"), [("float16", 1e4), ("float64", 1e60), ("float32", 1e-25)])
def test_extreme_values(dtype, scale, size):
    """The squares of the float16 values overflow in that type, and those of the float32 values underflow."""
    LocalResponseNormCase(dtype=dtype, scale=scale, size=size, alpha=2.0**-20).check()


@pytest.mark.parametrize("shape", [(35, 8, 128, 128), (1, 8, 2**19 + 5)], ids=str)
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
def test_several_blocks(layout, shape):
    LocalResponseNormCase(shape, size=3).check(layout, dy_layout=layout)


def test_over_2_31_elements():
    case = LocalResponseNormCase((13, 8, 32, 32), "float16")
    positions, found = sample(case.op(periodic(case.arrays["x"], 2**18 + 3)))
    assert_close(found, case.expected_output()[positions % 13], "float16")
