"""`BatchNorm`: its options, its checks and its choice of route."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import compute_type, require_float
from cudnn_py.arrays.spec import TensorSpec, byte_spec, packed, require_like
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.traits import Traits, by_batch
from cudnn_py.ops.batch_norm import routes
from cudnn_py.ops.batch_norm.arguments import (
    BatchNormGrads,
    BatchNormInputs,
    BatchNormOutput,
    BatchNormSaved,
    Settings,
    parameter_shape,
)
from cudnn_py.ops.batch_norm.signatures import BatchNormMethods, Update
from cudnn_py.ops.common.layouts import channel_order


@dataclass(frozen=True, kw_only=True)
class BatchNorm(BatchNormMethods[Update]):
    """Batch normalization: `op(x, scale, bias, running_mean, running_var, residual=None)`.

    `x` is (N, C, ...) with 2 to 5 axes, and the output has its channels first or last as `x` does. The four
    others are (C,), in float32 (float64 for float64 data) or in the type of `x`. Each may be None, except
    the running statistics in inference. `eps` is added to the variance.

    - `training=True` normalizes with the batch's statistics, and False with the running ones.
    - `momentum` is the batch's share in the new running statistics, which training writes in place. As in PyTorch,
      the running variance is unbiased.
    - `update="return"` leaves the running statistics alone and outputs `(y, running_mean, running_var)`.
      No gradient flows through the new statistics. In annotations, its type is `BatchNorm[Literal["return"]]`.
    - `mode="per_activation"` normalizes over N alone, with parameters of shape (C, ...).
    - `activation="relu"` gives `relu(norm(x) + residual)`. Backward then needs `y`.

    >>> x = dnn.asarray([[1, 10], [3, 30]], "float32")
    >>> mean, var = dnn.asarray([0, 0], "float32"), dnn.asarray([1, 1], "float32")
    >>> y = dnn.BatchNorm()(x, running_mean=mean, running_var=var)
    >>> print(y.numpy().round(2))
    [[-1. -1.]
     [ 1.  1.]]
    >>> print(mean.numpy().round(2))
    [0.2 2. ]
    """

    training: bool = True
    eps: float = 1e-5
    momentum: float = 0.1
    update: Update = "inplace"  # type: ignore[assignment]
    mode: Literal["spatial", "per_activation"] = "spatial"
    activation: Literal["relu"] | None = None

    _Inputs: ClassVar[Any] = BatchNormInputs
    _Saved: ClassVar[Any] = BatchNormSaved
    _Grads: ClassVar[Any] = BatchNormGrads
    _positional: ClassVar[int] = 5
    _route_names: ClassVar[tuple[str, ...]] = routes.NAMES

    def _check_options(self) -> dict[str, object]:
        return {
            "training": _checks.flag("training", self.training),
            "eps": _checks.real("eps", self.eps, 0, 1e38),
            "momentum": _checks.real("momentum", self.momentum, 0, 1),
            "update": _checks.choice("update", self.update, ("inplace", "return")),
            "mode": _checks.choice("mode", self.mode, ("spatial", "per_activation")),
            "activation": None if self.activation is None else _checks.choice("activation", self.activation, ("relu",)),
        }

    @property
    def _Output(self) -> Any:
        return BatchNormOutput if self.update == "return" else None

    @property
    def _updates(self) -> tuple[str, ...]:
        return ("running_mean", "running_var") if self.training and self.update == "inplace" else ()

    def _specs(self, inputs: BatchNormInputs, for_backward: bool) -> Specs:
        x = inputs.x
        require_float("x", x.dtype)
        if not 2 <= x.ndim <= 5:
            raise BadParamError(f"x has shape {x.shape}, but must be (N, C) followed by up to 3 more axes")
        statistic = packed(parameter_shape(x, self.mode), compute_type(x.dtype))
        like: dict[str, TensorSpec | None] = {}
        for name in ("scale", "bias", "running_mean", "running_var"):
            spec = getattr(inputs, name)
            if spec is not None:
                self._check_parameter(name, spec, x, statistic)
            elif not self.training and name.startswith("running"):
                raise BadParamError(f"{name} is None, but inference normalizes with it")
            like[name] = spec and packed(spec.shape, spec.dtype)
        if inputs.residual is not None:
            require_like("residual", inputs.residual, x, "x")
        reduced = x.shape[:1] if self.mode == "per_activation" else x.shape[:1] + x.shape[2:]
        if self.training and math.prod(reduced) == 1:
            raise BadParamError(
                f"x {x.shape} has one value per channel, so its variance is undefined; "
                "use a larger batch, or training=False"
            )
        y = packed(x.shape, x.dtype, channel_order(x))
        return Specs(
            BatchNormOutput(y, like["running_mean"], like["running_var"]) if self.update == "return" else y,
            BatchNormSaved(statistic, statistic, byte_spec(None if self.training and self.activation else 0)),
            BatchNormGrads(y, like["scale"], like["bias"], inputs.residual and y),
        )

    def _check_parameter(self, name: str, spec: TensorSpec, x: TensorSpec, wanted: TensorSpec) -> None:
        if spec.shape != wanted.shape:
            has = _checks.count(spec.size, "element") if spec.ndim == 1 else f"shape {spec.shape}"
            if self.mode == "spatial" and spec.ndim == 1:
                raise BadParamError(f"{name} has {has}, but x {x.shape} has {_checks.count(wanted.size, 'channel')}")
            raise BadParamError(f"{name} has {has}, but x {x.shape} needs shape {wanted.shape}")
        if spec.dtype not in (wanted.dtype, x.dtype):
            also = "" if x.dtype == wanted.dtype else f" or {x.dtype}"
            raise BadParamError(f"{name} is {spec.dtype}, but for {x.dtype} data it must be {wanted.dtype}{also}")

    def _sizes(self, inputs: BatchNormInputs) -> Sizes | None:
        """Small data compiles nothing, so it does not use up the exact shapes of a history."""
        x = inputs.x
        if x.size < routes.FEWEST_FOR_A_GRAPH:
            return None
        return Sizes(parameter_shape(x, self.mode), {"batch": x.shape[0], "positions": math.prod(x.shape[2:])})

    @property
    def _traits(self) -> Traits:
        """Only inference has independent samples."""
        traits = Traits(
            needs_outputs=("y",) if self.activation else (),
            substitutes={"running_mean": "mean", "running_var": "inv_std", "residual": "dy"},
            equal_grads={} if self.activation else {"residual": "dy"},
            constant_outputs=("running_mean", "running_var"),
            reserve_bound=self._mask_bytes if self.training and self.activation else None,
        )
        if self.training or self.update == "return":
            return traits
        return traits._replace(splits=by_batch("x", "residual", saved=None))

    def _mask_bytes(self, inputs: BatchNormInputs) -> Any:
        """The fused kernels keep a bit for each element, in rows of whole words."""
        x = inputs.x
        rows = x.shape[0] * (math.prod(x.shape[2:]) if self.mode == "spatial" else 1)
        return (rows + 128) * ((math.prod(parameter_shape(x, self.mode)) + 63) // 64) * 8 + 1024

    def _routes(self, inputs: BatchNormInputs) -> Sequence[Route]:
        relu = self.activation is not None
        settings = Settings(self.mode, self.eps, self.momentum, relu, self.deterministic, self.autotune)
        return routes.for_training(inputs, settings) if self.training else routes.for_inference(inputs.x, settings)
