"""`vmap` of the custom operations: one call where the mapped axis can join a split of the call, and else a loop."""

from __future__ import annotations

import functools
from typing import Any

import torch

from cudnn_py.arrays.torch_internals import pytree
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base.plans import has_opaque_reserve
from cudnn_py.torch import custom_ops
from cudnn_py.torch.call import Call
from cudnn_py.torch.encoding import decode

_Axes = list[int | None]


def _rule(op: Any, info: Any, in_dims: Any, *arguments: Any) -> tuple[list[Any], _Axes]:
    leaves, structure = pytree.tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    dims, count = structure.flatten_up_to(in_dims), info.batch_size

    def with_tensors(tensors: list[Any]) -> Any:
        replaced = dict(zip(places, tensors, strict=True))
        return pytree.tree_unflatten([replaced.get(place, leaf) for place, leaf in enumerate(leaves)], structure)

    def item(index: int) -> Any:
        return with_tensors([leaves[p] if dims[p] is None else leaves[p].select(dims[p], index) for p in places])

    if count == 0:
        raise NotSupportedError(f"{decode(*arguments[:3])[0].title}: vmap is over an empty axis")
    for axes, out_dims in _ways_to_join(op, *item(0)):
        if all(dims[place] is None or axis is not None for place, axis in zip(places, axes, strict=True)):
            joined = [
                _joined(leaves[place], dims[place], axis, count) for place, axis in zip(places, axes, strict=True)
            ]
            results = op(*with_tensors(joined))
            out_dims = [None if y.dtype == torch.bool else axis for y, axis in zip(results, out_dims, strict=True)]
            return [_parted(y, axis, count) for y, axis in zip(results, out_dims, strict=True)], out_dims
    by_result = list(zip(*(op(*item(index)) for index in range(count)), strict=True))
    out_dims = [None if parts[0].dtype == torch.bool else 0 for parts in by_result]
    return [parts[0] if parts[0].dtype == torch.bool else torch.stack(parts) for parts in by_result], out_dims


def _ways_to_join(op: Any, text: str, tensors: Any, integers: Any, *rest: Any) -> list[tuple[_Axes, _Axes]]:
    """List an axis, or None, for each tensor among the arguments and for each result. The arguments are one item's."""
    call, values = decode(text, tensors, integers)
    inputs, ways = call.checked_inputs(values), []
    if call.contract.seeded or call.updates or (op is not custom_ops.output and _keeps_a_reserve(call, values)):
        return []
    for split in call.traits.usable_splits(inputs, [name for name, is_tensor in call.inputs if not is_tensor]):
        axes = [split.inputs.get(name) for name, is_tensor in call.inputs if is_tensor]
        outputs: _Axes = [split.output_axis(position) for position in range(len(call.outputs))]
        results = [*outputs, *(None if name == "reserve" else split.saved for name in call.saved)]
        if op is not custom_ops.backward:
            ways.append((axes, outputs if op is custom_ops.output else results))
        elif None not in (grads := [split.inputs.get(name) for name in rest[0].split()]):
            pairs = zip((*rest[1], *rest[2]), (*outputs, *results), strict=True)
            axes += [None if tensor.dtype == torch.bool else axis for tensor, axis in pairs if tensor is not None]
            ways.append((axes, grads))
    return ways


def _keeps_a_reserve(call: Call, values: Any) -> bool:
    return has_opaque_reserve(call.op.infer_forward(**call.specs(values))[1])


def _joined(tensor: Any, dim: int | None, axis: int | None, count: Any) -> Any:
    if axis is None:
        return tensor
    if dim is None:
        tensor, dim = tensor.expand(count, *tensor.shape), 0
    return tensor.movedim(dim, axis).flatten(axis, axis + 1)


def _parted(tensor: Any, axis: int | None, count: Any) -> Any:
    return tensor if axis is None else tensor.unflatten(axis, (count, tensor.shape[axis] // count))


def register() -> None:
    for op in (custom_ops.output, custom_ops.forward, custom_ops.backward):
        torch.library.register_vmap(op, functools.partial(_rule, op), lib=custom_ops.library)
