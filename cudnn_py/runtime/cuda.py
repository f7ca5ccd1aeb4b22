"""The CUDA driver, through cuda-bindings: start-up, devices, contexts, streams and errors.

All work runs in each device's primary context, as it does in PyTorch, CuPy and JAX.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from cudnn_py import _checks
from cudnn_py.errors import (
    BadParamError,
    CudnnError,
    ExecutionFailedError,
    NoDeviceError,
    NotInitializedError,
    OutOfMemoryError,
)
from cudnn_py.loader.names import DRIVER

DEFAULT_STREAM = 0
_LEGACY_STREAM = 1  # how DLPack, the array interface and CUDA itself may spell the default stream
_OUT_OF_MEMORY, _NOT_INITIALIZED, _NOT_READY = 2, 3, 600
_KERNEL_FAULTS = {  # after any of these, every call on the context fails
    700: "an illegal memory access",
    702: "a time-out",
    710: "a failed assertion",
    714: "a stack error",
    715: "an illegal instruction",
    716: "a misaligned address",
    717: "an access to the wrong address space",
    718: "an invalid program counter",
    719: "a trap or another exception",
    721: "a leak of tensor memory",
}
_AFTER_FORK = "does not survive a fork; start processes with the 'spawn' method"

_started_in: int | None = None


class DeviceInfo(NamedTuple):
    name: str
    compute_capability: tuple[int, int]


@functools.cache
def driver() -> Any:
    """The `cuda.bindings.driver` module, initialized."""
    global _started_in
    if _started_in not in (None, os.getpid()):
        raise NotInitializedError(f"CUDA was started before this process was forked, and {_AFTER_FORK}")
    from cuda.bindings import driver as module

    try:
        (status,) = module.cuInit(0)
    except Exception as error:  # the type depends on the release of cuda-bindings
        detail = str(error).partition("\n")[0]
        raise NoDeviceError(f"no NVIDIA driver could be loaded ({detail})") from None
    if status == _NOT_INITIALIZED:  # another library started it in the parent
        raise NoDeviceError(
            f"the NVIDIA driver could not start ({status.name}). If this process is a fork: CUDA {_AFTER_FORK}"
        )
    if status:
        raise NoDeviceError(
            f"the NVIDIA driver found no usable GPU ({status.name}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    _started_in = os.getpid()
    return module


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=driver.cache_clear)


def is_started() -> bool:
    """Whether `driver` has succeeded in this very process."""
    return _started_in == os.getpid()


def call(name: str, *arguments: object) -> Any:
    """Call a driver function, and return its one result if it has one."""
    try:
        result = getattr(driver(), name)(*arguments)
    except RuntimeError as error:  # how cuda-bindings reports a function that the driver lacks
        from cuda.bindings import __version__ as bindings

        major, minor = driver_version()
        if major >= int(bindings.partition(".")[0]):
            raise
        raise NotInitializedError(
            f"cuda-bindings {bindings} cannot call {name}, since this driver supports only CUDA {major}.{minor}.\n"
            f'  Install the cuda-bindings for this driver: pip install --upgrade "cuda-bindings=={major}.*"'
        ) from error
    if result[0]:
        raise failure(name, result[0])
    return result[1] if len(result) > 1 else None


@functools.cache
def untyped(name: str) -> Callable[..., int]:
    """Give one of the driver's copies or fills as a bare function, which takes each number as a pointer.

    It returns the driver's status. Through cuda-bindings, converting the arguments would take as long as the call.
    """
    function = ctypes.CDLL(DRIVER)[f"{name}_v2" if name.startswith("cuMemcpy") else name]  # the first ones are 32-bit
    function.__name__ = name
    return function


def broken_context(function: str, driver_status: int, status: int | None = None) -> CudnnError | None:
    """The error for a call that met this status of the driver, if that is a kernel's fault. `status` is cuDNN's."""
    if driver_status not in _KERNEL_FAULTS:
        return None
    reason = (
        f"an earlier kernel on this CUDA context faulted with {_KERNEL_FAULTS[driver_status]} (CUDA error "
        f"{driver_status}), so nothing more can run on it, and the process must be restarted. The kernel may be any "
        "library's: to find it, run again with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer"
    )
    return ExecutionFailedError(f"{function} failed: {reason}", status=status, function=function, reason=reason)


def failure(name: str, code: int) -> CudnnError:
    """Make the error for a driver function that returned this status."""
    if error := broken_context(name, int(code)):
        return error
    status = driver().CUresult(code)
    _, text = driver().cuGetErrorString(status)
    reason = text.decode() if text else status.name
    kind = OutOfMemoryError if status == _OUT_OF_MEMORY else ExecutionFailedError
    return kind(f"{name} failed with {status.name}: {reason}", function=name, reason=reason)


def driver_version() -> tuple[int, int]:
    """The newest CUDA release that the driver supports."""
    version = call("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def resolve_device(device: int | None) -> int:
    """The ordinal given, or else the calling thread's current device."""
    if device is None:
        return int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0
    device = _checks.integer("device", device)
    if device >= (present := call("cuDeviceGetCount")):
        raise BadParamError(f"device is {device}, but this process sees {_checks.count(present, 'GPU')}")
    return device


