"""The route from separate matmuls and a softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import BYTE
from cudnn_py.descriptors.dropout import state_size
from cudnn_py.ops.common import seeding
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.attention import Attention, Gradients, Randomness
from cudnn_py.ops.common.attention_tiles import Visibility, require_few_scores, without_padding
from cudnn_py.ops.multi_head_attention.arguments import (
    Extents,
    MultiHeadAttentionGrads,
    MultiHeadAttentionInputs,
    MultiHeadAttentionSaved,
    Settings,
)
from cudnn_py.ops.multi_head_attention.route import AttentionRoute
from cudnn_py.ops.multi_head_attention.schedule import schedule
from cudnn_py.ops.scaled_dot_product_attention.dropout_mask import DrawnMask


class Unfused(AttentionRoute):
    """Backward repeats forward's work, so the reserve holds only dropout's generator as forward found it."""

    name = "unfused"
    is_last_resort = is_slow = True

    def reserve_size(self, recorder: Recorder) -> int:
        return state_size(recorder.handle) if self._settings.dropout else 0

    def _drawn(self, recorder: Recorder, inputs: MultiHeadAttentionInputs) -> DrawnMask | None:
        """The mask for a (seed, offset) on the device. Other seeds go to cuDNN's generator."""
        if not isinstance(inputs.seed, Region) or inputs.seed.dtype == BYTE:
            return None
        batch, beams, _, steps, keys = self._extents
        scores = batch * beams * self._settings.sizes.heads * (steps if inputs.step is None else 1) * max(keys, 1)
        return DrawnMask(recorder, self._settings.dropout, inputs.seed, scores)

    def _layer(self, math: Arithmetic, inputs: MultiHeadAttentionInputs) -> _Layer:
        self._require_host_lengths(inputs)
        return _Layer(self._settings, self._extents, self._logical, math, inputs)

    def forward(
        self,
        recorder: Recorder,
        inputs: MultiHeadAttentionInputs,
        output: Region,
        saved: MultiHeadAttentionSaved | None,
    ) -> None:
        if self._is_empty:
            return
        dropout: Randomness | None = None
        if rate := self._settings.dropout:
            snapshot = saved.reserve if saved else None
            dropout = self._drawn(recorder, inputs) or seeding.seeded_dropout(recorder, rate, inputs.seed, snapshot)
        layer = self._layer(Arithmetic(recorder), inputs)
        y = layer.project("o", layer.join_heads(layer.attend(dropout)[0]))
        if inputs.residual:
            layer.math.combine("add", y, layer.load(inputs.residual, inputs.step), out=y)
        layer.store(without_padding(layer.math, y, layer.q_lengths), output, inputs.step)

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

        def generator() -> Randomness | None:
            if not (rate := self._settings.dropout):
                return None
            return self._drawn(recorder, inputs) or seeding.replayed_dropout(recorder, rate, saved.reserve)

        layer = self._layer(Arithmetic(recorder), inputs)
        given = without_padding(layer.math, layer.load(dy), layer.q_lengths)
        layer.store(given, grads.residual)
        heads, lse = layer.attend(generator(), with_lse=True)
        dheads = layer.split_heads(layer.unproject("o", layer.join_heads(heads), given, grads.weights))
        found = [layer.math.zeros(x.shape) for x in layer.heads]
        layer.attention(generator()).backward(dheads, heads, lse, Gradients(*found))
        for name, gradient, target in zip("qkv", found, grads, strict=False):
            if name in layer.weights:
                gradient = layer.unproject(name, layer.inputs[name], layer.join_heads(gradient), grads.weights)
            else:
                gradient = layer.math.reduce("add", gradient, layer.inputs[name].shape)
            layer.store(gradient, target)


