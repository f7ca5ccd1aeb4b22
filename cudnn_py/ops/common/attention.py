"""`softmax(scale * q @ k.T + bias) @ v` and its gradients, on float64 (batch, heads, steps, width) regions.

It is slow and quadratic in memory, but free of the fused kernels' limits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol, TypeAlias

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.region import Region
from cudnn_py.descriptors.dropout import BlankDropout
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.common.arithmetic import Arithmetic

_SCORES_AT_ONCE = 2**25
_HIDDEN = -1e300  # the score of a hidden key; unlike -inf, it gives no NaN when a whole row has it
_VISIBLE = -1e299


class Decisions(Protocol):
    """Dropout's decisions, drawn beforehand."""

    rate: float

    def __call__(self, shape: Sequence[int]) -> Region:
        """The next ones, as numbers that are above 0 for what is kept."""


Randomness: TypeAlias = BlankDropout | Decisions


class Visibility(NamedTuple):
    """Which keys each query sees. Lengths are (batch, 1, 1, 1), and `ranges` two of (batch, 1, steps, 1)."""

    q_lengths: Region
    kv_lengths: Region
    causal: bool | str
    window: tuple[int | None, int | None] | None
    ranges: Sequence[Region] = ()


class Gradients(NamedTuple):
    q: Region
    k: Region
    v: Region
    bias: Region | None


def without_padding(math: Arithmetic, x: Region, lengths: Region) -> Region:
    """`x` with zeros in the steps past each sequence's length."""
    batch, _, steps, _ = x.shape
    index = math.constant(range(steps), (1, 1, steps, 1))
    return math.select(x, math.combine("add", math.expand(lengths, (batch, 1, steps, 1)), index, (1, -1)))


def require_few_scores(per_head: int) -> None:
    if per_head > copying.MAX_SPAN:
        raise NotSupportedError(
            f"q and k make {per_head:,} scores for each head of k, but without fusion the limit is {copying.MAX_SPAN:,}"
        )


class _Tile(NamedTuple):
    """Some batch entries, and some of the keys' heads with the queries' heads that use them."""

    batch: tuple[int, int]
    heads: tuple[int, int]
    kv_heads: int

    def of(self, region: Region) -> Region:
        """The tile's share of the region. An axis that broadcasts stays whole."""
        if region.shape[0] > 1:
            region = region.narrow(0, *self.batch)
        group = region.shape[1] // self.kv_heads
        return region.narrow(1, self.heads[0] * group, self.heads[1] * group) if region.shape[1] > 1 else region


class _Positions(NamedTuple):
    """A tile's lengths, the index of each query and of each key, and that of the key on each query's diagonal."""

    q_lengths: Region
    kv_lengths: Region
    rows: Region
    columns: Region
    diagonal: Region


