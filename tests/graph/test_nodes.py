"""Every kind of node: cuDNN's heuristics accept it for a described H200, and on a GPU it matches NumPy."""

import json
import typing

import numpy as np
import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py._foreign import dotted
from cudnn_py.graph.backend import enums
from cudnn_py.graph.nodes import norm, resample, rng
from cudnn_py.graph.structure import Structure
from tests.graph import cases, oracles
from tests.graph.bench import Bench
from tests.helpers import put


def test_every_pointwise_mode_has_a_test():
    assert {*oracles.POINTWISE, "gen_index", "floor_mod"} == {*enums.words(c.cudnnPointwiseMode_t)}


@pytest.mark.parametrize(
    ("method", "parameter", "accepted"),
    [
        ("pointwise", "mode", enums.words(c.cudnnPointwiseMode_t)),
        ("reduce", "mode", enums.words(c.cudnnReduceTensorOp_t)),
        *((method, "mode", norm._MODES) for method in ("norm", "norm_forward", "norm_backward")),
        *((method, "mode", resample._MODES) for method in ("resample", "resample_backward")),
        ("rng", "distribution", rng._DISTRIBUTIONS),
    ],
)
def test_a_literal_lists_the_names_that_are_accepted(method, parameter, accepted):
    annotation = typing.get_type_hints(getattr(dnn.Graph, method))[parameter]
    assert sorted(typing.get_args(annotation)) == sorted(accepted)


@pytest.mark.parametrize("mode", oracles.POINTWISE)
def test_a_pointwise_mode_may_be_a_member_of_the_enum_or_its_number(mode):
    def structure(given):
        graph, count = dnn.Graph(), len(oracles.POINTWISE[mode][1])
        graph.output("y", graph.pointwise(given, *[graph.input("x", dnn.TensorSpec((4, 8), "float16"))] * count))
        return graph._structure()

    member = getattr(c, f"CUDNN_POINTWISE_{mode.upper()}")
    assert structure(mode) == structure(member) == structure(int(member))


def test_floor_mod_is_too_new_or_has_no_engine(described):
    b = Bench()
    b.expect(b.graph.pointwise("floor_mod", b.normal((8, 8))[0], 3), None)
    since = c.SINCE["CUDNN_POINTWISE_FLOOR_MOD"]
    message = f"cuDNN {dotted(since)} has it" if loader.load().version < since else "no engine(?s:.*)FLOOR_MOD"
    with pytest.raises(dnn.NotSupportedError, match=message):
        b.graph.engines(described)


@pytest.mark.parametrize("name", cases.CASES)
def test_the_heuristics_accept(name, described):
    bench = cases.make(name)
    assert bench.graph.engines(described, **bench.options)
    assert bench.graph.is_supported(described, **bench.options) is True


@pytest.mark.gpu
@pytest.mark.parametrize("name", cases.CASES)
def test_values(name):
    cases.make(name).check()


def test_every_graph_survives_json():
    for name in cases.CASES:
        graph = cases.make(name).graph._structure()
        restored = Structure.from_json(json.loads(json.dumps(graph.to_json())))
        assert restored == graph and hash(restored) == hash(graph), name


def indexed_pooling():
    forward, backward = Bench(), Bench()
    x, xs = cases.distinct(forward, cases.LAST)
    y, index = forward.graph.resample("max", x, 3, stride=2, padding=1, index=True)
    forward.expect(y, oracles.pool("max", xs, 3, 2, [(1, 1)] * 2), "float16")
    forward.expect(index, None)

    def backward_with(positions):
        dy, dys = backward.normal(y.shape, layout=cases.LAST)
        index, _ = backward.given(positions, "int8", cases.LAST)
        dx = backward.graph.resample_backward("max", dy, x.shape, 3, stride=2, padding=1, index=index)
        backward.expect(dx, oracles.pool("max", xs, 3, 2, [(1, 1)] * 2, dys), "float16")
        return backward

    return forward, backward_with


def test_the_heuristics_accept_pooling_with_an_index(described):
    forward, backward_with = indexed_pooling()
    assert forward.graph.engines(described) and backward_with(np.zeros((2, 8, 4, 4))).graph.engines(described)


@pytest.mark.gpu
def test_max_pooling_backward_from_its_index():
    forward, backward_with = indexed_pooling()
    index = forward.check()[1].numpy()
    assert np.array_equal(index, forward.evaluate()[1])
    backward_with(index).check()


def test_the_heuristics_accept_rng(described):
    assert cases.dropped_weights(1).graph.engines(described)


@pytest.mark.gpu
def test_rng_follows_its_probability_and_its_seed():
    first, again, other = (cases.dropped_weights(seed).check()[0].numpy() for seed in (1, 1, 2))
    assert set(np.unique(first)) == {0, 1}
    assert abs(first.mean(dtype=float) - 0.75) < 0.02
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.gpu
def test_float64_matmul_is_exact():
    b = Bench()
    (x, xs), (w, ws) = b.normal((2, 48, 64), "float64"), b.normal((2, 64, 32), "float64")
    b.expect(b.graph.matmul(x, w), xs @ ws)
    b.check()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [65_535, 2**24 + 1024])
def test_a_long_flat_array(size):
    values = (np.arange(size) % 1000).astype("float16")
    g = dnn.Graph()
    g.output("y", g.pointwise("neg", g.input("x", values)), dtype="float16")
    assert np.array_equal(g.build().bind(put(values))().numpy(), -values)


def test_the_oracles_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    f, rng = torch.nn.functional, np.random.default_rng(0)

    def compare(found, function, *inputs, dy):
        leaves = [torch.tensor(array, requires_grad=True) for array in inputs]
        y = function(*leaves)
        for a, b in zip(found, [y.detach(), *torch.autograd.grad(y, leaves, torch.tensor(dy))], strict=True):
            np.testing.assert_allclose(a, b, atol=1e-10)

    x, w, dy = rng.normal(size=(2, 4, 8, 8)), rng.normal(size=(6, 2, 3, 2)), rng.normal(size=(2, 6, 3, 4))
    found = oracles.convolution(x, w, lambda shape: dy, 2, [(1, 1), (0, 0)], (2, 1))
    compare(found, lambda x, w: f.conv2d(x, w, None, 2, (1, 0), (2, 1), 2), x, w, dy=dy)
    dy = rng.normal(size=(2, 4, 4, 4))
    for mode, function in {
        "max": lambda x: f.max_pool2d(x, 3, 2, 1),
        "avg": lambda x: f.avg_pool2d(x, 3, 2, 1),
        "avg_exclude_padding": lambda x: f.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    }.items():
        compare([oracles.pool(mode, x, 3, 2, [(1, 1)] * 2, given) for given in (None, dy)], function, x, dy=dy)
    scale, bias, dy = rng.normal(size=(1, 1, 1, 8)), rng.normal(size=(1, 1, 1, 8)), rng.normal(size=x.shape)
    y, _, _, *gradients = oracles.norm(x, scale, bias, dy, (3,), True, 0.25)
    compare([y, *gradients], lambda x, s, b: f.layer_norm(x, (8,), eps=0.25) * s + b, x, scale, bias, dy=dy)
    edged, size = f.pad(torch.tensor(x), (0, 1, 0, 1), "replicate"), [2 * length + 1 for length in x.shape[2:]]
    doubled = f.interpolate(edged, size, mode="bilinear", align_corners=True)[..., :-1, :-1]
    np.testing.assert_allclose(oracles.upsample_twice(x), doubled)
