"""Finds which of cuDNN's known faults a graph meets, and so which engines to avoid or whether to refuse it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from cudnn_py import loader
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, moving_axes
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.graph.compile import attention_guards, fusion_guards, special_guards
from cudnn_py.graph.engines import Engine
from cudnn_py.graph.structure import PRODUCTS, Node, Structure
from cudnn_py.loader import names
from cudnn_py.runtime.faults import FAULTS, has_fault
from cudnn_py.runtime.faults.convolution import SOUND_CUBLAS
from cudnn_py.runtime.faults.fault import Engines, Fault

_MOST_STARTS = 14


def multiplies_float32(graph: Structure, node: Node) -> bool:
    """Whether a matmul or convolution is on float32 data. A virtual operand is rounded to the other's type."""
    if not node.kind.startswith(PRODUCTS):
        return False
    pair = graph.operands(node)[:2]
    singles = [tensor for tensor in pair if tensor.spec.dtype == FLOAT32]
    return len(singles) == 2 or any(tensor.role != "virtual" for tensor in singles)


def _matmul_tf32(graph: Structure, node: Node) -> bool:
    return node.kind.endswith("matmul") and multiplies_float32(graph, node)


def _is_3d(graph: Structure, node: Node) -> bool:
    return node.kind.startswith("convolution") and graph.operands(node)[0].spec.ndim == 5


def _is_half(graph: Structure, node: Node) -> bool:
    return graph.operands(node)[0].spec.dtype.itemsize == 2


def _convolution_3d_half(graph: Structure, node: Node) -> bool:
    return node.kind == "convolution_forward" and _is_3d(graph, node) and _is_half(graph, node)


def _lone_channels_first(graph: Structure, node: Node) -> bool:
    if not graph.kind.startswith("convolution") or not loader.load().jit_only:
        return False
    return not all(fusion_guards.is_channels_last(t.spec) for t in graph.operands(node) + graph.results(node))


def cublas_version() -> tuple[int, int, int]:
    """The version of the cuBLASLt that was loaded with cuDNN."""
    number = ctypes.CDLL(names.cublaslt(loader.load().cuda_version[0])).cublasLtGetVersion()
    return number // 10000, number // 100 % 100, number % 100


def _convolution_on_old_cublas(graph: Structure, node: Node) -> bool:
    return graph.kind.startswith("convolution") and not loader.load().jit_only and cublas_version() < SOUND_CUBLAS


def _relus(graph: Structure) -> list[Node]:
    return [node for node in graph.nodes if node.mode == "relu_fwd"]


def _minus_infinity(graph: Structure, node: Node) -> bool:
    """Whether a float16 convolution meets "convolution-minus-infinity". Before a plain ReLU it does not: 0 is right."""
    if not graph.kind.endswith(node.kind) or node.kind != "convolution_forward":
        return False
    clips = any(not (relu.option("lower_clip") or relu.option("slope")) for relu in _relus(graph))
    return graph.operands(node)[0].spec.dtype.name == "float16" and not clips


def _winograd_on_half(graph: Structure, node: Node) -> bool:
    is_main = graph.kind.endswith(node.kind)
    return is_main and node.kind in ("convolution_forward", "convolution_backward_data") and _is_half(graph, node)


def _max_pool_without_index(graph: Structure, node: Node) -> bool:
    if (node.kind, node.mode) != ("resample_bwd", "max") or any(port.endswith("idxdesc") for port, _ in node.reads):
        return False
    return any(tensor.spec.strides[1] == 1 for tensor in graph.operands(node) + graph.results(node))


def _resample_bfloat16(graph: Structure, node: Node) -> bool:
    if node.kind != "resample_fwd":
        return False
    specs = [tensor.spec for tensor in graph.operands(node) + graph.results(node)]
    return any(spec.dtype.name == "bfloat16" and 1 in (spec.strides[1], spec.shape[1]) for spec in specs)


def _batch_broadcast(graph: Structure, node: Node) -> bool:
    if node.kind != "pointwise" or graph.of_kind(*PRODUCTS, "norm"):
        return False
    specs = [graph.tensors[index].spec for index in graph.used()]
    batched = any(spec.ndim == 3 and spec.shape[0] > 1 for spec in specs)
    full = max(spec.size for spec in specs)
    real = (tensor.spec for tensor in graph.operands(node) if tensor.role in ("input", "output"))
    return batched and any(spec.shape[0] == 1 or (spec.strides[0] == 0 and spec.size < full) for spec in real)


def _on_a_column(graph: Structure, node: Node) -> bool:
    if any(other.kind != "pointwise" for other in graph.nodes):
        return False
    lead, result = graph.largest_output(), graph.results(node)[0].spec
    axes = zip(lead.shape, lead.strides, result.shape, strict=False)
    return result.size > 1 and any(stride == 1 and size > 1 and own == 1 for size, stride, own in axes)


def _many_starts(graph: Structure, node: Node) -> bool:
    if node is not graph.nodes[0]:
        return False
    computed = {index for other in graph.nodes for _, index in other.writes}
    return sum(computed.isdisjoint(index for _, index in other.reads) for other in graph.nodes) > _MOST_STARTS


def _own_sizes(graph: Structure, node: Node) -> bool:
    return not graph.is_attention and any("override" in port for port, _ in node.reads)


def _batched_index(graph: Structure, node: Node) -> bool:
    if (graph.kind, node.kind) != ("fused matmul", "matmul") or graph.results(node)[0].spec.shape[0] == 1:
        return False
    return any(later.mode == "gen_index" and later.option("axis") < 2 for later in graph.after(node))


