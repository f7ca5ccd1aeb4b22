"""Fused attention on a number of keys that changes from call to call, with the keys and values left where they are."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from cudnn_py import _checks
from cudnn_py._core import rounding
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import packed, packed_strides
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.scaled_dot_product_attention import common, limits, operands, padding
from cudnn_py.ops.scaled_dot_product_attention.arguments import AttentionInputs, AttentionSaved
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused

_MOST_QUERIES = 16
_HEADS_OUTSIDE, _STEPS_OUTSIDE = (0, 1, 2, 3), (0, 2, 1, 3)


def applies(inputs: AttentionInputs) -> bool:
    """Not with lengths, offsets or pages, where the arrays already keep their shapes, nor with ALiBi."""
    others = inputs.max_q_length, inputs.max_kv_length, inputs.page_table, inputs.alibi_slopes
    if inputs.q.dtype.itemsize != 2 or any(value is not None for value in (*common.extents(inputs), *others)):
        return False
    return bool(inputs.q.shape[2] <= _MOST_QUERIES and inputs.k.shape[2] > inputs.q.shape[2])


class Decoding(Fused):
    """The engines are told of more keys than there are, and get the real number as data. They read no further."""

    name = "decoding"
    needs_dynamic = True

    def forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        if common.has_no_scores(inputs):
            common.attend_to_nothing(recorder, output, saved)
            return
        if "batch" not in recorder.dynamic or inputs.q.shape[0] == 1:
            self._decode(recorder, inputs, output, saved)
            return
        for block in rounding.blocks(recorder, inputs.q.shape[0], 1, limits.MAX_BATCH):
            arrays = {name: x.with_rank(4) for name, x in inputs._asdict().items() if isinstance(x, Region)}
            parts = {name: block.of(x) for name, x in arrays.items() if name != "seed" and x.shape[0] > 1}
            lse = saved and AttentionSaved(block.of(saved.lse))
            with recorder.scope():
                self._decode(recorder, inputs._replace(**parts), block.of(output), lse)

    def _decode(self, recorder: Recorder, inputs: AttentionInputs, y: Region, saved: AttentionSaved | None) -> None:
        k, v = operands.read(recorder, inputs.k), operands.read(recorder, inputs.v)
        batch, heads, keys, _ = k.shape
        key_capacity = rounding.capacity(keys, padding.FEWEST_CACHED_KEYS)
        order = next((order for order in (_STEPS_OUTSIDE, _HEADS_OUTSIDE) if _is_packed(k, v, order=order)), None)
        if order is None or (order == _STEPS_OUTSIDE and batch == 1):  # the strides stay as the keys grow
            key_capacity = max(min(key_capacity, *_capacities(k), *_capacities(v)), keys)
            k, v = (x.view((batch, heads, key_capacity, x.shape[3]), x.strides) for x in (k, v))
            lengths = operands.repeated(recorder, "kv_lengths", keys, batch)
            inputs = _with_bias(recorder, inputs, key_capacity)._replace(k=k, v=v, kv_lengths=lengths)
            self._forward_as_given(recorder, inputs, y, saved, may_skip=False, recurs=True)
            return

        key_capacity = min(key_capacity, _checks.INT_MAX // (batch * heads * max(k.shape[3], v.shape[3])))
        if key_capacity < keys:
            raise NotSupportedError(f"k and v have up to {max(k.size, v.size):,} elements, too many for this route")
        with ExitStack() as stack:
            inputs = _with_bias(recorder, inputs, key_capacity)
            if order == _HEADS_OUTSIDE:  # each head of k passes for a sequence, so that only their starts move

                def fold(region: Region, write: bool = False) -> Region:
                    return _folded(recorder, stack, region, heads, write)

                bias = inputs.bias and fold(inputs.bias.broadcast((*inputs.q.shape[:3], key_capacity)))
                inputs, y = inputs._replace(q=fold(inputs.q), bias=bias), fold(y, True)
                saved = saved and AttentionSaved(fold(saved.lse, True))
                batch, heads = batch * heads, 1
            k, v = (x.view((batch * keys, heads, x.shape[3])) for x in (k, v))
            inputs = _located(recorder, inputs._replace(k=k, v=v), keys, key_capacity)
            self._forward_as_given(recorder, inputs, y, saved, may_skip=False, recurs=inputs.page_table is not None)


def _is_packed(*regions: Region, order: tuple[int, ...]) -> bool:
    axes = (axis for x in regions for axis in zip(x.shape, x.strides, packed_strides(x.shape, order), strict=True))
    return all(size == 1 or stride == wanted for size, stride, wanted in axes)


def _capacities(x: Region) -> list[int]:
    """The steps that would fit before the next head or sequence starts, and that int32 offsets would reach."""
    outer = (stride for size, stride in zip(x.shape[:2], x.strides[:2], strict=True) if size > 1)
    return [
        _checks.INT_MAX // (x.shape[0] * x.strides[2]),
        *(stride // x.strides[2] for stride in outer if stride > x.strides[2]),
    ]


def _with_bias(recorder: Recorder, inputs: AttentionInputs, key_capacity: int) -> AttentionInputs:
    """With the bias and the mask as one bias for `key_capacity` keys."""
    dtype, (steps, keys) = (inputs.bias or inputs.q).dtype, (inputs.q.shape[2], inputs.k.shape[2])
    if not (given := [term.with_rank(4).without_repeats() for term in (inputs.bias, inputs.mask) if term]):
        return inputs
    shape = (*(max(term.shape[axis] for term in given) for axis in (0, 1)), steps, key_capacity)
    wide = staging.stand_in(recorder, given[0], packed(shape, dtype), "its keys are rounded up")
    copying.zero(recorder, wide)
    with recorder.scope():
        total = common.total(recorder, common.score_terms(recorder, inputs, dtype), dtype, (1, 1, steps, keys))
        copying.copy(recorder, total, wide.narrow(3, 0, keys))
    return inputs._replace(bias=wide, mask=None)


def _folded(recorder: Recorder, stack: ExitStack, region: Region, kv_heads: int, write: bool) -> Region:
    """(batch, heads, ...) as (batch * kv_heads, the heads that share one, ...)."""
    batch, heads, *rest = region.shape
    if batch > 1 and region.strides[0] != heads * region.strides[1]:
        spec = packed(region.shape, region.dtype)
        if write:
            region = stack.enter_context(staging.writable(recorder, region, spec))
        else:
            region = staging.readable(recorder, region, spec)
    group = heads // kv_heads
    return region.view((batch * kv_heads, group, *rest), (group * region.strides[1], *region.strides[1:]))


def _located(recorder: Recorder, inputs: AttentionInputs, keys: int, key_capacity: int) -> AttentionInputs:
    """With the start of each sequence among the tokens of `k` and `v`."""
    batch, _, steps, _ = inputs.q.shape
    if steps > 1:
        if inputs.bias:
            raise NotSupportedError("k is dense, so with several queries this route takes no bias or mask")
        return inputs._replace(kv_offsets=tuple(range(0, batch * keys + 1, keys)), max_kv_length=key_capacity)
    # The kernel for one query is several times as fast, and takes pages but no offsets. So a page starts at each token.
    pages: dict[str, Any] = {}
    for name, x in (("k", inputs.k), ("v", inputs.v)):
        (_, heads, width), (token, head, _) = x.shape, x.strides
        pages[name] = x.view((batch * key_capacity, heads, key_capacity, width), (token, head, token, 1))
    table = recorder.multiples("page_table", keys, batch).view((batch, 1))
    return inputs._replace(**pages, kv_lengths=operands.repeated(recorder, "kv_lengths", keys, batch), page_table=table)
