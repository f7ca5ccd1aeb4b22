"""The forward-backward recursion in float64 arithmetic, for any sample with at least one step.

An alignment walks through the states: the labels, with a blank before, between and after them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from math import inf

import numpy as np

from cudnn_py._core import control
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.attention_tiles import without_padding
from cudnn_py.ops.ctc_loss.arguments import Sample
from cudnn_py.ops.ctc_loss.labels import Labels, equal
from cudnn_py.ops.softmax.calls import record_softmax

NEVER = -1e300
"""The logarithm of 0. Unlike -inf, it can be multiplied by 0, taken from itself, and added up over all steps."""


def bytes_per_sample(steps: int, states: int, classes: int) -> int:
    """A bound on the scratch of `compute`, its input and their conversions. A reduction takes its input's size."""
    steps, states, classes = steps + 1, states + 2, classes + 1
    return FLOAT64.itemsize * (5 * steps * classes + 3 * states * classes + 4 * steps * states + 48 * (steps + states))


@functools.cache
def product_workspace(device: int) -> int:
    """The bytes that cuDNN's float64 matmul takes besides, whatever its sizes are."""
    math = Arithmetic(Recorder(device))
    math.matmul(math.new((1, 1, 2, 2)), math.new((1, 1, 2, 2)))
    return math.recorder.program.workspace_size


def compute(math: Arithmetic, x: Region, labels: Labels, samples: Sequence[Sample]) -> tuple[Region, Region]:
    """The (1, 1, N, 1) losses of `x`, which is (1, N, T, C), and their gradient. That is finite in the padding."""
    _, batch, steps, classes = x.shape
    lengths = math.constant([sample.steps for sample in samples], (batch, 1, 1, 1))
    logs, _ = math.log_softmax(without_padding(math, x.reshape((batch, 1, steps, classes)), lengths).reshape(x.shape))
    math.combine("max", logs, NEVER, out=logs)
    states = labels.interleaved(samples)
    every_class = math.constant(range(classes), (1, 1, 1, classes))
    one_hot = equal(math, math.expand(states, (*states.shape[:3], classes)), every_class)
    occupancy, likelihood = _align(math, math.matmul(logs, one_hot, "b"), states, samples)

    gradient = math.combine("add", math.exp(logs), math.matmul(occupancy, one_hot), (1, -1), logs)
    impossible = math.combine("add", likelihood, NEVER / 2, (-1, 1))
    infinities = math.select(staging.filled(math.recorder, likelihood.spec, inf), impossible)
    return math.combine("add", infinities, likelihood, (1, -1)), gradient


def _align(math: Arithmetic, emissions: Region, states: Region, samples: Sequence[Sample]) -> tuple[Region, Region]:
    """The probability of each state at each step, as (1, N, T, S), and each sample's log-likelihood."""
    _, batch, steps, count = emissions.shape
    padding = np.arange(steps) >= np.c_[[sample.steps for sample in samples]]
    math.combine("mul", emissions, math.constant(~padding, (1, batch, steps, 1)), out=emissions)
    if count == 1:  # the only alignment is all blanks
        totals = math.reduce("add", emissions, (1, batch, 1, 1))
        return staging.filled(math.recorder, emissions.spec, 1), totals.reshape((1, 1, batch, 1))

    lasts = np.c_[[2 * sample.length for sample in samples]]
    end = math.constant(np.where(np.arange(count) == lasts, 0, NEVER), (1, batch, 1, count))
    with math.recorder.scope():  # in the padding, an alignment can only wait in its last blank
        waiting = math.expand(end, emissions.shape)
        math.combine("mul", waiting, math.constant(padding, (1, batch, steps, 1)), out=waiting)
        math.combine("add", emissions, waiting, out=emissions)
    with math.recorder.scope():
        # A move may skip a blank, but only between two different labels.
        ahead, behind = (math.load(states.narrow(2, first, count - 2)) for first in (2, 0))
        barred = math.scale(equal(math, ahead, behind), NEVER).reshape((1, batch, 1, count - 2))
        _add_both_sweeps(math, emissions, end, barred)
    logs, totals = math.log_softmax(emissions)
    return math.exp(logs), math.load(totals.narrow(2, 0, 1)).reshape((1, 1, batch, 1))


def _add_both_sweeps(math: Arithmetic, emissions: Region, end: Region, barred: Region) -> None:
    """Add the log-probabilities of getting to each state at each step, and of getting from there to `end`.

    Both directions share each launch, in a plane with a column for each sample. Its rows are two of `NEVER`, the
    states going forward, the states going backward, and two of `NEVER`. A step gives each row the log-sum-exp of
    itself and its two neighbours, so a forward state's result is one row higher, and a backward state's one lower.
    """
    recorder, (_, batch, steps, count) = math.recorder, emissions.shape
    height, width = 2 * count + 4, round_up(batch, 2)  # so that each row is aligned

    def rows(planes: Region, first: int, number: int = count) -> Region:
        return planes.narrow(2, first, number)

    def by_sample(planes: Region) -> Region:
        return planes.narrow(3, 0, batch).permute((1, 3, 0, 2))

    through, reached = math.zeros((steps, 1, count, width)), math.new((steps, 1, height, width))
    math.store(emissions, by_sample(through))
    skips = math.zeros((2, 1, height, width))
    from_above, from_below = skips.narrow(0, 0, 1), skips.narrow(0, 1, 1)
    math.store(barred, by_sample(rows(from_above, 3, count - 2)))
    math.store(barred, by_sample(rows(from_below, count + 3, count - 2)))
    pair = staging.filled(recorder, packed((2, 3, height, width), FLOAT64), NEVER)
    moves, logs = pair.narrow(0, 0, 1), pair.narrow(0, 1, 1)
    above, state, below = (moves.narrow(1, move, 1) for move in range(3))
    copying.zero(recorder, rows(state, 2, 1))
    math.store(end, by_sample(rows(state, count + 2)))

    def step(recorder: Recorder, result: Region, emitted_forward: Region, emitted_backward: Region) -> None:
        math, most = Arithmetic(recorder), height - 1
        math.combine("add", rows(state, 0, most), rows(from_above, 1, most), out=rows(above, 1, most))
        math.combine("add", rows(state, 1, most), rows(from_below, 0, most), out=rows(below, 0, most))
        record_softmax(recorder, [moves], logs.reshape((1, 3, height * width)), log=True, by_channel=True)
        tops = math.reduce("max", pair, (2, 1, height, width))  # as in `Arithmetic.log_softmax`
        math.combine("add", tops.narrow(0, 0, 1), tops.narrow(0, 1, 1), (1, -1), result)
        math.combine("add", rows(result, 1), emitted_forward, out=rows(state, 2))
        math.combine("add", rows(result, count + 3), emitted_backward, out=rows(state, count + 2))

    def join(recorder: Recorder, total: Region, backward: Region) -> None:
        Arithmetic(recorder).combine("add", total, backward, out=total)

    control.for_each_row(recorder, step, reached, through, _reversed(through))
    control.for_each_row(recorder, join, through, _reversed(rows(reached, count + 3)))
    math.store(rows(reached, 1), through, add=True)
    math.store(by_sample(through), emissions)


def _reversed(steps: Region) -> Region:
    stride, *others = steps.strides
    return steps.view(steps.shape, (-stride, *others), stride * (steps.shape[0] - 1))
