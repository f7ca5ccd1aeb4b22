"""Checks, from the files alone, that a folder holds one whole cuDNN 9 release."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cudnn_py.errors import LibraryError
from cudnn_py.loader import names, search
from cudnn_py.loader.binary import Binary, DamagedFileError
from cudnn_py.loader.cures import reinstall
from cudnn_py.loader.wheel import Wheel, foreign_file, wheels_in

if sys.platform == "win32":
    from cudnn_py.loader.windows.pe import Dll as _Format
else:
    from cudnn_py.loader.linux.elf import SharedObject as _Format

# Every cuDNN 9 has these sub-libraries, listed so that each follows those it links to. Any that a
# later release adds are found in its own string constants, and link only to these.
_PARTS = ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled")
# 9.20 looks for this one, but was shipped without it and works without it.
_SHIPPED_SINCE = {"engines_tensor_ir": (9, 21, 0)}
# The constants that cuDNN's own version checks compare. The other sub-libraries have none.
_VERSION_SYMBOLS = {
    "graph": "cudnn_graph_version",
    "ops": "cudnn_ops_infer_version",
    "adv": "cudnn_adv_infer_version",
    "ops_infer": "cudnn_ops_infer_version",  # of cuDNN 8
}


@dataclass(frozen=True)
class Release:
    """The files of one cuDNN."""

    main: Path
    folder: Path
    version: tuple[int, int, int]
    cuda_major: int | None  # None if the files do not tell
    parts: dict[str, Path]  # in the order to load them
    omitted: tuple[str, ...]  # parts that it looks for and does without
    machine: str | None
    jit_only: bool
    symbols: frozenset[str] = field(repr=False)  # that its parts define

    def __str__(self) -> str:
        return f"{'JIT-only ' * self.jit_only}cuDNN {names.dotted(self.version)} in {self.folder}"


def read_release(main: Path, folder: Path) -> Release:
    """The release made of this main library and the sub-libraries in `folder`."""
    cure = reinstall(folder)
    wheels = wheels_in(folder)
    jit_only = search.is_jit_only(folder)
    with opened(main, cure) as file:
        _check_main(main, file.soname)
        machine = file.machine
        wanted = [*_PARTS, *file.mentions(names.PART_MENTION)]
        # The main library only forwards calls, and may abort if no sub-library has the function.
        needs = {main: frozenset(name for name in file.exports if name.startswith("cudnn") and not jit_only)}

    graph = folder / names.part("graph")
    version = graph_version(graph)
    with opened(graph, cure) as file:
        wanted += file.mentions(names.PART_MENTION)

    parts, omitted, cuda_major = {}, [], None
    offered: set[str] = set()
    for part in dict.fromkeys(wanted):
        path = folder / names.part(part)
        if not os.path.exists(path) and _shipped_without(part, version, wheels, jit_only):
            omitted.append(part)
            continue
        with opened(path, cure) as file:
            if (stated := stated_version(file, part)) and stated != version:
                raise LibraryError(
                    f"{path} is from cuDNN {names.dotted(stated)}, but the "
                    f"{graph.name} beside it is from {names.dotted(version)}.\n  {cure}"
                )
            if part == "adv":
                cuda_major = next(map(int, file.mentions(names.CUBLASLT_MENTION)), None)
            offered |= file.exports
            needs[path] = frozenset(name for name in file.imports if "cudnn" in name)
        parts[part] = path

    # The other files state no version. One from another release shows by its size or by what it links to.
    release = Release(main, folder, version, cuda_major, parts, tuple(omitted), machine, jit_only, frozenset(offered))
    unmet = (path for path, symbols in needs.items() if not symbols <= offered)
    own = [path for path in needs if path.parent == folder]
    if foreign := foreign_file(wheels, own) or next(unmet, None):
        raise LibraryError(f"{foreign} is from another release than the rest of {release}.\n  {cure}")
    return release


def graph_version(path: Path) -> tuple[int, int, int]:
    """The version that a graph library states, which is what cuDNN reports as its own."""
    cure = reinstall(path.parent)
    with opened(path, cure) as file:
        version = stated_version(file, "graph")
    if version is None:
        raise LibraryError(f"{path} is not cuDNN's graph library: it states no version.\n  {cure}")
    return version


def stated_version(file: Binary, part: str) -> tuple[int, int, int] | None:
    """The version constant of a sub-library, if it has one. It holds a byte for each of major, minor and patch."""
    number = file.integer(_VERSION_SYMBOLS[part]) if part in _VERSION_SYMBOLS else None
    return None if number is None else (number >> 16, number >> 8 & 0xFF, number & 0xFF)


def check_machine(path: Path, machine: str | None, cure: str) -> None:
    """Refuse a library for another processor, which the linker would report as a file that does not exist."""
    if {machine, names.machine()} == {"x86_64", "aarch64"}:
        raise LibraryError(f"{path} is built for {machine}, but this Python runs on {names.machine()}.\n  {cure}")


@contextmanager
def opened(path: Path, cure: str) -> Iterator[Binary]:
    """A library to read, with every reason why it cannot be read turned into `LibraryError`."""
    try:
        with _Format(path) as file:
            yield file
    except FileNotFoundError:
        raise LibraryError(f"{path} is missing, and cuDNN cannot run without it.\n  {cure}") from None
    except OSError as error:
        raise LibraryError(f"{path} cannot be read: {error.strerror}.\n  {cure}") from None
    except DamagedFileError as error:
        raise LibraryError(f"{path} {error}.\n  {cure}") from None


def _shipped_without(part: str, version: tuple[int, int, int], wheels: list[Wheel], jit_only: bool) -> bool:
    if jit_only:
        return part not in names.JIT_PARTS and all(names.part(part) not in wheel.sizes for wheel in wheels)
    if part in _PARTS:
        return False
    unrecorded = bool(wheels) and all(names.part(part) not in wheel.sizes for wheel in wheels)
    return unrecorded or version < _SHIPPED_SINCE.get(part, version)


def _check_main(path: Path, soname: str | None) -> None:
    match = names.CUDNN_FILE.fullmatch(soname or "")
    if match is None or match["part"]:
        raise LibraryError(
            f"{path} is not cuDNN's main library: it calls itself {soname}.\n  {search.CORRECT_VARIABLE}"
        )
    if int(match["major"]) != names.MAJOR:
        raise LibraryError(
            f"{path} is cuDNN {match['major']}, but cudnn_py needs cuDNN {names.MAJOR}.\n  {search.CORRECT_VARIABLE}"
        )
