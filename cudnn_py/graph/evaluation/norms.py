"""The rules for the norms. Backward uses the statistics that it is given, whether or not they are those of x."""

# mypy: warn-return-any=False

from __future__ import annotations

import math

from cudnn_py.graph.evaluation.operands import Array, Box, Operands, cropped, widened
from cudnn_py.graph.structure import with_rank


def _normalized_axes(operands: Operands) -> tuple[int, ...]:
    mode, rank = operands.node.mode, operands.specs["x"].ndim
    if mode in ("batch", "instance"):
        return (0,) * (mode == "batch") + tuple(range(2, rank))
    if mode == "adaptive_layer":
        return (rank - 1,)
    scale = with_rank(operands.specs["scale"], rank).shape
    return tuple(range(next(axis for axis, size in enumerate(scale) if size > 1), rank))


def forward(operands: Operands, key: str, box: Box) -> Array:
    axes, shape = _normalized_axes(operands), operands.specs["x"].shape
    x = operands.read("x", rows := widened(box, shape, axes))
    mean = x.mean(axes, keepdims=True) * (operands.node.mode != "rms")
    variance = ((x - mean) ** 2).mean(axes, keepdims=True)
    inv_std = (variance + operands.read("epsilon")) ** -0.5
    if key == "y":
        y = (cropped(x, rows, box) - mean) * inv_std * operands.read("scale", box)
        return y + (operands.read("bias", box) if "bias" in operands.reads else 0)
    if key in ("mean", "inv_variance"):
        return mean if key == "mean" else inv_std
    count, momentum = math.prod(shape[axis] for axis in axes), operands.read("exp_avg_factor")
    latest = mean if key == "output_running_mean" else variance * count / (count - 1)
    return (1 - momentum) * operands.read(key.replace("output", "input"), box) + momentum * latest


def backward(operands: Operands, key: str, box: Box) -> Array:
    shape, is_centred = operands.specs["x"].shape, operands.node.mode != "rms"
    added = len(shape) - len(box)
    axes = _normalized_axes(operands)
    if key != "dx":
        axes = tuple(axis for axis, size in enumerate(with_rank(operands.specs[key], len(shape)).shape) if size == 1)
    rows = widened((range(1),) * added + box, shape, axes)
    dy, inv_std = operands.read("dy", rows), operands.read("inv_variance", rows)
    unit = (operands.read("x", rows) - (operands.read("mean", rows) if is_centred else 0)) * inv_std
    if key != "dx":
        return (dy * unit if key == "dscale" else dy).sum(axes, keepdims=True)[(0,) * added]
    inner = dy * operands.read("scale", rows)
    offset, slope = inner.mean(axes, keepdims=True) * is_centred, (inner * unit).mean(axes, keepdims=True)
    return cropped(inv_std * (inner - offset - unit * slope), rows, box)


def _whole_channels(operands: Operands, box: Box) -> tuple[Box, tuple[int, ...]]:
    shape = operands.specs["x"].shape
    return widened(box, shape, axes := (0, *range(2, len(shape)))), axes


def channel_sums(operands: Operands, key: str, box: Box) -> Array:
    rows, axes = _whole_channels(operands, box)
    return (operands.read("x", rows) ** (1 if key == "sum" else 2)).sum(axes, keepdims=True)


def finalize(operands: Operands, key: str, box: Box) -> Array:
    count, momentum = operands.read("accum_count"), operands.read("exp_averate_factor")
    mean = operands.read("y_sum", box) / count
    variance = operands.read("y_sq_sum", box) / count - mean**2
    if key.startswith("updated"):
        latest = mean if key.endswith("mean") else variance * count / (count - 1)
        return (1 - momentum) * operands.read(key.replace("updated", "prev"), box) + momentum * latest
    inv_std = (variance + operands.read("epsilon")) ** -0.5
    scale = operands.read("scale", box) * inv_std
    bias = operands.read("bias", box) - mean * scale
    return {"saved_mean": mean, "saved_inv_std": inv_std, "eq_scale": scale, "eq_bias": bias}[key]


def backward_weights(operands: Operands, key: str, box: Box) -> Array:
    rows, axes = _whole_channels(operands, box)
    dy, x, mean, inv_std, scale = (operands.read(name, rows) for name in ("dy", "x", "mean", "invstd", "bn_scale"))
    dscale, dbias = (terms.sum(axes, keepdims=True) for terms in (dy * (x - mean) * inv_std, dy))
    share = scale * inv_std / math.prod(dy.shape[axis] for axis in axes)
    x_factor = -share * inv_std * dscale
    factors = {"eq_dy_scale": scale * inv_std, "eq_x_scale": x_factor, "eq_bias": -share * dbias - mean * x_factor}
    return {"dbn_scale": dscale, "dbn_bias": dbias, **factors}[key]
