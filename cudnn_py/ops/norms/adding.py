"""`AddLayerNorm` and `AddRMSNorm`, which share their options, checks and routes with the plain norms."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cudnn_py.arrays.spec import TensorSpec, require_like
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Sizes, Specs
from cudnn_py.ops.base.traits import Traits
from cudnn_py.ops.norms import summed
from cudnn_py.ops.norms.arguments import AddNormGrads, AddNormInputs, AddNormOutput, NormInputs, NormSaved, RMSNormSaved
from cudnn_py.ops.norms.operation import TrailingNorm
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class _AddNorm(TrailingNorm):
    _Inputs: ClassVar[Any] = AddNormInputs
    _Grads: ClassVar[Any] = AddNormGrads
    _positional: ClassVar[int] = 4
    _route_names: ClassVar[tuple[str, ...]] = ("fused", "separate", "batch_norm")

    def __call__(
        self,
        x: A,
        residual: Array,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> AddNormOutput[A]:
        """Compute the output, into `out` if it is given."""
        return self._call((x, residual, scale, bias, out), stream, handle)

    def backward(
        self,
        dy: Array | Arrays,
        x: A,
        residual: Array,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        y: Arrays | None = None,
        saved: Arrays,
        needs: Needs[Literal["x", "residual", "scale", "bias"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> AddNormGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, residual, scale, bias, dy, y, saved, out, needs), stream, handle)

    def infer(
        self, x: SpecLike, residual: SpecLike, scale: SpecLike | None = None, bias: SpecLike | None = None
    ) -> AddNormOutput[TensorSpec]:
        """Give the specs of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x, residual, scale, bias))

    def infer_backward(
        self,
        x: SpecLike,
        residual: SpecLike,
        scale: SpecLike | None = None,
        bias: SpecLike | None = None,
        *,
        needs: Needs[Literal["x", "residual", "scale", "bias"]] | None = None,
    ) -> AddNormGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x, residual, scale, bias), needs)

    @property
    def _Output(self) -> Any:
        return AddNormOutput

    def _specs(self, inputs: Any, for_backward: bool) -> Specs:
        y, saved, grads = super()._specs(_plain(inputs), for_backward)
        require_like("residual", inputs.residual, inputs.x, "x")
        return Specs(AddNormOutput(y, y), saved, AddNormGrads(y, *grads))

    def _sizes(self, inputs: Any) -> Sizes:
        return super()._sizes(_plain(inputs))

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(
            needs_outputs=("total",), substitutes={"x": "total", "residual": "total"}, equal_grads={"residual": "x"}
        )

    def _routes(self, inputs: Any) -> Sequence[Route]:
        return [own for route in super()._routes(_plain(inputs)) for own in summed.around(route, inputs)]


def _plain(inputs: AddNormInputs) -> NormInputs:
    return NormInputs(inputs.x, inputs.scale, inputs.bias)


@dataclass(frozen=True, kw_only=True)
class AddLayerNorm(_AddNorm):
    """A sum and its `LayerNorm`: `op(x, residual, scale=None, bias=None)` gives `(y, total)`.

    `total` is `x + residual`, which have one shape and type, and `y` is the norm of `total`. Backward's `dy` has the
    gradients of both, or is that of `y` alone. Given forward's result as `y=`, it need not add again.

    >>> x, residual = dnn.asarray([[1, 1, 1, 1]], "float32"), dnn.asarray([[0, 1, 2, 3]], "float32")
    >>> y, total = dnn.AddLayerNorm()(x, residual)
    >>> print(y.numpy().round(2), total.numpy())
    [[-1.34 -0.45  0.45  1.34]] [[1. 2. 3. 4.]]
    """

    _Saved: ClassVar[Any] = NormSaved
    _centred: ClassVar[bool] = True

    def forward(
        self,
        x: A,
        residual: Array,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        out: Arrays | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[AddNormOutput[A], NormSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, residual, scale, bias, out, saved), stream, handle)

    def infer_forward(
        self, x: SpecLike, residual: SpecLike, scale: SpecLike | None = None, bias: SpecLike | None = None
    ) -> tuple[AddNormOutput[TensorSpec], NormSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, residual, scale, bias))


@dataclass(frozen=True, kw_only=True)
class AddRMSNorm(_AddNorm):
    """A sum and its `RMSNorm`: `op(x, residual, scale=None, bias=None)` gives `(y, total)`, as in `AddLayerNorm`.

    >>> x, residual = dnn.asarray([[1, 1, 1, 1]], "float32"), dnn.asarray([[0, 0, 6, 6]], "float32")
    >>> print(dnn.AddRMSNorm()(x, residual).y.numpy().round(2))
    [[0.2 0.2 1.4 1.4]]
    """

    eps: float | None = None

    _Saved: ClassVar[Any] = RMSNormSaved
    _centred: ClassVar[bool] = False

    def forward(
        self,
        x: A,
        residual: Array,
        scale: Array | None = None,
        bias: Array | None = None,
        *,
        out: Arrays | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[AddNormOutput[A], RMSNormSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, residual, scale, bias, out, saved), stream, handle)

    def infer_forward(
        self, x: SpecLike, residual: SpecLike, scale: SpecLike | None = None, bias: SpecLike | None = None
    ) -> tuple[AddNormOutput[TensorSpec], RMSNormSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, residual, scale, bias))
