"""What the fused kernels need for ALiBi, beyond the slopes."""

from __future__ import annotations

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.common import casting
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.pointwise_tiles import Formula, map_elements
from cudnn_py.ops.scaled_dot_product_attention.arguments import Settings
from cudnn_py.ops.scaled_dot_product_attention.operands import Side
from cudnn_py.runtime.faults import has_fault


def prepare(
    recorder: Recorder, settings: Settings, regions: dict[str, Region], queries: Side, keys: Side, backward: bool
) -> Settings:
    """Change the graph's regions as needed, and give the settings to build it with."""
    if max(queries.steps, keys.steps) > casting.EXACT:
        raise NotSupportedError("with alibi_slopes, fused attention takes up to 2**24 queries and keys")
    batch, heads = regions["q"].shape[:2]
    shifts = None
    if settings.causal == "bottom_right" and not (queries.is_full and keys.is_full):
        shifts = casting.combine(recorder, "sub", regions["kv_lengths"], regions["q_lengths"], FLOAT32)
        # The engines give a tensor with one row to the first query alone.
        regions["diagonals"] = shifts.view((batch, 1, queries.steps, 1), (1, 1, 0, 1))
    if queries.steps > 1 or backward or not has_fault("sdpa-decoding-index", recorder.compute_capability):
        return settings

    shift = keys.steps - 1 if settings.causal == "bottom_right" and not shifts else 0
    offsets = Arithmetic(recorder, FLOAT32).constant(range(-shift, keys.steps - shift), (1, 1, 1, keys.steps))
    regions["alibi"] = row = staging.filled(recorder, packed((batch, heads, 1, keys.steps), FLOAT32), 0)
    regions.pop("diagonals", None)
    with recorder.exactly():  # these sizes are rounded already
        map_elements(recorder, _ROW, (row, offsets, regions.pop("alibi_slopes"), *filter(None, [shifts])), row)
    return settings._replace(causal=False) if settings.causal == "bottom_right" and not settings.window else settings


def _row(
    graph: Graph, zeros: GraphTensor, offsets: GraphTensor, slopes: GraphTensor, *shifts: GraphTensor
) -> GraphTensor:
    """`zeros` has the result's shape, which spares repeating another operand to it."""
    offsets = zeros + offsets
    return -abs(offsets - shifts[0] if shifts else offsets) * slopes


_ROW = Formula("ALiBi for one query", _row, None, broadcasts=True)
