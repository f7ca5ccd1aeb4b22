"""Calls into C: binding a symbol, converting its arguments without loss, and explaining a failure."""

from __future__ import annotations

import ctypes
import functools
import numbers
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from cudnn_ctypes import PROTOTYPES, Parameter, cudnnCallback_t, cudnnStatus_t
from cudnn_py import _checks, loader
from cudnn_py.errors import BadParamError, ClosedError, CudnnError, NotSupportedError, from_status
from cudnn_py.loader.library import release_of, why_unloaded
from cudnn_py.loader.names import VARIABLE, cudnn_wheel

_REASON_BYTES = 16384
_FLOAT_BITS: dict[Any, int] = {ctypes.c_float: 32, ctypes.c_double: 64}
_discarded = ctypes.create_string_buffer(1)

diagnose: Callable[[str, int, str], CudnnError | None] | None = None
"""Set by the layer that knows the driver. It gives a failure's true cause, if that lies outside cuDNN."""


class Deferred:
    """An argument that is only known at launch. `convert` leaves it in place."""

    __slots__ = ()


def dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def needs_full_library(what: str) -> str:
    """The sentence which says that `what` cannot be done with the JIT-only cuDNN that is loaded, and what can do it."""
    library = loader.load()
    unset = f", and unset {VARIABLE}" if os.environ.get(VARIABLE) else ""
    return (
        f"{what} needs the full cuDNN, but this is the JIT-only {dotted(library.version)}; "
        f"install {cudnn_wheel(library.cuda_version[0])}{unset}"
    )


@functools.cache
def function(name: str) -> Callable[..., Any]:
    """The bare foreign function, which checks nothing."""
    library, prototype = loader.load(), PROTOTYPES[name]
    try:
        bound = prototype.bind(library.cdll)
    except AttributeError:
        raise NotSupportedError(
            f"{name} is not in cuDNN {dotted(library.version)}; cuDNN {dotted(prototype.since)} has it",
            function=name,
        ) from None
    if library.jit_only and name not in release_of(library).symbols:
        raise NotSupportedError(needs_full_library(name), function=name)
    return bound


@functools.cache
def untyped(name: str) -> Callable[..., int]:
    """A function that returns a status and converts nothing, which is faster. It takes what `prepare` gives."""
    function(name)
    return loader.load().cdll[name]


as_pointer: Callable[[int | None], Any] = ctypes.c_void_p.from_param
"""Turns an address into the form that ctypes passes on as it is. A `c_void_p` would be converted at each call."""


def prepare(name: str, arguments: Sequence[Any]) -> list[Any]:
    """Do once to `convert`'s result what ctypes would do to it in each call. The caller keeps that result alive."""
    return [
        value if isinstance(value, Deferred) else _prepared(parameter.ctype.from_param(value))
        for parameter, value in zip(PROTOTYPES[name].parameters, arguments, strict=True)
    ]


def _prepared(value: Any) -> Any:
    if isinstance(value, ctypes.c_void_p):
        return as_pointer(value.value)
    return as_pointer(ctypes.addressof(value)) if isinstance(value, ctypes.Array) else value


def forget_reason() -> None:
    """cuDNN keeps a thread's last message until it is read, so an old one could be blamed on a new call."""
    function("cudnnGetLastErrorString")(_discarded, 1)


def take_reason() -> str:
    buffer = ctypes.create_string_buffer(_REASON_BYTES)
    function("cudnnGetLastErrorString")(buffer, _REASON_BYTES)
    return buffer.value.decode(errors="replace").strip()


def failure(name: str, status: int, fresh: bool = True) -> CudnnError:
    """`fresh` tells whether `forget_reason` came before the call."""
    reason = take_reason()
    if diagnose and (cause := diagnose(name, status, reason)):
        return cause
    if reason and not fresh:
        reason = f"cuDNN's last message, which may be from an earlier call: {reason}"
    if status == cudnnStatus_t.CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE and loader.load().jit_only:
        reason = needs_full_library("it") + (f" ({reason})" if reason else "")
    elif status == cudnnStatus_t.CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
        reason = why_unloaded(loader.load()) or reason
    return from_status(status, name, reason, _newer_status_name(status))


def _newer_status_name(status: int) -> str:
    """The library's name for a status that the bindings lack. Otherwise, or if it has none either, nothing."""
    if cudnnStatus_t(status).name in cudnnStatus_t.__members__:
        return ""
    text: str = (function("cudnnGetErrorString")(status) or b"").decode(errors="replace")
    return text if text.startswith("CUDNN_STATUS_") else ""


@functools.cache
def _integer_range(ctype: Any) -> tuple[int, int] | None:
    code = getattr(ctype, "_type_", None)
    if not isinstance(code, str) or code not in "bBhHiIlLqQP":
        return None
    bits = 8 * ctypes.sizeof(ctype)
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if code.islower() else (0, 2**bits - 1)


def _array(parameter: Parameter, values: Sequence[Any]) -> Any:
    element = getattr(parameter.ctype, "_type_", None)
    if not parameter.const or not isinstance(element, type):
        raise TypeError(f"{parameter.name} must be a pointer or a ctypes array, not {type(values).__name__}")
    _checks.require_few(parameter.name, values)
    if limits := _integer_range(element):
        values = _checks.integers(parameter.name, values, *limits)
    elif element in _FLOAT_BITS:
        values = [_checks.any_real(parameter.name, value, _FLOAT_BITS[element]) for value in values]
    return (element * len(values))(*values)  # type: ignore[operator]


def _argument(parameter: Parameter, value: Any) -> Any:
    if isinstance(value, Deferred):
        return value
    ctype: Any = parameter.ctype
    if ctype in _FLOAT_BITS and isinstance(value, numbers.Real):
        return _checks.any_real(parameter.name, value, _FLOAT_BITS[ctype])
    if isinstance(value, numbers.Integral):
        # ctypes would drop the high bits without a word.
        if limits := _integer_range(ctype):
            return _checks.integer(parameter.name, int(value), *limits)
        if issubclass(parameter.ctype, ctypes._Pointer):  # noqa: SLF001
            return ctypes.cast(_checks.integer(parameter.name, value, 0, 2**64 - 1), parameter.ctype)
    elif isinstance(value, list | tuple | range):
        return _array(parameter, value)
    elif value is None and parameter.ctype is cudnnCallback_t:
        return cudnnCallback_t()
    try:
        value = getattr(value, "_as_parameter_", value)
        parameter.ctype.from_param(value)
    except ClosedError as error:
        raise ClosedError(f"{parameter.name}: {error}") from None
    except OverflowError:
        raise BadParamError(f"{parameter.name} is too large for a C {parameter.ctype.__name__}") from None
    except TypeError:
        raise TypeError(
            f"{parameter.name} must convert to {parameter.ctype.__name__}, but is {_checks.brief(value)}"
        ) from None
    if hasattr(value, "__index__") and (limits := _integer_range(ctype)):  # ctypes truncates these too
        return _checks.integer(parameter.name, operator.index(value), *limits)
    return value


def convert(name: str, arguments: Sequence[Any]) -> list[Any]:
    """The arguments as the bare function takes them. The result keeps their descriptors alive."""
    parameters = PROTOTYPES[name].parameters
    try:
        if len(arguments) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"takes {len(parameters)} arguments ({names}), but got {len(arguments)}")
        return list(map(_argument, parameters, arguments))
    except (CudnnError, TypeError) as error:
        _checks.attribute(error, name)
        raise
