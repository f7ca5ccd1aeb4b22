"""What the generator knows about one version of cuDNN."""

import keyword
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

Version = tuple[int, int, int]
MAJOR = 9  # of the cuDNN that the bindings are for
VERSION_MACROS = ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL")

# The C number types that can be expressed, with their names in ctypes.
NUMBERS = {
    "char": "c_char",
    "signed char": "c_byte",
    "unsigned char": "c_ubyte",
    "short": "c_short",
    "unsigned short": "c_ushort",
    "int": "c_int",
    "unsigned int": "c_uint",
    "long": "c_long",
    "unsigned long": "c_ulong",
    "long long": "c_longlong",
    "unsigned long long": "c_ulonglong",
    "float": "c_float",
    "double": "c_double",
    "size_t": "c_size_t",
    **{f"{sign}int{bits}_t": f"c_{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class GeneratorError(Exception):
    """Input that the generator won't guess about. The message starts with its file and line, if any."""


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def python_name(name: str, siblings: Collection[str]) -> str:
    """The name of a parameter or field in Python: a keyword gets underscores until no sibling has that name."""
    found = name
    while keyword.iskeyword(found) or (found != name and found in siblings):
        found += "_"
    return found


class Headers(NamedTuple):
    """One release's headers, in memory."""

    main: Path  # of cudnn.h, for messages: it may lead into an archive
    files: dict[str, bytes]  # by name


@dataclass(frozen=True)
class CType:
    """A named type behind any number of pointers, or a fixed-length array of that."""

    base: str
    pointers: int = 0
    const: bool = False  # of the base, and only behind a pointer
    length: int | None = None

    def __str__(self) -> str:
        stars = " " + "*" * self.pointers if self.pointers else ""
        length = "" if self.length is None else f"[{self.length}]"
        return f"{'const ' if self.const else ''}{self.base}{stars}{length}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `str`."""
        match = re.fullmatch(r"(const )?(\w+(?: \w+)*)(?: (\*+))?(?:\[(\d+)\])?", text)
        if not match:
            raise ValueError(f"{text!r} is not a C type")
        const, base, stars, length = match.groups()
        return cls(base, len(stars or ""), bool(const), int(length) if length else None)


@dataclass(frozen=True)
class Signature:
    returns: CType
    parameters: dict[str, CType]


@dataclass(frozen=True)
class Macro:
    """A function-like macro. Its body is a Python expression."""

    parameters: list[str]
    body: str


@dataclass
class Api:
    """Every declaration, by C name. Structs are in an order where each follows those that it uses."""

    constants: dict[str, int | float] = field(default_factory=dict)
    macros: dict[str, Macro] = field(default_factory=dict)
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    handles: set[str] = field(default_factory=set)  # typedefs of an opaque pointer
    incomplete: set[str] = field(default_factory=set)  # typedefs of a struct that is never defined
    aliases: dict[str, str] = field(default_factory=dict)  # typedefs of a number; a CType names the number itself
    structs: dict[str, dict[str, CType]] = field(default_factory=dict)
    unions: set[str] = field(default_factory=set)  # which of the structs are unions
    callbacks: dict[str, Signature] = field(default_factory=dict)
    functions: dict[str, Signature] = field(default_factory=dict)
    deprecated: set[str] = field(default_factory=set)
    since: dict[str, Version] = field(default_factory=dict)  # first versions after 9.0.0 that the headers state
    places: dict[str, str] = field(default_factory=dict, compare=False)  # "file:line"; a record does not keep them

    @property
    def version(self) -> Version:
        major, minor, patch = (int(self.constants[name]) for name in VERSION_MACROS)
        return major, minor, patch

    def error(self, name: str, message: str) -> GeneratorError:
        """An error at the declaration of `name`."""
        return GeneratorError(f"{self.places[name]}: {message}")

    def type_names(self) -> set[str]:
        return {*self.enums, *self.handles, *self.incomplete, *self.aliases, *self.structs, *self.callbacks}

    def members(self) -> dict[str, int]:
        """The members of all the enums."""
        return {name: value for members in self.enums.values() for name, value in members.items()}

    def names(self) -> set[str]:
        return {*self.constants, *self.macros, *self.type_names(), *self.members(), *self.functions}
