"""The classes and helpers that the declarations are made of."""

from __future__ import annotations

import ctypes
import enum
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from typing import Protocol, TypeAlias

    class HasAsParameter(Protocol):
        @property
        def _as_parameter_(self) -> object: ...

    Pointer: TypeAlias = (
        int
        | ctypes.c_void_p
        | ctypes.c_char_p
        | ctypes._Pointer[Any]
        | ctypes.Array[Any]
        | ctypes._CArgObject
        | ctypes._CFunctionType
        | HasAsParameter
        | None
    )


class CEnum(enum.IntEnum):
    """A C enum. A value that these bindings don't know, as from a newer cuDNN, passes through."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._value_ = int(value)
        member._name_ = f"UNKNOWN_{member._value_}"
        return member

    def __reduce_ex__(self, protocol: object) -> tuple[type[Self], tuple[int]]:
        # Some Python versions pickle members by name, and an unknown value's name can't be looked up.
        return type(self), (int(self),)


class Parameter(NamedTuple):
    """One parameter of a C function."""

    name: str
    ctype: type[Any]
    const: bool = False
    """Whether it points to const data, which cuDNN only reads."""
    device: bool = False
    """Whether C declares a pointer to numbers that must be in device memory. Never set for a `void *`."""


class Prototype(NamedTuple):
    """One C function."""

    name: str
    restype: type[Any] | None
    returns_status: bool
    parameters: tuple[Parameter, ...]
    deprecated: bool
    since: tuple[int, int, int]
    """The earliest version that is known to have it."""

    def bind(self, library: ctypes.CDLL) -> ctypes._NamedFuncPointer:
        """A new foreign function, shared with no other caller. AttributeError if `library` lacks it."""
        function = library[self.name]  # unlike attribute access, this is not cached on the library
        function.argtypes = [parameter.ctype for parameter in self.parameters]
        function.restype = self.restype
        return function


def c_divide(a: int, b: int) -> int:
    """`a / b` in C, which rounds toward zero."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def c_remainder(a: int, b: int) -> int:
    """`a % b` in C, which has the sign of `a`."""
    return a - b * c_divide(a, b)
