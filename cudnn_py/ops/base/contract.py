"""What each operation supplies to the shared mechanism."""

from __future__ import annotations

import collections
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple

from cudnn_py import _checks
from cudnn_py._core.arguments import Group, Parameters
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.aliases import A
from cudnn_py.ops.base.traits import Traits


class Specs(NamedTuple):
    """An operation's results. Each is a `TensorSpec`, or a NamedTuple of them with None for what is absent."""

    output: Any
    saved: Any
    grads: Any


class Sizes(NamedTuple):
    """The sizes that an operation's kernels are compiled for."""

    fixed: Hashable
    """Those that dynamic kernels depend on too, such as a weight's shape."""
    varying: Mapping[str, Any]
    """Those that dynamic kernels take any value of, as integers or tuples, by the names that routes look for."""
    expected_to_change: frozenset[str] = frozenset()
    """The names that are dynamic by default where earlier calls must not decide."""


class NothingSaved(NamedTuple):
    """The `saved` of an operation whose backward needs only its inputs and output."""


class OnlyX(NamedTuple, Generic[A]):
    """The inputs, or the gradients, of an operation on one array."""

    x: A | Any


def with_further_item(kind: Any, name: str) -> Any:
    """Make a subclass of a released tuple of gradients, with `name` as a further item, for the calls with that input.

    Other calls keep the tuple that their programs unpack. An operation has the subclass as its `_Grads`, and chooses
    between the two in `_specs`. So that it pickles, keep it in the module of `kind`, under its own name.
    """
    title = f"{kind.__name__}With{name.title()}"
    longer = collections.namedtuple(title, [*kind._fields, name])  # type: ignore[misc]
    return type(title, (longer, kind), {"__slots__": (), "__module__": kind.__module__, "__doc__": kind.__doc__})


def required(y: Region | None, why: str = "the gradient needs forward's output") -> Region:
    """Return backward's `y`, or refuse a call that left it out."""
    if y is None:
        raise BadParamError(f"y is missing, but {why}")
    return y


class Route(ABC):
    """One way to get an operation's result from cuDNN, for inputs of certain specs.

    The methods record calls. They get the operation's NamedTuples with a `Region` for each array, and raise
    `NotSupportedError` if they cannot serve, in which case the next route is tried.
    """

    name: str
    is_last_resort = False
    """Whether it is only for what no other route takes, and so is not worth autotuning."""
    is_slow = False
    """Whether it takes several times as long as the operation's best route, so that falling to it is logged."""
    needs_dynamic = False
    """Whether it is only offered to dynamic calls, or when it is forced."""
    backward_fallback: Route | None = None
    """A route whose backward needs nothing but this one's results, for when this one's own backward refuses."""

    @property
    def compiles_for_each_size(self) -> bool:
        """Whether it has no dynamic kernels, so that a dynamic call tries the other routes first."""
        return False

    def reserve_size(self, recorder: Recorder) -> int:
        """Count the bytes of `saved.reserve`, if the operation leaves that open. No host value may change it."""
        return 0

    @abstractmethod
    def forward(self, recorder: Recorder, inputs: Any, output: Any, saved: Any) -> None:
        """Record forward. `saved` is None when only the output is wanted."""

    @abstractmethod
    def backward(self, recorder: Recorder, inputs: Any, dy: Any, y: Any, saved: Any, grads: Any) -> None:
        """Record backward. `grads` has None for each gradient that is not needed."""


class Contract(NamedTuple):
    """An operation as the shared mechanism sees it. `Definition` explains the members that it supplies."""

    op: Definition
    inputs: Parameters
    Inputs: Any
    out: Group
    saved: Group
    grads: Group
    """Backward's `out`."""
    updates: tuple[str, ...]
    seeded: bool
    specs: Callable[[Any, bool], Specs]
    routes: Callable[[Any], Sequence[Route]]
    writes_part: Callable[[Any], bool]
    sizes: Callable[[Any], Sizes | None]
    follows_history: bool

    @property
    def title(self) -> str:
        return type(self.op).__name__

    @property
    def dy(self) -> Group:
        return Group("dy", self.out.kind, is_required=True, takes_first_alone=True)

    @property
    def y(self) -> Group:
        return Group("y", self.out.kind, takes_first_alone=True)

    def for_output(self) -> Parameters:
        return self.inputs._replace(groups=(self.out,))

    def for_forward(self) -> Parameters:
        return self.inputs._replace(groups=(self.out, self.saved))

    def for_backward(self, needs: Sequence[str]) -> Parameters:
        """A buffer for a gradient that is not needed is left alone."""
        names = zip(self.grads.kind._fields, self.grads.names, strict=True)
        groups = self.dy, self.y, self.saved._replace(is_required=True), self.grads
        return self.inputs._replace(groups=groups, ignored={name for field, name in names if field not in needs})

    def parse_needs(self, needs: object) -> tuple[str, ...]:
        """Check `needs`, and return its names in the order of the gradients."""
        fields: tuple[str, ...] = self.grads.kind._fields
        if needs is None:
            return fields
        listed = list(needs) if isinstance(needs, Set) else _checks.sequence("needs", needs)
        names = {_checks.choice("an item of needs", name, fields) for name in listed}
        return tuple(name for name in fields if name in names)

    def as_inputs(self, parts: Mapping[str, Any]) -> Any:
        """Build the NamedTuple of inputs from named parts."""
        return self.Inputs._make(map(parts.get, self.inputs.inputs))

    def results(self, output: Any, saved: Any) -> dict[str, Any]:
        """Name what forward writes."""
        return self.out.flatten(output) | self.saved.flatten(saved)


