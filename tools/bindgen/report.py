"""The report, in Markdown: what to do, and the differences between two versions as a section for the changelog."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby

from bindgen import diff
from bindgen.diff import Difference
from bindgen.model import Version, dotted
from bindgen.usage import Usage

_EVENTS = [diff.ADDED, diff.DEPRECATED, diff.UNDEPRECATED, diff.REMOVED, diff.CHANGED]
_KINDS = [diff.FUNCTION, diff.MEMBER, diff.STRUCT, diff.TYPE, diff.MACRO]
_WIDTH = 120


def to_do(actions: list[str]) -> str:
    return "### To do\n\n" + ("\n".join(map(_bullet, actions)) or "Nothing.")


def markdown(old: Version, new: Version, differences: list[Difference], usage: Usage) -> str:
    blocks = [f"### cuDNN {dotted(old)} to {dotted(new)}", _summary(differences)]
    for event in _EVENTS:
        chosen = [entry for entry in differences if entry.event == event]
        chosen.sort(key=lambda entry: (_KINDS.index(entry.kind), entry.enum or ""))
        if chosen:
            blocks += [f"#### {event.capitalize()}", "\n".join(map(_bullet, _items(chosen, usage)))]
    return "\n\n".join(blocks)


def _summary(differences: list[Difference]) -> str:
    if not differences:
        return "The API is the same."
    events = [entry.event for entry in differences]
    counts = ", ".join(f"{events.count(event)} {event}" for event in _EVENTS if event in events)
    breaks = sum(entry.breaks for entry in differences)
    return f"{counts}. " + (f"**{breaks} ABI break{'s' * (breaks > 1)}.**" if breaks else "No ABI break.")


def _items(differences: list[Difference], usage: Usage) -> Iterator[str]:
    """An item for each difference that needs a look, and one for each run of names about which no more is said."""
    for (kind, enum), group in groupby(differences, lambda entry: (entry.kind, entry.enum)):
        plain = []
        for entry in group:
            files = [] if entry.event == diff.ADDED else usage.files(entry.name, enum)
            if entry.detail or entry.breaks or files:
                yield _item(entry, files)
            else:
                plain.append(entry.name)
        if plain:
            plural = "s" * (len(plain) > 1)
            yield f"{f'`{enum}` member' if enum else kind.capitalize()}{plural}: {code(plain)}"


def _item(entry: Difference, files: list[str]) -> str:
    mark = "**ABI break.** " if entry.breaks else ""
    detail = f": {entry.detail}" if entry.detail else ""
    touches = f" Touches {code(files)}." if files else ""
    return f"{mark}{entry.kind.capitalize()} `{entry.name}`{detail}.{touches}"


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _bullet(text: str) -> str:
    """Lines break only outside code spans, so that none can start with an operator and pass for a list item."""
    parts = text.split("`")
    glued = "`".join(part.replace(" ", "\0") if index % 2 else part for index, part in enumerate(parts))
    lines = textwrap.wrap(glued, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "- " + "\n  ".join(lines).replace("\0", " ")
