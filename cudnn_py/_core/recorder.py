"""`Recorder`: turning the calls that a route makes into a program."""

from __future__ import annotations

import copy
import operator
import struct
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NoReturn, TypeVar

from cudnn_py import _foreign, loader
from cudnn_py._core.cache import Cache
from cudnn_py._core.capacity import Capacity
from cudnn_py._core.program import Program
from cudnn_py._core.region import HANDLE, STREAM, WORKSPACE, LateArgument, Region, Slot
from cudnn_py._core.steps import Step, continuation, count_calls
from cudnn_py._core.symbols import Size
from cudnn_py.arrays.dtypes import INT32
from cudnn_py.arrays.spec import TensorSpec, byte_range, byte_spec
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.descriptors.launch import Constant, Launcher
from cudnn_py.errors import NotSupportedError
from cudnn_py.runtime import cuda
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Resource
from cudnn_py.runtime.thread_state import default_handle

_SCRATCH_ALIGNMENT = 256
_UPLOAD_BYTES = 65536  # up to this size, CUDA queues a copy from pageable memory without waiting
_PERIODS = (1, 2, 4, 8, 16)  # the passes after which any address is aligned as it was
_FEW_PASSES = 8
MOST_CALLS = 2**22
"""In one loop. Once bound, each takes about a kilobyte of the host's memory."""
EXACT: frozenset[str] = frozenset()
"""No dynamic sizes."""

_Result = TypeVar("_Result")


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _multiples(count: int, step: int) -> bytes:
    return struct.pack(f"{count}i", *range(0, count * step, step))


@cache
def _absent(name: str) -> Callable[..., int]:
    """Stand in for a function of the driver in a described GPU's program, since this machine may have no driver."""

    def function(*arguments: object) -> NoReturn:
        raise AssertionError(f"{name} was recorded for a described GPU")

    function.__name__ = name
    return function


class _Absent(Handle):
    """Stands for a described GPU's handle. Such programs never run, so the sizes of cuDNN's buffers are left at 0."""

    def __init__(self) -> None:
        self._set(_resource=Resource())


