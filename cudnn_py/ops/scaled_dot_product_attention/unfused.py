"""The route from separate matmuls and a softmax, for whatever the fused engines refuse."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64, DType
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.common import casting, seeding
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.attention import Attention, Gradients, Randomness
from cudnn_py.ops.common.attention_tiles import Visibility
from cudnn_py.ops.scaled_dot_product_attention import common
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8,
    AttentionGrads,
    AttentionInputs,
    AttentionSaved,
    Extents,
    Settings,
    has_offsets,
    on_host,
)
from cudnn_py.ops.scaled_dot_product_attention.dropout_mask import DrawnMask


class _Side(NamedTuple):
    """Where some sequences' queries, or their keys, are: `tokens` is (start, count) if that side is ragged."""

    entries: tuple[int, int]
    tokens: tuple[int, int] | None

    def of(self, region: Region | None) -> Any:
        """As (batch, heads, steps, size)."""
        if region is None or self.tokens is None:
            return region and region.narrow(0, *self.entries)
        return region.narrow(0, *self.tokens).permute((1, 0, 2)).unsqueeze(0)


@dataclass(frozen=True)
class Unfused(Route):
    """A ragged batch is taken one sequence at a time."""

    settings: Settings
    dtype: DType = FLOAT64
    """What it computes in. With float32, the products round to TF32."""
    name = "unfused"
    is_last_resort = is_slow = True

    def _pieces(self, recorder: Recorder, inputs: AttentionInputs) -> Iterator[tuple[Attention, _Side, _Side]]:
        if inputs.q.dtype.name in FP8:
            raise NotSupportedError(f"q is {inputs.q.dtype}, which only the fused engines take")
        for name in ("q_offsets", "kv_offsets", "page_table"):
            if isinstance(getattr(inputs, name), Region):
                raise NotSupportedError(f"{name} is a device array, but without fusion it is needed on the host")
        math, batch = Arithmetic(recorder, self.dtype), Extents.of(inputs).batch
        if not recorder.allow_copy:  # this refuses a whole array that needs a copy. A tile of one may get it
            for x in filter(None, (inputs.q, inputs.k, inputs.v, inputs.bias and inputs.bias.without_repeats())):
                math.load(x)
            math.recorder = recorder = copy.copy(recorder)
            recorder.allow_copy = True
        dropout = self._generator(recorder, inputs)
        terms = [term.with_rank(4).without_repeats() for term in (inputs.bias, inputs.mask) if term]
        slopes = inputs.alibi_slopes and inputs.alibi_slopes.along_axis_1(4)
        k, v = (_unpaged(recorder, x, inputs.page_table) if inputs.page_table else x for x in (inputs.k, inputs.v))
        ragged = has_offsets(inputs)
        spans = [
            offsets and [(a, b - a) for a, b in pairwise(offsets)] for offsets in (inputs.q_offsets, inputs.kv_offsets)
        ]
        for entries in [(i, 1) for i in range(batch)] if ragged else [(0, batch)]:
            queries, keys = (_Side(entries, span[entries[0]] if span else None) for span in spans)
            given = queries.of(inputs.q), keys.of(k), keys.of(v)
            if not all(region.size for region in given):
                continue
            with recorder.scope():
                options, (steps, count, _) = self.settings, (operator.index(x.shape[2]) for x in given)
                q_lengths, kv_lengths = (_lengths(recorder, x, entries) for x in (inputs.q_lengths, inputs.kv_lengths))
                seen = Visibility(steps, count, q_lengths, kv_lengths, options.causal, options.window)
                more = options.softcap, dropout, slopes
                yield Attention(math, given[0], given[1], given[2], options.scale, seen, terms, *more), queries, keys

    def _generator(self, recorder: Recorder, inputs: AttentionInputs) -> Randomness | None:
        if not self.settings.dropout:
            return None
        if isinstance(inputs.seed, Region):
            batch, heads, _, steps, keys = Extents.of(inputs)
            sequences = 1 if has_offsets(inputs) else batch
            return DrawnMask(recorder, self.settings.dropout, inputs.seed, sequences * heads * steps * keys)
        return seeding.seeded_dropout(recorder, self.settings.dropout, inputs.seed)

    def forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        common.attend_to_nothing(recorder, output, saved)
        if common.has_no_scores(inputs):
            return
        for attention, queries, _ in self._pieces(recorder, inputs):
            attention.forward(queries.of(output), saved and queries.of(common.as_column(saved.lse)))

    def backward(
        self,
        recorder: Recorder,
        inputs: AttentionInputs,
        dy: Region,
        y: Region | None,
        saved: AttentionSaved,
        grads: AttentionGrads,
    ) -> None:
        y, dbias = common.required_y(inputs, y), grads.bias and grads.bias.with_rank(4)
        staging.clear(recorder, *grads)
        if common.has_no_scores(inputs):
            return
        for attention, queries, keys in self._pieces(recorder, inputs):
            targets = Gradients(queries.of(grads.q), keys.of(grads.k), keys.of(grads.v), dbias)
            attention.backward(queries.of(dy), queries.of(y), queries.of(common.as_column(saved.lse)), targets)


def _lengths(recorder: Recorder, lengths: Any, entries: tuple[int, int]) -> Region | None:
    math, (start, count) = Arithmetic(recorder), entries
    if lengths is None or on_host(lengths):
        return lengths and math.constant(lengths[start : start + count], (count, 1, 1, 1))
    return math.load(casting.to_float(recorder, lengths.narrow(0, start, count))).view((count, 1, 1, 1))


def _unpaged(recorder: Recorder, pages: Region, table: tuple[tuple[int, ...], ...]) -> Region:
    """Each sequence's pages side by side. A page of -1 is left unwritten, as padding may be."""
    _, heads, size, width = pages.shape
    whole = recorder.scratch(packed((len(table), heads, len(table[0]) * size, width), pages.dtype))
    for entry, row in enumerate(table):
        for place, page in enumerate(row):
            if page >= 0:
                target = whole.narrow(0, entry, 1).narrow(2, place * size, size)
                copying.copy(recorder, pages.narrow(0, page, 1), target)
    return whole
