"""The pickles and the saved plan that 0.1.0 wrote still open. So does its description, in test_files.py."""

import pickle

import pytest

import cudnn_py as dnn
from cudnn_py.graph import files
from cudnn_py.graph.engines import Filters
from cudnn_py.graph.structure import Structure
from tests.graph import cases
from tests.graph.described import H200
from tests.graph.released import write


def unpickled(name):
    return pickle.loads((write.FOLDER / f"{name}.pickle").read_bytes())


def contents(graph):
    return repr(graph), graph._structure(), graph._constants(), graph._outputs


def test_the_pickled_graphs_have_every_kind_of_node():
    def kinds(graphs):
        return {node.kind for graph in graphs for node in graph._structure().nodes}

    assert kinds(unpickled("graphs").values()) == kinds(cases.make(name).graph for name in cases.CASES) | {"rng"}


def test_pickled_graphs_equal_new_ones():
    old, new = unpickled("graphs"), write.graphs()
    assert list(old) == list(new)
    for name in new:
        assert contents(old[name]) == contents(new[name]), name


@pytest.mark.parametrize("name", [*write.NAMES, "rng"])
def test_a_pickled_graph_plans_for_a_pickled_description(described, name):
    assert unpickled("graphs")[name].engines(unpickled("description")) == write.graphs()[name].engines(described)


def test_a_pickled_graph_takes_more_nodes_on_its_pickled_tensors():
    def finished(graph, factor, results):
        graph.output("y", graph.pointwise("mul", results.y, factor), dtype="bfloat16")
        graph.output("inv_std", results.inv_std)
        return contents(graph), type(results), repr(results), factor.spec

    assert finished(*unpickled("unfinished")) == finished(*write.unfinished())
    with pytest.raises(dnn.BadParamError, match="belongs to another graph"):
        write.unfinished()[0].pointwise("neg", unpickled("unfinished")[2].y)


def test_a_pickled_tensor_says_why_it_takes_no_operator():
    with pytest.raises(dnn.BadParamError, match="without its graph"):
        unpickled("unfinished")[1] * 2


def test_a_pickled_description_equals_a_loaded_one(tmp_path):
    old, new = unpickled("description"), dnn.DeviceDescription.load(H200)
    assert (old, hash(old), repr(old)) == (new, hash(new), repr(new))
    old.save(tmp_path / "gpu.json")
    assert (tmp_path / "gpu.json").read_text() == H200.read_text()


def test_a_pickled_engine_equals_the_one_in_the_saved_plan():
    index, knobs, notes, size = files.read(write.FOLDER / "plan.json", "graph plan")["engine"]
    assert unpickled("engine") == dnn.Engine(index, tuple(map(tuple, knobs)), frozenset(notes), size)


def test_a_saved_plan_gives_its_graph_and_filters():
    content = files.read(write.FOLDER / "plan.json", "graph plan")
    assert Structure.from_json(content["graph"]) == cases.make(write.PLANNED).graph._structure()
    filters = Filters.checked(*content["filters"])
    assert filters == Filters(deterministic=True, allow_tf32=False, max_workspace=2**30, exclude=("fft",))
    assert filters[:4] == (True, False, 2**30, ("fft",))


@pytest.mark.gpu
def test_a_saved_plan_runs():
    cases.make(write.PLANNED).check(dnn.GraphPlan.load(write.FOLDER / "plan.json"))
