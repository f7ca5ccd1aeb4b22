"""Fused attention's kernel time, and its wall time at new lengths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import backends
import frontend
from compilations import Compilations, empty_caches
from harness import PASSES, Side, in_float64, random, time_kernels, with_autograd, with_operation
from new_sizes import COUNT, Problem, draw, time_new_sizes
from report.results import FRONTEND, OURS, PYTORCH, Row
from torch.nn.functional import scaled_dot_product_attention

import cudnn_py as dnn
from sections import Case

SHAPE = (2, 16, 8192, 128)
_FLOAT32_SHAPES = (4, 16, 2048, 64), (2, 8, 4096, 128), (32, 12, 512, 64)
_BATCH, _HEADS, _LENGTHS, _SIZE = 4, 16, (16, 4096), 64


def cases() -> Iterator[Case]:
    """`ScaledDotProductAttention` on (2, 16, 8192, 128) in bfloat16. PyTorch's figure is that of its fastest
    backend. The speed ratio is against the faster of PyTorch and the frontend.
    """
    for (name, backward), causal in product(PASSES.items(), (False, True)):
        yield {"pass": name, "mask": "causal" if causal else "no mask"}, partial(_measure, backward, causal)


def float32() -> Iterator[Case]:
    """`ScaledDotProductAttention` in float32, without TF32, beside PyTorch's memory-efficient backend."""
    for shape, (name, backward), causal in product(_FLOAT32_SHAPES, PASSES.items(), (False, True)):
        labels = {"shape": str(shape), "pass": name, "mask": "causal" if causal else "no mask"}
        yield labels, partial(_measure_float32, shape, backward, causal)


def _measure_float32(shape: tuple[int, ...], backward: bool, causal: bool, row: Row) -> None:
    *inputs, dy = (random(shape, "float32") for _ in range(4))
    attend, dy = partial(scaled_dot_product_attention, is_causal=causal), dy if backward else None
    sides: dict[str, Callable[[], Side]] = {
        OURS: partial(with_operation, dnn.ScaledDotProductAttention(causal=causal), inputs, dy),
        PYTORCH: partial(with_autograd, attend, inputs, dy),
    }
    time_kernels(row, sides, _last_head(attend, inputs, dy), repeats=1)


def dynamic() -> Iterator[Case]:
    """Forward+backward of causal attention on (4, 16, length, 64) in bfloat16, at 200 distinct lengths from 16 to
    4,096, drawn log-uniformly. The figures are the median wall time from the call until the GPU is done, from empty
    caches. Our mean includes compiling. PyTorch goes through autograd, with its fastest backend.
    """
    yield {"lengths": "16 to 4,096"}, _new_lengths


def _new_lengths(row: Row) -> None:
    op, log = dnn.ScaledDotProductAttention(causal=True), Compilations("forward", "backward")
    attend = partial(scaled_dot_product_attention, is_causal=True)

    def problem(length: int) -> Problem:
        *inputs, dy = (random((_BATCH, _HEADS, length, _SIZE), "bfloat16") for _ in range(4))
        theirs = backends.attention(partial(with_autograd, attend, inputs, dy))
        return Problem(
            {OURS: partial(log.with_passes, op, inputs, dy), **theirs}, partial(_last_head, attend, inputs, dy)
        )

    with empty_caches(), log:
        time_new_sizes(row, draw(COUNT, _LENGTHS), problem)
    log.store(row)


def _last_head(attend: Callable[..., Any], inputs: Sequence[Any], dy: Any) -> list[Any]:
    """Compute the expected values of the last head. Heads are independent, so it can be checked alone."""
    return in_float64(attend, [x[-1:, -1:] for x in inputs], None if dy is None else dy[-1:, -1:])


def _measure(backward: bool, causal: bool, row: Row) -> None:
    inputs = [random(SHAPE, "bfloat16") for _ in range(3)]
    dy = random(SHAPE, "bfloat16") if backward else None
    attend = partial(scaled_dot_product_attention, is_causal=causal)
    expected = _last_head(attend, inputs, dy)
    sides: dict[str, Callable[[], Side]] = {
        OURS: partial(with_operation, dnn.ScaledDotProductAttention(causal=causal), inputs, dy),
        **backends.attention(partial(with_autograd, attend, inputs, dy)),
    }
    if frontend.cudnn:
        sides[FRONTEND] = partial(frontend.attention, inputs, dy, causal)
    time_kernels(row, sides, expected, repeats=1)
