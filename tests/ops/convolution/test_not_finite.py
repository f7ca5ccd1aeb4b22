"""An overflow, an infinity or a NaN never comes out of a convolution as a number."""

import contextlib

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.graph.compile import guards
from tests.helpers import host, put, strides_for

# x, weight, the options and the layout. Each is offered at least one of the faulty engines.
SHAPES = {
    "small": ((3, 8, 4, 3), (8, 8, 2, 2), {"stride": (1, 3), "dilation": (1, 2)}, "channels_last"),
    "stem": ((2, 3, 32, 32), (16, 3, 7, 7), {"stride": 2, "padding": 3}, "channels_last"),
    "1x1": ((4, 64, 8, 8), (32, 64, 1, 1), {}, "channels_last"),
    "odd 1x1": ((1, 12, 5, 7), (20, 12, 1, 1), {}, "channels_last"),
    "depthwise": ((2, 32, 12, 12), (32, 1, 3, 3), {"padding": 1}, "packed"),
}


def spec_in(shape, dtype, layout):
    return dnn.TensorSpec(shape, dtype, strides_for(shape, layout))


def graph_of(name, dtype, ending=""):
    x, weight, options, layout = SHAPES[name]
    graph = dnn.Graph()
    y = graph.convolution(
        graph.input("x", spec_in(x, dtype, layout)), graph.input("weight", spec_in(weight, dtype, layout)), **options
    )
    if ending:
        y = graph.pointwise("add", y, graph.input("bias", spec_in((1, weight[0], 1, 1), dtype, layout)))
    graph.output("y", graph.pointwise("relu_fwd", y) if ending == "relu" else y, dtype=dtype)
    return graph


def problem(name, dtype, value):
    """x with one such value, a weight of 4 and the reference's result."""
    x_shape, weight_shape, options, _ = SHAPES[name]
    x, weight = np.zeros(x_shape, as_dtype(dtype)), np.full(weight_shape, 4, as_dtype(dtype))
    x.flat[0] = value
    with np.errstate(all="ignore"):
        options = options | {"groups": x_shape[1] // weight_shape[1]}
        expected = reference.convolution(x, weight, **options).astype(x.dtype)
    assert not np.isfinite(expected).all()
    return x, weight, expected.astype("float64")


def assert_not_lost(found, expected, what):
    """Winograd's and Fourier's transforms may make NaN of an infinity."""
    found, places = host(found).astype("float64"), ~np.isfinite(expected)
    assert (np.isnan(found) | (found == expected))[places].all(), what


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["fused", "separate"])
@pytest.mark.parametrize("name", ["small", "stem"])
def test_float16_overflows_to_minus_infinity(name, route):
    (x, weight, expected), (*_, options, layout) = problem(name, "float16", -6e4), SHAPES[name]
    arrays = put(x, layout), put(weight, layout), put(np.zeros(len(weight), "float16"))
    np.testing.assert_array_equal(host(dnn.Convolution(**options, route=route)(*arrays)), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("ending", ["", "bias", "relu"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("name", SHAPES)
def test_no_engine_that_is_offered_loses_them(name, dtype, ending):
    graph, layout, plans = graph_of(name, dtype, ending), SHAPES[name][3], {}
    for engine in graph.engines(allow_tf32=True, exclude=["runtime_compilation"]):
        if engine.index not in plans:
            with contextlib.suppress(dnn.NotSupportedError):  # the heuristics offer some that do not build
                plans[engine.index] = graph.build(engine=engine, allow_tf32=True)
    assert plans
    for value in [np.nan, np.inf, *[-np.inf] * (ending != "relu")]:
        x, weight, expected = problem(name, dtype, value)
        arrays = [x, weight, *[np.zeros((1, len(weight), 1, 1), x.dtype)] * bool(ending)]
        arrays = [put(array, layout) for array in arrays]
        for index, plan in plans.items():
            assert_not_lost(plan.bind(*arrays)(), expected, f"engine {index} loses {value}")


@pytest.mark.gpu
def test_asking_for_a_faulty_engine_names_its_fault():
    with pytest.raises(dnn.NotSupportedError, match="engine 47 has the fault 'convolution-minus-infinity'"):
        graph_of("small", "float16").build(engine=47)


@pytest.mark.full_library
@pytest.mark.parametrize(
    ("name", "dtype", "ending", "faulty"),
    [
        ("small", "float16", "", {47}),
        ("stem", "float16", "bias", {32}),
        ("stem", "float16", "relu", set()),
        ("stem", "float32", "", set()),
    ],
)
def test_only_the_faulty_engines_are_passed_over(name, dtype, ending, faulty, described, monkeypatch):
    def offered():
        return {engine.index for engine in graph_of(name, dtype, ending).engines(described, allow_tf32=True)}

    kept = offered()
    monkeypatch.setattr(guards, "faulty_engines", lambda *_, **__: {})
    assert kept and offered() - kept == faulty
