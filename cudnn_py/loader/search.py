"""Where libraries are looked for, and in which order. Nothing here loads one.

cuda-pathfinder searches the same places, but it can only find a library by loading it, and takes
whichever CUDA version it meets first.
"""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from cudnn_py.errors import LibraryError
from cudnn_py.loader import conda, cures, names
from cudnn_py.loader.wheel import wheels_in

INSTALL = f"Set {names.VARIABLE} to a {names.MAIN}, or install cuDNN"
CORRECT_VARIABLE = f"Set {names.VARIABLE} to the path of a {names.MAIN}, or unset it."
_COMMONEST_CUDA = 12  # whose builds run with every driver that cudnn_py does


def requested_cudnn() -> Path | None:
    """The main library that the environment variable names, if it is set."""
    value = os.environ.get(names.VARIABLE)
    if not value:
        return None
    path = Path(os.path.expanduser(value)).absolute()
    if os.path.isdir(path):  # Another major version is let through, to be refused for what it is.
        path = _first(names.MAIN, [path]) or min(path.glob(names.ANY_MAIN), default=path / names.MAIN)
    if not os.path.isfile(path):
        raise LibraryError(f"{names.VARIABLE} names {path}, which does not exist.\n  {CORRECT_VARIABLE}")
    return path


def cudnn_folders() -> list[Path]:
    """Every folder in which cuDNN is looked for, in order."""
    return [*_wheel_folders(names.CUDNN_WHEEL_FOLDERS), *_conda_folders(), *_system_folders()]


def installed_cudnn() -> Path:
    """The main library of the first cuDNN 9 among wheels, conda and the system. A JIT-only one comes last."""
    folders = cudnn_folders()
    found = [folder for folder in folders if os.path.isfile(folder / names.MAIN)]
    if path := _first(names.MAIN, itertools.chain(itertools.filterfalse(is_jit_only, found), found)):
        return path
    cure = f"{INSTALL}: {cures.install_cudnn(conda.running_prefix(), _COMMONEST_CUDA)}"
    for folder in folders:
        for other in sorted(folder.glob(names.ANY_MAIN)) if os.access(folder, os.R_OK) else ():
            if not other.name.startswith(names.MAIN):
                raise LibraryError(f"cudnn_py needs cuDNN {names.MAJOR}, but found only {other}.\n  {cure}")
    raise LibraryError(f"{names.MAIN} is in no wheel on sys.path, conda environment or system folder.\n  {cure}")


def is_jit_only(folder: Path) -> bool:
    """Whether the cuDNN there is JIT-only. Its package tells, where it has one, since a full one can lose files."""
    if packages := [wheel.package for wheel in wheels_in(folder)] or conda.cudnn_packages(folder):
        return all("-jit" in package for package in packages)
    parts = {path.name for path in folder.glob(names.part("*"))}
    return names.part("graph") in parts and parts <= set(map(names.part, names.JIT_PARTS))


def cuda_library(name: str, cuda_major: int, near: Path) -> Path | None:
    """A CUDA library for the one in the folder `near`.

    This environment's wheels come first, because a framework imported later needs the versions that it
    pinned, and the linker will hand it whichever we loaded.
    """
    layout = names.cuda_wheel_folders(cuda_major)
    neighbours = [near.parent.parent.parent / folder for folder in layout]
    return _first(name, [*_wheel_folders(layout), near, *neighbours, *_conda_folders(), *_system_folders()])


def opened_by_cudnn(name: str, folder: Path) -> Path | None:
    """The file that the linker finds when the cuDNN in `folder` asks for `name`, not yet loaded."""
    cached = [path.parent for path in names.registered_files() if path.name == name]
    return _first(name, [*linker_folders(), folder, *cached, *names.system_folders()])


def _first(name: str, folders: Iterable[Path]) -> Path | None:
    # os.path.isfile, unlike Path.is_file, does not raise for a folder that we may not enter.
    return next((folder.absolute() / name for folder in folders if os.path.isfile(folder / name)), None)


def _wheel_folders(layout: Iterable[str]) -> list[Path]:
    return [Path(root, folder) for root in sys.path for folder in layout]


def _conda_folders() -> Iterator[Path]:
    return _under(conda.running_prefix(), os.environ.get("CONDA_PREFIX"))


def _system_folders() -> Iterator[Path]:
    yield from linker_folders()
    yield from _under(*map(os.environ.get, names.PREFIX_VARIABLES))
    yield from dict.fromkeys(path.parent for path in names.registered_files())
    yield from names.system_folders()
    yield from names.installer_folders()


def _under(*prefixes: Path | str | None) -> Iterator[Path]:
    return (folder for prefix in prefixes if prefix for folder in names.prefix_folders(str(prefix)))


def linker_folders() -> list[Path]:
    return [Path(entry) for entry in os.environ.get(names.LINKER_VARIABLE, "").split(os.pathsep) if entry]
