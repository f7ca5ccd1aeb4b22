"""Convolution's kernel time on ResNet-50's layer shapes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from harness import in_float64, random, time_kernels, with_autograd, with_operation
from report.results import OURS, PYTORCH, Row

import cudnn_py as dnn
from sections import Case

_BATCH = 128
# Input channels, output channels, the input's height and width, the kernel's, and the stride.
_LAYERS = [(3, 64, 224, 7, 2), (64, 64, 56, 1, 1), (64, 64, 56, 3, 1), (64, 256, 56, 1, 1), (256, 64, 56, 1, 1)]
for width, size in ((128, 56), (256, 28), (512, 14)):
    _LAYERS += [
        (2 * width, width, size, 1, 1),
        (width, width, size, 3, 2),
        (2 * width, 4 * width, size, 1, 2),
        (width, 4 * width, size // 2, 1, 1),
        (4 * width, width, size // 2, 1, 1),
        (width, width, size // 2, 3, 1),
    ]


def half() -> Iterator[Case]:
    """Forward+backward on ResNet-50's layers, channels last, with a batch of 128 and no bias. No side autotunes."""
    return _cases("float16", "channels last", False)


def tf32() -> Iterator[Case]:
    """Forward+backward on ResNet-50's layers in float32, channels first, with a batch of 128 and no bias. Both sides
    allow TF32, and neither autotunes.
    """
    return _cases("float32", "channels first", False)


def autotuned() -> Iterator[Case]:
    """Forward+backward on ResNet-50's layers in float16, channels last, with a batch of 128 and no bias. Both sides
    time their engines first.
    """
    return _cases("float16", "channels last", True)


def _cases(dtype: str, layout: str, autotune: bool) -> Iterator[Case]:
    for layer in _LAYERS:
        inputs, outputs, size, taps, stride = layer
        labels = {"channels": f"{inputs} to {outputs}", "size": str(size), "kernel": f"{taps}x{taps}/{stride}"}
        yield labels, partial(_measure, layer, dtype, layout, autotune)


def _expected(x: Any, weight: Any, dy: Any, window: dict[str, Any]) -> list[Any]:
    """The last entry of each result along its first axis."""
    results = in_float64(partial(torch.nn.functional.conv2d, **window), [x[-1:], weight], dy[-1:])
    # The last filter's gradient needs the whole batch: a sum of shifted copies of x, weighted by dy.
    padded, step = torch.nn.functional.pad(x, [window["padding"]] * 4), window["stride"]
    factors, reach, taps = dy[:, -1:].double(), (dy.shape[2] - 1) * step + 1, range(weight.shape[2])
    sums = [
        (padded[..., i : i + reach : step, j : j + reach : step] * factors).sum((0, 2, 3)) for i in taps for j in taps
    ]
    return [*results[:2], torch.stack(sums, 1).reshape(weight[-1:].shape)]


def _measure(layer: tuple[int, int, int, int, int], dtype: str, layout: str, autotune: bool, row: Row) -> None:
    inputs, outputs, size, taps, stride = layer
    shapes = (_BATCH, inputs, size, size), (outputs, inputs, taps, taps), (_BATCH, outputs, *[size // stride] * 2)
    x, weight, dy = (random(shape, dtype, layout) for shape in shapes)
    window: dict[str, Any] = {"stride": stride, "padding": taps // 2}
    allow_tf32 = dtype == "float32"
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = allow_tf32, autotune
    op = dnn.Convolution(allow_tf32=allow_tf32, autotune=autotune, allow_copy=False, **window)
    sides = {
        OURS: partial(with_operation, op, [x, weight], dy),
        PYTORCH: partial(with_autograd, partial(torch.nn.functional.conv2d, **window), [x, weight], dy),
    }
    time_kernels(row, sides, _expected(x, weight, dy, window))
