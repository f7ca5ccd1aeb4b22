"""The nodes that only some releases have: their values in NumPy and on a GPU, and their refusals."""

import json

import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py._foreign import dotted
from cudnn_py.graph.structure import Structure
from tests.graph.special_cases import CASES, has_engine, make
from tests.graph.test_evaluate import check


@pytest.mark.parametrize("name", CASES)
def test_evaluate(name):
    check(bench := make(name))
    graph = bench.graph._structure()
    assert Structure.from_json(json.loads(json.dumps(graph.to_json()))) == graph


@pytest.mark.parametrize("name", CASES)
def test_the_heuristics_accept_it_or_the_release_is_too_old(name, described):
    graph = make(name).graph
    kinds = (f"CUDNN_BACKEND_OPERATION_{node.kind.upper()}_DESCRIPTOR" for node in graph._structure().nodes)
    if has_engine(name):
        assert graph.engines(described)
    elif loader.load().version < (since := max(c.SINCE.get(kind, ()) for kind in kinds)):
        with pytest.raises(dnn.NotSupportedError, match=f"cuDNN {dotted(since)} has it"):
            graph.engines(described)
    else:
        pytest.skip("this library is not known to have an engine for it")


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_values(name):
    if not has_engine(name):
        pytest.skip("this library is not known to have an engine for it")
    make(name).check()
