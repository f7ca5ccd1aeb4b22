"""Sharing a batch between cuDNN's CTC call and the unfused recursion, and what follows either."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, nan

import numpy as np

from cudnn_py._core import control
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64, compute_type
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.ctc_loss import MAX_AXIS, MAX_LABELS
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base import slow_routes
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.pointwise import BINARY
from cudnn_py.ops.common.pointwise_tiles import map_elements
from cudnn_py.ops.ctc_loss import fixed_function, unfused
from cudnn_py.ops.ctc_loss.accuracy import TOLERANCE, Evidence
from cudnn_py.ops.ctc_loss.arguments import CTCLossGrads, CTCLossInputs, CTCLossSaved, Sample, Settings, check_samples
from cudnn_py.ops.ctc_loss.labels import Labels

# The samples in one piece of a batch, and the elements in each of its arrays.
_PIECE_SAMPLES, _PIECE_ELEMENTS = 1024, 2**27
_UNFUSED_BYTES, _BYTES_PER_SCORE = 2**28, 16  # the recursion's scratch may take the larger
_SPARE_BYTES = 2**20  # for small arrays, and the gaps between arrays
_FINITE = -unfused.NEVER


@dataclass(frozen=True)
class Unfused(Route):
    settings: Settings

    name = "unfused"
    is_last_resort = is_slow = True

    def _fuses(self, sample: Sample) -> bool:
        return False

    def forward(self, recorder: Recorder, inputs: CTCLossInputs, output: Region, saved: CTCLossSaved | None) -> None:
        math, samples = Arithmetic(recorder), check_samples(inputs, self.settings.blank)
        if not samples:
            if output.size:
                math.store(math.constant(nan if self.settings.reduction == "mean" else 0, ()), output)
            return
        x, gradient = _batched(inputs.log_probs), _batched(saved.gradient) if saved else None
        labels = Labels(recorder, inputs.targets, self.settings.blank, x.shape[2])
        steps, losses = max(sample.steps for sample in samples), math.new((1, 1, len(samples), 1))
        if steps > MAX_AXIS:
            raise NotSupportedError(f"input_lengths goes up to {steps:,}, but the limit is {MAX_AXIS:,} steps")
        if steps < x.shape[0]:
            staging.clear(recorder, gradient)
        for start, count in _pieces(len(samples), steps * max(x.shape[2], 2 * MAX_LABELS + 1)):
            with recorder.scope():
                scores = x.narrow(0, 0, steps).narrow(1, start, count)
                target = gradient and gradient.narrow(0, 0, steps).narrow(1, start, count)
                found = self._piece(math, scores, labels, samples[start : start + count], target)
                math.store(found, losses.narrow(2, start, count))
        if self.settings.reduction != "none":
            losses = math.reduce("add", math.combine("mul", losses, self._weights(math, samples)), (1, 1, 1, 1))
        math.store(losses.reshape(output.shape), output)

    def backward(
        self, recorder: Recorder, inputs: CTCLossInputs, dy: Region, y: object, saved: CTCLossSaved, grads: CTCLossGrads
    ) -> None:
        gradient, dx = _batched(saved.gradient), _batched(grads.log_probs)
        if not dx.size:
            return
        math, samples = Arithmetic(recorder), check_samples(inputs, self.settings.blank)
        weights, given = self._weights(math, samples), math.new((1, 1, dy.size, 1))
        copying.copy(recorder, dy, given.reshape(dy.shape))
        math.combine("mul", weights, given, out=weights)
        # A graph would be compiled again for each new number of steps.
        factors = Arithmetic(recorder, gradient.dtype).load(weights).reshape((1, len(samples), 1))
        map_elements(recorder, BINARY["mul"], (gradient, factors), dx, "fixed_function")

    def _weights(self, math: Arithmetic, samples: Sequence[Sample]) -> Region:
        """What the reduction multiplies each loss by."""
        mean = self.settings.reduction == "mean"
        weights = [1 / (len(samples) * max(sample.length, 1)) if mean else 1 for sample in samples]
        return math.constant(weights, (1, 1, len(samples), 1))

    def _piece(
        self, math: Arithmetic, x: Region, labels: Labels, samples: Sequence[Sample], target: Region | None
    ) -> Region:
        """The losses of `x`, which is (T, N, C). Their gradient goes to `target`."""
        recorder, batch = math.recorder, (1, 1, len(samples), 1)
        losses = math.constant([inf if sample.length > sample.steps else 0 for sample in samples], batch)
        if not x.size:
            return self._without_infinity(math, losses)[0] if self.settings.zero_infinity else losses
        with staging.writable(recorder, target, packed(x.shape, compute_type(x.dtype))) as gradient:
            copying.fill(recorder, gradient, fixed_function.UNWRITTEN)
            fused = [sample if self._fuses(sample) else None for sample in samples]
            if any(fused):
                with recorder.scope():
                    evidence = Evidence(recorder, fused, self._tolerance(x))
                    fixed_function.compute(recorder, x, labels, fused, losses, gradient, evidence)
                    _redo_in_doubt(recorder, evidence, x, labels, fused, losses, gradient)
            rest = [n for n, sample in enumerate(samples) if not fused[n] and sample.steps >= max(sample.length, 1)]
            for group in ([n for n in rest if samples[n].length], [n for n in rest if not samples[n].length]):
                _run_unfused(math, x, labels, {n: samples[n] for n in group}, losses, gradient)
            return self._settle(math, samples, losses, gradient.unsqueeze(0) if target else None)

    def _tolerance(self, x: Region) -> float:
        """TF32 has float16's digits."""
        return max(TOLERANCE[x.dtype.name], TOLERANCE["float16"] if self.settings.allow_tf32 else 0)

    def _settle(self, math: Arithmetic, samples: Sequence[Sample], losses: Region, gradient: Region | None) -> Region:
        """Deal with infinite losses, and clear the gradient's padding."""
        finite = None
        if self.settings.zero_infinity:
            losses, finite = self._without_infinity(math, losses)
        if gradient:
            own, (_, steps, batch, _) = Arithmetic(math.recorder, gradient.dtype), gradient.shape
            real = math.constant(np.arange(steps)[:, None] < [s.steps for s in samples], (1, steps, batch, 1))
            if finite:
                math.combine("mul", real, finite, out=real)
            else:
                undefined = math.select(math.expand(math.combine("mul", losses, 0), real.shape), real)  # inf * 0 is NaN
                own.combine("add", gradient, own.load(undefined), out=gradient)
            if finite or any(sample.steps < steps for sample in samples):
                own.store(own.select(gradient, own.load(real)), gradient)
        return losses

    @staticmethod
    def _without_infinity(math: Arithmetic, losses: Region) -> tuple[Region, Region]:
        """The losses with 0 in place of inf, and 1 for each that was finite. NaN stays NaN."""
        capped = math.combine("min", losses, _FINITE)
        finite = math.combine("min", math.combine("add", capped, _FINITE, (-1, 1)), 1)
        return math.combine("mul", capped, finite), finite


