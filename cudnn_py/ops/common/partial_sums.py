"""Two fast ways to shorten the sums along the second axis of a row-major (outer, terms, inner) region.

`cudnnReduceTensor` goes through the terms of a sum in turn, at about 50 ns each, and its float32 total drifts. These
add up short groups of terms, all at once.
"""

from __future__ import annotations

import math

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py._core.rounding import capacity
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.launch import factor
from cudnn_py.descriptors.pooling import PoolingDescriptor
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.recording import record_graph

WINDOW = 64
"""The terms that pooling adds up. It gives averages, which a power of two turns back into sums with no rounding."""
FEWEST_TERMS = 16
"""Shorter sums gain little from either way."""
MOST_OUTER, LONGEST = 65535, 2**20
"""The limits of one call, for the first axis and for each of the others."""

_WORTH_A_PRODUCT = 2**21  # elements. Planning one takes about 20 ms
_MOST_TERMS = 2048  # in a product, since tensor cores round their running sums towards 0
_FEWEST_COLUMNS, _FEWEST_RESULTS = 64, 4096  # to keep the GPU busy
_LINE = 8  # tensor cores load this many elements of a half type at once


def by_pooling(recorder: Recorder, x: Region, out: Region) -> None:
    """Write a row of `out` for every `WINDOW` terms or fewer. Both are aligned, and both float32 or both float64."""
    (outer, terms, inner), window = x.shape, min(capacity(x.shape[1]), WINDOW)
    zeros = -terms % window  # before the first term. As many follow the last, where no whole window fits
    if inner == 1:
        pooling = PoolingDescriptor("avg", (1, window), padding=(0, zeros))
        source, target = (TensorDescriptor((1, outer, 1, region.shape[1]), x.dtype) for region in (x, out))
    else:
        pooling = PoolingDescriptor("avg", (window, 1), padding=(zeros, 0))
        source, target = (TensorDescriptor((outer, 1, region.shape[1], inner), x.dtype) for region in (x, out))
    recorder.call("cudnnPoolingForward", pooling, factor(window, x.dtype), source, x, factor(0, x.dtype), target, out)


def by_product(recorder: Recorder, x: Region) -> Region:
    """Give shorter sums in float32, by a product with ones, or `x` itself where that does not suit.

    It is for half types, which it reads with no wider copy. Several rows of `x` make one row of the matrix, and the
    rows that are left over pass into the result as they are.
    """
    outer, terms, inner = x.shape
    if recorder.dynamic or x.dtype.itemsize != 2 or not _WORTH_A_PRODUCT <= x.size <= copying.MAX_SPAN:
        return x
    columns = max(_FEWEST_COLUMNS, _FEWEST_RESULTS // outer)
    rows = round_up(max(-(-terms // _MOST_TERMS), -(-columns // inner)), _LINE // math.gcd(inner, _LINE))
    depth, width = terms // rows // _LINE * _LINE, rows * inner
    if depth < FEWEST_TERMS or width > LONGEST or outer > MOST_OUTER or (outer > 1 and terms * inner % _LINE):
        return x
    matrices = x.view((outer, depth, width), (terms * inner if outer > 1 else depth * width, width, 1))
    rest = x.narrow(1, depth * rows, terms - depth * rows)
    out = recorder.scratch(packed((outer, rows + rest.shape[1], inner), FLOAT32))
    with recorder.scope():
        try:
            _multiply(recorder, matrices, out.view((outer, 1, width), (out.strides[0], width, 1)))
        except NotSupportedError:
            return x
    copying.copy(recorder, rest, out.narrow(1, rows, rest.shape[1]))
    return out


def _multiply(recorder: Recorder, matrices: Region, out: Region) -> None:
    count, depth, _ = matrices.shape
    graph, ones = Graph(), staging.filled(recorder, packed((count, 1, depth), matrices.dtype), 1)
    graph.output("sums", graph.matmul(graph.input("ones", ones.spec), graph.input("x", matrices.spec)), dtype=FLOAT32)
    with staging.writable(recorder, out, packed(out.shape, FLOAT32)) as sums:
        record_graph(recorder, graph, {"ones": ones, "x": matrices, "sums": sums}, deterministic=True)
