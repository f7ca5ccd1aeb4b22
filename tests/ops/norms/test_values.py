"""The norms on a GPU, against the references."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py._core.copies import copying
from tests.helpers import FLOATS, assert_close, captured, host, put
from tests.ops.norms.cases import OPERATIONS, TUNED, NormCase

pytestmark = pytest.mark.gpu

all_kinds = pytest.mark.parametrize("kind", OPERATIONS)
all_types = pytest.mark.parametrize("dtype", FLOATS)
both_ways = pytest.mark.parametrize("dtype", ["float32", "float64"], ids=["graph", "fixed"])
GRAPH_ROUTE = {"layer": "fused", "rms": "fused", "instance": "rows", "group": "rows"}


@all_kinds
@all_types
def test_types(kind, dtype):
    case = NormCase(kind, dtype=dtype)
    case.check(out_layout="packed")
    assert case.route() == ("batch_norm" if dtype == "float64" else GRAPH_ROUTE[kind])


@all_kinds
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_the_fixed_function_route_in_the_graphs_types(kind, dtype):
    NormCase(kind, dtype=dtype, parameters=dtype, route="batch_norm").check()


@pytest.mark.parametrize(("kind", "shape", "dtype", "parameters"), TUNED, ids=str)
def test_many_rows_need_no_copy(kind, shape, dtype, parameters):
    without = ["bias"] if kind == "rms" else []
    case = NormCase(kind, shape, dtype, without, parameters, allow_copy=False)
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    case.check_output(y, inputs)
    case.check_grads(case.op.backward(put(case.dy), **inputs, saved=saved))
    assert case.op.plan_forward(**inputs).route == "fused"


@pytest.mark.parametrize(
    ("shape", "dtype", "parameters", "without"),
    [
        ((4, 16, 4, 4), "float16", "float32", []),
        ((4, 16, 4, 4), "float16", "float16", ["scale"]),
        ((4, 16, 16), "float16", "float32", ["scale", "bias"]),
        ((4, 16, 2, 4, 2), "bfloat16", "bfloat16", []),
        ((4, 16, 4, 4), "float32", "float32", ["bias"]),
        ((3, 6, 5, 3), "float32", "float32", []),
    ],
    ids=str,
)
def test_channels_last_instance_norm(shape, dtype, parameters, without):
    case = NormCase("instance", shape, dtype, without, parameters)
    y, _ = case.check("channels_last", dy_layout="channels_last")
    assert y.spec.strides[1] == 1 and case.route("channels_last") == "fused"


@both_ways
@pytest.mark.parametrize(("kind", "route"), [("instance", "rows"), ("group", None)])
def test_channels_last_through_a_copy(kind, route, dtype):
    case = NormCase(kind, dtype=dtype, route=route if dtype == "float32" else None)
    y, grads = case.check("channels_last", dy_layout="channels_last")
    assert y.spec.strides[1] == grads.x.spec.strides[1] == 1


@all_kinds
@both_ways
@pytest.mark.parametrize("without", [["scale"], ["bias"], ["scale", "bias"]], ids=str)
def test_optional_parameters(kind, dtype, without):
    NormCase(kind, dtype=dtype, without=without).check()


@pytest.mark.parametrize("kind", ["layer", "group"])
@pytest.mark.parametrize(
    ("parameters", "without"), [(("float16", "float32"), []), (("float32", "float16"), []), ("float16", ["scale"])]
)
def test_half_type_parameters_beside_others(kind, parameters, without):
    NormCase(kind, dtype="float16", parameters=parameters, without=without).check()


@both_ways
@pytest.mark.parametrize("kind", ["layer", "rms"])
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
def test_several_trailing_axes(kind, dtype, layout):
    NormCase(kind, (6, 3, 5, 3), dtype, axes=3).check(layout)
    NormCase(kind, (3, 2, 5, 9), dtype, ["scale", "bias"], normalized_shape=(5, 9)).check(layout)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("layer", (45,), {}),
        ("rms", (45,), {}),
        ("layer", (2, 1, 2, 1, 2, 1, 2, 1, 2, 5), {}),
        ("layer", (5, 2), {"eps": 0.5}),
        ("instance", (1, 1, 7), {}),
        ("instance", (2, 3, 2, 3, 2, 2), {}),
        ("group", (5, 12), {}),
        ("group", (3, 6, 5), {"num_groups": 1}),
        ("group", (3, 6, 5), {"num_groups": 6}),
    ],
    ids=str,
)
def test_shapes(kind, shape, options):
    NormCase(kind, shape, "float64", **options).check()


def test_a_single_row():
    NormCase("layer", (45,)).check()


@both_ways
def test_a_call_that_differs_in_its_rows_gets_a_plan_of_its_own(dtype):
    route = "batch_norm" if dtype == "float32" else None
    for groups in (2, 3):
        NormCase("group", dtype=dtype, num_groups=groups, route=route).check()
    for shape in (45, (3, 45)):
        NormCase("layer", dtype=dtype, without=["scale", "bias"], normalized_shape=shape, route=route).check()


@all_types
@pytest.mark.parametrize(("kind", "shape"), [("layer", (9, 1)), ("rms", (9, 1)), ("instance", (3, 4, 1))])
def test_one_element_in_each_row(kind, shape, dtype):
    """The result is the bias, except in RMS norm. There the gradient of x is all due to eps."""
    case = NormCase(kind, shape, dtype, eps=4 if kind == "rms" else 1e-5)
    case.dy += case.arrays["x"]  # so that the few terms of a parameter's gradient do not cancel
    case.check()


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("layer", (3, 0)), ("rms", (3, 0)), ("instance", (0, 4, 3)), ("instance", (2, 4, 0)), ("group", (2, 0, 3))],
)
def test_empty_input(kind, shape):
    NormCase(kind, shape).check()


@all_kinds
@both_ways
def test_eps_of_zero(kind, dtype):
    NormCase(kind, dtype=dtype, eps=0).check()


@pytest.mark.parametrize(("dtype", "size"), [("float64", 1e-8), ("float32", 2e-4), ("float16", 2e-4)])
def test_rms_norms_default_eps(dtype, size):
    """The mean square is about as large as the machine epsilon."""
    case = NormCase("rms", dtype=dtype)
    case.arrays["x"] *= size
    assert_close(case.op(**case.upload()), case.expected_output(), dtype)


@pytest.mark.parametrize("kind", ["layer", "rms", "group"])
@both_ways
def test_in_blocks(monkeypatch, kind, dtype):
    """Three blocks of 6 rows, of which the second is misaligned. The parameters' gradients are sums over all."""
    monkeypatch.setattr(copying, "MAX_SPAN", 6 * 45)
    NormCase(kind, (9, 6, 15) if kind == "group" else (18, 45), dtype).check()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_channels_last_instance_norm_keeps_to_its_stream(dtype):
    """A captured graph lacks whatever was launched on another stream."""
    case = NormCase("instance", (4, 8, 4, 6), dtype, route="fused")
    inputs, dy = case.upload("channels_last"), case.upload_dy("channels_last")
    y, saved = case.op.forward(**inputs)
    run = case.op.plan_forward(**inputs).plan_backward(dy).bind(dy, **inputs, y=y, saved=saved)
    with captured(lambda stream: run(stream=stream)) as replay:
        replay()
        case.check_grads(run.result)


def test_channels_last_instance_norm_in_blocks(monkeypatch):
    monkeypatch.setattr(copying, "MAX_SPAN", 3 * 6 * 15)
    NormCase("instance", (6, 6, 5, 3)).check("channels_last", dy_layout="channels_last")


@pytest.mark.parametrize("kind", ["layer", "rms"])
@both_ways
def test_nan_stays_in_its_row(kind, dtype):
    case = NormCase(kind, dtype=dtype)
    case.arrays["x"][1, 0, 7] = np.nan
    assert np.array_equal(np.isnan(host(case.op(**case.upload()))), np.isnan(case.expected_output()))


def test_saved_statistics_serve_another_route():
    case = NormCase("layer")
    inputs = case.upload()
    _, saved = dnn.LayerNorm(route="batch_norm").forward(**inputs)
    case.check_grads(case.op.backward(put(case.dy), **inputs, saved=saved))


def test_a_misaligned_array_is_refused_on_request():
    case = NormCase("layer", allow_copy=False)
    with pytest.raises(dnn.NotSupportedError, match="x would have to be copied"):
        case.op(**case.upload({"x": "misaligned"}))
