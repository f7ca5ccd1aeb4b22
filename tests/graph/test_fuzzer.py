"""The graph fuzzer draws every kind of node, the same ones each time, and its first graphs run clean."""

import pytest

from cudnn_py.graph.core import contents
from cudnn_py.graph.evaluation.evaluator import _RULES
from tests.fuzz.graphs import running
from tests.fuzz.graphs.drawing import FAMILIES, Drawing, family_of
from tests.fuzz.outcomes import RIGHT, WRONG
from tests.graph import cases


def test_every_kind_of_node_is_drawn():
    graphs = (contents(Drawing(seed, family).graph)[0] for family in FAMILIES for seed in range(30))
    assert {node.kind for graph in graphs for node in graph.nodes} == set(_RULES)


def test_a_seed_replays():
    assert repr(Drawing(7).graph) == repr(Drawing(7).graph) != repr(Drawing(8).graph)
    assert all(family_of(seed) == Drawing(seed).family for seed in range(-10, 20))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(-8, 12))
def test_the_first_graphs(seed):
    record = running.run({"seed": seed, "route": 0, "check": True})
    assert record["outcome"] not in running.GRAPH_FAILURES, record


@pytest.mark.gpu
def test_the_plan_of_another_graph_counts_as_wrong():
    add, sub = (cases.make(f"pointwise-{mode}").graph for mode in ("add", "sub"))
    assert running.verdict(add, add.build())[0] == RIGHT and running.verdict(add, sub.build())[0] == WRONG
