"""The public names are the ones that were promised, and the reference describes them."""

import dataclasses
import inspect
import re

import griffe
import pytest

import cudnn_py as dnn
from cudnn_py.runtime.owner import Owner
from docgen import operations, render
from tests.helpers import ROOT

REGENERATE = "run `python tools/gen_docs.py`"


@pytest.fixture(scope="module")
def entries(sections):
    return {entry.name: entry for section in sections if section.module == "cudnn_py" for entry in section.entries}


def test_no_public_name_changes_unnoticed(sections):
    promised, found = (ROOT / "tests/public_names.txt").read_text("utf-8"), render.names(sections)
    lost, new = (sorted({*a.splitlines()} - {*b.splitlines()}) for a, b in [(promised, found), (found, promised)])
    assert not lost, (
        "Removing or changing these lines of tests/public_names.txt breaks the programs that use them. Restore them. "
        f"If you only added an optional parameter, or mean the break and have put it in CHANGELOG.md, {REGENERATE}:\n"
        + "\n".join(lost)
    )
    assert not new, (
        f"These would become lasting promises. Make them private or, if users need them, {REGENERATE}:\n"
        + "\n".join(new)
    )


def test_every_public_name_has_a_docstring(sections):
    assert not render.undocumented(sections)


def test_the_index_is_current(sections):
    is_current = (ROOT / "docs/reference/api.md").read_text("utf-8") == render.index(sections)
    assert is_current, f"docs/reference/api.md is out of date; {REGENERATE}"


def test_reading_the_source_misses_nothing_that_python_sees(entries):
    exported = {name: getattr(dnn, name) for name in dnn.__all__ if not inspect.ismodule(getattr(dnn, name))}
    for name, thing in (exported | {"Owner": Owner}).items():
        if (parameters := entries[name].parameters) is not None:
            shared = entries["Operation"].parameters if entries[name].is_operation else []
            assert set(inspect.signature(thing).parameters) == {each.name for each in parameters + shared}, name
        if isinstance(thing, type):
            family = [entries[base.__name__] for base in thing.__mro__ if base.__name__ in entries]
            listed = {member.name for kin in family for member in kin.members}
            if dataclasses.is_dataclass(thing):
                listed |= {field.name for field in dataclasses.fields(thing)}
            assert {each for each in dir(thing) if each[0] != "_"} - {*dir(Exception), *dir(tuple)} <= listed, name


def test_an_owners_attributes_are_annotated(entries):
    """griffe sees only the annotations of what an owner assigns through `_set`."""
    assigned = {}
    for entry in (entry for entry in entries.values() if "Owner" in entry.bases):
        calls = "".join(re.findall(r"self\._set\(.*", entry.source.source))
        assigned[entry.name] = set(re.findall(r"(?:_set\(|, )([a-z]\w*)=", calls))
        assert assigned[entry.name] <= {member.name for member in entry.members}, entry.name
    assert "shape" in assigned["TensorDescriptor"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("x, *, out=None, saved=None, stream=None", "must have the same parameters"),
        ("a, *, out=None, saved=None, stream=None, handle=None", "must take the inputs"),
    ],
)
def test_a_method_unlike_the_one_that_is_listed_is_refused(entries, parameters, message):
    softmax = entries["Softmax"].source
    code = f"from {softmax.module.path} import Softmax\nclass Odd(Softmax):\n  def forward(self, {parameters}): ..."
    with (
        griffe.temporary_visited_module(code, modules_collection=softmax.modules_collection) as module,
        pytest.raises(ValueError, match=message),
    ):
        operations.shared_parameters([softmax, module["Odd"]], "forward")
