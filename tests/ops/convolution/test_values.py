"""Convolution and its transpose against the reference."""

import dataclasses

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.ops.common.activations import MODES
from cudnn_py.runtime import faults
from tests.helpers import FLOATS, assert_close, host, normal, put
from tests.jit_only import is_jit_only
from tests.ops.convolution.cases import GEOMETRIES, LAST, ConvolutionCase, TransposeCase

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
@pytest.mark.parametrize(("make", "options"), [(ConvolutionCase, {}), (TransposeCase, {"output_padding": (0, 1)})])
def test_each_type_in_either_layout(make, options, layout, dtype):
    case = make(dtype=dtype, stride=2, padding=1, **options)
    case.check(layout, dy_layout=layout)
    del case.arrays["bias"]  # its gradient is summed from a wider copy of dy
    if layout == "channels_last" or not is_jit_only():  # that library has no engine for channels first
        case.with_options(allow_copy=False).check(layout, dy_layout=layout)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometries_in_float32(name):
    GEOMETRIES[name]().check()


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometries_in_float64(name):
    GEOMETRIES[name]("float64").check(**LAST)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometries_on_tensor_cores(name):
    GEOMETRIES[name]("float16", bias=False).check(**LAST)


@pytest.mark.parametrize("faulty", [False, True])
def test_bfloat16_in_3d_also_the_way_that_faulty_versions_take(faulty, monkeypatch):
    if faulty:
        monkeypatch.setitem(faults.FAULTS, "convolution-3d-half", _for_every_version("convolution-3d-half"))
    GEOMETRIES["3-D"]("bfloat16", max_workspace=2**30 + faulty).check(**LAST)  # each has a plan of its own


def _for_every_version(name):
    return dataclasses.replace(faults.FAULTS[name], versions=None)


@pytest.mark.parametrize("activation", MODES)
def test_each_activation(activation):
    ConvolutionCase(activation=activation).check()


@pytest.mark.parametrize("route", ["fused", "separate"])
@pytest.mark.parametrize(
    ("activation", "bias"), [(None, True), ("relu", True), ("relu", False), ("gelu", True), ("silu", False)]
)
def test_bias_and_activation_on_each_route(activation, bias, route):
    ConvolutionCase(dtype="float16", activation=activation, bias=bias, route=route).check(**LAST)


def test_an_activation_after_a_transposed_convolution():
    TransposeCase(dtype="float64", stride=2, activation="tanh").check()


@pytest.mark.parametrize("layouts", [{"x": "channels_last"}, {"weight": "channels_last"}], ids=["x", "weight"])
def test_a_weight_in_the_other_layout(layouts):
    y, grads = ConvolutionCase().check(layouts)
    assert (y.spec.strides[1] == 1) == (grads.x.spec.strides[1] == 1) == ("x" in layouts)
    assert (grads.weight.spec.strides[1] == 1) == ("weight" in layouts)


@pytest.mark.parametrize("name", ["uneven", "transposed, past the last window"])
def test_padded_copies_of_sliced_arrays(name):
    GEOMETRIES[name]().check("sliced", "sliced", "sliced")


def wide(**options):
    """Large enough for the heuristics to prefer tensor cores and atomic sums."""
    return ConvolutionCase((4, 64, 14, 14), (64, 64, 3, 3), padding=1, **options)


def test_float32_means_float32_unless_tf32_is_allowed():
    rounded = wide(allow_tf32=True)
    rounded.dtype = "float16"  # for the tolerance: TF32 has as many digits
    rounded.check(**LAST)
    wide().check(**LAST)


def test_deterministic_gradients_have_the_same_bits():
    case = wide(deterministic=True)
    first, second = (case.check()[1] for _ in range(2))
    assert all(np.array_equal(host(a), host(b)) for a, b in zip(first, second, strict=True))


def test_autotuned_engines():
    ConvolutionCase(stride=2, padding=1, bias=False, autotune=True).check()


def test_a_max_workspace():
    case = wide(dtype="float16", bias=False, max_workspace=0)
    plan = case.op.plan_forward(**case.upload("channels_last"))
    assert plan.workspace_size == plan.plan_backward().workspace_size == 0
    case.check(**LAST)


def test_siblings_do_not_share_a_plan():
    """All have the same arrays, and outputs of one shape."""
    for options in ({"padding": 1}, {"padding": 2, "dilation": 2}, {"padding": ((2, 0), (0, 2))}):
        ConvolutionCase(bias=False, **options).check()
    for make in (ConvolutionCase, TransposeCase):
        make((2, 8, 7, 6), (8, 8, 3, 3), padding=1, bias=False).check()


@pytest.mark.parametrize(
    ("make", "x", "weight"),
    [
        (ConvolutionCase, (0, 8, 7, 6), (4, 8, 3, 3)),
        (ConvolutionCase, (2, 0, 7, 6), (4, 0, 3, 3)),
        (ConvolutionCase, (2, 8, 7, 6), (0, 8, 3, 3)),
        (ConvolutionCase, (2, 8, 0, 6), (4, 8, 1, 3)),
        (TransposeCase, (0, 8, 7, 6), (8, 4, 3, 3)),
        (TransposeCase, (2, 0, 7, 6), (0, 4, 3, 3)),
    ],
)
def test_empty_arrays(make, x, weight):
    make(x, weight, padding=1, activation="relu").check()


def test_backward_through_a_relu_needs_y():
    case = ConvolutionCase(activation="relu")
    inputs = case.upload()
    _, saved = case.op.forward(**inputs)
    with pytest.raises(dnn.BadParamError, match="y is missing"):
        case.op.backward(put(case.dy), **inputs, saved=saved)


def test_backward_through_another_activation_does_not():
    case = ConvolutionCase(activation="silu")
    inputs = case.upload()
    _, saved = case.op.forward(**inputs)
    grads = case.op.backward(put(case.dy), **inputs, saved=saved, needs=["x"])
    assert_close(grads.x, case.expected_grads()["x"], "float32")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("layout", ["packed", "channels_last"])
@pytest.mark.parametrize("x", [(2, 16, 70_001), (33, 16, 63, 65), (3, 16, 35, 36, 37)], ids=str)
@pytest.mark.parametrize("kind", [dnn.Convolution, dnn.ConvolutionTranspose])
def test_the_gradient_of_a_bias_over_many_positions(kind, x, layout, dtype):
    rng, shapes = np.random.default_rng(0), (x, (16, 16, *[1] * (len(x) - 2)), (16,))
    x, weight, bias = (normal(rng, shape, dtype) for shape in shapes)
    given = put(x, layout)
    grads = kind().backward(given, given, put(weight), put(bias), saved=(None,), needs=["bias"])
    assert_close(grads.bias, x.astype("float64").sum((0, *range(2, x.ndim))), dtype)
