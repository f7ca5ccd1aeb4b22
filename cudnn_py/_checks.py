"""Checks of plain arguments. A wrong type raises `TypeError`, and a wrong value `BadParamError`.

`torch.compile` traces those that check an operation's options, and in PyTorch 2.9 it takes no union in `isinstance`.
"""

from __future__ import annotations

import math
import numbers
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from cudnn_py.errors import BadParamError, CudnnError

INT_MAX = 2**31 - 1
SEED_MAX = 2**64 - 1
MOST_ITEMS = 2**27

_Item = TypeVar("_Item")
_Word = TypeVar("_Word", bound=str)


def brief(value: object) -> str:
    """A repr that is fit for a message, however large the value is."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    try:
        text = repr(value)
    except ValueError:  # Python declines to print an integer of thousands of digits
        return f"a {type(value).__name__} with a huge integer in it"
    return text if len(text) <= 80 else f"{text[:77]}..."


def integer(name: str, value: object, low: int = 0, high: int = INT_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = int(value)
    if not low <= number <= high:
        raise BadParamError(f"{name} is {brief(number)}, but must be from {low} to {high}")
    return number


def require_few(name: str, values: object) -> None:
    """Refuse a range or a broadcast array that costs nothing to make, and all of the host's memory to read."""
    if isinstance(values, range):
        is_vast = bool(values[MOST_ITEMS:])
    else:
        is_vast = isinstance(values, np.ndarray) and math.prod(size or 1 for size in values.shape) > MOST_ITEMS
    if is_vast:
        raise BadParamError(f"{name} has more than {MOST_ITEMS:,} items, which is the limit for values on the host")


def sequence(name: str, values: object) -> Sequence[Any]:
    require_few(name, values)
    if isinstance(values, np.ndarray) and values.ndim:
        return list(values.tolist())
    if isinstance(values, (str, bytes)) or not isinstance(values, Sequence):
        raise TypeError(f"{name} must be a sequence, not {type(values).__name__}")
    return values


def integers(name: str, values: object, low: int = 0, high: int = INT_MAX) -> tuple[int, ...]:
    return tuple(
        value if type(value) is int and low <= value <= high else integer(f"{name}[{i}]", value, low, high)
        for i, value in enumerate(sequence(name, values))
    )


def per_axis(name: str, value: object, check: Callable[[str, Any], _Item]) -> _Item | tuple[_Item, ...]:
    """An option that is one number for all spatial axes, or an item for each. `check` takes a name and one of them."""
    if isinstance(value, numbers.Number):
        return check(name, value)
    items = sequence(name, value)
    if not 1 <= len(items) <= 3:
        raise BadParamError(f"{name} is {brief(value)}, but must be one number, or one for each of 1 to 3 axes")
    return tuple(check(f"{name}[{axis}]", item) for axis, item in enumerate(items))


def integer_per_axis(name: str, value: object, low: int) -> int | tuple[int, ...]:
    return per_axis(name, value, lambda label, item: integer(label, item, low))


def spread(name: str, value: Any, axes: int, x: Sequence[Any] | None = None, hint: str = "") -> tuple[Any, ...]:
    """The result of `per_axis` with an item for each axis. `x` is the shape that has them."""
    if not isinstance(value, tuple):
        return (value,) * axes
    if len(value) != axes:
        needs = "must be"
        if x is not None:
            needs = f"x {tuple(x)} has {axes} {'axis' if axes == 1 else 'axes'} after (N, C), so it must be"
        raise BadParamError(f"{name} is {brief(value)}, but {needs} one number or {axes} of them{hint}")
    return value


def sides(name: str, value: object, check: Callable[[str, Any], _Item]) -> _Item | tuple[_Item, ...]:
    """One axis's padding: a number for both sides, or (before, after)."""
    if isinstance(value, numbers.Number):
        return check(name, value)
    if len(items := sequence(name, value)) != 2:
        raise BadParamError(f"{name} is {brief(value)}, but must be one number or (before, after)")
    return tuple(check(f"{name}[{side}]", item) for side, item in enumerate(items))


def real(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        number = float(value)
    except OverflowError:
        number = math.inf
    if not -math.inf < number < math.inf:  # torch.compile can trace this, unlike `math.isfinite`
        raise BadParamError(f"{name} is {brief(value)}, but must be finite")
    if not low <= number <= high:
        needed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise BadParamError(f"{name} is {brief(value)}, but must be {needed}")
    return number


def any_real(name: str, value: object, bits: int = 64) -> float:
    """A number that may be infinite or NaN, but does not become infinite as a float of that width."""
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    try:
        number = float(value)
        struct.pack({32: "<f", 64: "<d"}[bits], number)
    except OverflowError:
        raise BadParamError(f"{name} is {brief(value)}, which is too large for float{bits}") from None
    return number


def probability(name: str, value: object) -> float:
    """A dropout rate. cuDNN takes it as a float32, which must stay below 1."""
    rate = real(name, value, 0, 1)
    if rate >= 1 - 2**-25:
        raise BadParamError(f"{name} is {rate}, but must be below 1: nothing would be left to rescale")
    return rate


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def choice(name: str, value: object, choices: Collection[_Word]) -> _Word:
    if isinstance(value, str):
        for word in choices:
            if word == value:
                return word
    kind = BadParamError if isinstance(value, str) else TypeError
    raise kind(f"{name} is {brief(value)}, but must be one of {', '.join(map(repr, choices))}")


_Kind = TypeVar("_Kind")


def instance(name: str, value: object, kind: type[_Kind]) -> _Kind:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def count(number: object, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def attribute(error: CudnnError | TypeError, context: str) -> None:
    """Put the name of the operation or method that failed in front of the error's message."""
    if not str(error).startswith(context) or str(error)[len(context) :].startswith("Descriptor"):
        error.args = (f"{context}: {error}",)


@contextmanager
def within(context: str) -> Iterator[None]:
    try:
        yield
    except (CudnnError, TypeError) as error:
        attribute(error, context)
        raise
