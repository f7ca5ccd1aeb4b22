"""Knobs for the backward pass of layer and RMS norm on Hopper GPUs.

cuDNN 9.19's heuristics have knobs for a short list of shapes. For any other they offer a generic engine, which reads
the data twice and sums each column's gradient in a few threads. Most values here are among the first that 9.10's
heuristics choose for layer norm on an H200, on rows of these lengths. RMS norm runs on the same engine.
"""

from __future__ import annotations

from cudnn_py import loader
from cudnn_py.arrays.dtypes import DType
from cudnn_py.graph.engines import PreferredEngine

MIN_ROWS = 512

_ENGINE = 4
_KNOBS = ("kernel_cfg", "load_size", "occupancy", "split_cols", "stages", "tile_cols", "tile_rows")
_VALUES = {  # by the bytes of an element, and then by the longest row that they suit
    2: {
        768: (2, 1, 2, 0, 1, 0, 2),
        3072: (2, 1, 1, 0, 1, 1, 1),
        4096: (2, 2, 0, 0, 1, 2, 1),
        8192: (0, 0, 0, 0, 1, 3, 0),
    },
    4: {
        768: (2, 1, 2, 0, 1, 0, 2),
        3072: (1, 1, 0, 0, 1, 2, 1),
        8192: (1, 2, 0, 0, 1, 3, 0),
    },
}
# Half types try these last. Their tiles have 128 columns, which divide rows such as 1,152, and two rows or one.
_NARROW, _LONGEST_NARROW = ((2, 0, 2, 0, 1, 1, 1), (2, 0, 2, 0, 1, 1, 0)), 2048


def backward_engines(
    rows: int, length: int, dtype: DType, compute_capability: tuple[int, int]
) -> tuple[PreferredEngine, ...]:
    """The engines to prefer, best first. cuDNN refuses those whose tiles do not divide the data."""
    if rows < MIN_ROWS or compute_capability != (9, 0) or loader.load().version < (9, 10):
        return ()
    suited = [values for longest, values in _VALUES[dtype.itemsize].items() if length <= longest]
    if dtype.itemsize == 2 and length <= _LONGEST_NARROW:
        suited += _NARROW
    return tuple(PreferredEngine(_ENGINE, tuple(zip(_KNOBS, values, strict=True)), when="untuned") for values in suited)
