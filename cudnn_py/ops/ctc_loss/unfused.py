"""The forward-backward recursion in float64 arithmetic, for any sample with at least one step.

An alignment walks through the states: the labels, with a blank before, between and after them.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import numpy as np

from cudnn_py.arrays.dtypes import FLOAT64
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.ctc_loss.arguments import Sample
from cudnn_py.ops.ctc_loss.labels import Labels, equal
from cudnn_py.ops.steps.arithmetic import Arithmetic
from cudnn_py.ops.steps.attending import without_padding
from cudnn_py.plans import copying, staging
from cudnn_py.plans.region import Region, Slot

_NEVER = -1e200
"""The logarithm of 0. Unlike -inf, it can be multiplied by 0 and taken from itself."""
_SWAP = (0, 2, 1, 3)  # between batch-major and time-major


def compute(math: Arithmetic, x: Region, labels: Labels, samples: Sequence[Sample]) -> tuple[Region, Region]:
    """The (1, 1, N, 1) losses of `x`, which is (1, N, T, C), and their gradient. That is finite in the padding."""
    _, batch, steps, classes = x.shape
    lengths = math.constant([sample.steps for sample in samples], (batch, 1, 1, 1))
    logs, _ = math.log_softmax(without_padding(math, x.reshape((batch, 1, steps, classes)), lengths).reshape(x.shape))
    math.combine("max", logs, _NEVER, out=logs)
    states = labels.interleaved(samples)
    every_class = math.constant(np.arange(classes), (1, 1, 1, classes))
    one_hot = equal(math, math.expand(states, (*states.shape[:3], classes)), every_class)
    emissions = math.load(math.matmul(logs, one_hot, "b").permute(_SWAP))
    occupancy, likelihood = _align(math, emissions, states, samples)

    expected = math.matmul(math.load(occupancy.permute(_SWAP)), one_hot)
    gradient = math.combine("add", math.exp(logs), expected, (1, -1), logs)
    impossible = math.combine("add", likelihood, _NEVER / 2, (-1, 1))
    infinities = math.select(staging.filled(math.recorder, likelihood.spec, inf), impossible)
    return math.combine("add", infinities, likelihood, (1, -1)), gradient


def _align(math: Arithmetic, emissions: Region, states: Region, samples: Sequence[Sample]) -> tuple[Region, Region]:
    """The probability of each state at each step, as (1, T, N, S), and each sample's log-likelihood."""
    _, steps, batch, count = emissions.shape
    padding = np.arange(steps)[:, None] >= [sample.steps for sample in samples]
    math.combine("mul", emissions, math.constant(~padding, (1, steps, batch, 1)), out=emissions)
    if count == 1:  # the only alignment is all blanks
        return staging.filled(math.recorder, emissions.spec, 1), math.reduce("add", emissions, (1, 1, batch, 1))

    def only(chosen: Sequence[int]) -> Region:
        return math.constant(np.where(np.arange(count) == np.c_[chosen], 0, _NEVER), (1, 1, batch, count))

    # In the padding, an alignment can only wait in its last blank.
    start, end = only([0] * batch), only([2 * sample.length for sample in samples])
    waiting = math.expand(end, emissions.shape)
    math.combine("mul", waiting, math.constant(padding, (1, steps, batch, 1)), out=waiting)
    math.combine("add", emissions, waiting, out=emissions)

    # A move may skip a blank, but only between two different labels.
    ahead, behind = (math.load(states.narrow(2, first, count - 2)) for first in (2, 0))
    barred = math.scale(equal(math, ahead, behind), _NEVER)
    through = _sweep(math, emissions, start, barred, backwards=False)
    math.combine("add", through, _sweep(math, emissions, end, barred, backwards=True), out=through)
    logs, totals = math.log_softmax(math.combine("add", through, emissions, out=through))
    return math.exp(logs), totals.narrow(1, 0, 1)


def _sweep(math: Arithmetic, emissions: Region, state: Region, barred: Region, backwards: bool) -> Region:
    """The log-probability of getting to each state at each step, from `state`, which is overwritten."""
    recorder, (_, steps, batch, count) = math.recorder, emissions.shape
    reached, state = math.new(emissions.shape), state.reshape((1, batch, count, 1))
    with recorder.scope():
        moves = staging.filled(recorder, packed((1, batch, count, 3), FLOAT64), _NEVER)
        penalties, emitted = math.zeros(moves.shape), math.new(state.shape)
        copying.copy(recorder, barred, penalties.narrow(2, 0 if backwards else 2, count - 2).narrow(3, 2, 1))

        # All steps make the same calls on the same buffers, so those are recorded once and then repeated.
        calls, mark = recorder.program.steps, len(recorder.program.steps)
        for distance in range(3):
            source, target = (distance, 0) if backwards else (0, distance)
            move = moves.narrow(2, target, count - distance).narrow(3, distance, 1)
            copying.copy(recorder, state.narrow(2, source, count - distance), move)
        _, arrived = math.log_softmax(math.combine("add", moves, penalties))
        math.combine("add", arrived, emitted, out=state)
        body, size = calls[mark:], state.spec.nbytes
        del calls[mark:]
        for step in range(steps)[:: -1 if backwards else 1]:
            recorder.driver("cuMemcpyDtoDAsync", emitted, Slot(emissions.index, emissions.offset + step * size), size)
            calls += body
            recorder.driver("cuMemcpyDtoDAsync", Slot(reached.index, reached.offset + step * size), arrived, size)
    return reached
