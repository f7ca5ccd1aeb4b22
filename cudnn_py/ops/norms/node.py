"""Launching one of the graph's norm nodes on flat regions of any size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from cudnn_py._core import rounding
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py._core.rounding import Block
from cudnn_py.arrays.dtypes import DType
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.engines import PreferredEngine
from cudnn_py.graph.nodes.norm import Mode
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.norms import tuning
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs, Settings
from cudnn_py.ops.norms.geometry import items_per_call
from cudnn_py.ops.norms.route import Statistics

MAX_GRID = 65535
"""The most that fits the second or third axis of a kernel's grid."""

_SHORT_ROW = 4096  # beyond it, a row may need several thread blocks, and the rows then go on the grid's second axis
_CHANNELS_LAST = (0, 2, 3, 1)

_FEWEST_SAMPLES, _WORTH_PADDING = 256, 2**22  # the smallest dynamic block, and the most elements that it may have

_Results = Iterator[tuple[str, GraphTensor | None]]


class _Part(NamedTuple):
    """Some samples of an array, and the spec in which the node takes them, which may have more."""

    region: Region
    spec: TensorSpec


@dataclass(frozen=True)
class Node:
    """On (samples, positions, channels) in memory. Only instance norm has several positions."""

    mode: Mode
    settings: Settings
    samples: int
    channels: int
    positions: int = 1
    residual: Region | None = None
    total: Region | None = None
    """With these two, forward first adds the residual to x, and also writes that total."""
    dtotal: Region | None = None
    """Backward adds this to the gradient of x."""

    @property
    def samples_per_call(self) -> int:
        is_short = self.mode != "instance" and self.channels <= _SHORT_ROW
        return items_per_call(self.channels * self.positions, None if is_short else MAX_GRID)

    def forward(self, recorder: Recorder, inputs: NormInputs, y: Region, statistics: Statistics) -> None:
        """Inference takes the training node too. The statistics cost next to nothing, and it saves a compilation."""

        def build(graph: Graph, **tensors: GraphTensor) -> _Results:
            x, scale, bias = tensors["x"], tensors["scale"], tensors.get("bias")
            if "residual" in tensors:
                yield "total", (x := graph.pointwise("add", x, tensors["residual"], dtype=x.dtype, strides=x.strides))
            results = graph.norm_forward(self.mode, x, scale, bias, eps=self.settings.eps)
            yield from zip(("y", *Statistics._fields), results, strict=False)

        for block in self._blocks(recorder):
            reads = self._data(block, x=inputs.x, residual=self.residual)
            writes = self._data(block, y=y, total=self.total) | self._statistics(block, statistics)
            self._launch(recorder, build, reads | self._parameters(scale=inputs.scale, bias=inputs.bias), writes)

    def backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None:
        """The engines give every gradient, so those that are None go to scratch."""
        has_bias = self.mode != "rms" or inputs.bias is not None
        totals = {"dscale": grads.scale, "dbias": grads.bias} if has_bias else {"dscale": grads.scale}

        def build(graph: Graph, **tensors: Any) -> _Results:
            dtotal = tensors.pop("dtotal", None)
            dx, *others = graph.norm_backward(self.mode, bias=has_bias, dtype=dtotal and dtotal.dtype, **tensors)
            yield "dx", graph.pointwise("add", dx, dtotal) if dx and dtotal else dx
            yield from zip(totals, others, strict=False)

        for number, block in enumerate(self._blocks(recorder)):
            with recorder.scope():
                reads = self._data(block, dy=dy, x=inputs.x, dtotal=self.dtotal) | self._parameters(scale=inputs.scale)
                if block.repeats and any(totals.values()):
                    reads["dy"] = _without_repeats(recorder, reads["dy"], block.repeats)
                dx = self._data(block, dx=grads.x) or {"dx": _Part(recorder.scratch(reads["x"].spec), reads["x"].spec)}
                sums = {
                    name: total if total and not number else recorder.scratch(inputs.scale.spec)
                    for name, total in totals.items()
                }
                preferred = self._backward_engines(recorder, block, dy.dtype)
                reads |= self._statistics(block, statistics)
                self._launch(recorder, build, reads, dx | self._parameters(**sums), preferred)
                for name, total in totals.items():
                    if total and number:
                        copying.copy(recorder, sums[name], total, add=True)

    def _backward_engines(self, recorder: Recorder, block: Block, dtype: DType) -> tuple[PreferredEngine, ...]:
        if self.mode not in ("layer", "rms"):
            return ()
        return tuning.backward_engines(block.length, self.channels, dtype, recorder.compute_capability)

    def _blocks(self, recorder: Recorder) -> Iterator[Block]:
        if not recorder.dynamic:
            return rounding.exact_blocks(recorder, self.samples, self.samples_per_call)
        least = min(_FEWEST_SAMPLES, _WORTH_PADDING // (self.channels * self.positions))
        return rounding.blocks(recorder, self.samples, least, self.samples_per_call)

    def _data(self, block: Block, **flat: Region | None) -> dict[str, _Part]:
        return _parts(flat, block, self.channels, self.positions)

    def _parameters(self, **flat: Region | None) -> dict[str, _Part]:
        return _parts(flat, Block(0, 1, 1), self.channels)

    def _statistics(self, block: Block, statistics: Statistics) -> dict[str, _Part]:
        return _parts(statistics._asdict(), block, self.channels if self.mode == "instance" else 1)

    def _launch(
        self,
        recorder: Recorder,
        build: Callable[..., _Results],
        reads: Mapping[str, _Part],
        writes: Mapping[str, _Part],
        preferred: tuple[PreferredEngine, ...] = (),
    ) -> None:
        """`build` takes the tensors by the names in `reads`, and gives its results with those in `writes`."""
        graph = Graph()
        with recorder.scope(), ExitStack() as stack:  # a block may have lost its alignment
            regions = {name: staging.padded(recorder, *part) for name, part in reads.items()}
            results = build(graph, **{name: graph.input(name, part.spec) for name, part in reads.items()})
            for name, result in results:
                if result and (part := writes.get(name)):
                    graph.output(name, result, dtype=part.spec.dtype, strides=part.spec.strides)
                    regions[name] = stack.enter_context(staging.cropped(recorder, *part))
            options = self.settings
            record_graph(
                recorder,
                graph,
                regions,
                deterministic=options.deterministic,
                autotune=options.autotune,
                preferred=preferred,
            )


class AdaptiveNode(Node):
    """Has `positions` rows of `channels` in each sample, and parameters for each sample. It takes them in one call."""

    @property
    def samples_per_call(self) -> int:
        return self.samples

    def require_one_launch(self) -> None:
        rows = self.samples * self.positions
        if self.samples > MAX_GRID or rows > Node("layer", self.settings, rows, self.channels).samples_per_call:
            raise NotSupportedError(f"x has {rows:,} rows in {self.samples:,} samples, too many for one launch")

    def _blocks(self, recorder: Recorder) -> Iterator[Block]:
        self.require_one_launch()
        yield Block(0, self.samples, self.samples)

    def _whole(self, flat: Mapping[str, Region | None], *sample: int) -> dict[str, _Part]:
        views = {name: region.view((self.samples, *sample)) for name, region in flat.items() if region}
        return {name: _Part(view, view.spec) for name, view in views.items()}

    def _data(self, block: Block, **flat: Region | None) -> dict[str, _Part]:
        return self._whole(flat, self.positions, self.channels)

    def _parameters(self, **flat: Region | None) -> dict[str, _Part]:
        return self._whole(flat, 1, self.channels)

    def _statistics(self, block: Block, statistics: Statistics) -> dict[str, _Part]:
        return self._whole(statistics._asdict(), self.positions, 1)


def _parts(flat: Mapping[str, Region | None], block: Block, channels: int, positions: int = 1) -> dict[str, _Part]:
    """The block of each flat region that is there."""
    parts = {}
    for name, region in flat.items():
        if region:
            spec = packed((block.length, channels, positions, 1), region.dtype, _CHANNELS_LAST)
            shape, skip = (block.count, *spec.shape[1:]), block.start * channels * positions
            parts[name] = _Part(region.view(shape, spec.strides, skip), spec)
    return parts


def _without_repeats(recorder: Recorder, dy: _Part, repeats: int) -> _Part:
    """A copy with zeros in the samples that another block covers too, so that the sums count them once."""
    copy, rest = staging.stand_in(recorder, *dy, "its blocks overlap"), dy.spec.shape[0] - repeats
    copying.zero(recorder, copy.narrow(0, 0, repeats))
    copying.copy(recorder, dy.region.narrow(0, repeats, rest), copy.narrow(0, repeats, rest))
    return _Part(copy, dy.spec)
