"""The array types that we can read and allocate."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from cudnn_py import _checks
from cudnn_py.arrays.device_array import DeviceArray, describe_own
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.runtime import cuda

HOST = -1
"""The device that `describe` reports for an array that is not on a GPU."""
NOWHERE = -2
"""The device of a tracer's stand-in for an array, which has no data."""

Reader: TypeAlias = Callable[[Sequence[Any], list[Any]], list[int]]
"""Gives some arrays' addresses, and adds one item to a key: a collection whose only member has a tuple for each array.

That tuple holds the shape, the strides, and then all else that `describe` would tell of it.
"""
Allocator: TypeAlias = Callable[[int], list[Any]]
"""Takes a stream, and gives new arrays for use on it."""


@dataclass(frozen=True, eq=False)
class ArrayType:
    """How to read and allocate one library's arrays. An adapter may override the methods with faster ones."""

    describe: Callable[[Any], tuple[int, TensorSpec, int]]
    allocate: Callable[[TensorSpec, int, int], Any]
    current_stream: Callable[[int], int]
    writable: bool = True

    mark_written: ClassVar[staticmethod[[Sequence[Any]], None] | None] = None
    """Tells the library of arrays that are about to be written, if it keeps track of that."""
    bytes_available: ClassVar[staticmethod[[Any], int] | None] = None
    """Counts the bytes from an array's first element to the end of its memory, if that can be too short for it."""

    def address(self, array: Any) -> int:
        return self.describe(array)[0]

    def allocator(self, specs: Sequence[TensorSpec], device: int) -> Allocator:
        """Make a function that allocates an array for each spec."""
        return lambda stream: [self.allocate(spec, device, stream) for spec in specs]

    def watch(self, arrays: Sequence[Any], written: Sequence[Any]) -> Callable[[], bool] | None:
        """Make a function that tells whether the arrays keep their present memory and specs. None if they always do."""
        described = list(map(self.describe, arrays))
        return lambda: list(map(self.describe, arrays)) == described

    def register_reader(self, cls: type) -> None:
        """Let a key stand for arrays of this class."""
        readers[cls] = self._read

    def _read(self, arrays: Sequence[Any], key: list[Any]) -> list[int]:
        addresses, layouts = [], []
        for array in arrays:
            pointer, spec, device = self.describe(array)
            layouts.append((spec.shape, spec.strides, spec.dtype, device))
            addresses.append(pointer)
        key.append((tuple(layouts),))
        return addresses


class ImmovableType(ArrayType):
    """A library whose arrays keep their memory for life."""

    def watch(self, arrays: Sequence[Any], written: Sequence[Any]) -> None:
        return None


class ImmutableType(ImmovableType, ABC):
    """A library that orders work array by array, and lets nobody write to one that it has.

    `describe` gives no pointer, and `allocate` gives a `DeviceArray` for `copy_of`.
    """

    def register_reader(self, cls: type) -> None:
        """Register none: only `read` gives an address, and it needs the stream."""

    @abstractmethod
    def read(self, array: Any, stream: int) -> tuple[int, TensorSpec, int]:
        """(pointer, spec, device). `stream` waits for the array's producer."""

    @abstractmethod
    def copy_of(self, array: DeviceArray, stream: int) -> Any:
        """The library's own copy. It, and the library's later work, wait for what is now queued on `stream`."""


OWN = ImmovableType(
    describe=describe_own,
    allocate=lambda spec, device, stream: DeviceArray(spec, device=device, stream=stream),
    current_stream=lambda device: cuda.DEFAULT_STREAM,
)

_ADAPTERS = {  # by package and bare name, since the rest of a class's path changes between JAX's releases
    ("torch", "Tensor"): "torch_adapter",
    ("cupy", "ndarray"): "cupy_adapter",
    ("jax", "Array"): "jax_adapter",
    ("jax", "ShapeDtypeStruct"): "jax_adapter",
    ("jax", "Tracer"): "jax_adapter",
}
_registered: dict[type, ArrayType] = {DeviceArray: OWN}
_resolved: dict[type, ArrayType | None] = {}
readers: dict[type, Reader] = {}
"""The reader of each class that `array_type` has found a type for."""


def register_array_type(
    cls: type,
    *,
    describe: Callable[[Any], tuple[int, TensorSpec, int]],
    allocate: Callable[[TensorSpec, int, int], Any],
    current_stream: Callable[[int], int],
    writable: bool = True,
) -> None:
    """Make operations read `cls` and its subclasses directly, and return results of that type.

    `describe(array)` gives (pointer, spec, device), with a negative device for a host array.
    `allocate(spec, device, stream)` gives a new array with exactly that spec. It also supplies workspaces,
    which are dropped as soon as the work is queued, so its frees must be ordered on `stream`.
    `current_stream(device)` gives the address of the stream that the library is now using.
    With `writable=False`, such arrays are refused as `out=` and for updates in place.
    """
    _checks.instance("cls", cls, type)
    for name, hook in (("describe", describe), ("allocate", allocate), ("current_stream", current_stream)):
        if not callable(hook):
            raise TypeError(f"{name} must be callable, not {type(hook).__name__}")
    register(cls, ArrayType(describe, allocate, current_stream, _checks.flag("writable", writable)))


def register(cls: type, kind: ArrayType) -> None:
    _registered[cls] = kind
    _resolved.clear()
    readers.clear()


def array_type(cls: type) -> ArrayType | None:
    try:
        return _resolved[cls]
    except KeyError:
        pass
    for base in cls.__mro__:
        name = str(base.__module__).partition(".")[0], base.__name__.rpartition(".")[2]
        if base not in _registered and (adapter := _ADAPTERS.get(name)):
            importlib.import_module(f"cudnn_py.arrays.{adapter}")
        if base in _registered:
            _registered[base].register_reader(cls)
            return _resolved.setdefault(cls, _registered[base])
    return _resolved.setdefault(cls, None)
