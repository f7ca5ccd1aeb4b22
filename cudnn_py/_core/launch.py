"""`Launch`: a program, and all else that is settled for one layout of a call's arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from cudnn_py._core import stream_order
from cudnn_py._core.addresses import AddressRules
from cudnn_py._core.arguments import Arguments, chosen_stream
from cudnn_py._core.program import Program, picker
from cudnn_py.arrays.registry import Allocator
from cudnn_py.arrays.spec import byte_range
from cudnn_py.arrays.view import View
from cudnn_py.errors import BadParamError
from cudnn_py.runtime.handle import Calls, Handle
from cudnn_py.runtime.thread_state import SMALL_WORKSPACE_BYTES, ThreadState, state_of, thread_states

_RESOLVED_CALLS = 256  # the layers of a model share a launch, and each meets the same addresses at every step

_Extent = tuple[int, Callable[[Any], int], int]
"""An array's position, the function that counts the bytes behind it, and how many it needs."""

# A CUDA graph points into a program's host values and kernels, and nothing tells us when the graph is gone.
captured_programs: set[Program] = set()


class Tally(Protocol):
    """Counts the dynamic calls on one shape."""

    is_exact: bool

    def add_call(self, is_capturing: bool) -> bool:
        """Count a call, and tell whether it should have exact kernels instead."""


class Dynamic(NamedTuple):
    """What a dynamic call offers for later ones. The tallies are None if those stay dynamic however often they come."""

    group: Hashable
    """Equal for the calls that may share kernels."""
    record: Callable[[dict[str, View], Collection[str]], tuple[Program, dict[str, View], tuple[Any, ...]]]
    """Checks and records the call again on other views, given the names of the allocated ones. It returns the program,
    the views with those results' new specs, and the sizes that `tally_for` takes."""
    tally: Tally | None
    tally_for: Callable[[tuple[Hashable, ...]], Tally] | None


