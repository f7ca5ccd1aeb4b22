"""One query's masks as lengths, so that every step of a decoding loop runs the same graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.ops.multi_head_attention.arguments import Extents, MultiHeadAttentionInputs, Settings
from cudnn_py.ops.multi_head_attention.lengths import Lengths, as_integers
from cudnn_py.ops.multi_head_attention.schedule import schedule
from cudnn_py.ops.unfused.arithmetic import Arithmetic
from cudnn_py.plans import copying, staging
from cudnn_py.plans.recorder import Recorder
from cudnn_py.plans.region import Region

_LEAST_CAPACITY = 64


def capacity(keys: int) -> int:
    """The keys that the graphs are built for, which changes seldom while the arrays grow."""
    return max(1 << (keys - 1).bit_length(), _LEAST_CAPACITY)


def skips_keys(settings: Settings, inputs: MultiHeadAttentionInputs) -> bool:
    """Whether a query's keys may start after the first."""
    return inputs.ranges is not None or (settings.window is not None and settings.window[0] is not None)


def spans(settings: Settings, extents: Extents, inputs: MultiHeadAttentionInputs) -> list[tuple[int, int]]:
    """The start and the count of the keys that each beam sees at `inputs.step`, from host lengths."""
    queries, keys, ranges = schedule(settings, extents, inputs)
    found = []
    for entry, shift in enumerate(queries.shifts):
        start, stop = ranges[shift]
        found.append((start, max(min(stop, keys.lengths[entry * keys.beams // queries.beams]) - start, 0)))
    return found


def gather(recorder: Recorder, x: Region, seen: Sequence[tuple[int, int]]) -> Region:
    """(entries, heads, keys, size) with each entry's span moved to the front, and zeros after it."""
    moved = staging.filled(recorder, x.spec, 0)
    for first, entries, (start, count) in copying.runs(seen):
        source, target = (region.narrow(0, first, entries) for region in (x, moved))
        copying.copy(recorder, source.narrow(2, start, count), target.narrow(2, 0, count))
    return moved


def counts(recorder: Recorder, settings: Settings, extents: Extents, queries: Lengths, keys: Lengths, step: int) -> Any:
    """How many keys each beam sees at that step, where none are skipped and some lengths are on the device."""
    right = 0 if settings.causal else settings.window and settings.window[1]
    if right is None:
        return keys.integers(extents.beams)
    math, lengths = Arithmetic(recorder, FLOAT32), keys.floats(extents.beams)
    stop: Region | int = min(step + right + 1, extents.keys)
    if settings.causal == "bottom_right":
        diagonal = math.combine("add", lengths, queries.floats(extents.beams), (1, -1))
        stop = math.combine("max", math.combine("add", diagonal, step + 1), 0)
    return as_integers(recorder, math.combine("min", lengths, stop))
