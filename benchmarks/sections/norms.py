"""Layer and RMS norm's kernel time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import torch
from harness import PASSES, in_float64, random, time_kernels, with_autograd, with_operation
from report.results import OURS, PYTORCH, Row

import cudnn_py as dnn
from sections import Case

_SHAPES = ((16384, 4096), (32768, 768))
_EPS = 1e-5
_NORMS = {  # ours, PyTorch's, and the number of parameters
    "layer": (dnn.LayerNorm(eps=_EPS), torch.nn.functional.layer_norm, 2),
    "RMS": (dnn.RMSNorm(eps=_EPS), torch.nn.functional.rms_norm, 1),
}


def cases() -> Iterator[Case]:
    """Beside PyTorch's own kernels, with parameters in the type of the data."""
    for norm, shape, dtype, (name, backward) in product(_NORMS, _SHAPES, ("bfloat16", "float32"), PASSES.items()):
        labels = {"norm": norm, "shape": str(shape), "type": dtype, "pass": name}
        yield labels, partial(_measure, norm, shape, dtype, backward)


def _measure(norm: str, shape: tuple[int, int], dtype: str, backward: bool, row: Row) -> None:
    op, function, count = _NORMS[norm]
    inputs = [random(size, dtype) for size in (shape, *[shape[1:]] * count)]
    dy = random(shape, dtype) if backward else None

    def normalize(x: Any, *parameters: Any) -> Any:
        return function(x, x.shape[1:], *parameters, eps=_EPS)

    sides = {OURS: partial(with_operation, op, inputs, dy), PYTORCH: partial(with_autograd, normalize, inputs, dy)}
    time_kernels(row, sides, in_float64(normalize, inputs, dy))
