"""The route through cuDNN's fused attention engines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from typing import Any

from cudnn_py import loader
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py._core.symbols import pinned
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.recording import Rehearsal, record_graph
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.common import casting, seeding
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.scaled_dot_product_attention import alibi, common, fp8, limits, operands, padding
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8,
    PER_HEAD,
    AttentionGrads,
    AttentionInputs,
    AttentionSaved,
    Extents,
    Settings,
    has_offsets,
    on_host,
)
from cudnn_py.ops.scaled_dot_product_attention.patterns import Pattern
from cudnn_py.runtime.faults import has_fault

_SWAP, _STEPS_FIRST = (0, 1, 3, 2), (2, 0, 1, 3)
_TILE = 128
_VECTORS = ("q", "k", "v", "y", "dy", "dq", "dk", "dv")
_LOWEST_LSE = -1e30


class Fused(Route):
    """One graph for forward and one for backward, with copies, padding and a split of the batch as needed.

    No other route draws the same dropout mask. So with dropout and `rehearses`, forward refuses what backward would,
    even for the output alone. As a last resort, it refuses only what is certain to fail: the output alone may have no
    backward, and the gradient of the bias may not be needed.
    """

    name = "fused"

    def __init__(
        self,
        settings: Settings,
        backward_fallback: Route | None,
        *,
        rehearses: bool = True,
        last_resort: bool = False,
        clears: bool = True,
    ) -> None:
        """Without `clears`, what the engines skip in a result is left as it was."""
        self._settings, self.backward_fallback, self.is_last_resort = settings, backward_fallback, last_resort
        self._must_rehearse, self._clears = rehearses and bool(settings.dropout), clears

    def for_the_output_alone(self) -> Fused:
        """Give the route that forward would be without `saved`, for a caller that needs the lse only for itself."""
        return Fused(self._settings, None, rehearses=False) if self.is_last_resort else self

    def forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        if common.has_no_scores(inputs):
            common.attend_to_nothing(recorder, output, saved)
            return
        if self._must_rehearse and inputs.page_table is None and (saved or not self.is_last_resort):
            self._rehearse_backward(Rehearsal(recorder), inputs, output)
            self._must_rehearse = False
        if limits.needs_two_queries(inputs, recorder.compute_capability):
            self._as_two_queries(recorder, inputs, output, saved)
            return
        # FP8 has kernels of its own, which the fault's reproducer does not try.
        skips_keyless = has_fault("sdpa-no-keys", recorder.compute_capability) or inputs.q.dtype.name in FP8
        may_skip = limits.may_skip(self._settings, inputs, skips_keyless)
        if not padding.applies(recorder):
            self._forward_as_given(recorder, inputs, output, saved, may_skip)
            return
        limits.require_forward(self._settings, inputs, recorder.compute_capability)
        with padding.Padding(recorder, self._settings, inputs, backward=False) as padded:
            y, lse = padded.write("q", output), saved and AttentionSaved(padded.write("q", saved.lse))
            route = Fused(padded.settings, None, clears=padded.needs_clearing)
            route._forward_as_given(recorder, padded.inputs, y, lse, may_skip, recurs=not has_offsets(inputs))

    def _as_two_queries(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        """Add a query of zeros. With the steps outermost, each copy is of one run of bytes."""

        def doubled(x: Region) -> TensorSpec:
            return packed((*x.shape[:2], 2, *x.shape[3:]), x.dtype, _STEPS_FIRST[: len(x.shape)])

        limits.require_forward(self._settings, inputs, recorder.compute_capability)
        route = Fused(limits.simplified(self._settings, inputs), None)
        with ExitStack() as stack:
            y = stack.enter_context(staging.cropped(recorder, output, doubled(output)))
            saved = saved and AttentionSaved(
                stack.enter_context(staging.cropped(recorder, saved.lse, doubled(saved.lse)))
            )
            q = staging.padded(recorder, inputs.q, doubled(inputs.q))
            route.forward(recorder, inputs._replace(q=q), y, saved)

    def _forward_as_given(
        self,
        recorder: Recorder,
        inputs: AttentionInputs,
        output: Region,
        saved: AttentionSaved | None,
        may_skip: bool,
        recurs: bool = False,
    ) -> None:
        """Record on these very shapes. `recurs` says that calls on other sizes will come here with the same regions."""
        uploads = {
            name: operands.indices(recorder, name, _without_holes(values) if name == "page_table" else values)
            for name in ("q_lengths", "kv_lengths", "page_table")
            if on_host(values := getattr(inputs, name))
        }
        # With other values, all that follows the uploads is the same.
        given = inputs._replace(**uploads), output, saved, may_skip
        self._record(recorder, Fused._forward, given, recurs or bool(uploads))

    def _record(self, recorder: Recorder, method: Callable[..., None], given: tuple[Any, ...], recurs: bool) -> None:
        if recurs:
            key = method, self._settings, self._clears, given
            recorder.reuse(plan_cache, key, lambda inner: method(self, inner, *given))
        else:
            method(self, recorder, *given)

    def _forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None, may_skip: bool
    ) -> None:
        limits.require_forward(self._settings, inputs, recorder.compute_capability)
        launch = _Launch(recorder, self._settings, inputs, backward=False)
        queries, regions = launch.queries, launch.regions
        clear = self._clears and (may_skip or not queries.is_full)
        may_idle = may_skip and queries.steps == 1 and not queries.is_full
        if may_idle and has_fault("sdpa-idle-query", recorder.compute_capability):
            launch.hide_keys_from_idle_queries()
        with ExitStack() as stack:
            y = stack.enter_context(operands.write(recorder, output, output, clear))
            regions |= queries.named("y", y)
            if saved:
                lse = stack.enter_context(staging.writable(recorder, saved.lse, packed(saved.lse.shape, FLOAT32)))
                if clear:
                    copying.fill(recorder, lse, -inf)
                regions |= queries.named("lse", lse.view((*lse.shape, 1)))
            if inputs.q.dtype.name in FP8:
                regions |= fp8.forward_scales(recorder, inputs)
            launch.record(Pattern.forward)

    def _rehearse_backward(self, recorder: Rehearsal, inputs: AttentionInputs, y: Region) -> None:
        limits.require_forward(self._settings, inputs, recorder.compute_capability)
        lse = recorder.scratch(packed(y.shape[:-1], FLOAT32), "lse")
        dbias = inputs.bias.view(inputs.bias.shape) if inputs.bias and not self.is_last_resort else None
        self.backward(recorder, inputs, y, y, AttentionSaved(lse), AttentionGrads(None, None, None, dbias))

    def gives_dots(self, recorder: Recorder, inputs: AttentionInputs) -> bool:
        """Whether backward's graph leaves `dy` · `y` behind for every query. That is only tested on Hopper."""
        if recorder.compute_capability != (9, 0) or recorder.dynamic or self._settings.dropout:
            return False
        is_whole = all(extent is None for extent in common.extents(inputs)) and not common.has_no_scores(inputs)
        return is_whole and not limits.may_skip(self._settings, inputs)

    def backward(
        self,
        recorder: Recorder,
        inputs: AttentionInputs,
        dy: Region,
        y: Region | None,
        saved: AttentionSaved,
        grads: AttentionGrads,
        dots: Region | None = None,
    ) -> None:
        """`dots` gets each query's `dy` · `y`, where `gives_dots`."""
        y = common.required_y(inputs, y)
        if common.has_no_scores(inputs):
            staging.clear(recorder, *grads)
            return
        limits.require_backward(self._settings, inputs, grads.bias is not None, recorder.compute_capability)
        if inputs.q.dtype.name in FP8:  # its backward takes no lengths, and so no dynamic sizes
            route = Fused(limits.simplified(self._settings, inputs), None)
            with fp8.whole_queries(recorder, inputs.q, dy, y, saved.lse, grads.q) as (q, dy, y, lse, dq):
                route._backward(recorder, inputs._replace(q=q), dy, y, lse, grads._replace(q=dq))
            return
        if not padding.applies(recorder):
            self._backward(recorder, inputs, dy, y, saved.lse, grads, dots)
            return
        with padding.Padding(recorder, self._settings, inputs, backward=True) as padded:
            reads = padded.read("q", dy), padded.read("q", y), padded.read("q", saved.lse, zeros=True)
            dq, dk, dv = padded.write("q", grads.q), padded.write("kv", grads.k), padded.write("kv", grads.v)
            targets = AttentionGrads(dq, dk, dv, padded.write_scores(grads.bias))
            route, given = Fused(padded.settings, None, clears=padded.needs_clearing), (padded.inputs, *reads, targets)
            route._record(recorder, Fused._backward, given, recurs=not has_offsets(inputs))

    def _backward(
        self,
        recorder: Recorder,
        inputs: AttentionInputs,
        dy: Region,
        y: Region,
        lse: Region,
        grads: AttentionGrads,
        dots: Region | None = None,
    ) -> None:
        dbias = grads.bias.with_rank(4) if grads.bias else None
        launch = _Launch(recorder, self._settings, inputs, backward=True, dbias=dbias)
        queries, keys, regions = launch.queries, launch.keys, launch.regions
        y = operands.read(recorder, y, least=launch.v_size)
        lse = staging.readable(recorder, lse, packed(lse.shape, FLOAT32))
        if inputs.bias or inputs.mask:
            lse = _lse_for_backward(recorder, lse, launch.row_terms)
        regions |= queries.named("y", y) | queries.named("dy", operands.read(recorder, dy, y, launch.v_size))
        regions |= queries.named("lse", lse.view((*lse.shape, 1)))
        regions["dots"] = dots or recorder.scratch(packed((*regions["q"].shape[:3], 1), FLOAT32))
        may_skip = limits.may_skip(self._settings, inputs)
        with ExitStack() as stack:
            for name, side, gradient, given in zip(
                ("dq", "dk", "dv"), (queries, keys, keys), grads, inputs, strict=False
            ):
                least = launch.v_size if name == "dv" else 0
                clear = self._clears and (may_skip or not side.is_full)
                place = operands.write(recorder, gradient, given, clear, least)
                regions |= side.named(name, stack.enter_context(place))
            if inputs.q.dtype.name in FP8:
                fp8.record_backward(recorder, inputs, regions, lambda: launch.record(Pattern.fp8_backward))
                return
            if dbias:
                regions["dbias"] = stack.enter_context(_bias_gradient(recorder, dbias, regions["bias"]))
            elif not self._settings.deterministic:
                regions["dq_sum"] = recorder.scratch(packed(regions["q"].shape, FLOAT32))
                if loader.load().version < (9, 6):
                    copying.zero(recorder, regions["dq_sum"])
            launch.record(Pattern.backward)


