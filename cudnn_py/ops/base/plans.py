"""The three plans of an operation: output only, forward and backward."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cudnn_py import _checks
from cudnn_py._core.arguments import Parameters
from cudnn_py._core.capacity import Capacity, require_fit
from cudnn_py._core.dispatch import dispatch
from cudnn_py._core.plan import Plan, Signature, signature_of
from cudnn_py._core.recorder import EXACT, Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py._core.run import Run
from cudnn_py.arrays.spec import TensorSpec, byte_spec, require_like
from cudnn_py.arrays.view import spec_of
from cudnn_py.errors import NotSupportedError, TooLargeError
from cudnn_py.graph.device import total_memory
from cudnn_py.ops.base import slow_routes
from cudnn_py.ops.base.contract import Contract, Route, Specs
from cudnn_py.runtime.handle import Handle

MAX_ROUTES = 16
"""An opaque reserve's size, modulo this, is the position of the route that filled it among those that apply.

So backward finds forward's route from `saved` alone, whatever the caches or autotuning did in between.
"""


class Problem(NamedTuple):
    """An operation's inputs on a device, without their data. An integer seed is left out."""

    contract: Contract
    device: Any  # an ordinal or a DeviceDescription
    arrays: Mapping[str, TensorSpec]
    values: Mapping[str, Any]
    oversubscribes: bool = False
    """Whether the arrays may be larger than the GPU's memory, as managed ones may."""
    dynamic: frozenset[str] = EXACT
    """The names of the sizes that no kernel should be compiled for."""

    @property
    def inputs(self) -> Any:
        return self.contract.as_inputs({**self.arrays, **self.values})

    @property
    def key(self) -> tuple[object, ...]:
        arrays = tuple(self.arrays.items())
        return self.contract.op, self.device, arrays, frozenset(self.values), self.oversubscribes, self.dynamic

    def record(self, recorder: Recorder, record: Callable[[Recorder], Any]) -> Any:
        """Call `record`, with exact sizes if it refuses dynamic ones and the other passes need not know."""
        return recorder.or_exactly(record) if self.contract.follows_history else record(recorder)

    def warn_if_slow(self, route: Route, refusals: Iterable[object]) -> None:
        slow_routes.warn_if_slow(self.contract.op, route, next(iter(self.arrays.values())), refusals)

    def require_fit(self, writes: Mapping[str, TensorSpec], reads: Iterable[TensorSpec] = ()) -> Capacity:
        """Refuse results that the GPU cannot hold beside the inputs and `reads`."""
        if self.oversubscribes:
            return Capacity()
        return require_fit(total_memory(self.device), (*self.arrays.values(), *reads), writes)


class _OperationPlan(Plan, ABC):
    def __init__(
        self,
        problem: Problem,
        route: Route,
        parameters: Parameters,
        reads: Mapping[str, TensorSpec],
        writes: Mapping[str, TensorSpec],
        optional: Sequence[str] = (),
        **traits: Any,
    ) -> None:
        self._problem, self._route = problem, route
        self._contract = contract = problem.contract
        capacity = problem.require_fit(writes, (spec for name, spec in reads.items() if name not in optional))
        reads = {**problem.arrays, **reads}
        optional = ["seed", *optional]
        signature = Signature(reads, writes, problem.values, problem.arrays, optional, seeded=contract.seeded, **traits)
        settings = contract.op.allow_copy, capacity, parameters, problem.dynamic
        super().__init__(contract.title, route.name, problem.device, signature, self._record_route, *settings)

    def _record_route(self, recorder: Recorder, parts: Mapping[str, Any]) -> None:
        self._problem.record(recorder, lambda attempt: self._describe(attempt, parts))

    @abstractmethod
    def _describe(self, recorder: Recorder, parts: Mapping[str, Any]) -> None:
        """Record the route's calls."""

    def _checked_inputs(self, parts: Mapping[str, Any], for_backward: bool) -> Any:
        """Check the host values, which may be new, and return the inputs as regions."""
        contract = self._contract
        if self._problem.values:
            specs = {name: part.spec if isinstance(part, Region) else part for name, part in parts.items()}
            contract.specs(contract.as_inputs(specs), for_backward)
        return contract.as_inputs(parts)


class OutputPlan(_OperationPlan):
    """A plan for an operation's output alone, from `plan`. `output` is the output's spec."""

    output: Any

    def __init__(self, problem: Problem, specs: Specs, route: Route, position: int) -> None:
        contract, self.output = problem.contract, specs.output
        writes, partial = contract.out.flatten(specs.output), contract.writes_part(problem.inputs)
        super().__init__(problem, route, contract.for_output(), {}, writes, updates=contract.updates, partial=partial)

    def _describe(self, recorder: Recorder, parts: Mapping[str, Any]) -> None:
        self._route.forward(recorder, self._checked_inputs(parts, False), self._package(parts), None)

    def _package(self, parts: Mapping[str, Any]) -> Any:
        return self._contract.out.unflatten(parts)


