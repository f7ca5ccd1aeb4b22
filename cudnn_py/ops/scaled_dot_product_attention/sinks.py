"""Attention sinks: one more score for each head, which counts in the softmax's sum and has no value.

So attention with sinks is attention without them, merged with one more block of keys. The routes' backward already
takes a merged `y` and `lse`, and lacks only the gradient of the sinks.
"""

from __future__ import annotations

from collections.abc import Sequence

from cudnn_py import loader
from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, compute_type
from cudnn_py.arrays.spec import packed
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.common import pointwise, reductions
from cudnn_py.ops.common.arithmetic import Arithmetic
from cudnn_py.ops.common.expressions import Calculator
from cudnn_py.ops.common.pointwise_tiles import Formula, map_elements
from cudnn_py.ops.scaled_dot_product_attention import common, limits
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8,
    AttentionGrads,
    AttentionInputs,
    AttentionSaved,
    Extents,
    Settings,
)
from cudnn_py.ops.scaled_dot_product_attention.fused import Fused

_LOWEST = -1e30  # in place of -inf, where both a sink and the lse of a query that sees no key may have it
_NEGLIGIBLE = -1e4


def routes(plain: Sequence[Route], settings: Settings) -> list[Route]:
    """Give the routes with sinks, from those without."""
    found: list[Route] = []
    for route in plain:
        if type(route) is Fused and not settings.dropout:
            found.append(InKernel(route, settings))
        found.append(Rescaled(route))
    return found


def _refuse_fp8(inputs: AttentionInputs) -> None:
    """Its kernels fail to compile with sinks, and its output is too coarse to be rounded twice."""
    if inputs.q.dtype.name in FP8:
        raise NotSupportedError(f"q is {inputs.q.dtype}, but FP8 attention takes no sinks")


class Rescaled(common.Wrapper):
    """Runs a route without the sinks, and then scales each query's output by the share that its keys keep."""

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self.backward_fallback = route.backward_fallback and Rescaled(route.backward_fallback)

    def forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        _refuse_fp8(inputs)
        lse = recorder.scratch(packed(output.shape[:-1], compute_type(output.dtype)), "lse")
        route = self._route.for_the_output_alone() if isinstance(self._route, Fused) and not saved else self._route
        with recorder.scope():
            route.forward(recorder, inputs._replace(sinks=None), output, AttentionSaved(lse))
        if not lse.size:
            return
        calculator, lse = Calculator(recorder, lse.dtype, output.spec), common.as_column(lse)
        sinks = inputs.sinks.along_axis_1(len(lse.shape))
        # A broadcast would fix the number of steps in the kernel.
        share, merged = (own._replace(broadcasts="steps" not in recorder.dynamic) for own in (_SHARE_OF_KEYS, _MERGED))
        pointwise.combine(recorder, "mul", output, calculator.map(share, lse, sinks), output)
        if saved:
            map_elements(recorder, merged, (lse, sinks), common.as_column(saved.lse))

    def backward(
        self,
        recorder: Recorder,
        inputs: AttentionInputs,
        dy: Region,
        y: Region | None,
        saved: AttentionSaved,
        grads: AttentionGrads,
    ) -> None:
        y, others, dots = common.required_y(inputs, y), AttentionGrads(*grads[:4]), None
        if any(others):
            route, plain = self._route, inputs._replace(sinks=None)
            if grads.sinks and isinstance(route, Fused) and route.gives_dots(recorder, inputs):
                dots = recorder.scratch(packed((*saved.lse.shape, 1), FLOAT32))
            with recorder.scope():
                route.backward(recorder, plain, dy, y, saved, others, *filter(None, [dots]))
        if grads.sinks and common.has_no_scores(inputs):
            staging.clear(recorder, grads.sinks)
        elif grads.sinks:
            if dots is None:
                calculator = Calculator(recorder, saved.lse.dtype, y.spec)
                dots = calculator.reduce("sum", calculator.combine("mul", dy, y), (*saved.lse.shape, 1))
            _gradient(recorder, inputs, dots, common.as_column(saved.lse), grads.sinks)


