"""Batch norm's kernel time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from random import Random
from typing import Any

import backends
import torch
from harness import LAYOUTS, Side, Sides, check, in_float64, random, time_kernels, with_autograd, with_operation
from report.results import COPY, OURS, Row
from report.targets import LARGE_SHAPE

import cudnn_py as dnn
from sections import Case

EPS, MOMENTUM = 1e-5, 0.1
SMALL_SHAPE = (128, 2048, 7, 7)

_TYPES = ("float32", "float16", "bfloat16")
_FEWEST_SAMPLES = 4

_Shape = tuple[int, ...]
_LAID_OUT: list[tuple[_Shape, str]] = [*product((LARGE_SHAPE, SMALL_SHAPE), LAYOUTS), ((8192, 1024), "channels last")]


def training() -> Iterator[Case]:
    """Forward+backward, with float32 parameters. Both sides update the running statistics. The two smaller shapes
    fit partly or wholly in the GPU's cache. PyTorch's figure is the faster of those with and without cuDNN.
    """
    return _cases(_training)


def inference() -> Iterator[Case]:
    """The output alone, with float32 parameters. The plain copy reads and writes as many bytes. PyTorch's figure is
    the faster of those with and without cuDNN.
    """
    return _cases(_inference)


def random_inference() -> Iterator[Case]:
    """Inference on 30 random shapes, each in a random type. Two in five have channels first, as many have them last,
    and the rest are (rows, channels). The elements (2^22 to 2^27), the channels (16 to 2,048, in steps of 16) and the
    side of an image (7 to 112) are uniform in their logarithms. Each shape gets its own kernels, with dynamic=False.
    """
    rng = Random(0)
    for number in range(30):
        shape, layout = _draw_shape(rng, number)
        dtype = rng.choice(_TYPES)
        yield {"shape": str(shape), "layout": layout, "type": dtype}, partial(_inference, shape, dtype, layout)


def _draw_shape(rng: Random, number: int) -> tuple[_Shape, str]:
    def between(low: float, high: float) -> int:
        return round(low * math.pow(high / low, rng.random()))

    while True:
        size, channels = between(2**22, 2**27), 16 * between(1, 128)
        image = () if number % 5 == 4 else (between(7, 112),) * 2
        if (samples := math.ceil(size / channels / math.prod(image))) >= _FEWEST_SAMPLES:
            return (samples, channels, *image), "channels first" if number % 5 < 2 else "channels last"


def arrays(shape: _Shape, dtype: str, layout: str) -> list[Any]:
    """x, scale, bias, running mean and running variance."""
    scale, bias, mean, spread = (random(shape[1:2], "float32") for _ in range(4))
    return [_data(shape, dtype, layout).mul_(2).add_(1), scale, bias, mean, spread.abs() + 0.5]


def normalize(x: Any, scale: Any, bias: Any, mean: Any, var: Any, training: bool = False) -> Any:
    return torch.nn.functional.batch_norm(x, mean, var, scale, bias, training, MOMENTUM, EPS)


def _cases(measure: Callable[[_Shape, str, str, Row], None]) -> Iterator[Case]:
    for (shape, layout), dtype in product(_LAID_OUT, _TYPES):
        yield {"shape": str(shape), "layout": layout, "type": dtype}, partial(measure, shape, dtype, layout)


def _data(shape: _Shape, dtype: str, layout: str) -> Any:
    return random(shape, dtype, layout) if len(shape) == 4 else random(shape, dtype)


def _repeats(shape: _Shape) -> int:
    return 3 if math.prod(shape) >= math.prod(LARGE_SHAPE) else 10


def _training(shape: _Shape, dtype: str, layout: str, row: Row) -> None:
    x, scale, bias, *running = arrays(shape, dtype, layout)
    inputs, dy, op = [x, scale, bias], _data(shape, dtype, layout), dnn.BatchNorm(eps=EPS, momentum=MOMENTUM)
    updated = [array.double() for array in running]
    expected = in_float64(partial(normalize, mean=updated[0], var=updated[1], training=True), inputs, dy)

    def ours(mean: Any, var: Any) -> Side:
        row.details["route"] = op.plan_forward(*inputs, mean, var).route
        return with_operation(op, [*inputs, mean, var], dy, gradients=3)

    def theirs(mean: Any, var: Any) -> Side:
        return with_autograd(partial(normalize, mean=mean, var=var, training=True), inputs, dy)

    def with_own_statistics(make: Callable[[Any, Any], Side]) -> Side:
        """They change with every call, so they are checked after the first."""
        own = [array.clone() for array in running]
        side = make(*own)
        side.call()
        check(own, updated)
        return side

    sides: Sides = {
        OURS: partial(with_own_statistics, ours),
        **backends.batch_norm(partial(with_own_statistics, theirs)),
    }
    time_kernels(row, sides, expected, _repeats(shape))


def _inference(shape: _Shape, dtype: str, layout: str, row: Row) -> None:
    inputs, op = arrays(shape, dtype, layout), dnn.BatchNorm(training=False, eps=EPS, dynamic=False)
    x, out = inputs[0], torch.empty_like(inputs[0])

    def ours() -> Side:
        row.details["route"] = op.plan(*inputs).route
        return with_operation(op, inputs)

    sides = {
        OURS: ours,
        **backends.batch_norm(lambda: with_autograd(normalize, inputs)),
        COPY: lambda: Side(lambda: out.copy_(x), expected=[x]),
    }
    time_kernels(row, sides, in_float64(normalize, inputs), _repeats(shape))
