"""Everything that users may rely on, as a tree of entries."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cudnn_py
from cudnn_py import BackwardPlan, CudnnError, ForwardPlan, Operation, OutputPlan, Plan, Run
from cudnn_py.runtime.owner import Owner
from docgen import operations, source
from docgen.source import Parameter

UNNAMED: tuple[type, ...] = (Owner,)
"""Bases that users meet but never import. Their members are public."""
TUPLES = "Results of operations"
_FIRST: tuple[type, ...] = (Operation, Plan, OutputPlan, ForwardPlan, BackwardPlan, Run, Owner, CudnnError)
"""These open their sections."""
_NOT_CONSTRUCTED = {
    *("DeviceDescription", "Engine", "GraphPlan", "GraphTensor"),
    *("Plan", "OutputPlan", "ForwardPlan", "BackwardPlan", "Run", "Owner"),
}
_SECTIONS = {
    "Operations": ("ops",),
    TUPLES: (),
    "Plans and runs": ("_core", "ops.base.plans"),
    "Arrays": ("arrays",),
    "Graphs": ("graph",),
    "Descriptors and handles": ("descriptors", "runtime.owner", "runtime.handle"),
    "Caches, logging and support": ("ops.caches", "graph.cache", "runtime"),
    "Errors": ("errors",),
}


@dataclass
class Entry:
    name: str
    doc: str = ""
    signature: str = ""
    """Empty for what users do not call."""
    choices: dict[str, list[str]] = field(default_factory=dict)
    """The strings that each parameter takes."""
    tuples: dict[str, Sequence[str]] = field(default_factory=dict)
    """The fields of the named tuples that it gives."""
    tuple_names: dict[str, str] = field(default_factory=dict)
    """The classes of those that have entries of their own."""
    bases: Sequence[str] = ()
    attributes: list[str] = field(default_factory=list)
    """Those without a docstring of their own, which read back an argument or are described by the class's."""
    members: list[Entry] = field(default_factory=list)

    def take(self, parameters: Sequence[tuple[Parameter, Mapping[str, Any]]]) -> None:
        self.signature = f"({', '.join(source.spell(*each) for each in parameters)})"
        self.choices = {p.name: found for p, scope in parameters if (found := source.choices(p.annotation, scope))}


def _tuples(label: str, kind: Any) -> Iterator[tuple[str, Sequence[str]]]:
    yield label, kind._fields
    scope = source.namespace(kind.__module__)
    for part, _ in source.fields(_node(kind)):
        for inner in filter(source.is_named_tuple, source.mentioned(part.annotation, scope)):
            yield from _tuples(f"{label}.{part.name}", inner)


def _function(node: ast.FunctionDef, module: str) -> Entry:
    entry, scope = Entry(node.name, ast.get_docstring(node) or ""), source.namespace(module)
    decorators = {ast.unparse(decorator).rpartition(".")[2] for decorator in node.decorator_list}
    if not decorators & {"property", "cached_property"}:
        is_bound = node.col_offset > 0 and "staticmethod" not in decorators
        entry.take([(each, scope) for each in source.parameters(node, is_bound)])
    for kind in filter(source.is_named_tuple, source.mentioned(node.returns, scope)):
        entry.tuples.update(_tuples("items" if isinstance(node.returns, ast.Subscript) else "result", kind))
    return entry


def _node(kind: type) -> ast.ClassDef:
    node = source.definition(kind.__module__, kind.__name__)
    assert isinstance(node, ast.ClassDef)
    return node


def _call(kind: type) -> Entry:
    """An operation's inputs and results, which stand for those of all its typed methods."""
    results = operations.results(kind)
    return Entry(
        "__call__",
        signature=operations.inputs(kind),
        tuples={label: result._fields for label, result in results.items() if result._fields},
        tuple_names={label: result.__name__ for label, result in results.items()},
    )


