"""Loads the cuBLASLt and NVRTC that a cuDNN build needs.

cuDNN opens them by name on first use. It aborts without cuBLASLt, and without NVRTC it quietly loses
its runtime-compiled engines. A JIT-only cuDNN never opens cuBLASLt.
"""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from cudnn_py.errors import LibraryError
from cudnn_py.loader import cures, names, process, search
from cudnn_py.loader.release import Release, check_machine, opened
from cudnn_py.loader.wheel import wheels_in


def load_cuda_libraries(release: Release, cuda_major: int) -> None:
    blas = _Package("cublas", cuda_major, release)
    compiler = _Package("cuda-nvrtc", cuda_major, release)
    cublaslt = None if release.jit_only else blas.find(names.cublaslt(cuda_major))
    nvrtc = compiler.find(names.nvrtc(cuda_major))

    # NVRTC opens its builtins by name as well, and in some wheels it does not look beside itself.
    major, minor = ctypes.c_int(), ctypes.c_int()
    compiler.load(names.nvrtc(cuda_major), nvrtc).nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    builtins = names.nvrtc_builtins((major.value, minor.value))
    compiler.load(builtins, _beside(nvrtc, builtins) or compiler.find(builtins))

    # cuBLAS works only with the cuBLASLt of its own release. If we bring in one, bring in both, or a
    # framework imported later could pair ours with another.
    if cublaslt and process.loaded_path(names.cublaslt(cuda_major)) is None:
        blas.load(names.cublaslt(cuda_major), cublaslt)
        if cublas := _beside(cublaslt, names.cublas(cuda_major)):
            blas.load(cublas.name, cublas)


@dataclass(frozen=True)
class _Package:
    """A part of CUDA, as `release` needs it. A library that is already loaded always wins."""

    component: str
    cuda_major: int
    release: Release

    def find(self, name: str) -> Path:
        folder = self.release.folder
        if path := process.loaded_path(name) or search.cuda_library(name, self.cuda_major, folder):
            return path
        command = cures.install_cuda(cures.conda_prefix_for(folder), self.cuda_major, self.component)
        cure = f"Add its folder to {names.LINKER_VARIABLE}, or install it: {command}"
        if len(wheels_in(folder)) > 1:
            cure = cures.reinstall(folder)
        raise LibraryError(
            f"{self.release} is built for CUDA {self.cuda_major} and needs {name}, which was not found.\n  {cure}"
        )

    def load(self, name: str, path: Path) -> ctypes.CDLL:
        cure = f"Reinstall it: {cures.reinstall_cuda(path.parent, self.cuda_major, self.component)}"
        if process.loaded_path(name):
            return process.open_library(Path(name), cure)
        with opened(path, cure) as file:
            if file.soname != names.soname(name):
                raise LibraryError(f"{path} should be {name}, but is {file.soname}.\n  {cure}")
            check_machine(path, file.machine, cure)
        return process.open_library(path, cure)


def _beside(path: Path, name: str) -> Path | None:
    return path.with_name(name) if os.path.isfile(path.with_name(name)) else None
