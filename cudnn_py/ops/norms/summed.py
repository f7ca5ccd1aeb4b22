"""The routes of a norm of a sum, each around a route of the plain norm."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.common import pointwise
from cudnn_py.ops.norms.arguments import AddNormGrads, AddNormInputs, AddNormOutput, NormGrads, NormInputs
from cudnn_py.ops.norms.fused import Fused
from cudnn_py.ops.norms.route import NormRoute
from cudnn_py.runtime.faults import has_fault

_ROW_BYTES = 128  # the only engine that adds needs a multiple of these, and parameters no wider than the data


class Summed(Route):
    """Adds in a step of its own, and then normalizes."""

    def __init__(self, route: Route, name: str | None = None) -> None:
        assert isinstance(route, NormRoute)
        self._route, self.name, self.is_slow = route, name or route.name, route.is_slow
        self.backward_fallback = route.backward_fallback and Summed(route.backward_fallback)

    def forward(self, recorder: Recorder, inputs: AddNormInputs, output: AddNormOutput, saved: Any) -> None:
        pointwise.combine(recorder, "add", inputs.x, inputs.residual, output.total)
        self._route.forward(recorder, NormInputs(output.total, inputs.scale, inputs.bias), output.y, saved)

    def backward(
        self, recorder: Recorder, inputs: AddNormInputs, dy: Any, y: Any, saved: Any, grads: AddNormGrads
    ) -> None:
        """The gradient of the total is added in the norm's kernel where cuDNN can, and else in a further step."""
        if (total := y.total) is None:
            total = recorder.scratch(self._route.geometry.data, "total")
            pointwise.combine(recorder, "add", inputs.x, inputs.residual, total)
        dx = grads.x or grads.residual
        route, dtotal = self._route, dx and dy.total
        with recorder.scope():
            if dtotal and dtotal.size and isinstance(route, Fused) and not has_fault("norm-backward-add"):
                added = staging.readable(recorder, dtotal, route.geometry.data).flat()
                route, dtotal = replace(route, node=replace(route.node, dtotal=added)), None
            given, targets = NormInputs(total, inputs.scale, inputs.bias), NormGrads(dx, grads.scale, grads.bias)
            route.backward(recorder, given, dy.y, None, saved, targets)
        if dtotal:
            pointwise.combine(recorder, "add", dx, dtotal, dx)
        if grads.x and grads.residual:
            copying.copy(recorder, grads.x, grads.residual)


class FusedSum(Summed):
    """Adds within the norm's forward kernel."""

    def forward(self, recorder: Recorder, inputs: AddNormInputs, output: AddNormOutput, saved: Any) -> None:
        route, data = self._route, self._route.geometry.data
        assert isinstance(route, Fused)
        with ExitStack() as stack:
            if data.size:
                residual = staging.readable(recorder, inputs.residual, data).flat()
                total = stack.enter_context(staging.writable(recorder, output.total, data)).flat()
                route = replace(route, node=replace(route.node, residual=residual, total=total))
            route.forward(recorder, NormInputs(inputs.x, inputs.scale, inputs.bias), output.y, saved)


def around(route: Route, inputs: AddNormInputs) -> list[Route]:
    """Give the routes of the sum that use this one of the plain norm."""
    if not isinstance(route, Fused):
        return [Summed(route)]
    # Asking the engine would fix the number of rows, and so make each dynamic call record anew.
    dtype, types = inputs.x.dtype, {spec.dtype for spec in (inputs.scale, inputs.bias) if spec} or {FLOAT32}
    is_fusable = types == {dtype} and route.geometry.length * dtype.itemsize % _ROW_BYTES == 0
    return [FusedSum(route)] * is_fusable + [Summed(route, "separate")]
