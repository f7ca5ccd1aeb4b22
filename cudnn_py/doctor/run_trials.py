"""Runs every module in `trials` on each model of GPU, and judges the outcomes."""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
from collections.abc import Iterator, Sequence

import cudnn_ctypes as c
import cudnn_py
from cudnn_py.doctor import trials, workers
from cudnn_py.doctor.checker import Checker, WrongValueError
from cudnn_py.doctor.report import Finding, Gpu, Recommendation, Trial
from cudnn_py.errors import NotSupportedError, OutOfMemoryError
from cudnn_py.runtime import cuda
from cudnn_py.runtime.thread_state import default_handle

# Each process has a CUDA context of its own, which takes several hundred megabytes of the GPU's memory.
_MOST_PROCESSES = 6
_STARTING = ("cuDevicePrimaryCtxRetain", "cudnnCreate")
# cuDNN files these under "not supported", but they say nothing about the operation.
_BROKEN_INSTALL = (
    c.CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
    c.CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
    c.CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
    c.CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE,
)


def needs_full_library(detail: str | None) -> bool:
    """Whether a refusal is one that only a JIT-only cuDNN makes."""
    return "JIT-only" in (detail or "")


def families() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(trials.__path__) if not module.name.startswith("_"))


def attempt(family: str, gpu: int) -> Trial:
    """One trial, in a worker. An error that may have broken the CUDA context is left to end that worker."""
    cudnn_py.set_cache_dir(None)  # a trial must show that this install can compile, and must leave nothing behind
    module, checker = importlib.import_module(f"{trials.__name__}.{family}"), Checker()
    with cuda.on_device(gpu):
        default_handle(gpu)
        try:
            module.run(checker)
        except NotSupportedError as error:
            if error.status in _BROKEN_INSTALL and not needs_full_library(str(error)):
                raise
            return Trial(family, gpu, "refused", detail=str(error))
        except WrongValueError as error:
            return Trial(family, gpu, "wrong", ", ".join(checker.routes) or None, detail=str(error))
    return Trial(family, gpu, "passed", ", ".join(dict.fromkeys(checker.routes)) or None, checker.worst)


def run_trials(
    gpus: Sequence[Gpu], timeout: float, recommended: Recommendation | None
) -> tuple[list[Trial], list[Finding]]:
    """The trials on the first supported GPU of each model."""
    models: dict[object, Gpu] = {}
    for gpu in gpus:
        if gpu.supported:
            models.setdefault((gpu.name, gpu.compute_capability), gpu)
    done: list[Trial] = []
    findings: list[Finding] = []
    for gpu in models.values():
        outcomes = _run_on(gpu.index, timeout)
        results = [
            Trial(family, gpu.index, outcome.kind, detail=outcome.text)
            if isinstance(outcome, workers.Failure)
            else outcome
            for family, outcome in outcomes.items()
        ]
        busy = {family for family, outcome in outcomes.items() if _ran_out_of_memory(outcome)}
        done += results
        findings += _judge(results, busy, recommended.command if recommended else None)
    return done, findings


def _run_on(gpu: int, timeout: float) -> dict[str, Trial | workers.Failure]:
    def run(names: Sequence[str], processes: int) -> dict[str, Trial | workers.Failure]:
        jobs = [functools.partial(attempt, family, gpu) for family in names]
        return dict(zip(names, workers.run_all(jobs, processes, timeout), strict=True))

    outcomes = run(families(), min(_MOST_PROCESSES, os.cpu_count() or 1))
    # A GPU that is nearly full, or in exclusive mode, may have refused a trial only because of our other processes.
    return outcomes | run([family for family, outcome in outcomes.items() if _ran_out_of_memory(outcome)], 1)


def _ran_out_of_memory(outcome: Trial | workers.Failure) -> bool:
    error = outcome.error if isinstance(outcome, workers.Failure) else None
    return error is not None and (isinstance(error, OutOfMemoryError) or error.function in _STARTING)


def _judge(results: Sequence[Trial], busy: set[str], upgrade: str | None) -> Iterator[Finding]:
    """One finding for each cause, however many families it struck."""
    causes: dict[tuple[str, str | None], list[Trial]] = {}
    lacking = [trial for trial in results if trial.status == "refused" and needs_full_library(trial.detail)]
    if lacking:
        listed = ", ".join(trial.family for trial in lacking)
        yield Finding("note", "trial-needs-full", f"On GPU {lacking[0].gpu}, these need the full cuDNN: {listed}.")
    for trial in results:
        if trial.status != "passed" and trial not in lacking:
            causes.setdefault((trial.status, trial.detail), []).append(trial)
    for (status, detail), struck in causes.items():
        subject = f"On GPU {struck[0].gpu}, {', '.join(trial.family for trial in struck)}"
        if status == "refused":
            yield Finding("note", "trial-refused", f"{subject} is not on offer: {detail}")
        elif struck[0].family in busy:
            cure = "See whether another process has filled the GPU, or holds it in exclusive mode."
            yield Finding("error", "gpu-unavailable", f"{subject} could not start: {detail}", cure, "nvidia-smi")
        elif status == "hung":
            cure = "A busy GPU, or a driver that is compiling kernels, may just need longer. If not, reboot."
            command = "python -m cudnn_py doctor --timeout 600"
            yield Finding("error", "trial-hung", f"{subject} hung: {detail}", cure, command)
        else:
            verb = "gave a wrong value" if status == "wrong" else status
            cure = "Upgrade cuDNN. If that does not help, report it to cudnn_py with the output of doctor --json."
            yield Finding("error", f"trial-{status}", f"{subject} {verb}: {detail}", cure, upgrade)
    if results and all(trial.status == "refused" for trial in results):
        yield Finding(
            "error", "nothing-ran", f"On GPU {results[0].gpu}, every trial was refused.", "Upgrade cuDNN.", upgrade
        )
