"""`PoolingDescriptor`: what cuDNN's getter reads back, what is refused, and the calls."""

import ctypes

import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import raw
from tests.helpers import assert_close, blank, put, strides_for
from tests.ops.pooling.cases import MODES, PoolingCase


def described_as(array):
    return dnn.TensorDescriptor(array.spec.shape, array.spec.dtype, array.spec.strides), array


@pytest.mark.parametrize(
    ("mode", "deterministic", "member"),
    [
        ("max", False, c.CUDNN_POOLING_MAX),
        ("max", True, c.CUDNN_POOLING_MAX_DETERMINISTIC),
        ("avg", True, c.CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING),
        ("avg_exclude_padding", False, c.CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING),
    ],
)
def test_round_trip(mode, deterministic, member):
    pool = dnn.PoolingDescriptor(mode, (2, 3, 4), stride=(5, 6, 7), padding=(0, 1, 2), deterministic=deterministic)
    numbers, arrays = [ctypes.c_int() for _ in range(3)], [(ctypes.c_int * 3)() for _ in range(3)]
    raw.cudnnGetPoolingNdDescriptor(pool, 3, *numbers, *arrays)
    assert [number.value for number in numbers] == [member, c.CUDNN_PROPAGATE_NAN, 3]
    assert list(map(list, arrays)) == [[2, 3, 4], [0, 1, 2], [5, 6, 7]]


def test_defaults_output_shape_and_closing():
    x = dnn.TensorDescriptor((5, 4, 9, 7), "float32")
    with dnn.PoolingDescriptor("max", (2, 3)) as pool:
        assert (pool.stride, pool.padding) == ((2, 3), (0, 0)) and "kernel_size=(2, 3)" in repr(pool)
        assert pool.output_shape(x) == (5, 4, 4, 2)
    with pytest.raises(dnn.ClosedError):
        pool.output_shape(x)


@pytest.mark.parametrize(
    ("kernel_size", "options", "kind", "message"),
    [
        ((2,), {}, dnn.NotSupportedError, "2 or 3 axes"),
        ((2, 0), {}, dnn.BadParamError, r"kernel_size\[1\] is 0"),
        ((2, 65536), {}, dnn.NotSupportedError, "the limit is 65,535"),
        ((2, 2), {"stride": (1, 1, 1)}, dnn.BadParamError, "stride is .* but kernel_size has 2 axes"),
        ((2, 2), {"padding": (0, 2)}, dnn.BadParamError, "must be smaller than kernel_size"),
    ],
)
def test_wrong_options(kernel_size, options, kind, message):
    with pytest.raises(kind, match=f"^PoolingDescriptor: .*{message}"):
        dnn.PoolingDescriptor("max", kernel_size, **options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mode", "options", "layout"),
    [
        ("max", {}, "packed"),
        ("max", {"ceil_mode": True}, "channels_last"),
        ("max", {"deterministic": True}, "packed"),
        ("avg", MODES["avg"], "channels_last"),
        ("avg_exclude_padding", MODES["avg of the data"], "packed"),
    ],
)
def test_forward_and_backward(handle, mode, options, layout):
    case = PoolingCase((2, 3, 8, 7), **options)
    pool = dnn.PoolingDescriptor(mode, (3, 3), stride=(2, 2), padding=(1, 1), deterministic=case.op.deterministic)
    x, dy = put(case.arrays["x"], layout), put(case.dy, layout)
    y, dx = blank(dy.spec), blank(x.spec)
    pool.forward(handle, described_as(x), described_as(y))
    known = (described_as(x), described_as(y)) if mode == "max" else (None, None)
    pool.backward(handle, *known, described_as(dy), described_as(dx))
    assert_close(y, case.expected_output(), "float32")
    assert_close(dx, case.expected_grads()["x"], "float32")


@pytest.mark.gpu
def test_wrong_tensors_are_refused_before_any_launch(handle):
    def tensor(*shape, dtype="float32", layout="packed"):
        return dnn.TensorDescriptor(shape, dtype, strides_for(shape, layout)), dnn.DeviceArray((16,), "uint8")

    pool, x, y = dnn.PoolingDescriptor("max", (2, 2)), tensor(2, 3, 5, 4), tensor(2, 3, 2, 2)
    for first, second, kind, message in [
        (tensor(2, 3, 4), y, dnn.BadParamError, "needs 4 axes"),
        (tensor(2, 3, 1, 4), y, dnn.BadParamError, "even padded is smaller"),
        (x, tensor(2, 3, 4, 2), dnn.BadParamError, r"y has shape \(2, 3, 4, 2\), but x .* gives \(2, 3, 2, 2\)"),
        (x, tensor(2, 3, 2, 2, dtype="float16"), dnn.BadParamError, "y is float16, but x is float32"),
        (x, tensor(2, 3, 2, 2, layout="channels_last"), dnn.NotSupportedError, "dense alike"),
        (tensor(65536, 1, 2, 2), tensor(65536, 1, 1, 1), dnn.NotSupportedError, "the limit is 65,535"),
        (x, y, dnn.BadParamError, "x has 16 bytes, but cuDNN needs 480"),
    ]:
        with pytest.raises(kind, match=f"^PoolingDescriptor.forward: .*{message}"):
            pool.forward(handle, first, second)
    with pytest.raises(dnn.BadParamError, match="y is None, but mode 'max'"):
        pool.backward(handle, x, None, y, x)
    with pytest.raises(dnn.NotSupportedError, match="wrong values beyond 8,388,608"):
        dnn.PoolingDescriptor("max", (1, 29)).forward(handle, tensor(4096, 2049, 1, 29), tensor(4096, 2049, 1, 1))
