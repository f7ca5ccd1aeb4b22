"""Batch norm on a GPU, against the reference."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py._core.copies import copying
from tests.helpers import FLOATS, assert_close, host, put
from tests.ops.batch_norm.cases import BatchNormCase

pytestmark = pytest.mark.gpu

both_modes = pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])
both_layouts = pytest.mark.parametrize("layout", ["packed", "channels_last"])
all_types = pytest.mark.parametrize("dtype", FLOATS)


@both_modes
@both_layouts
@all_types
@pytest.mark.parametrize("shape", [(1000, 2), (7, 3, 11), (6, 8, 5, 3), (3, 5, 2, 4, 3), (9, 1, 5), (1, 4, 6, 6)])
def test_shapes(shape, dtype, layout, training):
    BatchNormCase(shape, dtype, training=training).check(layout, dy_layout=layout)


@both_modes
@both_layouts
@all_types
@pytest.mark.parametrize("shape", [(40, 6), (12, 3, 5, 2), (1100, 2, 3)])
def test_per_activation(shape, dtype, layout, training):
    BatchNormCase(shape, dtype, training=training, mode="per_activation").check({"x": layout})


@both_modes
@both_layouts
@all_types
@pytest.mark.parametrize("channels", [8, 6])
@pytest.mark.parametrize(("activation", "residual"), [("relu", False), ("relu", True), (None, True)])
def test_relu_and_residual(activation, residual, channels, dtype, layout, training):
    BatchNormCase((6, channels, 5, 3), dtype, residual=residual, activation=activation, training=training).check(layout)


@all_types
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize(
    ("training", "route"),
    [
        (True, "persistent"),
        (True, "transposed"),
        (True, "per_activation"),
        (False, "per_activation"),
        (False, "spatial"),
    ],
)
def test_each_route_for_channels_last(training, route, activation, dtype):
    case = BatchNormCase(dtype=dtype, training=training, route=route, activation=activation, residual=bool(activation))
    case.check("channels_last")
    assert case.op.plan(**case.upload("channels_last")).route == route


@both_layouts
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((6, 8, 5, 3), "float16", {}),
        ((6, 8, 5, 3), "bfloat16", {"activation": "relu", "residual": True, "parameters": "bfloat16"}),
        ((5, 7, 33), "float32", {"without": ["scale", "bias"]}),
        ((3, 130, 7, 7), "float16", {"activation": "relu", "residual": True}),
        ((1, 40, 9, 9), "float32", {"residual": True, "update": "return"}),
        ((12, 3, 5, 2), "float16", {"mode": "per_activation"}),
        ((33, 7, 3, 3), "bfloat16", {"activation": "relu", "residual": True}),  # a sample in each row
        ((35, 1376, 7, 7), "float16", {"residual": True}),  # and that in two halves
        ((32, 3, 4, 4), "float32", {"without": ["bias"]}),  # with channels last, many samples in a row
        ((3, 40, 17, 17), "float16", {"activation": "relu"}),  # the widest tile
    ],
)
def test_inference_as_a_graph(shape, dtype, options, layout):
    BatchNormCase(shape, dtype, training=False, route="graph", **options).check(layout)


def test_inference_on_enough_channels_last_for_a_wider_tile():
    BatchNormCase((2**16 + 3, 128), "float16", training=False, activation="relu", residual=True).check(backward=False)


@pytest.mark.parametrize(
    ("shape", "layout"), [((140_001, 4, 5), "channels_last"), ((530_000, 2, 2), "packed"), ((16, 33_000, 2), "packed")]
)
def test_inference_as_a_graph_on_more_rows_than_one_launch_takes(shape, layout):
    case = BatchNormCase(shape, "float16", training=False, route="graph")
    case.dy += 1 + case.arrays["x"] / 4
    case.check(layout)


@pytest.mark.parametrize(
    ("route", "layout", "shape", "dtype", "options"),
    [
        ("graph", "channels_last", (6, 8, 5, 3), "float16", {}),
        ("graph", "channels_last", (3, 24, 7), "bfloat16", {"activation": "relu", "residual": True}),
        ("graph", "packed", (700, 16), "float32", {"without": ["scale", "running_mean", "running_var"]}),
        ("graph", "packed", (700, 16), "float32", {"without": ["running_mean"], "momentum": 0.6, "update": "return"}),
        ("summed", "packed", (6, 8, 5, 3), "float16", {}),
        ("summed", "packed", (5, 3, 1000), "bfloat16", {"activation": "relu", "residual": True}),
        ("summed", "packed", (3, 130, 50), "float16", {}),
        ("summed", "packed", (1, 7, 33), "float16", {"without": ["scale", "bias"]}),
        ("summed", "misaligned", (6, 8, 5, 3), "float16", {"parameters": "float16"}),
        ("persistent", "packed", (32, 16, 56, 56), "float16", {}),
        ("spatial", "packed", (6, 8, 5, 3), "float16", {}),
    ],
)
def test_training_routes_for_large_data(route, layout, shape, dtype, options):
    BatchNormCase(shape, dtype, route=route, **options).check(layout, dy_layout=layout)


@pytest.mark.parametrize("route", [None, "summed"])
@pytest.mark.parametrize(("spread", "offset", "size"), [(1e-3, 0, 1e-3), (1e-4, 0, 1e-5), (5e3, 0, 1e4), (1, 200, 1)])
def test_the_ends_of_float16_with_channels_first(spread, offset, size, route):
    """The persistent backward kernel sums `dy * x` in fixed point, and is far off at the second of these."""
    case = BatchNormCase((32, 16, 56, 56), "float16", route=route)
    case.arrays["x"] = (case.arrays["x"].astype("float64") * spread + offset).astype("float16")
    case.dy = (case.dy.astype("float64") * size).astype("float16")
    case.check()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_huge_data_with_channels_first(dtype):
    case = BatchNormCase((32, 16, 56, 56), dtype)
    case.arrays["x"] = (case.arrays["x"].astype("float64") * 1e14).astype(case.dy.dtype)
    case.check()


@both_layouts
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_channel_and_no_other(value, layout):
    case = BatchNormCase((32, 16, 56, 56), "float16")
    case.arrays["x"][3, 5, 2, 1] = value
    inputs = case.upload(layout)
    finite = np.isfinite(host(case.op(**inputs)))
    assert not finite[:, 5].any() and np.delete(finite, 5, 1).all()
    assert np.isfinite(host(inputs["running_var"])).tolist() == [channel != 5 for channel in range(16)]


@both_layouts
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("training", "without"),
    [
        (True, ["scale"]),
        (True, ["bias"]),
        (True, ["running_mean"]),
        (True, ["running_var"]),
        (True, ["scale", "bias", "running_mean", "running_var"]),
        (False, ["scale"]),
        (False, ["bias"]),
        (False, ["scale", "bias"]),
    ],
)
def test_optional_inputs(training, without, dtype, layout):
    BatchNormCase(dtype=dtype, training=training, without=without, activation="relu").check(layout)


@both_modes
@pytest.mark.parametrize(
    "options",
    [{"eps": 0.0}, {"eps": 0.5}, {"momentum": 0.0}, {"momentum": 1.0}, {"update": "return"}, {"autotune": True}],
    ids=str,
)
@both_layouts
def test_options(options, layout, training):
    BatchNormCase(training=training, activation="relu", residual=True, **options).check(layout)


def test_returned_statistics_may_be_left_out():
    BatchNormCase(update="return", without=["running_mean", "running_var"]).check()


@both_modes
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_parameters_in_the_type_of_the_data(dtype, training):
    BatchNormCase(dtype=dtype, parameters=dtype, training=training).check()


@both_modes
def test_saved_statistics(training):
    case = BatchNormCase(training=training)
    _, saved = case.op.forward(**case.upload())
    expected = reference.batch_norm(**case.arrays, training=training)
    assert_close(saved.mean, expected.mean, "float32")
    assert_close(saved.inv_std, expected.inv_std, "float32")


def test_inference_gradient_survives_a_later_update_of_the_statistics():
    case = BatchNormCase(training=False)
    inputs = case.upload()
    _, saved = case.op.forward(**inputs)
    dnn.BatchNorm(momentum=0.9)(**inputs)
    case.check_grads(case.op.backward(put(case.dy), **inputs, saved=saved))


@both_layouts
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("size", [1e-20, 1e-8, 1e20])
def test_very_small_and_large_gradients(size, dtype, layout):
    """With channels first, cuDNN's persistent backward kernel is 2% off at 1e-8, and gives NaN at 1e20."""
    case = BatchNormCase((32, 16, 28, 28), dtype)
    case.dy = (case.dy.astype("float64") * size).astype(case.dy.dtype)
    case.check(layout)


