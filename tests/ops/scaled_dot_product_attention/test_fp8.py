"""FP8 attention on a GPU, against the reference."""

import random

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from tests.helpers import assert_close, blank, host, normal, put
from tests.ops.scaled_dot_product_attention.cases import PAGED

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("dtype", "tolerance"), [("float8_e4m3fn", 2**-4), ("float8_e5m2", 2**-3)])
@pytest.mark.parametrize("causal", [False, True])
def test_fp8_with_scales(causal, dtype, tolerance):
    """The tolerance is half a unit in the type's last place."""
    q, k, v = normal(np.random.default_rng(0), (3, 2, 4, 128, 64), dtype, 4)
    scales = {"q_descale": 0.25, "k_descale": 0.3, "v_descale": 0.5, "out_scale": 8.0}
    op, inputs = dnn.ScaledDotProductAttention(causal=causal), [put(x) for x in (q, k, v)]
    y, saved = op.forward(*inputs, **{name: dnn.asarray([value], "float32") for name, value in scales.items()})
    exact = (x.astype("float64") * by for x, by in zip((q, k, v), scales.values(), strict=False))
    expected = reference.scaled_dot_product_attention(*exact, causal=causal)
    assert y.spec.dtype == dtype and reference.relative_error(host(y), 8 * expected.y) < tolerance
    assert_close(saved.lse, expected.lse, "float16")
    with pytest.raises(dnn.NotSupportedError, match="FP8 attention only trains at 128"):
        op.backward(y, *inputs, y=y, saved=saved)


def test_fp8_without_keys_clears_an_output_with_gaps():
    q, k, v = normal(np.random.default_rng(0), (3, 2, 4, 128, 64), "float8_e4m3fn")
    op = dnn.ScaledDotProductAttention()
    y = op(put(q), put(k), put(v), kv_lengths=[0, 128], out=blank(op.infer(q, k, v), "qkv"))
    expected = reference.scaled_dot_product_attention(q, k, v, kv_lengths=[0, 128]).y
    assert reference.relative_error(host(y), expected) < 2**-4 and not host(y)[0].any()
    none = put(k[:, :, :0])
    assert not host(op(put(q), none, none, out=blank(op.infer(q, k, v), "qkv"))).any()


@pytest.mark.parametrize("form", ["dense", "lengths", "paged"])
def test_fp8_with_one_query(form):
    """The tolerance is half a unit in the type's last place."""
    rng, cache = np.random.default_rng(0), (8, 2, 16, 64) if form == "paged" else (2, 2, 100, 64)
    q, k, v = (normal(rng, shape, "float8_e4m3fn") for shape in ((2, 4, 1, 64), cache, cache))
    values = {} if form == "dense" else {"kv_lengths": PAGED["kv_lengths"]}
    values |= {"page_table": PAGED["page_table"]} if form == "paged" else {}
    op = dnn.ScaledDotProductAttention(causal="bottom_right")
    y, saved = op.forward(put(q), put(k), put(v), **values)
    expected = reference.scaled_dot_product_attention(q, k, v, **values)
    assert reference.relative_error(host(y), expected.y) < 2**-4
    assert_close(saved.lse, expected.lse, "float16")


def check_backward(
    dtype="float8_e4m3fn", steps=256, keys=256, kv_heads=4, layout="packed", more=(), shift=0, **options
):
    """A gradient goes through three roundings, so the tolerance is a whole unit in the type's last place."""
    rng, tolerance = np.random.default_rng(0), {"float8_e4m3fn": 2**-3, "float8_e5m2": 2**-2}[dtype]
    q, dy = normal(rng, (2, 2, 4, steps, 128), dtype, 4)
    k, v = normal(rng, (2, 2, kv_heads, keys, 128), dtype, 4)
    descales = {"q_descale": 0.25, "k_descale": 0.3, "v_descale": 0.5, "dy_descale": 0.125 * 2.0**shift}
    *real, given = (x.astype("float64") * by for x, by in zip((q, k, v, dy), descales.values(), strict=True))
    masks = {name: options[name] for name in ("causal", "window", "scale") if name in options}
    expected = reference.scaled_dot_product_attention_backward(given, *real, **masks)
    scales = {f"d{name}_scale": 100 / abs(x).max() for name, x in zip("qkv", expected, strict=False)}
    numbers = descales | scales | {"out_scale": 16.0} | dict(more)
    keywords = {name: dnn.asarray([value], "float32") for name, value in numbers.items()}

    op, inputs = dnn.ScaledDotProductAttention(**options), [put(x, layout) for x in (q, k, v)]
    y, saved = op.forward(*inputs, **keywords)
    out = [spec and blank(spec) for spec in op.infer_backward(*inputs, **keywords)]
    grads = op.backward(put(dy, layout), *inputs, y=y, saved=saved, out=out, **keywords)
    for found, wanted, scale in zip(grads, expected, scales.values(), strict=False):
        assert found.spec.dtype == dtype and reference.relative_error(host(found), wanted * scale) < tolerance
        # A fault in a few steps would pass for rounding. Steps with a small gradient are mostly that.
        errors, norms = (np.square(x).sum((0, 1, 3)) ** 0.5 for x in (host(found) - wanted * scale, wanted * scale))
        assert (errors < 2 * tolerance * np.maximum(norms, np.median(norms[norms > 0])))[2:].all()


BACKWARD = {
    "plain": {},
    "e5m2": {"dtype": "float8_e5m2"},
    "causal": {"causal": True},
    "window": {"window": (40, 0)},
    "window on both sides": {"window": (40, 9)},
    "window, more queries": {"window": (40, 9), "keys": 128},
    "causal, more keys": {"causal": True, "steps": 128, "keys": 384},
    "grouped": {"kv_heads": 2, "causal": True},
    "multi-query": {"kv_heads": 1},
    "partial tiles": {"steps": 100, "keys": 301},
    "partial tiles, causal, grouped": {"steps": 77, "keys": 77, "causal": True, "kv_heads": 2},
    "one query": {"steps": 1},
    "long": {"steps": 128, "keys": 4096},
    "bshd, causal": {"layout": "bshd", "causal": True, "steps": 200, "keys": 200},
    "few keys": {"keys": 9},
    "bshd": {"layout": "bshd", "scale": 0.05},
    "tiny dy": {"shift": -30},
    "huge dy": {"shift": 30},
    "own scale": {"more": {"dscores_scale": 256.0}},
    "dynamic": {"dynamic": True, "steps": 200, "keys": 200},
    "deterministic": {"deterministic": True},
}


@pytest.mark.parametrize("name", BACKWARD)
def test_backward(name):
    check_backward(**BACKWARD[name])


@pytest.mark.parametrize("seed", range(12))
def test_backward_of_a_random_mix(seed):
    rng = random.Random(seed)
    check_backward(
        dtype=rng.choice(["float8_e4m3fn", "float8_e5m2"]),
        steps=rng.choice([rng.randint(2, 400), 128]),
        keys=rng.choice([rng.randint(16, 400), 256]),
        kv_heads=rng.choice([1, 2, 4]),
        layout=rng.choice(["packed", "bshd", "qkv"]),
        causal=rng.random() < 0.5,
        window=rng.choice([None, None, (rng.randint(16, 200), rng.choice([None, 0, 20]))]),
    )
