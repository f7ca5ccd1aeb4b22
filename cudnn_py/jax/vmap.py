"""`vmap` of a call: one call where the mapped axis can join one of its splits, and else a loop.

`jax.custom_batching.custom_vmap` cannot serve, since it has no gradient.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax._src import core
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from cudnn_py.jax.call import RESERVE, Arrays, Call
from cudnn_py.jax.sharding import Run, varying_alike
from cudnn_py.ops.base.contract import contract_of


def mappable(run: Run, call: Call, arrays: Arrays) -> dict[str, Any]:
    """Give `run(call, arrays)`. Every transform but `vmap` sees through to that."""
    jaxpr, results = jax.make_jaxpr(lambda given: run(call, given), return_shape=True)(dict(arrays))
    names = (*sorted(arrays),)
    found = _primitive.bind(*map(arrays.get, names), run=run, call=call, names=names, jaxpr=jaxpr)
    return dict(zip(sorted(results), found, strict=True))


def _batched(values: Any, dims: Any, *, run: Run, call: Call, names: Any, jaxpr: Any) -> Any:
    given = dict(zip(names, values, strict=True))
    mapped = {name: jnp.moveaxis(given[name], dim, 0) for name, dim in zip(names, dims, strict=True) if dim is not None}
    item, count = dict(zip(names, jaxpr.in_avals, strict=True)), len(next(iter(mapped.values())))
    if over := next((own for x in mapped.values() if (own := jax.typeof(x).sharding.spec[0])), None):
        # The mapped axis is sharded explicitly, so each device maps over its own share.
        each = jax.vmap(lambda own, rest: mappable(run, call, varying_alike(rest | own)), (0, None))
        mesh = jax.typeof(next(iter(mapped.values()))).sharding.mesh
        rest, axes = {n: x for n, x in given.items() if n not in mapped}, {*over} if isinstance(over, tuple) else {over}
        with _all_axes_of_the_mesh():
            specs = {"in_specs": (jax.P(over), jax.P()), "out_specs": jax.P(over)}
            results = jax.shard_map(each, mesh=mesh, axis_names=axes, **specs)(mapped, rest)
        return [*results.values()], [0] * len(results)
    has_reserve = call.is_planned and (RESERVE in given or call.has_opaque_reserve(call.inputs(item)))
    for axis_of in () if has_reserve or not count or contract_of(call.op).seeded else call.splits(item):
        if None not in map(axis_of, (*mapped, *(f"d.{name}" for name in call.needs))):
            joined = {name: _joined(x, axis_of(name), count, name in mapped) for name, x in (given | mapped).items()}
            results = mappable(run, call, joined)
            return [_parted(y, axis_of(name), count) for name, y in results.items()], [*map(axis_of, results)]
    results = jax.lax.map(lambda own: mappable(run, call, given | own), mapped)
    return [*results.values()], [0] * len(results)


def _all_axes_of_the_mesh() -> Any:
    """`vmap` hides from `shard_map` the explicit axis that it maps over. JAX has no public way to undo that."""
    return core.remove_explicit_mesh_axis_names(core.get_axis_env().explicit_mesh_axis_names)


def _differentiated(values: Any, tangents: Any, *, run: Run, call: Call, names: Any, jaxpr: Any) -> Any:
    given = dict(zip(names, values, strict=True))
    changes = {name: own for name, own in zip(names, tangents, strict=True) if not isinstance(own, ad.Zero)}
    pair = jax.jvp(lambda own: run(call, given | own), ({name: given[name] for name in changes},), (changes,))
    return [jax.tree.leaves(results) for results in pair]


def _unchanged(*values: Any, jaxpr: Any, **_: Any) -> Any:
    return jaxpr_as_fun(jaxpr)(*values)


_primitive = Primitive("cudnn_py_call")
_primitive.multiple_results = True
_primitive.def_impl(_unchanged)
_primitive.def_abstract_eval(lambda *values, jaxpr, **_: jaxpr.out_avals)
mlir.register_lowering(_primitive, mlir.lower_fun(_unchanged))
batching.primitive_batchers[_primitive] = _batched
ad.primitive_jvps[_primitive] = _differentiated


def _joined(x: Any, axis: int | None, count: int, is_mapped: bool) -> Any:
    if axis is None:
        return x
    x = jnp.moveaxis(x if is_mapped else jnp.broadcast_to(x, (count, *x.shape)), 0, axis)
    return jax.lax.collapse(x, axis, axis + 2)


def _parted(y: Any, axis: int | None, count: int) -> Any:
    return y if axis is None else y.reshape(*y.shape[:axis], count, y.shape[axis] // count, *y.shape[axis + 1 :])
