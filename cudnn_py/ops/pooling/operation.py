"""`Pooling`: its options, its checks and its choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import require_float
from cudnn_py.arrays.spec import TensorSpec, byte_spec, packed
from cudnn_py.descriptors.pooling import PoolingMode
from cudnn_py.errors import BadParamError
from cudnn_py.graph.nodes.windows import spatial_axes
from cudnn_py.ops.base.aliases import A, Array, Arrays, SpecLike
from cudnn_py.ops.base.contract import OnlyX, Route, Specs
from cudnn_py.ops.base.signatures import Unary
from cudnn_py.ops.base.traits import Traits, along
from cudnn_py.ops.common.layouts import channel_order
from cudnn_py.ops.pooling.geometry import UNIT_AXIS, Axis, Sliding, window_count
from cudnn_py.ops.pooling.routes import Empty, FixedFunction, Padded, PoolingSaved, Resample
from cudnn_py.runtime.handle import Handle

_PER_AXIS = ("kernel_size", "stride", "padding")


@dataclass(frozen=True, kw_only=True)
class Pooling(Unary):
    """Max or average pooling, as in PyTorch's `max_pool1d` to `avg_pool3d`: `op(x)`.

    `x` is (N, C) followed by 1 to 3 axes to pool over, and the output has its channels first or last as `x` does.
    `kernel_size`, `stride` (the kernel size by default) and `padding` (up to half of it) are each one integer, or
    one for each axis.

    - `mode="max"` passes NaN on, and gives each window's gradient to one of its maxima. Without `y`, backward may
      have to find them again.
    - `mode="avg"` counts padding as zeros, unless `count_include_pad=False`. `divisor_override` replaces the count.
    - `ceil_mode=True` keeps a last window that reaches beyond the padding, if it starts before the end of `x`.
      What lies beyond the padding is never counted.

    >>> x = dnn.asarray([[[1, 5, 2, 3, 9, 4]]], "float32")
    >>> dnn.Pooling(kernel_size=2)(x).numpy().tolist()
    [[[5.0, 3.0, 9.0]]]
    """

    kernel_size: int | Sequence[int]
    mode: Literal["max", "avg"] = "max"
    stride: int | Sequence[int] | None = None
    padding: int | Sequence[int] = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    _Saved: ClassVar[Any] = PoolingSaved
    _route_names: ClassVar[tuple[str, ...]] = ("graph", "fixed_function", "padded")

    def forward(
        self,
        x: A,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, PoolingSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, out, saved), stream, handle)

    def infer_forward(self, x: SpecLike) -> tuple[TensorSpec, PoolingSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x,))

    def _check_options(self) -> dict[str, object]:
        divisor = self.divisor_override
        options: dict[str, object] = {
            "kernel_size": _checks.integer_per_axis("kernel_size", self.kernel_size, 1),
            "mode": _checks.choice("mode", self.mode, ("max", "avg")),
            "stride": None if self.stride is None else _checks.integer_per_axis("stride", self.stride, 1),
            "padding": _checks.integer_per_axis("padding", self.padding, 0),
            "ceil_mode": _checks.flag("ceil_mode", self.ceil_mode),
            "count_include_pad": _checks.flag("count_include_pad", self.count_include_pad),
            "divisor_override": None if divisor is None else _checks.integer("divisor_override", divisor, 1),
        }
        for name, default in (("count_include_pad", True), ("divisor_override", None)):
            if self.mode == "max" and options[name] is not default:
                raise BadParamError(f"{name} is {options[name]}, but only mode 'avg' divides, and mode is 'max'")
        return options

    def _windows(self, x: TensorSpec) -> list[tuple[int, int, int]]:
        """The kernel size, stride and padding along each axis of `x` after (N, C)."""
        count, spread = spatial_axes("x", x.shape), []
        for name in _PER_AXIS:
            value = self.kernel_size if getattr(self, name) is None else getattr(self, name)
            spread.append(_checks.spread(name, value, count, x.shape))
        if any(2 * pad > span for span, _, pad in zip(*spread, strict=True)):
            raise BadParamError(f"padding is {self.padding}, but may be at most half of kernel_size {self.kernel_size}")
        return list(zip(*spread, strict=True))

    def _specs(self, inputs: OnlyX, for_backward: bool) -> Specs:
        x, counts = inputs.x, []
        require_float("x", x.dtype)
        for axis, (span, step, pad) in enumerate(self._windows(x), 2):
            size = x.shape[axis]
            counts.append(0 if size == 0 else window_count(size, span, step, pad, self.ceil_mode))
            if size != 0 and counts[-1] < 1:
                raise BadParamError(
                    f"kernel_size is {span} along axis {axis}, but x {x.shape} has only {size + 2 * pad} there, "
                    "padding included"
                )
        order = channel_order(x)
        return Specs(
            packed((*x.shape[:2], *counts), x.dtype, order),
            PoolingSaved(byte_spec(None if self.mode == "max" else 0)),
            OnlyX(packed(x.shape, x.dtype, order)),
        )

    def _sliding(self, x: TensorSpec) -> Sliding:
        axes = [UNIT_AXIS] if x.ndim == 3 else []
        for size, (span, step, pad) in zip(x.shape[2:], self._windows(x), strict=True):
            count = window_count(size, span, step, pad, self.ceil_mode)
            axes.append(Axis(size, span, min(step, size + 2 * pad), pad, count))  # a longer stride changes nothing
        sliding = Sliding(self.mode, tuple(axes), channel_order(x)[-1] == 1, self.divisor_override)
        # Without padding the two averages are one. Only the second has the right divisor for an overhanging window.
        has_padding = any(axis.pad for axis in axes)
        excludes = not self.count_include_pad if has_padding else sliding.overhangs
        mode: PoolingMode = "avg_exclude_padding" if self.mode == "avg" and excludes else self.mode
        return sliding._replace(mode=mode)

    @property
    def _traits(self) -> Traits:
        return Traits(
            reuses_outputs=self.mode == "max",
            splits=lambda inputs: along(["x"], (0, 1)),
            reserve_bound=lambda inputs: self._specs(inputs, False).output.size,
        )

    def _routes(self, inputs: OnlyX) -> Sequence[Route]:
        if not inputs.x.size:
            return [Empty(self.route or "fixed_function")]
        sliding = self._sliding(inputs.x)
        routes: list[Route] = [Padded(sliding, self.deterministic)]
        if FixedFunction.applies(sliding):
            routes.insert(0, FixedFunction(sliding, self.deterministic))
        if Resample.applies(sliding, inputs.x):
            routes.insert(0, Resample(sliding, inputs.x, routes[0], self.deterministic, self.autotune))
        return routes
