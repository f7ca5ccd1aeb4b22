"""The host time of `cudnn_py.torch`'s functions under autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import backends
import torch
from harness import Side, in_float64, random, time_host
from report.results import OURS, PYTORCH, Row
from torch.nn import functional

import cudnn_py.torch as ours
from sections import Case

_IMAGES, _HEADS, _ROWS, _TYPE = (8, 64, 8, 8), (2, 4, 128, 64), (64, 256), "float16"


def cases() -> Iterator[Case]:
    """A function of `cudnn_py.torch` and `torch.autograd.grad` of all its inputs, in float16, on data so small that the
    GPU keeps up. The median of alternating batches of 200 calls. PyTorch's figure is that of its fastest backend.
    Autograd runs backward in a thread of its own, unless `set_multithreading_enabled(False)` keeps it in the caller's.
    A whole step changes threads only once, so the rows with one thread are nearer to what each of its layers costs.
    """
    for threads, name in product((2, 1), ("batch norm", "convolution", "attention", "layer norm")):
        yield {"function": name, "threads": str(threads)}, partial(_measure, name, threads)


def _problem(name: str) -> tuple[Callable[..., Any], list[Any]]:
    """Give a function of a module of functions and the inputs, and those inputs."""
    images, channels = random(_IMAGES, _TYPE, "channels last"), _IMAGES[1]
    if name == "batch norm":
        running = [torch.ones(channels, device=images.device) for _ in range(2)]

        def normalize(functions: Any, x: Any, scale: Any, bias: Any) -> Any:
            mean, var = running if x.dtype == images.dtype else (None, None)
            return functions.batch_norm(x, mean, var, scale, bias, True)

        return normalize, [images, *(random((channels,), "float32") for _ in range(2))]
    if name == "convolution":
        weight = random((channels, channels, 3, 3), _TYPE, "channels last") / 24
        return lambda functions, x, weight: functions.conv2d(x, weight, None, 1, 1), [images, weight]
    if name == "attention":
        return lambda functions, *qkv: functions.scaled_dot_product_attention(*qkv), [
            random(_HEADS, _TYPE) for _ in "qkv"
        ]
    inputs = [random(shape, _TYPE) for shape in (_ROWS, _ROWS[1:], _ROWS[1:])]
    return lambda functions, x, scale, bias: functions.layer_norm(x, _ROWS[1:], scale, bias), inputs


def _measure(name: str, threads: int, row: Row) -> None:
    function, inputs = _problem(name)
    dy, leaves = torch.randn_like(inputs[0]), [x.detach().requires_grad_() for x in inputs]

    def side(functions: Any) -> Side:
        return Side(lambda: list(torch.autograd.grad(function(functions, *leaves), leaves, dy)))

    theirs = partial(side, functional)
    makers: dict[str, Any] = {"batch norm": backends.batch_norm, "attention": backends.attention}
    ways = makers[name](theirs) if name in makers else {PYTORCH: theirs}
    expected = in_float64(partial(function, functional), inputs, dy)[1:]
    with torch.autograd.set_multithreading_enabled(threads > 1):
        time_host(row, {OURS: partial(side, ours), **ways}, expected)
