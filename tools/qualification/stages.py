"""The checks that make up a qualification. Each runs in other processes, and leaves a log and a file of results."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

ROOT = Path(__file__).resolve().parents[2]
_HUNG = 240  # seconds, for one test


class Stage(NamedTuple):
    name: str
    arguments: list[str]
    """For Python."""
    results: Path


def plan(folder: Path, workers: int, seconds: float, seed: int) -> list[Stage]:
    """List the stages, the quickest first. `seconds` is for each fuzzer."""

    def stage(name: str, module: str, *options: str, flag: str = "--out", suffix: str = ".jsonl") -> Stage:
        results = folder / f"{name}{suffix}"
        return Stage(name, ["-m", module, *options, f"{flag}={results}"], results)

    parallel, fuzzing = f"--workers={workers}", [f"--seconds={seconds}", f"--seed={seed}"]
    testing = ["--require-gpu", "-v", "--tb=short", "-rfE", f"-n{workers}", "--dist=worksteal"]
    testing += ["--max-worker-restart=1000", f"-ofaulthandler_timeout={_HUNG}", "-ofaulthandler_exit_on_timeout=true"]
    return [
        stage("engines", "tests.faults.named_engines"),
        stage("reproducers", "tests.faults", parallel),
        stage("operations", "tests.fuzz", parallel, *fuzzing, "--shallow", "--cases=1000000"),
        stage("graphs", "tests.fuzz.graphs", parallel, *fuzzing, "--graphs=1000000"),
        stage("suite", "pytest", *testing, flag="--junitxml", suffix=".xml"),
    ]


def run(stage: Stage, title: str, library: str | None) -> int:
    """Run the stage, show how far it is, and return its exit status. `library` is loaded before all else."""
    paths = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "bindings"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if library:
        environment["LD_PRELOAD"] = f"{library} {environment.get('LD_PRELOAD', '')}".strip()
    stage.results.unlink(missing_ok=True)
    log, interval = stage.results.with_suffix(".log"), 1 if sys.stderr.isatty() else 30
    with log.open("w") as output, tqdm(desc=title, bar_format="{desc} {elapsed}{postfix}", mininterval=interval) as bar:
        command = [sys.executable, "-u", *stage.arguments]
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            time.sleep(0.5)
            bar.set_postfix_str(_progress(stage.results, log), refresh=False)
            bar.update()
    return process.returncode


def _progress(results: Path, log: Path) -> str:
    if results.suffix == ".xml":  # pytest writes a line such as "[gw0] [ 42%] FAILED name" as each test ends
        before, percent, _ = (text := log.read_text(errors="replace")).rpartition("%]")
        return f"{before[-3:].strip()}%, {text.count('%] FAILED')} failed" if percent else "collecting"
    return f"{results.read_bytes().count(10) if results.exists() else 0:,} done"
