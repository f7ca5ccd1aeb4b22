"""Telling whether a cuDNN call failed only because an earlier kernel had broken the context.

cuDNN reports that with any status, "not supported" among them, so the driver is asked after each failure.
"""

from __future__ import annotations

from cudnn_py import _foreign
from cudnn_py.errors import CudnnError
from cudnn_py.runtime import capture, cuda


def diagnose(function: str, status: int | None = None) -> CudnnError | None:
    """The error to raise if the current context is broken. This neither waits nor disturbs a capture."""
    if not cuda.is_started():
        return None
    with capture.Relaxed():
        found = capture.default_stream_status() or int(cuda.driver().cuStreamQuery(cuda.DEFAULT_STREAM)[0])
    return cuda.broken_context(function, found, status)


def explain_failures() -> None:
    """Have every failed cuDNN call from now on ask `diagnose` first."""
    _foreign.diagnose = diagnose
