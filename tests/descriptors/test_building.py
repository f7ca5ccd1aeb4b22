"""Building descriptors, checked through cuDNN's own getters. No GPU is needed."""

import ctypes
import itertools

import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import raw

LAYER = {"heads": 2, "q_size": 6, "k_size": 6, "v_size": 5, "max_q_length": 3, "max_kv_length": 7, "max_batch": 4}


def read_tensor(descriptor):
    dtype, rank, shape, strides = ctypes.c_int(), ctypes.c_int(), (ctypes.c_int * 8)(), (ctypes.c_int * 8)()
    raw.cudnnGetTensorNdDescriptor(descriptor, 8, dtype, rank, shape, strides)
    return dtype.value, shape[: rank.value], strides[: rank.value]


def test_tensor():
    assert read_tensor(dnn.TensorDescriptor((8, 16, 4, 2), "float16")) == (
        c.CUDNN_DATA_HALF,
        [8, 16, 4, 2],
        [128, 8, 2, 1],
    )
    short = dnn.TensorDescriptor((5, 3), "bfloat16", strides=(1, 10))
    assert read_tensor(short) == (c.CUDNN_DATA_BFLOAT16, [5, 3, 1, 1], [1, 10, 1, 1])
    assert repr(short) == "TensorDescriptor(shape=(5, 3), dtype='bfloat16', strides=(1, 10))"


@pytest.mark.parametrize("order", list(itertools.permutations(("batch", "beam", "time"))))
def test_seq_data_in_every_order(order):
    sizes, numbers = {"time": 5, "batch": 3, "beam": 2}, {"time": 0, "batch": 1, "beam": 2}
    shape = (*(sizes[axis] for axis in order), 6)
    descriptor = dnn.SeqDataDescriptor(shape, "float64", axes=(*order, "vector"), lengths=[[1, 2], [3, 4], [5, 1]])
    dtype, rank, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
    dims, axes, lengths = (ctypes.c_int * 4)(), (ctypes.c_int * 4)(), (ctypes.c_int * 6)()
    raw.cudnnGetSeqDataDescriptor(descriptor, dtype, rank, 4, dims, axes, count, 6, lengths, None)
    assert (dtype.value, list(dims), list(axes)) == (c.CUDNN_DATA_DOUBLE, [5, 3, 2, 6], [*map(numbers.get, order), 3])
    assert tuple(lengths) == descriptor.lengths == (1, 2, 3, 4, 5, 1) and descriptor.shape == shape


@pytest.mark.parametrize(
    ("dtype", "options", "compute", "math"),
    [
        ("float32", {}, c.CUDNN_DATA_FLOAT, c.CUDNN_FMA_MATH),
        ("float32", {"allow_tf32": True}, c.CUDNN_DATA_FLOAT, c.CUDNN_DEFAULT_MATH),
        ("float16", {}, c.CUDNN_DATA_FLOAT, c.CUDNN_DEFAULT_MATH),
        ("float64", {}, c.CUDNN_DATA_DOUBLE, c.CUDNN_DEFAULT_MATH),
    ],
)
def test_attention(dtype, options, compute, math):
    descriptor = dnn.AttentionDescriptor(dtype, **LAYER, qk_proj=4, out_proj=9, max_beams=2, **options)
    found = [parameter.ctype._type_() for parameter in c.PROTOTYPES["cudnnGetAttnDescriptor"].parameters[1:]]
    raw.cudnnGetAttnDescriptor(descriptor, *map(ctypes.byref, found))
    mode, heads, scale, _, *rest = (value.value for value in found)
    assert (mode, heads, scale) == (c.CUDNN_ATTN_ENABLE_PROJ_BIASES, 2, 0.5)
    assert rest == [compute, math, None, None, 6, 6, 5, 4, 4, 0, 9, 3, 7, 4, 2]


def test_activation():
    mode, nan, coefficient = ctypes.c_int(), ctypes.c_int(), ctypes.c_double()
    raw.cudnnGetActivationDescriptor(dnn.ActivationDescriptor("clipped_relu", coefficient=6), mode, nan, coefficient)
    assert (mode.value, nan.value, coefficient.value) == (c.CUDNN_ACTIVATION_CLIPPED_RELU, c.CUDNN_PROPAGATE_NAN, 6)


