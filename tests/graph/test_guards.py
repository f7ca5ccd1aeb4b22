"""Graphs that meet a known fault never reach cuDNN."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.graph.compile import guards
from cudnn_py.graph.compile.rewriting import for_cudnn
from tests.graph import cases, wrong_fusions
from tests.graph.bench import Bench


def refused(bench, described, fault):
    assert bench.graph.is_supported(described) is False
    with pytest.raises(dnn.NotSupportedError, match=f"meets the fault '{fault}'"):
        bench.graph.engines(described)


@pytest.mark.parametrize(("rank", "layout"), [(2, "channels_last"), (2, "packed"), (3, "channels_last")])
def test_max_pool_backward_without_an_index(described, rank, layout):
    """Each of these kills a process that plans it with cuDNN 9.19."""
    b, large, small = Bench(), (2, 8, *[4] * rank), (2, 8, *[2] * rank)
    dy, x, y = b.normal(small, layout="channels_last")[0], *(b.normal(s, layout=layout)[0] for s in (large, small))
    b.expect(b.graph.resample_backward("max", dy, large, 2, x=x, y=y), None, "float16")
    if loader.load().version < (9, 27):
        refused(b, described, "max-pool-backward-no-index")
    else:
        assert b.graph.is_supported(described) is False


@pytest.mark.parametrize("mode", ["max", "avg"])
def test_pooling_bfloat16_with_channels_last_keeps_its_sound_engine(described, mode):
    b = Bench()
    b.expect(b.graph.resample(mode, b.normal((2, 8, 8, 8), "bfloat16", "channels_last")[0], 2), None, "bfloat16")
    assert {engine.index for engine in b.graph.engines(described)} == {1 if loader.load().jit_only else 2}


@pytest.mark.parametrize(("shape", "other"), [((2, 8, 16), (1, 8, 1)), ((2, 8, 4, 4), (1, 8, 1, 1))])
def test_broadcast_over_the_batch(described, shape, other):
    b = Bench()
    b.expect(b.graph.pointwise("add", b.normal(shape)[0], b.graph.pointwise("exp", b.normal(other)[0])), None)
    refused(b, described, "pointwise-batch-broadcast")


@pytest.mark.parametrize(
    ("batch", "axis", "is_wrong"),
    [((3,), 0, True), ((3,), 1, True), ((3,), 2, False), ((1,), 1, False), ((), 0, False)],
)
def test_an_index_after_a_batched_matmul(described, batch, axis, is_wrong):
    b = Bench()
    y = b.normal((*batch, 256, 32))[0] @ b.normal((*batch, 32, 64))[0]
    b.expect(y + b.graph.pointwise("gen_index", y, axis=axis), None)
    if is_wrong:
        refused(b, described, "matmul-batched-index")
    else:
        assert b.graph.engines(described)


@pytest.mark.parametrize("layout", ["packed", "channels_last"])
def test_a_reduction_after_a_convolution_needs_channels_last(described, layout):
    b = Bench()
    x, w = (b.normal(shape, layout=layout)[0] for shape in ((1, 16, 5, 5), (8, 16, 1, 1)))
    b.expect(b.graph.reduce("add", abs(b.graph.convolution(x, w)), range(4)), None)
    if layout == "packed":
        with pytest.raises(dnn.NotSupportedError, match="has the fault 'convolution-fused-reduction'"):
            b.graph.engines(described)
    else:
        assert b.graph.engines(described)


def test_a_column_that_is_repeated_over_the_batch_by_its_stride(described):
    b = Bench()
    column = b.graph.input("column", dnn.TensorSpec((4, 8, 1), "float32", (0, 1, 1)))
    b.expect(b.graph.pointwise("add", b.normal((4, 8, 16))[0], column), None)
    refused(b, described, "pointwise-batch-broadcast")


def test_more_starting_nodes_than_cudnn_can_plan_in_reasonable_time(described):
    b = Bench()
    for _ in range(15):
        b.expect(b.graph.pointwise("neg", b.normal((8, 16))[0]), None)
    refused(b, described, "graph-many-starts")


def test_a_node_on_a_column_alone(described):
    b = Bench()
    column = b.graph.pointwise("rsqrt", b.graph.pointwise("add", b.normal((64, 1), "float32")[0], 9.0))
    b.expect(b.graph.pointwise("mul", b.normal((64, 48))[0], column), None)
    refused(b, described, "pointwise-columns")


def test_pointwise_on_a_tensor_with_gaps_between_all_its_elements(described):
    b = Bench()
    b.expect(b.graph.pointwise("neg", b.normal((64,), "float32", "sliced")[0]), None)
    refused(b, described, "pointwise-gaps")


@pytest.mark.parametrize("size", [2**20 - 1, 2**24 + 1])
def test_a_row_too_long_to_launch_and_too_odd_to_fold(described, size):
    b = Bench()
    b.expect(b.graph.pointwise("neg", b.graph.input("x", dnn.TensorSpec((size,), "float16"))), None)
    refused(b, described, "pointwise-long-rows")


@pytest.mark.parametrize(
    ("mode", "options", "fault"),
    [
        ("tanh_fwd", {}, "pointwise-rough-tanh"),
        ("gelu_approx_tanh_fwd", {}, "pointwise-rough-tanh"),
        ("relu_fwd", {"slope": 2}, "pointwise-steep-relu"),
    ],
)
def test_activations_that_the_engine_gets_wrong(described, mode, options, fault):
    b = Bench()
    b.expect(b.graph.pointwise(mode, b.normal((4, 8), "float32")[0], **options), None)
    refused(b, described, fault)


def test_own_sizes_outside_attention(described):
    b = Bench()
    x, w, k = b.normal((2, 48, 64))[0], b.normal((2, 64, 32))[0], b.given([[[32]], [[64]]], "int32")[0]
    b.expect(b.graph.matmul(x, w, k=k), None, "float16")
    refused(b, described, "matmul-own-sizes")


def test_float32_matmul_needs_leave(described):
    refused(cases.make("matmul-float32-2-packed"), described, "matmul-tf32")


@pytest.mark.parametrize("first", ["constant", "input"])
def test_the_scores_as_the_second_operand_of_a_select(described, first):
    """With cuDNN 9.19, this kills a process that plans it."""
    b = Bench()
    q, k, v = (b.normal((2, 2, 64, 64))[0] for _ in range(3))
    fill = b.normal((2, 2, 64, 64))[0] if first == "input" else -np.inf

    def score(scores):
        query, key = (b.graph.pointwise("gen_index", scores, axis=axis) for axis in (2, 3))
        return b.graph.pointwise("binary_select", fill, scores, key > query)

    b.expect(b.graph.attention(q, k, v, score), None)
    assert ", axis=2)" in str(b.graph)
    if loader.load().version < (9, 27):
        refused(b, described, "sdpa-select-order")
    else:
        assert b.graph.engines(described)


@pytest.mark.parametrize(("score", "node"), [(lambda s, x: s + x * 2, "mul"), (lambda s, x: x - s, "sub")])
def test_a_score_that_does_not_start_from_the_scores_is_told_so(described, score, node):
    b = Bench()
    q, k, v, x = (b.normal((2, 2, 64, 64))[0] for _ in range(4))
    b.expect(b.graph.attention(q, k, v, lambda scores: score(scores, x)), None)
    with pytest.raises(dnn.NotSupportedError, match=rf"first operand of {node}\(.*\) must be computed from the scores"):
        b.graph.engines(described)


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_a_whole_mask_of_bytes_in_attention(described, dtype):
    """With cuDNN 9.13 to 9.27, this kills a process that plans it."""
    b = Bench()
    q, k, v = (b.normal((2, 2, 64, 64))[0] for _ in range(3))
    mask, _ = b.given(np.ones((64, 64)), dtype)
    b.expect(b.graph.attention(q, k, v, lambda scores: b.graph.pointwise("binary_select", scores, -np.inf, mask)), None)
    if (9, 13) <= loader.load().version < (9, 28, 1):
        refused(b, described, "sdpa-byte-mask")
    else:
        assert b.graph.engines(described)


def test_an_operand_of_the_scores_with_gaps_between_its_keys(described):
    b = Bench()
    q, k, v, bias = (b.normal((2, 2, 64, 64), layout=layout)[0] for layout in ("packed", "packed", "packed", "keys"))
    b.expect(b.graph.attention(q, k, v, lambda scores: scores + bias), None)
    refused(b, described, "sdpa-strided-operand")


def faults_met(graph):
    found = guards.faulty_engines(for_cudnn(graph._structure()), (9, 0), allow_tf32=True, version=(9, 19, 0))
    return {fault.name for fault in found}


@pytest.mark.parametrize(
    ("start", "fault"),
    [
        ("convolution_and_broadcast", "convolution-fused-layouts"),
        ("mixed_orders-convolution", "convolution-fused-layouts"),
        ("narrow_groups", "convolution-fused-groups"),
        ("pointwise_before_channels_first", "convolution-fused-input"),
        ("fp8_matmul", "matmul-fp8-constants"),
        ("float32_matmul", "matmul-narrowed-result"),
    ],
)
def test_the_engines_that_crash_on_a_fusion_are_passed_over(start, fault):
    names = [name for name in wrong_fusions.WRONG_FUSIONS if name.startswith(start)]
    assert names and all(fault in faults_met(wrong_fusions.make(name).graph) for name in names)


@pytest.mark.parametrize("shape", [(2, 8, 6, 8), (1, 8, 1, 1), (2, 1, 6, 8), (1, 1, 1, 1)])
def test_a_convolution_keeps_its_engines_beside_whole_rows_and_columns(shape):
    b = Bench()
    y, _ = wrong_fusions.convolved(b, b.graph, "y", (2, 8, 6, 8), (8, 8, 1, 1))
    b.expect(y * b.normal(shape, layout="channels_last")[0], None)
    assert "convolution-fused-layouts" not in faults_met(b.graph)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("pointwise_before_resample", "resample-fused-input"),
        ("input_before_a_norm-subtract", "norm-fused-order"),
        ("add_after_norm_backward", "norm-backward-add"),
        ("attention_backward_with_a_mask-(2,1,64,1)-bool", "sdpa-byte-mask"),
    ],
)
def test_a_fusion_on_which_every_engine_can_crash(name, fault):
    with pytest.raises(dnn.NotSupportedError, match=f"meets the fault '{fault}'"):
        faults_met(wrong_fusions.make(name).graph)
