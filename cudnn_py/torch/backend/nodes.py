"""Reading the nodes of a graph from Dynamo, which has the calls as the model's source spells them."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true
from torch.nn import functional

from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.torch_internals import is_fake

_FUNCTIONAL = (
    *("batch_norm", "layer_norm", "rms_norm", "group_norm", "instance_norm", "scaled_dot_product_attention"),
    *(f"{name}{axes}d" for name in ("conv", "conv_transpose", "max_pool", "avg_pool") for axes in (1, 2, 3)),
    *("linear", "softmax", "log_softmax", "grid_sample", "affine_grid", "ctc_loss", "relu", "gelu", "silu"),
)
_ARITHMETIC = ("add", "mul", "div", "pow", "square", "mean", "sqrt", "rsqrt", "relu", "softmax", "log_softmax")
_NAMES: dict[Any, str] = {
    **{getattr(functional, name): name for name in _FUNCTIONAL},
    **{target: name for name in _ARITHMETIC for target in (name, getattr(torch, name))},
    **dict.fromkeys((operator.add, operator.iadd, "add_"), "add"),
    **dict.fromkeys((torch.relu_, "relu_"), "relu"),
    **dict.fromkeys(("to", "type", "type_as", "float", "half", "bfloat16"), "cast"),
    operator.mul: "mul",
    operator.truediv: "div",
    operator.pow: "pow",
    torch.rms_norm: "rms_norm",
}
_WRITERS = {
    getattr(operator, name)
    for name in ("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul")
}


def name_of(node: Any) -> str | None:
    """Give one name for all spellings of a call on tensors, such as "add" for `+`, `+=`, `torch.add` and `.add_`."""
    if not isinstance(node, fx.Node) or node.op not in ("call_function", "call_method") or "out" in node.kwargs:
        return None
    return _NAMES.get(node.target) if isinstance(node.meta.get("example_value"), torch.Tensor) else None


def value_of(node: Any) -> Any:
    """Give the fake tensor that a node stands for, or None if it is no plain, dense tensor."""
    value: Any = node.meta.get("example_value") if isinstance(node, fx.Node) else None
    return value if _is_dense(value) else None


def _is_dense(value: Any) -> bool:
    return is_fake(value) and value.layout == torch.strided and not value.is_nested


def storages(nodes: Iterable[fx.Node]) -> set[Any]:
    """Collect the memory of these nodes' tensors. Fake tensors share storages as the real ones will."""
    values = [node.meta.get("example_value") for node in nodes]
    parts = [part for value in values for part in (value if isinstance(value, (tuple, list)) else [value])]
    return {part.untyped_storage() for part in parts if _is_dense(part)}


def constant(argument: Any) -> Any:
    """Give an option's value. If it was symbolic, the graph is now traced again when it changes."""
    if isinstance(argument, (tuple, list)):
        return tuple(map(constant, argument))
    if not isinstance(argument, fx.Node):
        return argument
    value = argument.meta.get("example_value")
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) and value.node.hint is not None:
        return guard_scalar(value)
    if isinstance(value, (tuple, list)):
        return tuple(int(size) for size in value)
    raise TypeError("an option is computed from a tensor")


def is_alike(first: Any, second: Any) -> bool:
    """Tell whether two nodes are tensors of one type, device and shape, at every size that the graph serves."""
    a, b = value_of(first), value_of(second)
    if a is None or b is None or (a.dtype, a.device) != (b.dtype, b.device):
        return False
    return has_shape(a, b.shape)


def has_shape(value: Any, shape: Any) -> bool:
    return value.dim() == len(shape) and all(map(statically_known_true, map(operator.eq, value.shape, shape)))


def spec_of(value: Any) -> TensorSpec:
    """Describe a fake tensor at the sizes that it was traced with. That adds no guard."""
    shape, strides = (
        [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]
        for sizes in (value.shape, value.stride())
    )
    if None in shape or None in strides:
        raise TypeError("a size depends on the data")
    return TensorSpec([*map(int, shape)], value.dtype, [*map(int, strides)])


def written_by(node: fx.Node) -> list[Any]:
    """List the nodes that a call changes in place, as far as its spelling tells."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    if node.op not in ("call_function", "call_method"):
        return []
    names = inspect.signature(node.target).parameters if inspect.isfunction(node.target) else ()
    is_flagged = (dict(zip(names, node.args, strict=False)) | dict(node.kwargs)).get("inplace") is True
    is_in_place = is_flagged or node.target in _WRITERS or name.partition(".")[0].endswith("_")
    found: list[Any] = []
    fx.map_arg((node.args[:1] if is_in_place else (), node.kwargs.get("out")), found.append)
    return found
