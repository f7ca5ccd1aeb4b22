"""Reporting on the caches, sizing them and emptying them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cudnn_py import _checks
from cudnn_py._core.cache import Cache
from cudnn_py._core.launch import captured_programs
from cudnn_py._core.program import Program
from cudnn_py._core.region import LateArgument
from cudnn_py.arrays import deferred_free
from cudnn_py.graph.cache import disk_cache
from cudnn_py.graph.compile import compiler
from cudnn_py.ops.base import history
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.runtime.owner import Resource


class MemoryInfo(NamedTuple):
    """A cache in memory. `size` and `capacity` count entries."""

    hits: int
    misses: int
    size: int
    capacity: int


class DiskInfo(NamedTuple):
    """The disk cache. While it is off, `folder` is None and the rest are 0."""

    hits: int
    misses: int
    bytes: int
    limit: int
    folder: Path | None


class CapturedInfo(NamedTuple):
    """What captured CUDA graphs keep alive until the process ends: recorded lists of C calls, and their kernels."""

    programs: int
    kernels: int


class _CacheItems(NamedTuple):
    plans: MemoryInfo
    kernels: MemoryInfo
    disk: DiskInfo


class CacheInfo(_CacheItems):
    """Unpacks as `plans`, `kernels` and `disk`. `captured` is an attribute beyond those items."""

    plans: MemoryInfo
    kernels: MemoryInfo
    disk: DiskInfo
    captured: CapturedInfo = CapturedInfo(0, 0)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, captured={self.captured})"


def _memory(cache: Cache[Any]) -> MemoryInfo:
    return MemoryInfo(cache.hits, cache.misses, len(cache), cache.capacity)


def _kernel_addresses(program: Program) -> Iterator[int | None]:
    for kept in program.keep:
        match kept:
            case Program():
                yield from _kernel_addresses(kept)
            case list([_, Resource() as kernel, LateArgument()]):  # the arguments of cudnnBackendExecute
                yield kernel.value


def _captured() -> CapturedInfo:
    programs = captured_programs.copy()  # another thread may be capturing
    return CapturedInfo(len(programs), len({address for each in programs for address in _kernel_addresses(each)}))


def cache_info() -> CacheInfo:
    """This process's hits and misses, and the sizes, of operations' `plans`, compiled `kernels` and the `disk`.

    The further attribute `captured` counts what captured CUDA graphs keep alive, which no cache's limit bounds.
    """
    disk = DiskInfo(0, 0, 0, 0, None)
    if store := disk_cache.current():
        disk = DiskInfo(store.hits, store.misses, store.size(), store.limit, store.folder)
    info = CacheInfo(_memory(plan_cache), _memory(compiler.kernel_cache), disk)
    info.captured = _captured()
    return info


def set_cache_capacity(*, plans: int | None = None, kernels: int | None = None) -> None:
    """Set how many `plans` and how many `kernels` are kept in memory. None leaves a capacity as it is.

    The entries used longest ago that no longer fit are dropped at once. A plan keeps its own kernels alive, so lower
    both numbers to save memory.
    """
    with _checks.within("set_cache_capacity"):
        plans = None if plans is None else _checks.integer("plans", plans, 1)
        kernels = None if kernels is None else _checks.integer("kernels", kernels, 1)
    if plans:
        plan_cache.resize(plans)
    if kernels:
        compiler.kernel_cache.resize(kernels)


def clear_cache(*, disk: bool = False) -> None:
    """Forget the plans and kernels in memory and, with `disk`, remove the disk cache's entries too.

    Plans and bound runs that the caller holds stay valid, and the counts of hits and misses go on. The memory of
    dropped `DeviceArray`s that were exported is freed too, which waits for the GPU.
    """
    with _checks.within("clear_cache"):
        disk = _checks.flag("disk", disk)
    plan_cache.clear()
    history.clear()
    compiler.kernel_cache.clear()
    deferred_free.flush_on_all_devices()
    if disk and (store := disk_cache.current()):
        store.clear()