class ForwardPlan(_OperationPlan):
    """A plan for `forward`, from `plan_forward`. `output` and `saved` are the specs of its two results."""

    output: Any
    saved: Any

    def __init__(self, problem: Problem, specs: Specs, route: Route, position: int) -> None:
        contract, saved = problem.contract, specs.saved
        if has_opaque_reserve(specs.saved):
            capacity = problem.require_fit(contract.results(specs.output, saved))
            recorder = Recorder(problem.device, capacity=capacity, dynamic=problem.dynamic)
            size = problem.record(recorder, route.reserve_size)
            saved = saved._replace(reserve=byte_spec(round_up(size, MAX_ROUTES) + position))
        self.output, self.saved, self._grads = specs.output, saved, specs.grads
        writes = contract.results(specs.output, saved)
        super().__init__(problem, route, contract.for_forward(), {}, writes, updates=contract.updates)

    def _describe(self, recorder: Recorder, parts: Mapping[str, Any]) -> None:
        self._route.forward(recorder, self._checked_inputs(parts, True), *self._package(parts))

    def _package(self, parts: Mapping[str, Any]) -> Any:
        return self._contract.out.unflatten(parts), self._contract.saved.unflatten(parts)

    def __call__(
        self,
        /,
        *inputs: Any,
        out: Any = None,
        saved: Any = None,
        workspace: Any = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Any,
    ) -> Any:
        """Launch on these arrays, and return the output and `saved`. What is not given is allocated."""
        values = (*inputs, out, saved, workspace)
        return dispatch(self._title, self._launches, [], self._prepare_call, values, keywords, stream, handle)

    def bind(
        self,
        /,
        *inputs: Any,
        out: Any = None,
        saved: Any = None,
        workspace: Any = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Any,
    ) -> Run:
        """Check a call's arguments once, and return a `Run` that launches on them each time that it is called."""
        return self._bind((*inputs, out, saved, workspace), keywords, stream, handle)

    def plan_backward(self, dy: Any = None, needs: Iterable[str] | None = None) -> BackwardPlan:
        """Plan backward from this plan's results. `dy`, an array or a spec, is like the output by default."""
        contract = self._contract
        with _checks.within(self._title):
            given = {} if dy is None else contract.dy.flatten(dy)
            specs = {name: spec_of(name, part) for name, part in given.items()}
            return backward_of(self, specs, contract.parse_needs(needs))


class BackwardPlan(_OperationPlan):
    """A plan for `backward`, from a forward plan's `plan_backward`. `output` has the gradients' specs."""

    output: Any

    def __init__(
        self, problem: Problem, specs: Specs, route: Route, dy: Mapping[str, TensorSpec], needs: tuple[str, ...]
    ) -> None:
        contract, self.output = problem.contract, needed(specs.grads, needs)
        like_output = contract.dy.flatten(specs.output)
        for name, spec in dy.items():
            require_like(name, spec, like_output.get(name, spec), "the output")
        y = contract.y.flatten(specs.output)
        reads = {**like_output, **dy, **y, **contract.saved.flatten(specs.saved)}
        writes, optional = contract.grads.flatten(self.output), [*y, *list(like_output)[1:]]
        super().__init__(problem, route, contract.for_backward(needs), reads, writes, optional)

    def _describe(self, recorder: Recorder, parts: Mapping[str, Any]) -> None:
        contract, inputs = self._contract, self._checked_inputs(parts, True)
        if self._signature.writes:
            dy, y, saved = (group.unflatten(parts) for group in (contract.dy, contract.y, contract.saved))
            self._route.backward(recorder, inputs, dy, y, saved, self._package(parts))

    def _package(self, parts: Mapping[str, Any]) -> Any:
        return self._contract.grads._replace(kind=type(self.output)).unflatten(parts)

    def __call__(  # type: ignore[override]
        self,
        dy: Any,
        *inputs: Any,
        y: Any = None,
        saved: Any,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Any,
    ) -> Any:
        """Launch on these arrays, and return the gradients. `out` and `workspace` are allocated if not given."""
        values = (*inputs, dy, y, saved, out, workspace)
        return dispatch(self._title, self._launches, [], self._prepare_call, values, keywords, stream, handle)

    def bind(  # type: ignore[override]
        self,
        dy: Any,
        *inputs: Any,
        y: Any = None,
        saved: Any,
        out: Any = None,
        workspace: Any = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Any,
    ) -> Run:
        """Check a call's arguments once, and return a `Run` that launches on them each time that it is called."""
        return self._bind((*inputs, dy, y, saved, out, workspace), keywords, stream, handle)


def backward_of(forward: ForwardPlan, dy: Mapping[str, TensorSpec], needs: tuple[str, ...]) -> BackwardPlan:
    """Plan backward on forward's route or, if that refuses, on the first of its fallbacks that does not."""
    problem, route = forward._problem._replace(values=signature_of(forward).values), forward._route  # noqa: SLF001
    specs = Specs(forward.output, forward.saved, forward._grads)  # noqa: SLF001
    shortage, reasons = None, list[str]()
    while True:
        try:
            plan = BackwardPlan(problem, specs, route, dy, needs)
            if reasons:
                problem.warn_if_slow(route, reasons)
            return plan
        except NotSupportedError as error:
            reasons.append(f"in backward, {error}")
            shortage = shortage or (error if isinstance(error, TooLargeError) else None)
            if route.backward_fallback is None or problem.contract.op.route not in (None, route.backward_fallback.name):
                raise shortage or error from None
        route = route.backward_fallback


def has_opaque_reserve(saved: Any) -> bool:
    """Tell whether these specs have a reserve whose size only a route knows."""
    reserve = getattr(saved, "reserve", None)
    return reserve is not None and reserve.size is None


def needed(grads: Any, needs: Sequence[str]) -> Any:
    """Put None in place of each gradient that is not needed."""
    return grads._replace(**{name: None for name in grads._fields if name not in needs})
