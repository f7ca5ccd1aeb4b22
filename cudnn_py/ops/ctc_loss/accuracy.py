"""Telling from the results of cuDNN's call whether its float32 arithmetic was enough."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.ctc_loss.arguments import Sample
from cudnn_py.ops.softmax.calls import record_softmax
from cudnn_py.ops.steps.arithmetic import Arithmetic
from cudnn_py.plans import staging
from cudnn_py.plans.recorder import Recorder, round_up
from cudnn_py.plans.region import Region

TOLERANCE = {"float32": 1e-5, "float16": 4e-3, "bfloat16": 1.6e-2}
"""The relative error that a sample's gradient may have."""

_ROUNDING = 2.0**-25
"""Times the loss and the root of the steps, this bounds that error, as each step rounds a sum of logarithms."""
_LOW = -75
"""A log-probability may underflow below -87. Beside a huge score, ours can be too high by the log of the classes."""
_NEGLIGIBLE = 32
"""Log-probabilities this far below a sample's log-likelihood add up to under 2^-25 of that, over 2^20 emissions."""
_SMALL_LOSS = 87 - _NEGLIGIBLE


class Evidence:
    """What is read back: cuDNN's loss for each sample and, if a large one could be right, its lowest score.

    Underflow only loses alignments, so it never makes a loss look small. In `samples`, None stands for no sample.
    """

    def __init__(self, recorder: Recorder, samples: Sequence[Sample | None], tolerance: float) -> None:
        self._steps = np.array([sample.steps if sample else 0 for sample in samples])
        self._own = np.flatnonzero(self._steps)
        self._limits = tolerance / _ROUNDING / np.sqrt(self._steps[self._own])
        self.region = staging.filled(recorder, packed((2, round_up(len(samples), 4)), FLOAT32), 0)
        self.costs, self._lowest = (
            self.region.view((1, 1, len(samples), 1), skip=row * self.region.strides[0]) for row in range(2)
        )

    def find_lowest(self, recorder: Recorder, scores: Region) -> None:
        """Once `costs` is written. This passes over the padding, and over negligible scores such as a mask's."""
        if self._limits.max() <= _SMALL_LOSS:
            return
        math, (steps, batch, _) = Arithmetic(recorder, FLOAT32), scores.shape
        with recorder.scope():
            logs = math.new((1, *scores.shape))
            record_softmax(recorder, [scores], logs, log=True)
            weight = math.combine("add", logs, math.combine("add", self.costs, _NEGLIGIBLE))
            lowest = math.reduce("min", math.select(logs, weight), (1, steps, batch, 1))
            if (self._steps < steps).any():
                lowest = math.select(lowest, math.constant(np.arange(steps)[:, None] < self._steps, lowest.shape))
            math.store(math.reduce("min", lowest, self._lowest.shape), self._lowest)

    def is_doubtful(self, values: NDArray[Any]) -> bool:
        """From the values of `region`. NaN is."""
        costs, lowest = values[:, self._own]
        return not ((costs <= self._limits) & ((costs <= _SMALL_LOSS) | (lowest >= _LOW))).all()
