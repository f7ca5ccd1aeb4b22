"""The route from matmuls around fused attention."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, byte_spec, packed
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.descriptors.seq_data import ALL_AXES, with_beam
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base.contract import Definition
from cudnn_py.ops.linear.kernels import MatmulKernel
from cudnn_py.ops.multi_head_attention import decoding
from cudnn_py.ops.multi_head_attention.arguments import (
    MultiHeadAttentionGrads,
    MultiHeadAttentionInputs,
    MultiHeadAttentionSaved,
    Settings,
)
from cudnn_py.ops.multi_head_attention.lengths import Lengths
from cudnn_py.ops.multi_head_attention.projections import Projections
from cudnn_py.ops.multi_head_attention.route import AttentionRoute
from cudnn_py.ops.scaled_dot_product_attention import arguments as attention
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused
from cudnn_py.ops.steps import combining, reducing
from cudnn_py.plans import copying, staging
from cudnn_py.plans.recorder import Recorder, round_up
from cudnn_py.plans.region import FIRST_ARRAY, SEED, Region

_ROW_MAJOR = (0, 1, 2, 3)
_RESERVE_ALIGNMENT = 256


class GraphRoute(AttentionRoute):
    """The reserve holds the projected q, k and v, the heads' outputs and their log-sum-exps.

    Arrays here are (batch, beam, time, vector), with the heads side by side in each vector. A route is chosen once
    for all values of the lengths and the step, so no refusal may depend on those.
    """

    name = "graph"

    def __init__(self, settings: Settings, inputs: MultiHeadAttentionInputs, options: Definition) -> None:
        super().__init__(settings, inputs)
        self._given, self._options, sizes = inputs, options, settings.sizes
        self._has_lengths = inputs.q_lengths is not None or inputs.kv_lengths is not None
        # Beams must merge with the batch, and with lengths each sequence must have a block of memory to itself.
        self._order: tuple[int, ...] = _ROW_MAJOR
        if self._extents.beams == 1 and not self._has_lengths and inputs.step is None:
            self._order = (*(ALL_AXES.index(axis) for axis in with_beam(settings.axes) if axis != "vector"), 3)
        kv_heads = sizes.heads if sizes.k_proj or sizes.v_proj else 1
        self._heads = {"q": sizes.heads, "k": kv_heads, "v": kv_heads, "y": sizes.heads}
        self._widths = {"q": sizes.key_width, "k": sizes.key_width, "v": sizes.value_width, "y": sizes.value_width}

    def _spec(self, *shape: int) -> TensorSpec:
        return packed(shape, self._dtype, self._order)

    def _of_all_heads(self, name: str, like: tuple[int, ...]) -> TensorSpec:
        return self._spec(*like[:3], self._settings.sizes.heads * self._widths[name])

    def _reserved(self) -> tuple[dict[str, tuple[int, TensorSpec]], int]:
        """The offset in bytes and the spec of each part of the reserve, and its size."""
        (batch, beams, kv_beams, steps, keys), sizes = self._extents, self._settings.sizes
        rows = {"q": (batch, beams, steps), "k": (batch, kv_beams, keys), "v": (batch, kv_beams, keys)}
        specs = {name: self._of_all_heads(name, shape) for name, shape in rows.items() if name in sizes.weights}
        specs["y"] = self._of_all_heads("y", rows["q"])
        specs["lse"] = packed((batch * beams, sizes.heads, steps), FLOAT32)
        parts, used = {}, 0
        for name, spec in specs.items():
            parts[name], used = (used, spec), used + round_up(spec.nbytes, _RESERVE_ALIGNMENT)
        return parts, used

    def _kept(self, recorder: Recorder, reserve: Region) -> dict[str, Region]:
        parts, size = self._reserved()
        recorder.opaque(reserve.name, reserve, size)
        return {name: replace(reserve, offset=reserve.offset + at, spec=spec) for name, (at, spec) in parts.items()}

    def reserve_size(self, recorder: Recorder) -> int:
        if self._is_empty:
            return 0
        size = self._reserved()[1]
        self._rehearse_backward(Recorder(recorder.described or recorder.handle.device, self._options.allow_copy), size)
        return size

    def _rehearse_backward(self, recorder: Recorder, reserve_size: int) -> None:
        """Backward is bound to forward's route, so whatever it would refuse is refused while forward is planned."""

        def region(name: str, spec: Any) -> Any:
            is_array = isinstance(spec, TensorSpec)
            return Region(FIRST_ARRAY, name=name, spec=spec, slot_alignment=ALIGNMENT) if is_array else spec

        given, specs = self._given, self._options._specs(self._given, True)
        inputs = MultiHeadAttentionInputs(*map(region, given._fields, given))
        self.backward(
            recorder,
            inputs._replace(seed=inputs.seed or SEED),
            region("dy", specs.output),
            None,
            MultiHeadAttentionSaved(region("saved.reserve", byte_spec(reserve_size))),
            specs.grads._make(map(region, specs.grads._fields, specs.grads)),
        )

    def _parts(self, recorder: Recorder, inputs: MultiHeadAttentionInputs) -> tuple[Projections, Lengths, Lengths]:
        batch, beams, kv_beams, steps, keys = self._extents
        if not keys:
            raise NotSupportedError("k has no steps, but fused attention needs at least one")
        if inputs.ranges is not None and inputs.step is None:
            raise NotSupportedError("ranges is given without step, but fused attention only has causal and window")
        kernel = MatmulKernel(self._dtype, self._options)
        return (
            Projections(recorder, kernel, self._settings.sizes, inputs.weights, self._order),
            Lengths(recorder, "q_lengths", inputs.q_lengths, batch, beams, steps),
            Lengths(recorder, "kv_lengths", inputs.kv_lengths, batch, kv_beams, keys),
        )

    def _fused(self, masks: bool = True) -> Fused:
        own, options = self._settings, self._options
        causal, window = (own.causal, own.window) if masks else (False, None)
        settings = attention.Settings(
            own.scale, causal, window, None, own.dropout, options.deterministic, options.autotune
        )
        return Fused(settings, None)

    def _by_head(self, name: str, x: Region) -> Region:
        """As (batch, beam, time, heads, size)."""
        width, stride = self._widths[name], x.strides[3]
        return x.view((*x.shape[:3], x.shape[3] // width, width), (*x.strides[:3], width * stride, stride))

    def _for_attention(self, name: str, x: Region) -> Region:
        """As (batch * beams, heads, time, size)."""
        x = self._by_head(name, x)
        batch, beams, *rest = x.shape
        return x.view((batch * beams, *rest), (x.strides[beams > 1], *x.strides[2:])).permute((0, 2, 1, 3))

    def _unshared(self, name: str, x: Region) -> TensorSpec:
        """The layout in which attention takes `x`, with what beams or heads share repeated for each."""
        return self._spec(x.shape[0], self._extents.beams, x.shape[2], self._heads[name] * self._widths[name])

    def _operand(self, recorder: Recorder, name: str, x: Region) -> Region:
        spec = self._unshared(name, x)
        if spec.shape == x.shape:
            return self._for_attention(name, staging.readable(recorder, x, spec))
        whole = staging.stand_in(recorder, x, spec, "fused attention needs it once for each beam and head")
        target = self._by_head(name, whole)
        copying.copy(recorder, self._by_head(name, x).broadcast(target.shape), target)
        return self._for_attention(name, whole)

    def _attention_inputs(
        self, operands: list[Region], queries: Lengths, keys: Lengths, seed: Any
    ) -> attention.AttentionInputs:
        """With both lengths or neither, since a side without them is not cleared where the other is empty."""
        q, k, v = operands
        q_lengths, kv_lengths = (
            side.integers(self._extents.beams) if self._has_lengths else None for side in (queries, keys)
        )
        return attention.AttentionInputs(q, k, v, q_lengths=q_lengths, kv_lengths=kv_lengths, seed=seed)

    def _decoding_step(self, inputs: MultiHeadAttentionInputs, training: bool, on_device: bool) -> int | None:
        """A lone query counts as step 0, unless its mask of dropout must be the one that `forward` draws."""
        if on_device and decoding.skips_keys(self._settings, inputs):
            if inputs.step is not None:
                raise NotSupportedError("step with ranges or a window's left side needs the lengths on the host")
            return None
        is_lone = self._extents.steps == 1 and not training and not self._settings.dropout
        return 0 if is_lone else inputs.step

    def _with_room_to_grow(self, recorder: Recorder, x: Region) -> Region:
        batch, beams, keys, width = x.shape
        if decoding.capacity(keys) == keys or not recorder.allow_copy:
            return x
        larger = recorder.scratch(self._spec(batch, beams, decoding.capacity(keys), width), x.name)
        copying.zero(recorder, larger)
        copying.copy(recorder, x, larger.narrow(2, 0, keys))
        return larger

    def _step_inputs(
        self,
        recorder: Recorder,
        inputs: MultiHeadAttentionInputs,
        operands: list[Region],
        queries: Lengths,
        keys: Lengths,
    ) -> attention.AttentionInputs:
        (q, k, v), settings, extents = operands, self._settings, self._extents
        if queries.on_device or keys.on_device:
            counts = decoding.counts(recorder, settings, extents, queries, keys, inputs.step)
        else:
            seen = decoding.spans(settings, extents, inputs)
            counts = tuple(count for _, count in seen)
            if decoding.skips_keys(settings, inputs):
                k, v = (decoding.gather(recorder, x, seen) for x in (k, v))
        return attention.AttentionInputs(q, k, v, q_lengths=(1,) * q.shape[0], kv_lengths=counts, seed=inputs.seed)

    def forward(
        self,
        recorder: Recorder,
        inputs: MultiHeadAttentionInputs,
        output: Region,
        saved: MultiHeadAttentionSaved | None,
    ) -> None:
        if self._is_empty:
            return
        projections, queries, keys = self._parts(recorder, inputs)
        step = self._decoding_step(inputs, bool(saved), queries.on_device or keys.on_device)
        kept = self._kept(recorder, saved.reserve) if saved else {}
        q, residual, y = (self._logical(region, step) for region in (inputs.q, inputs.residual, output))
        k, v = (self._logical(region) for region in (inputs.k, inputs.v))
        if step is not None:
            k, v = (self._with_room_to_grow(recorder, x) for x in (k, v))

        operands = []
        for name, x in zip("qkv", (q, k, v), strict=True):
            if name in projections:
                given, x = x, kept.get(name) or recorder.scratch(self._of_all_heads(name, x.shape), name)
                projections.apply(name, given, x)
            operands.append(self._operand(recorder, name, x))
        if step is None:
            arguments = self._attention_inputs(operands, queries, keys, inputs.seed)
        else:
            arguments = self._step_inputs(recorder, inputs._replace(step=step), operands, queries, keys)

        is_last = "o" not in projections and not saved
        with staging.writable(recorder, y if is_last else kept.get("y"), self._of_all_heads("y", q.shape)) as heads:
            lse = attention.AttentionSaved(kept["lse"]) if saved else None
            self._fused(masks=step is None).forward(recorder, arguments, self._for_attention("y", heads), lse)
        if "o" in projections:
            projections.apply("o", heads, y)
        elif not is_last:
            copying.copy(recorder, heads, y)
        if residual:
            combining.combine(recorder, "add", y, residual, y)
        if queries.is_padded:
            queries.clear_padding(y, y, step or 0)

    def _without_padding(self, recorder: Recorder, x: Region, lengths: Lengths) -> Region:
        if not lengths.is_padded:
            return x
        cleared = recorder.scratch(self._spec(*x.shape), x.name)
        lengths.clear_padding(staging.readable(recorder, x, cleared.spec), cleared)
        return cleared

    def backward(
        self,
        recorder: Recorder,
        inputs: MultiHeadAttentionInputs,
        dy: Region,
        y: Region | None,
        saved: MultiHeadAttentionSaved,
        grads: MultiHeadAttentionGrads,
    ) -> None:
        if self._is_empty:
            staging.clear(recorder, *grads)
            return
        projections, queries, keys = self._parts(recorder, inputs)
        kept, dy = self._kept(recorder, saved.reserve), self._without_padding(recorder, self._logical(dy), queries)
        if grads.residual:
            copying.copy(recorder, dy, self._logical(grads.residual))
        if not any(grads[:4]):
            return
        with ExitStack() as stack:
            dweights = grads.weights and stack.enter_context(
                staging.writable(recorder, grads.weights, packed(grads.weights.shape, self._dtype))
            )
            if "o" in projections:
                dheads = recorder.scratch(kept["y"].spec, "dy")
                projections.input_gradient("o", dy, dheads)
                if dweights:
                    projections.weight_gradients("o", kept["y"], dy, dweights)
            else:
                dheads = staging.readable(recorder, dy, kept["y"].spec)

            given = dict(zip("qkv", map(self._logical, inputs[:3]), strict=True))
            sources = {name: kept.get(name, x) for name, x in given.items()}
            found = {name: recorder.scratch(self._unshared(name, x), name) for name, x in sources.items()}
            with recorder.scope():
                operands = [self._operand(recorder, name, x) for name, x in sources.items()]
                dq, dk, dv = (self._for_attention(name, gradient) for name, gradient in found.items())
                self._fused().backward(
                    recorder,
                    self._attention_inputs(operands, queries, keys, inputs.seed),
                    self._for_attention("y", dheads),
                    self._for_attention("y", kept["y"]),
                    attention.AttentionSaved(kept["lse"]),
                    attention.AttentionGrads(dq, dk, dv, None),
                )

            for name, lengths, dx in zip("qkv", (queries, keys, keys), map(self._logical, grads[:3]), strict=True):
                with recorder.scope():
                    if name in projections and (dx or dweights):
                        gradient = self._summed(recorder, name, found[name], sources[name].spec)
                        if dx:
                            projections.input_gradient(name, gradient, dx)
                        if dweights:
                            x = self._without_padding(recorder, given[name], lengths)
                            projections.weight_gradients(name, x, gradient, dweights)
                    elif dx:
                        copying.copy(recorder, self._summed(recorder, name, found[name], self._spec(*dx.shape)), dx)

    def _summed(self, recorder: Recorder, name: str, gradient: Region, spec: TensorSpec) -> Region:
        """Over the beams and heads that share the array of `spec`."""
        if gradient.shape == spec.shape:
            return gradient
        total = recorder.scratch(spec, name)
        reducing.reduce(recorder, "sum", self._by_head(name, gradient), self._by_head(name, total))
        return total
