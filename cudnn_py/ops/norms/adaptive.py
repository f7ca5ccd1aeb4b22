"""Adaptive layer norm's "fused" route, whose backward pass avoids the adaptive node on all but small arrays.

That node keeps every sample's sums in each thread. So its time, its workspace and its time to compile all grow with
the batch, whatever its knobs.
"""

from __future__ import annotations

from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, DType
from cudnn_py.arrays.spec import packed
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.common import reductions
from cudnn_py.ops.norms import tuning
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs
from cudnn_py.ops.norms.fused import Fused
from cudnn_py.ops.norms.geometry import Block
from cudnn_py.ops.norms.node import MAX_GRID, AdaptiveNode, Node
from cudnn_py.ops.norms.route import Statistics
from cudnn_py.ops.norms.rows import GraphRows

_FEW_SAMPLES, _SMALL = 4, 2**18
_LARGE_SAMPLE = 2**20  # on fewer elements, a launch for each sample costs more than further passes over the data


class FusedBySample(Fused):
    node: AdaptiveNode

    compiles_for_each_size = True

    def _backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None:
        samples, rows, channels = self.geometry.samples, self.geometry.groups, self.geometry.channels
        self.node.require_one_launch()
        is_few = samples <= _FEW_SAMPLES
        suits_launches = rows >= tuning.MIN_ROWS and (is_few or rows * channels >= _LARGE_SAMPLE)
        if (is_few and dy.size <= _SMALL) or not recorder.allow_copy:  # the other two ways may have to copy
            super()._backward(recorder, inputs, dy, statistics, grads)
        elif suits_launches or samples == 1 or channels > MAX_GRID:
            self._one_at_a_time(recorder, self._with_scale(recorder, inputs), dy, statistics, grads)
        elif dy.dtype.name == "float16" and grads.x and inputs.scale:  # `dy * scale` could overflow it
            super()._backward(recorder, inputs, dy, statistics, grads)
        else:
            self._all_at_once(recorder, inputs, dy, statistics, grads)

    def _one_at_a_time(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None:
        """Each sample is a plain layer norm."""
        node = Node("layer", self.settings, self.geometry.groups, self.geometry.channels)
        for number in recorder.passes(self.geometry.samples):
            sample = Block(number, 1, self.geometry.samples)
            given, saved, targets = ([own and sample.of(own) for own in group] for group in (inputs, statistics, grads))
            node.backward(recorder, NormInputs(*given), sample.of(dy), Statistics._make(saved), NormGrads(*targets))

    def _all_at_once(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None:
        """One pass scales `dy` for a plain layer norm, and writes the terms of the scale's gradient."""
        samples, rows, channels = shape = self.geometry.samples, self.geometry.groups, self.geometry.channels
        graph, regions = Graph(), {"dy": dy.view(shape)}
        given = graph.input("dy", regions["dy"].spec)

        def read(name: str, flat: Region | None, *sample: int) -> GraphTensor:
            assert flat
            regions[name] = flat.view((samples, *sample))
            return graph.input(name, regions[name].spec)

        def write(name: str, factor: GraphTensor, dtype: DType) -> None:
            regions[name] = recorder.scratch(packed(shape, dtype))
            graph.output(name, given * factor, dtype=dtype)

        if grads.x and inputs.scale:
            write("scaled", read("scale", inputs.scale, 1, channels), dy.dtype)
        if grads.scale:
            centred = read("x", inputs.x, rows, channels) - read("mean", statistics.mean, rows, 1)
            normalized = centred * read("inv_std", statistics.inv_std, rows, 1)
            write("terms", normalized, FLOAT32 if dy.dtype.name == "float16" else dy.dtype)  # they could overflow it
        if len(regions) > 1:
            record_graph(recorder, graph, regions, autotune=self.settings.autotune)
        for name, total in (("terms", grads.scale), ("dy", grads.bias)):
            if total:
                reductions.reduce(recorder, "sum", regions[name], total.view((samples, 1, channels)))
        if grads.x:
            plain = GraphRows(self.settings, samples * rows, channels)
            plain.backward(recorder, inputs.x, regions.get("scaled", dy).flat(), grads.x, statistics)
