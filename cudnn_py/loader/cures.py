"""The commands that install or repair cuDNN and the parts of CUDA that it needs, with pip or with conda."""

from __future__ import annotations

from pathlib import Path

from cudnn_py.loader import conda, names
from cudnn_py.loader.wheel import wheels_in

_CONDA_NAMES = {"cublas": "libcublas"}


def conda_prefix_for(folder: Path) -> Path | None:
    """The conda environment in which to mend or add to the libraries of this folder, or None to use pip.

    Wheels are found before conda's packages, so only pip can mend one.
    """
    in_wheel = folder.parent.parent.name == "nvidia" or folder.parent.name == "torch"
    return None if in_wheel else conda.prefix_of(folder) or conda.running_prefix()


def cudnn_requirement(cuda_major: int, before: tuple[int, ...] | None = None, jit_only: bool = False) -> str:
    """What to ask pip for, to get the newest cuDNN from before that release."""
    return names.cudnn_wheel(cuda_major, jit_only) + _versions(before)


def install_cudnn(
    prefix: Path | None, cuda_major: int, before: tuple[int, ...] | None = None, jit_only: bool = False
) -> str:
    """The command for that cuDNN and all that it needs. With conda's `prefix`, it is always the full one."""
    if prefix:
        return conda.install(prefix, f'"cudnn{_versions(before)}"', f"cuda-version={cuda_major}")
    parts = (names.cuda_requirement(part, cuda_major) for part in ("cublas", "cuda-nvrtc", "cuda-runtime"))
    return f'pip install --upgrade "{cudnn_requirement(cuda_major, before, jit_only)}" {" ".join(parts)}'


def _versions(before: tuple[int, ...] | None) -> str:
    return f">={names.MAJOR}.1,<{names.dotted(before or (names.MAJOR + 1,))}"


def install_cuda(prefix: Path | None, cuda_major: int, component: str) -> str:
    if prefix:
        return conda.install(prefix, _CONDA_NAMES.get(component, component), f"cuda-version={cuda_major}")
    return f"pip install {names.cuda_requirement(component, cuda_major)}"


def reinstall_cuda(folder: Path, cuda_major: int, component: str) -> str:
    prefix = conda.prefix_of(folder)
    if prefix and (pins := conda.installed(prefix, _CONDA_NAMES.get(component, component))):
        return conda.reinstall(prefix, *pins)
    return f"pip install --force-reinstall --no-deps {names.cuda_requirement(component, cuda_major)}"


def reinstall(folder: Path) -> str:
    """How to repair the cuDNN in this folder, keeping the version that a framework may have pinned."""
    wheels = wheels_in(folder)
    if len(wheels) > 1:
        packages = " ".join(dict.fromkeys(wheel.package for wheel in wheels))
        return (
            f"{' and '.join(wheel.pin for wheel in wheels)} overwrite each other's files: "
            f"pip uninstall {packages}, then install only one of them."
        )
    if wheels:
        return f"Reinstall cuDNN: pip install --force-reinstall --no-deps {wheels[0].pin}"
    if (prefix := conda.prefix_of(folder)) and (pins := conda.cudnn_packages(folder)):
        return f"Reinstall cuDNN: {conda.reinstall(prefix, *pins)}"
    return f"Reinstall cuDNN, or set {names.VARIABLE} to the {names.MAIN} of a complete one."
