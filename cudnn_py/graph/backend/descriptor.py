"""`BackendDescriptor`, which owns a backend descriptor of any type."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, Self

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.errors import BadParamError, CudnnError
from cudnn_py.graph.backend import attributes as values
from cudnn_py.graph.backend import enums
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner, require_open

_Kind = c.cudnnBackendDescriptorType_t
_Attribute = c.cudnnBackendAttributeName_t
_Type = c.cudnnBackendAttributeType_t
_DEFAULT_COUNT = 64  # some attributes answer a query for their count with 0, and yet have values


class BackendDescriptor(Owner):
    """Owns a descriptor of cuDNN's backend API, of any type, and keeps alive the descriptors that it is given.

    `kind`, attributes and types are members of cuDNN's enums, or their names in lower case without the common parts:
    "tensor", "tensor_dimensions", "int64". With `attributes`, it sets them and finalizes. Without, call `set` and then
    `finalize`, after which it cannot be changed.
    """

    _shown = ("kind", "finalized")
    kind: str
    finalized: bool
    _held: list[object]

    def __init__(self, kind: str | int, attributes: Mapping[Any, Any] | None = None) -> None:
        member = enums.member("kind", kind, _Kind)
        self._set(kind=enums.word(member), finalized=False, _held=[])
        try:
            self._create("cudnnBackendCreateDescriptor", "cudnnBackendDestroyDescriptor", member, parents=self._held)
        except CudnnError as error:
            raise enums.too_new(member, error) or error from None
        if attributes is not None:
            if not isinstance(attributes, Mapping):
                raise TypeError(f"attributes must be a mapping, not {type(attributes).__name__}")
            for attribute, value in attributes.items():
                self.set(attribute, value)
            self.finalize()

    def set(self, attribute: str | int, value: Any, type: str | int | None = None) -> Self:
        """Set an attribute to one value or a sequence of them.

        Without `type`, an int is "int64", a float "double", a bool "boolean", a string "char", and an enum member,
        NumPy dtype, `Fraction`, `Handle` or descriptor its own type.
        """
        name = enums.member("attribute", attribute, _Attribute)
        try:
            if self.finalized:
                raise BadParamError(f"this {self.kind} descriptor is finalized, and cannot be changed; build a new one")
            _checks.require_few("value", value)
            given = None if type is None else _type_word(type)
            items = _encoded(value) if isinstance(value, str) and given in (None, "char") else value
            if isinstance(items, str) or not isinstance(items, Sequence):
                items = items.tolist() if getattr(items, "ndim", 0) and hasattr(items, "tolist") else [items]
            kind = given or _type_of(items)
            if kind in ("handle", "backend_descriptor"):
                owner = Handle if kind == "handle" else BackendDescriptor
                items = [require_open("value", item, owner)._as_parameter_ for item in items]
            elif (kind == "char") != isinstance(items, bytes):
                raise TypeError(f"value is {_checks.brief(value)}, but type 'char' and strings only go together")
            array = values.encode(kind, items)
            self._call(raw.cudnnBackendSetAttribute, name, kind, len(array), array)
        except (CudnnError, TypeError) as error:
            _checks.attribute(error, name.name)
            raise
        if kind in ("handle", "backend_descriptor", "void_ptr"):
            self._held.extend(items)
        return self

    def finalize(self) -> Self:
        """Have cuDNN check the attributes. Finalizing twice is fine."""
        if not self.finalized:
            with _checks.within(f"the {self.kind} descriptor"):
                raw.cudnnBackendFinalize(self)
            self._set(finalized=True)
        return self

    def get(self, attribute: str | int, type: str | int) -> Any:
        """Read an attribute's values, as a tuple or, for type "char", as a string.

        For descriptors, use `get_descriptors`.
        """
        name, kind = enums.member("attribute", attribute, _Attribute), _type_word(type)
        with _checks.within(name.name):
            if kind == "backend_descriptor":
                raise BadParamError("type is 'backend_descriptor', but those are read with get_descriptors()")
            array = values.buffer(kind, self._count(name, kind))
            return values.decode(kind, array, self._fetch(name, kind, array))

    def get_descriptors(self, attribute: str | int, kind: str | int) -> tuple[BackendDescriptor, ...]:
        """Read an attribute whose values are descriptors of that `kind`."""
        name = enums.member("attribute", attribute, _Attribute)
        with _checks.within(name.name):
            found = [BackendDescriptor(kind) for _ in range(self._count(name, "backend_descriptor"))]
            array = values.encode("backend_descriptor", [item.ptr for item in found])
            del found[self._fetch(name, "backend_descriptor", array) :]
        for item in found:
            item._filled_by(self)  # noqa: SLF001
        return tuple(found)

    def close(self) -> None:
        super().close()
        self._set(_held=[])  # the C object holds the old list for as long as it lives

    def _filled_by(self, parent: BackendDescriptor) -> None:
        """Record that cuDNN has filled in this descriptor from `parent`, which must then outlive it."""
        self._held.append(parent._as_parameter_)
        self._set(finalized=True)

    def _count(self, name: _Attribute, kind: str) -> int:
        count = ctypes.c_int64()
        self._call(raw.cudnnBackendGetAttribute, name, kind, 0, ctypes.byref(count), None)
        return count.value or _DEFAULT_COUNT

    def _fetch(self, name: _Attribute, kind: str, array: Any) -> int:
        """Read the values into `array` and return their number, which may be less than `_count` gave."""
        count = ctypes.c_int64()
        self._call(raw.cudnnBackendGetAttribute, name, kind, len(array), ctypes.byref(count), array)
        return min(count.value, len(array))

    def _call(self, function: Any, name: _Attribute, kind: str, *arguments: object) -> None:
        try:
            function(self, name, enums.member("type", kind, _Type), *arguments)
        except CudnnError as error:
            raise enums.too_new(name, error) or error from None


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadParamError(f"value is {_checks.brief(text)}, which is not valid Unicode") from None


def _type_word(type: str | int) -> str:
    return enums.word(enums.member("type", type, _Type))


def _type_of(items: Sequence[Any]) -> str:
    if isinstance(items, bytes):
        return "char"
    if not items:
        raise TypeError("value is empty, so its attribute type cannot be told; give type=")
    if isinstance(items[0], Owner):
        return "handle" if isinstance(items[0], Handle) else "backend_descriptor"
    return values.infer_type(items[0])
