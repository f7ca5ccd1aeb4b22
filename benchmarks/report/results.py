"""What a run found, and the JSON file that holds it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

FORMAT, VERSION = "cudnn_py benchmark results", 1

# The sides, as the figures of a row are named.
OURS, PYTORCH, FRONTEND, BARE = "cudnn_py", "PyTorch", "frontend", "bare ctypes"
BOUND, CHECKED, ALLOCATING = "bound run", "call with out=", "call that allocates"
PLANNED, WITH_HANDLE = "plan's call with out=", "call with out= and handle="
COPY, FIXED_FUNCTION = "plain copy", "fixed-function route"
KNOWN_LENGTH, SECOND_PROCESS = "at a known length", "second process"
UNCHECKED, WITH_CHECK = "check=False", "with the check"
COMPILED, UNFUSED, JAX = "compiled", "without the fusion", "JAX"

COMPILATIONS = "compilations"
"""The key of a row's log of compilations, and of an error in counting them."""

WHOLE_CASE = "the case"
"""The key of an error that belongs to no single side."""


def compilations_in(phase: str) -> str:
    """Name the detail that counts a phase's compilations."""
    return f"{COMPILATIONS}, {phase}"


def fastest_way_of(side: str) -> str:
    """Name the detail that says which of a side's ways gave its figure."""
    return f"fastest way of {side}"


@dataclass
class Row:
    """One case. `figures` are in the section's unit, and `errors` holds a traceback for each side that failed.

    Details that are lists are for readers of the JSON file, and are left out of the tables.
    """

    case: dict[str, str]
    figures: dict[str, float] = field(default_factory=dict)
    details: dict[str, str | float | list[str]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return ", ".join(self.case.values())

    def ratio(self, above: str, below: str) -> float | None:
        if above not in self.figures or not self.figures.get(below):
            return None
        return self.figures[above] / self.figures[below]

    @property
    def speed_ratio(self) -> float | None:
        """The time of the faster of PyTorch and the frontend over ours. Unknown if either failed."""
        if any(name.startswith((PYTORCH, FRONTEND)) for name in self.errors):
            return None
        ratios = (self.ratio(rival, OURS) for rival in (PYTORCH, FRONTEND))
        return min((ratio for ratio in ratios if ratio is not None), default=None)


@dataclass
class Section:
    title: str
    unit: str
    method: str = ""
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    complete: bool = False


@dataclass
class Results:
    hardware: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sections: dict[str, Section] = field(default_factory=dict)

    def failures(self) -> Iterator[tuple[str, str]]:
        """Where each failure happened, and its traceback."""
        for name, section in self.sections.items():
            for row in section.rows:
                for side, error in row.errors.items():
                    yield f"{name}: {row.label}: {side}", error

    def save(self, path: Path, targets: Sequence[dict[str, Any]] = ()) -> None:
        """Replace the file in one step, so that a process that is stopped leaves a whole one."""
        data = {"format": FORMAT, "version": VERSION, **asdict(self), "targets": list(targets)}
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(data, indent=1, allow_nan=False) + "\n", "utf-8")
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> Results:
        """The stored targets are for other readers; here they are worked out again from the figures."""
        data = json.loads(path.read_text("utf-8"))
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f"{path} does not hold {FORMAT}")
        if data.get("version") != VERSION:
            raise ValueError(f"{path} has version {data.get('version')} of the format, but this reads {VERSION}")
        sections = {
            name: Section(**{**section, "rows": [Row(**row) for row in section["rows"]]})
            for name, section in data["sections"].items()
        }
        return cls(data["hardware"], data["versions"], data["notes"], sections)
