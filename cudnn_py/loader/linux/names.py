"""File and folder names on Linux. NVIDIA's wheels have the same ones for x86-64 and Arm."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

LINKER_VARIABLE = "LD_LIBRARY_PATH"
LINKER_CACHE = "/etc/ld.so.cache"
DEFAULT_TOOLKIT = "/usr/local/cuda"

MAIN = "libcudnn.so.9"
ANY_MAIN = "libcudnn.so.*"
DRIVER = "libcuda.so.1"

# A file of any cuDNN release. The part is None for the main library.
CUDNN_FILE = re.compile(r"libcudnn(?:_(?P<part>[a-z0-9_]+))?\.so\.(?P<major>\d+)[.\d]*")
# How cuDNN's own string constants spell the libraries that it opens while it runs.
PART_MENTION = re.compile(rb"libcudnn_([a-z0-9_]+)\.so\0")
CUBLASLT_MENTION = re.compile(rb"libcublasLt\.so\.(\d+)\0")
# The entries of the linker's cache that matter here.
_NVIDIA_PATH = re.compile(rb"/.*/lib(?:cudnn|cublas|nvrtc)[^/]*")

CUDNN_WHEEL_FOLDERS = ("nvidia/cudnn/lib", "torch/lib", "nvidia/cudnn_jit/lib")


def machine() -> str:
    return platform.machine()


def cuda_wheel_folders(cuda_major: int) -> tuple[str, ...]:
    return (f"nvidia/cu{cuda_major}/lib", "nvidia/cublas/lib", "nvidia/cuda_nvrtc/lib", "torch/lib")


def prefix_folders(prefix: str) -> list[Path]:
    """Where a conda environment, a toolkit or an unpacked archive has its libraries."""
    return [Path(prefix, "lib"), Path(prefix, "lib64")]


def registered_files() -> list[Path]:
    """NVIDIA's libraries among those that ldconfig knows. Its cache holds their paths as C strings."""
    try:
        cache = Path(LINKER_CACHE).read_bytes()
    except OSError:
        return []
    return [Path(os.fsdecode(entry)) for entry in cache.split(b"\0") if _NVIDIA_PATH.fullmatch(entry)]


def system_folders() -> list[Path]:
    """The folders that the dynamic linker searches without being told to."""
    triplet = f"{machine()}-linux-gnu"
    return list(map(Path, (f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64", "/lib", "/usr/lib")))


def installer_folders() -> list[Path]:
    """Where NVIDIA's installers put libraries that the linker may not know of."""
    return prefix_folders(DEFAULT_TOOLKIT)


def part(name: str) -> str:
    """The file name of a sub-library, such as "graph"."""
    return f"libcudnn_{name}.so.9"


def preferred_names(name: str, version: tuple[int, int, int]) -> tuple[str, ...]:
    """The names by which this release asks for a sub-library, before it tries that of `part`."""
    return "{}.{}.{}".format(part(name), *version[1:]), f"{part(name)}.{version[1]}"


def cublas(cuda_major: int) -> str:
    return f"libcublas.so.{cuda_major}"


def cublaslt(cuda_major: int) -> str:
    return f"libcublasLt.so.{cuda_major}"


def nvrtc(cuda_major: int) -> str:
    return "libnvrtc.so.11.2" if cuda_major == 11 else f"libnvrtc.so.{cuda_major}"


def nvrtc_builtins(nvrtc_version: tuple[int, int]) -> str:
    return "libnvrtc-builtins.so.{}.{}".format(*nvrtc_version)


def soname(name: str) -> str:
    """What the library that goes by this file name calls itself."""
    return name
