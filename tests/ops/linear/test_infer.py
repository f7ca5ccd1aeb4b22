"""Specs, refusals and the choice of route, none of which needs a GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import cudnn_py as dnn
from cudnn_py import TensorSpec
from tests.graph.described import describe
from tests.helpers import FLOATS, cublaslt_answer
from tests.ops.linear.cases import E4M3, E5M2, SHAPES
from tests.ops.specs import f32, routes


def specs(dtype, *shapes):
    return [None if shape is None else TensorSpec(shape, dtype) for shape in shapes]


@given(mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3), st.sampled_from(FLOATS))
def test_shapes_are_numpys(shapes, dtype):
    a, b, y = specs(dtype, *shapes.input_shapes, shapes.result_shape)
    assert dnn.Matmul().infer(a, b) == y
    assert dnn.Matmul().infer_backward(a, b, y) == (a, b, y)


@pytest.mark.parametrize(("activation", "saved"), [(None, None), ("relu", None), ("gelu", f32(2, 3, 5))])
def test_what_is_saved(activation, saved):
    assert dnn.Linear(activation=activation).infer_forward(f32(2, 3, 4), f32(5, 4)) == (f32(2, 3, 5), (saved,))


def test_gradients_are_laid_out_like_their_inputs():
    weight = TensorSpec((5, 4), "float32", (1, 5))
    assert dnn.Linear().infer_backward(f32(3, 4), weight) == (f32(3, 4), weight, None)


@pytest.mark.parametrize(
    ("kind", "inputs", "message"),
    [
        (dnn.Linear, (f32(3, 4), f32(4, 5)), r"^Linear: weight has shape \(4, 5\), but x \(3, 4\) needs \(out, 4\)$"),
        (dnn.Linear, (f32(3, 4), f32(2, 5, 4)), r"weight has shape \(2, 5, 4\)"),
        (dnn.Linear, (f32(3, 4), f32(5, 4), f32(4)), r"bias has \(4,\), but that weight needs a bias of \(5,\)"),
        (dnn.Linear, (f32(), f32(5, 1)), r"x has shape \(\), but needs at least one axis"),
        (dnn.Linear, (f32(3, 4), f32(5, 4), TensorSpec((5,), "float16")), "bias is float16, but x is float32"),
        (dnn.Matmul, specs("int32", (3, 4), (4, 5)), "a is int32"),
        (dnn.Matmul, (f32(3, 4), f32(5)), r"b has shape \(5,\), but a \(3, 4\) needs \(4,\) or \(\.\.\., 4, N\)"),
        (dnn.Matmul, (f32(2, 3, 4), f32(3, 4, 5)), "their batch axes must broadcast"),
        (dnn.Matmul, (f32(3, 4), f32(4, 5), f32(1, 3, 5)), r"must broadcast to the output's \(3, 5\)"),
        (dnn.Matmul, (f32(3, 4), f32(4, 1), f32(5)), r"bias has shape \(5,\)"),
    ],
)
def test_refusals(kind, inputs, message):
    for method in ("infer", "infer_forward", "infer_backward", "plan", "plan_forward"):
        with pytest.raises(dnn.BadParamError, match=message):
            getattr(kind(), method)(*inputs)


def test_an_unknown_activation_is_refused():
    with pytest.raises(dnn.BadParamError, match=r"^Matmul: activation is 'swish', but must be one of 'relu'"):
        dnn.Matmul(activation="swish")


@pytest.mark.parametrize(
    ("dtype", "shapes", "options", "first"),
    [
        ("float16", ((8, 8), (8, 8), None), {}, ["matmul"]),
        ("float16", ((2, 8, 8), (8, 8), (8,)), {}, ["fused", "matmul"]),
        ("bfloat16", ((2, 8, 8), (2, 8, 8), None), {"activation": "gelu"}, ["fused", "matmul"]),
        ("float16", ((2, 8, 8), (2, 8, 8), (8,)), {}, ["matmul"]),
        ("float16", ((8, 8), (8, 8), (8, 1)), {}, ["matmul"]),
        ("float16", ((8, 8), (8,), (8,)), {}, ["matmul"]),
        ("float16", ((8, 0), (0, 8), (8,)), {}, ["matmul"]),
        ("float16", ((8, 8), (8, 8), (8,)), {"activation": "leaky_relu"}, ["matmul"]),
        ("float32", ((8, 8), (8, 8), (8,)), {"allow_tf32": True}, ["fused", "matmul"]),
        ("float32", ((2000, 8, 8), (8, 8), (8,)), {}, ["convolution"]),
        ("float32", ((2000, 8, 8), (2000, 8, 8), None), {}, []),
        ("float64", ((8, 8), (8, 8), (8,)), {}, []),
    ],
)
def test_routes(dtype, shapes, options, first):
    inputs = {name: spec for name, spec in zip(("a", "b", "bias"), specs(dtype, *shapes), strict=True) if spec}
    assert routes(dnn.Matmul(**options), **inputs) == [*first, "float64"]


@pytest.mark.parametrize(("dtype", "route"), [("float16", "matmul"), ("float32", "convolution")])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_the_heuristics_take_every_shape(described, shapes, dtype, route):
    op = dnn.Matmul(route=route, deterministic=True)
    assert op.is_supported(*specs(dtype, *shapes), device=described, backward=True) is True


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_the_heuristics_take_a_transformers_layer_fused_and_without_copies(described, activation):
    op = dnn.Linear(activation=activation, route="fused", allow_copy=False)
    inputs = specs("bfloat16", (8, 511, 768), (3072, 768), (3072,))
    assert op.is_supported(*inputs, device=described, backward=True) is True


def test_padding_and_summing_in_a_wider_type_count_as_copies(described):
    layer, inputs = dnn.Linear(allow_copy=False), specs("float16", (8, 8), (8, 8), (8,))
    assert [layer.is_supported(*inputs, device=described, backward=flag) for flag in (False, True)] == [True, False]
    inputs = specs("float16", (8, 7), (8, 7))
    assert dnn.Linear().is_supported(*inputs, device=described) is True
    assert dnn.Linear(allow_copy=False).is_supported(*inputs, device=described) is False


def test_float64_has_no_exact_gelu(described):
    inputs = specs("float64", (8, 8), (8, 8))
    assert dnn.Linear(activation="gelu").is_supported(*inputs, device=described) is False
    answer = dnn.Linear(activation="gelu_tanh").is_supported(*inputs, device=described, backward=True)
    assert answer is cublaslt_answer()


X8, WEIGHT8 = TensorSpec((2, 3, 32), E4M3), TensorSpec((48, 32), E5M2)


@pytest.mark.parametrize(("given", "dtype"), [(None, "bfloat16"), (np.float16, "float16"), ("float32", "float32")])
def test_fp8_gradients_have_the_type_of_the_output_and_the_bias_keeps_its_own(given, dtype):
    op, scales = dnn.Linear(out_dtype=given), {"x_descale": f32(3, 1), "weight_descale": f32(48, 1)}
    assert op.infer(X8, WEIGHT8, f32(48), **scales) == TensorSpec((2, 3, 48), dtype)
    assert op.infer_backward(X8, WEIGHT8, f32(48), **scales) == (*specs(dtype, X8.shape, WEIGHT8.shape), f32(48))


def test_an_fp8_output_has_no_backward():
    op = dnn.Linear(out_dtype=E5M2)
    assert op.infer(X8, WEIGHT8, out_scale=f32()) == TensorSpec((2, 3, 48), E5M2)
    with pytest.raises(dnn.NotSupportedError, match="out_dtype is float8_e5m2, but an FP8 output has no backward"):
        op.infer_backward(X8, WEIGHT8)


@pytest.mark.parametrize(
    ("out_dtype", "changes", "message"),
    [
        (None, {"weight": f32(48, 32)}, "weight is float32, but x is float8_e4m3fn, and both or neither must be FP8"),
        (None, {"x": f32(3, 32)}, "weight is float8_e5m2, but x is float32"),
        (None, {"bias": TensorSpec((48,), E4M3)}, "bias is float8_e4m3fn, but beside FP8 it must be one of float32"),
        (None, {"x_descale": TensorSpec((), "float16")}, "x_descale is float16, but must be float32"),
        (None, {"weight_descale": f32(32)}, r"weight_descale has shape \(32,\), .* broadcast to \(48, 1\)"),
        (None, {"x_descale": f32(4, 2, 3, 1)}, r"x_descale has shape \(4, 2, 3, 1\)"),
        (None, {"out_scale": f32()}, "out_scale is given, but it is for an FP8 output, and out_dtype is bfloat16"),
        (E4M3, {"out_scale": f32(48)}, r"out_scale has shape \(48,\), but must be a single float32"),
        (None, {"x": f32(3, 4), "weight": f32(5, 4), "x_descale": f32()}, "x_descale is given, but it is for FP8"),
        ("float16", {"x": f32(3, 4), "weight": f32(5, 4)}, "out_dtype is float16, but x is float32"),
        ("float64", {}, "out_dtype is 'float64', but must be one of 'float32'"),
        ("e4m3", {}, "out_dtype is 'e4m3', which names no type"),
    ],
)
def test_fp8_refusals(out_dtype, changes, message):
    with pytest.raises(dnn.BadParamError, match=message):
        dnn.Linear(out_dtype=out_dtype).infer(**{"x": X8, "weight": WEIGHT8} | changes)


def test_fp8_wants_the_summed_axis_innermost_and_a_gpu_that_has_it(described):
    a, by_row, by_column = (TensorSpec((256, 256), E4M3, strides) for strides in (None, None, (1, 256)))
    scales = {"a_descale": f32(256, 1), "b_descale": f32(1, 256)}
    for b, allow_copy, answer in [(by_column, False, True), (by_row, False, False), (by_row, True, True)]:
        assert dnn.Matmul(allow_copy=allow_copy).is_supported(a, b, **scales, device=described) is answer
    assert dnn.Matmul().is_supported(a, by_column, device=describe("A100")) is False


@pytest.mark.full_library
@pytest.mark.parametrize(
    ("rows", "terms", "others", "options", "expected"),
    [
        (8192, 4096, {}, {}, ["matmul"]),
        (8192, 4096, {}, {"activation": "relu"}, ["fused", "matmul"]),
        (8192, 4096, {"bias": f32(4096)}, {}, ["matmul", "fused"]),
        (8192, 4096, {"weight_descale": f32(4096, 1)}, {}, ["matmul", "fused"]),
        (8192, 4096, {}, {"out_dtype": E4M3, "activation": "gelu"}, ["fused", "matmul"]),
        (8192, 1024, {"weight_descale": f32(4096, 1)}, {}, ["fused", "matmul"]),
        (64, 4096, {"weight_descale": f32(4096, 1)}, {}, ["fused", "matmul"]),
    ],
)
def test_a_large_fp8_product_leaves_the_rest_to_further_passes(rows, terms, others, options, expected):
    x, weight = specs(E4M3, (rows, terms), (4096, terms))
    assert routes(dnn.Linear(**options), x=x, weight=weight, **others) == expected


def test_symbolic_sizes_stay_symbolic():
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(shape_env=ShapeEnv())
    x, b = (mode.from_tensor(torch.empty(shape), static_shapes=False) for shape in [(5, 7, 4), (3, 1, 4, 9)])
    y, product = dnn.Linear().infer(x, f32(6, 4), f32(6)), dnn.Matmul().infer(x, b)
    for size in (*y.shape[:2], *product.shape, dnn.Matmul().infer_backward(x, b).a.shape[1]):
        assert isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    assert y.shape == (5, 7, 6) and product.shape == (3, 5, 7, 9)
