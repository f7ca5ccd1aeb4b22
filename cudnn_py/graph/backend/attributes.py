"""Converts the values of backend attributes between Python and C."""

from __future__ import annotations

import ctypes
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.dtypes import as_dtype, cudnn_type
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.backend import enums

_ENUMS: dict[str, type[c.CEnum]] = {
    "attrib_name": c.cudnnBackendAttributeName_t,
    "behavior_note": c.cudnnBackendBehaviorNote_t,
    "bn_finalize_stats_mode": c.cudnnBnFinalizeStatsMode_t,
    "convolution_mode": c.cudnnConvolutionMode_t,
    "cuda_graph_retention": c.cudnnCudaGraphRetention_t,
    "data_type": c.cudnnDataType_t,
    "genstats_mode": c.cudnnGenStatsMode_t,
    "heur_mode": c.cudnnBackendHeurMode_t,
    "knob_type": c.cudnnBackendKnobType_t,
    "layout_type": c.cudnnBackendLayoutType_t,
    "moe_grouped_matmul_mode": c.cudnnMoeGroupedMatmulMode_t,
    "nan_propogation": c.cudnnNanPropagation_t,
    "norm_fwd_phase": c.cudnnBackendNormFwdPhase_t,
    "norm_mode": c.cudnnBackendNormMode_t,
    "numerical_note": c.cudnnBackendNumericalNote_t,
    "operationgraph_mode": c.cudnnBackendOperationGraphMode_t,
    "padding_mode": c.cudnnPaddingMode_t,
    "pointwise_mode": c.cudnnPointwiseMode_t,
    "reduction_operator_type": c.cudnnReduceTensorOp_t,
    "resample_mode": c.cudnnResampleMode_t,
    "reshape_mode": c.cudnnBackendReshapeMode_t,
    "rng_distribution": c.cudnnRngDistribution_t,
    "signal_mode": c.cudnnSignalMode_t,
    "tensor_reordering_mode": c.cudnnBackendTensorReordering_t,
}
_C_TYPES: dict[str, Any] = {
    "backend_descriptor": ctypes.c_void_p,
    "boolean": ctypes.c_bool,
    "char": ctypes.c_char,
    "double": ctypes.c_double,
    "float": ctypes.c_float,
    "fraction": c.cudnnFraction_t,
    "handle": ctypes.c_void_p,
    "int32": ctypes.c_int32,
    "int64": ctypes.c_int64,
    "void_ptr": ctypes.c_void_p,
    **dict.fromkeys(_ENUMS, ctypes.c_int),
}
_INFERRED: list[tuple[Any, str]] = [
    *((enum, kind) for kind, enum in _ENUMS.items()),
    (bool | np.bool_, "boolean"),
    (numbers.Integral, "int64"),
    (Fraction, "fraction"),
    (numbers.Real, "double"),
    (np.dtype, "data_type"),
]
_POINTERS = ("void_ptr", "handle", "backend_descriptor")
_RANGES = {"int32": (-(2**31), 2**31 - 1), "int64": (-(2**63), 2**63 - 1), **dict.fromkeys(_POINTERS, (0, 2**64 - 1))}


def infer_type(value: object) -> str:
    if type(value) is int:
        return "int64"
    for python_type, kind in _INFERRED:
        if isinstance(value, python_type):
            return kind
    raise TypeError(f"value is {_checks.brief(value)}, whose attribute type cannot be told; give type=")


def buffer(kind: str, count: int) -> Any:
    if kind not in _C_TYPES:
        raise NotSupportedError(f"type is {kind}, whose size these bindings don't know")
    return (_C_TYPES[kind] * count)()


def _element(kind: str, value: Any) -> Any:
    if kind in _RANGES:
        if kind in _POINTERS and not isinstance(value, numbers.Integral):
            value = getattr(value, "_as_parameter_", value)
            value = (value.value or 0) if isinstance(value, ctypes.c_void_p) else value
        low, high = _RANGES[kind]
        return value if type(value) is int and low <= value <= high else _checks.integer("value", value, low, high)
    if kind in _ENUMS:
        if kind == "data_type" and not isinstance(value, int):
            value = cudnn_type(as_dtype(value))
        if isinstance(value, str):
            raise TypeError(f"value must be a member of {_ENUMS[kind].__name__}, not a string")
        value = enums.member("value", value, _ENUMS[kind])
        if error := enums.too_new(value):  # cuDNN stores any number, and may crash on it later
            raise error
        return value
    if kind == "boolean":
        return _checks.flag("value", value)
    if kind != "fraction":
        return _checks.any_real("value", value, 32 if kind == "float" else 64)
    ratio = Fraction(value if isinstance(value, numbers.Rational) else _checks.real("value", value))
    return c.cudnnFraction_t(_element("int64", ratio.numerator), _element("int64", ratio.denominator))


def encode(kind: str, values: Sequence[Any]) -> Any:
    if kind == "char":  # followed by a NUL that is not counted
        return (ctypes.c_char * len(values)).from_buffer(bytearray(values) + b"\0")
    array = buffer(kind, len(values))
    array[:] = [_element(kind, value) for value in values]
    return array


def decode(kind: str, array: Any, count: int) -> Any:
    values = array[:count]
    if kind == "char":
        return values.rstrip(b"\0").decode()
    if kind == "fraction":
        return tuple(Fraction(value.numerator, value.denominator or 1) for value in values)
    return tuple(map(_ENUMS[kind], values)) if kind in _ENUMS else tuple(values)
