"""Whether a match is faster as our operation, and can be planned. docs/maintaining/routes.md has the timings."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch

from cudnn_py.arrays.spec import TensorSpec, same_layout
from cudnn_py.errors import CudnnError
from cudnn_py.ops.base.contract import contract_of, traits_of
from cudnn_py.ops.batch_norm.operation import BatchNorm
from cudnn_py.ops.common.layouts import channel_order
from cudnn_py.ops.common.seeding import SEED_AND_OFFSET
from cudnn_py.ops.convolution.operation import Convolution
from cudnn_py.ops.norms.operation import TrailingNorm
from cudnn_py.ops.pooling.operation import Pooling
from cudnn_py.ops.scaled_dot_product_attention.operation import ScaledDotProductAttention
from cudnn_py.torch import flags
from cudnn_py.torch.backend.nodes import spec_of, value_of
from cudnn_py.torch.backend.patterns import Match

MIN_ELEMENTS = 2**21
"""On smaller results, a call's time on the host outweighs what its kernels gain."""

DEVICES = ("cuda", "meta")


def why_leave(match: Match, min_elements: int) -> str | None:
    y = value_of(match.results[0])
    if y.device.type not in DEVICES:
        return f"the tensors are on the {y.device.type} device"
    if any(value_of(given.node).device != y.device for given in match.inputs.values()):
        return "the tensors are on several devices"
    if y.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return f"cuDNN has no fast kernels for {y.dtype}"
    if reason := _why_slower(match, y):
        return reason
    if spec_of(y).size < min_elements and not match.is_written_out:  # whose many launches cost more than ours
        return f"the result has fewer than {min_elements:,} elements"
    try:
        return _why_unfit(match, y)
    except CudnnError as error:
        return str(error)


def _why_slower(match: Match, y: Any) -> str | None:
    op, spec, is_half = match.op, spec_of(y), y.dtype.itemsize == 2
    is_last = spec.ndim == 2 or channel_order(spec)[-1] == 1
    if isinstance(op, Convolution):
        if len(match.inputs) == 2 and not op.activation:
            return "PyTorch runs the same kernels"
        if op.groups > 1 or not (is_half or (is_last and op.allow_tf32)):
            return "fusing gains only with one group, in a half type or in TF32 with channels last"
    if isinstance(op, BatchNorm) and op.training and not is_last and y.dtype != torch.bfloat16:
        return "with channels first, training gains only in bfloat16"
    if isinstance(op, Pooling) and not (y.dtype == torch.float16 and is_last and y.requires_grad):
        return "it gains only in training, in float16 with channels last"
    if isinstance(op, ScaledDotProductAttention):
        if not is_half:
            return "cuDNN fuses attention only in half types"
        if y.is_cuda and torch.cuda.get_device_capability(y.device)[0] not in (9, 10):
            return "on this GPU, PyTorch's own kernels need no planning"
        if all(isinstance(size, int) for name in "qk" for size in value_of(match.inputs[name].node).shape):
            return "at fixed sizes, PyTorch runs the same kernels"
    return None


def _why_unfit(match: Match, y: Any) -> str | None:
    specs = {name: given.spec for name, given in match.inputs.items()}
    specs |= {"seed": SEED_AND_OFFSET} if contract_of(match.op).seeded else {}
    output = match.op.infer(**specs)
    for spec, node in zip(output if len(match.results) > 1 else [output], match.results, strict=True):
        if not same_layout(spec, spec_of(value_of(node))):
            return "the result would have other strides than PyTorch's"
    needs = {name for name, given in match.inputs.items() if y.requires_grad and value_of(given.node).requires_grad}
    if needs - set(contract_of(match.op).grads.kind._fields):
        return "it has no gradient for an input that requires one"
    if y.is_cuda:
        equal = traits_of(match.op).equal_grads
        needs = {equal.get(name, name) for name in needs} - {"dy"}
        op = dataclasses.replace(match.op, deterministic=flags.read_determinism()[0])
        _plan(op, tuple(specs.items()), frozenset(needs) if y.requires_grad else None, y.device.index)
    return None


def _fast_routes(op: Any) -> tuple[str | None, ...]:
    """None stands for whichever the operation chooses."""
    if isinstance(op, TrailingNorm):
        return ("fused", "separate") if "residual" in contract_of(op).inputs.inputs else ("fused",)
    return ("fused",) if isinstance(op, (Convolution, ScaledDotProductAttention)) else (None,)


@functools.lru_cache(maxsize=256)
def _plan(op: Any, specs: tuple[tuple[str, TensorSpec], ...], needs: frozenset[str] | None, device: int) -> None:
    """Raise unless a fast route takes both passes. The first step then finds the kernels that this compiles."""
    *others, last = _fast_routes(op)
    for route in (*others, last):
        forced = dataclasses.replace(op, route=route)
        try:
            if needs is None:
                forced.plan(**dict(specs), device=device)
            else:
                forced.plan_forward(**dict(specs), device=device).plan_backward(needs=needs)
            return
        except CudnnError:
            if route == last:
                raise
