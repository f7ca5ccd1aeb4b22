"""Softmax and log-softmax."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, XGrads, float64


def softmax(x: ArrayLike, *, axis: int = -1, log: bool = False) -> Array:
    """A slice that holds NaN or +inf, or nothing but -inf, becomes NaN."""
    values = np.atleast_1d(float64(x))
    with np.errstate(all="ignore"):
        centred = values - values.max(axis, keepdims=True, initial=-np.inf)
        powers = np.exp(centred)
        total = powers.sum(axis, keepdims=True)
        return float64(centred - np.log(total) if log else powers / total).reshape(np.shape(x))


def softmax_backward(dy: ArrayLike, x: ArrayLike, *, axis: int = -1, log: bool = False) -> XGrads:
    """The gradient of `softmax`."""
    given, shares = np.atleast_1d(float64(dy), softmax(x, axis=axis))
    if not log:
        given = given * shares
    return XGrads(float64(given - shares * given.sum(axis, keepdims=True)).reshape(np.shape(x)))
