"""Pooling's specs, refusals and routes, none of which needs a GPU."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import cudnn_py as dnn
from cudnn_py import TensorSpec, reference
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.base import planning
from cudnn_py.ops.pooling import tiles
from tests.helpers import FLOATS, strides_for
from tests.ops.limits import EveryPass
from tests.ops.pooling.cases import GEOMETRIES, GRAPHS, MODES, window

LAST = "channels_last"


def spec(shape, dtype="float32", layout="packed"):
    return TensorSpec(shape, dtype, strides_for(shape, layout))


def routes(op, x):
    return [route.name for route in planning.candidates(op._described({"x": x})).values()]


@given(st.integers(0, 12), st.integers(1, 6), st.integers(1, 7), st.integers(0, 3), st.booleans())
def test_the_output_is_as_long_as_the_reference_s(size, span, step, pad, ceil_mode):
    assume(2 * pad <= span)
    options = window(span, step, pad, ceil_mode)
    expected = reference.pooling(np.zeros((2, 3, size)), **options).shape
    if size and not expected[2]:
        with pytest.raises(dnn.BadParamError, match="kernel_size is"):
            dnn.Pooling(**options).infer(spec((2, 3, size)))
    else:
        assert dnn.Pooling(**options).infer(spec((2, 3, size))).shape == expected


@pytest.mark.parametrize(("layout", "like"), [("packed", "packed"), ("sliced", "packed"), (LAST, LAST)])
def test_specs(layout, like):
    x, op = spec((2, 3, 8, 10), "float16", layout), dnn.Pooling(kernel_size=2)
    y, saved = op.infer_forward(x)
    assert y == spec((2, 3, 4, 5), "float16", like) and saved.reserve.shape == (None,)
    assert op.infer_backward(x).x == spec(x.shape, "float16", like)
    assert dataclasses.replace(op, mode="avg").infer_forward(x)[1].reserve.shape == (0,)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_symbolic_sizes_stay_symbolic(ceil_mode):
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    real = torch.empty(5, 4, 8, 11).contiguous(memory_format=torch.channels_last)
    x = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(real, static_shapes=False)
    y = dnn.Pooling(**window(3, 2, 1, ceil_mode)).infer(x)
    assert all(isinstance(size, torch.SymInt) and size.node.expr.free_symbols for size in y.shape)
    expected = torch.nn.functional.max_pool2d(real, 3, 2, 1, ceil_mode=ceil_mode)
    assert (y.shape, y.strides) == (expected.shape, expected.stride())


def test_options_are_plain_values():
    op = dnn.Pooling(kernel_size=[3, np.int64(2)], stride=np.array([1, 2]), padding=np.int32(1))
    assert op == dnn.Pooling(kernel_size=(3, 2), stride=(1, 2), padding=1) == pickle.loads(pickle.dumps(op))
    assert hash(op) == hash(dataclasses.replace(op))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"kernel_size": 0}, dnn.BadParamError, "kernel_size is 0"),
        ({"kernel_size": 2.0}, TypeError, "kernel_size must be an integer"),
        ({"kernel_size": None}, TypeError, "kernel_size must be"),
        ({"kernel_size": ()}, dnn.BadParamError, "kernel_size is .* 1 to 3 axes"),
        ({"stride": (1, 0)}, dnn.BadParamError, r"stride\[1\] is 0"),
        ({"padding": -1}, dnn.BadParamError, "padding is -1"),
        ({"mode": "min"}, dnn.BadParamError, "mode is 'min'"),
        ({"ceil_mode": 1}, TypeError, "ceil_mode must be True or False"),
        ({"mode": "avg", "divisor_override": 0}, dnn.BadParamError, "divisor_override is 0"),
        ({"divisor_override": 2}, dnn.BadParamError, "divisor_override is 2, but only mode 'avg'"),
        ({"count_include_pad": False}, dnn.BadParamError, "count_include_pad is False, but only mode 'avg'"),
    ],
)
def test_wrong_options(options, kind, message):
    with pytest.raises(kind, match=f"^Pooling: {message}"):
        dnn.Pooling(**{"kernel_size": 2} | options)


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        (window(2), spec((4, 4)), r"x has shape \(4, 4\), but needs \(N, C\) and then 1 to 3"),
        (window(2), spec((2,) * 6), "x has shape"),
        (window(2), spec((2, 2, 4), "int32"), "x is int32"),
        (window((2, 2)), spec((2, 2, 4)), r"kernel_size is \(2, 2\), but x \(2, 2, 4\) has 1 axis after"),
        (window(2, (1,)), spec((2, 2, 4, 4)), r"stride is \(1,\), but .* has 2 axes"),
        (window(3, 1, 2), spec((2, 2, 4)), "padding is 2, but may be at most half of kernel_size 3"),
        (window((2, 7), 1, 1), spec((2, 2, 4, 4)), "kernel_size is 7 along axis 3, but .* has only 6 there"),
    ],
)
def test_wrong_inputs(options, x, message):
    for method in ("infer", "infer_forward", "infer_backward", "plan", "plan_forward"):
        with pytest.raises(dnn.BadParamError, match=f"^Pooling: {message}"):
            getattr(dnn.Pooling(**options), method)(x)


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        (spec((256, 64, 112, 112), "float16", LAST), {}, "graph"),
        (spec((256, 64, 112, 112), "bfloat16", LAST), {}, "fixed_function"),
        (spec((256, 64, 112, 112), "float16"), {}, "fixed_function"),
        (spec((256, 64, 112, 112), "float16"), {"mode": "avg"}, "graph"),
        (spec((8, 64, 112, 112), "float64", LAST), {}, "fixed_function"),
        (spec((8, 3, 112, 112), "float16", LAST), {}, "fixed_function"),
        (spec((8, 64, 112, 112), "float16", LAST), window(12), "fixed_function"),
        (spec((65536, 8, 4, 4), "float16", LAST), {}, "fixed_function"),
        (spec((8, 64, 112, 112), "float16", LAST), {"mode": "avg", "ceil_mode": True}, "padded"),
        (spec((8, 64, 112, 112), "float16", LAST), {"mode": "avg", **window(3, 2, 0, True)}, "graph"),
        (spec((8, 64, 112, 112)), {"mode": "avg", "divisor_override": 1}, "padded"),
        (spec((2, 2, 65536)), {}, "padded"),
    ],
)
def test_the_first_route(x, options, expected):
    assert routes(dnn.Pooling(**window(3, 2, 1) | options), x)[0] == expected


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((70_000, 70_000, 2, 2), window(2)),
        ((1, 2, 60_000, 60_000), window(3, 2, 1)),
        ((3, 1, 32, 320_001), window((3, 2049), 1, (1, 1024))),
        ((300, 300, 4, 4, 4), window(2)),
        ((1, 2, 3_000_001), window(40_001, 3, 20_000)),
    ],
)
def test_tiles_cover_each_window_once_and_fit_a_call(shape, options):
    op, x = dnn.Pooling(**options), spec(shape)
    results = 0
    for tile in tiles._tiles(EveryPass(), op._sliding(x), shape):
        sizes = (tile.block.batch[1], tile.block.channels[1], *(axis.size for axis in tile.sliding.axes))
        y = packed(tile.sliding.descriptor().output_shape(dnn.TensorDescriptor(sizes, "float32")), "float32")
        assert y.shape[2:] == tuple(len(stretch.windows) for stretch in tile.stretches)
        assert y.size <= (2**23 if np.prod(tile.sliding.spans) > 27 else 2**30)
        results += y.size
    assert results == op.infer(x).size


def test_too_large_a_window_is_refused_by_name(described):
    with pytest.raises(dnn.NotSupportedError, match=r"kernel_size is too large: the limits are 65,535 along an axis"):
        dnn.Pooling(kernel_size=65536).plan(spec((1, 1, 65536)), device=described)


def test_padded_copies_are_refused_on_request(described):
    op = dnn.Pooling(mode="avg", **window(3, 2, 1, True), allow_copy=False)
    with pytest.raises(dnn.NotSupportedError, match="x would have to be copied"):
        op.plan(spec((2, 3, 8, 8)), device=described)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_heuristics_accept_the_graphs(described, name):
    case = GRAPHS[name]()
    op = dataclasses.replace(case.op, route="graph", deterministic=True, allow_copy=False)
    assert op.is_supported(spec(case.arrays["x"].shape, case.dtype, LAST), device=described, backward=True)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_everything_has_a_route_and_planning_survives(described, name):
    sizes, options = GEOMETRIES[name]
    for mode in MODES.values():
        for dtype, channels, layout in zip(FLOATS * 2, [8] * 6 + [1] * 2, ["packed"] * 4 + [LAST] * 4, strict=True):
            x = spec((2, channels, *sizes), dtype, layout)
            assert dnn.Pooling(**options, **mode).is_supported(x, device=described, backward=True)
