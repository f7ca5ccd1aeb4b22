"""torchvision's ResNet-50, with its convolutions, batch norms and max pooling taken from `functions`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import nn

CLASSES = 1000
CALLS = {"conv2d": 53, "batch_norm": 53, "max_pool2d": 1}
"""What one step asks of `functions`."""


class ResNet50(nn.Module):  # type: ignore[misc]
    """Gives the loss of a batch. With `torch.nn.functional`, torchvision's layers are left as they are.

    Each residual branch starts with a gain of `branch_gain`. At torchvision's default of 1, the untrained network
    magnifies a rounding error so much that two correct runs soon differ. At 0, the branches get no gradient at first.
    """

    def __init__(self, functions: Any, branch_gain: float = 0.1) -> None:
        from torchvision.models import resnet50

        super().__init__()
        self.network = resnet50(num_classes=CLASSES)
        for name, layer in self.network.named_modules():
            if name.endswith(".bn3"):
                nn.init.constant_(layer.weight, branch_gain)
            if functions is not nn.functional and type(layer) in _FORWARD:
                layer.forward = partial(_FORWARD[type(layer)], functions, layer)

    def forward(self, images: Any, labels: Any) -> Any:
        return nn.functional.cross_entropy(self.network(images), labels)


def batch(size: int, side: int) -> tuple[Any, Any]:
    """Random images and labels."""
    return torch.randn(size, 3, side, side), torch.randint(CLASSES, (size,))


def _convolve(functions: Any, layer: Any, x: Any) -> Any:
    return functions.conv2d(x, layer.weight, layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups)


def _normalize(functions: Any, layer: Any, x: Any) -> Any:
    if layer.training:
        layer.num_batches_tracked.add_(1)
    statistics = layer.running_mean, layer.running_var
    return functions.batch_norm(x, *statistics, layer.weight, layer.bias, layer.training, layer.momentum, layer.eps)


def _pool(functions: Any, layer: Any, x: Any) -> Any:
    return functions.max_pool2d(x, layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.ceil_mode)


_FORWARD = {nn.Conv2d: _convolve, nn.BatchNorm2d: _normalize, nn.MaxPool2d: _pool}
