"""What a maintainer must do by hand about the differences between two versions, and in which files."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bindgen import diff
from bindgen.diff import Difference
from bindgen.report import code
from bindgen.usage import Usage


class _Rule(NamedTuple):
    enum: str | None  # None for functions
    prefix: str
    noun: str
    task: str


_RULES = [
    _Rule(
        "cudnnDataType_t",
        "",
        "data type",
        "If NumPy or ml_dtypes has the type, add it to `cudnn_py/arrays/dtypes.py`.",
    ),
    _Rule(
        "cudnnBackendDescriptorType_t",
        "CUDNN_BACKEND_OPERATION_",
        "node kind",
        "If it has an engine, give `Graph` a method in `cudnn_py/graph/nodes/`, and a NumPy form in "
        "`cudnn_py/graph/evaluation/evaluator.py`. If not, give the reason in `tests/graph/test_kinds.py`.",
    ),
    _Rule(
        "cudnnPointwiseMode_t",
        "",
        "pointwise mode",
        "Add its operands to `cudnn_py/graph/nodes/pointwise.py`, and its NumPy form to "
        "`cudnn_py/graph/evaluation/pointwise.py` and `tests/graph/oracles.py`.",
    ),
    _Rule("cudnnReduceTensorOp_t", "", "reduction mode", "Add it to `cudnn_py/graph/nodes/reduction.py`."),
    _Rule(
        "cudnnBackendNumericalNote_t",
        "",
        "numerical note",
        "If it means less accuracy or determinism, filter on it in `cudnn_py/graph/compile/search.py`.",
    ),
    _Rule(
        "cudnnBackendBehaviorNote_t",
        "",
        "behavior note",
        "If such an engine needs more from its caller, filter on it in `cudnn_py/graph/compile/search.py`.",
    ),
    _Rule("cudnnBackendAttributeType_t", "", "attribute type", "Add it to `cudnn_py/graph/backend/attributes.py`."),
    _Rule("cudnnStatus_t", "", "status", "If its category gives the wrong class, add it to `cudnn_py/errors.py`."),
    _Rule(
        None,
        "",
        "function",
        "Wildcards in `bindings/overlay.toml` take every pointer of a getter or setter for a host pointer. If one "
        "points to the GPU, list it under `[device]`.",
    ),
]


def for_breaks(differences: Iterable[Difference], usage: Usage) -> Iterator[str]:
    for entry in differences:
        if entry.breaks:
            files = [file for file in usage.files(entry.name, entry.enum) if file.startswith("cudnn_py/")]
            if entry.kind in (diff.FUNCTION, diff.STRUCT):  # every C call passes through there
                files = [*dict.fromkeys(["cudnn_py/_foreign.py", *files])]
            where = f" in {code(files)}" if files else ""
            yield (
                f"**ABI break** in {entry.kind} `{entry.name}`: {entry.detail or entry.event}. The newest declaration "
                f"serves every 9.x. If that can give a wrong result, check the version{where}. "
                f'Then add `{entry.name} = ["{entry.change}"]` under `[accepted_breaks]` in `bindings/overlay.toml`.'
            )


def for_additions(differences: list[Difference]) -> Iterator[str]:
    for enum, prefix, noun, task in _RULES:
        wanted = (diff.ADDED, diff.MEMBER if enum else diff.FUNCTION, enum)
        names = [entry.name for entry in differences if (entry.event, entry.kind, entry.enum) == wanted]
        if names := [name for name in names if name.startswith(prefix)]:
            yield f"**New {noun}:** {code(names)}. {task}"
