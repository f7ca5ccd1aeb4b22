"""Which of batch norm's routes apply, and their order, which follows timings on an H100 and an H200."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cudnn_py import loader
from cudnn_py.arrays.dtypes import FLOAT64
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.descriptors.batch_norm import MAX_BATCH
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.batch_norm import summed, tuning
from cudnn_py.ops.batch_norm.arguments import BatchNormInputs, Settings
from cudnn_py.ops.batch_norm.inference import Inference, PointwiseInference
from cudnn_py.ops.batch_norm.jit_only import AllGraphInference, AllGraphTraining
from cudnn_py.ops.batch_norm.layout import Layout
from cudnn_py.ops.batch_norm.training import NodeTraining, Training
from cudnn_py.runtime.faults import has_fault

NAMES: tuple[str, ...] = ("fused", "graph", "per_activation", "persistent", "spatial", "summed", "transposed")

# The per-activation kernels give each channel one thread, which suits few rows or many channels.
_FEW_ROWS, _MANY_CHANNELS = 1024, 32
# A graph takes half a second to compile for each shape, and seldom gains much on fewer elements than this.
_LARGE = 2**23
FEWEST_FOR_A_GRAPH = _LARGE // 4
"""On fewer elements, every precompiled route goes before those that compile."""
# Its pointwise engine wastes much of each tile on shorter rows.
_LONG_ROW, _VERY_LONG_ROW = 512, 2048
_SHORT_PLANE, _LONG_PLANE, _SAMPLES_IN_A_ROW = 256, 400, 4
_NODE_BYTES = 2**26  # on more data in a half type, the persistent kernel is ahead of the norm node
# The spatial backward kernel gives each channel one block of threads, and slows down once that cannot hold it.
_LARGE_CHANNEL, _FEW_BLOCKS = 2**16, 256
_PERSISTENT_EPS = 1e-7  # its sums are in fixed point, and a smaller eps would not cover their rounding


def _with(routes: Sequence[Route], other: Route, is_best: bool) -> list[Route]:
    return [other, *routes] if is_best else [*routes, other]


def for_inference(x: TensorSpec, settings: Settings) -> Sequence[Route]:
    layout, double = Layout.of(x, settings.mode), x.dtype == FLOAT64
    if layout.inner != 1:
        routes = [Inference("spatial", settings, layout, "spatial", "spatial")]
    else:
        gradients: Any = "per_activation" if double and layout.outer <= _FEW_ROWS else "spatial_persistent"
        routes = [Inference(mode, settings, layout, mode, gradients) for mode in ("per_activation", "spatial")]
        if layout.outer > MAX_BATCH and layout.channels < _MANY_CHANNELS:
            routes.reverse()  # or else a nearly idle launch would follow for every 65,535 rows
    if double:
        return routes
    arguments = "graph", settings, layout, routes[0].mode, routes[0].gradient_mode
    if loader.load().jit_only:
        return [AllGraphInference(*arguments), *routes]
    return _with(routes, PointwiseInference(*arguments), _is_worth_a_graph(layout))


def _is_worth_a_graph(layout: Layout) -> bool:
    """For inference. The shorter the planes are, the slower the spatial kernel is."""
    size, inner = layout.data.size, layout.inner
    if inner == 1:
        is_wide = layout.channels >= tuning.FEW_CHANNELS or layout.outer % _SAMPLES_IN_A_ROW == 0
        return bool(is_wide and size >= FEWEST_FOR_A_GRAPH)
    return bool(
        size >= (FEWEST_FOR_A_GRAPH if inner < _SHORT_PLANE else _LARGE // 2 if inner < _LONG_PLANE else _LARGE)
    )


def for_training(inputs: BatchNormInputs, settings: Settings) -> Sequence[Route]:
    x, layout = inputs.x, Layout.of(inputs.x, settings.mode)
    if layout.inner != 1:
        return _channels_first(layout, settings)
    persistent = Training("persistent", settings, layout, "spatial_persistent")
    transposed = Training("transposed", settings, Layout.of(x, settings.mode, transposed=True), "spatial")
    by_row = [Training("per_activation", settings, layout, "per_activation")] if layout.outer <= MAX_BATCH else []
    if x.dtype == FLOAT64:  # cuDNN has no persistent float64 kernel, and quietly runs the slow spatial one instead
        return [*by_row, transposed, persistent] if layout.outer <= _FEW_ROWS else [transposed, *by_row, persistent]
    routes: list[Route] = [persistent, transposed, *by_row]
    if layout.channels % 8 == 0:
        is_best = x.size >= _LARGE and (x.dtype.itemsize == 4 or x.nbytes <= _NODE_BYTES)
        node = AllGraphTraining if loader.load().jit_only else NodeTraining
        routes = _with(routes, node("graph", settings, layout, "spatial_persistent"), is_best)
    if settings.relu and (inputs.residual is None or layout.channels % 4 == 0):
        routes.insert(0, Training("fused", settings, layout, "spatial_persistent", True, inputs.residual is not None))
    return routes


def _channels_first(layout: Layout, settings: Settings) -> Sequence[Route]:
    """The persistent kernels overflow outside float16's range, and backward's also loses small gradients."""
    routes: list[Route] = [Training("spatial", settings, layout, "spatial")]
    mode: Any = "spatial"
    dtype = layout.data.dtype
    is_in_range = dtype.name == "float16" or (dtype != FLOAT64 and not has_fault("batch-norm-persistent-forward"))
    if is_in_range and settings.eps >= _PERSISTENT_EPS:
        mode = "spatial_persistent"
        routes.insert(0, Training("persistent", settings, layout, mode))
    if settings.deterministic or not summed.takes(layout):
        return routes
    is_long = layout.inner >= (_LONG_ROW if layout.channels <= _FEW_BLOCKS else _VERY_LONG_ROW)
    is_best = is_long and layout.outer * layout.inner >= _LARGE_CHANNEL and layout.data.size >= _LARGE // 2
    route = summed.Summed("summed", settings, layout, mode)
    route.backward_fallback = routes[0]
    return _with(routes, route, is_best)