class Recorder(Launcher):
    """Takes a handle's place in descriptor methods, and lays out the workspace."""

    def __init__(
        self, device: Any, allow_copy: bool = True, capacity: Capacity | None = None, dynamic: frozenset[str] = EXACT
    ) -> None:
        """Start a program for `device`, an ordinal or a `DeviceDescription`. `capacity` limits the workspace."""
        if isinstance(device, int):
            self.handle, self.compute_capability = default_handle(device), cuda.device_info(device).compute_capability
        else:
            self.handle, self.compute_capability, self.described = _Absent(), device.compute_capability, device
        self.allow_copy, self.capacity = allow_copy, capacity or Capacity()
        self.dynamic = dynamic
        """The names of the sizes that no kernel should be compiled for, since they keep changing."""
        self.program = Program()
        self.asked: set[Hashable] = set()
        """The graphs that the heuristics have not refused for a described GPU."""
        self._used = 0

    @property
    def has_fixed_function(self) -> bool:
        """Whether cuDNN has calls other than those of graphs. The JIT-only library does not."""
        return not loader.load().jit_only

    def or_exactly(self, record: Callable[[Recorder], _Result]) -> _Result:
        """Call `record` on this new recorder. If it refuses dynamic sizes, start again with exact ones."""
        try:
            return record(self)
        except NotSupportedError:
            if not self.dynamic:
                raise
        self.dynamic, self.program, self._used = EXACT, Program(), 0
        self.asked.clear()
        return record(self)

    def attempt(self, record: Callable[[], None]) -> bool:
        """Call `record` in a scope. If it refuses, take back its calls and return False."""
        count, used = len(self.program.steps), self._used
        try:
            record()
        except NotSupportedError:
            del self.program.steps[count:]
            return False
        finally:
            self._used = used
        return True

    @contextmanager
    def exactly(self, *names: str) -> Iterator[None]:
        """Let kernels be compiled for these sizes, or for all, whatever is dynamic otherwise."""
        dynamic, self.dynamic = self.dynamic, self.dynamic.difference(names or self.dynamic)
        try:
            yield
        finally:
            self.dynamic = dynamic

    def describe(self, name: str, buffer: Any, write: bool) -> tuple[object, TensorSpec, int]:
        return buffer, buffer.spec, buffer.alignment

    def constant(self, name: str, constant: Constant) -> Region:
        values = constant.values
        region = self.scratch(TensorSpec((values.size,), values.dtype), name)
        if values.itemsize == 4 and (values == values.flat[0]).all():
            self.driver("cuMemsetD32Async", region, int(values.view("uint32").flat[0]), values.size)
            return region
        self.program.keep.append(values)
        for start in range(0, values.nbytes, _UPLOAD_BYTES):
            target, size = (
                Slot(region.index, region.offset + start),
                min(_UPLOAD_BYTES, values.nbytes - start),
            )
            self.driver("cuMemcpyHtoDAsync", target, values.ctypes.data + start, size)
        return region

    def multiples(self, name: str, step: int, count: int) -> Region:
        """Upload the first `count` multiples of `step`, from 0, as int32."""
        region = self.scratch(TensorSpec((count,), INT32), name)
        build = partial(_multiples, count := operator.index(count))
        values = LateArgument(build, [step]) if isinstance(step, Size) else build(step)
        self.driver("cuMemcpyHtoDAsync", region, values, count * INT32.itemsize)
        return region

    def call(self, function: str, *arguments: object, in_place: tuple[str, str] | None = None) -> None:
        self.cudnn(function, HANDLE, *arguments)

    def cudnn(self, function: str, *arguments: object) -> None:
        """Record a call of cuDNN. A `Slot` may stand for a pointer or for a 64-bit integer."""
        converted = _foreign.convert(function, arguments)
        self.program.keep.append(converted)
        self.step(_foreign.untyped(function), *_foreign.prepare(function, converted), wrap=_foreign.as_pointer)

    def driver(self, function: str, *arguments: Any) -> None:
        """Record one of the CUDA driver's copies or fills. The stream is added as its last argument."""
        prepared = [
            value if isinstance(value, _foreign.Deferred | Size | bytes) else _foreign.as_pointer(operator.index(value))
            for value in arguments
        ]
        self.step((_absent if self.described else cuda.untyped)(function), *prepared, STREAM, wrap=_foreign.as_pointer)

    def step(
        self, function: Callable[..., int | None], *arguments: object, wrap: Callable[[int], object] = int
    ) -> None:
        blanks = [(i, slot.index, slot.offset) for i, slot in enumerate(arguments) if isinstance(slot, Slot)]
        late = [(i, argument) for i, argument in enumerate(arguments) if isinstance(argument, LateArgument)]
        self.program.steps.append(Step(function, list(arguments), blanks, late, wrap))

    def undecided(self, reason: str) -> None:
        """Note that only the real GPU could tell whether a step is supported."""
        self.program.undecided = reason

    def scratch(self, spec: TensorSpec | int, name: str = "scratch") -> Region:
        """Take part of the workspace, for an array or for a number of bytes, until the current scope ends."""
        spec = byte_spec(spec) if isinstance(spec, int) else spec
        offset, size = round_up(self._used, _SCRATCH_ALIGNMENT), byte_range(spec)[1]
        if size:
            self._grow(offset + size)
            self._used = offset + size
        return Region(WORKSPACE.index, offset, name=name, spec=spec, slot_alignment=ALIGNMENT)

    def _grow(self, workspace_size: int) -> None:
        if workspace_size > self.program.workspace_size:
            self.capacity.require(workspace_size)
            self.program.workspace_size = workspace_size

    def passes(self, count: int) -> Iterator[int]:
        """Count the passes of a loop that records a tile in each. Most passes of a long loop are left out, and their
        calls are worked out from those of earlier passes.

        So all but the first and the last pass must record the same calls, on addresses that move evenly with the
        number, and must have no other effect. Passes that keep scratch are never left out.
        """
        steps, marks, number, count = self.program.steps, [], 0, operator.index(count)
        while number < count:
            yield number
            number += 1
            marks.append((len(steps), self._used))
            if count > _FEW_PASSES and number % 2 and (period := number // 2) in _PERIODS:
                (start, used), (middle, _), (_, now_used) = marks[::period]
                is_recording = middle > start or self.described is not None
                loop = continuation(steps[start:middle], steps[middle:], (count - 1 - number) // period)
                if loop and loop.times > 0 and is_recording and used == now_used:
                    if (calls := count_calls([loop])) > MOST_CALLS:
                        raise NotSupportedError(
                            f"these sizes need over {calls:,} launches, but the limit is {MOST_CALLS:,}; split the work"
                        )
                    steps.append(loop)
                    yield from range(number + loop.times * period, count)
                    return

    def reuse(self, parts: Cache[Any], key: Hashable, record: Callable[[Recorder], None]) -> None:
        """Record, or take the calls from the last time that this key met the same state of the workspace.

        As in a `scope`, the scratch that `record` takes is free again afterwards.
        """
        key = key, self.described or self.handle.device, self.allow_copy, self.dynamic, self._used
        if (part := parts.find(key)) is None:
            inner = copy.copy(self)
            inner.program, inner.asked = Program(), set()
            record(inner)
            part = parts.put(key, inner.program)
        program = self.program
        self._grow(part.workspace_size)
        program.steps += part.steps
        program.keep.append(part)
        program.undecided = program.undecided or part.undecided

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Free, on leaving, the scratch that was taken inside."""
        used = self._used
        yield
        self._used = used
