"""Batch, layer, RMS, group and instance norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from cudnn_py.arrays import torch_internals
from cudnn_py.errors import BadParamError
from cudnn_py.ops.batch_norm.operation import BatchNorm
from cudnn_py.ops.norms.operation import GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from cudnn_py.torch import autocast
from cudnn_py.torch.arguments import operation, per_axis, require_dense
from cudnn_py.torch.dispatch import apply
from cudnn_py.torch.layouts import in_format, is_channels_last

_RMS_IS_AUTOCAST = torch_internals.is_autocast("rms_norm")  # PyTorch 2.13 has it on its float32 list, and 2.11 on none


def batch_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None,
    running_var: torch.Tensor | None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """As `torch.nn.functional.batch_norm`. Training updates the running statistics in place."""
    require_dense("batch_norm", input)
    # A momentum that is never used may be anything.
    is_tracked = training and (running_mean is not None or running_var is not None)
    op = operation(BatchNorm, training=bool(training), momentum=float(momentum) if is_tracked else 0.1, eps=float(eps))
    x = input.flatten(4) if input.dim() > 5 else input
    y = in_format(apply(op, x, weight, bias, running_mean, running_var), is_channels_last(input))
    return y.view(input.shape) if input.dim() > 5 else y


def layer_norm(
    input: torch.Tensor,
    normalized_shape: Sequence[int],
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """As `torch.nn.functional.layer_norm`, whose output is contiguous."""
    require_dense("layer_norm", input)
    input, weight, bias = autocast.to_float32(input, weight, bias)
    op = operation(LayerNorm, normalized_shape=per_axis(normalized_shape), eps=float(eps))
    return apply(op, input.contiguous(), weight, bias)


def rms_norm(
    input: torch.Tensor, normalized_shape: Sequence[int], weight: torch.Tensor | None = None, eps: float | None = None
) -> torch.Tensor:
    """As `torch.nn.functional.rms_norm`. The output is contiguous."""
    require_dense("rms_norm", input)
    if _RMS_IS_AUTOCAST:
        input, weight = autocast.to_float32(input, weight)
    op = operation(RMSNorm, normalized_shape=per_axis(normalized_shape), eps=None if eps is None else float(eps))
    return apply(op, input.contiguous(), weight)


def group_norm(
    input: torch.Tensor,
    num_groups: int,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    eps: float = 1e-5,
) -> torch.Tensor:
    """As `torch.nn.functional.group_norm`, whose output is contiguous on a GPU."""
    require_dense("group_norm", input)
    input, weight, bias = autocast.to_float32(input, weight, bias)
    return apply(operation(GroupNorm, num_groups=num_groups, eps=float(eps)), input.contiguous(), weight, bias)


def instance_norm(
    input: torch.Tensor,
    running_mean: torch.Tensor | None = None,
    running_var: torch.Tensor | None = None,
    weight: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    """As `torch.nn.functional.instance_norm`, whose output is contiguous."""
    require_dense("instance_norm", input)
    x, running = input.contiguous(), (running_mean, running_var)
    if not use_input_stats:
        return batch_norm(x, *running, weight, bias, eps=eps).contiguous()
    if (running_mean is None and running_var is None) or x.numel() == 0:
        return apply(operation(InstanceNorm, eps=float(eps)), x, weight, bias)
    if x.dim() < 3:
        raise BadParamError(f"instance_norm: input has shape {tuple(x.shape)}, but must be (N, C) and more axes")
    # Batch norm with a channel for each instance updates a copy of the statistics for each sample.
    samples = x.shape[0]
    copies: list[Any] = [None if tensor is None else tensor.repeat(samples) for tensor in (*running, weight, bias)]
    y = batch_norm(x.view(1, samples * x.shape[1], -1), copies[0], copies[1], copies[2], copies[3], True, momentum, eps)
    for statistic, copy in zip(running, copies[:2], strict=True):
        if statistic is not None:
            statistic.detach().copy_(copy.view(samples, -1).mean(0))
    return y.view(x.shape)
