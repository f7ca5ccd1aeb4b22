"""Layer, RMS, instance and group normalization.

Each backward function gives all gradients, as if a parameter that is None were there with its neutral value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, float64

Parameter: TypeAlias = ArrayLike | None
_Pair: TypeAlias = tuple[ArrayLike, ArrayLike | None]
Shape: TypeAlias = int | Sequence[int] | None


class NormResult(NamedTuple):
    """The output, and the statistics that normalized it. The mean of RMS norm is 0."""

    y: Array
    mean: Array
    inv_std: Array


class NormGrads(NamedTuple):
    x: Array
    scale: Array
    bias: Array


class AddNormResult(NamedTuple):
    y: Array
    total: Array
    mean: Array
    inv_std: Array


class AddNormGrads(NamedTuple):
    x: Array
    residual: Array
    scale: Array
    bias: Array


class _Problem(NamedTuple):
    """`x` falls into `rows` of consecutive elements. The parameters are repeated along the axes in `shared`."""

    x: Array
    scale: Parameter
    bias: Parameter
    rows: tuple[int, ...]
    shared: tuple[int, ...]
    eps: float
    centred: bool = True

    def as_rows(self, array: Array) -> Array:
        return array.reshape(*self.rows, -1 if array.size else 0)

    def spread(self, parameter: Parameter, neutral: float) -> Array:
        return float64(neutral) if parameter is None else np.expand_dims(float64(parameter), self.shared)

    def normalized(self) -> tuple[Array, Array, Array]:
        """The rows, and their means and 1 / sqrt(variance + eps). Those of an empty row are 0."""
        x = self.as_rows(self.x)
        if not x.size:
            return x, np.zeros((*self.rows, 1)), np.zeros((*self.rows, 1))
        mean = _mean(x) if self.centred else np.zeros((*self.rows, 1))
        inv_std = 1 / np.sqrt(_mean((x - mean) ** 2) + self.eps)
        return (x - mean) * inv_std, mean, inv_std

    def forward(self) -> NormResult:
        unit, mean, inv_std = self.normalized()
        y = unit.reshape(self.x.shape) * self.spread(self.scale, 1) + self.spread(self.bias, 0)
        return NormResult(y, mean[..., 0], inv_std[..., 0])

    def backward(self, dy: Array) -> NormGrads:
        unit, _, inv_std = self.normalized()
        inner = self.as_rows(dy * self.spread(self.scale, 1))
        if inner.size:  # the statistics depend on x too
            inner = inner - unit * _mean(inner * unit) - (_mean(inner) if self.centred else 0)
        dx, unit = (inner * inv_std).reshape(dy.shape), unit.reshape(dy.shape)
        return NormGrads(dx, (dy * unit).sum(self.shared), dy.sum(self.shared))


def _mean(rows: Array) -> Array:
    return float64(rows.mean(-1, keepdims=True))


def _trailing(x: ArrayLike, scale: Parameter, bias: Parameter, shape: Shape, eps: float) -> _Problem:
    x = float64(x)
    given = [np.ndim(parameter) for parameter in (scale, bias) if parameter is not None]
    first = x.ndim - (max(given, default=1) if shape is None else np.size(shape))
    return _Problem(x, scale, bias, x.shape[:first], tuple(range(first)), eps)


def _rms(x: ArrayLike, scale: Parameter, bias: Parameter, shape: Shape, eps: float | None) -> _Problem:
    if eps is None:
        eps = float(np.finfo(np.float64).eps if np.asarray(x).dtype == np.float64 else np.finfo(np.float32).eps)
    return _trailing(x, scale, bias, shape, eps)._replace(centred=False)


def _grouped(x: ArrayLike, scale: Parameter, bias: Parameter, groups: int, eps: float) -> _Problem:
    x = float64(x)
    return _Problem(x, scale, bias, (len(x), groups), (0, *range(2, x.ndim)), eps)


def _adaptive(x: ArrayLike, scale: Parameter, bias: Parameter, eps: float) -> _Problem:
    x = float64(x)
    scale, bias = (None if own is None else float64(own).reshape(len(x), x.shape[-1]) for own in (scale, bias))
    return _Problem(x, scale, bias, x.shape[:-1], tuple(range(1, x.ndim - 1)), eps)


def _sum(x: ArrayLike, residual: ArrayLike) -> Array:
    """Rounded to the type of a float `x`, as `total` is when it is stored."""
    total, dtype = float64(x) + float64(residual), np.asarray(x).dtype
    return total if dtype.kind in "biu" else np.asarray(total.astype(dtype))


def _with_total(result: NormResult, total: Array) -> AddNormResult:
    return AddNormResult(result.y, float64(total), result.mean, result.inv_std)


def _through_total(grads: NormGrads, dtotal: Parameter) -> AddNormGrads:
    dx = grads.x if dtotal is None else grads.x + float64(dtotal)
    return AddNormGrads(dx, dx, grads.scale, grads.bias)


def layer_norm(
    x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, normalized_shape: Shape = None, eps: float = 1e-5
) -> NormResult:
    """Over the last axes: as many as `normalized_shape` has, or else the parameters, or else one."""
    return _trailing(x, scale, bias, normalized_shape, eps).forward()


def layer_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    scale: Parameter = None,
    bias: Parameter = None,
    *,
    normalized_shape: Shape = None,
    eps: float = 1e-5,
) -> NormGrads:
    """The gradients of `layer_norm`."""
    return _trailing(x, scale, bias, normalized_shape, eps).backward(float64(dy))


def rms_norm(
    x: ArrayLike,
    scale: Parameter = None,
    bias: Parameter = None,
    *,
    normalized_shape: Shape = None,
    eps: float | None = None,
) -> NormResult:
    """Like `layer_norm`, but about 0. `eps` defaults to float64's machine epsilon for float64 `x`, else float32's."""
    return _rms(x, scale, bias, normalized_shape, eps).forward()


def rms_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    scale: Parameter = None,
    bias: Parameter = None,
    *,
    normalized_shape: Shape = None,
    eps: float | None = None,
) -> NormGrads:
    """The gradients of `rms_norm`."""
    return _rms(x, scale, bias, normalized_shape, eps).backward(float64(dy))


def add_layer_norm(
    x: ArrayLike, residual: ArrayLike, scale: Parameter = None, bias: Parameter = None, **options: Any
) -> AddNormResult:
    """`layer_norm` of `x + residual`, with its options. That total is rounded to the type of `x` first."""
    return _with_total(layer_norm(total := _sum(x, residual), scale, bias, **options), total)


def add_layer_norm_backward(
    dy: _Pair, x: ArrayLike, residual: ArrayLike, scale: Parameter = None, bias: Parameter = None, **options: Any
) -> AddNormGrads:
    """The gradients of `add_layer_norm`. `dy` has those of `y` and of `total`, of which the second may be None."""
    return _through_total(layer_norm_backward(dy[0], _sum(x, residual), scale, bias, **options), dy[1])


def add_rms_norm(
    x: ArrayLike, residual: ArrayLike, scale: Parameter = None, bias: Parameter = None, **options: Any
) -> AddNormResult:
    """Like `add_layer_norm`, but with `rms_norm`."""
    return _with_total(rms_norm(total := _sum(x, residual), scale, bias, **options), total)


def add_rms_norm_backward(
    dy: _Pair, x: ArrayLike, residual: ArrayLike, scale: Parameter = None, bias: Parameter = None, **options: Any
) -> AddNormGrads:
    """The gradients of `add_rms_norm`."""
    return _through_total(rms_norm_backward(dy[0], _sum(x, residual), scale, bias, **options), dy[1])


def adaptive_layer_norm(
    x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, eps: float = 1e-5
) -> NormResult:
    """Over the last axis of (N, ..., D), with parameters for each of the N samples."""
    return _adaptive(x, scale, bias, eps).forward()


def adaptive_layer_norm_backward(
    dy: ArrayLike, x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, eps: float = 1e-5
) -> NormGrads:
    """The gradients of `adaptive_layer_norm`."""
    dx, *sums = _adaptive(x, scale, bias, eps).backward(float64(dy))
    pairs = zip(sums, (scale, bias), strict=True)
    return NormGrads(dx, *(total if own is None else total.reshape(np.shape(own)) for total, own in pairs))


def group_norm(
    x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, num_groups: int, eps: float = 1e-5
) -> NormResult:
    """Over each group of channels of each sample of (N, C, ...)."""
    return _grouped(x, scale, bias, num_groups, eps).forward()


def group_norm_backward(
    dy: ArrayLike, x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, num_groups: int, eps: float = 1e-5
) -> NormGrads:
    """The gradients of `group_norm`."""
    return _grouped(x, scale, bias, num_groups, eps).backward(float64(dy))


def instance_norm(x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, eps: float = 1e-5) -> NormResult:
    """Group norm with a group for each channel."""
    return group_norm(x, scale, bias, num_groups=np.shape(x)[1], eps=eps)


def instance_norm_backward(
    dy: ArrayLike, x: ArrayLike, scale: Parameter = None, bias: Parameter = None, *, eps: float = 1e-5
) -> NormGrads:
    """The gradients of `instance_norm`."""
    return group_norm_backward(dy, x, scale, bias, num_groups=np.shape(x)[1], eps=eps)
