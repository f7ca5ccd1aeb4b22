"""The right values for inputs on which some of fused attention's engines go wrong."""

import dataclasses

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.runtime.faults import FAULTS
from tests.engines import on_every_engine
from tests.helpers import assert_close, host, normal, put
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.ops.scaled_dot_product_attention.cases import PAGED, SHORT, DotProductCase

pytestmark = pytest.mark.gpu


@pytest.fixture
def everywhere(monkeypatch):
    """Takes this GPU and this cuDNN to have a fault, so that the way around it runs."""

    def apply(name):
        monkeypatch.setitem(FAULTS, name, dataclasses.replace(FAULTS[name], versions=None, capabilities=None))
        dnn.clear_cache()

    yield apply
    dnn.clear_cache()


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 1, "heads": 1, "kv_lengths": [128]},
        {"q_lengths": [128, 77], "kv_heads": 2},
        {"q_offsets": [0, 100, 228], "kv_offsets": [0, 128, 300], "causal": True},
        {"kv_lengths": [128, 99], "size": 200, "v_size": 72},
        {"kv_lengths": [128, 99], "size": 193, "v_size": 65, "deterministic": True},
        {"steps": 100},
    ],
    ids=str,
)
def test_wide_queries_with_narrower_values(options):
    DotProductCase(route="fused", **{"steps": 128, "keys": 128, "size": 256, "v_size": 128} | options).check()


def test_wide_queries_with_narrower_values_in_multi_head_attention():
    sizes = dict.fromkeys(("q_size", "k_size", "v_size", "out_proj"), 32) | {"qk_proj": 256, "v_proj": 128}
    AttentionCase("bfloat16", batch=2, steps=128, keys=128, kv_lengths=[128, 90], route="graph", **sizes).check()


def with_nan_in_the_keys_padding(case):
    for entry, length in enumerate(case.values.get("kv_lengths", ())):
        case.arrays["k"][entry, :, length:] = case.arrays["v"][entry, :, length:] = np.nan
    return case


@pytest.mark.parametrize("options", [{"kv_lengths": [263, 263]}, {"kv_heads": 2}], ids=str)
def test_one_query_with_dropout_on_every_engine(options):
    options = {"heads": 8, "steps": 1, "keys": 300, "size": 64, "dropout": 0.1, "seed": 3} | options
    case = with_nan_in_the_keys_padding(DotProductCase(route="fused", autotune=True, **options))
    on_every_engine(lambda: case.with_its_mask().check())


@pytest.mark.parametrize("options", [{}, {"mask": (64, 1, 1, 128)}, {"dropout": 0.1, "seed": 3}], ids=str)
def test_one_query_with_nan_in_the_padding_on_every_engine(options):
    options = {"batch": 64, "heads": 16, "steps": 1, "keys": 128, "size": 128, "kv_lengths": [100] * 64} | options
    case = with_nan_in_the_keys_padding(DotProductCase(route="fused", autotune=True, **options))
    inputs = case.upload()

    def check():
        if case.op.dropout:
            case.with_its_mask()
        case.check_output(case.op(**inputs), inputs)

    on_every_engine(check)


def test_nan_in_the_tails_of_pages_on_every_engine():
    case = DotProductCase(route="fused", autotune=True, size=64, **PAGED)
    for name in "kv":
        case.arrays[name][0, :, 13:] = case.arrays[name][3, :, 3:] = np.nan
    on_every_engine(case.check)


@pytest.mark.parametrize(
    "options",
    [
        {"mask": (2, 1, 1, 203)},
        {"mask": (1, 1, 300, 1), "bias": (1, 4, 1, 203)},
        {"mask": (2, 1, 1, 203), "bias": (1, 4, 300, 203), "causal": True},
        {"mask": (2, 4, 1, 1), "bias": (2, 1, 1, 1), **SHORT},
        {"mask": (2, 4, 1, 1), "steps": 1},
    ],
    ids=str,
)
def test_masks_and_biases_that_broadcast_on_every_engine(options):
    case = DotProductCase(route="fused", autotune=True, **{"steps": 300, "keys": 203, "size": 64} | options)
    inputs, y_expected, expected = case.upload(), case.expected_output(), case.expected_grads()

    def check():
        y, saved = case.op.forward(**inputs)
        assert_close(y, y_expected, case.dtype)
        case.check_saved(saved)
        grads = case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved, needs=("q", "k", "v"))
        for name in "qkv":
            assert_close(getattr(grads, name), expected[name], case.dtype, f"the gradient of {name}")

    on_every_engine(check)


