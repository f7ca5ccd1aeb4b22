"""Records a graph's launch on regions, either as a plan of its own or as a step of an operation's route."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOATS
from cudnn_py.arrays.spec import is_dense, repeats_elements, same_layout
from cudnn_py.descriptors.launch import require_alignment
from cudnn_py.errors import BadParamError
from cudnn_py.graph.compile.compiler import compile_graph, planning
from cudnn_py.graph.compile.kernel import Kernel, record_launch
from cudnn_py.graph.compile.search import undecided_reason
from cudnn_py.graph.core import GraphCore, contents
from cudnn_py.graph.engines import Filters, PreferredEngine
from cudnn_py.graph.structure import Structure, TensorEntry


class Rehearsal(Recorder):
    """A recorder that only finds out whether calls would be refused. They never run, and no graph is compiled."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder.described or recorder.handle.device, recorder.allow_copy, dynamic=recorder.dynamic)


def _checked_regions(recorder: Recorder, graph: Structure, regions: Mapping[str, Region]) -> dict[int, Region]:
    """Check the region of each input and output that a node uses, and return them by the tensors' positions."""
    found = {}
    for index in graph.used():
        name, spec, role, alignment, offsets = graph.tensors[index]
        if role not in ("input", "output"):
            continue
        if name not in regions:
            raise BadParamError(f"{name} is missing")
        region = found[index] = regions[name]
        if offsets is None:
            recorder.tensor(name, region, spec, write=role == "output", alignment=alignment)
        elif region.dtype != spec.dtype:
            raise BadParamError(f"{name} is {region.dtype}, but the graph has it as {spec.dtype}")
        else:  # only the offsets tell how far a ragged tensor reaches
            require_alignment(name, region.alignment, alignment)
    return found


def can_restride(tensor: TensorEntry) -> bool:
    """Whether an array in other strides can be copied to the tensor's, or back."""
    return tensor.spec.dtype.name in FLOATS and tensor.offsets is None and not repeats_elements(tensor.spec)


def record_staged(
    graph: Structure,
    scalars: Mapping[int, bytes],
    kernel: Kernel,
    tensors: Mapping[str, TensorEntry],
    recorder: Recorder,
    given: Mapping[str, Region],
) -> None:
    """Record a launch with the copies that the regions need around it. `tensors` has the keys of `given`."""
    regions = {}
    with contextlib.ExitStack() as stack:
        for key, tensor in tensors.items():
            region, spec = given[key], tensor.spec
            fits = same_layout(region.spec, spec) and region.alignment >= tensor.alignment
            if fits or not (can_restride(tensor) or is_dense(spec)):
                regions[tensor.name] = region
            elif tensor.role == "input":
                regions[tensor.name] = staging.readable(recorder, region, spec)
            else:
                partial = tensor.offsets is not None
                regions[tensor.name] = stack.enter_context(staging.writable(recorder, region, spec, partial))
        record_launch(recorder, graph, scalars, kernel, _checked_regions(recorder, graph, regions))


def record_graph(
    recorder: Recorder,
    graph: GraphCore,
    regions: Mapping[str, Region],
    *,
    deterministic: bool = False,
    allow_tf32: bool = False,
    autotune: bool = False,
    max_workspace: int | None = None,
    preferred: tuple[PreferredEngine, ...] = (),
    dirty_padding: bool = False,
) -> None:
    """Record a launch of the graph on the regions, which are named like its inputs and outputs.

    The keywords are those of `Graph.build` and of `Filters`. For a described GPU or a `Rehearsal`, this only asks the
    heuristics. Raises `NotSupportedError` if no engine can run the graph.
    """
    structure, scalars = contents(graph)
    slots = _checked_regions(recorder, structure, regions)
    filters = Filters(deterministic, allow_tf32, max_workspace, preferred=preferred, dirty_padding=dirty_padding)
    if recorder.described is None and not isinstance(recorder, Rehearsal):
        kernel = compile_graph(structure, scalars, recorder.handle, filters, autotune)
        record_launch(recorder, structure, scalars, kernel, slots)
    elif (question := (structure, filters)) not in recorder.asked:
        with contextlib.nullcontext() if recorder.described else planning(recorder.handle):
            if reason := undecided_reason(structure, recorder.described or recorder.handle, filters):
                recorder.undecided(reason)
        recorder.asked.add(question)
