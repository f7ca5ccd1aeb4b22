"""The pooling descriptor."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Literal

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import require_float
from cudnn_py.arrays.spec import image_order, packed, require_like, same_layout
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.descriptors.tensor import Tensor, TensorDescriptor, unpair
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner, require_open

PoolingMode = Literal["max", "avg", "avg_exclude_padding"]

MAX_AXIS = 65535
"""A larger batch fails to launch, and no other axis is known to be safe beyond this."""

# Users of cuDNN 9.2 report wrong maxima once a large window has more than 2**23 results. Where "large" begins is
# not known, so only the everyday windows, up to 3 x 3 x 3, are exempt.
_SMALL_WINDOW, _LARGE_WINDOW_RESULTS = 27, 2**23

_MODES: dict[PoolingMode, int] = {
    "max": c.CUDNN_POOLING_MAX,
    "avg": c.CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
    "avg_exclude_padding": c.CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
}


def max_results(kernel_size: Sequence[int]) -> int:
    """The elements that the output of one call may have."""
    is_faulty = math.prod(kernel_size) > _SMALL_WINDOW and has_fault("pooling-large-window")
    return _LARGE_WINDOW_RESULTS if is_faulty else _checks.INT_MAX


class PoolingDescriptor(Owner):
    """Pooling with a window over the last 2 or 3 axes of (N, C, ...). `stride` is the window by default.

    The tensors of a call are dense, all with channels first or all with channels last. "max" passes NaN on, and
    `deterministic` gives it a backward call whose sums have a fixed order, which the averages always have.
    """

    _shown = ("mode", "kernel_size", "stride", "padding", "deterministic")
    mode: PoolingMode
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    deterministic: bool

    def __init__(
        self,
        mode: PoolingMode,
        kernel_size: Sequence[int],
        *,
        stride: Sequence[int] | None = None,
        padding: Sequence[int] | None = None,
        deterministic: bool = False,
    ) -> None:
        with _checks.within("PoolingDescriptor"):
            mode, window = _checks.choice("mode", mode, _MODES), _checks.integers("kernel_size", kernel_size, 1)
            if len(window) not in (2, 3):
                raise NotSupportedError(f"kernel_size is {window}, but cuDNN pools over 2 or 3 axes")
            stride = window if stride is None else _checks.integers("stride", stride, 1)
            padding = (0,) * len(window) if padding is None else _checks.integers("padding", padding)
            for name, values in (("kernel_size", window), ("stride", stride), ("padding", padding)):
                if len(values) != len(window):
                    raise BadParamError(f"{name} is {values}, but kernel_size has {len(window)} axes")
                if max(values) > MAX_AXIS:
                    raise NotSupportedError(f"{name} is {values}, but the limit is {MAX_AXIS:,} along an axis")
            if any(pad >= span for pad, span in zip(padding, window, strict=True)):
                raise BadParamError(f"padding is {padding}, but must be smaller than kernel_size {window}")
            deterministic = _checks.flag("deterministic", deterministic)
            member = c.CUDNN_POOLING_MAX_DETERMINISTIC if deterministic and mode == "max" else _MODES[mode]
            self._create("cudnnCreatePoolingDescriptor", "cudnnDestroyPoolingDescriptor")
            raw.cudnnSetPoolingNdDescriptor(self, member, c.CUDNN_PROPAGATE_NAN, len(window), window, padding, stride)
        self._set(mode=mode, kernel_size=window, stride=stride, padding=padding, deterministic=deterministic)

    def output_shape(self, x: TensorDescriptor) -> tuple[int, ...]:
        """The shape of `y`. An axis may also be longer, as in ceil mode, if its last window starts within `x`."""
        with _checks.within("PoolingDescriptor.output_shape"):
            require_open("self", self, Owner)
            return self._output_shape("x", require_open("x", x, TensorDescriptor))

    def forward(self, handle: Handle | Launcher, x: Tensor, y: Tensor, *, stream: object = None) -> None:
        """Write `y`. The maximum of nothing but -inf may come out as the lowest finite number."""
        with launching(self, "forward", handle, stream) as launch:
            given = self._arguments(launch, "y", {"x": x}, {"y": y})
            one, zero = factor(1, x[0].dtype), factor(0, x[0].dtype)
            launch.call("cudnnPoolingForward", self, one, *given["x"], zero, *given["y"])

    def backward(
        self,
        handle: Handle | Launcher,
        x: Tensor | None,
        y: Tensor | None,
        dy: Tensor,
        dx: Tensor,
        *,
        stream: object = None,
    ) -> None:
        """Write `dx`. `x` and `y` are forward's, and may be None for the averages."""
        with launching(self, "backward", handle, stream) as launch:
            if self.mode == "max" and (x is None or y is None):
                raise BadParamError(f"{'x' if x is None else 'y'} is None, but mode 'max' finds the maxima by it")
            given = self._arguments(launch, "dx", {"dx": dx, "x": x}, {"dy": dy, "y": y})
            one, zero = factor(1, dx[0].dtype), factor(0, dx[0].dtype)
            # The averages read neither x nor y, so any buffers of their shapes serve.
            reads = (*given.get("y", given["dy"]), *given["dy"], *given.get("x", given["dx"]))
            launch.call("cudnnPoolingBackward", self, one, *reads, zero, *given["dx"])

    def _output_shape(self, name: str, x: TensorDescriptor) -> tuple[int, ...]:
        require_float(name, x.dtype)
        rank = 2 + len(self.kernel_size)
        if len(x.shape) != rank:
            raise BadParamError(f"{name} has shape {x.shape}, but kernel_size {self.kernel_size} needs {rank} axes")
        if max(x.shape) > MAX_AXIS:
            raise NotSupportedError(f"{name} has shape {x.shape}, but the limit is {MAX_AXIS:,} on an axis; split it")
        if any(n + 2 * pad < span for n, pad, span in zip(x.shape[2:], self.padding, self.kernel_size, strict=True)):
            raise BadParamError(f"{name} has shape {x.shape}, which even padded is smaller than {self.kernel_size}")
        shape = (ctypes.c_int * rank)()
        raw.cudnnGetPoolingNdForwardOutputDim(self, x, rank, shape)
        return tuple(shape)

    def _check_shapes(self, x_name: str, x: TensorDescriptor, y_name: str, y: TensorDescriptor) -> None:
        least = self._output_shape(x_name, x)
        starts = zip(x.shape[2:], self.padding, self.stride, strict=True)
        most = (*x.shape[:2], *(1 + (size + pad - 1) // step for size, pad, step in starts))
        if len(y.shape) != len(least) or not all(a <= n <= b for a, n, b in zip(least, y.shape, most, strict=True)):
            raise BadParamError(f"{y_name} has shape {y.shape}, but {x_name} {x.shape} gives {least}")
        if y.dtype != x.dtype:
            raise BadParamError(f"{y_name} is {y.dtype}, but {x_name} is {x.dtype}")
        if max(y.shape) > MAX_AXIS:
            raise NotSupportedError(f"{y_name} has shape {y.shape}, but the limit is {MAX_AXIS:,} on an axis; split it")
        if y.spec.size > (limit := max_results(self.kernel_size)):
            raise NotSupportedError(
                f"{y_name} has {y.spec.size:,} elements, but with a window as large as {self.kernel_size} "
                f"cuDNN can give wrong values beyond {limit:,}; split the batch"
            )

    def _arguments(
        self, launch: Launcher, written: str, like_x: dict[str, Tensor | None], like_y: dict[str, Tensor | None]
    ) -> dict[str, tuple[TensorDescriptor, object]]:
        """The (descriptor, pointer) of each tensor that is given. The first of each group must be."""
        x, y = next(iter(like_x)), next(iter(like_y))
        pairs = {name: pair for name, pair in (like_x | like_y).items() if pair is not None or name in (x, y)}
        parts = {name: unpair(name, pair, TensorDescriptor) for name, pair in pairs.items()}
        self._check_shapes(x, parts[x][0], y, parts[y][0])
        specs = {name: descriptor.spec for name, (descriptor, _) in parts.items()}
        for name, spec in specs.items():
            lead = x if name in like_x else y
            require_like(name, spec, specs[lead], lead)
        for order in (None, image_order(specs[x].ndim, channels_last=True)):
            # cuDNN tells layouts apart by the strides of size-1 axes too, so it gets the textbook ones.
            plain = {name: packed(spec.shape, spec.dtype, order) for name, spec in specs.items()}
            if all(same_layout(specs[name], spec) for name, spec in plain.items()):
                return {
                    name: (
                        TensorDescriptor(spec.shape, spec.dtype, spec.strides),
                        launch.tensor(name, parts[name][1], spec, write=name == written),
                    )
                    for name, spec in plain.items()
                }
        found = ", ".join(f"{name} has strides {spec.strides}" for name, spec in specs.items())
        raise NotSupportedError(f"{found}, but all must be dense alike, channels first or last")
