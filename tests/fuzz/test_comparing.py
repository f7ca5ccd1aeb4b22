"""The comparison passes what rounding explains, and nothing else."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.errors import from_status
from tests.fuzz.building import build
from tests.fuzz.comparing import Judge
from tests.fuzz.ranges import NOT_FINITE
from tests.fuzz.running import is_bare
from tests.helpers import FLOATS, TOLERANCE


def judge_of(operation, dtype, values="ordinary", **problem):
    return Judge(build({"operation": operation, "dtype": dtype, "problem": problem, "values": values}))


def rounded(values, dtype):
    with np.errstate(over="ignore"):
        return values.astype(as_dtype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("values", ["ordinary", "huge", "tiny_dy"])
@pytest.mark.parametrize("operation", ["Linear", "LayerNorm", "Convolution", "ScaledDotProductAttention"])
def test_rounding_passes_and_four_tolerances_do_not(operation, values, dtype):
    judge = judge_of(operation, dtype, values)
    for name in ("y", f"grads.{judge.case.lead}"):
        assert judge.why_wrong(name, rounded(judge.expected[name], dtype)) is None
        assert "relative error" in judge.why_wrong(
            name, rounded(judge.expected[name] * (1 + 4 * TOLERANCE[dtype]), dtype)
        )


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_one_element_that_is_not_finite_is_named(wrong):
    judge = judge_of("Softmax", "float32")
    y = rounded(judge.expected["y"], "float32")
    y[1, 2, 3, 4] = wrong
    assert f"1 of 840 elements: [1, 2, 3, 4] {wrong} for" in judge.why_wrong("y", y)


def test_a_number_in_place_of_nan_is_wrong():
    judge = judge_of("Elementwise", "float32", "negative", mode="sqrt")
    y = rounded(judge.expected["y"], "float32")
    assert judge.why_wrong("y", y) is None and judge.why_wrong("y", np.zeros_like(y))


def test_a_result_may_overflow_its_type_but_not_change_sign():
    judge = judge_of("Elementwise", "float16", "huge", mode="mul")
    y = rounded(judge.expected["y"], "float16")
    assert np.isinf(y).any() and judge.why_wrong("y", y) is None
    assert judge.why_wrong("y", np.where(np.isinf(y), -y, y))


def test_tiny_results_are_still_compared():
    judge = judge_of("Elementwise", "float32", "tiny", mode="mul")
    assert judge.why_wrong("y", np.zeros(judge.expected["y"].shape, "float32"))


def test_a_result_that_cancels_may_keep_the_rounding_of_its_terms():
    judge = judge_of("ScaledDotProductAttention", "float16", keys=1)
    zeros = judge.expected["grads.q"]
    assert not zeros.any() and judge.why_wrong("grads.q", rounded(zeros + 2e-4, "float16")) is None
    assert "absolute error" in judge.why_wrong("grads.q", rounded(zeros + 0.05, "float16"))


def test_a_status_is_bare_even_among_refusals():
    status = from_status(3000, "cudnnSoftmaxForward")
    assert is_bare(status) and is_bare(dnn.NotSupportedError(f"no route fits\n  rows: {status}"))
    assert not is_bare(dnn.NotSupportedError("cuDNN has no float64 engine for gelu; use float32"))


@pytest.mark.parametrize("wrong", [0, -np.inf])
def test_a_nan_among_the_inputs_must_not_be_lost(wrong):
    judge = Judge(build({"operation": "Softmax", "dtype": "float32", "problem": {}, "values": "one_nan"}), np.nan)
    y = rounded(judge.expected["y"], "float32")
    assert judge.why_wrong("y", y) is None
    assert f"[0, 0, 0, 0] {wrong} for nan" in judge.why_wrong("y", np.where(np.isnan(y), np.float32(wrong), y))


@pytest.mark.parametrize("values", NOT_FINITE)
@pytest.mark.parametrize(("operation", "spreads"), [("Convolution", True), ("Linear", False)])
def test_an_input_that_is_not_finite_never_gives_a_wrong_number(operation, spreads, values):
    judge = Judge(
        build({"operation": operation, "dtype": "float32", "problem": {}, "values": values}), NOT_FINITE[values]
    )
    name = "grads.x" if "inf_dy" in values else "y"
    right = rounded(judge.expected[name], "float32")
    spread, wrong = right.copy(), np.where(np.isfinite(right), 2 * right, right)
    spread.flat[-1] = np.nan
    assert judge.why_wrong(name, right) is None and (judge.why_wrong(name, spread) is None) == spreads
    assert "relative error" in judge.why_wrong(name, wrong)
    if values != "one_nan_dy":
        assert "NaN or inf differs" in judge.why_wrong(name, np.where(np.isfinite(right), right, 0))


def test_an_infinity_may_have_the_other_sign_only_where_rounding_decides_it():
    sizes = {"q_size": 17, "k_size": 1, "v_size": 1, "qk_proj": 72, "v_proj": 72, "out_proj": 2}
    problem = {"batch": 1, "steps": 5, "keys": 133, "heads": 3, "kv_lengths": [119], **sizes}
    literal = {"operation": "MultiHeadAttention", "dtype": "bfloat16", "problem": problem, "values": "one_inf_dy"}
    judge = Judge(build(literal), np.inf)
    right = rounded(judge.expected["grads.weights"], "bfloat16")
    near_zero = right.copy()
    near_zero[4312] *= -1
    assert np.isinf(right[4312]) and judge.why_wrong("grads.weights", near_zero) is None
    assert "NaN or inf differs" in judge.why_wrong("grads.weights", np.where(np.isinf(right), -right, right))
