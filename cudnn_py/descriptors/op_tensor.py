"""The descriptor of cuDNN's fixed-function arithmetic."""

from __future__ import annotations

from typing import Literal

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, DType, as_dtype, cudnn_type
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.descriptors.tensor import (
    Tensor,
    TensorDescriptor,
    require_broadcast,
    require_same_shape,
    unpair,
    written_spec,
)
from cudnn_py.errors import NotSupportedError
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner

OpTensorMode = Literal["add", "mul", "min", "max", "sqrt"]

_MODES: dict[OpTensorMode, int] = {
    "add": c.CUDNN_OP_TENSOR_ADD,
    "mul": c.CUDNN_OP_TENSOR_MUL,
    "min": c.CUDNN_OP_TENSOR_MIN,
    "max": c.CUDNN_OP_TENSOR_MAX,
    "sqrt": c.CUDNN_OP_TENSOR_SQRT,
}
_MOST_AXES = 5


def computing_type(dtype: object) -> DType:
    if (found := as_dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise NotSupportedError(f"dtype is {found}, but must be float32 or float64")
    return found


class OpTensorDescriptor(Owner):
    """Arithmetic on the elements of float32 or float64 tensors.

    "min" and "max" pass NaN on, unless `propagate_nan` is False.
    """

    _shown = ("mode", "dtype")
    mode: OpTensorMode
    dtype: DType

    def __init__(self, mode: OpTensorMode, dtype: object = "float32", *, propagate_nan: bool = True) -> None:
        with _checks.within("OpTensorDescriptor"):
            mode, dtype = _checks.choice("mode", mode, _MODES), computing_type(dtype)
            nan = c.CUDNN_PROPAGATE_NAN if _checks.flag("propagate_nan", propagate_nan) else c.CUDNN_NOT_PROPAGATE_NAN
            self._create("cudnnCreateOpTensorDescriptor", "cudnnDestroyOpTensorDescriptor")
            raw.cudnnSetOpTensorDescriptor(self, _MODES[mode], cudnn_type(dtype), nan)
        self._set(mode=mode, dtype=dtype)

    def forward(
        self,
        handle: Handle | Launcher,
        a: Tensor,
        b: Tensor | None,
        y: Tensor,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        stream: object = None,
    ) -> None:
        """`y = mode(alpha * a, beta * b)`. `b` broadcasts, and is None for "sqrt". `y` may be `a` itself."""
        with launching(self, "forward", handle, stream) as launch:
            if (b is None) != (self.mode == "sqrt"):
                raise TypeError(f"b is {'missing' if b is None else 'given'}, but mode is {self.mode!r}")
            (a_desc, a_data), (y_desc, y_data) = unpair("a", a, TensorDescriptor), unpair("y", y, TensorDescriptor)
            require_same_shape({"a": a_desc, "y": y_desc})
            if len(a_desc.shape) > _MOST_AXES:
                raise NotSupportedError(f"a has {len(a_desc.shape)} axes, but cuDNN takes up to {_MOST_AXES} here")
            first = second = a_desc, launch.tensor("a", a_data, a_desc.spec)
            b_desc, b_data = (a_desc, None) if b is None else unpair("b", b, TensorDescriptor)
            require_broadcast("b", b_desc, "a", a_desc, self.dtype)
            if b is not None:
                second = b_desc, launch.tensor("b", b_data, b_desc.spec)
            launch.call(
                "cudnnOpTensor",
                self,
                factor(_checks.real("alpha", alpha), self.dtype),
                *first,
                factor(_checks.real("beta", beta), self.dtype),
                *second,
                factor(0, self.dtype),
                y_desc,
                launch.tensor("y", y_data, written_spec("y", y_desc), write=True),
                in_place=("y", "a"),
            )
