"""The descriptor of a recurrent network's input or output."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Literal

import cudnn_ctypes as c
from cudnn_py import _checks, _foreign, loader, raw
from cudnn_py.arrays.dtypes import DType, cudnn_type, require_float
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.descriptors.seq_data import check_lengths
from cudnn_py.descriptors.tensor import MAX_ELEMENTS
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.owner import Owner

MAX_STEPS = 65535
"""cuDNN refuses more, without a reason."""
MAX_BATCH = 65535
"""cuDNN describes more, but its kernels are not known to take them."""

Layout = Literal["time_first", "batch_first", "packed"]

_LAYOUTS: dict[Layout, int] = {
    "time_first": c.CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED,
    "batch_first": c.CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED,
    "packed": c.CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
}


def require_rnn_type(dtype: DType) -> None:
    require_float("dtype", dtype)
    if dtype.name == "bfloat16" and (version := loader.load().version) < (9, 13):
        raise NotSupportedError(
            f"dtype is bfloat16, but that needs cuDNN 9.13 and this is {_foreign.dotted(version)}; RNN takes it on any"
        )


class RNNDataDescriptor(Owner):
    """A row-major batch of sequences of vectors. `lengths` gives the positions in use, and `layout` what `shape` means.

    - "time_first": (positions, batch, size).
    - "batch_first": (batch, positions, size).
    - "packed": (sum of lengths, size), as in a PyTorch `PackedSequence`: the first position of every sequence, then
      the second of those that have one, and so on. It needs `lengths`, longest first.
    """

    _shown = ("shape", "dtype", "layout", "lengths")
    spec: TensorSpec
    shape: tuple[int, ...]
    dtype: DType
    layout: Layout
    lengths: tuple[int, ...]

    def __init__(
        self,
        shape: Sequence[int],
        dtype: object,
        *,
        layout: Layout = "time_first",
        lengths: Sequence[int] | None = None,
    ) -> None:
        with _checks.within("RNNDataDescriptor"):
            spec = TensorSpec(_checks.integers("shape", shape, 1), dtype)
            layout = _checks.choice("layout", layout, _LAYOUTS)
            require_rnn_type(spec.dtype)
            if spec.ndim != (rank := 2 if layout == "packed" else 3):
                raise BadParamError(f"shape is {spec.shape}, but the layout {layout!r} has {rank} axes")
            if layout == "packed":
                lengths = _packed_lengths(lengths, spec.shape[0])
                steps, batch = lengths[0], len(lengths)
            else:
                steps, batch = spec.shape[:2] if layout == "time_first" else spec.shape[1::-1]
            for found, noun, limit in (
                (steps, "steps", MAX_STEPS),
                (batch, "sequences", MAX_BATCH),
                (spec.size, "elements", MAX_ELEMENTS),
            ):
                if found > limit:
                    raise NotSupportedError(f"shape {spec.shape} has {found:,} {noun}, but the limit is {limit:,}")
            lengths = (steps,) * batch if lengths is None else check_lengths("lengths", lengths, batch, 1, steps)
            if 0 in lengths:
                raise NotSupportedError(
                    f"lengths[{lengths.index(0)}] is 0, but not every cuDNN takes less than 1; RNN allows 0"
                )
            self._create("cudnnCreateRNNDataDescriptor", "cudnnDestroyRNNDataDescriptor")
            padding = ctypes.byref(ctypes.c_double(0))  # the same bits are 0 in every narrower type
            raw.cudnnSetRNNDataDescriptor(
                self, cudnn_type(spec.dtype), _LAYOUTS[layout], steps, batch, spec.shape[-1], lengths, padding
            )
        self._set(spec=spec, shape=spec.shape, dtype=spec.dtype, layout=layout, lengths=lengths)


def _packed_lengths(lengths: object, rows: int) -> tuple[int, ...]:
    if lengths is None:
        raise BadParamError("lengths is missing, but the layout 'packed' needs it")
    values = _checks.integers("lengths", lengths)
    if sum(values) != rows:
        raise BadParamError(f"lengths adds up to {sum(values)}, but shape has {_checks.count(rows, 'row')}")
    if list(values) != sorted(values, reverse=True):
        raise BadParamError(f"lengths is {_checks.brief(values)}, but the layout 'packed' needs the longest first")
    return values
