"""The descriptor of local response normalization, across channels or within them."""

from __future__ import annotations

from typing import Any

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.spec import packed, same_layout
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.descriptors.tensor import Tensor, TensorDescriptor, elementwise
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner

MAX_AXIS = 65535
"""No axis is known to be safe beyond this."""


class LRNDescriptor(Owner):
    """`y = x / (k + alpha * mean(x ** 2)) ** beta`, with the mean over a window that is padded with zeros.

    An even window has one more element after its centre than before, which is the reverse of PyTorch's.
    cuDNN takes a `size` up to 16, a `k` from 1e-5 and a `beta` from 0.01. The tensors of a call have 4 or 5 axes and
    the same dense layout: channels first, or for `forward` and `backward` on 4 axes also channels last.

    Each call keeps a running sum over the window, so a huge value or NaN spoils the results after it.
    `LocalResponseNorm` is free of that.
    """

    _shown = ("size", "alpha", "beta", "k")
    size: int
    alpha: float
    beta: float
    k: float

    def __init__(self, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        with _checks.within("LRNDescriptor"):
            size = _checks.integer("size", size, c.CUDNN_LRN_MIN_N, c.CUDNN_LRN_MAX_N)
            alpha = _checks.real("alpha", alpha, 0, 1e38)
            beta = _checks.real("beta", beta, c.CUDNN_LRN_MIN_BETA, 1e38)
            k = _checks.real("k", k, c.CUDNN_LRN_MIN_K, 1e38)
            self._create("cudnnCreateLRNDescriptor", "cudnnDestroyLRNDescriptor")
            raw.cudnnSetLRNDescriptor(self, size, alpha, beta, k)
        self._set(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, handle: Handle | Launcher, x: Tensor, y: Tensor, *, stream: object = None) -> None:
        """Write `y`, with the window across channels."""
        with launching(self, "forward", handle, stream) as launch:
            given = _arguments(launch, "y", True, x=x, y=y)
            one, zero, mode = factor(1, x[0].dtype), factor(0, x[0].dtype), c.CUDNN_LRN_CROSS_CHANNEL_DIM1
            launch.call("cudnnLRNCrossChannelForward", self, mode, one, *given["x"], zero, *given["y"])

    def backward(
        self, handle: Handle | Launcher, x: Tensor, y: Tensor, dy: Tensor, dx: Tensor, *, stream: object = None
    ) -> None:
        """Write `dx`. `x` and `y` are forward's."""
        with launching(self, "backward", handle, stream) as launch:
            given = _arguments(launch, "dx", True, x=x, y=y, dy=dy, dx=dx)
            one, zero, mode = factor(1, x[0].dtype), factor(0, x[0].dtype), c.CUDNN_LRN_CROSS_CHANNEL_DIM1
            reads = (*given["y"], *given["dy"], *given["x"])
            launch.call("cudnnLRNCrossChannelBackward", self, mode, one, *reads, zero, *given["dx"])

    def divisive_forward(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        y: Tensor,
        *,
        temp: Any,
        temp2: Any,
        means: Any = None,
        stream: object = None,
    ) -> None:
        """Write `y`, with a window of `size` along each axis after (N, C): cuDNN's divisive normalization.

        The keywords are buffers like `x`. `temp` and `temp2` are overwritten, and `means` is zero by default.
        """
        with launching(self, "divisive_forward", handle, stream) as launch:
            given, spec = _arguments(launch, "y", False, x=x, y=y), x[0].spec
            launch.call(
                "cudnnDivisiveNormalizationForward",
                self,
                c.CUDNN_DIVNORM_PRECOMPUTED_MEANS,
                factor(1, spec.dtype),
                *given["x"],
                launch.optional("means", means, spec),
                launch.tensor("temp", temp, spec, write=True),
                launch.tensor("temp2", temp2, spec, write=True),
                factor(0, spec.dtype),
                *given["y"],
            )

    def divisive_backward(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        dy: Tensor,
        dx: Tensor,
        *,
        temp: Any,
        temp2: Any,
        means: Any = None,
        dmeans: Any = None,
        stream: object = None,
    ) -> None:
        """Write `dx` for `divisive_forward`, and `dmeans` if it is given."""
        with launching(self, "divisive_backward", handle, stream) as launch:
            given, spec = _arguments(launch, "dx", False, x=x, dy=dy, dx=dx), x[0].spec
            if means is None and dmeans is not None:
                raise BadParamError("dmeans is given, but means is None")
            launch.call(
                "cudnnDivisiveNormalizationBackward",
                self,
                c.CUDNN_DIVNORM_PRECOMPUTED_MEANS,
                factor(1, spec.dtype),
                *given["x"],
                launch.optional("means", means, spec),
                given["dy"][1],
                launch.tensor("temp", temp, spec, write=True),
                launch.tensor("temp2", temp2, spec, write=True),
                factor(0, spec.dtype),
                *given["dx"],
                launch.optional("dmeans", dmeans, spec, write=True),
            )


def _arguments(
    launch: Launcher, written: str, across: bool, **pairs: Tensor
) -> dict[str, tuple[TensorDescriptor, object]]:
    """The (descriptor, pointer) of each tensor. `across` says whether the window lies across channels."""
    given = elementwise(launch, written, **pairs)
    x = given["x"][0].spec
    if x.ndim not in (4, 5):
        raise NotSupportedError(f"x has shape {x.shape}, but cuDNN takes (N, C) and 2 or 3 more axes")
    if x.dtype.name == "bfloat16":
        raise NotSupportedError("x is bfloat16, but must be float16, float32 or float64")
    if max(x.shape) > MAX_AXIS:
        raise NotSupportedError(f"x has shape {x.shape}, but the limit is {MAX_AXIS:,} on an axis; split it")
    orders = [None, (0, 2, 3, 1)] if across and x.ndim == 4 else [None]
    for order in orders:
        # cuDNN tells layouts apart by the strides of size-1 axes too, so it gets the textbook ones.
        if same_layout(x, plain := packed(x.shape, x.dtype, order)):
            descriptor = TensorDescriptor(plain.shape, plain.dtype, plain.strides)
            return {name: (descriptor, pointer) for name, (_, pointer) in given.items()}
    layouts = "first or last" if len(orders) > 1 else "first"
    raise NotSupportedError(f"x has strides {x.strides}, but must be dense, channels {layouts}")
