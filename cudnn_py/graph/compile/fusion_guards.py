"""The fusions that can crash, which the check in `Graph.build` would not survive."""

from __future__ import annotations

from collections.abc import Callable

from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, image_order
from cudnn_py.graph.structure import Node, Structure, TensorEntry


def _in_memory_after(graph: Structure, start: Node) -> list[TensorEntry]:
    """List the inputs, constants and outputs of the pointwise nodes that the node's result reaches."""
    nodes = (node for node in graph.after(start) if node.kind == "pointwise")
    return [
        tensor for node in nodes for tensor in graph.operands(node) + graph.results(node) if tensor.role != "virtual"
    ]


def _is_channels_last(spec: TensorSpec) -> bool:
    steps = [spec.strides[axis] for axis in image_order(spec.ndim, True) if spec.shape[axis] > 1 and spec.strides[axis]]
    return steps == sorted(steps, reverse=True)


def _after_convolution(graph: Structure, node: Node) -> bool:
    """The engines see the result as a matrix, with one axis for its rows or columns and the others merged."""
    if graph.kind != f"fused {node.kind}" or not node.kind.startswith("convolution"):
        return False
    if len(shape := graph.results(node)[0].spec.shape) < 4 or not _is_channels_last(graph.operands(node)[0].spec):
        return False
    alone = 0 if node.kind.endswith("filter") else 1
    merged = [axis for axis, size in enumerate(shape) if size > 1 and axis != alone]
    specs = [tensor.spec for tensor in _in_memory_after(graph, node) if tensor.spec.ndim == len(shape)]
    return any(not _is_channels_last(spec) or len({spec.shape[axis] == 1 for axis in merged}) > 1 for spec in specs)


def _fp8_with_constants(graph: Structure, node: Node) -> bool:
    if (graph.kind, node.kind) != ("fused matmul", "matmul"):
        return False
    is_fp8 = graph.operands(node)[0].spec.dtype.name.startswith("float8")
    return is_fp8 and any(tensor.role == "scalar" for tensor in _in_memory_after(graph, node))


def _narrowed_result(graph: Structure, node: Node) -> bool:
    is_single = graph.kind == "matmul" and graph.operands(node)[0].spec.dtype == FLOAT32
    return is_single and graph.results(node)[0].spec.dtype.itemsize == 2


CONDITIONS: dict[str, Callable[[Structure, Node], bool]] = {
    "convolution-fused-layouts": _after_convolution,
    "matmul-fp8-constants": _fp8_with_constants,
    "matmul-narrowed-result": _narrowed_result,
    "norm-backward-fused": lambda graph, node: (
        node.kind == "norm_backward" and node.mode in ("layer", "rms") and graph.results(node)[0].role == "virtual"
    ),
    "resample-fused-input": lambda graph, node: (
        node.kind.startswith("resample") and graph.operands(node)[0].role != "input"
    ),
}
