"""Attention over a sequence that two ranks share, from one call for each pair of a query block and a key block."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from tests.helpers import assert_close, host, normal, put

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("route", "dtype", "steps"), [("fused", "bfloat16", 128), ("fused", "bfloat16", 72), ("unfused", "float64", 72)]
)
def test_blocks_merged_by_lse_equal_the_whole(route, dtype, steps, causal):
    """Under a causal mask, a block is causal against its own keys, sees all earlier ones, and skips the later ones."""
    q, k, v, dy = normal(np.random.default_rng(0), (4, 2, 4, 2 * steps, 64), dtype)
    expected = reference.scaled_dot_product_attention(q, k, v, causal=causal)
    blocks = [np.s_[:, :, :steps], np.s_[:, :, steps:]]
    grads = {name: np.zeros(q.shape) for name in "qkv"}

    for own in blocks:
        seen = blocks[: blocks.index(own) + 1] if causal else blocks
        ops = [dnn.ScaledDotProductAttention(causal=causal and keys == own, route=route) for keys in seen]
        inputs = [(put(q[own]), put(k[keys]), put(v[keys])) for keys in seen]
        results = [op.forward(*arrays) for op, arrays in zip(ops, inputs, strict=True)]
        parts = [(host(y).astype("float64"), host(saved.lse)) for y, saved in results]

        lse = np.logaddexp.reduce([part_lse for _, part_lse in parts])
        y = sum(part * np.exp(part_lse - lse)[..., None] for part, part_lse in parts).astype(q.dtype)
        assert_close(y, expected.y[own], dtype, "y")
        np.testing.assert_allclose(lse, expected.lse[own], rtol=0, atol=1e-10 if dtype == "float64" else 5e-3)

        for op, arrays, keys in zip(ops, inputs, seen, strict=True):
            found = op.backward(put(dy[own]), *arrays, y=put(y), saved=[put(lse)])
            for name, block in zip("qkv", (own, keys, keys), strict=True):
                grads[name][block] += host(getattr(found, name)).astype("float64")

    wanted = reference.scaled_dot_product_attention_backward(dy, q, k, v, causal=causal)
    for name, total in grads.items():
        for block in blocks:
            assert_close(total[block], getattr(wanted, name)[block], dtype, f"the gradient of {name}")
