"""Cutting unfused attention into tiles that bound its workspace, and finding the keys that each tile's queries see."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from cudnn_py._core.copies import copying
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.common.arithmetic import Arithmetic

_TILE_BYTES = 208 * 2**20  # which leaves room for the products' own workspace, within 256 MiB
_PER_QUERY, _PER_KEY = 8, 7  # the vectors that backward holds at once
_NUMBERS_PER_QUERY = 24
_FEWEST_ROWS = 256  # lower bands of rows skip more of a causal mask, but each is more launches

Span = tuple[int, int]
"""A start and a count."""


class Tile(NamedTuple):
    """Some of the scores. `heads` are the queries' heads that use `kv_heads`, or some of those that use one."""

    batch: Span
    kv_heads: Span
    heads: Span
    rows: Span
    keys: Span

    @property
    def outline(self) -> tuple[int, ...]:
        """All that its mask depends on, where there are no lengths."""
        return self.rows[1], self.keys[1], self.keys[0] - self.rows[0]

    def of_queries(self, region: Region) -> Region:
        return region.narrow(0, *self.batch).narrow(1, *self.heads).narrow(2, *self.rows)

    def of_keys(self, region: Region) -> Region:
        return region.narrow(0, *self.batch).narrow(1, *self.kv_heads).narrow(2, *self.keys)

    def of_scores(self, region: Region) -> Region:
        """An axis that broadcasts stays as it is."""
        for axis, span in enumerate((self.batch, self.heads, self.rows, self.keys)):
            region = region.narrow(axis, *span) if region.shape[axis] > 1 else region
        return region


class Visibility(NamedTuple):
    """Which keys each query sees. Lengths are (batch, 1, 1, 1), or None for all steps. `ranges` are each query's first
    key and the one after its last, as (batch, 1, steps, 1). All are float64.
    """

    steps: int
    keys: int
    q_lengths: Region | None
    kv_lengths: Region | None
    causal: bool | str
    window: tuple[int | None, int | None] | None
    ranges: Sequence[Region] = ()

    @property
    def sides(self) -> tuple[int | None, int | None]:
        """The keys seen on either side of the diagonal."""
        left, right = self.window or (None, None)
        return left, 0 if self.causal else right

    @property
    def is_banded(self) -> bool:
        return self.sides != (None, None)

    @property
    def is_fixed(self) -> bool:
        """Whether it depends on no data."""
        return not (self.q_lengths or self.kv_lengths or self.ranges)

    def _band(self, first: int, last: int) -> tuple[int, int]:
        """The start of row `first`'s keys and the end of row `last`'s, or all keys if that depends on lengths."""
        (left, right), shift = self.sides, self.keys - self.steps if self.causal == "bottom_right" else 0
        if self.causal == "bottom_right" and not self.is_fixed:
            return 0, self.keys
        start, stop = (
            0 if left is None else first + shift - left,
            self.keys if right is None else last + shift + right + 1,
        )
        return max(start, 0), min(stop, self.keys)

    def reach(self, rows: Span) -> Span:
        """The keys that any of these rows may see, from an aligned start."""
        start, stop = self._band(rows[0], sum(rows) - 1)
        return _aligned(start), stop - _aligned(start) if stop > start else 0

    def edges(self, tile: Tile) -> list[Span]:
        """The tile's keys that may be hidden from some of its rows, from aligned starts."""
        first, end = tile.keys[0], sum(tile.keys)
        start, stop = self._band(sum(tile.rows) - 1, tile.rows[0])
        stop = first + _aligned(stop - first) if stop < end else end
        if not self.is_fixed or max(start, first) >= stop:
            return [tile.keys]
        return [(a, b - a) for a, b in ((first, start), (stop, end)) if a < b]

    def surest_key(self, tile: Tile) -> int | None:
        """A key that each of the tile's rows sees if it sees any of the tile's keys, where there is one."""
        if self.sides[0] is None and not self.ranges:
            return tile.keys[0]
        start, stop = self._band(sum(tile.rows) - 1, tile.rows[0])
        start = max(start, tile.keys[0])
        return start if self.is_fixed and start < min(stop, sum(tile.keys)) else None

    def _rows(self, math: Arithmetic, tile: Tile) -> Region:
        rows = _indices(math, tile.rows, 2)
        return rows if self.is_fixed else math.expand(rows, (tile.batch[1], *rows.shape[1:]))

    def _diagonal(self, math: Arithmetic, tile: Tile, rows: Region) -> Region:
        if self.causal != "bottom_right":
            return rows
        ends = ((self.q_lengths, self.steps), (self.kv_lengths, self.keys))
        steps, keys = (math.load(tile.of_scores(lengths)) if lengths else total for lengths, total in ends)
        return math.combine("add", math.combine("add", rows, keys), steps, (1, -1))

    def distances(self, math: Arithmetic, tile: Tile) -> Region:
        """Each key's distance from each row's diagonal, for one head."""
        diagonal = self._diagonal(math, tile, self._rows(math, tile))
        offsets = _columns(math, tile, diagonal)
        math.combine("add", offsets, diagonal, (1, -1), offsets)
        return math.combine("max", offsets, offsets, (1, -1), offsets)

    def margin(self, math: Arithmetic, tile: Tile) -> Region:
        """A whole number for each row and key of one head, which is above 0 where the row sees the key."""
        (left, right), rows = self.sides, self._rows(math, tile)
        diagonal, ranges = self._diagonal(math, tile, rows), [math.load(tile.of_scores(x)) for x in self.ranges]
        stop = math.combine("add", diagonal, self.keys if right is None else right + 1, (int(right is not None), 1))
        if self.q_lengths:  # 0 or less for padding, and no limit for the other rows
            left_over = math.combine("add", rows, math.load(tile.of_scores(self.q_lengths)), (-1, 1))
            math.combine("min", stop, left_over, (1, self.keys), stop)
        for other in ranges[1:] + ([math.load(tile.of_scores(self.kv_lengths))] if self.kv_lengths else []):
            math.combine("min", stop, other, out=stop)
        margin = _columns(math, tile, rows)
        math.combine("add", margin, stop, (-1, 1), margin)
        for start in ranges[:1] + ([] if left is None else [math.combine("add", diagonal, -left)]):
            with math.recorder.scope():
                after = _columns(math, tile, rows)
                math.combine("add", after, math.combine("add", start, -1), (1, -1), after)
                math.combine("min", margin, after, out=margin)
        return margin


