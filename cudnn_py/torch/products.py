"""The linear layer."""

from __future__ import annotations

import torch

from cudnn_py.ops.linear.operation import Linear, Matmul
from cudnn_py.torch import autocast, flags
from cudnn_py.torch.arguments import operation, require_dense
from cudnn_py.torch.dispatch import apply


def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """As `torch.nn.functional.linear`."""
    require_dense("linear", input, weight)
    x, weight, bias = autocast.to_lower_precision(input, weight, bias)
    if bias is not None and bias.dim() and weight.dim() <= 2 and bias.shape != weight.shape[:-1]:  # it is broadcast
        return apply(operation(Matmul, allow_tf32=flags.get("matmul")), x, weight.t(), bias)
    return apply(operation(Linear, allow_tf32=flags.get("matmul")), x, weight, bias)
