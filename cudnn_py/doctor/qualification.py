"""Whether `tools/qualify.py` has passed on this cuDNN and these GPUs, by the records that ship with the package."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cudnn_py.doctor.report import Cudnn, Finding, Gpu
from cudnn_py.loader.names import dotted

RECORDS = Path(__file__).parents[1] / "runtime" / "qualified.json"


def _records(cudnn: Cudnn, gpu: Gpu) -> list[dict[str, Any]]:
    return [
        record
        for record in json.loads(RECORDS.read_text("utf-8"))
        if record["cudnn"] == dotted(cudnn.version) and tuple(record["compute_capability"]) == gpu.compute_capability
    ]


def _covers(record: dict[str, Any], cudnn: Cudnn) -> bool:
    return cudnn.jit_only or not record["jit_only"]


def with_qualification(cudnn: Cudnn, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [
        replace(gpu, qualified=any(record["passed"] and _covers(record, cudnn) for record in _records(cudnn, gpu)))
        if gpu.supported
        else gpu
        for gpu in gpus
    ]


def of_gpus(cudnn: Cudnn, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    for gpu in gpus:
        if gpu.qualified is not False:
            continue
        records = _records(cudnn, gpu)
        if any(_covers(record, cudnn) for record in records):
            why = "it was tried, and some checks failed"
        elif any(record["passed"] for record in records):
            why = "only its JIT-only build has been, which lacks the precompiled engines and the fixed-function calls"
        else:
            why = "cudnn_py's tests have not run there, so it may have faults that cudnn_py does not guard"
        yield Finding(
            "note",
            "not-qualified",
            f"cuDNN {dotted(cudnn.version)} is not qualified on compute capability "
            f"{dotted(gpu.compute_capability)}: {why}.",
            "To check it on this machine, run this in a copy of cudnn_py's source.",
            "python tools/qualify.py",
        )
