"""The caller's arrays and lengths, in the forms that the fused engines take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from cudnn_py import _checks
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py._core.rounding import capacity
from cudnn_py.arrays.dtypes import INT32
from cudnn_py.arrays.spec import TensorSpec, moving_axes, packed
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.descriptors.launch import Constant
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.common import casting
from cudnn_py.ops.scaled_dot_product_attention.arguments import lengths_between, memory_order, on_host

_LEAST_BOUND = 64
_RULE = "fused attention needs each vector contiguous, and it and its address a multiple of 16 bytes"


def _usable(region: Region, least: int) -> TensorSpec | None:
    """None if the engines take the region as it is, or else the layout for a copy, with padded vectors."""
    unit, (*outer, width) = ALIGNMENT // region.dtype.itemsize, region.shape
    padded = round_up(max(width, least), unit)
    rows = [stride for size, stride in zip(outer, region.strides, strict=False) if size != 1]
    ragged = len(outer) == 2  # its tokens must be outermost
    fits = region.strides[-1] == 1 and width == padded and all(stride > 0 and stride % unit == 0 for stride in rows)
    if fits and region.alignment == ALIGNMENT and not (ragged and rows != sorted(rows, reverse=True)):
        return None
    return packed((*outer, padded), region.dtype, None if ragged else memory_order(region.spec))


def _stand_in(recorder: Recorder, region: Region, spec: TensorSpec, least: int) -> Region:
    reason = _RULE if least <= region.shape[-1] else f"these head sizes are only right with v's padded to {least}"
    return staging.stand_in(recorder, region, spec, reason)


def _tidy(region: Region) -> Region:
    """The engines check the strides of size-1 axes too, so give them harmless ones."""
    if 1 not in region.shape:
        return region
    strides = list(region.strides)
    for axis in reversed(range(len(strides) - 1)):
        if region.shape[axis] == 1:
            strides[axis] = max(
                size * stride for size, stride in zip(region.shape[axis + 1 :], strides[axis + 1 :], strict=True)
            )
    return region.view(region.shape, strides)


def read(recorder: Recorder, region: Region, like: Region | None = None, least: int = 0) -> Region:
    """Vectors that the engines can read, of at least the size `least`. They get the strides of `like`, if given."""
    spec = _usable(region, least)
    if like and (spec or moving_axes(region.spec) != moving_axes(like.spec)):
        spec = like.spec
    if spec is None:
        return _tidy(region)
    staged = _stand_in(recorder, region, spec, least)
    if spec.shape != region.shape:
        staging.clear(recorder, staged)
    copying.copy(recorder, region, staged.view(region.shape, staged.strides))
    return _tidy(staged)


@contextmanager
def write(
    recorder: Recorder, region: Region | None, shaped_as: Region, clear: bool, least: int = 0
) -> Iterator[Region]:
    """A place for the engines to write what belongs in `region`. `clear` zeroes what they may skip."""
    region = region or recorder.scratch(packed(shaped_as.shape, shaped_as.dtype, memory_order(shaped_as.spec)))
    spec = _usable(region, least)
    target = region if spec is None else _stand_in(recorder, region, spec, least)
    if clear:
        staging.clear(recorder, target)
    yield _tidy(target)
    if spec is not None:
        copying.copy(recorder, target.view(region.shape, target.strides), region)


def indices(recorder: Recorder, name: str, values: Any) -> Region:
    """A host sequence or a device array as int32 on the device."""
    if on_host(values):
        array = np.array(values, np.int32)
        return recorder.constant(name, Constant(array)).view(array.shape)
    return staging.readable(recorder, values, packed(values.shape, values.dtype), alignment=4)


def repeated(recorder: Recorder, name: str, value: int, count: int) -> Region:
    """One int32, that many times."""
    region = recorder.scratch(packed((count,), INT32), name)
    recorder.driver("cuMemsetD32Async", region, value, count)
    return region


def per_head(recorder: Recorder, region: Region) -> Region:
    """A (heads,) region, in a shape that broadcasts to the scores."""
    return staging.readable(recorder, region, packed(region.shape, region.dtype)).view((1, region.size, 1, 1))


def column(region: Region) -> Region:
    return region.view((region.size, 1, 1, 1))


class Side:
    """The queries' or the keys' share of each sequence. `steps` is how many the graph is built for."""

    def __init__(
        self, recorder: Recorder, name: str, batch: int, total: int, lengths: Any, offsets: Any, bound: int | None
    ) -> None:
        self._recorder, self._name, self._batch, self._offsets = recorder, name, batch, offsets
        self._scaled: dict[int, Region] = {}
        self.is_ragged, self.is_full, self.steps = offsets is not None, lengths is None and offsets is None, total
        if on_host(offsets):
            lengths = lengths_between(offsets)
            bound = max(lengths) if bound is None else bound
        if bound is not None:  # rounded up, so that few graphs serve all batches
            self.steps = capacity(bound, _LEAST_BOUND)
        self._lengths = lengths

    def lengths(self) -> Region:
        if self.is_full:
            return column(repeated(self._recorder, f"{self._name}_lengths", self.steps, self._batch))
        if self._lengths is not None:
            return column(indices(self._recorder, f"{self._name}_lengths", self._lengths))
        offsets = indices(self._recorder, f"{self._name}_offsets", self._offsets)
        stops, starts = (offsets.narrow(0, first, self._batch) for first in (1, 0))
        return column(casting.combine(self._recorder, "sub", stops, starts))

    def named(self, name: str, region: Region) -> dict[str, Region]:
        """The graph's regions for an array of this side: itself with four axes, and its offsets if ragged."""
        if not self.is_ragged:
            return {name: region}
        (tokens, heads, width), (token, head, element) = region.shape, region.strides
        if tokens * token > _checks.INT_MAX:
            raise NotSupportedError(f"{region.name} spans {tokens * token:,} elements, but ragged offsets are int32")
        if token not in self._scaled:  # the engines count offsets in elements
            offsets, recorder = self._offsets, self._recorder
            if on_host(offsets):
                scaled = indices(recorder, name, tuple(offset * token for offset in offsets))
            elif tokens * (token // (token & -token)) > casting.EXACT:
                raise NotSupportedError(
                    f"{region.name} has too many tokens ({tokens:,}) for offsets on the device; pass them from the host"
                )
            else:
                scaled = casting.multiple(recorder, indices(recorder, name, offsets), token)
            self._scaled[token] = column(scaled)
        padded = region.view((self._batch, heads, self.steps, width), (self.steps * token, head, token, element))
        return {name: padded, f"{name}_offsets": self._scaled[token]}


def even_offsets(recorder: Recorder, regions: Mapping[str, Region]) -> dict[str, Region]:
    """Offsets that make each padded region a ragged one, with its sequences where they are."""
    by_stride: dict[int, Region] = {}
    for region in regions.values():
        batch, stride = region.shape[0], region.strides[0]
        if batch * stride > _checks.INT_MAX:
            raise NotSupportedError(
                f"{region.name} spans {batch * stride:,} elements, but with lengths the limit is 2**31 - 1"
            )
        if stride not in by_stride:
            by_stride[stride] = column(indices(recorder, "offsets", tuple(range(0, batch * stride + 1, stride))))
    return {f"{name}_offsets": by_stride[region.strides[0]] for name, region in regions.items()}
