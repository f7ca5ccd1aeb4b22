"""Tells apart builds of the loaded libraries, without reading their files."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

from cudnn_py.loader import names, process
from cudnn_py.loader.library import load, release_of


@functools.cache
def build_identity() -> tuple[object, ...]:
    """The versions and file sizes of cuDNN, and of the NVRTC and cuBLASLt that it makes its plans with.

    The sizes tell apart builds that state the same version. No path or date counts, so a reinstall changes nothing.
    """
    library = load()
    compiler, blas = names.nvrtc(library.cuda_version[0]), names.cublaslt(library.cuda_version[0])
    major, minor = ctypes.c_int(), ctypes.c_int()
    ctypes.CDLL(compiler).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))  # `load` has loaded it
    files, blas_version = [*release_of(library).parts.values(), process.loaded_path(compiler)], None
    if not library.jit_only:
        blas_version = ctypes.CFUNCTYPE(ctypes.c_size_t)(("cublasLtGetVersion", ctypes.CDLL(blas)))()
        files.append(process.loaded_path(blas))
    return library.version, library.cuda_version, (major.value, minor.value), blas_version, tuple(map(_size, files))


def _size(path: Path | None) -> int | None:
    try:
        return os.path.getsize(path) if path else None
    except OSError:
        return None
