"""Moving a case's data into a range of values, within the domain where float32 sums can be right.

- `huge` and `tiny` multiply the data by a power of two, or with `_dy` the gradient. `huge` is at most 4 for attention's
  queries and 16 for `exp`, and a product is scaled as a whole. `outliers` makes a random few elements huge.
- `zeros` makes a random half of the first input 0, and `all_zero` all of it.
- `one_nan`, `one_inf` and `one_minus_inf` put that value in the first element of the first input, or of `dy`.
- `negative` subtracts 100 from the data. In scaled dot-product attention it puts all scores near -120, in multi-head
  attention it subtracts 8 from `k`, and a product's factors only change sign.
- `nan_padding` fills the padding of attention's inputs and `dy`. That of CTC and `RNN` holds NaN in every range.
- For CTC, `confident` adds 25 to the scores along one alignment, and `certain` 110, so that the other classes underflow
  in float32. With `_against`, they favour a random class in each frame. `large` multiplies the scores by 25.
"""

import math

import numpy as np

from tests.ops.cases import each, first

_SPECIAL = {"one_nan": math.nan, "one_inf": math.inf, "one_minus_inf": -math.inf}
NOT_FINITE = _SPECIAL | {f"{name}_dy": value for name, value in _SPECIAL.items()}
RANGES = ("ordinary", "huge", "tiny", "negative", "outliers", "zeros", "all_zero", "huge_dy", "tiny_dy", *NOT_FINITE)
PADDED = ["nan_padding"] * 2
"""For a problem with padding. The range changes nothing for an operation whose cases always have NaN there."""
# Powers of two. Cubes of the data fit float32, or float64. In float16, sums of products with ordinary data fit.
_EXPONENT = {"float16": 8, "bfloat16": 30, "float32": 30, "float64": 100}
FLOAT16_BETWEEN_STEPS = 5
_SHARE_OF_OUTLIERS = 0.05
_LOW = -100


def change(case, name, factor=1.0, shift=0.0):
    """Multiply and shift an input, if the case has it."""
    if name in case.arrays:
        array = case.arrays[name]
        case.arrays[name] = np.asarray(array.astype("float64") * factor + shift).astype(array.dtype)


def scale_inputs(case, exponent, *names):
    for name in names:
        change(case, name, 2.0**exponent)


def scale_first_input(case, exponent):
    scale_inputs(case, exponent, case.lead)


def scale_with_bias(case, exponent):
    scale_inputs(case, exponent, case.lead, "bias")


def lower_first_input(case):
    change(case, case.lead, shift=_LOW)


def _scale_a_few(case, fuzzing, exponent):
    """A huge element must not spoil the results that do not depend on it, as it would in a running sum."""
    rng, before = np.random.default_rng(0), dict(case.arrays)
    fuzzing.scale(case, exponent)
    for name, array in case.arrays.items():
        case.arrays[name] = np.where(rng.random(array.shape) < _SHARE_OF_OUTLIERS, array, before[name])


def apply(case, fuzzing, values):
    exponent = _EXPONENT[case.dtype]
    if case.dtype == "float16" and values.endswith("_dy"):
        exponent = FLOAT16_BETWEEN_STEPS
    exponent *= -1 if values.startswith("tiny") else 1
    if values in fuzzing.own_ranges:
        fuzzing.own_ranges[values](case)
    elif values in ("huge", "tiny"):
        fuzzing.scale(case, exponent)
    elif values in ("huge_dy", "tiny_dy"):
        case.dy = each(lambda dy: np.asarray(dy.astype("float64") * 2.0**exponent).astype(dy.dtype), case.dy)
    elif values == "outliers":
        _scale_a_few(case, fuzzing, exponent)
    elif values in ("zeros", "all_zero"):
        kept = np.random.default_rng(0).random(case.arrays[case.lead].shape) < 0.5
        change(case, case.lead, kept & (values == "zeros"))
    elif values in NOT_FINITE:  # the first element is padding only where all are
        (first(case.dy) if values.endswith("_dy") else case.arrays[case.lead]).flat[:1] = NOT_FINITE[values]
    elif values == "negative":
        lower_first_input(case)
    elif values not in ("ordinary", *PADDED):
        raise ValueError(f"values is {values!r}, which is no range")
