"""The nodes that split batch norm into steps, so that its passes over the data can join the convolutions'."""

from __future__ import annotations

from typing import NamedTuple

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, require_like
from cudnn_py.errors import BadParamError
from cudnn_py.graph.core import GraphTensor, named_errors, result_spec, settings
from cudnn_py.graph.nodes.norm import NormNodes


class FinalStatistics(NamedTuple):
    scale: GraphTensor
    bias: GraphTensor
    mean: GraphTensor
    inv_std: GraphTensor
    running_mean: GraphTensor
    running_var: GraphTensor


class WeightGradients(NamedTuple):
    scale: GraphTensor
    bias: GraphTensor
    dy_factor: GraphTensor
    x_factor: GraphTensor
    offset: GraphTensor


class BatchStatisticsNodes(NormNodes):
    @named_errors
    def channel_sums(self, x: GraphTensor) -> tuple[GraphTensor, GraphTensor]:
        """Sum x (N, C, ...), and its squares, over all axes but the channels. Both are float32, of (1, C, 1, ...)."""
        writes = dict.fromkeys(("sumdesc", "sqsumdesc"), self._per_channel("x", x))
        own = settings("operation_genstats", mode=c.CUDNN_GENSTATS_SUM_SQSUM, math_prec=FLOAT32)
        sums, square_sums = self._add("gen_stats", "genstats", {"xdesc": x}, writes, own=own)
        return sums, square_sums

    @named_errors
    def batch_norm_finalize(
        self,
        sums: GraphTensor,
        square_sums: GraphTensor,
        scale: GraphTensor,
        bias: GraphTensor,
        *,
        count: int,
        running_mean: GraphTensor,
        running_var: GraphTensor,
        eps: float = 1e-5,
        momentum: float = 0.1,
        dtype: object = "float32",
    ) -> FinalStatistics:
        """Turn the `channel_sums` of `count` values each into batch norm's statistics, for training.

        The result's `scale` and `bias`, of type `dtype`, include them: the norm of x is `x * scale + bias`. It also has
        `mean`, `inv_std`, and the next `running_mean` and `running_var`. All operands are float32, of (1, C, 1, ...).
        """
        spec = self._per_channel("sums", sums)
        self._require("batch norm", True, spec, sums=sums, square_sums=square_sums, scale=scale, bias=bias)
        self._require("batch norm", True, spec, running_mean=running_mean, running_var=running_var)
        reads = {
            "y_sum_desc": sums,
            "y_sq_sum_desc": square_sums,
            "scale_desc": scale,
            "bias_desc": bias,
            "prev_running_mean_desc": running_mean,
            "prev_running_var_desc": running_var,
            "accum_count_desc": self.scalar(_checks.integer("count", count, 2, 2**63 - 1), "int64", spec.ndim),
            "epsilon_desc": self._number(_checks.real("eps", eps, 0), sums),
            "exp_averate_factor_desc": self._number(_checks.real("momentum", momentum, 0, 1), sums),
        }
        writes = dict.fromkeys(("eq_scale_desc", "eq_bias_desc"), result_spec(spec.shape, dtype, spec.strides))
        for key in ("saved_mean", "saved_inv_std", "updated_running_mean", "updated_running_var"):
            writes[f"{key}_desc"] = spec
        own = settings("operation_bn_finalize", stats_mode=c.CUDNN_BN_FINALIZE_STATISTICS_TRAINING, math_prec=FLOAT32)
        return FinalStatistics._make(self._add("bn_finalize_statistics", "bn_finalize", reads, writes, own=own))

    @named_errors
    def batch_norm_backward_weights(
        self, dy: GraphTensor, x: GraphTensor, scale: GraphTensor, *, mean: GraphTensor, inv_std: GraphTensor
    ) -> WeightGradients:
        """Compute the gradients of batch norm's `scale` and `bias`, and three numbers for each channel.

        With those, the gradient of x is `dy * dy_factor + x * x_factor + offset`. `scale`, `mean`, `inv_std` and the
        results are float32, of (1, C, 1, ...).
        """
        spec = self._per_channel("x", x)
        require_like("dy", self._own("dy", dy).spec, TensorSpec(x.shape, dy.dtype), "x")
        self._require("batch norm", True, spec, scale=scale, mean=mean, inv_std=inv_std)
        reads = {"dy_desc": dy, "x_desc": x, "bn_scale_desc": scale, "mean_desc": mean, "invstd_desc": inv_std}
        keys = "dbn_scale_desc", "dbn_bias_desc", "eq_dy_scale_desc", "eq_x_scale_desc", "eq_bias"
        own = settings("operation_bn_bwd_weights", math_prec=FLOAT32)
        results = self._add("bn_bwd_weights", "bn_bwd_weights", reads, dict.fromkeys(keys, spec), own=own)
        return WeightGradients._make(results)

    def _per_channel(self, name: str, x: GraphTensor) -> TensorSpec:
        if len(shape := self._own(name, x).shape) < 2:
            raise BadParamError(f"{name} has shape {shape}, but must be (N, C, ...)")
        return result_spec((1, shape[1], *[1] * (len(shape) - 2)), FLOAT32, None, x)
