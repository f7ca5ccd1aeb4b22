"""The package as its users see it, in griffe's objects, for mkdocstrings to render.

Each name stands where it is imported from, private bases are merged into their classes, and aliases are written out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import griffe
from griffe import Class, Expr, ExprAttribute, ExprName, ExprSubscript, Function, Module, Parameter

from docgen import operations, render, signatures
from docgen.signatures import Annotation
from docgen.surface import UNNAMED, Entry, Section

TERMS = {
    "Array": "An array on the GPU: a `DeviceArray`, or one from PyTorch, JAX, CuPy or any library that exports DLPack "
    "or `__cuda_array_interface__`. `register_array_type` admits other classes.",
    "A": "The `Array` whose class the results take. Give a `torch.Tensor` there, and the results are `torch.Tensor`s.",
    "Arrays": "One of the operation's named tuples of arrays, or a plain tuple or list in its place.",
    "SpecLike": "A `TensorSpec`, or an array that stands for its shape, type and strides.",
    "Integers": "A sequence of integers on the host or, where the operation says so, an `Array` of them.",
    "Needs": 'A sequence or a set of the names of the gradients to compute, such as `("x",)`.',
    "Tensor": "A pair of a `TensorDescriptor` and the array that it describes.",
    "Filter": "A pair of a `FilterDescriptor` and the array that it describes.",
    "Sequences": "A pair of a descriptor and the array that it describes. The descriptor is an `RNNDataDescriptor` for "
    "`RNNDescriptor`, and a `SeqDataDescriptor` for `AttentionDescriptor`.",
}
"""The aliases that signatures keep by name, and what each means."""
_SHOWN_AS: dict[str, list[str | ExprName]] = {
    "A | Any": [ExprName("A", "types"), " | None"],
    "Handle | Launcher": [ExprName("Handle", "cudnn_py")],
    "BlankDropout": [ExprName("DropoutDescriptor", "cudnn_py")],
}
"""Annotations that are spelled for the type checker's sake, or for the package's own calls."""
_LABELS = {
    "result": "The result",
    "items": "Each item",
    "output": "as the output",
    "saved": "from `forward`, for `backward`",
    "grads": "from `backward`",
}


@dataclass(eq=False)
class _Flat(Expr):
    """An annotation as a list of text and linked names."""

    parts: Sequence[str | ExprName]

    def iterate(self, *, flat: bool = True) -> Iterator[str | Expr]:
        yield from self.parts


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _tuple_note(label: str, kind: Class) -> str:
    """Describe a result that has no page of its own."""
    subject = _LABELS.get(label) or f"Its `{label.rpartition('.')[2]}`"
    doc = kind.docstring.value if kind.docstring else ""
    return f"{subject} is a named tuple of {_codes(signatures.items(kind))}. {doc}"


def _docstring(doc: str, *notes: str) -> griffe.Docstring:
    fenced = re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", doc, flags=re.MULTILINE)
    return griffe.Docstring("\n\n".join([fenced, *notes]))


class View:
    """`package` has the sections' entries, each under its public path."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._homes = {entry.source.path: section.module for section in sections for entry in section.entries}
        [operation] = (each for section in sections for each in section.entries if each.name == "Operation")
        self._shared_options = operation.parameters or []
        self.package = Module("cudnn_py", modules_collection=griffe.ModulesCollection())
        for section in sections:
            module = self.package
            if section.doc:
                module = Module(section.module.rpartition(".")[2], docstring=_docstring(section.doc))
                self.package.set_member(module.name, module)
            for entry in section.entries:
                module.set_member(entry.name, self._class(entry) if entry.source.is_class else self._function(entry))

    def _parts(self, annotation: Annotation) -> Iterator[str | ExprName]:
        found = signatures.target(annotation)
        if str(annotation) in _SHOWN_AS:
            yield from _SHOWN_AS[str(annotation)]
        elif found is not None and found.path in self._homes:
            yield ExprName(found.name, self._homes[found.path])
        elif found is not None and found.is_attribute:
            is_term = found.name in TERMS and not found.path.startswith("cudnn_py.reference.")
            yield from [ExprName(found.name, "types")] if is_term else self._parts(signatures.meaning(found))
        elif isinstance(annotation, ExprSubscript) and str(annotation.left) == "Literal":
            yield f"Literal[{', '.join(signatures.choices(annotation))}]"
        elif isinstance(annotation, Expr) and not isinstance(annotation, ExprName | ExprAttribute):
            yield from (piece for part in annotation for piece in self._parts(part))
        else:
            yield str(annotation)

    def _type(self, annotation: Annotation) -> Expr | None:
        return _Flat(list(self._parts(annotation))) if annotation else None

    def _parameters(self, given: Iterable[Parameter], unsaid: str = "None") -> griffe.Parameters:
        """`unsaid` is shown as the default of `Unpack`'s keywords."""
        found = griffe.Parameters()
        for each in signatures.unpacked(given, unsaid):
            annotation, default = self._type(each.annotation), signatures.default(each)
            found.add(Parameter(each.name, annotation=annotation, kind=each.kind, default=default))
        return found

    def _function(self, entry: Entry, unsaid: str = "...") -> Function:
        notes = [_tuple_note(label, kind) for label, kind in render.returned(entry) if kind.path not in self._homes]
        return Function(
            entry.name,
            parameters=self._parameters(entry.parameters or (), unsaid),
            returns=self._type(entry.source.returns),
            docstring=_docstring(entry.doc, *notes),
        )

    def _notes(self, entry: Entry) -> Iterator[str]:
        if entry.is_operation:
            yield "It gives these named tuples:"
            yield "\n".join(
                f"- `{kind.name}`, {_LABELS[label]}: {_codes(signatures.items(kind)) or 'no items'}."
                for label, kind in operations.results(entry.source).items()
            )
            yield (
                f"`Operation` explains the options {_codes(each.name for each in self._shared_options)}, and the "
                "arguments that the methods of all operations take. It also has `Operation.plan`, "
                "`Operation.plan_forward` and `Operation.is_supported`."
            )
        elif entry.bases == ["tuple"]:
            yield "This is a named tuple. It holds `TensorSpec`s when it comes from an `infer` method."
        elif entry.bases:
            yield f"It extends {' and '.join(f'`{base}`' for base in entry.bases)}."
        if entry.name in UNNAMED:
            yield "It is a base that cannot be imported by name, but its members are public."

    def _class(self, entry: Entry) -> Class:
        doc = _docstring(entry.doc, *self._notes(entry))
        kind, attributes = Class(entry.name, docstring=doc), []
        if entry.parameters is not None:
            options = [*entry.parameters, *(self._shared_options if entry.is_operation else ())]
            kind.set_member("__init__", Function("__init__", parameters=self._parameters(options)))
        arguments = {each.name for each in entry.parameters or ()}
        for member in sorted(entry.members, key=lambda each: each.name) if entry.name == "Graph" else entry.members:
            if member.source.is_function:
                method = self._function(member, "None" if entry.is_operation else "...")
                method.labels = member.source.labels & {"classmethod", "staticmethod"}
                kind.set_member(member.name, method)
            elif member.doc or entry.bases != ["tuple"]:  # a tuple's signature has its items
                text = member.doc or ("Reads back the argument." if member.name in arguments else "")
                annotation = self._type(member.source.annotation)
                attributes.append(griffe.DocstringAttribute(member.name, annotation=annotation, description=text))
        doc.parsed.extend([griffe.DocstringSectionAttributes(attributes)] if attributes else [])
        return kind