class FixedFunction(Unfused):
    """cuDNN's call for each sample that it can take. Which those are depends on host values, and so not on the plan."""

    name = "fixed_function"
    is_last_resort = is_slow = False

    def _fuses(self, sample: Sample) -> bool:
        if not (takes := fixed_function.takes(sample)) and 0 < sample.length <= sample.steps:
            reason = f"a sample has over {MAX_LABELS} labels or {fixed_function.MAX_STEPS:,} steps"
            slow_routes.warn_once("CTCLoss", Unfused.name, reason)
        return takes


def _batched(region: Region) -> Region:
    return region if len(region.shape) == 3 else region.unsqueeze(1)


def _pieces(batch: int, size: int, most: int = _PIECE_ELEMENTS) -> Iterator[tuple[int, int]]:
    """Of a batch whose samples each have that size."""
    return copying.pieces(batch, min(max(most // max(size, 1), 1), _PIECE_SAMPLES))


def _redo_in_doubt(
    recorder: Recorder,
    evidence: Evidence,
    x: Region,
    labels: Labels,
    fused: Sequence[Sample | None],
    losses: Region,
    gradient: Region,
) -> None:
    """If float32 may have failed one of cuDNN's samples, run the recursion for all. They share its launches."""
    chosen = {n: sample for n, sample in enumerate(fused) if sample}

    def record(inner: Recorder) -> None:
        slow_routes.warn_once("CTCLoss", Unfused.name, "cuDNN's float32 call may be too inaccurate on these scores")
        _run_unfused(Arithmetic(inner), x, labels.on(inner), chosen, losses, gradient)

    size = _unfused_pieces(x, chosen)[1] + labels.conversion_bytes + _SPARE_BYTES
    size += 0 if recorder.described else unfused.product_workspace(recorder.handle.device)
    control.redo_if(recorder, evidence.region, evidence.is_doubtful, record, [x, gradient, *labels.arrays], size)


def _unfused_pieces(x: Region, chosen: dict[int, Sample]) -> tuple[list[tuple[int, int]], int]:
    """The samples that share the recursion's launches, and a bound on the bytes of scratch for any such piece."""
    steps, states = max(s.steps for s in chosen.values()), 2 * max(s.length for s in chosen.values()) + 1
    each, budget = unfused.bytes_per_sample(steps, states, x.shape[2]), max(_UNFUSED_BYTES, _BYTES_PER_SCORE * x.size)
    pieces = list(_pieces(len(chosen), each, budget))
    return pieces, pieces[0][1] * each + unfused.bytes_per_sample(steps, states, 0)  # an odd number is made even


def _run_unfused(
    math: Arithmetic, x: Region, labels: Labels, chosen: dict[int, Sample], losses: Region, gradient: Region
) -> None:
    """Write the losses and the gradient of the samples that are chosen, by their positions in the batch."""
    if not chosen:
        return
    recorder, steps, classes = math.recorder, max(s.steps for s in chosen.values()), x.shape[2]
    pieces, _ = _unfused_pieces(x, chosen)
    x, gradient = (part.narrow(0, 0, steps).permute((1, 0, 2)).unsqueeze(0) for part in (x, gradient))
    for first, count in pieces:
        positions = list(chosen)[first : first + count]
        with recorder.scope():
            spec = packed((1, count, steps, classes), FLOAT64)
            scores = staging.stand_in(recorder, x, spec, "cuDNN's CTC call cannot take all of its samples")
            for here, there, length in _runs(positions):
                copying.copy(recorder, x.narrow(1, there, length), scores.narrow(1, here, length))
            own_losses, own_gradient = unfused.compute(math, scores, labels, [chosen[n] for n in positions])
            for here, there, length in _runs(positions):
                math.store(own_losses.narrow(2, here, length), losses.narrow(2, there, length))
                math.store(own_gradient.narrow(1, here, length), gradient.narrow(1, there, length))


def _runs(positions: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """For each run of consecutive positions: its index among them, its first position and its length."""
    for _, run in itertools.groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
        pairs = list(run)
        yield *pairs[0], len(pairs)
