"""The norms' specs, refusals and choice of route and engine, none of which needs a GPU."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudnn_py as dnn
from cudnn_py import TensorSpec, loader
from cudnn_py.arrays.spec import is_dense
from cudnn_py.graph import recording
from cudnn_py.graph.compile.search import Search
from cudnn_py.ops.base import planning
from tests.helpers import FLOATS, LAYOUTS, strides_for
from tests.ops.batch_norm.test_dynamic_planning import graphs_planned
from tests.ops.norms.cases import TUNED

OPS = [dnn.LayerNorm(), dnn.RMSNorm(), dnn.InstanceNorm(), dnn.GroupNorm(num_groups=1)]


def spec(shape, dtype="float32", layout="packed"):
    return TensorSpec(shape, dtype, strides_for(shape, layout))


def f32(*shape):
    return spec(shape)


@given(
    st.sampled_from(OPS),
    st.lists(st.integers(0, 5), min_size=3, max_size=6),
    st.sampled_from(["packed", "channels_last", "repeated", *LAYOUTS]),
    st.sampled_from(FLOATS),
)
def test_the_output_is_dense_and_its_gradient_is_like_it(op, shape, layout, dtype):
    x = spec(shape, dtype, layout)
    bias = spec(shape[-1:] if hasattr(op, "normalized_shape") else shape[1:2], dtype)
    y, saved = op.infer_forward(x, None, bias)
    assert (y.shape, y.dtype) == (x.shape, x.dtype) and is_dense(y)
    assert all(is_dense(part) and part.dtype == ("float64" if dtype == "float64" else "float32") for part in saved)
    assert op.infer_backward(x, None, bias) == (y, None, bias)
    if layout in ("packed", "channels_last") and min(shape) > 1:
        assert y == x


@pytest.mark.parametrize(
    ("op", "parameters", "shape"),
    [
        (dnn.LayerNorm(), (), (2, 6, 4)),
        (dnn.LayerNorm(), (f32(4, 5),), (2, 6)),
        (dnn.LayerNorm(), (None, f32(6, 4, 5)), (2,)),
        (dnn.LayerNorm(normalized_shape=[2, 6, 4, 5]), (), ()),
        (dnn.RMSNorm(normalized_shape=5), (f32(5),), (2, 6, 4)),
        (dnn.InstanceNorm(), (f32(6),), (2, 6)),
        (dnn.GroupNorm(num_groups=3), (f32(6),), (2, 3)),
    ],
)
def test_saved_statistics(op, parameters, shape):
    names = ["inv_std"] if isinstance(op, dnn.RMSNorm) else ["mean", "inv_std"]
    assert op.infer_forward(f32(2, 6, 4, 5), *parameters)[1]._asdict() == dict.fromkeys(names, f32(*shape))


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        (dnn.LayerNorm(), (f32(8, 4), f32(8)), r"^LayerNorm: scale has shape \(8,\), but must be the last one or more"),
        (dnn.LayerNorm(), (f32(8, 4), f32()), r"scale has shape \(\)"),
        (dnn.LayerNorm(), (f32(4), None, f32(1, 4)), r"bias has shape \(1, 4\)"),
        (dnn.LayerNorm(), (f32(8, 4), f32(4), f32(8, 4)), r"bias has shape \(8, 4\), but x \(8, 4\) needs shape \(4,"),
        (dnn.LayerNorm(), (f32(),), "must have an axis"),
        (dnn.RMSNorm(normalized_shape=5), (f32(8, 4),), r"normalized_shape is \(5,\), but .* of x \(8, 4\)"),
        (dnn.RMSNorm(normalized_shape=(8, 4)), (f32(8, 4), f32(4)), r"scale has shape \(4,\)"),
        (dnn.RMSNorm(), (spec((8, 4), "int32"),), "x is int32"),
        (dnn.RMSNorm(), (spec((4,), "float16"), spec((4,), "bfloat16")), "must be float32 or float16"),
        (dnn.RMSNorm(), (spec((4,), "float64"), f32(4)), "for float64 data it must be float64$"),
        (dnn.InstanceNorm(), (f32(8, 4),), "at least one more axis"),
        (dnn.InstanceNorm(), (f32(8, 4, 3), f32(3)), r"needs shape \(4,\)"),
        (dnn.GroupNorm(num_groups=2), (f32(8),), r"must be \(N, C\)"),
        (dnn.GroupNorm(num_groups=3), (f32(8, 4),), "num_groups is 3, but must divide the 4 channels"),
    ],
)
def test_refusals(op, inputs, message):
    for method in ("infer", "infer_forward", "infer_backward", "plan", "plan_forward"):
        with pytest.raises(dnn.BadParamError, match=message):
            getattr(op, method)(*inputs)


@pytest.mark.parametrize(
    ("kind", "options", "error", "message"),
    [
        (dnn.LayerNorm, {"eps": -1}, dnn.BadParamError, "eps is -1"),
        (dnn.LayerNorm, {"eps": None}, TypeError, "eps must be a number"),
        (dnn.RMSNorm, {"eps": float("nan")}, dnn.BadParamError, "eps is nan"),
        (dnn.LayerNorm, {"normalized_shape": ()}, dnn.BadParamError, "normalized_shape is empty"),
        (dnn.LayerNorm, {"normalized_shape": -1}, dnn.BadParamError, "normalized_shape is -1"),
        (dnn.LayerNorm, {"normalized_shape": 4.0}, TypeError, "normalized_shape must be an integer"),
        (dnn.LayerNorm, {"route": "rows"}, dnn.BadParamError, "route is 'rows'"),
        (dnn.GroupNorm, {"num_groups": 0}, dnn.BadParamError, "num_groups is 0"),
        (dnn.GroupNorm, {}, TypeError, "num_groups"),
    ],
)
def test_wrong_options(kind, options, error, message):
    with pytest.raises(error, match=message):
        kind(**options)


def test_operations_are_values():
    assert len({dnn.LayerNorm(normalized_shape=shape) for shape in (4, [4], (4,))}) == 1
    assert dnn.LayerNorm() != dnn.RMSNorm(eps=1e-5)
    assert pickle.loads(pickle.dumps(OPS)) == OPS


@pytest.mark.parametrize("op", OPS, ids=lambda op: type(op).__name__)
def test_symbolic_sizes_stay_symbolic(op):
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(shape_env=ShapeEnv())
    x = mode.from_tensor(torch.empty(5, 4, 7, 9).contiguous(memory_format=torch.channels_last), static_shapes=False)
    y, saved = op.infer_forward(x)
    for size in (*y.shape, y.strides[0], saved.inv_std.shape[0]):
        assert isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    assert y.strides == x.stride()


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        (dnn.LayerNorm(), f32(8, 4), ["fused", "batch_norm"]),
        (dnn.LayerNorm(), f32(8, 1), ["batch_norm"]),
        (dnn.RMSNorm(), spec((8, 4), "float64"), ["batch_norm"]),
        (dnn.InstanceNorm(), f32(8, 4, 3), ["rows", "batch_norm"]),
        (dnn.InstanceNorm(), spec((8, 4, 3), layout="channels_last"), ["fused", "rows", "batch_norm"]),
        (dnn.InstanceNorm(), spec((8, 65_536, 3), layout="channels_last"), ["rows", "batch_norm"]),
        (dnn.InstanceNorm(), spec((1, 64, 2**24), layout="channels_last"), ["rows", "batch_norm"]),
        (dnn.GroupNorm(num_groups=4), spec((8, 4, 3), layout="channels_last"), ["fused", "rows", "batch_norm"]),
        (dnn.GroupNorm(num_groups=2), spec((8, 4, 3), layout="channels_last"), ["rows", "batch_norm"]),
    ],
)
def test_routes(op, x, expected):
    assert [route.name for route in planning.candidates(op._described({"x": x})).values()] == expected


@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.parametrize(
    ("op", "shape", "layout"),
    [
        (dnn.LayerNorm(route="fused"), (5, 7), "packed"),
        (dnn.LayerNorm(route="fused"), (2**21, 1024), "packed"),
        (dnn.RMSNorm(route="fused", deterministic=True), (2, 2**24 + 1), "packed"),
        (dnn.InstanceNorm(route="fused", deterministic=True), (70_000, 16, 4, 4), "channels_last"),
        (dnn.GroupNorm(num_groups=32, route="rows"), (2, 320, 64, 64), "channels_last"),
    ],
)
def test_the_engines_accept(described, op, shape, layout, dtype):
    assert op.is_supported(spec(shape, dtype, layout), device=described, backward=True) is True


def test_the_longest_row(described):
    for op in OPS[:2]:
        assert op.is_supported(spec((2, 2**30 - 1), "float64"), device=described, backward=True) is True
        assert op.is_supported(spec((2, 2**30), "float64"), device=described) is False


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "parameters"),
    [
        *TUNED,
        *(
            (kind, shape, dtype, dtype)
            for kind in ("layer", "rms")
            for shape in ((16384, 4096), (32768, 768))
            for dtype in FLOATS[1:]
        ),
    ],
    ids=str,
)
def test_many_rows_get_a_tuned_backward_engine_and_no_copy(described, monkeypatch, kind, shape, dtype, parameters):
    if loader.load().version < (9, 10):
        pytest.skip("the knobs are for cuDNN 9.10 and later")
    chosen = {}

    def spy(graph, target, filters):
        chosen[graph.nodes[0].kind] = next(Search(graph, target, filters).candidates())

    monkeypatch.setattr(recording, "undecided_reason", spy)
    planning.plan_cache.clear()
    op = (dnn.LayerNorm if kind == "layer" else dnn.RMSNorm)(allow_copy=False)
    scale = spec(shape[1:], parameters)
    assert op.is_supported(
        spec(shape, dtype), scale, scale if kind == "layer" else None, device=described, backward=True
    )
    assert chosen["norm_backward"].knobs


@pytest.mark.parametrize(
    ("shape", "way"), [((2, 8, 64), "adaptive"), ((16, 1024, 1152), "each"), ((256, 64, 384), "all")], ids=str
)
def test_adaptive_backward_leaves_its_own_node_to_small_arrays(described, shape, way):
    x, scale = spec(shape, "bfloat16"), spec(shape[::2], "bfloat16")
    with graphs_planned() as graphs:
        dnn.AdaptiveLayerNorm(route="fused").plan_forward(x, scale, scale, device=described).plan_backward()
    (found,) = ((n.mode, g.operands(n)[0].spec.shape[0]) for g in graphs for n in g.of_kind("norm_backward"))
    assert found == {"adaptive": ("adaptive_layer", 2), "each": ("layer", 1024), "all": ("layer", 256 * 64)}[way]


@pytest.mark.parametrize("kind", [dnn.AddLayerNorm, dnn.AddRMSNorm])
def test_backward_adds_in_the_norms_kernel_where_cudnn_can(described, kind):
    x = spec((8, 64), "float16")
    plan = kind().plan_forward(x, x, spec((64,), "float16"), device=described)
    with graphs_planned() as graphs:
        plan.plan_backward()
    (graph,) = (graph for graph in graphs if graph.of_kind("norm_backward"))
    assert len(graph.nodes) == (2 if loader.load().version >= (9, 27) else 1)
