"""Loads the chosen cuDNN, once."""

from __future__ import annotations

import ctypes
import re
import sys
import threading
from dataclasses import dataclass, field

from cudnn_py.errors import LibraryError
from cudnn_py.loader import names, process
from cudnn_py.loader.choice import check_unmixed, choose_release
from cudnn_py.loader.cuda_libraries import load_cuda_libraries
from cudnn_py.loader.cures import reinstall
from cudnn_py.loader.release import Release


@dataclass(frozen=True)
class Library:
    """The cuDNN in this process."""

    path: str
    """The main library's file."""
    version: tuple[int, int, int]
    """(major, minor, patch)."""
    cuda_version: tuple[int, int]
    """The CUDA release that it was built with."""
    cdll: ctypes.CDLL
    """The main library, as `ctypes` opened it."""
    _release: Release = field(repr=False, compare=False)
    _unloaded: str = field(default="", repr=False, compare=False)

    @property
    def jit_only(self) -> bool:
        """Whether it has only the graph API and the engines that compile at run time."""
        return self._release.jit_only


# Some releases link their engines to the driver. Where it is missing or too old, making a handle says so.
_LACKS_DRIVER = re.compile(rf"{re.escape(names.DRIVER)}|undefined symbol: cu[A-Z]")

_lock = threading.Lock()
_library: Library | None = None


def load() -> Library:
    """Load cuDNN with every library that it needs, or return the one already loaded.

    Needs no GPU or driver. Raises `LibraryError`, naming the file and the cure, if the installation is
    missing, incomplete or mixed with another; a later call tries again.
    """
    global _library
    if _library is None:
        with _lock:
            if _library is None:
                _library = _load()
    return _library


def release_of(library: Library) -> Release:
    """The files that the library was loaded from."""
    return library._release  # noqa: SLF001


def why_unloaded(library: Library) -> str:
    """Which of its sub-libraries could not be loaded for the lack of a driver, if any."""
    return library._unloaded  # noqa: SLF001


def _load() -> Library:
    if sys.platform not in ("linux", "win32"):
        raise LibraryError(f"cuDNN exists only for Linux and Windows, and this is {sys.platform}.")
    release = choose_release()
    cure = reinstall(release.folder)

    # cuDNN cannot be unloaded, so where its files tell which CUDA they need, fail on that first.
    if release.cuda_major is not None:
        load_cuda_libraries(release, release.cuda_major)
    graph = process.open_library(release.parts["graph"], cure)
    cudart = _call(graph, "cudnnGetCudartVersion")
    cuda_version = (cudart // 1000, cudart % 1000 // 10)
    if release.cuda_major is None:
        load_cuda_libraries(release, cuda_version[0])
    elif release.cuda_major != cuda_version[0]:
        raise LibraryError(
            f"{release.parts['adv']} is built for CUDA {release.cuda_major}, but the {names.part('graph')} "
            f"beside it is built for CUDA {cuda_version[0]}.\n  {cure}"
        )

    # The linker answers a request by name with a library of that name that is already loaded. So
    # loading each by its path now keeps cuDNN from finding another release's later.
    unloaded = ""
    for path in release.parts.values():
        try:
            process.open_library(path, cure)
        except LibraryError as error:
            if not _LACKS_DRIVER.search(str(error)):
                raise
            unloaded = f"{path.name} links to the NVIDIA driver, which is missing or too old; install or update it"
    cdll = process.open_library(release.main, cure)

    # This first forwarded call shows which graph library the main one really picks.
    _call(cdll, "cudnnGetVersion")
    check_unmixed(release)
    return Library(str(release.main), release.version, cuda_version, cdll, release, unloaded)


def _call(library: ctypes.CDLL, name: str) -> int:
    """Call a `size_t f(void)`, leaving the library's cached function objects as they are."""
    return int(ctypes.CFUNCTYPE(ctypes.c_size_t)((name, library))())
