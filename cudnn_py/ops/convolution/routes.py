"""The two routes, which differ in whether what follows the convolution is part of its kernel."""

from __future__ import annotations

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.descriptors.convolution import MAX_AXIS
from cudnn_py.ops.base.contract import Route, required
from cudnn_py.ops.common.activations import activate, activate_backward, keeps_pre_activation
from cudnn_py.ops.common.pointwise import combine
from cudnn_py.ops.common.reductions import reduce
from cudnn_py.ops.convolution.arguments import (
    ConvolutionGrads,
    ConvolutionInputs,
    ConvolutionSaved,
)
from cudnn_py.ops.convolution.products import Epilogue, Products
from cudnn_py.ops.convolution.splitting import Operands, Role
from cudnn_py.ops.norms import affine


class Separate(Route):
    """The convolution, the bias, the residual and the activation in turn. `output` is the operation's spec."""

    name = "separate"

    def __init__(self, products: Products, output: TensorSpec, activation: str | None, transposed: bool) -> None:
        self._products, self._output, self._activation, self._transposed = products, output, activation, transposed

    def _operands(self, x: Region, weight: Region, y: Region) -> Operands:
        return Operands(y, weight, x) if self._transposed else Operands(x, weight, y)

    @property
    def _roles(self) -> tuple[Role, Role]:
        """Those of the input and the output."""
        return ("features", "image") if self._transposed else ("image", "features")

    def _convolve(self, recorder: Recorder, inputs: ConvolutionInputs, z: Region, may_activate: bool) -> bool:
        """Write the convolution plus the bias and the residual, and say whether the activation was applied too."""
        x, weight, bias, residual = inputs
        if bias is not None and recorder.dynamic and z.size and not self._products.channels_last:
            with recorder.scope():  # a pointwise graph would need each channel's positions copied and padded
                product = recorder.scratch(z.spec)
                self._products.compute(recorder, self._roles[1], self._operands(x, weight, product))
                affine.forward(recorder, product, z, None, bias)
        else:
            self._products.compute(recorder, self._roles[1], self._operands(x, weight, z))
            if bias is not None:
                combine(recorder, "add", z, bias.along_axis_1(len(z.shape)), z)
        if residual is not None:
            combine(recorder, "add", z, residual, z)
        return False

    def forward(
        self, recorder: Recorder, inputs: ConvolutionInputs, output: Region, saved: ConvolutionSaved | None
    ) -> None:
        kept = saved.pre_activation if saved is not None and keeps_pre_activation(self._activation) else None
        with staging.writable(recorder, kept or output, self._output) as z:
            is_done = self._convolve(recorder, inputs, z, may_activate=kept is None)
            if self._activation is not None and not is_done:
                activate(recorder, self._activation, z, z if kept is None else output)

    def backward(
        self,
        recorder: Recorder,
        inputs: ConvolutionInputs,
        dy: Region,
        y: Region | None,
        saved: ConvolutionSaved,
        grads: ConvolutionGrads,
    ) -> None:
        if self._activation is None:
            dz = staging.readable(recorder, dy, self._output)
            if grads.residual is not None:
                copying.copy(recorder, dz, grads.residual)
        else:
            z = saved.pre_activation if keeps_pre_activation(self._activation) else required(y)
            with staging.writable(recorder, grads.residual, self._output) as dz:
                activate_backward(recorder, self._activation, z, dy, dz)
        if grads.x is not None:
            self._products.compute(recorder, self._roles[0], self._operands(grads.x, inputs.weight, dz))
        if grads.weight is not None:
            self._products.compute(recorder, "weight", self._operands(inputs.x, grads.weight, dz))
        if grads.bias is not None:
            reduce(recorder, "sum", dz, grads.bias.along_axis_1(len(dz.shape)))


class Fused(Separate):
    """The bias and the residual in the convolution's kernel, and the activation too where a fast engine has it."""

    name = "fused"

    @staticmethod
    def takes(inputs: ConvolutionInputs, y: TensorSpec) -> bool:
        """Whether fusing keeps the fast engines, no sum over the channels is split, and no residual is."""
        x, weight, _, residual = inputs
        return bool(
            x.size
            and y.size
            and x.dtype != FLOAT64
            and x.shape[1] == weight.shape[1]
            and max(weight.shape[:2]) <= MAX_AXIS
            and max(x.size, y.size) // x.shape[0] <= copying.MAX_SPAN
            and (residual is None or (x.shape[0] <= MAX_AXIS and max(x.size, y.size) <= copying.MAX_SPAN))
        )

    def _fuses_activation(self, recorder: Recorder, weight: Region) -> bool:
        """A ReLU has precompiled engines. The others need those that are compiled for each shape, for tensor cores."""
        products = self._products
        return self._activation == "relu" or (
            self._activation is not None
            and not recorder.dynamic
            and recorder.compute_capability >= (8, 0)
            and products.dtype.itemsize == 2
            and products.channels_last
            and len(products.axes) < 3
            and all(channels % 8 == 0 for channels in weight.shape[:2])
        )

    def _convolve(self, recorder: Recorder, inputs: ConvolutionInputs, z: Region, may_activate: bool) -> bool:
        activates, bias = may_activate and self._fuses_activation(recorder, inputs.weight), inputs.bias
        with recorder.scope():
            if (activates or inputs.residual) and bias is None:  # the precompiled engines know those only with a bias
                bias = recorder.scratch(packed(z.shape[1:2], self._products.dtype))
                copying.zero(recorder, bias)
            operands = Operands(inputs.x, inputs.weight, z)
            epilogue = Epilogue(inputs.residual, bias, self._activation if activates else None)
            self._products.compute(recorder, "features", operands, epilogue)
        return activates
