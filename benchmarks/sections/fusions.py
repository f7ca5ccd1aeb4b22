"""The operations that fuse what PyTorch does in several steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from harness import PASSES, Side, in_float64, random, time_kernels, with_autograd, with_operation
from report.results import COMPILED, OURS, PYTORCH, UNFUSED, Row
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import cudnn_py as dnn
from sections import Case

_ATTENTION, _ROWS, _TOKENS, _IMAGES = (4, 16, 4096, 128), (16384, 4096), (16, 1024, 1152), (128, 128, 28, 28)
_TYPE, _EPS = "bfloat16", 1e-5


def cases() -> Iterator[Case]:
    """Kernel times in bfloat16: causal attention on (4, 16, 4096, 128), add + RMS norm on (16384, 4096), adaptive layer
    norm on (16, 1024, 1152), and a 3x3 convolution of (128, 128, 28, 28), channels last. "Compiled" is Inductor, with
    FlexAttention for ALiBi. Without the fusion, attention has no sinks, or gets ALiBi as a bias.
    """
    for (fusion, measure), (name, backward) in product(_FUSIONS.items(), PASSES.items()):
        yield {"fusion": fusion, "pass": name}, partial(measure, backward)


def _attend(op: Any, inputs: Sequence[Any], dy: Any, needs: Sequence[str] = ("q", "k", "v"), **keywords: Any) -> Side:
    def both() -> list[Any]:
        y, saved = op.forward(*inputs, **keywords)
        return [y, *op.backward(dy, *inputs, y=y, saved=saved, needs=needs, **keywords)[:3]]

    return Side((lambda: op(*inputs, **keywords)) if dy is None else both)


def _attention_problem(backward: bool) -> tuple[Any, list[Any], Any]:
    *inputs, dy = (random(_ATTENTION, _TYPE) for _ in range(4))
    return dnn.ScaledDotProductAttention(causal=True), inputs, dy if backward else None


def _last_head(inputs: Sequence[Any], dy: Any, bias: Any = 0.0, sink: float = -torch.inf) -> list[Any]:
    """Compute the expected values of the last head, which can be checked alone."""

    def attend(q: Any, k: Any, v: Any) -> Any:
        scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
        return functional.pad(scores, (0, 1), value=sink).softmax(-1)[..., :-1] @ v

    return in_float64(attend, [x[-1:, -1:] for x in inputs], None if dy is None else dy[-1:, -1:])


def _sinks(backward: bool, row: Row) -> None:
    (op, inputs, dy), sinks = _attention_problem(backward), random(_ATTENTION[1:2], "float32")
    sides: dict[str, Callable[[], Side]] = {
        OURS: partial(_attend, op, inputs, dy, ("q", "k", "v", "sinks"), sinks=sinks),
        UNFUSED: lambda: _attend(op, inputs, dy)._replace(expected=_last_head(inputs, dy)),
    }
    time_kernels(row, sides, _last_head(inputs, dy, sink=float(sinks[-1])), repeats=2)


def _alibi(backward: bool, row: Row) -> None:
    (op, inputs, dy), (_, heads, steps, _) = _attention_problem(backward), _ATTENTION
    slopes = 2 ** (-8 * torch.arange(1, heads + 1, device="cuda") / heads)
    positions = torch.arange(steps, device="cuda")
    bias = (positions - positions[:, None]) * slopes[:, None, None]

    def flex() -> Side:
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, steps, steps)
        compiled = torch.compile(flex_attention, dynamic=False)
        attend = partial(compiled, score_mod=lambda s, b, h, i, j: s + slopes[h] * (j - i), block_mask=mask)
        return with_autograd(attend, inputs, dy)

    sides: dict[str, Callable[[], Side]] = {
        OURS: partial(_attend, op, inputs, dy, alibi_slopes=slopes),
        UNFUSED: partial(_attend, op, inputs, dy, bias=bias.to(inputs[0].dtype)),
        COMPILED: flex,
    }
    time_kernels(row, sides, _last_head(inputs, dy, bias[-1].double()), repeats=2)


def _compare(row: Row, ours: Callable[[], Side], function: Callable[..., Any], inputs: Sequence[Any], dy: Any) -> None:
    sides: dict[str, Callable[[], Side]] = {
        OURS: ours,
        PYTORCH: partial(with_autograd, function, inputs, dy),
        COMPILED: lambda: with_autograd(torch.compile(function, dynamic=False), inputs, dy),
    }
    time_kernels(row, sides, in_float64(function, inputs, dy))


def _add_and_norm(backward: bool, row: Row) -> None:
    """PyTorch gives one gradient for both terms of the sum, so we are asked for one too."""
    op, (x, residual, *dy) = dnn.AddRMSNorm(eps=_EPS), (random(_ROWS, _TYPE) for _ in range(4))
    scale = random(_ROWS[1:], _TYPE)

    def function(x: Any, residual: Any, scale: Any) -> list[Any]:
        total = x + residual
        return [functional.rms_norm(total, _ROWS[1:], scale, _EPS), total]

    def ours() -> list[Any]:
        if not backward:
            return [*op(x, residual, scale)]
        y, saved = op.forward(x, residual, scale)
        grads = op.backward(dy, x, residual, scale, y=y, saved=saved, needs=("x", "scale"))
        return [*y, grads.x, grads.scale]

    def theirs(function: Callable[..., Any], dtype: Any = x.dtype) -> list[Any]:
        leaves = [own.to(dtype).detach().requires_grad_(backward) for own in (x, scale)]
        y = function(leaves[0], residual.to(dtype), leaves[1])
        grads = torch.autograd.grad(y, leaves, [own.to(dtype) for own in dy]) if backward else ()
        return [*(own.detach() for own in y), *grads]

    sides: dict[str, Callable[[], Side]] = {
        OURS: lambda: Side(ours),
        PYTORCH: lambda: Side(partial(theirs, function)),
        COMPILED: lambda: Side(partial(theirs, torch.compile(function, dynamic=False))),
    }
    time_kernels(row, sides, theirs(function, torch.float64))


def _adaptive(backward: bool, row: Row) -> None:
    def function(x: Any, scale: Any, bias: Any) -> Any:
        return torch.addcmul(bias, functional.layer_norm(x, _TOKENS[2:], eps=_EPS), scale)

    inputs = [random(shape, _TYPE) for shape in (_TOKENS, *[(_TOKENS[0], 1, _TOKENS[2])] * 2)]
    dy = random(_TOKENS, _TYPE) if backward else None
    _compare(row, partial(with_operation, dnn.AdaptiveLayerNorm(eps=_EPS), inputs, dy), function, inputs, dy)


def _residual(backward: bool, row: Row) -> None:
    def function(x: Any, weight: Any, bias: Any, residual: Any) -> Any:
        return (functional.conv2d(x, weight, bias, padding=1) + residual).relu()

    op, channels = dnn.Convolution(padding=1, activation="relu"), _IMAGES[1]
    x, residual, dy = (random(_IMAGES, _TYPE, "channels last") for _ in range(3))
    inputs = [x, random((channels, channels, 3, 3), _TYPE, "channels last") / 32, random((channels,), _TYPE)]
    dy *= abs(functional.conv2d(*inputs, padding=1) + residual) > 0.1  # rounding decides the gradient near 0

    def both() -> list[Any]:
        y, saved = op.forward(*inputs, residual=residual)
        return [y, *op.backward(dy, *inputs, residual=residual, y=y, saved=saved)]

    ours = Side(both if backward else partial(op, *inputs, residual=residual))
    _compare(row, lambda: ours, function, [*inputs, residual], dy if backward else None)


_FUSIONS = {
    "sinks": _sinks,
    "ALiBi": _alibi,
    "add + RMS norm": _add_and_norm,
    "adaptive layer norm": _adaptive,
    "convolution + bias + residual + ReLU": _residual,
}
