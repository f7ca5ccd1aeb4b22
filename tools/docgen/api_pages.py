"""The site's pages for the public names: one for each class, and one for each group of functions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import griffe

from docgen.surface import FUNCTIONS, ROOT, Section
from docgen.view import TERMS

_RAW = """## Functions

The arguments are passed by position, and NVIDIA's cuDNN API reference says what each means. A `Pointer` is a handle,
a descriptor, a `DeviceArray`, an address or a `ctypes` object. The enums, structures and constants are in the package
`cudnn_ctypes`, under their C names."""
_TYPES = """# Types in signatures

The names below describe arguments, and are not imported. Two kinds of argument are typed `object`, since they come
from many libraries:

- A `dtype` is a NumPy, ml_dtypes or PyTorch dtype, or its name, such as `"bfloat16"`.
- A `stream` is a CUDA stream's address, or a stream from cuda.core, PyTorch, CuPy or Numba.

Where a signature shows the default `...`, the text below it gives the default."""


def _page(title: str, *blocks: str, boost: float = 1) -> str:
    head = f"---\ntitle: {title}\nsearch:\n  boost: {boost}\n---"
    return "\n\n".join([head, *blocks, "[All public names](../api.md)"]) + "\n"


def _rendered(path: str, level: int = 1) -> str:
    return f"::: {path}\n    options:\n      heading_level: {level}"


def _raw_functions() -> str:
    stub = ROOT / "bindings/cudnn_ctypes/signatures.pyi"
    lines = []
    for function in griffe.visit("signatures", stub, stub.read_text("utf-8")).functions.values():
        arguments = ", ".join(f"{each.name}: {each.annotation}" for each in function.parameters).replace("enums.", "")
        lines.append(f"- **{function.name}**`({arguments})` {function.docstring.value if function.docstring else ''}")
    return "\n".join(lines)


def pages(sections: Sequence[Section]) -> Iterator[tuple[str, str]]:
    """The name and the Markdown of each."""
    terms = (f"## {name} {{ #types.{name} }}\n\n{text}" for name, text in TERMS.items())
    yield "types", _page("Types in signatures", _TYPES, *terms)
    for section in sections:
        if section.doc:
            rest = [_RAW, _raw_functions()] if section.module == "cudnn_py.raw" else []
            heading = f"{_rendered(section.module)}\n      heading: {section.module}"
            yield section.module.rpartition(".")[2], _page(section.module, heading, *rest)
        elif section.title == FUNCTIONS:
            functions = (_rendered(f"cudnn_py.{entry.name}", 2) for entry in section.entries)
            yield "functions", _page(FUNCTIONS, f"# {FUNCTIONS}", *functions)
        else:
            for entry in section.entries:
                # A search for `BatchNorm` should find it before `BatchNormSaved` and `BatchNormDescriptor`.
                boost = 0.3 if entry.bases in (["tuple"], ["Owner"]) else 1
                yield entry.name, _page(entry.name, _rendered(f"cudnn_py.{entry.name}"), boost=boost)


def identifiers(sections: Sequence[Section]) -> dict[str, str]:
    """Where each spelling of a public name in inline code links to."""
    paths = [section.module for section in sections if section.doc]
    for section in sections:
        for entry in section.entries:
            paths.append(path := f"{section.module}.{entry.name}")
            paths += [f"{path}.{member.name}" for member in entry.members if member.source.is_function]
    found = {path: path for path in paths} | {path.replace("cudnn_py.", "dnn."): path for path in paths}
    # A bare `torch.softmax` or `jax` is the other library's.
    own = (path for path in paths if path.split(".")[1] not in ("torch", "jax"))
    return found | {path.removeprefix("cudnn_py."): path for path in own}
