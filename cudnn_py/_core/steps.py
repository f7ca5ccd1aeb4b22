"""The steps of a program: calls with blanks, and loops that stand for many like calls on other addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from cudnn_py._core.region import LateArgument, Slot
from cudnn_py.arrays.view import ALIGNMENT


class Step(NamedTuple):
    function: Callable[..., int | None]
    arguments: list[Any]
    blanks: list[tuple[int, int, int]]  # (position among the arguments, index in the frame, offset)
    late: list[tuple[int, LateArgument]]
    wrap: Callable[[int], object]  # from a blank's value to the argument


class Loop(NamedTuple):
    """Stands for `times` further copies of `body`. In each, every offset has moved on by its item of `shifts`."""

    body: Sequence[Step | Loop]
    shifts: Sequence[int]
    times: int


def continuation(first: Sequence[Step | Loop], second: Sequence[Step | Loop], times: int) -> Loop | None:
    """Find the loop that goes on as `second` follows `first`. They must make like calls on like alignments."""
    if list(map(_outline, first)) != list(map(_outline, second)):
        return None
    shifts = [after - before for before, after in zip(_offsets(first), _offsets(second), strict=True)]
    return None if any(shift % ALIGNMENT for shift in shifts) else Loop(second, shifts, times)


def count_calls(steps: Sequence[Step | Loop]) -> int:
    """Count the calls, as at least 1, since a described GPU's graphs leave no step."""
    return max(sum(step.times * count_calls(step.body) if isinstance(step, Loop) else 1 for step in steps), 1)


def unrolled(steps: Sequence[Step | Loop]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Step):
            yield step
            continue
        for time in range(1, step.times + 1):
            shifts = (time * shift for shift in step.shifts)
            yield from unrolled([_moved(inner, shifts) for inner in step.body])


def _outline(step: Step | Loop) -> object:
    if isinstance(step, Loop):
        return list(map(_outline, step.body)), step.shifts, step.times
    late = [[slot.index for slot in argument.slots] for _, argument in step.late]
    return step.function, [blank[:2] for blank in step.blanks], late


def _offsets(steps: Sequence[Step | Loop]) -> Iterator[int]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _offsets(step.body)
        else:
            yield from (offset for _, _, offset in step.blanks)
            yield from (slot.offset for _, argument in step.late for slot in argument.slots)


def _moved(step: Step | Loop, shifts: Iterator[int]) -> Step | Loop:
    """Add to each offset its item of `shifts`, which is in the order of `_offsets`."""
    if isinstance(step, Loop):
        return step._replace(body=[_moved(inner, shifts) for inner in step.body])
    blanks = [(position, index, offset + next(shifts)) for position, index, offset in step.blanks]

    def moved(number: Slot | int) -> Slot | int:
        return Slot(number.index, number.offset + next(shifts)) if isinstance(number, Slot) else number

    late = [(position, LateArgument(x.build, [*map(moved, x.numbers)])) for position, x in step.late]
    return Step(step.function, step.arguments, blanks, late, step.wrap)
