"""The "graph" routes on a JIT-only cuDNN, where graphs also take the steps that are otherwise fixed-function calls."""

from __future__ import annotations

from typing import Any

from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.graph.builder import Graph
from cudnn_py.ops.batch_norm.arguments import BatchNormSaved
from cudnn_py.ops.batch_norm.inference import PointwiseInference
from cudnn_py.ops.batch_norm.layout import Stage
from cudnn_py.ops.batch_norm.training import NodeTraining
from cudnn_py.ops.common import pointwise, reductions


class AllGraphTraining(NodeTraining):
    def reserve_size(self, recorder: Recorder) -> int:
        return 0

    def _backward_call(self, recorder: Recorder, arrays: dict[str, Any], saved: BatchNormSaved) -> None:
        graph, regions = Graph(), self._as_images(arrays)
        dy, x, scale, mean, inv_std = (
            graph.input(name, regions[name].spec) for name in ("dy", "x", "scale", "saved_mean", "saved_inv_std")
        )
        results = graph.norm_backward("batch", dy, x, scale, mean=mean, inv_std=inv_std)
        self._record(recorder, graph, regions, dict(zip(("dx", "dscale", "dbias"), results, strict=True)))


class AllGraphInference(PointwiseInference):
    def _invert(self, recorder: Recorder, stage: Stage, var: Region, inv_std: Region) -> None:
        pointwise.combine(recorder, "add", var, self.settings.eps, inv_std)
        pointwise.apply(recorder, "rsqrt", inv_std, inv_std)

    def _gain(self, recorder: Recorder, stage: Stage, scale: Region, inv_std: Region) -> Region:
        pointwise.combine(recorder, "mul", scale, inv_std, gain := stage.parameter_out(None))
        return gain

    def _sum(self, recorder: Recorder, x: Region, dy: Region, unused_dx: Region, *parameters: Region) -> None:
        shape = self.layout.outer, self.layout.channels, self.layout.inner
        _, mean, inv_std, dscale, dbias = (region.view((1, shape[1], 1)) for region in parameters)
        with recorder.scope():
            terms = recorder.scratch(packed(shape, FLOAT32))
            pointwise.combine(recorder, "sub", x.view(shape), mean, terms)
            pointwise.combine(recorder, "mul", terms, dy.view(shape), terms)
            reductions.reduce(recorder, "sum", terms, dscale)
        pointwise.combine(recorder, "mul", dscale, inv_std, dscale)
        reductions.reduce(recorder, "sum", dy.view(shape), dbias)
