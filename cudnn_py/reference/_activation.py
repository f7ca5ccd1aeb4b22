"""Activation functions."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, XGrads, erfc, float64


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _value_and_slope(x: Array, mode: str | None, coefficient: float | None) -> tuple[Array, Array]:
    k = (0.01 if mode == "leaky_relu" else 1.0) if coefficient is None else coefficient
    if mode is None:
        return x, np.ones_like(x)
    if mode == "relu":
        return np.maximum(x, 0), float64(x > 0)
    if mode == "leaky_relu":
        return np.where(x > 0, x, k * x), np.where(x > 0, 1, k)
    if mode == "elu":
        below = np.minimum(x, 0)
        return np.where(x > 0, x, k * np.expm1(below)), np.where(x > 0, 1, k * np.exp(below))
    if mode == "gelu":
        gate = erfc(-x / math.sqrt(2)) / 2
        return x * gate, gate + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    if mode == "gelu_tanh":
        tanh = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        inner_slope = math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * x**2)
        return x * (1 + tanh) / 2, (1 + tanh + x * (1 - tanh**2) * inner_slope) / 2
    if mode == "silu":
        return x * _sigmoid(x), _sigmoid(x) * (1 + x * _sigmoid(-x))
    if mode == "sigmoid":
        return _sigmoid(x), _sigmoid(x) * _sigmoid(-x)
    if mode == "tanh":
        return np.tanh(x), 1 - np.tanh(x) ** 2
    if mode == "softplus":
        return np.logaddexp(0, k * x) / k, _sigmoid(k * x)
    raise ValueError(f"mode is {mode!r}, which is no activation")


def activation(x: ArrayLike, mode: str | None = "relu", coefficient: float | None = None) -> Array:
    """The arguments are those of `Activation`. A mode of None changes nothing."""
    return _value_and_slope(float64(x), mode, coefficient)[0]


def activation_backward(
    dy: ArrayLike, x: ArrayLike, mode: str | None = "relu", coefficient: float | None = None
) -> XGrads:
    """The gradient of `activation`."""
    return XGrads(float64(dy) * _value_and_slope(float64(x), mode, coefficient)[1])