def test_a_mask_of_65537_keys_is_not_expanded():
    """`dy` is 0 but for a few queries, so the reference needs only those."""
    rng, steps, rows = np.random.default_rng(0), 65537, [0, 127, 128, 40000, 65535, 65536]
    q, k, v = normal(rng, (3, 1, 1, steps, 64), "bfloat16")
    mask, dy, op = rng.random((1, 1, 1, steps)) < 0.7, np.zeros_like(q), dnn.ScaledDotProductAttention()
    dy[:, :, rows] = normal(rng, (len(rows), 64), "bfloat16")
    inputs = {"q": put(q), "k": put(k), "v": put(v), "mask": put(mask)}
    plan = op.plan_forward(**inputs)
    assert plan.workspace_size < 8 * 2**20 and plan.plan_backward().workspace_size < 64 * 2**20

    y, saved = op.forward(**inputs)
    grads, few = op.backward(put(dy), **inputs, y=y, saved=saved), (q[:, :, rows], k, v)
    assert_close(host(y)[:, :, rows], reference.scaled_dot_product_attention(*few, mask=mask).y, "bfloat16")
    expected = reference.scaled_dot_product_attention_backward(dy[:, :, rows], *few, mask=mask)
    assert_close(host(grads.q)[:, :, rows], expected.q, "bfloat16")
    assert_close(grads.k, expected.k, "bfloat16")
    assert_close(grads.v, expected.v, "bfloat16")


@pytest.mark.parametrize(
    "options",
    [{"causal": True}, {"on_device": True, "kv_heads": 2}, {"deterministic": True}, {"steps": 1}],
    ids=str,
)
@pytest.mark.parametrize("offsets", [[0, 0, 59], [0, 200, 200]], ids=str)
def test_ragged_keys_with_an_empty_sequence_beside_dense_queries(offsets, options, everywhere):
    everywhere("sdpa-empty-keys")
    DotProductCase(route="fused", kv_offsets=offsets, **options).check()


@pytest.mark.parametrize(("options", "forward"), [({}, "fused"), ({"dropout": 0.25, "seed": 7}, "unfused")], ids=str)
def test_backward_of_a_lone_row_by_another_route(options, forward, everywhere):
    everywhere("sdpa-lone-row")
    case = DotProductCase(batch=1, heads=1, steps=1, keys=64, size=64, scale=0.17, **options)
    (case.with_its_mask() if options else case).check()
    plan = case.op.plan_forward(**case.upload())
    assert (plan.route, plan.plan_backward().route) == (forward, "unfused")


def test_multi_head_attention_on_a_lone_row_by_another_route(everywhere):
    everywhere("sdpa-lone-row")
    sizes = dict.fromkeys(("q_size", "k_size", "v_size", "qk_proj", "v_proj", "out_proj"), 16)
    case = AttentionCase("float16", batch=1, steps=1, keys=9, heads=1, **sizes)
    case.check()
    assert case.op.plan_forward(**case.upload()).route != "graph"


@pytest.mark.parametrize("rate", [0.003, 0.1, 0.77])
def test_a_drawn_mask_has_its_rate_where_the_engines_would_round_it(rate, everywhere):
    everywhere("sdpa-dropout-rate")
    count = 2**20
    y = host(dnn.Dropout(rate=rate)(put(np.ones(count, "float32")), seed=dnn.asarray([5, 0], "int64")))
    dropped = y == 0
    assert abs(dropped.mean() - rate) < 4 * (rate * (1 - rate) / count) ** 0.5
    assert_close(y, ~dropped / (1 - rate), "float32")
    for distance in (1, 2, 8, 32, 64):
        assert abs(np.corrcoef(dropped[:-distance], dropped[distance:])[0, 1]) < 4 / count**0.5


@pytest.mark.parametrize("on_device", [False, True])
def test_attention_keeps_its_rate_where_the_engines_would_round_it(on_device, everywhere):
    everywhere("sdpa-dropout-rate")
    seed = dnn.asarray([7, 0], "int64") if on_device else 7
    case = DotProductCase("float16", steps=128, keys=64, size=64, dropout=0.1, seed=seed).with_its_mask()
    assert abs((case.keep == 0).mean() - 0.1) < 0.005
    case.check()


def test_dropouts_factor_has_float64s_accuracy():
    DotProductCase("float64", dropout=0.1, seed=7).with_its_mask().check()
