"""A C header, as an Api. Whatever is not recognized here is an error, never skipped."""

import re
from dataclasses import replace
from typing import Any

from clang.cindex import AvailabilityKind, CursorKind, LinkageKind, TypeKind

from bindgen.frontend import Cursor, error_at, name_of, place_of, translate
from bindgen.macros import add_macros
from bindgen.model import MAJOR, NUMBERS, VERSION_MACROS, Api, CType, GeneratorError, Headers, Signature

_ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)
_RECORDS = (CursorKind.STRUCT_DECL, CursorKind.UNION_DECL)
_TAGS = (CursorKind.ENUM_DECL, *_RECORDS)
_MENTIONS = (CursorKind.INCLUSION_DIRECTIVE, CursorKind.MACRO_INSTANTIATION)
_SINCE = re.compile(r"@since cuDNN (\d+)\.(\d+)\.(\d+)")


def parse(headers: Headers) -> Api:
    unit = translate(headers)
    for diagnostic in unit.diagnostics:  # after a mere warning, clang may have assumed `int` for a type
        for place in (diagnostic, *diagnostic.children):  # sometimes only its note is in a file
            if place.location.file is not None:
                raise error_at(place, diagnostic.spelling)
        raise GeneratorError(f"{headers.main}: {diagnostic.spelling}")

    api = Api()
    macros, tags, named_tags = [], [], []
    for cursor in unit.cursor.get_children():
        if cursor.location.file is None or cursor.kind in _MENTIONS:
            continue  # the compiler's own macros have no file
        if cursor.kind == CursorKind.MACRO_DEFINITION:
            macros.append(cursor)
        elif cursor.kind in _TAGS:
            tags.append(cursor)
        elif cursor.kind == CursorKind.TYPEDEF_DECL:
            _add_typedef(api, cursor)
            named_tags.append(cursor.underlying_typedef_type.get_canonical().get_declaration())
        elif cursor.kind == CursorKind.FUNCTION_DECL and not cursor.is_definition():
            if cursor.mangled_name != cursor.spelling:
                raise error_at(cursor, f"can't express {cursor.spelling}, whose symbol has another name")
            if cursor.linkage != LinkageKind.EXTERNAL:
                raise error_at(cursor, f"can't express {cursor.spelling}, which is static")
            api.functions[_declare(api, cursor)] = _signature(api, cursor, cursor.type)
        else:
            raise error_at(cursor, f"can't express {cursor.spelling} ({cursor.kind.name})")
    for tag in tags:
        if tag.is_definition() and tag not in named_tags:
            raise error_at(tag, "can't express an enum, struct or union that has no typedef")

    add_macros(api, headers, macros)
    for name in VERSION_MACROS:
        if name not in api.constants:
            raise GeneratorError(f"{headers.main}: {name} is not defined")
    return api


def _declare(api: Api, cursor: Cursor) -> str:
    """The name of a declaration, after noting its place, its first version and whether it is deprecated."""
    api.places[cursor.spelling] = place_of(cursor)
    if stated := _SINCE.search(cursor.raw_comment or ""):
        version = int(stated[1]), int(stated[2]), int(stated[3])
        if version > (MAJOR, 0, 0):
            api.since[cursor.spelling] = version
    if cursor.availability == AvailabilityKind.DEPRECATED:
        api.deprecated.add(cursor.spelling)
    return name_of(cursor)


def _add_typedef(api: Api, cursor: Cursor) -> None:
    if cursor.spelling in NUMBERS:
        return  # from the stand-in headers; ctypes has these already
    if cursor.spelling in api.structs and cursor == cursor.canonical:
        raise error_at(cursor, f"can't express {cursor.spelling}, which is also our name for an inner struct or union")
    name, target = _declare(api, cursor), cursor.underlying_typedef_type
    tag, pointee = target.get_declaration(), target.get_pointee().get_canonical()
    if cursor.type.get_align() != target.get_align():
        raise error_at(cursor, f"can't express {name}, which has an alignment of its own")
    if tag.kind == CursorKind.ENUM_DECL:
        api.enums[name] = _members(api, tag)
    elif tag.kind in _RECORDS and tag.get_definition() is None:
        api.incomplete.add(name)
    elif tag.kind in _RECORDS:
        _add_record(api, name, tag.get_definition())
    elif pointee.kind == TypeKind.FUNCTIONPROTO:
        api.callbacks[name] = _signature(api, cursor, target.get_pointee())
    elif pointee.kind == TypeKind.VOID or (pointee.kind == TypeKind.RECORD and pointee.get_size() < 0):
        api.handles.add(name)
    elif api.aliases.get(target.spelling, target.spelling) in NUMBERS:
        api.aliases[name] = api.aliases.get(target.spelling, target.spelling)
    else:
        raise error_at(cursor, f"can't express {name}, a typedef of '{target.spelling}'")


