"""What a new process pays. Each figure comes from `fresh_process.py`, which does not import PyTorch."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from report.results import SECOND_PROCESS, UNCHECKED, WITH_CHECK, Row

from sections import Case

_SCRIPT = Path(__file__).resolve().parent.parent / "fresh_process.py"
_IMPORTS = 5


def plan_cache() -> Iterator[Case]:
    """`op.plan` for fused attention in two processes, one after the other, that share a new `CUDNN_PY_CACHE_DIR`.
    Each has already run a softmax, so the library and the handle are ready. CUDA's own compilation cache is off.
    A whole process also includes Python's start, the imports, and running and checking the plan.
    """
    yield {"plan": "(2, 4, 256, 64), float16, causal"}, _plan_cache


def graph_check() -> Iterator[Case]:
    """`Graph.build` for float16 graphs with 2^26 outputs, each time in a new process that has run a softmax. The
    second process has the disk cache of the checked build. CUDA's own compilation cache is off.
    """
    for graph in ("pointwise", "matmul", "convolution", "attention"):
        yield {"graph": graph}, partial(_graph_check, graph)


def importing() -> Iterator[Case]:
    """The median of 5 new processes, with the bytecode compiled. Each figure is beyond those to its left. The import
    is lazy, so most modules load when the first operation is made.
    """
    yield {"process": "new"}, _importing


def in_fresh_process(job: str, seconds: int = 50, /, **variables: str) -> dict[str, float]:
    """Run a job of `fresh_process.py` with these environment variables, and give its figures."""
    environment = {**os.environ, **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, str(_SCRIPT), *job.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=seconds, check=False)
    if done.returncode:
        raise RuntimeError(f"{_SCRIPT.name} {job} ended with status {done.returncode}:\n{done.stderr}")
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return figures


def _plan_cache(row: Row) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("first process", "second process"):
            start = time.perf_counter()
            row.figures[name] = in_fresh_process("plan", CUDNN_PY_CACHE_DIR=folder, CUDA_CACHE_DISABLE="1")["plan"]
            row.details[f"whole {name}, ms"] = (time.perf_counter() - start) * 1e3
        row.details["stored, KiB"] = sum(p.stat().st_size for p in Path(folder).rglob("*") if p.is_file()) / 1024


def _graph_check(graph: str, row: Row) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, check in (UNCHECKED, "unchecked"), (WITH_CHECK, "checked"), (SECOND_PROCESS, "checked"):
            job = f"build {graph} {check}"
            row.figures[name] = in_fresh_process(job, CUDNN_PY_CACHE_DIR=folder, CUDA_CACHE_DISABLE="1")["build"]


def _importing(row: Row) -> None:
    runs = [in_fresh_process("import") for _ in range(1 + _IMPORTS)][1:]  # the first may have to compile
    row.figures |= {name: statistics.median(run[name] for run in runs) for name in runs[0]}
