"""Scaled dot-product attention without a GPU: specs, refusals, and what cuDNN's heuristics accept."""

import dataclasses

import pytest

import cudnn_py as dnn
from cudnn_py import TensorSpec, loader
from cudnn_py.graph import recording
from cudnn_py.ops.scaled_dot_product_attention import limits
from tests.graph.described import describe
from tests.helpers import cublaslt_answer, strides_for
from tests.ops.batch_norm.cases import BatchNormCase
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.ops.scaled_dot_product_attention.cases import OPTIONS, DotProductCase, random_case

SDPA = dnn.ScaledDotProductAttention()


def half(*shape, layout="packed"):
    return TensorSpec(shape, "float16", strides_for(shape, layout))


QKV = {"q": half(2, 4, 5, 16), "k": half(2, 2, 7, 16), "v": half(2, 2, 7, 8)}
RAGGED = {"q": half(9, 4, 16), "k": half(9, 2, 16), "v": half(9, 2, 8), "q_offsets": [0, 4, 9], "kv_offsets": [0, 4, 9]}


@pytest.mark.parametrize(
    ("layout", "follows"), [("packed", "packed"), ("bshd", "bshd"), ("qkv", "bshd"), ("repeated", "packed")]
)
def test_the_output_follows_the_query(layout, follows):
    inputs = QKV | {"q": half(2, 4, 5, 16, layout=layout), "bias": half(5, 7)}
    assert SDPA.infer_forward(**inputs) == (half(2, 4, 5, 8, layout=follows), (TensorSpec((2, 4, 5), "float32"),))
    assert SDPA.infer_backward(**inputs) == (half(2, 4, 5, 16, layout=follows), QKV["k"], QKV["v"], half(5, 7))


def test_ragged_specs():
    assert SDPA.infer_forward(**RAGGED) == (half(9, 4, 8), (TensorSpec((9, 4), "float32"),))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (QKV | {"q": half(4, 5, 16)}, r"q has shape \(4, 5, 16\), but must be \(batch, heads, steps, size\)"),
        (QKV | {"k": half(2, 2, 7, 8)}, r"k has shape \(2, 2, 7, 8\), but must be \(2, 2, 7, 16\)"),
        (QKV | {"q": half(2, 3, 5, 16)}, "k has 2 heads, but that must divide q's 3"),
        (QKV | {"bias": TensorSpec((5, 7), "bool")}, "bias is bool, .* pass a boolean array as mask="),
        (QKV | {"mask": half(5, 7)}, "mask is float16"),
        (QKV | {"bias": half(5, 6)}, r"must broadcast to the scores' \(2, 4, 5, 7\)"),
        (QKV | {"kv_lengths": [1, 8]}, r"kv_lengths\[1\] is 8"),
        (QKV | {"q_lengths": [1]}, "q_lengths has 1 value, but needs 2"),
        (QKV | {"q_lengths": TensorSpec((2,), "int64")}, "q_lengths is int64, but must be int32"),
        (QKV | {"page_table": [[0], [1]]}, "kv_lengths is missing"),
        (QKV | {"page_table": [[0], [2]], "kv_lengths": [1, 1]}, r"page_table\[1\]\[0\] is 2"),
        (QKV | {"page_table": [[0, -1], [1, -1]], "kv_lengths": [8, 1]}, r"page_table\[0\]\[1\] is -1"),
        (QKV | {"q_descale": TensorSpec((1,), "float32")}, "it is for FP8"),
        (RAGGED | {"q_offsets": [0, 4, 10]}, r"q_offsets\[2\] is 10"),
        (RAGGED | {"q_offsets": [0, 4, 3]}, "gives sequence 1 the length -1"),
        (RAGGED | {"max_kv_length": 4}, "length 5, but .* at most max_kv_length, 4"),
        (RAGGED | {"kv_offsets": [0, 9]}, "kv_offsets has 2 values, but needs 3"),
        (RAGGED | {"q_lengths": [1, 1]}, "q_offsets already sets the lengths"),
        (RAGGED | {"bias": half(1)}, "ragged batch has no rectangle"),
    ],
)
def test_refusals(inputs, message):
    with pytest.raises(dnn.BadParamError, match=f"^ScaledDotProductAttention: .*{message}"):
        SDPA.infer(**inputs)


def accepted(case, device):
    """Planning by name would raise with cuDNN's reasons, which says more than False."""
    inputs = case.arrays | case.values
    case.op.plan(**inputs, device=device)
    forward = case.op.plan_forward(**inputs, device=device)
    if case.has_backward:
        forward.plan_backward()
    return case.op.is_supported(**inputs, device=device, backward=case.has_backward)


