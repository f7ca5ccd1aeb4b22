"""Scaled dot-product attention's reference, against finite differences and against PyTorch on the CPU."""

import numpy as np
import pytest

from cudnn_py import reference
from tests.ops.scaled_dot_product_attention.cases import OPTIONS, DotProductCase
from tests.reference.checks import assert_gradient


@pytest.mark.parametrize("name", [name for name in OPTIONS if "page" not in name])
def test_dot_product_gradients(name):
    case = DotProductCase("float64", **OPTIONS[name])
    for name, gradient in case.expected_grads().items():
        if gradient is not None:
            assert_gradient(case.expected_output, case.dy, case.arrays[name], gradient)


@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"mask": (2, 1, 40, 72)}, {"bias": (4, 40, 72), "scale": 0.7}], ids=str
)
def test_dot_product_matches_pytorch(options):
    torch = pytest.importorskip("torch")
    case = DotProductCase("float64", kv_heads=2, v_size=8, **options)
    q, k, v, *extra = (torch.tensor(x, requires_grad=x.dtype != bool) for x in case.arrays.values())
    y = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, *extra, is_causal=case.op.causal, scale=case.op.scale, enable_gqa=True
    )
    y.backward(torch.tensor(case.dy))
    assert reference.relative_error(case.expected_output(), y.detach()) < 1e-12
    for found, leaf in zip(case.expected_grads().values(), (q, k, v, *extra), strict=False):
        assert found is None or reference.relative_error(found, leaf.grad) < 1e-12


@pytest.mark.parametrize(("causal", "shift"), [(False, 0), (True, 0), ("bottom_right", 32)])
def test_alibi_is_a_bias_of_distances(causal, shift):
    arrays = DotProductCase("float64", alibi_slopes=True).arrays
    found = reference.scaled_dot_product_attention(**arrays, causal=causal)
    slopes = arrays.pop("alibi_slopes").astype("float64")
    bias = [[[-slope * abs(i + shift - j) for j in range(72)] for i in range(40)] for slope in slopes]
    assert (
        reference.relative_error(found.y, reference.scaled_dot_product_attention(**arrays, bias=bias, causal=causal).y)
        < 1e-12
    )


def test_a_sink_counts_in_the_sum_alone():
    q, k, v, sinks = DotProductCase("float64", sinks=True).arrays.values()
    powers = np.exp(q @ k.mT / 4)
    total = powers.sum(-1) + np.exp(sinks)[:, None]
    y, lse = reference.scaled_dot_product_attention(q, k, v, sinks=sinks)
    assert reference.relative_error(y, powers @ v / total[..., None]) < 1e-12
    assert reference.relative_error(lse, np.log(total)) < 1e-12


def test_ragged_and_paged_batches_are_their_sequences_one_by_one():
    ragged, paged = DotProductCase("float64", **OPTIONS["ragged"]), DotProductCase("float64", **OPTIONS["paged"])
    (a, b), (c, d) = ragged.values["q_offsets"][1:3], ragged.values["kv_offsets"][1:3]
    q, k, v = (
        ragged.arrays[name][span].swapaxes(0, 1)[None]
        for name, span in zip("qkv", (slice(a, b), slice(c, d), slice(c, d)), strict=True)
    )
    alone = reference.scaled_dot_product_attention(q, k, v)
    assert reference.relative_error(ragged.expected_output()[a:b], alone.y[0].swapaxes(0, 1)) < 1e-12
    assert reference.relative_error(alone.lse, np.log(np.exp(q @ k.mT / 4).sum(-1))) < 1e-12

    row, length = paged.values["page_table"][1], paged.values["kv_lengths"][1]
    k, v = (np.hstack([paged.arrays[name][page] for page in row])[None, :, :length] for name in "kv")
    alone = reference.scaled_dot_product_attention(paged.arrays["q"][1:2], k, v)
    assert reference.relative_error(paged.expected_output()[1:2], alone.y) < 1e-12
