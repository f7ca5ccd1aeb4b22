"""The rules for the single nodes of attention and of its steps."""

# mypy: warn-return-any=False

from __future__ import annotations

import numpy as np

from cudnn_py.graph.evaluation.matrices import shared_heads
from cudnn_py.graph.evaluation.operands import Array, Box, Operands, positions, widened


def _softmax(x: Array, sink: Array | float = -np.inf) -> dict[str, Array]:
    top = np.maximum(x.max(-1, keepdims=True), sink)
    powers = np.exp(x - top)
    total = powers.sum(-1, keepdims=True) + np.exp(sink - top)
    return {"y": powers / total, "stats": top + np.log(total), "max": top, "sum_exp": total}


def softmax(operands: Operands, key: str, box: Box) -> Array:
    x = operands.read("x", widened(box, operands.specs["x"].shape, [3]))
    results = _softmax(x, operands.read("sink", box) if "sink" in operands.reads else -np.inf)
    return results[key][..., box[3].start : box[3].stop]


def sdpa(operands: Operands, key: str, box: Box) -> Array:
    batch, heads, queries, parts = box
    count, (keys, size) = operands.specs["q"].shape[1], map(range, operands.specs["k"].shape[2:])
    operands.spend(len(batch) * len(heads) * len(queries) * len(keys))
    q, k = operands.read("q", (*box[:3], size)), shared_heads(operands, "k", (batch, heads, keys, size), count)
    scores = q @ k.swapaxes(2, 3) * operands.read("scale")
    if "subgraph" in operands.reads:
        scores = np.where(np.asarray(keys) <= positions(box, 2), scores, -np.inf)
    results = _softmax(scores)
    return (
        results["y"] @ shared_heads(operands, "v", (batch, heads, keys, parts), count) if key == "o" else results[key]
    )


def rope(operands: Operands, key: str, box: Box) -> Array:
    shape, size = operands.specs["x"].shape, operands.node.option("rope_dim")
    angles = operands.read("freqs", (box[2], range(1), range(1), range(size // 2)))[:, 0, 0]
    kept, first, second = np.split(operands.read("x", widened(box, shape, [3])), [shape[3] - size, -size // 2], 3)
    turned = (first + 1j * second) * np.exp(1j * angles)
    y = np.concatenate([kept, turned.real, turned.imag], 3) * operands.node.option("output_scale")
    return y[..., box[3].start : box[3].stop]


def band_mask(operands: Operands, key: str, box: Box) -> Array:
    distance = positions(box, 3) - positions(box, 2)
    if "left_bound" in operands.reads:
        is_kept = distance > -operands.read("left_bound")
    else:
        is_kept = distance <= (operands.read("shift_right_bound") if "shift_right_bound" in operands.reads else 0)
    return np.where(is_kept, operands.read("x", box), operands.read("b"))


def band_matrix(operands: Operands, key: str, box: Box) -> Array:
    """Expanding shifts each row so that the band ends on the diagonal, and contracting shifts it back."""
    shifts = positions(box, 2) - operands.node.option("lower_bandwidth")
    columns = positions(box, 3) + (shifts if operands.node.kind.startswith("contract") else -shifts)
    x = operands.read_padded("x", (*box[:3], range(columns.min(), columns.max() + 1)))
    return np.take_along_axis(x, columns - columns.min(), 3)
