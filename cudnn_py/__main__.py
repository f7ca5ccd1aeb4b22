"""The command line: `cudnn-py`, which is also `python -m cudnn_py`."""

from __future__ import annotations

import argparse
import io
import multiprocessing
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cudnn_py import __version__
from cudnn_py.doctor.examination import examine
from cudnn_py.doctor.text import as_text

_LONGEST_TIMEOUT = 86400


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= _LONGEST_TIMEOUT:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"is {text!r}, but must be a number above 0 and up to {_LONGEST_TIMEOUT}")


def main(arguments: Sequence[str] | None = None) -> int:
    program = "python -m cudnn_py" if __name__ == "__main__" else "cudnn-py"
    parser = argparse.ArgumentParser(prog=program, description="NVIDIA cuDNN from pure Python.")
    parser.add_argument("--version", action="version", version=f"cudnn_py {__version__}")
    doctor = parser.add_subparsers(dest="command", required=True).add_parser(
        "doctor",
        help="check that cuDNN can run here",
        description="Show the cuDNN, CUDA libraries, driver and GPUs in use, try each family of operations, and give "
        "the cure for each problem. The exit status is 1 if cuDNN cannot run here.",
    )
    doctor.add_argument("--json", action="store_true", help="print the report as one JSON object")
    doctor.add_argument(
        "--timeout", type=_seconds, default=60, metavar="SECONDS", help="when a step counts as hung (default: 60)"
    )
    options = parser.parse_args(arguments)

    try:
        report = examine(options.timeout)
    except KeyboardInterrupt:
        return 130
    if isinstance(sys.stdout, io.TextIOWrapper):  # A path may hold bytes that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    print(report.as_json() if options.json else as_text(report), flush=True)
    return 0 if report.ok else 1


def run() -> NoReturn:
    status = main()
    if multiprocessing.active_children():  # One that is stuck in the driver cannot be killed, and exit would wait.
        os._exit(status)
    sys.exit(status)


if __name__ == "__main__":
    run()
