"""Keeping a dynamic launch for other sizes, so that a new size needs no planning and no recording.

After a dynamic call has passed the full checks, they run once more with a `Size` in place of each number that has
differed between such calls. That gives a program with blanks for sizes, and the conditions under which it is right.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from cudnn_py._core.addresses import AddressRules
from cudnn_py._core.arguments import Arguments
from cudnn_py._core.cache import Cache
from cudnn_py._core.launch import Dynamic, Launch, Tally
from cudnn_py._core.program import Program
from cudnn_py._core.symbols import Trace, UntraceableError
from cudnn_py.arrays.dtypes import BYTE
from cudnn_py.arrays.spec import TensorSpec, byte_range, byte_spec, unchecked
from cudnn_py.arrays.view import View
from cudnn_py.runtime.thread_state import SMALL_WORKSPACE_BYTES

_MOST_TEMPLATES, _MOST_GROUPS = 256, 64
_FIRST_TRIES = 48  # each use of a template earns one more, so that programs which never fit again stop costing time

_logger = logging.getLogger("cudnn_py.resizing")


class _Template(NamedTuple):
    kinds: list[Any]
    evaluate: Callable[..., Any]
    """From the arrays' shapes and strides to the varying sizes and a `ResizedLaunch`'s numbers, or to None."""
    launch: Launch
    program: Program
    tally_for: Callable[[tuple[Hashable, ...]], Tally] | None


class ResizedLaunch(Launch):
    """A launch like another, on arrays of other sizes. `layouts` and `ends` are by the arrays' positions."""

    def __init__(
        self,
        like: Launch,
        program: Program,
        sizes: Sequence[int],
        workspace_size: int,
        layouts: Sequence[tuple[tuple[int, ...], tuple[int, ...]]],
        ends: Sequence[int],
    ) -> None:
        self.__dict__ = like.__dict__.copy()
        self.program, self.sizes, self._layouts, self.addresses, self._resolved = program, sizes, layouts, (), {}
        if self._allocate:
            self._allocate = self.library.allocator([*map(self._spec, self._results)], self.device)
        if self._allocate_workspace:
            self._allocate_workspace = self.library.allocator([unchecked((workspace_size,), BYTE, (1,))], self.device)
        self._fits_small_workspace = workspace_size <= SMALL_WORKSPACE_BYTES
        if self._written_extents:
            self._written_extents = [(position, count, ends[position]) for position, count, _ in self._written_extents]
        self._given_extents = [(position, count, ends[position]) for position, count, _ in like._given_extents]  # noqa: SLF001
        if self._written_given:
            self.__dict__.pop("_rules", None)
        else:  # then they are about alignment alone
            self._rules = like._rules  # noqa: SLF001

    def _spec(self, position: int) -> TensorSpec:
        shape, strides = self._layouts[position]
        return unchecked(shape, self._views[position].spec.dtype, strides)

    @cached_property
    def _rules(self) -> AddressRules:
        resized = {
            position: view._replace(spec=self._spec(position))
            for position, view in self._views.items()
            if position < self._given
        }
        return self._rules_for({**self._views, **resized})


class Templates:
    """The programs kept for calls that differ only in their arrays' types, shapes and strides."""

    def __init__(self) -> None:
        self._templates: tuple[_Template, ...] = ()  # the last used comes first
        self._seen: Cache[tuple[Sequence[int], set[int]]] = Cache(_MOST_GROUPS)
        self._tries = _FIRST_TRIES

    def launch_for(self, kinds: list[Any], numbers: Sequence[int]) -> Launch | None:
        """Make a launch from a kept program, if one fits and this shape should be dynamic. See `keys.layouts_in`."""
        templates = self._templates
        for position, template in enumerate(templates):
            if template.kinds == kinds and (found := template.evaluate(*numbers)):
                if position:
                    self._templates = template, *templates[:position], *templates[position + 1 :]
                self._tries += 1
                tally = template.tally_for(found[0]) if template.tally_for else None
                if tally and tally.is_exact:
                    return None
                launch = ResizedLaunch(template.launch, template.program, *found[1:])
                launch.tally = tally
                return launch
        return None

    def learn(
        self, kinds: list[Any], numbers: Sequence[int], launch: Launch, dynamic: Dynamic, arguments: Arguments
    ) -> None:
        """Keep the program of a call that has just run, once it is known which of its numbers change."""
        first, changing = self._seen.put((tuple(kinds), dynamic.group), (numbers, set()))
        changing.update([position for position, number in enumerate(numbers) if number != first[position]])
        if not changing or self._tries <= 0:
            return
        self._tries -= 1
        try:
            evaluate, program = _trace(Trace(numbers, changing.copy()), kinds, launch, dynamic, arguments)
        except Exception:  # the call has succeeded, and later ones can be recorded as it was
            _logger.debug("a program could not be kept for other sizes", exc_info=True)
        else:
            template = _Template(kinds, evaluate, launch, program, dynamic.tally_for)
            self._templates = template, *self._templates[: _MOST_TEMPLATES - 1]


def _trace(
    trace: Trace, kinds: Sequence[Any], launch: Launch, dynamic: Dynamic, arguments: Arguments
) -> tuple[Callable[..., Any], Program]:
    views: dict[str, View] = {name: view._replace(owner=None) for name, view in arguments.views.items()}
    numbers = iter(trace.values)
    for name, (rank, *_) in zip(arguments.arrays, kinds, strict=False):
        shape, strides = ([next(numbers) for _ in range(rank)] for _ in range(2))
        if name in views:
            views[name] = views[name]._replace(spec=TensorSpec(shape, views[name].spec.dtype, strides))
    views.pop("workspace", None)
    program, views, varying = dynamic.record(views, arguments.allocated)
    if bool(program.workspace_size) != bool(launch.program.workspace_size):
        raise UntraceableError("the two recordings differ")
    specs = [views[name].spec if name in views else byte_spec(0) for name in arguments.arrays]
    layouts, ends = [(spec.shape, spec.strides) for spec in specs], [byte_range(spec)[1] for spec in specs]
    kept, sizes = program.with_blanks_for_sizes()
    return trace.finish((varying, sizes, program.workspace_size, layouts, ends)), kept
