"""FP8 operands of `Linear` and `Matmul`, against the reference."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.ops.linear.fp8 import FP8
from tests import engines
from tests.helpers import LAYOUTS, assert_close, blank, host, put
from tests.ops.linear.cases import E4M3, E5M2, SHAPES, LinearCase, MatmulCase

pytestmark = pytest.mark.gpu

TENSOR, ROWS = ("tensor", "tensor"), ("rows", "rows")


def layer(x=(4, 10, 64), weight=(48, 64), bias=(48,), dtype="bfloat16", **options):
    return LinearCase(x, weight, bias, dtype, **{"fp8": (E4M3, E4M3), "descales": ROWS} | options)


def check_output(case, layout="packed"):
    case.check_output(case.op(**case.upload(layout)), None)


@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
@pytest.mark.parametrize("types", list(itertools.product(FP8, FP8)), ids=str)
def test_each_pair_of_types(types, descales):
    layer(fp8=types, descales=descales).check()


@pytest.mark.parametrize("descales", list(itertools.product([None, "tensor", "rows"], repeat=2)), ids=str)
def test_each_mix_of_descales(descales):
    check_output(layer(bias=None, descales=descales))


@pytest.mark.parametrize("bias", [None, (272,)], ids=str)
@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
def test_every_engine(descales, bias):
    case = layer((300, 256), (272, 256), bias, descales=descales, autotune=True, route="fused" if bias else None)
    engines.on_every_engine(lambda: check_output(case))


@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
@pytest.mark.parametrize(("dtype", "bias_dtype"), [("float16", None), ("float32", None), ("bfloat16", "float32")])
def test_the_types_of_the_output_and_the_bias(dtype, bias_dtype, descales):
    layer(dtype=dtype, bias_dtype=bias_dtype, descales=descales).check()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("descales", [ROWS, ("rows", None), ("tensor", "rows")], ids=str)
def test_descales_in_a_pass_of_their_own(descales, dtype):
    case = layer(dtype=dtype, descales=descales, route="matmul")
    check_output(case)
    case.arrays["x"][0, 0] = case.arrays["weight"][0] = 448  # their sum passes float16's range until it is descaled
    case.arrays = {name: array / 64 if name.endswith("descale") else array for name, array in case.arrays.items()}
    check_output(case)


@pytest.mark.parametrize("route", ["fused", "matmul"])
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_an_activation(activation, route):
    layer(activation=activation, route=route, descales=TENSOR).check()


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_vectors_batches_and_broadcasts(shapes):
    check_output(MatmulCase(*shapes, "bfloat16", fp8=FP8, descales=ROWS))


@pytest.mark.parametrize("descales", [TENSOR, ROWS, ("matrices", "matrices")], ids=str)
def test_a_batch_of_matrices_on_every_engine(descales):
    case = MatmulCase((3, 32, 64), (3, 64, 48), None, "bfloat16", fp8=FP8, descales=descales, autotune=True)
    engines.on_every_engine(lambda: check_output(case))
    case.with_options(autotune=False).check()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(layout):
    layer().check(layout, layout, layout)


@pytest.mark.parametrize("rows", [1, 7])
def test_a_packed_layer_needs_no_copy(rows):
    check_output(layer((rows, 64), descales=TENSOR, allow_copy=False))


@pytest.mark.parametrize("dtype", FP8)
def test_a_transposition_keeps_infinities_and_nan(dtype):
    case = MatmulCase((16, 256), (256, 130), None, "float32", fp8=(E4M3, dtype), descales=TENSOR)
    case.arrays["b"][3, 5], case.arrays["b"][200, 129] = np.inf, np.nan
    found, expected = host(case.op(**case.upload())), case.expected_output()
    special = ~np.isfinite(expected)
    assert np.array_equal(~np.isfinite(found), special) and special.sum() == 32
    assert_close(found[~special], expected[~special], "float16")


@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
def test_a_long_sum_of_positive_terms_keeps_its_digits(descales):
    case = layer((128, 2**14), (128, 2**14), None, "float32", descales=descales, autotune=True)
    case.arrays = {name: abs(array) for name, array in case.arrays.items()}
    engines.on_every_engine(lambda: check_output(case))


def check_rounded(case, dtype, scale, out_layout=None, **options):
    """Each element must be the reference's rounded to FP8, or its neighbour where the two are about as near."""
    op = dnn.Linear(activation=case.op.activation, out_dtype=dtype, **options)
    inputs = case.upload() | {"out_scale": None if scale is None else put(np.float32([scale]))}
    found = host(op(**inputs, out=blank(op.infer(**inputs), out_layout)))
    info = ml_dtypes.finfo(found.dtype)
    exact = reference.linear(**case.arrays, activation=op.activation, out_scale=scale).clip(-info.max, info.max)
    half_a_step = np.maximum(abs(exact) * float(info.eps), float(info.smallest_subnormal)) / 2
    assert found.dtype == dtype and (abs(found.astype("float64") - exact) <= half_a_step + 5e-3 * (scale or 1)).all()


@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
@pytest.mark.parametrize(("dtype", "scale"), [(E4M3, None), (E4M3, 300), (E5M2, 3e4)])
def test_an_fp8_output_is_rounded_once_and_saturates(dtype, scale, descales):
    case = layer(descales=descales, activation="relu" if scale else None)
    engines.on_every_engine(lambda: check_rounded(case, dtype, scale, route="fused", autotune=True))
    check_rounded(case, dtype, scale, route="matmul")


@pytest.mark.parametrize("route", ["fused", "matmul"])
def test_an_fp8_output_keeps_nan(route):
    case = layer(bias=None, descales=TENSOR)
    case.arrays["x"][1, 2, 3] = np.nan
    found = host(dnn.Linear(out_dtype=E4M3, route=route)(**case.upload()))
    assert np.array_equal(np.isnan(found), np.isnan(case.expected_output()))


@pytest.mark.parametrize("layout", [None, *LAYOUTS])
def test_an_fp8_output_of_odd_sizes_in_any_strides(layout):
    check_rounded(layer((5, 7), (9, 7), None), E4M3, 20, layout)


@pytest.mark.parametrize("shapes", [((0, 7), (7, 6), (6,)), ((5, 7), (7, 0), (0,)), ((5, 0), (0, 6), (6,))], ids=str)
def test_empty_operands(shapes):
    MatmulCase(*shapes, "bfloat16", fp8=FP8, descales=ROWS).check()


@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
def test_changing_rows(descales):
    for rows in (5, 300, 301, 303, 77):
        layer((rows, 64), descales=descales, dynamic=True).check()


def test_a_plan_reads_the_scales_at_each_launch():
    case = layer(descales=TENSOR, bias=None)
    inputs = case.upload()
    plan = case.op.plan(**inputs)
    case.check_output(plan(**inputs), None)
    case.arrays["x_descale"] = np.asarray(case.arrays["x_descale"] * 3)
    case.check_output(plan(**case.upload()), None)


@pytest.mark.parametrize("descales", [TENSOR, ROWS], ids=str)
@pytest.mark.parametrize("route", ["fused", "matmul"])
def test_a_large_product(route, descales):
    check_output(layer((2100, 1024), (2064, 1024), (2064,), descales=descales, route=route))
