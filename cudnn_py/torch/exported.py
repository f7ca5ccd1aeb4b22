"""The custom operations of 0.1.0, which the programs that it saved with `torch.export` name. Each is now an `apply`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from cudnn_py.ops.batch_norm.operation import BatchNorm
from cudnn_py.ops.convolution.operation import Convolution, ConvolutionTranspose
from cudnn_py.ops.ctc_loss.operation import CTCLoss
from cudnn_py.ops.norms.operation import LayerNorm, RMSNorm
from cudnn_py.ops.scaled_dot_product_attention.operation import ScaledDotProductAttention
from cudnn_py.ops.softmax.operation import Softmax
from cudnn_py.torch import custom_ops
from cudnn_py.torch.arguments import operation, per_axis
from cudnn_py.torch.dispatch import apply
from cudnn_py.torch.multi_head import layer
from cudnn_py.torch.pooling import pooling

_FLAGS = "bool deterministic, bool allow_tf32, bool autotune, bool warn_only"
_NORM = "Tensor x, Tensor? scale, Tensor? bias"
_CONVOLUTION = "Tensor x, Tensor weight, Tensor? bias, int[] stride, int[]? padding, int[] dilation, int groups"
_POOL = "Tensor x, int[] kernel_size, int[]? stride, int[] padding, bool ceil_mode"
_DROPOUT = "float dropout, bool causal, float? scale"


def _convolution(padding: Any, **options: Any) -> Any:
    return operation(Convolution, padding="same" if padding is None else padding, **options)


def _of(kind: Any, **options: Any) -> Callable[..., Any]:
    return functools.partial(operation, kind, **options)


_OPERATIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "avg_pool": (functools.partial(pooling, mode="avg"), f"{_POOL}, bool count_include_pad, int? divisor_override"),
    "batch_norm_inference": (
        _of(BatchNorm, training=False),
        f"{_NORM}, Tensor? running_mean, Tensor? running_var, float eps",
    ),
    "batch_norm_training": (
        _of(BatchNorm),
        f"{_NORM}, Tensor(a3!)? running_mean, Tensor(a4!)? running_var, float momentum, float eps",
    ),
    "batch_norm_untracked": (_of(BatchNorm), f"{_NORM}, float eps"),
    "convolution": (_convolution, _CONVOLUTION),
    "convolution_transpose": (_of(ConvolutionTranspose), f"{_CONVOLUTION}, int[] output_padding"),
    "ctc_loss": (
        _of(CTCLoss),
        "Tensor log_probs, Tensor? targets, Tensor? input_lengths, Tensor? target_lengths, SymInt[]? targets_list, "
        "SymInt[]? input_lengths_list, SymInt[]? target_lengths_list, int blank, str reduction, bool zero_infinity",
    ),
    "layer_norm": (_of(LayerNorm), f"{_NORM}, int[] normalized_shape, float eps"),
    "max_pool": (pooling, _POOL),
    "multi_head_attention": (
        layer,
        "Tensor q, Tensor k, Tensor v, Tensor? weights, Tensor? q_lengths, Tensor? kv_lengths, Tensor? seed, "
        "SymInt[]? q_lengths_list, SymInt[]? kv_lengths_list, int heads, int q_size, int k_size, int v_size, "
        f"bool bias, bool batch_first, {_DROPOUT}",
    ),
    "rms_norm": (_of(RMSNorm), "Tensor x, Tensor? scale, int[] normalized_shape, float? eps"),
    "scaled_dot_product_attention": (
        _of(ScaledDotProductAttention),
        f"Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? mask, Tensor? seed, {_DROPOUT}",
    ),
    "softmax": (_of(Softmax), "Tensor x, int axis, bool log"),
}


def _run(make: Callable[..., Any], parameters: str, *arguments: Any) -> Any:
    inputs, options = dict[str, Any](), dict[str, Any]()
    for parameter, value in zip(parameters.split(", "), arguments, strict=True):
        kind, name = parameter.split()
        if not kind.startswith(("Tensor", "SymInt")):
            options[name] = per_axis(value)
        elif value is not None:
            inputs[name.removesuffix("_list")] = value
    if options.pop("warn_only"):  # PyTorch's flags, as they are now, then decide
        options["deterministic"] = False
    return apply(make(**options), **inputs)


def register() -> None:
    for name, (make, own) in _OPERATIONS.items():
        parameters = f"{own}, {_FLAGS}"
        custom_ops.library.define(f"{name}({parameters}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
        custom_ops.library.impl(name, functools.partial(_run, make, parameters), "CompositeImplicitAutograd")
