"""The route on which one norm node also scales and shifts."""

from __future__ import annotations

from dataclasses import dataclass

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, DType
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs
from cudnn_py.ops.norms.node import Node
from cudnn_py.ops.norms.route import NormRoute, Statistics


@dataclass(frozen=True)
class Fused(NormRoute):
    node: Node

    def _parameter_type(self, recorder: Recorder, inputs: NormInputs, backward: bool) -> DType:
        """Their own, unless they differ, the engine has only float32, or the gradients of blocks must be added."""
        types: set[DType] = {region.dtype for region in inputs[1:] if region}
        is_split = recorder.dynamic or self.node.samples > self.node.samples_per_call
        if len(types) != 1 or self.node.mode == "instance" or (backward and is_split):
            return FLOAT32
        return types.pop()

    def _forward(self, recorder: Recorder, inputs: NormInputs, y: Region, statistics: Statistics) -> None:
        inputs = self._with_scale(recorder, inputs)
        if inputs.bias is None and self.node.mode == "instance":
            inputs = inputs._replace(bias=staging.filled(recorder, inputs.scale.spec, 0))
        self.node.forward(recorder, inputs, y, statistics)

    def _backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None:
        self.node.backward(recorder, self._with_scale(recorder, inputs), dy, statistics, grads)

    def _with_scale(self, recorder: Recorder, inputs: NormInputs) -> NormInputs:
        """A missing scale is ones, in the type of the bias."""
        if inputs.scale:
            return inputs
        ones = staging.filled(recorder, packed((self.geometry.parameter.size,), FLOAT32), 1)
        return inputs._replace(scale=staging.readable(recorder, ones, (inputs.bias or ones).spec))
