"""Batch norm's arithmetic as pointwise graphs, on matrices whose rows are planes or whole samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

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
LONGEST_ROW = 65535

Tensors: TypeAlias = dict[str, GraphTensor]
Regions: TypeAlias = Mapping[str, Region | None]
Derive: TypeAlias = Callable[[Graph, Tensors], Tensors]


def launch(
    recorder: Recorder,
    build: Derive,
    reads: Regions,
    writes: Regions,
    **choice: Any,
) -> None:
    """`build` gets the reads that are there, and gives at least the writes."""
    graph, regions = Graph(), {name: region for name, region in reads.items() if region}
    results = build(graph, {name: graph.input(name, region.spec) for name, region in regions.items()})
    for name, region in writes.items():
        if region:
            graph.output(f"new_{name}", results[name], dtype=region.dtype, strides=region.strides)
            regions[f"new_{name}"] = region
    record_graph(recorder, graph, regions, **choice)


def repeated(
    recorder: Recorder, layout: Layout, samples: int, derive: Derive, vectors: Regions, *names: str
) -> dict[str, Region]:
    """What `derive` makes of the flat vectors, as the factors that `over_data` needs for `samples` in each row.

    That is one for each element of a row, or with 0, for each plane of the data. The engine cannot broadcast along
    the samples as well as along a row, nor compute on a lone column.
    """
    if not samples and layout.outer > MAX_ROWS:
        raise NotSupportedError(f"x has a batch of {layout.outer:,}, but this route takes up to {MAX_ROWS:,}")
    if samples and layout.inner != 1:
        shape, own = (1, layout.channels, layout.inner), (1, layout.channels, 1)
    else:
        shape, own = (1, samples or layout.outer, layout.channels), (1, 1, layout.channels)
    spec = packed(shape, FLOAT32)
    results = {name: recorder.scratch(spec) for name in names}

    def build(graph: Graph, given: Tensors) -> Tensors:
        zeros = given.pop("zeros")
        return derive(graph, {name: graph.pointwise("add", zeros, vector) for name, vector in given.items()})

    with recorder.scope():
        reads = {name: vector and vector.view(own) for name, vector in vectors.items()}
        launch(recorder, build, {"zeros": staging.filled(recorder, spec, 0), **reads}, results)
    return results


def over_data(
    recorder: Recorder,
    layout: Layout,
    samples: int,
    build: Callable[[Graph, Tensors], GraphTensor],
    data: Regions,
    factors: Regions,
    out: Region,
    **choice: Any,
) -> None:
    """Write the flat `out`, in rows of `samples` whole samples, or with 0, of one plane.

    `factors` are from `repeated`, or flat vectors where those are as long as a row. `choice` goes to `record_graph`.
    """
    step, rows_each = (samples or 1) * layout.channels * layout.inner, 1 if samples else layout.channels
    if not (most := min(MAX_ROWS // rows_each, copying.MAX_SPAN // step)):
        reason = f"x has samples of {step:,} elements, which are too large for this route"
        raise NotSupportedError(reason if recorder.has_fixed_function else f"{reason}; {needs_full_library('another')}")
    width = step // 2 if samples and layout.inner != 1 and step > LONGEST_ROW else step
    for (start, count), (left, _) in copying.tiles(recorder, (layout.outer // (samples or 1), most), (step, width)):
        if samples:
            shape, strides, own, skip = (1, count, width), (count * step, step, 1), (1, 1, width), left
        else:
            shape, own = (count, layout.channels, layout.inner), (count, layout.channels, 1)
            strides, skip = (step, layout.inner, 1), start * rows_each
        with recorder.scope(), Stage(recorder, layout) as stage:
            reads = {name: x and stage.part(x.view(shape, strides, start * step + left)) for name, x in data.items()}
            reads |= {name: factor and stage.part(factor.view(own, skip=skip)) for name, factor in factors.items()}
            target = stage.part_out(out.view(shape, strides, start * step + left))
            launch(recorder, lambda graph, given: {"y": build(graph, given)}, reads, {"y": target}, **choice)
