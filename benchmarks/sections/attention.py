"""Fused attention's kernel time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

import frontend
from harness import PASSES, in_float64, random, time_kernels, with_autograd, with_operation
from report.results import FRONTEND, OURS, PYTORCH, Row
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import cudnn_py as dnn
from sections import Case

SHAPE = (2, 16, 8192, 128)


def cases() -> Iterator[Case]:
    """`ScaledDotProductAttention` on (2, 16, 8192, 128) in bfloat16. PyTorch uses its cuDNN backend. The speed
    ratio is against the faster of PyTorch and the frontend.
    """
    for (name, backward), causal in product(PASSES.items(), (False, True)):
        yield {"pass": name, "mask": "causal" if causal else "no mask"}, partial(_measure, backward, causal)


def _measure(backward: bool, causal: bool, row: Row) -> None:
    inputs = [random(SHAPE, "bfloat16") for _ in range(3)]
    dy = random(SHAPE, "bfloat16") if backward else None
    attend = partial(scaled_dot_product_attention, is_causal=causal)
    # Heads are independent, so the last one can be checked alone.
    expected = in_float64(attend, [x[-1:, -1:] for x in inputs], None if dy is None else dy[-1:, -1:])
    sides = {
        OURS: partial(with_operation, dnn.ScaledDotProductAttention(causal=causal), inputs, dy),
        PYTORCH: partial(with_autograd, attend, inputs, dy),
    }
    if frontend.cudnn:
        sides[FRONTEND] = partial(frontend.attention, inputs, dy, causal)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        time_kernels(row, sides, expected, repeats=1)
