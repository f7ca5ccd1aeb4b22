"""Batch norm with the batch's own statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import image_order, packed_strides
from cudnn_py.descriptors.batch_norm import BatchNormDescriptor, KernelMode
from cudnn_py.descriptors.tensor import MAX_ELEMENTS
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.batch_norm import epilogue
from cudnn_py.ops.batch_norm.arguments import BatchNormGrads, BatchNormInputs, BatchNormSaved, Settings
from cudnn_py.ops.batch_norm.layout import Layout, Stage
from cudnn_py.runtime.faults import has_fault


@dataclass
class Training(Route):
    """One `cudnnBatchNormalization*Ex` call. The batch is never split, as its parts have other statistics."""

    name: str
    settings: Settings
    layout: Layout
    mode: KernelMode
    fuse_relu: bool = False
    fuse_residual: bool = False

    def _require_fit(self) -> None:
        if (data := self.layout.data).size > MAX_ELEMENTS:
            raise NotSupportedError(
                f"x {data.shape} has {data.size:,} elements, but cuDNN trains on at most {MAX_ELEMENTS:,}"
            )

    def _descriptor(self, mode: KernelMode) -> BatchNormDescriptor:
        self._require_fit()
        fusion = {"activation": "relu" if self.fuse_relu else None, "residual": self.fuse_residual}
        return self.layout.whole.descriptor(self.layout.data.dtype, mode, self.settings.eps, **fusion)

    def reserve_size(self, recorder: Recorder) -> int:
        return self._descriptor(self.mode).buffer_sizes(recorder).reserve if self.layout.data.size else 0

    def _spaces(self, recorder: Recorder, bn: BatchNormDescriptor, saved: BatchNormSaved | None) -> dict[str, Any]:
        sizes = bn.buffer_sizes(recorder)
        reserve = saved.reserve if saved and sizes.reserve else recorder.scratch(sizes.reserve)
        return {"workspace": recorder.scratch(sizes.workspace), "reserve": reserve}

    def forward(self, recorder: Recorder, inputs: BatchNormInputs, output: Any, saved: BatchNormSaved | None) -> None:
        output = epilogue.split_output(recorder, inputs, output)
        mean, inv_std = saved[:2] if saved else (None, None)
        if not self.layout.data.size:
            staging.clear(recorder, mean, inv_std)
            return
        with Stage(recorder, self.layout) as stage:
            running: Sequence[Region | None] = [None, None]
            if output.running_mean is not None or output.running_var is not None:  # cuDNN takes both or neither
                running = [
                    stage.parameter_out(old, update=True) if old else stage.parameter(None) for old in output[1:]
                ]
            y = stage.data_out(output.y)
            arrays = {
                "x": stage.data(inputs.x),
                "y": y,
                "scale": stage.parameter(inputs.scale, 1),
                "bias": stage.parameter(inputs.bias),
                "running_mean": running[0],
                "running_var": running[1],
                "saved_mean": stage.parameter_out(mean),
                "saved_inv_std": stage.parameter_out(inv_std),
                "residual": stage.data(inputs.residual) if self.fuse_residual else None,
            }
            self._normalize(recorder, arrays, saved)
            if not self.fuse_relu:
                epilogue.finish(recorder, stage, y, inputs.residual, self.settings.relu)

    def _normalize(self, recorder: Recorder, arrays: dict[str, Any], saved: BatchNormSaved | None) -> None:
        """`arrays` are flat, and named like the arguments of `BatchNormDescriptor.forward_training`."""
        bn = self._descriptor(self.mode)
        bn.forward_training(recorder, **arrays, momentum=self.settings.momentum, **self._spaces(recorder, bn, saved))

    def backward(
        self,
        recorder: Recorder,
        inputs: BatchNormInputs,
        dy: Any,
        y: Any,
        saved: BatchNormSaved,
        grads: BatchNormGrads,
    ) -> None:
        if not self.layout.data.size:
            staging.clear(recorder, *grads)
            return
        with Stage(recorder, self.layout) as stage:
            if self.fuse_relu:
                fused = {
                    "y": stage.data(epilogue.required_y(y)),
                    "bias": stage.parameter(inputs.bias),
                    "dresidual": stage.data_out(grads.residual) if self.fuse_residual else None,
                }
                self._differentiate(recorder, stage, inputs, stage.data(epilogue.first(dy)), saved, grads, **fused)
                return
            gradient = epilogue.unfinish(recorder, stage, dy, y, grads, self.settings.relu)
            if any(grads[:3]):
                self._differentiate(recorder, stage, inputs, gradient, saved, grads)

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
        """`dy` is flat."""
        arrays = {
            "x": stage.data(inputs.x),
            "dy": dy,
            "dx": stage.data_out(grads.x),
            "scale": stage.parameter(inputs.scale, 1),
            "dscale": stage.parameter_out(grads.scale),
            "dbias": stage.parameter_out(grads.bias),
            "saved_mean": stage.parameter(saved.mean),
            "saved_inv_std": stage.parameter(saved.inv_std),
        }
        self._backward_call(recorder, arrays | fused, saved)

    def _backward_call(self, recorder: Recorder, arrays: dict[str, Any], saved: BatchNormSaved) -> None:
        """With channels first, the persistent kernel would lose small gradients."""
        is_faulty = self.layout.inner != 1 and has_fault("batch-norm-persistent-backward")
        bn = self._descriptor("spatial" if is_faulty else self.mode)
        bn.backward(recorder, **arrays, **self._spaces(recorder, bn, saved))


class NodeTraining(Training):
    """Forward as the graph's norm node, with channels last. Its backward is no faster than the persistent kernel."""

    compiles_for_each_size = True

    def _as_images(self, arrays: dict[str, Any]) -> dict[str, Region]:
        channels, order = self.layout.channels, image_order(4, channels_last=True)
        shapes = {name: (1, channels, flat.size // channels, 1) for name, flat in arrays.items() if flat}
        return {name: arrays[name].view(shape, packed_strides(shape, order)) for name, shape in shapes.items()}

    def _record(self, recorder: Recorder, graph: Graph, regions: dict[str, Region], results: dict[str, Any]) -> None:
        for name, result in results.items():
            if result:
                target = regions[f"new_{name}"] = regions[name]
                graph.output(f"new_{name}", result, dtype=target.dtype, strides=target.strides)
        settings = self.settings
        record_graph(recorder, graph, regions, deterministic=settings.deterministic, autotune=settings.autotune)

    def _normalize(self, recorder: Recorder, arrays: dict[str, Any], saved: BatchNormSaved | None) -> None:
        self._require_fit()  # what backward could not take is refused here
        graph, regions = Graph(), self._as_images(arrays)
        reads = ("x", "scale", "bias", "running_mean", "running_var")
        given: dict[str, Any] = {name: graph.input(name, regions[name].spec) for name in reads if name in regions}
        results = graph.norm_forward("batch", **given, eps=self.settings.eps, momentum=self.settings.momentum)
        names = ("y", "saved_mean", "saved_inv_std", *reads[3:])
        self._record(recorder, graph, regions, dict(zip(names, results, strict=True)))
