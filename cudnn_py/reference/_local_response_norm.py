"""Local response normalization."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, XGrads, float64


def _window_sums(x: Array, before: int, after: int) -> Array:
    """For each channel, the sum from `before` channels earlier to `after` channels later."""
    sums = x.copy()
    for shift in range(1, min(before + 1, x.shape[1])):
        sums[:, shift:] += x[:, :-shift]
    for shift in range(1, min(after + 1, x.shape[1])):
        sums[:, :-shift] += x[:, shift:]
    return sums


def _base(x: Array, size: int, alpha: float, k: float) -> Array:
    return k + alpha / size * _window_sums(np.square(x), size // 2, (size - 1) // 2)


def local_response_norm(x: ArrayLike, *, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Array:
    """Normalize (N, C, ...) across channels. An even window has one more channel before its centre than after."""
    x = float64(x)
    return x / _base(x, size, alpha, k) ** beta


def local_response_norm_backward(
    dy: ArrayLike, x: ArrayLike, *, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> XGrads:
    """The gradient of `local_response_norm`."""
    x = float64(x)
    base = _base(x, size, alpha, k)
    direct = float64(dy) / base**beta
    # The windows that hold a channel are centred in the mirror image of its own.
    through_bases = _window_sums(direct * x / base, (size - 1) // 2, size // 2)
    return XGrads(direct - 2 * alpha * beta / size * x * through_bases)
