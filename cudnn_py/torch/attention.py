"""Scaled dot-product attention, from PyTorch's batch axes of any rank to (batch, heads)."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn.attention.bias import CausalBias, CausalVariant

from cudnn_py.errors import BadParamError
from cudnn_py.ops.common.layouts import broadcast_shape
from cudnn_py.ops.scaled_dot_product_attention.operation import ScaledDotProductAttention
from cudnn_py.torch import autocast, flags
from cudnn_py.torch.arguments import operation, require_dense
from cudnn_py.torch.dispatch import apply

_NAME = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.scaled_dot_product_attention`. A mask may be combined with `is_causal`."""
    require_dense(_NAME, query, key, value)
    causal: Any = bool(is_causal)
    if isinstance(attn_mask, CausalBias):
        causal, attn_mask = _alignment(attn_mask, query, key, causal), None
    q, k, v, mask = autocast.to_lower_precision(query, key, value, attn_mask)
    leading = None
    if not (q.dim() == k.dim() == v.dim() == 4 and q.shape[:2] == k.shape[:2] == v.shape[:2]):
        q, k, v, mask, leading = _with_four_axes(q, k, v, mask, enable_gqa)
    bias = None
    if mask is not None and mask.dtype != torch.bool:
        bias, mask = mask.double() if (q.dtype, mask.dtype) == (torch.float64, torch.float32) else mask, None
    op = operation(
        ScaledDotProductAttention,
        causal=causal,
        scale=None if scale is None else float(scale),
        dropout=float(dropout_p),
        allow_tf32=flags.get("matmul"),
    )
    y = apply(op, q, k, v) if attn_mask is None else apply(op, q, k, v, bias=bias, mask=mask)
    return y if leading is None else y.reshape(*leading, *y.shape[2:])


def _alignment(mask: Any, query: Any, key: Any, is_causal: bool) -> Any:
    """Give the option `causal` for a mask from `causal_upper_left` or `causal_lower_right`."""
    if is_causal:
        raise BadParamError(f"{_NAME}: attn_mask is a causal bias, so is_causal must be False")
    sizes, wanted = (mask.seq_len_q, mask.seq_len_kv), (*query.shape[-2:-1], *key.shape[-2:-1])
    if sizes != wanted:
        raise BadParamError(f"{_NAME}: attn_mask is for {sizes} queries and keys, but there are {wanted}")
    return "bottom_right" if mask.variant == CausalVariant.LOWER_RIGHT else True


def _with_four_axes(q: Any, k: Any, v: Any, mask: Any, enable_gqa: bool) -> tuple[Any, ...]:
    """The four tensors, and the output's shape without its last two axes. Shared heads stay shared."""
    ranks = [q.dim(), k.dim(), v.dim()]
    if min(ranks) < 2:
        raise _refusal(q, k, v, "each must end in (steps, size)")
    rank = max(*ranks, 4)
    q, k, v = (x[(None,) * (rank - x.dim())] for x in (q, k, v))
    batch: Any = q.shape[:-3]
    for x in (k, v):
        if (batch := broadcast_shape(batch, x.shape[:-3])) is None:
            raise _refusal(q, k, v, "their batch axes must broadcast")
    heads, k_heads, v_heads = q.shape[-3], k.shape[-3], v.shape[-3]
    if not enable_gqa:
        heads = heads if heads != 1 else k_heads if k_heads != 1 else v_heads
        if any(count != 1 and count != heads for count in (k_heads, v_heads)):
            raise _refusal(q, k, v, "their heads must broadcast, unless enable_gqa is True")
    elif any(count == 0 or heads % count != 0 for count in (k_heads, v_heads)):
        raise _refusal(q, k, v, "the heads of the key and of the value must divide the query's")
    kv_heads = k_heads if k_heads == v_heads else heads
    q, k, v = (_merged(_with_heads(x, count), batch) for x, count in ((q, heads), (k, kv_heads), (v, kv_heads)))
    if mask is not None and 3 < mask.dim() <= rank:
        mask = _merged(mask, batch) if any(size != 1 for size in mask.shape[:-3]) else mask.flatten(0, -4)
    return q, k, v, mask, (*batch, heads)[rank - max(ranks) :]


def _with_heads(x: Any, heads: Any) -> Any:
    if x.shape[-3] == heads:
        return x
    if x.shape[-3] == 1:
        return x.expand(*x.shape[:-3], heads, *x.shape[-2:])
    return x.repeat_interleave(heads // x.shape[-3], -3)


def _merged(x: Any, batch: Any) -> Any:
    """With the batch axes broadcast, then made one."""
    if broadcast_shape(x.shape[:-3], batch) != tuple(batch):
        raise BadParamError(f"{_NAME}: attn_mask has shape {tuple(x.shape)}, but must broadcast to the batch {batch}")
    return x.expand(*batch, *x.shape[-3:]).reshape(math.prod(batch), *x.shape[-3:])


def _refusal(q: Any, k: Any, v: Any, rule: str) -> BadParamError:
    shapes = f"{tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}"
    return BadParamError(f"{_NAME}: query, key and value have shapes {shapes}, but {rule}")
