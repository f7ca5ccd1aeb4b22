"""What an operation tells the shared tests. Each folder's `cases.py` lists its operations in `DECLARATIONS`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tests.fuzz import ranges
from tests.helpers import FLOATS
from tests.ops.cases import Case

FITS = None
"""In place of a message, for a huge call that must be planned."""


class Call(NamedTuple):
    op: Any
    inputs: tuple
    keywords: dict


def call(op, *inputs, **keywords):
    return Call(op, inputs, keywords)


class RouteCase(NamedTuple):
    """A small problem for each route in `routes`, whose names are separated by spaces."""

    routes: str
    dtype: str
    problem: Mapping = {}
    layouts: Mapping = {}


CHANNELS_LAST = {"x": "channels_last", "dy": "channels_last"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fuzzing:
    """How the fuzzer draws, builds and judges an operation's cases. A problem is a literal dict of keywords."""

    case: Callable[..., Case]
    """Takes `dtype`, `route` and a problem."""
    draw: Callable[..., dict]
    """Takes a `random.Random` and a type, and gives a problem. `tests/fuzz/problems.py` draws common parts."""
    routes: Sequence[RouteCase]
    """Together they must name every route."""

    resize: Callable[..., list[dict]] | None = None
    """Takes a `random.Random` and a drawn problem, and gives the changes to it for each of four nearby sizes.

    Those keep the same ranks and host values. An operation that `dynamic` does not affect has none.
    """
    turns: int = 1
    """How many problems it gets in each round."""
    dtypes: Sequence[str] = tuple(FLOATS)
    """A type that is listed twice is drawn twice as often."""
    usual_layout: str = "packed"
    compiled_dtypes: Sequence[str] = ()
    """The types in which new strides cost a compilation, and so get fewer layouts and more ranges."""
    tunes_engines: bool = False
    """Whether `autotune` chooses among engines."""
    ampere_dtypes: Sequence[str] = ()
    """The types in which some cases run as on compute capability 8.x."""

    scale: Callable[[Case, float], None] = ranges.scale_first_input
    """Multiplies the data by 2 to that power, for the ranges "huge", "tiny" and "outliers"."""
    own_ranges: Mapping[str, Callable[[Case], None]] = dataclasses.field(default_factory=dict)
    """What moves a case's data into a range, by name. These add to the shared ranges, or replace them."""
    more_ranges: Callable[[dict], list[str]] = lambda problem: []
    """The ranges to draw for a problem, besides `ranges.RANGES`."""
    adjust_dy: Callable[[Case], None] = lambda case: None
    """Sets `dy` to 0 where the gradient is left open, once the data is in its range."""

    results: Callable[[Case], Any] = lambda case: case.expected_output()
    """The reference's output. As a NamedTuple, it may also have the `mean`, `inv_std` or `lse` of `saved`."""
    is_exact: Callable[[Case], bool] = lambda case: False
    """Whether the output gets no tolerance."""
    read_once: Sequence[str] = ()
    """The inputs that reach float32 arithmetic as they are, so that a half type's rounding is no excuse."""
    cancelling: Callable[..., dict] = lambda case, results, dy, stored, inner: {}
    """The absolute error of results whose terms cancel, by name. See `tests/fuzz/cancellation.py`."""
    spreads_nan: bool = False
    """Whether NaN may reach further than in the reference, through a product with 0 or a difference of sums."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declaration:
    operation: type
    contract: Mapping[str, Callable[..., Case]]
    """The cases for `test_contract.py`, by names that no other operation uses. Each takes `dtype` and any option."""
    fuzzing: Fuzzing
    valid_call: tuple[dict, dict]
    """Options, and inputs as specs. `tests/stress/test_arguments.py` replaces each in turn with wrong values."""
    support_sample: Callable[..., Call]
    """Takes a type, and the `mode` if its row in the table of types names any. It gives a small call on specs."""
    past_the_memory: Callable[..., Call]
    """Takes a function that makes a spec from sizes, and gives a call whose results or workspace no GPU can hold."""

    huge_calls: Callable[[], Sequence[tuple[str | None, Call]]] = tuple
    """Gives calls on specs, each after `FITS` or a part of the message that refuses it on an H200."""
    needs_cublaslt: Sequence[str] = ()
    """The types in which it multiplies in float64. Only a real GPU can confirm that those are supported."""
    can_be_deterministic: bool = True
    """If not, `deterministic=True` must be refused by name."""
