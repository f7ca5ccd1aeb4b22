"""The graphs that cuDNN's fused attention engines recognize.

The engines match these nodes in this order, so an equivalent arrangement may be slow or refused.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from cudnn_py import loader
from cudnn_py.arrays.spec import TensorSpec, packed_strides
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.scaled_dot_product_attention.arguments import FP8, Settings

_SWAP = (0, 1, 3, 2)
_INDEX: dict[str, Any] = {"dtype": "int32", "compute_dtype": "int32"}
_TRUTH: dict[str, Any] = {"dtype": "bool", "compute_dtype": "bool"}
FP8_WEIGHT_SCALE = 256.0
"""Probabilities are multiplied by this before they are rounded to FP8, where small ones would vanish."""


class Pattern:
    """Builds a graph on arrays of these specs, by name. An array "x_offsets" makes "x" ragged.

    `k` comes transposed unless it is paged, and so does `v` in backward.
    """

    def __init__(self, settings: Settings, specs: Mapping[str, TensorSpec]) -> None:
        self.graph, self._settings, self._specs = Graph(), settings, specs
        self._inputs: dict[str, GraphTensor] = {}
        self._q = self._input("q")
        self._q_lengths, self._kv_lengths = map(self._optional, ("q_lengths", "kv_lengths"))

    def _input(self, name: str) -> GraphTensor:
        if name not in self._inputs:
            spec, offsets = self._specs[name], self._optional(f"{name}_offsets")
            is_small = spec.dtype.kind == "i" or spec.size == 1
            alignment = spec.dtype.itemsize if is_small else 16
            self._inputs[name] = self.graph.input(name, spec, offsets=offsets, alignment=alignment)
        return self._inputs[name]

    def _optional(self, name: str) -> GraphTensor | None:
        return self._input(name) if name in self._specs else None

    def _output(self, name: str, tensor: GraphTensor) -> GraphTensor:
        spec, offsets = self._specs[name], self._optional(f"{name}_offsets")
        return self.graph.output(name, tensor, dtype=spec.dtype, strides=spec.strides, offsets=offsets)

    def _times(self, x: GraphTensor, by: float | str, dtype: object = None) -> GraphTensor:
        other = self._input(by) if isinstance(by, str) else self.graph.scalar(by)
        return self.graph.pointwise("mul", x, other, dtype=dtype)

    def _transposed(self, x: GraphTensor) -> GraphTensor:
        shape, strides = ([values[axis] for axis in _SWAP] for values in (x.shape, x.strides))
        return self.graph.reshape(x, shape, strides, dtype=self._q.dtype)

    def _scores(self, k: GraphTensor) -> tuple[GraphTensor, GraphTensor | None]:
        """The scores before any mask, and the argument of the soft cap's tanh."""
        g, cap, inside = self.graph, self._settings.softcap, None
        scores = self._times(g.matmul(self._q, k, m=self._q_lengths, n=self._kv_lengths), self._settings.scale)
        if self._q.dtype.name in FP8:
            scores = self._times(self._times(scores, "q_descale"), "k_descale")
        if cap:
            inside = g.pointwise("div", scores, g.scalar(cap))
            scores = self._times(g.pointwise("tanh_fwd", inside), cap)
        for term in filter(None, map(self._optional, ("bias", "mask", "alibi"))):
            scores = g.pointwise("add", scores, term)
        if "alibi_slopes" in self._specs:
            scores = g.pointwise("add", scores, self._times(self._minus_distances(scores), "alibi_slopes"))
        return scores, inside

    def _indices(self, scores: GraphTensor) -> list[GraphTensor]:
        """Each score's row and column."""
        return [self.graph.pointwise("gen_index", scores, axis=axis, **_INDEX) for axis in (2, 3)]

    def _moved(self, index: GraphTensor, *moves: tuple[Any, GraphTensor | int]) -> GraphTensor:
        g = self.graph
        for mode, by in moves:
            index = g.pointwise(mode, index, g.scalar(by, "int32") if isinstance(by, int) else by, **_INDEX)
        return index

    def _minus_distances(self, scores: GraphTensor) -> GraphTensor:
        """Minus each key's distance from its row's diagonal. It is left unspecified for keys that are hidden."""
        g, causal, (row, column) = self.graph, self._settings.causal, self._indices(scores)
        if diagonals := self._optional("diagonals"):
            return g.pointwise(
                "sub", self._moved(column, ("sub", row)), diagonals, dtype="float32", compute_dtype="float32"
            )
        if causal == "bottom_right":
            row = self._moved(row, ("add", scores.shape[3]), ("sub", scores.shape[2]))
        offsets = self._moved(column, ("sub", row))
        return offsets if causal else g.pointwise("neg", g.pointwise("abs", offsets, dtype="float32"))

    def _masked(self, scores: GraphTensor) -> GraphTensor:
        g, moved, (*_, steps, keys) = self.graph, self._moved, scores.shape
        lowest = -inf if loader.load().version >= (9, 10) else float(np.finfo(np.float32).min)

        def keep(seen: GraphTensor) -> GraphTensor:
            return g.pointwise("binary_select", scores, g.scalar(lowest), seen)

        if self._q_lengths and self._kv_lengths:
            pairs = zip(self._indices(scores), (self._q_lengths, self._kv_lengths), strict=True)
            scores = keep(
                g.pointwise("logical_and", *(g.pointwise("cmp_lt", *pair, **_TRUTH) for pair in pairs), **_TRUTH)
            )
        left, right = self._settings.window or (None, None)
        right = 0 if self._settings.causal else right
        ends = (self._kv_lengths or keys, self._q_lengths or steps) if self._settings.causal == "bottom_right" else ()
        if right is not None:
            row, column = self._indices(scores)
            row = moved(row, *zip(("add", "sub"), ends, strict=False), *([("add", right)] if right else []))
            scores = keep(g.pointwise("cmp_ge", row, column, **_TRUTH))
        if left is not None:
            row, column = self._indices(scores)
            column = moved(column, ("add", left + 1), *zip(("sub", "add"), ends, strict=False))
            scores = keep(g.pointwise("cmp_gt", column, row, **_TRUTH))
        return scores

    def _kept(self, shape: tuple[int, ...]) -> GraphTensor:
        seed, offset = self._input("seed"), self._input("offset")
        return self.graph.rng(
            shape, distribution="bernoulli", probability=1 - self._settings.dropout, seed=seed, offset=offset
        )

    def _cache(self, name: str, order: tuple[int, ...]) -> GraphTensor:
        stored = self._input(name)
        if not (table := self._optional("page_table")):
            return stored
        _, heads, page_size, width = stored.shape
        keys = table.shape[2] * page_size
        shape, strides = (table.shape[0], heads, keys, width), (heads * keys * width, keys * width, width, 1)
        layout = ([values[axis] for axis in order] for values in (shape, strides))
        return self.graph.paged_cache_load(stored, self._input("kv_lengths"), table, *layout)

    def forward(self) -> Graph:
        g, rate, dtype = self.graph, self._settings.dropout, self._q.dtype
        scores = self._masked(self._scores(self._cache("k", _SWAP))[0])
        is_fp8 = dtype.name in FP8
        weights_type = "float32" if rate or is_fp8 else dtype
        weights, lse = g.softmax(scores, lse=True, dtype=weights_type, sink=self._optional("sinks"))
        if "lse" in self._specs:
            self._output("lse", lse)
        if rate:
            weights = self._times(g.pointwise("mul", weights, self._kept(scores.shape)), 1 / (1 - rate), dtype)
        if is_fp8:
            self._output("weights_amax", g.reduce("amax", weights, range(4)))
            weights = self._times(weights, "weights_scale", dtype)
        y = g.matmul(weights, self._cache("v", (0, 1, 2, 3)), m=self._q_lengths, k=self._kv_lengths)
        if is_fp8:
            y = self._times(self._times(y, "weights_descale"), "v_descale")
            unscaled, y = y, self._times(y, "out_scale")
            self._output("y_amax", g.reduce("amax", unscaled, range(4)))
        self._output("y", y)
        return g

    def _kv_gradient(self, name: str, left: GraphTensor, right: GraphTensor, dtype: object = None) -> GraphTensor:
        """`left.T @ right`, summed over the heads that share one of `k`."""
        g, shape = self.graph, self._specs[name].shape
        gradient = g.matmul(self._transposed(left), right, m=self._kv_lengths, k=self._q_lengths, dtype=dtype)
        return gradient if gradient.shape == shape else g.reduce("add", gradient, shape=shape)

    def backward(self) -> Graph:
        """Without an array "dq_sum", the gradient of the scores goes through memory, which is deterministic."""
        g, rate, k, dy = self.graph, self._settings.dropout, self._input("k"), self._input("dy")
        kept = self._kept((*self._q.shape[:3], k.shape[3])) if rate else None

        def dropped(x: GraphTensor) -> GraphTensor:
            return g.pointwise("mul", x, kept) if kept else x

        def rescaled(x: GraphTensor) -> GraphTensor:
            return self._times(x, 1 / (1 - rate)) if kept else x

        def uncapped(x: GraphTensor) -> GraphTensor:
            return g.pointwise("tanh_bwd", x, inside) if inside else x

        dots = g.reduce("add", g.pointwise("mul", dy, self._input("y")), [3])
        dots = self._output("dots", self._times(dots, 1 - rate))
        scores, inside = self._scores(k)
        probabilities = g.pointwise("exp", self._masked(g.pointwise("sub", scores, self._input("lse"))))
        self._output("dv", self._kv_gradient("dv", rescaled(dropped(probabilities)), dy, dy.dtype))

        dweights = dropped(g.matmul(dy, self._input("v"), m=self._q_lengths, n=self._kv_lengths))
        dscores = rescaled(g.pointwise("mul", g.pointwise("sub", dweights, dots), probabilities))
        if "dbias" in self._specs:
            self._output("dbias", g.reduce("add", dscores, shape=self._specs["dbias"].shape))
            dscores = uncapped(self._times(dscores, self._settings.scale))  # the engines want a product here
        else:
            dscores = self._times(uncapped(dscores), self._settings.scale)
        self._output("dk", self._kv_gradient("dk", dscores, self._q, dy.dtype))

        dq = g.matmul(dscores, self._transposed(k), m=self._q_lengths, k=self._kv_lengths)
        self._output("dq", g.pointwise("identity", self._output("dq_sum", dq)) if "dq_sum" in self._specs else dq)
        return g

    def _descaled(self, x: GraphTensor, *names: str) -> GraphTensor:
        for name in names:
            x = self._times(x, f"{name}_descale")
        return x

    def _rounded(self, name: str, x: GraphTensor) -> GraphTensor:
        self._output(f"{name}_amax", self.graph.reduce("amax", x, range(4)))
        return self._times(x, f"{name}_scale", self._q.dtype)

    def _fp8_gradient(self, name: str, product: GraphTensor, *operands: str) -> None:
        self._output(name, self._rounded(name, self._descaled(product, *operands)))

    def fp8_backward(self) -> Graph:
        g, k, dy, steps, keys = self.graph, self._input("k"), self._input("dy"), self._q_lengths, self._kv_lengths
        rows = packed_strides((*dy.shape[:3], 1))  # the kernels that write and read these agree in no other order
        dots = g.reduce("add", g.pointwise("mul", dy, self._input("y")), [3], strides=rows)
        for name in ("dy_descale", "y_descale"):
            dots = g.pointwise("mul", dots, self._input(name), strides=rows)
        weights = g.pointwise("exp", g.pointwise("sub", self._masked(self._scores(k)[0]), self._input("lse")))
        rounded = self._times(weights, "weights_scale", self._q.dtype)
        self._fp8_gradient("dv", self._kv_gradient("dv", rounded, dy), "weights", "dy")

        dweights = self._descaled(g.matmul(dy, self._input("v"), m=steps, n=keys), "dy", "v")
        dscores = g.pointwise("mul", g.pointwise("sub", dweights, dots), weights)
        dscores = self._rounded("dscores", self._times(dscores, self._settings.scale))
        self._fp8_gradient("dq", g.matmul(dscores, self._transposed(k), m=steps, k=keys), "dscores", "k")
        self._fp8_gradient("dk", self._kv_gradient("dk", dscores, self._q), "dscores", "q")
        return g
