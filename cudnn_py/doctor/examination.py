"""The doctor's steps, in order."""

from __future__ import annotations

import os
import platform
import sysconfig

import cudnn_py
from cudnn_py.doctor import (
    advice,
    install_findings,
    inventory,
    machine_findings,
    probes,
    qualification,
    run_trials,
    workers,
)
from cudnn_py.doctor.report import Finding, Report
from cudnn_py.loader import names

_VARIABLES = (*names.PREFIX_VARIABLES, names.LINKER_VARIABLE, "CONDA_PREFIX", "CUDA_VISIBLE_DEVICES")
_GRAVEST_FIRST = ("error", "warning", "note")


def examine(timeout: float) -> Report:
    """Look at everything. A step that takes over `timeout` seconds counts as hung.

    This forks, so the calling process must not have started CUDA.
    """
    loading, starting = workers.run_all([probes.libraries, probes.machine], 2, timeout)
    libraries: probes.Libraries | None = None if isinstance(loading, workers.Failure) else loading
    machine: probes.Machine = probes.Machine() if isinstance(starting, workers.Failure) else starting

    files = inventory.cudnn_files(libraries.release if libraries else None)
    wheels = advice.installed_wheels(files)
    cuda_major = libraries.cudnn.cuda_version[0] if libraries else advice.cuda_of(wheels[0].package) if wheels else None
    prefix = advice.conda_prefix(files)
    recommended = advice.recommend(machine, cuda_major, wheels, prefix)

    findings: list[Finding] = []
    gpus = list(machine.gpus)
    if libraries is None:
        findings += install_findings.of_failure(loading, files, recommended)
    else:
        gpus = machine_findings.with_support(libraries.cudnn, machine)
        gpus = qualification.with_qualification(libraries.cudnn, gpus)
        if libraries.cudnn.jit_only:
            findings.append(install_findings.of_jit_only(advice.recommend(machine, cuda_major, (), prefix)))
        findings += install_findings.of_libraries(libraries, files, recommended)
        findings += machine_findings.of_gpus(libraries, machine, gpus, recommended)
        findings += qualification.of_gpus(libraries.cudnn, gpus)
    if isinstance(starting, workers.Failure):
        findings.append(machine_findings.of_failure(starting))
    else:
        findings += machine_findings.of_driver(machine)
    findings += install_findings.of_disk_cache()
    trials, verdicts = run_trials.run_trials(gpus, timeout, recommended)

    return Report(
        cudnn_py=cudnn_py.__version__,
        python=platform.python_version(),
        platform=sysconfig.get_platform(),
        environment={k: v for k, v in sorted(os.environ.items()) if k in _VARIABLES or k.startswith("CUDNN_")},
        cudnn=libraries.cudnn if libraries else None,
        files=files,
        cublas=libraries.cublas if libraries else None,
        nvrtc=libraries.nvrtc if libraries else None,
        driver=machine.driver,
        gpus=gpus,
        recommended=recommended,
        trials=trials,
        findings=sorted(dict.fromkeys(findings + verdicts), key=lambda found: _GRAVEST_FIRST.index(found.severity)),
    )
