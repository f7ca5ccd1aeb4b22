"""`Dropout`: its options, its checks and its choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import BYTE, require_float
from cudnn_py.arrays.spec import TensorSpec, byte_spec, packed, same_layout
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import OnlyX, Route, Sizes, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Traits, along
from cudnn_py.ops.common.layouts import channel_order
from cudnn_py.ops.common.seeding import SEED_AND_OFFSET
from cudnn_py.ops.dropout.routes import Drawn, DropoutInputs, DropoutSaved, Random, Trivial
from cudnn_py.runtime.handle import Handle

_SLACK_BYTES = 1024  # the reserve has a (seed, offset), or a bit for each element and some padding


@dataclass(frozen=True, kw_only=True)
class Dropout(Operation):
    """Zero a random share `rate` of the elements, and divide the rest by `1 - rate`: `op(x, seed=...)`.

    `seed` is an integer, which gives the same mask every time, a `DropoutState`, which gives a new one to each
    call, or a device `int64[2]` of (seed, offset), which is read at each launch.
    With `training=False` the output is a copy of `x`, and no seed is needed.

    The mask never depends on earlier calls, so only `dynamic=True` spares a (seed, offset) its compilations for each
    size. That may be another mask than without it.

    >>> x = dnn.asarray(np.ones(1000), "float32")
    >>> print(np.unique(dnn.Dropout(rate=0.5)(x, seed=0).numpy().round(2)))
    [0. 2.]
    """

    rate: float = 0.5
    training: bool = True

    _Inputs: ClassVar[Any] = DropoutInputs
    _Saved: ClassVar[Any] = DropoutSaved
    _Grads: ClassVar[Any] = OnlyX
    _positional: ClassVar[int] = 1
    _host_names: ClassVar[tuple[str, ...]] = ("seed",)
    _route_names: ClassVar[tuple[str, ...]] = ("drawn", "fixed_function", "trivial")

    def __call__(
        self,
        x: A,
        *,
        seed: int | Array | None = None,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((x, out), stream, handle, {"seed": seed})

    def forward(
        self,
        x: A,
        *,
        seed: int | Array | None = None,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, DropoutSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, out, saved), stream, handle, {"seed": seed})

    def backward(
        self,
        dy: Array,
        x: A,
        *,
        seed: int | Array | None = None,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["x"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> OnlyX[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, dy, y, saved, out, needs), stream, handle, {"seed": seed})

    def infer(self, x: SpecLike, *, seed: int | Array | None = None) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x,), {"seed": seed})

    def infer_forward(
        self, x: SpecLike, *, seed: int | Array | None = None
    ) -> tuple[TensorSpec, DropoutSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x,), {"seed": seed})

    def infer_backward(
        self, x: SpecLike, *, seed: int | Array | None = None, needs: Needs[Literal["x"]] | None = None
    ) -> OnlyX[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x,), needs, {"seed": seed})

    def _check_options(self) -> dict[str, object]:
        return {"rate": _checks.real("rate", self.rate, 0, 1), "training": _checks.flag("training", self.training)}

    @property
    def _seeded(self) -> bool:
        return self.training and bool(0 < np.float32(self.rate) < 1)  # cuDNN takes the rate as a float32

    def _specs(self, inputs: DropoutInputs, for_backward: bool) -> Specs:
        require_float("x", inputs.x.dtype)
        y = _output(inputs.x)
        return Specs(y, DropoutSaved(byte_spec(None if self._seeded else 0)), OnlyX(y))

    def _sizes(self, inputs: DropoutInputs) -> Sizes | None:
        """Only a (seed, offset) needs kernels to be compiled. The dynamic ones may need padded copies."""
        return Sizes(None, {"elements": inputs.x.size}) if _has_pair(inputs) and self.allow_copy else None

    @property
    def _follows_history(self) -> bool:
        """A dynamic call draws more numbers, and cuDNN does not promise that the first ones stay the same."""
        return False

    @property
    def _traits(self) -> Traits:
        return Traits(
            splits=lambda inputs: along(["x"], range(inputs.x.ndim)),
            reserve_bound=lambda inputs: (
                SEED_AND_OFFSET.nbytes if _has_pair(inputs) else inputs.x.size // 4 + _SLACK_BYTES
            ),
        )

    def _routes(self, inputs: DropoutInputs) -> Sequence[Route]:
        if self._seeded:
            return [(Drawn if _has_pair(inputs) else Random)(self.rate, _output(inputs.x))]
        return [Trivial(keeps=not self.training or self.rate < 0.5)]


def _has_pair(inputs: DropoutInputs) -> bool:
    """Whether the seed is a (seed, offset) on the device."""
    return inputs.seed is not None and inputs.seed.dtype != BYTE


def _output(x: TensorSpec) -> TensorSpec:
    """The mask follows this layout, so it is the same for every `x` but one that is packed with its channels last."""
    ordered = packed(x.shape, x.dtype, channel_order(x))
    return ordered if same_layout(x, ordered) else packed(x.shape, x.dtype)
