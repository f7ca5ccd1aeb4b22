"""Stand-ins for what a program only learns at launch."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cudnn_py._foreign import Deferred
from cudnn_py.arrays.dtypes import DType
from cudnn_py.arrays.spec import TensorSpec, is_dense, packed, same_layout
from cudnn_py.arrays.view import alignment_of


@dataclass(frozen=True)
class Slot(Deferred):
    """One of the integers in a launch's frame, plus an offset."""

    index: int
    offset: int = 0


@dataclass(frozen=True)
class LateArgument(Deferred):
    """An argument that is made when a program is bound, such as a variant pack.

    `build` gets each of `numbers`, with its value in place of a `Slot`.
    """

    build: Callable[..., object]
    numbers: Sequence[Slot | int]

    @property
    def slots(self) -> list[Slot]:
        return [number for number in self.numbers if isinstance(number, Slot)]


HANDLE, STREAM, SEED, WORKSPACE = map(Slot, range(4))
FIRST_ARRAY = 4


@dataclass(frozen=True, kw_only=True)
class Region(Slot):
    """Part of an argument or of the workspace. The methods give views, and move no data."""

    name: str
    spec: TensorSpec
    slot_alignment: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return self.spec.strides

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def size(self) -> int:
        return math.prod(self.spec.shape)

    @property
    def alignment(self) -> int:
        return min(self.slot_alignment, alignment_of(self.offset))

    def view(self, shape: Sequence[int], strides: Sequence[int] | None = None, skip: int = 0) -> Region:
        """View the memory in any layout, starting `skip` elements further on."""
        spec = TensorSpec(shape, self.spec.dtype, strides)
        offset = self.offset + skip * spec.dtype.itemsize
        return Region(self.index, offset, name=self.name, spec=spec, slot_alignment=self.slot_alignment)

    def narrow(self, axis: int, start: int, length: int) -> Region:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self.view(shape, self.strides, start * self.strides[axis])

    def permute(self, order: Sequence[int]) -> Region:
        return self.view([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def unsqueeze(self, axis: int) -> Region:
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, 1)
        strides.insert(axis, 1)
        return self.view(shape, strides)

    def with_rank(self, rank: int) -> Region:
        """Add axes of size 1 in front."""
        ones = (1,) * (rank - len(self.shape))
        return self.view(ones + self.shape, ones + self.strides)

    def along_axis_1(self, rank: int) -> Region:
        """View a vector so that it broadcasts along the channels, or the heads, of an array with `rank` axes."""
        rest = (1,) * (rank - 2)
        return self.view((1, self.size, *rest), (1, *self.strides, *rest))

    def without_repeats(self) -> Region:
        """Cut each axis whose stride is 0 to a size of 1."""
        return self.view(
            [size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)], self.strides
        )

    def broadcast(self, shape: Sequence[int]) -> Region:
        """Repeat the axes of size 1 to fill `shape`."""
        return self.view(
            shape, [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        )

    def flat(self) -> Region:
        """View all elements of a dense region, in the order of their addresses."""
        assert is_dense(self.spec), self
        return self.view((self.size,))

    def reshape(self, shape: Sequence[int]) -> Region:
        """View a row-major region under another shape."""
        assert same_layout(self.spec, packed(self.shape, self.dtype)), self
        return self.view(shape)
