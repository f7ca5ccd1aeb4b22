"""The tensor descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT64, DType, cudnn_type, require_float
from cudnn_py.arrays.spec import TensorSpec, byte_range, is_dense, repeats_elements
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner, require_open

MAX_ELEMENTS = _checks.INT_MAX
"""cuDNN's fixed-function calls index with 32 bits."""

_LEAST_AXES = 4


class TensorDescriptor(Owner):
    """The sizes, type and strides (in elements, row-major by default) of an array.

    Most cuDNN calls want four axes or more, so the C object has axes of size 1 added after a shorter shape.
    """

    _shown = ("shape", "dtype", "strides")
    spec: TensorSpec
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]

    def __init__(self, shape: Sequence[int], dtype: object, strides: Sequence[int] | None = None) -> None:
        with _checks.within("TensorDescriptor"):
            shape = _checks.integers("shape", shape, 1)
            if len(shape) > c.CUDNN_DIM_MAX:
                raise NotSupportedError(f"shape has {len(shape)} axes, but cuDNN takes up to {c.CUDNN_DIM_MAX}")
            spec = TensorSpec(shape, dtype, None if strides is None else _checks.integers("strides", strides, 1))
            span = max(spec.size, byte_range(spec)[1] // spec.dtype.itemsize)
            if span > MAX_ELEMENTS:
                raise NotSupportedError(
                    f"shape {shape} with strides {spec.strides} spans {span:,} elements, "
                    f"but cuDNN's limit is {MAX_ELEMENTS:,}"
                )
            padding = (1,) * (_LEAST_AXES - len(shape))
            sizes = shape + padding
            self._create("cudnnCreateTensorDescriptor", "cudnnDestroyTensorDescriptor")
            raw.cudnnSetTensorNdDescriptor(self, cudnn_type(spec.dtype), len(sizes), sizes, spec.strides + padding)
        self._set(spec=spec, shape=spec.shape, dtype=spec.dtype, strides=spec.strides)

    def transform(
        self,
        handle: Handle | Launcher,
        x: Any,
        y: Tensor,
        *,
        alpha: float = 1.0,
        beta: float = 0.0,
        stream: object = None,
    ) -> None:
        """Copy `x`, which this descriptor describes, as `y = alpha * x + beta * y`.

        The two may differ in their strides, or else in their types.
        """
        with launching(self, "transform", handle, stream) as launch:
            y_desc, y_data = unpair("y", y, TensorDescriptor)
            require_same_shape({"x": self, "y": y_desc}, same_dtype=False)
            alpha, beta = _checks.real("alpha", alpha), _checks.real("beta", beta)
            source, target = (self, y_desc) if self.dtype == y_desc.dtype else self._converting(y_desc, alpha, beta)
            # The kernel for a lone element takes its factors in the wider type.
            is_lone = y_desc.dtype == FLOAT64 and self.spec.size == 1
            wide = FLOAT64 if is_lone and has_fault("transform-factors") else self.dtype
            launch.call(
                "cudnnTransformTensor",
                factor(alpha, wide),
                source,
                launch.tensor("x", x, self.spec, alignment=1),
                factor(beta, wide),
                target,
                launch.tensor("y", y_data, written_spec("y", y_desc), write=True, alignment=1),
            )

    def _converting(self, y: TensorDescriptor, alpha: float, beta: float) -> tuple[TensorDescriptor, TensorDescriptor]:
        """Both sides of a conversion as single rows: cuDNN picks its kernel by the shape, and some are wrong."""
        types, size = f"x is {self.dtype} and y {y.dtype}", self.spec.size
        if {self.dtype.name, y.dtype.name} == {"float16", "bfloat16"}:
            raise NotSupportedError("cuDNN does not convert between float16 and bfloat16; go through float32")
        if alpha != 1 or beta or not is_dense(self.spec) or self.strides != y.strides:
            if y.dtype == FLOAT64 and not has_fault("transform-factors"):
                return self, y
            raise NotSupportedError(
                f"{types}, but cuDNN only converts reliably between equal, dense layouts with alpha=1 and beta=0; "
                "convert in a call of its own"
            )
        return TensorDescriptor((1, 1, 1, size), self.dtype), TensorDescriptor((1, 1, 1, size), y.dtype)


Tensor: TypeAlias = tuple[TensorDescriptor, Any]
"""A descriptor with the buffer that it describes."""

_Descriptor = TypeVar("_Descriptor", bound=Owner)


def unpair(name: str, pair: object, kind: type[_Descriptor]) -> tuple[_Descriptor, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name} must be a pair of a {kind.__name__} and a buffer")
    return require_open(f"{name}'s descriptor", pair[0], kind), pair[1]


def written_spec(name: str, descriptor: TensorDescriptor) -> TensorSpec:
    """The spec of an argument that cuDNN writes. Raises if its elements overlap."""
    if repeats_elements(descriptor.spec):
        raise BadParamError(f"{name} would be written, but its strides {descriptor.strides} repeat elements")
    return descriptor.spec


def require_same_shape(descriptors: dict[str, TensorDescriptor], same_dtype: bool = True) -> None:
    """Require floats of one shape."""
    first_name, first = next(iter(descriptors.items()))
    for name, descriptor in descriptors.items():
        require_float(name, descriptor.dtype)
        if descriptor.shape != first.shape:
            raise BadParamError(f"{name} has shape {descriptor.shape}, but {first_name} has {first.shape}")
        if same_dtype and descriptor.dtype != first.dtype:
            raise BadParamError(f"{name} is {descriptor.dtype}, but {first_name} is {first.dtype}")


def require_broadcast(name: str, part: TensorDescriptor, whose: str, whole: TensorDescriptor, dtype: DType) -> None:
    """Require that both have the type, and that each size of `part` is 1 or that of `whole`."""
    for label, descriptor in ((whose, whole), (name, part)):
        if descriptor.dtype != dtype:
            raise BadParamError(f"{label} is {descriptor.dtype}, but this descriptor is for {dtype}")
    sizes = zip(part.shape, whole.shape, strict=False)
    if len(part.shape) != len(whole.shape) or any(size not in (1, full) for size, full in sizes):
        raise BadParamError(f"{name} has shape {part.shape}, but each size must be 1 or that of {whose} {whole.shape}")


def elementwise(launch: Launcher, written: str, **pairs: Tensor) -> dict[str, tuple[TensorDescriptor, object]]:
    """The (descriptor, pointer) arguments of a call whose tensors all have one shape, type and layout."""
    parts = {name: unpair(name, pair, TensorDescriptor) for name, pair in pairs.items()}
    require_same_shape({name: descriptor for name, (descriptor, _) in parts.items()})
    spec = written_spec(written, parts[written][0])
    arguments = {}
    for name, (descriptor, data) in parts.items():
        if descriptor.strides != spec.strides:
            raise NotSupportedError(f"{name} has strides {descriptor.strides}, but {written} has {spec.strides}")
        arguments[name] = descriptor, launch.tensor(name, data, spec, write=name == written)
    return arguments
