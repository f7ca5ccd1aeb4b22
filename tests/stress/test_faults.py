"""Running out of memory, and a context that someone else broke. `tests/graph/test_store.py` kills a cache's writer."""

import itertools
import json

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays import memory
from cudnn_py.runtime import cuda
from tests.helpers import captured, run_python
from tests.ops.cases import BatchNormCase

IMPOSSIBLE = 2**42


def test_only_a_kernels_fault_counts_as_a_broken_context():
    assert not any(cuda.broken_context("f", status) for status in (0, 2, 201, 600, 701, 900, 906))
    error = cuda.broken_context("cudnnCreate", 700, 4000)
    assert (type(error), error.function, error.status) == (dnn.ExecutionFailedError, "cudnnCreate", 4000)
    assert all(part in str(error) for part in ("an earlier kernel", "must be restarted", "CUDA_LAUNCH_BLOCKING=1"))


@pytest.mark.gpu
@pytest.mark.parametrize("is_repeated", [False, True], ids=["first call", "shortcut"])
def test_running_out_of_memory_at_any_allocation_changes_nothing(is_repeated, monkeypatch):
    case, allocate = BatchNormCase(momentum=0.25 if is_repeated else 0.375), memory._allocate
    case.arrays["x"] = np.asfortranarray(case.arrays["x"])  # it has to be copied, so there is a workspace

    def upload():
        inputs = {name: dnn.asarray(array) for name, array in case.arrays.items()}
        return inputs, dnn.asarray(np.full(case.dy.shape, 7, "float32"))

    for _ in range(2 * is_repeated):
        inputs, out = upload()
        case.op.forward(**inputs, out=out)
    inputs, out = upload()
    for failing in itertools.count():
        sizes = iter([None] * failing + [IMPOSSIBLE])
        with monkeypatch.context() as patch:
            patch.setattr(memory, "_allocate", lambda size, *rest, sizes=sizes: allocate(next(sizes) or size, *rest))
            try:
                y, saved = case.op.forward(**inputs, out=out)
                break
            except dnn.OutOfMemoryError as error:
                assert "BatchNorm: GPU 0 has no room" in str(error)
        assert (out.numpy() == 7).all()
        assert all(np.array_equal(inputs[name].numpy(), array) for name, array in case.arrays.items())
    assert failing >= 2
    case.check_output(y, inputs)  # the running statistics moved exactly once
    case.check_grads(case.op.backward(dnn.asarray(case.dy), **inputs, y=y, saved=saved))


@pytest.mark.gpu
def test_a_context_that_another_kernel_broke_is_reported_as_that():
    outcomes = dict(map(json.loads, run_python("-m", "tests.stress.broken_context").splitlines()))
    wrong = {
        name: found
        for name, found in outcomes.items()
        if not (found.startswith("ExecutionFailedError") and "an earlier kernel on this CUDA context faulted" in found)
        and not (name.startswith("planning") and found == "returned")  # a plan need not touch the GPU
    }
    assert outcomes and not wrong, json.dumps(wrong, indent=1)


@pytest.mark.gpu
@pytest.mark.parametrize("blocking", [False, True], ids=["non-blocking", "blocking"])
def test_looking_for_a_broken_context_spoils_no_capture(blocking):
    target, descriptor = dnn.asarray(np.zeros(1, "int32")), dnn.TensorDescriptor((1,), "float32")

    def work(stream):
        with pytest.raises(dnn.BadParamError):
            dnn.raw.cudnnSetTensorNdDescriptor(descriptor, 0, 4, [2, -3, 4, 5], [1] * 4)
        cuda.call("cuMemsetD32Async", target._pointer, 7, 1, stream)

    with captured(work, blocking) as replay:
        replay()
    assert target.numpy().tolist() == [7]
