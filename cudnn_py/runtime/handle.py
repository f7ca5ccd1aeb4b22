"""cuDNN handles, and launching work on them."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self

from cudnn_py import _checks, _foreign, loader, raw
from cudnn_py.runtime import context_errors, cuda
from cudnn_py.runtime.owner import Owner, Resource
from cudnn_py.runtime.support import check_support

Calls = Sequence[tuple[Callable[..., int | None], Sequence[Any]]]
"""Functions with their arguments. Each returns None, or a status of cuDNN or of the driver."""

# cuDNN forbids using a handle from two threads at once, however many objects wrap it.
_locks: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
_locks_guard = threading.Lock()
_launch_locks: dict[int, threading.RLock] = {}

context_errors.explain_failures()


def launch_lock(device: int) -> threading.RLock:
    """Launches on a device take turns: cuDNN does not promise that threads may share a plan or a descriptor."""
    return _launch_locks.get(device) or _launch_locks.setdefault(device, threading.RLock())


class Handle(Owner):
    """A cuDNN context on one device (by default the current one), with the stream that it launches on.

    Operations need none: each thread has a handle of its own for each device.
    """

    _shown = ("device",)
    device: int
    _lock: threading.RLock

    def __init__(self, *, stream: object = None, device: int | None = None) -> None:
        pointer = cuda.DEFAULT_STREAM if stream is None else cuda.stream_pointer(stream)
        device = _supported_device(device)
        with cuda.on_device(device):
            self._create("cudnnCreate", "cudnnDestroy", parents=stream)
            raw.cudnnSetStream(self, pointer)
        self._adopt(device)

    @classmethod
    def borrow(cls, pointer: int, *, device: int | None = None) -> Self:
        """Wrap a `cudnnHandle_t` that someone else made on `device` (by default the current one).

        It is never destroyed here, and has its own stream back after each launch.
        """
        resource = Resource(_checks.integer("pointer", pointer, 4096, 2**64 - 1))
        handle = cls.__new__(cls)
        handle._set(_resource=resource)  # noqa: SLF001
        handle._adopt(_supported_device(device))  # noqa: SLF001
        return handle

    def _adopt(self, device: int) -> None:
        with _locks_guard:
            self._set(device=device, _lock=_locks.setdefault(self.ptr, threading.RLock()))

    @property
    def stream(self) -> int:
        """The address of the handle's stream; 0 is the default stream."""
        return stream_of(self)


def lock_of(handle: Handle) -> threading.RLock:
    """The lock that a thread holds while it uses the handle."""
    return handle._lock  # noqa: SLF001


def ask(handle: Handle, name: str, *arguments: object) -> None:
    """Call a function that takes the handle first and launches nothing. A described GPU's null handle skips it."""
    if handle.ptr:
        with cuda.on_device(handle.device), lock_of(handle):
            getattr(raw, name)(handle, *arguments)


def ask_size(handle: Handle, name: str, *arguments: object) -> int:
    """Like `ask`, for a function that writes a `size_t` last."""
    size = ctypes.c_size_t()
    ask(handle, name, *arguments, ctypes.byref(size))
    return size.value


def stream_of(handle: Handle) -> int:
    cuda.driver()  # in a forked child, the lock may be held by a thread that is not there
    with lock_of(handle):
        return cuda.stream_pointer(_get_stream(handle._as_parameter_))


def make_calls(calls: Calls, is_fresh: bool = False) -> None:
    """Make C calls until one fails, and raise its error. Every launch goes through this loop.

    `is_fresh` says that cuDNN's last message has been cleared, so that any message is the failed call's own.
    """
    for function, arguments in calls:
        if status := function(*arguments):
            name = function.__name__
            raise _foreign.failure(name, status, is_fresh) if name.startswith("cudnn") else cuda.failure(name, status)


def launch_on(handle: Handle, stream: int, calls: Calls, is_new: bool = True) -> None:
    """Make the calls on `stream` with a caller's handle, and give it its own stream back. Its device must be current.

    For calls that are new, cuDNN's last message is cleared first.
    """
    with lock_of(handle), launch_lock(handle.device):
        resource = handle._as_parameter_
        own = _get_stream(resource)
        if is_new:
            _foreign.forget_reason()
        if own != stream:
            set_stream(resource, stream)
        try:
            make_calls(calls, is_new)
        finally:
            if own != stream:
                set_stream(resource, own)


def _get_stream(handle: Resource) -> int:
    stream = ctypes.c_void_p()
    if status := _foreign.untyped("cudnnGetStream")(handle, ctypes.byref(stream)):
        raise _foreign.failure("cudnnGetStream", status)
    return stream.value or cuda.DEFAULT_STREAM


def set_stream(handle: Resource | int, stream: int) -> None:
    if status := _foreign.function("cudnnSetStream")(handle, stream):
        raise _foreign.failure("cudnnSetStream", status)


def _supported_device(device: int | None) -> int:
    library = loader.load()
    device = cuda.resolve_device(device)
    info = cuda.device_info(device)
    check_support(
        cudnn_version=library.version,
        compute_capability=info.compute_capability,
        cuda_major=library.cuda_version[0],
        driver_version=cuda.driver_version(),
        device_name=info.name,
    )
    return device
