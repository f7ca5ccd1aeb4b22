"""Compare drawn cases of every operation with the reference, on a GPU. See docs/maintaining/testing.md."""

import argparse
import contextlib
import itertools
import math
import os
import sys
import time
from pathlib import Path

# Both must be settled before NumPy and cudnn_py are imported.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[2] / "bindings"))

from tests import helpers
from tests.fuzz import draw, outcomes, report, running
from tests.fuzz.routes import EVERY_ROUTE
from tests.fuzz.supervisor import supervise
from tests.ops.discovery import DECLARATIONS


def _part(text):
    number, parts = map(int, text.split("/"))
    if not 1 <= number <= parts:
        raise ValueError(text)
    return slice(number - 1, None, parts)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--cases", type=int, default=5000, help="start no batch after this many cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--patience", type=float, default=30, help="the seconds after which a case counts as hung")
    parser.add_argument("--only", nargs="+", choices=DECLARATIONS, metavar="OPERATION")
    parser.add_argument("--shallow", action="store_true", help="fewer cases of each problem, so more problems")
    parser.add_argument("--dynamic", action="store_true", help="only cases with dynamic=True, at four sizes each")
    parser.add_argument("--out", type=Path, help="gets a line of JSON for each case, as it ends")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--replay", type=Path, metavar="FILE", help="run only the failures in an earlier --out")
    modes.add_argument("--summary", type=Path, metavar="FILE", help="print the summary of an earlier --out")
    modes.add_argument("--routes", action="store_true", help="run a case of every route, for a memory checker")
    parser.add_argument("--part", type=_part, default="1/1", metavar="I/N", help="of --routes, from 1/N to N/N")
    return parser


def _read(path):
    return [outcomes.from_line(line) for line in path.read_text().splitlines()]


def _every_route(part):
    """In this process, and without guard bands, so that each array ends where its allocation does."""
    helpers.GUARD, status, start = 0, 0, time.monotonic()
    for case in EVERY_ROUTE[part]:
        print(f"{time.monotonic() - start:5.1f} s: {case['operation']}/{case['route']} in {case['dtype']}", flush=True)
        record = running.run(case) | {"case": case}
        if record["outcome"] != outcomes.RIGHT:
            print(outcomes.describe(record), flush=True)
            status = 1
        if record.get("fatal"):
            return 1
    print(f"{len(EVERY_ROUTE[part])} cases ran, and {'NOT ' * status}all were right")
    return status


def _batches(options):
    if not options.replay:
        return draw.batches(options.seed, options.only, options.shallow, options.dynamic)
    cases = [record["case"] for record in _read(options.replay) if record["outcome"] in outcomes.FAILURES]
    groups = itertools.groupby(
        sorted(cases, key=repr), lambda case: (case["operation"], case["dtype"], case["problem"])
    )
    return [list(group) for _, group in groups]


def _fuzz(options):
    batches, records, start = _batches(options), [], time.monotonic()
    limits = options.workers, math.inf if options.replay else options.cases, options.seconds, options.patience
    with open(options.out or os.devnull, "w") as out, contextlib.suppress(KeyboardInterrupt):
        for record in supervise(batches, running.run, *limits):
            records.append(record)
            print(outcomes.to_line(record), file=out, flush=True)
            if record["outcome"] == outcomes.CRASH:
                print(outcomes.describe(record), flush=True)
            if record.get("hopeless"):  # without a usable GPU, no other case would fare better
                break
    print(f"Ran for {time.monotonic() - start:.0f} s on {options.workers} workers.")
    return records


def main(arguments=None):
    options = _parser().parse_args(arguments)
    if options.routes:
        return _every_route(options.part)
    records = _read(options.summary) if options.summary else _fuzz(options)
    print(report.summary(records))
    return int(any(record["outcome"] in outcomes.FAILURES for record in records))


if __name__ == "__main__":
    sys.exit(main())
