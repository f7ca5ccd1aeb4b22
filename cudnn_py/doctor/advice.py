"""Which cuDNN to install on this machine, and the commands that do it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from cudnn_py.doctor.probes import Machine
from cudnn_py.doctor.report import File, Finding, Recommendation, Severity
from cudnn_py.loader import conda, cures, names
from cudnn_py.loader.wheel import Wheel, wheels_in
from cudnn_py.runtime.support import best_fit

_COMMAND = re.compile(r": ((?:pip|conda) (?:un)?install .*)$")


def unset(variable: str) -> str:
    return f'set "{variable}="' if sys.platform == "win32" else f"unset {variable}"


def from_error(severity: Severity, code: str, error: Exception) -> Finding:
    """The errors of the loader and of `check_support` have the cure on their second line."""
    message, _, cure = str(error).partition("\n  ")
    return with_cure(severity, code, message, cure)


def with_cure(severity: Severity, code: str, message: str, cure: str) -> Finding:
    """A finding whose cure may end in a command."""
    if command := _COMMAND.search(cure):
        return Finding(severity, code, message, cure[: command.start()] + ".", command[1])
    return Finding(severity, code, message, cure or None)


def installed_wheels(files: Sequence[File]) -> list[Wheel]:
    """The wheels that own the folder of the cuDNN in use, or of the one that was refused."""
    return wheels_in(Path(files[0].path).parent) if files and files[0].state != "shadowed" else []


def cuda_of(package: str) -> int | None:
    match = re.search(r"-cu(\d+)\b", package)
    return int(match[1]) if match else None


def conda_prefix(files: Sequence[File]) -> Path | None:
    """The conda environment in which to install another cuDNN, or None to use pip."""
    if files and files[0].state != "shadowed":
        return cures.conda_prefix_for(Path(files[0].path).parent)
    return conda.running_prefix()


def recommend(
    machine: Machine, installed_cuda: int | None, wheels: Sequence[Wheel], prefix: Path | None = None
) -> Recommendation | None:
    """The newest cuDNN for these GPUs and this driver, with all that it needs. None if none would run.

    It is JIT-only if the `wheels` that it replaces are, and a JIT-only release runs on these GPUs.
    """
    driver = machine.driver.cuda_version if machine.driver else None
    fit = best_fit([gpu.compute_capability for gpu in machine.gpus], driver, installed_cuda)
    if fit is None:
        return None
    jit_only = fit.before is None and any("-jit" in wheel.package for wheel in wheels)
    requirement = cures.cudnn_requirement(*fit, jit_only)
    command = cures.install_cudnn(prefix, *fit, jit_only)
    if any(wheel.package != names.cudnn_wheel(fit.cuda_major, jit_only) for wheel in wheels):
        command = f"{uninstall(wheels)} && {command}"
    if os.environ.get(names.VARIABLE):  # It would shadow the new one.
        command = f"{unset(names.VARIABLE)} && {command}"
    return Recommendation(requirement, command)


def uninstall(wheels: Sequence[Wheel]) -> str:
    return "pip uninstall -y " + " ".join(dict.fromkeys(wheel.package for wheel in wheels))


def needed_wheel(wheels: Sequence[Wheel], site: Path) -> tuple[Wheel, str] | None:
    """The one of these wheels that another package in `site` depends on, and that package's name."""
    from importlib import metadata  # slow to import, and seldom needed

    for distribution in metadata.distributions(path=[str(site)]):
        for requirement in distribution.requires or ():
            name = re.split(r"[^\w-]", requirement)[0].lower().replace("_", "-")
            for wheel in wheels:
                if name == wheel.package and "extra" not in requirement.partition(";")[2]:
                    return wheel, distribution.name
    return None
