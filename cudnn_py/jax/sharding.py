"""Running a call on each device's own part of arrays that are sharded along one of the call's splits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
from jax.experimental.custom_partitioning import ArrayMapping, CompoundFactor, SdyShardingRule, custom_partitioning
from jax.sharding import NamedSharding

from cudnn_py.jax.call import Arrays, AxisOf, Call
from cudnn_py.ops.base.contract import contract_of

Run = Callable[[Call, Arrays], dict[str, Any]]
_Chosen = list[tuple[AxisOf, tuple[str, ...]]]
"""Splits, each with the axes of the mesh that it is sharded over."""


def _choose(splits: Iterable[AxisOf], arrays: Arrays, sizes: Mapping[str, int]) -> _Chosen:
    """Follow the first input that is sharded along a split, if all arrays divide that way. Other axes are gathered."""
    chosen: _Chosen = []
    for axis_of in splits:
        cut = {name: axis for name in arrays if (axis := axis_of(name)) is not None}
        for name in sorted(cut, key=lambda name: "." in name):
            entry = (*getattr(arrays[name].sharding, "spec", ()), *[None] * len(arrays[name].shape))[cut[name]]
            over = entry if isinstance(entry, tuple) else (entry,) if entry else ()
            parts, is_free = math.prod(sizes[own] for own in over), all({*over}.isdisjoint(o) for _, o in chosen)
            if over and is_free and all(arrays[other].shape[axis] % parts == 0 for other, axis in cut.items()):
                chosen.append((axis_of, over))
                break
    return chosen


def _partitions(chosen: _Chosen, arrays: Arrays) -> dict[str, Any]:
    found = {name: {axis_of(name): over for axis_of, over in chosen} for name in arrays}
    return {name: jax.P(*map(found[name].get, range(len(array.shape)))) for name, array in arrays.items()}


def varying_alike(arrays: Arrays) -> dict[str, Any]:
    """Within `shard_map`, let all vary over the same axes. JAX then sums the gradients of those that did not."""
    varying = {name: jax.typeof(array).mat.varying for name, array in arrays.items()}
    every = frozenset().union(*varying.values())
    return {name: jax.lax.pcast(x, (*every - varying[name],), to="varying") for name, x in arrays.items()}


def by_types(run: Run, call: Call, arrays: Arrays, mesh: Any) -> dict[str, Any]:
    """For a mesh with explicit axes, on which each array's type tells its sharding. `run` may be differentiated."""
    chosen = _choose(call.splits(arrays), {name: jax.typeof(x) for name, x in arrays.items()}, mesh.shape)
    given, results = (_partitions(chosen, own) for own in (arrays, call.results(call.inputs(arrays), 0)))
    over = tuple(axis for _, axes in chosen for axis in axes)

    def on_each(local: dict[str, Any]) -> dict[str, Any]:
        if "seed" in local and over:  # or the parts would have the same mask
            local["seed"] += jax.lax.axis_index(over).astype("uint32")
        found = run(call, local)
        # What is the same on every device must also say so in its type.
        return {
            name: found[name] if any(results[name]) or not over else jax.lax.pmax(found[name], over) for name in results
        }

    placed = {name: jax.sharding.reshard(x, NamedSharding(mesh, given[name])) for name, x in arrays.items()}
    manual = {*mesh.explicit_axes} if mesh.auto_axes or mesh.manual_axes else set()  # none means all that are free
    mapped = jax.shard_map(on_each, mesh=mesh, in_specs=(given,), out_specs=results, axis_names=manual)
    first = jax.typeof(arrays[contract_of(call.op).inputs.inputs[0]])
    like_the_first = NamedSharding(mesh, first.sharding.spec)  # also where it had to be gathered
    return {
        n: jax.sharding.reshard(y, like_the_first) if y.shape == first.shape else y for n, y in mapped(placed).items()
    }


def by_the_compiler(run: Run, call: Call, arrays: Arrays) -> dict[str, Any]:
    """For automatic sharding, which only XLA's partitioner knows. It splits forward and backward each on its own."""
    splits, shapes = call.splits(arrays), call.results(call.inputs(arrays), 0)

    def partition(mesh: Any, operands: Any, results: Any) -> Any:
        chosen = _choose(splits, operands[0], mesh.shape)

        def on_each(local: Arrays) -> dict[str, Any]:
            found = run(call, local)
            for axis_of, over in chosen:
                found |= {n: jax.lax.psum(x, over) for n, x in found.items() if n[:2] == "d." and axis_of(n) is None}
            return found

        given, returned = (
            {name: NamedSharding(mesh, spec) for name, spec in _partitions(chosen, own).items()}
            for own in (operands[0], results)
        )
        return mesh, on_each, returned, (given,)

    partitioned = custom_partitioning(lambda whole: run(call, whole))
    partitioned.def_partition(partition, sharding_rule=_rule(splits, arrays, shapes))
    return partitioned(dict(arrays))  # type: ignore[no-any-return]


def _rule(splits: list[AxisOf], operands: Arrays, results: Arrays) -> Any:
    """Give the axes of one split the same factor, so that a sharding passes from one array to the others."""
    arrays, sizes = {**operands, **results}, {}
    factors = {n: [f"a{place}_{axis}" for axis in range(len(x.shape))] for place, (n, x) in enumerate(arrays.items())}
    for number, axis_of in enumerate(splits):
        cut = {name: axis for name in arrays if (axis := axis_of(name)) is not None}
        least = min(arrays[name].shape[axis] for name, axis in cut.items())
        for name, axis in cut.items() if least > 1 else ():
            if (share := arrays[name].shape[axis] // least) > 1:  # heads that share their keys
                sizes[f"s{number}_{share}"] = share
            own = f"s{number}"
            factors[name][axis] = own if share == 1 else CompoundFactor(own, f"{own}_{share}")
    mappings = (tuple(ArrayMapping(*factors[name]) for name in sorted(own)) for own in (operands, results))
    return SdyShardingRule(*mappings, **sizes)
