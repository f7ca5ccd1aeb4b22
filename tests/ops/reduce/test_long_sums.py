"""The long sums behind the gradients of biases and of broadcast operands."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.ops.common import partial_sums, reductions
from tests.helpers import assert_close, host, put
from tests.ops.batch_norm.test_dynamic_planning import graphs_planned, spec
from tests.ops.limits import periodic

OTHERS = "float64", "float32", "bfloat16"
SHAPES = [  # of the terms, and of their sums
    ((17_001, 128), (1, 128)),  # rows are left over
    ((4096, 512), (1, 512)),  # none are
    ((700_001, 3), (1, 3)),
    ((24, 2**20 - 8), (1, 2**20 - 8)),
    ((17, 2**20 + 3), (1, 2**20 + 3)),
    ((130, 331, 49), (1, 331, 1)),
    ((2, 5, 300_008), (1, 5, 1)),
    ((2, 12, 89_401), (1, 12, 1)),  # the planes do not start on 16 bytes
    ((9, 1000, 264), (9, 1, 264)),
    ((70_000, 65), (70_000, 1)),
    ((2**21 + 5,), (1,)),
]


def summed(dy, shape, **options):
    """The gradient of an operand of that shape, which was added to an array like `dy`."""
    operand = put(np.zeros(shape, dy.spec.dtype))
    return dnn.Elementwise(mode="add", **options).backward(dy, dy, operand, saved=(), needs=["b"]).b


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", *(pytest.param(name, marks=pytest.mark.full_library) for name in OTHERS)])
@pytest.mark.parametrize(("shape", "reduced"), SHAPES, ids=str)
def test_every_term_counts_once(shape, reduced, dtype):
    """The terms cancel but for a few, so that every type holds the sums exactly."""
    rng, axes = np.random.default_rng(0), tuple(axis for axis, size in enumerate(reduced) if size == 1)
    terms = rng.integers(-3, 4, shape, "int8")
    terms = terms - np.flip(terms, axes)
    terms.flat[rng.integers(0, terms.size, 100)] += 1
    found = summed(put(terms.astype(spec(1, dtype=dtype).dtype)), reduced, dynamic=False)
    np.testing.assert_array_equal(host(found).astype("float64"), terms.sum(axes, keepdims=True))


@pytest.mark.gpu
@pytest.mark.full_library
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("dtype", "value"), [("float32", 0.1), ("float16", 1e-3), ("bfloat16", 0.1)])
def test_equal_terms_do_not_drift(dtype, value, dynamic):
    row, count = np.full((1, 2), value, spec(1, dtype=dtype).dtype), 2**25 + 1
    assert_close(summed(periodic(row, count), (1, 2), dynamic=dynamic), row.astype("float64") * count, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nan_and_infinities_stay_in_their_own_sums(dtype):
    terms = np.zeros((33_001, 64), dtype)
    terms[[5, 33_000, 7, 20_000, 9], [0, 1, 2, 2, 3]] = np.inf, -np.inf, np.inf, -np.inf, np.nan
    np.testing.assert_array_equal(host(summed(put(terms), (1, 64)))[0], [np.inf, -np.inf, np.nan, np.nan, *[0] * 60])


@pytest.mark.gpu
def test_partial_sums_may_exceed_float16():
    terms = np.full((2**15, 64), 60_000, "float16")
    terms[2**14 :] *= -1
    terms[0] = 59_968
    np.testing.assert_array_equal(host(summed(put(terms), (1, 64))), np.full((1, 64), -32))


@pytest.mark.gpu
@pytest.mark.full_library
@pytest.mark.parametrize("shape", [(5, 333, 1), (2, 170, 9), (1, 5000, 2), (3, 66, 70)], ids=str)
def test_tiles_of_pooling(shape, monkeypatch):
    monkeypatch.setattr(reductions, "TILE", 1024)
    monkeypatch.setattr(partial_sums, "LONGEST", 100)
    terms = np.random.default_rng(0).integers(-9, 10, shape).astype("float32")
    np.testing.assert_array_equal(host(dnn.Reduce(axes=1)(put(terms))), terms.sum(1))


@pytest.mark.gpu
@pytest.mark.full_library
def test_a_long_mean_of_reduce_does_not_overflow_on_the_way():
    assert_close(dnn.Reduce(mode="mean")(put(np.full(2**15, 3e38, "float32"))), 3e38, "float32")


@pytest.mark.full_library
@pytest.mark.parametrize(
    ("dtype", "dynamic", "count"), [("float16", False, 1), ("float16", True, 0), ("float32", False, 0)]
)
def test_only_an_exact_sum_of_a_half_type_plans_a_product(dtype, dynamic, count, described):
    inputs = spec(4096, 1024, dtype=dtype), spec(1024, dtype=dtype)
    with graphs_planned() as graphs:
        dnn.Elementwise(mode="add", dynamic=dynamic).plan_forward(*inputs, device=described).plan_backward(needs=["b"])
    assert sum(bool(graph.of_kind("matmul")) for graph in graphs) == count