@dataclass(frozen=True)
class Attention:
    """`k` and `v` may have fewer heads than `q`. `bias` broadcasts, and may hold -inf. Padding must be zeros."""

    math: Arithmetic
    q: Region
    k: Region
    v: Region
    scale: float
    visibility: Visibility
    bias: Region | None = None
    softcap: float | None = None
    dropout: Randomness | None = None
    alibi_slopes: Region | None = None

    def _tiles(self) -> Iterator[_Tile]:
        (batch, heads, steps, _), (_, kv_heads, keys, _) = self.q.shape, self.k.shape
        per_head = heads // kv_heads * steps * keys
        require_few_scores(per_head)
        most = max(_SCORES_AT_ONCE // per_head, 1)
        axes = (batch, max(most // kv_heads, 1)), (kv_heads, most)
        boxes: Iterator[Sequence[tuple[int, int]]] = copying.tiles(self.math.recorder, *axes)
        if callable(self.dropout):  # it counts the decisions that it hands out, so no tile may be left out
            boxes = product(*(copying.pieces(*axis) for axis in axes))
        for entries, some_heads in boxes:
            with self.math.recorder.scope():
                yield _Tile(entries, some_heads, kv_heads)

    def _positions(self, tile: _Tile, batch: int) -> _Positions:
        math, seen, steps, keys = self.math, self.visibility, self.q.shape[2], self.k.shape[2]
        q_lengths, kv_lengths = (math.load(tile.of(lengths)) for lengths in seen[:2])
        rows = math.expand(math.constant(range(steps), (1, 1, steps, 1)), (batch, 1, steps, 1))
        columns = math.expand(math.constant(range(keys), (1, 1, 1, keys)), (batch, 1, steps, keys))
        diagonal = rows
        if seen.causal == "bottom_right":
            diagonal = math.combine("add", math.combine("add", rows, kv_lengths), q_lengths, (1, -1))
        return _Positions(q_lengths, kv_lengths, rows, columns, diagonal)

    def _subtract_alibi(self, positions: _Positions, scores: Region, slopes: Region) -> None:
        math = self.math
        with math.recorder.scope():
            distances = math.magnitude(math.combine("add", positions.columns, positions.diagonal, (1, -1)))
            terms = math.expand(distances, scores.shape)
            math.combine("add", scores, math.combine("mul", terms, math.load(slopes), out=terms), (1, -1), scores)

    def _margin(self, tile: _Tile, positions: _Positions) -> Region:
        """A whole number for each query and key, which is above 0 where the query sees the key."""
        math, seen, (q_lengths, kv_lengths, rows, columns, diagonal) = self.math, self.visibility, positions
        left, right = seen.window or (None, None)
        right = 0 if seen.causal else right
        ranges = [math.load(tile.of(ends)) for ends in seen.ranges]
        starts, stops = ranges[:1], ranges[1:]
        starts += [] if left is None else [math.combine("add", diagonal, -left)]
        stops += [] if right is None else [math.combine("add", diagonal, right + 1)]

        margin, term = math.combine("add", columns, kv_lengths, (-1, 1)), math.new(columns.shape)
        math.combine("min", margin, math.combine("add", rows, q_lengths, (-1, 1)), out=margin)
        bounds = [(-1, stop) for stop in stops] + [(1, math.combine("add", start, -1)) for start in starts]
        for sign, bound in bounds:
            math.combine("min", margin, math.combine("add", columns, bound, (sign, -sign), term), out=margin)
        return margin

    def _scores(self, tile: _Tile, q: Region, k: Region) -> tuple[Region, Region | None]:
        """The scores, and the tanh inside their soft cap."""
        math = self.math
        scores = math.matmul(_grouped(q, k), k, "b").view((*q.shape[:3], k.shape[2]))
        capped = None
        if self.softcap:
            capped = math.apply("tanh", math.scale(scores, self.scale / self.softcap))
            scores = math.combine("mul", capped, self.softcap)
        else:
            math.scale(scores, self.scale)
        if self.bias:
            math.combine("add", scores, math.load(tile.of(self.bias)), out=scores)
        with math.recorder.scope():
            positions = self._positions(tile, q.shape[0])
            if self.alibi_slopes:
                self._subtract_alibi(positions, scores, tile.of(self.alibi_slopes))
            margin = self._margin(tile, positions)
            shown = math.select(scores, margin)
            math.combine("min", math.combine("add", margin, -1, out=margin), 0, out=margin)
            math.combine("add", shown, margin, (1, -_HIDDEN), scores)
        return math.combine("max", scores, _HIDDEN, out=scores), capped

    def _probabilities(self, scores: Region, logs: Region, lse: Region) -> Region:
        """This uses up `scores` and `logs`. A NaN score passes for a hidden one, and `lse - lse` brings it back."""
        math = self.math
        shares = math.select(math.exp(logs), math.combine("add", scores, -_VISIBLE, out=scores))
        return math.combine("add", shares, math.combine("add", lse, lse, (1, -1)), out=shares)

    def forward(self) -> tuple[Region, Region]:
        """The output, and the log-sum-exp of each row of scores as (batch, heads, steps, 1)."""
        math, rows = self.math, self.q.shape[:3]
        y, lse = math.new((*rows, self.v.shape[3])), math.new((*rows, 1))
        for tile in self._tiles():
            q, k, v = (math.load(tile.of(x)) for x in (self.q, self.k, self.v))
            scores, _ = self._scores(tile, q, k)
            logs, total = math.log_softmax(scores)
            weights = self._probabilities(scores, logs, total)
            if self.dropout:
                math.combine("mul", weights, _factors(math, self.dropout, weights.shape), out=weights)
            math.store(math.matmul(_grouped(weights, k), v).view(tile.of(y).shape), tile.of(y))
            math.store(total, tile.of(lse))
        shortfall = math.combine("min", math.combine("add", lse, -_VISIBLE), 0)
        return y, math.combine("add", lse, shortfall, (1, -_HIDDEN), lse)  # overflows to -inf for an empty row

    def backward(
        self, dy: Region, y: Region, lse: Region, lse_dtype: object = "float64", bias_shape: Sequence[int] | None = None
    ) -> Gradients:
        """`y` and `lse` may cover more keys than these. `lse_dtype` is the type that `lse` was stored in."""
        math = self.math
        dq, dk, dv = (math.new(x.shape) for x in (self.q, self.k, self.v))
        grads = Gradients(dq, dk, dv, math.zeros(bias_shape) if bias_shape else None)
        dots = math.reduce("add", math.combine("mul", dy, y), lse.shape)
        for tile in self._tiles():
            q, k, v, given, total, dot = (math.load(tile.of(x)) for x in (self.q, self.k, self.v, dy, lse, dots))
            scores, capped = self._scores(tile, q, k)
            logs, own = math.log_softmax(scores)
            # These keys' share of the whole. Rounding both sides alike makes it exactly 1 when there are no others.
            math.combine("add", logs, math.combine("add", math.rounded(own, lse_dtype), total, (1, -1)), out=logs)
            probabilities = weights = self._probabilities(scores, logs, own)
            dscores = math.matmul(_grouped(given, k), v, "b").view(scores.shape)
            if self.dropout:
                keep = _factors(math, self.dropout, scores.shape)
                math.combine("mul", dscores, keep, out=dscores)
                weights = math.combine("mul", keep, probabilities, out=keep)
            math.combine("mul", math.combine("add", dscores, dot, (1, -1), dscores), probabilities, out=dscores)
            if grads.bias:
                math.store(math.reduce("add", dscores, tile.of(grads.bias).shape), tile.of(grads.bias), add=True)
            if capped:
                slope = math.combine("add", math.combine("mul", capped, capped), 1, (-1, 1), scores)
                math.combine("mul", dscores, slope, out=dscores)
            dscores = _grouped(math.scale(dscores, self.scale), k)
            math.store(math.matmul(dscores, k).view(q.shape), tile.of(grads.q))
            math.store(math.matmul(dscores, _grouped(q, k), "a"), tile.of(grads.k))
            math.store(math.matmul(_grouped(weights, k), _grouped(given, k), "a"), tile.of(grads.v))
        return grads


def _factors(math: Arithmetic, source: Randomness, shape: Sequence[int]) -> Region:
    """0 or 1 / (1 - rate). cuDNN's own factor has only float32's accuracy, so just its zeros are used."""
    kept = math.dropout_factors(source, shape) if isinstance(source, BlankDropout) else source(shape)
    return math.select(staging.filled(math.recorder, kept.spec, 1 / (1 - source.rate)), kept)


def _grouped(x: Region, k: Region) -> Region:
    """The heads that share a head of `k`, one after the other along the steps."""
    return x.reshape((*k.shape[:2], x.shape[1] // k.shape[1] * x.shape[2], x.shape[3]))
