"""The norms of one array: their options, their checks and their choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

import numbers
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT64, compute_type, require_float
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Split, Traits, along, by_batch
from cudnn_py.ops.batch_norm.inference import TERMS_PER_SUM
from cudnn_py.ops.common.layouts import channel_order, like
from cudnn_py.ops.norms.adaptive import FusedBySample
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs, NormSaved, RMSNormSaved, Settings
from cudnn_py.ops.norms.composed import ByPositions, Composed, ComposedBySample
from cudnn_py.ops.norms.fused import Fused
from cudnn_py.ops.norms.geometry import MAX_ROW, Geometry
from cudnn_py.ops.norms.node import MAX_GRID, AdaptiveNode, Node
from cudnn_py.ops.norms.rows import GraphRows, fixed_function_rows
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class _Norm(Operation):
    eps: float | None = 1e-5

    _centred: ClassVar[bool]
    _Composed: ClassVar[type[Composed]] = Composed

    @abstractmethod
    def _geometry(self, inputs: NormInputs) -> Geometry:
        """Also checks the shape of `x`."""

    @abstractmethod
    def _output(self, x: TensorSpec) -> TensorSpec: ...

    @abstractmethod
    def _graph_routes(self, x: TensorSpec, settings: Settings, geometry: Geometry, fallback: Route) -> list[Route]: ...

    def _check_options(self) -> dict[str, object]:
        return {} if self.eps is None and not self._centred else {"eps": _checks.real("eps", self.eps, 0, 1e38)}

    def _specs(self, inputs: NormInputs, for_backward: bool) -> Specs:
        x = inputs.x
        require_float("x", x.dtype)
        geometry = self._geometry(inputs)
        wanted = geometry.parameter
        for name, spec in (("scale", inputs.scale), ("bias", inputs.bias)):
            if spec and spec.shape != wanted.shape:
                raise BadParamError(f"{name} has shape {spec.shape}, but x {x.shape} needs shape {wanted.shape}")
            if spec and spec.dtype not in (wanted.dtype, x.dtype):
                also = "" if x.dtype == wanted.dtype else f" or {x.dtype}"
                raise BadParamError(f"{name} is {spec.dtype}, but for {x.dtype} data it must be {wanted.dtype}{also}")
        y = self._output(x)
        grads = NormGrads(y, *(spec and packed(spec.shape, spec.dtype) for spec in inputs[1:]))
        return Specs(y, self._Saved._make(geometry.statistic for _ in self._Saved._fields), grads)

    def _routes(self, inputs: NormInputs) -> Sequence[Route]:
        x, geometry = inputs.x, self._geometry(inputs)
        eps = float(np.finfo(compute_type(x.dtype)).eps) if self.eps is None else self.eps
        settings = Settings(self._centred, eps, self.deterministic, self.autotune)
        rows = fixed_function_rows(settings, geometry.rows, geometry.length)
        fixed = self._Composed("batch_norm", settings, geometry, None, rows)
        if x.dtype == FLOAT64 or geometry.length == 1:
            return [fixed]
        return [*self._graph_routes(x, settings, geometry, fixed), fixed]


class _OfOneArray(_Norm):
    _Inputs: ClassVar[Any] = NormInputs
    _Grads: ClassVar[Any] = NormGrads
    _positional: ClassVar[int] = 3

    def __call__(
        self,
        x: A,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((x, scale, bias, out), stream, handle)

    def backward(
        self,
        dy: Array,
        x: A,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["x", "scale", "bias"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> NormGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, scale, bias, dy, y, saved, out, needs), stream, handle)

    def infer(self, x: SpecLike, scale: SpecLike | None = None, bias: SpecLike | None = None) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x, scale, bias))

    def infer_backward(
        self,
        x: SpecLike,
        scale: SpecLike | None = None,
        bias: SpecLike | None = None,
        *,
        needs: Needs[Literal["x", "scale", "bias"]] | None = None,
    ) -> NormGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x, scale, bias), needs)


class _CentredNorm(_OfOneArray):
    """A norm that subtracts the mean, and so saves it."""

    _Saved: ClassVar[Any] = NormSaved
    _centred: ClassVar[bool] = True

    def forward(
        self,
        x: A,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, NormSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, scale, bias, out, saved), stream, handle)

    def infer_forward(
        self, x: SpecLike, scale: SpecLike | None = None, bias: SpecLike | None = None
    ) -> tuple[TensorSpec, NormSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, scale, bias))


@dataclass(frozen=True, kw_only=True)
class TrailingNorm(_Norm):
    """A norm over the last axes."""

    normalized_shape: int | Sequence[int] | None = None

    _route_names: ClassVar[tuple[str, ...]] = ("fused", "batch_norm")

    def _check_options(self) -> dict[str, object]:
        given, shape = self.normalized_shape, None
        if isinstance(given, numbers.Number):
            shape = (_checks.integer("normalized_shape", given),)
        elif given is not None and not (shape := _checks.integers("normalized_shape", given)):
            raise BadParamError("normalized_shape is empty, but must have the size of at least one axis")
        return {**super()._check_options(), "normalized_shape": shape}

    def _geometry(self, inputs: NormInputs) -> Geometry:
        x, scale, bias = inputs
        if not x.ndim:
            raise BadParamError("x has shape (), but must have an axis to normalize")
        if isinstance(self.normalized_shape, tuple):
            subject, shape = "normalized_shape is", self.normalized_shape
        else:
            subject, shape = f"{'scale' if scale else 'bias'} has shape", (scale or bias or x).shape
            shape = shape if scale or bias else shape[-1:]
        if not shape or x.shape[-len(shape) :] != shape:
            raise BadParamError(f"{subject} {shape}, but must be the last one or more sizes of x {x.shape}")
        return Geometry.trailing(x, len(shape))

    def _output(self, x: TensorSpec) -> TensorSpec:
        return like(x)

    @property
    def _traits(self) -> Traits:
        return Traits(splits=self._splits)

    def _splits(self, inputs: Any) -> list[Split]:
        plain = NormInputs(inputs.x, inputs.scale, inputs.bias)
        return along(("x", "residual"), range(self._geometry(plain).statistic.ndim))

    def _sizes(self, inputs: NormInputs) -> Sizes:
        geometry = self._geometry(inputs)
        return Sizes(geometry.parameter.shape, {"rows": geometry.rows})

    def _graph_routes(self, x: TensorSpec, settings: Settings, geometry: Geometry, fallback: Route) -> list[Route]:
        node = Node("layer" if self._centred else "rms", settings, geometry.samples, geometry.channels)
        return [Fused("fused", settings, geometry, fallback, node)]


@dataclass(frozen=True, kw_only=True)
class _ChannelNorm(_CentredNorm):
    _route_names: ClassVar[tuple[str, ...]] = ("fused", "rows", "batch_norm")

    def _output(self, x: TensorSpec) -> TensorSpec:
        return packed(x.shape, x.dtype, channel_order(x))

    @property
    def _traits(self) -> Traits:
        return Traits(splits=by_batch("x"))

    def _sizes(self, inputs: NormInputs) -> Sizes:
        geometry = self._geometry(inputs)
        return Sizes(geometry.parameter.shape, {"batch": geometry.samples, "positions": geometry.positions})

    def _routes(self, inputs: NormInputs) -> Sequence[Route]:
        """The nodes take any batch, but compile for each number of positions. Batch norm's long sums would drift."""
        *graphs, fixed = routes = super()._routes(inputs)
        if self.route or inputs.x.ndim == 2 or self._geometry(inputs).length > TERMS_PER_SUM:
            return routes
        return [fixed, *graphs] if self.dynamic else [*(ByPositions(graph, fixed) for graph in graphs), fixed]

    def _graph_routes(self, x: TensorSpec, settings: Settings, geometry: Geometry, fallback: Route) -> list[Route]:
        rows = Composed("rows", settings, geometry, fallback, GraphRows(settings, geometry.rows, geometry.length))
        # The instance norm node's fast engine is for channels last. A sample is never split.
        is_small = geometry.groups <= MAX_GRID and geometry.groups * geometry.positions <= MAX_ROW
        if geometry.channels != 1 or channel_order(x)[-1] != 1 or not is_small:
            return [rows]
        node = Node("instance", settings, geometry.samples, geometry.groups, geometry.positions)
        return [Fused("fused", settings, geometry._replace(data=self._output(x)), fallback, node), rows]


