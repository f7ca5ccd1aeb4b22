"""PyTorch's global flags, read so that compiled code follows them.

Each name of `_READERS` is also an attribute of this module, computed on each read. `torch.compile` guards on such an
attribute, so it compiles again when a flag changes. It could not trace the calls behind them.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.backends import cuda, cudnn

from cudnn_py.torch import releases

_MODULE = sys.modules[__name__]


def read_determinism() -> tuple[bool, bool]:
    """Tell whether results must be deterministic, and whether a call that cannot be only warns."""
    if torch.backends.cudnn.deterministic:
        return True, False
    is_required = torch.are_deterministic_algorithms_enabled()
    return is_required, is_required and torch.is_deterministic_algorithms_warn_only_enabled()


def _allows_tf32(what: str, owner: Any, name: str) -> bool:
    if not releases.HAS_FP32_PRECISION:
        raise releases.too_old(f"cudnn_py.torch's {what}")
    return bool(getattr(owner, name).fp32_precision == "tf32")


_READERS: dict[str, Callable[[], Any]] = {
    "determinism": read_determinism,
    "convolution": lambda: (_allows_tf32("convolution", cudnn, "conv"), cudnn.benchmark),
    "matmul": lambda: _allows_tf32("linear or attention", cuda, "matmul"),
    "rnn": lambda: _allows_tf32("rnn", cudnn, "rnn"),
}


def get(name: str) -> Any:
    """Read a flag. "convolution" gives `allow_tf32` and `autotune`, and "matmul" and "rnn" give `allow_tf32`."""
    return getattr(_MODULE, name) if torch.compiler.is_compiling() else _READERS[name]()


def __getattr__(name: str) -> Any:
    if name not in _READERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _READERS[name]()
