"""The custom operations `cudnn_py::output`, `forward` and `backward`, which serve every operation.

They start with the arguments of `encoding.py`, and change none of them. `output` gives the outputs, then the new values
of the inputs that the operation updates. `forward` goes on with `saved`. A result that is None travels as an empty
boolean tensor, a type that no operation returns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.utils.flop_counter import register_flop_formula

from cudnn_py.arrays.spec import TensorSpec, byte_spec
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base.plans import has_opaque_reserve
from cudnn_py.torch import reserve
from cudnn_py.torch.call import Call, Values
from cudnn_py.torch.encoding import decode

library = torch.library.Library("cudnn_py", "DEF")
CALL = "str call, Tensor[] tensors, SymInt[] integers"
# The results' strides follow the inputs', so a compiler must keep those as they were traced.
_TAGS = (torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)


def present(tensor: Any) -> Any:
    """Turn the tensor that stands for None back into it."""
    return None if tensor is None or tensor.dtype == torch.bool else tensor


def _filled(results: Sequence[Any], like: Any) -> list[Any]:
    return [like.new_empty(0, dtype=torch.bool) if result is None else result for result in results]


def _listed(call: Call, output: Any) -> Sequence[Any]:
    return output if call.has_several_outputs else (output,)


def _real(encoded: Sequence[Any]) -> tuple[Call, list[Any]]:
    call, values = decode(*encoded)
    if call.takes_host_values:
        call, values = call.with_host_values(values)
    return call, list(values)


def _copy_updated(call: Call, values: list[Any]) -> list[Any]:
    """Put a copy in place of each value that forward changes, and list the copies."""
    for place in call.updates:
        values[place] = values[place].clone(memory_format=torch.contiguous_format)
    return [values[place] for place in call.updates]


def _output(*encoded: Any) -> list[Any]:
    call, values = _real(encoded)
    updated = _copy_updated(call, values)
    return _filled([*_listed(call, call.output(values)), *updated], values[0])


def _forward(*encoded: Any) -> list[Any]:
    call, values = _real(encoded)
    updated = _copy_updated(call, values)
    if padding := reserve.padding_of(call, values):
        padded = values[0].new_empty(padding.padded_size, dtype=torch.uint8)
        output, saved = padding.call.forward(values, (*[None] * (len(call.saved) - 1), padding.within(padded)))
        saved = (*saved[:-1], padded)
    else:
        output, saved = call.forward(values)
    return _filled([*_listed(call, output), *updated, *saved], values[0])


def _backward(text: str, tensors: Any, integers: Any, needs: str, dys: Values, results: Values) -> list[Any]:
    (call, values), results = _real((text, tensors, integers)), [*map(present, results)]
    if padding := reserve.padding_of(call, values):
        call, results[-1] = padding.call, padding.within(results[-1])
        if results[-1] is None:
            _copy_updated(call, values)
            results[-1] = call.forward(values)[1].reserve
    grads = call.backward(tuple(needs.split()), dys, [*values, *results])
    return [getattr(grads, name) for name in needs.split()]


def _empty(specs: Sequence[TensorSpec | None], like: Any) -> list[Any]:
    def make(spec: TensorSpec) -> Any:
        return torch.empty_strided(spec.shape, spec.strides, dtype=getattr(torch, spec.dtype.name), device=like.device)

    return _filled([spec and make(spec) for spec in specs], like)


def _updated_specs(call: Call, values: Values) -> list[TensorSpec]:
    return [TensorSpec(values[place].shape, values[place].dtype) for place in call.updates]


def _fake_output(*encoded: Any) -> list[Any]:
    call, values = decode(*encoded)
    return _empty([*_listed(call, call.op.infer(**call.specs(values))), *_updated_specs(call, values)], values[0])


def _fake_forward(*encoded: Any) -> list[Any]:
    call, values = decode(*encoded)
    output, saved = call.op.infer_forward(**(specs := call.specs(values)))
    if has_opaque_reserve(saved):
        saved = saved._replace(reserve=byte_spec(reserve.padded_size(call, specs)))
    return _empty([*_listed(call, output), *_updated_specs(call, values), *saved], values[0])


def _fake_backward(text: str, tensors: Any, integers: Any, needs: str, dys: Values, results: Values) -> list[Any]:
    call, values = decode(text, tensors, integers)
    grads = call.op.infer_backward(**call.specs(values))
    return _empty([getattr(grads, name) for name in needs.split()], values[0])


def _refuse_the_cpu(*arguments: Any) -> NoReturn:
    title = decode(*arguments[:3])[0].title
    raise NotSupportedError(f"{title}: the tensors are on the CPU, but cuDNN needs them on a CUDA device")


def _flops(text: str, tensors: Any, integers: Any, needs: str | None = None, *rest: Any, out_val: Any = None) -> Any:
    call, values = decode(text, tensors, integers)
    return call.traits.flops(call.checked_inputs(values), None if needs is None else needs.split())


def _define(name: str, more: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    library.define(f"{name}({CALL}{more}) -> Tensor[]", tags=_TAGS)
    library.impl(name, real, "CUDA")
    library.impl(name, _refuse_the_cpu, "CPU")
    torch.library.register_fake(f"cudnn_py::{name}", fake, lib=library)
    register_flop_formula(packet := getattr(torch.ops.cudnn_py, name), get_raw=True)(_flops)
    return packet.default


output = _define("output", "", _output, _fake_output)
forward = _define("forward", "", _forward, _fake_forward)
backward = _define("backward", ", str needs, Tensor?[] dys, Tensor?[] results", _backward, _fake_backward)
"""`needs` has the gradients' names, with spaces between them. `results` has forward's outputs and `saved`."""
