"""PyTorch's global flags, as the last arguments of each custom operation.

`convolution`, `matmul` and `other` are attributes that are computed on each read. `torch.compile` guards on an
attribute of a module, so it compiles again when a flag changes. It could not trace the calls behind them.
"""

from __future__ import annotations

import torch

from cudnn_py.torch import releases

SCHEMA = "bool deterministic, bool allow_tf32, bool autotune, bool warn_only"


def __getattr__(name: str) -> tuple[bool, bool, bool, bool]:
    cudnn = torch.backends.cudnn
    if not releases.HAS_FP32_PRECISION and name in ("convolution", "matmul"):
        raise releases.too_old(f"cudnn_py.torch's {'attention' if name == 'matmul' else name}")
    if name == "convolution":
        allow_tf32, autotune = cudnn.conv.fp32_precision == "tf32", cudnn.benchmark
    elif name == "matmul":
        allow_tf32, autotune = torch.backends.cuda.matmul.fp32_precision == "tf32", False
    elif name == "other":
        allow_tf32, autotune = False, False
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if cudnn.deterministic:
        return True, allow_tf32, autotune, False
    deterministic = torch.are_deterministic_algorithms_enabled()
    return deterministic, allow_tf32, autotune, deterministic and torch.is_deterministic_algorithms_warn_only_enabled()
