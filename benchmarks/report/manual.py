"""The recorded results, and the parts of the manual that are written from them.

`benchmarks/recorded/` has a results file for each section. In a page, everything between `<!-- benchmark: NAME -->` and
`<!-- end -->` is replaced. NAME is a section's, or `summary`, or `headlines`.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from report import chart, summary, tables
from report.results import COMPILATIONS, OURS, Results, Section

ROOT = Path(__file__).resolve().parents[2]
FOLDER, CHART = "benchmarks/recorded", "docs/pictures/performance.svg"
PAGES = ("README.md", "docs/reference/performance.md", "docs/maintaining/routes.md")

_MARKED = re.compile(r"(<!-- benchmark: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MOST_ROWS = 16  # of a longer section, the page has only the lowest ratio and the mean


def recorded(root: Path = ROOT) -> dict[str, Results]:
    return {path.stem: Results.load(path) for path in sorted((root / FOLDER).glob("*.json"))}


def record(results: Results, root: Path = ROOT) -> list[str]:
    """Keep each section in place of its last record. Returns those left out, for a failure or an early end."""
    left = []
    for name, section in results.sections.items():
        if section.complete and not any(row.errors for row in section.rows):
            replace(results, sections={name: _for_users(section)}).save(root / FOLDER / f"{name}.json")
        else:
            left.append(name)
    return left


def write(root: Path = ROOT) -> None:
    found = recorded(root)
    for page in PAGES:
        (root / page).write_text(filled((root / page).read_text("utf-8"), found), "utf-8")
    chart.draw_summary(summary.lines(found), root / CHART)


def filled(page: str, found: Mapping[str, Results]) -> str:
    def part(name: str) -> str:
        if name == "summary":
            return _summary(summary.lines(found))
        if name == "headlines":
            return _headlines([line for line in summary.lines(found) if line.work.is_headline])
        return _section(name, found[name])

    return _MARKED.sub(lambda match: f"{match[1]}\n{part(match[2])}\n\n{match[3]}", page)


def _for_users(section: Section) -> Section:
    """Without the details that only help in tuning."""

    def is_kept(name: str) -> bool:
        return name.startswith((f"{COMPILATIONS},", OURS, "fastest way", "whole"))

    rows = [replace(row, details={k: v for k, v in row.details.items() if is_kept(k)}) for row in section.rows]
    return replace(section, rows=rows)


def _model(gpu: str) -> str:
    return gpu.removeprefix("NVIDIA ").split()[0]


def _span(line: summary.Line) -> str:
    return " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (min(line.ratios), max(line.ratios))))


def _summary(lines: Sequence[summary.Line]) -> str:
    return tables.table(
        ("work", "speed ratio", "GPU"), ((each.work.name, _span(each), _model(each.gpu)) for each in lines)
    )


def _headlines(lines: Sequence[summary.Line]) -> str:
    """The slow cases stand beside the others."""
    fast = [(each.work.name, _span(each)) for each in lines if each.mean >= chart.LEVEL]
    slow = [(each.work.name, _span(each)) for each in lines if each.mean < chart.LEVEL]
    rows = ((*left, *right) for left, right in zip_longest(fast, slow, fillvalue=("", "")))
    return tables.table(("as fast or faster", "speed", "slower", "speed"), rows)


def _section(name: str, results: Results) -> str:
    section, versions = results.sections[name], results.versions
    setting = (
        f"{_model(results.hardware['GPU'])}, cuDNN {versions['cuDNN']}, PyTorch {versions['PyTorch'].split('+')[0]}"
    )
    method = " ".join([f"**{section.title}** (`{name}`; {setting}).", section.method, *results.notes])
    rows = [replace(row, details={k: v for k, v in row.details.items() if "fastest" not in k}) for row in section.rows]
    if len(rows) > _MOST_ROWS:
        return textwrap.fill(f"{method} {tables.ratios_in_short(rows)}", tables.WIDTH, break_on_hyphens=False)
    return f"{textwrap.fill(method, tables.WIDTH, break_on_hyphens=False)}\n\n{tables.figures(rows, section.unit)}"
