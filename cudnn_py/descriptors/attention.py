"""The attention descriptor, which leads the `cudnnMultiHeadAttn*` calls."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT32, DType, as_dtype, compute_type, cudnn_type, require_float
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.descriptors.attention_sizes import AttentionSizes, KeyProjection
from cudnn_py.descriptors.dropout import DropoutDescriptor
from cudnn_py.descriptors.launch import Launcher, launching
from cudnn_py.descriptors.seq_data import Axis, SeqDataDescriptor, axis_sizes, device_lengths, with_beam
from cudnn_py.descriptors.tensor import TensorDescriptor, unpair
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.handle import Handle, ask
from cudnn_py.runtime.owner import Owner, require_open

MAX_BATCH = 65535
"""The limit on the batch, on the beams, and in backward on the batch times the heads."""
HALF_STEPS = 8  # of a half type, in the 16 bytes that cuDNN loads at once

Sequences: TypeAlias = tuple[SeqDataDescriptor, Any]
Ranges: TypeAlias = Sequence[Sequence[int]]

_WEIGHT_KINDS = ("q", "k", "v", "o", "q_bias", "k_bias", "v_bias", "o_bias")  # in the order of cuDNN's enum


class AttentionBufferSizes(NamedTuple):
    """In bytes."""

    weights: int
    workspace: int
    reserve: int


class _BackwardArguments(NamedTuple):
    descriptor: AttentionDescriptor
    sequences: dict[str, Sequences]
    weights: Any
    workspace: Any
    reserve: Any


@dataclass(frozen=True)
class DataGradientsDone:
    """What `backward_data` returns and `backward_weights` takes, since it is wrong in any other order."""

    _used: _BackwardArguments


def check_ranges(ranges: object, steps: object) -> list[tuple[int, ...]]:
    rows = _checks.sequence("ranges", ranges)
    if len(rows) != steps:
        raise BadParamError(f"ranges has {_checks.count(len(rows), 'row')}, but q has {steps} steps")
    pairs = [_checks.integers(f"ranges[{i}]", row) for i, row in enumerate(rows)]
    for i, pair in enumerate(pairs):
        if len(pair) != 2 or pair[0] > pair[1]:
            raise BadParamError(f"ranges[{i}] is {pair}, but must be (start, stop) with start <= stop")
    return pairs


def max_steps() -> int:
    """The most keys or queries. With more, cuDNN reports success and returns wrong values."""
    return 65535 if has_fault("attention-long-sequences") else _checks.INT_MAX


def is_right_order(sizes: AttentionSizes, axes: Sequence[Axis], backward: bool) -> bool:
    """Whether cuDNN is known to read the values properly in this order of all four axes."""
    is_spared = axes[-2] == "time" or bool(sizes.v_proj) or not (sizes.out_proj or backward)
    return is_spared or not has_fault("attention-time-major")


class AttentionDescriptor(Owner):
    """A multi-head attention layer. The sizes and options mean what they do in `MultiHeadAttention`.

    The methods are cuDNN's calls as they are. Padded positions of every input, `dy` included, must hold zeros,
    and those of the output hold junk. Dropout applies only in training, that is, with a `reserve`.
    """

    _shown = (
        "dtype",
        "heads",
        "q_size",
        "k_size",
        "v_size",
        "out_size",
        "max_q_length",
        "max_kv_length",
        "max_batch",
    )
    dtype: DType
    heads: int
    q_size: int
    k_size: int
    v_size: int
    out_size: int
    scale: float
    max_q_length: int
    max_kv_length: int
    max_batch: int
    max_beams: int
    dropout: DropoutDescriptor | None
    _sizes: AttentionSizes

    def __init__(
        self,
        dtype: object,
        *,
        heads: int,
        q_size: int,
        k_size: int | None = None,
        v_size: int | None = None,
        qk_proj: KeyProjection = None,
        v_proj: int | None = None,
        out_proj: int | None = None,
        bias: bool = True,
        scale: float | None = None,
        max_q_length: int,
        max_kv_length: int,
        max_batch: int,
        max_beams: int = 1,
        dropout: DropoutDescriptor | None = None,
        allow_tf32: bool = False,
    ) -> None:
        with _checks.within("AttentionDescriptor"):
            dtype = as_dtype(dtype)
            require_float("dtype", dtype)
            sizes = AttentionSizes.check(heads, q_size, k_size, v_size, qk_proj, v_proj, out_proj, bias)
            scale = sizes.default_scale if scale is None else _checks.real("scale", scale, -1e38, 1e38)
            if scale < 0:
                raise NotSupportedError(f"scale is {scale}, but cuDNN takes none below 0; negate the keys instead")
            maxima = {
                "max_q_length": _at_most("max_q_length", max_q_length, max_steps()),
                "max_kv_length": _at_most("max_kv_length", max_kv_length, max_steps()),
                "max_batch": _at_most("max_batch", max_batch, MAX_BATCH),
                "max_beams": _at_most("max_beams", max_beams, MAX_BATCH),
            }
            # Default math gives float32 only the accuracy of TF32.
            exact = not _checks.flag("allow_tf32", allow_tf32) and dtype == FLOAT32
            held = None if dropout is None else require_open("dropout", dropout, DropoutDescriptor)._as_parameter_
            self._create("cudnnCreateAttnDescriptor", "cudnnDestroyAttnDescriptor", parents=held)
            raw.cudnnSetAttnDescriptor(
                self,
                c.CUDNN_ATTN_QUERYMAP_ALL_TO_ONE | (c.CUDNN_ATTN_ENABLE_PROJ_BIASES if sizes.bias else 0),
                sizes.heads,
                scale,
                cudnn_type(dtype),
                cudnn_type(compute_type(dtype)),
                c.CUDNN_FMA_MATH if exact else c.CUDNN_DEFAULT_MATH,
                held,
                None,
                *sizes[1:8],
                *maxima.values(),
            )
        self._set(dtype=dtype, scale=scale, dropout=dropout, _sizes=sizes, **maxima)
        self._set(**{name: getattr(sizes, name) for name in ("heads", "q_size", "k_size", "v_size", "out_size")})

    def buffer_sizes(self, handle: Handle | Launcher, *, training: bool = True) -> AttentionBufferSizes:
        """The bytes that the calls need. `training=False` sizes them for a `forward` without a reserve."""
        with launching(self, "buffer_sizes", handle) as launch:
            weights, workspace, reserve = (ctypes.c_size_t() for _ in range(3))
            wanted = reserve if _checks.flag("training", training) else None
            ask(launch.handle, "cudnnGetMultiHeadAttnBuffers", self, weights, workspace, wanted)
            return AttentionBufferSizes(weights.value, workspace.value, reserve.value)

    def weight_layout(self, handle: Handle | Launcher) -> dict[str, tuple[int, TensorSpec]]:
        """Where cuDNN expects each matrix and bias: its offset in elements, and its (heads, out, in) spec."""
        size, base, layout = self.buffer_sizes(handle).weights, 4096, {}
        with launching(self, "weight_layout", handle) as launch, TensorDescriptor((1,), self.dtype) as found:
            for kind, name in enumerate(_WEIGHT_KINDS):
                if name in self._sizes.weights:
                    address, shape, strides = ctypes.c_void_p(), (ctypes.c_int * 3)(), (ctypes.c_int * 3)()
                    query = (self, kind, size, base, found, ctypes.byref(address))
                    ask(launch.handle, "cudnnGetMultiHeadAttnWeights", *query)
                    dtype, rank = ctypes.byref(ctypes.c_int()), ctypes.byref(ctypes.c_int())
                    raw.cudnnGetTensorNdDescriptor(found, 3, dtype, rank, shape, strides)
                    offset = ((address.value or 0) - base) // self.dtype.itemsize
                    layout[name] = offset, TensorSpec(list(shape), self.dtype, list(strides))
        return layout

    def forward(
        self,
        handle: Handle | Launcher,
        q: Sequences,
        k: Sequences,
        v: Sequences,
        out: Sequences,
        *,
        weights: Any = None,
        workspace: Any = None,
        reserve: Any = None,
        residual: Any = None,
        ranges: Ranges | None = None,
        step: int | None = None,
        stream: object = None,
    ) -> None:
        """Write `out`. With a `reserve`, also keep there what backward needs.

        `ranges` gives each query position's keys as (start, stop). `residual` is laid out like `q`.
        With `step`, only that position of `out` is written.
        """
        with launching(self, "forward", handle, stream) as launch:
            pairs = self._arguments(launch, {"q": q, "k": k, "v": v, "out": out}, written="out")
            q_desc, training = q[0], reserve is not None
            if step is not None:
                step = _checks.integer("step", step, 0, axis_sizes(q_desc)["time"] - 1)
                if training:
                    raise NotSupportedError("step is given with a reserve, but cuDNN trains only all steps at once")
            if residual is not None and self.q_size != self.out_size:
                raise NotSupportedError(f"residual needs q_size {self.q_size} to be the output's size {self.out_size}")
            if training and self.dropout is not None:
                launch.opaque("the dropout state", self.dropout.state, 0)
            sizes = self.buffer_sizes(launch, training=training)
            launch.call(
                "cudnnMultiHeadAttnForward",
                self,
                -1 if step is None else step,
                *self._extents(launch, q_desc, k[0], ranges),
                *pairs["q"],
                launch.optional("residual", residual, q_desc.spec),
                *pairs["k"],
                *pairs["v"],
                *pairs["out"],
                sizes.weights,
                self._weights(launch, "weights", weights),
                *self._spaces(launch, sizes, workspace, reserve),
            )

    def backward_data(
        self,
        handle: Handle | Launcher,
        q: Sequences,
        k: Sequences,
        v: Sequences,
        dy: Sequences,
        *,
        dq: Any,
        dk: Any,
        dv: Any,
        weights: Any = None,
        workspace: Any = None,
        reserve: Any,
        ranges: Ranges | None = None,
        stream: object = None,
    ) -> DataGradientsDone:
        """Write `dq`, `dk` and `dv`, each laid out like its input. `reserve` and `ranges` are forward's."""
        with launching(self, "backward_data", handle, stream) as launch:
            sequences = {"q": q, "k": k, "v": v, "dy": dy}
            pairs = self._arguments(launch, sequences)
            self._require_right_backward(q[0], k[0])
            triples: list[object] = []
            for name, gradient in (("q", dq), ("k", dk), ("v", dv)):
                descriptor, data = pairs[name]
                triples += descriptor, launch.tensor(f"d{name}", gradient, descriptor.spec, write=True), data
            sizes = self.buffer_sizes(launch)
            launch.call(
                "cudnnMultiHeadAttnBackwardData",
                self,
                *self._extents(launch, q[0], k[0], ranges),
                *pairs["dy"],
                *triples,
                sizes.weights,
                self._weights(launch, "weights", weights),
                *self._spaces(launch, sizes, workspace, reserve),
            )
        return DataGradientsDone(_BackwardArguments(self, sequences, weights, workspace, reserve))

    def backward_weights(
        self,
        handle: Handle | Launcher,
        done: DataGradientsDone,
        *,
        dweights: Any,
        accumulate: bool = False,
        stream: object = None,
    ) -> None:
        """Write `dweights`, or add to it. `done` is the result of `backward_data`, whose buffers are used again."""
        with launching(self, "backward_weights", handle, stream) as launch:
            used = done._used if isinstance(done, DataGradientsDone) else None  # noqa: SLF001
            if used is None or used.descriptor is not self:
                raise BadParamError("done must be what this descriptor's backward_data returned")
            if not self._sizes.weight_count:
                raise BadParamError("dweights is asked for, but a layer without projections has no weights")
            pairs, sizes = self._arguments(launch, used.sequences), self.buffer_sizes(launch)
            launch.call(
                "cudnnMultiHeadAttnBackwardWeights",
                self,
                c.CUDNN_WGRAD_MODE_ADD if _checks.flag("accumulate", accumulate) else c.CUDNN_WGRAD_MODE_SET,
                *(argument for pair in pairs.values() for argument in pair),
                sizes.weights,
                self._weights(launch, "weights", used.weights),
                self._weights(launch, "dweights", dweights, write=True),
                *self._spaces(launch, sizes, used.workspace, used.reserve),
            )

    def _require_right_backward(self, q: SeqDataDescriptor, k: SeqDataDescriptor) -> None:
        if self.dropout is not None and self.dropout.rate and has_fault("attention-dropout-backward"):
            raise NotSupportedError(
                "dropout is set, and with it cuDNN's gradients of q and k are wrong; MultiHeadAttention gets them right"
            )
        if (steps := axis_sizes(q)["time"]) != self.max_q_length and has_fault("attention-fewer-steps"):
            raise NotSupportedError(
                f"q has {steps} steps, but cuDNN's gradients can be wrong unless that is max_q_length, "
                f"{self.max_q_length}; pad q and give it lengths"
            )
        is_uneven = max(q.lengths) % HALF_STEPS == 0 and self.max_q_length % HALF_STEPS
        if is_uneven and max(k.lengths) == 1 and self.dtype.itemsize == 2 and has_fault("attention-lone-key"):
            raise NotSupportedError(
                f"q has {self.max_q_length} steps, of which {max(q.lengths)} are in use, and k has one in use; "
                f"in {self.dtype}, cuDNN's gradient of v is then wrong. Pad q to a multiple of {HALF_STEPS} steps"
            )
        if (batch := axis_sizes(q)["batch"]) * self.heads > MAX_BATCH:
            raise NotSupportedError(
                f"q has a batch of {batch} with {_checks.count(self.heads, 'head')}, "
                f"but in backward cuDNN limits their product to {MAX_BATCH:,}; split the batch"
            )

    def _arguments(
        self, launch: Launcher, sequences: dict[str, Sequences], written: str = ""
    ) -> dict[str, tuple[SeqDataDescriptor, object]]:
        """The (descriptor, pointer) arguments for q, k, v and the output or its gradient, in that order."""
        parts = {name: unpair(name, pair, SeqDataDescriptor) for name, pair in sequences.items()}
        self._require_agreement({name: descriptor for name, (descriptor, _) in parts.items()})
        return {
            name: (descriptor, launch.tensor(name, data, descriptor.spec, write=name == written))
            for name, (descriptor, data) in parts.items()
        }

    def _require_agreement(self, descriptors: dict[str, SeqDataDescriptor]) -> None:
        q, k = descriptors["q"], descriptors["k"]
        q_sizes, k_sizes = axis_sizes(q), axis_sizes(k)
        if k_sizes["beam"] != 1:
            raise NotSupportedError(
                f"k has {k_sizes['beam']} beams, but cuDNN lets all of q's beams share one; fold them into the batch"
            )
        for name, found, limit in (
            ("max_batch", q_sizes["batch"], self.max_batch),
            ("max_beams", q_sizes["beam"], self.max_beams),
            ("max_q_length", q_sizes["time"], self.max_q_length),
            ("max_kv_length", k_sizes["time"], self.max_kv_length),
        ):
            if found > limit:
                raise BadParamError(f"q {q.shape} and k {k.shape} need {name} to be {found}, but it is {limit}")
        if not is_right_order(self._sizes, with_beam(q.axes), "dy" in descriptors):
            raise NotSupportedError(
                f"q has axes {q.axes}, but without v_proj cuDNN is only right with 'time' just before 'vector'"
            )
        widths = (self.q_size, self.k_size, self.v_size, self.out_size)
        for (name, descriptor), width, twin in zip(descriptors.items(), widths, "qkkq", strict=True):
            like = descriptors[twin]
            wanted = {**axis_sizes(like), "batch": q_sizes["batch"], "vector": width}
            if descriptor.dtype != self.dtype:
                raise BadParamError(f"{name} is {descriptor.dtype}, but the layer is {self.dtype}")
            if with_beam(descriptor.axes) != with_beam(q.axes):
                raise NotSupportedError(f"{name} has axes {descriptor.axes}, but cuDNN needs q's {with_beam(q.axes)}")
            if axis_sizes(descriptor) != wanted:
                shape = tuple(wanted[axis] for axis in descriptor.axes)
                raise BadParamError(f"{name} has shape {descriptor.shape}, but must be {shape}")
            if descriptor.lengths != like.lengths:
                raise BadParamError(f"{name} has lengths {_checks.brief(descriptor.lengths)}, but must have {twin}'s")

    def _extents(
        self, launch: Launcher, q: SeqDataDescriptor, k: SeqDataDescriptor, ranges: Ranges | None
    ) -> tuple[object, ...]:
        """The arguments that bound each step's keys and each sequence's steps."""
        steps, keys = axis_sizes(q)["time"], axis_sizes(k)["time"]
        pairs = [(0, keys)] * steps if ranges is None else check_ranges(ranges, steps)
        pairs += [(0, 0)] * (self.max_q_length - steps)  # in case cuDNN reads as many as the layer allows
        starts, stops = ([min(pair[end], keys) for pair in pairs] for end in (0, 1))
        q_lengths = launch.constant("q's lengths", device_lengths(q))
        return starts, stops, q_lengths, launch.constant("k's lengths", device_lengths(k))

    def _weights(self, launch: Launcher, name: str, buffer: Any, write: bool = False) -> object:
        count = self._sizes.weight_count
        return launch.opaque(name, buffer, count * self.dtype.itemsize, write=write, dtype=self.dtype)

    @staticmethod
    def _spaces(launch: Launcher, sizes: AttentionBufferSizes, workspace: Any, reserve: Any) -> tuple[object, ...]:
        scratch = launch.opaque("workspace", workspace, sizes.workspace)
        return sizes.workspace, scratch, sizes.reserve, launch.opaque("reserve", reserve, sizes.reserve)


def _at_most(name: str, value: object, limit: int) -> int:
    number = _checks.integer(name, value, 1)
    if number > limit:
        raise NotSupportedError(f"{name} is {number:,}, but cuDNN's attention is only right up to {limit:,}")
    return number
