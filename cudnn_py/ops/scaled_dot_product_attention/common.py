"""What the routes share: the cases with nothing to compute, masks as biases, and the refusals of backward."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import DType
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base.contract import Route, required
from cudnn_py.ops.common import casting
from cudnn_py.ops.scaled_dot_product_attention.arguments import AttentionInputs, AttentionSaved, Extents


class Wrapper(Route):
    """A route that does some work around another, and passes for it."""

    def __init__(self, route: Route) -> None:
        self._route, self.name, self.backward_fallback = route, route.name, route.backward_fallback
        self.is_last_resort, self.is_slow, self.needs_dynamic = route.is_last_resort, route.is_slow, route.needs_dynamic

    def backward(self, recorder: Recorder, inputs: Any, dy: Any, y: Any, saved: Any, grads: Any) -> None:
        self._route.backward(recorder, inputs, dy, y, saved, grads)


def has_no_scores(inputs: AttentionInputs) -> bool:
    return not prod(Extents.of(inputs)) or not inputs.k.size


def attend_to_nothing(recorder: Recorder, y: Region, saved: AttentionSaved | None, sinks: Region | None = None) -> None:
    staging.clear(recorder, y)
    if saved and sinks:
        copying.copy(recorder, sinks.along_axis_1(len(saved.lse.shape)).broadcast(saved.lse.shape), saved.lse)
    elif saved and saved.lse.size:
        with staging.writable(recorder, saved.lse, packed(saved.lse.shape, saved.lse.dtype)) as lse:
            copying.fill(recorder, lse, -inf)


def required_y(inputs: AttentionInputs, y: Region | None) -> Region:
    if inputs.page_table is not None:
        raise NotSupportedError("page_table is given, but paged attention has no backward")
    return required(y, "backward needs forward's output")


def score_terms(recorder: Recorder, inputs: AttentionInputs, mask_dtype: DType) -> list[Region]:
    """What is added to the scores: the bias, and 0 or -inf from the mask. Repeated axes have size 1.

    A mask that already has `mask_dtype` is taken to hold those numbers.
    """
    terms = [inputs.bias.with_rank(4).without_repeats()] if inputs.bias else []
    if mask := inputs.mask and inputs.mask.with_rank(4).without_repeats():
        terms.append(mask if mask.dtype == mask_dtype else casting.log_of_mask(recorder, mask, mask_dtype))
    return terms


def total(recorder: Recorder, terms: list[Region], dtype: DType, least: tuple[int, ...] = (1, 1, 1, 1)) -> Region:
    """The sum of the terms, row-major, in the smallest shape that holds them and `least`."""
    shape = tuple(map(max, least, *(term.shape for term in terms)))
    first, *rest = (term.broadcast(shape) for term in terms)
    if not rest:
        return staging.readable(recorder, first, packed(shape, dtype))
    result = staging.stand_in(recorder, first, packed(shape, dtype), "cuDNN takes the mask as part of it")
    for number, term in enumerate((first, *rest)):
        copying.copy(recorder, term, result, add=number > 0)
    return result


def as_column(lse: Region) -> Region:
    """With the rank of the output, against which it then broadcasts."""
    return lse.unsqueeze(len(lse.shape))


def extents(inputs: AttentionInputs) -> tuple[Any, ...]:
    """The lengths and the offsets of both sides."""
    return inputs.q_lengths, inputs.kv_lengths, inputs.q_offsets, inputs.kv_offsets
