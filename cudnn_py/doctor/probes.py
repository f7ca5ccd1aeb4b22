"""Asks the native libraries about themselves. These functions run in workers."""

from __future__ import annotations

import ctypes
import re
from typing import NamedTuple

from cudnn_py import loader, raw
from cudnn_py.doctor.report import CudaLibrary, Cudnn, Driver, Gpu, Version
from cudnn_py.errors import NoDeviceError
from cudnn_py.loader import names, process
from cudnn_py.loader.library import release_of
from cudnn_py.loader.release import Release
from cudnn_py.runtime import cuda

_FULL_VERSION_CHECKS = ("cudnnOpsVersionCheck", "cudnnCnnVersionCheck", "cudnnAdvVersionCheck")


class Libraries(NamedTuple):
    cudnn: Cudnn
    release: Release
    cublas: CudaLibrary | None
    nvrtc: CudaLibrary
    nvrtc_newest_gpu: Version | None


class Machine(NamedTuple):
    driver: Driver | None = None
    gpus: tuple[Gpu, ...] = ()
    bindings_major: int | None = None  # None if cuda-bindings cannot be imported
    start_status: int | None = None  # what cuInit returned; None if there is no driver to ask
    reason: str = ""  # why there are no GPUs


def libraries() -> Libraries:
    """Load cuDNN, and have it open and check its sub-libraries as it would on first use."""
    library = loader.load()
    raw.cudnnGraphVersionCheck()
    for name in () if library.jit_only else _FULL_VERSION_CHECKS:
        getattr(raw, name)()
    major, minor = divmod(raw.cudnnGetMaxDeviceVersion() // 10, 10)
    cudnn = Cudnn(library.path, library.version, library.cuda_version, (major, minor), library.jit_only)
    cuda_major = library.cuda_version[0]
    cublas = None if library.jit_only else _cublas(names.cublaslt(cuda_major))
    return Libraries(cudnn, release_of(library), cublas, *_nvrtc(names.nvrtc(cuda_major)))


def _cublas(name: str) -> CudaLibrary:
    library, parts = ctypes.CDLL(name), [ctypes.c_int() for _ in range(3)]
    for kind, part in enumerate(parts):  # libraryPropertyType counts major, minor, patch
        library.cublasLtGetProperty(kind, ctypes.byref(part))
    return CudaLibrary(str(process.loaded_path(name)), tuple(part.value for part in parts))


def _nvrtc(name: str) -> tuple[CudaLibrary, Version | None]:
    """NVRTC, and the newest compute capability that it compiles for."""
    library, major, minor, count = ctypes.CDLL(name), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    targets = (ctypes.c_int * count.value)()
    library.nvrtcGetSupportedArchs(targets)
    newest = divmod(max(targets), 10) if count.value else None
    return CudaLibrary(str(process.loaded_path(name)), (major.value, minor.value)), newest


def machine() -> Machine:
    """The driver and its GPUs, through the calls that operations make."""
    try:
        from cuda.bindings import __version__ as bindings
        from cuda.bindings import driver as _  # noqa: F401
    except ImportError as error:
        return _without_bindings(str(error))
    major = int(bindings.partition(".")[0])
    try:
        cuda.driver()
    except NoDeviceError as error:
        return _without_bindings(str(error))._replace(bindings_major=major)
    gpus = tuple(Gpu(index, *cuda.device_info(index)) for index in range(cuda.call("cuDeviceGetCount")))
    return Machine(_driver(cuda.driver_version()), gpus, major, start_status=0)


def _without_bindings(reason: str) -> Machine:
    """Ask the driver itself: cuda-bindings raises alike for none, for the stub and for one that is too old."""
    try:
        library, number = ctypes.CDLL(names.DRIVER), ctypes.c_int()
        status = library.cuInit(0)
        known = library.cuDriverGetVersion(ctypes.byref(number)) == 0 and number.value > 0
    except (OSError, AttributeError):
        return Machine(reason=reason)
    version = (number.value // 1000, number.value % 1000 // 10) if known else None
    return Machine(_driver(version), start_status=status, reason=reason)


def _driver(cuda_version: Version | None) -> Driver:
    path = process.loaded_path(names.DRIVER)
    # On Linux, the file behind the link is named after the driver's release.
    release = re.search(r"\.so\.(\d{3,}\.[\d.]+)$", path.resolve().name) if path else None
    return Driver(str(path) if path else None, release[1] if release else None, cuda_version)
