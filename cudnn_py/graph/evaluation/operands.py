"""What a node's rule works with: boxes of elements, and the node's operands."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.graph.structure import Node, Structure

Array: TypeAlias = NDArray[Any]
Box: TypeAlias = tuple[range, ...]
"""A part of a tensor, with consecutive positions along each axis."""

_PREFIX = re.compile(
    r"operation_(?:convolution_(?:forward|bwd_[a-z]+)|bn_(?:finalize|bwd_weights)|paged_cache_load|moe_grouped_matmul"
    r"|block_scale_dequantize|[a-z]+_band_[a-z]+|[a-z]+_[fb]wd|[a-z]+)_"
)


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def widened(box: Box, shape: Sequence[int], axes: Collection[int]) -> Box:
    """Extend the box over all of these axes."""
    return tuple(range(shape[axis]) if axis in axes else part for axis, part in enumerate(box))


def cropped(values: Array, held: Box, box: Box) -> Array:
    """Take the box from values that stand for a larger one."""
    return values[tuple(slice(b.start - a.start, b.stop - a.start) for a, b in zip(held, box, strict=True))]


def overlap(a: Box, b: Box) -> Box:
    starts = [max(x.start, y.start) for x, y in zip(a, b, strict=True)]
    return tuple(range(start, max(min(x.stop, y.stop), start)) for start, x, y in zip(starts, a, b, strict=True))


def reframed(values: Array, held: Box, box: Box, fill: float = 0) -> Array:
    """Like `cropped`, for a box that may reach beyond the values."""
    result, shared = np.full([*map(len, box)], float(fill)), overlap(held, box)
    if all(shared):
        cropped(result, box, shared)[...] = cropped(values, held, shared)
    return result


def positions(box: Box, axis: int) -> Array:
    """Give the positions along one axis, in a shape that broadcasts against the box."""
    return np.ix_(*map(np.asarray, box))[axis]


def key_of(port: str) -> str:
    """Shorten an attribute such as "operation_norm_fwd_scale_desc" to "scale"."""
    return _PREFIX.sub("", port).removesuffix("desc").rstrip("_")


def reads_of(node: Node) -> dict[str, int]:
    """Give the positions of the node's operands, by their short names."""
    return {key_of(port): index for port, index in node.reads}


class Operands:
    """Reads one node's operands by their short names.

    `values` gives a box of the tensor at a position. A rule that passes over its elements many times first tells
    `spend` how many that makes.
    """

    def __init__(
        self, graph: Structure, node: Node, values: Callable[[int, Box], Array], spend: Callable[[int], None]
    ) -> None:
        self.node, self._values, self.spend = node, values, spend
        self.reads = reads_of(node)
        self.specs: dict[str, TensorSpec] = {
            key_of(port): graph.tensors[index].spec for port, index in node.writes + node.reads
        }
        self.seen: list[Array] = []
        """All that has been read, in order."""

    def read(self, key: str, box: Box | None = None) -> Array:
        """Read all of an operand, or what broadcasts to the box."""
        shape = self.specs[key].shape
        pairs = zip(shape, (box or whole(shape))[-len(shape) :], strict=True)
        self.seen.append(self._values(self.reads[key], tuple(range(1) if size == 1 else part for size, part in pairs)))
        return self.seen[-1]

    def read_padded(self, key: str, box: Box, fill: float = 0) -> Array:
        """Read a box that may reach beyond the operand."""
        inside = overlap(whole(self.specs[key].shape), box)
        return reframed(self.read(key, inside) if all(inside) else np.empty(0), inside, box, fill)
