"""Products that are too long or too large for one launch."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.linear import backends, tiling
from cudnn_py.ops.linear.fp8 import FP8
from tests.helpers import assert_close
from tests.ops.limits import periodic, sample
from tests.ops.linear.cases import LinearCase, MatmulCase

pytestmark = pytest.mark.gpu


@pytest.fixture
def small_launches(monkeypatch):
    """Plans from before must not be used, nor these afterwards."""
    for kernel in (backends.MatmulBackend, backends.ConvolutionBackend):
        monkeypatch.setattr(kernel, "longest", 8)
    plan_cache.clear()
    yield
    plan_cache.clear()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [65_535, 65_537])
@pytest.mark.parametrize("axis", ["matrices", "rows", "terms", "columns"])
def test_a_long_axis(axis, size, dtype):
    matrices, rows, terms, columns = ({"matrices": 1, "rows": 3, "terms": 4, "columns": 2} | {axis: size}).values()
    MatmulCase((matrices, rows, terms), (matrices, terms, columns), dtype=dtype).in_whole_numbers().check()


def test_many_rows_in_a_half_type():
    LinearCase((65_537, 8), (8, 8), (8,), "float16").in_whole_numbers().check()


def test_many_matrices_in_a_half_type():
    case = MatmulCase((65_537, 2, 8), (65_537, 8, 2), dtype="float16")
    case.check_output(case.op(**case.upload()), None)


def test_as_many_matrices_as_a_convolution_gets():
    MatmulCase((1024, 3, 20), (1024, 20, 2), route="convolution").check()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_axis_split_at_once(small_launches, dtype):
    MatmulCase((2, 19, 17), (2, 17, 10), (10,), dtype, activation="tanh").check()


def test_a_fused_bias_is_split_with_the_columns(small_launches):
    case = LinearCase((16, 8), (24, 8), dtype="float16", route="fused")
    case.check_output(case.op(**case.upload()), None)


def test_partial_sums_may_pass_what_a_half_type_holds(small_launches):
    case = MatmulCase((8, 16), (16, 8), dtype="float16")
    case.arrays["a"][:, [0, 8]], case.arrays["b"][0], case.arrays["b"][8] = 512, 257, -256
    case.check_output(case.op(**case.upload()), None)


def test_a_product_is_split_by_its_bytes(small_launches, monkeypatch):
    monkeypatch.setattr(backends.MatmulBackend, "longest", 64)
    monkeypatch.setattr(tiling, "_TILE_BYTES", 16 * 16 * 8)
    MatmulCase((3, 40, 20), (3, 20, 30), dtype="float64").check()


@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_extreme_values(scale):
    case = LinearCase(bias=None)
    for array in (*case.arrays.values(), case.dy):
        array *= np.float32(scale)
    case.check()


def test_more_than_2_31_elements():
    case = LinearCase((251, 64), (64, 64), None, "float16")
    block, weight = case.arrays.values()
    positions, found = sample(case.op(periodic(block, 2**25 + 2**19), dnn.asarray(weight)))
    assert_close(found, reference.linear(block[positions % len(block)], weight), "float16")


def test_fp8_and_its_descales_are_split_along_every_axis(small_launches):
    case = MatmulCase((2, 16, 24), (2, 24, 16), (16,), "bfloat16", fp8=FP8, descales=("rows", "rows"))
    case.check_output(case.op(**case.upload()), None)
