"""Convolutions."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch

from cudnn_py.errors import BadParamError
from cudnn_py.ops.convolution.operation import Convolution, ConvolutionTranspose
from cudnn_py.torch import autocast, flags
from cudnn_py.torch.arguments import Sizes, batched, operation, per_axis
from cudnn_py.torch.dispatch import apply
from cudnn_py.torch.layouts import in_format, is_channels_last


def conv1d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> torch.Tensor:
    """As `torch.nn.functional.conv1d`."""
    return _convolve("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> torch.Tensor:
    """As `torch.nn.functional.conv2d`."""
    return _convolve("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> torch.Tensor:
    """As `torch.nn.functional.conv3d`."""
    return _convolve("conv3d", 3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> torch.Tensor:
    """As `torch.nn.functional.conv_transpose1d`."""
    return _convolve("conv_transpose1d", 1, input, weight, bias, stride, padding, dilation, groups, output_padding)


def conv_transpose2d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> torch.Tensor:
    """As `torch.nn.functional.conv_transpose2d`."""
    return _convolve("conv_transpose2d", 2, input, weight, bias, stride, padding, dilation, groups, output_padding)


def conv_transpose3d(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> torch.Tensor:
    """As `torch.nn.functional.conv_transpose3d`."""
    return _convolve("conv_transpose3d", 3, input, weight, bias, stride, padding, dilation, groups, output_padding)


def following_flags(op: Convolution) -> Convolution:
    """Give the operation with the options that PyTorch's flags now ask for."""
    return _with_flags(op, *flags.get("convolution"))


@functools.lru_cache(maxsize=1024)
def _with_flags(op: Convolution, allow_tf32: bool, autotune: bool) -> Convolution:
    return dataclasses.replace(op, allow_tf32=allow_tf32, autotune=autotune)


def _padding(function: str, padding: str, stride: Any) -> Any:
    if padding not in ("same", "valid"):
        raise BadParamError(f"{function}: padding is {padding!r}, but must be 'same', 'valid' or integers")
    if padding == "same" and any(step != 1 for step in (stride if isinstance(stride, tuple) else (stride,))):
        raise BadParamError(f"{function}: stride is {stride}, but padding='same' needs a stride of 1")
    return padding


def _convolve(
    function: str,
    axes: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    output_padding: Any = None,
) -> Any:
    """`output_padding` is given for a transposed convolution."""
    x, weight, bias = autocast.to_lower_precision(batched(function, input, axes), weight, bias)
    stride, (allow_tf32, autotune) = per_axis(stride), flags.get("convolution")
    op = operation(
        Convolution if output_padding is None else ConvolutionTranspose,
        stride=stride,
        padding=_padding(function, padding, stride) if isinstance(padding, str) else per_axis(padding),
        dilation=per_axis(dilation),
        groups=groups,
        allow_tf32=allow_tf32,
        autotune=autotune,
        **({} if output_padding is None else {"output_padding": per_axis(output_padding)}),
    )
    # As in PyTorch, a channels-last weight is enough to make the output, and so the rest of a model, channels-last.
    is_last = x.dtype != torch.float64 and (is_channels_last(x) or (axes > 1 and is_channels_last(weight)))
    y = in_format(apply(op, in_format(x, is_last), weight, bias), is_last)
    return y if input.dim() == x.dim() else y.squeeze(0)
