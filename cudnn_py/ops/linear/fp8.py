"""What FP8 adds to a product: the checks of its scales, and the conversions around it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from cudnn_py import _checks
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, DType, as_dtype
from cudnn_py.arrays.spec import TensorSpec, moving_axes, packed
from cudnn_py.errors import BadParamError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.common import pointwise
from cudnn_py.ops.common.layouts import broadcast_shape, like, memory_order
from cudnn_py.ops.common.pointwise_tiles import Formula, map_elements

FP8 = ("float8_e4m3fn", "float8_e5m2")
_LARGEST = dict(zip(FP8, (448.0, 57344.0), strict=True))
_WIDER = ("float32", "float16", "bfloat16")
_CONVERSION = Formula("a conversion", lambda graph, x: graph.pointwise("identity", x, compute_dtype=FLOAT32), None)
_WORTH_COMPILING = 2**14  # elements. The driver transposes fewer, a byte at a time


def is_fp8(dtype: DType) -> bool:
    return dtype.name in FP8


def check_out_dtype(value: object) -> str | None:
    if value is None:
        return None
    try:
        name = as_dtype(value).name
    except (TypeError, BadParamError) as error:
        raise type(error)(f"out_{error}") from None
    return _checks.choice("out_dtype", name, (*_WIDER, *FP8))


def check_inputs(inputs: Any, out_dtype: DType, summed_axis_of_b: int) -> None:
    """Check the types of (a, b, bias), and the scales that follow them, where `a` is FP8."""
    (a, b, bias, a_descale, b_descale, out_scale), names = inputs, inputs._fields
    if not is_fp8(b.dtype):
        raise BadParamError(f"{names[1]} is {b.dtype}, but {names[0]} is {a.dtype}, and both or neither must be FP8")
    if bias is not None and bias.dtype.name not in _WIDER:
        raise BadParamError(f"bias is {bias.dtype}, but beside FP8 it must be one of {', '.join(_WIDER)}")
    for name, scale in zip(names[3:], inputs[3:], strict=True):
        if scale is not None and scale.dtype != FLOAT32:
            raise BadParamError(f"{name} is {scale.dtype}, but must be float32")
    _check_descale(names[0], a, a_descale, -1)
    _check_descale(names[1], b, b_descale, summed_axis_of_b if b.ndim > 1 else -1)
    if out_scale is not None and not is_fp8(out_dtype):
        raise BadParamError(f"out_scale is given, but it is for an FP8 output, and out_dtype is {out_dtype}")
    if out_scale is not None and out_scale.size != 1:
        raise BadParamError(f"out_scale has shape {out_scale.shape}, but must be a single float32")


def _check_descale(name: str, operand: TensorSpec, descale: TensorSpec | None, summed_axis: int) -> None:
    sizes = list(operand.shape)
    sizes[summed_axis] = 1
    if descale is not None and descale.size != 1 and broadcast_shape(sizes, descale.shape) != tuple(sizes):
        raise BadParamError(
            f"{name}_descale has shape {descale.shape}, but must have one element or broadcast to {tuple(sizes)}: "
            f"it cannot vary along the axis of {name} that is summed"
        )


def descaled(recorder: Recorder, operand: Region, descale: Region | None, dtype: DType) -> Region:
    """Give the values that an FP8 operand stands for, in `dtype`. Any other operand is returned as it is."""
    if not is_fp8(operand.dtype):
        return operand
    values = recorder.scratch(like(operand.spec, dtype), operand.name)
    pointwise.combine(recorder, "mul", operand, descale or 1, values)
    return values


def saturated(graph: Graph, x: GraphTensor, dtype: DType) -> GraphTensor:
    """Clip to the range of an FP8 type, past which the pointwise engine writes NaN. Other types are left alone.

    The minimum and the maximum drop NaN, so the product with 0 brings it back. An infinity becomes NaN too.
    """
    if not is_fp8(dtype):
        return x
    node, largest = graph.pointwise, _LARGEST[dtype.name]
    return node("add", node("min", node("max", x, -largest), largest), node("mul", x, 0.0))


def quantize(recorder: Recorder, values: Region, scale: Region | None, out: Region) -> None:
    """Round `values * scale` to the FP8 type of `out`."""

    def build(graph: Graph, x: GraphTensor, *factor: GraphTensor) -> GraphTensor:
        return saturated(graph, graph.pointwise("mul", x, *factor) if factor else x, out.dtype)

    reads = [values, scale.view((1,) * len(out.shape))] if scale else [values]
    map_elements(recorder, Formula("rounding to FP8", build, None, broadcasts=True), reads, out)


def descale_product(
    recorder: Recorder, product: Region, descales: list[Region], bias: Region | None, out: Region
) -> None:
    """Multiply by the descales and add the bias, in one pass. `out` may be `product`."""

    def build(graph: Graph, result: GraphTensor, *operands: GraphTensor) -> GraphTensor:
        for number, operand in enumerate(operands):
            result = graph.pointwise("mul" if number < len(descales) else "add", result, operand)
        return result

    reads = [product, *descales, bias] if bias else [product, *descales]
    map_elements(recorder, Formula("descaling", build, None, broadcasts=True), reads, out)


def unscaled_type(dtype: DType) -> DType:
    """The type that holds a product before its descales, for an output of `dtype`. float16's range would not do."""
    return dtype if dtype.name == "bfloat16" else FLOAT32


def in_order_of(recorder: Recorder, region: Region, spec: TensorSpec) -> Region:
    """Transpose a large FP8 region whose innermost axis is not that of `spec`. Any other is returned as it is.

    cuDNN transposes only wider types. The bytes pass for integers on their way through float16, which keeps every
    bit: a conversion to FP8 would turn an infinity into the largest number.
    """
    order = memory_order(spec)
    steps = [abs(stride) for stride, _ in moving_axes(region.permute(order).spec) if stride]
    if not is_fp8(region.dtype) or region.size < _WORTH_COMPILING or min(steps, default=1) in steps[-1:] or not steps:
        return region
    reason = f"it has strides {region.strides}, and an FP8 product needs the summed axis innermost"
    result = staging.stand_in(recorder, region, packed(region.shape, region.dtype, order), reason)
    with recorder.scope():
        dense = staging.readable(recorder, region, like(region.spec))
        before, after = (recorder.scratch(like(side.spec, "float16")) for side in (dense, result))
        map_elements(recorder, _CONVERSION, [_as_integers(dense)], before.flat())
        copying.copy(recorder, before, after)
        map_elements(recorder, _CONVERSION, [after.flat()], _as_integers(result))
    return result


def _as_integers(dense: Region) -> Region:
    return replace(dense, spec=TensorSpec((dense.size,), "int8"))