@pytest.mark.parametrize(
    "options",
    [*OPTIONS.values(), {"dropout": 0.1}, {"deterministic": True}],
    ids=[*OPTIONS, "dropout", "deterministic"],
)
def test_the_fused_engines_accept_each_option(described, options):
    assert accepted(DotProductCase(route="fused", **options), described) is True


@pytest.mark.parametrize("seed", range(24))
def test_some_route_takes_each_random_mix(described, seed):
    case = random_case(seed, "float16")[0]
    backward = case.op.plan_forward(**case.arrays, **case.values, device=described).plan_backward()
    assert accepted(case, described) is (cublaslt_answer() if backward.route == "unfused" else True)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_the_fused_engines_accept_fp8(described, dtype):
    case = DotProductCase(dtype, size=64, causal=True)
    case.has_backward = False
    assert accepted(case, described) is True
    assert case.op.is_supported(**case.arrays, device=described, backward=True) is False
    assert not DotProductCase(dtype, size=24).op.is_supported(**DotProductCase(dtype, size=24).arrays, device=described)


def test_other_operations_answer_for_a_described_gpu(described):
    matmul = cublaslt_answer()
    for case, expected in ((BatchNormCase(), True), (AttentionCase(), True), (DotProductCase("float64"), matmul)):
        assert case.op.is_supported(**case.arrays, device=described, backward=True) is expected
    assert dnn.BatchNorm().is_supported(TensorSpec((2**20, 2**12), "float16"), device=described) is False


@pytest.mark.parametrize(
    ("version", "options", "needed"),
    [((9, 1, 0), OPTIONS["paged"], "9.5.0"), ((9, 5, 0), OPTIONS["ragged"], "9.6.0"), ((9, 10, 1), {}, "9.10.2")],
)
def test_an_option_that_a_version_lacks_names_the_version(monkeypatch, version, options, needed):
    case, older = DotProductCase(**options), dataclasses.replace(loader.load(), version=version)
    inputs = case.op._described(case.arrays | case.values).inputs
    monkeypatch.setattr(loader, "load", lambda: older)
    with pytest.raises(dnn.NotSupportedError, match=f"needs cuDNN {needed}"):
        limits.require_forward(case.op._routes(inputs)[0]._settings, inputs, (9, 0))


def test_a_backward_plan_is_sized_for_its_own_lengths(described):
    full, short = (AttentionCase(steps=64, keys=64, kv_lengths=lengths) for lengths in ([64] * 4, [3, 4, 5, 6]))
    sizes = [
        case.op.plan_forward(**case.arrays, **case.values, device=described).plan_backward().workspace_size
        for case in (full, short)
    ]
    assert sizes[1] >= sizes[0] + short.arrays["k"].nbytes


def test_lengths_without_data_count_as_specs():
    torch = pytest.importorskip("torch")
    assert SDPA.infer(**QKV, kv_lengths=torch.empty(2, dtype=torch.int32, device="meta")) == half(2, 4, 5, 8)


SINKS = TensorSpec((32,), "float32")


def test_rescaling_for_sinks_needs_no_new_graph_at_a_new_length(monkeypatch):
    graphs, counts, op = set(), [], dnn.ScaledDotProductAttention(dynamic=True)
    monkeypatch.setattr(recording, "undecided_reason", lambda graph, *_: graphs.add(graph))
    for steps in (1100, 1101, 1103):
        op.plan_forward(*[half(2, 32, steps, 64)] * 3, sinks=SINKS, device=describe("A100")).plan_backward()
        counts.append(len(graphs))
    dnn.clear_cache()
    assert counts[0] == counts[-1] > 0


def test_the_gradient_of_the_sinks_copies_none_of_the_callers_arrays(described):
    op, arrays = dnn.ScaledDotProductAttention(allow_copy=False), [half(2, 32, 40, 64, layout="bshd")] * 3
    assert op.is_supported(*arrays, sinks=SINKS, kv_lengths=[3, 40], device=described, backward=True)


def test_the_output_alone_with_sinks_and_dropout_needs_no_backward():
    offsets = dict.fromkeys(("q_offsets", "kv_offsets"), TensorSpec((3,), "int32"))
    op = dnn.ScaledDotProductAttention(dropout=0.25)
    assert op.plan(*[half(90, 32, 64)] * 3, sinks=SINKS, **offsets, device=describe("A100")).route == "fused"


@pytest.mark.parametrize("term", ["sinks", "alibi_slopes"])
def test_fp8_refuses_what_is_given_for_each_head(described, term):
    with pytest.raises(dnn.NotSupportedError, match=f"FP8 attention takes no .*{term}"):
        SDPA.plan(*[TensorSpec((2, 32, 8, 64), "float8_e4m3fn")] * 3, **{term: SINKS}, device=described)
