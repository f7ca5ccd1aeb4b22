"""Autograd: one function that goes straight to the launch, and two that go through the custom operations."""

# mypy: allow-subclassing-any

from __future__ import annotations

import functools
from typing import Any, NoReturn

import torch

from cudnn_py.arrays import torch_internals
from cudnn_py.arrays.torch_adapter import PLAIN
from cudnn_py.arrays.torch_internals import below_autograd, is_plain_eager
from cudnn_py.errors import NotSupportedError
from cudnn_py.torch import custom_ops
from cudnn_py.torch.call import Call, Values, call_for, kinds_of
from cudnn_py.torch.encoding import decode, encode

_PLAIN_OR_NONE = PLAIN | {type(None)}


def _keep(ctx: Any, call: Call, values: Values, outputs: Values, saved: Values) -> None:
    ctx.call, ctx.non_tensors = call, call.non_tensors(values)
    ctx.save_for_backward(*call.to_keep((*values, *outputs, *saved)))


def _offer_output(ctx: Any, y: Any) -> None:
    """Keep y for backward, without forbidding a change in place. `ctx.counter` shares y's version but no memory."""
    ctx.save_for_backward(*ctx.to_save, y.data)
    ctx.counter = y.detach()
    ctx.counter.data, ctx.version = y.new_empty(0), torch_internals.version_of(y)


def _expect_missing_gradients(ctx: Any, call: Call, outputs: Values, others: Values = ()) -> None:
    """Autograd would otherwise fill a tensor with zeros for each result that is not used."""
    constant = [y for name, y in zip(call.outputs, outputs, strict=True) if name in call.traits.constant_outputs]
    ctx.mark_non_differentiable(*[tensor for tensor in (*constant, *others) if tensor is not None])
    ctx.set_materialize_grads(False)
    ctx.shape = outputs[0].shape


def _backward(ctx: Any, dy: Any, *more: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():  # compiled autograd, which would go on to trace the launch
        return _untraced_backward(ctx, dy, *more)
    call = ctx.call
    needs, arrange = call.wanted(ctx.needs_input_grad)
    more = more[: len(call.outputs) - 1]
    if dy is None:
        if not (given := [other for other in more if other is not None]):
            return (None,) * len(ctx.needs_input_grad)
        dy = given[0].new_zeros(ctx.shape)
    if torch_internals.is_batched_by_autograd(dy):
        raise NotSupportedError(f"{call.title}: is_grads_batched and vectorize are not supported; use torch.func")
    if not needs:
        return arrange((dy, None))
    kept = ctx.saved_tensors
    if call.traits.reuses_outputs and not call.is_padded:
        known = [*call.restore((*kept[:-1], *ctx.non_tensors, dy, None))]
        known[len(call.names)] = kept[-1] if torch_internals.version_of(ctx.counter) == ctx.version else None
    else:
        known = call.restore((*kept, *ctx.non_tensors, dy, None))
    if (
        not (call.is_padded or torch.is_grad_enabled() or torch.compiler.is_compiling())
        and type(dy) in PLAIN
        and _PLAIN_OR_NONE.issuperset(map(type, kept + more))
        and is_plain_eager()
    ):
        return arrange((*call.backward(needs, (dy, *more), known), dy, None))
    grads = dict(zip(needs, _gradients(call, needs, dy, *more, *known), strict=True))
    return arrange((*map(grads.get, call.contract.grads.kind._fields), dy, None))


_untraced_backward = torch.compiler.disable(_backward)


def _refuse_tangents(ctx: Any, *tangents: Any) -> NoReturn:
    raise NotSupportedError(f"{ctx.call.title}: an input has a tangent, but cuDNN has no forward-mode derivatives")


class CudnnEager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *values: Any) -> Any:
        output, saved = call.forward(values)
        if not call.has_several_outputs:
            _keep(ctx, call, values, (output,), saved)
            if call.traits.reuses_outputs:
                _offer_output(ctx, output)
            return output
        _keep(ctx, call, values, output, saved)
        _expect_missing_gradients(ctx, call, output)
        return tuple(output)

    backward = staticmethod(_backward)


eager = torch_internals.direct_apply(CudnnEager)
"""Takes a call and its values, and gives the output, or a plain tuple of several."""