def _aligned(key: int) -> int:
    """Round down to where float32 scores and vectors start on 16 bytes."""
    return key // 4 * 4


def _indices(math: Arithmetic, span: Span, axis: int) -> Region:
    return math.constant(range(span[0], sum(span)), [span[1] if own == axis else 1 for own in range(4)])


def _columns(math: Arithmetic, tile: Tile, rows: Region) -> Region:
    return math.expand(_indices(math, tile.keys, 3), (*rows.shape[:3], tile.keys[1]))


def without_padding(math: Arithmetic, x: Region, lengths: Region | None, first: int = 0) -> Region:
    """`x` with zeros in the steps past each sequence's length. It starts at step `first`."""
    if lengths is None:
        return x
    (batch, _, steps, _), exact = x.shape, Arithmetic(math.recorder)
    left_over = exact.expand(exact.load(lengths), (batch, 1, steps, 1))
    exact.combine("add", left_over, _indices(exact, (first, steps), 2), (1, -1), left_over)
    return math.select(x, math.load(left_over))


def require_few_scores(per_head: int) -> None:
    if per_head > copying.MAX_SPAN:
        raise NotSupportedError(
            f"q and k make {per_head:,} scores for each head of k, but without fusion the limit is {copying.MAX_SPAN:,}"
        )


