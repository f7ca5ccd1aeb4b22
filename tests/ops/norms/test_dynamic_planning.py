"""What the norms compile when their sizes change. None of it needs a GPU."""

import pytest

import cudnn_py as dnn
from cudnn_py._core.recorder import Recorder
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs, NormSaved
from tests.ops.batch_norm.test_dynamic_planning import graphs_planned, spec

SCALE = spec(64, dtype="float32")
BY_CHANNEL = [
    pytest.param(dnn.GroupNorm, {"num_groups": 8}, "packed", id="group"),
    pytest.param(dnn.InstanceNorm, {}, "channels_last", id="instance"),
]


def record_both_passes(op, x, device, *changing):
    """As plain calls do, once their history has seen these sizes change."""
    route, recorder = op._routes(NormInputs(x, SCALE, SCALE))[0], Recorder(device, dynamic=frozenset(changing))
    inputs, (y, saved) = NormInputs(*map(recorder.scratch, (x, SCALE, SCALE))), op.infer_forward(x, SCALE, SCALE)
    y, saved = recorder.scratch(y), NormSaved(*map(recorder.scratch, saved))
    route.forward(recorder, inputs, y, saved)
    route.backward(recorder, inputs, y, None, saved, NormGrads(*inputs))


@pytest.mark.parametrize(("kind", "options", "layout"), BY_CHANNEL)
def test_changing_positions_compile_nothing(kind, options, layout, described):
    x = spec(37, 64, 61, 67, layout=layout)
    with graphs_planned() as graphs:
        plan = kind(**options, dynamic=True).plan_forward(x, SCALE, SCALE, device=described)
        plan.plan_backward()
        record_both_passes(kind(**options), x, described, "positions")
    assert (plan.route, graphs) == ("batch_norm", set())


@pytest.mark.full_library
@pytest.mark.parametrize(("kind", "options", "layout"), BY_CHANNEL)
def test_a_changing_batch_keeps_the_norm_node(kind, options, layout, described):
    with graphs_planned() as graphs:
        for batch in range(33, 64, 4):
            record_both_passes(kind(**options), spec(batch, 64, 64, 64, layout=layout), described, "batch")
    assert 0 < len(graphs) <= 2 * 4
    assert all(graph.of_kind("norm") for graph in graphs)


def test_a_row_whose_sum_would_drift_keeps_the_norm_node(described):
    assert dnn.GroupNorm(num_groups=1, dynamic=True).plan(spec(1, 8, 2**20), device=described).route == "rows"


@pytest.mark.full_library
@pytest.mark.parametrize("kind", [dnn.LayerNorm, dnn.RMSNorm])
def test_changing_rows_share_a_few_kernels(kind, described):
    with graphs_planned() as graphs:
        for length in range(1025, 2048, 97):
            kind(dynamic=True).plan_forward(spec(4, length, 64), SCALE, device=described).plan_backward()
    assert 0 < len(graphs) <= 2 * 4
