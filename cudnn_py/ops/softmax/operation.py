"""`Softmax`: its options, its checks and its choice of route."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from cudnn_py import _checks
from cudnn_py._core.copies.copying import MAX_SPAN
from cudnn_py.arrays.dtypes import FLOAT64, require_float
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.ops.base.contract import NothingSaved, OnlyX, Route, Specs
from cudnn_py.ops.base.signatures import UnarySavingNothing
from cudnn_py.ops.base.traits import Split, Traits, along
from cudnn_py.ops.common.layouts import like
from cudnn_py.ops.softmax.route import Slices, SoftmaxRoute

# The channel kernels are slow on a long axis, and its sum is safer from drift as a row.
_FEW_CHANNELS, _MOST_CHANNELS = 256, 4096
_LONGEST_FLOAT32_SUM = 2**20


@dataclass(frozen=True, kw_only=True)
class Softmax(UnarySavingNothing):
    """Softmax: `op(x)` is `exp(x) / sum(exp(x))` along `axis`, or with `log=True` its logarithm.

    `x` has any shape, and the output has its order of axes in memory. The largest value is subtracted first, so
    nothing overflows, and -inf gets a share of 0. As in PyTorch, a slice that holds NaN or +inf, or nothing but
    -inf, becomes NaN. Backward needs `y`.

    >>> op, x = dnn.Softmax(), dnn.asarray(np.log([1, 3]), "float32")
    >>> y, saved = op.forward(x)
    >>> print(y.numpy().round(2))
    [0.25 0.75]
    >>> grads = op.backward(dnn.asarray([1, 0], "float32"), x, y=y, saved=saved)
    >>> print(grads.x.numpy().round(2))
    [ 0.19 -0.19]
    """

    axis: int = -1
    log: bool = False

    _route_names: ClassVar[tuple[str, ...]] = ("rows", "channels", "float64")

    def _check_options(self) -> dict[str, object]:
        return {"axis": _checks.integer("axis", self.axis, -_checks.INT_MAX), "log": _checks.flag("log", self.log)}

    def _specs(self, inputs: OnlyX, for_backward: bool) -> Specs:
        x = inputs.x
        require_float("x", x.dtype)
        rank = max(x.ndim, 1)
        if not -rank <= self.axis < rank:
            raise BadParamError(f"axis is {self.axis}, but for x {x.shape} it must be from {-rank} to {rank - 1}")
        return Specs(like(x), NothingSaved(), OnlyX(like(x)))

    @property
    def _traits(self) -> Traits:
        return Traits(needs_outputs=("y",), substitutes={"x": "y"}, splits=self._splits)

    def _splits(self, inputs: OnlyX) -> list[Split]:
        rank = inputs.x.ndim
        return along(["x"], (axis for axis in range(rank) if axis != self.axis % rank))

    def _routes(self, inputs: OnlyX) -> Sequence[Route]:
        x = inputs.x
        slices = Slices.of(x, self.axis)
        if x.size and slices.length > MAX_SPAN:
            raise NotSupportedError(
                f"x has {slices.length:,} elements along axis {self.axis}, but the limit is {MAX_SPAN:,}"
            )
        if x.dtype != FLOAT64 and slices.length > _LONGEST_FLOAT32_SUM:
            return [SoftmaxRoute("float64", slices, self.log, FLOAT64)]
        rows = SoftmaxRoute("rows", slices, self.log, x.dtype)
        if slices.inner == 1 or slices.length > _MOST_CHANNELS:
            return [rows]
        channels = SoftmaxRoute("channels", slices, self.log, x.dtype, by_channel=True)
        return [channels, rows] if slices.length <= _FEW_CHANNELS else [rows, channels]
