"""The nodes for batch, instance, layer and RMS normalization."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.dtypes import compute_type
from cudnn_py.arrays.spec import TensorSpec, packed, require_like, same_layout
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.graph.core import GraphTensor, Strides, named_errors, result_spec, settings
from cudnn_py.graph.nodes.pointwise import PointwiseNodes
from cudnn_py.graph.structure import axis_order, with_rank

Mode: TypeAlias = Literal["batch", "instance", "layer", "rms", "adaptive_layer"]

_MODES = {
    "batch": c.CUDNN_BATCH_NORM,
    "instance": c.CUDNN_INSTANCE_NORM,
    "layer": c.CUDNN_LAYER_NORM,
    "rms": c.CUDNN_RMS_NORM,
    "adaptive_layer": c.CUDNN_ADA_LAYER_NORM,
}


class NormResults(NamedTuple):
    y: GraphTensor
    mean: GraphTensor | None
    inv_std: GraphTensor
    running_mean: GraphTensor | None
    running_var: GraphTensor | None


class NormGradients(NamedTuple):
    x: GraphTensor
    scale: GraphTensor
    bias: GraphTensor | None


def _statistics_shape(mode: str, x: tuple[int, ...], scale: tuple[int, ...]) -> tuple[int, ...]:
    if isinstance(mode, str) and mode == "group":
        raise NotSupportedError(
            "mode is 'group', for which cuDNN has no engine; use 'layer' on a (N * groups, rest) view, "
            "then scale and shift"
        )
    if _checks.choice("mode", mode, _MODES) in ("batch", "instance"):
        channels = (1, *x[1:2], *[1] * (len(x) - 2))
        if len(x) < 2 or scale != channels:
            raise BadParamError(f"scale has shape {scale}, but x {x} needs {channels} for {mode} norm")
        return channels if mode == "batch" else (x[0], *channels[1:])
    if mode == "adaptive_layer":
        if len(x) != 3 or scale != (x[0], 1, x[2]):
            raise BadParamError(f"x has shape {x} and scale {scale}, but they must be (B, S, D) and (B, 1, D)")
        return (*x[:2], 1)
    first = next((axis for axis, size in enumerate(scale) if size > 1), 0)
    if not first or scale != (1,) * first + x[first:]:
        raise BadParamError(
            f"scale has shape {scale}, but must be that of x {x} with ones for the leading axes, "
            "which are not normalized"
        )
    return x[:first] + (1,) * (len(x) - first)


def _require_order(name: str, tensor: GraphTensor, x: GraphTensor) -> None:
    """Raise unless the tensor is packed with its axes in the order of x. cuDNN's heuristics do not compare layouts."""
    spec = with_rank(tensor.spec, len(x.shape))
    wanted = packed(spec.shape, spec.dtype, axis_order(x.spec))
    if not same_layout(spec, wanted):
        strides = wanted.strides[-len(tensor.shape) :]
        raise BadParamError(f"{name} has strides {tensor.strides}, but needs {strides} to be dense like x")


