"""DLPack, through cuda.core."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from cudnn_py.arrays.spec import TensorSpec, byte_range
from cudnn_py.errors import BadParamError
from cudnn_py.runtime import cuda

CUDA, _CUDA_MANAGED = 2, 13

# cuda.core exports only NumPy's own types, so these go out as unsigned integers and are then relabelled.
TYPE_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
# Where each kind of capsule keeps its type code: 20 bytes into the DLTensor, after any header.
_TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 32 + 20}


def export(owner: object, pointer: int, spec: TensorSpec, max_version: tuple[int, int] | None) -> object:
    """A DLPack capsule that keeps `owner` alive."""
    from cuda.core import Buffer
    from cuda.core.utils import StridedMemoryView

    low, high = byte_range(spec)
    if low:
        raise BufferError(f"an array with negative strides {spec.strides} cannot be exported")
    code = TYPE_CODES.get(spec.dtype.name)
    dtype = spec.dtype if code is None else np.dtype(f"u{spec.dtype.itemsize}")
    buffer = Buffer.from_handle(pointer, high, owner=owner)
    view = StridedMemoryView.from_buffer(buffer, spec.shape, spec.strides, dtype=dtype)
    capsule = view.__dlpack__(max_version=max_version)
    if code is not None:
        api = ctypes.pythonapi
        name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name = name_of(capsule)
        tensor = pointer_of(("PyCapsule_GetPointer", api))(capsule, name)
        ctypes.c_uint8.from_address(tensor + _TYPE_CODE_OFFSETS[name]).value = code
    return capsule


def is_on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED)


def describe(array: Any, stream: int) -> tuple[int, TensorSpec, int, bool, object]:
    """(pointer, spec, device, writable, what keeps it alive). `stream` waits for the array's producer."""
    from cuda.core.utils import StridedMemoryView

    cuda.driver()
    try:
        with cuda.on_device(int(array.__dlpack_device__()[1])):
            if isinstance(array, StridedMemoryView):  # it has no stream, and cannot export bfloat16 or FP8
                view = array
            else:
                view = StridedMemoryView.from_dlpack(array, cuda.protocol_stream(stream))
            if view.dtype is None:
                raise BufferError("it has no dtype")
            spec = TensorSpec(view.shape, view.dtype, view.strides)
    except (BufferError, ValueError) as error:
        raise BadParamError(f"its {type(array).__name__} could not be read: {error}") from error
    return view.ptr, spec, view.device_id, not view.readonly, (array, view)
