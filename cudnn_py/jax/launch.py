"""One pass of an operation on one GPU: a custom call of XLA's, which launches a plan on XLA's buffers and stream."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from cudnn_py._core.arguments import host_value
from cudnn_py.arrays.registry import register_array_type
from cudnn_py.arrays.spec import TensorSpec, byte_spec
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.jax import ffi
from cudnn_py.jax.call import RESERVE, Arrays, Call, named, unnamed
from cudnn_py.ops.base import plain_form
from cudnn_py.ops.base.contract import contract_of
from cudnn_py.ops.common.layouts import memory_order

_TARGET = "cudnn_py"


def launch(call: Call, arrays: Arrays) -> dict[str, Any]:
    results = _primitive.bind(*arrays.values(), call=call, names=tuple(arrays))
    return dict(zip(call.results(call.inputs(arrays), first_device()), results, strict=True))


def first_device() -> int:
    return int(jax.local_devices()[0].local_hardware_id)


def _shapes(*given: Any, call: Call, names: tuple[str, ...]) -> list[Any]:
    """Within `shard_map`, the results vary over the same axes of the mesh as the inputs."""
    like, specs = given[0], call.results(call.inputs(dict(zip(names, given, strict=True))), first_device())
    sharding = like.sharding.update(spec=jax.P())
    return [like.update(shape=s.shape, dtype=s.dtype, weak_type=False, sharding=sharding) for s in specs.values()]


def _lowered(*given: Any, call: Call, names: tuple[str, ...]) -> list[Any]:
    arrays, planned = dict(zip(names, given, strict=True)), call._replace(is_planned=True)
    if call.part == "backward" and RESERVE not in arrays and call.has_opaque_reserve(call.inputs(arrays)):
        inputs = {name: array for name, array in arrays.items() if "." not in name}
        again = _custom_call(planned._replace(part="forward"), inputs)
        arrays |= {RESERVE: again[RESERVE]} if RESERVE in again else {}
    results = _custom_call(planned, arrays)
    return [results[name] for name in call.results(call.inputs(arrays), first_device())]


def _operand_specs(call: Call, inputs: dict[str, Any], device: int) -> dict[str, Any]:
    """Backward takes forward's results as they were laid out, and `dy` like the output."""
    if call.part != "backward":
        return inputs
    forward = call.op.plan_forward(**inputs, device=device)
    return inputs | named("y", forward.output) | named("dy", forward.output) | named("saved", forward.saved)


def _custom_call(call: Call, arrays: Arrays) -> dict[str, Any]:
    """XLA's buffers are row-major, so each array is transposed to its order in memory. That may undo the caller's."""
    inputs, device = call.inputs(arrays), first_device()
    specs, results = _operand_specs(call, inputs, device), call.results(inputs, device)
    results["workspace"] = byte_spec(call.plan(inputs, device).workspace_size)
    operands = [array.transpose(memory_order(specs[name])) for name, array in arrays.items()]
    shapes = [jax.ShapeDtypeStruct([s.shape[axis] for axis in memory_order(s)], s.dtype) for s in results.values()]
    aliases = {}
    if (contract := contract_of(call.op)).writes_part(contract.as_inputs(inputs)):
        operands, aliases = [jnp.zeros_like(operands[0], shapes[0].dtype, shapes[0].shape), *operands], {0: 0}
    text = {
        **plain_form.to_plain(call.op),
        **{field: getattr(call, field) for field in ("host", "layouts", "part", "needs")},
        "arrays": {name: (array.shape, array.dtype.name) for name, array in arrays.items()},
        "results": {name: spec.shape for name, spec in results.items()},
    }
    found = jax.ffi.ffi_call(_TARGET, shapes, input_output_aliases=aliases)(*operands, call=json.dumps(text))
    return {
        name: y.transpose(np.argsort(memory_order(results[name])).tolist())
        for name, y in zip(results, found, strict=True)
    }


def _refuse(reason: str, *arguments: Any, call: Call, **_: Any) -> NoReturn:
    raise NotSupportedError(f"{type(call.op).__name__}: {reason}")


_primitive = Primitive("cudnn_py")
_primitive.multiple_results = True
_primitive.def_abstract_eval(_shapes)
_primitive.def_impl(lambda *arrays, **static: jax.jit(functools.partial(_primitive.bind, **static))(*arrays))
ad.primitive_jvps[_primitive] = functools.partial(_refuse, "cuDNN has no second derivatives")
mlir.register_lowering(_primitive, functools.partial(_refuse, "cuDNN needs the arrays on a CUDA device"))
mlir.register_lowering(_primitive, mlir.lower_fun(_lowered), platform="cuda")


# The rest runs inside XLA's program. It has only the call's text, so a compiled program may be cached on disk.


class _Buffer:
    __slots__ = ("description",)

    def __init__(self, address: int, spec: TensorSpec, device: int) -> None:
        self.description = address, spec, device


class _Prepared(NamedTuple):
    call: Call
    plan: Any
    specs: dict[str, TensorSpec]
    """Those of the operands, then of the results."""
    empty: dict[str, _Buffer]


def _allocate(spec: TensorSpec, device: int, stream: int) -> NoReturn:
    raise BadParamError(f"the plan needs an array of {spec}, which the compiled program has no buffer for")


register_array_type(_Buffer, describe=lambda x: x.description, allocate=_allocate, current_stream=lambda device: 0)


@functools.lru_cache(maxsize=1024)
def _prepare(text: bytes, device: int) -> _Prepared:
    parts = json.loads(text)
    host, layouts = ([(name, host_value(name, value)) for name, value in parts[key]] for key in ("host", "layouts"))
    call = Call(plain_form.from_plain(parts), (*host,), (*layouts,), parts["part"], (*parts["needs"],), True)
    inputs = call.inputs({name: TensorSpec(*array) for name, array in parts["arrays"].items()})
    operands, results = _operand_specs(call, inputs, device), call.results(inputs, device)
    specs = {name: operands[name] for name in parts["arrays"]} | results
    specs["workspace"] = byte_spec(*parts["results"]["workspace"])
    sizes = {name: shape for name, (shape, _) in parts["arrays"].items()} | parts["results"]
    if sizes.get(RESERVE, [0]) != [(operands | results).get(RESERVE, byte_spec(0)).size]:
        raise BadParamError(f"{parts['operation']} now takes another route than when it was compiled; compile again")
    return _Prepared(call, call.plan(inputs, device), specs, {RESERVE: _Buffer(0, byte_spec(0), device)})


def _run(text: bytes, addresses: list[int], where: Callable[[], tuple[int, int]]) -> None:
    device, stream = where()
    call, plan, specs, empty = _prepare(text, device)
    # An operand that a result is written over comes first, and is not among the specs.
    pairs = zip(specs.items(), addresses[-len(specs) :], strict=True)
    buffers = empty | {name: _Buffer(address, spec, device) for (name, spec), address in pairs}
    contract = contract_of(call.op)
    keywords = dict(call.host) | {name: buffer for name, buffer in buffers.items() if "." not in name}
    y = unnamed("y", contract.out.kind, buffers)
    if call.part != "output":
        keywords["saved"] = unnamed("saved", contract.saved.kind, buffers)
    if call.part == "backward":
        dy, grads = unnamed("dy", contract.out.kind, buffers), unnamed("d", contract.grads.kind, buffers)
        plan(dy, **keywords, y=y, out=grads, stream=stream)
    else:
        plan(**keywords, out=y, stream=stream)


ffi.register(_TARGET, "CUDA", _run)
