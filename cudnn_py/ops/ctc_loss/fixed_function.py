"""The samples that `cudnnCTCLoss_v8` can take."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.ctc_loss import MAX_LABELS, CTCLossDescriptor
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.ctc_loss.accuracy import Evidence
from cudnn_py.ops.ctc_loss.arguments import Sample
from cudnn_py.ops.ctc_loss.labels import Labels, upload

MAX_STEPS = 4096
"""It adds up logarithms in float32, so a gradient's error grows with the loss, and so with the steps."""
UNWRITTEN = 2.0
"""What the gradient holds beforehand. A real one is from -1 to 1."""


def takes(sample: Sample) -> bool:
    """cuDNN gets empty targets wrong. More labels than steps are kept from it too, in case it goes out of bounds."""
    return 0 < sample.length <= min(MAX_LABELS, sample.steps) and sample.steps <= MAX_STEPS


def compute(
    recorder: Recorder,
    x: Region,
    labels: Labels,
    samples: Sequence[Sample | None],
    losses: Region,
    gradient: Region,
    evidence: Evidence,
) -> None:
    """Add to the float64 `losses`, which are (1, 1, N, 1), and write `evidence` and the samples' steps of `gradient`.

    In place of None, cuDNN gets a problem of one step and one label, whose loss is left out.
    """
    steps = max(sample.steps for sample in samples if sample)
    x, gradient = x.narrow(0, 0, steps), gradient.narrow(0, 0, steps)
    with recorder.scope():
        if labels.blank:
            scores = staging.stand_in(recorder, x, gradient.spec, f"blank is {labels.blank} and cuDNN's is 0")
            copying.copy(recorder, x, scores)
            _swap(recorder, scores, labels.blank)
        else:
            scores = staging.readable(recorder, x, gradient.spec)
        descriptor, tensor = CTCLossDescriptor(impossible="skip"), TensorDescriptor(x.shape, FLOAT32)
        with recorder.scope():
            descriptor.compute(
                recorder,
                (tensor, scores),
                (tensor, gradient),
                labels=labels.concatenated(samples),
                label_lengths=upload(recorder, "target_lengths", [s.length if s else 1 for s in samples]),
                input_lengths=upload(recorder, "input_lengths", [s.steps if s else 1 for s in samples]),
                costs=evidence.costs.flat(),
                workspace=recorder.scratch(descriptor.workspace_size(recorder, tensor)),
            )
        math = Arithmetic(recorder)
        math.combine("add", losses, _losses(math, samples, evidence.costs, gradient), out=losses)
        evidence.mend_and_gather(recorder, scores, gradient)
        if labels.blank:
            _swap(recorder, gradient, labels.blank)


def _losses(math: Arithmetic, samples: Sequence[Sample | None], costs: Region, gradient: Region) -> Region:
    recorder, losses = math.recorder, math.load(costs)
    if any(sample and sample.steps < 2 * sample.length - 1 for sample in samples):
        # Repeated labels may leave no alignment. That costs 0, as a perfect prediction does, but writes no gradient.
        first = math.new(costs.shape)
        copying.copy(recorder, gradient.view((len(samples),), gradient.strides[1:2]), first.flat())
        skipped = math.combine("add", first, (1 + UNWRITTEN) / 2, (1, -1))
        math.combine("add", losses, math.select(staging.filled(recorder, first.spec, inf), skipped), out=losses)
    return losses if all(samples) else math.select(losses, math.constant(list(map(bool, samples)), costs.shape))


def _swap(recorder: Recorder, scores: Region, blank: int) -> None:
    """Exchange class 0 with the blank."""
    first, other = scores.narrow(2, 0, 1), scores.narrow(2, blank, 1)
    with recorder.scope():
        moves = [(recorder.scratch(packed(first.shape, FLOAT32)), *pair) for pair in ((first, other), (other, first))]
        for held, source, _ in moves:
            copying.copy(recorder, source, held)
        for held, _, target in moves:
            copying.copy(recorder, held, target)
