"""`TensorSpec`, and arithmetic on layouts."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import BYTE, DType, as_dtype
from cudnn_py.errors import BadParamError

_INT64_MAX = 2**63 - 1


def _extents(name: str, values: Any, low: int) -> tuple[Any, ...]:
    """Integers are checked. Symbols pass untouched, since reading one's value would pin it."""
    if type(values) in (tuple, list):
        for value in values:
            if type(value) is not int or not low <= value <= _INT64_MAX:
                break
        else:
            return tuple(values)
    return tuple(
        value if _is_symbol(value) else _checks.integer(f"{name}[{i}]", value, low, _INT64_MAX)
        for i, value in enumerate(_checks.sequence(name, values))
    )


def _is_symbol(value: object) -> bool:
    concrete = isinstance(value, numbers.Number | np.ndarray | np.generic)
    return not concrete and hasattr(value, "__index__") and not hasattr(value, "shape")


def packed_strides(shape: Sequence[Any], order: Sequence[int] | None = None) -> tuple[Any, ...]:
    """Strides without gaps. `order` lists the axes from outermost to innermost."""
    strides: list[Any] = [1] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step = step * (max(shape[axis], 1) if isinstance(shape[axis], int) else shape[axis])
    return tuple(strides)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorSpec:
    """An array without its data. Strides are in elements, and default to row-major.

    Sizes may be symbolic, such as `torch.SymInt`. The shape `(None,)` stands for an opaque buffer whose
    size is only known once there is a plan.
    """

    shape: tuple[Any, ...]
    dtype: DType
    strides: tuple[Any, ...]

    def __init__(self, shape: Sequence[Any], dtype: object, strides: Sequence[Any] | None = None) -> None:
        if isinstance(shape, tuple) and len(shape) == 1 and shape[0] is None:
            strides = (1,)
        else:
            shape = _extents("shape", shape, 0)
            strides = packed_strides(shape) if strides is None else _extents("strides", strides, -_INT64_MAX)
            if len(strides) != len(shape):
                raise BadParamError(f"strides is {strides}, but shape {shape} has {len(shape)} axes")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "strides", strides)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return None if self.shape and self.shape[0] is None else math.prod(self.shape)

    @property
    def nbytes(self) -> Any:
        """The bytes that the elements take, without any gaps between them."""
        return None if self.size is None else self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"TensorSpec({self.shape}, {self.dtype.name!r}, strides={self.strides})"


def unchecked(shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...]) -> TensorSpec:
    """Make a spec from parts that are known to be valid, in a fraction of the constructor's time."""
    spec = object.__new__(TensorSpec)
    _set_shape(spec, shape)
    _set_dtype(spec, dtype)
    _set_strides(spec, strides)
    return spec


_set_shape, _set_dtype, _set_strides = (vars(TensorSpec)[name].__set__ for name in ("shape", "dtype", "strides"))


def packed(shape: Sequence[Any], dtype: object, order: Sequence[int] | None = None) -> TensorSpec:
    return TensorSpec(shape, dtype, packed_strides(shape, order))


def from_byte_strides(shape: Sequence[int], dtype: DType, strides: tuple[int, ...]) -> TensorSpec:
    if any(stride % dtype.itemsize for stride in strides):
        raise BadParamError(f"its strides of {strides} bytes are not whole {dtype} elements")
    return TensorSpec(shape, dtype, [stride // dtype.itemsize for stride in strides])


def image_order(rank: int, channels_last: bool) -> tuple[int, ...]:
    """The axes of (N, C, ...) from outermost to innermost."""
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


def byte_spec(size: int | None) -> TensorSpec:
    return TensorSpec((size,), BYTE)


def moving_axes(spec: TensorSpec) -> list[tuple[int, int]]:
    """The (stride, size) of each axis longer than 1. The stride of any other axis means nothing."""
    return [(stride, size) for size, stride in zip(spec.shape, spec.strides, strict=True) if size != 1]


def same_layout(a: TensorSpec, b: TensorSpec) -> bool:
    """Whether both put the same elements at the same places."""
    return a.shape == b.shape and a.dtype == b.dtype and (a.size == 0 or moving_axes(a) == moving_axes(b))


def byte_range(spec: TensorSpec) -> tuple[int, int]:
    """The bytes that the array touches, relative to its first element."""
    low = high = 0
    for size, stride in zip(spec.shape, spec.strides, strict=True):
        if size == 0:
            return 0, 0
        if stride < 0:
            low += stride * (size - 1)
        else:
            high += stride * (size - 1)
    return low * spec.dtype.itemsize, (high + 1) * spec.dtype.itemsize


def repeats_elements(spec: TensorSpec) -> bool:
    """Whether two indices may share an address, as they do under a stride of 0."""
    reach = 0
    for stride, size in sorted((abs(stride), size) for stride, size in moving_axes(spec)):
        if stride <= reach:
            return bool(spec.size)
        reach += stride * (size - 1)
    return False


def is_dense(spec: TensorSpec) -> bool:
    """Whether the elements fill one block of memory, in any order of axes."""
    return byte_range(spec) == (0, spec.nbytes) and not repeats_elements(spec)


def require_like(name: str, spec: TensorSpec, wanted: TensorSpec, whose: str = "") -> None:
    """Refuse a shape or dtype other than the wanted one. Strides are free."""
    source = f"{whose} is" if whose else "must be"
    if spec.shape != wanted.shape:
        raise BadParamError(f"{name} has shape {spec.shape}, but {source} {wanted.shape}")
    if spec.dtype != wanted.dtype:
        raise BadParamError(f"{name} is {spec.dtype}, but {source} {wanted.dtype}")
