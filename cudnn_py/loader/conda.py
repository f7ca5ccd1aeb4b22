"""What conda recorded about a folder of libraries, and its commands."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from cudnn_py.loader import names

_CUDNN = ("cudnn", "libcudnn", "cudnn-jit", "libcudnn-jit")


def running_prefix() -> Path | None:
    """The conda environment that this Python belongs to, activated or not."""
    return Path(sys.prefix) if os.path.isdir(Path(sys.prefix, "conda-meta")) else None


def prefix_of(folder: Path) -> Path | None:
    """The conda environment that keeps its libraries in this folder."""
    prefixes = (prefix for prefix in folder.parents[:3] if folder in names.prefix_folders(str(prefix)))
    return next((prefix for prefix in prefixes if os.path.isdir(prefix / "conda-meta")), None)


def installed(prefix: Path | None, *packages: str) -> list[str]:
    """Those of the packages that it has, as `name=version`. Its records are named `name-version-build.json`."""
    records = (
        (record for name in packages for record in prefix.glob(f"conda-meta/{name}-[0-9]*.json")) if prefix else ()
    )
    return ["=".join(record.stem.rsplit("-", 2)[:2]) for record in records]


def cudnn_packages(folder: Path) -> list[str]:
    return installed(prefix_of(folder), *_CUDNN)


def install(prefix: Path, *requirements: str) -> str:
    return f'conda install --prefix "{prefix}" --channel conda-forge {" ".join(requirements)}'


def reinstall(prefix: Path, *requirements: str) -> str:
    return f'conda install --force-reinstall --prefix "{prefix}" {" ".join(requirements)}'
