"""Local response normalization's specs, refusals and routes, none of which needs a GPU."""

import pytest

import cudnn_py as dnn
from cudnn_py import TensorSpec
from cudnn_py.ops.base import planning
from tests.helpers import FLOATS, strides_for
from tests.ops.local_response_norm.cases import BEYOND_THE_GRAPHS, ENDS_OF_THE_GRAPHS

LAST = "channels_last"


def spec(shape, dtype="float32", layout="packed"):
    return TensorSpec(shape, dtype, strides_for(shape, layout))


def routes(x, **options):
    problem = dnn.LocalResponseNorm(**{"size": 5} | options)._described({"x": x})
    return [route.name for route in planning.candidates(problem).values()]


@pytest.mark.parametrize(("layout", "like"), [("packed", "packed"), ("sliced", "packed"), (LAST, LAST)])
def test_specs(layout, like):
    x, op = spec((2, 3, 8, 10), "float16", layout), dnn.LocalResponseNorm(size=2)
    assert op.infer_forward(x) == (spec(x.shape, "float16", like), ())
    assert op.infer_backward(x).x == op.infer(x)


def test_symbolic_sizes_stay_symbolic():
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    real = torch.empty(5, 4, 8, 11).contiguous(memory_format=torch.channels_last)
    x = FakeTensorMode(shape_env=ShapeEnv()).from_tensor(real, static_shapes=False)
    y = dnn.LocalResponseNorm(size=3).infer(x)
    assert all(isinstance(size, torch.SymInt) and size.node.expr.free_symbols for size in y.shape)
    assert y.strides == x.stride()


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"size": 0}, dnn.BadParamError, "size is 0"),
        ({"size": 2.0}, TypeError, "size must be an integer"),
        ({"alpha": -1}, dnn.BadParamError, "alpha is -1"),
        ({"beta": float("nan")}, dnn.BadParamError, "beta is nan"),
        ({"k": "1"}, TypeError, "k must be a number"),
    ],
)
def test_wrong_options(options, kind, message):
    with pytest.raises(kind, match=f"^LocalResponseNorm: {message}"):
        dnn.LocalResponseNorm(**{"size": 3} | options)


@pytest.mark.parametrize(("x", "message"), [(spec((4,)), r"x has shape \(4,\)"), (spec((2, 4), "int32"), "x is int32")])
def test_wrong_inputs(x, message):
    for method in ("infer", "infer_forward", "infer_backward", "plan", "plan_forward"):
        with pytest.raises(dnn.BadParamError, match=f"^LocalResponseNorm: {message}"):
            getattr(dnn.LocalResponseNorm(size=3), method)(x)


def test_the_graphs_serve_only_within_their_limits(described):
    for options in ENDS_OF_THE_GRAPHS:
        op = dnn.LocalResponseNorm(**{"size": 5} | options, route="graph")
        assert op.is_supported(spec((2, 21, 3)), device=described, backward=True) is True
    for options in BEYOND_THE_GRAPHS:
        assert routes(spec((2, 8, 3)), **options) == ["unfused"]
    assert routes(spec((2, 8, 3), "float64")) == ["unfused"]


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1e-101}, {"k": 1e-60, "beta": 2}], ids=str)
def test_too_small_a_k_is_refused_by_name(described, options):
    with pytest.raises(dnn.NotSupportedError, match=r"k is .* must be from 1e-100 to 1e100; in place of 0, use"):
        dnn.LocalResponseNorm(size=3, **options).plan(spec((2, 8, 3)), device=described)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [5, 17])
def test_everything_has_a_route(described, size, dtype):
    for x in (spec((128, 96, 55, 55), dtype, LAST), spec((1, 3, 1_000_003), dtype), spec((70_000, 3), dtype)):
        assert dnn.LocalResponseNorm(size=size).is_supported(x, device=described, backward=True)


@pytest.mark.parametrize("shape", [(1, 64, 8192, 8191), (3, 65535, 40_000), (1, 1, 2**31 + 11)], ids=str)
def test_a_sample_of_over_2_31_elements_is_split(described, shape):
    assert dnn.LocalResponseNorm(size=5, route="graph").is_supported(spec(shape), device=described)
