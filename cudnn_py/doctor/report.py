"""What the doctor found. These classes are its JSON, field for field, so a field may be added but never changed."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Literal

FORMAT_VERSION = 1

Version = tuple[int, ...]
Severity = Literal["error", "warning", "note"]
FileState = Literal["loaded", "refused", "unused", "shadowed"]
TrialStatus = Literal["passed", "refused", "wrong", "failed", "crashed", "hung"]


@dataclass(frozen=True)
class Cudnn:
    path: str
    version: Version
    cuda_version: Version
    max_compute_capability: Version
    jit_only: bool = False


@dataclass(frozen=True)
class File:
    path: str
    version: Version | None
    state: FileState
    package: str | None


@dataclass(frozen=True)
class CudaLibrary:
    path: str
    version: Version


@dataclass(frozen=True)
class Driver:
    path: str | None
    version: str | None
    cuda_version: Version | None


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    compute_capability: Version
    supported: bool | None = None
    qualified: bool | None = None


@dataclass(frozen=True)
class Recommendation:
    requirement: str
    command: str


@dataclass(frozen=True)
class Trial:
    family: str
    gpu: int
    status: TrialStatus
    route: str | None = None
    relative_error: float | None = None
    detail: str | None = None


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    message: str
    cure: str | None = None
    command: str | None = None


@dataclass(frozen=True)
class Report:
    cudnn_py: str
    python: str
    platform: str
    environment: dict[str, str]
    cudnn: Cudnn | None
    files: list[File]
    cublas: CudaLibrary | None
    nvrtc: CudaLibrary | None
    driver: Driver | None
    gpus: list[Gpu]
    recommended: Recommendation | None
    trials: list[Trial]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def as_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, "ok": self.ok, **dataclasses.asdict(self)}, indent=2)