@both_layouts
@pytest.mark.parametrize(("training", "route"), [(True, None), (False, None), (False, "graph")])
def test_relu_passes_nan_on(layout, training, route):
    case = BatchNormCase(dtype="float16", activation="relu", residual=True, training=training, route=route)
    case.arrays["residual"][1, 2, 3, 0] = np.nan
    assert np.argwhere(np.isnan(host(case.op(**case.upload(layout))))).tolist() == [[1, 2, 3, 0]]


@pytest.mark.parametrize(
    ("shape", "mode"), [((1, 4), "spatial"), ((1, 4, 1, 1), "spatial"), ((1, 4, 3), "per_activation")]
)
def test_one_value_per_channel(shape, mode):
    case = BatchNormCase(shape, mode=mode, training=False)
    case.check()
    inputs = case.upload()
    with pytest.raises(dnn.BadParamError, match="one value per channel"):
        dnn.BatchNorm(mode=mode).forward(**inputs)
    assert inputs["running_mean"].is_untouched() and inputs["running_var"].is_untouched()


@both_modes
@pytest.mark.parametrize("update", ["inplace", "return"])
@pytest.mark.parametrize("shape", [(0, 4), (0, 4, 3, 3), (5, 4, 0), (5, 0, 3)])
def test_empty_batch(shape, update, training):
    case = BatchNormCase(shape, training=training, update=update, activation="relu", residual=True)
    _, grads = case.check()
    assert not host(grads.scale).any() and not host(grads.bias).any()