class Tiling:
    """Tiles that take about `_TILE_BYTES`.

    `arrays` of the scores' size are held at once. With `has_terms`, two more are while a term is added.
    """

    def __init__(self, q: Region, v: Region, seen: Visibility, itemsize: int, arrays: int, has_terms: bool) -> None:
        batch, heads, steps, size, _, kv_heads, keys, v_size = map(operator.index, (*q.shape, *v.shape))
        self._seen, self._extents = seen, (batch, kv_heads, group := heads // kv_heads, steps)
        require_few_scores(group * steps * keys)
        budget, width = _TILE_BYTES // itemsize, max(size, v_size)
        rows = min(steps, max(_FEWEST_ROWS, min(steps // 4, 512), steps // 8)) if seen.is_banded else steps
        self._used_keys, room = sum(seen.reach((0, steps))), budget // (3 * _PER_KEY * width)
        keys = max(1, *(seen.reach(span)[1] for span in copying.pieces(steps, rows))) + 3 * seen.is_banded
        self._most_keys = keys = _even_share(min(keys, seen.keys), room)
        is_near = self._used_keys <= min(room, 4 * keys)  # or else a narrow window would load far too many at once

        # An edge has up to as many keys as rows. Each sequence has a mask for it, which is made in float64.
        edge = keys if not seen.is_fixed else min(keys, rows) if seen.is_banded else 0
        per_key, mask = _PER_KEY * width * max(keys, is_near * self._used_keys), (1 + 16 // itemsize) * edge
        per_row = _PER_QUERY * width + _NUMBERS_PER_QUERY + arrays * keys + 2 * has_terms * keys
        rows = _even_share(steps, min(rows, (budget - per_key) // (per_row + mask)))
        per_sequence = mask * rows
        members = _even_share(group, (budget - per_key - per_sequence) // (per_row * rows))
        per_head = per_key + per_row * rows * group
        some_heads = _even_share(kv_heads, (budget - per_sequence) // per_head)
        self._most = _even_share(batch, budget // (per_head * kv_heads + per_sequence)), some_heads, members, rows
        shares_keys = members < group or rows < steps
        self.holds_keys = shares_keys and is_near and self._used_keys > 0
        """Whether a group's keys are loaded once for all its tiles."""
        self.adds_to_gradients = shares_keys and not self.holds_keys
        """Whether several tiles each write to the gradient of one key."""
        if self.holds_keys:
            self._most_keys = self._used_keys

    def groups(self, recorder: Recorder, every_pass: bool) -> Iterator[Tile]:
        """Some sequences' heads of `k`, with all their queries.

        With `every_pass`, the recorder may not work out the calls of some groups from those of others.
        """
        axes, (_, _, members, steps) = list(zip(self._extents, self._most, strict=True))[:2], self._extents
        spans = product(*(copying.pieces(*axis) for axis in axes)) if every_pass else copying.tiles(recorder, *axes)
        for batch, (first, count) in spans:
            yield Tile(batch, (first, count), (first * members, count * members), (0, steps), (0, self._used_keys))

    def tiles(self, group: Tile) -> Iterator[Tile]:
        """Cut a group's queries, and give each part the keys that it may see. Parts that see none are left out."""
        for (first, count), rows in product(*map(copying.pieces, self._extents[2:], self._most[2:])):
            if (keys := self._seen.reach(rows))[1]:
                yield group._replace(heads=(group.heads[0] + first, group.kv_heads[1] * count), rows=rows, keys=keys)

    def usual_edge(self) -> Tile | None:
        """The edge whose outline comes most often, if the mask depends on nothing else."""
        if not (self._seen.is_fixed and self._seen.is_banded):
            return None
        bands, one = copying.pieces(self._extents[3], self._most[3]), (0, 1)
        blocks = (block for rows in bands for block in self.blocks(Tile(one, one, one, rows, self._seen.reach(rows))))
        edges = [block._replace(keys=keys) for block in blocks for keys in self._seen.edges(block)]
        counts = Counter(edge.outline for edge in edges)
        return max(edges, key=lambda edge: counts[edge.outline], default=None)

    def blocks(self, tile: Tile) -> list[Tile]:
        """Cut a tile's keys into blocks that fit."""
        first, count = tile.keys
        cut = copying.pieces(count, self._most_keys if count <= self._most_keys else max(_aligned(self._most_keys), 4))
        return [tile._replace(keys=(first + start, length)) for start, length in cut]


def _even_share(total: int, most: int) -> int:
    """The length of the fewest like pieces of about `most` at the most, as a multiple of 16 where that is near."""
    if total <= (most := max(most, 1)):
        return total
    share = -(-total // -(-total // most))
    return share if most < 64 else min(-(-share // 16) * 16, most)
