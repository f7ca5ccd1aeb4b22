"""The gradients of training on half types with channels first, as one pass of sums and one of arithmetic."""

from __future__ import annotations

from typing import Any

from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import image_order, packed
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.batch_norm import pointwise
from cudnn_py.ops.batch_norm.arguments import BatchNormGrads, BatchNormInputs, BatchNormSaved
from cudnn_py.ops.batch_norm.layout import Layout, Stage
from cudnn_py.ops.batch_norm.pointwise import Tensors
from cudnn_py.ops.batch_norm.training import Training
from cudnn_py.ops.common.arithmetic import Arithmetic


def takes(layout: Layout) -> bool:
    """`x` is not centred before it is summed, which float32 can only afford for data with far fewer digits."""
    fits = layout.outer * layout.channels <= pointwise.MAX_ROWS and layout.data.size <= copying.MAX_SPAN
    return fits and 1 < layout.inner <= pointwise.LONGEST_ROW and layout.data.dtype.itemsize == 2


class Summed(Training):
    """The order of the sums is not fixed."""

    compiles_for_each_size = True

    def _differentiate(
        self,
        recorder: Recorder,
        stage: Stage,
        inputs: BatchNormInputs,
        dy: Region,
        saved: BatchNormSaved,
        grads: BatchNormGrads,
        **fused: Any,
    ) -> None:
        layout, x = self.layout, stage.data(inputs.x)
        vectors = {
            **_sums(recorder, layout, x, dy),
            "mean": stage.parameter(saved.mean),
            "inv_std": stage.parameter(saved.inv_std),
            "scale": inputs.scale and stage.parameter(inputs.scale),
        }
        names = "dscale", "mean", "gain", "slope", "shift"
        factors = pointwise.repeated(recorder, layout, 0, self._factors, vectors, *names)
        for gradient, target in ((factors.pop("dscale"), grads.scale), (vectors["total"], grads.bias)):
            if target:
                copying.copy(recorder, gradient.view((layout.channels,)), target)
        if grads.x:
            data, dx = {"x": x, "dy": dy}, stage.data_out(grads.x)
            pointwise.over_data(recorder, layout, 0, _dx, data, factors, dx, autotune=self.settings.autotune)

    def _factors(self, graph: Graph, given: Tensors) -> Tensors:
        node, inv_std, share = graph.pointwise, given["inv_std"], -1 / (self.layout.outer * self.layout.inner)
        dscale = node("mul", node("sub", given["dot"], node("mul", given["mean"], given["total"])), inv_std)
        gain = node("mul", inv_std, given.get("scale", 1.0))
        slope = node("mul", node("mul", dscale, share), inv_std)
        shift = node("mul", given["total"], share)
        return {"dscale": dscale, "mean": given["mean"], "gain": gain, "slope": slope, "shift": shift}


def _sums(recorder: Recorder, layout: Layout, x: Region, dy: Region) -> dict[str, Region]:
    """Each channel's sums of `dy * x` and of `dy`. The engine sums along channels, so each row passes for those."""
    rows, order = layout.outer * layout.channels, image_order(4, channels_last=True)
    data, column = (packed((1, length, rows, 1), FLOAT32, order) for length in (layout.inner, 1))
    parts = {name: recorder.scratch(column) for name in ("dot", "total")}

    def build(graph: Graph, given: Tensors) -> Tensors:
        terms = {"dot": graph.pointwise("mul", given["x"], given["dy"]), "total": given["dy"]}
        return {name: graph.reduce("add", term, [1]) for name, term in terms.items()}

    reads = {name: region.view(data.shape, data.strides) for name, region in (("x", x), ("dy", dy))}
    pointwise.launch(recorder, build, reads, parts)
    math, matrix = Arithmetic(recorder, FLOAT32), (1, 1, layout.outer, layout.channels)
    return {name: math.reduce("add", part.view(matrix), (1, 1, 1, matrix[3])).flat() for name, part in parts.items()}


def _dx(graph: Graph, given: Tensors) -> GraphTensor:
    node = graph.pointwise
    trend = node("add", node("mul", node("sub", given["x"], given["mean"]), given["slope"]), given["shift"])
    return node("mul", node("add", given["dy"], trend), given["gain"])