def _without_holes(table: Any) -> Any:
    """A page table with some real page in place of each -1."""
    if min(map(min, table)) >= 0:
        return table
    return tuple(tuple(max(row[0], 0) if page < 0 else page for page in row) for row in table)


@contextmanager
def _bias_gradient(recorder: Recorder, dbias: Region, bias: Region) -> Iterator[Region]:
    """The engines give it in the shape of the bias that they got, which may have been expanded."""
    with staging.writable(recorder, dbias if dbias.shape == bias.shape else None, bias.spec) as target:
        copying.zero(recorder, target)  # the engines skip tiles that are masked entirely
        yield target
    if dbias.shape != bias.shape:
        math = Arithmetic(recorder, FLOAT64 if recorder.has_fixed_function else FLOAT32)
        math.store(math.reduce("add", math.load(target), dbias.shape), dbias)


def _score_terms(
    recorder: Recorder, inputs: AttentionInputs, dbias: Region | None, deterministic: bool
) -> list[Region]:
    """The bias and the mask, each with a row for every query. The gradient of the bias needs them as one, in full.

    Rows that repeat get a stride of 0, so a term takes memory for queries times keys only if it came that way.
    """
    dtype, extents = (inputs.bias or inputs.q).dtype, Extents.of(inputs)
    terms = common.score_terms(recorder, inputs, dtype)
    if dbias:  # at full size, the engines have no sum to take in an order of their own
        outer = (extents.batch, extents.heads) if deterministic else dbias.shape[:2]
        return [common.total(recorder, terms, dtype, (*outer, extents.steps, extents.keys))]
    # A term that is the same for all queries and keys is written out along one of the two.
    line = (1, 1, extents.steps, 1) if extents.steps > 1 else (1, 1, 1, extents.keys)
    dense = (common.total(recorder, [term], dtype, line if term.shape[3] == 1 else (1, 1, 1, 1)) for term in terms)
    return [x if x.shape[2] == extents.steps else _repeated(x, extents.steps) for x in dense]


