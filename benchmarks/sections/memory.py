"""The GPU memory that a call takes, and whether any memory grows over many calls or many sizes."""

from __future__ import annotations

import gc
import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

import torch
from compilations import empty_caches
from harness import check, in_float64, random
from report.results import Row

import cudnn_py as dnn
from sections import Case, attention, batch_norm, host, multi_head_attention

_MIB = 2**20
_CALLS, _WARMING_CALLS = 100_000, 2_000
_SIZES, _WARMING_SIZES, _SMALLEST, _CHECKED_SIZES, _SECONDS = 10_000, 2_000, 4_097, 5, 40

_Problem = tuple[Any, list[Any]]  # an operation and its inputs


def peaks() -> Iterator[Case]:
    """The most bytes requested from PyTorch's allocator at once during a call on dense inputs, beside the call's
    results (outputs, saved state or gradients) and its plan's `workspace_size`. The shapes are those of the
    timings, with (128, 2048, 7, 7) in float16 and channels last for batch norm.
    """
    yield {"operation": "batch-norm inference", "call": "output"}, partial(_peak, partial(_norm, False), "output")
    problems: dict[str, Callable[[], _Problem]] = {
        "batch-norm training": partial(_norm, True),
        "fused attention": _attention,
        "multi-head attention": _multi_head_attention,
    }
    for (name, problem), call in product(problems.items(), ("forward", "backward")):
        yield {"operation": name, "call": call}, partial(_peak, problem, call)


def growth() -> Iterator[Case]:
    """Memory in use after the calls, less that before. They allocate their outputs, and alternate between the batch
    norm and the attention whose host time is measured. The device's figure is from `cudaMemGetInfo`, and the
    host's is the resident set.
    """
    yield {"calls": f"{_CALLS:,}"}, _growth


def dynamic_growth() -> Iterator[Case]:
    """Memory in use after calls at 10,000 distinct sizes, less that after the 2,000 others that came first and filled
    the caches. The sizes are 4,097 to 16,096 in random order: the rows of a layer norm of width 256, or the keys of a
    decoding step with 4 heads of size 64, both in float16. The device's figure is from `cudaMemGetInfo` once PyTorch
    has returned its unused blocks, and the host's is the resident set.
    """
    yield {"operation": "layer norm"}, _over_rows
    yield {"operation": "decoding"}, _over_keys


def _norm(training: bool) -> _Problem:
    op = dnn.BatchNorm(training=training, eps=batch_norm.EPS, momentum=batch_norm.MOMENTUM)
    return op, batch_norm.arrays(batch_norm.SMALL_SHAPE, "float16", "channels last")


def _attention() -> _Problem:
    return dnn.ScaledDotProductAttention(), [random(attention.SHAPE, "bfloat16") for _ in range(3)]


def _multi_head_attention() -> _Problem:
    layer = multi_head_attention
    op, x = layer.operation(), random((layer.BATCH, layer.LENGTH, layer.SIZE), "float16")
    return op, [x, x, x, layer.packed_weights(op, layer.pytorch_layer())]


def _bytes(results: Any) -> int:
    if isinstance(results, tuple):
        return sum(map(_bytes, results))
    return 0 if results is None else int(results.nbytes)


def _requested(statistic: str) -> int:
    """Unlike `memory_allocated`, this is not rounded up to the allocator's block sizes."""
    return int(torch.cuda.memory_stats()[f"requested_bytes.all.{statistic}"])


def _peak(problem: Callable[[], _Problem], kind: str, row: Row) -> None:
    op, inputs = problem()
    if kind == "output":
        plan, call = op.plan(*inputs), partial(op, *inputs)
    elif kind == "forward":
        plan, call = op.plan_forward(*inputs), partial(op.forward, *inputs)
    else:
        y, saved = op.forward(*inputs)
        plan = op.plan_forward(*inputs).plan_backward()
        call = partial(op.backward, torch.randn_like(y), *inputs, y=y, saved=saved)
    call()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = _requested("current")
    results = _bytes(call())
    peak, needed = _requested("peak") - before, results + plan.workspace_size
    row.figures |= {
        "peak": peak / _MIB,
        "results + workspace": needed / _MIB,
        "workspace": plan.workspace_size / _MIB,
    }
    row.details |= {"workspace's share, %": 100 * plan.workspace_size / needed, "route": plan.route}


def _in_use() -> dict[str, float]:
    gc.collect()
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    used = {"device": total - free, "PyTorch's allocator": _requested("current")}
    if (pages := Path("/proc/self/statm")).exists():
        used["host"] = int(pages.read_text().split()[1]) * mmap.PAGESIZE
    return {name: size / _MIB for name, size in used.items()}


def _growth(row: Row) -> None:
    norm, attend = dnn.BatchNorm(training=False, eps=batch_norm.EPS), dnn.ScaledDotProductAttention()
    arrays = batch_norm.arrays(host.NORM_SHAPE, "float16", "channels last")
    qkv = [random(host.ATTENTION_SHAPE, "float16") for _ in range(3)]
    expected = in_float64(batch_norm.normalize, arrays)
    expected += in_float64(torch.nn.functional.scaled_dot_product_attention, qkv)

    def in_use_after(calls: int) -> dict[str, float]:
        for _ in range(calls // 2 - 1):
            norm(*arrays)
            attend(*qkv)
        check([norm(*arrays), attend(*qkv)], expected)
        return _in_use()

    _store_growth(row, in_use_after(_WARMING_CALLS), in_use_after(_CALLS))


def _over_rows(row: Row) -> None:
    x, scale, bias = (random(size, "float16") for size in ((_SMALLEST + _WARMING_SIZES + _SIZES, 256), (256,), (256,)))

    def normalize(x: Any, scale: Any, bias: Any) -> Any:
        return torch.nn.functional.layer_norm(x, scale.shape, scale, bias)

    _over_sizes(row, dnn.LayerNorm(), normalize, lambda rows: [x[:rows], scale, bias])


def _over_keys(row: Row) -> None:
    q, k, v = (random((1, 4, steps, 64), "float16") for steps in (1, 2**14, 2**14))
    attend = torch.nn.functional.scaled_dot_product_attention
    _over_sizes(row, dnn.ScaledDotProductAttention(), attend, lambda keys: [q, k[:, :, :keys], v[:, :, :keys]])


def _over_sizes(row: Row, op: Any, function: Callable[..., Any], inputs: Callable[[int], list[Any]]) -> None:
    count, start = _WARMING_SIZES + _SIZES, time.perf_counter()
    sizes = Random(0).sample(range(_SMALLEST, _SMALLEST + count), count)

    def in_use_after(some: Sequence[int]) -> dict[str, float]:
        for size in some:
            op(*inputs(size))
            if time.perf_counter() - start > _SECONDS:
                raise TimeoutError(f"the first {sizes.index(size) + 1:,} of {count:,} sizes took over {_SECONDS} s")
        torch.cuda.empty_cache()
        return _in_use()

    with empty_caches():
        before, after = in_use_after(sizes[:_WARMING_SIZES]), in_use_after(sizes[_WARMING_SIZES:])
        for size in sizes[-_CHECKED_SIZES:]:  # only now, since PyTorch may load kernels for each size
            arrays = inputs(size)
            arrays[0].normal_()  # so that no earlier output is right
            check([op(*arrays)], in_float64(function, arrays))
    _store_growth(row, before, after)


def _store_growth(row: Row, before: dict[str, float], after: dict[str, float]) -> None:
    for name in before:
        row.figures[name] = after[name] - before[name]
        row.details[f"{name} before, MiB"] = before[name]
