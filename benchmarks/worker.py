"""The process that measures: `worker.py RESULTS STACK NAME...`. `supervisor` starts it."""

from __future__ import annotations

import faulthandler
import importlib
import inspect
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO

from report import targets
from report.results import WHOLE_CASE, Results, Row, Section
from sections import SECTIONS, Case
from supervisor import AGAIN, UNFINISHED


def work(results: Results, names: Sequence[str], path: Path, stack: TextIO, recover: Callable[[], bool]) -> int:
    """Measure the cases that `results` lacks. `recover` tidies up after one, and says whether the GPU still works."""
    used = False
    for name in names:
        entry = SECTIONS[name]
        section = results.sections.setdefault(name, Section(entry.title, entry.unit))
        if section.complete:
            continue
        if entry.own_process and used:
            return AGAIN
        for labels, measure in _cases(entry.cases, section)[len(section.rows) :]:
            used, start, row = True, time.perf_counter(), Row(labels)
            section.rows.append(Row(labels, errors={WHOLE_CASE: UNFINISHED}))
            results.save(path, targets.as_json(results))
            faulthandler.dump_traceback_later(entry.seconds, file=stack, exit=True)
            try:
                measure(row)
            except Exception:
                row.errors[WHOLE_CASE] = traceback.format_exc()
            usable = recover()
            faulthandler.cancel_dump_traceback_later()
            section.rows[-1] = row
            section.seconds += time.perf_counter() - start
            for side, error in row.errors.items():
                print(f"{name}: {row.label}: {side}:\n{error}", file=sys.stderr, flush=True)
            if not usable:
                results.save(path, targets.as_json(results))
                return AGAIN
        section.complete = True
        results.save(path, targets.as_json(results))
        print(f"{name}: {section.seconds:.1f} s", file=sys.stderr, flush=True)
    return 0


def _cases(function: str, section: Section) -> list[Case]:
    module, _, name = function.partition(":")
    try:
        cases = getattr(importlib.import_module(f"sections.{module}"), name)
        section.method = " ".join((inspect.getdoc(cases) or "").split())
        return list(cases())
    except Exception:
        error = traceback.format_exc()
    return [({"where": "listing the cases"}, lambda row: row.errors.update({WHOLE_CASE: error}))]


def main() -> int:
    path, stack = Path(sys.argv[1]), open(sys.argv[2], "w")  # noqa: SIM115 (open until the process ends)
    faulthandler.enable(stack)
    results = Results.load(path)
    try:
        import machine

        machine.describe(results)
    except Exception:
        traceback.print_exc(file=stack)
        stack.flush()
        raise
    return work(results, sys.argv[3:], path, stack, machine.recover)


if __name__ == "__main__":
    sys.exit(main())
