"""`Elementwise`: its options, its checks and its route."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple

from cudnn_py import _checks
from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import compute_type, require_float
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import NothingSaved, Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Split, Traits, broadcast_axes
from cudnn_py.ops.common import reductions
from cudnn_py.ops.common.layouts import broadcast_shape, like, memory_order
from cudnn_py.ops.common.pointwise import BINARY, UNARY
from cudnn_py.ops.common.pointwise_tiles import ROUTES, Engine, Formula, map_elements, sizes_of
from cudnn_py.ops.elementwise.gradients import GRADIENTS
from cudnn_py.ops.elementwise.powers import power
from cudnn_py.runtime.handle import Handle

Mode = Literal[
    "add", "sub", "mul", "div", "min", "max", "pow",
    "neg", "abs", "sqrt", "rsqrt", "reciprocal", "exp", "log", "erf", "floor", "ceil",
]  # fmt: skip

_FORMULAS = BINARY | UNARY | {"pow": Formula("pow", lambda graph, a, b: power(graph.pointwise, a, b), None)}


class Operands(NamedTuple, Generic[A]):
    """The inputs of `Elementwise`, or their gradients."""

    a: A | Any
    b: A | Any = None


@dataclass(frozen=True, kw_only=True)
class Elementwise(Operation):
    """Arithmetic on elements: `op(a, b)`, which broadcast as in NumPy and have one type, or `op(a)`.

    With two operands, `mode` is "add", "sub", "mul", "min", "max", "div" or "pow". With one it is "neg", "abs",
    "sqrt", "rsqrt", "reciprocal", "exp", "log", "erf", "floor" or "ceil". In float64, cuDNN has only the first five
    and the first three of those, and no gradient for "sqrt".

    >>> a, b = dnn.asarray([[1, 2], [3, 4]], "float32"), dnn.asarray([10, 100], "float32")
    >>> dnn.Elementwise(mode="mul")(a, b).numpy().tolist()
    [[10.0, 200.0], [30.0, 400.0]]
    """

    mode: Mode = "add"

    _Inputs: ClassVar[Any] = Operands
    _Saved: ClassVar[Any] = NothingSaved
    _Grads: ClassVar[Any] = Operands
    _positional: ClassVar[int] = 2
    _route_names: ClassVar[tuple[str, ...]] = tuple(ROUTES)

    def __call__(
        self,
        a: A,
        b: Array | None = None,
        *,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((a, b, out), stream, handle)

    def forward(
        self,
        a: A,
        b: Array | None = None,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, NothingSaved]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((a, b, out, saved), stream, handle)

    def backward(
        self,
        dy: Array,
        a: A,
        b: Array | None = None,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["a", "b"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> Operands[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((a, b, dy, y, saved, out, needs), stream, handle)

    def infer(self, a: SpecLike, b: SpecLike | None = None) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((a, b))

    def infer_forward(self, a: SpecLike, b: SpecLike | None = None) -> tuple[TensorSpec, NothingSaved]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((a, b))

    def infer_backward(
        self, a: SpecLike, b: SpecLike | None = None, *, needs: Needs[Literal["a", "b"]] | None = None
    ) -> Operands[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((a, b), needs)

    def _check_options(self) -> dict[str, object]:
        return {"mode": _checks.choice("mode", self.mode, GRADIENTS)}

    def _specs(self, inputs: Operands, for_backward: bool) -> Specs:
        a, b = inputs
        require_float("a", a.dtype)
        if (b is None) != (self.mode in UNARY):
            raise TypeError(f"b is {'missing' if b is None else 'given'}, but mode is {self.mode!r}")
        y = like(a) if b is None else _broadcast(a, b)
        return Specs(y, NothingSaved(), Operands(like(a), b and like(b)))

    def _sizes(self, inputs: Operands) -> Sizes:
        return sizes_of([spec for spec in inputs if spec is not None], self._specs(inputs, False).output)

    @property
    def _traits(self) -> Traits:
        return Traits(splits=self._splits)

    def _splits(self, inputs: Operands) -> list[Split]:
        shape = self._specs(inputs, False).output.shape
        return [Split(broadcast_axes(inputs, "ab", axis - len(shape), size), axis) for axis, size in enumerate(shape)]

    def _routes(self, inputs: Operands) -> Sequence[Route]:
        name = self.route or next(iter(ROUTES))
        return [_Mapped(name, self.mode, ROUTES[name])]


def _broadcast(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    """In the layout of the first operand that has the whole shape, else row-major."""
    if b.dtype != a.dtype:
        raise BadParamError(f"b is {b.dtype}, but a is {a.dtype}")
    shape = broadcast_shape(a.shape, b.shape)
    if shape is None:
        raise BadParamError(f"b has shape {b.shape}, which does not broadcast with a {a.shape}")
    whole = (spec for spec in (a, b) if spec.ndim == len(shape) and spec.shape == shape)
    return packed(shape, a.dtype, next(map(memory_order, whole), None))


@dataclass(frozen=True)
class _Mapped(Route):
    name: str
    mode: str
    engine: Engine | None

    def forward(self, recorder: Recorder, inputs: Operands, output: Region, saved: Any) -> None:
        reads = [operand.with_rank(len(output.shape)) for operand in inputs if operand is not None]
        map_elements(recorder, _FORMULAS[self.mode], reads, output, self.engine)

    def backward(self, recorder: Recorder, inputs: Operands, dy: Region, y: Any, saved: Any, grads: Operands) -> None:
        rank = len(dy.shape)
        operands = {name: region.with_rank(rank) for name, region in inputs._asdict().items() if region is not None}
        for gradient, target in zip(GRADIENTS[self.mode], grads, strict=False):
            if target is None:
                continue
            if gradient is None or not dy.size:
                staging.clear(recorder, target)
                continue
            reads, target = [dy, *(operands[name] for name in gradient.reads)], target.with_rank(rank)
            if gradient.formula is None:
                reductions.reduce(recorder, "sum", dy, target)
            elif target.shape == dy.shape:
                map_elements(recorder, gradient.formula, reads, target, self.engine)
            else:
                with recorder.scope():
                    terms = recorder.scratch(like(dy.spec, compute_type(dy.dtype)))
                    map_elements(recorder, gradient.formula, reads, terms, self.engine)
                    reductions.reduce(recorder, "sum", terms, target)
