"""Matrix products with a bias and an activation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference import _activation
from cudnn_py.reference._common import Array, float64


class MatmulGrads(NamedTuple):
    a: Array
    b: Array
    bias: Array | None


class LinearGrads(NamedTuple):
    x: Array
    weight: Array
    bias: Array | None


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: str | None = None,
    a_descale: ArrayLike | None = None,
    b_descale: ArrayLike | None = None,
    out_scale: ArrayLike | None = None,
) -> Array:
    """`activation(a @ b + bias)`. The descales multiply `a` and `b`, and `out_scale` the result."""
    total = float64(_scaled(a, a_descale) @ _scaled(b, b_descale) + (0 if bias is None else float64(bias)))
    return _scaled(total if activation is None else _activation.activation(total, activation), out_scale)


def matmul_backward(
    dy: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: str | None = None,
    a_descale: ArrayLike | None = None,
    b_descale: ArrayLike | None = None,
) -> MatmulGrads:
    """The gradients of `matmul`. Those of `a` and `b` are with respect to their descaled values."""
    dy, a, b = float64(dy), _scaled(a, a_descale), _scaled(b, b_descale)
    if activation is not None:
        dy = _activation.activation_backward(dy, matmul(a, b, bias), activation).x
    # A vector is a row on the left and a column on the right, and the product has lost that axis.
    right, given = (b[:, None], dy[..., None]) if b.ndim == 1 else (b, dy)
    left, given = (a[None], given[..., None, :]) if a.ndim == 1 else (a, given)
    return MatmulGrads(
        _sum_to(given @ right.swapaxes(-1, -2), left.shape).reshape(a.shape),
        _sum_to(left.swapaxes(-1, -2) @ given, right.shape).reshape(b.shape),
        None if bias is None else _sum_to(dy, np.shape(bias)),
    )


def linear(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: str | None = None,
    x_descale: ArrayLike | None = None,
    weight_descale: ArrayLike | None = None,
    out_scale: ArrayLike | None = None,
) -> Array:
    """`activation(x @ weight.T + bias)`. The descales multiply `x` and `weight`, and `out_scale` the result."""
    b = _scaled(weight, weight_descale).T
    return matmul(x, b, bias, activation=activation, a_descale=x_descale, out_scale=out_scale)


def linear_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: str | None = None,
    x_descale: ArrayLike | None = None,
    weight_descale: ArrayLike | None = None,
) -> LinearGrads:
    """The gradients of `linear`. Those of `x` and `weight` are with respect to their descaled values."""
    grads = matmul_backward(dy, x, _scaled(weight, weight_descale).T, bias, activation=activation, a_descale=x_descale)
    return LinearGrads(grads.a, grads.b.T, grads.bias)


def _scaled(values: ArrayLike, scale: ArrayLike | None) -> Array:
    """A scale with one element may have any number of axes."""
    if scale is None:
        return float64(values)
    factor = float64(scale)
    return float64(float64(values) * (factor.item() if factor.size == 1 else factor))


def _sum_to(values: Array, shape: tuple[int, ...]) -> Array:
    """The gradient of broadcasting an array of `shape`."""
    full = (1,) * (values.ndim - len(shape)) + shape
    return float64(values.sum(tuple(axis for axis, size in enumerate(full) if size == 1))).reshape(shape)
