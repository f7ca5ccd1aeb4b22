"""The rules for matrix products, and for the nodes that move or scale their operands."""

# mypy: warn-return-any=False

from __future__ import annotations

import numpy as np

from cudnn_py import reference
from cudnn_py.arrays.spec import TensorSpec, byte_range, moving_axes
from cudnn_py.errors import BadParamError
from cudnn_py.graph.evaluation.operands import Array, Box, Operands, cropped, positions, whole
from cudnn_py.graph.structure import with_rank


def shared_heads(operands: Operands, key: str, box: Box, heads: int) -> Array:
    """Read a box of an operand as if it had that many heads, where each of its own stands for several."""
    if len(box) != 4 or not 1 < (own := with_rank(operands.specs[key], 4).shape[1]) < heads:
        return operands.read(key, box)
    shared = np.asarray(box[1]) // (heads // own)
    return operands.read(key, (box[0], range(shared[0], shared[-1] + 1), *box[2:])).take(shared - shared[0], -3)


def matmul(operands: Operands, key: str, box: Box) -> Array:
    *batch, rows, columns = box
    inner = range(operands.specs["a"].shape[-1])
    a = operands.read("a", (*batch, rows, inner))
    b = shared_heads(operands, "b", (*batch, inner, columns), operands.specs["c"].shape[1])

    def own_size(name: str) -> Array | float:
        if (port := f"gemm_{name}_override") not in operands.reads:
            return np.inf
        return operands.read(port).reshape(-1, *[1] * (len(box) - 1))[box[0].start : box[0].stop]

    if not np.all(is_term := np.asarray(inner) < own_size("k")):
        a, b = np.where(is_term, a, 0), np.where(is_term.swapaxes(-1, -2), b, 0)
    is_inside = (positions(box, -2) < own_size("m")) & (positions(box, -1) < own_size("n"))
    return np.where(is_inside, reference.matmul(a, b), operands.node.option("padding_value", 0))


def places(spec: TensorSpec, box: Box | None = None) -> Array:
    """Give the elements' distances from the start of the tensor's memory."""
    box = box or whole(spec.shape)
    return np.asarray(sum(positions(box, axis) * stride for axis, stride in enumerate(spec.strides)))


def in_memory(values: Array, spec: TensorSpec) -> Array:
    """Lay the values out as the spec does, with NaN in the gaps."""
    memory = np.full(byte_range(spec)[1] // spec.dtype.itemsize, np.nan)
    memory[places(spec)] = values
    return memory


def reshape(operands: Operands, key: str, box: Box) -> Array:
    x, y = operands.specs["x"], operands.specs["y"]
    old, new = ([*zip(spec.strides, spec.shape, strict=True)] for spec in (x, y))
    if sorted(old) == sorted(new) and len(set(moving_axes(x))) == len(moving_axes(x)):  # only the axes move
        order = np.empty(len(old), int)
        order[sorted(range(len(new)), key=new.__getitem__)] = sorted(range(len(old)), key=old.__getitem__)
        return operands.read("x", tuple(box[axis] for axis in np.argsort(order))).transpose(order)
    memory, wanted = in_memory(operands.read("x"), x), places(y, box)
    if wanted.max() >= len(memory):
        raise BadParamError(f"the strides {y.strides} reach beyond the memory of x, which has the strides {x.strides}")
    return memory[wanted]


def paged_cache_load(operands: Operands, key: str, box: Box) -> Array:
    count, _, page_size, size = operands.specs["container"].shape
    y = operands.specs["y"]
    are_keys = y.shape[3] != size or (y.shape[2] == size and y.strides[2] == 1)
    batch, heads, steps, parts = (*box[:2], box[3], box[2]) if are_keys else box
    table, lengths = (operands.read(name).astype(int) for name in ("page_table", "sequence"))
    result = np.zeros((len(batch), len(heads), len(steps), len(parts)))
    for row, entry in zip(result, batch, strict=True):
        stop = min(steps.stop, lengths.flat[entry])
        for first in range(steps.start - steps.start % page_size, stop, page_size):
            if not 0 <= (page := table[entry, 0, first // page_size, 0]) < count:
                raise BadParamError(f"page_table names page {page}, but container has {count} pages")
            used = range(max(first, steps.start), min(first + page_size, stop))
            within = range(used.start - first, used.stop - first)
            values = operands.read("container", (range(page, page + 1), heads, within, parts))
            if used:
                cropped(row, (heads, steps, parts), (heads, used, parts))[...] = values[0]
    return result.swapaxes(2, 3) if are_keys else result


def grouped_matmul(operands: Operands, key: str, box: Box) -> Array:
    (_, count, inner), rows = operands.specs["token"].shape, np.asarray(box[1])
    starts, total = operands.read("first_token_offset").ravel(), operands.specs["output"].shape[1]
    if starts[0] or (np.diff([*starts, total]) < 0).any():
        raise BadParamError(f"starts is {starts.astype(int)}, but must rise from 0 to at most the {total} rows")
    sources = rows
    if operands.node.mode == "gather":
        tokens = operands.read("token_index").ravel().astype(int)
        if not 0 <= tokens.min() <= tokens.max() < count:
            raise BadParamError(f"tokens runs from {tokens.min()} to {tokens.max()}, but x has {count} rows")
        sources = tokens[rows]
    groups, result = np.searchsorted(starts, rows, "right") - 1, np.empty((len(rows), len(box[2])))
    if np.ptp(sources) < 8 * len(sources):
        x = operands.read("token", (box[0], range(sources.min(), sources.max() + 1), range(inner)))[0]
        x = x[sources - sources.min()]
    else:  # a few rows that lie far apart
        x = np.array([operands.read("token", (box[0], range(row, row + 1), range(inner)))[0, 0] for row in sources])
    for group in np.unique(groups):
        w = operands.read("weight", (range(group, group + 1), range(inner), box[2]))[0]
        result[groups == group] = x[groups == group] @ w
    return result


def dequantize(operands: Operands, key: str, box: Box) -> Array:
    blocks = [positions(box, axis) // size for axis, size in enumerate((1, *operands.node.option("block_size")))]
    scale = operands.read("scale", tuple(range(own.min(), own.max() + 1) for own in blocks))
    return operands.read("x", box) * scale[tuple(own - own.min() for own in blocks)]


def sliced(operands: Operands, key: str, box: Box) -> Array:
    axes = [*zip(box, operands.node.option("start_indices"), operands.node.option("strides"), strict=True)]
    x = operands.read("x", tuple(range(at + part[0] * step, at + part[-1] * step + 1) for part, at, step in axes))
    return x[tuple(slice(None, None, step) for _, _, step in axes)]


def concatenate(operands: Operands, key: str, box: Box) -> Array:
    axis, parts = operands.node.option("axis"), []
    wanted = box[axis]
    for name in operands.reads:
        size = operands.specs[name].shape[axis]
        if inside := range(max(wanted.start, 0), min(wanted.stop, size)):
            parts.append(operands.read(name, (*box[:axis], inside, *box[axis + 1 :])))
        wanted = range(wanted.start - size, wanted.stop - size)
    return np.concatenate(parts, axis)
