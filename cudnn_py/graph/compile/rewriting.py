"""Restates a graph in the forms that cuDNN takes. Each input and output keeps its position and its memory."""

from __future__ import annotations

import math
from collections import Counter

from cudnn_py.arrays.spec import TensorSpec, byte_range, packed, same_layout
from cudnn_py.graph.compile.fusion_guards import led_by_an_input
from cudnn_py.graph.compile.merging import merge_axes
from cudnn_py.graph.compile.special_guards import misplaced_bands
from cudnn_py.graph.structure import Node, Setting, Structure, axis_order, with_rank
from cudnn_py.runtime.faults import has_fault

_MATRIX_RANK = 3  # a matmul and gen_index need a batch axis
_COMMUTATIVE = ("add", "mul", "min", "max", "cmp_eq", "cmp_neq")


def for_cudnn(graph: Structure) -> Structure:
    return merge_axes(merge_rows(align_ranks(order_operands(fold_views(widen_logic(drop_unused(graph)))))))


def drop_unused(graph: Structure) -> Structure:
    """Leave out the statistics of `sdpa` and `fused_softmax` that nothing uses."""
    if not (optional := graph.of_kind("sdpa", "softmax")):
        return graph
    read = {index for node in graph.nodes for _, index in node.reads}

    def trimmed(node: Node) -> Node:
        used = (port for port in node.writes[1:] if port[1] in read or graph.tensors[port[1]].role == "output")
        return node._replace(writes=(node.writes[0], *used))

    return graph._replace(nodes=tuple(trimmed(node) if node in optional else node for node in graph.nodes))


def widen_logic(graph: Structure) -> Structure:
    """Compute the logic on attention's scores in float32. The engines take booleans only for the mask of lengths."""
    if graph.kind != "attention forward" or any(len(node.reads) > 2 for node in graph.of_kind("matmul")):
        return graph
    boolean, wide = (Setting("pointwise_math_prec", f"CUDNN_DATA_{name}") for name in ("BOOLEAN", "FLOAT"))

    def widened(node: Node) -> Node:
        if not (node.inner and node.mode.startswith("logical_")):
            return node
        settings = tuple(wide if setting == boolean else setting for setting in node.inner.settings)
        return node._replace(inner=node.inner._replace(settings=settings))

    return graph._replace(nodes=tuple(map(widened, graph.nodes)))


def fold_views(graph: Structure) -> Structure:
    """Declare an input as its view, where a `reshape` is its only reader.

    Attention's backward is left alone: its engines, and no others, look for such nodes.
    """
    if not graph.of_kind("reshape") or graph.kind == "attention backward":
        return graph
    tensors, nodes, sources = list(graph.tensors), [], dict[int, int]()
    readers = Counter(index for node in graph.nodes for _, index in node.reads)
    for node in graph.nodes:
        moved = node._replace(reads=tuple((port, sources.get(index, index)) for port, index in node.reads))
        if node.kind == "reshape" and readers[node.reads[0][1]] == 1:
            (_, source), (_, view) = moved.reads + node.writes
            before, after = tensors[source], tensors[view]
            is_inside = byte_range(after.spec)[1] <= byte_range(before.spec)[1]
            if (
                (before.role, after.role) == ("input", "virtual")
                and before.spec.dtype == after.spec.dtype
                and is_inside
            ):
                tensors[source], sources[view] = before._replace(spec=after.spec), source
                continue
        nodes.append(moved)
    return Structure(tuple(tensors), tuple(nodes))


def order_operands(graph: Structure) -> Structure:
    """Swap the operands of a node with the fault "norm-fused-order" or "band-first-operand", if that is harmless.

    A concatenation gets its computed part first, for the fault "concatenate-partial": see `record_launch`.
    """
    if graph.of_kind("concat") and has_fault("concatenate-partial"):

        def sorted_parts(node: Node) -> Node:
            return node._replace(reads=tuple(sorted(node.reads, key=lambda own: graph.tensors[own[1]].role == "input")))

        graph = graph._replace(nodes=tuple(sorted_parts(own) if own.kind == "concat" else own for own in graph.nodes))
    faulty = [later for node in graph.nodes for later in led_by_an_input(graph, node) + misplaced_bands(graph, node)]

    def swapped(node: Node) -> Node:
        (port, first), (other_port, second) = node.reads
        return node._replace(reads=((port, second), (other_port, first)))

    nodes = (swapped(node) if node in faulty and node.mode in _COMMUTATIVE else node for node in graph.nodes)
    return graph._replace(nodes=tuple(nodes)) if faulty else graph


