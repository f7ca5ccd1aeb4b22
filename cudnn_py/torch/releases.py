"""What older releases of PyTorch lack. Features are checked, since a nightly's version does not tell which it has."""

from __future__ import annotations

import torch

from cudnn_py.errors import NotSupportedError

HAS_FP32_PRECISION = hasattr(torch.backends.cudnn, "conv")
"""The TF32 flags of 2.9, which convolution and attention follow."""


def require_exact_strides() -> None:
    """Every custom operation has this tag, which came with 2.8."""
    if not hasattr(getattr(torch, "Tag", None), "needs_exact_strides"):
        raise too_old("cudnn_py.torch")


def too_old(what: str) -> NotSupportedError:
    return NotSupportedError(
        f"{what} needs PyTorch 2.9 or later, and this is {torch.__version__}; "
        "upgrade it, or pass the tensors to cudnn_py's operations, which take them from older releases too"
    )
