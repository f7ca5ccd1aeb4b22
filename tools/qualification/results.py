"""Reading the stages' results into one record, in the form that cudnn_py/runtime/qualified.json holds."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cudnn_py.runtime import faults

Record = dict[str, Any]
_FINE_IN_A_FUZZER = ("right", "refused", "caught", "not applicable")
_MOST_CHARACTERS = 200


def _lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def _brief(text: str, line: int = 0) -> str:
    return (text.strip().splitlines() or [""])[line][:_MOST_CHARACTERS]


def _reproducers(path: Path, record: Record) -> Iterator[str]:
    """Sort the faults by what came of their reproducers, and by whether the table guards them here."""
    groups: dict[str, list[str]] = {}
    version, outcomes = tuple(map(int, record["cudnn"].split("."))), _lines(path)
    for name, outcome, detail in sorted((own["name"], own["outcome"], own["detail"]) for own in outcomes):
        # A fault in planning is provoked for a described GPU, whichever one is here.
        capability = None if faults.FAULTS[name].is_in_planning else record["compute_capability"]
        is_guarded = faults.applies(name, version, capability)
        if outcome == "broken":
            yield f"the reproducer of `{name}` is broken: {_brief(detail, -1)}"
        elif outcome == "present" and not is_guarded:
            yield f"`{name}` is present outside the bounds of its row: {_brief(detail)}"
        elif outcome == "absent":
            groups.setdefault("gone" if is_guarded else "bounded", []).append(name)
        else:
            groups.setdefault(detail if outcome == "not run" else outcome, []).append(name)
    record["faults"] = groups
    if lost := faults.FAULTS.keys() - {own["name"] for own in outcomes}:
        yield f"{len(lost)} reproducers gave no result"


def _engines(path: Path, record: Record) -> Iterator[str]:
    outcomes = _lines(path)
    record["engines"] = dict(Counter(own["outcome"] for own in outcomes))
    for own in outcomes:
        if own["outcome"] == "changed":
            yield f"the engine {own['name']} has changed: {_brief(own['detail'])}"


def _fuzzer(path: Path, record: Record) -> Iterator[str]:
    outcomes = _lines(path)
    counts = Counter(own["outcome"] for own in outcomes if own["outcome"] != "not applicable")
    record[path.stem] = dict(counts)
    for own in outcomes:
        if own["outcome"] not in _FINE_IN_A_FUZZER:
            yield f"fuzzing {path.stem}: {own['outcome']} in `{own['case']}`"
    if not counts["right"]:
        yield f"fuzzing {path.stem}: no case was right"


def _suite(path: Path, record: Record) -> Iterator[str]:
    counts = record["tests"] = dict.fromkeys(("passed", "skipped", "failed", "need the full library"), 0)
    for test in ElementTree.parse(path).iter("testcase") if path.exists() else ():
        if (failure := next((own for own in test if own.tag in ("failure", "error")), None)) is not None:
            counts["failed"] += 1
            yield f"`{test.get('classname')}.{test.get('name')}`: {_brief(failure.get('message', ''))}"
        elif (skip := test.find("skipped")) is not None:
            counts["skipped"] += 1
            counts["need the full library"] += "JIT-only" in skip.get("message", "")
        else:
            counts["passed"] += 1


_READERS = {"engines": _engines, "reproducers": _reproducers, "operations": _fuzzer, "graphs": _fuzzer, "suite": _suite}


def read(where: Record, stages: Mapping[str, tuple[Path, int]]) -> Record:
    """`where` has the cuDNN and the GPU. `stages` has each stage's file of results and its exit status."""
    record, failures = dict(where), []
    for name, (path, status) in stages.items():
        own = [*_READERS[name](path, record)]
        failures += own or [f"the stage {name} ended with status {status}; see its log"] * bool(status)
    return record | {"failures": failures, "passed": not failures}


def merged(records: list[Record], record: Record) -> list[Record]:
    """Put the record in the place of any for the same library and generation of GPU."""

    def key(own: Record) -> tuple[Any, ...]:
        return [*map(int, own["cudnn"].split("."))], own["jit_only"], own["compute_capability"]

    return sorted([record, *(own for own in records if key(own) != key(record))], key=key)
