"""One row of the table of faults."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cudnn_py import _foreign
from cudnn_py.errors import NotSupportedError


@dataclass(frozen=True, kw_only=True)
class Fault:
    """A fault counts for every version and GPU that it is not known to spare."""

    name: str
    condition: str
    effect: str
    route: str
    """What is done about it, or what the caller can do."""
    evidence: str = "measured on an H200 with 9.19.0"
    versions: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The first and last that have it. (9, 14) stands for every 9.14.x."""
    capabilities: tuple[tuple[int, int], tuple[int, int]] | None = None
    """The lowest and highest compute capability that have it."""

    def applies(self, version: Sequence[int], compute_capability: Sequence[int] | None = None) -> bool:
        return _between(version, self.versions) and _between(compute_capability, self.capabilities)

    def refusal(self, version: Sequence[int], subject: str) -> NotSupportedError:
        return NotSupportedError(
            f"{subject} meets the fault {self.name!r} of cuDNN {_foreign.dotted(version)}. "
            f"For {self.condition}, {self.effect}.\n  {self.route}"
        )


def _between(value: Sequence[int] | None, bounds: tuple[tuple[int, ...], tuple[int, ...]] | None) -> bool:
    return (
        value is None or bounds is None or (bounds[0] <= tuple(value) and tuple(value[: len(bounds[1])]) <= bounds[1])
    )


ON_H100 = "measured on an H100 with 9.19.0"
REPORTED = "reported by users of other bindings"
IN_SOURCE = "read in the kernel source that 9.19.0 compiles at run time"
