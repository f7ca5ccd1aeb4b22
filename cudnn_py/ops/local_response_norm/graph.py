"""The formula as pointwise graphs in float32, which read a window as shifted views of one matrix.

`cudnnLRNCrossChannelForward` and its backward are not used: see the fault "lrn-running-sum".
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, DType
from cudnn_py.arrays.spec import packed
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.local_response_norm.route import BlockRoute
from cudnn_py.ops.steps.mapping import Formula, map_elements
from cudnn_py.plans import copying, staging
from cudnn_py.plans.recorder import Recorder, round_up
from cudnn_py.plans.region import Region

_LARGEST_WINDOW = 16  # each of its channels is an input of a graph
_DECADES_OF_K = 15  # of `k` and `k ** beta`, either side of 1. Backward divides by their product
_MANY_COLUMNS = 4096


class GraphRoute(BlockRoute):
    name = "graph"

    def applies(self, dtype: DType) -> bool:
        fits = self.k > 0 and abs(math.log10(self.k)) * max(self.beta, 1) <= _DECADES_OF_K
        return fits and self.beta > 0 and self.size <= _LARGEST_WINDOW and dtype != FLOAT64

    def _base(self, g: Graph, *window: GraphTensor) -> GraphTensor:
        """One chain of nodes, since each further start doubles the time that cuDNN takes to plan."""
        first = g.pointwise("mul", window[0], window[0])
        squares = functools.reduce(functools.partial(g.pointwise, "add_square"), window[1:], first)
        return g.pointwise("add", g.pointwise("mul", squares, self.alpha / self.size), self.k)

    def _divided(self, g: Graph, x: GraphTensor, base: GraphTensor) -> GraphTensor:
        return g.pointwise("mul", x, g.pointwise("pow", base, -self.beta))

    def _output(self, g: Graph, *window: GraphTensor) -> GraphTensor:
        return self._divided(g, window[len(window) // 2], self._base(g, *window))

    def _term(self, g: Graph, x: GraphTensor, dy: GraphTensor, base: GraphTensor) -> GraphTensor:
        return g.pointwise("mul", self._divided(g, dy, base), g.pointwise("div", x, base))

    def _total(self, g: Graph, x: GraphTensor, dy: GraphTensor, base: GraphTensor, *terms: GraphTensor) -> GraphTensor:
        slope = g.pointwise("mul", x, 2 * self.alpha * self.beta / self.size)
        sums = functools.reduce(functools.partial(g.pointwise, "add"), terms)
        return g.pointwise("sub", self._divided(g, dy, base), g.pointwise("mul", slope, sums))

    def _forward(self, recorder: Recorder, x: Region, y: Region) -> None:
        values = _Rows.of(recorder, x, *self._reach(x))
        result = _Rows(recorder, y, y.dtype)
        result.compute(self._output, *values.window)
        result.store(y)

    def _backward(self, recorder: Recorder, x: Region, dy: Region, dx: Region) -> None:
        before, after = self._reach(x)
        values, gradient = _Rows.of(recorder, x, before, after), _Rows.of(recorder, dy)
        # The windows that hold a channel are centred in the mirror image of its own.
        bases, terms = _Rows(recorder, x, FLOAT32), _Rows(recorder, x, FLOAT32, after, before)
        result = _Rows(recorder, dx, dx.dtype)
        bases.compute(self._base, *values.window)
        terms.compute(self._term, values.own, gradient.own, bases.own)
        result.compute(self._total, values.own, gradient.own, bases.own, *terms.window)
        result.store(dx)

    def _reach(self, x: Region) -> tuple[int, int]:
        """The channels that a window can have before its centre, and after it."""
        return min(self.size // 2, x.shape[0] - 1), min((self.size - 1) // 2, x.shape[0] - 1)


class _Rows:
    """A matrix with an aligned row for each channel of a block, between rows of zeros.

    Its last columns are spare, and hold anything: no result depends on another column than its own.
    """

    def __init__(self, recorder: Recorder, like: Region, dtype: DType, before: int = 0, after: int = 0) -> None:
        channels, columns = like.shape[0], like.size // like.shape[0]
        columns = round_up(columns, 1024 if columns > _MANY_COLUMNS else 8)  # whole tiles need fewer graphs
        spec = packed((before + channels + after, columns), dtype)
        whole = staging.stand_in(recorder, like, spec, "its windows are summed as rows of a padded matrix")
        staging.clear(recorder, whole.narrow(0, 0, before), whole.narrow(0, before + channels, after))
        self._recorder = recorder
        self.window = [whole.narrow(0, shift, channels) for shift in range(before + 1 + after)]
        self.own = self.window[before]
        self._as_block = self.own.view(like.shape, (columns, like.shape[2], 1))

    @classmethod
    def of(cls, recorder: Recorder, block: Region, before: int = 0, after: int = 0) -> _Rows:
        rows = cls(recorder, block, block.dtype, before, after)
        copying.copy(recorder, block, rows._as_block)
        return rows

    def compute(self, build: Callable[..., GraphTensor], *reads: Region) -> None:
        map_elements(self._recorder, Formula("local response normalization", build, None), reads, self.own)

    def store(self, block: Region) -> None:
        copying.copy(self._recorder, self._as_block, block)
