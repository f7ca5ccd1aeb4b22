"""Records of qualification as Markdown."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from qualification.results import Record

_GROUPS = {
    "present": "Faults still present",
    "gone": "Faults gone, or not provoked, but still guarded",
    "bounded": "Faults absent, as their bounds say",
    "refused": "Faults whose case this cuDNN refuses",
}
_MOST_FAILURES = 40
_PAGE = """# Qualified releases

`python tools/qualify.py --record` writes this page, from
[the checks and outcomes described here](../maintaining/new_release.md#5-qualify-on-a-gpu).
[Support](support.md#what-has-run-where) says what else has run. The names are those of [known faults](faults.md).
"""


def _library(record: Record) -> str:
    return f"{record['cudnn']}{' JIT-only' * record['jit_only']}, CUDA {record['cuda']}"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items(), key=lambda item: -item[1])) or "none"


def _table(records: Sequence[Record]) -> Iterator[str]:
    yield "| cuDNN | GPU | result | tests | fuzzed operations | fuzzed graphs | engines named by index |"
    yield "|---|---|---|---|---|---|---|"
    for record in records:
        tests = ", ".join(f"{record['tests'][name]:,} {name}" for name in ("passed", "skipped", "failed"))
        counts = (_counts(record[name]) for name in ("operations", "graphs", "engines"))
        cells = _library(record), record["gpu"], "passed" if record["passed"] else "**failed**", tests, *counts
        yield f"| {' | '.join(cells)} |"


def _paragraphs(record: Record) -> Iterator[str]:
    yield f"## {_library(record)}, on {record['gpu']}"
    if record["jit_only"]:
        yield (
            "**This release's precompiled engines and fixed-function calls have not run**, since this library lacks "
            f"them. Of the skipped tests, {record['tests']['need the full library']:,} need them."
        )
    groups = {name: record["faults"].get(name, []) for name in (*_GROUPS, *sorted(record["faults"]))}
    for group, names in groups.items():
        if names or group in ("present", "gone"):
            title = _GROUPS.get(group, f"Not run, since {group}")
            yield f"**{title}:** {', '.join(f'`{name}`' for name in names) or 'none'}."
    failures = record["failures"]
    yield f"**New failures:** {len(failures) or 'none'}."
    if failures:
        rest = [f"and {len(failures) - _MOST_FAILURES:,} more"] * (len(failures) > _MOST_FAILURES)
        yield "\n".join(f"- {failure}" for failure in failures[:_MOST_FAILURES] + rest)


def markdown(records: Sequence[Record]) -> str:
    """A table with a row for each record, and then a section for each."""
    paragraphs = [paragraph for record in records for paragraph in _paragraphs(record)]
    wrapped = (own if own[0] == "-" else textwrap.fill(own, 120, break_on_hyphens=False) for own in paragraphs)
    return "\n\n".join(["\n".join(_table(records)), *wrapped]) + "\n"


def page(records: Sequence[Record]) -> str:
    return f"{_PAGE}\n" + (markdown(records) if records else "No release has been qualified yet.\n")
