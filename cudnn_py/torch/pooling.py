"""Max and average pooling."""

from __future__ import annotations

from typing import Any

import torch

from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.pooling.operation import Pooling
from cudnn_py.torch.arguments import Sizes, batched, operation, per_axis
from cudnn_py.torch.dispatch import apply
from cudnn_py.torch.layouts import in_format, is_channels_last


def max_pool1d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.max_pool1d`, without dilation or indices."""
    _check_maxima("max_pool1d", dilation, return_indices)
    return _pool("max_pool1d", 1, input, kernel_size, stride, padding, ceil_mode)


def max_pool2d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.max_pool2d`, without dilation or indices."""
    _check_maxima("max_pool2d", dilation, return_indices)
    return _pool("max_pool2d", 2, input, kernel_size, stride, padding, ceil_mode)


def max_pool3d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.max_pool3d`, without dilation or indices."""
    _check_maxima("max_pool3d", dilation, return_indices)
    return _pool("max_pool3d", 3, input, kernel_size, stride, padding, ceil_mode)


def avg_pool1d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> torch.Tensor:
    """As `torch.nn.functional.avg_pool1d`."""
    return _average(1, input, (kernel_size, stride, padding, ceil_mode), count_include_pad, None)


def avg_pool2d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> torch.Tensor:
    """As `torch.nn.functional.avg_pool2d`."""
    return _average(2, input, (kernel_size, stride, padding, ceil_mode), count_include_pad, divisor_override)


def avg_pool3d(
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> torch.Tensor:
    """As `torch.nn.functional.avg_pool3d`."""
    return _average(3, input, (kernel_size, stride, padding, ceil_mode), count_include_pad, divisor_override)


def _check_maxima(function: str, dilation: Sizes, return_indices: bool) -> None:
    if return_indices:
        raise NotSupportedError(f"{function}: return_indices is True, but cuDNN does not give PyTorch's indices")
    if any(gap != 1 for gap in (dilation if isinstance(dilation, (tuple, list)) else (dilation,))):
        raise NotSupportedError(f"{function}: dilation is {dilation}, but cuDNN has no dilated pooling")


def _average(axes: int, input: Any, windows: tuple[Any, ...], count_include_pad: bool, divisor: int | None) -> Any:
    if divisor is not None and divisor < 0:
        return -_average(axes, input, windows, count_include_pad, -divisor)
    options = {"mode": "avg", "count_include_pad": bool(count_include_pad), "divisor_override": divisor}
    return _pool(f"avg_pool{axes}d", axes, input, *windows, **options)


def pooling(kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool, **options: Any) -> Any:
    """Make the operation. An empty stride is also the default one."""
    stride = per_axis(stride)
    return operation(
        Pooling,
        kernel_size=per_axis(kernel_size),
        stride=None if stride == () else stride,
        padding=per_axis(padding),
        ceil_mode=bool(ceil_mode),
        **options,
    )


def _pool(function: str, axes: int, input: Any, *windows: Any, **options: Any) -> Any:
    x = batched(function, input, axes)
    y = apply(pooling(*windows, **options), x)
    if input.dim() != x.dim():
        return in_format(y, function == "max_pool3d" and is_channels_last(x)).squeeze(0)
    if axes == 1:  # PyTorch pools images of one row
        return y if is_channels_last(x.unsqueeze(2)) else y.contiguous()
    return in_format(y, function != "avg_pool3d" and is_channels_last(x))
