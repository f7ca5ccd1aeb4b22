"""JAX arrays. Imported when the first one is seen.

XLA shows neither its allocator nor the stream that it computes on, so DLPack carries the order both ways. A result is
computed in our memory and then copied by XLA. Lending it that memory for good would not be safe: XLA lets go of a
borrowed buffer while its kernels still read it, and does not expect to find one among donated arguments.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from cuda.core.utils import StridedMemoryView

from cudnn_py.arrays import dlpack, memory
from cudnn_py.arrays.device_array import DeviceArray, address_of, memory_of
from cudnn_py.arrays.dlpack_borrowed import borrowed_capsule
from cudnn_py.arrays.registry import HOST, NOWHERE, OWN, ImmutableType, register
from cudnn_py.arrays.spec import TensorSpec, is_dense, packed
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime import cuda


def _why_no_data(array: Any) -> str:
    if isinstance(array, jax.core.Tracer):
        return "it is a JAX tracer, which has no data; under jit, grad and vmap, call cudnn_py.jax.apply(op, ...)"
    if isinstance(array, jax.ShapeDtypeStruct):
        return "it is a ShapeDtypeStruct, which has no data; only infer() and plan() take one"
    if array.is_deleted():
        return "it is a JAX array that has been deleted or donated"
    if (count := len(array.sharding.device_set)) > 1:
        return f"it is a JAX array on {count} devices, but must be on one; pass each of its addressable_shards' data"
    return ""


def _describe(array: Any) -> tuple[int, TensorSpec, int]:
    if _why_no_data(array):
        return 0, TensorSpec(array.shape, array.dtype), NOWHERE
    if jax.__version_info__ < (0, 7):  # `format` came with 0.6.2, and its `layout` with 0.7
        raise NotSupportedError(f"JAX arrays need JAX 0.7 or later, and this is {jax.__version__}; upgrade it")
    order = getattr(array.format.layout, "major_to_minor", None)
    spec = packed(array.shape, array.dtype, order)
    kind, device = array.__dlpack_device__()
    return 0, spec, device if kind == dlpack.CUDA and "host" not in (array.sharding.memory_kind or "") else HOST


def _address(array: Any, stream: int) -> int:
    """Also makes `stream` wait for the array. The export ends here, since JAX cannot donate an array that has one."""
    return int(StridedMemoryView.from_dlpack(array, cuda.protocol_stream(stream)).ptr)


def _require_width(spec: TensorSpec) -> None:
    if (narrowed := jax.dtypes.canonicalize_dtype(spec.dtype)) != spec.dtype:
        raise NotSupportedError(
            f"a result is {spec.dtype}, which JAX would narrow to {narrowed}; "
            'call jax.config.update("jax_enable_x64", True), or pass another library\'s array as out='
        )


def _allocate(spec: TensorSpec, device: int, stream: int) -> DeviceArray:
    _require_width(spec)
    return DeviceArray(spec if is_dense(spec) else packed(spec.shape, spec.dtype), device=device, stream=stream)


class _BorrowedArray(NamedTuple):
    """Our memory, ready once `stream` gets here. It owns nothing, so none of XLA's threads ever frees a block."""

    pointer: int
    spec: TensorSpec
    device: int
    stream: int

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.device

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> object:
        ready = cuda.Event(self.stream)
        if stream is None:
            ready.synchronize()
        else:
            ready.make_stream_wait(stream)
        return borrowed_capsule(self.pointer, self.spec, self.__dlpack_device__())


@functools.partial(jax.jit, static_argnums=1)
def _transposed_copy(array: Any, axes: tuple[int, ...]) -> Any:
    return jnp.copy(jnp.transpose(array, axes))


def _as_stored(spec: TensorSpec) -> tuple[TensorSpec, tuple[int, ...]]:
    """A dense array as the row-major one that JAX can import, and the transposition that gives it back."""
    order = sorted(range(spec.ndim), key=lambda axis: -spec.strides[axis])
    return packed([spec.shape[axis] for axis in order], spec.dtype), tuple(map(order.index, range(spec.ndim)))


class _Arrays(ImmutableType):
    def read(self, array: Any, stream: int) -> tuple[int, TensorSpec, int]:
        if reason := _why_no_data(array):
            raise BadParamError(reason)
        _, spec, device = _describe(array)
        if device == HOST:
            raise BadParamError("it is a JAX array that is not in a CUDA GPU's memory; move it with jax.device_put()")
        with cuda.on_device(device):
            if cuda.is_capturing(stream):
                raise NotSupportedError("JAX arrays cannot be used during graph capture, which XLA takes no part in")
            return _address(array, stream) if spec.size else 0, spec, device

    def copy_of(self, array: DeviceArray, stream: int) -> Any:
        _require_width(array.spec)
        # A function that is being traced may call us on arrays that are not.
        with jax.ensure_compile_time_eval(), cuda.on_device(array.device):
            if not array.size:
                (device,) = (gpu for gpu in jax.local_devices(backend="cuda") if gpu.local_hardware_id == array.device)
                return jnp.zeros(array.shape, array.dtype, device=device)
            stored, axes = _as_stored(array.spec)
            with memory.in_use([memory_of(array)], stream):
                copy = _transposed_copy(
                    jax.dlpack.from_dlpack(_BorrowedArray(address_of(array), stored, array.device, stream)), axes
                )
                copy.__dlpack__(stream=cuda.protocol_stream(stream))  # the block is in use until the copy is done
            return copy


_ARRAYS = _Arrays(_describe, _allocate, OWN.current_stream, writable=False)
for _class in (jax.Array, jax.core.Tracer, jax.ShapeDtypeStruct):
    register(_class, _ARRAYS)