@dataclass(frozen=True, kw_only=True)
class LayerNorm(TrailingNorm, _CentredNorm):
    """Layer normalization: `op(x, scale=None, bias=None)` is `(x - mean) / sqrt(variance + eps) * scale + bias`.

    The mean and the biased variance are over the last axes of `x`, whose sizes are `normalized_shape`. By default
    that is the shape of `scale` or `bias` or, without either, the last axis. Both have that shape, in float32
    (float64 for float64 data) or in the type of `x`. The output has its axes in memory in the order of `x`.

    >>> x = dnn.asarray([[1, 2, 3, 4]], "float32")
    >>> print(dnn.LayerNorm()(x).numpy().round(2))
    [[-1.34 -0.45  0.45  1.34]]
    """


@dataclass(frozen=True, kw_only=True)
class RMSNorm(TrailingNorm, _OfOneArray):
    """Root-mean-square normalization: `op(x, scale=None, bias=None)` is `x / sqrt(mean(x**2) + eps) * scale + bias`.

    The axes and the parameters are as in `LayerNorm`. As in PyTorch, `eps=None` is the machine epsilon of float32,
    or of float64 for float64 data.

    >>> x = dnn.asarray([[1, 1, 7, 7]], "float32")
    >>> print(dnn.RMSNorm()(x).numpy().round(2))
    [[0.2 0.2 1.4 1.4]]
    """

    eps: float | None = None

    _Saved: ClassVar[Any] = RMSNormSaved
    _centred: ClassVar[bool] = False

    def forward(
        self,
        x: A,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, RMSNormSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, scale, bias, out, saved), stream, handle)

    def infer_forward(
        self, x: SpecLike, scale: SpecLike | None = None, bias: SpecLike | None = None
    ) -> tuple[TensorSpec, RMSNormSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, scale, bias))


