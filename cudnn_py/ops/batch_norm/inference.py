"""Batch norm with running statistics, where each element stands alone and the data can be split freely."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.descriptors.batch_norm import MAX_BATCH, KernelMode
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.batch_norm import epilogue, pointwise, tuning
from cudnn_py.ops.batch_norm.arguments import BatchNormGrads, BatchNormInputs, BatchNormSaved, Settings
from cudnn_py.ops.batch_norm.layout import Layout, Stage
from cudnn_py.ops.batch_norm.pointwise import Derive, Regions, Tensors
from cudnn_py.ops.common.activations import activation_node

TERMS_PER_SUM = 2**22  # cuDNN's float32 running sums drift by 0.5% over 2**28 terms


@dataclass
class Inference(Route):
    """`cudnnBatchNormalizationForwardInference`, block by block."""

    name: str
    settings: Settings
    layout: Layout
    mode: KernelMode
    gradient_mode: KernelMode

    def forward(self, recorder: Recorder, inputs: BatchNormInputs, output: Any, saved: BatchNormSaved | None) -> None:
        y = epilogue.split_output(recorder, inputs, output).y
        if not self.layout.channels:
            return
        with Stage(recorder, self.layout) as stage:
            mean, var = stage.parameter(inputs.running_mean), stage.parameter(inputs.running_var)
            if saved:
                copying.copy(recorder, mean, stage.parameter_out(saved.mean))
                self._invert(recorder, stage, var, stage.parameter_out(saved.inv_std))
            if y.size:
                self._apply(recorder, stage, inputs._replace(running_mean=mean, running_var=var), stage.data_out(y))

    def _invert(self, recorder: Recorder, stage: Stage, var: Region, inv_std: Region) -> None:
        ones, zeros = stage.parameter(None, 1), stage.parameter(None)
        self._on_parameters(recorder, ones, inv_std, self.settings.eps, ones, zeros, zeros, var)

    def _gain(self, recorder: Recorder, stage: Stage, scale: Region, inv_std: Region) -> Region:
        gain, ones, zeros = stage.parameter_out(None), stage.parameter(None, 1), stage.parameter(None)
        self._on_parameters(recorder, scale, gain, 0, inv_std, zeros, zeros, ones)
        return gain

    def _apply(self, recorder: Recorder, stage: Stage, inputs: BatchNormInputs, y: Region) -> None:
        """`y` and the statistics are flat."""
        parameters = (
            stage.parameter(inputs.scale, 1),
            stage.parameter(inputs.bias),
            inputs.running_mean,
            inputs.running_var,
        )
        _normalize(recorder, self.layout, self.mode, stage.data(inputs.x), y, self.settings.eps, *parameters)
        epilogue.finish(recorder, stage, y, inputs.residual, self.settings.relu)

    def _multiply(self, recorder: Recorder, stage: Stage, x: Region, y: Region, gain: Region) -> None:
        """Normalizing by mean 0 and variance 1 just multiplies."""
        ones, zeros = stage.parameter(None, 1), stage.parameter(None)
        _normalize(recorder, self.layout, self.mode, x, y, 0, gain, zeros, zeros, ones)

    def backward(
        self,
        recorder: Recorder,
        inputs: BatchNormInputs,
        dy: Any,
        y: Any,
        saved: BatchNormSaved,
        grads: BatchNormGrads,
    ) -> None:
        """cuDNN's backward call always gives the `dx` of training, but its other two gradients hold here too."""
        if not self.layout.data.size:
            staging.clear(recorder, *grads)
            return
        with Stage(recorder, self.layout) as stage:
            dy = epilogue.unfinish(recorder, stage, dy, y, grads, self.settings.relu)
            if not any(grads[:3]):
                return
            dx, inv_std = stage.data_out(grads.x), stage.parameter(saved.inv_std)
            if grads.scale or grads.bias:
                ones, mean = stage.parameter(None, 1), stage.parameter(saved.mean)
                sums = stage.parameter_out(grads.scale), stage.parameter_out(grads.bias)
                self._sum(recorder, stage.data(inputs.x), dy, dx, ones, mean, inv_std, *sums)
            if grads.x:  # dx = dy * scale * inv_std
                gain = self._gain(recorder, stage, stage.parameter(inputs.scale, 1), inv_std)
                self._multiply(recorder, stage, dy, dx, gain)

    def _on_parameters(self, recorder: Recorder, x: Region, y: Region, eps: float, *parameters: Region) -> None:
        """Normalize one value for each channel, as a way to do arithmetic on parameters."""
        row = self.layout._replace(outer=1, inner=1)
        _normalize(recorder, row, "per_activation", x, y, eps, *parameters)

    def _sum(self, recorder: Recorder, x: Region, dy: Region, unused_dx: Region, *parameters: Region) -> None:
        """Write the last two of (scale, mean, inv_std, dscale, dbias)."""
        for block in self.layout.blocks(recorder, max_size=self.layout.channels * TERMS_PER_SUM):
            more = block.start > block.first_channel * self.layout.inner  # its channels have had a block before
            bn = block.descriptor(x.dtype, self.gradient_mode, self.settings.eps)
            with recorder.scope(), Stage(recorder, self.layout) as stage:
                scale, mean, inv_std = (stage.part(block.parameter(region)) for region in parameters[:3])
                dscale, dbias = (stage.part_out(block.parameter(region), more) for region in parameters[3:])
                bn.backward(
                    recorder,
                    stage.part(block.data(x)),
                    stage.part(block.data(dy)),
                    stage.part_out(block.data(unused_dx)),
                    scale=scale,
                    dscale=dscale,
                    dbias=dbias,
                    saved_mean=mean,
                    saved_inv_std=inv_std,
                    accumulate=more,
                    workspace=recorder.scratch(bn.buffer_sizes(recorder).workspace),
                )


