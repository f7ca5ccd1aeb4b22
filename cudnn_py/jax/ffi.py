"""A Python function as the target of XLA's custom calls, through version 0.3 of XLA's foreign function interface.

JAX's own `buffer_callback` cannot serve: a call that `custom_partitioning` has split loses its callback.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax

_VERSION, _MAY_BE_CAPTURED, _METADATA, _UNKNOWN_ERROR = (0, 3), 1, 1, 2
_CREATE_ERROR, _GET_STREAM, _GET_DEVICE = 0, 4, 17  # places in XLA's table of functions


def _structure(**fields: Any) -> Any:
    """Each of XLA's structures starts with its size. The fields after those that we use are left out."""
    return type("Structure", (ctypes.Structure,), {"_fields_": [("size", c_size_t), *fields.items()]})


_Function = ctypes.PYFUNCTYPE(c_void_p, c_void_p)
_Version = _structure(extension=c_void_p, major=c_int, minor=c_int)
_Api = _structure(extension=c_void_p, version=_Version, internal=c_void_p, functions=_Function * (_GET_DEVICE + 1))
_Metadata = _structure(version=_Version, traits=ctypes.c_uint32)
_Extension = _structure(kind=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Buffer = _structure(extension=c_void_p, dtype=c_int, data=c_size_t)
_Buffers = _structure(extension=c_void_p, count=c_int64, kinds=c_void_p, items=POINTER(POINTER(_Buffer)))
_Texts = _structure(extension=c_void_p, count=c_int64, kinds=c_void_p, names=c_void_p, items=POINTER(POINTER(c_size_t)))
_Frame = _structure(
    extension=POINTER(_Extension),
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Texts,
)
_Question = _structure(extension=c_void_p, context=c_void_p, answer=c_size_t)
_Error = _structure(extension=c_void_p, message=c_char_p, code=c_int)

_handlers: list[Any] = []  # XLA holds their addresses

Target = Callable[[bytes, list[int], Callable[[], tuple[int, int]]], None]
"""Takes the call's one attribute, the addresses of its operands and results, and a way to get (device, stream)."""


def register(name: str, platform: str, target: Target) -> None:
    """XLA may capture what the target queues on its stream, and then replay that without calling it."""

    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        if frame.extension and frame.extension[0].kind == _METADATA:
            metadata = frame.extension[0].metadata[0]
            metadata.version, metadata.traits = _Version(ctypes.sizeof(_Version), None, *_VERSION), _MAY_BE_CAPTURED
            return None
        functions = frame.api[0].functions

        def ask(place: int) -> int:
            question = _Question(ctypes.sizeof(_Question), None, frame.context)
            if functions[place](ctypes.byref(question)):
                raise RuntimeError("XLA does not tell this call's device and stream")
            return int(question.answer)

        try:
            parts, text = (frame.operands, frame.results), frame.attributes.items[0]
            addresses = [buffer[0].data for part in parts for buffer in part.items[: part.count]]
            target(ctypes.string_at(text[0], text[1]), addresses, lambda: (ask(_GET_DEVICE), ask(_GET_STREAM)))
        except BaseException as error:  # ctypes would print it, and report success
            failure = _Error(ctypes.sizeof(_Error), None, f"{type(error).__name__}: {error}".encode(), _UNKNOWN_ERROR)
            return int(functions[_CREATE_ERROR](ctypes.byref(failure)))
        return None

    _handlers.append(ctypes.CFUNCTYPE(c_void_p, c_void_p)(handle))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_handlers[-1]), platform)
