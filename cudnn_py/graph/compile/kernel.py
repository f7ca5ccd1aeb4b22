"""A compiled graph, and the recording of its launch."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cudnn_ctypes as c
from cudnn_py import _foreign
from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import HANDLE, LateArgument, Region, Slot
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import is_dense
from cudnn_py.graph.backend.descriptor import BackendDescriptor
from cudnn_py.graph.backend.lowering import uid
from cudnn_py.graph.engines import Engine
from cudnn_py.graph.structure import REDUCTIONS, Structure
from cudnn_py.runtime.faults import has_fault

_KIND = int(c.CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
_UIDS = int(c.CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS), int(c.CUDNN_TYPE_INT64)
_POINTERS = int(c.CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS), int(c.CUDNN_TYPE_VOID_PTR)
_WORKSPACE = int(c.CUDNN_ATTR_VARIANT_PACK_WORKSPACE), int(c.CUDNN_TYPE_VOID_PTR), ctypes.c_int64(1)

_PACKS_KEPT = 8
_NEUTRAL = {"mul": 1.0, "mul_no_zeros": 1.0, "min": math.inf, "max": -math.inf}


class NoRoomError(Exception):
    """The GPU has too little free memory to try a kernel out."""


class _Pack(ctypes.c_void_p):
    """Owns a variant pack.

    Each set of addresses needs a new one, and a `BackendDescriptor` would take far longer than the launch.
    """

    destroy: Any

    def __del__(self) -> None:
        if self.value:
            self.destroy(self)


class _Packer:
    """Makes variant packs from the address of the workspace, followed by those of the device arrays."""

    def __init__(self, scalars: Mapping[int, bytes], arrays: Sequence[int]) -> None:
        self._constants = [ctypes.create_string_buffer(data, 16) for data in scalars.values()]
        self._host = [ctypes.addressof(data) for data in self._constants]
        count = len(scalars) + len(arrays)
        self._count, self._Addresses = ctypes.c_int64(count), ctypes.c_uint64 * (1 + count)
        self._uids = (ctypes.c_int64 * count)(*map(uid, (*arrays, *scalars)))
        self._functions = (
            _foreign.untyped("cudnnBackendCreateDescriptor"),
            _foreign.untyped("cudnnBackendSetAttribute"),
            _foreign.untyped("cudnnBackendFinalize"),
            _foreign.untyped("cudnnBackendDestroyDescriptor"),
        )

    def __call__(self, *addresses: int) -> _Pack:
        pack, table = _Pack(), self._Addresses(*addresses, *self._host)
        create, assign, finalize, pack.destroy = self._functions
        if status := (
            create(_KIND, ctypes.byref(pack))
            or assign(pack, *_UIDS, self._count, self._uids)
            or assign(pack, *_POINTERS, self._count, ctypes.byref(table, 8))
            or assign(pack, *_WORKSPACE, table)
            or finalize(pack)
        ):
            raise _foreign.failure("building a variant pack", status, fresh=False)
        return pack


class Kernel:
    """A finalized execution plan of cuDNN, with the engine that it was built from."""

    def __init__(self, plan: BackendDescriptor, engine: Engine) -> None:
        self.plan, self.engine = plan, engine
        self.workspace_size: int = plan.get("execution_plan_workspace_size", "int64")[0]

    def record(self, recorder: Recorder, slots: Mapping[int, Slot], scalars: Mapping[int, bytes]) -> None:
        """Record the call that runs the kernel.

        The keys of `slots` and `scalars` are the tensors' positions in the graph.
        """
        with recorder.scope():
            workspace = recorder.scratch(self.workspace_size, "the engine's workspace")
            build: Callable[..., _Pack] = _Packer(scalars, list(slots))
            if recorder.dynamic:  # calls on other sizes often have the same addresses, as in decoding
                build = functools.lru_cache(_PACKS_KEPT)(build)
            pack = LateArgument(build, [workspace, *slots.values()])
            recorder.cudnn("cudnnBackendExecute", HANDLE, self.plan, pack)


def record_launch(
    recorder: Recorder, graph: Structure, scalars: Mapping[int, bytes], kernel: Kernel, slots: Mapping[int, Region]
) -> None:
    """Record the kernel's call, after the fills and copies that its outputs need."""
    for node in graph.of_kind(*REDUCTIONS):  # an engine may combine its results with what is there
        for _, index in node.writes:
            result = slots.get(index) if graph.tensors[index].offsets is None else None
            if result is not None and result.dtype == FLOAT32 and is_dense(result.spec):
                copying.fill(recorder, result, _NEUTRAL.get(node.mode, 0.0))
    for node in graph.of_kind("concat"):
        if (joined := slots.get(node.writes[0][1])) is not None and has_fault("concatenate-partial"):
            axis, start = node.option("axis"), 0
            for _, index in node.reads:
                part = joined.narrow(axis, start, graph.tensors[index].spec.shape[axis])
                start += part.shape[axis]
                if graph.tensors[index].role == "input":
                    copying.copy(recorder, slots[index], part)
                else:  # cuDNN was told that this part comes first
                    slots = {**slots, node.writes[0][1]: part}
    kernel.record(recorder, slots, scalars)
