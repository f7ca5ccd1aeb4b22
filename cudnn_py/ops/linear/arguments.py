"""What `Linear` and `Matmul` take and return."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypedDict

from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.ops.base.aliases import A, Array


class LinearInputs(NamedTuple):
    x: Any
    weight: Any
    bias: Any = None
    x_descale: Any = None
    weight_descale: Any = None
    out_scale: Any = None


class LinearScales(TypedDict, total=False):
    """The inputs of `Linear` that go with FP8."""

    x_descale: Array | TensorSpec | None
    weight_descale: Array | TensorSpec | None
    out_scale: Array | TensorSpec | None


class LinearGrads(NamedTuple, Generic[A]):
    """The gradients of `Linear`."""

    x: A | Any
    weight: A | Any
    bias: A | Any


class MatmulInputs(NamedTuple):
    a: Any
    b: Any
    bias: Any = None
    a_descale: Any = None
    b_descale: Any = None
    out_scale: Any = None


class MatmulScales(TypedDict, total=False):
    """The inputs of `Matmul` that go with FP8."""

    a_descale: Array | TensorSpec | None
    b_descale: Array | TensorSpec | None
    out_scale: Array | TensorSpec | None


class MatmulGrads(NamedTuple, Generic[A]):
    """The gradients of `Matmul`."""

    a: A | Any
    b: A | Any
    bias: A | Any


class ProductSaved(NamedTuple, Generic[A]):
    """The product plus the bias, from `Linear` or `Matmul`. It is None without an activation, and for a ReLU."""

    pre_activation: A | Any
