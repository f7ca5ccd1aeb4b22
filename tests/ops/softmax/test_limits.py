"""Long axes, many slices and extreme values."""

import ml_dtypes
import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.softmax import route
from tests.helpers import FLOATS, assert_close, host, put
from tests.ops.limits import periodic, sample
from tests.ops.softmax.cases import SoftmaxCase

pytestmark = pytest.mark.gpu

both_kinds = pytest.mark.parametrize("log", [False, True])
SHAPES = [(8, 12), (8, 1500), (8, 20_000), (8, 12, 3)]  # for each kind of kernel, with the softmax along axis 1


@both_kinds
@pytest.mark.parametrize("size", [65_535, 65_537])
@pytest.mark.parametrize("shape", [(None, 3), (None, 3, 2), (2, None), (2, None, 2), (2, 3, None)], ids=str)
def test_a_long_axis(shape, size, log):
    SoftmaxCase([extent or size for extent in shape], axis=1, log=log).check()


@both_kinds
@pytest.mark.parametrize(("length", "dtype", "name"), [(2**20, "float32", "rows"), (2**20 + 1, "bfloat16", "float64")])
def test_a_million_terms(length, dtype, name, log):
    SoftmaxCase((length,), dtype, log=log, route=name).check()


@pytest.mark.parametrize("name", ["rows", "channels"])
@pytest.mark.parametrize("tile", [5, 40, 250])
def test_in_tiles(monkeypatch, tile, name):
    monkeypatch.setattr(route, "_TILE", tile)
    plan_cache.clear()
    SoftmaxCase((5, 6, 19), axis=1, log=True, route=name).check()
    plan_cache.clear()


def assert_same_kinds(found, expected, dtype):
    """Infinities and NaN must be in the same places, and the rest close."""
    found, finite = host(found).astype("float64"), np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert_close(found[finite], expected[finite], dtype)


@both_kinds
@pytest.mark.parametrize("dtype", FLOATS)
def test_minus_infinity_gets_no_share(dtype, log):
    for shape in SHAPES:
        case = SoftmaxCase(shape, dtype, axis=1, log=log)
        x = case.arrays["x"]
        x[0, 5:] = x[1, :-5] = x[2, ::2] = x[3, 1:] = -np.inf
        y, saved = case.op.forward(put(x))
        assert_same_kinds(y, case.expected_output(), dtype)
        assert log or not host(y)[x == -np.inf].any()
        case.check_grads(case.op.backward(put(case.dy), put(x), y=y, saved=saved))


@both_kinds
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_slice_without_an_answer_is_nan_and_leaves_the_others_alone(dtype, log):
    for shape in SHAPES:
        case = SoftmaxCase(shape, dtype, axis=1, log=log)
        x = case.arrays["x"]
        x[0], x[2, 7], x[4, 7] = -np.inf, np.inf, np.nan
        assert_same_kinds(case.op(put(x)), case.expected_output(), dtype)


@both_kinds
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_huge_value_in_common_cancels(dtype, log):
    for shape in SHAPES:
        case = SoftmaxCase(shape, dtype, axis=1, log=log)
        x = case.arrays["x"]
        largest = float(ml_dtypes.finfo("float32" if dtype == "float64" else x.dtype).max)
        for row, shift in enumerate([1e4, -1e4, min(1e9, largest), largest, -largest]):
            x[row] = np.clip(x[row].astype("float64") + shift, -largest, largest)
        case.check()


@both_kinds
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("length", [1, 2, 12, 16, 33, 64, 128, 129, 1000, 1024, 2047, 2049, 4097, 8191])
def test_rows_that_are_masked_throughout(length, dtype, log):
    """cuDNN's own filling of a row would take a share."""
    case = SoftmaxCase((3, length), dtype, log=log)
    x = case.arrays["x"]
    x[0], x[1] = np.finfo(dtype).min, -np.inf
    assert_same_kinds(case.op(put(x)), case.expected_output(), dtype)


def test_more_than_2_31_elements():
    block = SoftmaxCase((251, 512), "float16").arrays["x"]
    positions, found = sample(dnn.Softmax()(periodic(block, 2**22 + 3)))
    assert_close(found, reference.softmax(block[positions % len(block)]), "float16")
