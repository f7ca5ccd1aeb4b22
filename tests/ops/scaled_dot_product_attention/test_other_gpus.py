"""Attention's routes and engines on described GPUs that the kernels have not run on."""

import dataclasses

import pytest

import cudnn_py as dnn
from cudnn_py import TensorSpec, loader
from cudnn_py.graph import recording
from cudnn_py.graph.compile.search import Search
from tests.graph.described import OTHERS, describe
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.ops.scaled_dot_product_attention.cases import OPTIONS, PAGED, SHORT, DotProductCase


def routes(case, gpu):
    forward = case.op.plan_forward(**case.arrays, **case.values, device=describe(gpu))
    return forward.route, forward.plan_backward().route


@pytest.fixture
def forward_engines(monkeypatch):
    """Each (index, knobs) that forward could take, when autotuned too."""

    def engines(case, gpu):
        def undecided_reason(graph, target, filters):
            if graph.kind == "attention forward":
                offered.extend((found.index, found.knobs) for found in Search(graph, target, filters).candidates())

        offered = []
        monkeypatch.setattr(recording, "undecided_reason", undecided_reason)
        dnn.clear_cache()
        case.op.plan(**case.arrays, **case.values, device=describe(gpu))
        dnn.clear_cache()
        return offered

    return engines


@pytest.mark.parametrize("gpu", OTHERS)
@pytest.mark.parametrize(
    "name", ["causal", "mask of keys", "mask of queries", "one query, lengths", "lengths", "lengths on the device"]
)
def test_training_stays_fused(name, gpu):
    assert routes(DotProductCase(**OPTIONS[name]), gpu) == ("fused", "fused")


@pytest.mark.parametrize("gpu", ["A100", "L40S", "RTX 5090"])
def test_padding_is_not_described_as_ragged_where_backward_is_amperes(gpu, monkeypatch):
    """On some releases, such as 9.10.2, that engine refuses a ragged batch."""
    graphs = []
    monkeypatch.setattr(recording, "undecided_reason", lambda graph, *_: graphs.append(graph))
    dnn.clear_cache()
    routes(DotProductCase(**SHORT), gpu)
    dnn.clear_cache()
    assert len(graphs) == 2 and all(tensor.offsets is None for graph in graphs for tensor in graph.tensors)


def test_multi_head_attention_with_lengths_keeps_its_graph_on_an_a100():
    sizes = dict.fromkeys(("q_size", "k_size", "v_size", "qk_proj", "v_proj", "out_proj"), 16)
    case = AttentionCase("float16", batch=2, steps=40, keys=72, **sizes, **SHORT)
    assert routes(case, "A100") == ("graph", "graph")


@pytest.mark.parametrize(
    ("gpu", "options"),
    [("RTX 5090", SHORT), ("B200", OPTIONS["one query, lengths"]), ("B200", PAGED), ("H200", PAGED)],
)
def test_only_amperes_engine_meets_padding_that_is_not_ragged(gpu, options, forward_engines):
    assert {index for index, _ in forward_engines(DotProductCase(size=128, **options), gpu)} == {1}


@pytest.mark.parametrize("gpu", ["A100", "H200", "RTX 5090"])
def test_the_kernel_for_decoding_gets_no_dropout(gpu, forward_engines):
    first = forward_engines(DotProductCase(steps=1, keys=300, size=64), gpu)[0]
    with_dropout = forward_engines(DotProductCase(steps=1, keys=300, size=64, dropout=0.25), gpu)
    assert with_dropout and first not in with_dropout


@pytest.mark.parametrize(
    ("gpu", "options", "route"),
    [
        ("A100", {"softcap": 2.0}, "unfused"),
        ("RTX 5090", {"softcap": 2.0}, "unfused"),
        ("H200", {"softcap": 2.0}, "fused"),
        ("A100", {"bias": (1, 4, 40, 72)}, "fused"),
        ("L40S", {"size": 256}, "unfused"),
        ("B200", {}, "fused"),
        ("B200", {"dropout": 0.1}, "unfused"),
    ],
    ids=str,
)
def test_with_dropout_forward_takes_a_route_that_backward_can_follow(gpu, options, route):
    case = DotProductCase(**{"dropout": 0.25} | options)
    assert routes(case, gpu) == (route, route)
    assert case.op.plan(**case.arrays, device=describe(gpu)).route == route


