"""`apply`: from an operation's arguments to its passes, joined for differentiation."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from cudnn_py import _checks
from cudnn_py._core.arguments import host_value
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.jax import launch, sharding, vmap
from cudnn_py.jax.call import RESERVE, Arrays, Call, unnamed
from cudnn_py.ops.base import plain_form
from cudnn_py.ops.base.contract import contract_of, outputs_of, traits_of
from cudnn_py.ops.base.operation import Operation


def apply(op: Operation, /, *inputs: Any, layouts: Mapping[str, Sequence[int]] | None = None, **keywords: Any) -> Any:
    """Run any operation as `op(*inputs, **keywords)` does, but under `jit`, `grad`, `vmap` and JAX's other transforms.

    `seed` is a JAX key. `layouts` gives, for some inputs, their axes from outermost to innermost in memory. Name it
    for an input that you have just transposed, and neither it nor the results are copied.
    """
    results = results_of(op, inputs, keywords, layouts or {})
    return unnamed("y", outputs_of(op), results)


def results_of(
    op: Operation, inputs: Sequence[Any], keywords: Mapping[str, Any], layouts: Arrays, part: str = "output"
) -> dict[str, Any]:
    """With the part "forward", these include `saved`, which has no gradient."""
    plain_form.require_public(type(op))
    contract, arrays, host = contract_of(op), {}, {}
    with _checks.within(contract.title):
        for name, value in contract.inputs.parse(inputs, keywords).items():
            if name in contract.updates:
                raise BadParamError(f'{name} would be updated in place, which JAX forbids; use update="return"')
            if name in contract.inputs.host_names and not isinstance(value, jax.Array):
                host[name] = host_value(name, value)
            else:
                arrays[name] = value if isinstance(value, jax.Array) else jnp.asarray(value)
        if contract.seeded and "seed" not in arrays | host:
            raise BadParamError("seed is missing, but dropout needs a key with each call")
        if "seed" in arrays and not _is_key(arrays["seed"]):
            raise BadParamError(f"seed is {jax.typeof(arrays['seed'])}, but must be one JAX key, or a Python integer")
        orders = {name: _checks.integers(f"layouts[{name!r}]", order) for name, order in layouts.items()}
        for name, order in orders.items():
            if name not in arrays or sorted(order) != [*range(arrays[name].ndim)]:
                raise BadParamError(f"layouts has {order} for {name!r}, but must list each axis of a given array once")
    return _traced(Call(op, (*host.items(),), (*orders.items(),), part), arrays)  # type: ignore[no-any-return]


def _is_key(array: Any) -> bool:
    is_typed = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
    return bool(array.ndim == 0 if is_typed else array.ndim == 1 and array.dtype == "uint32")


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _traced(call: Call, arrays: dict[str, Any]) -> dict[str, Any]:
    if "seed" in arrays:  # cuDNN takes a seed and an offset, both signed
        arrays = arrays | {"seed": jax.random.bits(arrays["seed"], (4,), "uint32") >> 2}
    return _mappable(call, arrays)


def _mappable(call: Call, arrays: Arrays) -> dict[str, Any]:
    return vmap.mappable(_on_all_parts, call, arrays)


def _on_all_parts(call: Call, arrays: Arrays) -> dict[str, Any]:
    for array in arrays.values():
        if any((typed := jax.typeof(array).sharding).spec):
            return sharding.by_types(_mappable, call, arrays, typed.mesh)
    return _on_one_part(call, arrays)


def _on_one_part(call: Call, arrays: Arrays) -> dict[str, Any]:
    arrays = sharding.varying_alike(arrays)
    is_planned = jax.default_backend() == "gpu" and not _is_split_later(call, arrays)
    results = _differentiable(call._replace(is_planned=is_planned), arrays)
    constant = {f"y.{field}" for field in traits_of(call.op).constant_outputs}
    return {n: jax.lax.stop_gradient(y) if n in constant or n[:2] != "y." else y for n, y in results.items()}


def _is_split_later(call: Call, arrays: Arrays) -> bool:
    """Never with dropout, whose masks would differ if XLA split backward in another way than forward."""
    if jax.device_count() == 1 or jax.sharding.get_abstract_mesh().manual_axes or contract_of(call.op).seeded:
        return False
    return bool(call.splits(arrays))


def _on_devices(call: Call, arrays: Arrays) -> dict[str, Any]:
    if not call.is_planned and _is_split_later(call, arrays):
        return sharding.by_the_compiler(launch.launch, call, arrays)
    return launch.launch(call, arrays)


def _one_pass(call: Call, arrays: Arrays) -> dict[str, Any]:
    """This meets `vmap` only where that is outside `grad`."""
    return vmap.mappable(_on_devices, call, arrays)


def _substitutes(call: Call, arrays: Arrays) -> dict[str, str]:
    """A reserve that is made again needs the true inputs, and a plan the same types."""
    if RESERVE not in arrays and call._replace(part="forward").has_opaque_reserve(call.inputs(arrays)):
        return {}
    places = {"dy": "dy.y"} | {name.partition(".")[2]: name for name in arrays if "." in name}
    pairs = [(name, places[by]) for name, by in traits_of(call.op).substitutes.items() if name in arrays]
    return {name: by for name, by in pairs if arrays[name].dtype == arrays[by.replace("dy.", "y.")].dtype}


def _forward(call: Call, given: Arrays) -> Any:
    """What is static in the residuals is in their keys."""
    arrays = {name: primal.value for name, primal in given.items()}
    results = _one_pass(call._replace(part="forward"), arrays)
    substitutes, traits = _substitutes(call, arrays | results), traits_of(call.op)
    outputs = ("y",) if traits.reuses_outputs else traits.needs_outputs
    kept = {name: x for name, x in (arrays | results).items() if name[:2] != "y." or name[2:] in outputs}
    returned = {name: y for name, y in results.items() if name[:2] == "y." or call.part == "forward"}
    wanted = dict.fromkeys(name for name, primal in given.items() if primal.perturbed)
    return returned, (
        {n: x for n, x in kept.items() if n not in substitutes},
        wanted,
        dict.fromkeys(substitutes.items()),
    )


def _backward(call: Call, residuals: Any, cotangents: Arrays) -> Any:
    (arrays, wanted, substitutes), traits = residuals, traits_of(call.op)
    fields = contract_of(call.op).grads.kind._fields
    for name in wanted.keys() - fields:
        raise NotSupportedError(f"{type(call.op).__name__}: {name} has no gradient; pass it through stop_gradient")
    dys = {f"d{name}": dy for name, dy in cotangents.items() if name[:2] == "y." and not isinstance(dy, SymbolicZero)}
    if "dy.y" not in dys:
        zero = cotangents["y.y"]
        dys["dy.y"] = jnp.zeros_like(next(iter(arrays.values())), zero.dtype, zero.shape)
    arrays = arrays | dys
    arrays |= {name: arrays[by] for name, by in substitutes}
    sources = {name: traits.equal_grads.get(name, name) for name in wanted}
    needs = tuple(name for name in fields if name in sources.values())
    grads = {"d.dy": dys["dy.y"]} | (_one_pass(call._replace(part="backward", needs=needs), arrays) if needs else {})
    found = {name: grads[f"d.{source}"].astype(arrays[name].dtype) for name, source in sources.items()}
    return ({name: found.get(name) for name in arrays if "." not in name},)


_differentiable = jax.custom_vjp(_one_pass, nondiff_argnums=(0,))
_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
