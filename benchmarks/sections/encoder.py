"""An encoder's training step at a new length each time, in two processes that share a disk cache."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import backends
import torch
from compilations import Compilations, empty_caches
from harness import DEVICE, Side, attempt, random
from new_sizes import COUNT, Problem, draw, time_new_sizes
from report.results import KNOWN_LENGTH, OURS, SECOND_PROCESS, WHOLE_CASE, Row, compilations_in
from training import transformer

import cudnn_py.torch
from sections import Case, startup

_LAYERS, _BATCH, _LENGTHS = 6, 8, (16, 512)


def cases() -> Iterator[Case]:
    """Forward and backward through 6 layers of width 768 with 12 heads, under autocast to bfloat16, with the layer
    norms and attention of `cudnn_py.torch`. The 200 steps have 8 sequences of a distinct length from 16 to 512, drawn
    log-uniformly. The known length is their median, and comes first, so it has exact kernels. The figures are the
    median wall time until the GPU is done, from empty caches. PyTorch's is that of its fastest attention backend. A
    second process then takes the same steps with the disk cache that these left. There ours alone pays for PyTorch's
    own layers being slower at a new length, which the sides share in the first process.
    """
    yield {"model": f"{_LAYERS} layers"}, _measure


def second_process() -> dict[str, float]:
    """Take our steps alone, and give their median and the number of compilations."""
    row = Row({})
    with Compilations(SECOND_PROCESS) as log:
        _time_steps(row, alone=True)
    if row.errors:
        raise RuntimeError("\n".join(row.errors.values()))
    return {"median": row.figures[OURS], "compilations": log.counts[SECOND_PROCESS]}


def _measure(row: Row) -> None:
    with empty_caches() as folder:
        with Compilations("first process") as log:
            _time_steps(row, alone=False)
        log.store(row)
        if OURS in row.figures and WHOLE_CASE not in row.errors:
            with attempt(row, SECOND_PROCESS):
                found = startup.in_fresh_process("encoder", CUDNN_PY_CACHE_DIR=folder)
                row.figures[SECOND_PROCESS] = found["median"]
                row.details[compilations_in(SECOND_PROCESS)] = found["compilations"]


def _model(functions: Any) -> Any:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return transformer.encoder(functions, _LAYERS)


def _step(model: Any, x: Any, dy: Any) -> Side:
    """Computes every gradient, and gives the output and the gradients of `x` and of the first attention's weights."""
    leaf = x.detach().requires_grad_()
    leaves = [leaf, model[0].qkv.weight]
    leaves += [parameter for parameter in model.parameters() if parameter is not leaves[1]]

    def call() -> list[Any]:
        with torch.autocast(DEVICE, torch.bfloat16):  # which leaves float64 alone
            y = model(leaf)
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)[:2]]

    return Side(call, read=lambda results: [result.bfloat16() for result in results])  # the type sets the tolerance


def _time_steps(row: Row, alone: bool) -> None:
    ours, theirs = _model(cudnn_py.torch), _model(torch.nn.functional)
    wide = _model(torch.nn.functional).double()

    def arrays(length: int) -> list[Any]:
        return [random((_BATCH, length, transformer.WIDTH), "float32") for _ in range(2)]

    def expected(x: Any, dy: Any) -> Any:
        return _step(wide, x.double(), dy.double()).call()

    sizes = draw(COUNT + 1, _LENGTHS)
    sizes.remove(median := sorted(sizes)[COUNT // 2])
    row.details["known length"] = median[0]
    fixed = arrays(*median)
    known = _step(ours, *fixed)._replace(expected=expected(*fixed))
    known.call()

    def problem(length: int) -> Problem:
        inputs = arrays(length)
        others = {KNOWN_LENGTH: lambda: known, **backends.attention(partial(_step, theirs, *inputs))}
        return Problem({OURS: partial(_step, ours, *inputs), **({} if alone else others)}, partial(expected, *inputs))

    time_new_sizes(row, sizes, problem)
