"""Gives cuDNN's enum members lower-case names, and tells which cuDNN versions have each."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Mapping
from typing import TypeVar

import cudnn_ctypes as c
from cudnn_py import _checks, _foreign, loader
from cudnn_py.errors import BadParamError, CudnnError, NotSupportedError

_Enum = TypeVar("_Enum", bound=c.CEnum)

_PREFIXES: dict[type[c.CEnum], str] = {
    c.cudnnBackendAttributeName_t: "CUDNN_ATTR_",
    c.cudnnBackendAttributeType_t: "CUDNN_TYPE_",
    c.cudnnBackendBehaviorNote_t: "CUDNN_BEHAVIOR_NOTE_",
    c.cudnnBackendDescriptorType_t: "CUDNN_BACKEND_",
    c.cudnnBackendKnobType_t: "CUDNN_KNOB_TYPE_",
    c.cudnnBackendNumericalNote_t: "CUDNN_NUMERICAL_NOTE_",
    c.cudnnPointwiseMode_t: "CUDNN_POINTWISE_",
    c.cudnnReduceTensorOp_t: "CUDNN_REDUCE_TENSOR_",
}
_SENTINELS = ("_TYPE_COUNT", "_TYPE_COUNTS")


def _is_known(value: c.CEnum) -> bool:
    return value.name in type(value).__members__ and not value.name.endswith(_SENTINELS)


def _unknown(kind: type[c.CEnum]) -> str:
    return f"unknown_{_PREFIXES[kind].removeprefix('CUDNN_').lower()}"


def word(value: c.CEnum) -> str:
    """Name a member in lower case. A value from a later cuDNN gets a name such as "unknown_knob_type_50".

    So does the value of an enum's closing count, which is the first that a later cuDNN gives to a new member.
    """
    if not _is_known(value):
        return f"{_unknown(type(value))}{value.value}"
    return _shorten(value.name, type(value))


def _shorten(name: str, kind: type[c.CEnum]) -> str:
    text = name.removeprefix(_PREFIXES[kind]).lower()
    return text.removesuffix("_descriptor") if kind is c.cudnnBackendDescriptorType_t else text


@functools.cache
def words(kind: type[c.CEnum]) -> Mapping[str, int]:
    return {_shorten(name, kind): value for name, value in kind.__members__.items() if _is_known(value)}


def from_word(text: str, kind: type[_Enum]) -> _Enum | None:
    """Find the member that `word` names so, or None.

    An "unknown" name still works once the bindings know the real one.
    """
    if text in words(kind):
        return kind(words(kind)[text])
    number = re.fullmatch(rf"{_unknown(kind)}([0-9]{{1,9}})", text)
    return kind(int(number[1])) if number else None


def member(name: str, value: object, kind: type[_Enum]) -> _Enum:
    """Convert the argument `name` to a member of the enum. It may be a member, its number or its lower-case name."""
    if isinstance(value, str):
        if (found := from_word(value, kind)) is not None:
            return found
        near = difflib.get_close_matches(value.lower(), words(kind), cutoff=0.5)
        advice = f"; the nearest are {', '.join(map(repr, near))}" if near else ""
        raise BadParamError(f"{name} is {_checks.brief(value)}, which names no {kind.__name__}{advice}")
    if isinstance(value, c.CEnum) and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")
    return kind(_checks.integer(name, value))


def known_member(name: str, value: object, kind: type[_Enum]) -> _Enum:
    """Convert like `member`, but raise `NotSupportedError` for a value that the bindings don't know."""
    found = member(name, value, kind)
    if not _is_known(found):
        raise NotSupportedError(
            f"{name} is {found.value}, a {kind.__name__} that the bindings don't know; "
            "if a later cuDNN has it, upgrade cudnn_py or use a BackendDescriptor"
        )
    return found


@functools.cache
def _arrivals(kind: type[c.CEnum]) -> Mapping[int, tuple[tuple[int, ...], str]]:
    """For each value, the earliest version that is known to have it, and its name there: some have been renamed."""
    found = [((c.SINCE.get(name, ()), name), int(value)) for name, value in kind.__members__.items()]
    return {value: arrival for arrival, value in sorted(found, reverse=True)}


def too_new(value: c.CEnum, refusal: CudnnError | None = None) -> NotSupportedError | None:
    """Make the error for a member that the loaded cuDNN is known to lack, or return None.

    Where cuDNN can be asked, ask first and pass its `refusal`, since the headers date some members too late.
    A member that it may lack then gets an error too.
    """
    since, name = _arrivals(type(value)).get(value, ((), ""))
    if not since or (version := loader.load().version) >= since:
        return None
    loaded, cure = _foreign.dotted(version), f"cuDNN {_foreign.dotted(since)} has it"
    is_recorded = any(version <= recorded < since for recorded in c.RECORDED_VERSIONS)
    if is_recorded or (refusal is None and name in c.STATED):
        return NotSupportedError(f"{value.name} is not in cuDNN {loaded}; {cure}")
    if refusal is None:
        return None
    return NotSupportedError(f"{value.name} may not be in cuDNN {loaded}, which refused it; {cure}\n  {refusal}")
