"""`LocalResponseNorm`: its options, its checks and its choice of route."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import require_float
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.contract import NothingSaved, OnlyX, Route, Specs
from cudnn_py.ops.base.signatures import UnarySavingNothing
from cudnn_py.ops.base.traits import Traits, by_batch
from cudnn_py.ops.common.layouts import channel_order
from cudnn_py.ops.local_response_norm.graph import GraphRoute
from cudnn_py.ops.local_response_norm.unfused import Unfused


@dataclass(frozen=True, kw_only=True)
class LocalResponseNorm(UnarySavingNothing):
    """Local response normalization, as in PyTorch: `op(x)` is `x / (k + alpha * mean(x ** 2)) ** beta`.

    `x` is (N, C, ...), and the output has its channels first or last as `x` does. The mean is over a window of
    `size` channels, which is padded with zeros. An even window has one more channel before its centre than after.

    >>> x = dnn.asarray([[1, 2, 1]], "float32")
    >>> print(dnn.LocalResponseNorm(size=3, alpha=3, beta=1)(x).numpy().round(2))
    [[0.17 0.29 0.17]]
    """

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    _route_names: ClassVar[tuple[str, ...]] = ("graph", "unfused")

    def _check_options(self) -> dict[str, object]:
        reals = {name: _checks.real(name, getattr(self, name), 0, 1e38) for name in ("alpha", "beta", "k")}
        return {"size": _checks.integer("size", self.size, 1), **reals}

    def _specs(self, inputs: OnlyX, for_backward: bool) -> Specs:
        x = inputs.x
        require_float("x", x.dtype)
        if x.ndim < 2:
            raise BadParamError(f"x has shape {x.shape}, but must be (N, C) followed by any more axes")
        y = packed(x.shape, x.dtype, channel_order(x))
        return Specs(y, NothingSaved(), OnlyX(y))

    @property
    def _traits(self) -> Traits:
        return Traits(splits=by_batch("x"))

    def _routes(self, inputs: OnlyX) -> Sequence[Route]:
        settings = self.size, self.alpha, self.beta, self.k, channel_order(inputs.x)[1] != 1
        graph, unfused = GraphRoute(*settings), Unfused(*settings)
        return [graph, unfused] if graph.applies(inputs.x.dtype) else [unfused]
