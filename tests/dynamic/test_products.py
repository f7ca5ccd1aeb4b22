"""`Linear`, `Matmul` and convolutions, at sizes that change."""

import functools

import pytest

import cudnn_py as dnn
from tests.dynamic.calls import DeviceArrays, check_both_passes, check_output, check_series, kernels_built
from tests.dynamic.cases import linear
from tests.ops.convolution.cases import ConvolutionCase
from tests.ops.linear.cases import LinearCase, MatmulCase

pytestmark = pytest.mark.gpu

MATMULS = {  # the shapes of a, b and bias
    "rows": lambda size: ((size, 32), (32, 16), (16,)),
    "rows of a batch": lambda size: ((3, size, 32), (3, 32, 16), None),
    "columns": lambda size: ((16, 32), (32, size), (size,)),
    "terms": lambda size: ((16, size), (size, 32), None),
    "scores": lambda size: ((2, size, 16), (2, 16, size), None),
    "batch": lambda size: ((size, 8, 16), (size, 16, 8), None),
}


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_linear(tensors, activation):
    make = functools.partial(linear, activation=activation)
    check_series(tensors, make)
    check_series(tensors, make, out=True)
    check_series(tensors, make, check_output)


def test_linear_on_few_rows_and_on_device_arrays(tensors):
    check_series(tensors, linear, sizes=(19, 22, 24, 29, 32, 33, 2, 1), later=(21, 26))
    check_series(DeviceArrays(), linear)


def test_linear_by_default(tensors):
    check_series(tensors, linear, dynamic=None)


@pytest.mark.parametrize(("dtype", "layout"), [("bfloat16", "packed"), ("float16", "sliced"), ("float32", "packed")])
def test_linear_on_a_batch_of_sequences(tensors, dtype, layout):
    def make(size, **options):
        return LinearCase((2, size, 32), (24, 32), (24,), dtype, **options)

    check_series(tensors, make, layout=layout)


@pytest.mark.parametrize("name", MATMULS)
def test_matmul(tensors, name):
    check_series(tensors, lambda size, dynamic: MatmulCase(*MATMULS[name](size), "float16", dynamic=dynamic))


@pytest.mark.parametrize(
    ("axis", "layout", "activation"),
    [(0, "channels_last", "relu"), (2, "channels_last", "silu"), (0, "packed", "gelu"), (2, "packed", "relu")],
)
def test_a_convolutions_bias_and_activation_add_no_kernel(tensors, axis, layout, activation):
    """The convolution itself is planned for each size, with or without them."""

    def check(size, **options):
        x = (size, 8, 2, 2) if axis == 0 else (1, 8, size, 4)
        case = ConvolutionCase(x, (8, 8, 3, 3), "float16", padding=1, dynamic=True, **options)
        before = kernels_built()
        check_both_passes(tensors, case, layout, out=size % 2 == 0)
        return kernels_built() - before

    dnn.clear_cache()  # on a JIT-only cuDNN, both layouts use the same convolutions
    for size in (25, 26, 29, 30, 32, 33):
        check(size, activation=activation)
    alone = check(31, bias=False)
    assert max(check(size, activation=activation) for size in (27, 28)) <= alone
