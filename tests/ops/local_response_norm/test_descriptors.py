"""`LRNDescriptor`: what cuDNN's getter reads back, what is refused, and the calls."""

import ctypes

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import raw
from tests.helpers import assert_close, blank, put, strides_for
from tests.ops.local_response_norm.cases import LocalResponseNormCase


def test_round_trip():
    size, reals = ctypes.c_uint(), [ctypes.c_double() for _ in range(3)]
    with dnn.LRNDescriptor(16, alpha=0.25, beta=0.01, k=1e-5) as lrn:
        raw.cudnnGetLRNDescriptor(lrn, size, *reals)
    assert [number.value for number in (size, *reals)] == [16, 0.25, 0.01, 1e-5]
    assert repr(dnn.LRNDescriptor(5)) == "LRNDescriptor(size=5, alpha=0.0001, beta=0.75, k=1.0)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 17}, "size is 17, but must be from 1 to 16"),
        ({"beta": 0.009}, "beta is 0.009, but must be from 0.01"),
        ({"k": 9e-6}, "k is 9e-06, but must be from 1e-05"),
    ],
)
def test_cudnn_s_limits_are_named(options, message):
    with pytest.raises(dnn.BadParamError, match=f"^LRNDescriptor: {message}"):
        dnn.LRNDescriptor(**{"size": 5} | options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((2, 7, 3, 4), "float32", "channels_last"),
        ((2, 7, 3, 4), "float16", "packed"),
        ((2, 7, 2, 3, 4), "float32", "packed"),
    ],
)
def test_across_channels(handle, shape, dtype, layout):
    case = LocalResponseNormCase(shape, dtype)
    x, dy = put(case.arrays["x"], layout), put(case.dy, layout)
    y, dx, data = blank(x.spec), blank(x.spec), dnn.TensorDescriptor(shape, dtype, x.spec.strides)
    lrn = dnn.LRNDescriptor(**case.options())
    lrn.forward(handle, (data, x), (data, y))
    lrn.backward(handle, (data, x), (data, y), (data, dy), (data, dx))
    assert_close(y, case.expected_output(), dtype)
    assert_close(dx, case.expected_grads()["x"], dtype)


@pytest.mark.gpu
def test_within_channels(handle):
    case = LocalResponseNormCase((2, 3, 6, 5))
    x, dy, data = put(case.arrays["x"]), put(case.dy), dnn.TensorDescriptor((2, 3, 6, 5), "float32")
    y, dx, temp, temp2 = (blank(x.spec) for _ in range(4))
    lrn = dnn.LRNDescriptor(3, alpha=1.0, beta=0.75, k=1.0)
    lrn.divisive_forward(handle, (data, x), (data, y), temp=temp, temp2=temp2)
    lrn.divisive_backward(handle, (data, x), (data, dy), (data, dx), temp=temp, temp2=temp2)

    def mean(values):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3))
        return windows.mean((4, 5))

    values = case.arrays["x"].astype("float64")
    base = 1 + mean(values**2)
    assert_close(y, values * base**-0.75, "float32")
    assert_close(dx, case.dy * base**-0.75 - 1.5 * values * mean(case.dy * values * base**-1.75), "float32")


@pytest.mark.gpu
def test_wrong_tensors_are_refused_before_any_launch(handle):
    def pair(*shape, dtype="float32", layout="packed"):
        data = dnn.TensorDescriptor(shape, dtype, strides_for(shape, layout))
        return [(data, blank(data.spec)) for _ in range(2)]

    lrn = dnn.LRNDescriptor(3)
    for tensors, message in [
        (pair(2, 3, 4), "2 or 3 more axes"),
        (pair(2, 3, 4, 5, dtype="bfloat16"), "x is bfloat16"),
        (pair(65536, 1, 1, 1), "the limit is 65,535"),
        (pair(2, 3, 4, 5, layout="sliced"), "must be dense, channels first or last"),
        (pair(2, 3, 4, 5, 6, layout="channels_last"), "must be dense, channels first$"),
    ]:
        with pytest.raises(dnn.NotSupportedError, match=f"^LRNDescriptor.forward: .*{message}"):
            lrn.forward(handle, *tensors)
    (x, y), ((_, temp), (_, temp2)) = pair(2, 3, 4, 5), pair(2, 3, 4, 5)
    with pytest.raises(dnn.BadParamError, match="temp2 has 16 bytes"):
        lrn.divisive_forward(handle, x, y, temp=temp, temp2=dnn.DeviceArray((16,), "uint8"))
    with pytest.raises(dnn.BadParamError, match="dmeans is given, but means is None"):
        lrn.divisive_backward(handle, x, x, y, temp=temp, temp2=temp2, dmeans=temp)
