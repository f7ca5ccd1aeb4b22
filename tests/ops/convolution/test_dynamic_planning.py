"""What a convolution's bias and activation compile when its sizes change. None of it needs a GPU."""

import pytest

import cudnn_py as dnn
from tests.ops.batch_norm.test_dynamic_planning import graphs_planned, spec


@pytest.mark.full_library
@pytest.mark.parametrize(
    ("kind", "options", "layout", "most"),
    [
        (dnn.Convolution, {"activation": "silu"}, "channels_last", 2 * 4),
        (dnn.Convolution, {"activation": "relu"}, "packed", 4),
        (dnn.ConvolutionTranspose, {}, "channels_last", 4),
        (dnn.ConvolutionTranspose, {}, "packed", 0),
    ],
)
def test_changing_lengths_share_a_few_pointwise_kernels(kind, options, layout, most, described):
    op, weight = kind(**options, padding=1, dynamic=True), spec(64, 64, 3, layout=layout)
    with graphs_planned() as graphs:
        for length in range(2049, 4096, 233):
            inputs = spec(4, 64, length, layout=layout), weight, spec(64)
            op.plan(*inputs, device=described)
            op.plan_forward(*inputs, device=described).plan_backward()
    convolutions = {graph for graph in graphs if graph.of_kind("convolution")}
    assert len(graphs - convolutions) <= most
    fused = {node.mode for graph in convolutions for node in graph.of_kind("pointwise")}
    assert fused <= {"add", "relu_fwd"}  # only these have precompiled engines