class NormNodes(PointwiseNodes):
    @named_errors
    def norm(
        self,
        mode: Mode,
        x: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor | None = None,
        *,
        eps: float = 1e-5,
        mean: GraphTensor | None = None,
        inv_std: GraphTensor | None = None,
        dtype: object = None,
        strides: Strides = None,
    ) -> GraphTensor:
        """Normalize x for inference, then apply `scale` and `bias`.

        `scale` and `bias` broadcast against x. For "layer" and "rms", the axes in which they are not 1 are
        normalized. "adaptive_layer" normalizes the last axis of (B, S, D), with parameters of (B, 1, D). Batch norm
        also takes its `mean` and its `inv_std`, which already includes `eps`.
        """
        statistics = self._statistics(mode, x, scale, bias)
        self._require(f"{mode} norm", mode == "batch", statistics, mean=mean, inv_std=inv_std)
        if mean is not None and inv_std is not None:  # cuDNN's own node for this has no engine
            y = self.pointwise("mul", self.pointwise("sub", x, mean), inv_std)
            if bias is None:
                return self.pointwise("mul", y, scale, dtype=dtype, strides=strides)
            return self.pointwise("add", self.pointwise("mul", y, scale), bias, dtype=dtype, strides=strides)
        reads = self._operands(mode, x, scale, bias, eps)
        writes = {"ydesc": result_spec(x.shape, self._compute(dtype, x), strides, x)}
        own = settings("operation_norm_fwd", mode=_MODES[mode], phase=c.CUDNN_NORM_FWD_INFERENCE)
        return self._add("norm_forward", "norm_fwd", reads, writes, mode=mode, own=own)[0]

    @named_errors
    def norm_forward(
        self,
        mode: Mode,
        x: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor | None = None,
        *,
        eps: float = 1e-5,
        running_mean: GraphTensor | None = None,
        running_var: GraphTensor | None = None,
        momentum: float = 0.1,
        dtype: object = None,
        strides: Strides = None,
    ) -> NormResults:
        """Normalize x for training, and return the result with the statistics that `norm_backward` needs.

        Given running statistics, batch norm also returns their next values. Results that do not apply, such as the mean
        of "rms", are None.
        """
        statistics = self._statistics(mode, x, scale, bias)
        running = mode == "batch" and (running_mean is not None or running_var is not None)
        self._require(f"{mode} norm", running, statistics, running_mean=running_mean, running_var=running_var)
        reads = self._operands(mode, x, scale, bias, eps)
        if running:
            if x.spec.size == statistics.size:
                raise BadParamError(
                    f"x has shape {x.shape}, but a running variance needs more than one value a channel"
                )
            reads["exp_avg_factor_desc"] = self._number(_checks.real("momentum", momentum, 0, 1), x)
            reads |= {"input_running_mean_desc": running_mean, "input_running_var_desc": running_var}
        parts = {
            "ydesc": result_spec(x.shape, self._compute(dtype, x), strides, x),
            "mean_desc": None if mode == "rms" else statistics,
            "inv_variance_desc": statistics,
            "output_running_mean_desc": statistics if running else None,
            "output_running_var_desc": statistics if running else None,
        }
        writes = {key: spec for key, spec in parts.items() if spec is not None}
        own = settings("operation_norm_fwd", mode=_MODES[mode], phase=c.CUDNN_NORM_FWD_TRAINING)
        results = dict(
            zip(writes, self._add("norm_forward", "norm_fwd", reads, writes, mode=mode, own=own), strict=True)
        )
        return NormResults._make(map(results.get, parts))

    @named_errors
    def norm_backward(
        self,
        mode: Mode,
        dy: GraphTensor,
        x: GraphTensor,
        scale: GraphTensor,
        *,
        inv_std: GraphTensor,
        mean: GraphTensor | None = None,
        bias: bool = True,
        dtype: object = None,
        strides: Strides = None,
    ) -> NormGradients:
        """Compute the gradients of x, the scale and the bias, from the statistics of `norm_forward`.

        Only "rms" takes `bias=False`, which leaves out the gradient of the bias.
        """
        statistics = self._statistics(mode, x, scale, None)
        require_like("dy", self._own("dy", dy).spec, TensorSpec(x.shape, dy.dtype), "x")
        _require_order("dy", dy, x)
        self._require(f"{mode} norm", mode != "rms", statistics, mean=mean)
        self._require(f"{mode} norm", True, statistics, inv_std=inv_std)
        reads = {"dydesc": dy, "xdesc": x, "scale_desc": scale, "mean_desc": mean, "inv_variance_desc": inv_std}
        parameter = result_spec(scale.shape, scale.dtype, None, scale)
        writes = {"dxdesc": result_spec(x.shape, self._compute(dtype, x), strides, x), "dscale_desc": parameter}
        if _checks.flag("bias", bias):
            writes["dbias_desc"] = parameter
        elif mode != "rms":
            raise BadParamError(f"bias is False, but {mode} norm always gives that gradient")
        own = settings("operation_norm_bwd", mode=_MODES[mode])
        dx, dscale, *rest = self._add("norm_backward", "norm_bwd", reads, writes, mode=mode, own=own)
        return NormGradients(dx, dscale, rest[0] if rest else None)

    def _statistics(self, mode: str, x: GraphTensor, scale: GraphTensor, bias: GraphTensor | None) -> TensorSpec:
        rank = len(self._own("x", x).shape)
        shape = _statistics_shape(mode, x.shape, with_rank(self._own("scale", scale).spec, rank).shape)
        _require_order("scale", scale, x)
        if bias is not None:
            require_like("bias", self._own("bias", bias).spec, scale.spec, "scale")
            _require_order("bias", bias, x)
        return result_spec(shape, compute_type(x.dtype), None, x)

    def _operands(
        self, mode: str, x: GraphTensor, scale: GraphTensor, bias: GraphTensor | None, eps: float
    ) -> dict[str, GraphTensor | None]:
        if bias is None and mode in ("batch", "instance"):
            raise BadParamError(f"bias is missing, but {mode} norm needs it; give zeros")
        epsilon = self._number(_checks.real("eps", eps, 0), x)
        return {"xdesc": x, "scale_desc": scale, "bias_desc": bias, "epsilon_desc": epsilon}

    def _require(self, whose: str, needed: bool, spec: TensorSpec, **tensors: GraphTensor | None) -> None:
        for name, tensor in tensors.items():
            if needed != (tensor is not None):
                problem = "is missing, but {} needs it" if needed else "is given, but {} takes none"
                raise BadParamError(f"{name} {problem.format(whose)}")
            if tensor is not None:
                require_like(name, self._own(name, tensor).spec, spec)

    def _number(self, value: float, x: GraphTensor) -> GraphTensor:
        return self.scalar(value, compute_type(x.dtype), len(x.shape))
