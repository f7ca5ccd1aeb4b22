"""Turning lengths, masks and the decoding step into what `cudnnMultiHeadAttn*` understands.

cuDNN takes one range of keys for each step, shared by the whole batch. Bottom-right alignment gives each
sequence a diagonal of its own, so its queries are shifted along the time axis until the diagonals coincide.
"""

from __future__ import annotations

from typing import NamedTuple

from cudnn_py.descriptors.seq_data import check_lengths
from cudnn_py.ops.multi_head_attention.arguments import Extents, MultiHeadAttentionInputs, Settings


class Side(NamedTuple):
    """Where the queries, or the keys, of each sequence go in the array that cuDNN gets."""

    steps: int
    lengths: tuple[int, ...]
    shifts: tuple[int, ...]
    beams: int

    @property
    def is_padded(self) -> bool:
        return any(length < self.steps for length in self.lengths)

    def part(self, start: int, count: int) -> Side:
        """For some entries of the batch."""
        chosen = slice(start * self.beams, (start + count) * self.beams)
        return self._replace(lengths=self.lengths[chosen], shifts=self.shifts[chosen])


class Schedule(NamedTuple):
    queries: Side
    keys: Side
    ranges: list[tuple[int, int]]


def may_shift(settings: Settings, inputs: MultiHeadAttentionInputs) -> bool:
    return settings.causal == "bottom_right" and (inputs.q_lengths is not None or inputs.kv_lengths is not None)


def schedule(settings: Settings, extents: Extents, inputs: MultiHeadAttentionInputs, least_steps: int = 0) -> Schedule:
    """With a decoding step, this is the schedule for that one step of the queries."""
    batch, beams, kv_beams, steps, keys = extents
    q_lengths = _lengths("q_lengths", inputs.q_lengths, batch, beams, steps)
    kv_lengths = _lengths("kv_lengths", inputs.kv_lengths, batch, kv_beams, keys)
    sharing = beams // kv_beams
    diagonals = [
        kv_lengths[i // sharing] - length if settings.causal == "bottom_right" else 0
        for i, length in enumerate(q_lengths)
    ]
    given, step = inputs.ranges, inputs.step
    if step is not None:
        steps, given = 1, given and given[step : step + 1]
        q_lengths = tuple(int(length > step) for length in q_lengths)
        diagonals = [diagonal + step for diagonal in diagonals]

    sequences = list(zip(diagonals, q_lengths, strict=True))
    lowest = min((diagonal for diagonal, length in sequences if length), default=0)
    shifts = tuple(diagonal - lowest if length else 0 for diagonal, length in sequences)
    steps = max(steps, least_steps, max(shift + length for shift, length in zip(shifts, q_lengths, strict=True)))
    allowed = [*(given or ()), *[(0, keys)] * steps]  # the steps that were added are padding
    ranges = [_keys_at(settings, lowest + row, keys, allowed[row]) for row in range(steps)]
    if step is not None:  # later keys may not have been written yet, so they count as padding
        kv_lengths = tuple(
            min(length, max(ranges[shift][1] for shift in shifts[i * sharing : (i + 1) * sharing]))
            for i, length in enumerate(kv_lengths)
        )
    no_shifts = (0,) * len(kv_lengths)
    return Schedule(Side(steps, q_lengths, shifts, beams), Side(max(keys, 1), kv_lengths, no_shifts, kv_beams), ranges)


def _lengths(name: str, given: object, batch: int, beams: int, steps: int) -> tuple[int, ...]:
    return (steps,) * (batch * beams) if given is None else check_lengths(name, given, batch, beams, steps)


def _keys_at(settings: Settings, position: int, keys: int, given: tuple[int, int]) -> tuple[int, int]:
    left, right = settings.window or (None, None)
    right = 0 if settings.causal else right
    start = max(given[0], 0 if left is None else position - left)
    stop = max(min(given[1], keys, keys if right is None else position + right + 1), 0)
    return min(start, stop), stop
