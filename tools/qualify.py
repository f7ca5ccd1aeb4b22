"""Find out whether the cuDNN and the first GPU of this machine are safe with cudnn_py, and print that as Markdown.

It runs a check of the engines that we name by index, each known fault's reproducer, both fuzzers and the test suite.
The exit status is 1 if any of them shows a new failure, and 2 if they cannot run. See docs/maintaining/new_release.md.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "bindings")]  # this checkout, whatever is installed

import cudnn_py as dnn  # noqa: E402
from cudnn_py import loader  # noqa: E402
from cudnn_py.doctor.qualification import RECORDS  # noqa: E402
from cudnn_py.loader import names  # noqa: E402
from cudnn_py.runtime import cuda  # noqa: E402
from qualification import report, results  # noqa: E402

PAGE = ROOT / "docs/reference/qualified.md"
_NEEDED = ("hypothesis", "pytest", "tqdm", "xdist")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--workers", type=int, default=min(os.cpu_count() or 1, 16), help="each takes up to 4 GB of the GPU's memory")
    add("--seconds", type=float, default=60, help="for each fuzzer")
    add("--seed", type=int, default=0, help="for the fuzzers")
    add("--out", type=Path, default=ROOT / "build/qualification", help="gets the logs, the results and record.json")
    add("--record", action="store_true", help=f"also put the record in {RECORDS.name} and {PAGE.name}")
    add("--add", type=Path, metavar="FILE", help="run nothing, and put another machine's record.json there")
    return parser


def _where() -> results.Record:
    library = loader.load()
    dnn.Handle().close()
    gpu, capability = cuda.device_info(0)
    cudnn = {"cudnn": names.dotted(library.version), "cuda": library.cuda_version[0], "jit_only": library.jit_only}
    return cudnn | {"gpu": gpu, "compute_capability": list(capability)}


def _qualify(where: results.Record, options: argparse.Namespace) -> results.Record:
    from qualification import stages

    (folder := options.out.resolve()).mkdir(parents=True, exist_ok=True)
    print(f"cuDNN {where['cudnn']} on {where['gpu']}. The logs are in {folder}.", file=sys.stderr)
    # A test that starts Python and imports PyTorch first would otherwise get the cuDNN that PyTorch brought.
    library = loader.load().path if os.environ.get(names.VARIABLE) else None
    planned, ended = stages.plan(folder, options.workers, options.seconds, options.seed), {}
    for number, stage in enumerate(planned, 1):
        ended[stage.name] = stage.results, stages.run(stage, f"{number}/{len(planned)} {stage.name}", library)
    record = results.read(where, ended)
    (folder / "record.json").write_text(json.dumps(record), "utf-8")
    return record


def _add(record: results.Record) -> None:
    records = results.merged(json.loads(RECORDS.read_text("utf-8")), record)
    page = report.page(records)
    RECORDS.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n", "utf-8")
    PAGE.write_text(page, "utf-8")


def main(arguments: list[str] | None = None) -> int:
    options = (parser := _parser()).parse_args(arguments)
    if options.add:
        try:
            _add(record := json.loads(options.add.read_text("utf-8-sig")))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"{options.add} cannot be read as a record.json: {error!r}")
    else:
        if options.workers < 1 or not options.seconds > 0:
            parser.error("--workers and --seconds must be positive")
        try:
            where = _where()
        except dnn.CudnnError as error:
            parser.exit(2, f"Qualifying needs cuDNN and a GPU: {error}\n")
        if missing := [name for name in _NEEDED if not importlib.util.find_spec(name)]:
            parser.exit(2, f'Qualifying needs {", ".join(missing)}: pip install -e ".[qualify]"\n')
        try:
            record = _qualify(where, options)
        except KeyboardInterrupt:
            parser.exit(2, f"\nInterrupted, so there is no record. The logs so far are in {options.out}.\n")
        if options.record:
            _add(record)
    print(report.markdown([record]), end="")
    return int(not record["passed"])


if __name__ == "__main__":
    sys.exit(main())
