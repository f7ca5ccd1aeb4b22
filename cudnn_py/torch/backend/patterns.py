"""Finding the nodes that one operation could replace. Each finder yields its matches with the longest first."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import fx

from cudnn_py.arrays.spec import TensorSpec, image_order, is_dense, packed
from cudnn_py.ops.batch_norm.operation import BatchNorm
from cudnn_py.ops.convolution.operation import Convolution
from cudnn_py.ops.norms.adding import AddLayerNorm, AddRMSNorm
from cudnn_py.ops.norms.operation import LayerNorm, RMSNorm
from cudnn_py.ops.scaled_dot_product_attention.operation import ScaledDotProductAttention
from cudnn_py.torch import attention, convolution, norms, pooling
from cudnn_py.torch.arguments import per_axis
from cudnn_py.torch.backend import written_out
from cudnn_py.torch.backend.nodes import constant, is_alike, name_of, spec_of, value_of, written_by
from cudnn_py.torch.layouts import in_format

_AS_FAST = "PyTorch's own kernels are as fast or faster"


class NoMatchError(Exception):
    """Its message says why a call that cudnn_py has a function for stays PyTorch's."""


class Input(NamedTuple):
    """A node, and the conversions that PyTorch's function would make of it."""

    node: fx.Node
    dtype: Any = None
    channels_last: bool | None = None
    """None keeps the strides, and False makes it contiguous."""

    def prepare(self, graph: fx.Graph) -> fx.Node:
        node = self.node
        if self.dtype not in (None, value_of(node).dtype):
            node = graph.call_method("to", (node, self.dtype))
        return node if self.channels_last is None else graph.call_function(in_format, (node, self.channels_last))

    @property
    def spec(self) -> TensorSpec:
        spec = spec_of(value := value_of(self.node))
        if self.channels_last is not None:
            return packed(spec.shape, self.dtype or spec.dtype, image_order(spec.ndim, self.channels_last))
        if self.dtype in (None, value.dtype):
            return spec
        return TensorSpec(spec.shape, self.dtype, spec.strides if is_dense(spec) else None)


class Match(NamedTuple):
    title: str
    op: Any
    inputs: dict[str, Input]
    nodes: list[fx.Node]
    """In the graph's order. The operation runs in place of the last."""
    results: list[fx.Node]
    """The node that each output stands for."""
    is_written_out: bool = False
    """Whether it replaces arithmetic that the model spells out step by step."""


def _inputs(dtype: Any = None, **given: Any) -> dict[str, Input]:
    """Autocast has chosen `dtype`, if that is not the tensor's own."""
    present = {name: node for name, node in given.items() if node is not None}
    if any(value_of(node) is None for node in present.values()):
        raise NoMatchError("an input is not a plain, dense tensor")
    return {name: Input(node, dtype) for name, node in present.items()}


def _arguments(node: fx.Node, function: Callable[..., Any]) -> dict[str, Any]:
    """Name a call's arguments, by the signature that our function shares with PyTorch's."""
    bound = inspect.signature(function).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return bound.arguments


def _addends(node: Any) -> tuple[Any, ...]:
    """Give the two tensors that a node adds, if they and the sum are alike."""
    if name_of(node) != "add" or node.kwargs or len(node.args) != 2:
        return ()
    return tuple(node.args) if all(is_alike(node, addend) for addend in node.args) else ()


def _extended(match: Match, activations: tuple[str, ...]) -> Iterator[Match]:
    """Yield the match with the residual and the activation that follow it, and then with less of those."""
    last = match.nodes[-1]
    user = next(iter(last.users)) if len(last.users) == 1 else None
    if user is not None and "residual" not in match.inputs and len(set(addends := _addends(user))) == 2:
        [residual] = (addend for addend in addends if addend is not last)
        if residual not in written_by(user):
            inputs = {**match.inputs, "residual": Input(residual)}
            longer = Match(f"{match.title} + add", match.op, inputs, [*match.nodes, user], [user])
            yield from _extended(longer, activations)
    if user is not None and (name := name_of(user)) in activations and user.args[:1] == (last,):
        mode = "gelu_tanh" if user.kwargs.get("approximate") == "tanh" else name
        op = dataclasses.replace(match.op, activation=mode)
        yield Match(f"{match.title} + {name}", op, match.inputs, [*match.nodes, user], [user])
    yield match


def _batch_norm(node: fx.Node) -> Iterator[Match]:
    given = _arguments(node, norms.batch_norm)
    op = BatchNorm(**{name: constant(given[name]) for name in ("training", "momentum", "eps")})
    statistics = {name: given[name] for name in ("running_mean", "running_var")}
    inputs = _inputs(x=given["input"], scale=given["weight"], bias=given["bias"], **statistics)
    return _extended(Match("batch_norm", op, inputs, [node], [node]), ("relu",))


