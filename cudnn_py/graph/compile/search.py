"""Asks cuDNN's heuristics which engines can run a graph, on a real GPU or a described one."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import cudnn_ctypes as c
from cudnn_py import _foreign, loader
from cudnn_py.errors import BadParamError, CudnnError, NotSupportedError
from cudnn_py.graph.backend import enums
from cudnn_py.graph.backend.descriptor import BackendDescriptor
from cudnn_py.graph.backend.lowering import lower
from cudnn_py.graph.compile import guards, refusals
from cudnn_py.graph.compile.rewriting import for_cudnn
from cudnn_py.graph.device import DeviceDescription, as_descriptor, require_support
from cudnn_py.graph.engines import Engine, Filters, Knobs, PreferredEngine
from cudnn_py.graph.structure import REDUCTIONS, Structure
from cudnn_py.loader.names import DRIVER
from cudnn_py.runtime import cuda
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.faults.fault import Fault
from cudnn_py.runtime.handle import Handle

Target: TypeAlias = Handle | DeviceDescription

_REORDERING = {"requires_filter_int8x32_reorder", "requires_bias_int8x32_reorder"}


class Candidate:
    """An engine configuration on offer.

    Its properties are read on first use, since most candidates are never examined.
    """

    def __init__(self, config: BackendDescriptor) -> None:
        self.config = config
        self._engine = config.get_descriptors("enginecfg_engine", "engine")[0]
        self.index: int = self._engine.get("engine_global_index", "int64")[0]

    @cached_property
    def notes(self) -> frozenset[str]:
        notes = self._engine.get("engine_numerical_note", "numerical_note")
        notes += self._engine.get("engine_behavior_note", "behavior_note")
        return frozenset(map(enums.word, notes))

    @cached_property
    def knobs(self) -> Knobs:
        pairs = (
            (knob.get("knob_choice_knob_type", "knob_type")[0], knob.get("knob_choice_knob_value", "int64")[0])
            for knob in self.config.get_descriptors("enginecfg_knob_choices", "knob_choice")
        )
        return tuple(sorted((enums.word(kind), value) for kind, value in pairs))

    @cached_property
    def workspace_size(self) -> int | None:
        with contextlib.suppress(CudnnError):
            return int(self.config.get("enginecfg_workspace_size", "int64")[0])
        return None

    def engine(self) -> Engine:
        return Engine(self.index, self.knobs, self.notes, self.workspace_size)


class Search:
    """Finds the engines for one graph, and records why the others were rejected.

    Creating it raises if the graph meets a known fault that no choice of engine avoids.
    """

    def __init__(self, graph: Structure, target: Target, filters: Filters) -> None:
        self._given, graph = graph, for_cudnn(graph)
        self.graph, self.target, self.filters = graph, target, filters
        self._refusals: dict[str, None] = {}
        self._wrong: dict[int, str] = {}
        self._log = ""
        self._properties = as_descriptor(target) if isinstance(target, DeviceDescription) else None
        if isinstance(target, DeviceDescription):
            self._name, capability = target.name, target.compute_capability
            require_support(target)
        else:
            self._name, capability = cuda.device_info(target.device)
        self._faulty = guards.faulty_engines(
            graph, capability, allow_tf32=filters.allow_tf32, dirty_padding=filters.dirty_padding
        )
        self._banned = dict.fromkeys(filters.exclude, "exclude names it")
        self._banned |= dict.fromkeys(_REORDERING, "no reordering is done")
        if filters.deterministic:
            self._banned["nondeterministic"] = "deterministic is True"
            _refuse_unordered_sums(graph)
        if any(guards.multiplies_float32(graph, node) for node in graph.of_kind("convolution")):
            self._banned["down_convert_inputs"] = "float16's range would not hold float32 data"
        if not filters.allow_tf32 and any(guards.multiplies_float32(graph, node) for node in graph.nodes):
            self._banned |= dict.fromkeys(("tensor_core", "down_convert_inputs"), "allow_tf32 is False")

    def candidates(self) -> Iterator[Candidate]:
        """Yield the configurations that pass the filters, the most promising first.

        A handle's device must be current.
        """
        try:
            graph = lower(self.graph, self.target if isinstance(self.target, Handle) else None)
        except (NotSupportedError, BadParamError) as error:
            if error.status is None:
                raise
            self.add_refusal(str(error).partition("\n")[0])
            return
        forced = (engine for engine in self.filters.preferred if engine.when == "always")
        yield from filter(self._passes, self._configured(graph, forced))
        promoted = [(index, knobs) for index, knobs, when in self.filters.preferred if when == "offered"]
        added = [engine for engine in self.filters.preferred if engine.when == "untuned"]
        modes = [] if self._only_fallback() else [c.CUDNN_HEUR_MODE_A]
        for mode in (*modes, c.CUDNN_HEUR_MODE_FALLBACK):
            offered: Iterable[Candidate] = map(Candidate, self._ask(graph, mode))
            if promoted:
                offered = sorted(offered, key=lambda candidate: _rank(candidate, promoted))
            for candidate in filter(self._passes, offered):
                if added and not candidate.knobs:
                    yield from filter(self._passes, self._configured(graph, added))
                    added = []
                yield candidate

    def _only_fallback(self) -> bool:
        if not isinstance(self.target, DeviceDescription) or self.graph.is_attention:
            return False
        kinds = (kind for kind in ("matmul", "convolution") if self.graph.of_kind(kind))
        return any(has_fault(f"{kind}-described-heuristic", self.target.compute_capability) for kind in kinds)

    def _configured(self, graph: BackendDescriptor, engines: Iterable[PreferredEngine]) -> Iterator[Candidate]:
        """Yield a candidate for each of the engines, except those that cuDNN refuses for the graph."""
        for index, knobs, _ in engines:
            try:
                attributes = {"engine_operation_graph": graph, "engine_global_index": index}
                engine = BackendDescriptor("engine", attributes | self._device("engine_deviceprop"))
                choices = [
                    BackendDescriptor("knob_choice")
                    .set("knob_choice_knob_type", enums.member("a knob", kind, c.cudnnBackendKnobType_t))
                    .set("knob_choice_knob_value", value)
                    .finalize()
                    for kind, value in knobs
                ]
                config = BackendDescriptor("enginecfg", {"enginecfg_engine": engine, "enginecfg_knob_choices": choices})
            except (NotSupportedError, BadParamError):
                continue
            yield Candidate(config)

    def _device(self, attribute: str) -> dict[str, Any]:
        return {} if self._properties is None else {attribute: self._properties}

    def _ask(self, graph: BackendDescriptor, mode: int) -> tuple[BackendDescriptor, ...]:
        attributes = {"engineheur_operation_graph": graph, "engineheur_mode": mode}
        try:
            heuristics = BackendDescriptor("engineheur", attributes | self._device("engineheur_deviceprop"))
            configs = heuristics.get_descriptors("engineheur_results", "enginecfg")
        except (NotSupportedError, BadParamError) as error:
            self._log += f"{error.reason}\n\n"
            return ()
        self._log += f"{_foreign.take_reason()}\n\n"
        return configs

    def fault_of(self, engine: Candidate | Engine) -> Fault | None:
        """The known fault that this configuration has on this graph, if any."""
        faulty = self._faulty.items()
        return next((fault for fault, own in faulty if own.include(engine.index, engine.notes, engine.knobs)), None)

    def _passes(self, candidate: Candidate) -> bool:
        filters, index = self.filters, candidate.index
        if filters.engine not in (None, index) or (filters.knobs is not None and filters.knobs != candidate.knobs):
            self.add_refusal(f"the heuristics offer engine {index}, but engine asks for another or for other knobs")
            return False
        if index in self._wrong:
            return False
        if fault := self.fault_of(candidate):
            # It goes first, since a refusal lists only a few reasons.
            self._refusals = {f"engine {index} has the fault {fault.name!r}: {fault.effect}": None} | self._refusals
            return False
        for note in sorted(candidate.notes & self._banned.keys()):
            self.add_refusal(f"engine {index} has the note {note!r}, but {self._banned[note]}")
            return False
        return filters.max_workspace is None or self.fits_workspace_limit(index, candidate.workspace_size or 0)

    def fits_workspace_limit(self, index: int, size: int) -> bool:
        """Tell whether `size` is within `max_workspace`, and record a refusal if it is not."""
        limit = self.filters.max_workspace
        if limit is not None and size > limit:
            self.add_refusal(f"engine {index} needs {size:,} bytes of workspace, but max_workspace is {limit:,}")
        return limit is None or size <= limit

    def add_refusal(self, reason: str) -> None:
        self._refusals[reason] = None

    def pass_over(self, index: int, reason: str) -> None:
        """Offer no more configurations of an engine that has failed a trial."""
        self._wrong[index] = f"engine {index} failed the check: {reason}"

    def refusal(self) -> NotSupportedError:
        """Make the error that says why no engine was found."""
        if self._wrong:
            lack, lines = "no engine that is right", [*self._wrong.values(), refusals.how_to_split(self._given)]
        else:
            lines = [*self._refusals][:4] + refusals.known_limits(self.graph) + refusals.condense(self._log)
            lines = lines or ["no engine knows this pattern of nodes; split it into smaller graphs"]
            lack, lines = "no engine", lines + refusals.unexplained(self._log)
            if loader.load().jit_only and not self.graph.is_attention:  # all of attention's engines are compiled
                lines.insert(0, _foreign.needs_full_library("trying the precompiled engines"))
        reason, version = "\n  ".join(lines), _foreign.dotted(loader.load().version)
        message = f"cuDNN {version} has {lack} for this graph on {self._name}:\n  {reason}"
        return NotSupportedError(message, reason=reason)

    def why_inconclusive(self) -> str | None:
        """Say why finding no engine for a described GPU would prove nothing. None means that it would be final."""
        if not isinstance(self.target, DeviceDescription):
            return None
        if len(self.graph.of_kind("matmul")) == len(self.graph.nodes) - len(self.graph.of_kind("pointwise")) == 1:
            return "cuBLASLt's matmul engine only answers on a real GPU"
        if self._only_fallback():
            return "in this cuDNN, the main heuristic can be asked about such a graph only on a real GPU"
        try:
            ctypes.CDLL(DRIVER)
        except OSError:
            return f"the engines that compile at run time only answer where {DRIVER}, or its stub, can be loaded"
        return None


def _rank(candidate: Candidate, order: list[tuple[int, Knobs]]) -> int:
    pair = candidate.index, candidate.knobs
    return order.index(pair) if pair in order else len(order)


def _refuse_unordered_sums(graph: Structure) -> None:
    """Raise for a reduction, outside attention, whose result depends on the order of its terms.

    cuDNN does not fix that order, and no note of the engine says so.
    """
    for node in () if graph.is_attention else graph.of_kind(*REDUCTIONS):
        if node.mode not in ("min", "max", "amax"):
            raise NotSupportedError(
                f"deterministic is True, but cuDNN does not fix the order of the terms in {graph.describe(node)}; "
                "use a matmul with a vector of ones"
            )


def undecided_reason(graph: Structure, target: Target, filters: Filters) -> str | None:
    """Ask the heuristics about the graph, without compiling it.

    Returns None if they accept it, or the reason if only a real GPU can tell. Raises if they refuse it.
    """
    search = Search(graph, target, filters)
    if next(search.candidates(), None):
        return None
    if reason := search.why_inconclusive():
        return reason
    raise search.refusal()
