"""Measure cudnn_py beside PyTorch, nvidia-cudnn-frontend and bare ctypes.

Writes results.json and performance.svg, and prints Markdown tables. Measuring needs a GPU and PyTorch, and the
chart needs matplotlib. The exit status is 1 if a measurement failed; a missed target is only reported.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import supervisor
from report import chart, manual, tables
from report.results import Results
from sections import SECTIONS


def _parser() -> argparse.ArgumentParser:
    slow = ", ".join(name for name, entry in SECTIONS.items() if not entry.default)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: build/benchmarks, or that of --chart's file")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=list(SECTIONS), metavar="NAME", help=", ".join(SECTIONS))
    choice.add_argument("--all", action="store_true", help=f"also run {slow}")
    choice.add_argument("--chart", type=Path, metavar="JSON", help="draw and print stored results; needs no GPU")
    choice.add_argument("--manual", action="store_true", help="only write the manual's figures; needs no GPU")
    parser.add_argument("--record", action="store_true", help=f"keep the results in {manual.FOLDER}, then as --manual")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    can_draw = importlib.util.find_spec("matplotlib")
    if (options.manual or options.record) and not can_draw:
        parser.error("the manual's chart needs matplotlib, which is not installed")
    if options.manual:
        manual.write()
        return 0
    if options.chart:
        try:
            results = Results.load(options.chart)
        except (OSError, ValueError) as error:
            parser.error(f"--chart: {error}")
    elif not importlib.util.find_spec("torch"):
        parser.error("measuring needs PyTorch, which is not installed")
    out = options.out or (options.chart.parent if options.chart else Path("build", "benchmarks"))
    out.mkdir(parents=True, exist_ok=True)
    if not options.chart:
        wanted = options.only or [name for name, entry in SECTIONS.items() if entry.default or options.all]
        start = time.perf_counter()
        results = supervisor.measure([name for name in SECTIONS if name in wanted], out / "results.json")
        print(f"in all: {time.perf_counter() - start:.1f} s", file=sys.stderr, flush=True)

    print(tables.markdown(results), flush=True)
    failures = list(results.failures())
    for place, trace in failures:
        print(f"FAILED {place}: {trace.strip().splitlines()[-1]}", file=sys.stderr)
    if options.record:
        for name in manual.record(results):
            print(f"{name} is not recorded, since it failed or did not finish", file=sys.stderr)
        manual.write()
    if can_draw:
        chart.draw(results, out / "performance.svg")
    else:
        print("There is no chart, since matplotlib is not installed.", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