@pytest.mark.full_library
def test_dropout_with_the_gradient_of_a_bias_on_a_b200():
    """Ampere's engines, which alone give that gradient there, no longer take dropout on this GPU in later releases."""
    forward, backward = routes(DotProductCase(dropout=0.25, bias=(1, 4, 40, 72)), "B200")
    assert forward == backward == ("fused" if loader.load().version < (9, 11) else "unfused")


def test_a_device_seed_serves_any_rate_on_a_b200():
    seed = TensorSpec((2,), "int64")
    assert (
        dnn.Dropout(rate=0.1).plan(TensorSpec((999,), "float32"), seed=seed, device=describe("B200")).route == "drawn"
    )


@pytest.mark.parametrize("gpu", ["A100", "H200"])
def test_backward_of_a_lone_row_avoids_the_releases_that_it_kills(gpu, monkeypatch):
    case, library = DotProductCase(batch=1, heads=1, steps=1, size=64, scale=0.123), loader.load()
    describe(gpu)
    monkeypatch.setattr(loader, "load", lambda: dataclasses.replace(library, version=(9, 27, 0)))
    assert routes(case, gpu) == ("fused", "unfused")


@pytest.mark.parametrize(("version", "is_ragged"), [((9, 25, 1), False), ((9, 26, 0), True)])
def test_backward_gets_ragged_queries_beside_ragged_keys_that_may_be_empty(version, is_ragged, monkeypatch):
    graphs, library = [], loader.load()
    describe("H200")
    monkeypatch.setattr(loader, "load", lambda: dataclasses.replace(library, version=version))
    monkeypatch.setattr(recording, "undecided_reason", lambda graph, *_: graphs.append(graph))
    dnn.clear_cache()
    routes(DotProductCase(kv_offsets=[0, 0, 59]), "H200")
    dnn.clear_cache()
    queries = [tensor for graph in graphs for tensor in graph.tensors if tensor.name == "q"]
    assert [q.offsets is not None for q in queries] == [False, is_ragged]


@pytest.mark.parametrize("gpu", ["A100", "H200"])
@pytest.mark.parametrize("mask", [(1, 1, 1, 65537), (1, 1, 65537, 1)], ids=["keys", "queries"])
def test_a_mask_that_broadcasts_takes_memory_linear_in_the_length(mask, gpu):
    x, op = TensorSpec((1, 1, 65537, 64), "bfloat16"), dnn.ScaledDotProductAttention()
    forward = op.plan_forward(x, x, x, mask=TensorSpec(mask, "bool"), device=describe(gpu))
    assert forward.workspace_size < 2**20 and forward.plan_backward().workspace_size < 64 * 2**20


def test_dropout_stays_fused_where_no_route_could_give_the_gradient_of_the_bias():
    x, bias = (TensorSpec(shape, "bfloat16") for shape in ((1, 1, 65537, 64), (1, 1, 1, 65537)))
    forward = dnn.ScaledDotProductAttention(dropout=0.25).plan_forward(x, x, x, bias=bias, device=describe("H200"))
    assert forward.plan_backward(needs=("q", "k", "v")).workspace_size < 64 * 2**20


def test_the_output_alone_stays_fused_with_dropout_where_no_route_has_a_backward():
    x, op = TensorSpec((1, 1, 65536, 64), "bfloat16"), dnn.ScaledDotProductAttention(dropout=0.1, softcap=30.0)
    assert op.plan(x, x, x, device=describe("A100")).route == "fused"
    with pytest.raises(dnn.NotSupportedError, match="no route fits"):
        op.plan_forward(x, x, x, device=describe("A100"))


@pytest.mark.full_library
def test_a_forced_route_does_not_change_a_later_choice():
    case = DotProductCase(dropout=0.1, softcap=30.0, bias=(2, 4, 40, 72), kv_lengths=[50, 9], route="fused")
    assert case.op.plan_forward(**case.arrays, **case.values, device=describe("H200")).route == "fused"
    assert routes(case.with_options(route=None), "H200") == ("unfused", "unfused")
