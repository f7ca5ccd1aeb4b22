"""Both kinds of attention, at lengths, batches and numbers of tokens that change."""

import functools

import numpy as np
import pytest

import cudnn_py as dnn
from tests.dynamic.calls import (
    LATER,
    SIZES,
    DeviceArrays,
    building_nothing,
    check_both_passes,
    check_output,
    check_series,
)
from tests.dynamic.cases import attention, multi_head
from tests.helpers import assert_close, normal
from tests.ops.attention import spoil_padding
from tests.ops.scaled_dot_product_attention.cases import SHORT

pytestmark = pytest.mark.gpu

BATCHES = {"sizes": (5, 7, 6, 8, 9, 11, 12, 14), "later": (10, 13)}


def offsets(size):
    """Four sequences, of which one is empty, and three unused tokens."""
    return [0, 7, 7, size - 25, size - 3]


OPTIONS = {
    "causal": lambda size: {"causal": True},
    "bottom right": lambda size: {"causal": "bottom_right", "steps": size - 60},
    "bottom right, more queries": lambda size: {"causal": "bottom_right", "keys": size - 60},
    "window": lambda size: {"window": (9, 4)},
    "window, bottom right": lambda size: {"window": (9, None), "causal": "bottom_right", "steps": size - 60},
    "only the keys change": lambda size: {"steps": 40},
    "only the keys change, causal": lambda size: {"steps": 40, "causal": True},
    "only the queries change": lambda size: {"keys": 40},
    "shared heads": lambda size: {"kv_heads": 2, "v_size": 32, "causal": True},
    "lengths": lambda size: SHORT,
    "lengths that change": lambda size: {"q_lengths": [size, 0], "kv_lengths": [size - 9, size]},
    "lengths on the device": lambda size: {"q_lengths": [size, 7], "kv_lengths": [50, size], "on_device": True},
    "lengths of keys, bottom right": lambda size: {"kv_lengths": [50, 71], "causal": "bottom_right"},
    "mask": lambda size: {"mask": (2, 1, size, size)},
    "mask of keys": lambda size: {"mask": (2, 1, 1, size)},
    "bias": lambda size: {"bias": (1, 4, size, size)},
    "bias and mask, causal": lambda size: {"bias": (2, 4, size, size), "mask": (1, size), "causal": True},
    "ragged": lambda size: {"q_offsets": offsets(size), "kv_offsets": offsets(size), "causal": True},
    "ragged, the same offsets": lambda size: {
        "q_offsets": offsets(90),
        "kv_offsets": offsets(80),
        "q_tokens": size,
        "kv_tokens": size,
    },
    "ragged on the device": lambda size: {
        "q_offsets": offsets(size),
        "kv_offsets": offsets(size),
        "on_device": True,
        "max_q_length": size - 30,
        "max_kv_length": size - 30,
    },
}


def with_options(name):
    def make(size, dynamic):
        case = attention(size, dynamic=dynamic, **OPTIONS[name](size))
        spoil_padding(case)
        return case

    return make


@pytest.mark.parametrize("layout", ["packed", "bshd"])
def test_both_memory_orders(tensors, layout):
    check_series(tensors, attention, layout=layout)
    check_series(tensors, attention, layout=layout, out=True)
    check_series(tensors, attention, check_output, layout=layout)


def test_device_arrays():
    check_series(DeviceArrays(), attention)
    check_series(DeviceArrays(), attention, check_output, out=True)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option(tensors, name):
    check_series(tensors, with_options(name))


@pytest.mark.parametrize("name", ["causal", "only the keys change", "ragged"])
def test_by_default(tensors, name):
    check_series(tensors, with_options(name), dynamic=None)


def test_lengths_far_below_the_smallest_capacity(tensors):
    check_series(tensors, attention, sizes=(19, 22, 24, 29, 32, 17, 16, 2, 1), later=(21, 26))


def test_a_batch_that_changes(tensors):
    check_series(tensors, lambda size, dynamic: attention(40, batch=size, dynamic=dynamic), **BATCHES)


def test_slices_of_one_array(torch, tensors):
    def thirds(whole):
        return whole.permute(2, 0, 3, 1, 4).unbind()

    def check(size):
        case = attention(size, causal=True, dynamic=True)
        qkv = tensors.put(np.stack([case.arrays[name] for name in "qkv"]).transpose(1, 3, 0, 2, 4))
        y, saved = case.op.forward(*thirds(qkv))
        case.check_output(y, None)
        out = (*thirds(torch.full_like(qkv, torch.nan)), None)
        case.check_grads(case.op.backward(tensors.put(case.dy, "bshd"), *thirds(qkv), y=y, saved=saved, out=out))

    for size in SIZES:
        check(size)
    with building_nothing():
        for size in LATER:
            check(size)


