"""FP8 `Linear` beside `torch._scaled_mm`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from harness import DEVICE, Side, random, time_kernels
from report.results import OURS, PYTORCH, Row

import cudnn_py as dnn
from sections import Case

_SIZES = [(8192, 4096, 4096), (4096, 14336, 4096), (16384, 1536, 6144), (2000, 3072, 3072), (64, 5120, 13824)]
_CHECKED_ROWS = 64


def cases() -> Iterator[Case]:
    """The output alone, in bfloat16, from float8_e4m3fn operands of (rows, in, out). PyTorch is `torch._scaled_mm`
    with its default accumulation. Only the first shape was tuned on.
    """
    for sizes, scales in product(_SIZES, ("tensor", "row")):
        yield {"sizes": str(sizes), "a scale for each": scales}, partial(_measure, *sizes, scales == "row")


def _measure(rows: int, inputs: int, outputs: int, by_row: bool, row: Row) -> None:
    x, weight = (random((size, inputs), "float32").to(torch.float8_e4m3fn) for size in (rows, outputs))
    x_descale, weight_descale = (torch.rand(size if by_row else 1, 1, device=DEVICE) + 0.5 for size in (rows, outputs))
    op, descales = dnn.Linear(dynamic=False), (x_descale, weight_descale.view(1, -1))
    sides = {
        OURS: lambda: Side(partial(op, x, weight, x_descale=x_descale, weight_descale=weight_descale)),
        PYTORCH: lambda: Side(partial(torch._scaled_mm, x, weight.T, *descales, out_dtype=torch.bfloat16)),
    }
    last_rows = (x.double() * x_descale)[-_CHECKED_ROWS:]
    time_kernels(row, sides, [last_rows @ (weight.double() * weight_descale).T])