class _Layer:
    """The layer in float64. Each beam is a batch entry, so arrays are (entries, 1 or heads, time, vector)."""

    def __init__(
        self,
        settings: Settings,
        extents: Extents,
        logical: Callable[[Region, int | None], Region],
        math: Arithmetic,
        inputs: MultiHeadAttentionInputs,
    ) -> None:
        self.settings, self.logical, self.math = settings, logical, math
        require_few_scores((extents.steps if inputs.step is None else 1) * extents.keys)
        found = schedule(self.settings, extents, inputs)
        self.entries, sharing = len(found.queries.lengths), found.queries.beams // found.keys.beams
        self.q_lengths = self._per_entry(found.queries.lengths)
        self.kv_lengths = self._per_entry([length for length in found.keys.lengths for _ in range(sharing)])
        self.weights = self.settings.sizes.weights
        self.packed = math.load(inputs.weights) if self.weights else inputs.weights
        self.inputs = {"q": without_padding(math, self.load(inputs.q, inputs.step), self.q_lengths)}
        for name, region in (("k", inputs.k), ("v", inputs.v)):
            self.inputs[name] = without_padding(math, self.load(region), self.kv_lengths)

        steps, last = self.inputs["q"].shape[2], len(found.ranges) - 1
        rows = [found.ranges[min(shift + i, last)] for shift in found.queries.shifts for i in range(steps)]
        self.ranges = [math.constant(ends, (self.entries, 1, steps, 1)) for ends in zip(*rows, strict=True)]
        self.heads = [self._to_heads(name) for name in "qkv"]

    def _per_entry(self, values: Sequence[int]) -> Region:
        return self.math.constant(values, (self.entries, 1, 1, 1))

    def load(self, region: Region, step: int | None = None) -> Region:
        region = self.logical(region, step)
        batch, _, steps, width = region.shape
        shape = (self.entries, 1, max(steps, 1), width)
        if not steps:  # no keys at all are the same as one that is padding
            return self.math.zeros(shape)
        return self.math.load(region.broadcast((batch, self.entries // batch, steps, width))).view(shape)

    def store(self, x: Region, region: Region | None, step: int | None = None) -> None:
        """Where beams share the region, it gets their sum."""
        if region is not None and region.size:
            region = self.logical(region, step)
            by_beam = x.view((region.shape[0], self.entries // region.shape[0], *x.shape[2:]))
            self.math.store(self.math.reduce("add", by_beam, region.shape), region)

    def _weight(self, packed: Region, name: str) -> Region:
        """A matrix as (1, 1, in, out), which is how it is packed, or a bias as (1, 1, 1, out)."""
        offset, shape, _ = self.weights[name]
        rows, columns, stride = shape[1] if len(shape) == 2 else 1, shape[0], packed.strides[0]
        return packed.view((1, 1, rows, columns), (0, 0, columns * stride, stride), offset * stride)

    def project(self, name: str, x: Region) -> Region:
        if name not in self.weights:
            return x
        math = self.math
        y = math.matmul(_rows(x), math.load(self._weight(self.packed, name)))
        if f"{name}_bias" in self.weights:
            math.combine("add", y, math.load(self._weight(self.packed, f"{name}_bias")), out=y)
        return y.view((*x.shape[:3], y.shape[3]))

    def unproject(self, name: str, x: Region, dy: Region, dweights: Region | None) -> Region:
        """The gradient of `x`. Those of the matrix and its bias go into `dweights`."""
        if name not in self.weights:
            return dy
        math = self.math
        if dweights:
            math.store(math.matmul(_rows(x), _rows(dy), "a"), self._weight(dweights, name))
            if f"{name}_bias" in self.weights:
                total = math.reduce("add", _rows(dy), (1, 1, 1, dy.shape[3]))
                math.store(total, self._weight(dweights, f"{name}_bias"))
        return math.matmul(_rows(dy), math.load(self._weight(self.packed, name)), "b").view(x.shape)

    def _to_heads(self, name: str) -> Region:
        x = self.inputs[name]
        if name in self.weights:
            return self.split_heads(self.project(name, x))
        return self.math.expand(x, (self.entries, self.settings.sizes.heads, *x.shape[2:]))

    def split_heads(self, x: Region) -> Region:
        heads = self.settings.sizes.heads
        return self._swapped(x.view((self.entries, x.shape[2], heads, x.shape[3] // heads)))

    def join_heads(self, x: Region) -> Region:
        return self._swapped(x).view((self.entries, 1, x.shape[2], x.shape[1] * x.shape[3]))

    def _swapped(self, x: Region) -> Region:
        return self.math.load(x.permute((0, 2, 1, 3)))

    def attention(self, dropout: Randomness | None) -> Attention:
        q, k, v = self.heads
        visibility = Visibility(q.shape[2], k.shape[2], self.q_lengths, self.kv_lengths, False, None, self.ranges)
        return Attention(self.math, q, k, v, self.settings.scale, visibility, dropout=dropout)

    def attend(self, dropout: Randomness | None, with_lse: bool = False) -> tuple[Region, Region]:
        """The heads' outputs, and a place for the lse. Each query is in some tile, as the ranges are data."""
        q, _, v = self.heads
        y, lse = self.math.new((*q.shape[:3], v.shape[3])), self.math.new((*q.shape[:3], 1))
        self.attention(dropout).forward(y, lse if with_lse else None)
        return y, lse


def _rows(x: Region) -> Region:
    return x.view((1, 1, x.size // x.shape[3], x.shape[3]))
