"""`Call`: an operation with the names of one call's inputs, which it then takes as a flat tuple of values."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from cudnn_py import _checks
from cudnn_py._core.arguments import host_value, is_host_value
from cudnn_py._core.dispatch import dispatch
from cudnn_py._core.program import picker
from cudnn_py.arrays.dtypes import INT32
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.torch_adapter import read_plain
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base import calling
from cudnn_py.ops.base.contract import contract_of, traits_of
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.planning import plan_cache

Values = Sequence[Any]
_Picker = Callable[[Any], Any]
_PLAIN = None, None, None, read_plain  # for `dispatch`: no keywords, stream or handle, and only plain tensors


class Wanted(NamedTuple):
    """What backward does for one choice of inputs that need gradients."""

    needs: tuple[str, ...]
    """The gradients that the operation computes."""
    arrange: _Picker
    """From (*gradients, dy, None), picks what autograd expects: None for the call, then an item for each value."""


class Call:
    """`inputs` pairs the name of each given input, in the operation's order, with whether it is a tensor.

    With `warn_only`, a refusal of determinism is a warning. With `is_padded`, an opaque reserve is as in `reserve.py`.
    """

    def __init__(self, op: Operation, inputs: tuple[tuple[str, bool], ...], warn_only: bool, is_padded: bool) -> None:
        self.op, self.inputs, self.warn_only, self.is_padded = op, inputs, warn_only, is_padded
        self.contract, self.traits = contract, traits = contract_of(op), traits_of(op)
        self.title = contract.title
        self.names = names = tuple(name for name, _ in inputs)
        self.has_several_outputs = contract.out.kind is not None
        self.outputs: tuple[str, ...] = contract.out.kind._fields if self.has_several_outputs else ("y",)
        self.saved: tuple[str, ...] = contract.saved.kind._fields
        self.updates = [names.index(name) for name in contract.updates if name in names]
        """The positions of the values that forward changes."""
        self.takes_host_values = not set(names).isdisjoint(contract.inputs.host_names)
        self._has_only_tensors = all(is_tensor for _, is_tensor in inputs)
        self._tolerated = (NotSupportedError,) if warn_only else ()
        self._wanted: dict[tuple[bool, ...], Wanted] = {}

        # A reserve that did not fit is made again, from the true inputs.
        may_rerun = is_padded and traits.reserve_bound is not None
        substitutes = {name: by for name, by in traits.substitutes.items() if not may_rerun or name in contract.updates}
        results = {name: place for place, name in enumerate((*self.outputs, *self.saved), len(names))}
        places: list[int | None] = [
            *(results.get(substitutes[name], -2) if name in substitutes else place for place, name in enumerate(names)),
            *(results[name] if name in traits.needs_outputs else None for name in self.outputs),
            *(results[name] for name in self.saved),
        ]
        others = [place for place, (_, is_tensor) in enumerate(inputs) if not is_tensor]
        kept = [place for place in dict.fromkeys(places) if place is not None and place >= 0 and place not in others]
        sources = [*kept, *others, -2, None]
        self.to_keep = picker(kept)
        """From (*values, *outputs, *saved), picks the tensors that backward needs, each once."""
        self.non_tensors = picker(others)
        self.restore = picker([sources.index(place) for place in places])
        """From (*kept, *non_tensors, dy, None), builds (*values, *outputs, *saved) for backward."""

    def named(self, values: Values) -> dict[str, Any]:
        return dict(zip(self.names, values, strict=True))

    # Plain tensors alone go to `dispatch` with this call as their key, which spares reading the arguments' structure.

    def output(self, values: Values) -> Any:
        try:
            if self._has_only_tensors:
                return dispatch(self.title, plan_cache, [self, "output"], self._prepare_output, values, *_PLAIN)
            return self.op(**self.named(values))
        except self._tolerated as error:
            return self._without_determinism(error, Call.output, values)

    def forward(self, values: Values, saved: Any = None) -> Any:
        try:
            if self._has_only_tensors and saved is None:
                return dispatch(self.title, plan_cache, [self, "forward"], self._prepare_forward, values, *_PLAIN)
            return self.op.forward(**self.named(values), saved=saved)
        except self._tolerated as error:
            return self._without_determinism(error, Call.forward, values, saved)

    def backward(self, needs: tuple[str, ...], dys: Values, known: Values) -> Any:
        """`dys` has an item for each output, and `known` is (*values, *outputs, *saved)."""
        count = len(self.names)
        try:
            if not self._has_only_tensors:
                dy, y, saved = self._groups(dys, known[count:])
                return self.op.backward(dy, **self.named(known[:count]), y=y, saved=saved, needs=needs)
            others = (*dys, *known[count:])
            key = [self, needs, *[other is None for other in others]]
            tensors = (*known[:count], *[other for other in others if other is not None])

            def prepare(*unused: Any) -> Any:
                flat = (
                    *self._all_inputs(known[:count]),
                    *self._groups([*map(_readable, dys)], known[count:]),
                    None,
                    needs,
                )
                return calling.backward(self.contract, flat, None, None, None)

            return dispatch(self.title, plan_cache, key, prepare, tensors, *_PLAIN)
        except self._tolerated as error:
            return self._without_determinism(error, Call.backward, needs, dys, known)

    def _prepare_output(self, values: Values, *unused: Any) -> Any:
        return calling.output(self.contract, (*self._all_inputs(values), None), None, None, None)

    def _prepare_forward(self, values: Values, *unused: Any) -> Any:
        return calling.forward(self.contract, (*self._all_inputs(values), None, None), None, None, None)

    def _all_inputs(self, values: Values) -> Any:
        """List all of the operation's inputs, with None for those that are not given."""
        return self.contract.as_inputs(self.named([*map(_readable, values)]))

    def _groups(self, dys: Values, results: Values) -> tuple[Any, Any, Any]:
        """Give backward's `dy`, `y` and `saved`."""
        count = len(self.outputs)
        return (
            (dys, results[:count], results[count:]) if self.has_several_outputs else (dys[0], results[0], results[1:])
        )

    def _without_determinism(self, error: NotSupportedError, method: Callable[..., Any], *arguments: Any) -> Any:
        result = method(self.with_options(deterministic=False), *arguments)
        warnings.warn(f"{error}; as warn_only is set, a nondeterministic route ran instead", stacklevel=2)
        return result

    def with_options(self, **options: Any) -> Call:
        op = dataclasses.replace(self.op, **options)
        return call_for(op, self.inputs, self.warn_only and op.deterministic, self.is_padded)

    def with_host_values(self, values: Values) -> tuple[Call, Values]:
        """Turn lists, and arrays on the host, into tuples. Those can be in a key, and cannot change before backward."""
        named = self.named(values)
        for name in self.contract.inputs.host_names:
            if (value := named.get(name)) is None or type(value) is int:
                continue
            if value.is_cpu if isinstance(value, torch.Tensor) else is_host_value(name, value, (name,)):
                with _checks.within(self.title):
                    named[name] = host_value(name, value)
        inputs = kinds_of(named)
        call = self if inputs == self.inputs else call_for(self.op, inputs, self.warn_only, self.is_padded)
        return call, (*named.values(),)

    def wanted(self, needs_input_grad: tuple[bool, ...]) -> Wanted:
        """The first item of the argument is for the call itself."""
        if found := self._wanted.get(needs_input_grad):
            return found
        fields, sources = self.contract.grads.kind._fields, list[Any]([None])
        for name, is_needed in zip(self.names, needs_input_grad[1:], strict=True):
            if is_needed and name not in fields:
                raise NotSupportedError(f"{self.title}: {name} requires a gradient, but has none; detach it")
            sources.append(self.traits.equal_grads.get(name, name) if is_needed else None)
        places = [-1 if source is None else -2 if source == "dy" else fields.index(source) for source in sources]
        self._wanted[needs_input_grad] = found = Wanted(tuple(n for n in fields if n in sources), picker(places))
        return found

    def specs(self, values: Values) -> dict[str, Any]:
        """Describe the values for `infer`. No result's spec depends on a host value, which may be unknown here.

        So a list or a tensor on the CPU counts as a device array, of which only the shape is checked.
        """
        specs: dict[str, Any] = {}
        for name, value in zip(self.names, values, strict=True):
            if isinstance(value, torch.Tensor):
                if not (value.is_cpu and name in self.contract.inputs.host_names and name != "seed"):
                    specs[name] = TensorSpec(value.shape, value.dtype, value.stride())
                elif value.dim():
                    specs[name] = TensorSpec(value.shape, INT32)
            elif isinstance(value, tuple):
                is_table = bool(value) and isinstance(value[0], tuple)
                specs[name] = [[*map(int, row)] for row in value] if is_table else TensorSpec((len(value),), INT32)
            elif isinstance(value, int) and name != "seed":
                specs[name] = value
        return specs

    def checked_inputs(self, values: Values) -> Any:
        """Build what the functions of `Traits` take."""
        self.op.infer(**(specs := self.specs(values)))
        return self.contract.as_inputs(specs)


def _readable(tensor: Any) -> Any:
    """Carry out a negation that is pending, as in `z.conj().imag`. The dispatcher would have."""
    return tensor.resolve_neg() if tensor is not None and tensor.is_neg() else tensor


@functools.lru_cache(maxsize=1024)
def call_for(op: Operation, inputs: tuple[tuple[str, bool], ...], warn_only: bool, is_padded: bool = False) -> Call:
    return Call(op, inputs, warn_only, is_padded)


def kinds_of(named: dict[str, Any]) -> tuple[tuple[str, bool], ...]:
    return tuple([(name, isinstance(value, torch.Tensor)) for name, value in named.items()])
