"""A call as the three arguments that every custom operation starts with: a text, the tensors, and the host's integers.

The text is JSON. It has the operation's name, its options that are not the defaults, and each given input's form.
A saved `torch.export` program holds it, so later releases must go on reading it.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base import plain_form
from cudnn_py.ops.base.operation import Operation
from cudnn_py.torch.call import Call, Values, call_for

TENSOR, NUMBER, LIST, TABLE = FORMS = "tensor", "number", "list", "table"
TENSOR_TYPES = (torch.Tensor, torch.fx.Proxy)


def form_of(name: str, value: Any) -> str:
    if isinstance(value, TENSOR_TYPES):
        return TENSOR
    if isinstance(value, (tuple, list)):
        return TABLE if len(value) and isinstance(value[0], (tuple, list)) else LIST
    if isinstance(value, (int, torch.SymInt)):
        return NUMBER
    raise NotSupportedError(
        f"{name} is a {type(value).__name__}, but torch.compile, torch.func, modes, tensor subclasses and "
        "second derivatives take only tensors, integers and lists of integers"
    )


@functools.lru_cache(maxsize=1024)
def describe(op: Operation, forms: tuple[tuple[str, str], ...], warn_only: bool, is_padded: bool) -> str:
    flags = {"warn_only": True} if warn_only else {}
    flags |= {} if is_padded else {"is_padded": False}
    return json.dumps({**plain_form.to_plain(op), "inputs": dict(forms), **flags})


def flatten(forms: Iterable[str], values: Values) -> tuple[list[Any], list[Any]]:
    """Sort the values into tensors and integers. A list starts with its length, and a table with its number of rows."""
    tensors, integers = [], []
    for form, value in zip(forms, values, strict=True):
        if form == TENSOR:
            tensors.append(value)
        elif form == NUMBER:
            integers.append(value - 2**64 if value >= 2**63 else value)  # a seed is unsigned
        else:
            integers += [len(value)] if form == TABLE else []
            for row in value if form == TABLE else [value]:
                integers += [len(row), *row]
    return tensors, integers


def encode(call: Call, values: Values) -> tuple[str, list[Any], list[Any]]:
    forms = tuple(map(form_of, call.names, values))
    text = describe(call.op, tuple(zip(call.names, forms, strict=True)), call.warn_only, call.is_padded)
    return text, *flatten(forms, values)


def decode(text: str, tensors: Sequence[Any], integers: Sequence[Any]) -> tuple[Call, Values]:
    call, forms = _read(text)
    if not integers:
        return call, tensors
    arrays, numbers = iter(tensors), iter(integers)
    values = [next(arrays) if form == TENSOR else _take(numbers, FORMS.index(form) - 1) for form in forms]
    if "seed" in call.names and isinstance(values[place := call.names.index("seed")], int):
        values[place] %= 2**64
    return call, values


def _take(numbers: Iterator[Any], depth: int) -> Any:
    return tuple([_take(numbers, depth - 1) for _ in range(next(numbers))]) if depth else next(numbers)


@functools.lru_cache(maxsize=1024)
def _read(text: str) -> tuple[Call, tuple[str, ...]]:
    parts = json.loads(text)
    inputs = tuple((name, form == TENSOR) for name, form in parts["inputs"].items())
    call = call_for(plain_form.from_plain(parts), inputs, parts.get("warn_only", False), parts.get("is_padded", True))
    return call, tuple(parts["inputs"].values())
