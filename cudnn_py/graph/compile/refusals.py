"""Explains briefly why no engine can run a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64
from cudnn_py.graph.structure import PRODUCTS, Node, Structure

_MOST_REASONS, _MOST_CHARACTERS = 4, 240
_VIEWS = "a reshape, mT or the k of attention() needs an input that no other node reads; declare the array twice"
_PLACES = {  # of the kinds of node that have engines only there
    "block_scale_dequantize": "dequantize has engines only before a matmul, whose operands must have one type",
    "bn_bwd_weights": "batch_norm_backward_weights has an engine only in one pattern; see docs/guides/graphs.md",
    "concat": "concatenate has an engine only along the channels, right after a channels-last convolution",
    "contract_band_matrix": "contract_band has an engine only in attention's backward",
    "gen_stats": "channel_sums has engines only after a convolution or a matmul",
    "slice": "slice has engines only for an input of a matmul, with steps of 1",
    **dict.fromkeys(
        ("diagonal_band_mask", "expand_band_matrix", "paged_cache_load", "rng", "softmax"),
        "{} has engines only inside fused attention",
    ),
}
_STATUS = re.compile(r"CUDNN_STATUS_(?:NOT_SUPPORTED_)?(\w+); Reason: (.*)")
_ENGINE = re.compile(r'"engineId":(\d+)')


def condense(log: str) -> list[str]:
    """Extract the most useful causes from cuDNN's log.

    It has a paragraph for each configuration, with the cause first.
    """
    causes: dict[str, tuple[int, str]] = {}
    for paragraph in log.split("\n\n"):
        if found := _STATUS.search(paragraph):
            engine = _ENGINE.search(paragraph)
            status, cause = found[1].lower().replace("_", " "), found[2].strip()[:_MOST_CHARACTERS]
            # An engine for another GPU or another kind of graph says least about this one.
            rank = {"arch mismatch": 2, "graph pattern": 1}.get(status, 0)
            causes.setdefault(cause, (rank, f"{f'engine {engine[1]}, ' if engine else ''}{status}: {cause}"))
    ranked = sorted(causes.values(), key=lambda pair: pair[0])
    return [text for rank, text in ranked if rank < 2 or ranked[0][0] == 2][:_MOST_REASONS]


def unexplained(log: str) -> list[str]:
    """Name the engines that declined, if the log gives no causes. Some versions, such as 9.10.2, give none."""
    engines = sorted(set(map(int, _ENGINE.findall(log))))
    if not engines or _STATUS.search(log):
        return []
    listed = ", ".join(map(str, engines))
    return [f"engines that declined without a reason: {listed} (cudnn_py.enable_logging() may show one)"]


def known_limits(graph: Structure) -> list[str]:
    """List the limits of cuDNN's engines that this graph meets, as seen with 9.19 and 9.29 for an H200."""
    if graph.of_kind("rope", "sdpa"):
        return ["sdpa shares a graph only with rope, and rope only with sdpa, for both q and k"]
    if graph.is_attention:
        is_forward = graph.kind == "attention forward"
        if is_forward and (stray := next((n for n in graph.of_kind("pointwise") if _starts_elsewhere(graph, n)), None)):
            return [f"in attention, the first operand of {graph.describe(stray)} must be computed from the scores"]
        has_views = is_forward and graph.of_kind("reshape")
        return [_VIEWS if has_views else "only the pattern of fused attention may have several matmuls"]
    return list(dict.fromkeys(limit for node in graph.nodes for limit in _limits(graph, node)))


def _starts_elsewhere(graph: Structure, node: Node) -> bool:
    """Only a sum and a product take their operands in either order."""
    leading = graph.operands(node)[: 2 if node.mode in ("add", "mul") else 1]
    return all(tensor.role in ("input", "scalar") for tensor in leading)


def how_to_split(graph: Structure) -> str:
    """Advise on a graph that every engine computed wrongly."""
    main = next((node for node in graph.nodes if node.kind != "pointwise"), None)
    if graph.is_attention:
        return "compute masks and biases beforehand, and give them at the scores' full shape; or drop an output"
    if main is None or len(graph.nodes) == 1:
        return "give all tensors one order of axes and the same type, or use an operation instead"
    return f"split the graph: build {graph.describe(main)} alone, and the nodes before and after it as further graphs"


def _limits(graph: Structure, node: Node) -> Iterator[str]:
    specs = [tensor.spec for tensor in graph.operands(node) + graph.results(node)]
    product = graph.of_kind(*PRODUCTS)
    if any(spec.dtype == FLOAT64 for spec in specs) and graph.nodes != tuple(product):
        yield "float64 has engines only for a matmul or a convolution on its own"
    if node.kind in _PLACES:
        yield _PLACES[node.kind].format(node.kind)
    if node.kind == "reshape":
        yield _VIEWS
    if node.kind == "matmul" and specs[0].ndim != 3:
        yield "outside attention, a matmul has at most 3 axes, (batch, rows, columns)"
    if node.kind == "pointwise" and not product:
        if node.option("math_prec") == "CUDNN_DATA_INT32":
            yield "int32 arithmetic needs a matmul before it; compute_dtype='float32' is exact up to 2**24"
        if any(spec.ndim > 3 and spec.shape[1] > 1 and spec.strides[1] != 1 for spec in specs):
            yield "pointwise nodes need channels-last strides, or axes that merge into 3"
    if node.kind == "reduction":
        if any(index == node.writes[0][1] for other in graph.nodes for _, index in other.reads):
            yield "a reduction feeds other nodes only in attention; for a softmax outside it, use cudnn_py.Softmax"
        if node.mode not in ("add", "min", "max", "amax"):
            yield "reductions have engines for 'add', 'min', 'max' and 'amax'"
        if specs[-1].dtype != FLOAT32:
            yield "a reduction's result must be float32"
        if not product:
            yield "a reduction on its own takes 4 channels-last axes, and reduces the channels, the others or all"
    if node.mode in ("nearest", "bilinear"):
        yield "upsampling has an engine only for 'bilinear' by a factor of 2, on channels-last float32"
    if (node.kind, node.mode, len(node.reads)) == ("resample_bwd", "max", 1):
        yield "max pooling's gradient needs forward's index, or its x and y"
