"""The node for element-by-element functions."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT32, INT32, DType, compute_type
from cudnn_py.errors import BadParamError
from cudnn_py.graph.backend import enums
from cudnn_py.graph.core import GraphCore, GraphTensor, Strides, named_errors, result_spec, settings
from cudnn_py.graph.structure import Inner

# fmt: off
_Unary: TypeAlias = Literal[
    "abs", "ceil", "cos", "erf", "exp", "floor", "gen_index", "identity", "log", "logical_not", "neg", "reciprocal",
    "rsqrt", "sin", "sqrt", "tan",
    "elu_fwd", "gelu_approx_tanh_fwd", "gelu_fwd", "relu_fwd", "sigmoid_fwd", "softplus_fwd", "swish_fwd", "tanh_fwd",
]
_Binary: TypeAlias = Literal[
    "add", "add_square", "atan2", "div", "floor_mod", "max", "min", "mod", "mul", "pow", "sub",
    "cmp_eq", "cmp_ge", "cmp_gt", "cmp_le", "cmp_lt", "cmp_neq", "logical_and", "logical_or",
]
_Backward: TypeAlias = Literal[
    "elu_bwd", "gelu_approx_tanh_bwd", "gelu_bwd", "relu_bwd", "sigmoid_bwd", "softplus_bwd", "swish_bwd", "tanh_bwd",
]
# fmt: on
PointwiseMode: TypeAlias = Literal[_Unary, _Binary, _Backward, "binary_select"]

_BOOL = np.dtype(bool)
_KEEP_INTEGERS = ("abs", "add", "binary_select", "identity", "max", "min", "mul", "neg", "sub")

# Each activation's options, with their attributes and defaults.
_OPTIONS: dict[str, dict[str, tuple[str, float | None]]] = {
    "relu": {
        "lower": ("relu_lower_clip", None),
        "upper": ("relu_upper_clip", None),
        "slope": ("relu_lower_clip_slope", None),
    },
    "elu": {"alpha": ("elu_alpha", 1.0)},
    "softplus": {"beta": ("softplus_beta", 1.0)},
    "swish": {"beta": ("swish_beta", 1.0)},
}


def _ports(mode: str) -> tuple[tuple[str, ...], str]:
    """Name the attributes of the mode's operands, and that of its result."""
    if mode in get_args(_Backward):
        return ("dydesc", "xdesc"), "dxdesc"
    count = 3 if mode == "binary_select" else 2 if mode in get_args(_Binary) else 1
    return ("xdesc", "bdesc", "tdesc")[:count], "ydesc"


def _options(mode: str, given: dict[str, Any]) -> dict[str, Any]:
    family = mode.rpartition("_")[0]
    known = _OPTIONS.get(family, {})
    for name, value in given.items():
        if value is not None and name not in known:
            raise BadParamError(f"{name} is given, but mode {mode!r} takes {', '.join(known) or 'no such option'}")
    options: dict[str, Any] = {
        attribute: default if given[name] is None else _checks.real(name, given[name])
        for name, (attribute, default) in known.items()
    }
    return {**options, "nan_propagation": c.CUDNN_PROPAGATE_NAN} if family == "relu" else options


def _broadcast(tensors: Sequence[GraphTensor]) -> tuple[int, ...]:
    shapes = [tensor.shape for tensor in tensors]
    padded = [(1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes]
    if any(len({1, *sizes}) > 2 for sizes in zip(*padded, strict=True)):
        raise BadParamError(f"the operands have shapes {' and '.join(map(str, shapes))}, which do not broadcast")
    return tuple(map(max, zip(*padded, strict=True)))


class PointwiseNodes(GraphCore):
    @named_errors
    def pointwise(
        self,
        mode: PointwiseMode,
        *operands: GraphTensor | float,
        axis: int | None = None,
        lower: float | None = None,
        upper: float | None = None,
        slope: float | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        dtype: object = None,
        strides: Strides = None,
        compute_dtype: object = None,
    ) -> GraphTensor:
        """Apply a function to each element. `mode` is any `cudnnPointwiseMode_t`, by its name in lower case.

        Operands broadcast as in NumPy, and all but one may be numbers. The "_bwd" modes take (dy, x), where x is the
        forward input, and "binary_select" takes (if_true, if_false, mask). "gen_index" takes `axis`; relu takes
        `lower`, `upper` and `slope`; elu takes `alpha`; softplus and swish take `beta`.
        """
        member = enums.known_member("mode", mode, c.cudnnPointwiseMode_t)
        mode = cast(PointwiseMode, enums.word(member))
        reads, write = _ports(mode)
        if len(operands) != len(reads):
            raise TypeError(f"mode {mode!r} takes {_checks.count(len(reads), 'operand')}, but got {len(operands)}")
        tensors = [self._own(f"operand {i}", x) for i, x in enumerate(operands) if not isinstance(x, numbers.Real)]
        if not tensors:
            raise TypeError("every operand is a number, but one must be a tensor of this graph")
        if mode == "binary_select" and isinstance(operands[2], bool):
            cure = "`==` and `!=` add no node, so compare tensors with the modes 'cmp_eq' and 'cmp_neq'"
            warnings.warn(f"the mask is the constant {operands[2]}: {cure}", RuntimeWarning, stacklevel=3)
        shape = _broadcast(tensors)
        options = _options(mode, {"lower": lower, "upper": upper, "slope": slope, "alpha": alpha, "beta": beta})
        if mode == "gen_index":
            options["axis"] = _checks.integer("axis", axis, -len(shape), len(shape) - 1) % len(shape)
        elif axis is not None:
            raise BadParamError(f"axis is given, but only mode 'gen_index' takes it, and mode is {mode!r}")

        # Without a matmul, engines count in float32, which is exact that far.
        counts = mode == "gen_index" and max(shape) <= 2**24 and all(node.kind != "matmul" for node in self._nodes)
        if compute_dtype is None:
            compute_dtype = FLOAT32 if counts else _exact_type(mode, operands)
        compute = self._compute(compute_dtype, *tensors)
        if dtype is None:
            dtype = _BOOL if mode.startswith(("cmp_", "logical_")) else compute
        like = next((tensor for tensor in tensors if tensor.shape == shape), None)
        result = result_spec(shape, dtype, strides, like)
        number_type = compute if compute == INT32 else compute_type(compute)
        wrapped = [x if isinstance(x, GraphTensor) else self.scalar(x, number_type, len(shape)) for x in operands]
        options = {"mode": member, "math_prec": compute, **options}
        return self._add(
            "pointwise",
            "pointwise",
            dict(zip(reads, wrapped, strict=True)),
            {write: result},
            mode=mode,
            inner=Inner("operation_pointwise_pw_descriptor", "pointwise", settings("pointwise", **options)),
        )[0]


def _exact_type(mode: str, operands: Sequence[GraphTensor | float]) -> DType | None:
    """Choose the type for logic and for arithmetic on indices, which floats would round. Other nodes get None."""
    if mode.startswith("logical_"):
        return _BOOL
    whole = all(x.dtype == INT32 if isinstance(x, GraphTensor) else type(x) is int for x in operands[:2])
    return INT32 if mode == "gen_index" or (whole and (mode in _KEEP_INTEGERS or mode.startswith("cmp_"))) else None