def _in_memory_of_pointwise(graph: Structure, node: Node) -> list[TensorSpec]:
    if any(other.kind != "pointwise" for other in graph.nodes):
        return []
    return [t.spec for t in graph.operands(node) + graph.results(node) if t.role in ("input", "output")]


def _gaps(graph: Structure, node: Node) -> bool:
    steps = ([stride for stride, _ in moving_axes(spec) if stride] for spec in _in_memory_of_pointwise(graph, node))
    return any(min(strides, default=1) > 1 for strides in steps)


def _long_rows(graph: Structure, node: Node) -> bool:
    whole = (spec for spec in _in_memory_of_pointwise(graph, node) if spec.size >= graph.largest_output().size)
    axes = (axis for spec in whole for axis in moving_axes(spec))
    return any(stride == 1 and size > 65535 for stride, size in axes)


def _rough_tanh(graph: Structure, node: Node) -> bool:
    if node.kind != "pointwise" or "tanh" not in node.mode:
        return False
    return all(tensor.spec.dtype == FLOAT32 for tensor in graph.in_memory().values())


def _steep_relu(graph: Structure, node: Node) -> bool:
    return node.mode == "relu_fwd" and bool(node.option("slope", 0) > 1)


_ON_NODES: dict[str, Callable[[Structure, Node], bool]] = {
    "convolution-3d-data-gradient": lambda graph, node: (
        graph.kind == "convolution_backward_data" and _is_3d(graph, node)
    ),
    "convolution-3d-forward": lambda graph, node: graph.kind == "convolution_forward" and _is_3d(graph, node),
    "convolution-3d-half": _convolution_3d_half,
    "convolution-channels-first": _lone_channels_first,
    "convolution-cublas": _convolution_on_old_cublas,
    "convolution-minus-infinity": _minus_infinity,
    "convolution-relu-nan": lambda graph, node: graph.kind == "fused convolution_forward" and bool(_relus(graph)),
    "convolution-varying": lambda graph, node: graph.kind == "convolution_forward",
    "convolution-winograd-nan": _winograd_on_half,
    "graph-many-starts": _many_starts,
    "instance-norm-stream": lambda graph, node: (
        (node.kind, node.mode) == ("norm_backward", "instance") and graph.operands(node)[0].spec.shape[0] > 1
    ),
    "matmul-batched-index": _batched_index,
    "matmul-own-sizes": _own_sizes,
    "matmul-tf32": _matmul_tf32,
    "max-pool-backward-no-index": _max_pool_without_index,
    "pointwise-batch-broadcast": _batch_broadcast,
    "pointwise-columns": _on_a_column,
    "pointwise-gaps": _gaps,
    "pointwise-long-rows": _long_rows,
    "pointwise-rough-tanh": _rough_tanh,
    "pointwise-steep-relu": _steep_relu,
    "resample-bfloat16": _resample_bfloat16,
    "sdpa-9.10": lambda graph, node: node.kind == "matmul" and graph.is_attention,
    **fusion_guards.CONDITIONS,
    **special_guards.CONDITIONS,
}


def with_sound_alignment(graph: Structure, engine: Engine) -> Structure:
    """Raise the inputs' alignment to what the engine needs. Most accept less than that."""
    name = "sdpa-misaligned" if graph.is_attention else "graph-misaligned"
    is_sound = graph.kind.startswith("convolution") and "runtime_compilation" not in engine.notes
    if is_sound or not has_fault(name):
        return graph

    def is_read_singly(spec: TensorSpec) -> bool:
        return spec.size == 1 or (graph.is_attention and spec.dtype.kind == "i" and spec.shape[-1] == 1)

    tensors = (own if is_read_singly(own.spec) else own._replace(alignment=ALIGNMENT) for own in graph.tensors)
    return graph._replace(tensors=tuple(tensors))


def _with_softmax_as_exp(graph: Structure) -> Structure:
    """Attention's guards find the scores by the exponential after them, which a `fused_softmax` node hides."""
    if not graph.of_kind("softmax"):
        return graph
    return graph._replace(
        nodes=tuple(own._replace(mode="exp") if own.kind == "softmax" else own for own in graph.nodes)
    )


def faulty_engines(
    graph: Structure,
    compute_capability: tuple[int, int],
    *,
    allow_tf32: bool = False,
    dirty_padding: bool = False,
    version: tuple[int, ...] | None = None,
) -> dict[Fault, Engines]:
    """Map each fault that the graph meets to the engines to avoid.

    A fault that is not limited to some engines raises its refusal.
    `dirty_padding` says that attention's padding may hold anything, NaN included.
    """
    version = version or loader.load().version
    subjects = dict.fromkeys(attention_guards.faults_met(_with_softmax_as_exp(graph), dirty_padding), graph.kind)
    for name, meets in _ON_NODES.items():
        applies = FAULTS[name].applies(version, compute_capability) and not (name == "matmul-tf32" and allow_tf32)
        if applies and (node := next((node for node in graph.nodes if meets(graph, node)), None)):
            subjects[name] = graph.describe(node)
    found = {}
    for name, subject in subjects.items():
        if (fault := FAULTS[name]).applies(version, compute_capability):
            if (engines := fault.engines_for(graph.kind, version)) is None:
                raise fault.refusal(version, subject)
            found[fault] = engines
    return found
