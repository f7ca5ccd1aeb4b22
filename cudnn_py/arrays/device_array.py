"""`DeviceArray`: results for callers who bring no array library."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from cudnn_py import _checks
from cudnn_py.arrays import dlpack, memory
from cudnn_py.arrays.dtypes import DType, as_dtype
from cudnn_py.arrays.spec import TensorSpec, byte_range, is_dense
from cudnn_py.errors import BadParamError, OutOfMemoryError
from cudnn_py.runtime import cuda


class DeviceArray:
    """A new, uninitialized array on a GPU, from a `TensorSpec` or from the arguments of one.

    It exports DLPack and `__cuda_array_interface__`, and passes to `raw` as a pointer. Operations on
    different streams use it in the order they were called, and it is freed once they have finished.

    `device` is the GPU's index, by default the current one's, and `stream` is the stream to allocate on. Allocating
    can wait for the GPU, when it first frees dropped arrays whose addresses were known outside.
    """

    __slots__ = ("__weakref__", "_memory", "_pointer", "_spec")

    def __init__(
        self,
        shape: TensorSpec | Sequence[int],
        dtype: object = None,
        strides: Sequence[int] | None = None,
        *,
        device: int | None = None,
        stream: object = None,
    ) -> None:
        if not isinstance(shape, TensorSpec):
            shape = TensorSpec(shape, dtype, strides)
        elif dtype is not None or strides is not None:
            raise TypeError("a TensorSpec already gives the dtype and strides")
        if not all(type(extent) is int for extent in shape.shape + shape.strides):
            raise BadParamError(f"shape is {shape.shape}, but an array needs known sizes; take a plan's spec")
        low, high = byte_range(shape)
        on = cuda.DEFAULT_STREAM if stream is None else cuda.stream_pointer(stream)
        self._spec = shape
        self._memory = memory.Memory(high - low, cuda.resolve_device(device), on)
        self._pointer = self._memory.pointer - low

    @property
    def spec(self) -> TensorSpec:
        """The shape, type and strides, as a `TensorSpec`."""
        return self._spec

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self._spec.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in elements, not bytes."""
        return self._spec.strides

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._spec.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return int(self._spec.size)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, without any gaps between them."""
        return int(self._spec.nbytes)

    @property
    def device(self) -> int:
        """The index of its GPU."""
        return self._memory.device

    @property
    def ptr(self) -> int:
        """The address of the first element. Once it is known outside, freeing has to wait for the whole GPU."""
        self._memory.usage.escaped = True
        return self._pointer

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.ptr)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, with the same layout. This waits for the work that writes the array."""
        low, high = byte_range(self._spec)
        data = np.empty(high - low, np.uint8)
        with cuda.on_device(self.device):
            if self._memory.usage.escaped:
                cuda.call("cuCtxSynchronize")
            memory.before_use([self._memory], cuda.DEFAULT_STREAM)
            if data.size:
                cuda.call("cuMemcpyDtoH", data.ctypes.data, self._memory.pointer, data.size)
        if not data.size:
            return np.empty(self.shape, self.dtype)
        return np.ndarray(self.shape, self.dtype, data, -low, self._byte_strides())

    def _byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    def _hand_over(self, stream: int) -> int:
        with cuda.on_device(self.device):
            memory.before_use([self._memory], stream)
        return self.ptr

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.dtype.type.__module__ != "numpy":
            raise AttributeError(f"__cuda_array_interface__ cannot express {self.dtype}; use DLPack")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": self._byte_strides(),
            "data": (self._hand_over(cuda.DEFAULT_STREAM) if self.size else 0, False),
            "stream": cuda.protocol_stream(cuda.DEFAULT_STREAM),
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported in place; use .numpy() for a copy on the host")
        pointer = self.ptr if stream == -1 else self._hand_over(cuda.stream_pointer(stream or 0))
        with cuda.on_device(self.device):
            return dlpack.export(self, pointer, self._spec, max_version)

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("a DeviceArray is on the GPU; call .numpy() to copy it to the host")

    def __reduce__(self) -> tuple[Any, ...]:
        return upload, (self.numpy(), None, self.device)

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype.name!r}, strides={self.strides}, device={self.device})"


def memory_of(array: DeviceArray) -> memory.Memory:
    return array._memory  # noqa: SLF001


def address_of(array: DeviceArray) -> int:
    """Like `array.ptr`, for work that notes its streams in the array's `Memory`."""
    return array._pointer  # noqa: SLF001


def describe_own(array: DeviceArray) -> tuple[int, TensorSpec, int]:
    return array._pointer, array._spec, array._memory.device  # noqa: SLF001


def _on_host(array: Any, dtype: object) -> NDArray[Any]:
    if type(array).__module__.startswith("torch"):  # NumPy can read neither its parameters nor its bfloat16
        dtype = array.dtype if dtype is None else dtype
        array = array.detach().double() if array.is_floating_point() else array
    if isinstance(array, range):
        _checks.require_few("array", array)
    try:
        values = np.asarray(array)
        as_dtype(values.dtype)
    except ValueError:
        raise BadParamError(f"array is {_checks.brief(array)}, but must be an array of numbers") from None
    with np.errstate(invalid="ignore"):
        converted = values if dtype is None else values.astype(as_dtype(dtype), copy=False)
    if converted is not values and converted.dtype.kind in "iu" and not np.array_equal(converted, values):
        raise BadParamError(f"array has values that {converted.dtype} cannot hold")
    return converted


def upload(array: object, dtype: object = None, device: int | None = None) -> DeviceArray:
    """Copy a host array to the GPU, keeping its order of axes in memory."""
    try:
        host = values = _on_host(array, dtype)
        if any(stride % host.itemsize for stride in host.strides) or not is_dense(host_spec(host)):
            host = np.empty_like(values, order="K")
    except MemoryError as error:
        raise OutOfMemoryError(f"the host has no room for a copy of array: {error}") from None
    result = DeviceArray(host_spec(host), device=device)
    if host is not values:  # only now, since a broadcast array may be too large for the GPU
        host[...] = values
    if host.size:
        with cuda.on_device(result.device):
            cuda.call("cuMemcpyHtoD", address_of(result), host.ctypes.data, host.nbytes)
            # A copy from pageable memory may still be under way, and other libraries' streams don't wait.
            cuda.call("cuStreamSynchronize", cuda.DEFAULT_STREAM)
    return result


def host_spec(array: NDArray[Any]) -> TensorSpec:
    strides = [stride // array.itemsize for stride in array.strides]
    return TensorSpec(array.shape, array.dtype, strides if array.size else None)
