"""Chooses an engine for a real GPU and builds its kernel, once for each graph."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from cudnn_py._core import timing
from cudnn_py._core.cache import Cache
from cudnn_py._core.plan import Plan, Signature
from cudnn_py._core.recorder import Recorder
from cudnn_py.errors import CudnnError, LibraryError, OutOfMemoryError
from cudnn_py.graph.backend.descriptor import BackendDescriptor
from cudnn_py.graph.cache import disk_cache, saved_kernel
from cudnn_py.graph.compile import refusals
from cudnn_py.graph.compile.kernel import Kernel, NoRoomError
from cudnn_py.graph.compile.search import Search
from cudnn_py.graph.engines import Engine, Filters
from cudnn_py.graph.structure import Structure
from cudnn_py.runtime import context_errors, cuda
from cudnn_py.runtime.handle import Handle, lock_of

_TIMED = 8  # each may cost a compilation
_TIMED_CONVOLUTIONS = 12  # nearly all are precompiled, and PyTorch times 10

kernel_cache: Cache[Kernel] = Cache(256)

_logger = logging.getLogger("cudnn_py.compile")


@contextmanager
def planning(handle: Handle) -> Iterator[None]:
    """Make the handle's device current and hold its lock, as cuDNN's planning calls require."""
    with cuda.on_device(handle.device), lock_of(handle):
        yield


def require_intact() -> None:
    """Raise if the CUDA context is broken. Every engine fails then, which must not be reported as a lack of support."""
    if error := context_errors.diagnose("planning"):
        raise error from None


def _built(search: Search, handle: Handle, only: Engine | None = None) -> Iterator[Kernel]:
    """Build the candidates one at a time, skipping those that fail to build or need too much workspace."""
    seen = set()
    for candidate in search.candidates():
        if (engine := candidate.engine()) in seen or only not in (None, engine):
            continue
        seen.add(engine)
        attributes = {"execution_plan_engine_config": candidate.config, "execution_plan_handle": handle}
        try:
            kernel = Kernel(BackendDescriptor("execution_plan", attributes), engine)
        except (OutOfMemoryError, LibraryError):
            raise
        except CudnnError as error:
            require_intact()
            cause = next(iter(refusals.condense(error.reason)), error.reason.partition("\n")[0])
            search.add_refusal(f"engine {engine.index} could not be built: {cause}")
        else:
            if search.fits_workspace_limit(engine.index, kernel.workspace_size):
                yield kernel


def _checked(
    kernels: Iterator[Kernel], search: Search, graph: Structure, scalars: Mapping[int, bytes], device: int
) -> Iterator[Kernel]:
    """Leave out the kernels that fail a trial."""
    from cudnn_py.graph.compile import trial, trial_data  # the operations never need NumPy's references

    if reason := trial_data.why_unchecked(graph):
        trial.logger.info("a graph of %s is not checked: %s", graph.kind, reason)
        yield from kernels
        return
    own = trial.Trial(graph, scalars, device)
    for kernel in kernels:
        if reason := own.why_wrong(kernel):
            trial.logger.info("engine %d is passed over for a graph of %s: %s", kernel.engine.index, graph.kind, reason)
            search.pass_over(kernel.engine.index, reason)
        else:
            yield kernel


def _for_timing(kernel: Kernel, graph: Structure, scalars: Mapping[int, bytes], device: int) -> Plan:
    real = graph.in_memory()

    def record(recorder: Recorder, regions: Mapping[str, Any]) -> None:
        kernel.record(recorder, {index: regions[str(index)] for index in real}, scalars)

    reads, writes = (
        {str(index): tensor.spec for index, tensor in real.items() if tensor.role == role}
        for role in ("input", "output")
    )
    return Plan("Graph", "timing", device, Signature(reads, writes, {}), record)


def _best(search: Search, graph: Structure, scalars: Mapping[int, bytes], handle: Handle, autotune: bool) -> Kernel:
    timed = _TIMED_CONVOLUTIONS if len(graph.of_kind("convolution")) == len(graph.nodes) else _TIMED
    with planning(handle):
        built = _built(search, handle)
        if search.filters.check:
            built = _checked(built, search, graph, scalars, handle.device)
        kernels = list(islice(built, timed if autotune else 1))
        if not kernels:
            require_intact()
            raise search.refusal()
    return timing.fastest(kernels, lambda kernel: [_for_timing(kernel, graph, scalars, handle.device)])


def _log_compilation(kind: str, graph: Structure, kernel: Kernel, start: float) -> None:
    milliseconds = (time.perf_counter() - start) * 1e3
    if _logger.isEnabledFor(logging.INFO):
        inputs, outputs = (
            ", ".join(f"{t.name} {t.spec.dtype}{list(t.spec.shape)}" for t in graph.tensors if t.role == role)
            for role in ("input", "output")
        )
        message = "compiled %s in %.1f ms, with engine %d: %s -> %s"
        _logger.info(message, kind, milliseconds, kernel.engine.index, inputs, outputs)


def compile_graph(
    graph: Structure, scalars: Mapping[int, bytes], handle: Handle, filters: Filters, autotune: bool = False
) -> Kernel:
    """Build the first configuration that compiles or, with `autotune`, the fastest of the first few.

    Kernels are cached in memory, and on disk if that cache is on. One that comes from neither is logged. Raises
    `NotSupportedError` if none can be built.
    """
    key = graph, handle.device, filters, autotune
    if kernel := kernel_cache.get(key):
        return kernel
    hash(key)  # raises for a traced size, which no cache finds, so that tracing never compiles
    try:
        return kernel_cache.put(key, _load_or_compile(graph, scalars, handle, filters, autotune))
    except NoRoomError as error:
        shortage = str(error)
    kernel = compile_graph(graph, scalars, handle, filters._replace(check=False), autotune)
    warnings.warn(f"the graph's kernel is not checked, since {shortage}", RuntimeWarning, stacklevel=2)
    return kernel


def _load_or_compile(
    graph: Structure, scalars: Mapping[int, bytes], handle: Handle, filters: Filters, autotune: bool
) -> Kernel:
    kernel: Kernel | None = None
    start = time.perf_counter()
    search = Search(graph, handle, filters)  # it refuses known faults, so it comes before the disk
    if (disk := disk_cache.current()) is None:
        kernel = _best(search, graph, scalars, handle, autotune)
        _log_compilation(search.graph.kind, graph, kernel, start)
        return kernel

    entry = disk_cache.key(search.graph, saved_kernel.origin(handle.device), cuda.driver_version(), filters, autotune)
    if content := disk.read(entry):
        with planning(handle):
            engine, kernel = saved_kernel.from_json(content, handle)
            if kernel:
                disk.hits += 1
                return kernel
            kernel = next(_built(search, handle, only=engine), None)  # the choice stands, even without its code
    disk.misses += 1
    is_compiled = kernel is None or "runtime_compilation" in kernel.engine.notes  # other engines have no code to keep
    kernel = kernel or _best(search, graph, scalars, handle, autotune)
    if is_compiled:
        _log_compilation(search.graph.kind, graph, kernel, start)
    disk.write(entry, saved_kernel.to_json(kernel, handle.device))
    return kernel
