"""The product, its bias and its activation, forward and backward, on any kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.base.contract import Route, required
from cudnn_py.ops.common import activations, pointwise, reductions
from cudnn_py.ops.linear import fp8
from cudnn_py.ops.linear.arguments import ProductSaved
from cudnn_py.ops.linear.backends import ProductBackend, Scales
from cudnn_py.ops.linear.contraction import contract, sum_rows
from cudnn_py.ops.linear.tiling import LEFT_GRADIENT, RIGHT_GRADIENT

_WORTH_A_PRODUCT = 2**16


class Axes(NamedTuple):
    """Views that give the operands and the result one number of axes, with a matrix in the last two."""

    a_rank: int
    b_rank: int
    transposes_b: bool

    def a(self, region: Region) -> Region:
        return region.with_rank(self._rank)

    def b(self, region: Region) -> Region:
        if self.b_rank == 1:
            return region.unsqueeze(1).with_rank(self._rank)
        return (_transposed(region) if self.transposes_b else region).with_rank(self._rank)

    def scales(self, a: Region | None, b: Region | None, out: Region | None) -> Scales:
        """Give each operand's scale the operand's axes."""

        def fitted(scale: Region, rank: int) -> Region:
            return (scale.view(()) if scale.size == 1 else scale).with_rank(rank)

        return Scales(a and self.a(fitted(a, self.a_rank)), b and self.b(fitted(b, self.b_rank)), out)

    def result(self, region: Region) -> Region:
        """For the output, or what broadcasts to it. It gets back the axis that each vector took away."""
        region = region.with_rank(self._rank - (self.a_rank == 1) - (self.b_rank == 1))
        if self.b_rank == 1:
            region = region.unsqueeze(len(region.shape))
        return region.unsqueeze(len(region.shape) - 1) if self.a_rank == 1 else region

    @property
    def _rank(self) -> int:
        return max(self.a_rank, self.b_rank, 2)


def _transposed(region: Region) -> Region:
    rank = len(region.shape)
    return region.permute((*range(rank - 2), rank - 1, rank - 2))


@dataclass
class ProductRoute(Route):
    """The gradients are (a, b, bias), under either operation's names. The inputs are those, and then FP8's scales."""

    name: str
    backend: ProductBackend
    axes: Axes
    activation: str | None
    fuses: bool = False
    is_last_resort: bool = False
    is_slow: bool = False
    backward_fallback: Route | None = None
    gradient_backend: ProductBackend | None = None
    """For backward, if that is not `backend`."""

    def forward(self, recorder: Recorder, inputs: Any, output: Region, saved: ProductSaved | None) -> None:
        if not output.size:
            return
        (a, b, bias), axes, activation = inputs[:3], self.axes, self.activation
        scales = axes.scales(*inputs[3:])
        a, b, bias = axes.a(a), axes.b(b), bias and axes.result(bias)
        y = total = axes.result(output)
        if saved is not None and activations.keeps_pre_activation(activation):
            total = axes.result(saved.pre_activation)
        if self.fuses:
            row = bias and bias.view((1, 1, bias.size), (1, 1, bias.strides[-1]))
            fused, activation = (activation, None) if total is y else (None, activation)
            contract(recorder, self.backend, a, b, total, row, fused, scales=scales)
        else:
            if fp8.is_fp8(y.dtype):  # it is rounded once, after the last step
                y = total = recorder.scratch(packed(y.shape, FLOAT32))
            self._in_steps(recorder, a, b, bias, scales, total)
        if activation is not None:
            activations.activate(recorder, activation, total, y)
        if y.dtype != output.dtype:
            fp8.quantize(recorder, y, scales.out, axes.result(output))

    def _in_steps(
        self, recorder: Recorder, a: Region, b: Region, bias: Region | None, scales: Scales, total: Region
    ) -> None:
        """Only single descales go into the product's kernel, since cuBLASLt's engine takes no others."""
        single = Scales(*(scale if scale and scale.size == 1 else None for scale in scales[:2]))
        if not (others := [scale for scale in scales[:2] if scale and scale.size > 1 and a.size]):
            contract(recorder, self.backend, a, b, total, scales=single)
            if bias is not None:
                pointwise.combine(recorder, "add", total, bias, total)
            return
        with recorder.scope():
            dtype = fp8.unscaled_type(total.dtype)
            product = total if dtype == total.dtype else recorder.scratch(packed(total.shape, dtype))
            contract(recorder, self.backend, a, b, product, scales=single)
            fp8.descale_product(recorder, product, others, bias, total)

    def backward(
        self, recorder: Recorder, inputs: Any, dy: Region, y: Region | None, saved: ProductSaved, grads: Any
    ) -> None:
        (a, b), (da, db, dbias), axes = inputs[:2], grads, self.axes
        backend, scales, dtotal = self.gradient_backend or self.backend, axes.scales(*inputs[3:]), axes.result(dy)
        if self.activation is not None:
            if activations.keeps_pre_activation(self.activation):
                total = saved.pre_activation
            else:
                total = required(y, "the gradient of the activation needs forward's output")
            given, dtotal = dtotal, recorder.scratch(packed(dtotal.shape, dy.dtype), "dy")
            activations.activate_backward(recorder, self.activation, axes.result(total), given, dtotal)
        if da is not None:
            with recorder.scope():
                right = fp8.descaled(recorder, axes.b(b), scales.b, dy.dtype)
                contract(recorder, backend, dtotal, _transposed(right), axes.a(da), names=LEFT_GRADIENT)
        if db is not None:
            with recorder.scope():
                left = fp8.descaled(recorder, axes.a(a), scales.a, dy.dtype)
                contract(recorder, backend, _transposed(left), dtotal, axes.b(db), names=RIGHT_GRADIENT)
        if dbias is None:
            return
        is_row = self.fuses and dbias.size == dtotal.shape[-1] and dbias.dtype == dy.dtype
        if is_row and dtotal.dtype.itemsize == 2 and (recorder.dynamic or dtotal.size >= _WORTH_A_PRODUCT):
            sum_rows(recorder, backend, dtotal, axes.result(dbias))
        else:
            reductions.reduce(recorder, "sum", dtotal, axes.result(dbias))
