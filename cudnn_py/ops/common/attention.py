"""`softmax(scale * q @ k.T + bias) @ v` and its gradients, on (batch, heads, steps, width) regions, a tile at a time.

It is slow, but free of the fused kernels' limits. Its time goes to passes over the scores, so whatever can be is done
to the queries' vectors or to one number for each row instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import gcd
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from cudnn_py._core.copies import staging
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64
from cudnn_py.arrays.spec import byte_range, packed
from cudnn_py.descriptors.dropout import BlankDropout
from cudnn_py.descriptors.op_tensor import OpTensorDescriptor, OpTensorMode
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.ops.common import casting
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.attention_tiles import Tile, Tiling, Visibility, without_padding
from cudnn_py.ops.softmax.calls import record_softmax

_SMALL_MASK, _FEW_KEYS = 2**21, 32


class Decisions(Protocol):
    """Dropout's decisions, drawn beforehand."""

    rate: float

    def __call__(self, shape: Sequence[int]) -> Region:
        """The next ones, as numbers that are above 0 for what is kept."""


Randomness: TypeAlias = BlankDropout | Decisions


class Gradients(NamedTuple):
    """Where each goes, or None if it is not needed."""

    q: Region | None
    k: Region | None
    v: Region | None
    bias: Region | None = None


class _Softmax(NamedTuple):
    """Of a block of keys alone. A row that sees none of them has equal `weights`, and 0 in place of 1 in `seen`."""

    weights: Region
    lse: Region | None
    seen: Region | None
    capped: Region | None
    """The tanh inside the soft cap."""


class _Keys(NamedTuple):
    """In the workspace, with the sums for their gradients where several tiles add to those."""

    k: Region
    v: Region
    dk: Region | None = None
    dv: Region | None = None


