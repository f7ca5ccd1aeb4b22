"""An operation as data that JSON can hold, for the programs that frameworks trace."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import cudnn_py
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.operation import Operation


def require_public(kind: type) -> None:
    """A subclass could not be found again by its name."""
    if not issubclass(kind, Operation) or getattr(cudnn_py, kind.__name__, None) is not kind:
        raise TypeError(f"apply: op must be one of cudnn_py's operations, not {kind.__name__}")


def to_plain(op: Operation) -> dict[str, Any]:
    """Give its name, and its options that are not the defaults."""
    options = {f.name: value for f in dataclasses.fields(op) if (value := getattr(op, f.name)) != f.default}
    return {"operation": type(op).__name__, "options": options}


def from_plain(parts: Mapping[str, Any]) -> Operation:
    kind = getattr(cudnn_py, parts["operation"], None)
    if not (isinstance(kind, type) and issubclass(kind, Operation)):
        raise BadParamError(f"the program calls {parts['operation']}, which cudnn_py {cudnn_py.__version__} lacks")
    return kind(**parts["options"])
