"""The private functions of PyTorch that calls use, because the public ones cost too much of a launch's host time.

Those of plain calls fall back to the public way where a release or a build lacks them. Those of `cudnn_py.torch`, at
the end, mostly have no public way.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from operator import is_, itemgetter
from typing import Any

import torch

_compiler_support: Any = getattr(getattr(torch._C, "_dynamo", None), "guards", None)  # it imports no Python code

# The public call takes 40 times as long.
current_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
    lambda device: torch.cuda.current_stream(device).cuda_stream
)
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)

# It takes (shape, strides, dtype), allocates on the current device, and skips the dispatcher.
empty_strided: Callable[..., Any] = getattr(_compiler_support, "_empty_strided_cuda", None) or (
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cuda")
)


def _increment_each(tensors: Sequence[Any]) -> None:
    for tensor in tensors:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


increment_versions: Callable[[Sequence[Any]], None] = (
    torch._C._increment_version if torch.__version__ >= (2, 5) else _increment_each
)


def layout_guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Make a function that is True only of tensors with these types, shapes, strides, devices and signs.

    It may be False of them too: after a change of `requires_grad`, or under another mode such as autocast. It must
    never be given a nested tensor, on which it aborts the process.
    """
    if not _guards_are_exact():
        return lambda *given: False
    identities = list(map(id, tensors))
    if len(set(identities)) == len(identities):
        return _guard(tensors)
    # PyTorch's guard refuses a tensor that comes twice, so it gets each once, and the repeats are compared here.
    firsts = list(map(identities.index, identities))
    distinct = [position == first for position, first in enumerate(firsts)]
    guard, originals = _guard([*compress(tensors, distinct)]), itemgetter(*firsts)
    return lambda *given: all(map(is_, given, originals(given))) and guard(*compress(given, distinct))


def _guard(tensors: Sequence[Any]) -> Callable[..., bool]:
    guards = _compiler_support.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guards.check  # type: ignore[no-any-return]


@functools.cache
def _guards_are_exact() -> bool:
    """Try a guard out, since a release in which it overlooked something would make us compute wrong values."""
    try:
        x = torch.empty(2, 2, dtype=torch.float32, device="cpu")
        guard, others = _guard([x]), (x.t(), x[:1], x[None], x.view(torch.int32), x._neg_view(), x.to("meta"))
        return bool(guard(x.clone())) and not any(map(guard, others))
    except Exception:
        return False


# The rest serves `cudnn_py.torch`. Every release that it takes has these names.

pytree: Any = torch.utils._pytree


def is_transformed() -> bool:
    """Tell whether one of `torch.func`'s transforms is running."""
    return torch._C._are_functorch_transforms_active()  # type: ignore[no-any-return]


def has_tangents() -> bool:
    """Tell whether forward-mode differentiation is on. Its tangents do not show in `requires_grad`."""
    return torch.autograd.forward_ad._current_level >= 0  # type: ignore[no-any-return]


def is_plain_eager() -> bool:
    """Tell whether no mode, transform or tracer has to see a call, so that it may skip the dispatcher."""
    core = torch._C
    return not (
        core._len_torch_dispatch_stack()
        or core._are_functorch_transforms_active()
        or core._is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
        or (core._is_torch_function_mode_enabled() and torch._ops._len_torch_dispatch_stack_pre_dispatch())
    )


def direct_apply(function: Any) -> Callable[..., Any]:
    """Give an `autograd.Function`'s `apply` without its Python part, which is for `torch.func` and costs host time."""
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return]


def is_batched_by_autograd(gradient: Any) -> bool:
    """Tell whether `is_grads_batched` has made this gradient, with an older `vmap` that custom operations lack."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)  # type: ignore[no-any-return]


def version_of(tensor: Any) -> int:
    return tensor._version  # type: ignore[no-any-return]


def below_autograd() -> Any:
    """Make the context in which a custom operation's autograd kernel reaches the next one."""
    return torch._C._AutoDispatchBelowAutograd()


def is_autocast(name: str) -> bool:
    """Tell whether an operation of `aten` is on one of the lists of CUDA's autocast."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "AutocastCUDA")  # type: ignore[no-any-return]


def register_backend(function: Callable[..., Any], name: str) -> None:
    torch._dynamo.register_backend(function, name)


def is_fake(value: object) -> bool:
    """Tell whether this stands for a plain tensor in a graph that `torch.compile` has traced."""
    return isinstance(value, torch._subclasses.FakeTensor)
