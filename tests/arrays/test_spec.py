"""Specs and the arithmetic on layouts, against enumerating the addresses."""

import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudnn_py as dnn
from cudnn_py import TensorSpec
from cudnn_py.arrays import spec as layouts
from cudnn_py.arrays.view import View, require_writable, spec_of

specs = st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9)), max_size=3).map(
    lambda axes: TensorSpec([size for size, _ in axes], "float16", [stride for _, stride in axes])
)


def addresses(spec, start=0):
    indices = itertools.product(*map(range, spec.shape))
    return [start + 2 * sum(i * stride for i, stride in zip(index, spec.strides, strict=True)) for index in indices]


def test_a_spec_is_a_value():
    spec = TensorSpec([2, np.int64(3)], np.float32)
    assert spec == TensorSpec((2, 3), "float32", (3, 1)) == pickle.loads(pickle.dumps(spec))
    assert (spec.ndim, spec.size, spec.nbytes, len({spec, eval(repr(spec))})) == (2, 6, 24, 1)
    assert spec != TensorSpec((2, 3), "float32", (1, 2)) == spec_of("x", np.zeros((3, 2), "float32").T)


def test_every_spelling_of_a_dtype():
    assert TensorSpec((), "bfloat16") == TensorSpec((), ml_dtypes.bfloat16) == TensorSpec((), np.dtype("bfloat16"))
    torch = pytest.importorskip("torch")
    assert TensorSpec((), torch.bfloat16).dtype == "bfloat16" and TensorSpec((), torch.half).dtype == np.float16


@pytest.mark.parametrize(
    ("arguments", "kind", "name"),
    [
        (((2, -1), "float32"), dnn.BadParamError, r"shape\[1\]"),
        (((2**63,), "float32"), dnn.BadParamError, r"shape\[0\]"),
        (((2.0,), "float32"), TypeError, r"shape\[0\]"),
        ((3, "float32"), TypeError, "shape"),
        (((2,), "float33"), dnn.BadParamError, "dtype"),
        (((2,), ">f4"), dnn.BadParamError, "dtype"),
        (((2,), object), dnn.BadParamError, "dtype"),
        (((2,), None), TypeError, "dtype"),
        (((2, 3), "float32", (1,)), dnn.BadParamError, "strides"),
    ],
)
def test_wrong_specs(arguments, kind, name):
    with pytest.raises(kind, match=f"^{name}"):
        TensorSpec(*arguments)


@given(specs)
def test_layout_arithmetic(spec):
    found = addresses(spec)
    assert layouts.byte_range(spec) == ((min(found), max(found) + 2) if found else (0, 0))
    assert layouts.is_dense(spec) == (sorted(found) == list(range(0, 2 * len(found), 2)))
    assert layouts.repeats_elements(spec) or len(set(found)) == len(found)


@given(specs.filter(lambda spec: not layouts.repeats_elements(spec)), specs, st.integers(-10, 10))
def test_an_output_is_refused_exactly_when_it_shares_an_element(out, x, shift):
    views = {"out": View(4096, out, 0, True, None, None), "x": View(4096 + 2 * shift, x, 0, True, None, None)}
    if set(addresses(out)) & set(addresses(x, 2 * shift)):
        with pytest.raises(dnn.BadParamError, match="out overlaps x"):
            require_writable(views, {"out": ""})
    else:
        require_writable(views, {"out": ""})


def test_host_arrays_are_refused_with_the_way_out():
    for array in (np.zeros((4, 2)), [[1.0, 2.0]]):
        with pytest.raises(dnn.BadParamError, match=r"BatchNorm: x is a host array .* asarray"):
            dnn.BatchNorm()(array)
    torch = pytest.importorskip("torch")
    with pytest.raises(dnn.BadParamError, match=r"x is a host array \(torch.Tensor\)"):
        dnn.BatchNorm()(torch.zeros(4, 2))


@pytest.mark.parametrize(
    ("array", "dtype"), [(None, "float32"), ([[1], [2, 3]], None), ([2**32 + 5], "int32"), ([0.5], "int32")]
)
def test_an_upload_that_would_change_the_values_is_refused(array, dtype):
    with pytest.raises(dnn.BadParamError, match=r"^array "):
        dnn.asarray(array, dtype)
