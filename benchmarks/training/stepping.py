"""One step of training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch


def step(model: Any, optimizer: Any, batch: Sequence[Any], autocast: Any = None, scaler: Any = None) -> Any:
    """Forward, under autocast to that type if one is given, then backward and the update. Gives the loss.

    Nothing waits for the GPU, so with a fused optimizer the step can be captured.
    """
    optimizer.zero_grad()
    with torch.autocast(batch[0].device.type, autocast, enabled=autocast is not None, cache_enabled=False):
        loss = model(*batch)
    if scaler is None:
        loss.backward()
        optimizer.step()
    else:
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    return loss.detach()
