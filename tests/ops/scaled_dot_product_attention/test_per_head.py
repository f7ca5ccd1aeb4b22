"""Sinks and ALiBi at their extremes, on a GPU. `OPTIONS` has them with each form of batch."""

import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import Guarded, host
from tests.ops.scaled_dot_product_attention.cases import PAGED, PER_HEAD, RAGGED, SHORT, DotProductCase

pytestmark = pytest.mark.gpu

each_term = pytest.mark.parametrize("term", PER_HEAD)
each_way = pytest.mark.parametrize(("dtype", "steps"), [("float16", 40), ("float16", 1), ("float64", 40)])


@each_way
@pytest.mark.parametrize("options", [{}, {"mask": (2, 4, 1, 1)}], ids=["plain", "hidden rows"])
def test_a_sink_of_minus_infinity_is_none_and_a_high_one_takes_all(options, dtype, steps):
    case = DotProductCase(dtype, steps=steps, sinks=True, **options)
    case.arrays["sinks"][:3] = -np.inf, -200, 200
    if options:
        case.arrays["mask"][0], case.arrays["mask"][1] = False, True
    case.check()


@each_way
@each_term
def test_nan_reaches_the_output_of_its_head_alone(term, dtype, steps):
    case = DotProductCase(dtype, steps=steps, **{term: True})
    case.arrays[term][1] = np.nan
    is_nan = np.isnan(host(case.op(**case.upload())))
    assert is_nan[:, 1].all() and not is_nan[:, [0, 2, 3]].any()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("options", [SHORT, RAGGED], ids=["padded", "ragged"])
def test_nan_in_padding_does_not_reach_the_gradient_of_the_sinks(options, dtype):
    case = DotProductCase(dtype, sinks=True, **options)
    case.dy[(1, slice(None), slice(7, None)) if options is SHORT else slice(-3, None)] = np.nan
    case.check()


LONG = {"keys": 700, "kv_heads": 2, "size": 64, "causal": "bottom_right", "alibi_slopes": True}
ALIBI = {
    "lengths": {"steps": 140, "q_lengths": [133, 7], "kv_lengths": [190, 671]},
    "more queries than keys": {"steps": 140, "q_lengths": [133, 70], "kv_lengths": [19, 671], "on_device": True},
    "ragged": RAGGED,
    "one query": {"steps": 1},
    "one query, top left": {"steps": 1, "causal": False},
    "one query, lengths": {"steps": 1, "kv_lengths": [50, 671], "on_device": True},
    "one query, idle": {"steps": 1, "q_lengths": [0, 1], "kv_lengths": [50, 671]},
    "one query, window": {"steps": 1, "kv_lengths": [50, 671], "window": (200, None)},
    "one query, ragged keys": {"steps": 1, "kv_offsets": [0, 50, 671]},
    "one query, soft cap": {"steps": 1, "softcap": 1.5, "sinks": True},
    "one query, bias and mask": {"steps": 1, "causal": False, "bias": (1, 4, 1, 700), "mask": (2, 1, 1, 700)},
    "one query, pages": PAGED | {"steps": 1, "page_size": 128, "kv_lengths": [500, 300]},
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("form", ALIBI)
def test_alibi_follows_each_sequences_diagonal(form, dynamic):
    case = DotProductCase("float16", route="fused", dynamic=dynamic, **LONG | ALIBI[form])
    if "kv_lengths" in ALIBI[form] and "page_table" not in ALIBI[form]:
        case.arrays["k"][1, :, 671:] = case.arrays["v"][1, :, 671:] = np.nan
    case.check()


def test_alibi_with_dropout_on_one_query():
    DotProductCase(
        "float16", steps=1, keys=64, size=64, dropout=0.25, seed=7, alibi_slopes=True
    ).with_its_mask().check()


@pytest.mark.parametrize("steps", [1, 3, 40])
def test_alibi_from_the_bottom_right_at_dynamic_sizes(steps):
    DotProductCase(steps=steps, keys=300, kv_heads=2, causal="bottom_right", dynamic=True, alibi_slopes=True).check()


@pytest.mark.parametrize("layout", ["packed", "bshd"])
@pytest.mark.parametrize("steps", [1, 3])
def test_decoding_with_sinks_and_shared_heads(steps, layout):
    options = {"causal": "bottom_right", "route": "decoding", "dynamic": True, "sinks": True}
    DotProductCase(steps=steps, keys=300, kv_heads=2, size=64, **options).check(layout)


@each_term
@pytest.mark.parametrize("options", [{"dynamic": True}, {"deterministic": True}, {"allow_copy": False}], ids=str)
def test_with_the_options_of_every_operation(options, term):
    DotProductCase(causal=True, route="fused", **options, **{term: True}).check("bshd", dy_layout="bshd")


@each_term
def test_with_dropout(term):
    DotProductCase("float16", keys=64, size=64, dropout=0.25, seed=7, **{term: True}).with_its_mask().check()


@each_term
def test_several_tiles(term):
    DotProductCase(batch=1, steps=700, keys=700, size=128, kv_heads=2, causal=True, **{term: True}).check("bshd")


@pytest.mark.parametrize(("batch", "steps", "route"), [(20_000, 1, "fused"), (2, 10_000, "unfused")])
def test_sinks_on_so_many_rows_that_graphs_rescale_them(batch, steps, route):
    DotProductCase("float16", batch, steps=steps, keys=8, size=8, sinks=True, route=route).check()


def test_a_slice_of_a_wider_page_table():
    case = DotProductCase(route="fused", steps=1, on_device=True, **PAGED)
    table = Guarded(dnn.TensorSpec((2, 4), "int32", (9, 1)), case.arrays["page_table"])
    inputs = case.upload() | {"page_table": table}
    case.check_output(case.op(**inputs), inputs)
