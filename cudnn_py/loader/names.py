"""File, folder and package names: this platform's, and those that are the same everywhere."""

from __future__ import annotations

import sys

if sys.platform == "win32":
    from cudnn_py.loader.windows.names import *  # noqa: F403
else:
    from cudnn_py.loader.linux.names import *  # noqa: F403

MAJOR = 9
VARIABLE = "CUDNN_PY_LIBRARY"
CONFIGURATION, JIT_CONFIGURATION = "CUDNN_LIB_CONFIG", "GRAPH_JIT_ONLY"
# The JIT-only packages hold the main library, and only these sub-libraries.
JIT_PARTS = ("graph", "engines_runtime_compiled")
PREFIX_VARIABLES = ("CUDNN_PATH", "CUDA_PATH", "CUDA_HOME")
CUDNN_WHEEL_INFO = "nvidia_cudnn_*.dist-info"


def cudnn_wheel(cuda_major: int, jit_only: bool = False) -> str:
    return f"nvidia-cudnn{'-jit' * jit_only}-cu{cuda_major}"


def cuda_requirement(component: str, cuda_major: int) -> str:
    """What pip calls a part of CUDA. From CUDA 13 on, the name no longer carries the version."""
    if cuda_major >= 13:
        return f'"nvidia-{component}=={cuda_major}.*"'
    return f"nvidia-{component}-cu{cuda_major}"


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
