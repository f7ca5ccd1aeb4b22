"""`apply`, which sends plain tensors straight to the launch, and all else through PyTorch's dispatcher."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.compiler import is_compiling

from cudnn_py import _checks
from cudnn_py._core.program import picker
from cudnn_py.arrays.torch_adapter import PLAIN
from cudnn_py.arrays.torch_internals import is_plain_eager
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.ops.base import plain_form
from cudnn_py.ops.base.contract import contract_of, identity_of, outputs_of, traits_of
from cudnn_py.ops.base.operation import Operation
from cudnn_py.torch import custom_ops, encoding, flags, gradients, vmap
from cudnn_py.torch.arguments import concrete, require_dense
from cudnn_py.torch.call import Call, call_for, kinds_of

_MOST_SHORTCUTS = 4096
_Determinism = tuple[bool, bool]
_Prepared = tuple[str, tuple[int, ...], bool, bool, tuple[int, ...]]
"""A call's text, its values' places among the arguments, whether to draw a seed and whether on the host, and the
places of the inputs that it updates. It is a plain tuple, since `torch.compile` must take it as a constant."""


class _Shortcut(NamedTuple):
    """What is settled by a call's operation, its keywords and the types of its arguments."""

    call: Call | None
    """None if a tensor is of a subclass."""
    pick: Callable[[Any], Any]
    """Puts the arguments in the order of the call's values."""
    draws_seed: bool


_shortcuts: dict[tuple[Any, ...], _Shortcut] = {}


def apply(op: Operation, /, *inputs: Any, **keywords: Any) -> Any:
    """Run any operation as `op(*inputs, **keywords)` does, but under autograd, `torch.compile` and `torch.func`.

    An operation with dropout draws its `seed` from PyTorch's generator, unless one is given. PyTorch's flags for
    determinism apply. Autocast does not, and there is no `out`, `stream` or `handle`.
    """
    if is_compiling() or not is_plain_eager():
        return _dispatched(op, inputs, keywords)
    arguments = (*inputs, *keywords.values()) if keywords else inputs
    try:
        shortcut = _shortcuts[identity_of(op), flags.read_determinism(), *keywords, *map(type, arguments)]
    except (KeyError, AttributeError):
        shortcut = _learn(op, arguments, tuple(keywords))
    call, pick, draws_seed = shortcut
    values = pick(arguments)
    if call is None or not values[0].is_cuda:
        return _dispatched(op, inputs, keywords)
    if draws_seed:
        return apply(op, *inputs, **{**keywords, "seed": _seed(call.traits.seeds_on_host, values[0])})
    if call.takes_host_values:
        call, values = call.with_host_values(values)
    if torch.is_grad_enabled():
        for value in values:
            if getattr(value, "requires_grad", False):
                output = gradients.eager(call, *values)
                return call.contract.out.kind._make(output) if call.has_several_outputs else output
    return call.output(values)


def _parse(op: Any, arguments: tuple[Any, ...], keywords: tuple[str, ...]) -> dict[str, int]:
    """Find each given input among the arguments, which end with the keywords' values. The inputs stay in order."""
    parameters, count = contract_of(op).inputs, len(arguments) - len(keywords)
    places = [None if argument is None else place for place, argument in enumerate(arguments)]
    with _checks.within(type(op).__name__):
        found = parameters.parse(places[:count], dict(zip(keywords, places[count:], strict=True)))
    return {name: found[name] for name in parameters.inputs if name in found}


def _following(op: Operation, determinism: _Determinism) -> tuple[Operation, bool]:
    """Apply PyTorch's flags. Also tells whether a refusal of determinism is only a warning."""
    is_required, warn_only = determinism
    return (
        (dataclasses.replace(op, deterministic=True), warn_only)
        if is_required and not op.deterministic
        else (op, False)
    )


def _learn(op: Any, arguments: tuple[Any, ...], keywords: tuple[str, ...]) -> _Shortcut:
    plain_form.require_public(type(op))
    places, determinism = _parse(op, arguments, keywords), flags.read_determinism()
    named = {name: arguments[place] for name, place in places.items()}
    first, value = next(iter(named.items()))
    if not isinstance(value, encoding.TENSOR_TYPES):
        raise TypeError(f"{type(op).__name__}: {first} must be a tensor, not {type(value).__name__}")
    followed, warn_only = _following(op, determinism)
    call = call_for(followed, kinds_of(named), warn_only)
    is_plain = all(type(value) in PLAIN for value in named.values() if isinstance(value, encoding.TENSOR_TYPES))
    shortcut = _Shortcut(
        call if is_plain else None, picker([*places.values()]), call.contract.seeded and "seed" not in named
    )
    if len(_shortcuts) >= _MOST_SHORTCUTS:
        _shortcuts.clear()
    _shortcuts[identity_of(op), determinism, *keywords, *map(type, arguments)] = shortcut
    return shortcut


