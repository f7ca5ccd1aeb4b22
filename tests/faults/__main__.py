"""Run the reproducers of cuDNN's known faults, each in a process of its own. See docs/maintaining/testing.md."""

import argparse
import json
import os
import sys
from pathlib import Path

# These must be settled before NumPy and cudnn_py are imported.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", CUDNN_PY_CACHE_DIR="")
sys.path.append(str(Path(__file__).parents[2] / "bindings"))

from cudnn_py.runtime.faults import FAULTS
from tests.faults import running
from tests.fuzz import outcomes
from tests.fuzz.supervisor import supervise

_HUNG = 90  # seconds. A hang counts as the fault, so a slow reproducer must not look like one


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the faults' names. By default, all run")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--on-any-gpu", action="store_true", help="also run those whose fault is on other GPUs")
    parser.add_argument("--out", type=Path, help="gets a line of JSON for each reproducer, as it ends")
    options, is_broken = parser.parse_args(arguments), False
    names = [name for name in FAULTS if name.startswith(tuple(options.names) or "")]
    if not names:
        parser.error(f"no fault's name starts with {' or '.join(options.names)}")
    batches = ([{"route": name, "on_any_gpu": options.on_any_gpu}] for name in names)
    with open(options.out or os.devnull, "w") as out:
        for record in supervise(batches, running.run, options.workers, patience=_HUNG):
            name, outcome, detail = record["case"]["route"], record["outcome"], record["findings"][0][2]
            if outcome == outcomes.CRASH:  # cuDNN dies of signals, and an exception in our own code gives a status
                outcome = running.BROKEN if "exit status" in detail else running.PRESENT
            print(json.dumps({"name": name, "outcome": outcome, "detail": detail}), file=out, flush=True)
            print(f"{name}: {outcome}" + f": {detail}" * bool(detail), flush=True)
            is_broken |= outcome == running.BROKEN
    return int(is_broken)


if __name__ == "__main__":
    sys.exit(main())
