"""Choosing a route, and remembering the choice."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from cudnn_py._core import timing
from cudnn_py._core.cache import Cache
from cudnn_py._core.plan import Plan
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.view import View
from cudnn_py.errors import BadParamError, NotSupportedError, TooLargeError
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.base.plans import (
    MAX_ROUTES,
    BackwardPlan,
    ForwardPlan,
    OutputPlan,
    Problem,
    backward_of,
    has_opaque_reserve,
)

plan_cache: Cache[Any] = Cache(1024)
"""Plans, and the launches of the plain calls that used them."""

_Plan = TypeVar("_Plan", OutputPlan, ForwardPlan)


def candidates(problem: Problem) -> dict[int, Route]:
    """List the routes to try, best first, by their position among those that apply."""
    routes, forced = problem.contract.routes(problem.inputs), problem.contract.op.route
    found = {position: route for position, route in enumerate(routes) if forced in (None, route.name)}
    if not found:
        others = ", ".join(repr(route.name) for route in routes)
        raise NotSupportedError(f"route is {forced!r}, but these options and inputs allow only {others}")
    if problem.dynamic:
        return dict(sorted(found.items(), key=lambda item: (item[1].is_last_resort, item[1].compiles_for_each_size)))
    return {position: route for position, route in found.items() if forced or not route.needs_dynamic}


def plan_for(kind: type[_Plan], problem: Problem) -> _Plan:
    """Find the problem's plan in the cache, or make one with the best route that takes it."""
    key = kind, problem.key
    plan: _Plan = plan_cache.get(key) or plan_cache.put(key, _choose(kind, problem))
    return plan


def _choose(kind: type[_Plan], problem: Problem) -> _Plan:
    specs = problem.contract.specs(problem.inputs, kind is ForwardPlan)
    problem.require_fit(problem.contract.results(specs.output, specs.saved if kind is ForwardPlan else None))
    plans: list[_Plan] = []
    refusals: dict[str, NotSupportedError] = {}
    times_routes = problem.contract.op.autotune and isinstance(problem.device, int) and not problem.dynamic
    for position, route in candidates(problem).items():
        if plans and (route.is_last_resort or not times_routes):
            break
        try:
            plans.append(kind(problem, specs, route, position))
            if len(plans) == 1:
                problem.warn_if_slow(route, refusals.values())
        except NotSupportedError as error:
            if type(error) not in (NotSupportedError, TooLargeError):  # an unsupported GPU is the same for every route
                raise
            refusals[route.name] = error
    if plans:
        refusals.clear()  # their tracebacks hold this frame, and so the caller's arrays, in a cycle
        return timing.fastest(plans, _both_passes)
    if len(set(map(str, refusals.values()))) == 1:
        raise next(iter(refusals.values()))
    reasons = "no route fits" + "".join(f"\n  {name}: {error}" for name, error in refusals.items())
    for refusal in refusals.values():
        if isinstance(refusal, TooLargeError):  # more memory would do
            refusal.args, refusal.reason = (reasons,), reasons
            raise refusal
    raise NotSupportedError(reasons)


def _both_passes(plan: OutputPlan | ForwardPlan) -> list[Plan]:
    return [plan, plan.plan_backward()] if isinstance(plan, ForwardPlan) else [plan]


def backward_plan(problem: Problem, views: Mapping[str, View], needs: tuple[str, ...]) -> BackwardPlan:
    """Find or make the plan for a call of backward on these arrays."""
    dy = {name: views[name].spec for name in problem.contract.dy.names if name in views}
    reserve = views["saved.reserve"].spec if "saved.reserve" in views else None
    key = BackwardPlan, problem.key, tuple(dy.items()), reserve, needs
    plan: BackwardPlan = plan_cache.get(key) or plan_cache.put(
        key, backward_of(_forward_of(problem, reserve), dy, needs)
    )
    return plan


def _forward_of(problem: Problem, reserve: TensorSpec | None) -> ForwardPlan:
    """Find the plan of the forward call that filled this reserve."""
    specs = problem.contract.specs(problem.inputs, True)
    if reserve is None or not has_opaque_reserve(specs.saved):
        return plan_for(ForwardPlan, problem)
    problem.require_fit(problem.contract.results(specs.output, specs.saved))
    position = reserve.size % MAX_ROUTES
    if route := candidates(problem).get(position):
        plan = None if problem.contract.op.autotune else plan_for(ForwardPlan, problem)
        if plan is None or plan.route != route.name:
            plan = ForwardPlan(problem, specs, route, position)
        if plan.saved.reserve.shape == reserve.shape:
            return plan
    raise BadParamError(f"saved.reserve has shape {reserve.shape}, so it is not from a forward call with these inputs")
