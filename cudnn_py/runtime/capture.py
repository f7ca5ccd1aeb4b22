"""Driver calls that nobody asked for, such as a finalizer's, made without spoiling someone's graph capture.

CUDA cannot tell whether any stream is being captured. It can let one thread off the ban that a capture puts on the
whole process, and it can tell whether the default stream is usable. Waiting for the whole GPU is never safe.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

from cudnn_py.loader.names import DRIVER
from cudnn_py.runtime import cuda

_RELAXED = 2


@functools.cache
def _exchange_mode() -> Callable[[object], int]:
    # Releases of cuda-bindings disagree on whether this one takes an argument.
    return ctypes.PyDLL(DRIVER).cuThreadExchangeStreamCaptureMode


class Relaxed:
    """Inside, this thread may free memory, and query or wait for work that is not itself being captured."""

    __slots__ = ("_mode",)

    def __enter__(self) -> None:
        self._mode = ctypes.c_int(_RELAXED)
        if cuda.is_started():
            _exchange_mode()(ctypes.byref(self._mode))

    def __exit__(self, *exception: object) -> None:
        if self._mode.value != _RELAXED:
            _exchange_mode()(ctypes.byref(self._mode))


def default_stream_status() -> int:
    """0 if the current context's default stream is usable. It is not while a stream that follows it is captured."""
    return int(cuda.driver().cuStreamIsCapturing(cuda.DEFAULT_STREAM)[0])
