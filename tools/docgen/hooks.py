"""MkDocs's hooks: they add the pages that docs/ does not hold, and link public names to theirs."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # MkDocs loads this file by its path

from docgen import api_pages, outside, surface
from docgen.view import View

_CODE = re.compile(r"<(a|autoref|h[1-6]|pre)\b.*?</\1>|<code>([\w.]+)(?:\(\))?</code>", re.DOTALL)
"""Inline code that is a name, after the elements in which it must not become a link."""
_identifiers: dict[str, str] = {}


def on_files(files: Any, config: Any) -> None:
    handler = config.plugins["mkdocstrings"].get_handler("python")
    package = handler.collect("cudnn_py", handler.get_options({}))
    sections = surface.sections(package)
    pages = {f"reference/api/{name}.md": text for name, text in api_pages.pages(sections)}
    pages |= {location: outside.page(path) for path, location in outside.locations().items()}
    for uri, text in pages.items():
        files.append(File.generated(config, uri, content=text))
    _identifiers.clear()
    _identifiers.update(api_pages.identifiers(sections))
    package.modules_collection.set_member("cudnn_py", View(sections).package)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    return outside.relink(markdown, page.file.src_uri, outside.locations())


def on_page_content(html: str, page: Any, **_: Any) -> str:
    def link(match: re.Match[str]) -> str:
        identifier = _identifiers.get(match[2])
        if not identifier or page.file.src_uri == f"reference/api/{identifier.removeprefix('cudnn_py.')}.md":
            return match[0]
        return f'<autoref identifier="{identifier}">{match[0]}</autoref>'

    return _CODE.sub(link, html)
