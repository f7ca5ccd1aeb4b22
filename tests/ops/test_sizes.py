"""Sizes past the GPU's memory or an operation's limits, and huge ones that fit."""

import json
import pickle
import sys

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.common import pointwise_tiles
from tests.graph.described import H200
from tests.helpers import assert_close, host, normal, put, run_python
from tests.ops.discovery import DECLARATIONS
from tests.ops.elementwise.cases import ElementwiseCase
from tests.ops.limits import sample


@pytest.mark.full_library
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's data")
def test_every_operation_answers_within_a_second_and_a_gigabyte(described):
    answers = json.loads(run_python("-m", "tests.ops.oversized", OPENBLAS_NUM_THREADS="1"))
    assert {row["name"] for row in answers if row["message"]} == {*DECLARATIONS, "Graph"}
    for row in answers:
        if row["expected"] is None:
            assert row["message"] is None and row["answer"] in (True, None), row
        else:
            assert row["expected"] in str(row["message"]) and row["answer"] is False and row["seconds"] < 1, row


def spec(*shape, strides=None):
    return dnn.TensorSpec(shape, "float64", strides)


def test_inputs_may_be_one_array_and_count_by_what_they_span():
    gpu, op = dnn.DeviceDescription.load(H200), dnn.Elementwise()
    assert op.plan(spec(9 * 10**9), spec(9 * 10**9), device=gpu).workspace_size < 2**30  # of 150 GB, each takes 72
    with pytest.raises(dnn.OutOfMemoryError, match="input spans 160,000,000,008 bytes and the results take 24,"):
        op.plan(spec(3, strides=(-(10**10),)), spec(3), device=gpu)


def test_the_refusal_is_both_errors_and_pickles():
    with pytest.raises(dnn.NotSupportedError, match=r"Softmax: .* split the work") as caught:
        dnn.Softmax().plan(spec(2**40, 8), device=dnn.DeviceDescription.load(H200))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, dnn.OutOfMemoryError) and isinstance(copy, MemoryError) and str(copy) == str(caught.value)


@pytest.mark.gpu
def test_a_real_gpu_refuses():
    a, b = (dnn.asarray(np.ones(shape, "float32")) for shape in ((200_000, 1), 200_000))
    op = dnn.Elementwise(mode="sub")
    assert op.is_supported(a, b) is False and dnn.Softmax().is_supported(spec(2**40, 8)) is False
    with pytest.raises(dnn.OutOfMemoryError, match="the results take 160,000,000,000"):
        op.plan(a, b)
    with pytest.raises(dnn.OutOfMemoryError, match="no room for 160,000,000,000"):
        op(a, b)
    graph = dnn.Graph()
    graph.output("y", graph.pointwise("relu_fwd", graph.input("x", dnn.TensorSpec((2**10,) * 4, "float32"))))
    assert graph.is_supported() is False
    with pytest.raises(dnn.OutOfMemoryError, match="the GPU's memory is"):
        graph.build()


@pytest.mark.gpu
def test_a_framework_still_raises_its_own_error(torch):
    one = torch.ones(1, 1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        dnn.Softmax()(one.expand(2**40, 8))
    with pytest.raises(torch.OutOfMemoryError):  # for the workspace
        dnn.Reduce()(one.expand(2**40, 8))


@pytest.fixture
def fresh_plans():
    plan_cache.clear()
    yield
    plan_cache.clear()


@pytest.mark.gpu
def test_a_call_runs_if_its_allocator_has_more_memory_than_the_gpu(monkeypatch, fresh_plans):
    """As with managed memory."""
    monkeypatch.setattr("cudnn_py.ops.base.plans.total_memory", lambda device: 1000)
    case = ElementwiseCase("mul", (60, 35), (35,))
    a, b = (put(array) for array in case.arrays.values())
    assert case.op.is_supported(a, b) is False
    y, saved = case.op.forward(a, b)
    assert_close(host(y), case.expected_output(), "float32")
    case.check_grads(case.op.backward(put(case.dy), a, b, saved=saved))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(("a", "b"), [((7, 1), (70_001,)), ((7, 140_000), (7, 1))], ids=str)
def test_many_long_rows_go_together(monkeypatch, fresh_plans, a, b, dtype):
    monkeypatch.setattr(pointwise_tiles, "_MANY_ROWS", 2)
    monkeypatch.setattr(pointwise_tiles, "TILE", 2**17)
    ElementwiseCase("sub", a, b, dtype).check(backward=False)


@pytest.mark.gpu
def test_a_column_minus_a_row_in_2_31_elements():
    rng = np.random.default_rng(0)
    a, b = normal(rng, (32_771, 1), "float16"), normal(rng, (70_001,), "float16")
    positions, y = sample(dnn.Elementwise(mode="sub")(dnn.asarray(a), dnn.asarray(b)))
    assert_close(y, a[positions].astype("float64") - b, "float16")
