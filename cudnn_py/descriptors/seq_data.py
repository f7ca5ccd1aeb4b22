"""The sequence-data descriptor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import DType, cudnn_type, require_float
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.descriptors.launch import Constant
from cudnn_py.descriptors.tensor import MAX_ELEMENTS
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.owner import Owner

Axis = Literal["batch", "beam", "time", "vector"]

_AXES: dict[Axis, int] = {
    "batch": c.CUDNN_SEQDATA_BATCH_DIM,
    "beam": c.CUDNN_SEQDATA_BEAM_DIM,
    "time": c.CUDNN_SEQDATA_TIME_DIM,
    "vector": c.CUDNN_SEQDATA_VECT_DIM,
}
ALL_AXES = tuple(_AXES)


def check_axes(axes: object) -> tuple[Axis, ...]:
    names = tuple(_checks.choice("an axis in axes", axis, _AXES) for axis in _checks.sequence("axes", axes))
    if len(set(names)) != len(names) or not {"batch", "time", "vector"} <= set(names):
        raise BadParamError(f"axes is {names}, but must name 'batch', 'time', 'vector' and maybe 'beam', once each")
    return names


def with_beam(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """All four axes, with a missing beam axis placed after the batch."""
    after = axes.index("batch") + 1
    return axes if "beam" in axes else (*axes[:after], "beam", *axes[after:])


def check_lengths(name: str, lengths: object, batch: int, beams: int, steps: int) -> tuple[int, ...]:
    """One length for each beam of each batch entry, from that many, or a row of them or just one per entry."""
    rows = _checks.sequence(name, lengths)
    if len(rows) == batch and all(isinstance(row, list | tuple) and len(row) == beams for row in rows):
        rows = [length for row in rows for length in row]
    values = _checks.integers(name, rows, 0, steps)
    if len(values) == batch * beams:
        return values
    if len(values) == batch:
        return tuple(length for length in values for _ in range(beams))
    needed = f"the batch has {batch}" + (f", each with {beams} beams" if beams > 1 else "")
    raise BadParamError(f"{name} has {_checks.count(len(values), 'value')}, but {needed}")


def _by_axis(axes: Sequence[Axis], shape: Sequence[int]) -> dict[Axis, int]:
    return {"beam": 1, **dict(zip(axes, shape, strict=True))}


class SeqDataDescriptor(Owner):
    """A row-major batch of sequences of vectors. `axes` names the axes of `shape`, and ends with "vector".

    `lengths` gives the positions in use: one value for each batch entry, or for each of its beams, whatever the
    order of the axes. The descriptor supplies cuDNN's host and device copies of them, so the two always agree.
    """

    _shown = ("shape", "dtype", "axes", "lengths")
    spec: TensorSpec
    shape: tuple[int, ...]
    dtype: DType
    axes: tuple[Axis, ...]
    lengths: tuple[int, ...]
    _device_lengths: Constant

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axes: Sequence[Axis] = ("batch", "time", "vector"),
        lengths: Sequence[int] | Sequence[Sequence[int]] | None = None,
    ) -> None:
        with _checks.within("SeqDataDescriptor"):
            spec, axes = TensorSpec(_checks.integers("shape", shape, 1), dtype), check_axes(axes)
            require_float("dtype", spec.dtype)
            if len(axes) != spec.ndim:
                raise BadParamError(f"shape {spec.shape} has {spec.ndim} axes, but axes names {len(axes)}")
            if axes[-1] != "vector":
                raise NotSupportedError(f"axes is {axes}, but cuDNN needs 'vector' last")
            if spec.size > MAX_ELEMENTS:
                raise NotSupportedError(f"shape has {spec.size:,} elements, but cuDNN's limit is {MAX_ELEMENTS:,}")
            sizes = _by_axis(axes, spec.shape)
            batch, beams, steps = sizes["batch"], sizes["beam"], sizes["time"]
            if lengths is None:
                lengths = (steps,) * (batch * beams)
            else:
                lengths = check_lengths("lengths", lengths, batch, beams, steps)
            if 0 in lengths:
                raise NotSupportedError(
                    f"lengths[{lengths.index(0)}] is 0, but cuDNN needs at least 1; MultiHeadAttention allows 0"
                )
            self._create("cudnnCreateSeqDataDescriptor", "cudnnDestroySeqDataDescriptor")
            by_number = [sizes[axis] for axis in sorted(_AXES, key=_AXES.__getitem__)]
            order = [_AXES[axis] for axis in with_beam(axes)]
            raw.cudnnSetSeqDataDescriptor(
                self, cudnn_type(spec.dtype), 4, by_number, order, len(lengths), lengths, None
            )
        self._set(spec=spec, shape=spec.shape, dtype=spec.dtype, axes=axes, lengths=lengths)
        self._set(_device_lengths=Constant(np.array(lengths, np.int32)))


class KeysDescriptor(SeqDataDescriptor):
    """Keys or values with other lengths on the device than on the host. Only the host refuses a length of 0."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        axes: Sequence[Axis],
        lengths: Sequence[int],
        on_device: Sequence[int],
    ) -> None:
        super().__init__(shape, dtype, axes=axes, lengths=lengths)
        self._set(_device_lengths=Constant(np.array(on_device, np.int32)))


def axis_sizes(descriptor: SeqDataDescriptor) -> dict[Axis, int]:
    """The size of each of the four axes. A missing beam axis has size 1."""
    return _by_axis(descriptor.axes, descriptor.shape)


def device_lengths(descriptor: SeqDataDescriptor) -> Constant:
    return descriptor._device_lengths  # noqa: SLF001
