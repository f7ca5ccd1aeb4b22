"""The nodes that only some releases have: their values in NumPy and on a GPU, and their refusals."""

import functools
import json

import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py._foreign import dotted
from cudnn_py.graph.compile import guards, special_guards
from cudnn_py.graph.compile.rewriting import for_cudnn
from cudnn_py.graph.structure import Structure
from cudnn_py.runtime.faults import FAULTS, has_fault
from cudnn_py.runtime.faults.fault import ROWS
from tests.faults.lab import Lab
from tests.graph.special_cases import CASES, has_engine, make
from tests.graph.test_builder import new
from tests.graph.test_evaluate import check


class PlannedError(Exception):
    """Stops a reproducer once it has made its graph."""


made = functools.cache(make)


@pytest.mark.parametrize("name", CASES)
def test_evaluate(name):
    check(bench := made(name))
    graph = bench.graph._structure()
    assert Structure.from_json(json.loads(json.dumps(graph.to_json()))) == graph


@pytest.mark.parametrize("name", CASES)
def test_the_heuristics_accept_it_or_the_release_is_too_old(name, described):
    graph = made(name).graph
    kinds = (f"CUDNN_BACKEND_OPERATION_{node.kind.upper()}_DESCRIPTOR" for node in graph._structure().nodes)
    if has_engine(name):
        assert graph.engines(described)
    elif loader.load().version < (since := max(c.SINCE.get(kind, ()) for kind in kinds)):
        with pytest.raises(dnn.NotSupportedError, match=f"cuDNN {dotted(since)} has it"):
            graph.engines(described)
    else:
        pytest.skip("this library is not known to have an engine for it")


def test_a_faulty_graph_is_refused(described, monkeypatch):
    """Each reproducer's graph is put to the heuristics with the guards in place."""

    def plan(lab, **options):
        raise PlannedError(lab.g)

    for method in ("plan_graph", "check_graph", "launches"):
        monkeypatch.setattr(Lab, method, plan)
    for name in (*special_guards.CONDITIONS, "sdpa-strided-heads"):
        with pytest.raises(PlannedError) as planned:
            ROWS[FAULTS[name]](Lab(FAULTS[name]))
        if has_fault(name):
            try:
                offered = {engine.index for engine in planned.value.args[0].engines(described)}
            except dnn.NotSupportedError as error:
                assert f"the fault '{name}'" in str(error) or "has it" in str(error)
            else:
                assert offered and offered.isdisjoint(FAULTS[name].engines[0].marks), name


def test_attentions_guards_see_through_fused_softmax():
    """Planning for this graph can abort the process."""
    g = dnn.Graph()
    q, k, v = (new(g, 2, 2, 64, 64) for _ in "qkv")
    scores = g.pointwise("binary_select", q @ k.mT, 0.5, new(g, 2, 2, 64, 64, dtype="bool"))
    g.output("y", g.fused_softmax(scores, "float16").y @ v)
    with pytest.raises(dnn.NotSupportedError, match="sdpa-byte-mask"):
        guards.faulty_engines(for_cudnn(g._structure()), (9, 0), version=(9, 27, 0))


def test_a_band_may_come_first_in_a_sum(described):
    g = dnn.Graph()
    q, k, v, band = (new(g, 2, 2, 64, 32) for _ in range(4))
    g.output("y", g.attention(q, k, v, lambda scores: g.expand_band(band, 64) + scores))
    assert g.is_supported(described) is (loader.load().version >= (9, 10))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [("x2", [0, 9, 8, 9], "must rise from 0"), ("x2", [1, 2, 3, 4], "must rise from 0"), ("x3", 128, "x has 128 rows")],
)
def test_evaluate_checks_the_routing(name, values, message):
    bench = make("grouped_matmul-gather-bfloat16-int64")
    bench.inputs[name][1].flat = values
    with pytest.raises(dnn.BadParamError, match=message):
        bench.evaluate()


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_values(name):
    if not has_engine(name):
        pytest.skip("this library is not known to have an engine for it")
    make(name).check()