class PointwiseInference(Inference):
    """One pass over the data, with the residual and the ReLU."""

    compiles_for_each_size = True

    def _apply(self, recorder: Recorder, stage: Stage, inputs: BatchNormInputs, y: Region) -> None:
        def inv_std(graph: Graph, given: Tensors) -> GraphTensor:
            return graph.pointwise("rsqrt", graph.pointwise("add", given["var"], self.settings.eps))

        def derive(graph: Graph, given: Tensors) -> Tensors:
            gain = inv_std(graph, given)
            return given | {"gain": graph.pointwise("mul", gain, given["scale"]) if inputs.scale else gain}

        def build(graph: Graph, given: Tensors) -> GraphTensor:
            centred = graph.pointwise("sub", given["x"], given["mean"])
            result = graph.pointwise("mul", centred, given["gain"] if "gain" in given else inv_std(graph, given))
            for name in ("scale", "bias", "residual"):
                if name in given:
                    result = graph.pointwise("mul" if name == "scale" else "add", result, given[name])
            return activation_node(graph, "relu", result, y.dtype) if self.settings.relu else result

        data = {"x": stage.data(inputs.x), "residual": inputs.residual and stage.data(inputs.residual)}
        scale, bias = (given and stage.parameter(given) for given in (inputs.scale, inputs.bias))
        factors = {"mean": inputs.running_mean, "var": inputs.running_var, "scale": scale, "bias": bias}
        names = ["mean", "gain", "bias"] if bias else ["mean", "gain"]
        self._over_data(recorder, build, data, self._for_rows(recorder, derive, factors, *names), y)

    def _multiply(self, recorder: Recorder, stage: Stage, x: Region, y: Region, gain: Region) -> None:
        def build(graph: Graph, given: Tensors) -> GraphTensor:
            return graph.pointwise("mul", given["x"], given["gain"])

        factors = self._for_rows(recorder, lambda _, given: given, {"gain": gain}, "gain")
        self._over_data(recorder, build, {"x": x}, factors, y)

    def _for_rows(self, recorder: Recorder, derive: Derive, vectors: Regions, *names: str) -> Regions:
        """The vectors themselves where they are as long as a row, which saves two launches."""
        samples = tuning.samples_in_a_row(self.layout)
        if samples == self.layout.inner == 1:
            return vectors
        return pointwise.repeated(recorder, self.layout, samples, derive, vectors, *names)

    def _over_data(
        self, recorder: Recorder, build: Callable[..., GraphTensor], data: Regions, factors: Regions, y: Region
    ) -> None:
        samples, preferred = (
            tuning.samples_in_a_row(self.layout),
            tuning.preferred(self.layout, recorder.compute_capability),
        )
        choice = {"autotune": self.settings.autotune, "preferred": preferred}
        pointwise.over_data(recorder, self.layout, samples, build, data, factors, y, **choice)


def _normalize(
    recorder: Recorder,
    layout: Layout,
    mode: KernelMode,
    x: Region,
    y: Region,
    eps: float,
    *parameters: Region,
) -> None:
    """`parameters` is (scale, bias, mean, variance). All regions are flat."""
    rows_are_batch = mode == "per_activation" or layout.inner != 1
    for block in layout.blocks(recorder, MAX_BATCH if rows_are_batch else None):
        with recorder.scope(), Stage(recorder, layout) as stage:
            scale, bias, mean, var = (stage.part(block.parameter(region)) for region in parameters)
            block.descriptor(x.dtype, mode, eps).forward_inference(
                recorder,
                stage.part(block.data(x)),
                stage.part_out(block.data(y)),
                scale=scale,
                bias=bias,
                running_mean=mean,
                running_var=var,
            )
