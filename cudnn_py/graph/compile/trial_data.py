"""The inputs on which `Graph.build` tries a kernel, and what the outputs should then hold."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from cudnn_py.arrays.dtypes import INT32
from cudnn_py.arrays.spec import TensorSpec, byte_range, moving_axes
from cudnn_py.graph.evaluation.evaluator import TooMuchWorkError
from cudnn_py.graph.evaluation.expecting import Expectations, Expected
from cudnn_py.graph.evaluation.matrices import places
from cudnn_py.graph.evaluation.operands import Array, Box, reads_of, whole
from cudnn_py.graph.structure import PRODUCTS, Node, Structure

_PERIOD = 8191  # a prime, so that no axis of a usual size meets the same values again
_WHOLE, _BUDGET, _BOXES = 2**18, 2**21, 3
_NUMBERS = np.array([1, 2, 3, -1, -2, -3])
_STEP = 2**-5  # of the normal values, which every half type then holds exactly
_RARELY_LARGE = np.outer([1, -1], 64 // np.arange(1, 65)).ravel()


class Repeating:
    """An input whose memory is `period`, over and over. It takes no room for its elements."""

    def __init__(self, spec: TensorSpec, period: Any) -> None:
        self.spec, self.period = spec, np.asarray(period).astype(spec.dtype)
        self._numbers = self.period.astype(np.float64)
        self._read: dict[Box, Array] = {}

    def __getitem__(self, parts: tuple[slice, ...]) -> Array:
        if (box := tuple(range(part.start, part.stop) for part in parts)) not in self._read:
            self._read[box] = self._numbers[places(self.spec, box) % len(self.period)]
        return self._read[box]


class Sample(NamedTuple):
    output: int
    box: Box
    expected: Expected


class TrialData(NamedTuple):
    inputs: dict[int, Repeating]
    samples: list[Sample]


def why_unchecked(graph: Structure) -> str | None:
    """Say why no values can be expected of the graph, or return None."""
    if graph.of_kind("rng"):
        return "it draws random numbers"
    if any(node.mode == "max" and "x" in reads_of(node) for node in graph.of_kind("resample_bwd")):
        return "its input y would have to be the maxima of x"
    if graph.is_attention and any(tensor.spec.dtype.name.startswith("float8") for tensor in graph.tensors):
        return "FP8 attention rounds its weights before it divides them by their sum"
    steps = dict[int, int]()
    for _, spec, _, _, offsets in graph.tensors:
        reach = sum((size - 1) * stride for size, stride in zip(spec.shape[1:], spec.strides[1:], strict=True))
        if offsets is None:
            continue
        fits = spec.shape[0] * spec.strides[0] <= np.iinfo(graph.tensors[offsets].spec.dtype).max
        if not (fits and reach < spec.strides[0] == steps.setdefault(offsets, spec.strides[0])):
            return "no offsets would give its ragged tensors their full lengths"
    return None


def compared_outputs(graph: Structure) -> list[int]:
    """List the outputs, but for those that attention's backward reads again: its engines use them as scratch."""
    read = {index for node in graph.nodes for _, index in node.reads} if graph.kind == "attention backward" else ()
    return [index for index in graph.used() if graph.tensors[index].role == "output" and index not in read]


def choose(graph: Structure, scalars: Mapping[int, bytes]) -> TrialData:
    """Take the first choice of numbers on which a wrong kernel would mostly show, or else the best."""
    best, most, scales = TrialData({}, []), -1.0, _scales(graph)
    for numbers in _choices(graph):
        data = _with_samples(graph, scalars, _inputs(graph, numbers, scales))
        share = min((sample.expected.share_telling() for sample in data.samples), default=1)
        if share > most:
            best, most = data, share
        if share >= 0.5:
            break
    return best


