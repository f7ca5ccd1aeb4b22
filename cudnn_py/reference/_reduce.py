"""Reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._common import Array, XGrads, float64

Axes = int | Sequence[int] | None

_OF_ROWS: dict[str, Callable[[Array], Any]] = {
    "sum": lambda rows: rows.sum(-1),
    "mean": lambda rows: rows.sum(-1) / rows.shape[-1],
    "prod": lambda rows: rows.prod(-1),
    "min": lambda rows: rows.min(-1),
    "max": lambda rows: rows.max(-1),
    "abs_max": lambda rows: abs(rows).max(-1),
    "norm1": lambda rows: abs(rows).sum(-1),
    "norm2": lambda rows: np.sqrt((rows * rows).sum(-1)),
}


def _as_rows(x: Array, axes: Axes) -> tuple[Array, list[int], list[int]]:
    """A row for each result, with the kept axes and the reduced ones."""
    reduced = list(range(x.ndim)) if axes is None else sorted(int(axis) % x.ndim for axis in np.ravel(axes))
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    sizes = [math.prod(x.shape[axis] for axis in part) for part in (kept, reduced)]
    return x.transpose(kept + reduced).reshape(sizes), kept, reduced


def reduce(x: ArrayLike, *, mode: str = "sum", axes: Axes = None, keepdims: bool = False) -> Array:
    """The arguments are those of `Reduce`."""
    x = float64(x)
    rows, kept, _ = _as_rows(x, axes)
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape) if keepdims or axis in kept]
    with np.errstate(invalid="ignore"):
        return float64(_OF_ROWS[mode](rows)).reshape(shape)


def reduce_backward(
    dy: ArrayLike, x: ArrayLike, *, mode: str = "sum", axes: Axes = None, keepdims: bool = False
) -> XGrads:
    """The gradient of `reduce`."""
    x = float64(x)
    if not x.size:
        return XGrads(x)
    rows, kept, reduced = _as_rows(x, axes)
    y = _OF_ROWS[mode](rows)[:, None]
    if mode in ("sum", "mean"):
        slopes = np.ones_like(rows) / (rows.shape[1] if mode == "mean" else 1)
    elif mode == "prod":
        before, after = (np.cumprod(np.c_[np.ones(len(rows)), side[:, :-1]], 1) for side in (rows, rows[:, ::-1]))
        slopes = float64(before * after[:, ::-1])
    elif mode == "norm1":
        slopes = np.sign(rows)
    elif mode == "norm2":
        slopes = rows / np.where(y == 0, 1, y)
    else:
        hits = (abs(rows) if mode == "abs_max" else rows) == y
        slopes = hits / hits.sum(1, keepdims=True) * (np.sign(rows) if mode == "abs_max" else 1)
    dx = (float64(dy).reshape(-1, 1) * slopes).reshape([x.shape[axis] for axis in kept + reduced])
    return XGrads(float64(dx.transpose(np.argsort(kept + reduced))))
