"""How one Api differs from another, and whether code made for the first would go wrong on the second."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bindgen.model import Api, CType, Signature

ADDED, DEPRECATED, UNDEPRECATED, REMOVED, CHANGED = "added", "deprecated", "no longer deprecated", "removed", "changed"
FUNCTION, MEMBER, STRUCT, TYPE, MACRO = "function", "enum member", "struct", "type", "macro"

_VERSION_MACRO = re.compile(r"CUDNN_(VERSION|(\w+_)?(MAJOR|MINOR|PATCH|PATCHLEVEL))")
_NEWEST_GPU_MACRO = re.compile(r"CUDNN_MAX_(DEVICE_VERSION|SM_M(AJ|IN)OR_NUMBER)")
_SENTINEL = re.compile(r"\w+_COUNTS?")
# The same type on every platform that cuDNN runs on. `long` is not among them, because of Windows.
_SYNONYMS = {"int32_t": "int", "uint32_t": "unsigned int", "int64_t": "long long", "uint64_t": "unsigned long long"}


class Difference(NamedTuple):
    event: str
    kind: str
    name: str
    detail: str = ""
    """Markdown, for a change."""
    breaks: bool = False
    enum: str | None = None
    """For a member, the enum that it is in."""

    @property
    def change(self) -> str:
        """What happened to it, in plain text."""
        return self.detail.replace("`", "") or self.event


class _Declaration(NamedTuple):
    kind: str
    text: str  # all that there is to know about it, as it is shown
    enum: str | None = None


def compare(old: Api, new: Api) -> list[Difference]:
    """All differences, by name. The macros that only spell the version are left out."""
    before, after = _declarations(old), _declarations(new)
    found = []
    for name in sorted(before.keys() | after.keys()):
        kind, _, enum = after.get(name) or before[name]
        if kind == MACRO and _VERSION_MACRO.fullmatch(name):
            continue
        if name not in after:
            found.append(Difference(REMOVED, kind, name, breaks=True, enum=enum))
            continue
        if name not in before:
            found.append(Difference(ADDED, kind, name, enum=enum))
        elif changes := [*_changes(old, new, name, before[name], after[name])]:
            detail = "; ".join(text for text, _ in changes)
            found.append(Difference(CHANGED, kind, name, detail, any(breaks for _, breaks in changes), enum))
        if (name in old.deprecated) != (name in new.deprecated):
            found.append(Difference(DEPRECATED if name in new.deprecated else UNDEPRECATED, kind, name, enum=enum))
    return found


def _declarations(api: Api) -> dict[str, _Declaration]:
    kinds = {"an enum": api.enums, "a handle": api.handles, "an incomplete struct": api.incomplete}
    found = {name: _Declaration(TYPE, text) for text, names in kinds.items() for name in names}
    found |= {name: _Declaration(TYPE, "a callback") for name in api.callbacks}
    found |= {name: _Declaration(TYPE, f"`{number}`") for name, number in api.aliases.items()}
    found |= {name: _Declaration(STRUCT, "a union" if name in api.unions else "a struct") for name in api.structs}
    found |= {name: _Declaration(FUNCTION, "a function") for name in api.functions}
    found |= {name: _Declaration(MACRO, repr(value)) for name, value in api.constants.items()}
    for name, macro in api.macros.items():
        found[name] = _Declaration(MACRO, f"`({', '.join(macro.parameters)}) -> {macro.body}`")
    for enum, members in api.enums.items():
        found |= {name: _Declaration(MEMBER, repr(value), enum) for name, value in members.items()}
    return found


def _changes(old: Api, new: Api, name: str, before: _Declaration, after: _Declaration) -> Iterator[tuple[str, bool]]:
    """Each way in which a declaration changed, and whether that breaks the ABI."""
    if before.text != after.text:
        yield f"was {before.text}, is {after.text}", not _is_harmless(old, new, name, before, after)
    elif name in old.structs:
        yield from _slot_changes("field", old.structs[name], new.structs[name])
        for field, ctype in new.structs[name].items():
            if not ctype.pointers and _layout(old, ctype.base) != _layout(new, ctype.base):
                yield f"field `{field}` is a `{ctype.base}`, which changed", True
    elif name in old.functions:
        yield from _signature_changes(old.functions[name], new.functions[name])
    elif name in old.callbacks:
        yield from _signature_changes(old.callbacks[name], new.callbacks[name])
    if before.enum != after.enum:
        homes = [f"in `{enum}`" if enum else f"a {kind}" for kind, _, enum in (before, after)]
        yield f"was {homes[0]}, is {homes[1]}", False


def _is_harmless(old: Api, new: Api, name: str, before: _Declaration, after: _Declaration) -> bool:
    if before.enum and after.enum and _SENTINEL.fullmatch(name):  # one that counts the members, if they grew
        was, now = old.enums[before.enum], new.enums[after.enum]
        return max(was.values()) == was[name] < now[name] == max(now.values())
    if name in old.macros and name in new.macros:
        return _by_position(old, name) == _by_position(new, name)
    if name in old.aliases and name in new.aliases:
        return _passed(CType(old.aliases[name])) == _passed(CType(new.aliases[name]))
    return bool(_NEWEST_GPU_MACRO.fullmatch(name))


def _by_position(api: Api, name: str) -> tuple[int, list[int | str]]:
    parameters, words = api.macros[name].parameters, re.split(r"(\w+)", api.macros[name].body)
    return len(parameters), [parameters.index(word) if word in parameters else word for word in words]


def _signature_changes(old: Signature, new: Signature) -> Iterator[tuple[str, bool]]:
    if old.returns != new.returns:
        yield f"returned `{old.returns}`, returns `{new.returns}`", _passed(old.returns) != _passed(new.returns)
    yield from _slot_changes("parameter", old.parameters, new.parameters)


def _slot_changes(slot: str, old: dict[str, CType], new: dict[str, CType]) -> Iterator[tuple[str, bool]]:
    """Changes to a list of parameters or fields, which C knows by position."""
    if len(old) != len(new):
        yield from ((f"lost {slot} `{name}`", True) for name in old if name not in new)
        yield from ((f"gained {slot} `{name}`", True) for name in new if name not in old)
        pairs = [(name, name) for name in old if name in new]
    else:
        pairs = list(zip(old, new, strict=True))
    for was, now in pairs:
        if was != now and (was in new or now in old):  # even between equal types, the meaning moved
            yield f"{slot} `{now}` is where `{was}` was", True
        elif was != now:
            yield f"{slot} `{was}` is now named `{now}`", False
        if old[was] != new[now]:
            yield f"{slot} `{now}` was `{old[was]}`, is `{new[now]}`", _passed(old[was]) != _passed(new[now])


def _passed(ctype: CType) -> CType:
    """A type without what makes no difference to a caller."""
    return replace(ctype, base=_SYNONYMS.get(ctype.base, ctype.base), const=False)


def _layout(api: Api, name: str) -> object:
    """What decides the layout of a struct, through the structs inside it."""
    fields = api.structs.get(name, {}).values()
    return name in api.unions, [(_passed(ctype), ctype.pointers or _layout(api, ctype.base)) for ctype in fields]