def rounds(graph: Structure, scalars: Mapping[int, bytes]) -> list[TrialData]:
    """List the data for each launch. The second has normal values, since a few numbers can hide a fault by chance."""
    if not (first := choose(graph, scalars)).samples:
        return [first]
    normal = (np.random.default_rng(0).normal(size=_PERIOD) // _STEP + 0.5) * _STEP
    inputs = _inputs(graph, normal / 2, {}) if graph.is_attention else _inputs(graph, normal, {}, mask_start=(0, 1))
    return [first, _with_samples(graph, scalars, inputs)]


def _with_samples(graph: Structure, scalars: Mapping[int, bytes], inputs: dict[int, Repeating]) -> TrialData:
    expectations = Expectations(graph, scalars, inputs)
    return TrialData(inputs, [own for index in compared_outputs(graph) for own in _samples(graph, index, expectations)])


def _choices(graph: Structure) -> list[Array]:
    """List the numbers to draw from. Positive ones suit roots, and fractions suit an exponential after a long sum."""
    if graph.is_attention:
        return [_NUMBERS / 2, _NUMBERS / 8]
    takes_extremes = any(node.mode in ("min", "max", "amax") for node in graph.of_kind("reduction", "resample"))
    return [_RARELY_LARGE] * takes_extremes + [_NUMBERS, abs(_NUMBERS), _NUMBERS / 8]


def _scales(graph: Structure) -> dict[int, float]:
    """Choose powers of two for a product's inputs, so that a long sum does not drown a bias or an index after it."""
    scales: dict[int, float] = {}
    if graph.is_attention or any(t.role == "output" and t.spec.dtype.kind in "iu" for t in graph.tensors):
        return scales  # attention has its own scale, and integers would round small results away
    for node in graph.of_kind(*PRODUCTS):
        first, second, result = (tensor.spec for tensor in (*graph.operands(node)[:2], *graph.results(node)))
        if node.kind.endswith("matmul"):
            terms = first.shape[-1]
        elif node.kind.endswith("filter"):
            terms = first.size // result.shape[0]
        else:
            terms = second.size // result.shape[1]
        sources = {index for _, index in node.reads[:2]}
        for earlier in reversed(graph.nodes):
            if earlier.writes[0][1] in sources:
                is_factor = earlier.mode in ("mul", "div") or earlier.mode.endswith("_bwd")
                sources |= {index for _, index in earlier.reads[: 1 if is_factor else None]}
        scales |= dict.fromkeys(sources, 2.0 ** -round(math.log2(4 * max(terms, 1)) / 4))
    return scales


def _inputs(
    graph: Structure, numbers: Array, scales: Mapping[int, float], mask_start: tuple[int, int] = (1, 0)
) -> dict[int, Repeating]:
    generator, inputs = np.random.default_rng(0), {}
    fixed = valid_indices(graph, generator)
    for index in graph.used():
        if (tensor := graph.tensors[index]).role == "input":
            spec = tensor.spec
            choices = {"b": [0, 1, 1], "u": range(4), "i": range(-3, 4) if spec.dtype.itemsize == 1 else range(4)}
            count = min(byte_range(spec)[1] // spec.dtype.itemsize, _PERIOD)
            period = generator.choice(np.asarray(choices.get(spec.dtype.kind, numbers * scales.get(index, 1))), count)
            if spec.dtype.kind in "biu":  # even a short mask takes both branches
                period[:2] = mask_start[:count]
            # A lone number is mostly a scale, and an engine may count on that being positive.
            inputs[index] = Repeating(spec, fixed.get(index, abs(period) if spec.size == 1 else period))
    return inputs


def valid_indices(graph: Structure, generator: np.random.Generator) -> dict[int, Any]:
    """Give a period for each input that a kernel uses to find memory. Every sequence gets its full length."""
    found: dict[int, Any] = {}
    counters = (node for node in graph.nodes if node.mode == "gen_index")
    counted = {node.writes[0][1]: graph.results(node)[0].spec.shape[node.option("axis")] for node in counters}

    def at_most(index: int, length: int) -> None:
        found[index] = [min(length, *found.get(index, [length]))]

    for node in graph.nodes:
        reads = reads_of(node)
        specs = {key: graph.tensors[index].spec for key, index in reads.items()}
        for name, (operand, axis) in {"m": ("a", -2), "n": ("b", -1), "k": ("a", -1)}.items():
            if (port := f"gemm_{name}_override") in reads:
                at_most(reads[port], specs[operand].shape[axis])
        if node.mode in ("cmp_lt", "cmp_gt") and graph.is_attention:
            position, length = [*reads.values()][:: 1 if node.mode == "cmp_lt" else -1]
            if position in counted and graph.tensors[length].spec.dtype == INT32:
                at_most(length, counted[position])
        if node.kind == "paged_cache_load":
            pages, _, _, size = specs["container"].shape
            at_most(reads["sequence"], math.prod(graph.results(node)[0].spec.shape[2:]) // size)
            found[reads["page_table"]] = generator.permutation(
                min(pages, len(found.get(reads["page_table"], ())) or pages)
            )
        if "first_token_offset" in reads:
            found |= _routing(graph, node, generator)
        if "y_sq_sum" in reads:  # so that no variance is negative
            found[reads["y_sq_sum"]] = generator.integers(32, 96, _PERIOD)
        if "idx" in reads:
            window = math.prod(size for size, _ in node.option("window_dims"))
            found[reads["idx"]] = generator.integers(0, window, _PERIOD)
    for tensor in graph.tensors:
        if tensor.offsets is not None:
            ((step, count),) = moving_axes(graph.tensors[tensor.offsets].spec)
            found[tensor.offsets] = np.repeat(np.arange(count) * tensor.spec.strides[0], step)
    return found


def _routing(graph: Structure, node: Node, generator: np.random.Generator) -> dict[int, Array]:
    """Split a grouped matmul's rows at random, and shuffle its tokens."""
    (x, w, *indices), rows = (own.spec for own in graph.operands(node)), graph.results(node)[0].spec.shape[1]
    values = np.sort([0, *generator.integers(0, rows, w.shape[0] - 1)]), generator.permutation(rows) % x.shape[1]
    given = zip(node.reads[2:], values, indices, strict=False)
    return {index: np.repeat(own, max([(1, 1), *moving_axes(spec)])[0]) for (_, index), own, spec in given}


def _samples(graph: Structure, index: int, expectations: Expectations) -> Iterator[Sample]:
    """Cover a small output whole, and a large one at its first corner, at its last and in between.

    The boxes are as large as the budget allows, and there are none if even a few elements exceed it.
    """
    shape = graph.tensors[index].spec.shape
    if math.prod(shape) <= _WHOLE:
        with contextlib.suppress(TooMuchWorkError, RecursionError):
            yield Sample(index, whole(shape), expectations.of(index, whole(shape), _BUDGET))
            return
    leading = 1 if graph.is_attention else 4
    for sides, budget in ((leading, 8, 32), _BUDGET), ((leading, 4, 16), _BUDGET), ((1, 1, 4), 3 * _BUDGET):
        lengths = [*sides[:1] * len(shape), *sides[1:]][-len(shape) :]
        with contextlib.suppress(TooMuchWorkError, RecursionError):
            for share in np.linspace(0, 1, _BOXES):
                room = [max(size - length, 0) for size, length in zip(shape, lengths, strict=True)]
                box = tuple(
                    range(at := round(share * own), at + size - own) for own, size in zip(room, shape, strict=True)
                )
                yield Sample(index, box, expectations.of(index, box, budget))
            return