class Launch:
    """Launches a program on any arrays that are laid out like those of `arguments`, which it does not keep.

    It knows each array by its position in `arguments.arrays`: the given ones, then the results that were allocated,
    then the workspace if that was. `slots` names the program's arrays in its own order, and `written` those that it
    changes. `package` builds what the caller gets from named arrays, and `allocate` makes the results.
    """

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        slots: Sequence[str],
        written: Collection[str],
        package: Callable[[Mapping[str, Any]], Any],
        allocate: Allocator | None,
    ) -> None:
        library, views, allocated = arguments.library, arguments.views, arguments.allocated
        positions = {name: position for position, name in enumerate(arguments.arrays)}
        self.program, self.library, self.device = program, library, arguments.device
        self.package = _packager(package({name: positions[name] for name in views}))
        self.addresses = tuple([views[name].pointer if name in views else 0 for name in positions])
        """Those that passed the full checks."""
        self.is_reusable = all(views[name].kind is library for name in allocated)
        """Whether it can allocate for later calls, which takes arrays of the first input's own library."""
        results = [name for name in allocated if name != "workspace"]
        self.order = stream_order.choose(library, views, positions, results)
        self.sizes: Sequence[int] = ()
        """The values for the program's blanks of sizes."""
        self.dynamic: Dynamic | None = None
        self.tally: Tally | None = None

        self._views = {positions[name]: view._replace(owner=None) for name, view in views.items()}
        self._given = len(positions) - len(allocated)
        self._results = [positions[name] for name in results]
        self._written_given = [positions[name] for name in written if positions[name] < self._given]
        self._slots, self._workspace = [positions[name] for name in slots], positions.get("workspace")
        self._allocate, self._address = allocate, library.address
        self._allocate_workspace = None
        if "workspace" in allocated:
            self._allocate_workspace = library.allocator([views["workspace"].spec], self.device)
        self._fits_small_workspace = program.workspace_size <= SMALL_WORKSPACE_BYTES
        self._marks = self.marks(self._written_given)
        self._written_extents = self._extents(self._written_given)
        self._resolved: dict[tuple[int, ...], Calls] = {}

    def call(self, arrays: list[Any], addresses: list[int], seed: int, stream: object, handle: Handle | None) -> Any:
        """Allocate what the two lists lack, launch, and return the results.

        Returns None if these addresses need the full checks, or this shape exact kernels. Nothing is launched then.
        """
        # A storage that was freed and allocated again may have its old address and less memory.
        for position, bytes_available, needed in self._written_extents:
            if bytes_available(arrays[position]) < needed:
                return None
        device = self.device
        chosen = None if stream is None and handle is None else chosen_stream(stream, handle)
        on = self.library.current_stream(device) if chosen is None else chosen
        state = thread_states.by_device.get(device) or state_of(device)
        is_capturing = state.is_capturing(on) if on else False
        if self.tally and self.tally.add_call(is_capturing):
            return None
        if len(arrays) == self._given:
            if self._allocate:
                arrays += (results := self._allocate(on))
                addresses += map(self._address, results)
            if self._allocate_workspace:
                # A captured graph may be replayed on any stream, so it cannot have this one's small workspace.
                if self._fits_small_workspace and not is_capturing and (address := state.small_workspace(on)):
                    arrays.append(None)
                else:
                    arrays += self._allocate_workspace(on)
                    address = self._address(arrays[-1])
                addresses.append(address)

        frame = (state.pointer if handle is None else self.pointer_of(handle), on, seed, *addresses)
        calls, is_new = self._resolved.get(frame), False
        if calls is None:
            if not self._allows(tuple(addresses), arrays):
                return None
            calls, is_new = self._remember(frame), True
        for mark_written, pick in self._marks:
            mark_written(pick(arrays))
        if self.order is None and not is_capturing:
            state.run_calls(on, calls, handle, is_new)
        else:
            arrays = self.submit(state, calls, arrays, on, chosen is not None, is_capturing, handle, is_new)
        return self.package(arrays)

    def submit(
        self,
        state: ThreadState,
        calls: Calls,
        arrays: list[Any],
        stream: int,
        is_chosen: bool,
        is_capturing: bool,
        handle: Handle | None,
        is_new: bool,
    ) -> list[Any]:
        """Make the calls in this launch's order of streams. Returns the arrays that hold the results."""
        if is_capturing:
            captured_programs.add(self.program)
            if self.sizes:  # these calls have host values of their own
                self.program.keep.append(calls)
        run_calls = partial(state.run_calls, stream, calls, handle, is_new)
        if self.order is not None:
            return self.order.launch(run_calls, arrays, stream, is_chosen, is_capturing)
        run_calls()
        return arrays

    def resolve(self, handle: int, stream: int, seed: int, *addresses: int) -> Calls:
        """Fill in the program's blanks. The addresses are in the order of the arrays' positions."""
        workspace = 0 if self._workspace is None else addresses[self._workspace]
        frame = [handle, stream, seed, workspace, *[addresses[slot] for slot in self._slots]]
        return self.program.resolve(frame, self.sizes)

    def pointer_of(self, handle: Handle) -> int:
        if handle.device != self.device:
            raise BadParamError(f"handle is on GPU {handle.device}, but the arrays are on GPU {self.device}")
        return handle.ptr

    def marks(self, positions: Sequence[int]) -> list[tuple[Callable[[Sequence[Any]], None], Callable[[Any], Any]]]:
        """Pair the `mark_written` of each library that has one with a function that picks its arrays."""
        found: dict[Callable[[Sequence[Any]], None], list[int]] = {}
        for position in positions:
            if (kind := self._views[position].kind) and kind.mark_written:
                found.setdefault(kind.mark_written, []).append(position)
        return [(mark_written, picker(its_own)) for mark_written, its_own in found.items()]

    def _allows(self, addresses: tuple[int, ...], arrays: Sequence[Any]) -> bool:
        if addresses == self.addresses:
            return True
        for position, bytes_available, needed in self._given_extents:
            if bytes_available(arrays[position]) < needed:
                return False
        return self._rules.allow(addresses)

    def _remember(self, frame: tuple[int, ...]) -> Calls:
        calls = self.resolve(*frame)
        if len(self._resolved) >= max(_RESOLVED_CALLS // max(len(calls), 1), 2):
            self._resolved.clear()
        self._resolved[frame] = calls
        return calls

    def _extents(self, positions: Iterable[int]) -> list[_Extent]:
        views = [(position, self._views[position]) for position in positions if position < self._given]
        return [
            (position, view.kind.bytes_available, byte_range(view.spec)[1])
            for position, view in views
            if view.kind and view.kind.bytes_available and view.spec.size
        ]

    def _rules_for(self, views: Mapping[int, View]) -> AddressRules:
        given = [position for position in views if position < self._given]
        return AddressRules(views, given, self._written_given)

    # These two wait until they are needed, since a launch for a shape that never recurs has no use for them.

    @cached_property
    def _rules(self) -> AddressRules:
        return self._rules_for(self._views)

    @cached_property
    def _given_extents(self) -> list[_Extent]:
        return self._extents(self._views)


def _packager(template: Any) -> Callable[[list[Any]], Any]:
    """From nested tuples of positions and None, make a function that builds the same tuples of a list's items."""
    if not isinstance(template, tuple):
        return itemgetter(template)
    kind, new = type(template), tuple.__new__
    if template and all(type(item) is int for item in template):
        pick = picker(template)
        return lambda arrays: new(kind, pick(arrays))
    parts = [None if item is None else _packager(item) for item in template]
    return lambda arrays: new(kind, [part and part(arrays) for part in parts])
