"""The warning that an operation has fallen to a slow route."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from cudnn_py.arrays.dtypes import FLOAT64
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.ops.base.contract import Definition, Route

_logger = logging.getLogger("cudnn_py.routes")
warned: set[tuple[str, str]] = set()
"""The names of operations, each with that of a route."""


def warn_once(operation: str, route: str, reason: str) -> None:
    if (operation, route) not in warned:
        warned.add((operation, route))
        _logger.warning("%s takes its route %r, which is several times slower: %s", operation, route, reason)


def warn_if_slow(op: Definition, route: Route, first: TensorSpec, refusals: Iterable[object]) -> None:
    """Stay silent if the user asked for the route, by its name or with float64 as the `first` array."""
    if route.is_slow and not op.route and first.dtype != FLOAT64:
        reason = (
            "; ".join(dict.fromkeys(map(str, refusals))) or f"no other takes {first.dtype} with these options and sizes"
        )
        warn_once(type(op).__name__, route.name, reason)
