"""The three ways to pool: a graph, the fixed-function calls, and those calls on padded tiles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.base.aliases import A
from cudnn_py.ops.base.contract import OnlyX, Route
from cudnn_py.ops.common.layouts import channel_order
from cudnn_py.ops.pooling import calls, tiles
from cudnn_py.ops.pooling.geometry import Sliding, with_two_axes


class PoolingSaved(NamedTuple, Generic[A]):
    """What `Pooling` keeps for backward. `reserve` is opaque for maxima, and empty for averages."""

    reserve: A


@dataclass(frozen=True)
class Empty(Route):
    """The output and the gradient have no elements either, whichever route was asked for."""

    name: str

    def forward(self, recorder: Recorder, inputs: Any, output: Any, saved: Any) -> None:
        return

    def backward(self, recorder: Recorder, inputs: Any, dy: Any, y: Any, saved: Any, grads: Any) -> None:
        return


@dataclass(frozen=True)
class Padded(Route):
    sliding: Sliding
    deterministic: bool

    name = "padded"
    is_last_resort = True

    @property
    def _apart(self) -> bool:
        """cuDNN has a deterministic mode for this, but does not say what that one does with equal maxima."""
        return self.deterministic and self.sliding.mode == "max" and self.sliding.overlaps

    def forward(self, recorder: Recorder, inputs: OnlyX, output: Region, saved: Any) -> None:
        tiles.forward(recorder, self.sliding, with_two_axes(inputs.x), with_two_axes(output))

    def _x_and_y(self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Region | None) -> tuple[Region, ...]:
        """What backward needs of forward. Maxima that were not kept are found again."""
        if self.sliding.mode != "max":
            return ()
        if y is None:
            y = recorder.scratch(packed(dy.shape, dy.dtype, channel_order(inputs.x.spec)))
            self.forward(recorder, inputs, y, None)
        return with_two_axes(inputs.x), with_two_axes(y)

    def backward(self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Any, saved: Any, grads: OnlyX) -> None:
        known = self._x_and_y(recorder, inputs, dy, y)
        tiles.backward(recorder, self.sliding, known, with_two_axes(dy), with_two_axes(grads.x), self._apart)


class FixedFunction(Padded):
    """On the arrays as they are, except for a deterministic backward through overlapping maxima."""

    name = "fixed_function"
    is_last_resort = False

    @staticmethod
    def applies(sliding: Sliding) -> bool:
        """cuDNN does not define the divisor of a window that reaches beyond the padding."""
        return bool(sliding.most_planes) and not sliding.divisor and (sliding.mode == "max" or not sliding.overhangs)

    def forward(self, recorder: Recorder, inputs: OnlyX, output: Region, saved: Any) -> None:
        calls.forward(recorder, self.sliding, with_two_axes(inputs.x), with_two_axes(output))

    def backward(self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Any, saved: Any, grads: OnlyX) -> None:
        if self._apart:
            super().backward(recorder, inputs, dy, y, saved, grads)
        else:
            known = self._x_and_y(recorder, inputs, dy, y)
            calls.backward(recorder, self.sliding, known, with_two_axes(dy), with_two_axes(grads.x))


class Resample(Route):
    """A graph of one node. For maxima, the reserve holds each one's position in its window, in a byte."""

    name = "graph"
    _MOST_IN_A_WINDOW, _VECTOR_BYTES = 128, 16

    def __init__(self, sliding: Sliding, x: TensorSpec, fallback: Route, deterministic: bool, autotune: bool) -> None:
        self._sliding, self._planes, self.backward_fallback = sliding, math.prod(x.shape[:2]), fallback
        self._choices: dict[str, Any] = {"deterministic": deterministic, "autotune": autotune}

    @classmethod
    def applies(cls, sliding: Sliding, x: TensorSpec) -> bool:
        if x.dtype.name == "float64" or sliding.divisor or math.prod(sliding.spans) > cls._MOST_IN_A_WINDOW:
            return False
        if not sliding.takes(*x.shape[:2]):
            return False
        if sliding.channels_last:  # more padding would count in the divisor of "avg"
            is_vectors = x.shape[1] * x.dtype.itemsize % cls._VECTOR_BYTES == 0
            return is_vectors and x.dtype.name != "bfloat16" and not (sliding.mode == "avg" and sliding.overhangs)
        # Channels first has no index, and one channel or one position could pass for channels last, where planning
        # max pooling's backward without an index kills the process.
        is_plain = x.shape[1] > 1 and math.prod(x.shape[2:]) > 1
        return is_plain and sliding.mode != "max" and not sliding.overhangs

    def reserve_size(self, recorder: Recorder) -> int:
        return self._planes * math.prod(axis.windows for axis in self._sliding.axes)

    def _spec(self, region: Region) -> TensorSpec:
        return self._sliding.spec(region.shape, region.dtype)

    def _options(self, result: Region) -> dict[str, Any]:
        axes = self._sliding.axes
        return {
            "window": self._sliding.spans,
            "stride": [axis.step for axis in axes],
            "padding": [(axis.pad, max(axis.pad, axis.beyond)) for axis in axes],
            "dtype": result.dtype,
            "strides": result.strides,
        }

    def forward(self, recorder: Recorder, inputs: OnlyX, output: Region, saved: PoolingSaved | None) -> None:
        x, y, mode = with_two_axes(inputs.x), with_two_axes(output), self._sliding.mode
        x = staging.readable(recorder, x, self._spec(x))
        with staging.writable(recorder, y, self._spec(y)) as y:
            graph = Graph()
            source = graph.input("x", x.spec)
            if mode == "max" and saved is not None:
                result, index = graph.resample(mode, source, index=True, **self._options(y))
                graph.output("y", result)
                graph.output("index", index)
                reserve = saved.reserve.narrow(0, 0, y.size)
                with staging.writable(recorder, reserve, reserve.spec) as reserve:
                    record_graph(recorder, graph, {"x": x, "y": y, "index": reserve}, **self._choices)
            else:
                graph.output("y", graph.resample(mode, source, **self._options(y)))
                record_graph(recorder, graph, {"x": x, "y": y}, **self._choices)
            if mode == "max":
                calls.mend_maxima(recorder, self._sliding, x, y)

    def backward(
        self, recorder: Recorder, inputs: OnlyX, dy: Region, y: Any, saved: PoolingSaved, grads: OnlyX
    ) -> None:
        dy, dx, sliding = with_two_axes(dy), with_two_axes(grads.x), self._sliding
        dy = staging.readable(recorder, dy, self._spec(dy))
        with staging.writable(recorder, dx, self._spec(dx)) as dx:
            graph = Graph()
            gradient, regions = graph.input("dy", dy.spec), {"dy": dy, "dx": dx}
            known: dict[str, Any] = {}
            if sliding.mode == "max":
                reserve = saved.reserve.narrow(0, 0, dy.size)
                regions["index"] = staging.readable(recorder, reserve, reserve.spec)
                known["index"] = graph.input("index", sliding.spec(dy.shape, "int8"))
            elif not sliding.channels_last:  # this engine asks for x and y, which an average's gradient ignores
                regions |= {"x": dx, "y": dy}
                known = {name: graph.input(name, regions[name].spec) for name in ("x", "y")}
            graph.output("dx", graph.resample_backward(sliding.mode, gradient, dx.shape, **known, **self._options(dx)))
            if sliding.leaves_gaps:
                copying.zero(recorder, dx)
            record_graph(recorder, graph, regions, **self._choices)
