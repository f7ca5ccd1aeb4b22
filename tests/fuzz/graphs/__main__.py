"""Compare random graphs with their values in NumPy, on a GPU and on each engine. See docs/maintaining/testing.md."""

import argparse
import collections
import contextlib
import itertools
import math
import os
import sys
from pathlib import Path

# These must be settled before NumPy and cudnn_py are imported. A stored kernel would skip the check.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", CUDNN_PY_CACHE_DIR="")
sys.path.append(str(Path(__file__).parents[3] / "bindings"))

from tests.fuzz import outcomes
from tests.fuzz.graphs import running
from tests.fuzz.graphs.drawing import FAMILIES, Drawing, family_of
from tests.fuzz.supervisor import supervise

_COLUMNS = (outcomes.RIGHT, outcomes.REFUSED, running.CAUGHT, *running.GRAPH_FAILURES)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.graphs", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph. The others count up from it")
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=FAMILIES, metavar="FAMILY", help="skip other families' seeds")
    parser.add_argument("--engines", type=int, default=4, help="the most engines to try for each graph")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--unchecked", action="store_true", help="build with check=False")
    parser.add_argument("--out", type=Path, help="gets a line of JSON for each case, as it ends")
    return parser


def _table(records):
    """Count the graphs that some engine built, and then the outcomes of the cases."""
    yield f"{'':20}graphs  " + "  ".join(_COLUMNS)
    families = [family_of(record["case"]["seed"]) for record in records]
    for name in [*sorted(set(families)), "all"]:
        own = [record for record, family in zip(records, families, strict=True) if name in ("all", family)]
        built = {record["case"]["seed"] for record in own if record["outcome"] in (outcomes.RIGHT, *outcomes.FAILURES)}
        counts = collections.Counter(record["outcome"] for record in own)
        yield f"{name:20}{len(built):6}  " + "  ".join(f"{counts[column]:{len(column)}}" for column in _COLUMNS)


def _seeds(first):
    """Count up. Each odd seed is followed by a negative one, which draws the nodes that only some releases have."""
    for seed in itertools.count(first):
        yield from (seed, -seed) if seed > 0 and seed % 2 else (seed,)


def main(arguments=None):
    options, records = _parser().parse_args(arguments), []
    seeds = (seed for seed in _seeds(options.seed) if family_of(seed) in (options.only or FAMILIES))
    batches = (
        [{"seed": seed, "route": route, "check": not options.unchecked} for route in range(options.engines)]
        for seed in itertools.islice(seeds, options.graphs)
    )
    with open(options.out or os.devnull, "w") as out, contextlib.suppress(KeyboardInterrupt):
        for record in supervise(batches, running.run, options.workers, seconds=options.seconds):
            records.append(record)
            print(outcomes.to_line(record), file=out, flush=True)
            if record["outcome"] in running.GRAPH_FAILURES:
                seed, (kind, where, detail) = record["case"]["seed"], record["findings"][0]
                print(f"--seed {seed} --graphs 1: {kind} in {where}: {detail}\n{Drawing(seed).graph}", flush=True)
            if record.get("hopeless"):
                break
    print(*_table(records), sep="\n")
    return int(any(record["outcome"] in running.GRAPH_FAILURES for record in records))


if __name__ == "__main__":
    sys.exit(main())
