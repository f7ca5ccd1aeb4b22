"""The results as Markdown."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from report import targets
from report.results import Results, Row, Section

WIDTH = 120


def markdown(results: Results) -> str:
    """The targets come last, where a reader of the terminal sees them first."""
    setting = "; ".join(f"{name}: {value}" for name, value in (results.hardware | results.versions).items())
    blocks = [textwrap.fill(text, WIDTH) for text in (setting, *results.notes) if text]
    for section in results.sections.values():
        blocks += _section(section)
    if judged := targets.judge(results):
        rows = [(t.measure, f"{t.relation} {t.limit:g}", number(t.figure), t.verdict) for t in judged]
        blocks += ["## Targets", table(("measure", "target", "figure", "verdict"), rows)]
    return "\n\n".join(blocks)


def number(value: str | float | None) -> str:
    """Three significant digits, without an exponent for large values."""
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def figures(rows: Sequence[Row], unit: str) -> str:
    labels, sides = (
        list(dict.fromkeys(name for row in rows for name in getattr(row, part))) for part in ("case", "figures")
    )
    details = list(dict.fromkeys(name for row in rows for name in _brief_details(row)))
    has_ratios = bool(_ratios(rows))

    def cells(row: Row) -> Iterable[str]:
        yield from (row.case.get(name, "") for name in labels)
        yield from (number(row.figures.get(name, "failed" if _failed(row, name) else None)) for name in sides)
        if has_ratios:
            yield "" if row.speed_ratio is None else f"{row.speed_ratio:.2f}"
        yield from (number(_brief_details(row).get(name)) for name in details)

    heading = [*labels, *(f"{name}, {unit}" for name in sides), *["speed ratio"] * has_ratios, *details]
    return table(heading, map(cells, rows))


def ratios_in_short(rows: Sequence[Row]) -> str:
    """Empty unless there are three ratios or more."""
    if len(ratios := _ratios(rows)) < 3:
        return ""
    return f"The lowest ratio is {min(ratios):.2f}, and the geometric mean {geometric_mean(ratios):.2f}."


def _ratios(rows: Sequence[Row]) -> list[float]:
    return [row.speed_ratio for row in rows if row.speed_ratio is not None]


def _section(section: Section) -> list[str]:
    rows = section.rows
    blocks = [f"## {section.title}", textwrap.fill(section.method, WIDTH), figures(rows, section.unit)]
    blocks.append(ratios_in_short(rows))
    if failed := sum(bool(row.errors) for row in rows):
        blocks.append(f"Something failed in {failed} of these cases.")
    if not section.complete:
        blocks.append("This section did not finish.")
    return [block for block in blocks if block]


def _brief_details(row: Row) -> dict[str, str | float]:
    return {name: value for name, value in row.details.items() if not isinstance(value, list)}


def _failed(row: Row, side: str) -> bool:
    return bool(row.errors) and (not row.figures or any(name.startswith(side) for name in row.errors))


def table(heading: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])
