"""The public names as an index for people, and as a list for a test."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from griffe import Class, ExprSubscript

from docgen import operations, signatures
from docgen.surface import UNNAMED, Entry, Section

_INDEX = """# API

<!-- Written by tools/gen_docs.py from the docstrings. Edit those. -->

These are all the public names, in `cudnn_py` unless they say otherwise. Anything else may change in any release.
`Owner` is not imported by name, but its members are public.

On the built site, each name links to a page with its arguments, types, methods and examples. In Python,
`help(dnn.BatchNorm)` shows the same text. The examples follow `import numpy as np` and `import cudnn_py as dnn`."""
_LIST = """# The public names and signatures, written by tools/gen_docs.py.
# Programs depend on each line: removing or changing one breaks them, and adding one is a lasting promise.
"""


def _first_sentence(doc: str) -> str:
    paragraph = " ".join(doc.partition("\n\n")[0].split())
    match = re.match(r"(?:`[^`]*`|[^`])*?(?<!\.)\.(?= |$)", paragraph)
    return match[0] if match else paragraph


def index(sections: Sequence[Section]) -> str:
    blocks = [_INDEX]
    for section in sections:
        prefix = f"{section.module}." if section.doc else ""
        blocks += [f"## {section.title}", section.doc and f"`{section.module}`: {_first_sentence(section.doc)}"]
        blocks.append("\n".join(f"- `{prefix}{each.name}`: {_first_sentence(each.doc)}" for each in section.entries))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _nested(label: str, kind: Class) -> Iterator[tuple[str, Class]]:
    yield label, kind
    for part in signatures.fields(kind):
        for inner in signatures.named_tuples(part.annotation):
            yield from _nested(f"{label}.{part.name}", inner)


def returned(entry: Entry) -> Iterator[tuple[str, Class]]:
    """The named tuples in a function's result, under labels such as "items" and "result.disk"."""
    returns = entry.source.returns if entry.source.is_function else None
    for kind in signatures.named_tuples(returns):
        yield from _nested("items" if isinstance(returns, ExprSubscript) else "result", kind)


def _gives(name: str, label: str, kind: Class) -> list[str]:
    return [f"{name} gives {label} ({', '.join(items)})"] if (items := signatures.items(kind)) else []


def _lines(prefix: str, entry: Entry) -> Iterator[str]:
    name = f"{prefix}.{entry.name}"
    yield name if entry.parameters is None else name + signatures.spell(entry.parameters)
    yield from (f"{name} extends {base}" for base in entry.bases)
    for parameter in entry.parameters or ():
        yield from (f"{name} takes {parameter.name}={text}" for text in signatures.choices(parameter.annotation))
    yield from (line for label, kind in returned(entry) for line in _gives(name, label, kind))
    if entry.is_operation:  # its call stands for all its typed methods
        yield f"{name}.__call__{signatures.spell(operations.inputs(entry.source))}"
        for label, kind in operations.results(entry.source).items():
            yield from (*_gives(f"{name}.__call__", label, kind), f"{name}.__call__ gives {label} as {kind.name}")
    for member in entry.members:
        yield from () if entry.is_operation and member.name in operations.METHODS else _lines(name, member)


def names(sections: Sequence[Section]) -> str:
    """One promise a line. Classes that are not imported by name stand under `(unnamed)`."""
    lines = []
    for section in sections:
        lines += [section.module] if section.doc else []
        for entry in section.entries:
            lines += _lines("(unnamed)" if entry.name in UNNAMED else section.module, entry)
    return _LIST + "\n".join(sorted(lines)) + "\n"


def undocumented(sections: Sequence[Section]) -> list[str]:
    """A plain attribute needs no docstring, since it reads back an argument or its class describes it."""
    found = []
    for section in sections:
        for entry in section.entries:
            found += [] if entry.doc else [f"{section.module}.{entry.name}"]
            members = (each for each in entry.members if each.source.is_function or "property" in each.source.labels)
            found += [f"{section.module}.{entry.name}.{member.name}" for member in members if not member.doc]
    return found
