"""The files outside docs/ that the site shows, and the links to and from them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping

from docgen.surface import ROOT


def locations() -> dict[str, str]:
    """Each file's path in the checkout, with that of its page under docs/."""
    found = {"CHANGELOG.md": "reference/changelog.md", "cudnn_py/_core/README.md": "maintaining/core.md"}
    return found | {f"examples/{path.name}": f"start/examples/{path.stem}.md" for path in ROOT.glob("examples/*.py")}


def page(path: str) -> str:
    text = (ROOT / path).read_text("utf-8")
    return text if path.endswith(".md") else f"# {path}\n\n````python\n{text}````\n"


def relink(markdown: str, uri: str, moved: Mapping[str, str]) -> str:
    """Make the links of the page at `uri`, which work in the checkout, work on the site.

    A link to any other file outside docs/ still leaves docs/ afterwards, so MkDocs reports it.
    """
    origin = next((path for path, location in moved.items() if location == uri), f"docs/{uri}")

    def rewrite(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(origin), link[0]))
        if not (ROOT / path).exists():
            return link[0]
        return posixpath.relpath(f"docs/{moved[path]}" if path in moved else path, posixpath.dirname(f"docs/{uri}"))

    return re.sub(r"(?<=\]\()[\w.][\w./-]*(?=[#)])", rewrite, markdown)
