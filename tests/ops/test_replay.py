"""Dropout in a captured CUDA graph."""

import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import assert_close, captured, host, normal, put
from tests.ops.rnn.cases import RNNCase

pytestmark = pytest.mark.gpu


def problem(name, dtype):
    rng = np.random.default_rng(0)
    if name == "dropout":
        return dnn.Dropout(rate=0.3), [normal(rng, (50, 70), dtype)]
    if name == "dot product":
        return dnn.ScaledDotProductAttention(dropout=0.3), [normal(rng, (2, 2, 24, 16), dtype) for _ in range(3)]
    if name == "rnn":
        case = RNNCase(dtype, num_layers=2, dropout=0.3)
        return case.op, list(case.arrays.values())
    op = dnn.MultiHeadAttention(heads=2, q_size=16, k_size=16, v_size=16, bias=False, dropout=0.3)
    return op, [normal(rng, (2, 24, 16), dtype) for _ in range(3)]


def bound(op, arrays, seed):
    inputs = [put(array) for array in arrays]
    forward = op.plan_forward(*inputs, seed=seed)
    first = forward.bind(*inputs, seed=seed)
    y, saved = first.result
    lead = y[0] if isinstance(y, tuple) else y
    dy = put(normal(np.random.default_rng(1), lead.spec.shape, lead.spec.dtype))
    second = forward.plan_backward().bind(dy, *inputs, y=y, saved=saved, seed=seed)
    return lambda stream=None: (first(stream=stream), second(stream=stream)), lambda: [
        host(lead),
        host(second.result[0]),
    ]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", ["dropout", "dot product", "attention"])
def test_each_replay_reads_the_seed_on_the_device(torch, name, dtype):
    (op, arrays), seed, seen = problem(name, dtype), torch.tensor([5, 0], device="cuda"), []
    work, results = bound(op, arrays, seed)
    with captured(work) as replay:
        for value in (5, 6, 5):
            seed[0] = value
            replay()
            seen.append(results())
    eager, expected = bound(op, arrays, dnn.asarray(np.array([6, 0])))
    eager()
    for again, found, other, wanted in zip(seen[2], seen[0], seen[1], expected(), strict=True):
        assert_close(again, found, dtype)
        assert_close(other, wanted, dtype)
        assert dnn.reference.relative_error(other, found) > 0.2


@pytest.mark.parametrize("name", ["dropout", "attention", "rnn"])
def test_each_replay_advances_a_dropout_state(name):
    op, arrays = problem(name, "float32")
    (work, results), (eager, expected) = (bound(op, arrays, dnn.DropoutState(5)) for _ in range(2))
    seen = []
    with captured(work) as replay:
        for _ in range(2):
            replay()
            eager()
            seen.append(results())
            for found, wanted in zip(seen[-1], expected(), strict=True):
                assert_close(found, wanted, "float32")
    assert dnn.reference.relative_error(seen[0][0], seen[1][0]) > 0.02


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_dropout_by_a_device_seed_keeps_its_mask_for_backward(torch, dtype):
    op, seed, rng = dnn.Dropout(rate=0.3), torch.tensor([5, 0], device="cuda"), np.random.default_rng(0)
    x, dy = (normal(rng, (7, 300, 41), dtype) for _ in range(2))
    y, saved = op.forward(put(x, "transposed"), seed=seed)
    seed += 64
    kept = host(y) != 0
    assert abs(kept.mean() - 0.7) < 0.01
    assert_close(y, kept * x.astype("float64") / 0.7, dtype)
    dx = op.backward(put(dy), put(x, "transposed"), saved=saved, seed=seed).x
    assert_close(dx, kept * dy.astype("float64") / 0.7, dtype)


@pytest.mark.parametrize("offset", [0, 3])
def test_the_decisions_from_a_device_seed_are_independent(offset):
    """Fused attention, which draws them, gives one decision to four queries."""
    ones, seed = put(np.ones(2**18, "float16")), dnn.asarray(np.array([5, offset]))
    signs = np.where(host(dnn.Dropout(rate=0.5)(ones, seed=seed)) != 0, 1.0, -1.0)
    correlations = np.fft.irfft(abs(np.fft.rfft(signs)) ** 2)[1:] / signs.size
    assert abs(correlations).max() < 6 / signs.size**0.5