@both_modes
@pytest.mark.parametrize(
    ("shape", "mode", "layout"),
    [
        ((70_000, 2, 3), "spatial", "packed"),
        ((70_000, 2, 3), "spatial", "channels_last"),
        ((70_000, 32), "spatial", "packed"),
        ((1_000_000, 2), "spatial", "packed"),
        ((1_000_000, 2, 2), "spatial", "packed"),
        ((1_000_000, 2), "per_activation", "packed"),
        ((1_000_000, 2, 2), "per_activation", "packed"),
        ((8, 70_000, 2), "spatial", "packed"),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_long_axes(dtype, shape, mode, layout, training):
    case = BatchNormCase(shape, dtype, mode=mode, training=training)
    # A sum of a million zero-mean terms cancels to almost nothing, and its relative error would say little.
    case.dy += 1 + case.arrays["x"] / 4
    case.check(layout)


@both_layouts
@pytest.mark.parametrize("limit", [7, 50, 300])
def test_inference_in_blocks(monkeypatch, limit, layout):
    """The limits make blocks of part of a channel, of some channels and of some samples."""
    monkeypatch.setattr(copying, "MAX_SPAN", limit)
    BatchNormCase((5, 9, 5, 3), training=False, eps=1e-5 + limit * 1e-9).check(layout)


@pytest.mark.parametrize(
    ("shape", "channels_last"), [((9, 4, 2**26), False), ((9, 4, 2**26), True), ((1, 36, 2**26), False)]
)
def test_more_than_two_to_the_31_elements(torch, shape, channels_last):
    """The data repeats a short pattern, so the reference needs only that."""
    case = BatchNormCase((*shape[:2], 64), "float16", training=False)
    repeats = shape[2] // 64

    def tiled(pattern):
        small = torch.from_numpy(pattern).cuda()
        return small.mT.repeat(1, repeats, 1).mT if channels_last else small.repeat(1, 1, repeats)

    def assert_tiled(found, expected):
        for sample, pattern in zip(found, expected, strict=True):
            tiles = sample.unflatten(1, (repeats, 64))
            assert_close(tiles.amax(1), pattern, "float16")
            assert_close(tiles.amin(1), pattern, "float16")

    inputs = {name: torch.from_numpy(array).cuda() for name, array in case.arrays.items()}
    inputs["x"] = tiled(case.arrays["x"])
    y, saved = case.op.forward(**inputs, out=torch.full_like(inputs["x"], torch.nan))
    assert_tiled(y, case.expected_output())
    grads, expected = case.op.backward(tiled(case.dy), **inputs, saved=saved, out=(y,)), case.expected_grads()
    assert_tiled(grads.x, expected["x"])
    assert_close(grads.scale, repeats * expected["scale"], "float16")
    assert_close(grads.bias, repeats * expected["bias"], "float16")

    with pytest.raises(dnn.NotSupportedError, match="trains on at most 2,147,483,647"):
        dnn.BatchNorm()(**inputs)
    assert np.array_equal(host(inputs["running_var"]), case.arrays["running_var"])
    del inputs, y, grads
    torch.cuda.empty_cache()