@dataclass(frozen=True)
class Attention:
    """The regions have any float type and strides, and `k` and `v` may have fewer heads than `q`.

    `terms` broadcast to the scores. Each is a bias, which may hold -inf, or a boolean mask.
    """

    math: Arithmetic
    q: Region
    k: Region
    v: Region
    scale: float
    visibility: Visibility
    terms: Sequence[Region] = ()
    softcap: float | None = None
    dropout: Randomness | None = None
    alibi_slopes: Region | None = None
    _limits: dict[tuple[int, ...], Region] = field(default_factory=dict)
    """The mask that many tiles share, by its outline."""

    @cached_property
    def _hidden(self) -> float:
        """The score of a hidden key. Unlike -inf, it gives no NaN when a whole row has it."""
        return float(np.finfo(self.math.dtype).min)

    @cached_property
    def _tiling(self) -> Tiling:
        """Forward and backward have the same tiles, and so draw the same dropout mask."""
        arrays, has_terms = 2 + bool(self.softcap) + 3 * bool(self.dropout), bool(self.terms or self.alibi_slopes)
        return Tiling(self.q, self.v, self.visibility, self.math.dtype.itemsize, arrays, has_terms)

    def _tiles(self, grads: Gradients | None = None) -> Iterator[tuple[Tile, _Keys | None]]:
        """Those that see any keys. Where several use the same keys, and those fit, they come loaded."""
        tiling, recorder = self._tiling, self.math.recorder
        self._limits.clear()
        if edge := tiling.usual_edge():
            self._limits[edge.outline] = self._limit(edge)
        # Decisions are counted as they are handed out, so no group may be left out.
        for group in tiling.groups(recorder, every_pass=callable(self.dropout)):
            with recorder.scope():
                held = self._load_keys(group, grads) if tiling.holds_keys else None
                for tile in tiling.tiles(group):
                    with recorder.scope():
                        yield tile, held
                if held and grads:
                    for total, gradient in (held.dk, grads.k), (held.dv, grads.v):
                        if total and gradient:
                            self.math.store(total, group.of_keys(gradient))

    def _load_keys(self, tile: Tile, grads: Gradients | None = None) -> _Keys:
        math, lengths = self.math, self.visibility.kv_lengths
        lengths = lengths and tile.of_scores(lengths)
        k, v = (without_padding(math, math.load(tile.of_keys(x)), lengths, tile.keys[0]) for x in (self.k, self.v))
        if not grads:
            return _Keys(k, v)
        return _Keys(k, v, grads.k and math.zeros(k.shape), grads.v and math.zeros(v.shape))

    def _keys(self, tile: Tile, held: _Keys | None) -> _Keys:
        return _Keys(*(x and x.narrow(2, *tile.keys) for x in held)) if held else self._load_keys(tile)  # type: ignore[arg-type]

    def _of_queries(self, tile: Tile, x: Region) -> Region:
        lengths = self.visibility.q_lengths
        rows = self.math.load(tile.of_queries(x))
        return without_padding(self.math, rows, lengths and tile.of_scores(lengths), tile.rows[0])

    def _add_terms(self, tile: Tile, scores: Region) -> None:
        math, recorder = self.math, self.math.recorder
        for term in map(tile.of_scores, self.terms):
            with recorder.scope():
                math.combine("add", scores, _as_bias(math, term), out=scores)
        if self.alibi_slopes:
            with recorder.scope():
                distances = math.expand(math.load(self.visibility.distances(Arithmetic(recorder), tile)), scores.shape)
                math.combine("mul", distances, math.load(tile.of_scores(self.alibi_slopes)), out=distances)
                math.combine("add", scores, distances, (1, -1), scores)

    def _limit(self, edge: Tile) -> Region:
        """Infinity where a row sees a key, and the lowest score elsewhere."""
        math, recorder = self.math, self.math.recorder
        limit = math.new((1 if self.visibility.is_fixed else edge.batch[1], 1, edge.rows[1], edge.keys[1]))
        with recorder.scope():
            math.store(self.visibility.margin(Arithmetic(recorder), edge), limit)
        math.combine("add", limit, -2, (4, 1), limit)
        return math.combine("max", limit, self._hidden, (-self._hidden, 1), limit)

    def _hide(self, tile: Tile, scores: Region) -> None:
        """Give the lowest score to the keys that a row does not see, even in place of NaN.

        A visible NaN becomes infinity, which the softmax turns back into NaN.
        """
        for keys in self.visibility.edges(tile):
            edge, part = tile._replace(keys=keys), scores.narrow(3, keys[0] - tile.keys[0], keys[1])
            with self.math.recorder.scope():
                _update(self.math, "min", part, self._limits.get(edge.outline) or self._limit(edge))

    def _largest(self, tile: Tile, x: Region) -> Region:
        """Of each row of scores, or of their log-softmax, among enough keys to hold a visible one if there is any.

        cuDNN's reduction takes far longer than a softmax, and more so on long rows. But a score that is far below its
        row's largest would cost the lse some digits, so a bias, ALiBi and float64 data get all keys.
        """
        math, needs_all = self.math, self.terms or self.alibi_slopes or self.q.dtype == FLOAT64
        first = None if needs_all else self.visibility.surest_key(tile)
        if first is not None:
            x = math.load(x.narrow(3, first - tile.keys[0], min(_FEW_KEYS, sum(tile.keys) - first)))
        rows, run = (*x.shape[:3], 1), gcd(x.shape[3], _FEW_KEYS)
        if _FEW_KEYS // 4 <= run < x.shape[3]:
            runs = x.view((1, 1, x.size // run, run))
            x = math.reduce("max", runs, (*runs.shape[:3], 1)).view((*rows[:3], x.shape[3] // run))
        return math.reduce("max", x, rows) if x.shape != rows else math.combine("mul", x, 1)

    def _softmax(self, tile: Tile, q: Region, k: Region, with_lse: bool) -> _Softmax:
        math, recorder, rows = self.math, self.math.recorder, (*q.shape[:3], 1)
        may_see_none = bool(self.terms) or self.visibility.edges(tile) == [tile.keys]
        weights = math.new((*rows[:3], k.shape[2]))
        wanted = (rows, with_lse), (rows, may_see_none), (weights.shape, self.softcap)
        lse, seen, capped = (math.new(shape) if is_wanted else None for shape, is_wanted in wanted)
        with recorder.scope():
            scaled = math.combine("mul", q, self.scale / (self.softcap or 1))
            scores = math.matmul(_grouped(scaled, k), k, "b").view(weights.shape)
            if self.softcap:
                math.combine("mul", math.apply("tanh", scores, out=capped), self.softcap, out=scores)
            self._add_terms(tile, scores)
            self._hide(tile, scores)
            if self.terms:
                math.combine("max", scores, self._hidden, out=scores)
            top = self._largest(tile, scores) if lse or seen else scores
            if seen:
                ones = staging.filled(recorder, top.spec, 1)
                math.store(math.select(ones, math.combine("add", top, -self._hidden)), seen)
            if lse:  # with no logarithm to call, it is a score less its log-softmax
                record_softmax(recorder, [scores], weights, log=True)
                math.combine("add", top, self._largest(tile, weights), (1, -1), lse)
            record_softmax(recorder, [scores], weights, log=False)
        return _Softmax(weights, lse, seen, capped)

    def _attend(self, tile: Tile, q: Region, held: _Keys | None, with_lse: bool) -> tuple[Region, Region | None]:
        math, (k, v, _, _) = self.math, self._keys(tile, held)
        weights, lse, seen, _ = self._softmax(tile, q, k, with_lse)
        if self.dropout:
            math.combine("mul", weights, _factors(math, self.dropout, weights.shape), out=weights)
        y = math.matmul(_grouped(weights, k), v).view((*q.shape[:3], v.shape[3]))
        return math.combine("mul", y, seen, out=y) if seen else y, lse

    def _merged(self, blocks: list[Tile], q: Region) -> tuple[Region, Region]:
        """Attend to one block of keys after the other."""
        math, rows = self.math, q.shape[:3]
        y, lse = math.zeros((*rows, self.v.shape[3])), math.new((*rows, 1))
        for block in blocks:
            with math.recorder.scope():
                part, own = self._attend(block, q, None, True)
                assert own
                if block is not blocks[0]:
                    pairs, shares = math.new((*rows, 2)), math.new((*rows, 2))
                    for column, x in enumerate((lse, own)):
                        math.store(x, pairs.narrow(3, column, 1))
                    record_softmax(math.recorder, [pairs], shares, log=False)
                    for column, x in enumerate((y, part)):
                        math.combine("mul", x, math.load(shares.narrow(3, column, 1)), out=x)
                    own = math.log_softmax(pairs)[1]
                math.combine("add", y, part, out=y)
                math.store(own, lse)
        return y, lse

    def forward(self, y: Region, lse: Region | None) -> None:
        """Write the output, and the log-sum-exp of each row as (batch, heads, steps, 1).

        They must start as 0 and -inf, which the rows that see no key may keep.
        """
        math = self.math
        for tile, held in self._tiles():
            q, blocks = self._of_queries(tile, self.q), self._tiling.blocks(tile)
            found, total = self._merged(blocks, q) if blocks[1:] else self._attend(tile, q, held, bool(lse))
            math.store(found, tile.of_queries(y))
            if lse and total:  # the lowest number overflows to -inf here, and the others lose nothing
                shortfall = math.combine("min", math.combine("add", total, -self._hidden * (1 - 2**-20)), 0)
                math.store(math.combine("add", total, shortfall, out=total), tile.of_queries(lse))

    def backward(self, dy: Region, y: Region, lse: Region, grads: Gradients) -> None:
        """Write the gradients, which must start as zeros. `y` and `lse` may cover more keys than these."""
        math, recorder, adds = self.math, self.math.recorder, self._tiling.adds_to_gradients
        with ExitStack() as stack:

            def summed(x: Region | None) -> Region | None:
                """A half type would round each partial sum."""
                if x is None or x.dtype.itemsize > 2:
                    return x
                return stack.enter_context(staging.writable(recorder, x, packed(x.shape, FLOAT32), update=True))

            dk, dv = (summed(x) if adds else x for x in (grads.k, grads.v))
            grads = Gradients(grads.q, dk, dv, summed(grads.bias))
            for tile, held in self._tiles(grads):
                q, given = self._of_queries(tile, self.q), self._of_queries(tile, dy)
                products = math.combine("mul", given, self._of_queries(tile, y))
                dots, blocks = math.reduce("add", products, (*q.shape[:3], 1)), self._tiling.blocks(tile)
                total = grads.q and blocks[1:] and math.zeros(q.shape)
                whole = self._own_lse(blocks, q) if blocks[1:] and self.terms else None
                for block in blocks:
                    with recorder.scope():
                        dq = self._backward(block, q, self._keys(block, held), given, dots, lse, whole, grads)
                        if dq and total:
                            dq = math.combine("add", total, dq, out=total)
                        if dq and grads.q and block is blocks[-1]:
                            math.store(math.scale(dq, self.scale), tile.of_queries(grads.q))

    def _own_lse(self, blocks: list[Tile], q: Region) -> Region:
        """Of all the blocks. Beside a bias such as -1e9, a stored lse is too coarse to weigh one against another."""
        math = self.math
        columns = math.new((*q.shape[:3], len(blocks)))
        for number, block in enumerate(blocks):
            with math.recorder.scope():
                own = self._softmax(block, q, self._load_keys(block).k, True).lse
                assert own
                math.store(own, columns.narrow(3, number, 1))
        return math.log_softmax(columns)[1]

    def _backward(
        self,
        tile: Tile,
        q: Region,
        keys: _Keys,
        dy: Region,
        dots: Region,
        lse: Region,
        whole: Region | None,
        grads: Gradients,
    ) -> Region | None:
        """Add one block's share to the gradients, and return its share of that of `q`, without the scale."""
        math, scope, (k, v, dk, dv), lse = self.math, self.math.recorder.scope, keys, tile.of_queries(lse)
        probabilities, own, seen, capped = self._softmax(tile, q, k, True)
        assert own
        # These keys' share of the whole. Rounding both sides alike makes it exactly 1 when there are no others.
        share = math.combine("add", math.rounded(whole or own, lse.dtype), math.load(lse), (1, -1))
        if whole:
            math.combine("add", share, math.combine("add", own, whole, (1, -1)), out=share)
        share = math.exp(share)
        share = math.select(share, seen) if seen else share
        dy, weights = _grouped(math.combine("mul", dy, share), k), probabilities
        dscores = math.matmul(dy, v, "b").view(weights.shape)
        if self.dropout:
            keep = _factors(math, self.dropout, weights.shape)
            math.combine("mul", dscores, keep, out=dscores)
            weights = math.combine("mul", keep, probabilities, out=keep)
        if grads.v:
            with scope():
                self._deliver(math.matmul(_grouped(weights, k), dy, "a"), 1, dv, tile.of_keys(grads.v))
        math.combine("add", dscores, math.combine("mul", dots, share), (1, -1), dscores)
        math.combine("mul", dscores, probabilities, out=dscores)
        if dbias := grads.bias and tile.of_scores(grads.bias):
            with scope():
                math.store(math.reduce("add", dscores, dbias.shape), dbias, add=True)
        if capped:
            slope = math.combine("add", math.combine("mul", capped, capped, out=capped), 1, (-1, 1), capped)
            math.combine("mul", dscores, slope, out=dscores)
        if grads.k:
            with scope():
                part = math.matmul(_grouped(dscores, k), _grouped(q, k), "a")
                self._deliver(part, self.scale, dk, tile.of_keys(grads.k))
        return grads.q and math.matmul(_grouped(dscores, k), k).view(q.shape)

    def _deliver(self, part: Region, factor: float, total: Region | None, gradient: Region) -> None:
        """Add `factor * part` to the sum for some keys' gradient or, without one, to the gradient itself."""
        math = self.math
        if total:
            _update(math, "add", total, part, factor)
        elif self._tiling.adds_to_gradients:  # two copies are faster than cuDNN's one that adds around gaps
            math.store(math.combine("add", part, math.load(gradient), (factor, 1), part), gradient)
        else:
            math.store(part if factor == 1 else math.scale(part, factor), gradient)


def _update(math: Arithmetic, mode: OpTensorMode, x: Region, other: Region, factor: float = 1) -> None:
    """`x = mode(x, factor * other)`, where `x` may have gaps, and "min" ignores NaN."""
    target, operand = ((TensorDescriptor(own.shape, own.dtype, own.strides), own) for own in (x, other))
    operator = OpTensorDescriptor(mode, x.dtype, propagate_nan=False)
    operator.forward(math.recorder, target, operand, target, beta=factor)


def _as_bias(math: Arithmetic, term: Region) -> Region:
    """Converting a mask takes in all memory between its elements. Where that is much, it goes matrix by matrix."""
    if term.dtype.name != "bool":
        return math.load(term)
    (low, high), recorder = byte_range(term.spec), math.recorder
    if high - low <= max(term.size, _SMALL_MASK):
        return math.load(casting.log_of_mask(recorder, term, FLOAT32))
    bias = math.new(term.shape)
    for place in product(*map(range, term.shape[:2])):
        matrix, target = (x.narrow(0, place[0], 1).narrow(1, place[1], 1) for x in (term, bias))
        with recorder.scope():
            if 1 in matrix.strides[2:] and min(matrix.strides[2:]) > 0:
                order = (0, 1, 2, 3) if matrix.strides[3] == 1 else (0, 1, 3, 2)
                matrix = staging.readable(recorder, matrix, packed(matrix.shape, matrix.dtype, order))
            math.store(casting.log_of_mask(recorder, matrix, FLOAT32), target)
    return bias


def _factors(math: Arithmetic, source: Randomness, shape: Sequence[int]) -> Region:
    """0 or 1 / (1 - rate). cuDNN's own factor has only float32's accuracy, so just its zeros are used."""
    kept = math.dropout_factors(source, shape) if isinstance(source, BlankDropout) else source(shape)
    return math.select(staging.filled(math.recorder, kept.spec, 1 / (1 - source.rate)), kept)


def _grouped(x: Region, k: Region) -> Region:
    """The heads that share a head of `k`, one after the other along the steps."""
    return x.reshape((*k.shape[:2], x.shape[1] // k.shape[1] * x.shape[2], x.shape[3]))
