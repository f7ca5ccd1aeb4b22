"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cudnn_py.reference._common import Array, float64

Reduction = Literal["none", "mean", "sum"]


class CTCLossGrads(NamedTuple):
    log_probs: Array


def _prefixes(emissions: Array, states: NDArray[np.int64]) -> Array:
    """For each step and state, the log-probability of all the ways to get there through the earlier steps."""
    skips = np.where(states[2:] != states[:-2], 0, -np.inf)
    prefixes = np.full(emissions.shape, -np.inf)
    prefixes[0, :2] = 0
    for step in range(1, len(emissions)):
        before, now = prefixes[step - 1] + emissions[step - 1], prefixes[step]
        now[:] = before
        now[1:] = np.logaddexp(now[1:], before[:-1])
        now[2:] = np.logaddexp(now[2:], before[:-2] + skips)
    return prefixes


def _sample(scores: Array, labels: NDArray[np.int64], blank: int) -> tuple[float, Array]:
    """The loss of one sample without its padding, and the gradient."""
    if len(scores) < len(labels) + np.count_nonzero(labels[1:] == labels[:-1]):  # whatever the scores are
        return np.inf, np.full(scores.shape, np.nan)
    if not len(scores):
        return 0, scores
    centred = scores - scores.max(1, keepdims=True)
    logs = centred - np.log(np.exp(centred).sum(1, keepdims=True))
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    emissions = logs[:, states]
    through = _prefixes(emissions, states) + emissions + _prefixes(emissions[::-1, ::-1], states[::-1])[::-1, ::-1]
    likelihood = np.logaddexp.reduce(through[0])
    if likelihood == -np.inf:
        return np.inf, np.full(scores.shape, np.nan)
    gradient = np.exp(logs)
    shares = np.exp(through - through.max(1, keepdims=True))  # a huge likelihood is rounded differently at each step
    np.subtract.at(gradient.T, states, (shares / shares.sum(1, keepdims=True)).T)
    return -likelihood, gradient


def _weighted(
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    blank: int,
    reduction: Reduction,
    zero_infinity: bool,
) -> tuple[Array, Array]:
    """Each sample's share of the reduced loss, and the gradient of that share."""
    scores, labels = float64(log_probs), np.asarray(targets, np.int64)
    steps, counts = (np.asarray(lengths, np.int64).ravel() for lengths in (input_lengths, target_lengths))
    batched = scores if scores.ndim == 3 else scores[:, None]
    rows = labels if labels.ndim == 2 else np.split(labels, np.cumsum(counts)[:-1])
    losses, gradient = np.zeros(len(steps)), np.zeros(batched.shape)
    for n, (length, count) in enumerate(zip(steps, counts, strict=True)):
        loss, own = _sample(batched[:length, n], rows[n][:count], blank)
        if not (zero_infinity and loss == np.inf):
            losses[n], gradient[:length, n] = loss, own
    divisors = len(counts) * np.maximum(counts, 1) if reduction == "mean" else np.ones(len(counts))
    return (losses / divisors).reshape(scores.shape[1:-1]), (gradient / divisors[:, None]).reshape(scores.shape)


def ctc_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    *,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Array:
    """The loss of `log_softmax(log_probs)`, which is `log_probs` itself if that is normalized."""
    shares, _ = _weighted(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)
    if reduction == "none":
        return shares
    return float64(np.nan if reduction == "mean" and not shares.size else shares.sum())


def ctc_loss_backward(
    dy: ArrayLike,
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    *,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> CTCLossGrads:
    """The gradient includes the log-softmax. It is NaN at the positions of a sample whose loss is infinite."""
    _, gradient = _weighted(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)
    return CTCLossGrads(gradient * float64(dy)[..., None])
