"""Every name that docs/guides/migration.md gives for cudnn_py or for the C API exists. A GPU test runs its examples."""

import inspect
import re

import pytest

import cudnn_ctypes
import cudnn_py as dnn
from tests.helpers import ROOT

PAGE = ROOT / "docs/guides/migration.md"
TEXT = PAGE.read_text("utf-8")


def spans(text):
    return re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))


def our_calls():
    """Each as a path and its arguments. `g` is a graph, and `.name` belongs to the class that was named before it."""
    owner = None
    for span in spans(TEXT):
        if found := re.fullmatch(r"((?:dnn|g)?)\.([\w.]+)(?:\((.*)\))?", span):
            start, path, arguments = found.groups("")
            owner = path if start == "dnn" else owner
            yield {"dnn": path, "g": f"Graph.{path}", "": f"{owner}.{path}"}[start], arguments


def member(owner, name):
    """An attribute of instances is known by its annotation."""
    return None if name in inspect.get_annotations(owner) and not hasattr(owner, name) else getattr(owner, name)


def test_our_names_and_their_keywords_exist():
    calls = set(our_calls())
    assert len(calls) > 100
    for path, arguments in calls:
        if path.startswith("raw."):  # checked below, without loading cuDNN
            continue
        found = dnn
        for name in path.split("."):
            found = member(found, name)
        if keywords := set(re.findall(r"(\w+)=", arguments)):
            assert keywords <= set(inspect.signature(found).parameters), f"{path}({arguments})"


def test_attentions_keywords_exist():
    op = dnn.ScaledDotProductAttention
    keywords = {word for span in spans(TEXT.partition("### Attention")[2]) for word in re.findall(r"^(\w+)=", span)}
    assert keywords and keywords <= {*inspect.signature(op).parameters, *op._Inputs._fields}


@pytest.mark.parametrize("pattern", [r"(?<!\bcudnn\.)\bcudnn[A-Z]\w+", r"\bCUDNN_\w+"], ids=["functions", "constants"])
def test_the_c_names_exist(pattern):
    names = set(re.findall(pattern, TEXT))
    assert names and not {
        name for name in names if name not in cudnn_ctypes.PROTOTYPES and not hasattr(cudnn_ctypes, name)
    }
