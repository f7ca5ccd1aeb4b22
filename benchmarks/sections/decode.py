"""A decoding loop, whose key length grows by one with each step."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from harness import attempt, check, in_float64, random
from report.results import OURS, PYTORCH, Row
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import cudnn_py as dnn
from sections import Case

_BATCH, _HEADS, _SIZE, _CAPACITY = 4, 16, 128, 2048
_STEPS = {OURS: 400, PYTORCH: 15}
_SECONDS = 5.0  # a side that builds a plan at every step stops early


def cases() -> Iterator[Case]:
    """One query for each of 4 sequences and 16 heads of size 128, in float16. The keys grow by one each step, from
    a length of 1,000 in a cache of 2,048 or from 1,500 when concatenated. The figures are the mean wall time from
    the call until the GPU is done, over the steps after the first two, which compile a graph each. PyTorch uses
    its cuDNN backend.
    """
    yield {"keys and values": "slices of a cache"}, partial(_measure, 1000, False)
    yield {"keys and values": "newly concatenated"}, partial(_measure, 1500, True)


def _measure(first: int, packed: bool, row: Row) -> None:
    q = random((_BATCH, _HEADS, 1, _SIZE), "float16")
    caches = [random((_BATCH, _HEADS, _CAPACITY, _SIZE), "float16") for _ in range(2)]

    def inputs(length: int) -> list[Any]:
        parts = [cache[:, :, :length] for cache in caches]
        return [q, *(torch.cat([part[:, :, :-1], part[:, :, -1:]], 2) if packed else part for part in parts)]

    sides = {OURS: dnn.ScaledDotProductAttention(), PYTORCH: scaled_dot_product_attention}
    for name, attend in sides.items():
        with attempt(row, name):
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                outputs, times = _loop(attend, inputs, range(first, first + 2 + _STEPS[name]))
            # A length can be new only once, so the values are checked afterwards: the last sequence at every step.
            for length, y in enumerate(outputs, first):
                last = [q[-1:], *(cache[-1:, :, :length] for cache in caches)]
                check([y], in_float64(scaled_dot_product_attention, last))
            row.figures[name] = statistics.fmean(times[2:])
            row.details[f"{name} median, ms"] = statistics.median(times[2:])
            if name == OURS:
                row.details |= {f"{name} slowest, ms": max(times[2:]), f"{name} first two, ms": sum(times[:2])}
            row.details[f"{name} steps"] = len(times) - 2


def _loop(
    attend: Callable[..., Any], inputs: Callable[[int], list[Any]], lengths: range
) -> tuple[list[Any], list[float]]:
    """Each step's output and milliseconds."""
    outputs: list[Any] = []
    times: list[float] = []
    for length in lengths:
        if sum(times[2:]) > _SECONDS * 1e3:
            break
        arrays = inputs(length)
        torch.cuda.synchronize()
        start = time.perf_counter()
        outputs.append(attend(*arrays))
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return outputs, times
