"""From the forms of argument that `torch.nn.functional` takes to those of the operations."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from cudnn_py.errors import BadParamError, NotSupportedError

Sizes: TypeAlias = int | Sequence[int]
Lengths: TypeAlias = "torch.Tensor | Sequence[int]"


@functools.lru_cache(maxsize=4096, typed=True)
def _cached(kind: Any, **options: Any) -> Any:
    return kind(**options)


def operation(kind: Any, **options: Any) -> Any:
    """Make an operation, or find the one from an earlier call. Checking its options takes longer than a launch."""
    if not torch.compiler.is_compiling():
        try:
            return _cached(kind, **options)
        except TypeError:
            pass
    return kind(**{name: concrete(value) for name, value in options.items()})


def concrete(value: Any) -> Any:
    """Fix an option's numbers. PyTorch takes an integer in a tensor too, and its tracers give those or symbols."""
    if isinstance(value, tuple):
        return tuple([concrete(item) for item in value])
    if type(value) in (int, float):  # as which Dynamo shows a symbol
        return guard_scalar(value)
    is_integer = isinstance(value, torch.Tensor) and not value.is_floating_point()
    return int(value) if is_integer or isinstance(value, (torch.SymInt, np.integer, np.ndarray)) else value


def per_axis(value: Any) -> Any:
    """PyTorch takes a list of one size for all axes."""
    if isinstance(value, (tuple, list)):
        return value[0] if len(value) == 1 else tuple(value)
    return value


def require_dense(function: str, *tensors: Any) -> None:
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor) and (tensor.is_nested or tensor.layout != torch.strided):
            kind = "nested" if tensor.is_nested else tensor.layout
            raise NotSupportedError(
                f"{function}: an input is a {kind} tensor, but cuDNN takes only dense ones. Pad it, or for attention "
                "give its values and offsets to apply"
            )


def batched(function: str, input: torch.Tensor, axes: int) -> torch.Tensor:
    """As (N, C) and that many more axes."""
    require_dense(function, input)
    if input.dim() == axes + 2:
        return input
    if input.dim() != axes + 1:
        raise BadParamError(
            f"{function}: input has shape {tuple(input.shape)}, but must have {axes + 2} axes, "
            f"or {axes + 1} without a batch"
        )
    return input.unsqueeze(0)


def indices(function: str, name: str, value: Any) -> Any:
    """Labels or lengths, as a sequence, a tensor on the CPU, or an int32 one on the GPU."""
    if not isinstance(value, torch.Tensor):
        return (value,) if isinstance(value, (int, np.integer)) else value
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise BadParamError(f"{function}: {name} is {value.dtype}, but must hold integers")
    value = value if value.dim() else value.unsqueeze(0)
    return value if value.is_cpu else value.to(torch.int32).contiguous()
