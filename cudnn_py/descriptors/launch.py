"""How a descriptor's method checks its buffers and makes its call.

A method is written once, against `Launcher`. Given a handle, it launches at once. Given a plan's
recorder, the same checks run while planning, and the call is kept for later.
"""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from cudnn_py import _checks, _foreign
from cudnn_py.arrays import memory
from cudnn_py.arrays.device_array import DeviceArray, memory_of, upload
from cudnn_py.arrays.dtypes import BYTE, FLOAT64, DType
from cudnn_py.arrays.registry import OWN
from cudnn_py.arrays.spec import TensorSpec, byte_range, is_dense, moving_axes, same_layout
from cudnn_py.arrays.view import ALIGNMENT, View, require_device, require_writable, view_of
from cudnn_py.errors import BadParamError
from cudnn_py.runtime import cuda
from cudnn_py.runtime.handle import Handle, launch_on
from cudnn_py.runtime.owner import Owner, require_open


class Constant:
    """Host values that a call needs on the device."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values
        self._copies: dict[int, DeviceArray] = {}

    def on(self, device: int) -> DeviceArray:
        if device not in self._copies:
            self._copies.setdefault(device, upload(self.values, device=device))
        return self._copies[device]


def factor(value: float, dtype: DType) -> ctypes.Array[Any]:
    """An `alpha` or `beta` for data of this type. In the wrong C type, cuDNN reads it as another number."""
    if dtype == FLOAT64:
        return (ctypes.c_double * 1)(value)
    return (ctypes.c_float * 1)(_checks.any_real("a scaling factor", value, 32))


class Launcher(ABC):
    handle: Handle
    """For asking cuDNN about sizes."""
    described: Any = None
    """A GPU's description, when the question is only whether that GPU could run the calls."""

    @abstractmethod
    def describe(self, name: str, buffer: Any, write: bool) -> tuple[object, TensorSpec, int]:
        """The buffer's C argument, spec and alignment."""

    @abstractmethod
    def constant(self, name: str, constant: Constant) -> object:
        """The C argument for a device copy of the constant."""

    @abstractmethod
    def call(self, function: str, *arguments: object, in_place: tuple[str, str] | None = None) -> None:
        """Call a C function whose first argument is the handle."""

    def tensor(
        self, name: str, buffer: Any, wanted: TensorSpec, *, write: bool = False, alignment: int = ALIGNMENT
    ) -> object:
        """The C argument for a buffer that cuDNN will take to be `wanted`."""
        argument, spec = self._aligned(name, buffer, write, alignment)
        flat = spec.ndim == 1 and is_dense(spec)
        if spec.dtype != wanted.dtype and not (flat and spec.dtype == BYTE):
            raise BadParamError(f"{name} is {spec.dtype}, but its descriptor is {wanted.dtype}")
        if flat:
            _require_size(name, spec.nbytes, byte_range(wanted)[1])
        elif spec.shape == wanted.shape:
            if not same_layout(spec, wanted):
                raise BadParamError(f"{name} has strides {spec.strides}, but its descriptor has {wanted.strides}")
        elif sorted(moving_axes(spec)) != sorted(moving_axes(wanted)):
            raise BadParamError(f"{name} has shape {spec.shape}, but its descriptor has {wanted.shape}")
        return argument

    def optional(self, name: str, buffer: Any, wanted: TensorSpec, *, write: bool = False) -> object:
        return None if buffer is None else self.tensor(name, buffer, wanted, write=write)

    def opaque(self, name: str, buffer: Any, size: int, *, write: bool = True, dtype: DType | None = None) -> object:
        """The C argument for a buffer of any shape. None serves where that is 0."""
        if buffer is None:
            if size:
                raise BadParamError(f"{name} is missing, but cuDNN needs {size:,} bytes there")
            return None
        argument, spec = self._aligned(name, buffer, write, ALIGNMENT)
        if dtype is not None and spec.dtype not in (dtype, BYTE):
            raise BadParamError(f"{name} is {spec.dtype}, but its descriptor is {dtype}")
        require_bytes(name, spec, size)
        return argument

    def _aligned(self, name: str, buffer: Any, write: bool, needed: int) -> tuple[object, TensorSpec]:
        argument, spec, alignment = self.describe(name, buffer, write)
        require_alignment(name, alignment, needed)
        return argument, spec


def require_alignment(name: str, alignment: int, needed: int = ALIGNMENT) -> None:
    if alignment < needed:
        raise BadParamError(f"{name} is aligned to {alignment} bytes, but cuDNN needs {needed}")


def require_bytes(name: str, spec: TensorSpec, size: int) -> None:
    if not is_dense(spec):
        raise BadParamError(f"{name} has strides {spec.strides}, but must be one block without gaps")
    _require_size(name, spec.nbytes, size)


def _require_size(name: str, present: int, needed: int) -> None:
    if present < needed:
        raise BadParamError(f"{name} has {present:,} bytes, but cuDNN needs {needed:,}")


class _Immediate(Launcher):
    def __init__(self, handle: Handle, stream: object) -> None:
        self.handle = require_open("handle", handle, Handle)
        self._stream = handle.stream if stream is None else cuda.stream_pointer(stream)
        self._views: dict[str, View] = {}
        self._written: list[str] = []

    def describe(self, name: str, buffer: Any, write: bool) -> tuple[object, TensorSpec, int]:
        view = self._views[name] = view_of(name, buffer, self._stream)
        if write:
            self._written.append(name)
        return view.pointer, view.spec, view.alignment

    def constant(self, name: str, constant: Constant) -> object:
        return self.describe(name, constant.on(self.handle.device), False)[0]

    def call(self, function: str, *arguments: object, in_place: tuple[str, str] | None = None) -> None:
        require_device(self._views, self.handle.device, "handle")
        written = dict.fromkeys(self._written, "pass a writable array")
        require_writable(self._views, written, [in_place] if in_place else [])
        converted = _foreign.convert(function, (self.handle, *arguments))
        for view in map(self._views.__getitem__, written):
            if view.kind and view.kind.mark_written:
                view.kind.mark_written([view.owner])
        own_memory = [memory_of(view.owner) for view in self._views.values() if view.kind is OWN]
        with cuda.on_device(self.handle.device), memory.in_use(own_memory, self._stream):
            launch_on(self.handle, self._stream, [(_foreign.function(function), converted)])


@contextmanager
def launching(owner: Any, method: str, handle: Handle | Launcher, stream: object = None) -> Iterator[Launcher]:
    """The launcher for one call of a method of the descriptor `owner`."""
    with _checks.within(f"{type(owner).__name__}.{method}"):
        require_open("self", owner, Owner)
        yield handle if isinstance(handle, Launcher) else _Immediate(handle, stream)
