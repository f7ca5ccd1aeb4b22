"""Calls on `DTensor`s. Each process runs the call on its own part, where the sharded axis is one of the call's splits.

Along any other axis of the mesh, the inputs are gathered first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.traits import Split
from cudnn_py.torch import custom_ops, gradients
from cudnn_py.torch.call import Call, Values

_SEED_GAP = 2**40  # between the parts of a call, whose masks would otherwise be the same


def outputs(call: Call, values: Values) -> list[Any]:
    """As `gradients.outputs`. A plain tensor among the values counts as the same on every process."""
    named = call.named(values)
    mesh = _mesh_of(call, named)
    arrays = {name: named[name] for name, is_tensor in call.inputs if is_tensor and not _is_on_host(call, name, named)}
    chosen = _choose(call.traits.usable_splits(call.checked_inputs(values), named.keys() - arrays), mesh, arrays)
    local = named | {name: _part(name, tensor, mesh, chosen) for name, tensor in arrays.items()}
    if "seed" in local:
        for axis, (split, position) in enumerate(zip(chosen, mesh.get_coordinate(), strict=True)):
            local["seed"] = local["seed"] + (position * _SEED_GAP << 8 * axis if split else 0)
        local["seed"] = local["seed"] % 2**64 if isinstance(local["seed"], int) else local["seed"]

    results, specs = gradients.outputs(call, [*local.values()]), call.op.infer(**call.specs(values))
    for position, spec in enumerate(specs if call.has_several_outputs else [specs]):
        if custom_ops.present(results[position]) is not None:
            placements = [Shard(split.output_axis(position)) if split else Replicate() for split in chosen]
            results[position] = DTensor.from_local(
                results[position], mesh, placements, shape=type(values[0].shape)(spec.shape), stride=spec.strides
            )
    for position, place in enumerate(call.updates, len(call.outputs)):
        if isinstance(values[place], DTensor):
            whole = DTensor.from_local(results[position], mesh, [Replicate()] * mesh.ndim)
            results[position] = whole.redistribute(placements=values[place].placements)
    return results


def _mesh_of(call: Call, named: dict[str, Any]) -> Any:
    meshes = {name: value.device_mesh for name, value in named.items() if isinstance(value, DTensor)}
    first, mesh = next(iter(meshes.items()))
    for name, other in meshes.items():
        if other != mesh:
            raise BadParamError(f"{call.title}: {name} is on {other}, but {first} is on {mesh}")
    return mesh


def _is_on_host(call: Call, name: str, named: dict[str, Any]) -> bool:
    value, first = named[name], named[call.names[0]]
    return name in call.contract.inputs.host_names and not isinstance(value, DTensor) and value.device != first.device


def _choose(splits: Sequence[Split], mesh: Any, arrays: dict[str, Any]) -> list[Split | None]:
    """For each axis of the mesh, find the split that an input is already sharded along."""
    chosen: list[Split | None] = []
    for axis in range(mesh.ndim):
        candidates = [
            split
            for name, tensor in arrays.items()
            for split in splits
            if isinstance(tensor, DTensor)
            and type(placement := tensor.placements[axis]) is Shard
            and split.inputs.get(name) == placement.dim % tensor.dim()
        ]
        chosen.append(next((split for split in candidates if _divides(split, [*chosen, split], mesh, arrays)), None))
    return chosen


def _divides(split: Split, chosen: Sequence[Split | None], mesh: Any, arrays: dict[str, Any]) -> bool:
    parts = 1
    for axis, other in enumerate(chosen):
        parts *= mesh.size(axis) if other is split else 1
    first, *others = sizes = [arrays[name].shape[axis] for name, axis in split.inputs.items() if name in arrays]
    return all(size == first for size in others) or all(size % parts == 0 for size in sizes)


def _part(name: str, tensor: Any, mesh: Any, chosen: Sequence[Split | None]) -> Any:
    """Give this process's part. The gradient of an input that is not cut is a sum over the processes."""
    cuts = [split and split.inputs.get(name) for split in chosen]
    placements = tuple(Replicate() if cut is None else Shard(cut) for cut in cuts)
    if not isinstance(tensor, DTensor):
        tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim)
    if tensor.placements != placements:
        tensor = tensor.redistribute(placements=placements)
    triples = zip(chosen, cuts, placements, strict=True)
    return tensor.to_local(grad_placements=[Partial() if split and cut is None else own for split, cut, own in triples])
