"""What scaled dot-product attention takes and returns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Generic, Literal, NamedTuple, Self, SupportsIndex, TypedDict

from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.ops.base.aliases import A, Array, Integers
from cudnn_py.ops.base.contract import with_further_item
from cudnn_py.ops.common import layouts

FP8 = ("float8_e4m3fn", "float8_e5m2")
FP8_SCALES = ("q_descale", "k_descale", "v_descale", "out_scale")
FP8_GRADIENT_SCALES = ("dy_descale", "dq_scale", "dk_scale", "dv_scale", "dscores_scale")
PER_HEAD = ("sinks", "alibi_slopes")


class AttentionInputs(NamedTuple):
    q: Any
    k: Any
    v: Any
    bias: Any = None
    mask: Any = None
    q_lengths: Any = None
    kv_lengths: Any = None
    q_offsets: Any = None
    kv_offsets: Any = None
    max_q_length: Any = None
    max_kv_length: Any = None
    page_table: Any = None
    q_descale: Any = None
    k_descale: Any = None
    v_descale: Any = None
    out_scale: Any = None
    seed: Any = None
    sinks: Any = None
    alibi_slopes: Any = None
    dy_descale: Any = None
    dq_scale: Any = None
    dk_scale: Any = None
    dv_scale: Any = None
    dscores_scale: Any = None


class AttentionKeywords(TypedDict, total=False):
    """The inputs after `mask`."""

    q_lengths: Integers | None
    kv_lengths: Integers | None
    q_offsets: Integers | None
    kv_offsets: Integers | None
    max_q_length: SupportsIndex | None
    max_kv_length: SupportsIndex | None
    page_table: Sequence[Sequence[int]] | Array | None
    q_descale: Array | None
    k_descale: Array | None
    v_descale: Array | None
    out_scale: Array | None
    seed: int | Array | None
    sinks: Array | TensorSpec | None
    alibi_slopes: Array | TensorSpec | None
    dy_descale: Array | None
    dq_scale: Array | None
    dk_scale: Array | None
    dv_scale: Array | None
    dscores_scale: Array | None


class AttentionSaved(NamedTuple, Generic[A]):
    """The log of each query's softmax normalizer, shaped like `q` without its last axis; -inf if it saw no key."""

    lse: A


class AttentionGrads(NamedTuple, Generic[A]):
    """The gradients of `ScaledDotProductAttention`."""

    q: A | Any
    k: A | Any
    v: A | Any
    bias: A | Any

    @property
    def sinks(self) -> A | Any:
        """A fifth item in the calls that have `sinks`, and None in others."""
        return None


AttentionGradsWithSinks = with_further_item(AttentionGrads, "sinks")


class Settings(NamedTuple):
    """The options that the routes need."""

    scale: float
    causal: bool | Literal["bottom_right"]
    window: tuple[int | None, int | None] | None
    softcap: float | None
    dropout: float
    deterministic: bool
    autotune: bool


def on_host(value: object) -> bool:
    return isinstance(value, tuple)


def has_offsets(inputs: AttentionInputs) -> bool:
    """Whether either side is ragged."""
    return inputs.q_offsets is not None or inputs.kv_offsets is not None


def lengths_between(offsets: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise(offsets))


def shape_of(value: Any) -> tuple[Any, ...]:
    """Of an array, or of host values in nested tuples."""
    if not on_host(value):
        return tuple(getattr(value, "shape", ()))
    return (len(value), *shape_of(value[0])) if value else (0,)


class Extents(NamedTuple):
    """For a ragged side, `steps` or `keys` counts the tokens of the whole batch."""

    batch: Any
    heads: Any
    kv_heads: Any
    steps: Any
    keys: Any

    @classmethod
    def of(cls, inputs: AttentionInputs) -> Self:
        q, k = inputs.q.shape, inputs.k.shape
        batch, steps = (q[0], q[2]) if inputs.q_offsets is None else (shape_of(inputs.q_offsets)[0] - 1, q[0])
        keys = k[2] if inputs.kv_offsets is None else k[0]
        return cls(
            batch, q[1], k[1], steps, keys if inputs.page_table is None else keys * shape_of(inputs.page_table)[-1]
        )


def memory_order(spec: TensorSpec) -> list[int]:
    """The order of axes for a result that follows this array: as its own, but always with the vectors innermost."""
    return [*layouts.memory_order(TensorSpec(spec.shape[:-1], spec.dtype, spec.strides[:-1])), spec.ndim - 1]
