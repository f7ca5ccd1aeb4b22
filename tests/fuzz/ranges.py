"""Moving a case's data into a range of values, within the domain where float32 sums can be right."""

import math

import numpy as np

from tests.ops.cases import each, first

_SPECIAL = {"one_nan": math.nan, "one_inf": math.inf, "one_minus_inf": -math.inf}
NOT_FINITE = _SPECIAL | {f"{name}_dy": value for name, value in _SPECIAL.items()}
RANGES = ("ordinary", "huge", "tiny", "negative", "outliers", "zeros", "all_zero", "huge_dy", "tiny_dy", *NOT_FINITE)
_CTC = ("confident", "certain", "confident_against", "certain_against", "large")
_PADDED = {"lengths", "q_lengths", "kv_lengths", "q_offsets", "samples"}
# Powers of two. Cubes of the data fit float32, or float64. In float16, sums of products with ordinary data fit.
_EXPONENT = {"float16": 8, "bfloat16": 30, "float32": 30, "float64": 100}
_FLOAT16_BETWEEN_STEPS = 5
_SHARE_OF_OUTLIERS = 0.05
_MARGIN = 25  # the favoured class's probability rounds to 1 in float32
_GAP = 110  # the other classes' probabilities round to 0 in float32
_SPREAD = 25  # some of them do
_LOW = -100
_LOW_SCORE = -120


def for_problem(problem):
    """CTC and recurrent cases have NaN in their padding in every range."""
    is_padded = bool(_PADDED & problem.keys() and "page_table" not in problem)
    return [*RANGES, *["nan_padding"] * 2 * is_padded, *_CTC * 2 * ("samples" in problem)]


def _change(case, name, factor=1.0, shift=0.0):
    if name in case.arrays:
        array = case.arrays[name]
        case.arrays[name] = np.asarray(array.astype("float64") * factor + shift).astype(array.dtype)


def _scale(case, operation, exponent):
    mode, names = getattr(case.op, "mode", None), [case.lead]
    if mode == "exp":  # the exponentials must fit float32
        exponent = min(exponent, 4)
    elif mode == "prod":
        exponent /= max(case.arrays["x"].size // max(case.dy.size, 1), 1)
    elif operation == "Elementwise" and mode != "pow":
        names = ["a", "b"]
    elif operation.endswith("Attention"):  # a float32 lse must still tell the scores apart
        names = ["v"]
        _change(case, "q", 2.0 ** min(exponent, 2))
    elif operation == "BatchNorm":
        names = ["x", "running_mean"]
        if case.arrays.get("running_var", case.arrays["x"]).dtype != "float16":
            _change(case, "running_var", 4.0**exponent)
    elif operation in ("Convolution", "ConvolutionTranspose", "Linear", "Matmul"):
        names = [case.lead, "bias"]
    for name in names:
        _change(case, name, 2.0**exponent)


def _scale_a_few(case, operation, exponent):
    """A huge element must not spoil the results that do not depend on it, as it would in a running sum."""
    rng, before = np.random.default_rng(0), dict(case.arrays)
    _scale(case, operation, exponent)
    for name, array in case.arrays.items():
        case.arrays[name] = np.where(rng.random(array.shape) < _SHARE_OF_OUTLIERS, array, before[name])


def _lower(case, operation):
    if operation == "ScaledDotProductAttention":  # it is the scores that are low
        scale = case.op.scale or case.arrays["q"].shape[-1] ** -0.5
        root = math.sqrt(abs(_LOW_SCORE / scale))
        case.arrays["q"][..., 0], case.arrays["k"][..., 0] = math.copysign(root, scale), -root
    elif operation == "MultiHeadAttention":
        _change(case, "k", shift=-8)
    elif getattr(case.op, "mode", None) == "prod":
        case.arrays["x"] = np.asarray(-abs(case.arrays["x"]))
    else:
        _change(case, case.lead, shift=_LOW)


def _spoil_padding(case):
    given = case.arrays | case.values | {"dy": case.dy}
    for side, names in (("q", ("q", "residual", "dy")), ("kv", ("k", "v"))):
        for array in (given[name] for name in names if name in given):
            if f"{side}_offsets" in given:
                array[given[f"{side}_offsets"][-1] :] = np.nan
            axes = [case.op.axes.index(axis) for axis in ("batch", "time")] if hasattr(case.op, "axes") else (0, 2)
            for entry, length in enumerate(given.get(f"{side}_lengths", ())):
                np.moveaxis(array, axes, (0, 1))[entry, length:] = np.nan


def apply(case, operation, values):
    exponent = _EXPONENT[case.dtype]
    if case.dtype == "float16" and (values.endswith("_dy") or operation.endswith("Attention")):
        exponent = _FLOAT16_BETWEEN_STEPS
    exponent *= -1 if values.startswith("tiny") else 1
    if values in ("huge", "tiny"):
        _scale(case, operation, exponent)
    elif values in ("huge_dy", "tiny_dy"):
        case.dy = each(lambda dy: np.asarray(dy.astype("float64") * 2.0**exponent).astype(dy.dtype), case.dy)
    elif values == "outliers":
        _scale_a_few(case, operation, exponent)
    elif values in ("zeros", "all_zero"):
        kept = np.random.default_rng(0).random(case.arrays[case.lead].shape) < 0.5
        _change(case, case.lead, kept & (values == "zeros"))
    elif values == "large":
        _change(case, case.lead, _SPREAD)
    elif values in _CTC:
        favour = case.mistaken if values.endswith("_against") else case.confident
        favour(_GAP if values.startswith("certain") else _MARGIN)
    elif values in NOT_FINITE:  # the first element is padding only where all are
        (first(case.dy) if values.endswith("_dy") else case.arrays[case.lead]).flat[:1] = NOT_FINITE[values]
    elif values == "negative":
        _lower(case, operation)
    elif values == "nan_padding":
        if operation.endswith("Attention"):
            _spoil_padding(case)
    elif values != "ordinary":
        raise ValueError(f"values is {values!r}, which is no range")
