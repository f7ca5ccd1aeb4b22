"""Where cuDNN is known to crash or to give wrong values, and how each case is avoided.

tools/gen_docs.py writes docs/reference/faults.md from this table.
"""

from __future__ import annotations

from collections.abc import Sequence

from cudnn_py import _checks, loader
from cudnn_py.runtime.faults import (  # noqa: F401  (each adds its rows)
    attention,
    attention_reported,
    convolution,
    ctc,
    fixed_function,
    fusions,
    multi_head_attention,
    nodes,
    pointwise,
    special_nodes,
)
from cudnn_py.runtime.faults.fault import ROWS

TABLE = sorted(ROWS, key=lambda fault: fault.name)
FAULTS = {fault.name: fault for fault in TABLE}


def applies(name: str, version: Sequence[int], compute_capability: Sequence[int] | None = None) -> bool:
    """Whether that cuDNN has the fault, on a GPU of that compute capability or, for None, on any."""
    return FAULTS[_checks.choice("name", name, FAULTS)].applies(version, compute_capability)


def has_fault(name: str, compute_capability: Sequence[int] | None = None) -> bool:
    """As `applies`, for the cuDNN that is loaded."""
    return applies(name, loader.load().version, compute_capability)
