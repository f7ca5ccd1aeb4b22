"""What batch norm's routes share around the normalization: the residual, the ReLU and the outputs."""

from __future__ import annotations

from typing import Any

from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.descriptors.activation import ActivationDescriptor
from cudnn_py.descriptors.tensor import Tensor, TensorDescriptor
from cudnn_py.ops.base.contract import required
from cudnn_py.ops.batch_norm.arguments import BatchNormGrads, BatchNormInputs, BatchNormOutput
from cudnn_py.ops.batch_norm.layout import Stage
from cudnn_py.ops.common import activations


def split_output(recorder: Recorder, inputs: BatchNormInputs, output: Any) -> BatchNormOutput:
    """`y`, and the running statistics to update: the inputs, or the copies of them that are returned."""
    if not isinstance(output, BatchNormOutput):
        return BatchNormOutput(output, inputs.running_mean, inputs.running_var)
    for old, new in ((inputs.running_mean, output.running_mean), (inputs.running_var, output.running_var)):
        if old is not None:
            copying.copy(recorder, old, new)
    return output


def first(output: Any) -> Any:
    return output.y if isinstance(output, BatchNormOutput) else output


def required_y(y: Any) -> Region:
    return required(first(y), "the gradient of the activation needs forward's output")


def _tensors(*regions: Region) -> list[list[Tensor]]:
    """The flat regions in pieces that cuDNN can take, each piece with its descriptor."""
    found = []
    for start, length in copying.pieces(regions[0].size, copying.MAX_SPAN):
        descriptor = TensorDescriptor((1, 1, 1, length), regions[0].dtype)
        found.append([(descriptor, region.narrow(0, start, length)) for region in regions])
    return found


def finish(recorder: Recorder, stage: Stage, y: Region, residual: Region | None, relu: bool) -> None:
    """Add the residual to the flat `y` and apply the ReLU, in place."""
    if residual is not None:
        copying.copy(recorder, stage.data(residual), y, add=True)
    if relu and not recorder.has_fixed_function:
        activations.activate(recorder, "relu", y, y)
    elif relu:
        for (piece,) in _tensors(y):
            ActivationDescriptor("relu").forward(recorder, piece, piece)


def unfinish(recorder: Recorder, stage: Stage, dy: Any, y: Any, grads: BatchNormGrads, relu: bool) -> Region:
    """The flat gradient at the normalization's own output, which is also that of the residual."""
    gradient = stage.data(first(dy))
    if relu:
        masked = stage.data_out(grads.residual)
        if not recorder.has_fixed_function:
            activations.activate_backward(recorder, "relu", stage.data(required_y(y)), gradient, masked)
            return masked
        for output, given, result in _tensors(stage.data(required_y(y)), gradient, masked):
            ActivationDescriptor("relu").backward(recorder, output, output, given, result)
        return masked
    if grads.residual is not None:
        copying.copy(recorder, gradient, stage.data_out(grads.residual))
    return gradient