def _seed(on_host: bool, like: torch.Tensor) -> torch.Tensor:
    """Draw a (seed, offset), or one number. The seed is new each time, as nearby offsets give similar masks."""
    if not on_host:
        return torch.randint(2**62, (2,), dtype=torch.int64, device=like.device)
    if like.is_cuda and not is_compiling() and torch.cuda.is_current_stream_capturing():
        raise NotSupportedError("apply: every replay would have the same masks; give a DropoutState as seed")
    return torch.randint(2**62, (), dtype=torch.int64, device="cpu")


# `torch.compile` traces what follows, down to `_prepare`, whose result it takes as a constant.


def _dispatched(op: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    arguments = [_traceable(argument) for argument in (*inputs, *keywords.values())]
    labels = [f"input {place}" for place in range(len(inputs))] + list(keywords)
    forms = tuple([_form(type(op).__name__, labels[place], value) for place, value in enumerate(arguments)])
    options = tuple([(name, concrete(getattr(op, name))) for name in _option_names(type(op))])
    text, places, draws_seed, seeds_on_host, updated = _prepare(
        type(op), options, flags.get("determinism"), forms, tuple(keywords)
    )
    if draws_seed:
        return _dispatched(op, inputs, {**keywords, "seed": _seed(seeds_on_host, arguments[places[0]])})
    flat = encoding.flatten([str(forms[place]) for place in places], [arguments[place] for place in places])
    results = _apply(text, *flat)
    kind = outputs_of(op)
    count = 1 if kind is None else len(kind._fields)
    for position, place in enumerate(updated):
        arguments[place].detach().copy_(results[count + position])
    return results[0] if kind is None else kind(*[custom_ops.present(result) for result in results[:count]])


def _traceable(argument: Any) -> Any:
    if isinstance(argument, (np.ndarray, np.integer)):
        return torch.as_tensor(argument, device="cpu")
    return list(argument) if isinstance(argument, range) else argument


def _form(title: str, label: str, argument: Any) -> str | None:
    if isinstance(argument, torch.Tensor):
        require_dense(title, argument)
    return None if argument is None else encoding.form_of(f"{title}: {label}", argument)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _option_names(kind: Any) -> tuple[str, ...]:
    plain_form.require_public(kind)
    return tuple([field.name for field in dataclasses.fields(kind)])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare(*description: Any) -> _Prepared:
    return _prepared(*description)


@functools.lru_cache(maxsize=1024)
def _prepared(
    kind: Any, options: Any, determinism: _Determinism, forms: tuple[str | None, ...], keywords: tuple[str, ...]
) -> _Prepared:
    op, warn_only = _following(kind(**dict(options)), determinism)
    contract, places = contract_of(op), _parse(op, forms, keywords)
    for name, place in places.items():
        if forms[place] != encoding.TENSOR and name not in contract.inputs.host_names:
            raise BadParamError(f"{contract.title}: {name} is a {forms[place]}, but must be a tensor")
    text = encoding.describe(op, tuple((name, str(forms[place])) for name, place in places.items()), warn_only, True)
    updated = tuple(places[name] for name in contract.updates if name in places)
    return text, tuple(places.values()), contract.seeded and "seed" not in places, traits_of(op).seeds_on_host, updated


def _composite(*encoded: Any) -> list[Any]:
    """`cudnn_py::apply`. It runs before autograd and `torch.func` do, also in a graph that has been traced."""
    call, values = encoding.decode(*encoded)
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed and any(isinstance(value, distributed.DTensor) for value in values):
        from cudnn_py.torch import sharding

        return sharding.outputs(call, values)
    return gradients.outputs(call, values)


custom_ops.library.define(f"apply({custom_ops.CALL}) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
custom_ops.library.impl("apply", _composite, "CompositeImplicitAutograd")
custom_ops.library.impl("apply", _composite, "FuncTorchDynamicLayerFrontMode")
_apply = torch.ops.cudnn_py.apply.default
vmap.register()
