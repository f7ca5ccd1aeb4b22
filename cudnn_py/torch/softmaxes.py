"""Softmax and its logarithm."""

from __future__ import annotations

import warnings

import torch

from cudnn_py.ops.softmax.operation import Softmax
from cudnn_py.torch import autocast
from cudnn_py.torch.arguments import operation, require_dense
from cudnn_py.torch.dispatch import apply


def softmax(
    input: torch.Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """As `torch.nn.functional.softmax`, whose output is contiguous."""
    return _softmax(input, dim, _stacklevel, dtype, False)


def log_softmax(
    input: torch.Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """As `torch.nn.functional.log_softmax`, whose output is contiguous."""
    return _softmax(input, dim, _stacklevel, dtype, True)


def _softmax(input: torch.Tensor, dim: int | None, level: int, dtype: torch.dtype | None, log: bool) -> torch.Tensor:
    require_dense("log_softmax" if log else "softmax", input)
    if dim is None:
        dim = 0 if input.dim() in (0, 1, 3) else 1
        if not torch.compiler.is_compiling():
            warnings.warn(f"dim is None, which PyTorch has deprecated; here it means dim={dim}", stacklevel=level)
    x = autocast.to_float32(input)[0] if dtype is None else input.to(dtype)
    return apply(operation(Softmax, axis=dim, log=log), x.contiguous())
