"""Guarded arrays in a layout that is written as a name, and then any shift in elements: "sliced+1"."""

import numpy as np

import cudnn_py as dnn
from cudnn_py.arrays.spec import packed_strides
from tests.helpers import Guarded, strides_for

WRITABLE = ("packed", "channels_last", "bshd", "transposed", "rotated", "sliced", "reversed", "pitched", "odd_ones")
READABLE = (*WRITABLE, "repeated")


class Watched(Guarded):
    """Remembers what operations allocate beside it, so that the guard bands of workspaces can be read too."""

    allocated = []  # noqa: RUF012


def _allocate(spec, device, stream):
    Watched.allocated.append(array := Watched(spec))
    return array


dnn.register_array_type(
    Watched,
    describe=lambda array: (array.block._pointer + array.offset, array.spec, array.block.device),
    allocate=_allocate,
    current_stream=lambda device: 0,
)


def _strides(shape, name):
    if not shape:
        return ()
    if name == "rotated":
        return packed_strides(shape, (*range(1, len(shape)), 0))
    if name == "pitched":  # gaps between rows that keep their alignment
        return packed_strides((*shape[:-1], shape[-1] // 8 * 8 + 16))
    if name == "odd_ones":  # the stride of an axis of size 1 means nothing
        pairs = enumerate(zip(shape, packed_strides(shape), strict=True))
        return tuple((3, 0, 1, 1001, -5)[axis % 5] if size == 1 else stride for axis, (size, stride) in pairs)
    return strides_for(shape, name)


def _placed(like, layout):
    name, _, shift = layout.partition("+")
    return dnn.TensorSpec(like.shape, like.dtype, _strides(like.shape, name)), int(shift or 0)


def placement(values, layout):
    """The spec and the shift. Values that differ along their first axis cannot be repeated, and are packed."""
    if layout.startswith("repeated") and values.ndim and not np.all(values == values[:1]):
        layout = layout.replace("repeated", "packed")
    return _placed(values, layout)


def put(values, layout):
    spec, shift = placement(values, layout)
    return Watched(spec, values, shift)


def blank(spec, layout):
    spec, shift = _placed(spec, layout)
    return Watched(spec, shift=shift)