class InKernel(Rescaled):
    """The fused route with the sinks in its forward graph, which spares a pass over the output.

    Backward's graph could give their gradient too, but that makes it a quarter slower.
    """

    def __init__(self, route: Route, settings: Settings) -> None:
        super().__init__(route)
        self._settings = settings

    def forward(
        self, recorder: Recorder, inputs: AttentionInputs, output: Region, saved: AttentionSaved | None
    ) -> None:
        _refuse_fp8(inputs)
        if recorder.compute_capability != (9, 0) or loader.load().version < (9, 13):
            raise NotSupportedError("the kernels are only given sinks on compute capability 9.0, from cuDNN 9.13")
        if Extents.of(inputs).steps == 1 or inputs.page_table is not None:
            raise NotSupportedError("the kernels for one query and for pages are not given sinks")
        self._route.forward(recorder, inputs, output, saved)
        is_partly_skipped = limits.may_skip(self._settings, inputs) or _has_unused_queries(inputs)
        if saved and is_partly_skipped:  # the lse is still -inf there
            lse = common.as_column(saved.lse)
            pointwise.combine(recorder, "max", lse, inputs.sinks.along_axis_1(len(lse.shape)), lse)


def _has_unused_queries(inputs: AttentionInputs) -> bool:
    return inputs.q_lengths is not None or inputs.q_offsets is not None


def _gradient(recorder: Recorder, inputs: AttentionInputs, dots: Region, lse: Region, out: Region) -> None:
    """Minus the sum, over each head's queries, of the sink's share times `dots`, which is `dy` · `y`."""
    math = Arithmetic(recorder, lse.dtype)
    margins = Calculator(recorder, lse.dtype, lse.spec).map(_MARGIN, lse, inputs.sinks.along_axis_1(len(lse.shape)))
    dots = staging.readable(recorder, dots, margins.spec)
    own, flat = (x.flat().view((1, 1, 1, lse.size)) for x in (dots, margins))
    if _has_unused_queries(inputs):  # their lse is the sink itself, and their dy may hold anything
        own = math.select(own, flat)
    logs = math.combine("min", math.scale(flat, -1), 0)
    shares = Calculator(recorder, FLOAT32, logs.spec).apply("exp", logs) if lse.dtype == FLOAT32 else math.exp(logs)
    terms = math.combine("mul", own, shares, (-1, 1)).view(dots.shape, dots.strides)
    reductions.reduce(recorder, "sum", terms, out.along_axis_1(len(lse.shape)))


def _margin_nodes(graph: Graph, lse: GraphTensor, sinks: GraphTensor) -> GraphTensor:
    """The node for a maximum drops NaN, which the second term brings back."""
    return graph.pointwise("max", lse, _LOWEST) + graph.pointwise("sigmoid_fwd", lse) * 0.0 - sinks


def _margin(math: Arithmetic, lse: Region, sinks: Region) -> Region:
    return math.combine("add", lse, math.combine("max", sinks, _LOWEST), (1, -1))


def _merged_nodes(graph: Graph, lse: GraphTensor, sinks: GraphTensor) -> GraphTensor:
    smaller = graph.pointwise("exp", -abs(_margin_nodes(graph, lse, sinks)))
    return graph.pointwise("max", lse, sinks) + graph.pointwise("log", smaller + 1.0)


def _merged(math: Arithmetic, lse: Region, sinks: Region) -> Region:
    """Only a softmax takes a logarithm, so each row of one gets both terms, less the larger."""
    gaps = math.combine("max", math.magnitude(_margin(math, lse, sinks)), _NEGLIGIBLE, (-1, 1))
    pairs = math.zeros((1, 1, gaps.size, 2))
    math.store(gaps.view((1, 1, gaps.size, 1)), pairs.narrow(3, 0, 1))
    return math.combine("add", math.combine("max", lse, sinks), math.log_softmax(pairs)[1].view(lse.shape))


def _share_nodes(graph: Graph, lse: GraphTensor, sinks: GraphTensor) -> GraphTensor:
    return 1.0 / (graph.pointwise("exp", -_margin_nodes(graph, lse, sinks)) + 1.0)


def _share(math: Arithmetic, lse: Region, sinks: Region) -> Region:
    return math.apply("sigmoid", _margin(math, lse, sinks))


_MARGIN = Formula("the lse less the sink", None, _margin, broadcasts=True)
_MERGED = Formula("the lse with the sink", _merged_nodes, _merged)
_SHARE_OF_KEYS = Formula("the keys' share", _share_nodes, _share)
