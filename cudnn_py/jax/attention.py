"""Attention in the layout of `jax.nn.dot_product_attention`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.jax.dispatch import results_of
from cudnn_py.ops.scaled_dot_product_attention.operation import ScaledDotProductAttention

_NAME = "dot_product_attention"
_SWAPPED = (0, 2, 1, 3)  # between (batch, steps, heads, size) and the operation's (batch, heads, steps, size)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
    softcap: float | None = None,
    sinks: Any = None,
    alibi_slopes: Any = None,
    dropout_rng: Any = None,
    dropout_rate: float = 0.0,
    broadcast_dropout: bool = False,
    deterministic: bool | None = False,
    dtype: Any = None,
    precision: Any = None,
    module: Any = None,
) -> Any:
    """As `jax.nn.dot_product_attention`, on (batch, tokens, heads, size). A query that sees no key gives zeros.

    `softcap`, `sinks` and `alibi_slopes` are as in `ScaledDotProductAttention`. The keywords after those are the ones
    that Flax gives its `attention_fn`. `deterministic` turns dropout off, and every `precision` gets the highest.
    """
    rate = 0.0 if deterministic else dropout_rate
    if implementation not in (None, "cudnn"):
        raise BadParamError(f"{_NAME}: implementation is {implementation!r}, but must be 'cudnn' or None")
    if module is not None:
        raise NotSupportedError(f"{_NAME}: sow_weights is set, but fused attention never forms the weights")
    if rate and broadcast_dropout:
        raise NotSupportedError(f"{_NAME}: cuDNN draws a mask for each head and sample; set broadcast_dropout=False")
    q, k, v = (jnp.asarray(x, dtype) for x in (query, key, value))
    if not all(x.ndim in (3, 4) for x in (q, k, v)):
        shapes = f"{q.shape}, {k.shape} and {v.shape}"
        raise BadParamError(f"{_NAME}: the inputs have shapes {shapes}, but must be ([batch,] steps, heads, size)")
    if isinstance(scale, jax.core.Tracer):
        q, scale = (q * scale).astype(q.dtype), 1.0
    window = (local_window_size,) * 2 if isinstance(local_window_size, int) else local_window_size
    op = ScaledDotProductAttention(
        causal=is_causal,
        scale=None if scale is None else float(scale),
        window=window,
        softcap=softcap,
        dropout=rate,
    )
    wide = jnp.promote_types(q.dtype, "float32")
    keywords = {
        "bias": bias if bias is None or jnp.result_type(bias) == q.dtype else jnp.asarray(bias, wide),
        "mask": None if mask is None else jnp.asarray(mask, bool),
        "q_lengths": query_seq_lengths,
        "kv_lengths": key_value_seq_lengths,
        "sinks": None if sinks is None else jnp.asarray(sinks, wide),
        "alibi_slopes": None if alibi_slopes is None else jnp.asarray(alibi_slopes, wide),
        "seed": dropout_rng if rate else None,
    }
    inputs = [(x if x.ndim == 4 else x[None]).transpose(_SWAPPED) for x in (q, k, v)]
    found = results_of(op, inputs, keywords, dict.fromkeys("qkv", _SWAPPED), "forward" if return_residual else "output")
    y = found["y.y"].transpose(_SWAPPED).reshape(*q.shape[:-1], v.shape[-1])
    return (y, found["saved.lse"].swapaxes(1, 2).reshape(q.shape[:-1]).astype(q.dtype)) if return_residual else y
