"""The generated files: what they should hold, how the disk differs, and writing them."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from bindgen import records
from bindgen.model import Api
from bindgen.overlay import Overlay
from bindgen.render import render

PACKAGE = "cudnn_ctypes"


class Change(NamedTuple):
    path: Path
    content: bytes | None  # None removes the file
    problem: str

    @property
    def action(self) -> str:
        return "removed" if self.content is None else "wrote"


def expected_files(bindings: Path, apis: Iterable[Api]) -> dict[Path, str]:
    """The text of every record, and of every file in the package."""
    history = sorted(apis, key=lambda api: api.version)
    device = Overlay(bindings).device_pointers(history[-1])
    files = {bindings / "api" / records.file_name(api): records.dumps(api) for api in history}
    return files | {bindings / PACKAGE / name: text for name, text in render(history, device).items()}


def pending_changes(bindings: Path, files: dict[Path, str]) -> list[Change]:
    changes = []
    for path, text in files.items():
        content = text.encode()
        if not path.exists():
            changes.append(Change(path, content, "missing"))
        elif path.read_bytes().replace(b"\r\n", b"\n") != content:  # git may check out either line end
            changes.append(Change(path, content, "differs"))
    for path in sorted((bindings / PACKAGE).rglob("*")):
        if path.is_file() and path not in files and path.parent.name != "__pycache__":
            changes.append(Change(path, None, "extra"))
    return changes


def apply(changes: list[Change]) -> None:
    """Make all the changes or, after an error or an interrupt, none."""
    with ExitStack() as undo:
        for path, content, _ in changes:  # no file is replaced until all the new ones are on disk
            if content is not None:
                if not path.parent.exists():
                    path.parent.mkdir()
                    undo.callback(path.parent.rmdir)
                undo.callback(_beside(path, "new").unlink, missing_ok=True)
                _beside(path, "new").write_bytes(content)
        for path, content, _ in changes:
            if path.exists():
                path.replace(_beside(path, "old"))
                undo.callback(_beside(path, "old").replace, path)
            else:
                undo.callback(path.unlink, missing_ok=True)
            if content is not None:
                _beside(path, "new").replace(path)
        undo.pop_all()
    for path, _, _ in changes:
        _beside(path, "old").unlink(missing_ok=True)


def _beside(path: Path, suffix: str) -> Path:
    """A name of this run's own, so that what a killed run left is only an extra file."""
    return path.with_name(f"{path.name}.{os.getpid()}.{suffix}")
