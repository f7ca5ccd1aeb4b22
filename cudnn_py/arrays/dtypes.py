"""Element types. Every type is held as a NumPy dtype, with ml_dtypes supplying bfloat16 and FP8."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.errors import BadParamError, NotSupportedError

DType: TypeAlias = "np.dtype[Any]"

FLOAT32, FLOAT64, INT32, INT64, BYTE = map(np.dtype, ("float32", "float64", "int32", "int64", "uint8"))
FLOATS = ("float64", "float32", "float16", "bfloat16")

_CUDNN_TYPES = {
    "float64": c.CUDNN_DATA_DOUBLE,
    "float32": c.CUDNN_DATA_FLOAT,
    "float16": c.CUDNN_DATA_HALF,
    "bfloat16": c.CUDNN_DATA_BFLOAT16,
    "float8_e4m3fn": c.CUDNN_DATA_FP8_E4M3,
    "float8_e5m2": c.CUDNN_DATA_FP8_E5M2,
    "int64": c.CUDNN_DATA_INT64,
    "int32": c.CUDNN_DATA_INT32,
    "int8": c.CUDNN_DATA_INT8,
    "uint8": c.CUDNN_DATA_UINT8,
    "bool": c.CUDNN_DATA_BOOLEAN,
}


def as_dtype(dtype: object) -> DType:
    """A NumPy, ml_dtypes or PyTorch dtype, or its name, as a NumPy dtype."""
    if isinstance(dtype, (np.dtype, str, type)) or type(dtype).__module__ == "torch":
        return _lookup(dtype)
    raise TypeError(f"dtype must be a dtype or its name, not {_checks.brief(dtype)}")


@functools.lru_cache(maxsize=256, typed=True)
def _lookup(dtype: Any) -> DType:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8_")):
        import ml_dtypes  # noqa: F401  (teaches NumPy these names)
    try:
        found: DType = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError, Warning):
        raise BadParamError(f"dtype is {_checks.brief(dtype)}, which names no type") from None
    if found.type.__module__ != "ml_dtypes" and (found.kind not in "biufc" or not found.isnative):
        raise BadParamError(f"dtype is {found}, but must be a number type in the machine's byte order")
    return found


def cudnn_type(dtype: DType) -> c.cudnnDataType_t:
    if dtype.name not in _CUDNN_TYPES:
        raise NotSupportedError(f"dtype is {dtype}, but cudnn_py takes only {', '.join(_CUDNN_TYPES)}")
    return _CUDNN_TYPES[dtype.name]


def require_float(name: str, dtype: DType) -> None:
    if dtype.name not in FLOATS:
        raise BadParamError(f"{name} is {dtype}, but must be one of {', '.join(FLOATS)}")


def compute_type(dtype: DType) -> DType:
    """The type in which cuDNN sums data of this type, and takes its parameters and scaling factors."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32
