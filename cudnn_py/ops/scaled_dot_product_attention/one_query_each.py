"""Decoding through `q_offsets`. The kernel for one query is several times as fast, but takes no ragged arrays."""

from __future__ import annotations

from typing import Any

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.scaled_dot_product_attention import common
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    AttentionInputs,
    AttentionSaved,
    Settings,
    lengths_between,
    on_host,
)
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused

_COPY = Fused(Settings(1.0, False, None, None, 0.0, False, False), None)
_SIZE = 16


def applies(inputs: AttentionInputs) -> bool:
    """Whether some offsets could gain. That kernel takes no FP8, and no ragged keys either."""
    return inputs.q_offsets is not None and inputs.kv_offsets is None and inputs.q.dtype.itemsize == 2


class OneQueryEach(common.Wrapper):
    """Where no sequence has a second query, gives `dense` one query for each. Other calls go to `route`.

    That is decided for each call, since one plan serves all host values.
    """

    def __init__(self, route: Route, dense: Route) -> None:
        super().__init__(route)
        self._dense = dense

    def forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        offsets, is_worth_it = (
            inputs.q_offsets,
            recorder.compute_capability[0] <= 9 and not common.has_no_scores(inputs),
        )
        if on_host(offsets):
            is_worth_it = is_worth_it and max(lengths_between(offsets)) == 1
        else:  # nothing can move the lse by offsets on the device
            is_worth_it = is_worth_it and inputs.max_q_length == 1 and not saved and recorder.allow_copy
        method = self._by_copies if on_host(offsets) else self._by_attention
        dense = inputs._replace(q_offsets=None, max_q_length=None)
        if not (is_worth_it and recorder.attempt(lambda: method(recorder, dense, offsets, output, saved))):
            self._route.forward(recorder, inputs, output, saved)

    def _by_copies(
        self, recorder: Recorder, inputs: AttentionInputs, offsets: Any, y: Region, saved: AttentionSaved | None
    ) -> None:
        batch, lengths = len(offsets) - 1, lengths_between(offsets)
        runs = [(first, offsets[first], count) for first, count, length in copying.runs(lengths) if length]
        if offsets[-1] - offsets[0] < y.shape[0]:
            common.attend_to_nothing(recorder, y, saved, inputs.sinks)

        def by_sequence(x: Region, is_result: bool) -> Region:
            if runs[0][2] == batch:
                return x.narrow(0, offsets[0], batch).unsqueeze(2)
            rows = staging.stand_in(recorder, x, packed((batch, *x.shape[1:]), x.dtype), "some sequences have no query")
            if not is_result:
                copying.zero(recorder, rows)
            for first, token, count in runs:
                own, tokens = rows.narrow(0, first, count), x.narrow(0, token, count)
                if is_result:
                    pending.append((own, tokens))
                else:
                    copying.copy(recorder, tokens, own)
            return rows.unsqueeze(2)

        pending: list[tuple[Region, Region]] = []
        inputs = inputs._replace(q=by_sequence(inputs.q, False))
        lse = saved and AttentionSaved(by_sequence(saved.lse, True))
        self._dense.forward(recorder, inputs, by_sequence(y, True), lse)
        for own, tokens in pending:
            copying.copy(recorder, own, tokens)

    def _by_attention(self, recorder: Recorder, inputs: AttentionInputs, offsets: Any, y: Region, saved: Any) -> None:
        """Only attention reads offsets on the device. On a single key, its output is a copy of that key's value."""
        batch, (tokens, heads, _) = offsets.shape[0] - 1, y.shape
        by_sequence, by_token = (
            staging.filled(recorder, packed(shape, y.dtype), 0)
            for shape in ((batch, heads, 1, _SIZE), (tokens, heads, _SIZE))
        )
        q, found = (recorder.scratch(packed((batch, heads, 1, x.shape[2]), y.dtype)) for x in (inputs.q, y))
        gather = AttentionInputs(by_sequence, by_token, inputs.q, kv_offsets=offsets, max_kv_length=1)
        _COPY.forward(recorder, gather, q, None)
        self._dense.forward(recorder, inputs._replace(q=q), found, None)
        with recorder.exactly("keys"):
            scatter = AttentionInputs(by_token, by_sequence, found, q_offsets=offsets, max_q_length=1)
            _COPY.forward(recorder, scatter, y, None)
