"""Proof of whose functions a model ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any


class Counted:
    """Stands for a module of functions, and counts the calls of each in `calls`."""

    def __init__(self, functions: Any) -> None:
        self._functions = functions
        self.calls: Counter[str] = Counter()

    def stop(self) -> None:
        """From now on, give the functions that have been called as they are."""
        vars(self).update({name: getattr(self._functions, name) for name in self.calls})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self._functions, name)

        def counted(*arguments: Any, **keywords: Any) -> Any:
            self.calls[name] += 1
            return function(*arguments, **keywords)

        return counted
