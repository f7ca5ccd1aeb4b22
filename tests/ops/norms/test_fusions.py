"""The norms of a sum, and adaptive layer norm, on a GPU."""

import numpy as np
import pytest

from tests.helpers import FLOATS, assert_close, host
from tests.ops.norms.cases import AdaptiveCase, AddNormCase

pytestmark = pytest.mark.gpu

both_kinds = pytest.mark.parametrize("kind", ["layer", "rms"])


@both_kinds
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_sum_in_each_type(kind, dtype):
    case = AddNormCase(kind, (2, 3, 64), dtype, parameters=dtype)
    (_, total), _ = case.check(out_layout="packed")
    assert np.array_equal(host(total), case.expected().total)
    assert case.route() == ("batch_norm" if dtype == "float64" else "fused")


@both_kinds
@pytest.mark.parametrize("route", ["fused", "separate", "batch_norm"])
def test_a_sum_on_each_route_and_in_other_layouts(kind, route):
    case = AddNormCase(kind, (2, 3, 64), "float16", parameters="float16", route=route)
    case.check({"x": "sliced", "residual": "transposed"}, "misaligned", "transposed")


@pytest.mark.parametrize(
    ("kind", "shape", "without"),
    [("rms", (512, 4096), ["bias"]), ("layer", (640, 768), []), ("layer", (5, 45), ["scale"]), ("rms", (3, 20000), [])],
    ids=str,
)
def test_a_sum_of_long_many_or_odd_rows(kind, shape, without):
    AddNormCase(kind, shape, "bfloat16", without, "bfloat16").check()


def test_backward_takes_one_gradient_alone_and_adds_again_without_y():
    case = AddNormCase("rms", (2, 3, 64), "float16", dtotal=False)
    inputs = case.upload()
    _, saved = case.op.forward(**inputs)
    case.check_grads(case.op.backward(case.upload_dy().y, **inputs, saved=saved))


@pytest.mark.parametrize("dtype", FLOATS)
def test_adaptive_in_each_type(dtype):
    case = AdaptiveCase(dtype=dtype)
    case.check(out_layout="packed")
    assert case.route() == ("batch_norm" if dtype == "float64" else "fused")


@pytest.mark.parametrize("route", ["fused", "rows", "batch_norm"])
@pytest.mark.parametrize("without", [[], ["scale"], ["bias"]], ids=str)
def test_adaptive_on_each_route_with_sliced_parameters(route, without):
    case = AdaptiveCase(dtype="bfloat16", without=without, parameters="bfloat16", route=route)
    case.check({"scale": "sliced", "bias": "sliced"})


@pytest.mark.parametrize(
    "shape", [(4, 256, 1152), (3, 77, 45), (1, 9, 64), (5, 64), (2, 3, 5, 32), (2, 3, 1), (2, 5, 20000)], ids=str
)
def test_adaptive_shapes(shape):
    AdaptiveCase(shape, "float16", keep_rank=len(shape) == 4).check()


@pytest.mark.parametrize(
    ("shape", "dtype", "parameters", "without"),
    [
        ((3, 515, 200), "float16", "float16", []),  # one sample at a time, and they do not start on 16 bytes
        ((4, 512, 384), "bfloat16", "float32", ["scale"]),
        ((12, 1024, 1024), "bfloat16", "bfloat16", []),
        ((1, 300, 1024), "float32", "float32", ["bias"]),
        ((32, 64, 1152), "bfloat16", "bfloat16", []),  # all at once
        ((9, 77, 45), "float16", "float32", []),
        ((9, 77, 45), "float32", "float32", ["scale"]),
        ((6, 3, 64), "float16", "float16", ["bias"]),
    ],
    ids=str,
)
def test_adaptive_backward_on_many_or_large_samples(shape, dtype, parameters, without):
    AdaptiveCase(shape, dtype, without, parameters, route="fused").check()


@pytest.mark.parametrize("name", ["x", "scale", "bias"])
@pytest.mark.parametrize("shape", [(3, 515, 200), (6, 3, 64)], ids=str)
def test_adaptive_backward_gives_each_gradient_alone(shape, name):
    case = AdaptiveCase(shape, "float16", parameters="float16", route="fused")
    inputs = case.upload()
    grads = case.op.backward(case.upload_dy(), **inputs, saved=case.op.forward(**inputs)[1], needs=[name])
    assert_close(getattr(grads, name), case.expected_grads()[name], "float16", name)