class CudnnDispatched(torch.autograd.Function):
    """Its results are those of `cudnn_py::forward`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, *values: Any) -> Any:
        with below_autograd():
            return tuple(custom_ops.forward(*encode(call, values)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, results: Any) -> None:
        (call, *values), count = inputs, len(inputs[0].outputs)
        _keep(ctx, call, values, results[:count], results[count + len(call.updates) :])
        _expect_missing_gradients(ctx, call, results[:count], results[count:])

    backward, jvp = staticmethod(_backward), staticmethod(_refuse_tangents)


class CudnnGradients(torch.autograd.Function):
    """Backward itself, on (*dys, *values, *outputs, *saved), so that its results can be differentiated or refuse to."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, needs: tuple[str, ...], *flat: Any) -> Any:
        first, end = len(call.outputs), len(call.outputs) + len(call.names)
        with below_autograd():
            return tuple(custom_ops.backward(*encode(call, flat[first:end]), " ".join(needs), flat[:first], flat[end:]))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, results: Any) -> None:
        ctx.call, ctx.needs, *flat = inputs
        ctx.set_materialize_grads(False)
        if ctx.call.traits.factors:
            ctx.save_for_backward(*flat)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """The output is a product of two factors plus other terms, so the rule for a product gives these."""
        call = ctx.call
        if not (factors := call.traits.factors):
            raise NotSupportedError(
                f"{call.title}: its gradients cannot be differentiated. Only convolutions and products without an "
                "activation have second derivatives"
            )
        dy, *known = ctx.saved_tensors
        named, results = call.named(known[: len(call.names)]), known[len(call.names) :]
        given = {name: grad for name, grad in zip(ctx.needs, grads, strict=True) if grad is not None}
        is_needed = dict(zip(("dy", *call.names), ctx.needs_input_grad[2:], strict=False))
        found = {"dy": _change_of_the_output(call, named, given)} if is_needed["dy"] and given else {}
        for name, other in (factors, factors[::-1]):
            if is_needed[name] and other in given:
                [found[name]] = _gradients(call, (name,), dy, *(named | {other: given[other]}).values(), *results)
        return None, None, *map(found.get, is_needed), *[None] * len(results)

    jvp = staticmethod(_refuse_tangents)


def _change_of_the_output(call: Call, named: dict[str, Any], changes: dict[str, Any]) -> Any:
    """Compute the derivative of a product's output along these changes of its inputs."""
    factors, differentiable = call.traits.factors, call.contract.grads.kind._fields
    fixed = {name: value for name, value in named.items() if name in factors or name not in differentiable}
    terms = [{name: changes[name]} for name in factors if name in changes]
    terms = terms or [{factors[0]: torch.zeros_like(named[factors[0]])}]
    terms[0] |= {name: change for name, change in changes.items() if name not in factors}
    parts = []
    for term in terms:
        inputs = {name: (fixed | term)[name] for name in call.names if name in fixed or name in term}
        parts.append(outputs(call_for(call.op, kinds_of(inputs), call.warn_only, True), [*inputs.values()])[0])
    return functools.reduce(torch.add, parts)


def _is_tracked(values: Values) -> bool:
    """Under a transform, a tensor may hide that the one inside it requires a gradient."""
    if torch_internals.has_tangents():
        return True
    return bool(torch.is_grad_enabled()) and (
        torch_internals.is_transformed() or any(getattr(value, "requires_grad", False) for value in values)
    )


def outputs(call: Call, values: Values) -> list[Any]:
    """Compute the results of `cudnn_py::output`, in a way that autograd and `torch.func` can follow."""
    if _is_tracked(values):
        return list(CudnnDispatched.apply(call, *values)[: len(call.outputs) + len(call.updates)])
    with below_autograd():
        return custom_ops.output(*encode(call, values))  # type: ignore[no-any-return]


def _gradients(call: Call, needs: tuple[str, ...], *flat: Any) -> Any:
    return (CudnnGradients.apply if _is_tracked(flat) else CudnnGradients.forward)(call, needs, *flat)


def _output_with_autograd(*encoded: Any) -> Any:
    call, values = decode(*encoded)
    if not torch_internals.is_transformed():  # which has had its turn, in `outputs`
        return outputs(call, values)
    with below_autograd():
        return custom_ops.output(*encoded)


def _forward_with_autograd(*encoded: Any) -> Any:
    call, values = decode(*encoded)
    if torch_internals.is_transformed() or not _is_tracked(values):
        return list(CudnnDispatched.forward(call, *values))
    return list(CudnnDispatched.apply(call, *values))


def _backward_with_autograd(text: str, tensors: Any, integers: Any, needs: str, dys: Any, results: Any) -> Any:
    call, values = decode(text, tensors, integers)
    method = CudnnGradients.forward if torch_internals.is_transformed() else _gradients
    return list(method(call, tuple(needs.split()), *dys, *values, *results))


# These serve graphs that have been traced down to the three custom operations, and are then differentiated.
custom_ops.library.impl("output", _output_with_autograd, "Autograd")
custom_ops.library.impl("forward", _forward_with_autograd, "Autograd")
custom_ops.library.impl("backward", _backward_with_autograd, "Autograd")
