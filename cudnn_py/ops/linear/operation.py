"""`Linear` and `Matmul`: their checks and their choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Unpack

from cudnn_py import loader
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, FLOATS, DType, as_dtype
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Split, Traits, broadcast_axes, product_flops
from cudnn_py.ops.common.activations import Mode, check_activation, keeps_pre_activation
from cudnn_py.ops.common.layouts import broadcast_shape, like
from cudnn_py.ops.linear import fp8
from cudnn_py.ops.linear.arguments import (
    LinearGrads,
    LinearInputs,
    LinearScales,
    MatmulGrads,
    MatmulInputs,
    MatmulScales,
    ProductSaved,
)
from cudnn_py.ops.linear.backends import ConvolutionBackend, Fp8Backend, MatmulBackend, ProductBackend
from cudnn_py.ops.linear.route import Axes, ProductRoute
from cudnn_py.runtime.handle import Handle

_MOST_GROUPS = 1024  # a convolution's plain engines may launch a kernel for each group
_LARGE_RESULT, _LARGE_SIDE = 2**21, 256
_TERMS_FOR_A_BYTE = 768  # of each element of an FP8 product, in each further pass


@dataclass(frozen=True, kw_only=True)
class _Product(Operation):
    """`activation(a @ b + bias)`, for three inputs in that order. FP8's three scales follow them."""

    activation: Mode | None = None
    out_dtype: Any = None

    _Saved: ClassVar[Any] = ProductSaved
    _positional: ClassVar[int] = 3
    _route_names: ClassVar[tuple[str, ...]] = ("fused", "matmul", "convolution", "float64")
    _transposes_b: ClassVar[bool]

    def _check_options(self) -> dict[str, object]:
        return {"activation": check_activation(self.activation), "out_dtype": fp8.check_out_dtype(self.out_dtype)}

    @abstractmethod
    def _output_shape(self, inputs: Any) -> tuple[Any, ...]:
        """Check that the shapes fit together."""

    def _output_type(self, inputs: Any) -> DType:
        return as_dtype(self.out_dtype or "bfloat16") if fp8.is_fp8(inputs[0].dtype) else inputs[0].dtype

    def _check_plain_inputs(self, inputs: Any) -> None:
        """Check the types where the first is not FP8."""
        lead, dtype = inputs._fields[0], inputs[0].dtype
        if dtype.name not in FLOATS:
            raise BadParamError(f"{lead} is {dtype}, but must be one of {', '.join((*FLOATS, *fp8.FP8))}")
        for position, (name, spec) in enumerate(inputs._asdict().items()):
            if spec is not None and position >= self._positional:
                raise BadParamError(f"{name} is given, but it is for FP8, and {lead} is {dtype}")
            if spec is not None and spec.dtype != dtype:
                raise BadParamError(f"{name} is {spec.dtype}, but {lead} is {dtype}")
        if self.out_dtype not in (None, dtype.name):
            raise BadParamError(f"out_dtype is {self.out_dtype}, but {lead} is {dtype}, and only FP8 changes its type")

    def _specs(self, inputs: Any, for_backward: bool) -> Specs:
        (a, b, bias), dtype = inputs[:3], self._output_type(inputs)
        for name, spec in zip(inputs._fields, (a, b), strict=False):
            if not spec.ndim:
                raise BadParamError(f"{name} has shape (), but needs at least one axis")
        if fp8.is_fp8(a.dtype):
            fp8.check_inputs(inputs, dtype, -1 if self._transposes_b else -2)
        else:
            self._check_plain_inputs(inputs)
        y = packed(self._output_shape(inputs), dtype)
        if for_backward and fp8.is_fp8(dtype):
            raise NotSupportedError(
                f"out_dtype is {dtype}, but an FP8 output has no backward; make a plain call, or use a half type"
            )
        saved = ProductSaved(y if keeps_pre_activation(self.activation) else None)
        return Specs(y, saved, self._Grads(like(a, dtype), like(b, dtype), bias and like(bias)))

    @property
    def _traits(self) -> Traits:
        return Traits(
            needs_outputs=("y",) if self.activation == "relu" else (),
            factors=() if self.activation else self._Inputs._fields[:2],
            splits=self._splits,
            flops=self._flops,
        )

    def _splits(self, inputs: Any) -> list[Split]:
        """Along the batch axes and the rows. `Matmul` is cut only where it multiplies matrices."""
        (a, b, bias, a_descale, b_descale, _), shape = inputs._fields, self._output_shape(inputs)
        if inputs[1].ndim < 2 or inputs[0].ndim < 2:
            return []
        splits = []
        for axis, size in enumerate(shape[:-1]):
            is_batch = not self._transposes_b and axis < len(shape) - 2
            names = (a, bias, a_descale, *((b, b_descale) if is_batch else ()))
            splits.append(Split(broadcast_axes(inputs, names, axis - len(shape), size), axis, axis))
        return splits

    def _flops(self, inputs: Any, needs: Collection[str] | None) -> Any:
        return product_flops(math.prod(self._output_shape(inputs)) * inputs[0].shape[-1], inputs._fields[:2], needs)

    def _routes(self, inputs: Any) -> Sequence[Route]:
        (a, b), dtype = inputs[:2], self._output_type(inputs)
        route = partial(ProductRoute, axes=Axes(a.ndim, b.ndim, self._transposes_b), activation=self.activation)
        exact = route("float64", MatmulBackend(FLOAT64, self), is_last_resort=True, is_slow=True)
        route = partial(route, backward_fallback=exact)
        names, backend = ["fused", "matmul"] if self._can_fuse(inputs) else ["matmul"], self._backend(a, b, dtype)
        if fp8.is_fp8(a.dtype):
            own, names = Fp8Backend(a.dtype, self), names[::-1] if self._is_faster_in_steps(inputs) else names
            return [route(name, own, fuses=name == "fused", gradient_backend=backend) for name in names]
        if backend.dtype == FLOAT64:
            return [exact]
        names = ["convolution"] if isinstance(backend, ConvolutionBackend) else names
        return [*(route(name, backend, fuses=name == "fused") for name in names), exact]

    def _is_faster_in_steps(self, inputs: Any) -> bool:
        """Tell whether an FP8 product on cuBLASLt's engine gains more than the passes over its result cost.

        On an H200, the engines that fuse other work than two single descales and a ReLU take 1.3 to 1.6 times as long.
        """
        (a, _, bias), dtype, has_many = inputs[:3], self._output_type(inputs), _has_many_descales(inputs)
        is_rounded, shape = fp8.is_fp8(dtype), self._output_shape(inputs)
        if loader.load().jit_only or not (bias or has_many or is_rounded or self.activation != "relu"):
            return False
        passes = bool(bias or has_many) + bool(self.activation) + is_rounded
        itemsize = (fp8.unscaled_type(dtype) if has_many or is_rounded else dtype).itemsize
        is_large = math.prod(shape) >= _LARGE_RESULT and min(math.prod(shape[:-1]), shape[-1]) >= _LARGE_SIDE
        return bool(is_large and a.shape[-1] >= _TERMS_FOR_A_BYTE * itemsize * passes)

    def _backend(self, a: TensorSpec, b: TensorSpec, dtype: DType) -> ProductBackend:
        """Choose the fastest one that keeps the digits of `dtype`."""
        if dtype != FLOAT32 or self.allow_tf32:
            return MatmulBackend(dtype, self)
        if _pairs_of_matrices(a, b) <= _MOST_GROUPS:
            return ConvolutionBackend(dtype, self)
        return MatmulBackend(FLOAT64, self)

    def _can_fuse(self, inputs: Any) -> bool:
        """Only what means the same to every engine is fused: cuBLASLt has no leaky ReLU, and one kind of bias."""
        a, b, bias = inputs[:3]
        if not (a.size and b.size) or self.activation == "leaky_relu":
            return False
        if bias is None:
            return self.activation is not None or self.out_dtype in fp8.FP8 or _has_many_descales(inputs)
        if b.ndim == 1:
            return bool(bias.size == 1)
        columns = b.shape[0 if self._transposes_b else -1]
        return math.prod(b.shape[:-2]) == 1 and bias.size == math.prod(bias.shape[-1:]) == columns


