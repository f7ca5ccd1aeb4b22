"""The faulty fusions that the check in `Graph.build` would not survive, or could miss."""

from __future__ import annotations

from collections.abc import Callable

from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, image_order
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.graph.structure import REDUCTIONS, Node, Structure, TensorEntry


def in_memory_after(graph: Structure, start: Node) -> list[TensorEntry]:
    """List the inputs, constants and outputs of the pointwise nodes that the node's result reaches."""
    nodes = (node for node in graph.after(start) if node.kind == "pointwise")
    return [
        tensor for node in nodes for tensor in graph.operands(node) + graph.results(node) if tensor.role != "virtual"
    ]


def is_channels_last(spec: TensorSpec) -> bool:
    steps = [spec.strides[axis] for axis in image_order(spec.ndim, True) if spec.shape[axis] > 1 and spec.strides[axis]]
    return steps == sorted(steps, reverse=True)


def _after_convolution(graph: Structure, node: Node) -> bool:
    """The engines see the result as a matrix, with one axis for its rows or columns and the others merged."""
    if graph.kind != f"fused {node.kind}" or not node.kind.startswith("convolution"):
        return False
    if len(shape := graph.results(node)[0].spec.shape) < 4 or not is_channels_last(graph.operands(node)[0].spec):
        return False
    alone = 0 if node.kind.endswith("filter") else 1
    merged = [axis for axis, size in enumerate(shape) if size > 1 and axis != alone]
    specs = [tensor.spec for tensor in in_memory_after(graph, node) if tensor.spec.ndim == len(shape)]
    return any(not is_channels_last(spec) or len({spec.shape[axis] == 1 for axis in merged}) > 1 for spec in specs)


def _before_convolution(graph: Structure, node: Node) -> bool:
    pair = graph.operands(node)[:2] if graph.kind == f"fused {node.kind}" and "convolution" in node.kind else []
    return any(t.role == "virtual" for t in pair) and not all(is_channels_last(t.spec) for t in pair)


def _reduced_channels_first(graph: Structure, node: Node) -> bool:
    is_reduced = node.kind.startswith("convolution") and any(own.kind in REDUCTIONS for own in graph.after(node))
    return is_reduced and not all(is_channels_last(tensor.spec) for tensor in graph.operands(node)[:2])


def _narrow_groups(graph: Structure, node: Node) -> bool:
    """The engines check a group's alignment in the type of the operands, but not in those of the other tensors."""
    if graph.kind != f"fused {node.kind}" or node.kind not in ("convolution_forward", "convolution_backward_data"):
        return False
    data, w = graph.operands(node)[:2]
    result = graph.results(node)[0].spec
    groups = (data.spec if node.kind.endswith("forward") else result).shape[1] // w.spec.shape[1]
    specs = [tensor.spec for tensor in in_memory_after(graph, node) if tensor.spec.shape[1:2] != (1,)]
    widths = [spec.dtype.itemsize for spec in specs if spec.dtype.itemsize < data.spec.dtype.itemsize]
    return groups > 1 and any(result.shape[1] // groups * width % ALIGNMENT for width in widths)


def _feeds_nodes(graph: Structure, node: Node) -> bool:
    return node.kind == "norm_backward" and node.mode in ("layer", "rms") and graph.results(node)[0].role == "virtual"


def _is_only_added_to(graph: Structure, node: Node) -> bool:
    """Whether the one other node adds an input to a norm's gradient of x, with all three laid out and typed like x."""
    if len(graph.nodes) != 2 or (last := graph.nodes[1]).mode != "add" or last.reads[0][1] != node.writes[0][1]:
        return False
    tensors, x = graph.operands(last) + graph.results(last), graph.operands(node)[1]
    return [(t.role, t.spec) for t in tensors] == [(role, x.spec) for role in ("virtual", "input", "output")]


def led_by_an_input(graph: Structure, node: Node) -> list[Node]:
    """If the node is a layer or RMS norm, list the nodes after it whose first operand is an input of its size."""
    if node.kind != "norm_forward" or node.mode not in ("layer", "rms"):
        return []
    firsts = ((later, graph.operands(later)[0]) for later in graph.after(node))
    return [later for later, t in firsts if t.role == "input" and t.spec.size == graph.results(node)[0].spec.size]


def _fp8_with_constants(graph: Structure, node: Node) -> bool:
    if (graph.kind, node.kind) != ("fused matmul", "matmul"):
        return False
    is_fp8 = graph.operands(node)[0].spec.dtype.name.startswith("float8")
    return is_fp8 and any(tensor.role == "scalar" for tensor in in_memory_after(graph, node))


def _narrowed_result(graph: Structure, node: Node) -> bool:
    is_single = graph.kind == "matmul" and graph.operands(node)[0].spec.dtype == FLOAT32
    return is_single and graph.results(node)[0].spec.dtype.itemsize == 2


def _strided_heads(graph: Structure, node: Node) -> bool:
    """Whether forward attention's q, k, v or result has a stride other than 1 along the head's size."""
    if node.kind != "matmul" or len(products := graph.of_kind("matmul")) != 2:
        return False
    (a, b), result = graph.operands(node)[:2], graph.results(node)[0]
    axes = ((a, 3), (b, 2)) if node is products[0] else ((b, 3), (result, 3))
    stored = ((own.spec, axis) for own, axis in axes if own.role != "virtual" and own.spec.ndim == 4)
    return any(spec.shape[axis] > 1 and spec.strides[axis] != 1 for spec, axis in stored)


CONDITIONS: dict[str, Callable[[Structure, Node], bool]] = {
    "convolution-fused-groups": _narrow_groups,
    "convolution-fused-input": _before_convolution,
    "convolution-fused-layouts": _after_convolution,
    "convolution-fused-reduction": _reduced_channels_first,
    "matmul-fp8-constants": _fp8_with_constants,
    "matmul-narrowed-result": _narrowed_result,
    "norm-backward-add": lambda graph, node: _feeds_nodes(graph, node) and _is_only_added_to(graph, node),
    "norm-backward-fused": lambda graph, node: _feeds_nodes(graph, node) and not _is_only_added_to(graph, node),
    "norm-fused-order": lambda graph, node: bool(led_by_an_input(graph, node)),
    "resample-fused-input": lambda graph, node: (
        node.kind.startswith("resample") and graph.operands(node)[0].role != "input"
    ),
    "sdpa-strided-heads": _strided_heads,
}
