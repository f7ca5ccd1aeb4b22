"""The routes that normalize rows, and then scale and shift in a step of its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.common import pointwise, reductions
from cudnn_py.ops.common.expressions import Calculator
from cudnn_py.ops.norms import affine
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs
from cudnn_py.ops.norms.route import NormRoute, Statistics
from cudnn_py.ops.norms.rows import BatchNormRows, MirroredRows, Rows


@dataclass(frozen=True)
class Composed(NormRoute):
    rows: Rows

    @property
    def is_slow(self) -> bool:  # type: ignore[override]
        return isinstance(self.rows, BatchNormRows | MirroredRows)

    def _forward(self, recorder: Recorder, inputs: NormInputs, y: Region, statistics: Statistics) -> None:
        x, scale, bias = inputs
        normalized = recorder.scratch(x.spec) if scale or bias else y
        self.rows.forward(recorder, x, normalized, statistics)
        if scale or bias:
            self._affine(recorder, normalized, y, scale, bias)

    def _backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None:
        x, scale, _ = inputs
        scaled = recorder.scratch(x.spec) if grads.x and scale else None
        if scaled or grads.scale or grads.bias:
            with recorder.scope():
                normalized = x  # which serves where only the bias's gradient is summed
                if grads.scale:
                    normalized = recorder.scratch(x.spec)
                    self.rows.normalize(recorder, x, normalized, statistics)
                self._affine_backward(recorder, normalized, dy, scale, grads._replace(x=scaled))
        if grads.x:
            self.rows.backward(recorder, x, scaled or dy, grads.x, statistics)

    def _affine(self, recorder: Recorder, x: Region, y: Region, scale: Region | None, bias: Region | None) -> None:
        affine.forward(recorder, self._by_channel(x), self._by_channel(y), scale, bias)

    def _affine_backward(
        self, recorder: Recorder, x: Region, dy: Region, scale: Region | None, grads: NormGrads
    ) -> None:
        targets = grads._replace(x=grads.x and self._by_channel(grads.x))
        affine.backward(recorder, self._by_channel(x), self._by_channel(dy), scale, targets)

    def _by_channel(self, flat: Region) -> Region:
        return flat.view((self.geometry.samples, self.geometry.parameter.size, self.geometry.positions))


class ComposedBySample(Composed):
    """Scales and shifts each sample by parameters of its own."""

    def _affine(self, recorder: Recorder, x: Region, y: Region, scale: Region | None, bias: Region | None) -> None:
        x, y = self._by_sample(x), self._by_sample(y)
        if scale:
            wide = recorder.scratch(packed(x.shape, scale.dtype)) if bias else y
            pointwise.combine(recorder, "mul", x, self._by_sample(scale), wide)
            x = wide
        if bias:
            pointwise.combine(recorder, "add", x, self._by_sample(bias), y)

    def _affine_backward(
        self, recorder: Recorder, x: Region, dy: Region, scale: Region | None, grads: NormGrads
    ) -> None:
        if grads.x:
            self._affine(recorder, dy, grads.x, scale, None)
        x, dy = self._by_sample(x), self._by_sample(dy)
        if grads.scale:
            terms = Calculator(recorder, grads.scale.dtype, x.spec).combine("mul", dy, x)
            reductions.reduce(recorder, "sum", terms, self._by_sample(grads.scale))
        if grads.bias:
            reductions.reduce(recorder, "sum", dy, self._by_sample(grads.bias))

    def _by_sample(self, flat: Region) -> Region:
        samples, channels = self.geometry.samples, self.geometry.channels
        return flat.view((samples, flat.size // (samples * channels), channels))


class ByPositions(Route):
    """A graph route of group or instance norm, which gives way to the fixed-function one while the positions change."""

    def __init__(self, graph: Route, fixed: Route) -> None:
        self.name, self.backward_fallback = graph.name, graph.backward_fallback
        self._graph, self._fixed = graph, fixed

    def _chosen(self, recorder: Recorder) -> Route:
        return self._fixed if "positions" in recorder.dynamic else self._graph

    def forward(self, recorder: Recorder, inputs: NormInputs, output: Region, saved: Any) -> None:
        self._chosen(recorder).forward(recorder, inputs, output, saved)

    def backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, y: Any, saved: Any, grads: NormGrads
    ) -> None:
        self._chosen(recorder).backward(recorder, inputs, dy, y, saved, grads)
