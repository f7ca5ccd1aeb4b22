"""The batch-norm descriptor, which leads the `cudnnBatchNormalization*` calls."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, NamedTuple

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT64, compute_type, require_float
from cudnn_py.arrays.spec import image_order, packed, same_layout
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.descriptors.activation import ActivationDescriptor
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.handle import Handle, ask_size
from cudnn_py.runtime.owner import Owner, require_open

KernelMode = Literal["spatial", "spatial_persistent", "per_activation"]

MAX_BATCH = 65535
"""The largest batch that inference, and per-activation training, are sure to take."""

_MODES: dict[KernelMode, int] = {
    "spatial": c.CUDNN_BATCHNORM_SPATIAL,
    "spatial_persistent": c.CUDNN_BATCHNORM_SPATIAL_PERSISTENT,
    "per_activation": c.CUDNN_BATCHNORM_PER_ACTIVATION,
}


class BatchNormBufferSizes(NamedTuple):
    """In bytes, for training. The workspace serves both forward and backward."""

    workspace: int
    reserve: int


class BatchNormDescriptor(Owner):
    """Batch normalization of data described by `x`: (N, C, ...), dense, with channels first or last.

    The output and all data gradients are laid out like `x`. `parameters` describes the scale, the bias, their
    gradients and the statistics; cuDNN has no C object of its own for batch norm, so `ptr` is that one's.
    `activation="relu"` fuses a ReLU into training, and `residual=True` an addition before it.
    """

    _shown = ("x", "mode", "eps", "activation")
    x: TensorDescriptor
    parameters: TensorDescriptor
    mode: KernelMode
    eps: float
    activation: Literal["relu"] | None
    residual: bool
    _x: object
    _relu: ActivationDescriptor | None
    _channels_last: bool

    def __init__(
        self,
        x: TensorDescriptor,
        *,
        mode: KernelMode = "spatial",
        eps: float = 1e-5,
        activation: Literal["relu"] | None = None,
        residual: bool = False,
    ) -> None:
        with _checks.within("BatchNormDescriptor"):
            x, mode = require_open("x", x, TensorDescriptor), _checks.choice("mode", mode, _MODES)
            require_float("x", x.dtype)
            rank = len(x.shape)
            if not 2 <= rank <= 5:
                raise NotSupportedError(f"x has shape {x.shape}, but cuDNN takes (N, C) and up to 3 more axes")
            last = same_layout(x.spec, packed(x.shape, x.dtype, image_order(rank, channels_last=True)))
            if not last and not same_layout(x.spec, packed(x.shape, x.dtype)):
                raise NotSupportedError(f"x has strides {x.strides}, but must be dense, channels first or last")
            self._set(x=x, mode=mode, eps=_checks.real("eps", eps, 0, 1e38), _channels_last=last)
            self._set(activation=activation, residual=_checks.flag("residual", residual))
            self._check_fusion()
            rest = x.shape[2:] if mode == "per_activation" else (1,) * (rank - 2)
            parameters = TensorDescriptor((1, x.shape[1], *rest, *(1,) * (4 - rank)), compute_type(x.dtype))
            # cuDNN tells layouts apart by the strides of size-1 axes too, so it gets the textbook ones.
            shape = x.shape + (1,) * (4 - rank)
            spec = packed(shape, x.dtype, image_order(len(shape), last))
            data = TensorDescriptor(spec.shape, spec.dtype, spec.strides)
            if mode == "per_activation" and last and math.prod(rest) > 1 and x.shape[1] > 1:
                raise NotSupportedError("x is channels-last, but per-activation mode takes channels first")
            raw.cudnnDeriveBNTensorDescriptor(parameters, data, _MODES[mode])
        self._set(parameters=parameters, _resource=parameters._as_parameter_, _x=data)
        self._set(_relu=ActivationDescriptor("relu") if activation else None)

    def _check_fusion(self) -> None:
        if self.activation is None:
            if self.residual:
                raise NotSupportedError("residual is set, but cuDNN fuses an addition only with activation='relu'")
            return
        _checks.choice("activation", self.activation, ("relu",))
        if self.mode != "spatial_persistent" or not self._channels_last or self.x.dtype == FLOAT64:
            raise NotSupportedError(
                "activation is set, but cuDNN fuses one only in mode 'spatial_persistent', "
                "for channels-last float32, float16 or bfloat16"
            )
        if self.residual and self.x.shape[1] % 4:
            raise NotSupportedError(f"residual needs a multiple of 4 channels, but x has {self.x.shape[1]}")

    def close(self) -> None:
        super().close()
        self.parameters.close()
        self._set(x=None, _x=None, _relu=None)

    @property
    def _kernel(self) -> tuple[int, int]:
        """The arguments that choose the mode and what is fused."""
        fused = c.CUDNN_BATCHNORM_OPS_BN_ADD_ACTIVATION if self.residual else c.CUDNN_BATCHNORM_OPS_BN_ACTIVATION
        return _MODES[self.mode], fused if self.activation else c.CUDNN_BATCHNORM_OPS_BN

    def buffer_sizes(self, handle: Handle | Launcher) -> BatchNormBufferSizes:
        """The bytes that `forward_training` and `backward` need."""
        with launching(self, "buffer_sizes", handle) as launch:
            if self.mode == "per_activation":
                self._require_batch("per-activation training", "use a spatial mode on (N, C * H * W)")
            size, kernel, x, relu = functools.partial(ask_size, launch.handle), self._kernel, self._x, self._relu
            z = x if self.residual else None
            forward = size("cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize", *kernel, x, z, x, self, relu)
            backward = size("cudnnGetBatchNormalizationBackwardExWorkspaceSize", *kernel, x, x, x, z, x, self, relu)
            reserve = size("cudnnGetBatchNormalizationTrainingExReserveSpaceSize", *kernel, relu, x)
            return BatchNormBufferSizes(max(forward, backward), reserve)

    def forward_inference(
        self,
        handle: Handle | Launcher,
        x: Any,
        y: Any,
        *,
        scale: Any,
        bias: Any,
        running_mean: Any,
        running_var: Any,
        stream: object = None,
    ) -> None:
        """Write `y`, normalizing with the running statistics."""
        with launching(self, "forward_inference", handle, stream) as launch:
            if self.activation:
                raise NotSupportedError("activation is set, but cuDNN fuses one only in training")
            self._require_batch("inference", "split the batch")
            launch.call(
                "cudnnBatchNormalizationForwardInference",
                _MODES["spatial" if self.mode == "spatial_persistent" else self.mode],
                *self._factors(0),
                *self._data(launch, "x", x, training=False),
                *self._data(launch, "y", y, write=True, training=False),
                self,
                *self._vectors(launch, scale=scale, bias=bias, running_mean=running_mean, running_var=running_var),
                self.eps,
            )

    def forward_training(
        self,
        handle: Handle | Launcher,
        x: Any,
        y: Any,
        *,
        scale: Any,
        bias: Any,
        running_mean: Any = None,
        running_var: Any = None,
        momentum: float = 0.1,
        saved_mean: Any = None,
        saved_inv_std: Any = None,
        residual: Any = None,
        workspace: Any = None,
        reserve: Any = None,
        stream: object = None,
    ) -> None:
        """Write `y`, normalizing with the batch's statistics. Update the running pair and write the saved pair."""
        with launching(self, "forward_training", handle, stream) as launch:
            if self.x.spec.size == self.parameters.spec.size:
                raise BadParamError(f"x {self.x.shape} has one value per channel, so its variance is undefined")
            launch.call(
                "cudnnBatchNormalizationForwardTrainingEx",
                *self._kernel,
                *self._factors(0),
                *self._data(launch, "x", x),
                *self._addend(launch, "residual", residual),
                *self._data(launch, "y", y, write=True),
                self,
                *self._vectors(launch, scale=scale, bias=bias),
                _checks.real("momentum", momentum, 0, 1),
                *self._pair(launch, running_mean=running_mean, running_var=running_var),
                self.eps,
                *self._pair(launch, saved_mean=saved_mean, saved_inv_std=saved_inv_std),
                *self._spaces(launch, workspace, reserve, fills_reserve=True),
            )

    def backward(
        self,
        handle: Handle | Launcher,
        x: Any,
        dy: Any,
        dx: Any,
        *,
        scale: Any,
        dscale: Any,
        dbias: Any,
        saved_mean: Any,
        saved_inv_std: Any,
        accumulate: bool = False,
        y: Any = None,
        bias: Any = None,
        dresidual: Any = None,
        workspace: Any = None,
        reserve: Any = None,
        stream: object = None,
    ) -> None:
        """Write the gradients of `forward_training`; they are wrong for inference.

        `accumulate` adds to `dscale` and `dbias`. A fused activation also needs forward's `y` and `bias`.
        """
        with launching(self, "backward", handle, stream) as launch:
            is_persistent = self.mode == "spatial_persistent" and self.x.dtype != FLOAT64
            if is_persistent and not self._channels_last and has_fault("batch-norm-persistent-backward"):
                raise NotSupportedError(
                    "x has its channels first, where the backward kernel of mode 'spatial_persistent' gets small "
                    "gradients wrong; use mode 'spatial', which accepts the same saved statistics"
                )
            fused = self.activation is not None
            launch.call(
                "cudnnBatchNormalizationBackwardEx",
                *self._kernel,
                *self._factors(0),
                *self._factors(_checks.flag("accumulate", accumulate)),
                *self._data(launch, "x", x),
                *(self._data(launch, "y", y) if fused else (None, None)),
                *self._data(launch, "dy", dy),
                *self._addend(launch, "dresidual", dresidual, write=True),
                *self._data(launch, "dx", dx, write=True),
                self,
                *self._vectors(launch, scale=scale),
                *(self._vectors(launch, bias=bias) if fused else (None,)),
                *self._vectors(launch, write=True, dscale=dscale, dbias=dbias),
                self.eps,
                *self._vectors(launch, saved_mean=saved_mean, saved_inv_std=saved_inv_std),
                *self._spaces(launch, workspace, reserve, fills_reserve=False),
            )

    def _require_batch(self, kernel: str, cure: str) -> None:
        if self.x.shape[0] > MAX_BATCH:
            raise NotSupportedError(
                f"x has a batch of {self.x.shape[0]:,}, but the limit in {kernel} is {MAX_BATCH:,}; {cure}"
            )

    def _factors(self, beta: float) -> tuple[object, object]:
        return factor(1, self.x.dtype), factor(beta, self.x.dtype)

    def _data(
        self, launch: Launcher, name: str, buffer: Any, write: bool = False, training: bool = True
    ) -> tuple[object, object]:
        is_persistent = training and self.mode == "spatial_persistent" and self._channels_last and not self.activation
        alignment = self.x.dtype.itemsize if is_persistent and not has_fault("batch-norm-misaligned") else ALIGNMENT
        return self._x, launch.tensor(name, buffer, self.x.spec, write=write, alignment=alignment)

    def _addend(self, launch: Launcher, name: str, buffer: Any, write: bool = False) -> tuple[object, object]:
        if (buffer is not None) != self.residual:
            state = "missing" if self.residual else "given"
            raise BadParamError(f"{name} is {state}, but the descriptor has residual={self.residual}")
        return self._data(launch, name, buffer, write) if self.residual else (None, None)

    def _vectors(self, launch: Launcher, write: bool = False, **buffers: Any) -> list[object]:
        return [launch.tensor(name, buffer, self.parameters.spec, write=write) for name, buffer in buffers.items()]

    def _pair(self, launch: Launcher, **buffers: Any) -> list[object]:
        """Two outputs that cuDNN takes both or neither of."""
        missing = [buffer is None for buffer in buffers.values()]
        if any(missing) and not all(missing):
            raise BadParamError(f"{' and '.join(buffers)} must be given together")
        return [None, None] if all(missing) else self._vectors(launch, True, **buffers)

    def _spaces(self, launch: Launcher, workspace: Any, reserve: Any, fills_reserve: bool) -> tuple[object, ...]:
        sizes = self.buffer_sizes(launch)
        scratch = launch.opaque("workspace", workspace, sizes.workspace)
        return (
            self._relu,
            scratch,
            sizes.workspace,
            launch.opaque("reserve", reserve, sizes.reserve, write=fills_reserve),
            sizes.reserve,
        )
