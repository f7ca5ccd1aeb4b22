"""Arguments that nobody should pass."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
from hypothesis import strategies as st

import cudnn_py as dnn
from tests.stress.calls import Input

INTEGERS = [-1, 0, 1, 3, 2**31 - 1, 2**31, 2**32 + 2, -(2**31) - 1, 2**63 - 1, 2**63, 2**64 + 2, 10**5000, -(10**5000)]
NUMBERS = [*INTEGERS, math.nan, math.inf, -math.inf, -0.5, 2.5, 1e300, 1e-300, 1j, True, np.uint64(2**64 - 1)]
NUMBERS += [np.float16("nan"), Fraction(10**5000, 3), Fraction(1, 10**5000), Decimal("NaN")]
SHAPES = [(), (0,), (None,), (2**62,) * 4, (2**31 - 1,) * 3, (0, 0, 0, 0), (1,) * 70]
OTHERS = [None, "", "x\0\ud800", b"\1", object(), object, {}, {1: 2}, {1}, [], [[]], ..., slice(1), range(10**30)]
OTHERS += [range(2**40), [2] * 1000, np.array(2), np.array([[1.5, 2.0]]), np.array(["w"]), np.array([None])]
OTHERS += [np.broadcast_to(np.int64(1), (2**40,)), np.dtype("O"), "complex64", "(9999999999,)f4", [[[[2]]]]]
SPECS = [dnn.TensorSpec(shape, "float32") for shape in SHAPES]
ODD = [*NUMBERS, *OTHERS, *SPECS]

_DTYPES = ["float16", "float64", "float8_e5m2", "int32", "int64", "uint8", "bool", "complex64"]


def neighbours(value):
    """Values of the right form, with one wrong part."""
    if isinstance(value, Input):
        return [Input(spec) for spec in neighbours(value.spec)]
    if isinstance(value, dnn.TensorSpec):
        shape = value.shape
        found = [dnn.TensorSpec(shape, dtype) for dtype in _DTYPES]
        for size in (0, 1, 2**31 - 1, 2**62):
            found += [dnn.TensorSpec((*shape[:i], size, *shape[i + 1 :]), value.dtype) for i in range(len(shape))]
            found += [dnn.TensorSpec(shape, value.dtype, (sign * size,) * len(shape)) for sign in (1, -1)]
        return [*found, *(dnn.TensorSpec(other, value.dtype) for other in (shape[1:], shape[:1], (*shape, 1)))]
    if isinstance(value, tuple | list) and value:
        return [part for odd in (*NUMBERS, None) for part in ((odd, *value[1:]), (*value[:-1], odd))]
    return [(odd,) * count for odd in (-1, 2**31 - 1, 2**32 + 2, 10**5000, math.nan, None) for count in (1, 2, 4)]


_numbers = st.one_of(
    st.integers(-3, 9), st.integers(), st.floats(), st.sampled_from(range(len(NUMBERS))).map(NUMBERS.__getitem__)
)
_sizes = st.one_of(st.integers(0, 6), st.sampled_from([2**16, 2**31 - 1, 2**31, 2**63 - 1]))
_specs = st.builds(dnn.TensorSpec, st.lists(_sizes, max_size=6), st.sampled_from(["float32", *_DTYPES]))
ANYTHING = st.one_of(
    _numbers,
    _specs,
    st.text(max_size=3),
    st.lists(st.one_of(_numbers, st.none(), st.lists(_numbers, max_size=3)), max_size=5),
)
