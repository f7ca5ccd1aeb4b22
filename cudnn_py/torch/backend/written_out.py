"""Finding RMS norm where a model spells it out, as in `weight * (x * rsqrt(x.pow(2).mean(-1, True) + eps))`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from cudnn_py.torch.backend.nodes import constant, has_shape, name_of, value_of, written_by


class Found(NamedTuple):
    x: fx.Node
    scale: fx.Node | None
    eps: float
    nodes: list[fx.Node]


def rms_norms(root: fx.Node) -> Iterator[Found]:
    """Yield the ways to see a `sqrt` or `rsqrt` as part of an RMS norm, with the most nodes first.

    The model may convert x to float32 first, and convert back before or after it multiplies by a weight.
    """
    statistic = _statistic(root)
    if statistic is None or len(root.users) != 1:
        return
    wide, eps, steps = statistic
    sources = [(wide, steps)]
    if _is_cast(wide) and value_of(wide).dtype == torch.float32:
        sources.insert(0, (wide.args[0], [wide, *steps]))
    [normalized] = root.users
    operands = _operands(normalized, "mul" if name_of(root) == "rsqrt" else "div")
    orders = (operands, operands[::-1]) if name_of(root) == "rsqrt" else (operands,)
    for x, steps in sources:
        if (wide, root) not in orders and (x, root) not in orders:
            continue
        for scale, more in reversed([*_endings(normalized, value_of(x))]):
            if value_of(more[-1]).dtype == value_of(x).dtype:
                yield Found(x, scale, eps, [*steps, *more])


def _operands(node: Any, name: str) -> tuple[Any, ...]:
    return tuple(node.args) if name_of(node) == name and not node.kwargs and not written_by(node) else ()


def _is_cast(node: Any) -> bool:
    """Tell whether it changes at most the type, from one float to another."""
    if name_of(node) != "cast" or "memory_format" in node.kwargs:
        return False
    new, old = value_of(node), value_of(node.args[0])
    if new is None or old is None:
        return False
    return bool(new.device == old.device and new.is_floating_point() and old.is_floating_point())


def _statistic(root: fx.Node) -> tuple[Any, float, list[fx.Node]] | None:
    """For the root of `mean(x ** 2) + eps` over the last axis, give x, eps and the nodes."""
    total: Any = root.args[0] if root.args else None
    terms = sorted(_operands(total, "add"), key=lambda term: name_of(term) != "mean")
    if len(terms) != 2 or name_of(mean := terms[0]) != "mean" or value_of(terms[1]) is not None:
        return None
    given = dict(zip(("input", "dim", "keepdim"), mean.args, strict=False)) | dict(mean.kwargs)
    square = given.get("input")
    x = _squared(square)
    if value_of(x) is None or given.keys() != {"input", "dim", "keepdim"} or given["keepdim"] is not True:
        return None
    last = value_of(x).dim() - 1
    if constant(given["dim"]) not in (-1, last, (-1,), (last,)):
        return None
    return x, constant(terms[1]), [square, mean, total, root]


def _squared(node: Any) -> Any:
    if len(operands := _operands(node, "mul")) == 2 and operands[0] is operands[1]:
        return operands[0]
    if len(operands := _operands(node, "pow")) == 2 and operands[1] == 2:
        return operands[0]
    return next(iter(_operands(node, "square")), None)


def _endings(normalized: fx.Node, x: Any) -> Iterator[tuple[Any, list[fx.Node]]]:
    """Yield the scale, if any, and the nodes from `normalized` on, after each step that the norm could take over."""
    scale, steps = None, [normalized]
    while value_of(last := steps[-1]) is not None:
        yield scale, steps
        if len(last.users) != 1:
            return
        [user] = last.users
        others = [operand for operand in _operands(user, "mul") if operand is not last]
        if scale is None and len(others) == 1 and _is_scale(value_of(others[0]), x):
            scale = others[0]
        elif not (_is_cast(user) and user.args[0] is last and value_of(user).dtype in (x.dtype, torch.float32)):
            return
        steps = [*steps, user]


def _is_scale(value: Any, x: Any) -> bool:
    return value is not None and value.dtype in (x.dtype, torch.float32) and has_shape(value, x.shape[-1:])
