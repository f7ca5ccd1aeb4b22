"""`Call`: all that is static in one pass of an operation. Its arrays travel beside it, in a dictionary.

There an input has its own name. The others are "y.<output>", "saved.<field>", "dy.<output>" and "d.<input>", the last
for a gradient. A single output is "y.y".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.ops.base.contract import contract_of, outputs_of, traits_of
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.plans import has_opaque_reserve
from cudnn_py.ops.base.traits import Split
from cudnn_py.ops.common.seeding import SEED_AND_OFFSET

Arrays = Mapping[str, Any]
AxisOf = Callable[[str], int | None]
RESERVE = "saved.reserve"


def named(prefix: str, parts: Any) -> dict[str, Any]:
    """Name the items of a NamedTuple that are not None, or a single output."""
    items = parts._asdict() if hasattr(parts, "_asdict") else {"y": parts}
    return {f"{prefix}.{field}": item for field, item in items.items() if item is not None}


def unnamed(prefix: str, kind: Any, arrays: Arrays) -> Any:
    return kind(*(arrays.get(f"{prefix}.{field}") for field in kind._fields)) if kind else arrays.get(f"{prefix}.y")


class Call(NamedTuple):
    op: Operation
    host: tuple[tuple[str, Any], ...]
    """The inputs that are integers, or tuples of them."""
    layouts: tuple[tuple[str, tuple[int, ...]], ...]
    part: str = "output"
    """Or "forward", or "backward"."""
    needs: tuple[str, ...] = ()
    is_planned: bool = False
    """Whether the shapes are those that one GPU will get. If not, backward makes an opaque reserve again."""

    def inputs(self, arrays: Arrays) -> dict[str, Any]:
        """Give the inputs as `infer` and `plan` take them. A seed is four uint32s, since JAX may lack int64."""
        orders = dict(self.layouts)
        return dict(self.host) | {
            name: SEED_AND_OFFSET if name == "seed" else packed(x.shape, x.dtype, orders.get(name))
            for name, x in arrays.items()
            if "." not in name
        }

    def plan(self, inputs: Mapping[str, Any], device: int) -> Any:
        if self.part == "output":
            return self.op.plan(**inputs, device=device)
        forward = self.op.plan_forward(**inputs, device=device)
        return forward if self.part == "forward" else forward.plan_backward(needs=self.needs)

    def results(self, inputs: Mapping[str, Any], device: int) -> dict[str, TensorSpec]:
        """Give the results' specs. A reserve is among them only if it is kept, and not empty."""
        if self.is_planned:  # so that a refusal comes now
            plan = self.plan(inputs, device)
        if self.part == "backward":
            return named("d", self.op.infer_backward(**inputs, needs=self.needs))
        if self.part == "output":
            return named("y", self.op.infer(**inputs))
        output, saved = (plan.output, plan.saved) if self.is_planned else self.op.infer_forward(**inputs)
        specs = named("y", output) | named("saved", saved)
        return {name: spec for name, spec in specs.items() if name != RESERVE or spec.size}

    def has_opaque_reserve(self, inputs: Mapping[str, Any]) -> bool:
        return self.part != "output" and has_opaque_reserve(self.op.infer_forward(**inputs)[1])

    def splits(self, arrays: Arrays) -> list[AxisOf]:
        """List the ways to cut the call, each as a function from an array's name to its axis."""
        self.op.infer(**(inputs := self.inputs(arrays)))
        splits = traits_of(self.op).usable_splits(contract_of(self.op).as_inputs(inputs), dict(self.host))
        return [*map(self._axes, splits)]

    def _axes(self, split: Split) -> AxisOf:
        outputs = getattr(outputs_of(self.op), "_fields", ("y",))

        def axis_of(name: str) -> int | None:
            prefix, _, field = name.rpartition(".")
            if prefix in ("y", "dy"):
                return split.output_axis(outputs.index(field))
            return split.saved if prefix == "saved" else split.inputs.get(field)

        return axis_of
