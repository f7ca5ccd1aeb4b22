"""The route through `cudnnMultiHeadAttn*`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from cudnn_py import _foreign, loader
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.attention import (
    HALF_STEPS,
    MAX_BATCH,
    AttentionDescriptor,
    Sequences,
    is_right_order,
    max_steps,
)
from cudnn_py.descriptors.attention_sizes import AttentionSizes
from cudnn_py.descriptors.seq_data import ALL_AXES, KeysDescriptor, SeqDataDescriptor, with_beam
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.multi_head_attention import padding
from cudnn_py.ops.multi_head_attention.arguments import (
    MultiHeadAttentionGrads,
    MultiHeadAttentionInputs,
    MultiHeadAttentionSaved,
    Settings,
)
from cudnn_py.ops.multi_head_attention.route import AttentionRoute
from cudnn_py.ops.multi_head_attention.schedule import Schedule, Side, may_shift, schedule
from cudnn_py.runtime.faults import has_fault

_ROW_MAJOR = (0, 1, 2, 3)


class _Part(NamedTuple):
    """Some entries of the batch, with the layer and the buffers for their calls."""

    start: int
    size: int
    queries: Side
    keys: Side
    layer: AttentionDescriptor
    buffers: dict[str, Any]

    def of(self, *regions: Region | None) -> list[Any]:
        return [region and region.narrow(0, self.start, self.size) for region in regions]


def _require_format_1(recorder: Recorder, layer: AttentionDescriptor, sizes: AttentionSizes) -> None:
    """Check that this cuDNN lays out the weights as they are packed, since they may come from another version."""
    theirs = layer.weight_layout(recorder)
    for name, (offset, shape, _) in sizes.weights.items():
        found_offset, found = theirs[name]
        per_head = found.shape[2] * shape[0] if name == "o" else found.shape[1]
        strides = zip(found.shape, found.strides, (per_head, 1, shape[0]), strict=True)
        if found_offset != offset or any(size > 1 and got != wanted for size, got, wanted in strides):
            version = _foreign.dotted(loader.load().version)
            raise NotSupportedError(f"cuDNN {version} lays out the {name!r} weights differently from 9.19")


class FixedFunction(AttentionRoute):
    """Splits a batch that is over cuDNN's limits, and folds beams with keys of their own into the batch.

    cuDNN takes no negative scale, so the keys are negated instead. Their bias needs no such care: it moves
    all of a query's scores alike, which the softmax ignores.
    """

    name = "fixed_function"

    def __init__(self, settings: Settings, inputs: MultiHeadAttentionInputs) -> None:
        super().__init__(settings, inputs)
        batch, beams, _, steps, keys = self._extents
        self._sign = -1 if settings.scale < 0 else 1
        self._training_steps = steps + keys if may_shift(settings, inputs) else steps
        may_pad = inputs.q_lengths is not None or may_shift(settings, inputs)
        if may_pad and self._dtype.itemsize == 2 and has_fault("attention-lone-key"):
            self._training_steps = round_up(self._training_steps, HALF_STEPS)
        sizes = settings.sizes
        widest = max(*sizes[1:4], sizes.out_size, sizes.heads * max(sizes.key_width, sizes.value_width))
        per_entry = max(beams * (steps + keys) * widest, 1)
        most = max(min(MAX_BATCH // max(beams * sizes.heads, 1), copying.MAX_SPAN // per_entry), 1)
        self._part_count = max(-(-batch // most), 1)
        self._part_size = -(-batch // self._part_count)

    def _require_few_steps(self) -> None:
        for name, found in (("k", self._extents.keys), ("q", self._training_steps)):  # whatever the lengths are
            if found > (most := max_steps()):
                raise NotSupportedError(
                    f"{name} needs {found:,} steps, but cuDNN's attention gives wrong values beyond {most:,}"
                )

    def _layer(self, recorder: Recorder, steps: int, batch: int) -> AttentionDescriptor:
        settings, sizes, (_, beams, kv_beams, _, keys) = self._settings, self._settings.sizes, self._extents
        self._require_few_steps()
        layer = AttentionDescriptor(
            self._dtype,
            heads=sizes.heads,
            q_size=sizes.q_size,
            k_size=sizes.k_size,
            v_size=sizes.v_size,
            qk_proj=(sizes.q_proj, sizes.k_proj),
            v_proj=sizes.v_proj,
            out_proj=sizes.out_proj,
            bias=sizes.bias,
            scale=abs(settings.scale),
            max_q_length=steps,
            max_kv_length=max(keys, 1),
            max_batch=batch * kv_beams,
            max_beams=beams // kv_beams,
            allow_tf32=settings.allow_tf32,
        )
        if recorder.described is None:
            _require_format_1(recorder, layer, sizes)
        return layer

    def _reserve_per_part(self, recorder: Recorder) -> int:
        return round_up(
            self._layer(recorder, self._training_steps, self._part_size).buffer_sizes(recorder).reserve, 256
        )

    def reserve_size(self, recorder: Recorder) -> int:
        return 0 if self._is_empty else self._part_count * self._reserve_per_part(recorder)

    def _schedule(self, inputs: MultiHeadAttentionInputs, training: bool) -> tuple[Schedule, Sequence[int]]:
        """The schedule, and the order in memory of the arrays that cuDNN gets."""
        self._require_host_lengths(inputs)
        self._require_few_steps()
        # The reserve's size must not depend on the lengths, and backward is only right on the layer's full size.
        found = schedule(self._settings, self._extents, inputs, self._training_steps if training else 0)
        axes = with_beam(self._settings.axes)
        reshaped = found.queries.is_padded or found.keys.is_padded or self._extents.kv_beams > 1
        if reshaped or axes[-1] != "vector" or not is_right_order(self._settings.sizes, axes, training):
            return found, _ROW_MAJOR
        return found, [ALL_AXES.index(axis) for axis in axes]

    def _parts(self, recorder: Recorder, found: Schedule, saved: MultiHeadAttentionSaved | None) -> Iterator[_Part]:
        share = self._reserve_per_part(recorder) if saved else 0
        for number, start in enumerate(range(0, self._extents.batch, self._part_size)):
            count = min(self._part_size, self._extents.batch - start)
            layer = self._layer(recorder, found.queries.steps, count)
            with recorder.scope():
                buffers = {
                    "workspace": recorder.scratch(layer.buffer_sizes(recorder, training=bool(saved)).workspace),
                    "reserve": saved and saved.reserve.narrow(0, number * share, share),
                    "ranges": found.ranges,
                }
                yield _Part(
                    start, count, found.queries.part(start, count), found.keys.part(start, count), layer, buffers
                )

    def _described(self, region: Region, side: Side, order: Sequence[int], keys: bool = False) -> Sequences:
        batch, beams, steps, width = region.shape
        fold = self._extents.kv_beams
        shape = (batch * fold, beams // fold, steps, width)
        lengths = [max(shift + length, 1) for shift, length in zip(side.shifts, side.lengths, strict=True)]
        sizes, axes = [shape[axis] for axis in order], [ALL_AXES[axis] for axis in order]
        if keys:  # the host's lengths may differ from the device's here, as the step in between is zeros
            return KeysDescriptor(sizes, self._dtype, axes=axes, lengths=lengths, on_device=side.lengths), region.flat()
        return SeqDataDescriptor(sizes, self._dtype, axes=axes, lengths=lengths), region.flat()

    def _inputs(
        self, recorder: Recorder, part: _Part, order: Sequence[int], q: Region, k: Region, v: Region
    ) -> tuple[Sequences, Sequences, Sequences]:
        queries, keys = part.queries, part.keys
        return (
            self._described(padding.read(recorder, q, queries, order), queries, order),
            self._described(padding.read(recorder, k, keys, order, self._sign), keys, order, keys=True),
            self._described(padding.read(recorder, v, keys, order), keys, order, keys=True),
        )

    def _weights(self, recorder: Recorder, weights: Region | None) -> Region | None:
        if weights is None or not weights.size:
            return None
        return staging.readable(recorder, weights, packed(weights.shape, self._dtype))

    def forward(
        self,
        recorder: Recorder,
        inputs: MultiHeadAttentionInputs,
        output: Region,
        saved: MultiHeadAttentionSaved | None,
    ) -> None:
        if self._is_empty:
            return
        found, order = self._schedule(inputs, training=bool(saved))
        weights = self._weights(recorder, inputs.weights)
        stepped = [self._logical(region, inputs.step) for region in (inputs.q, inputs.residual, output)]
        for part in self._parts(recorder, found, saved):
            q, residual, y, k, v = part.of(*stepped, self._logical(inputs.k), self._logical(inputs.v))
            with padding.write(recorder, y, y, part.queries, order, residual=residual) as out:
                sequences = (*self._inputs(recorder, part, order, q, k, v), self._described(out, part.queries, order))
                part.layer.forward(recorder, *sequences, weights=weights, **part.buffers)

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
        found, order = self._schedule(inputs, training=True)
        dy = self._logical(dy)
        if grads.residual:
            with (
                recorder.scope(),
                staging.writable(recorder, self._logical(grads.residual), packed(dy.shape, dy.dtype, order)) as target,
            ):
                copying.copy(recorder, dy, target)
                padding.zero_padding(recorder, target, found.queries.lengths)
        if not any(grads[:4]):
            return
        weights = self._weights(recorder, inputs.weights)
        with ExitStack() as whole:
            dweights = None
            if weights and grads.weights:
                dweights = whole.enter_context(staging.writable(recorder, grads.weights, weights.spec))
            for part in self._parts(recorder, found, saved):
                given, q, k, v, dq, dk, dv = part.of(dy, *map(self._logical, (*inputs[:3], *grads[:3])))
                with (
                    padding.write(recorder, dq, q, part.queries, order) as dq,
                    padding.write(recorder, dk, k, part.keys, order, self._sign) as dk,
                    padding.write(recorder, dv, v, part.keys, order) as dv,
                ):
                    done = part.layer.backward_data(
                        recorder,
                        *self._inputs(recorder, part, order, q, k, v),
                        self._described(padding.read(recorder, given, part.queries, order), part.queries, order),
                        dq=dq.flat(),
                        dk=dk.flat(),
                        dv=dv.flat(),
                        weights=weights,
                        **part.buffers,
                    )
                    if dweights:
                        part.layer.backward_weights(recorder, done, dweights=dweights, accumulate=part.start > 0)
