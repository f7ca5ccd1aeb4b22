"""What the norms take and return."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

from cudnn_py.ops.base.aliases import A


class NormInputs(NamedTuple):
    x: Any
    scale: Any = None
    bias: Any = None


class AddNormInputs(NamedTuple):
    x: Any
    residual: Any
    scale: Any = None
    bias: Any = None


class AddNormOutput(NamedTuple, Generic[A]):
    """What `AddLayerNorm` and `AddRMSNorm` give: `total` is `x + residual`, and `y` is its norm."""

    y: A
    total: A


class NormSaved(NamedTuple, Generic[A]):
    """The mean and 1 / sqrt(variance + eps) of each set of elements that were normalized together."""

    mean: A
    inv_std: A


class RMSNormSaved(NamedTuple, Generic[A]):
    """1 / sqrt(mean square + eps) of each row that `RMSNorm` normalized."""

    inv_std: A


class NormGrads(NamedTuple, Generic[A]):
    """The gradients of `LayerNorm`, `RMSNorm`, `AdaptiveLayerNorm`, `InstanceNorm` and `GroupNorm`."""

    x: A | Any
    scale: A | Any
    bias: A | Any


class AddNormGrads(NamedTuple, Generic[A]):
    """The gradients of `AddLayerNorm` and `AddRMSNorm`. Those of `x` and `residual` are equal, but separate arrays."""

    x: A | Any
    residual: A | Any
    scale: A | Any
    bias: A | Any


class Settings(NamedTuple):
    """The options that the routes need."""

    centred: bool
    """Whether the mean is subtracted, as it is in all but RMS norm."""
    eps: float
    deterministic: bool
    autotune: bool
