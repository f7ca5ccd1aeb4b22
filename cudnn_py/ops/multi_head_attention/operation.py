"""`MultiHeadAttention`: its options and its checks."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Unpack

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import INT32, require_float
from cudnn_py.arrays.spec import TensorSpec, byte_spec, packed, require_like
from cudnn_py.descriptors.attention import check_ranges
from cudnn_py.descriptors.attention_sizes import AttentionSizes, KeyProjection
from cudnn_py.descriptors.seq_data import Axis, check_axes, check_lengths
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Split, Traits, attention_flops, product_flops
from cudnn_py.ops.common import packing
from cudnn_py.ops.common.options import check_causal, check_window
from cudnn_py.ops.multi_head_attention.arguments import (
    Extents,
    MultiHeadAttentionGrads,
    MultiHeadAttentionInputs,
    MultiHeadAttentionKeywords,
    MultiHeadAttentionSaved,
    Settings,
)
from cudnn_py.ops.multi_head_attention.fixed_function import FixedFunction
from cudnn_py.ops.multi_head_attention.graph import GraphRoute
from cudnn_py.ops.multi_head_attention.layout import RESERVE_ALIGNMENT
from cudnn_py.ops.multi_head_attention.unfused import Unfused
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class MultiHeadAttention(Operation):
    """Attention with its projections: `op(q, k, v, weights, ...)`, where `weights` is from `pack_weights`.

    `q_size`, `k_size` and `v_size` are the sizes of the input vectors, and `out_proj` is that of the output's. `bias`
    gives each projection one. `dropout` is the share of the attention probabilities to drop.

    `qk_proj` and `v_proj` are sizes per head, and `qk_proj` may be a (query, key) pair. Where a projection
    is None, each head sees that input whole; without `out_proj`, the heads' outputs stand side by side.
    `k_size` and `v_size` default to `q_size`, and `scale` to 1 / sqrt(size of a head's keys).

    `axes` names the axes of all arrays. With a "beam" axis, `k` and `v` have one beam or as many as `q`.
    `causal` is False, True (top-left) or "bottom_right", and `window=(left, right)` lets a query see that many
    keys either side of that diagonal; None leaves a side open. A query with no keys attends to nothing.

    Keywords of a call:

    - `q_lengths`, `kv_lengths`: host sequences, or for half types int32 device arrays. Padding never affects a
      result, and comes back as zeros.
    - `ranges`: the (start, stop) of the keys that each query position sees.
    - `residual`: added to the output.
    - `step`: compute only the query at that position, as in decoding; `forward` does not take it. The rest of `out`
      is left alone, or is zeros if new.
    - `seed`: required with `dropout`, which applies in every call. An integer, a device `int64[2]` of
      (seed, offset), or a `DropoutState`.

    >>> op = dnn.MultiHeadAttention(heads=2, q_size=8, qk_proj=4, v_proj=4, out_proj=8)
    >>> identity = np.eye(8, dtype="float32")
    >>> weights = op.pack_weights(q=identity, k=identity, v=identity, o=3 * identity)
    >>> x = dnn.asarray(np.ones((1, 5, 8)), "float32")
    >>> y = op(x, x, x, weights)
    >>> print(y.shape, y.numpy()[0, 0].round(2))
    (1, 5, 8) [3. 3. 3. 3. 3. 3. 3. 3.]
    """

    heads: int
    q_size: int
    k_size: int | None = None
    v_size: int | None = None
    qk_proj: KeyProjection = None
    v_proj: int | None = None
    out_proj: int | None = None
    bias: bool = True
    scale: float | None = None
    causal: bool | Literal["bottom_right"] = False
    window: tuple[int | None, int | None] | None = None
    dropout: float = 0.0
    axes: tuple[Axis, ...] = ("batch", "time", "vector")

    _Inputs: ClassVar[Any] = MultiHeadAttentionInputs
    _Saved: ClassVar[Any] = MultiHeadAttentionSaved
    _Grads: ClassVar[Any] = MultiHeadAttentionGrads
    _positional: ClassVar[int] = 4
    _host_names: ClassVar[tuple[str, ...]] = ("q_lengths", "kv_lengths", "ranges", "step", "seed")
    _route_names: ClassVar[tuple[str, ...]] = (GraphRoute.name, FixedFunction.name, Unfused.name)

    def __call__(
        self,
        q: A,
        k: Array,
        v: Array,
        weights: Array | None = None,
        *,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[MultiHeadAttentionKeywords],
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((q, k, v, weights, out), stream, handle, keywords)

    def forward(
        self,
        q: A,
        k: Array,
        v: Array,
        weights: Array | None = None,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[MultiHeadAttentionKeywords],
    ) -> tuple[A, MultiHeadAttentionSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((q, k, v, weights, out, saved), stream, handle, keywords)

    def backward(
        self,
        dy: Array,
        q: A,
        k: Array,
        v: Array,
        weights: Array | None = None,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["q", "k", "v", "weights", "residual"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[MultiHeadAttentionKeywords],
    ) -> MultiHeadAttentionGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((q, k, v, weights, dy, y, saved, out, needs), stream, handle, keywords)

    def infer(
        self,
        q: SpecLike,
        k: SpecLike,
        v: SpecLike,
        weights: SpecLike | None = None,
        **keywords: Unpack[MultiHeadAttentionKeywords],
    ) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((q, k, v, weights), keywords)

    def infer_forward(
        self,
        q: SpecLike,
        k: SpecLike,
        v: SpecLike,
        weights: SpecLike | None = None,
        **keywords: Unpack[MultiHeadAttentionKeywords],
    ) -> tuple[TensorSpec, MultiHeadAttentionSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((q, k, v, weights), keywords)

    def infer_backward(
        self,
        q: SpecLike,
        k: SpecLike,
        v: SpecLike,
        weights: SpecLike | None = None,
        *,
        needs: Needs[Literal["q", "k", "v", "weights", "residual"]] | None = None,
        **keywords: Unpack[MultiHeadAttentionKeywords],
    ) -> MultiHeadAttentionGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((q, k, v, weights), needs, keywords)

    @property
    def _layer_sizes(self) -> AttentionSizes:
        given = (self.q_size, self.k_size, self.v_size, self.qk_proj, self.v_proj, self.out_proj)
        return AttentionSizes.check(self.heads, *given, self.bias)

    def _check_options(self) -> dict[str, object]:
        sizes = self._layer_sizes
        q_proj, k_proj = sizes.q_proj or None, sizes.k_proj or None
        return {
            **{name: getattr(sizes, name) for name in ("heads", "q_size", "k_size", "v_size", "bias")},
            "qk_proj": q_proj if q_proj == k_proj else (q_proj, k_proj),
            "v_proj": sizes.v_proj or None,
            "out_proj": sizes.out_proj or None,
            "scale": None if self.scale is None else _checks.real("scale", self.scale, -1e38, 1e38),
            "causal": check_causal(self.causal),
            "window": check_window(self.window),
            "dropout": _checks.probability("dropout", self.dropout),
            "axes": check_axes(self.axes),
        }

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each (out, in) matrix and bias that `pack_weights` takes."""
        return {name: weight.shape for name, weight in self._layer_sizes.weights.items()}

    def pack_weights(
        self,
        *,
        q: Any = None,
        k: Any = None,
        v: Any = None,
        o: Any = None,
        q_bias: Any = None,
        k_bias: Any = None,
        v_bias: Any = None,
        o_bias: Any = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> Any:
        """One flat device array from (out, in) matrices and biases, or None if the layer has no projection.

        Head `h` owns rows `h * size` to `(h + 1) * size` of `q`, `k` and `v`, and those columns of `o`.
        A bias left out is zeros. Host arrays are uploaded.
        """
        arrays = {
            "q": q,
            "k": k,
            "v": v,
            "o": o,
            "q_bias": q_bias,
            "k_bias": k_bias,
            "v_bias": v_bias,
            "o_bias": o_bias,
        }
        with _checks.within(type(self).__name__):
            return packing.pack(type(self).__name__, self._layer_sizes, arrays, stream, handle)

    def unpack_weights(self, weights: Any, *, stream: object = None, handle: Handle | None = None) -> dict[str, Any]:
        """Copies of the matrices and biases in packed weights or their gradient, as `pack_weights` takes them."""
        with _checks.within(type(self).__name__):
            return packing.unpack(type(self).__name__, self._layer_sizes, weights, stream, handle)

    @property
    def _seeded(self) -> bool:
        return bool(self.dropout)

    def _specs(self, inputs: MultiHeadAttentionInputs, for_backward: bool) -> Specs:
        sizes, dtype = self._layer_sizes, inputs.q.dtype
        require_float("q", dtype)
        for name, spec in zip("qkv", inputs[:3], strict=True):
            if spec.ndim != len(self.axes):
                raise BadParamError(f"{name} has shape {spec.shape}, but must have the axes {self.axes}")
        extents = Extents.of(inputs, self.axes)
        if extents.kv_beams != 1 and extents.kv_beams != extents.beams:
            raise BadParamError(f"k has {extents.kv_beams} beams, but must have 1, or {extents.beams} as q does")

        def spec_for(beams: Any, steps: Any, width: int) -> TensorSpec:
            by_axis = {"batch": extents.batch, "beam": beams, "time": steps, "vector": width}
            return packed([by_axis[axis] for axis in self.axes], dtype)

        q, y = (spec_for(extents.beams, extents.steps, width) for width in (sizes.q_size, sizes.out_size))
        k, v = (spec_for(extents.kv_beams, extents.keys, width) for width in (sizes.k_size, sizes.v_size))
        packing.check_packed(sizes, inputs.weights)
        wanted = MultiHeadAttentionGrads(q, k, v, TensorSpec((sizes.weight_count,), dtype), y)._asdict()
        for name, spec in wanted.items():
            if getattr(inputs, name) is None:
                wanted[name] = None
            else:
                require_like(name, getattr(inputs, name), spec)
        self._check_values(inputs, extents, for_backward)
        return Specs(y, MultiHeadAttentionSaved(byte_spec(None)), MultiHeadAttentionGrads(**wanted))

    def _check_values(self, inputs: MultiHeadAttentionInputs, extents: Extents, for_backward: bool) -> None:
        batch, beams, kv_beams, steps, keys = extents
        for name, count, most in (("q_lengths", beams, steps), ("kv_lengths", kv_beams, keys)):
            lengths = getattr(inputs, name)
            if isinstance(lengths, TensorSpec):
                require_like(name, lengths, TensorSpec((batch * count,), INT32))
            elif lengths is not None:
                check_lengths(name, lengths, batch, count, most)
        if inputs.ranges is not None:
            check_ranges(inputs.ranges, steps)
            if self.causal == "bottom_right":
                raise BadParamError("ranges names keys by step, so it cannot be combined with causal='bottom_right'")
        if inputs.step is not None:
            _checks.integer("step", inputs.step, 0, steps - 1)
            if for_backward:
                raise BadParamError("step is given, but a single step has no gradient; call the operation itself")

    @property
    def _follows_history(self) -> bool:
        return not self.dropout

    def _sizes(self, inputs: MultiHeadAttentionInputs) -> Sizes:
        batch, beams, kv_beams, steps, keys = Extents.of(inputs, self.axes)
        rows = batch * beams * steps, batch * kv_beams * keys
        return Sizes(None, {"batch": batch * beams, "steps": steps, "keys": keys, "rows": rows})

    @property
    def _traits(self) -> Traits:
        batch = self.axes.index("batch")
        cut = dict.fromkeys(("q", "k", "v", "residual"), batch) | {"q_lengths": 0, "kv_lengths": 0}
        return Traits(
            splits=lambda inputs: [Split(cut, batch)],
            flops=self._flops,
            reserve_bound=self._graph_reserve,
        )

    def _graph_reserve(self, inputs: MultiHeadAttentionInputs) -> Any:
        """The five parts that `Layout.reserved` lists. Only cuDNN knows what the other routes keep."""
        if (itemsize := inputs.q.dtype.itemsize) != 2:
            return 0
        sizes, (queries, keys) = self._layer_sizes, self._sizes(inputs).varying["rows"]
        vectors = (queries + keys) * (sizes.key_width + sizes.value_width) * itemsize
        return sizes.heads * (vectors + 4 * queries) + 5 * RESERVE_ALIGNMENT

    def _flops(self, inputs: MultiHeadAttentionInputs, needs: Collection[str] | None) -> Any:
        """As for separate layers, in which backward computes the scores again."""
        sizes, varying = self._layer_sizes, self._sizes(inputs).varying
        rows = dict(zip("qkvo", (*varying["rows"], *varying["rows"][::-1]), strict=True))
        terms = sum(rows[name] * shape[0] * shape[1] for name, shape in self.weight_shapes.items() if name in rows)
        projections = product_flops(terms, ("q", "weights"), None if needs is None else {"q", *needs})
        scores = rows["q"] * varying["keys"] * sizes.heads
        return projections + attention_flops(scores, sizes.key_width, sizes.value_width, needs)

    def _routes(self, inputs: MultiHeadAttentionInputs) -> Sequence[Route]:
        sizes = self._layer_sizes
        scale = sizes.default_scale if self.scale is None else self.scale
        settings = Settings(sizes, self.axes, scale, self.causal, self.window, self.dropout, self.allow_tf32)
        # With dropout, cudnnMultiHeadAttnBackwardData gives wrong gradients for q and k. The output alone avoids
        # that route too, so that one seed gives one mask whichever method is called.
        others = [route(settings, inputs) for route in ((Unfused,) if self.dropout else (FixedFunction, Unfused))]
        if inputs.q.dtype.itemsize != 2:
            return others
        return [GraphRoute(settings, inputs, self, partial(self._specs, inputs, True)), *others]

    def _writes_part(self, inputs: MultiHeadAttentionInputs) -> bool:
        return inputs.step is not None
