"""Arrays and streams of Numba and cuda.core."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays import dlpack
from cudnn_py.runtime import cuda
from tests.helpers import assert_close
from tests.ops.cases import BatchNormCase


def test_numbas_description_of_an_array_is_mended():
    class Broadcast:
        __cuda_ndarray__, strides = True, (0, 4)
        __cuda_array_interface__ = property(lambda self: {"shape": (5, 3), "strides": None, "stream": 0})

    assert dlpack._mended(Broadcast()).__cuda_array_interface__ == {"shape": (5, 3), "strides": (0, 4), "stream": 1}


@pytest.mark.gpu
def test_numba_arrays_on_each_kind_of_stream(numba):
    case = BatchNormCase(training=False)
    for stream in (0, numba.default_stream(), numba.stream()):
        inputs = {name: numba.to_device(array, stream=stream) for name, array in case.arrays.items()}
        y, saved = case.op.forward(**inputs, stream=stream)
        assert type(y) is dnn.DeviceArray
        assert_close(numba.as_cuda_array(y).copy_to_host(), case.expected_output(), "float32")
        case.check_grads(case.op.backward(numba.to_device(case.dy, stream=stream), **inputs, y=y, saved=saved))


@pytest.mark.gpu
def test_numba_arrays_that_are_not_row_major(numba):
    x = np.random.default_rng(0).standard_normal((6, 8)).astype("float32")
    for values in (np.asfortranarray(x), np.broadcast_to(x[0], x.shape)):
        assert_close(dnn.Softmax()(numba.to_device(values)), dnn.reference.softmax(values), "float32")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_views_of_cuda_core_buffers(core, dtype):
    from cuda.core.utils import StridedMemoryView

    case = BatchNormCase((6, 8), dtype, without=["running_mean", "running_var", "scale", "bias"])
    stored, stream = np.ascontiguousarray(case.arrays["x"].T), core.create_stream()
    buffer = core.allocate(stored.nbytes, stream=stream)
    cuda.call("cuMemcpyHtoDAsync", int(buffer.handle), stored.ctypes.data, stored.nbytes, int(stream.handle))
    x = StridedMemoryView.from_buffer(buffer, (6, 8), (1, 6), dtype=stored.dtype, is_readonly=True)
    y = case.op(x, stream=stream)
    assert_close(y, case.expected_output(), dtype)

    with pytest.raises(dnn.BadParamError, match="out is read-only"):
        case.op(y, out=x)
    with pytest.raises(dnn.BadParamError, match=r"x: .* has no dtype"):
        case.op(StridedMemoryView.from_buffer(buffer, (6, 8), itemsize=stored.itemsize))
