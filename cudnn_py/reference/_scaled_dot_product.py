"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._attention import softmax, softmax_backward, visible
from cudnn_py.reference._common import Array, float64


class AttentionResult(NamedTuple):
    y: Array
    lse: Array


class AttentionGrads(NamedTuple):
    q: Array
    k: Array
    v: Array
    bias: Array | None

    @property
    def sinks(self) -> Array | None:
        """A fifth item in the calls that have `sinks`, and None in others."""
        return None


class AttentionGradsWithSinks(NamedTuple):
    q: Array
    k: Array
    v: Array
    bias: Array | None
    sinks: Array


class _Side:
    """Converts between the caller's form, padded or ragged, and (batch, heads, steps, size) with zero padding."""

    def __init__(self, x: Array, lengths: ArrayLike | None, offsets: ArrayLike | None) -> None:
        self.offsets, self.tokens = None if offsets is None else np.asarray(offsets), len(x)
        if self.offsets is None:
            self.steps = x.shape[2]
            found = np.full(len(x), self.steps) if lengths is None else np.asarray(lengths)
        else:
            found = np.diff(self.offsets)
            self.steps = found.max(initial=0)
        self.lengths = found.reshape(-1, 1, 1, 1)
        self.real = np.arange(self.steps)[:, None] < self.lengths

    def padded(self, x: ArrayLike) -> Array:
        x = float64(x)
        if self.offsets is None:
            return np.where(self.real, x, 0)
        result = np.zeros((len(self.lengths), x.shape[1], self.steps, x.shape[2]))
        for entry, start, length in zip(result, self.offsets, self.lengths.ravel(), strict=False):
            entry[:, :length] = x[start : start + length].swapaxes(0, 1)
        return result

    def own(self, x: Array, unused: ArrayLike = 0) -> Array:
        if self.offsets is None:
            return x
        result = np.full((self.tokens, x.shape[1], *x.shape[3:]), unused, np.float64)
        for entry, start, length in zip(x, self.offsets, self.lengths.ravel(), strict=False):
            result[start : start + length] = entry[:, :length].swapaxes(0, 1)
        return result


class _Attention:
    """One forward pass, with all that backward needs."""

    def __init__(
        self,
        q: ArrayLike,
        k: ArrayLike,
        v: ArrayLike,
        *,
        bias: ArrayLike | None = None,
        mask: ArrayLike = True,
        causal: bool | Literal["bottom_right"] = False,
        scale: float | None = None,
        window: tuple[int | None, int | None] | None = None,
        softcap: float | None = None,
        q_lengths: ArrayLike | None = None,
        kv_lengths: ArrayLike | None = None,
        q_offsets: ArrayLike | None = None,
        kv_offsets: ArrayLike | None = None,
        page_table: ArrayLike | None = None,
        keep: ArrayLike = 1.0,
        sinks: ArrayLike | None = None,
        alibi_slopes: ArrayLike | None = None,
    ) -> None:
        q, k, v = map(float64, (q, k, v))
        if page_table is not None:
            k, v = (np.concatenate([x[pages] for pages in np.transpose(page_table)], axis=2) for x in (k, v))
        self.queries, self.keys = _Side(q, q_lengths, q_offsets), _Side(k, kv_lengths, kv_offsets)
        self.group, self.keep, self.bias = q.shape[1] // k.shape[1], float64(keep), bias
        self.q = self.queries.padded(q)
        self.k, self.v = (self.keys.padded(x).repeat(self.group, axis=1) for x in (k, v))
        self.scale = q.shape[-1] ** -0.5 if scale is None else scale

        scores = self.scale * self.q @ self.k.mT
        self.slope = 1 - np.tanh(scores / softcap) ** 2 if softcap else 1.0
        scores = softcap * np.tanh(scores / softcap) if softcap else scores
        seen = visible(self.queries.steps, self.keys.steps, self.queries.lengths, self.keys.lengths, causal, window)
        scores = scores if bias is None else scores + float64(bias)
        if alibi_slopes is not None:
            shift = self.keys.lengths - self.queries.lengths if causal == "bottom_right" else 0
            distances = abs(np.arange(self.queries.steps)[:, None] + shift - np.arange(self.keys.steps))
            scores = scores - float64(alibi_slopes)[:, None, None] * distances
        # A sink is one more key, which every query sees, and whose value is 0.
        self.has_sinks = sinks is not None
        last = np.full(q.shape[1], -np.inf) if sinks is None else float64(sinks)
        scores = np.where(seen & np.asarray(mask), scores, -np.inf)
        scores = np.concatenate([scores, np.broadcast_to(last[:, None, None], (*scores.shape[:3], 1))], -1)
        shares, lse = softmax(scores, np.array(True))
        self.probabilities, self.sink_shares = shares[..., :-1], shares[..., -1]
        y = (self.probabilities * self.keep) @ self.v
        self.result = AttentionResult(self.queries.own(y), self.queries.own(lse, last))

    def backward(self, dy: ArrayLike) -> AttentionGrads:
        dy = self.queries.padded(dy)
        dweights = dy @ self.v.mT * self.keep
        dscores = softmax_backward(dweights, self.probabilities)
        dbias = None
        if self.bias is not None:
            shape = np.shape(self.bias)
            repeated = tuple(axis for axis, size in enumerate((1,) * (4 - len(shape)) + shape) if size == 1)
            dbias = dscores.sum(repeated).reshape(shape)
        dscores = dscores * self.slope * self.scale
        dk, dv = (
            self.keys.own(x.reshape(len(x), x.shape[1] // self.group, self.group, *x.shape[2:]).sum(2))
            for x in (dscores.mT @ self.q, (self.probabilities * self.keep).mT @ dy)
        )
        grads = AttentionGrads(self.queries.own(dscores @ self.k), dk, dv, dbias)
        dsinks = -(self.sink_shares * (dweights * self.probabilities).sum(-1)).sum((0, 2))
        return cast(Any, AttentionGradsWithSinks(*grads, dsinks)) if self.has_sinks else grads


def scaled_dot_product_attention(q: ArrayLike, k: ArrayLike, v: ArrayLike, **options: Any) -> AttentionResult:
    """The output and `lse`.

    The options are those of `ScaledDotProductAttention` and of its calls, without the FP8 scales, and with `keep`,
    dropout's factor for each (batch, head, query, key), in place of the rate and the seed.
    """
    return _Attention(q, k, v, **options).result


def scaled_dot_product_attention_backward(
    dy: ArrayLike, q: ArrayLike, k: ArrayLike, v: ArrayLike, **options: Any
) -> AttentionGrads:
    """The gradients of `scaled_dot_product_attention`. With a page table, those of the keys and values in order."""
    return _Attention(q, k, v, **options).backward(dy)
