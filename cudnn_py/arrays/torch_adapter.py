"""PyTorch tensors. Imported when the first one is seen."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import starmap
from typing import Any

import torch

from cudnn_py.arrays import torch_internals
from cudnn_py.arrays.registry import HOST, NOWHERE, Allocator, ArrayType, readers, register
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.torch_internals import current_device, current_stream
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime import cuda

_cached_spec = functools.lru_cache(maxsize=4096)(TensorSpec)
PLAIN = frozenset((torch.Tensor, torch.nn.Parameter))
_address, _shape = torch.Tensor.data_ptr, operator.attrgetter("shape")

_MOST_SHAPES, _MOST_LAYOUTS = 2048, 16
_seen: dict[tuple[Any, ...], tuple[tuple[Callable[..., bool] | None, Hashable], ...]] = {}
"""By the shapes of a call's tensors: the layouts that came with them, newest first, each with a guard if it has one."""


def _describe(tensor: Any) -> tuple[int, TensorSpec, int]:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise BadParamError("it is a sparse or nested tensor, but must be a dense one")
    if tensor.is_neg():
        raise BadParamError("its negation is still pending; call .resolve_neg() first")
    if type(tensor) in PLAIN:
        spec = _cached_spec(tensor.shape, tensor.dtype, tensor.stride())
    else:  # its sizes may be symbolic, which cannot be hashed
        spec = TensorSpec(tensor.shape, tensor.dtype, tensor.stride())
        if tensor.untyped_storage().device.type == "meta":  # a fake tensor claims a device but has no data
            return 0, spec, NOWHERE
    return (
        (tensor.data_ptr(), spec, tensor.get_device())
        if tensor.is_cuda
        else (0, spec, NOWHERE if tensor.is_meta else HOST)
    )


@functools.cache
def _torch_dtype(dtype: Any) -> Any:
    if not hasattr(torch, dtype.name):
        raise NotSupportedError(f"this PyTorch has no {dtype}")
    return getattr(torch, dtype.name)


def _allocate(spec: TensorSpec, device: int, stream: int) -> Any:
    if stream == current_stream(device):
        return torch.empty_strided(spec.shape, spec.strides, dtype=_torch_dtype(spec.dtype), device=device)
    # PyTorch reuses a freed block on the stream that was current when it was allocated.
    if stream == cuda.DEFAULT_STREAM:  # ExternalStream(0) would make a new stream
        target = torch.cuda.default_stream(device)
    else:
        target = torch.cuda.ExternalStream(stream, device=device)
    with torch.cuda.stream(target):
        return torch.empty_strided(spec.shape, spec.strides, dtype=_torch_dtype(spec.dtype), device=device)


def _allocator(specs: Sequence[TensorSpec], device: int) -> Allocator:
    arguments = [(spec.shape, spec.strides, _torch_dtype(spec.dtype)) for spec in specs]

    def allocate(stream: int) -> list[Any]:
        if stream == current_stream(device) and device == current_device():
            return [*starmap(torch_internals.empty_strided, arguments)]
        return [_allocate(spec, device, stream) for spec in specs]

    return allocate


def read_plain(tensors: Sequence[Any], key: list[Any]) -> list[int]:
    """Read plain tensors. For shapes that keep coming back, a guard spares us asking each tensor for the rest."""
    addresses, shapes = [*map(_address, tensors)], (*map(_shape, tensors),)  # sparse and nested tensors raise here
    for guard, layouts in (known := _seen.get(shapes, ())):
        if guard and guard(*tensors):
            key.append(layouts)
            return addresses
    layouts = frozenset([_layouts(tensors, shapes)])  # a frozenset remembers its hash
    if known:  # keys compare faster with the same object in them
        layouts = next((earlier for _, earlier in known if earlier == layouts), layouts)
        _seen[shapes] = ((torch_internals.layout_guard(tensors), layouts), *known)[:_MOST_LAYOUTS]
    else:
        if len(_seen) >= _MOST_SHAPES:
            _seen.clear()
        _seen[shapes] = ((None, layouts),)
    key.append(layouts)
    return addresses


def _layouts(tensors: Sequence[Any], shapes: Iterable[Any]) -> Hashable:
    return tuple([(shape, x.stride(), x.dtype, x.get_device(), x.is_neg()) for x, shape in zip(tensors, shapes)])  # noqa: B905


def _bytes_available(tensor: Any) -> int:
    return tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.element_size()  # type: ignore[no-any-return]


def _watch(tensors: Sequence[Any], written: Sequence[Any]) -> Callable[[], bool]:
    """Watch plain tensors. The written ones' storages are measured too, as a smaller one may get the old address."""
    tensors = tuple({id(tensor): tensor for tensor in tensors}.values())
    probes = [*(tensor.data_ptr for tensor in tensors), *(tensor.untyped_storage().nbytes for tensor in written)]
    expected = [(probe, probe()) for probe in probes]
    layouts, guard = _layouts(tensors, map(_shape, tensors)), torch_internals.layout_guard(tensors)

    def is_unchanged() -> bool:
        nonlocal guard
        for probe, value in expected:
            if probe() != value:
                return False
        if guard(*tensors):
            return True
        if _layouts(tensors, map(_shape, tensors)) != layouts:
            return False
        guard = torch_internals.layout_guard(tensors)
        return True

    return is_unchanged


class _Tensors(ArrayType):
    address = staticmethod(_address)
    allocator = staticmethod(_allocator)
    mark_written = staticmethod(torch_internals.increment_versions)
    bytes_available = staticmethod(_bytes_available)

    def watch(self, arrays: Sequence[Any], written: Sequence[Any]) -> Callable[[], bool] | None:
        return (_watch if PLAIN.issuperset(map(type, arrays)) else super().watch)(arrays, written)

    def register_reader(self, cls: type) -> None:
        if cls in PLAIN:
            readers[cls] = read_plain
        else:
            super().register_reader(cls)


register(torch.Tensor, _Tensors(_describe, _allocate, current_stream))
