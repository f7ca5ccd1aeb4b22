"""The filter descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import DType, cudnn_type, require_float
from cudnn_py.arrays.spec import TensorSpec, image_order, packed
from cudnn_py.descriptors.tensor import MAX_ELEMENTS
from cudnn_py.errors import NotSupportedError
from cudnn_py.runtime.owner import Owner

FilterLayout = Literal["channels_first", "channels_last"]

_FORMATS: dict[FilterLayout, int] = {"channels_first": c.CUDNN_TENSOR_NCHW, "channels_last": c.CUDNN_TENSOR_NHWC}


def laid_out(shape: Sequence[int], dtype: object, layout: FilterLayout) -> TensorSpec:
    return packed(shape, dtype, image_order(len(shape), layout == "channels_last"))


class FilterDescriptor(Owner):
    """A dense convolution weight. Its shape is (K, C / groups, ...) with 1 to 3 more axes, in either layout.

    cuDNN has no 1-D convolution, so the C object has an axis of size 1 added after a shape of three.
    """

    _shown = ("shape", "dtype", "layout")
    spec: TensorSpec
    shape: tuple[int, ...]
    dtype: DType
    layout: FilterLayout

    def __init__(self, shape: Sequence[int], dtype: object, *, layout: FilterLayout = "channels_first") -> None:
        with _checks.within("FilterDescriptor"):
            shape, layout = _checks.integers("shape", shape, 1), _checks.choice("layout", layout, _FORMATS)
            if not 3 <= len(shape) <= 5:
                raise NotSupportedError(f"shape is {shape}, but cuDNN takes (K, C / groups) and then 1 to 3 more axes")
            spec = laid_out(shape, dtype, layout)
            require_float("dtype", spec.dtype)
            if spec.size > MAX_ELEMENTS:
                raise NotSupportedError(
                    f"shape {shape} has {spec.size:,} elements, but cuDNN's limit is {MAX_ELEMENTS:,}"
                )
            sizes = shape + (1,) * (4 - len(shape))
            self._create("cudnnCreateFilterDescriptor", "cudnnDestroyFilterDescriptor")
            raw.cudnnSetFilterNdDescriptor(self, cudnn_type(spec.dtype), _FORMATS[layout], len(sizes), sizes)
        self._set(spec=spec, shape=shape, dtype=spec.dtype, layout=layout)


Filter: TypeAlias = tuple[FilterDescriptor, Any]
"""A descriptor with the buffer that it describes."""
