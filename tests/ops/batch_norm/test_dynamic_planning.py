"""What batch norm compiles when its sizes change. None of it needs a GPU."""

import contextlib
from dataclasses import replace
from unittest import mock

import pytest

import cudnn_py as dnn
from cudnn_py.graph import recording
from cudnn_py.ops.base.planning import plan_cache
from tests.helpers import strides_for


def spec(*shape, dtype="bfloat16", layout="packed"):
    return dnn.TensorSpec(shape, dtype, strides_for(shape, layout))


@contextlib.contextmanager
def graphs_planned():
    """Yields the set of the graphs that plans for a described GPU would compile. The heuristics are not asked."""
    graphs = set()
    plan_cache.clear()
    try:
        with mock.patch.object(recording, "undecided_reason", lambda graph, *_: graphs.add(graph)):
            yield graphs
    finally:
        plan_cache.clear()


@pytest.mark.full_library
@pytest.mark.parametrize(
    ("options", "dtype", "layout", "exact", "dynamic"),
    [
        ({}, "bfloat16", "channels_last", "graph", "persistent"),
        ({}, "bfloat16", "packed", "summed", "spatial"),
        ({"activation": "relu"}, "float16", "packed", "summed", "persistent"),
        ({"activation": "relu"}, "float16", "channels_last", "fused", "fused"),
        ({"training": False, "activation": "relu"}, "float32", "packed", "graph", "spatial"),
        ({"training": False}, "float16", "channels_last", "graph", "per_activation"),
    ],
)
def test_a_dynamic_call_compiles_nothing(options, dtype, layout, exact, dynamic, described):
    op, x = dnn.BatchNorm(**options), spec(37, 64, 61, 67, dtype=dtype, layout=layout)
    inputs = x, *[spec(64, dtype="float32")] * 4
    with graphs_planned() as graphs:
        plan = replace(op, dynamic=True).plan_forward(*inputs, residual=x, device=described)
        plan.plan_backward()
        assert (plan.route, graphs) == (dynamic, set())
        assert op.plan_forward(*inputs, residual=x, device=described).route == exact


def test_the_reserve_names_the_same_route_to_an_exact_backward(described):
    op, x = dnn.BatchNorm(activation="relu"), spec(37, 64, 61, 67)
    dynamic = replace(op, dynamic=True).plan_forward(x, device=described)
    assert dynamic.saved == replace(op, route=dynamic.route).plan_forward(x, device=described).saved
