"""The CTC loss."""

from __future__ import annotations

from typing import Any

import torch

from cudnn_py.ops.ctc_loss.operation import CTCLoss
from cudnn_py.torch.arguments import Lengths, indices, operation
from cudnn_py.torch.dispatch import apply


def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> torch.Tensor:
    """As `torch.nn.functional.ctc_loss`. As there, lengths on the GPU are read back, which waits for it."""
    op = operation(CTCLoss, blank=blank, reduction=reduction, zero_infinity=bool(zero_infinity))
    steps = indices("ctc_loss", "input_lengths", _on_host(input_lengths))
    counts = indices("ctc_loss", "target_lengths", _on_host(target_lengths))
    return apply(op, log_probs, indices("ctc_loss", "targets", targets), steps, counts)


def _on_host(lengths: Any) -> Any:
    if not isinstance(lengths, torch.Tensor):
        return lengths
    return (lengths.cpu() if lengths.is_cuda else lengths).reshape(-1)
