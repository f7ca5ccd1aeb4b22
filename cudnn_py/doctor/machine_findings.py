"""What is wrong with the driver and the GPUs, or with this cuDNN for them."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cudnn_py.doctor import advice
from cudnn_py.doctor.probes import Libraries, Machine
from cudnn_py.doctor.report import Cudnn, Finding, Gpu, Recommendation
from cudnn_py.doctor.workers import Failure
from cudnn_py.errors import UnsupportedDeviceError
from cudnn_py.loader import conda, names
from cudnn_py.runtime.support import check_support, update_driver

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_OLDEST_CUDA = 12  # that cuda-bindings runs on
_CONTAINER = "A container must be started with access to the GPUs, as by docker run --gpus all."

# What cuInit returns.
_STUB, _NO_DEVICE, _INVALID_DEVICE = 34, 100, 101
_START_FAILURES = {
    802: (
        "the system is not ready",
        "On a machine with NVSwitch, start the fabric manager.",
        "sudo systemctl start nvidia-fabricmanager",
    ),
    803: (
        "its library and its kernel module are from different releases",
        f"Reboot if the driver was upgraded. Otherwise take any CUDA compat folder off {names.LINKER_VARIABLE}.",
        None,
    ),
    804: (
        "it is a forward-compatibility library, which this GPU does not support",
        f"Take the CUDA compat folder off {names.LINKER_VARIABLE}, or uninstall the cuda-compat package.",
        None,
    ),
    999: (
        "it met an unknown error, as it often does after a suspend",
        "Reboot, or on Linux reload the driver's memory module.",
        None if sys.platform == "win32" else "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm",
    ),
}


def of_failure(failure: Failure) -> Finding:
    cure = "Reboot, and reinstall the NVIDIA driver if nvidia-smi fails too."
    return Finding("error", f"driver-{failure.kind}", f"Starting CUDA {failure.kind}: {failure.text}", cure)


def of_driver(machine: Machine) -> Iterator[Finding]:
    """Why there is no GPU, if there is none, and whether cuda-bindings suits the driver."""
    supported = machine.driver.cuda_version if machine.driver else None
    major = min(supported[0], 13) if supported and supported[0] >= _OLDEST_CUDA else _OLDEST_CUDA
    bindings, prefix = f'pip install --upgrade "cuda-bindings=={major}.*"', conda.running_prefix()
    if prefix and (machine.bindings_major is None or conda.installed(prefix, "cuda-bindings")):
        bindings = conda.install(prefix, f"cuda-bindings={major}")
    if machine.bindings_major is None:
        yield Finding(
            "error", "no-bindings", f"cuda-bindings cannot be imported: {machine.reason}", "Install it.", bindings
        )
    elif supported and _OLDEST_CUDA <= supported[0] < machine.bindings_major:
        message = (
            f"cuda-bindings {machine.bindings_major} needs a driver for CUDA {machine.bindings_major}.0, and this "
            f"driver supports {names.dotted(supported)}. Calls that the driver lacks will fail, as autotune's timing "
            "does before CUDA 12.8."
        )
        yield Finding("warning", "bindings-too-new", message, "Install the cuda-bindings for this driver.", bindings)
    if not machine.gpus and (machine.bindings_major is not None or machine.start_status != 0):
        yield _no_gpu(machine)


def _no_gpu(machine: Machine) -> Finding:
    driver, status = machine.driver, machine.start_status
    if driver is None:
        cure = f"Install the NVIDIA driver, on a machine with an NVIDIA GPU. {_CONTAINER}"
        return Finding("error", "no-driver", f"There is no NVIDIA driver: {names.DRIVER} could not be loaded.", cure)
    if status == _STUB:
        message = f"{driver.path} is NVIDIA's stub, which is for linking only and has no GPUs."
        cure = f"Take its folder off {names.LINKER_VARIABLE}, and install the NVIDIA driver if there is none."
        return Finding("error", "stub-driver", message, cure)
    if driver.cuda_version and driver.cuda_version[0] < _OLDEST_CUDA:
        message = f"The driver supports CUDA {names.dotted(driver.cuda_version)}, but cudnn_py needs {_OLDEST_CUDA}.0."
        return Finding("error", "old-driver", message, f"{update_driver()}.")
    if status in (_NO_DEVICE, _INVALID_DEVICE) and _VISIBLE in os.environ:
        message = f"The driver sees no GPU, and {_VISIBLE} is {os.environ[_VISIBLE]!r}."
        return Finding(
            "error", "no-gpu", message, "Set it to a GPU that nvidia-smi -L lists, or unset it.", advice.unset(_VISIBLE)
        )
    if status == _NO_DEVICE:
        return Finding("error", "no-gpu", "The driver sees no GPU.", f"Check that nvidia-smi lists one. {_CONTAINER}")
    unknown = (machine.reason or "it lists no GPU", "Check that nvidia-smi works, and reboot if it does not.", None)
    reason, cure, command = _START_FAILURES.get(status or 0, unknown)
    return Finding("error", "driver-failed", f"The driver cannot be used (status {status}): {reason}.", cure, command)


def with_support(cudnn: Cudnn, machine: Machine) -> list[Gpu]:
    return [replace(gpu, supported=_refusal(cudnn, machine, gpu) is None) for gpu in machine.gpus]


def _refusal(cudnn: Cudnn, machine: Machine, gpu: Gpu) -> UnsupportedDeviceError | None:
    """What creating a handle on this GPU would raise."""
    try:
        check_support(
            cudnn_version=cudnn.version,
            compute_capability=gpu.compute_capability,
            cuda_major=cudnn.cuda_version[0],
            driver_version=machine.driver.cuda_version if machine.driver else None,
            device_name=gpu.name,
        )
    except UnsupportedDeviceError as error:
        return error
    return None


def of_gpus(
    libraries: Libraries, machine: Machine, gpus: Sequence[Gpu], recommended: Recommendation | None
) -> Iterator[Finding]:
    """A GPU that cuDNN does not support is an error only if it supports no other."""
    cudnn, upgrade = libraries.cudnn, recommended.command if recommended else None
    for gpu in gpus:
        has = f"this {gpu.name} has {names.dotted(gpu.compute_capability)}"
        if error := _refusal(cudnn, machine, gpu):
            finding = advice.from_error(
                "warning" if any(g.supported for g in gpus) else "error", "unsupported-gpu", error
            )
            # The error's command is for one GPU, and leaves out the CUDA libraries.
            yield replace(finding, command=upgrade) if finding.command and upgrade else finding
            continue
        if gpu.compute_capability > cudnn.max_compute_capability:
            yield Finding(
                "warning",
                "forward-compatibility",
                f"cuDNN {names.dotted(cudnn.version)} has kernels up to compute capability "
                f"{names.dotted(cudnn.max_compute_capability)}, and {has}. The driver has to compile them, which is "
                "slow, and not every operation works that way.",
                "Upgrade cuDNN.",
                upgrade,
            )
        if libraries.nvrtc_newest_gpu and gpu.compute_capability > libraries.nvrtc_newest_gpu:
            parts = (names.cuda_requirement(part, cudnn.cuda_version[0]) for part in ("cuda-nvrtc", "cublas"))
            command = f"pip install --upgrade {' '.join(parts)}"
            if prefix := conda.prefix_of(Path(libraries.nvrtc.path).parent):
                major, minor = libraries.nvrtc.version
                newer = f'"cuda-nvrtc>={major}.{minor + 1},<{major + 1}"'
                command = conda.install(prefix, newer, "libcublas")
            yield Finding(
                "warning",
                "old-nvrtc",
                f"NVRTC {names.dotted(libraries.nvrtc.version)} compiles up to compute capability "
                f"{names.dotted(libraries.nvrtc_newest_gpu)}, and {has}, so engines that compile at run time may fail.",
                "Upgrade NVRTC, and cuBLAS with it.",
                command,
            )
