"""Drawing batches of cases. A batch has one problem, so that its cases share what cuDNN compiles for it."""

import itertools
import math
import random

from tests.fuzz import layouts, ranges
from tests.fuzz.problems import maybe
from tests.ops.discovery import DECLARATIONS

_TURNS = {name: declared.fuzzing.turns for name, declared in DECLARATIONS.items()}
ROUND = [name for turn in range(max(_TURNS.values())) for name, turns in _TURNS.items() if turn < turns]
DYNAMIC_ROUND = [name for name in ROUND if DECLARATIONS[name].fuzzing.resize]
_LARGE, _CASES_IF_LARGE = 2**20, 8
_SHARE_DYNAMIC = 0.15


def _layout(rng, names):
    return rng.choice(names) + rng.choice(["", "", "", "+1", "+2", "+4"])


def _arrangement(rng, names, usual):
    """Layouts by name. "out" is that of the outputs and "grads" that of the gradients; by default they are new."""
    chosen = dict.fromkeys((*names, "dy"), usual)
    for name in chosen:
        if rng.random() < 0.3:
            chosen[name] = _layout(rng, layouts.WRITABLE if name.startswith("running") else layouts.READABLE)
        elif rng.random() < 0.1:
            chosen[name] += "+1"
    chosen = {name: layout for name, layout in chosen.items() if layout != "packed"}
    return chosen | {name: _layout(rng, layouts.WRITABLE) for name in ("out", "grads") if rng.random() < 0.35}


def _at_several_sizes(rng, fuzzing, problem):
    """A case's `problem` with `dynamic=True`, and in `then` its changes for each of the sizes that follow."""
    first, *others = fuzzing.resize(rng, problem) if fuzzing.resize else [{}]
    then = [{name: value for name, value in change.items() if value != first[name]} for change in others]
    return {"problem": problem | first | {"dynamic": True}, "then": then}


def batch(seed, number, operations=ROUND, shallow=False, dynamic=False):
    """The cases of one problem, as literals. They depend on nothing but the arguments."""
    rng, operation = random.Random(f"{seed}/{number}"), operations[number % len(operations)]
    declared = DECLARATIONS[operation]
    kind, fuzzing = declared.operation, declared.fuzzing
    dtype = rng.choice(fuzzing.dtypes)
    problem = fuzzing.draw(rng, dtype)
    problem |= maybe(rng, 0.2 * declared.can_be_deterministic, deterministic=True) | maybe(rng, 0.03, allow_copy=False)
    sizes, sizes_rng = {"problem": problem}, random.Random(f"{seed}/{number}/sizes")
    if dynamic or (fuzzing.resize and sizes_rng.random() < _SHARE_DYNAMIC):
        sizes = _at_several_sizes(sizes_rng, fuzzing, problem)
    names = [name for name in kind._Inputs._fields if name in (*kind._Grads._fields, "running_mean", "running_var")]
    rare = {"mask", "sinks", *{"residual"} & kind._Inputs._field_defaults.keys()}
    names = [name for name in (*names, "mask") if problem.get(name, name not in rare)]
    names += [name for name in kind._Inputs._fields if "fp8" in problem and name.endswith("_descale")]
    usual = rng.choice([fuzzing.usual_layout, "packed"])
    values = [*ranges.RANGES, *fuzzing.more_ranges(problem)]
    # New strides may mean new graphs, and new values never do.
    arrangements, repeats = (2, 4) if dtype in fuzzing.compiled_dtypes else (3, 2)
    arrangements, repeats = (1, 2) if shallow else (2, 2) if "then" in sizes else (arrangements, repeats)
    values, cases = itertools.cycle(rng.sample(values, len(values))), []
    for _ in range(arrangements):
        call = {"layouts": _arrangement(rng, names, usual)}
        call |= maybe(rng, 0.15 * (len(kind._Grads._fields) > 1), needs=(rng.choice(kind._Grads._fields[:2]),))
        call |= maybe(rng, 0.4 * (fuzzing.tunes_engines and dtype != "float64"), engines=rng.randrange(1, 60))
        call |= maybe(rng, 0.15 * (dtype in fuzzing.ampere_dtypes), engines="Ampere")
        for _ in range(repeats):
            common = {"operation": operation, "dtype": dtype, **sizes, "values": next(values)}
            routes = [*kind._route_names, *[None] * (len(kind._route_names) > 1 and rng.random() < 0.2)]
            cases += [common | {"route": route} | call for route in routes]
    return cases[:_CASES_IF_LARGE] if math.prod(problem.get("shape", ())) > _LARGE else cases


def batches(seed, operations=None, shallow=False, dynamic=False):
    operations = operations or (DYNAMIC_ROUND if dynamic else ROUND)
    return (batch(seed, number, operations, shallow, dynamic) for number in itertools.count())