def _members(api: Api, enum: Cursor) -> dict[str, int]:
    members = [child for child in enum.get_children() if child.kind == CursorKind.ENUM_CONSTANT_DECL]
    if enum.type.get_size() != 4 or any(member.enum_value >= 2**31 for member in members):
        raise error_at(enum, "can't express an enum that is not stored as an int")
    return {_declare(api, member): member.enum_value for member in members}


def _add_record(api: Api, name: str, record: Cursor) -> None:
    """Add a struct or union, which must be laid out as ctypes will lay it out."""
    is_union = record.kind == CursorKind.UNION_DECL
    children = list(record.get_children())
    inner = [child for child in children if child.kind in _RECORDS and child.is_definition()]
    typed = [_element(child).get_declaration() for child in children if child.kind == CursorKind.FIELD_DECL]
    for child in inner:
        if child not in typed:
            raise error_at(child, "can't express an inner struct or union that is not the type of a named field")
    fields = {}
    end, alignment = 0, 1
    for field in children:
        if field.kind in _RECORDS:
            continue  # it comes again with its field
        if field.kind != CursorKind.FIELD_DECL:
            raise error_at(field, f"can't express {field.kind.name} inside a struct")
        if field.is_bitfield():
            raise error_at(field, f"can't express the bit field {field.spelling}")
        if (declaration := _element(field).get_declaration()) in inner:
            ctype = CType(_add_inner_record(api, f"{name}_{name_of(field)}", declaration))
        else:
            ctype = _ctype(api, field, _element(field))
        if field.type.kind == TypeKind.CONSTANTARRAY:
            ctype = replace(ctype, length=field.type.element_count)
        if ctype.base in api.callbacks:
            raise error_at(field, f"can't express {field.spelling}, a callback inside a struct")
        natural = field.type.get_canonical().get_align()
        offset = 0 if is_union else end + -end % natural
        if field.get_field_offsetof() != 8 * offset:
            raise error_at(field, f"can't express {field.spelling}, which is packed or over-aligned")
        end, alignment = offset + field.type.get_size(), max(alignment, natural)
        fields[name_of(field)] = ctype
    if not fields or record.type.get_align() != alignment:
        raise error_at(record, "can't express a struct that is empty, packed or over-aligned")
    api.structs[name] = fields
    if is_union:
        api.unions.add(name)


def _element(field: Cursor) -> Any:
    """The type of a field or, for an array, of its elements."""
    return field.type.element_type if field.type.kind == TypeKind.CONSTANTARRAY else field.type


def _add_inner_record(api: Api, name: str, record: Cursor) -> str:
    """C gives no type name to a struct or union that is defined inside another, so it gets one of ours."""
    if name in api.places:
        raise error_at(record, f"can't express an inner struct or union, since its name {name} is taken")
    api.places[name] = place_of(record)
    _add_record(api, name, record)
    return name


def _signature(api: Api, cursor: Cursor, function: Any) -> Signature:
    if function.kind != TypeKind.FUNCTIONPROTO or function.is_function_variadic():
        raise error_at(cursor, f"can't express {cursor.spelling}, which has no fixed list of parameters")
    if "__attribute__" in function.get_canonical().spelling.replace("__attribute__((noreturn))", ""):
        raise error_at(cursor, f"can't express {cursor.spelling}, which has a calling convention of its own")
    returns = _ctype(api, cursor, function.get_result())
    parameters = {}
    for parameter in cursor.get_children():
        if parameter.kind != CursorKind.PARM_DECL:
            continue
        if parameter.type.kind in _ARRAYS:  # C passes an array as a pointer
            const = parameter.type.get_canonical().is_const_qualified()
            ctype = _pointer_to(_ctype(api, parameter, parameter.type.element_type), parameter, const)
        else:
            ctype = _ctype(api, parameter, parameter.type)
        parameters[name_of(parameter)] = ctype
    if len(parameters) != len(function.argument_types()):
        raise error_at(cursor, f"can't express {cursor.spelling}, whose parameters have no names")
    return Signature(returns, parameters)


def _ctype(api: Api, owner: Cursor, ctype: Any) -> CType:
    if ctype.kind == TypeKind.POINTER:
        pointee = ctype.get_pointee()
        return _pointer_to(_ctype(api, owner, pointee), owner, pointee.is_const_qualified())
    base = ctype.spelling.removeprefix("const ")
    base = api.aliases.get(base, base)
    if base != "void" and base not in NUMBERS and base not in api.type_names():
        raise error_at(owner, f"can't express the type '{ctype.spelling}' in {owner.spelling}")
    return CType(base)


def _pointer_to(pointee: CType, owner: Cursor, const: bool) -> CType:
    if const and pointee.pointers:
        raise error_at(owner, f"can't express {owner.spelling}, a pointer to a const pointer")
    return CType(pointee.base, pointee.pointers + 1, pointee.const or const)
