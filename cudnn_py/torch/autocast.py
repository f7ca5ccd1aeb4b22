"""The casts that PyTorch's autocast makes on CUDA."""

from __future__ import annotations

from typing import Any

import torch


def to_lower_precision(*tensors: Any) -> tuple[Any, ...]:
    return _cast(tensors, torch.get_autocast_dtype("cuda")) if torch.is_autocast_enabled("cuda") else tensors


def to_float32(*tensors: Any) -> tuple[Any, ...]:
    return _cast(tensors, torch.float32) if torch.is_autocast_enabled("cuda") else tensors


def to_widest(*tensors: Any) -> tuple[Any, ...]:
    if not torch.is_autocast_enabled("cuda"):
        return tensors
    has_float32 = any(tensor.dtype == torch.float32 for tensor in tensors)
    return to_float32(*tensors) if has_float32 else to_lower_precision(*tensors)


def _cast(tensors: tuple[Any, ...], dtype: torch.dtype) -> tuple[Any, ...]:
    return tuple([tensor.to(dtype) if _is_eligible(tensor) else tensor for tensor in tensors])


def _is_eligible(tensor: Any) -> bool:
    return tensor is not None and tensor.is_cuda and tensor.is_floating_point() and tensor.dtype != torch.float64
