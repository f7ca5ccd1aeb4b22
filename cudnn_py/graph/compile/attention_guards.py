"""Finds which of fused attention's known faults a graph meets."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.graph.structure import Node, Structure


class _Attention(NamedTuple):
    """The properties of an attention graph that its faults depend on."""

    is_forward: bool
    batch: int
    heads: int
    kv_heads: int
    queries: int
    size: int
    v_size: int
    is_fp8: bool
    is_paged: bool
    has_ragged_q: bool
    has_ragged_k: bool
    biases: list[TensorSpec]
    has_byte_mask: bool
    has_strided_operand: bool
    selects_scores_second: bool
    keep_probability: float

    @property
    def decodes(self) -> bool:
        return self.is_forward and self.queries == 1

    @property
    def is_ragged(self) -> bool:
        return self.has_ragged_q or self.has_ragged_k


def _read(graph: Structure) -> _Attention | None:
    """Read the properties from the graph's nodes.

    Returns None if it is not shaped like attention; no engine takes it then.
    """
    products = graph.of_kind("matmul")
    scores = next((node for node in products if any(later.mode == "exp" for later in graph.after(node))), None)
    if scores is None or any(graph.tensors[index].spec.ndim != 4 for index in graph.used()):
        return None
    q, k = graph.operands(scores)[:2]
    others = [graph.operands(node) for node in products if node is not scores]
    is_forward = len(others) == 1
    # Forward multiplies the weights by v. Backward multiplies dy, which is an input, by v's transpose.
    v_sizes = [b.spec.shape[3 if is_forward else 2] for a, b, *_ in others if is_forward or a.role == "input"]
    added = (tensor for node in graph.of_kind("pointwise") if node.mode == "add" for tensor in graph.operands(node))
    pointwise = (node for node in graph.after(scores) if node.kind == "pointwise")
    beside_scores = (tensor.spec for node in pointwise for tensor in graph.operands(node) if tensor.role == "input")
    return _Attention(
        is_forward=is_forward,
        batch=q.spec.shape[0],
        heads=q.spec.shape[1],
        kv_heads=k.spec.shape[1],
        queries=q.spec.shape[2],
        size=q.spec.shape[3],
        v_size=max(v_sizes, default=0),
        is_fp8=q.spec.dtype.itemsize == 1,
        is_paged=bool(graph.of_kind("paged_cache_load")),
        has_ragged_q=q.offsets is not None,
        has_ragged_k=k.offsets is not None,
        biases=[tensor.spec for tensor in added if tensor.role == "input" and tensor.spec.dtype.kind != "i"],
        has_byte_mask=any(_has_byte_mask(graph, node, is_forward) for node in graph.of_kind("pointwise")),
        has_strided_operand=any(spec.shape[3] > 1 and spec.strides[3] > 1 for spec in beside_scores),
        selects_scores_second=any(_selects_second(graph, node) for node in graph.after(scores)),
        keep_probability=next((node.option("probability", 1) for node in graph.of_kind("rng")), 1),
    )


def _has_byte_mask(graph: Structure, node: Node, is_forward: bool) -> bool:
    for position, (_, spec, role, *_) in enumerate(graph.operands(node)):
        is_mask = (node.mode, position) == ("binary_select", 2) or (is_forward and 1 not in spec.shape[2:])
        if is_mask and role == "input" and spec.dtype.itemsize == 1:
            return True
    return False


def _selects_second(graph: Structure, node: Node) -> bool:
    is_computed = [tensor.role in ("virtual", "output") for tensor in graph.operands(node)]
    return node.mode == "binary_select" and is_computed[:2] == [False, True]


def loses_keys(size: int, v_size: int) -> bool:
    """Whether these head sizes have the fault "sdpa-ragged-head-sizes"."""
    return 192 < size <= 256 and 64 < v_size <= 128


def rounds_rate(probability: float) -> bool:
    """Whether dropout at this rate, or at 1 minus it, has the fault "sdpa-dropout-rate"."""
    return bool(probability * 16 % 1)


def _broadcasts_bias(attention: _Attention) -> bool:
    shapes = (bias.shape for bias in attention.biases if bias.size > 1 and bias.shape[2] < attention.queries)
    return any(shape[3] == 1 or not attention.is_forward for shape in shapes)


_CONDITIONS: dict[str, Callable[[_Attention], bool]] = {
    "sdpa-broadcast-bias": _broadcasts_bias,
    "sdpa-byte-mask": lambda a: a.has_byte_mask,
    "sdpa-decoding": lambda a: a.decodes,
    "sdpa-decoding-dropout": lambda a: a.decodes and a.keep_probability < 1,
    "sdpa-decoding-pages": lambda a: (
        a.decodes and a.is_paged and a.size > 64 and (a.has_ragged_q or a.heads >= 17 * a.kv_heads)
    ),
    "sdpa-decoding-ragged-keys": lambda a: a.decodes and a.heads > a.kv_heads and a.has_ragged_k and not a.has_ragged_q,
    "sdpa-dropout-rate": lambda a: rounds_rate(a.keep_probability),
    "sdpa-empty-queries": lambda a: a.is_forward and a.is_ragged and not a.is_fp8,
    "sdpa-float32-bias": lambda a: a.is_forward and any(bias.dtype == FLOAT32 for bias in a.biases),
    "sdpa-fp8-low-scores": lambda a: a.decodes and a.is_fp8,
    "sdpa-fp8-split": lambda a: a.is_forward and a.is_fp8,
    "sdpa-lone-row": lambda a: not a.is_forward and a.batch == a.heads == a.queries == 1,
    "sdpa-ragged-ampere": lambda a: a.is_forward and a.is_ragged,
    "sdpa-ragged-head-sizes": lambda a: not a.is_forward and a.is_ragged and loses_keys(a.size, a.v_size),
    "sdpa-select-order": lambda a: a.selects_scores_second,
    "sdpa-strided-operand": lambda a: a.has_strided_operand,
    "sdpa-wide-values": lambda a: a.is_forward and a.size <= 128 < a.v_size,
}
# Ampere's engines, which are free of these, have no FP8.
_WITH_DIRTY_PADDING: dict[str, Callable[[_Attention], bool]] = {
    "sdpa-padding": lambda a: not (a.is_fp8 or a.is_paged or (a.has_ragged_q and a.has_ragged_k)),
    "sdpa-page-tails": lambda a: a.is_paged and not a.is_fp8,
}


def faults_met(graph: Structure, dirty_padding: bool) -> list[str]:
    """Name the faults whose conditions the graph meets, whatever the GPU and the cuDNN version."""
    if not graph.is_attention or (attention := _read(graph)) is None:
        return []
    conditions = _CONDITIONS | _WITH_DIRTY_PADDING if dirty_padding else _CONDITIONS
    return [name for name, meets in conditions.items() if meets(attention)]