def _convolution(node: fx.Node) -> Iterator[Match]:
    given, y = _arguments(node, convolution.conv2d), value_of(node)
    options = {name: per_axis(constant(given[name])) for name in ("stride", "padding", "dilation", "groups")}
    op = convolution.following_flags(Convolution(**options))
    inputs = _inputs(y.dtype, x=given["input"], weight=given["weight"], bias=given["bias"])
    if value_of(given["input"]).dim() != value_of(given["weight"]).dim():
        raise NoMatchError("the input has no batch axis")
    inputs["x"] = inputs["x"]._replace(channels_last=y.dim() > 3 and spec_of(y).strides[1] == 1)
    # In training, cuDNN has to keep the value before any other activation, which is then a launch of its own.
    activations = ("relu",) if y.requires_grad else ("relu", "gelu", "silu")
    title = f"{name_of(node)}{' + bias' if 'bias' in inputs else ''}"
    return _extended(Match(title, op, inputs, [node], [node]), activations)


def _with_sum(match: Match) -> Iterator[Match]:
    """Yield a norm with the sum that it normalizes, and then alone."""
    total, dtype, _ = match.inputs["x"]
    if (addends := _addends(total)) and dtype in (None, value_of(total).dtype):
        kind = AddLayerNorm if isinstance(match.op, LayerNorm) else AddRMSNorm
        op = kind(eps=match.op.eps, normalized_shape=match.op.normalized_shape)
        inputs = {**match.inputs, "x": Input(addends[0]), "residual": Input(addends[1])}
        parts = [total, *match.nodes], [*match.results, total]
        yield Match(f"add + {match.title}", op, inputs, *parts, match.is_written_out)
    yield match


def _norm(node: fx.Node) -> Iterator[Match]:
    name, dtype = str(name_of(node)), value_of(node).dtype
    given = _arguments(node, getattr(norms, name))
    kind = LayerNorm if name == "layer_norm" else RMSNorm
    op = kind(normalized_shape=constant(given["normalized_shape"]), eps=constant(given["eps"]))
    inputs = _inputs(dtype if dtype == torch.float32 else None, scale=given["weight"], bias=given.get("bias"))
    inputs["x"] = _inputs(dtype, x=given["input"])["x"]._replace(channels_last=False)
    return _with_sum(Match(name, op, inputs, [node], [node]))


def _written_out_norm(node: fx.Node) -> Iterator[Match]:
    for found in written_out.rms_norms(node):
        inputs = _inputs(x=found.x, scale=found.scale)
        op = RMSNorm(eps=found.eps)
        yield from _with_sum(Match("written-out RMS norm", op, inputs, found.nodes, found.nodes[-1:], True))


def _attention(node: fx.Node) -> Iterator[Match]:
    given, dtype = _arguments(node, attention.scaled_dot_product_attention), value_of(node).dtype
    causal, scale, dropout = (constant(given[name]) for name in ("is_causal", "scale", "dropout_p"))
    op = ScaledDotProductAttention(causal=causal, scale=scale, dropout=dropout)
    inputs, mask = _inputs(dtype, q=given["query"], k=given["key"], v=given["value"]), given["attn_mask"]
    kind = getattr(value_of(mask), "dtype", None)
    inputs |= _inputs(mask=mask) if kind == torch.bool else _inputs(None if kind == torch.float32 else dtype, bias=mask)
    yield Match("scaled_dot_product_attention", op, inputs, [node], [node])


def _max_pool(node: fx.Node) -> Iterator[Match]:
    given = _arguments(node, pooling.max_pool2d)
    if per_axis(constant(given["dilation"])) not in (1, (1, 1)):
        raise NoMatchError("cuDNN has no dilated pooling")
    op = pooling.pooling(*(constant(given[name]) for name in ("kernel_size", "stride", "padding", "ceil_mode")))
    if (inputs := _inputs(x=given["input"]))["x"].spec.ndim != 4:
        raise NoMatchError("the input has no batch axis")
    yield Match("max_pool2d", op, inputs, [node], [node])


_FINDERS: dict[str, Callable[[fx.Node], Iterator[Match]]] = {
    "batch_norm": _batch_norm,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("layer_norm", "rms_norm"), _norm),
    **dict.fromkeys(("rsqrt", "sqrt"), _written_out_norm),
    "scaled_dot_product_attention": _attention,
    "max_pool2d": _max_pool,
}
_STEPS = ("add", "mul", "div", "pow", "square", "mean", "cast", "relu", "gelu", "silu")


def find(name: str, node: fx.Node) -> Iterator[Match]:
    if name in _STEPS:
        return iter(())
    if name not in _FINDERS:
        raise NoMatchError(_AS_FAST)
    if value_of(node) is None:
        raise NoMatchError("its result is not a plain, dense tensor")
    return _FINDERS[name](node)
