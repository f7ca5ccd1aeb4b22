"""The files that plans and GPU descriptions are saved in: JSON with a format name, a version and a checksum."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any, TypeAlias

from cudnn_py.errors import BadParamError, NotSupportedError

PathLike: TypeAlias = str | os.PathLike[str]

_VERSION = 1


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def write(path: PathLike, what: str, content: dict[str, Any]) -> None:
    """A reader sees the old file or the new one, never a part of it."""
    document = {"format": f"cudnn_py {what}", "version": _VERSION, "sha256": _checksum(content), "content": content}
    target = Path(path)
    draft = target.parent / f"{target.name}.{uuid.uuid4().hex}"
    try:
        draft.write_text(json.dumps(document, indent=1, sort_keys=True) + "\n")
        draft.replace(target)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadParamError(f"path is {os.fspath(path)!r}, which cannot be written: {cause}") from error
    finally:
        with contextlib.suppress(OSError, ValueError):
            draft.unlink()


def read(path: PathLike, what: str) -> Any:
    subject = f"path is {os.fspath(path)!r}, which"
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise BadParamError(f"{subject} cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError):
        raise BadParamError(f"{subject} is damaged or is not a saved {what}; save it again") from None
    if not isinstance(document, dict) or document.get("format") != f"cudnn_py {what}":
        raise BadParamError(f"{subject} is not a saved {what}")
    if document.get("version") != _VERSION:
        raise NotSupportedError(
            f"{subject} has format version {document.get('version')}, but this cudnn_py reads {_VERSION}; upgrade it"
        )
    if document.get("sha256") != _checksum(document.get("content")):
        raise BadParamError(f"{subject} is damaged: its checksum does not match; save it again")
    return document["content"]