def _row_terms(terms: list[Region]) -> list[Region]:
    """Those that are the same for all of a row's keys. Ampere's backward takes none, so they go into the lse."""
    return [term for term in terms if term.shape[3] == 1]


def _repeated(row: Region, steps: int) -> Region:
    return row.view((*row.shape[:2], steps, row.shape[3]), (*row.strides[:2], 0, 1))


def _lse_for_backward(recorder: Recorder, lse: Region, row_terms: list[Region]) -> Region:
    """Finite for a row that is hidden entirely, which would make -inf minus -inf, and less the rows' own terms."""
    math = Arithmetic(recorder, FLOAT32)
    lse = math.combine("max", lse.view((1, 1, 1, lse.size)), _LOWEST_LSE).view(lse.shape)
    for term in row_terms:
        rows = lse.view((*lse.shape, 1))
        math.combine("add", rows, math.load(term), (1, -1), rows)
    return lse


class _Launch:
    """The regions and the masks that forward and backward have in common."""

    def __init__(
        self,
        recorder: Recorder,
        settings: Settings,
        inputs: AttentionInputs,
        backward: bool,
        dbias: Region | None = None,
    ) -> None:
        self._recorder, self._batch = recorder, (extents := Extents.of(inputs)).batch
        self.queries, self.keys = queries, keys = [
            operands.Side(
                recorder,
                side,
                self._batch,
                total,
                *(getattr(inputs, name.format(side)) for name in ("{}_lengths", "{}_offsets", "max_{}_length")),
            )
            for side, total in (("q", extents.steps), ("kv", extents.keys))
        ]
        self._settings = settings = limits.simplified(settings, inputs)
        self.v_size = limits.v_size_for_backward(inputs, recorder.compute_capability) if backward else 0
        q, k = operands.read(recorder, inputs.q), operands.read(recorder, inputs.k)
        v = operands.read(recorder, inputs.v, least=self.v_size)
        self.regions = regions = queries.named("q", q) | keys.named("k", k) | keys.named("v", v)
        if inputs.page_table is None:
            regions["k"] = regions["k"].permute(_SWAP)
        else:
            table = operands.indices(recorder, "page_table", inputs.page_table)
            regions["page_table"] = table.view((self._batch, 1, table.shape[1], 1))
        if backward:
            regions["v"] = regions["v"].permute(_SWAP)

        # Lengths cost time, but without them backward gives NaN for very low scores in a partly filled tile.
        partial = backward and (queries.steps % _TILE or keys.steps % _TILE)
        partial = partial and has_fault("sdpa-low-scores", recorder.compute_capability)
        overhangs = queries.steps > keys.steps and (settings.window or settings.causal == "bottom_right")
        if partial or overhangs or not (queries.is_full and keys.is_full):
            regions["q_lengths"], regions["kv_lengths"] = queries.lengths(), keys.lengths()
        terms = _score_terms(recorder, inputs, dbias, settings.deterministic)
        self.row_terms = _row_terms(terms) if backward and not dbias else []
        regions |= zip(("bias", "mask"), (term for term in terms if term not in self.row_terms), strict=False)
        regions |= {name: operands.per_head(recorder, x) for name in PER_HEAD if (x := getattr(inputs, name))}
        if inputs.alibi_slopes:
            self._settings = alibi.prepare(recorder, settings, regions, queries, keys, backward)
        if settings.dropout:
            pair = seeding.seed_and_offset(recorder, inputs.seed)
            regions["seed"], regions["offset"] = (operands.column(pair.narrow(0, i, 1)) for i in range(2))
        self._whole = {"k", "v"} if inputs.page_table is not None else set()
        # Ampere's kernel for a single query leaves the keys' padding alone by itself, and is much faster at decoding.
        is_plain = not (backward or settings.dropout or "bias" in regions or keys.is_ragged or q.dtype.name in FP8)
        decodes = queries.steps == 1 and is_plain
        self._as_ragged = limits.pads_as_ragged(inputs, recorder.compute_capability) and not decodes
        if backward and keys.is_ragged and not queries.is_ragged:
            self._as_ragged |= has_fault("sdpa-empty-keys", recorder.compute_capability)
        self._has_padding = limits.has_padding(inputs)

    def hide_keys_from_idle_queries(self) -> None:
        """The kernels for a single query ignore `q_lengths`, which are then 0 or 1."""
        if (keys := self.keys.steps) > casting.EXACT:
            raise NotSupportedError(f"k has {keys:,} steps, but with one query and q_lengths the limit is 2**24")
        factors = self.regions["q_lengths"], self.regions["kv_lengths"]
        self.regions["kv_lengths"] = casting.combine(self._recorder, "mul", *factors)

    def record(self, build: Callable[[Pattern], Graph]) -> None:
        for ((start, count),) in copying.tiles(self._recorder, (self._batch, limits.MAX_BATCH)):
            regions = {
                name: region.narrow(0, start, count)
                if region.shape[0] == self._batch and name not in self._whole
                else region
                for name, region in self.regions.items()
            }
            if self._as_ragged:
                dense = (name for name in _VECTORS if name in regions and f"{name}_offsets" not in regions)
                vectors = {name: regions[name] for name in dense if name not in self._whole}
                regions = operands.even_offsets(self._recorder, vectors) | regions
            graph = _graph(build, self._settings, tuple((name, pinned(x.spec)) for name, x in regions.items()))
            record_graph(
                self._recorder,
                graph,
                regions,
                deterministic=self._settings.deterministic,
                autotune=self._settings.autotune,
                dirty_padding=self._has_padding,
            )


@functools.lru_cache(maxsize=64)  # other offsets are recorded anew, but mostly need the same graph
def _graph(build: Callable[[Pattern], Graph], settings: Settings, specs: tuple[tuple[str, TensorSpec], ...]) -> Graph:
    return build(Pattern(settings, dict(specs)))
