"""From the forms of argument that `torch.nn.functional` takes to those of the custom operations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from cudnn_py.errors import BadParamError

Sizes: TypeAlias = int | Sequence[int]
Lengths: TypeAlias = "torch.Tensor | Sequence[int]"


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value]


def batched(function: str, input: torch.Tensor, axes: int) -> torch.Tensor:
    """As (N, C) and that many more axes."""
    if input.dim() == axes + 2:
        return input
    if input.dim() != axes + 1:
        raise BadParamError(
            f"{function}: input has shape {tuple(input.shape)}, but must have {axes + 2} axes, "
            f"or {axes + 1} without a batch"
        )
    return input.unsqueeze(0)


def indices(function: str, name: str, value: Any) -> tuple[Any, list[Any] | None]:
    """The two arguments for labels or lengths, of which one is None: a tensor, and a list."""
    if not isinstance(value, torch.Tensor):
        return None, None if value is None else listed(value)
    if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
        raise BadParamError(f"{function}: {name} is {value.dtype}, but must hold integers")
    value = value if value.dim() else value.unsqueeze(0)
    return value if value.is_cpu else value.to(torch.int32).contiguous(), None


def dropout_seed(rate: float, like: torch.Tensor) -> torch.Tensor | None:
    """A (seed, offset) from PyTorch's generator. The seed is new each time, as nearby offsets give similar masks."""
    return torch.randint(2**62, (2,), dtype=torch.int64, device=like.device) if rate else None
