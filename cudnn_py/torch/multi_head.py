"""Multi-head attention on the parameters of `torch.nn.MultiheadAttention`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from cudnn_py.errors import BadParamError
from cudnn_py.ops.multi_head_attention.operation import MultiHeadAttention
from cudnn_py.torch import autocast, flags
from cudnn_py.torch.arguments import Lengths, indices, operation, require_dense
from cudnn_py.torch.dispatch import apply

_NAME = "multi_head_attention"


def layer(heads: int, q_size: int, batch_first: bool, **options: Any) -> Any:
    """Make the operation with the projections of a `torch.nn.MultiheadAttention`."""
    axes, size = ("batch", "time", "vector") if batch_first else ("time", "batch", "vector"), q_size // heads
    sizes = {"heads": heads, "q_size": q_size, "qk_proj": size, "v_proj": size, "out_proj": q_size}
    return operation(MultiHeadAttention, axes=axes, **sizes, **options)


def multi_head_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    num_heads: int,
    in_proj_weight: torch.Tensor | Sequence[torch.Tensor],
    in_proj_bias: torch.Tensor | None,
    out_proj_weight: torch.Tensor,
    out_proj_bias: torch.Tensor | None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    query_lengths: Lengths | None = None,
    key_lengths: Lengths | None = None,
    batch_first: bool = False,
) -> torch.Tensor:
    """The output of a `torch.nn.MultiheadAttention` with these parameters, each of which gets its gradient.

    The inputs are (tokens, batch, size), or (batch, tokens, size) with `batch_first`, or (tokens, size).
    `in_proj_weight` is the three projections stacked, or the sequence of them for a layer with `kdim` or `vdim`.
    `dropout_p` applies in every call. The lengths are each sequence's tokens in use; padded queries give zeros.
    """
    require_dense(_NAME, query, key, value)
    q, k, v = autocast.to_lower_precision(query, key, value)
    if not (q.dim() == k.dim() == v.dim() and q.dim() in (2, 3)):
        shapes = f"{tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}"
        raise BadParamError(f"{_NAME}: query, key and value have shapes {shapes}, but must all have 3 axes, or all 2")
    if query.dim() == 2:
        q, k, v, batch_first = q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0), True
    sizes = q.shape[-1], k.shape[-1], v.shape[-1]
    if num_heads < 1 or sizes[0] % num_heads != 0:
        raise BadParamError(f"{_NAME}: num_heads is {num_heads}, but must divide the query's size, {sizes[0]}")
    weights = _packed(sizes, in_proj_weight, in_proj_bias, out_proj_weight, out_proj_bias)
    op = layer(
        num_heads,
        sizes[0],
        batch_first,
        k_size=sizes[1],
        v_size=sizes[2],
        bias=in_proj_bias is not None or out_proj_bias is not None,
        dropout=float(dropout_p),
        causal=bool(is_causal),
        scale=None if scale is None else float(scale),
        allow_tf32=flags.get("matmul"),
    )
    steps, keys = indices(_NAME, "query_lengths", query_lengths), indices(_NAME, "key_lengths", key_lengths)
    y = apply(op, q, k, v, weights, q_lengths=steps, kv_lengths=keys)
    return y.squeeze(0) if query.dim() == 2 else y


def _packed(sizes: tuple[Any, ...], in_weight: Any, in_bias: Any, out_weight: Any, out_bias: Any) -> torch.Tensor:
    """What `pack_weights` gives, in steps that autograd can follow: column-major matrices, then the biases."""
    size = sizes[0]
    if isinstance(in_weight, torch.Tensor):
        if sizes[1] != size or sizes[2] != size:
            raise BadParamError(f"{_NAME}: the inputs have sizes {sizes}, so in_proj_weight must be three matrices")
        parts = [_checked("in_proj_weight", in_weight, (3 * size, size)).reshape(3, size, size)]
    elif len(in_weight) == 3:
        parts = [_checked(f"in_proj_weight[{i}]", in_weight[i], (size, sizes[i])) for i in range(3)]
    else:
        raise BadParamError(f"{_NAME}: in_proj_weight has {len(in_weight)} matrices, but must have 3")
    parts.append(_checked("out_proj_weight", out_weight, (size, size)))
    parts = [matrix.transpose(-1, -2).flatten() for matrix in parts]
    if in_bias is not None or out_bias is not None:
        for name, bias, count in (("in_proj_bias", in_bias, 3 * size), ("out_proj_bias", out_bias, size)):
            parts.append(parts[0].new_zeros(count) if bias is None else _checked(name, bias, (count,)))
    return torch.cat(parts)


def _checked(name: str, parameter: torch.Tensor, shape: tuple[Any, ...]) -> torch.Tensor:
    if parameter.shape != shape:
        raise BadParamError(f"{_NAME}: {name} has shape {tuple(parameter.shape)}, but these inputs need {shape}")
    return autocast.to_lower_precision(parameter)[0]
