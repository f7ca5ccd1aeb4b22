"""Reductions over any axes. They give the same bits on every run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, compute_type
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.reduce_tensor import ReduceTensorMode
from cudnn_py.ops.common import partial_sums, pointwise
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.layouts import like, memory_order
from cudnn_py.ops.common.pointwise_tiles import TILE
from cudnn_py.runtime.faults import has_fault

Mode = Literal["sum", "mean", "prod", "min", "max", "abs_max", "norm1", "norm2"]
MODES: tuple[Mode, ...] = get_args(Mode)

# Each of these also combines its own partial results.
_KERNELS: dict[str, ReduceTensorMode] = {
    "sum": "add",
    "mean": "add",
    "prod": "mul",
    "min": "min",
    "max": "max",
    "abs_max": "amax",
    "norm1": "norm1",
    "norm2": "norm2",
}
_OF_MAGNITUDES = ("amax", "norm1", "norm2")
_OF_NOTHING = {"prod": 1, "mean": math.nan, "min": math.inf, "max": -math.inf}

_FLOAT32_TERMS = 2**14  # one call's float32 total drifts over more
_LEAST_STEP = 1024  # the terms that a tile reduces at the least, so that there are few partial results
_LARGE = 2**20  # from this many elements on, even short sums are worth pooling


def reduce(recorder: Recorder, mode: str, x: Region, out: Region, wide: bool = False) -> None:
    """Reduce `x` along the axes where `out`, which has the same rank, has size 1.

    Long sums are taken in steps, so they do not drift. With `wide`, they are also taken in float64, so that they do not
    overflow on the way.
    """
    if not out.size:
        return
    terms, kernel, order = x.size // out.size, _KERNELS[mode], memory_order(x.spec)
    is_long = terms > _FLOAT32_TERMS and recorder.has_fixed_function  # graphs sum in pairs, which does not drift
    needs_float64 = mode in ("prod", "norm2") or (is_long and (kernel == "norm1" or (kernel == "add" and wide)))
    arithmetic = Arithmetic(recorder, FLOAT64 if needs_float64 else compute_type(x.dtype))
    spec = packed(out.shape, arithmetic.dtype, order)
    with recorder.scope():
        if not terms:
            copying.copy(recorder, staging.filled(recorder, spec, _OF_NOTHING.get(mode, 0)), out)
        elif terms > 1:
            result = staging.readable(recorder, x, like(x.spec)).flat()
            axes = [axis for axis in order if x.shape[axis] > 1]
            runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: out.shape[axis] == 1)]
            sizes = [math.prod(x.shape[axis] for axis in run) for run in runs]
            for number in _in_turn(kernel, sizes, [i for i, run in enumerate(runs) if out.shape[run[0]] == 1]):
                result = result.view((math.prod(sizes[:number]), sizes[number], math.prod(sizes[number + 1 :])))
                if kernel == "add" and not wide and arithmetic.dtype == FLOAT32:
                    result = partial_sums.by_product(recorder, result)
                if result.shape[1] > 1:
                    result = _middle(arithmetic, kernel, result)
                sizes[number] = 1
            result = result.view(spec.shape, spec.strides)
            if mode == "mean":  # before the sum could overflow a narrower type
                pointwise.combine(recorder, "mul", result, 1 / terms, result)
            copying.copy(recorder, result, out)
        elif kernel in _OF_MAGNITUDES:
            pointwise.apply(recorder, "abs", x, out)
        else:
            copying.copy(recorder, x, out)


def _in_turn(kernel: ReduceTensorMode, sizes: Sequence[int], reduced: Sequence[int]) -> list[int]:
    """Order the reduced axes from the innermost on. A large sum starts further out if it can, which is faster."""
    if kernel == "add" and len(reduced) > 1 and math.prod(sizes) >= _LARGE:
        for axis in reduced:
            if sizes[axis] >= partial_sums.FEWEST_TERMS and math.prod(sizes[axis + 1 :]) <= partial_sums.LONGEST:
                return [axis, *(other for other in reversed(reduced) if other != axis)]
    return list(reversed(reduced))


def _middle(arithmetic: Arithmetic, kernel: ReduceTensorMode, x: Region) -> Region:
    """Reduce the second of three axes, a tile at a time, and then the tiles' results."""
    (outer, terms, inner), recorder = x.shape, arithmetic.recorder
    is_worth_pooling = terms > partial_sums.WINDOW or (terms >= partial_sums.FEWEST_TERMS and x.size >= _LARGE)
    if kernel == "add" and recorder.has_fixed_function and is_worth_pooling:
        partial = _pooled(arithmetic, x)
        return partial if partial.shape[1] == 1 else _middle(arithmetic, kernel, partial)
    down = min(terms, max(TILE // inner, _LEAST_STEP))
    across = min(inner, TILE // down)
    steps = copying.Cut.of(terms, down)
    partial = arithmetic.new((outer, steps.count, inner))
    axes = (outer, TILE // (down * across)), (terms, down), (inner, across)
    for first, step, last in copying.tiles(recorder, *axes):
        number = step[0] // steps.step
        tile, target = (region.narrow(0, *first).narrow(2, *last) for region in (x, partial))
        with recorder.scope():
            tile, target = arithmetic.load(tile.narrow(1, *step)), target.narrow(1, number, 1)
            tile = tile.view((1, 1, *tile.shape[:2]) if tile.shape[2] == 1 else (1, *tile.shape))
            if step[1] > 1:
                tile = _once(arithmetic, kernel, tile, (1, 1, first[1], 1) if last[1] == 1 else (1, *target.shape))
            elif kernel in _OF_MAGNITUDES:
                tile = arithmetic.magnitude(tile)
            arithmetic.store(tile.view(target.shape), target)
    return partial if steps.count == 1 else _middle(arithmetic, kernel, partial)


def _pooled(arithmetic: Arithmetic, x: Region) -> Region:
    """Shorten the sums along the second of three axes, a tile at a time."""
    (outer, terms, inner), recorder = x.shape, arithmetic.recorder

    def windows(count: int) -> int:
        return -(-count // partial_sums.WINDOW)

    down = min(terms, max(TILE // inner, partial_sums.FEWEST_TERMS), partial_sums.LONGEST)
    across = min(inner, TILE // down, partial_sums.LONGEST)
    steps = copying.Cut.of(terms, down)
    whole, rest = steps.count - 1, steps.piece(steps.count - 1)[1]
    partial = arithmetic.new((outer, whole * windows(steps.step) + windows(rest), inner))
    axes = (outer, min(TILE // (down * across), partial_sums.MOST_OUTER)), (terms, down), (inner, across)
    for first, step, last in copying.tiles(recorder, *axes):
        tile, target = (region.narrow(0, *first).narrow(2, *last) for region in (x, partial))
        target = target.narrow(1, step[0] // steps.step * windows(steps.step), windows(step[1]))
        with recorder.scope(), staging.writable(recorder, target, packed(target.shape, target.dtype)) as sums:
            partial_sums.by_pooling(recorder, arithmetic.load(tile.narrow(1, *step)), sums)
    return partial


def _once(arithmetic: Arithmetic, kernel: ReduceTensorMode, x: Region, shape: Sequence[int]) -> Region:
    """cuDNN starts a maximum at the lowest finite number, and so gives that for nothing but -inf. Likewise a minimum.

    No finite term comes near that number once it is halved, so a second pass tells the two apart.
    """
    result = arithmetic.reduce(kernel, x, shape)
    if kernel not in ("min", "max") or not (arithmetic.recorder.has_fixed_function and has_fault("reduce-lowest")):
        return result
    sign = 1 if kernel == "max" else -1
    halved = arithmetic.reduce(kernel, arithmetic.combine("mul", x, 0.5), shape)
    margin = arithmetic.combine("add", halved, 0.75 * float(np.finfo(arithmetic.dtype).max), (sign, 1))
    return arithmetic.combine("add", result, arithmetic.combine("min", margin, 0), (1, sign))  # overflows, or adds 0
