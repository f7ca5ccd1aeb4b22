"""Graphs that meet a known fault never reach cuDNN."""

import pytest

import cudnn_py as dnn
from tests.graph import cases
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
    refused(b, described, "max-pool-backward-no-index")


@pytest.mark.parametrize("mode", ["max", "avg"])
def test_pooling_bfloat16_with_channels_last_keeps_its_sound_engine(described, mode):
    b = Bench()
    b.expect(b.graph.resample(mode, b.normal((2, 8, 8, 8), "bfloat16", "channels_last")[0], 2), None, "bfloat16")
    assert {engine.index for engine in b.graph.engines(described)} == {2}


@pytest.mark.parametrize(("shape", "other"), [((2, 8, 16), (1, 8, 1)), ((2, 8, 4, 4), (1, 8, 1, 1))])
def test_broadcast_over_the_batch(described, shape, other):
    b = Bench()
    b.expect(b.graph.pointwise("add", b.normal(shape)[0], b.graph.pointwise("exp", b.normal(other)[0])), None)
    refused(b, described, "pointwise-batch-broadcast")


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
