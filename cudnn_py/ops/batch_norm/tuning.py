"""The matrix that the inference graph sees the data as, and its tiles. Both follow timings on an H200.

cuDNN's heuristics choose a tile by the type alone. Much of it is wasted on short rows, and rows that do not start on
16 bytes are read an element at a time.
"""

from __future__ import annotations

import math

from cudnn_py import loader
from cudnn_py.graph.engines import PreferredEngine
from cudnn_py.ops.batch_norm.layout import Layout
from cudnn_py.ops.batch_norm.pointwise import LONGEST_ROW

FEW_CHANNELS = 16
"""With fewer channels last, several samples share a row."""

_TILES = {  # by rows and columns
    tile: PreferredEngine(1, (("kernel_cfg", knob),), when="always")
    for tile, knob in {(64, 32): 33, (32, 64): 37, (64, 64): 41, (32, 128): 38, (32, 256): 39}.items()
}
_WIDE_ROW = 256
_MANY_SAMPLES = 32  # the factors are repeated to the size of one sample, which must be little beside the data
_LARGE = 2**23


def samples_in_a_row(layout: Layout) -> int:
    """How many whole samples make a row, or 0 if each plane is one. With channels last, each position is a sample."""
    if layout.inner == 1:
        is_narrow = layout.channels < FEW_CHANNELS
        return math.gcd(layout.outer, _WIDE_ROW // math.gcd(layout.channels, _WIDE_ROW)) if is_narrow else 1
    sample = layout.channels * layout.inner
    fits = sample <= LONGEST_ROW or (sample < 2 * LONGEST_ROW and sample % 32 == 0)  # as two aligned halves
    return int(fits and layout.outer >= _MANY_SAMPLES and layout.inner % 64 != 0)


def preferred(layout: Layout, compute_capability: tuple[int, int]) -> tuple[PreferredEngine, ...]:
    library = loader.load()
    if compute_capability != (9, 0) or library.version < (9, 19) or library.jit_only:
        return ()
    return (_TILES[_tile(layout)],)


def _tile(layout: Layout) -> tuple[int, int]:
    if not (samples := samples_in_a_row(layout)):
        is_long_and_misaligned = layout.inner >= _WIDE_ROW and layout.inner % 8
        return 32, 64 if layout.inner <= 64 else 256 if is_long_and_misaligned else 128
    columns = samples * layout.channels * layout.inner
    if columns <= 32:
        return 64, 32
    if layout.inner != 1 or samples > 1:
        return 32, 64
    if layout.data.size >= _LARGE and (columns % 128 == 0 or 64 < columns < 128):
        return 32, 128
    return (32, 64) if layout.data.dtype.itemsize == 2 else (64, 64)