@dataclass(frozen=True, kw_only=True)
class Definition(ABC):
    """What an operation supplies: its options, its checks and its routes."""

    deterministic: bool = False
    allow_tf32: bool = False
    allow_copy: bool = True
    autotune: bool = False
    route: str | None = None
    dynamic: bool | None = None

    _Inputs: ClassVar[Any]
    """A NamedTuple of all that a call takes. Its fields without defaults are required."""
    _Saved: ClassVar[Any]
    _Grads: ClassVar[Any]
    _positional: ClassVar[int]
    """How many of the inputs may be passed by position."""
    _host_names: ClassVar[tuple[str, ...]] = ()
    """The inputs that may be integers or sequences on the host."""
    _route_names: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        with _checks.within(type(self).__name__):
            flags = ("deterministic", "allow_tf32", "allow_copy", "autotune")
            options: dict[str, object] = {name: _checks.flag(name, getattr(self, name)) for name in flags}
            if self.dynamic is not None:
                options["dynamic"] = _checks.flag("dynamic", self.dynamic)
            if self.route is not None:
                options["route"] = _checks.choice("route", self.route, self._route_names)
            for name, value in {**options, **self._check_options()}.items():
                object.__setattr__(self, name, value)

    def _contract(self) -> Contract:
        inputs, saved, grads = arguments_of(type(self))
        return Contract(
            *(self, inputs, self._Inputs, Group("out", self._Output), saved, grads, self._updates, self._seeded),
            *(self._specs, self._routes, self._writes_part, self._sizes, self._follows_history),
        )

    @functools.cached_property
    def _identity(self) -> str:
        """Text that is equal only for equal operations. Unlike a dataclass, a string remembers its hash."""
        return f"{type(self).__module__}.{self!r}"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached key, so that an operation pickles the same after use, and no key is stored."""
        return {name: value for name, value in self.__dict__.items() if name != "_identity"}

    @abstractmethod
    def _check_options(self) -> dict[str, object]:
        """Check the operation's own options, and return them in their plain, hashable form."""

    @abstractmethod
    def _specs(self, inputs: Any, for_backward: bool) -> Specs:
        """Check the inputs, whose arrays are specs here, and predict the results. Sizes may be symbolic.

        Without `for_backward`, only the output is needed.
        """

    @abstractmethod
    def _routes(self, inputs: Any) -> Sequence[Route]:
        """List the routes that apply to these specs, best first. There may be up to 16."""

    def _sizes(self, inputs: Any) -> Sizes | None:
        """Tell which sizes of these checked specs may change. None makes every call exact."""
        return None

    @property
    def _follows_history(self) -> bool:
        """Whether one pass may be exact and another dynamic. If not, the options alone choose."""
        return True

    @property
    def _Output(self) -> Any:
        """The NamedTuple of several outputs, or None for a single one."""
        return None

    @property
    def _updates(self) -> tuple[str, ...]:
        """The inputs that forward changes in place."""
        return ()

    @property
    def _seeded(self) -> bool:
        """Whether each call needs a `seed`."""
        return False

    def _writes_part(self, inputs: Any) -> bool:
        """Tell whether this call leaves some of `out` as it was."""
        return False

    @property
    def _traits(self) -> Traits:
        """What frameworks need to know. An operation whose backward reads `y` must say so here."""
        return Traits()


identity_of: Callable[[Definition], str] = operator.attrgetter("_identity")


def contract_of(op: Definition) -> Contract:
    return op._contract()  # noqa: SLF001


def traits_of(op: Definition) -> Traits:
    return op._traits  # noqa: SLF001


def outputs_of(op: Definition) -> Any:
    """Give the NamedTuple of several outputs, or None for a single one."""
    return op._Output  # noqa: SLF001


@functools.cache
def arguments_of(kind: type[Definition]) -> tuple[Parameters, Group, Group]:
    """Describe what all operations of a class take: the inputs, `saved`, and backward's `out`."""
    inputs = Parameters(kind._Inputs._fields, kind._positional, kind._Inputs._field_defaults, kind._host_names)  # noqa: SLF001
    return inputs, Group("saved", kind._Saved), Group("out", kind._Grads)  # noqa: SLF001