def _has_many_descales(inputs: Any) -> bool:
    return any(descale is not None and descale.size != 1 for descale in inputs[3:5])


def _pairs_of_matrices(a: TensorSpec, b: TensorSpec) -> int:
    """The product of the batch axes that both have."""
    return math.prod(map(min, reversed(a.shape[:-2]), reversed(b.shape[:-2])))


@dataclass(frozen=True, kw_only=True)
class Linear(_Product):
    """A fully connected layer: `op(x, weight, bias=None)` is `activation(x @ weight.T + bias)`.

    `x` is (..., in), `weight` (out, in) and `bias` (out,), all of one type. The output is (..., out), row-major.
    As in PyTorch, a weight of (in,) drops the last axis, and a bias of () serves every output.

    - `activation` is None or one of `Activation`'s modes. For "relu", backward needs `y`.
    - `out_dtype` is the output's type where `x` and `weight` are FP8: bfloat16 by default, float16, float32 or FP8.
      The gradients of those two have it too, and an FP8 output has none.

    FP8 also takes these keywords, as float32 arrays:

    - `x_descale`, `weight_descale`: multiply `x` and `weight`. Each has one element, or one for each row, as (..., 1).
    - `out_scale`: one element, which multiplies the output before it is rounded to FP8.

    >>> x, weight = dnn.asarray([[1, 2]], "float32"), dnn.asarray([[1, 0], [0, 1], [1, 1]], "float32")
    >>> bias = dnn.asarray([10, 20, 30], "float32")
    >>> print(dnn.Linear()(x, weight, bias).numpy().round(2))
    [[11. 22. 33.]]
    """

    _Inputs: ClassVar[Any] = LinearInputs
    _Grads: ClassVar[Any] = LinearGrads
    _transposes_b: ClassVar[bool] = True

    def __call__(
        self,
        x: A,
        weight: Array,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **scales: Unpack[LinearScales],
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((x, weight, bias, out), stream, handle, scales)

    def forward(
        self,
        x: A,
        weight: Array,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **scales: Unpack[LinearScales],
    ) -> tuple[A, ProductSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, weight, bias, out, saved), stream, handle, scales)

    def backward(
        self,
        dy: Array,
        x: A,
        weight: Array,
        bias: Array | None = None,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["x", "weight", "bias"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **scales: Unpack[LinearScales],
    ) -> LinearGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, weight, bias, dy, y, saved, out, needs), stream, handle, scales)

    def infer(
        self, x: SpecLike, weight: SpecLike, bias: SpecLike | None = None, **scales: Unpack[LinearScales]
    ) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x, weight, bias), scales)

    def infer_forward(
        self, x: SpecLike, weight: SpecLike, bias: SpecLike | None = None, **scales: Unpack[LinearScales]
    ) -> tuple[TensorSpec, ProductSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, weight, bias), scales)

    def infer_backward(
        self,
        x: SpecLike,
        weight: SpecLike,
        bias: SpecLike | None = None,
        *,
        needs: Needs[Literal["x", "weight", "bias"]] | None = None,
        **scales: Unpack[LinearScales],
    ) -> LinearGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x, weight, bias), needs, scales)

    def _sizes(self, inputs: LinearInputs) -> Sizes:
        return Sizes(inputs.weight.shape, {"rows": math.prod(inputs.x.shape[:-1])})

    def _output_shape(self, inputs: LinearInputs) -> tuple[Any, ...]:
        x, weight, bias = inputs[:3]
        if weight.ndim > 2 or weight.shape[-1] != x.shape[-1]:
            raise BadParamError(f"weight has shape {weight.shape}, but x {x.shape} needs (out, {x.shape[-1]})")
        if bias is not None and bias.ndim and bias.shape != weight.shape[:-1]:
            raise BadParamError(
                f"weight has shape {weight.shape} and bias has {bias.shape}, but that weight needs a bias of "
                f"{weight.shape[:-1]}"
            )
        return (*x.shape[:-1], *weight.shape[:-1])


