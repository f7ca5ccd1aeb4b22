"""Batch norm's arithmetic as pointwise graphs, on matrices whose rows are the innermost run of the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py._foreign import needs_full_library
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.batch_norm.layout import Layout, Stage

MAX_ROWS = 2**19 - 16
"""So that the tiles along an axis fit any dimension of a grid."""

Tensors: TypeAlias = dict[str, GraphTensor]
Regions: TypeAlias = Mapping[str, Region | None]


def launch(
    recorder: Recorder,
    build: Callable[[Graph, Tensors], Tensors],
    reads: Regions,
    writes: Regions,
    autotune: bool = False,
) -> None:
    """`build` gets the reads that are there, and gives at least the writes."""
    graph, regions = Graph(), {name: region for name, region in reads.items() if region}
    results = build(graph, {name: graph.input(name, region.spec) for name, region in regions.items()})
    for name, region in writes.items():
        if region:
            graph.output(f"new_{name}", results[name], dtype=region.dtype, strides=region.strides)
            regions[f"new_{name}"] = region
    record_graph(recorder, graph, regions, autotune=autotune)


def for_each_sample(
    recorder: Recorder, layout: Layout, derive: Callable[[Graph, Tensors], Tensors], vectors: Regions, *names: str
) -> dict[str, Region]:
    """What `derive` makes of the flat vectors, repeated to (1, samples, channels).

    The engine cannot broadcast along the samples as well as along a row, nor compute on a lone column.
    """
    spec = packed((1, layout.outer, layout.channels), FLOAT32)
    if layout.outer > MAX_ROWS:
        raise NotSupportedError(f"x has a batch of {layout.outer:,}, but this route takes up to {MAX_ROWS:,}")
    results = {name: recorder.scratch(spec) for name in names}

    def build(graph: Graph, given: Tensors) -> Tensors:
        zeros = given.pop("zeros")
        return derive(graph, {name: graph.pointwise("add", zeros, row) for name, row in given.items()})

    with recorder.scope():
        rows = {name: vector and vector.view((1, 1, layout.channels)) for name, vector in vectors.items()}
        launch(recorder, build, {"zeros": staging.filled(recorder, spec, 0), **rows}, results)
    return results


def over_data(
    recorder: Recorder,
    layout: Layout,
    build: Callable[[Graph, Tensors], GraphTensor],
    data: Regions,
    factors: Regions,
    out: Region,
    autotune: bool,
) -> None:
    """Write the flat `out`. With channels last `factors` are flat vectors, and else from `for_each_sample`."""
    is_last, sample = layout.inner == 1, layout.channels * layout.inner
    rows_each = 1 if is_last else layout.channels
    if not (most := min(MAX_ROWS // rows_each, copying.MAX_SPAN // sample)):
        reason = f"x has samples of {sample:,} elements, which are too large for this route"
        raise NotSupportedError(reason if recorder.has_fixed_function else f"{reason}; {needs_full_library('another')}")
    for ((start, count),) in copying.tiles(recorder, (layout.outer, most)):
        shape = (1, count, sample) if is_last else (count, layout.channels, layout.inner)
        with recorder.scope(), Stage(recorder, layout) as stage:
            reads = {name: x and stage.part(x.view(shape, skip=start * sample)) for name, x in data.items()}
            own, skip = ((1, 1, sample), 0) if is_last else ((*shape[:2], 1), start * rows_each)
            reads |= {name: factor and stage.part(factor.view(own, skip=skip)) for name, factor in factors.items()}
            target = stage.part_out(out.view(shape, skip=start * sample))
            launch(recorder, lambda graph, given: {"y": build(graph, given)}, reads, {"y": target}, autotune)
