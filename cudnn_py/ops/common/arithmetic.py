"""Arithmetic on regions of the workspace, by fixed-function calls, which unlike pointwise graphs take float64.

Attention uses it in float64 unless TF32 is allowed, because cuDNN's float32 matmul engines all round to that.
On a JIT-only cuDNN, graphs stand in for the plainest of those calls, in float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64, DType
from cudnn_py.arrays.spec import TensorSpec, packed, same_layout
from cudnn_py.descriptors.activation import ActivationDescriptor, ActivationMode
from cudnn_py.descriptors.dropout import BlankDropout, DropoutDescriptor
from cudnn_py.descriptors.launch import Constant
from cudnn_py.descriptors.op_tensor import OpTensorDescriptor, OpTensorMode
from cudnn_py.descriptors.reduce_tensor import ReduceTensorDescriptor, ReduceTensorMode
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.graph import stand_ins
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.softmax.calls import record_softmax

_MAX_MATRICES = 65535
_LONGEST_UPLOADED_RANGE = 2**17
_IN_PAIRS: dict[str, OpTensorMode] = {"add": "add", "norm1": "add", "min": "min", "max": "max", "amax": "max"}


def _tensor(region: Region, shape: Sequence[int] | None = None) -> tuple[TensorDescriptor, Region]:
    return TensorDescriptor(shape or region.shape, region.dtype), region.flat()


def _flat(region: Region) -> tuple[TensorDescriptor, Region]:
    return _tensor(region, (1, 1, 1, region.size))


def _matrices(region: Region) -> Region:
    batch, heads, *matrix = region.shape
    if same_layout(region.spec, packed(region.shape, region.dtype)):
        return region.view((batch * heads, *matrix))
    return region.view((batch * heads, *matrix), (region.strides[1 if heads > 1 else 0], matrix[1], 1))


class Arithmetic:
    """Each method takes aligned, row-major regions with four axes, and returns a new one unless given `out`."""

    def __init__(self, recorder: Recorder, dtype: DType = FLOAT64) -> None:
        self.recorder, self.dtype = recorder, dtype

    def new(self, shape: Sequence[int]) -> Region:
        return self.recorder.scratch(packed(shape, self.dtype))

    def zeros(self, shape: Sequence[int]) -> Region:
        return staging.filled(self.recorder, packed(shape, self.dtype), 0)

    def constant(self, values: ArrayLike, shape: Sequence[int] = (1, 1, 1, 1)) -> Region:
        if isinstance(values, range) and len(values) > _LONGEST_UPLOADED_RANGE:
            return self._counted(values).view(shape)
        return self.recorder.constant("a constant", Constant(np.array(values, self.dtype).ravel())).view(shape)

    def _counted(self, values: range) -> Region:
        """The range is doubled on the device, so that the host holds only its start."""
        out, done = self.new((1, 1, 1, len(values))), _LONGEST_UPLOADED_RANGE
        with self.recorder.scope():
            self.store(self.constant(values[:done], (1, 1, 1, done)), out.narrow(3, 0, done))
        while more := min(done, len(values) - done):
            self.combine("add", out.narrow(3, 0, more), done * values.step, out=out.narrow(3, done, more))
            done += more
        return out

    def load(self, region: Region) -> Region:
        """A float region of any type and strides, in the form that the other methods take."""
        return staging.readable(self.recorder, region, packed(region.shape, self.dtype))

    def store(self, x: Region, region: Region | None, add: bool = False) -> None:
        if region is not None:
            copying.copy(self.recorder, x, region, add=add)

    def combine(
        self,
        mode: OpTensorMode,
        a: Region,
        b: Region | float,
        factors: tuple[float, float] = (1, 1),
        out: Region | None = None,
    ) -> Region:
        """`mode(factors[0] * a, factors[1] * b)`, where `b` broadcasts to `a`. `out` may be `a`."""
        out = out or self.new(a.shape)
        with self.recorder.scope():
            if not isinstance(b, Region):
                b = staging.filled(self.recorder, packed((1, 1, 1, 1), a.dtype), b)
            if self.recorder.has_fixed_function:
                operator, (alpha, beta) = OpTensorDescriptor(mode, a.dtype), factors
                operator.forward(self.recorder, _tensor(a), _tensor(b), _tensor(out), alpha=alpha, beta=beta)
            else:
                stand_ins.combine(self.recorder, mode, a, self._packed(b.broadcast(a.shape)), out, factors)
        return out

    def _packed(self, x: Region) -> Region:
        """As `load`, but for this class's own use, which `allow_copy` does not limit."""
        if same_layout(x.spec, spec := packed(x.shape, x.dtype)):
            return x
        self.store(x, out := self.recorder.scratch(spec))
        return out

    def sqrt(self, x: Region) -> Region:
        out = self.new(x.shape)
        OpTensorDescriptor("sqrt", self.dtype).forward(self.recorder, _flat(x), None, _flat(out))
        return out

    def magnitude(self, x: Region) -> Region:
        return self.combine("max", x, x, (1, -1))

    def scale(self, x: Region, by: float) -> Region:
        """In place."""
        return self.combine("mul", x, by, out=x)

    def expand(self, x: Region, shape: Sequence[int]) -> Region:
        out = self.zeros(shape)
        return self.combine("add", out, x, out=out)

    def select(self, x: Region, where: Region) -> Region:
        """`x` where `where` is above 0, and 0 elsewhere even if `x` is NaN. That is a ReLU's backward."""
        out = self.new(x.shape)
        with self.recorder.scope():
            where = where if where.shape == x.shape else self.expand(where, x.shape)
            if self.recorder.has_fixed_function:
                ActivationDescriptor("relu").backward(self.recorder, *map(_flat, (where, where, x, out)))
            else:
                stand_ins.select(self.recorder, x, where, out)
        return out

    def apply(
        self, mode: ActivationMode, x: Region, coefficient: float | None = None, out: Region | None = None
    ) -> Region:
        """In place unless given `out`."""
        ActivationDescriptor(mode, coefficient=coefficient).forward(self.recorder, _flat(x), _flat(out or x))
        return out or x

    def slope(self, mode: ActivationMode, x: Region, dy: Region) -> Region:
        """`dy` times the activation's derivative at `x`."""
        out = self.new(x.shape)
        with self.recorder.scope():
            y = x if mode == "relu" else self.apply(mode, x, out=self.new(x.shape))
            ActivationDescriptor(mode).backward(self.recorder, *map(_flat, (x, y, dy, out)))
        return out

    def exp(self, x: Region) -> Region:
        """In place, for `x` up to 0, where an ELU is `exp(x) - 1`."""
        return self.combine("add", self.apply("elu", x), 1, out=x)

    def reduce(self, mode: ReduceTensorMode, x: Region, shape: Sequence[int]) -> Region:
        if x.shape == tuple(shape):
            return x
        if not self.recorder.has_fixed_function and mode in _IN_PAIRS:
            return self._reduce_in_pairs(mode, x, shape)
        out, reduction = self.new(shape), ReduceTensorDescriptor(mode, self.dtype)
        source, target = _tensor(x), _tensor(out)
        with self.recorder.scope():
            workspace = self.recorder.scratch(reduction.workspace_size(self.recorder, source[0], target[0]))
            reduction.forward(self.recorder, source, target, workspace=workspace)
        return out

    def _reduce_in_pairs(self, mode: ReduceTensorMode, x: Region, shape: Sequence[int]) -> Region:
        """Fold the second half of each axis onto the first, until one position is left."""
        out = self.new(shape)
        with self.recorder.scope():
            if mode in ("amax", "norm1"):
                rest = self.magnitude(x)
            else:
                self.store(x, rest := self.new(x.shape))
            for axis, size in enumerate(shape):
                while (count := rest.shape[axis]) > size:
                    first, second = (rest.narrow(axis, start, count // 2) for start in (0, count - count // 2))
                    with self.recorder.scope():
                        self.store(self.combine(_IN_PAIRS[mode], self._packed(first), second), first)
                    rest = rest.narrow(axis, 0, count - count // 2)
            self.store(rest, out)
        return out

    def log_softmax(self, x: Region) -> tuple[Region, Region]:
        """Over the last axis, with the log-sum-exp. With no logarithm to call, that is read off the largest value."""
        rows, logs = (*x.shape[:3], 1), self.new(x.shape)
        lse = self.new(rows)
        with self.recorder.scope():
            top = self.reduce("max", x, rows)
            centred = self.combine("add", x, top, (1, -1))  # beside a huge score, the sum's logarithm would be lost
            record_softmax(self.recorder, [centred], logs, log=True)
            self.combine("add", top, self.reduce("max", logs, rows), (1, -1), lse)
        return logs, lse

    def rounded(self, x: Region, dtype: object) -> Region:
        return self.load(staging.readable(self.recorder, x, packed(x.shape, dtype)))

    def dropout_factors(self, dropout: BlankDropout, shape: Sequence[int]) -> Region:
        """The next random numbers of the generator, as 0 or 1 / (1 - rate)."""
        out = self.zeros(shape)
        factors = _flat(self.combine("add", out, 1, out=out))
        with self.recorder.scope():
            mask = self.recorder.scratch(DropoutDescriptor.reserve_size(factors[0]))
            self.recorder.call("cudnnDropoutForward", dropout, *factors, *factors, mask, mask.size)
        return out

    def matmul(self, a: Region, b: Region, flip: str = "") -> Region:
        """Over the last two axes. `flip` names the operands to transpose: "a", "b" or both.

        An operand may be some of the rows of a larger region.
        """
        count = math.prod(a.shape[:2])
        x, y = (
            self._thick(_matrices(region)).permute((0, 2, 1) if name in flip else (0, 1, 2))
            for name, region in (("a", a), ("b", b))
        )
        out = self.new((count, x.shape[1], y.shape[2]))
        for ((start, length),) in copying.tiles(self.recorder, (count, _MAX_MATRICES)):
            parts = {name: region.narrow(0, start, length) for name, region in (("a", x), ("b", y), ("out", out))}
            record_graph(
                self.recorder, _matmul_graph(parts["a"].spec, parts["b"].spec), parts, allow_tf32=self.dtype != FLOAT64
            )
        shape = (*a.shape[:2], a.shape[3 if "a" in flip else 2], b.shape[2 if "b" in flip else 3])
        return self.load(out.view(shape, (shape[1] * out.strides[0], *out.strides)))

    def _thick(self, matrices: Region) -> Region:
        """With a row or column of zeros added where there is just one, whose strides cuBLASLt's engine may refuse."""
        count, rows, columns = matrices.shape
        if min(rows, columns) > 1:
            return matrices
        padded = self.zeros((count, max(rows, 2), max(columns, 2)))
        self.store(matrices, padded.view(matrices.shape, padded.strides))
        return padded


def _matmul_graph(a: TensorSpec, b: TensorSpec) -> Graph:
    graph = Graph(compute_dtype=a.dtype)
    graph.output("out", graph.matmul(graph.input("a", a), graph.input("b", b)), dtype=a.dtype)
    return graph
