"""Arithmetic on elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, erfc, float64


class ElementwiseGrads(NamedTuple):
    a: Array
    b: Array | None


# Each mode's value, and then its derivative by each operand.
_MODES: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (np.add, lambda a, b: 1, lambda a, b: 1),
    "sub": (np.subtract, lambda a, b: 1, lambda a, b: -1),
    "mul": (np.multiply, lambda a, b: b, lambda a, b: a),
    "div": (np.divide, lambda a, b: 1 / b, lambda a, b: -a / b**2),
    "min": (np.minimum, lambda a, b: (a < b) + (a == b) / 2, lambda a, b: (b < a) + (a == b) / 2),
    "max": (np.maximum, lambda a, b: (a > b) + (a == b) / 2, lambda a, b: (b > a) + (a == b) / 2),
    "pow": (
        np.power,
        lambda a, b: np.where(b == 0, 0, b * a ** (b - 1)),
        lambda a, b: np.where((a == 0) & (b >= 0), 0, a**b * np.log(a)),
    ),
    "neg": (np.negative, lambda a: -1),
    "abs": (np.abs, np.sign),
    "sqrt": (np.sqrt, lambda a: 0.5 / np.sqrt(a)),
    "rsqrt": (lambda a: 1 / np.sqrt(a), lambda a: -0.5 / np.sqrt(a) ** 3),
    "reciprocal": (np.reciprocal, lambda a: -(a**-2.0)),
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "erf": (lambda a: 1 - erfc(a), lambda a: 2 / math.sqrt(math.pi) * np.exp(-a * a)),
    "floor": (np.floor, lambda a: 0),
    "ceil": (np.ceil, lambda a: 0),
}


def elementwise(a: ArrayLike, b: ArrayLike | None = None, *, mode: str = "add") -> Array:
    """The arguments are those of `Elementwise`."""
    with np.errstate(all="ignore"):
        return float64(_MODES[mode][0](*(float64(x) for x in (a, b) if x is not None)))


def elementwise_backward(
    dy: ArrayLike, a: ArrayLike, b: ArrayLike | None = None, *, mode: str = "add"
) -> ElementwiseGrads:
    """The gradients of `elementwise`."""
    operands = [float64(x) for x in (a, b) if x is not None]
    grads = []
    for operand, derivative in zip(operands, _MODES[mode][1:], strict=True):
        with np.errstate(all="ignore"):
            terms = float64(dy) * derivative(*operands)
        sizes = (1,) * (terms.ndim - operand.ndim) + operand.shape
        grads.append(terms.sum(tuple(axis for axis, size in enumerate(sizes) if size == 1)).reshape(operand.shape))
    return ElementwiseGrads(grads[0], None if b is None else grads[1])
