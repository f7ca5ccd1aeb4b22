"""Which cuDNN runs on which GPU and driver, from NVIDIA's support matrices.

Only what is known to fail is refused. In particular, builds for CUDA 12 and later run on GPUs newer
than themselves: the driver compiles their kernels from PTX.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

from cudnn_py import _checks
from cudnn_py.errors import BadParamError, UnsupportedDeviceError

_Version = tuple[int, ...]


class _Build(NamedTuple):
    """What cuDNN 9 needs when built for one major version of CUDA."""

    linux_driver: str  # the first for that CUDA
    windows_driver: str
    oldest_gpu: _Version
    newest_gpu_major: int | None = None  # None where it is forward compatible


_BUILDS = {
    11: _Build("450.80.02", "452.39", (5, 0), newest_gpu_major=9),
    12: _Build("525.60.13", "527.41", (5, 0)),
    13: _Build("580.65.06", "580", (7, 5)),
}
# The oldest CUDA that a cure may name: cuda-python, which we depend on, needs as much.
_FALLBACK_CUDA = 12


class _Drop(NamedTuple):
    """A release that left older GPUs behind."""

    release: _Version
    oldest_gpu: _Version
    previous: str | None  # the last cuDNN 9 before it


_DROPS = (
    _Drop((9, 0), (5, 0), previous=None),
    _Drop((9, 11), (7, 5), previous="9.10.2"),
)


def check_support(
    *,
    cudnn_version: Sequence[int],
    compute_capability: Sequence[int],
    cuda_major: int,
    driver_version: Sequence[int] | None = None,
    device_name: str | None = None,
) -> None:
    """Raise `UnsupportedDeviceError`, with the cure, if this cuDNN cannot run on this GPU and driver.

    `cudnn_version` is (major, minor, patch) and `compute_capability` is (major, minor). `cuda_major` is
    the CUDA that cuDNN was built for. `driver_version` is the (major, minor) CUDA version that the driver
    supports, as `nvidia-smi` shows it; without it the driver is not checked. `device_name` is only for
    the message. Neither cuDNN nor a GPU is needed:

    >>> check_support(cudnn_version=(9, 10, 2), compute_capability=(6, 1), cuda_major=12)
    """
    version = _version("cudnn_version", cudnn_version, "major", "minor", "patch")
    gpu = _version("compute_capability", compute_capability, "major", "minor")
    cuda = _checks.integer("cuda_major", cuda_major)
    driver = None if driver_version is None else _version("driver_version", driver_version, "major", "minor")
    if device_name is not None and not isinstance(device_name, str):
        raise TypeError(f"device_name must be a string or None, not {_checks.brief(device_name)}")
    if version[0] != 9:
        raise BadParamError(f"cudnn_version is {_dotted(version)}, but cudnn_py supports only cuDNN 9")
    if cuda < min(_BUILDS):
        raise BadParamError(f"cuda_major is {cuda}, but cuDNN 9 is built for CUDA {min(_BUILDS)} and later")

    _check_gpu(version, cuda, gpu, device_name or "GPU")
    if driver is not None:
        _check_driver(version, cuda, driver)


def _check_gpu(version: _Version, cuda: int, gpu: _Version, device: str) -> None:
    build = _BUILDS[min(cuda, max(_BUILDS))]
    cudnn = f"cuDNN {_dotted(version)}"
    has = f"this {device} has {_dotted(gpu)}"

    oldest = max(drop.oldest_gpu for drop in _DROPS if version >= drop.release)
    if build.oldest_gpu > oldest:
        cudnn, oldest = f"{cudnn} for CUDA {cuda}", build.oldest_gpu
    if gpu < oldest:
        drop = next(drop for drop in _DROPS if gpu < drop.oldest_gpu)
        cure = "No cuDNN 9 runs on it."
        if drop.previous is not None:
            command = _switch(cuda, "<" + _dotted(drop.release))
            cure = f"cuDNN {drop.previous} is the last that runs on it: {command}"
        raise UnsupportedDeviceError(f"{cudnn} needs compute capability {_dotted(oldest)}, and {has}.\n  {cure}")
    if build.newest_gpu_major is not None and gpu[0] > build.newest_gpu_major:
        raise UnsupportedDeviceError(
            f"{cudnn} for CUDA {cuda} runs up to compute capability {build.newest_gpu_major}.x, and {has}.\n"
            f"  A build for CUDA {_FALLBACK_CUDA} runs on it: {_switch(cuda)}"
        )


def _check_driver(version: _Version, cuda: int, driver: _Version) -> None:
    # Any driver of the same major version will do, whichever minor version cuDNN was built with.
    if driver[0] >= cuda:
        return
    cure = update_driver(cuda)
    if driver[0] >= _FALLBACK_CUDA:
        cure += f", or use a build for CUDA {driver[0]}: {_switch(cuda, to=driver[0])}"
    else:
        cure += "."
    raise UnsupportedDeviceError(
        f"cuDNN {_dotted(version)} for CUDA {cuda} needs a driver for CUDA {cuda}.0, and this driver "
        f"supports {_dotted(driver)}.\n  {cure}"
    )


def update_driver(cuda: int = _FALLBACK_CUDA) -> str:
    """The advice for a driver that is too old for this CUDA, without a full stop."""
    if (build := _BUILDS.get(cuda)) is None:
        return "Update the NVIDIA driver"
    first = build.windows_driver if sys.platform == "win32" else build.linux_driver
    return f"Update the NVIDIA driver to {first} or later"


class Fit(NamedTuple):
    """The cuDNN builds that suit a machine."""

    cuda_major: int
    before: _Version | None  # the first release that no longer does


def best_fit(gpus: Sequence[_Version], driver: _Version | None, installed_cuda: int | None = None) -> Fit | None:
    """The builds that run on the most of these GPUs, or None if there are none for the GPUs or the driver.

    The CUDA that is installed is kept if it serves, since a framework may depend on it.
    """
    usable = [gpu for gpu in gpus if gpu >= _DROPS[0].oldest_gpu]
    newest = min(driver[0], max(_BUILDS)) if driver else max(installed_cuda or 0, _FALLBACK_CUDA)
    oldest_gpu = min(usable, default=_DROPS[-1].oldest_gpu)
    cudas = [
        cuda for cuda, build in _BUILDS.items() if _FALLBACK_CUDA <= cuda <= newest and oldest_gpu >= build.oldest_gpu
    ]
    if not cudas or (gpus and not usable):
        return None
    cuda = installed_cuda if installed_cuda is not None and installed_cuda in cudas else max(cudas)
    return Fit(cuda, next((drop.release for drop in _DROPS if oldest_gpu < drop.oldest_gpu), None))


def _switch(cuda: int, limit: str = "", to: int = _FALLBACK_CUDA) -> str:
    """The command that installs another cuDNN. Wheels for different CUDAs overwrite each other's files."""
    install = f'pip install "nvidia-cudnn-cu{to}{limit}"'
    return install if cuda == to else f"pip uninstall nvidia-cudnn-cu{cuda} && {install}"


def _version(name: str, value: Sequence[int], *fields: str) -> _Version:
    form = f"({', '.join(fields)})"
    if not isinstance(value, tuple | list):
        raise TypeError(f"{name} must be a tuple {form}, not {_checks.brief(value)}")
    if len(value) != len(fields):
        raise BadParamError(f"{name} is {_checks.brief(value)}, but must be {form}")
    return tuple(_checks.integer(f"{name}[{index}]", number) for index, number in enumerate(value))


def _dotted(version: _Version) -> str:
    return ".".join(map(str, version))
