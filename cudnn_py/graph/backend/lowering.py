"""Turns a graph's structure into backend descriptors."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from fractions import Fraction

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.graph.backend.descriptor import BackendDescriptor
from cudnn_py.graph.structure import Node, Setting, Structure, TensorEntry
from cudnn_py.runtime.handle import Handle


def uid(index: int) -> int:
    return index + 1


def _configured(kind: str, settings: Iterable[Setting]) -> BackendDescriptor:
    descriptor = BackendDescriptor(kind)
    for attribute, value, type in settings:
        if type == "fraction":
            value = [Fraction(*ratio) for ratio in value]
        descriptor.set(attribute, getattr(c, value) if isinstance(value, str) else value, type)
    return descriptor


def _operation(structure: Structure, node: Node, tensors: dict[int, BackendDescriptor]) -> BackendDescriptor:
    operation = _configured(f"operation_{node.kind}", node.settings)
    if node.inner:
        operation.set(node.inner.attribute, _configured(node.inner.kind, node.inner.settings).finalize())
    for attribute, ports in itertools.groupby(node.reads + node.writes, lambda port: port[0].partition(".")[0]):
        given = [tensors[index] for _, index in ports]
        if attribute == "operation_sdpa_fwd_subgraph":
            _mask_later_keys(operation, structure, node, given[0])
        else:
            operation.set(attribute, given)
    return operation.finalize()


def _mask_later_keys(sdpa: BackendDescriptor, structure: Structure, node: Node, fill: BackendDescriptor) -> None:
    """Give an `sdpa` node a graph of its own, which masks its scores. Their two tensors come after all others."""
    q, k = (tensor.spec.shape for tensor in structure.operands(node)[:2])
    scores, first = TensorEntry("the scores", TensorSpec((*q[:3], k[2]), "float32"), "virtual"), len(structure.tensors)
    ports = {"xdesc": _tensor(scores, first, {}), "ydesc": _tensor(scores, first + 1, {}), "bdesc": fill}
    attributes = {**ports, "comparison_mode": c.CUDNN_POINTWISE_CMP_GE}
    kind = "operation_diagonal_band_mask"
    mask = BackendDescriptor(kind, {f"{kind}_{name}": value for name, value in attributes.items()})
    sdpa.set("operation_sdpa_fwd_subgraph", BackendDescriptor("operationgraph", {"operationgraph_ops": mask}))
    sdpa.set("operation_sdpa_fwd_subgraph_input_uid", uid(first))
    sdpa.set("operation_sdpa_fwd_subgraph_output_uid", uid(first + 1))


def _tensor(entry: TensorEntry, index: int, earlier: dict[int, BackendDescriptor]) -> BackendDescriptor:
    in_bytes = entry.spec.dtype == bool and entry.role in ("input", "output")  # the fault "boolean-bits"
    attributes: dict[str, object] = {
        "tensor_data_type": c.CUDNN_DATA_INT8 if in_bytes else entry.spec.dtype,
        "tensor_dimensions": entry.spec.shape,
        "tensor_strides": entry.spec.strides,
        "tensor_unique_id": uid(index),
        "tensor_byte_alignment": entry.alignment,
        "tensor_is_virtual": entry.role == "virtual",
        "tensor_is_by_value": entry.role == "scalar",
    }
    if entry.offsets is not None:
        attributes["tensor_ragged_offset_desc"] = earlier[entry.offsets]
    with _checks.within(entry.name):
        return BackendDescriptor("tensor", attributes)


def lower(structure: Structure, handle: Handle | None) -> BackendDescriptor:
    """Build and finalize cuDNN's operation graph, with the operations in the order of their creation."""
    tensors: dict[int, BackendDescriptor] = {}
    for index in structure.used():
        tensors[index] = _tensor(structure.tensors[index], index, tensors)
    operations = []
    for node in structure.nodes:
        with _checks.within(structure.describe(node)):
            operations.append(_operation(structure, node, tensors))
    graph = BackendDescriptor("operationgraph").set("operationgraph_ops", operations)
    return (graph if handle is None else graph.set("operationgraph_handle", handle)).finalize()
