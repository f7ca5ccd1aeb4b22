"""Fused attention on dynamic sizes: each is rounded up, and the engines get the real one as a length."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, Literal

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py._core.rounding import capacity, round_down
from cudnn_py.arrays.dtypes import INT32
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.ops.scaled_dot_product_attention import common, limits, operands
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    AttentionInputs,
    Extents,
    Settings,
    has_offsets,
    memory_order,
    on_host,
    shape_of,
)

FEWEST_STEPS = 128
FEWEST_CACHED_KEYS = 4096
"""For keys that stay where they are, so that rounding them up takes no memory."""

_FEWEST_IF_CHEAP, _CHEAP_ELEMENTS = 1024, 2**23
_FEWEST_DECODED = 16  # sequences, each with one query and its keys in pages

_Side = Literal["q", "kv"]


def applies(recorder: Recorder) -> bool:
    return not recorder.dynamic.isdisjoint(("batch", "steps", "keys"))


def _share_lengths(inputs: AttentionInputs) -> bool:
    """Whether all sequences are as long as the arrays, on both sides."""
    _, _, _, steps, keys = Extents.of(inputs)
    return all(value is None for value in (*common.extents(inputs), inputs.page_table)) and bool(steps == keys)


class Padding(ExitStack):
    """Copies of a call's dense arrays, rounded up. Ragged and paged ones stay where they are.

    `inputs` and `settings` state the same attention on those. Leaving the context copies the results back.
    """

    def __init__(self, recorder: Recorder, settings: Settings, inputs: AttentionInputs, backward: bool) -> None:
        super().__init__()
        self._recorder, self.settings = recorder, limits.simplified(settings, inputs)
        batch, heads, _, steps, keys = Extents.of(inputs)
        is_paged, dynamic = inputs.page_table is not None, recorder.dynamic
        self._batch = self._rounded_batch = batch
        if "batch" in dynamic:
            self._rounded_batch = capacity(batch, _FEWEST_DECODED if is_paged and steps == 1 else 1)

        # Short sequences share one kernel, unless their padding would take much memory.
        least = FEWEST_STEPS
        if not (inputs.bias or inputs.mask or settings.deterministic):
            cheap = round_down(_CHEAP_ELEMENTS // (self._rounded_batch * heads * inputs.q.shape[-1]))
            least = min(max(cheap, least), _FEWEST_IF_CHEAP)
        self._steps = {
            "q": capacity(steps, least) if "steps" in dynamic and steps > 1 else steps,
            "kv": capacity(keys, least) if "keys" in dynamic else keys,
        }
        changes = {"q": "batch" in dynamic or "steps" in dynamic, "kv": "batch" in dynamic or "keys" in dynamic}
        self._is_copied = {side: changes[side] and getattr(inputs, f"{side}_offsets") is None for side in changes}
        new: dict[str, Any] = {}
        if is_paged:
            self._is_copied["kv"] = False
            new["page_table"] = self._page_table(inputs)
            self._steps["kv"] = shape_of(new["page_table"])[1] * inputs.k.shape[2]

        # The added sequences are empty. The kernels for one query run that query in any case, so there it gets a key.
        decodes = steps == 1 and not backward and not has_offsets(inputs)
        self.needs_clearing = limits.may_skip(settings, inputs) or limits.leaves_steps_out(settings, inputs)
        """Whether the results must be cleared first, although their padding is cut off."""
        for side, total in (("q", steps), ("kv", keys)):
            lengths, offsets = getattr(inputs, f"{side}_lengths"), getattr(inputs, f"{side}_offsets")
            if offsets is not None:
                new[f"{side}_offsets"] = self._offsets(f"{side}_offsets", offsets)
                if not on_host(offsets) and getattr(inputs, f"max_{side}_length") is None:
                    new[f"max_{side}_length"] = self._steps[side]
            elif side == "kv" and "q_lengths" in new and changes[side] and _share_lengths(inputs):
                new["kv_lengths"] = new["q_lengths"]
            elif lengths is not None or (changes[side] and not (side == "q" and decodes)):
                new[f"{side}_lengths"] = self._lengths(f"{side}_lengths", lengths, total, spare=int(decodes))
        new |= {"q": self.read("q", inputs.q), "k": self.read("kv", inputs.k), "v": self.read("kv", inputs.v)}
        terms = common.score_terms(recorder, inputs, (inputs.bias or inputs.q).dtype)
        for name, term in zip((name for name in ("bias", "mask") if getattr(inputs, name)), terms, strict=True):
            new[name] = staging.padded(recorder, term, self._scores_spec(term))
        self.inputs = inputs._replace(**new)

    def read(self, side: _Side, region: Region, zeros: bool = False) -> Region:
        """Pad an array of that side. Its padding may hold anything, unless it is to have `zeros`."""
        if not self._is_copied[side]:
            return region
        return staging.padded(self._recorder, region, self._spec(side, region), zeros)

    def write(self, side: _Side, region: Region | None) -> Any:
        """Give a padded place for a result of that side."""
        if region is None or not self._is_copied[side]:
            return region
        return self.enter_context(staging.cropped(self._recorder, region, self._spec(side, region)))

    def write_scores(self, region: Region | None) -> Region | None:
        """Give a padded place for a result that broadcasts to the scores."""
        if region is None:
            return None
        region = region.with_rank(4)
        return self.enter_context(staging.cropped(self._recorder, region, self._scores_spec(region)))

    def _spec(self, side: _Side, region: Region) -> TensorSpec:
        shape = (self._rounded_batch, region.shape[1], self._steps[side], *region.shape[3:])
        return packed(shape, region.dtype, memory_order(region.spec) if len(shape) == 4 else None)

    def _scores_spec(self, region: Region) -> TensorSpec:
        rounded = self._rounded_batch, region.shape[1], self._steps["q"], self._steps["kv"]
        return packed([full if size > 1 else 1 for size, full in zip(region.shape, rounded, strict=True)], region.dtype)

    def _lengths(self, name: str, given: Any, total: int, spare: int) -> Region:
        recorder, batch, rounded = self._recorder, self._batch, self._rounded_batch
        if on_host(given):
            return operands.indices(recorder, name, given + (spare,) * (rounded - len(given)))
        if rounded == batch:
            return given or operands.repeated(recorder, name, total, rounded)
        lengths = operands.repeated(recorder, name, spare, rounded)
        if given is None:
            recorder.driver("cuMemsetD32Async", lengths, total, batch)
        else:
            copying.copy(recorder, given, lengths.narrow(0, 0, batch))
        return lengths

    def _offsets(self, name: str, given: Any) -> Any:
        if not (extra := self._rounded_batch - self._batch):
            return given
        if on_host(given):
            return given + given[-1:] * extra
        spec = packed((self._rounded_batch + 1,), INT32)
        offsets = staging.padded(self._recorder, given, spec, zeros=False)
        last = offsets.narrow(0, self._batch, 1).broadcast((extra,))
        copying.copy(self._recorder, last, offsets.narrow(0, self._batch + 1, extra))
        return offsets

    def _page_table(self, inputs: AttentionInputs) -> Any:
        """The added entries name page 0, of which the added sequences alone read a key."""
        table, (_, width) = inputs.page_table, shape_of(inputs.page_table)
        rounded = width
        if "keys" in self._recorder.dynamic:
            rounded = capacity(width, round_down(FEWEST_CACHED_KEYS // inputs.k.shape[2]))
        if on_host(table):
            rows = [row + (0,) * (rounded - width) for row in table]
            return (*rows, *[(0,) * rounded] * (self._rounded_batch - self._batch))
        shape = self._rounded_batch, rounded
        return table if shape == table.shape else staging.padded(self._recorder, table, packed(shape, INT32))
