"""The CTC loss, which waits for the GPU, and so is timed by the clock."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from harness import DEVICE, alternate, attempt, check, in_float64, random, with_autograd
from report.results import OURS, PYTORCH, Row
from torch.nn import functional

import cudnn_py as dnn
from sections import Case

_SHAPE, _LABELS, _CALLS = (200, 32, 29), 40, 3
# The factor on normal logits, and the margin by which one alignment is favoured.
_SCORES = {"trained": (1, 9), "untrained": (1, 0), "underflowing": (25, 0)}
_WAYS = {"cuDNN": torch.float32, "own kernel": torch.float32, "float64": torch.float64}


def cases() -> Iterator[Case]:
    """Forward+backward from logits of 200 steps, a batch of 32 and 29 classes, with 40 labels each on the host. The
    figures are the wall time from the call until the GPU is done, so they include our read-back, which a CUDA graph
    would not. Trained scores favour one alignment by 9, untrained ones are normal, and underflowing ones are 25 times
    that. New labels are recorded anew in each call. PyTorch's figure is that of its fastest way that is right:
    cuDNN's call or its own kernel after a float32 log-softmax, or its own kernel in float64.
    """
    for scores, dtype, labels in itertools.product(_SCORES, ("float32", "bfloat16"), ("repeated", "new")):
        yield {"scores": scores, "type": dtype, "labels": labels}, partial(_measure, scores, dtype, labels == "new")


def _batch(scores: str, dtype: str) -> tuple[Any, Any]:
    (steps, batch, classes), (factor, margin) = _SHAPE, _SCORES[scores]
    targets = torch.randint(1, classes, (batch, _LABELS), dtype=torch.int32)
    states = torch.stack([targets, torch.zeros_like(targets)], 2).flatten(1)
    alignment = states[:, torch.arange(steps) * 2 * _LABELS // steps].T.long().to(DEVICE)
    return factor * random(_SHAPE, dtype) + margin * functional.one_hot(alignment, classes), targets


def _ours(x: Any, targets: Any, dy: Any) -> list[Any]:
    op, inputs = dnn.CTCLoss(), (x, targets.numpy(), [_SHAPE[0]] * _SHAPE[1], [_LABELS] * _SHAPE[1])
    y, saved = op.forward(*inputs)
    return [y, *op.backward(dy, *inputs, saved=saved)]


def _loss(dtype: Any, targets: Any, x: Any) -> Any:
    logs = functional.log_softmax(x, 2, dtype=dtype)
    return functional.ctc_loss(logs, targets, [_SHAPE[0]] * _SHAPE[1], [_LABELS] * _SHAPE[1]).to(x.dtype)


def _pytorch(way: str, x: Any, targets: Any, dy: Any) -> Any:
    """PyTorch gives concatenated int32 labels on the host to cuDNN."""
    labels = targets.flatten() if way == "cuDNN" else targets.long().to(DEVICE)
    return with_autograd(partial(_loss, _WAYS[way], labels), [x], dy).call()


def _measure(scores: str, dtype: str, is_new: bool, row: Row) -> None:
    x, targets = _batch(scores, dtype)
    dy = x.new_ones(())
    expected = in_float64(partial(_loss, torch.float64, targets.long().to(DEVICE)), [x], dy)

    def timer(side: Callable[..., Any]) -> float:
        batches = [_batch(scores, dtype) if is_new else (x, targets) for _ in range(_CALLS)]
        torch.cuda.synchronize()
        start = time.perf_counter()
        for batch in batches:
            side(*batch, dy)
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / _CALLS * 1e3

    timers, wrong = {}, []
    with attempt(row, OURS):
        check(_ours(x, targets, dy), expected)
        timers[OURS] = partial(timer, _ours)
    for way in _WAYS:
        with attempt(row, name := f"{PYTORCH}/{way}"):
            results = _pytorch(way, x, targets, dy)
            try:
                check(results, expected)
                timers[name] = partial(timer, partial(_pytorch, way))
            except AssertionError:
                wrong.append(way)
    row.details[f"wrong ways of {PYTORCH}"] = ", ".join(wrong) or "none"
    alternate(row, timers)
