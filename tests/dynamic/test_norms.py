"""The four norms and batch norm, at sizes that change. Most rows have 32 elements, so that tests share kernels."""

import functools

import pytest

from tests.dynamic.calls import DeviceArrays, above, check_both_passes, check_output, check_series
from tests.dynamic.cases import layer_norm
from tests.ops.batch_norm.cases import BatchNormCase
from tests.ops.norms.cases import NormCase

pytestmark = pytest.mark.gpu

ROWS = above(256)
BATCHES = {"sizes": (25, 26, 28, 30, 32, 33), "later": (27, 29)}


@pytest.mark.parametrize("kind", ["layer", "rms"])
def test_rows(tensors, kind):
    def make(size, **options):
        return NormCase(kind, (size, 32), "float16", **options)

    check_series(tensors, make)
    check_series(tensors, make, sizes=(3, 2, 5, 6, 1), later=(4,))
    check_series(tensors, make, **ROWS)
    check_series(tensors, make, out=True, **ROWS)
    check_series(DeviceArrays(), make, **ROWS)


def test_the_output_alone(tensors):
    check_series(tensors, layer_norm, check_output)
    check_series(tensors, layer_norm, check_output, out=True, **ROWS)


def test_blocks_of_two_lengths(tensors):
    check_series(tensors, layer_norm, sizes=(531, 534, 536, 541, 512, 513, 768, 769), later=(533, 600, 1000))


def test_rows_that_lose_their_alignment_in_the_last_block(tensors):
    check_series(tensors, lambda size, dynamic: NormCase("layer", (size, 45), dynamic=dynamic), **ROWS)


def test_by_default(tensors):
    check_series(tensors, layer_norm, check_output, dynamic=None)


def test_a_batch_and_a_length_that_both_change(tensors):
    def make(size, **options):
        return NormCase("layer", (*size, 32), "float16", **options)

    sizes = [(3, 99), (2, 151), (4, 76), (7, 45), (4, 64), (3, 43)]
    check_series(tensors, make, sizes=sizes, later=[(5, 60), (2, 152)])


@pytest.mark.parametrize("layout", ["sliced", "transposed", "misaligned"])
def test_rows_that_must_be_copied(tensors, layout):
    check_series(tensors, layer_norm, layout=layout, out=True, **ROWS)


@pytest.mark.parametrize(
    "options", [{"parameters": "bfloat16"}, {"without": ("scale", "bias")}], ids=["bfloat16 parameters", "none"]
)
def test_other_parameters(tensors, options):
    def make(size, dynamic):
        return NormCase("layer", (size, 32), "bfloat16", dynamic=dynamic, **options)

    check_series(tensors, make, **ROWS)


def images(kind, batch, height, **options):
    """Each sample has four rows, with 32 elements at a height of 4."""
    if kind == "group":
        return NormCase(kind, (batch, 8, height, 4), num_groups=4, **options)
    return NormCase(kind, (batch, 4, height, 8), **options)


@pytest.mark.parametrize(
    ("kind", "layout", "route"),
    [
        *((kind, layout, None) for kind in ("instance", "group") for layout in ("packed", "channels_last")),
        ("instance", "channels_last", "fused"),
        ("instance", "packed", "rows"),
        ("group", "packed", "rows"),
    ],
)
@pytest.mark.full_library
def test_a_batch_of_images(tensors, kind, layout, route):
    def make(size, **options):
        return images(kind, size, 4, route=route, **options)

    check_series(tensors, make, layout=layout, **BATCHES)
    check_series(tensors, make, layout=layout, out=True, **above(256 if route == "fused" else 64))


@pytest.mark.full_library
def test_a_batch_of_images_by_default(tensors):
    check_series(tensors, functools.partial(images, "group", height=4), check_output, dynamic=None)


@pytest.mark.parametrize(
    ("kind", "check", "dynamic"),
    [("instance", check_both_passes, True), ("group", check_both_passes, True), ("group", check_output, None)],
)
@pytest.mark.full_library
def test_images_that_grow(tensors, kind, check, dynamic):
    check_series(tensors, functools.partial(images, kind, 2), check, dynamic=dynamic)


@pytest.mark.full_library
def test_batch_norm_on_enough_data_for_a_graph(tensors):
    def make(size, **options):
        return BatchNormCase((size, 64, 8, 8), "float16", training=False, activation="relu", **options)

    check_series(tensors, make, check_output, sizes=(515, 518, 520), later=(517,))


@pytest.mark.parametrize("layout", ["packed", "channels_last"])
@pytest.mark.parametrize(
    "options",
    [{}, {"activation": "relu", "residual": True}, {"training": False}, {"training": False, "activation": "relu"}],
    ids=str,
)
@pytest.mark.full_library
def test_batch_norm(tensors, options, layout):
    def make(size, dynamic):
        return BatchNormCase((size, 8, 2, 2), "float16", dynamic=dynamic, **options)

    check_series(tensors, make, layout=layout, **BATCHES)
    check_series(tensors, make, check_output, layout=layout, out=True, **BATCHES)
