"""An engine configuration, and what a caller may ask of one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.graph.backend import enums

Knobs: TypeAlias = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Engine:
    """Identifies one of cuDNN's engines, with values for its knobs.

    It holds only for one graph, GPU and cuDNN version.
    """

    index: int
    """cuDNN's number for the engine."""
    knobs: Knobs
    """The name and the value of each knob that is set."""
    notes: frozenset[str]
    """cuDNN's numerical and behavior notes in lower case, such as "tensor_core" or "runtime_compilation"."""
    workspace_size: int | None
    """In bytes, or None where cuDNN can only tell once the plan is built."""


class PreferredEngine(NamedTuple):
    """A configuration that was measured to be faster than the heuristics' choice. It must still pass the filters."""

    engine: int
    knobs: Knobs
    when: Literal["offered", "untuned", "always"]
    """With "offered", it goes first if the heuristics list it, and is otherwise left out. With "untuned", it need not
    be listed, and goes before the first configuration for which they chose no knobs. With "always", it goes first."""


class Filters(NamedTuple):
    """What the caller asks of an engine. Saved plans store the first four fields, in this order."""

    deterministic: bool = False
    allow_tf32: bool = False
    max_workspace: int | None = None
    exclude: tuple[str, ...] = ()
    engine: int | None = None
    knobs: Knobs | None = None
    preferred: tuple[PreferredEngine, ...] = ()
    """Best first."""
    dirty_padding: bool = False
    """Whether attention's padding may hold NaN, which must then not reach the results."""
    check: bool = False
    """Whether the kernel must pass a trial. Kernels are cached under their filters, and so is that verdict."""

    @classmethod
    def checked(
        cls,
        deterministic: object,
        allow_tf32: object,
        max_workspace: object,
        exclude: object,
        engine: object = None,
        check: object = False,
    ) -> Filters:
        """Check the arguments of a public method, and make filters of them."""
        index = engine.index if isinstance(engine, Engine) else engine
        return cls(
            _checks.flag("deterministic", deterministic),
            _checks.flag("allow_tf32", allow_tf32),
            None if max_workspace is None else _checks.integer("max_workspace", max_workspace, 0, 2**63 - 1),
            tuple(map(_note, _checks.sequence("exclude", exclude))),
            None if index is None else _checks.integer("engine", index),
            engine.knobs if isinstance(engine, Engine) else None,
            check=_checks.flag("check", check),
        )


def _note(note: object) -> str:
    """Check one item of `exclude`.

    A note that is newer than the bindings is accepted under the name that `Engine` shows.
    """
    kinds: list[type[c.CEnum]] = [c.cudnnBackendNumericalNote_t, c.cudnnBackendBehaviorNote_t]
    for kind in kinds:
        if isinstance(note, str) and (found := enums.from_word(note, kind)) is not None:
            return enums.word(found)
    return _checks.choice("a note in exclude", note, [word for kind in kinds for word in enums.words(kind)])
