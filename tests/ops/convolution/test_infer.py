"""Convolution's specs, refusals and choice of route. None of it needs a GPU."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

import cudnn_py as dnn
from cudnn_py import TensorSpec
from cudnn_py._core.region import Region
from cudnn_py.ops.common.activations import MODES
from cudnn_py.ops.convolution.geometry import Axis
from cudnn_py.ops.convolution.padding import _fit
from cudnn_py.ops.convolution.splitting import Blocks, Operands
from tests.helpers import FLOATS, strides_for
from tests.ops.convolution.cases import GEOMETRIES
from tests.ops.limits import EveryPass


def spec(*shape, dtype="float32", layout="packed"):
    return TensorSpec(shape, dtype, strides_for(shape, layout))


def last(*shape, dtype="float16"):
    return spec(*shape, dtype=dtype, layout="channels_last")


X, WEIGHT = spec(2, 8, 7, 6), spec(4, 8, 3, 3)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_shapes_are_those_of_the_reference(name):
    case = GEOMETRIES[name]()
    assert case.op.infer(**case.arrays).shape == case.expected_output().shape


def test_each_result_has_the_layout_of_its_own_input():
    op, inputs = dnn.Convolution(activation="gelu"), (last(2, 8, 7, 6, dtype="float32"), WEIGHT, spec(4))
    y, saved = op.infer_forward(*inputs)
    assert y == saved.pre_activation == last(2, 4, 5, 4, dtype="float32")
    assert op.infer_backward(*inputs) == inputs
    assert dnn.Convolution(activation="relu").infer_forward(*inputs)[1].pre_activation is None


def test_options_are_plain_and_hashable():
    listed = dnn.Convolution(stride=[2, 1], padding=[[0, 1], np.int64(2)], dilation=np.array([1, 2]))
    assert {listed} == {dnn.Convolution(stride=(2, 1), padding=((0, 1), 2), dilation=(1, 2))}
    assert dnn.Convolution() != dnn.ConvolutionTranspose()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"stride": 0}, dnn.BadParamError, "stride is 0"),
        ({"stride": 1.5}, TypeError, "stride must be"),
        ({"dilation": (1, 0)}, dnn.BadParamError, r"dilation\[1\] is 0"),
        ({"dilation": ()}, dnn.BadParamError, r"dilation is \(\)"),
        ({"padding": -1}, dnn.BadParamError, "padding is -1"),
        ({"padding": "full"}, dnn.BadParamError, "padding is 'full'"),
        ({"padding": [(1, 2, 3)]}, dnn.BadParamError, r"padding\[0\] is \(1, 2, 3\)"),
        ({"groups": 0}, dnn.BadParamError, "groups is 0"),
        ({"activation": "step"}, dnn.BadParamError, "activation is 'step'"),
        ({"max_workspace": -1}, dnn.BadParamError, "max_workspace is -1"),
        ({"output_padding": -1}, dnn.BadParamError, "output_padding is -1"),
        ({"output_padding": (0, 1), "padding": "same"}, dnn.BadParamError, "output_padding is .* but must be 0"),
    ],
)
def test_wrong_options(options, kind, message):
    with pytest.raises(kind, match=f"^ConvolutionTranspose: {message}"):
        dnn.ConvolutionTranspose(**options)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (dnn.Convolution(), (spec(2, 8), spec(4, 8)), r"x has shape \(2, 8\)"),
        (dnn.Convolution(), (X, spec(4, 8, 3)), "weight has shape .* 4 axes"),
        (dnn.Convolution(), (X, spec(4, 8, 0, 3)), "weight has shape .* at least one element"),
        (dnn.Convolution(), (X, spec(4, 4, 3, 3)), "weight has shape .* groups is 1"),
        (dnn.Convolution(groups=2), (X, spec(3, 4, 3, 3)), "weight has shape .* must divide K"),
        (dnn.Convolution(dilation=3), (X, WEIGHT), "weight has shape .* spans 7 along axis 3, .* only 6"),
        (dnn.Convolution(), (X, WEIGHT, spec(8)), r"weight has shape .* bias must have shape \(4,\)"),
        (dnn.Convolution(), (X, WEIGHT, spec(4, dtype="float16")), "bias is float16, but x is float32"),
        (dnn.Convolution(stride=(1, 1, 1)), (X, WEIGHT), r"stride is \(1, 1, 1\), but x .* or 2 of them"),
        (dnn.Convolution(padding=(0, 1)), (spec(2, 8, 7), spec(4, 8, 3)), r"padding is .* \(\(before, after\),\)"),
        (dnn.ConvolutionTranspose(), (X, WEIGHT), r"weight has shape .* needs \(8, K / groups"),
        (dnn.ConvolutionTranspose(stride=2, output_padding=2), (X, spec(8, 4, 3, 3)), "output_padding is 2 along"),
        (dnn.ConvolutionTranspose(padding=5), (X, spec(8, 4, 3, 3)), "x has shape .* size -1 along axis 2"),
    ],
)
def test_wrong_inputs(op, inputs, message):
    with pytest.raises(dnn.BadParamError, match=f"^{type(op).__name__}: {message}"):
        op.infer(*inputs)


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (dnn.Convolution(stride=2, padding=1), (5, 8, 6, 7)),
        (dnn.Convolution(stride=2, padding="same"), (5, 8, 6, 7)),
        (dnn.ConvolutionTranspose(stride=2, output_padding=1), (5, 8, 24, 28)),
    ],
)
def test_symbolic_sizes_stay_symbolic(op, shape):
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    real = torch.empty(5, 8, 11, 13).contiguous(memory_format=torch.channels_last)
    x = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(real, static_shapes=False)
    y = op.infer(x, spec(8, 8, 3, 3), spec(8))
    for size in (y.shape[0], *y.shape[2:], y.strides[0]):
        assert isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    assert y.shape == shape and y.strides[1] == 1


def _seen(elements, before, after, axis):
    """The elements in each window, with -1 for padding."""
    padded = [-1] * before + elements + [-1] * after
    return [padded[i : i + axis.span : axis.dilation] for i in range(0, len(padded) - axis.span + 1, axis.stride)]


@hypothesis.settings(max_examples=500)
@hypothesis.given(*(strategies.integers(1, 5) for _ in range(5)), strategies.integers(0, 9), strategies.booleans())
def test_cudnn_is_given_padding_with_the_same_windows(image, features, taps, stride, dilation, before, uneven):
    axis = Axis(taps, stride, dilation, (before, 0))
    fit = _fit(axis, image, features, uneven)
    frame = ([-1] * fit.start + list(range(fit.kept)) + [-1] * fit.size)[: fit.size]
    assert _seen(frame, *fit.padding, axis) == _seen(list(range(image)), before, 99, axis)[:features]
    assert min(fit.padding) >= 0 and (uneven or fit.padding[0] == fit.padding[1])


@pytest.mark.parametrize(
    "shapes",
    [
        [(70000, 4, 2), (6, 2, 1), (70000, 6, 2)],
        [(5, 8, 2**26), (8, 8, 1), (5, 8, 2**26)],
        [(1, 90000, 1), (60000, 3, 1), (1, 60000, 1)],
        [(1, 140000, 1), (4, 70000, 1), (1, 4, 1)],
    ],
)
@pytest.mark.parametrize("target", Operands._fields)
def test_blocks_are_small_and_hold_each_product_once(shapes, target):
    whole = Operands(*(Region(i, name="x", spec=spec(*shape), slot_alignment=16) for i, shape in enumerate(shapes)))
    found = [list(row) for row in Blocks(whole, target).parts(EveryPass())]
    terms = [block for row in found for block in row]
    assert all(len({getattr(block, target) for block in row}) == 1 for row in found)
    assert sum(getattr(row[0], target).size for row in found) == getattr(whole, target).size
    assert sum(block.image.shape[0] * block.weight.size for block in terms) == shapes[0][0] * whole.weight.size
    assert all(max(part.shape[:2]) <= 65535 and part.size <= 2**30 for block in terms for part in block)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", GEOMETRIES)
def test_the_heuristics_take_each_geometry(name, dtype, described):
    case = GEOMETRIES[name](dtype, deterministic=True, max_workspace=0, bias=False)
    layout = "channels_last" if dtype in ("float16", "float64") else "packed"
    inputs = {key: spec(*array.shape, dtype=dtype, layout=layout) for key, array in case.arrays.items()}
    assert case.op.is_supported(**inputs, device=described, backward=True)


@pytest.mark.parametrize("activation", [None, *MODES])
def test_a_dense_convolution_fuses(activation, described):
    inputs = last(32, 64, 56, 56), last(64, 64, 3, 3), last(64)
    assert dnn.Convolution(activation=activation).plan(*inputs, device=described).route == "fused"


def test_a_grouped_one_does_not(described):
    inputs = last(32, 64, 56, 56), last(64, 1, 3, 3), last(64)
    assert dnn.Convolution(groups=64).plan(*inputs, device=described).route == "separate"


@pytest.mark.parametrize("layout", ["packed", "channels_last"])
@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (1, 2), (3, 2), (7, 2)])
@pytest.mark.full_library
def test_packed_arrays_need_no_copy(taps, stride, layout, described):
    op = dnn.Convolution(stride=stride, padding=taps // 2, allow_copy=False)
    inputs = (spec(*shape, dtype="float16", layout=layout) for shape in ((128, 64, 56, 56), (128, 64, taps, taps)))
    assert op.plan_forward(*inputs, device=described).plan_backward().workspace_size == 0


@pytest.mark.full_library
def test_unequal_padding_needs_a_copy_only_for_the_weights_gradient(described):
    plan = dnn.Convolution(padding=((0, 1), (1, 1)), allow_copy=False).plan_forward(X, WEIGHT, device=described)
    plan.plan_backward(needs=["x"])
    with pytest.raises(dnn.NotSupportedError, match="x would have to be copied, as its padding differs"):
        plan.plan_backward()


def test_a_sample_may_pass_the_limit_of_32_bits_but_the_weight_may_not(described):
    assert dnn.Convolution().is_supported(last(1, 64, 8192, 8192), last(8, 64, 3, 3), device=described, backward=True)
    with pytest.raises(dnn.NotSupportedError, match="weight has 2,147,483,648 elements, but cuDNN's limit"):
        dnn.Convolution().plan(spec(1, 2**15, 2), spec(2**15, 2**15, 2), device=described)