@dataclass(frozen=True, kw_only=True)
class Matmul(_Product):
    """A matrix product: `op(a, b, bias=None)` is `activation(a @ b + bias)`.

    `a` is (..., M, K) and `b` (..., K, N), of one type, and their batch axes broadcast as in `torch.matmul`. An
    operand of (K,) is a vector, whose axis the output lacks. `bias` broadcasts to the output, which is row-major.

    - `activation` is None or one of `Activation`'s modes. For "relu", backward needs `y`.
    - `out_dtype`, and the keywords `a_descale`, `b_descale` and `out_scale`, are for FP8, as in `Linear`. `a_descale`
      has one element or broadcasts to (..., M, 1), and `b_descale` likewise to (..., 1, N).

    >>> a, b = dnn.asarray([[1, 2], [3, 4]], "float32"), dnn.asarray([[0, 1], [1, 0]], "float32")
    >>> print(dnn.Matmul()(a, b).numpy().round(2))
    [[2. 1.]
     [4. 3.]]
    """

    _Inputs: ClassVar[Any] = MatmulInputs
    _Grads: ClassVar[Any] = MatmulGrads
    _transposes_b: ClassVar[bool] = False

    def __call__(
        self,
        a: A,
        b: Array,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **scales: Unpack[MatmulScales],
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((a, b, bias, out), stream, handle, scales)

    def forward(
        self,
        a: A,
        b: Array,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **scales: Unpack[MatmulScales],
    ) -> tuple[A, ProductSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((a, b, bias, out, saved), stream, handle, scales)

    def backward(
        self,
        dy: Array,
        a: A,
        b: Array,
        bias: Array | None = None,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["a", "b", "bias"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **scales: Unpack[MatmulScales],
    ) -> MatmulGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((a, b, bias, dy, y, saved, out, needs), stream, handle, scales)

    def infer(
        self, a: SpecLike, b: SpecLike, bias: SpecLike | None = None, **scales: Unpack[MatmulScales]
    ) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((a, b, bias), scales)

    def infer_forward(
        self, a: SpecLike, b: SpecLike, bias: SpecLike | None = None, **scales: Unpack[MatmulScales]
    ) -> tuple[TensorSpec, ProductSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((a, b, bias), scales)

    def infer_backward(
        self,
        a: SpecLike,
        b: SpecLike,
        bias: SpecLike | None = None,
        *,
        needs: Needs[Literal["a", "b", "bias"]] | None = None,
        **scales: Unpack[MatmulScales],
    ) -> MatmulGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((a, b, bias), needs, scales)

    def _sizes(self, inputs: MatmulInputs) -> Sizes:
        a, b = inputs[:2]
        matrices, terms = _pairs_of_matrices(a, b), a.shape[-1]
        rows, columns = (spec.size // max(matrices * terms, 1) for spec in (a, b))
        return Sizes(None, {"matrices": matrices, "rows": rows, "terms": terms, "columns": columns})

    def _output_shape(self, inputs: MatmulInputs) -> tuple[Any, ...]:
        a, b, bias = inputs[:3]
        if b.shape[-min(b.ndim, 2)] != a.shape[-1]:
            wanted = f"({a.shape[-1]},) or (..., {a.shape[-1]}, N)"
            raise BadParamError(f"b has shape {b.shape}, but a {a.shape} needs {wanted}")
        batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
        if batch is None:
            raise BadParamError(f"b has shape {b.shape} and a has {a.shape}, but their batch axes must broadcast")
        shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
        if bias is not None and broadcast_shape(shape, bias.shape) != shape:
            raise BadParamError(f"bias has shape {bias.shape}, but must broadcast to the output's {shape}")
        return shape
