"""Whether batch norm gains from having its sums made in the convolution's kernel."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from harness import Side, Sides, in_float64, random, time_kernels
from report.results import OURS, UNFUSED, Row
from torch.nn import functional

import cudnn_py as dnn
from sections import Case

_BATCH, _TYPE = 128, "bfloat16"
# Input channels, output channels, the images' side and the kernel's.
_LAYERS = [
    (64, 64, 56, 3),
    (64, 256, 56, 1),
    (512, 128, 28, 1),
    (256, 256, 14, 3),
    (256, 1024, 14, 1),
    (512, 512, 7, 3),
]


def cases() -> Iterator[Case]:
    """Convolution, batch norm and ReLU, forward in training, on some of ResNet-50's layers with a batch of 128,
    channels last, in bfloat16. The fusion is three graphs: the convolution with `channel_sums`, `batch_norm_finalize`,
    and a pointwise pass. Without it, `Convolution` is followed by `BatchNorm` with its ReLU, as in the backend.
    """
    for layer in _LAYERS:
        yield {"layer": "{} to {} channels, side {}, kernel {}".format(*layer)}, partial(_measure, *layer)


def _fused(x: Any, weight: Any, parameters: dict[str, Any]) -> Side:
    def declared(graph: dnn.Graph, **arrays: Any) -> dict[str, Any]:
        return {name: graph.input(name, dnn.TensorSpec(a.shape, a.dtype, a.stride())) for name, a in arrays.items()}

    g = dnn.Graph()
    y = g.convolution(*declared(g, x=x, weight=weight).values(), padding=weight.shape[-1] // 2)
    g.output("y", y, dtype=_TYPE)
    for name, sums in zip(("sums", "square_sums"), g.channel_sums(y), strict=True):
        g.output(name, sums)
    convolve = g.build().bind(x=x, weight=weight)
    z, *sums = convolve()

    g, named = dnn.Graph(), {"sums": sums[0], "square_sums": sums[1]}
    named |= {name: array.as_strided(sums[0].shape, sums[0].stride()) for name, array in parameters.items()}
    results = g.batch_norm_finalize(**declared(g, **named), count=z.numel() // z.shape[1])
    for name, result in results._asdict().items():
        g.output(f"new_{name}", result)
    finalize = g.build().bind(**named)
    factor, shift, *_ = finalize()

    g = dnn.Graph()
    operands = declared(g, z=z, factor=factor, shift=shift)
    g.output("y", g.pointwise("relu_fwd", operands["z"] * operands["factor"] + operands["shift"]), dtype=_TYPE)
    finish = g.build().bind(z=z, factor=factor, shift=shift)
    return Side(lambda: [convolve(), finalize(), finish()][-1])


def _measure(channels: int, outputs: int, side: int, taps: int, row: Row) -> None:
    x = random((_BATCH, channels, side, side), _TYPE, "channels last")
    weight = random((outputs, channels, taps, taps), _TYPE, "channels last") / (channels * taps**2) ** 0.5
    names = ("scale", "bias", "running_mean", "running_var")
    parameters = {name: torch.rand(outputs, device=x.device) + 0.5 for name in names}
    convolution, norm = dnn.Convolution(padding=taps // 2), dnn.BatchNorm(activation="relu")

    def exact(x: Any, weight: Any, scale: Any, bias: Any) -> Any:
        return functional.batch_norm(functional.conv2d(x, weight, padding="same"), None, None, scale, bias, True).relu()

    sides: Sides = {
        OURS: partial(_fused, x, weight, parameters),
        UNFUSED: lambda: Side(lambda: norm.forward(convolution(x, weight), **parameters)[0]),
    }
    time_kernels(row, sides, in_float64(exact, [x, weight, parameters["scale"], parameters["bias"]]))
