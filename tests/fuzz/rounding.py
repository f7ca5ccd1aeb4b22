"""How far rounding alone can move a result: the reference on perturbed inputs, and the size of terms that cancel."""

import contextlib
import copy
import dataclasses
from unittest import mock

import numpy as np

import cudnn_py as dnn
from cudnn_py.reference import _activation, _attention, _scaled_dot_product
from tests.fuzz.cancellation import rms, underflow
from tests.fuzz.expecting import expected
from tests.ops.cases import each, first
from tests.ops.discovery import declaration_of

# Two roundings of a half type. Sixteen of the others, in which sums are taken and fast instructions are inexact.
_STEP = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-20, "float64": 2.0**-49}

# These only compare or select their inputs, so their ties and jumps are exact.
_SELECTING = ("min", "max", "abs_max", "floor", "ceil")


def precision(case):
    """The type whose rounding the case is allowed. TF32 has float16's digits."""
    return "float16" if case.dtype == "float32" and case.op.allow_tf32 else getattr(case, "precision", case.dtype)


def _steps(case):
    """The relative error of a value that is stored, and of one that stays in the arithmetic's own type."""
    return _STEP[precision(case)], _STEP["float64" if case.dtype == "float64" else "float32"]


@contextlib.contextmanager
def _rounding_inside(case, noise):
    """Perturb the values that any implementation rounds before it subtracts them."""
    stored, exact = _steps(case)[0], _activation._value_and_slope
    least = underflow(case)
    # With few keys in sight, each `dy @ v.T` may cancel by chance, while the terms that were rounded do not.
    is_dot_product = isinstance(case.op, dnn.ScaledDotProductAttention)
    products = rms(case.dy) * rms(case.arrays["v"]) * case.dy.shape[-1] ** 0.5 if is_dot_product else 0

    def value_and_slope(x, mode, coefficient):
        value, slope = exact(x, mode, coefficient)
        if mode in (None, "relu", "leaky_relu"):
            return value, slope
        size = {"elu": x < 0, "softplus": 1, "gelu": x, "gelu_tanh": x}.get(mode, 0)
        return value + stored * size * noise(x), slope + stored * noise(x)

    def softmax_backward(gradient, shares):
        mean = (gradient * shares).sum(-1, keepdims=True)
        mean = mean + stored * (abs(mean) + max(rms(gradient), products)) * noise(mean)
        result = shares * (gradient - mean)
        return result + (stored * result + least * (shares > 0)) * noise(result)

    with (
        mock.patch.object(_activation, "_value_and_slope", value_and_slope),
        mock.patch.object(_attention, "softmax_backward", softmax_backward),
        mock.patch.object(_scaled_dot_product, "softmax_backward", softmax_backward),
    ):
        yield


def perturbed(case, trial):
    """The reference's results when each input is off by its rounding, in a random direction."""
    rng, (stored, inner) = np.random.default_rng(trial), _steps(case)
    steps = dict.fromkeys(declaration_of(case.op).fuzzing.read_once, inner)
    if getattr(case.op, "mode", None) in _SELECTING:
        steps = dict.fromkeys(case.arrays, 0)
    if getattr(case.op, "softcap", None):  # its tanh has a half type's accuracy
        steps = {}

    def noise(array):
        return rng.uniform(-1.5, 1.5, np.shape(array))

    def moved(array, step=stored):
        return array if array.dtype.kind in "ib" else np.asarray(array.astype("float64") * (1 + step * noise(array)))

    twin = copy.copy(case)
    twin.arrays = {name: moved(array, steps.get(name, stored)) for name, array in case.arrays.items()}
    twin.dy = each(moved, case.dy)
    if hasattr(case, "weights"):
        twin.weights = {name: moved(array) for name, array in case.weights.items()}
    if hasattr(case.op, "eps") and case.op.eps is None:  # the default follows the type, which is now float64
        twin.op = dataclasses.replace(
            case.op, eps=float(np.finfo(case.dtype.replace("bf", "f").replace("16", "32")).eps)
        )
    with _rounding_inside(case, noise):
        return expected(twin)


def cancelling(case, results):
    """The absolute error of each element, for results whose terms cancel whatever the inputs are."""
    terms = declaration_of(case.op).fuzzing.cancelling
    with np.errstate(all="ignore"):
        return terms(case, results, first(case.dy).astype("float64"), *_steps(case))
