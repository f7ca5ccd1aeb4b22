"""The convolution descriptor, which leads the `cudnnConvolution*` calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, DType, as_dtype, compute_type, cudnn_type, require_float
from cudnn_py.arrays.spec import TensorSpec, packed, require_like, same_layout
from cudnn_py.descriptors.convolution_algorithms import DIRECTIONS, ConvolutionAlgorithm, DirectionName
from cudnn_py.descriptors.filter import Filter, FilterDescriptor, FilterLayout, laid_out
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.descriptors.tensor import Tensor, TensorDescriptor, unpair
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner, require_open

ConvolutionMode = Literal["cross_correlation", "convolution"]

MAX_AXIS = 65535
"""The most samples and channels that every convolution kernel is sure to take."""

_MODES: dict[ConvolutionMode, int] = {
    "cross_correlation": c.CUDNN_CROSS_CORRELATION,
    "convolution": c.CUDNN_CONVOLUTION,
}


class _FusedActivation(Owner):
    """The fused call takes only these two, and only without the promise to pass NaN on."""

    def __init__(self, relu: bool) -> None:
        self._create("cudnnCreateActivationDescriptor", "cudnnDestroyActivationDescriptor")
        mode = c.CUDNN_ACTIVATION_RELU if relu else c.CUDNN_ACTIVATION_IDENTITY
        raw.cudnnSetActivationDescriptor(self, mode, c.CUDNN_NOT_PROPAGATE_NAN, 0.0)


def _data(name: str, spec: TensorSpec, layout: FilterLayout) -> TensorDescriptor:
    """cuDNN tells layouts apart by the strides of size-1 axes too, so it gets the textbook ones."""
    if not same_layout(spec, laid_out(spec.shape, spec.dtype, layout)):
        raise NotSupportedError(f"{name} has strides {spec.strides}, but must be dense, with the layout {layout!r}")
    if max(spec.shape[:2]) > MAX_AXIS:
        raise NotSupportedError(
            f"{name} has shape {spec.shape}, but the limit is {MAX_AXIS:,} samples or channels; Convolution has none"
        )
    spec = laid_out(spec.shape + (1,) * (4 - spec.ndim), spec.dtype, layout)
    return TensorDescriptor(spec.shape, spec.dtype, spec.strides)


class ConvolutionDescriptor(Owner):
    """A convolution over `dimensions` axes (1 to 3) of data of type `dtype`, with equal padding on both sides.

    `mode="convolution"` flips the kernel. Sums are in float32, or float64 for such data. The data that the methods
    take must be dense, in the weight's layout. A call writes `alpha * result + beta * what was there`.
    """

    _shown = ("dimensions", "dtype", "stride", "padding", "dilation", "groups", "mode", "allow_tf32")
    dimensions: int
    dtype: DType
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    mode: ConvolutionMode
    allow_tf32: bool

    def __init__(
        self,
        dimensions: int,
        dtype: object,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        mode: ConvolutionMode = "cross_correlation",
        allow_tf32: bool = False,
    ) -> None:
        with _checks.within("ConvolutionDescriptor"):
            count = _checks.integer("dimensions", dimensions, 1, 3)
            self._set(dimensions=count, dtype=as_dtype(dtype), groups=_checks.integer("groups", groups, 1))
            for name, value, low in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
                self._set(**{name: _checks.spread(name, _checks.integer_per_axis(name, value, low), count)})
            self._set(mode=_checks.choice("mode", mode, _MODES), allow_tf32=_checks.flag("allow_tf32", allow_tf32))
            require_float("dtype", self.dtype)
            math = c.CUDNN_DEFAULT_MATH if self.dtype in (FLOAT32, FLOAT64) else c.CUDNN_TENSOR_OP_MATH
            if self.dtype == FLOAT32 and not allow_tf32:
                math = c.CUDNN_FMA_MATH
            added = int(count == 1)
            window = self.padding + (0,) * added, self.stride + (1,) * added, self.dilation + (1,) * added
            self._create("cudnnCreateConvolutionDescriptor", "cudnnDestroyConvolutionDescriptor")
            compute = cudnn_type(compute_type(self.dtype))
            raw.cudnnSetConvolutionNdDescriptor(self, count + added, *window, _MODES[self.mode], compute)
            raw.cudnnSetConvolutionGroupCount(self, self.groups)
            raw.cudnnSetConvolutionMathType(self, math)

    def output_shape(self, x: TensorDescriptor, weight: FilterDescriptor) -> tuple[int, ...]:
        """The shape of `y`."""
        with _checks.within("ConvolutionDescriptor.output_shape"):
            require_open("self", self, Owner)
            return self._output_shape(
                require_open("x", x, TensorDescriptor), require_open("weight", weight, FilterDescriptor)
            )

    def algorithms(
        self,
        handle: Handle,
        direction: DirectionName,
        x: TensorDescriptor,
        weight: FilterDescriptor,
        *,
        timed: bool = False,
    ) -> list[ConvolutionAlgorithm]:
        """List the algorithms that the method named `direction` can use, best first by cuDNN's heuristics.

        With `timed`, cuDNN runs them on memory of its own instead, and waits for the GPU.
        """
        with launching(self, "algorithms", handle) as launch:
            chosen = DIRECTIONS[_checks.choice("direction", direction, DIRECTIONS)]
            return chosen.ranked(launch.handle, self._problem(x, weight), _checks.flag("timed", timed))

    def workspace_size(
        self, handle: Handle, direction: DirectionName, x: TensorDescriptor, weight: FilterDescriptor, algorithm: str
    ) -> int:
        """The bytes of workspace that the method named `direction` needs with this algorithm."""
        with launching(self, "workspace_size", handle) as launch:
            chosen = DIRECTIONS[_checks.choice("direction", direction, DIRECTIONS)]
            return chosen.workspace_size(launch.handle, self._problem(x, weight), algorithm)

    def forward(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        weight: Filter,
        y: Tensor,
        *,
        algorithm: str,
        workspace: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: object = None,
    ) -> None:
        """Write `y`."""
        with launching(self, "forward", handle, stream) as launch:
            head, target = self._arguments(launch, "forward", {"x": x, "weight": weight, "y": y}, algorithm, workspace)
            launch.call(
                "cudnnConvolutionForward", self._factor("alpha", alpha), *head, self._factor("beta", beta), *target
            )

    def backward_data(
        self,
        handle: Handle | Launcher,
        dy: Tensor,
        weight: Filter,
        dx: Tensor,
        *,
        algorithm: str,
        workspace: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: object = None,
    ) -> None:
        """Write `dx`."""
        with launching(self, "backward_data", handle, stream) as launch:
            pairs = {"dx": dx, "weight": weight, "dy": dy}
            head, target = self._arguments(launch, "backward_data", pairs, algorithm, workspace)
            launch.call(
                "cudnnConvolutionBackwardData", self._factor("alpha", alpha), *head, self._factor("beta", beta), *target
            )

    def backward_filter(
        self,
        handle: Handle | Launcher,
        dy: Tensor,
        x: Tensor,
        dweight: Filter,
        *,
        algorithm: str,
        workspace: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: object = None,
    ) -> None:
        """Write `dweight`."""
        with launching(self, "backward_filter", handle, stream) as launch:
            pairs = {"x": x, "dweight": dweight, "dy": dy}
            head, target = self._arguments(launch, "backward_filter", pairs, algorithm, workspace)
            launch.call(
                "cudnnConvolutionBackwardFilter",
                self._factor("alpha", alpha),
                *head,
                self._factor("beta", beta),
                *target,
            )

    def backward_bias(
        self,
        handle: Handle | Launcher,
        dy: Tensor,
        dbias: Any,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: object = None,
    ) -> None:
        """Write `dbias`, of shape (K,). `dy` may have either layout."""
        with launching(self, "backward_bias", handle, stream) as launch:
            given, data = unpair("dy", dy, TensorDescriptor)
            self._require_fit("dy", given.spec)
            first = same_layout(given.spec, packed(given.shape, given.dtype))
            described = _data("dy", given.spec, "channels_first" if first else "channels_last")
            source = described, launch.tensor("dy", data, given.spec)
            target = self._bias(launch, "dbias", dbias, described, write=True)
            launch.call(
                "cudnnConvolutionBackwardBias",
                self._factor("alpha", alpha),
                *source,
                self._factor("beta", beta),
                *target,
            )

    def bias_activation_forward(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        weight: Filter,
        bias: Any,
        y: Tensor,
        *,
        algorithm: str = "implicit_precomp_gemm",
        activation: Literal["relu"] | None = None,
        residual: Any = None,
        workspace: Any = None,
        stream: object = None,
    ) -> None:
        """`y = activation(convolution + residual + bias)`, with the workspace of "forward". NaN may become 0.

        `bias` is (K,). `residual` is laid out like `y`, and may be `y` itself.
        """
        with launching(self, "bias_activation_forward", handle, stream) as launch:
            if activation is not None:
                _checks.choice("activation", activation, ("relu",))
            elif algorithm != "implicit_precomp_gemm":
                raise NotSupportedError(
                    f"algorithm is {algorithm!r}, but without an activation cuDNN takes only 'implicit_precomp_gemm'"
                )
            head, target = self._arguments(launch, "forward", {"x": x, "weight": weight, "y": y}, algorithm, workspace)
            added = launch.optional("residual", residual, y[0].spec)
            launch.call(
                "cudnnConvolutionBiasActivationForward",
                factor(1, self.dtype),
                *head,
                factor(residual is not None, self.dtype),
                *(target if residual is None else (target[0], added)),
                *self._bias(launch, "bias", bias, target[0]),
                _FusedActivation(activation is not None),
                *target,
                in_place=None if residual is None else ("y", "residual"),
            )

    def _factor(self, name: str, value: float) -> object:
        return factor(_checks.real(name, value), self.dtype)

    def _bias(
        self, launch: Launcher, name: str, buffer: Any, y: TensorDescriptor, write: bool = False
    ) -> tuple[object, object]:
        descriptor = TensorDescriptor((1, y.shape[1], *(1,) * (len(y.shape) - 2)), self.dtype)
        return descriptor, launch.tensor(name, buffer, packed(y.shape[1:2], self.dtype), write=write)

    def _require_fit(self, name: str, spec: TensorSpec) -> None:
        if spec.ndim != self.dimensions + 2:
            raise BadParamError(f"{name} has shape {spec.shape}, but must have {self.dimensions + 2} axes")
        if spec.dtype != self.dtype:
            raise BadParamError(f"{name} is {spec.dtype}, but the convolution is for {self.dtype}")

    def _output_shape(
        self, x: TensorDescriptor, weight: FilterDescriptor, names: Sequence[str] = ("x", "weight")
    ) -> tuple[int, ...]:
        self._require_fit(names[0], x.spec)
        self._require_fit(names[1], weight.spec)
        both = f"{names[1]} has shape {weight.shape} and {names[0]} has {x.shape}"
        if weight.shape[1] * self.groups != x.shape[1] or weight.shape[0] % self.groups:
            raise BadParamError(f"{both}, but groups={self.groups} needs (K, C / groups, ...) and must divide K")
        axes = zip(x.shape[2:], weight.shape[2:], self.stride, self.padding, self.dilation, strict=True)
        sizes = [(size + 2 * pad - gap * (taps - 1) - 1) // step + 1 for size, taps, step, pad, gap in axes]
        if min(sizes) < 1:
            raise BadParamError(f"{both}, so the kernel does not fit into the padded input")
        return x.shape[0], weight.shape[0], *sizes

    def _problem(
        self, x: TensorDescriptor, weight: FilterDescriptor, names: Sequence[str] = ("x", "weight", "y")
    ) -> dict[str, Any]:
        """The four descriptors of every C call."""
        x, weight = require_open(names[0], x, TensorDescriptor), require_open(names[1], weight, FilterDescriptor)
        y = laid_out(self._output_shape(x, weight, names), self.dtype, weight.layout)
        data = {"x": _data(names[0], x.spec, weight.layout), "y": _data(names[2], y, weight.layout)}
        return {**data, "weight": weight, "convolution": self}

    def _arguments(
        self, launch: Launcher, direction: DirectionName, pairs: dict[str, Any], algorithm: str, workspace: Any
    ) -> tuple[list[Any], list[Any]]:
        """The C arguments between `alpha` and `beta`, and those after. `pairs` has x, the weight and y in turn."""
        chosen, names = DIRECTIONS[direction], list(pairs)
        kinds: tuple[Any, ...] = TensorDescriptor, FilterDescriptor, TensorDescriptor
        given = [unpair(name, pairs[name], kind) for name, kind in zip(names, kinds, strict=True)]
        x, weight, y = (descriptor for descriptor, _ in given)
        problem = self._problem(x, weight, names)
        require_like(names[2], y.spec, TensorSpec(self._output_shape(x, weight), self.dtype))
        problem["y"] = _data(names[2], y.spec, weight.layout)
        arrays = {
            role: [problem[role], launch.tensor(name, data, descriptor.spec, write=role == chosen.roles[2])]
            for role, name, (descriptor, data) in zip(("x", "weight", "y"), names, given, strict=True)
        }
        first, second, target = (arrays[role] for role in chosen.roles)
        size = chosen.workspace_size(launch.handle, problem, algorithm)
        scratch = launch.opaque("workspace", workspace, size)
        return [*first, *second, self, chosen.number(algorithm), scratch, size], target
