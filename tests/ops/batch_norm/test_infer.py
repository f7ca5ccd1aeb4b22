"""Batch norm's specs, refusals and choice of route, none of which needs a GPU."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudnn_py as dnn
from cudnn_py import TensorSpec
from cudnn_py.arrays.spec import is_dense
from tests.helpers import FLOATS, LAYOUTS, strides_for
from tests.ops.specs import f32, routes


@given(
    st.lists(st.integers(0, 5), min_size=2, max_size=5),
    st.sampled_from(["packed", "channels_last", "repeated", *LAYOUTS]),
    st.sampled_from(FLOATS),
)
def test_batch_norm_output_is_dense_and_its_gradient_is_like_it(shape, layout, dtype):
    x = TensorSpec(shape, dtype, strides_for(shape, layout))
    statistic = TensorSpec(shape[1:2], "float64" if dtype == "float64" else "float32")
    op, inputs = dnn.BatchNorm(training=False), (x, statistic, None, statistic, statistic)
    y, saved = op.infer_forward(*inputs)
    assert (y.shape, y.dtype) == (x.shape, x.dtype) and is_dense(y)
    assert saved == (statistic, statistic, TensorSpec((0,), "uint8"))
    assert op.infer_backward(*inputs) == (y, statistic, None, None)
    assert op.infer_backward(*inputs, needs=["scale", "bias"]) == (None, statistic, None, None)
    if layout in ("packed", "channels_last") and min(shape) > 1:
        assert y == x


def test_batch_norm_returned_statistics_and_open_reserve():
    output, saved = dnn.BatchNorm(update="return", activation="relu").infer_forward(f32(4, 3), None, None, f32(3))
    assert output._asdict() == {"y": f32(4, 3), "running_mean": f32(3), "running_var": None}
    assert saved.reserve.shape == (None,) and saved.reserve.nbytes is None


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({}, (f32(8, 256), f32(1)), r"^BatchNorm: scale has 1 element, but x \(8, 256\) has 256 channels$"),
        ({}, (f32(8, 4), None, f32(1, 4)), r"bias has shape \(1, 4\), but x \(8, 4\) needs shape \(4,\)"),
        ({}, (f32(8, 4), TensorSpec((4,), "float16")), "scale is float16, but for float32 data it must be float32"),
        ({}, (f32(8),), r"x has shape \(8,\)"),
        ({}, (f32(2, 2, 2, 2, 2, 2),), "up to 3 more axes"),
        ({}, (TensorSpec((8, 4), "int32"),), "x is int32"),
        ({}, (f32(1, 4, 1),), "one value per channel"),
        ({"mode": "per_activation"}, (f32(8, 4, 3), f32(4)), r"needs shape \(4, 3\)"),
        ({"training": False}, (f32(8, 4), None, None, f32(4)), "running_var is None"),
    ],
)
def test_batch_norm_refusals(options, inputs, message):
    for method in ("infer", "infer_forward", "infer_backward", "plan", "plan_forward"):
        with pytest.raises(dnn.BadParamError, match=message):
            getattr(dnn.BatchNorm(**options), method)(*inputs)


@pytest.mark.full_library
@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "options", "expected"),
    [
        ((128, 256, 56, 56), "float16", "packed", {}, "summed"),
        ((128, 256, 56, 56), "float16", "packed", {"deterministic": True}, "persistent"),
        ((128, 256, 56, 56), "float16", "packed", {"deterministic": True, "eps": 0}, "spatial"),
        ((128, 256, 56, 56), "bfloat16", "packed", {"deterministic": True}, "spatial"),
        ((128, 256, 56, 56), "float32", "packed", {}, "spatial"),
        ((128, 2048, 7, 7), "float32", "packed", {"training": False}, "graph"),
        ((8, 64, 8, 8), "float16", "channels_last", {"training": False}, "per_activation"),
        ((128, 256, 56, 56), "float16", "channels_last", {}, "persistent"),
        ((128, 256, 56, 56), "bfloat16", "channels_last", {"activation": "relu"}, "fused"),
        ((128, 256, 56, 56), "float64", "channels_last", {}, "transposed"),
        ((128, 256, 56, 56), "float16", "channels_last", {"training": False}, "graph"),
        ((128, 3, 224, 224), "float16", "channels_last", {"training": False}, "graph"),
        ((127, 3, 223, 223), "float16", "channels_last", {"training": False}, "spatial"),
        ((6000, 768), "float16", "packed", {"training": False}, "graph"),
        ((1024, 128, 5, 5), "float16", "packed", {"training": False}, "graph"),
        ((16, 96, 56, 56), "float16", "packed", {"training": False}, "spatial"),
        ((8192, 1024), "float32", "packed", {}, "graph"),
        ((8192, 1024), "float64", "packed", {"training": False}, "per_activation"),
        ((1000, 2), "float64", "packed", {}, "per_activation"),
    ],
)
def test_batch_norm_route(shape, dtype, layout, options, expected):
    x, statistic = TensorSpec(shape, dtype, strides_for(shape, layout)), TensorSpec(shape[1:2], dtype)
    assert routes(dnn.BatchNorm(**options), x=x, running_mean=statistic, running_var=statistic)[0] == expected


def test_a_forced_route_must_apply():
    with pytest.raises(dnn.NotSupportedError, match=r"route is 'spatial', but .* only 'persistent'"):
        routes(dnn.BatchNorm(route="spatial"), x=f32(8, 4))
    with pytest.raises(dnn.NotSupportedError, match="route is 'per_activation'"):
        routes(dnn.BatchNorm(route="per_activation"), x=f32(1_000_000, 4))


@pytest.mark.parametrize(
    ("op", "options", "kind"),
    [
        (dnn.BatchNorm(), {"eps": -1}, dnn.BadParamError),
        (dnn.BatchNorm(), {"eps": float("nan")}, dnn.BadParamError),
        (dnn.BatchNorm(), {"momentum": 1.5}, dnn.BadParamError),
        (dnn.BatchNorm(), {"momentum": None}, TypeError),
        (dnn.BatchNorm(), {"mode": "SPATIAL"}, dnn.BadParamError),
        (dnn.BatchNorm(), {"training": "no"}, TypeError),
        (dnn.BatchNorm(), {"route": "fastest"}, dnn.BadParamError),
    ],
)
def test_wrong_options_are_named(op, options, kind):
    with pytest.raises(kind, match=f"^{type(op).__name__}: .*{next(iter(options))}"):
        dataclasses.replace(op, **options)
