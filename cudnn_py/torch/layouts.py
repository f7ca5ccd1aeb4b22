"""The memory formats that PyTorch gives its results on a GPU."""

from __future__ import annotations

from typing import Any

import torch

from cudnn_py.arrays import torch_internals

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_channels_last(tensor: Any) -> bool:
    """Tell whether PyTorch takes a tensor for channels-last. Where its strides fit both formats, it does not."""
    strides = tensor.stride()
    if len(strides) not in _CHANNELS_LAST or strides[1] > strides[-1] or strides[1] == 0:
        return False
    shape, reach = tensor.shape, strides[1]
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if shape[axis] == 0 or strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return bool(shape[0] != 0 and strides[0] >= reach and reach != strides[1])


def in_format(tensor: Any, channels_last: bool) -> Any:
    if not channels_last:
        return tensor.contiguous()
    if torch_internals.is_transformed():  # `vmap` takes no memory format
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.dim()])