@dataclass(frozen=True, kw_only=True)
class AdaptiveLayerNorm(_CentredNorm):
    """Layer normalization over the last axis, with a scale and a bias for each sample: `op(x, scale=None, bias=None)`.

    `x` is (N, ..., D) with 2 or more axes. `scale` and `bias` are both (N, D), or both have the rank of `x`, with ones
    between N and D. Their types are as in `LayerNorm`. Where a model multiplies by `1 + scale`, pass that sum. The
    output is row-major.

    >>> x, scale = dnn.asarray([[[1, 3]], [[1, 3]]], "float32"), dnn.asarray([[1, 1], [5, 2]], "float32")
    >>> print(dnn.AdaptiveLayerNorm()(x, scale).numpy()[:, 0].round(2))
    [[-1.  1.]
     [-5.  2.]]
    """

    _Composed: ClassVar[type[Composed]] = ComposedBySample
    _route_names: ClassVar[tuple[str, ...]] = ("fused", "rows", "batch_norm")

    def _geometry(self, inputs: NormInputs) -> Geometry:
        x, given = inputs.x, inputs.scale or inputs.bias
        if x.ndim < 2:
            raise BadParamError(f"x has shape {x.shape}, but must be (N, ..., D)")
        ones = (1,) * (x.ndim - 2) if given and given.ndim == x.ndim else ()
        return Geometry.adaptive(x, (x.shape[0], *ones, x.shape[-1]))

    def _output(self, x: TensorSpec) -> TensorSpec:
        return packed(x.shape, x.dtype)

    @property
    def _traits(self) -> Traits:
        return Traits(splits=by_batch("x", "scale", "bias"))

    def _sizes(self, inputs: NormInputs) -> Sizes:
        geometry = self._geometry(inputs)
        return Sizes(geometry.channels, {"batch": geometry.samples, "rows": geometry.groups})

    def _graph_routes(self, x: TensorSpec, settings: Settings, geometry: Geometry, fallback: Route) -> list[Route]:
        rows = ComposedBySample(
            "rows", settings, geometry, fallback, GraphRows(settings, geometry.rows, geometry.length)
        )
        node = AdaptiveNode("adaptive_layer", settings, geometry.samples, geometry.channels, geometry.groups)
        return [FusedBySample("fused", settings, geometry, rows, node), rows] if geometry.groups > 1 else [rows]


@dataclass(frozen=True, kw_only=True)
class InstanceNorm(_ChannelNorm):
    """Instance normalization: `op(x, scale=None, bias=None)` normalizes each channel of each sample on its own.

    `x` is (N, C, ...) with 3 or more axes, and the output has its channels first or last as `x` does. `scale` and
    `bias` are (C,), in float32 (float64 for float64 data) or in the type of `x`. There are no running statistics.

    >>> x = dnn.asarray([[[1, 3], [50, 10]]], "float32")
    >>> print(dnn.InstanceNorm()(x).numpy().round(2))
    [[[-1.  1.]
      [ 1. -1.]]]
    """

    def _geometry(self, inputs: NormInputs) -> Geometry:
        x = inputs.x
        if x.ndim < 3:
            raise BadParamError(f"x has shape {x.shape}, but must be (N, C) followed by at least one more axis")
        return Geometry.grouped(x, x.shape[1], 1)


@dataclass(frozen=True, kw_only=True)
class GroupNorm(_ChannelNorm):
    """Group normalization: `op(x, scale=None, bias=None)` normalizes each group of channels of each sample.

    `x` is (N, C, ...) with 2 or more axes, and C is split into `num_groups` runs of neighbouring channels. The output
    and the parameters are as in `InstanceNorm`.

    >>> x = dnn.asarray([[1, 3, 50, 10]], "float32")
    >>> print(dnn.GroupNorm(num_groups=2)(x).numpy().round(2))
    [[-1.  1.  1. -1.]]
    """

    num_groups: int

    def _check_options(self) -> dict[str, object]:
        return {**super()._check_options(), "num_groups": _checks.integer("num_groups", self.num_groups, 1)}

    def _geometry(self, inputs: NormInputs) -> Geometry:
        x = inputs.x
        if x.ndim < 2:
            raise BadParamError(f"x has shape {x.shape}, but must be (N, C) followed by any more axes")
        if x.shape[1] % self.num_groups != 0:
            raise BadParamError(
                f"num_groups is {self.num_groups}, but must divide the {_checks.count(x.shape[1], 'channel')} "
                f"of x {x.shape}"
            )
        return Geometry.grouped(x, self.num_groups, x.shape[1] // self.num_groups)