@functools.cache
def device_info(device: int) -> DeviceInfo:
    attributes = driver().CUdevice_attribute
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return DeviceInfo(call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(), (major, minor))


@functools.cache
def total_memory(device: int) -> int:
    return int(call("cuDeviceTotalMem", device))


@functools.cache
def primary_context(device: int) -> int:
    return int(call("cuDevicePrimaryCtxRetain", device))


def enter(device: int) -> int | None:
    """Make the device current. Pass the result to `leave`."""
    wanted, previous = primary_context(device), int(call("cuCtxGetCurrent"))
    if previous == wanted:
        return None
    call("cuCtxSetCurrent", wanted)
    return previous


def leave(previous: int | None) -> None:
    if previous is not None:
        call("cuCtxSetCurrent", previous)


@contextmanager
def on_device(device: int) -> Iterator[None]:
    previous = enter(device)
    try:
        yield
    finally:
        leave(previous)


def stream_pointer(stream: Any) -> int:
    """The `cudaStream_t` of an integer, or of a stream from cuda.core, PyTorch, CuPy or Numba."""
    if type(stream) is int and (stream == DEFAULT_STREAM or 4096 <= stream < 2**64):
        return stream
    if not isinstance(stream, int):
        if hasattr(stream, "__cuda_stream__"):
            found = stream.__cuda_stream__
            stream = (found() if callable(found) else found)[1]
        elif hasattr(stream, "cuda_stream"):
            stream = stream.cuda_stream
        elif hasattr(stream, "ptr") and hasattr(stream, "synchronize"):
            stream = stream.ptr
        elif type(stream).__name__ in ("CUstream", "cudaStream_t"):
            stream = int(stream)
        else:
            raise TypeError(f"stream must be a CUDA stream or its address, not {type(stream).__name__}")
    pointer = _checks.integer("stream", stream, 0, 2**64 - 1)
    if 2 < pointer < 4096:  # 2 is the per-thread default stream
        raise BadParamError(f"stream is {pointer}, which is not the address of a CUDA stream")
    return DEFAULT_STREAM if pointer == _LEGACY_STREAM else pointer


def protocol_stream(stream: int) -> int:
    """The stream as DLPack and `__cuda_array_interface__` spell it: they forbid 0."""
    return stream or _LEGACY_STREAM


def is_capturing(stream: int) -> bool:
    return stream != DEFAULT_STREAM and bool(call("cuStreamIsCapturing", stream))


class Event:
    """The point that a stream has reached. Unlike the stream, it stays valid for as long as we hold it."""

    def __init__(self, stream: int, timed: bool = False) -> None:
        module = driver()
        self._destroy, self._getpid, self._process = module.cuEventDestroy, os.getpid, _started_in
        self._event = call("cuEventCreate", 0 if timed else module.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        call("cuEventRecord", self._event, stream)

    def make_stream_wait(self, stream: int) -> None:
        """Make later work on `stream` wait for this point. The host does not wait."""
        call("cuStreamWaitEvent", stream, self._event, 0)

    def has_passed(self) -> bool:
        return bool(driver().cuEventQuery(self._event)[0] != _NOT_READY)

    def synchronize(self) -> None:
        call("cuEventSynchronize", self._event)

    def milliseconds_since(self, start: Event) -> float:
        """Both events must be timed. This waits."""
        self.synchronize()
        return float(call("cuEventElapsedTime", start._event, self._event))

    def __del__(self) -> None:
        if hasattr(self, "_event") and self._process == self._getpid():  # at exit, `os` may be gone
            self._destroy(self._event)