@pytest.mark.parametrize(
    ("shape", "dtype", "mode", "expected"),
    [
        ((1000, 2), "float32", "spatial", (1, 2, 1, 1)),
        ((8, 16, 4, 2), "float16", "spatial_persistent", (1, 16, 1, 1)),
        ((8, 16, 4, 2), "bfloat16", "per_activation", (1, 16, 4, 2)),
        ((8, 16, 4, 2, 3), "float64", "spatial", (1, 16, 1, 1, 1)),
    ],
)
def test_batch_norm_parameters(shape, dtype, mode, expected):
    parameters = dnn.BatchNormDescriptor(dnn.TensorDescriptor(shape, dtype), mode=mode).parameters
    number = c.CUDNN_DATA_DOUBLE if dtype == "float64" else c.CUDNN_DATA_FLOAT
    assert read_tensor(parameters) == (number, list(expected), list(parameters.strides))
    assert (parameters.shape, parameters.dtype) == (expected, "float64" if dtype == "float64" else "float32")


def closed_tensor():
    with dnn.TensorDescriptor((4, 2), "float32") as descriptor:
        return descriptor


def batch_norm(shape=(4, 6, 3), strides=None, **options):
    return dnn.BatchNormDescriptor(dnn.TensorDescriptor(shape, "float32", strides), **options)


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda: dnn.TensorDescriptor((2**32 + 1,), "float32"), dnn.BadParamError, r"shape\[0\] is 4294967297"),
        (lambda: dnn.TensorDescriptor((0, 2), "float32"), dnn.BadParamError, r"shape\[0\] is 0"),
        (lambda: dnn.TensorDescriptor((2, 2), "float32", (0, 1)), dnn.BadParamError, r"strides\[0\] is 0"),
        (lambda: dnn.TensorDescriptor((2**16, 2**16), "float32"), dnn.NotSupportedError, "limit is 2,147,483,647"),
        (lambda: dnn.TensorDescriptor((1,) * 9, "float32"), dnn.NotSupportedError, "up to 8"),
        (lambda: dnn.TensorDescriptor((1,), "complex64"), dnn.NotSupportedError, "dtype is complex64"),
        (
            lambda: dnn.SeqDataDescriptor((2, 3, 4), "float32", lengths=[0, 1]),
            dnn.NotSupportedError,
            r"lengths\[0\] is 0",
        ),
        (lambda: dnn.SeqDataDescriptor((2, 3, 4), "float32", lengths=[1, 4]), dnn.BadParamError, r"lengths\[1\] is 4"),
        (lambda: dnn.SeqDataDescriptor((2, 3), "float32"), dnn.BadParamError, "axes names 3"),
        (
            lambda: dnn.SeqDataDescriptor((2, 3, 4), "float32", axes=("vector", "batch", "time")),
            dnn.NotSupportedError,
            "'vector' last",
        ),
        (lambda: dnn.AttentionDescriptor("float32", **LAYER, scale=-1), dnn.NotSupportedError, "scale is -1"),
        (
            lambda: dnn.AttentionDescriptor("float32", **LAYER | {"max_kv_length": 65_536}),
            dnn.NotSupportedError,
            "max_kv_length is 65,536",
        ),
        (
            lambda: dnn.AttentionDescriptor("float32", **LAYER | {"max_batch": 70_000}),
            dnn.NotSupportedError,
            "max_batch is 70,000",
        ),
        (lambda: dnn.AttentionDescriptor("int32", **LAYER), dnn.BadParamError, "dtype is int32"),
        (lambda: dnn.ActivationDescriptor("gelu"), dnn.BadParamError, "mode is 'gelu'"),
        (lambda: dnn.ActivationDescriptor("clipped_relu"), dnn.BadParamError, "coefficient is missing"),
        (lambda: dnn.DropoutDescriptor(1.0, seed=0), dnn.BadParamError, "rate is 1.0"),
        (lambda: dnn.DropoutState(2**64), dnn.BadParamError, "seed is 18446744073709551616"),
        (lambda: dnn.BatchNormDescriptor(closed_tensor()), dnn.ClosedError, "x is a closed TensorDescriptor"),
        (lambda: batch_norm(strides=(36, 6, 2)), dnn.NotSupportedError, "must be dense"),
        (lambda: batch_norm(activation="relu"), dnn.NotSupportedError, "only in mode 'spatial_persistent'"),
        (
            lambda: batch_norm((4, 6), mode="spatial_persistent", activation="relu", residual=True),
            dnn.NotSupportedError,
            "multiple of 4",
        ),
    ],
)
def test_refusals_name_the_argument(build, kind, message):
    with pytest.raises(kind, match=message) as caught:
        build()
    assert caught.value.status is None
