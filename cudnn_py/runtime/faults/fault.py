"""One row of the table of faults, and the decorator that adds it with its reproducer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from cudnn_py import _foreign, loader
from cudnn_py.errors import NotSupportedError

Bounds: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]
Lab: TypeAlias = Any
"""What a reproducer works with. tests/faults/lab.py defines it, since this layer cannot import the ones above."""
LATER = (99, 9)
"""The upper bound of a range that has no known end."""

ON_H100 = "measured on an H100 with 9.19.0"
IN_SOURCE = "read in the kernel source that 9.19.0 compiles at run time"
IN_FRONTEND = "read in cudnn-frontend 1.35"
IN_PYTORCH = "read in PyTorch 2.14"


class Engines(NamedTuple):
    """The engines that have a fault. cuDNN numbers them anew for each kind of graph, and in some releases."""

    graph: str
    """A kind of graph, as `Structure.kind` names it."""
    marks: tuple[int | str, ...]
    """Indices, or notes such as "winograd"."""
    knobs: tuple[tuple[str, int], ...] = ()
    """If given, the fault needs one of these knobs with its value. Where cuDNN chooses the knobs, it may have one."""
    versions: Bounds | None = None
    """The releases in which the indices mean these engines."""
    jit_only: bool | None = None
    """If given, they do so only in the JIT-only library, or only in the full one. The first counts fewer engines."""

    def include(self, index: int, notes: Collection[str], knobs: Collection[tuple[str, int]]) -> bool:
        has_knob = not self.knobs or not knobs or any(knob in knobs for knob in self.knobs)
        return has_knob and any(mark == index or mark in notes for mark in self.marks)


@dataclass(frozen=True, kw_only=True)
class Fault:
    """A fault counts for every version and GPU that it is not known to spare."""

    name: str
    condition: str
    effect: str
    route: str
    """What is done about it, or what the caller can do."""
    evidence: str = "measured on an H200 with 9.19.0"
    versions: Bounds | None = None
    """The first and last that have it. (9, 14) stands for every 9.14.x."""
    spared: tuple[int, ...] | None = None
    """A version between those that does not have it."""
    capabilities: Bounds | None = None
    """The lowest and highest compute capability that have it."""
    mended: tuple[tuple[int, ...], tuple[int, int]] | None = None
    """A version from which on one compute capability does not have it. The others, with other engines, still may."""
    engines: tuple[Engines, ...] = ()
    """Where other engines are right, the ones to pass over."""
    is_in_planning: bool = False
    """Whether it shows in planning for a described GPU, so that its reproducer needs no real one."""

    def applies(self, version: Sequence[int], compute_capability: Sequence[int] | None = None) -> bool:
        is_affected = _between(version, self.versions) and tuple(version) != self.spared
        if self.mended and tuple(compute_capability or ()) == self.mended[1]:
            is_affected &= tuple(version) < self.mended[0]
        return is_affected and self.is_on(compute_capability)

    def is_on(self, compute_capability: Sequence[int] | None) -> bool:
        """Whether some release has it on such a GPU."""
        return _between(compute_capability, self.capabilities)

    def engines_for(self, graph: str, version: Sequence[int]) -> Engines | None:
        """The faulty engines for that kind of graph, or None if the fault is not pinned to some."""
        in_release = (own for own in self.engines if own.graph == graph and _between(version, own.versions))
        return next((own for own in in_release if own.jit_only in (None, loader.load().jit_only)), None)

    def refusal(self, version: Sequence[int], subject: str) -> NotSupportedError:
        return NotSupportedError(
            f"{subject} meets the fault {self.name!r} of cuDNN {_foreign.dotted(version)}. "
            f"For {self.condition}, {self.effect}.\n  {self.route}"
        )


ROWS: dict[Fault, Callable[[Lab], None]] = {}
"""Each fault with its reproducer, which provokes it once `applies` denies it, and returns only if cuDNN was right."""


def row(**fields: Any) -> Callable[[Callable[[Lab], None]], None]:
    """Add a `Fault` with these fields to the table. The function that this decorates is its reproducer."""
    return lambda reproducer: ROWS.__setitem__(Fault(**fields), reproducer)


def span(bounds: Bounds) -> str:
    """Spell a range of versions or compute capabilities."""
    first, last = bounds
    if last == LATER or first == (9,):
        return f"{_foreign.dotted(first)} and later" if last == LATER else f"up to {_foreign.dotted(last)}"
    return " to ".join(dict.fromkeys(map(_foreign.dotted, bounds)))


def _between(value: Sequence[int] | None, bounds: Bounds | None) -> bool:
    return (
        value is None or bounds is None or (bounds[0] <= tuple(value) and tuple(value[: len(bounds[1])]) <= bounds[1])
    )
