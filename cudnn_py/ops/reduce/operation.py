"""`Reduce`: its options, its checks and its route."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cudnn_py import _checks
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import require_float
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.contract import NothingSaved, OnlyX, Route, Specs
from cudnn_py.ops.base.signatures import UnarySavingNothing
from cudnn_py.ops.base.traits import Split, Traits
from cudnn_py.ops.common import reductions
from cudnn_py.ops.common.layouts import like, memory_order
from cudnn_py.ops.reduce import gradients


@dataclass(frozen=True, kw_only=True)
class Reduce(UnarySavingNothing):
    """A reduction over `axes`, which is one axis, several, or None for all: `op(x)`.

    `mode` is "sum", "mean", "prod", "min", "max", "abs_max", "norm1" or "norm2". `keepdims` leaves the reduced
    axes in place, with size 1. Elements that tie for a minimum or maximum share its gradient evenly.

    >>> x = dnn.asarray([[1, 2, 3], [4, 5, 6]], "float32")
    >>> dnn.Reduce(mode="sum", axes=1)(x).numpy().tolist()
    [6.0, 15.0]
    """

    mode: reductions.Mode = "sum"
    axes: int | Sequence[int] | None = None
    keepdims: bool = False

    _route_names: ClassVar[tuple[str, ...]] = ("fixed_function",)

    def _check_options(self) -> dict[str, object]:
        axes = [self.axes] if isinstance(self.axes, numbers.Number) else self.axes
        return {
            "mode": _checks.choice("mode", self.mode, reductions.MODES),
            "axes": None if axes is None else _checks.integers("axes", axes, -_checks.INT_MAX),
            "keepdims": _checks.flag("keepdims", self.keepdims),
        }

    def _reduced(self, x: TensorSpec) -> frozenset[int]:
        if not isinstance(self.axes, tuple):
            return frozenset(range(x.ndim))
        if not all(-x.ndim <= axis < x.ndim for axis in self.axes):
            raise BadParamError(f"axes is {self.axes}, but x {x.shape} has {x.ndim} axes")
        axes = frozenset(axis % x.ndim for axis in self.axes)
        if len(axes) < len(self.axes):
            raise BadParamError(f"axes is {self.axes}, which names an axis of x {x.shape} twice")
        return axes

    def _specs(self, inputs: OnlyX, for_backward: bool) -> Specs:
        x = inputs.x
        require_float("x", x.dtype)
        reduced = self._reduced(x)
        if self.mode in ("min", "max", "abs_max") and any(x.shape[axis] == 0 for axis in reduced):
            raise BadParamError(f"x has shape {x.shape}, but {self.mode!r} of no elements is undefined")
        y = packed([1 if axis in reduced else size for axis, size in enumerate(x.shape)], x.dtype, memory_order(x))
        if not self.keepdims:
            kept = [axis for axis in range(x.ndim) if axis not in reduced]
            y = TensorSpec([y.shape[axis] for axis in kept], x.dtype, [y.strides[axis] for axis in kept])
        return Specs(y, NothingSaved(), OnlyX(like(x)))

    @property
    def _traits(self) -> Traits:
        return Traits(splits=self._splits)

    def _splits(self, inputs: OnlyX) -> list[Split]:
        kept = sorted(set(range(inputs.x.ndim)) - self._reduced(inputs.x))
        return [Split({"x": axis}, axis if self.keepdims else place) for place, axis in enumerate(kept)]

    def _routes(self, inputs: OnlyX) -> Sequence[Route]:
        return [_Tiled(self.mode, () if self.keepdims else tuple(sorted(self._reduced(inputs.x))))]


@dataclass(frozen=True)
class _Tiled(Route):
    mode: str
    dropped: tuple[int, ...]
    name = "fixed_function"

    def _with_all_axes(self, region: Region) -> Region:
        for axis in self.dropped:
            region = region.unsqueeze(axis)
        return region

    def forward(self, recorder: Recorder, inputs: OnlyX, output: Region, saved: Any) -> None:
        reductions.reduce(recorder, self.mode, inputs.x, self._with_all_axes(output), wide=True)

    def backward(self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Any, saved: Any, grads: OnlyX) -> None:
        if inputs.x.size:
            gradients.record(recorder, self.mode, inputs.x, self._with_all_axes(dy), grads.x)
