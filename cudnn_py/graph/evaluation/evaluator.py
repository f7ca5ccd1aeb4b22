"""`Evaluator`: any box of a graph's tensors, in float64, from the boxes of the tensors before it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import DType
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.evaluation import attention, matrices, norms, pointwise, windows
from cudnn_py.graph.evaluation.operands import Array, Box, Operands, cropped, key_of, overlap, whole
from cudnn_py.graph.structure import Structure

_LEAST_COST = 2048  # Python's own work for one box takes as long as this many elements


def _rng(operands: Operands, key: str, box: Box) -> NoReturn:
    raise NotSupportedError("only cuDNN's kernel knows the numbers that it draws; give them as an input instead")


_RULES: dict[str, Callable[[Operands, str, Box], Array]] = {
    "block_scale_dequantize": matrices.dequantize,
    "bn_bwd_weights": norms.backward_weights,
    "bn_finalize_statistics": norms.finalize,
    "concat": matrices.concatenate,
    "contract_band_matrix": attention.band_matrix,
    "convolution_backward_data": windows.convolution,
    "convolution_backward_filter": windows.convolution,
    "convolution_forward": windows.convolution,
    "diagonal_band_mask": attention.band_mask,
    "expand_band_matrix": attention.band_matrix,
    "gen_stats": norms.channel_sums,
    "matmul": matrices.matmul,
    "moe_grouped_matmul": matrices.grouped_matmul,
    "norm_backward": norms.backward,
    "norm_forward": norms.forward,
    "paged_cache_load": matrices.paged_cache_load,
    "pointwise": pointwise.pointwise,
    "reduction": pointwise.reduction,
    "resample_bwd": windows.resample,
    "resample_fwd": windows.resample,
    "reshape": matrices.reshape,
    "rng": _rng,
    "rope_fwd": attention.rope,
    "sdpa_fwd": attention.sdpa,
    "slice": matrices.sliced,
    "softmax": attention.softmax,
}


class TooMuchWorkError(Exception):
    """A box depends on more elements than the evaluator's budget allows."""


class Evaluator:
    """`inputs` has, by position, anything that gives an array for a tuple of slices. Ragged tensors count as dense."""

    budget: float = math.inf
    """The number of elements that it may still read or compute."""

    def __init__(self, graph: Structure, scalars: Mapping[int, bytes], inputs: Mapping[int, Any]) -> None:
        self.graph, self._inputs = graph, dict(inputs)
        for index, data in scalars.items():
            spec = graph.tensors[index].spec
            self._inputs[index] = np.frombuffer(data, spec.dtype).reshape(spec.shape)
        self._makers = {index: (node, key_of(port)) for node in graph.nodes for port, index in node.writes}
        self._known = defaultdict[int, list[tuple[Box, Array]]](list)

    def all_of(self, index: int) -> Array:
        """Compute a whole tensor. The earlier ones go first, so that a long chain needs no deep recursion."""
        for earlier in self._makers:
            if earlier < index:
                self.values(earlier, whole(self.graph.tensors[earlier].spec.shape))
        return self.values(index, whole(self.graph.tensors[index].spec.shape))

    def values(self, index: int, box: Box) -> Array:
        for held, values in self._known[index]:
            if overlap(held, box) == box:
                return cropped(values, held, box)
        self._spend(max(math.prod(shape := [*map(len, box)]), _LEAST_COST))
        if index in self._inputs:
            parts = tuple(slice(part.start, part.stop) for part in box)
            return np.asarray(self._inputs[index][parts], np.float64)
        node, key = self._makers[index]
        operands = Operands(self.graph, node, self.values, self._spend)
        with np.errstate(all="ignore"):
            try:
                computed = _RULES[node.kind](operands, key, box)
            except NotSupportedError as error:
                _checks.attribute(error, self.graph.describe(node))
                raise
            values = self._stored(operands, index, np.broadcast_to(np.asarray(computed, np.float64), shape))
        self._known[index].append((box, values))
        return values

    def _spend(self, elements: int) -> None:
        self.budget -= elements
        if self.budget < 0:
            raise TooMuchWorkError

    def _stored(self, operands: Operands, index: int, values: Array) -> Array:
        """Convert a node's result. Only integers and booleans change, since floats keep float64's digits."""
        return converted(values, self.graph.tensors[index].spec.dtype)


def converted(values: Array, dtype: DType) -> Array:
    if dtype.kind in "iu":
        return np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return (values != 0).astype(np.float64) if dtype.kind == "b" else values
