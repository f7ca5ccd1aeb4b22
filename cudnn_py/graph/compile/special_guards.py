"""The faults of bands, concatenation, batch-norm finalize, grouped matmul, RoPE and slices."""

from __future__ import annotations

import operator
from collections.abc import Callable

from cudnn_py.arrays.dtypes import INT32
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.graph.compile.fusion_guards import in_memory_after, is_channels_last
from cudnn_py.graph.structure import Node, Structure


def _results(nodes: list[Node]) -> set[int]:
    return {index for node in nodes for _, index in node.writes}


def misplaced_bands(graph: Structure, node: Node) -> list[Node]:
    """If the node expands a band, list the pointwise nodes that read it, and whose first operand is not the scores."""
    if node.kind != "expand_band_matrix" or not graph.is_attention:
        return []
    scores = _results([own for first in graph.of_kind("matmul") for own in (first, *graph.after(first))])
    readers = (later for later in graph.of_kind("pointwise") if node.writes[0][1] in dict(later.reads).values())
    return [later for later in readers if later.reads[0][1] not in scores]


def _more_queries_than_keys(graph: Structure, node: Node) -> bool:
    queries, keys = graph.operands(node)[0].spec.shape[2:]
    return bool(queries > keys)


def _has_pointwise_part(graph: Structure, node: Node) -> bool:
    return not _results(graph.of_kind("pointwise")).isdisjoint(index for _, index in node.reads)


def _misplaced_concatenation(graph: Structure, node: Node) -> bool:
    parts, (joined,) = graph.operands(node), graph.results(node)
    computed = [index for _, index in node.reads if graph.tensors[index].role != "input"]
    if not (convolved := _results(graph.of_kind("convolution"))) or _has_pointwise_part(graph, node):
        return False  # no engine takes the first, and the second is a fault of its own
    if [*convolved] != computed or graph.tensors[computed[0]].role != "virtual" or graph.after(node):
        return True
    is_aligned = all(part.spec.shape[1] * joined.spec.dtype.itemsize % ALIGNMENT == 0 for part in parts)
    return not (is_aligned and is_channels_last(joined.spec))


def _matrix_operand(graph: Structure, node: Node) -> bool:
    return any(t.role == "input" and 1 not in t.spec.shape[1:] for t in in_memory_after(graph, node))


def _in_aligned_rows(spec: TensorSpec) -> bool:
    *outer, last = (stride if size > 1 else 0 for size, stride in zip(spec.shape, spec.strides, strict=True))
    return last <= 1 and all(stride * spec.dtype.itemsize % ALIGNMENT == 0 for stride in outer)


def _scattered_heads(graph: Structure, node: Node) -> bool:
    heads = [graph.operands(own)[0] for own in graph.of_kind("rope")]
    heads += [*graph.operands(node)[:3], graph.results(node)[0]]
    angles = (graph.operands(own)[1].spec for own in graph.of_kind("rope"))
    return not all(_in_aligned_rows(t.spec) for t in heads) or any(spec.strides[3] != 1 for spec in angles)


def _misaligned_slice(graph: Structure, node: Node) -> bool:
    x = graph.operands(node)[0].spec
    start = sum(map(operator.mul, node.option("start_indices"), x.strides))
    return bool(graph.of_kind("matmul") and start * x.dtype.itemsize % ALIGNMENT)


def _on(kind: str, meets: Callable[[Structure, Node], object]) -> Callable[[Structure, Node], bool]:
    return lambda graph, node: node.kind == kind and bool(meets(graph, node))


CONDITIONS = {
    "band-first-operand": _on("expand_band_matrix", misplaced_bands),
    "band-more-queries": _on("contract_band_matrix", _more_queries_than_keys),
    "concatenate-computed": _on("concat", _has_pointwise_part),
    "concatenate-placement": _on("concat", _misplaced_concatenation),
    "finalize-repeated-operand": _on(
        "bn_finalize_statistics", lambda graph, node: len({index for _, index in node.reads}) < len(node.reads)
    ),
    "grouped-matmul-computed": _on(
        "moe_grouped_matmul", lambda graph, node: any(own.role != "input" for own in graph.operands(node)[2:])
    ),
    "grouped-matmul-operand": _on("moe_grouped_matmul", _matrix_operand),
    "grouped-matmul-tokens": _on(
        "moe_grouped_matmul", lambda graph, node: node.mode and graph.operands(node)[3].spec.dtype == INT32
    ),
    "rope-virtual": _on("rope_fwd", lambda graph, node: graph.results(node)[0].role == "virtual"),
    "sdpa-node-layout": _on("sdpa_fwd", _scattered_heads),
    "slice-misaligned": _on("slice", _misaligned_slice),
}