def align_ranks(graph: Structure) -> Structure:
    """Put axes of size 1 in front, until the tensors that meet in a node have as many axes as each other.

    A graph is returned as it is if that would move the batch and channel axes of a node that has them.
    """
    ranks = {index: graph.tensors[index].spec.ndim for index in graph.used()}
    ties = [(_broadcast_together(node), _least_rank(node)) for node in graph.nodes]
    is_settled = False
    while not is_settled:
        is_settled = True
        for indices, least in ties:
            rank = max([least, *(ranks[index] for index in indices)])
            is_settled &= all(ranks[index] == rank for index in indices)
            ranks |= dict.fromkeys(indices, rank)
    grown = {index for index, rank in ranks.items() if rank > graph.tensors[index].spec.ndim}
    if not grown or any(index in grown for node in graph.nodes for index in _with_fixed_axes(node)):
        return graph

    tensors = list(graph.tensors)
    for index in grown:
        peers = (tensors[other].spec for other in ranks.keys() - grown if ranks[other] == ranks[index])
        lead = max(peers, key=lambda spec: spec.size, default=None)
        tensors[index] = tensors[index]._replace(spec=_like(with_rank(tensors[index].spec, ranks[index]), lead))
    return Structure(tuple(tensors), tuple(_with_moved_axis(node, graph, ranks) for node in graph.nodes))


def merge_rows(graph: Structure) -> Structure:
    """Give a layer or RMS norm one leading axis if its scale is computed, since cuDNN then assumes that it has one."""
    norms = [graph.operands(node) for node in graph.of_kind("norm_forward") if node.mode in ("layer", "rms")]
    others = [node for node in graph.nodes if node.kind != "pointwise" or node.mode == "gen_index"]
    if not len(norms) == len(others) == 1 or norms[0][1].role == "input":
        return graph
    x, scale = (tensor.spec for tensor in norms[0][:2])
    if (count := next(axis for axis, size in enumerate(scale.shape) if size > 1)) == 1:
        return graph
    tensors = list(graph.tensors)
    for index in graph.used():
        spec = tensors[index].spec
        is_packed = same_layout(spec, packed(spec.shape, spec.dtype))
        if not is_packed or spec.shape[:count] not in (x.shape[:count], (1,) * count):
            return graph
        shape = (math.prod(spec.shape[:count]), *spec.shape[count:], *(1,) * (count - 1))
        tensors[index] = tensors[index]._replace(spec=packed(shape, spec.dtype))
    return Structure(tuple(tensors), graph.nodes)


def _broadcast_together(node: Node) -> list[int]:
    if not node.kind.startswith(("pointwise", "matmul", "reduction", "norm")):
        return []
    return [index for port, index in node.reads + node.writes if "override" not in port]


def _least_rank(node: Node) -> int:
    return _MATRIX_RANK if node.kind == "matmul" or node.mode == "gen_index" else 1


def _with_fixed_axes(node: Node) -> list[int]:
    if node.kind.startswith("norm") and node.mode in ("batch", "instance"):
        return [node.reads[0][1]]
    return [] if _broadcast_together(node) else [index for _, index in node.reads + node.writes]


def _like(spec: TensorSpec, lead: TensorSpec | None) -> TensorSpec:
    """Engines tell the layout from all strides, so those of the axes of size 1 should follow the larger tensors'."""
    twin = spec if lead is None else packed(spec.shape, spec.dtype, axis_order(lead))
    return twin if same_layout(twin, spec) else spec


def _with_moved_axis(node: Node, graph: Structure, ranks: dict[int, int]) -> Node:
    if node.mode != "gen_index" or not node.inner:
        return node
    index = node.writes[0][1]
    added = ranks[index] - graph.tensors[index].spec.ndim
    options = [own._replace(value=own.value + added) if "axis" in own.attribute else own for own in node.inner.settings]
    return node._replace(inner=node.inner._replace(settings=tuple(options)))
