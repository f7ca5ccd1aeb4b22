"""The CTC reference against PyTorch, finite differences and a sum over every alignment."""

import itertools

import numpy as np
import pytest

from cudnn_py import reference

# Ordinary, repeats with no step to spare, an empty target, too few steps for its repeats, and for its labels.
TARGETS = np.array([[1, 3, 1], [3, 3, 1], [-1, -1, -1], [1, 1, -1], [3, 1, 3], [-1, -1, -1], [1, -1, -1]])
STEPS, LENGTHS = [6, 4, 5, 2, 2, 0, 0], [3, 3, 0, 2, 3, 0, 1]
SCORES = np.random.default_rng(0).standard_normal((7, 7, 5))


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(("blank", "concatenated"), [(0, False), (2, True), (4, False)])
def test_against_pytorch(blank, concatenated, reduction, zero_infinity):
    torch = pytest.importorskip("torch")
    x = torch.tensor(SCORES).log_softmax(2).requires_grad_()
    targets = TARGETS[TARGETS >= 0] if concatenated else TARGETS
    options = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
    expected = torch.nn.functional.ctc_loss(x, torch.tensor(targets), STEPS, LENGTHS, **options)
    dy = np.random.default_rng(1).standard_normal(expected.shape)
    expected.backward(torch.tensor(dy))
    inputs = x.detach().numpy(), targets, STEPS, LENGTHS
    np.testing.assert_allclose(reference.ctc_loss(*inputs, **options), expected.detach(), 1e-12, strict=True)
    np.testing.assert_allclose(reference.ctc_loss_backward(dy, *inputs, **options).log_probs, x.grad, 1e-9, 1e-13)


def test_one_sample_against_pytorch():
    torch = pytest.importorskip("torch")
    x = torch.tensor(SCORES[:, 0]).log_softmax(1).requires_grad_()
    expected = torch.nn.functional.ctc_loss(x, *map(torch.tensor, ([1, 2], 6, 2)), reduction="none")
    expected.backward()
    inputs = x.detach().numpy(), [1, 2], 6, 2
    np.testing.assert_allclose(reference.ctc_loss(*inputs, reduction="none"), expected.detach(), strict=True)
    np.testing.assert_allclose(reference.ctc_loss_backward(1, *inputs, reduction="none").log_probs, x.grad)


def test_the_gradient_of_logits_against_finite_differences():
    def loss(x):
        return reference.ctc_loss(x, TARGETS, STEPS, LENGTHS, zero_infinity=True)

    direction = np.random.default_rng(2).standard_normal(SCORES.shape)
    (gradient,) = reference.ctc_loss_backward(1, SCORES, TARGETS, STEPS, LENGTHS, zero_infinity=True)
    slope = (loss(SCORES + 1e-6 * direction) - loss(SCORES - 1e-6 * direction)) / 2e-6
    assert (gradient * direction).sum() == pytest.approx(slope, 1e-7)


def test_against_every_alignment():
    x = SCORES[:5, 0, :3]
    probabilities, total = np.exp(x) / np.exp(x).sum(1, keepdims=True), 0
    for path in itertools.product(range(3), repeat=5):
        if [label for label, _ in itertools.groupby(path) if label] == [2, 2, 1]:
            total += probabilities[range(5), path].prod()
    assert reference.ctc_loss(x, [2, 2, 1], 5, 3, reduction="sum") == pytest.approx(-np.log(total), 1e-12)


def test_a_sample_with_too_few_steps_is_infinite_whatever_its_scores():
    assert reference.ctc_loss(np.full((2, 1, 3), np.nan), [[1, 1]], [2], [2]) == np.inf


@pytest.mark.parametrize("factor", [1e6, 1e30, 1e290])
def test_huge_gaps_leave_only_the_best_alignment(factor):
    x = SCORES[:5, 0, :3] - SCORES[:5, 0, :3].max(1, keepdims=True)
    paths = itertools.product(range(3), repeat=5)
    alignments = [path for path in paths if [label for label, _ in itertools.groupby(path) if label] == [2, 1]]
    best = max(alignments, key=lambda path: x[range(5), path].sum())
    inputs = x * factor, [2, 1], 5, 2
    assert reference.ctc_loss(*inputs, reduction="sum") == pytest.approx(-factor * x[range(5), best].sum(), 1e-12)
    (gradient,) = reference.ctc_loss_backward(1, *inputs, reduction="sum")
    np.testing.assert_allclose(gradient, (x == 0) - np.eye(3)[list(best)], atol=1e-12)
