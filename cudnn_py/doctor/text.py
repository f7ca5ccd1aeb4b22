"""The report, for people to read."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cudnn_py.doctor.report import CudaLibrary, Finding, Report, Version
from cudnn_py.doctor.run_trials import needs_full_library
from cudnn_py.loader.names import dotted

_SUPPORT = {True: "supported", False: "not supported", None: "support unknown"}
_QUALIFIED = {True: "qualified", False: "not qualified", None: ""}
_WIDTH = 100


def as_text(report: Report) -> str:
    fitting = [report.recommended.requirement] if report.gpus and report.recommended else []
    sections = {
        "Environment": [f"{name}={value}" for name, value in report.environment.items()],
        "cuDNN files": list(_files(report)) or ["none"],
        "Libraries": _table(_libraries(report)),
        "GPUs": _table(_gpus(report)) or ["none"],
        "The cuDNN for these GPUs and this driver": fitting,
        "Trials": _table(_trials(report)),
        "Findings": [line for finding in report.findings for line in _finding(finding)],
    }
    blocks = [f"cudnn_py {report.cudnn_py}, Python {report.python}, {report.platform}"]
    blocks += ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([*blocks, "cuDNN runs here." if report.ok else "cuDNN cannot run properly here."])


def _version(version: Version | None) -> str:
    return dotted(version) if version else "unknown"


def _table(rows: Iterable[Sequence[str]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _files(report: Report) -> Iterator[str]:
    for folder, files in itertools.groupby(report.files, lambda file: Path(file.path).parent):
        yield str(folder)
        rows = ((Path(file.path).name, _version(file.version), file.state, file.package or "") for file in files)
        yield from (f"  {line}" for line in _table(rows))


def _libraries(report: Report) -> Iterator[tuple[str, str, str]]:
    def row(name: str, library: CudaLibrary | None) -> tuple[str, str, str]:
        return (name, dotted(library.version), library.path) if library else (name, "not loaded", "")

    if cudnn := report.cudnn:
        yield (
            "cuDNN",
            f"{dotted(cudnn.version)}{' JIT-only' * cudnn.jit_only} for CUDA {dotted(cudnn.cuda_version)}",
            cudnn.path,
        )
    else:
        yield row("cuDNN", None)
    yield ("cuBLASLt", "not needed", "") if cudnn and cudnn.jit_only else row("cuBLASLt", report.cublas)
    yield row("NVRTC", report.nvrtc)
    if driver := report.driver:
        cuda = f"for CUDA {dotted(driver.cuda_version)}" if driver.cuda_version else None
        yield "driver", " ".join(filter(None, (driver.version, cuda))) or "unknown", driver.path or ""
    else:
        yield row("driver", None)


def _gpus(report: Report) -> Iterator[tuple[str, ...]]:
    for gpu in report.gpus:
        capability = f"compute capability {dotted(gpu.compute_capability)}"
        yield str(gpu.index), gpu.name, capability, _SUPPORT[gpu.supported], _QUALIFIED[gpu.qualified]


def _trials(report: Report) -> Iterator[tuple[str, ...]]:
    for trial in report.trials:
        error = "" if trial.relative_error is None else f"relative error {trial.relative_error:.0e}"
        lacking = trial.status == "refused" and needs_full_library(trial.detail)
        yield (
            f"GPU {trial.gpu}",
            trial.family,
            "needs the full cuDNN" if lacking else trial.status,
            error,
            trial.route or "",
        )


def _finding(finding: Finding) -> Iterator[str]:
    """Paths stay whole, and a command stays on one line, to be copied."""
    first, *more = f"{finding.severity}: {finding.message}".splitlines()
    for text, indent in [(first, ""), *((line.strip(), "  ") for line in more), (finding.cure or "", "  ")]:
        yield from textwrap.wrap(
            text, _WIDTH, initial_indent=indent, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    if finding.command:
        yield f"    {finding.command}"
