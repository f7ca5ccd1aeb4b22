"""The rules for pointwise nodes and reductions."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cudnn_py import reference
from cudnn_py.graph.evaluation.operands import Array, Box, Operands, positions
from cudnn_py.graph.structure import Node

# The modes that `reference.elementwise` lacks.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add_square": lambda x, y: x + y * y,
    "atan2": np.arctan2,
    "binary_select": lambda x, y, mask: np.where(mask, x, y),
    "cmp_eq": np.equal,
    "cmp_ge": np.greater_equal,
    "cmp_gt": np.greater,
    "cmp_le": np.less_equal,
    "cmp_lt": np.less,
    "cmp_neq": np.not_equal,
    "cos": np.cos,
    "floor_mod": np.mod,
    "identity": np.positive,
    "logical_and": np.logical_and,
    "logical_not": np.logical_not,
    "logical_or": np.logical_or,
    "mod": np.fmod,
    "sin": np.sin,
    "tan": np.tan,
}
_REDUCTIONS = {"add": "sum", "avg": "mean", "mul": "prod", "mul_no_zeros": "prod", "amax": "abs_max"}


def pointwise(operands: Operands, key: str, box: Box) -> Array:
    node = operands.node
    if node.mode == "gen_index":
        return positions(box, node.option("axis"))
    values = [operands.read(name, box) for name in operands.reads]
    if node.mode.endswith(("_fwd", "_bwd")):
        value, slope = _activation(node, values[-1])
        return value() if node.mode.endswith("_fwd") else values[0] * slope()
    if node.mode in _FUNCTIONS:
        return np.asarray(_FUNCTIONS[node.mode](*values))
    result = reference.elementwise(*values, mode=node.mode)
    return np.trunc(result) if node.option("math_prec") == "CUDNN_DATA_INT32" else result


def kinks(node: Node) -> tuple[float, float]:
    """Give the bounds of a ReLU's rising part."""
    return node.option("lower_clip", 0), node.option("upper_clip", np.inf)


def _activation(node: Node, x: Array) -> tuple[Callable[[], Array], Callable[[], Array]]:
    """Make the functions that give the activation's value and its slope."""
    name = node.mode[:-4]
    if name == "relu":
        (lower, upper), leak = kinks(node), node.option("slope", 0)
        below = leak * np.minimum(x - lower, 0) if leak else 0
        return lambda: np.clip(x, lower, upper) + below, lambda: np.where(
            x > lower, (x < upper) | (upper == np.inf), leak
        )
    if name == "swish":
        scaled = node.option("beta") * x
        return lambda: x * reference.activation(scaled, "sigmoid"), lambda: _slope(scaled, "silu", None)
    mode, coefficient = name.replace("approx_", ""), node.option("alpha", node.option("beta"))
    return lambda: reference.activation(x, mode, coefficient), lambda: _slope(x, mode, coefficient)


def _slope(x: Array, mode: str, coefficient: float | None) -> Array:
    return reference.activation_backward(1, x, mode, coefficient).x


def reduction(operands: Operands, key: str, box: Box) -> Array:
    """Each result takes consecutive elements of x, as the heads that share a key do in attention's backward."""
    mode, full, shape = operands.node.mode, operands.specs["x"].shape, operands.specs["y"].shape
    counts = [size // own for size, own in zip(full, shape, strict=True)]
    pairs = [*zip(box, counts, strict=True)]
    x = operands.read("x", tuple(range(part.start * count, part.stop * count) for part, count in pairs))
    x = x.reshape([size for part, count in pairs for size in (len(part), count)])
    x = np.where(x == 0, 1, x) if mode == "mul_no_zeros" else x
    return reference.reduce(x, mode=_REDUCTIONS.get(mode, mode), axes=range(1, x.ndim, 2))
