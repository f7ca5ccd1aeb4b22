"""`Program`: the C calls that a route recorded, with blanks for what only a launch knows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from cudnn_py._core.region import FIRST_ARRAY, LateArgument, Slot
from cudnn_py._core.steps import Loop, Step, unrolled
from cudnn_py._core.symbols import Size
from cudnn_py.runtime.handle import Calls

_FIRST_SLOTS = ("handle", "stream", "seed", "workspace")


class Program:
    """Checked calls, with blanks for the handle, the stream, the seed and the addresses. Its `repr` lists them."""

    def __init__(self) -> None:
        self.steps: list[Step | Loop] = []
        self.workspace_size = 0
        self.keep: list[object] = []
        """What the calls' arguments point to."""
        self.undecided = ""
        """Why only the real GPU could tell whether the calls are supported, or nothing."""
        self.names: Sequence[str] = ()
        """Those of the arrays, in the order of their slots."""
        self.bases: Sequence[int | None] = ()
        """For each blank of a size, the slot whose address it is an offset from, or None if it stands alone."""

    @cached_property
    def _unrolled(self) -> list[Step]:
        """Write out the loops. That waits for the first launch, and `steps` then has each call too."""
        steps = list(unrolled(self.steps))
        self.steps = list(steps)
        return steps

    def with_blanks_for_sizes(self) -> tuple[Program, list[Size]]:
        """Make a copy that takes each traced size as it takes an address, and list the sizes that it needs."""
        sizes: list[Size] = []
        bases: list[int | None] = []

        def slot(index: int | None, offset: Any) -> tuple[int, int]:
            if index is not None and not isinstance(offset, Size):
                return index, offset
            sizes.append(offset)
            bases.append(index)
            return FIRST_ARRAY + len(self.names) + len(sizes) - 1, 0

        def late_slot(given: Any) -> Slot | int:
            if isinstance(given, Slot):
                return Slot(*slot(given.index, given.offset))
            return Slot(*slot(None, given)) if isinstance(given, Size) else given

        copy = Program()
        copy.keep, copy.names, copy.bases = list(self.keep), self.names, bases
        for function, arguments, blanks, late, wrap in self._unrolled:
            blanks = [(position, *slot(index, offset)) for position, index, offset in blanks]
            blanks += [(i, *slot(None, value)) for i, value in enumerate(arguments) if isinstance(value, Size)]
            late = [(position, LateArgument(x.build, [*map(late_slot, x.numbers)])) for position, x in late]
            known = [None if isinstance(value, Size | Slot | LateArgument) else value for value in arguments]
            copy.steps.append(Step(function, known, blanks, late, wrap))
        return copy, sizes

    def resolve(self, frame: Sequence[int], sizes: Sequence[int] = ()) -> Calls:
        """Fill in the blanks from the frame: the handle, the stream, the seed, the workspace, then each array."""
        if sizes:
            pairs = zip(self.bases, sizes, strict=True)
            frame = [*frame, *[size if base is None else frame[base] + size for base, size in pairs]]
        return self._resolver.resolve(frame)

    @cached_property
    def _resolver(self) -> _Resolver:
        return _Resolver(self._unrolled)

    def __repr__(self) -> str:
        return "\n".join([f"<program with a workspace of {self.workspace_size:,} bytes>", *self._lines(self.steps, 1)])

    def _lines(self, steps: Sequence[Step | Loop], depth: int) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop):
                yield f"{'  ' * depth}{step.times} more times:"
                yield from self._lines(step.body, depth + 1)
                continue
            slots = [(index, offset) for _, index, offset in step.blanks]
            slots += [(slot.index, slot.offset) for _, argument in step.late for slot in argument.slots]
            name = getattr(step.function, "__name__", type(step.function).__name__)
            yield f"{'  ' * depth}{name}({', '.join(self._slot(*slot) for slot in slots)})"

    def _slot(self, index: int, offset: int) -> str:
        names = (*_FIRST_SLOTS, *self.names)
        name = names[index] if index < len(names) else f"array {index - FIRST_ARRAY}"
        return f"{name}{offset:+}" if offset else name


class _Resolver:
    """Fills in the steps' blanks. New addresses and new sizes wait for this, so it leaves Python little to do.

    Every argument has a place in one list, which starts with the blanks, each once.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        blanks: dict[tuple[int, int, Callable[[int], object]], int] = {}
        for step in steps:
            for _, index, offset in step.blanks:
                blanks.setdefault((index, offset, step.wrap), len(blanks))
            for slot in (slot for _, argument in step.late for slot in argument.slots):
                blanks.setdefault((slot.index, slot.offset, int), len(blanks))
        self._blanks = list(blanks)
        self._known: list[object] = []
        self._late: list[tuple[int, Callable[..., object], Callable[[Any], Any]]] = []
        self._calls = []

        def known(value: object) -> int:
            self._known.append(value)
            return len(blanks) + len(self._known) - 1

        for step in steps:
            places = {position: blanks[index, offset, step.wrap] for position, index, offset in step.blanks}
            for position, argument in step.late:
                numbers = [
                    blanks[x.index, x.offset, int] if isinstance(x, Slot) else known(x) for x in argument.numbers
                ]
                places[position] = known(None)
                self._late.append((places[position], argument.build, picker(numbers)))
            arguments = [places[i] if i in places else known(value) for i, value in enumerate(step.arguments)]
            self._calls.append((step.function, picker(arguments)))

    def resolve(self, frame: Sequence[int]) -> Calls:
        values = [wrap(frame[index] + offset) for index, offset, wrap in self._blanks]
        values += self._known
        for place, build, pick in self._late:
            values[place] = build(*pick(values))
        return [(function, pick(values)) for function, pick in self._calls]


def picker(positions: Sequence[int]) -> Callable[[Any], Any]:
    """Make a function that gives the items at these positions of a list, as a sequence."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
