"""`ScaledDotProductAttention`: its options, its results and its routes."""

# mypy: warn-return-any=False

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Unpack

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT32, compute_type
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Split, Traits, attention_flops, broadcast_axes
from cudnn_py.ops.common.options import check_causal, check_window
from cudnn_py.ops.scaled_dot_product_attention import checks, decoding, one_query_each, sinks
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8,
    AttentionGrads,
    AttentionGradsWithSinks,
    AttentionInputs,
    AttentionKeywords,
    AttentionSaved,
    Extents,
    Settings,
    has_offsets,
    memory_order,
)
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused
from cudnn_py.ops.scaled_dot_product_attention.unfused import Unfused
from cudnn_py.runtime.handle import Handle

_WORTH_TF32 = 2**22  # scores


@dataclass(frozen=True, kw_only=True)
class ScaledDotProductAttention(Operation):
    """Attention on (batch, heads, tokens, size) arrays: `op(q, k, v, ...)` is `softmax(scale * q @ k.T + bias) @ v`.

    `k` and `v` may have fewer heads than `q`, and `v` another size. The output follows the layout of `q`.
    A query that sees no key gives zeros. Backward needs `y`.

    - `causal`: True lets query `i` see the keys up to `i`. "bottom_right" moves that diagonal so that each
      sequence's last query sees its last key, as decoding needs.
    - `scale`: multiplies the scores, by default by 1 / sqrt(size).
    - `window`: (left, right), the number of keys that a query sees on either side of the diagonal. None leaves a
      side open.
    - `softcap`: turns each scaled score `s` into `softcap * tanh(s / softcap)` before the bias is added.
    - `dropout`: the share of the attention probabilities to drop, in every call.

    Keywords of a call. Lengths, offsets and the page table are host sequences or int32 device arrays:

    - `bias`, `mask`: broadcast against the scores. True in the mask means "attend".
    - `sinks`: float32 (heads,). Each is one more score in every softmax of its head, with a value of 0.
    - `alibi_slopes`: float32 (heads,). A score loses the slope times its key's distance from the diagonal of `causal`.
    - `q_lengths`, `kv_lengths`: each sequence's number of queries and of keys. Padding comes back as zeros.
    - `q_offsets`, `kv_offsets`: that side is ragged, (tokens, heads, size), and sequence `i` has the tokens from
      `offsets[i]` to `offsets[i + 1]`. `max_q_length` and `max_kv_length` bound offsets that are on the device.
    - `page_table`: (batch, pages), each sequence's pages in order. `k` and `v` are then (pages, heads, page size,
      size). Forward only.
    - `q_descale`, `k_descale`, `v_descale`, `out_scale`: for FP8, single float32s on the device that multiply
      each input, and the output before it is rounded.
    - `dy_descale`, `dq_scale`, `dk_scale`, `dv_scale`: the same for FP8's backward.
    - `dscores_scale`: multiplies the scores' gradient before it is rounded to FP8. Without it, backward launches
      twice, first to find a good one.
    - `seed`: required with `dropout`. An integer, or a device `int64[2]` of (seed, offset).

    >>> q = k = dnn.asarray(np.zeros((1, 1, 4, 64)), "float16")
    >>> v = dnn.asarray(np.repeat([2, 4, 6, 8], 64).reshape(1, 1, 4, 64), "float16")
    >>> y = dnn.ScaledDotProductAttention(causal=True)(q, k, v)
    >>> print(y.numpy()[0, 0, :, 0].round(1))  # equal scores, so the mean of the values so far
    [2. 3. 4. 5.]
    """

    causal: bool | Literal["bottom_right"] = False
    scale: float | None = None
    window: tuple[int | None, int | None] | None = None
    softcap: float | None = None
    dropout: float = 0.0

    _Inputs: ClassVar[Any] = AttentionInputs
    _Saved: ClassVar[Any] = AttentionSaved
    _Grads: ClassVar[Any] = AttentionGradsWithSinks
    _positional: ClassVar[int] = 3
    _host_names: ClassVar[tuple[str, ...]] = (
        *("q_lengths", "kv_lengths", "q_offsets", "kv_offsets"),
        *("max_q_length", "max_kv_length", "page_table", "seed"),
    )
    _route_names: ClassVar[tuple[str, ...]] = (Fused.name, decoding.Decoding.name, Unfused.name)

    def __call__(
        self,
        q: A,
        k: Array,
        v: Array,
        *,
        bias: Array | None = None,
        mask: Array | None = None,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[AttentionKeywords],
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((q, k, v, bias, mask, out), stream, handle, keywords)

    def forward(
        self,
        q: A,
        k: Array,
        v: Array,
        *,
        bias: Array | None = None,
        mask: Array | None = None,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[AttentionKeywords],
    ) -> tuple[A, AttentionSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((q, k, v, bias, mask, out, saved), stream, handle, keywords)

    def backward(
        self,
        dy: Array,
        q: A,
        k: Array,
        v: Array,
        *,
        bias: Array | None = None,
        mask: Array | None = None,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["q", "k", "v", "bias", "sinks"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[AttentionKeywords],
    ) -> AttentionGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((q, k, v, bias, mask, dy, y, saved, out, needs), stream, handle, keywords)

    def infer(
        self,
        q: SpecLike,
        k: SpecLike,
        v: SpecLike,
        *,
        bias: SpecLike | None = None,
        mask: SpecLike | None = None,
        **keywords: Unpack[AttentionKeywords],
    ) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((q, k, v, bias, mask), keywords)

    def infer_forward(
        self,
        q: SpecLike,
        k: SpecLike,
        v: SpecLike,
        *,
        bias: SpecLike | None = None,
        mask: SpecLike | None = None,
        **keywords: Unpack[AttentionKeywords],
    ) -> tuple[TensorSpec, AttentionSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((q, k, v, bias, mask), keywords)

    def infer_backward(
        self,
        q: SpecLike,
        k: SpecLike,
        v: SpecLike,
        *,
        bias: SpecLike | None = None,
        mask: SpecLike | None = None,
        needs: Needs[Literal["q", "k", "v", "bias", "sinks"]] | None = None,
        **keywords: Unpack[AttentionKeywords],
    ) -> AttentionGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((q, k, v, bias, mask), needs, keywords)

    def _check_options(self) -> dict[str, object]:
        return {
            "causal": check_causal(self.causal),
            "scale": None if self.scale is None else _checks.real("scale", self.scale, -1e38, 1e38),
            "window": check_window(self.window),
            "softcap": None if self.softcap is None else _checks.real("softcap", self.softcap, 1e-30, 1e30),
            "dropout": _checks.probability("dropout", self.dropout),
        }

    @property
    def _seeded(self) -> bool:
        return bool(self.dropout)

    def _specs(self, inputs: AttentionInputs, for_backward: bool) -> Specs:
        checks.check(inputs)
        q, v, bias = inputs.q, inputs.v, inputs.bias
        output = packed((*q.shape[:-1], v.shape[-1]), q.dtype, memory_order(q))
        if not for_backward:  # a decoding loop comes here at each step
            return Specs(output, None, None)
        dq, dk, dv = (packed(spec.shape, spec.dtype, memory_order(spec)) for spec in (q, inputs.k, v))
        grads = AttentionGrads(dq, dk, dv, bias and packed(bias.shape, bias.dtype))
        if inputs.sinks is not None:
            grads = AttentionGradsWithSinks(*grads, packed(inputs.sinks.shape, inputs.sinks.dtype))
        return Specs(output, AttentionSaved(TensorSpec(q.shape[:-1], compute_type(q.dtype))), grads)

    @property
    def _follows_history(self) -> bool:
        return not self.dropout

    def _sizes(self, inputs: AttentionInputs) -> Sizes:
        batch, heads, kv_heads, steps, keys = Extents.of(inputs)
        pages = None if inputs.page_table is None else inputs.k.shape
        fixed = heads, kv_heads, inputs.q.shape[-1], inputs.v.shape[-1], pages
        decodes = decoding.applies(inputs) and not self.dropout
        return Sizes(fixed, {"batch": batch, "steps": steps, "keys": keys}, frozenset(["keys"] if decodes else []))

    @property
    def _traits(self) -> Traits:
        return Traits(needs_outputs=("y",), splits=self._splits, flops=self._flops)

    def _splits(self, inputs: AttentionInputs) -> list[Split]:
        """By batch, unless it is ragged, and by head. Pages go whole to each part of a batch."""
        batch, heads, kv_heads, _, _ = Extents.of(inputs)
        names = ("q", "sinks", "alibi_slopes", *(() if kv_heads == 1 and heads != 1 else "kv"))
        by_head = {name: int(name in "qkv") for name in names} | broadcast_axes(inputs, ("bias", "mask"), -3, heads)
        if has_offsets(inputs):
            return [Split(by_head, 1, 1)]
        names = ("q", "q_lengths", "kv_lengths", *("kv" if inputs.page_table is None else ["page_table"]))
        by_batch = dict.fromkeys(names, 0) | broadcast_axes(inputs, ("bias", "mask"), -4, batch)
        return [Split(by_batch, 0, 0), Split(by_head, 1, 1)]

    def _flops(self, inputs: AttentionInputs, needs: Collection[str] | None) -> Any:
        """A ragged batch counts as sequences of equal length."""
        batch, heads, _, steps, keys = Extents.of(inputs)
        rows = steps if inputs.q_offsets is not None else batch * steps
        keys = keys if inputs.kv_offsets is None else keys // max(batch, 1)
        return attention_flops(rows * heads * keys, inputs.q.shape[-1], inputs.v.shape[-1], needs)

    def _routes(self, inputs: AttentionInputs) -> Sequence[Route]:
        scale = 1 / math.sqrt(inputs.q.shape[-1]) if self.scale is None else self.scale
        settings = Settings(
            scale, self.causal, self.window, self.softcap, self.dropout, self.deterministic, self.autotune
        )
        routes = self._routes_without_sinks(settings, inputs)
        routes = routes if inputs.sinks is None else sinks.routes(routes, settings)
        if self.dropout or not one_query_each.applies(inputs):
            return routes
        *fused, unfused = routes
        return [*(one_query_each.OneQueryEach(route, fused[-1]) for route in fused), unfused]

    def _gains_from_tf32(self, inputs: AttentionInputs) -> bool:
        """A small call's time goes to its launches. With dropout, all passes must have the same tiles. A bias may hold
        float32's lowest number, which would pass for a hidden key.
        """
        if not self.allow_tf32 or inputs.q.dtype != FLOAT32 or self.dropout or inputs.bias:
            return False
        batch, heads, _, steps, keys = Extents.of(inputs)
        return bool(batch * heads * steps * keys >= _WORTH_TF32)

    def _routes_without_sinks(self, settings: Settings, inputs: AttentionInputs) -> Sequence[Route]:
        unfused = Unfused(settings)
        if inputs.q.dtype.itemsize > 2:
            return [Unfused(settings, FLOAT32), unfused] if self._gains_from_tf32(inputs) else [unfused]
        if self.dropout:  # the two routes draw different masks, so each must run its own backward
            return [Fused(settings, None), unfused, Fused(settings, None, last_resort=True)]
        routes = [Fused(settings, None if inputs.q.dtype.name in FP8 else unfused), unfused]
        return [decoding.Decoding(settings, unfused), *routes] if decoding.applies(inputs) else routes
