"""Copies between arbitrary layouts, against NumPy."""

import itertools
import math
import random

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py._core.arguments import Arguments
from cudnn_py._core.copies import copying
from cudnn_py._core.plan import Plan, Signature, bind_arguments
from cudnn_py._core.recorder import Recorder
from cudnn_py.arrays.spec import packed_strides
from cudnn_py.graph import stand_ins  # noqa: F401  (it gives the copies their graphs)
from tests.helpers import FLOATS, Guarded, host
from tests.jit_only import is_jit_only

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["as it is", "as on a JIT-only cuDNN"])
def either_library(request, monkeypatch):
    """The types that can be scaled, added and converted."""
    if request.param != "as it is":
        monkeypatch.setattr(Recorder, "has_fixed_function", False)
    return FLOATS[1:] if request.param != "as it is" or is_jit_only() else FLOATS


def copy(source, target, **options):
    arguments = Arguments({"source": source, "target": target})
    signature = Signature({"source": arguments.views["source"].spec}, {"target": arguments.views["target"].spec}, {})
    plan = Plan(
        "copy", "", 0, signature, lambda recorder, x: copying.copy(recorder, x["source"], x["target"], **options)
    )
    bind_arguments(plan, arguments)()


def random_spec(rng, shape, dtype, signs):
    order = rng.sample(range(len(shape)), len(shape))
    strides = packed_strides([size + rng.choice([0, 0, 2]) for size in shape], order)
    return dnn.TensorSpec(shape, dtype, [stride * rng.choice(signs) for stride in strides])


@pytest.mark.parametrize("seed", range(80))
def test_random_layouts(seed, monkeypatch, either_library):
    rng = random.Random(seed)
    if seed % 4 == 0:
        monkeypatch.setattr(copying, "MAX_SPAN", 40)
    shape, dtype = [rng.randint(1, 5) for _ in range(rng.randint(1, 5))], rng.choice(either_library)
    add, scale = rng.random() < 0.3, rng.choice([1, 1, -1])
    values, old = np.random.default_rng(seed).integers(-50, 50, (2, *shape))
    source = Guarded(random_spec(rng, shape, dtype, [1, 1, 1, -1, 0]), values, rng.randint(0, 3))
    target = Guarded(random_spec(rng, shape, dtype, [1, 1, 1, -1]), old if add else None, rng.randint(0, 3))
    copy(source, target, add=add, scale=scale)
    assert np.array_equal(host(target), scale * host(source).astype("float64") + add * old)


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize(
    ("shape", "signs"),
    [((65,), (-1,)), ((2**20 + 1,), (-1,)), ((3, 4999, 2), (1, -1, 1)), ((70, 3, 101), (-1, 1, -1))],
    ids=str,
)
def test_long_reversed_axes(shape, signs, add):
    values, old = np.random.default_rng(0).integers(-5000, 5000, (2, *shape))
    plain = dnn.TensorSpec(shape, "float32")
    turned = dnn.TensorSpec(shape, "float32", np.multiply(plain.strides, signs).tolist())
    for first, second in ((turned, plain), (plain, turned)):
        target = Guarded(second, old if add else None)
        copy(Guarded(first, values, 1), target, add=add, scale=-1)
        assert np.array_equal(host(target), add * old - values)


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (0, 3, 2, 1), (2, 0, 3, 1)], ids=str)
def test_many_axes_in_slabs(order, monkeypatch):
    monkeypatch.setattr(copying, "_MANY_AXES_ELEMENTS", 500)
    monkeypatch.setattr(copying, "_MOST_HALVED", 2000)
    values = np.random.default_rng(0).integers(-5000, 5000, (41, 37, 5, 7))
    source = Guarded(dnn.TensorSpec(values.shape, "float32", packed_strides(values.shape, order)), values, 1)
    target = Guarded(dnn.TensorSpec(values.shape, "float32"))
    copy(source, target)
    assert np.array_equal(host(target), values)


@pytest.mark.parametrize(
    ("rows", "width", "dtype"), [(5, 131, "float16"), (70_000, 33, "float32"), (2, 70_001, "float64")]
)
@pytest.mark.parametrize(("source_gap", "target_gap"), [(0, 1), (3, 0), (7, 2), (-9, 0)])
def test_wide_rows_with_gaps_or_overlaps(source_gap, target_gap, rows, width, dtype):
    values = np.random.default_rng(0).integers(-50, 50, (rows, width))
    source = Guarded(dnn.TensorSpec(values.shape, dtype, (width + source_gap, 1)), values, 1)
    target = Guarded(dnn.TensorSpec(values.shape, dtype, (width + target_gap, 1)), None, 3)
    copy(source, target)
    assert np.array_equal(host(target), host(source))


@pytest.mark.parametrize(("wide", "narrow"), list(itertools.combinations(FLOATS, 2)))
@pytest.mark.parametrize("seed", range(8))
def test_conversions_in_random_layouts(seed, narrow, wide):
    """`cudnnTransformTensor` alone gets float32 to float64 wrong when the target has gaps."""
    rng, shape, add = random.Random(seed), (3, 4, 5), seed % 4 == 0
    values, old = np.random.default_rng(seed).integers(-50, 50, (2, *shape))
    for first, second in ((narrow, wide), (wide, narrow)):
        source = Guarded(random_spec(rng, shape, first, [1, 1, 1, 0]), values, seed % 2)
        target = Guarded(random_spec(rng, shape, second, [1]), old if add else None)
        copy(source, target, add=add)
        assert np.array_equal(host(target), host(source).astype("float64") + add * old)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(FLOATS, 2)))
@pytest.mark.parametrize("shape", [(), (1, 1), (2,), (3, 1)], ids=str)
def test_conversions_of_few_elements(shape, first, second):
    """`cudnnTransformTensor` turns a single element into 0 on its way to float64, unless its factors are doubles."""
    values = np.arange(3, 3 + math.prod(shape)).reshape(shape)
    for scale, add, shift in ((1, False, 0), (-2, True, 1)):
        source = Guarded(dnn.TensorSpec(shape, first), values, shift)
        target = Guarded(dnn.TensorSpec(shape, second), 1 if add else None, shift)
        copy(source, target, scale=scale, add=add)
        assert np.array_equal(host(target).astype("float64"), scale * values + add)


@pytest.mark.full_library
@pytest.mark.parametrize("sizes", [(2_200_000, 2), (2_200_000, 2, 2), (1500, 1500, 2), (2_200_000, 2, 2, 2)], ids=str)
def test_millions_of_elements_along_any_axes_in_every_order(sizes):
    """`cudnnTransformTensor` fails to launch for many of these if it gets them as they are."""
    data = np.random.default_rng(0).integers(0, 2000, math.prod(sizes)).astype("float16")
    source, target = dnn.asarray(data), dnn.asarray(data)
    orders = itertools.permutations(range(len(sizes)))
    for shape, order in itertools.product(sorted(set(itertools.permutations(sizes))), orders):
        source._spec = dnn.TensorSpec(shape, "float16", packed_strides(shape, order))
        target._spec = dnn.TensorSpec(shape, "float16")
        copy(source, target)
        sample = tuple(slice(None, None, 1 + size // 2000) for size in shape)
        expected = np.ndarray(shape, "float16", data, 0, [2 * stride for stride in source.strides])
        assert np.array_equal(target.numpy()[sample].view("int16"), expected[sample].view("int16")), (shape, order)