@pytest.mark.parametrize("options", [{}, {"causal": True, **SHORT}], ids=["plain", "causal, lengths"])
def test_both_passes_draw_the_same_mask(tensors, options):
    def make(length, dynamic):
        case = attention(length, size=64, dropout=0.25, seed=7, dynamic=dynamic, **options).with_its_mask()
        assert options or abs((case.keep == 0).mean() - 0.25) < 0.02
        return case

    check_series(tensors, make)


@pytest.mark.parametrize("dynamic", [True, None])
@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
def test_pages_with_a_batch_and_a_table_that_change(tensors, on_device, dynamic):
    def check(batch, width):
        rng = np.random.default_rng(batch * width)
        table, lengths = rng.integers(0, 7, (batch, width)).tolist(), rng.integers(1, 16 * width, batch).tolist()
        pages = {"page_size": 16, "page_table": table, "kv_lengths": [16 * width, *lengths[1:]]}
        case = attention(1, batch=batch, kv_heads=2, on_device=on_device, dynamic=dynamic, **pages)
        case.arrays["k"][7] = case.arrays["v"][7] = np.nan  # no row has this page
        check_output(tensors, case)

    for batch, width in [(2, 2), (3, 3), (4, 1), (5, 5), (7, 6), (6, 7), (5, 6), (8, 8), (9, 9)]:
        check(batch, width)
    with building_nothing():
        for batch, width in [(6, 5), (7, 7), (5, 7), (6, 1)]:
            check(batch, width)


@pytest.mark.parametrize(("batch", "steps", "dynamic"), [(1, 1, None), (3, 1, None), (3, 4, True)])
@pytest.mark.parametrize("form", ["cache", "bshd cache", "concatenated"])
def test_decoding(torch, tensors, form, batch, steps, dynamic):
    """The keys that are not decoded yet are NaN. The last sizes are at and beside the smallest capacity."""
    rng, op = np.random.default_rng(0), dnn.ScaledDotProductAttention(causal="bottom_right", dynamic=dynamic)
    k, v = (normal(rng, (batch, 2, 4200, 16), "float16") for _ in range(2))
    layout = "bshd" if form == "bshd cache" else "packed"
    wholes, caches = ([tensors.put(x, layout) for x in pair] for pair in ((k, v), [np.full_like(k, np.nan)] * 2))

    def check(keys):
        for whole, cache in zip(wholes, caches, strict=True):
            cache[:, :, :keys] = whole[:, :, :keys]
        given = [cache[:, :, :keys] for cache in caches]
        if form == "concatenated":
            given = [torch.cat([x[:, :, :-1], x[:, :, -1:]], 2) for x in given]
        q = normal(rng, (batch, 4, steps, 16), "float16")
        expected = dnn.reference.scaled_dot_product_attention(q, k[:, :, :keys], v[:, :, :keys], causal="bottom_right")
        assert_close(op(tensors.put(q), *given), expected.y, "float16", f"the output for {keys} keys")

    for keys in range(120, 126):
        check(keys)
    with building_nothing():
        for keys in (*range(126, 134), 1000, 4095):
            check(keys)
    check(4096)
    check(4097)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "residual": True, "axes": ("time", "batch", "vector")},
        {"q_lengths": [20, 7, 0], "kv_lengths": [9, 36, 90], "residual": True},
        {"q_lengths": [20, 7, 0], "kv_lengths": [9, 36, 90], "on_device": ("q_lengths", "kv_lengths")},
        {"dtype": "float32"},
    ],
    ids=str,
)
def test_multi_head(tensors, options):
    def make(size, dynamic):
        case = multi_head(size, dynamic=dynamic, **options)
        spoil_padding(case)
        return case

    check_series(tensors, make)


def test_multi_head_by_default(tensors):
    check_series(tensors, multi_head, check_output, dynamic=None)


def test_multi_head_into_device_arrays():
    check_series(DeviceArrays(), multi_head, check_both_passes, out=True)


def test_multi_head_on_one_query_and_growing_keys(tensors):
    check_series(tensors, functools.partial(multi_head, steps=1), check_output)
