"""The kernel time of pooling, softmax, a linear layer, an activation and local response normalization."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from harness import DEVICE, LAYOUTS, in_float64, random, time_kernels, with_autograd, with_operation
from report.results import OURS, PYTORCH, Row
from torch.nn import functional

import cudnn_py as dnn
from sections import Case

_IMAGES, _SCORES, _FEATURES = (128, 64, 112, 112), ((16384, 1000), (4096, 50257)), (8192, 4096)
_MAPS = (128, 96, 55, 55)


def cases() -> Iterator[Case]:
    """Forward+backward in float16, with all gradients. Max pooling has a 3 by 3 window, stride 2 and padding 1. The
    linear layer has a bias, and as many outputs as inputs. Local response norm has a window of 5.
    """

    def case(name: str, shape: tuple[int, ...], op: Any, function: Any, inputs: Callable[[], list[Any]]) -> Case:
        return {"operation": name, "shape": str(shape)}, partial(_measure, op, function, inputs)

    window: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
    for layout in LAYOUTS:
        pool = partial(functional.max_pool2d, **window)
        yield case(f"max pooling, {layout}", _IMAGES, dnn.Pooling(**window), pool, partial(_without_ties, layout))
    for log, shape in product((False, True), _SCORES):
        name, softmax = ("log-softmax", functional.log_softmax) if log else ("softmax", functional.softmax)
        yield case(name, shape, dnn.Softmax(log=log), partial(softmax, dim=-1), partial(_random, shape))
    size = _FEATURES[1]
    yield case("linear", _FEATURES, dnn.Linear(), functional.linear, partial(_random, _FEATURES, (size, size), (size,)))
    yield case("GELU", _FEATURES, dnn.Activation(mode="gelu"), functional.gelu, partial(_random, _FEATURES))
    for layout in LAYOUTS:
        lrn, inputs = partial(functional.local_response_norm, size=5), partial(_random, _MAPS, layout=layout)
        yield case(f"local response norm, {layout}", _MAPS, dnn.LocalResponseNorm(size=5), lrn, inputs)


def _random(*shapes: tuple[int, ...], layout: str = "channels first") -> list[Any]:
    return [random(shape, "float16", layout) for shape in shapes]


def _without_ties(layout: str) -> list[Any]:
    """Either of two equal maxima may get the gradient, so each place in a window has its own remainder modulo 9."""
    rows, columns = (torch.arange(size, device=DEVICE) % 3 for size in _IMAGES[2:])
    whole = 9 * torch.randint(-200, 200, _IMAGES, device=DEVICE) + 3 * rows[:, None] + columns  # exact in float16
    return [(whole.half() / 1024).contiguous(memory_format=LAYOUTS[layout])]


def _measure(op: Any, function: Callable[..., Any], make_inputs: Callable[[], list[Any]], row: Row) -> None:
    inputs = make_inputs()
    dy = torch.randn_like(function(*inputs))
    row.details["route"] = op.plan_forward(*inputs).route
    sides = {OURS: partial(with_operation, op, inputs, dy), PYTORCH: partial(with_autograd, function, inputs, dy)}
    time_kernels(row, sides, in_float64(function, inputs, dy))
