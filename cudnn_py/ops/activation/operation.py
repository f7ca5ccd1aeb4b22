"""`Activation`: its options, its checks and its routes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from cudnn_py import _checks
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import require_float
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.contract import NothingSaved, OnlyX, Route, Sizes, Specs
from cudnn_py.ops.base.signatures import UnarySavingNothing
from cudnn_py.ops.base.traits import Traits, along
from cudnn_py.ops.common import activations
from cudnn_py.ops.common.layouts import like
from cudnn_py.ops.common.pointwise_tiles import ROUTES, Engine

_LEAST = {"leaky_relu": -1e38, "elu": 0, "softplus": 1e-38}


@dataclass(frozen=True, kw_only=True)
class Activation(UnarySavingNothing):
    """An activation function of each element: `op(x)`. The output has the order of axes in memory that `x` has.

    `mode` is "relu", "leaky_relu", "elu", "gelu", "gelu_tanh" (GELU's tanh approximation), "silu", "sigmoid",
    "tanh" or "softplus". `coefficient` is the negative slope of "leaky_relu" (0.01 by default), the alpha of "elu"
    or the beta of "softplus" (both 1). Only "gelu" refuses float64.

    >>> x = dnn.asarray([-2, 1, 3], "float32")
    >>> dnn.Activation(mode="leaky_relu", coefficient=0.25)(x).numpy().tolist()
    [-0.5, 1.0, 3.0]
    """

    mode: activations.Mode = "relu"
    coefficient: float | None = None

    _route_names: ClassVar[tuple[str, ...]] = tuple(ROUTES)

    def _check_options(self) -> dict[str, object]:
        mode, coefficient = _checks.choice("mode", self.mode, activations.MODES), self.coefficient
        if coefficient is not None:
            if mode not in _LEAST:
                raise BadParamError(f"coefficient is given, but {mode!r} has none")
            coefficient = _checks.real("coefficient", coefficient, _LEAST[mode], 1e38)
        return {"mode": mode, "coefficient": coefficient}

    def _specs(self, inputs: OnlyX, for_backward: bool) -> Specs:
        require_float("x", inputs.x.dtype)
        return Specs(like(inputs.x), NothingSaved(), OnlyX(like(inputs.x)))

    def _sizes(self, inputs: OnlyX) -> Sizes:
        return Sizes(None, {"rows": inputs.x.size})

    @property
    def _traits(self) -> Traits:
        return Traits(splits=lambda inputs: along(["x"], range(inputs.x.ndim)))

    def _routes(self, inputs: OnlyX) -> Sequence[Route]:
        name = self.route or next(iter(ROUTES))
        return [_Mapped(name, self.mode, self.coefficient, ROUTES[name])]


@dataclass(frozen=True)
class _Mapped(Route):
    name: str
    mode: str
    coefficient: float | None
    engine: Engine | None

    def forward(self, recorder: Recorder, inputs: OnlyX, output: Region, saved: Any) -> None:
        activations.activate(recorder, self.mode, inputs.x, output, self.coefficient, self.engine)

    def backward(self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Any, saved: Any, grads: OnlyX) -> None:
        activations.activate_backward(recorder, self.mode, inputs.x, dy, grads.x, self.coefficient, self.engine)
