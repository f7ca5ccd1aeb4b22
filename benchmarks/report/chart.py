"""The speed ratios and the host times as an SVG chart. Needs matplotlib."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from report.results import ALLOCATING, BOUND, CHECKED, Results, Section
from report.summary import Line
from report.tables import number

_OURS, _OTHERS, _SLOWER = "#2b6ca3", "#a0a0a0", "#d0702a"
LEVEL = 0.95  # a ratio below this is drawn as a loss
_INCHES_PER_BAR, _INCHES_PER_PANEL = 0.16, 0.55
# Text stays text, which keeps the file small, and the salt makes its ids the same in every run.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "cudnn_py", "font.size": 8, "axes.titlesize": 9}

_Bar = tuple[str, float, str]  # label, length, colour
_Panel = tuple[str, list[_Bar], bool]  # title, bars, and whether they are ratios


def draw(results: Results, path: Path) -> bool:
    """Draw every case of a run. Returns whether there was anything to draw."""
    panels: list[_Panel] = []
    for name, section in results.sections.items():
        if name == "host":
            panels += [(title, bars, False) for title, bars in _host_times(section)]
        else:
            bars = _speed_ratios((row.label, row.speed_ratio) for row in section.rows)
            panels.append((f"{section.title}: speed ratio, higher is better", bars, True))
    if panels := [panel for panel in panels if panel[1]]:
        _save(results.hardware.get("GPU", ""), panels, path)
    return bool(panels)


def draw_summary(lines: Sequence[Line], path: Path) -> None:
    bars = _speed_ratios((line.work.name, line.mean) for line in lines)
    _save("", [("Speed ratio, as a geometric mean: higher is better", bars, True)], path)


def _save(title: str, panels: Sequence[_Panel], path: Path) -> None:
    import matplotlib.style
    from matplotlib.figure import Figure

    heights = [len(bars) * _INCHES_PER_BAR for _, bars, _ in panels]
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(8, sum(heights) + _INCHES_PER_PANEL * len(panels) + 0.3), layout="constrained")
        figure.suptitle(title)
        column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, panel in zip(column, panels, strict=True):
            _panel(axes, *panel)
        figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})


def _speed_ratios(ratios: Iterable[tuple[str, float | None]]) -> list[_Bar]:
    return [(label, ratio, _SLOWER if ratio < LEVEL else _OURS) for label, ratio in ratios if ratio is not None]


def _host_times(section: Section) -> list[tuple[str, list[_Bar]]]:
    ours = (BOUND, CHECKED, ALLOCATING)
    return [
        (
            f"Host time of {row.label}: {section.unit}, lower is better",
            [(side, time, _OURS if side in ours else _OTHERS) for side, time in row.figures.items()],
        )
        for row in section.rows
    ]


def _panel(axes: Any, title: str, bars: list[_Bar], ratios: bool) -> None:
    labels, lengths, colours = zip(*bars, strict=True)
    # A clip path's id would depend on the last bits of the layout, which vary from run to run.
    drawn = axes.barh(range(len(bars)), lengths, color=colours, height=0.7, clip_on=False)
    texts = [f"{length:.2f}" if ratios and length < 10 else number(length) for length in lengths]
    axes.bar_label(drawn, texts, padding=3, zorder=3, bbox={"facecolor": "white", "linewidth": 0, "pad": 0})
    axes.set_yticks(range(len(bars)), labels)
    axes.set_title(title, loc="left")
    axes.set(xlim=(0, 1.12 * max(1, *lengths)), ylim=(len(bars) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    if ratios:
        axes.axvline(1, color="black", linewidth=0.8, clip_on=False)