def _class(kind: type, listed: Sequence[type]) -> Entry:
    """With the members of its private bases, but not those of the bases that have entries of their own."""
    bases = [base for base in kind.__mro__[1:] if base in listed or base.__module__ == "builtins"][:-1]
    bases = [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]
    own = [each for each in kind.__mro__[-2::-1] if not any(each in base.__mro__ for base in bases)]
    entry = Entry(kind.__name__, ast.get_docstring(_node(kind)) or "", bases=[base.__name__ for base in bases])
    members: dict[str, Entry] = {}
    options: dict[str, tuple[Parameter, Mapping[str, Any]]] = {}
    attributes: list[str] = []
    for each in (each for each in own if each.__module__.startswith("cudnn_py.")):
        node = _node(each)
        for parameter, doc in source.fields(node):
            options[parameter.name] = parameter, source.namespace(each.__module__)
            members |= {parameter.name: Entry(parameter.name, inspect.cleandoc(doc))} if doc else {}
        attributes += [*options, *source.assigned(node)]
        members |= {
            part.name: _function(part, each.__module__) for part in node.body if isinstance(part, ast.FunctionDef)
        }

    if issubclass(kind, Operation):
        entry.take([(Parameter("*"), {}), *options.values()])
        attributes = [name for name in attributes if name not in options]
        if kind is Operation:
            kinds = [each for each in listed if Operation in each.__mro__[1:]]
            for name in operations.METHODS:
                members[name].signature = operations.shared_signature(kinds, name)
        else:
            members = {"__call__": _call(kind)} | {k: v for k, v in members.items() if k not in operations.METHODS}
    elif kind.__name__ not in _NOT_CONSTRUCTED:
        if constructor := members.get("__init__") or members.get("__new__"):
            entry.signature, entry.choices = constructor.signature, constructor.choices
        elif dataclasses.is_dataclass(kind) or source.is_named_tuple(kind):
            entry.take(list(options.values()))
    inherited = {name for base in bases if base in listed for name in _names(_class(base, listed))}
    entry.attributes = [name for name in dict.fromkeys(attributes) if name not in members and name not in inherited]
    entry.members = [
        member
        for name, member in members.items()
        if name == "__call__" or (not name.startswith("_") and (member.doc or name not in inherited))
    ]
    return entry


def _names(entry: Entry) -> list[str]:
    return [*entry.attributes, *(member.name for member in entry.members)]


def _section(module: str) -> str:
    prefixes = {f"cudnn_py.{prefix}.": title for title, group in _SECTIONS.items() for prefix in group}
    return prefixes[max((prefix for prefix in prefixes if f"{module}.".startswith(prefix)), key=len)]


def _defined(module: str, name: str) -> Entry:
    node = source.definition(module, name)
    assert isinstance(node, ast.FunctionDef)
    return _function(node, module)


def sections() -> dict[str, list[Entry]]:
    """The entries by subject. The title of a submodule's section is that module's name."""
    exported = [getattr(cudnn_py, name) for name in sorted(cudnn_py.__all__, key=str.lower)]
    classes = [*UNNAMED, *filter(inspect.isclass, exported)]
    found: dict[str, list[Entry]] = {title: [] for title in _SECTIONS}
    for kind in sorted(classes, key=lambda kind: _FIRST.index(kind) if kind in _FIRST else len(_FIRST)):
        found[TUPLES if source.is_named_tuple(kind) else _section(kind.__module__)].append(_class(kind, classes))
    for function in filter(inspect.isfunction, exported):
        found[_section(function.__module__)].append(_defined(function.__module__, function.__name__))
    for module in (
        "cudnn_py.torch",
        "cudnn_py.jax",
        *(module.__name__ for module in filter(inspect.ismodule, exported)),
    ):
        # The names in `raw` are cuDNN's, and the records in bindings/api/ hold them.
        found[module] = [] if module == "cudnn_py.raw" else [_defined(*each) for each in source.exports(module)]
    return found
