"""`Convolution` and `ConvolutionTranspose`: their options, their checks and their choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import require_float
from cudnn_py.arrays.spec import TensorSpec, packed, require_like
from cudnn_py.errors import BadParamError
from cudnn_py.graph.nodes.windows import spatial_axes
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Traits, by_batch, product_flops
from cudnn_py.ops.common.activations import Mode, check_activation, keeps_pre_activation
from cudnn_py.ops.common.layouts import channel_order
from cudnn_py.ops.convolution.arguments import (
    ConvolutionGrads,
    ConvolutionGradsWithResidual,
    ConvolutionInputs,
    ConvolutionSaved,
)
from cudnn_py.ops.convolution.geometry import Axis, Padding, PerAxis, axes_of, check_padding, spread
from cudnn_py.ops.convolution.products import Products, working_type
from cudnn_py.ops.convolution.routes import Fused, Separate
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class _EitherWay(Operation):
    stride: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    activation: Mode | None = None
    max_workspace: int | None = None

    _Inputs: ClassVar[Any] = ConvolutionInputs
    _Saved: ClassVar[Any] = ConvolutionSaved
    _Grads: ClassVar[Any] = ConvolutionGradsWithResidual
    _positional: ClassVar[int] = 3
    _is_transposed: ClassVar[bool] = False

    def __call__(
        self,
        x: A,
        weight: Array,
        bias: Array | None = None,
        *,
        residual: Array | None = None,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((x, weight, bias, residual, out), stream, handle)

    def forward(
        self,
        x: A,
        weight: Array,
        bias: Array | None = None,
        *,
        residual: Array | None = None,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, ConvolutionSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, weight, bias, residual, out, saved), stream, handle)

    def backward(
        self,
        dy: Array,
        x: A,
        weight: Array,
        bias: Array | None = None,
        *,
        residual: Array | None = None,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["x", "weight", "bias", "residual"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> ConvolutionGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, weight, bias, residual, dy, y, saved, out, needs), stream, handle)

    def infer(
        self, x: SpecLike, weight: SpecLike, bias: SpecLike | None = None, *, residual: SpecLike | None = None
    ) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x, weight, bias, residual))

    def infer_forward(
        self, x: SpecLike, weight: SpecLike, bias: SpecLike | None = None, *, residual: SpecLike | None = None
    ) -> tuple[TensorSpec, ConvolutionSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, weight, bias, residual))

    def infer_backward(
        self,
        x: SpecLike,
        weight: SpecLike,
        bias: SpecLike | None = None,
        *,
        residual: SpecLike | None = None,
        needs: Needs[Literal["x", "weight", "bias", "residual"]] | None = None,
    ) -> ConvolutionGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x, weight, bias, residual), needs)

    def _check_options(self) -> dict[str, object]:
        limit = self.max_workspace
        return {
            "stride": _checks.integer_per_axis("stride", self.stride, 1),
            "padding": check_padding(self.padding),
            "dilation": _checks.integer_per_axis("dilation", self.dilation, 1),
            "groups": _checks.integer("groups", self.groups, 1),
            "activation": check_activation(self.activation),
            "max_workspace": None if limit is None else _checks.integer("max_workspace", limit, 0, 2**63 - 1),
        }

    @abstractmethod
    def _output_shape(self, x: TensorSpec, weight: TensorSpec) -> tuple[Any, ...]:
        """Check the channels and the sizes, once the ranks are known to agree."""

    def _axes(self, x: TensorSpec, weight: TensorSpec) -> list[Axis]:
        return axes_of(x.shape, weight.shape, self.stride, self.padding, self.dilation)

    def _specs(self, inputs: ConvolutionInputs, for_backward: bool) -> Specs:
        x, weight, bias, residual = inputs
        require_float("x", x.dtype)
        spatial_axes("x", x.shape)
        for name, spec in (("weight", weight), ("bias", bias)):
            if spec is not None and spec.dtype != x.dtype:
                raise BadParamError(f"{name} is {spec.dtype}, but x is {x.dtype}")
        if weight.ndim != x.ndim:
            raise BadParamError(f"weight has shape {weight.shape}, but x {x.shape} needs one with {x.ndim} axes")
        if any(taps < 1 for taps in weight.shape[2:]):
            raise BadParamError(f"weight has shape {weight.shape}, but the kernel needs at least one element")
        y = packed(self._output_shape(x, weight), x.dtype, channel_order(x))
        if bias is not None and bias.shape != y.shape[1:2]:
            raise BadParamError(
                f"weight has shape {weight.shape}, so bias must have shape {y.shape[1:2]}, but it has {bias.shape}"
            )
        dx, dweight = (packed(spec.shape, x.dtype, channel_order(spec)) for spec in (x, weight))
        grads = ConvolutionGrads(dx, dweight, bias and packed(bias.shape, x.dtype))
        if residual is not None:
            require_like("residual", residual, y, "the output")
            grads = ConvolutionGradsWithResidual(*grads, y)
        return Specs(y, ConvolutionSaved(y if keeps_pre_activation(self.activation) else None), grads)

    def _has_epilogue(self, inputs: ConvolutionInputs) -> bool:
        return inputs.bias is not None or inputs.residual is not None or self.activation is not None

    def _sizes(self, inputs: ConvolutionInputs) -> Sizes | None:
        """Only what follows the convolution has dynamic kernels. The convolution itself is planned for each shape."""
        if not self._has_epilogue(inputs):
            return None
        return Sizes(inputs.weight.shape, {"batch": inputs.x.shape[0], "positions": inputs.x.shape[2:]})

    @property
    def _traits(self) -> Traits:
        return Traits(
            needs_outputs=("y",) if self.activation == "relu" else (),
            substitutes={"residual": "dy"},
            equal_grads={} if self.activation else {"residual": "dy"},
            factors=() if self.activation else ("x", "weight"),
            splits=by_batch("x", "residual"),
            flops=self._flops,
        )

    def _flops(self, inputs: ConvolutionInputs, needs: Collection[str] | None) -> Any:
        x, weight = inputs.x, inputs.weight
        windows = x.shape if self._is_transposed else self._output_shape(x, weight)
        return product_flops(x.shape[0] * math.prod(windows[2:]) * weight.size, ("x", "weight"), needs)

    def _products(self, inputs: ConvolutionInputs) -> Products:
        dtype = working_type(inputs.x)
        return Products(
            axes=self._axes(inputs.x, inputs.weight),
            channels_last=channel_order(inputs.x)[-1] == 1,
            dtype=dtype,
            deterministic=self.deterministic,
            allow_tf32=self.allow_tf32 or dtype != inputs.x.dtype,  # TF32 holds both half types exactly
            autotune=self.autotune,
            max_workspace=self.max_workspace,
        )


@dataclass(frozen=True, kw_only=True)
class Convolution(_EitherWay):
    """Convolution, as in PyTorch's `conv1d` to `conv3d`: `op(x, weight, bias=None, residual=None)`.

    `x` is (N, C, ...) with 1 to 3 more axes, `weight` is (K, C / groups, ...) and `bias` is (K,), all of one type.
    The output is `activation(convolution(x, weight) + bias + residual)`, with its channels first or last as `x` has
    them. `residual` has the output's shape and type.

    - `stride`, `dilation` and `padding` are one number, or one for each axis. An axis's padding may be a pair
      (before, after). `padding="same"` gives `ceil(size / stride)` outputs, with any odd element of padding after.
    - `activation` is the name of a function that `Activation` has. For "relu", backward needs `y`.
    - `max_workspace` is the most bytes that a convolution engine may use for itself.
    - `autotune=True` times the engines too.

    >>> x, weight = dnn.asarray([[[1, 2, 4, 8]]], "float32"), dnn.asarray([[[-1, 1]]], "float32")
    >>> print(dnn.Convolution()(x, weight).numpy().round(2))
    [[[1. 2. 4.]]]
    """

    _route_names: ClassVar[tuple[str, ...]] = ("fused", "separate")

    def _output_shape(self, x: TensorSpec, weight: TensorSpec) -> tuple[Any, ...]:
        if weight.shape[1] * self.groups != x.shape[1] or weight.shape[0] % self.groups != 0:
            raise BadParamError(
                f"weight has shape {weight.shape}, but x {x.shape} needs (K, {x.shape[1]} / groups, ...), "
                f"where groups is {self.groups} and must divide K"
            )
        sizes = []
        for number, (axis, size) in enumerate(zip(self._axes(x, weight), x.shape[2:], strict=True), 2):
            if axis.padding is not None and size + sum(axis.padding) < axis.span:
                raise BadParamError(
                    f"weight has shape {weight.shape} and spans {axis.span} along axis {number}, "
                    f"but x {x.shape} has only {size + sum(axis.padding)} there with its padding"
                )
            sizes.append(axis.features(size))
        return x.shape[0], weight.shape[0], *sizes

    def _routes(self, inputs: ConvolutionInputs) -> Sequence[Route]:
        y = self._specs(inputs, False).output
        arguments = self._products(inputs), y, self.activation, self._is_transposed
        fused = [Fused(*arguments)] if self._has_epilogue(inputs) and Fused.takes(inputs, y) else []
        return [*fused, Separate(*arguments)]


@dataclass(frozen=True, kw_only=True)
class ConvolutionTranspose(_EitherWay):
    """Transposed convolution, as in PyTorch's `conv_transpose1d` to `conv_transpose3d`: `op(x, weight, bias=None)`.

    It is the gradient of a `Convolution` with the same options by that one's input, then the bias, the keyword
    `residual` and the activation. `x` is (N, C, ...), `weight` is (C, K / groups, ...) and `bias` is (K,).

    - `padding` is cut off the output. With "same", the output has `size * stride` elements along each axis.
    - `output_padding` adds to the end of each axis. It must be below the stride or the dilation.

    >>> x, weight = dnn.asarray([[[1, 2, 3]]], "float32"), dnn.asarray([[[1, 1]]], "float32")
    >>> print(dnn.ConvolutionTranspose(stride=2)(x, weight).numpy().round(2))
    [[[1. 1. 2. 2. 3. 3.]]]
    """

    output_padding: PerAxis = 0

    _route_names: ClassVar[tuple[str, ...]] = ("separate",)
    _is_transposed: ClassVar[bool] = True

    def _check_options(self) -> dict[str, object]:
        options, extra = super()._check_options(), _checks.integer_per_axis("output_padding", self.output_padding, 0)
        if options["padding"] == "same" and (extra if isinstance(extra, int) else any(extra)):
            raise BadParamError(f"output_padding is {extra}, but must be 0, as padding='same' fixes the output's size")
        return {**options, "output_padding": extra}

    def _output_shape(self, x: TensorSpec, weight: TensorSpec) -> tuple[Any, ...]:
        if weight.shape[0] != x.shape[1] or x.shape[1] % self.groups != 0:
            raise BadParamError(
                f"weight has shape {weight.shape}, but x {x.shape} needs ({x.shape[1]}, K / groups, ...), "
                f"where groups is {self.groups} and must divide {x.shape[1]}"
            )
        sizes, extras = [], spread("output_padding", self.output_padding, x.shape)
        for number, (axis, size, extra) in enumerate(zip(self._axes(x, weight), x.shape[2:], extras, strict=True), 2):
            if extra >= max(axis.stride, axis.dilation):
                raise BadParamError(
                    f"output_padding is {extra} along axis {number}, "
                    f"but must be below the stride ({axis.stride}) or the dilation ({axis.dilation})"
                )
            sizes.append(axis.image(size) + extra)
            if sizes[-1] < 0:
                raise BadParamError(
                    f"x has shape {x.shape}, so with padding {axis.padding} the output would have "
                    f"the size {sizes[-1]} along axis {number}"
                )
        return x.shape[0], weight.shape[1] * self.groups, *sizes

    def _routes(self, inputs: ConvolutionInputs) -> Sequence[Route]:
        y = self._specs(inputs, False).output
        return [Separate(self._products(inputs), y, self.activation, self._is_transposed)]
