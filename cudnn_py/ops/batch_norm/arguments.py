"""What batch norm takes and returns."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from cudnn_py.arrays.spec import TensorSpec


class BatchNormInputs(NamedTuple):
    x: Any
    scale: Any = None
    bias: Any = None
    running_mean: Any = None
    running_var: Any = None
    residual: Any = None


class BatchNormOutput(NamedTuple):
    """The output under `update="return"`."""

    y: Any
    running_mean: Any
    running_var: Any


class BatchNormSaved(NamedTuple):
    """The mean and 1 / sqrt(variance + eps) that forward used. `reserve` is empty without an activation."""

    mean: Any
    inv_std: Any
    reserve: Any


class BatchNormGrads(NamedTuple):
    x: Any
    scale: Any
    bias: Any
    residual: Any


class Settings(NamedTuple):
    """The options that the routes need."""

    mode: Literal["spatial", "per_activation"]
    eps: float
    momentum: float
    relu: bool
    deterministic: bool = False
    autotune: bool = False


def parameter_shape(x: TensorSpec, mode: str) -> tuple[Any, ...]:
    return x.shape[1:] if mode == "per_activation" else x.shape[1:2]
