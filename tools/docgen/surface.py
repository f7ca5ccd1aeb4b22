"""Everything that users may rely on, as a tree of entries.

griffe reads it from the source text and imports nothing, so neither cuDNN nor PyTorch nor JAX is needed.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import griffe
from griffe import Class, Function, Parameter

from docgen import operations, signatures

ROOT = Path(__file__).resolve().parents[2]
UNNAMED = {"Owner": "runtime.owner.Owner"}
"""Bases that users meet but never import. Their members are public."""
TUPLES, FUNCTIONS = "Results of operations", "Functions"
_MODULES = ("torch", "jax", "reference", "loader", "raw")
_FIRST = ("Operation", "Plan", "OutputPlan", "ForwardPlan", "BackwardPlan", "Run", "Owner", "CudnnError")
"""These open their sections."""
_NOT_CONSTRUCTED = {
    *("DeviceDescription", "Engine", "GraphPlan", "GraphTensor", "Library"),
    *("Plan", "OutputPlan", "ForwardPlan", "BackwardPlan", "Run", "Owner"),
}
_SECTIONS = {
    "Operations": ("ops",),
    TUPLES: (),
    "Plans and runs": ("_core", "ops.base.plans"),
    "Arrays": ("arrays",),
    "Graphs": ("graph",),
    "Descriptors and handles": ("descriptors", "runtime"),
    "Errors": ("errors",),
    FUNCTIONS: (),
}


@dataclass
class Entry:
    source: Any
    """griffe's class, function or attribute."""
    parameters: list[Parameter] | None = None
    """None for what users do not call."""
    bases: Sequence[str] = ()
    members: list[Entry] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.source.name)

    @property
    def doc(self) -> str:
        return self.source.docstring.value if self.source.docstring else ""

    @property
    def is_operation(self) -> bool:
        return "Operation" in self.bases


@dataclass
class Section:
    title: str
    entries: list[Entry]
    module: str = "cudnn_py"
    doc: str = ""


def _member(source: Any) -> Entry:
    return Entry(source, signatures.parameters(source) if isinstance(source, Function) else None)


def _class(kind: Class, listed: Sequence[Class]) -> Entry:
    """With the members of its private bases, but not those of the bases that have entries of their own."""
    public = [base for base in kind.mro() if base in listed]
    shared = [each for base in public for each in (base, *base.mro())]
    own = [each for each in (*kind.mro()[::-1], kind) if each not in shared]
    bases = [base.name for base in public if not any(base in other.mro() for other in public)]
    bases += [str(base) for each in own for base in each.bases if hasattr(builtins, str(base))]
    entry = Entry(kind, bases=["tuple"] if signatures.is_named_tuple(kind) else bases)
    members = {name: _member(member) for each in own for name, member in each.members.items()}
    fields = list({part.name: part for each in own for part in signatures.fields(each)}.values())

    if kind.name == "Operation" or entry.is_operation:
        entry.parameters = [signatures.by_keyword(option, option.default) for option in fields]
        names = [*operations.METHODS, *(name for name in members if name not in {each.name for each in fields})]
        members = {name: members[name] for name in names}
    elif signatures.is_named_tuple(kind):
        entry.parameters = fields
    elif kind.name not in _NOT_CONSTRUCTED and (constructor := members.get("__init__") or members.get("__new__")):
        entry.parameters = constructor.parameters
    if kind.name == "Operation":
        kinds = [each for each in listed if kind in each.mro()]
        for name in operations.METHODS:
            members[name].parameters = operations.shared_parameters(kinds, name)
    inherited = {name for base in shared for name in base.members}
    entry.members = [
        member
        for name, member in members.items()
        if name == "__call__" or (not name.startswith("_") and (member.doc or name not in inherited))
    ]
    return entry


def _exported(module: Any) -> Iterator[Any]:
    return (module[name].final_target for name in sorted(module.exports, key=str.lower) if name not in _MODULES)


def _title(source: Any) -> str:
    if source.is_function or signatures.is_named_tuple(source):
        return FUNCTIONS if source.is_function else TUPLES
    titles = {f"cudnn_py.{prefix}.": title for title, group in _SECTIONS.items() for prefix in group}
    return titles[max(filter(source.path.startswith, titles), key=len)]


def sections(package: Any = None) -> list[Section]:
    """The entries by subject, and then by submodule. The package is this checkout's, unless it is given."""
    package = package or griffe.load("cudnn_py", search_paths=[ROOT], allow_inspection=False, try_relative_path=False)
    top = [*(package[path] for path in UNNAMED.values()), *_exported(package)]
    top.sort(key=lambda each: _FIRST.index(each.name) if each.name in _FIRST else len(_FIRST))
    listed = [each for each in top if each.is_class]

    def entry(source: Any) -> Entry:
        return _class(source, listed) if source.is_class else _member(source)

    found = [Section(title, [entry(each) for each in top if _title(each) == title]) for title in _SECTIONS]
    for module in (package[name] for name in _MODULES):
        # The names in `raw` are cuDNN's, and the records in bindings/api/ hold them.
        entries = [] if module.name == "raw" else [entry(each) for each in _exported(module)]
        found.append(Section(module.path, entries, module.path, module.docstring.value))
    return found
