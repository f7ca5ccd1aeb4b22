"""Chooses the one cuDNN that this process can use without mixing releases."""

from __future__ import annotations

import os
from pathlib import Path

from cudnn_py.errors import LibraryError
from cudnn_py.loader import names, process, search
from cudnn_py.loader.cures import reinstall
from cudnn_py.loader.release import Release, check_machine, graph_version, read_release

_KNOWS_IT_IS_JIT_ONLY = (9, 14)
# A JIT-only cuDNN that is configured as such loads none of these. The last four are for calls that we refuse.
_TURNED_OFF = ("engines_precompiled", "heuristic", "ops", "cnn", "adv", "ext")


def choose_release() -> Release:
    """A copy that is already loaded, else the requested one, else the first that is installed."""
    requested = search.requested_cudnn()
    adopted = _adopted()
    if adopted and requested and not _same_file(adopted, requested):
        raise LibraryError(
            f"{names.VARIABLE} names {requested}, but this process has already loaded {adopted}, "
            "and can hold only one cuDNN.\n"
            f"  Unset {names.VARIABLE}, or use cudnn_py before importing the package that loads cuDNN."
        )
    main = adopted or requested or search.installed_cudnn()
    release = read_release(main, _home(main))
    check_machine(main, release.machine, reinstall(release.folder))

    if twin := _twin(release):
        if requested:
            raise _shadowed(release, twin)
        release = read_release(main, twin.parent)
    for part in _sought(release):
        if foreign := search.opened_by_cudnn(names.part(part), release.folder):
            cure = "Upgrade this cuDNN"
            if release.jit_only:
                cure = f"Set {names.VARIABLE} to {foreign.parent}"
                cure += f", or {names.CONFIGURATION} to {names.JIT_CONFIGURATION}" * (part in _TURNED_OFF)
            raise LibraryError(
                f"{release} has no {names.part(part)}, and would load {foreign} from another release.\n"
                f"  {cure}, or take the other off {names.LINKER_VARIABLE} or uninstall it."
            )
    if release.jit_only and release.version < _KNOWS_IT_IS_JIT_ONLY and not is_configured_as_jit_only():
        raise LibraryError(
            f"{release} looks for the full cuDNN's engines unless {names.CONFIGURATION} is {names.JIT_CONFIGURATION}.\n"
            f"  Upgrade this cuDNN to {names.dotted(_KNOWS_IT_IS_JIT_ONLY)} or later, or set that variable."
        )
    check_unmixed(release)
    return release


def _sought(release: Release) -> list[str]:
    """List the sub-libraries that a release lacks but would take from another, first those that it always looks for."""
    parts = sorted(release.omitted, key=lambda part: part in _TURNED_OFF)
    return [part for part in parts if not (release.jit_only and is_configured_as_jit_only() and part in _TURNED_OFF)]


def is_configured_as_jit_only() -> bool:
    return os.environ.get(names.CONFIGURATION) == names.JIT_CONFIGURATION


def check_unmixed(release: Release) -> None:
    """Refuse if the process holds a sub-library of any other copy: cuDNN would use that one."""
    loaded = [process.loaded_path(path.name) for path in release.parts.values()]
    for path in [*filter(None, loaded), *process.cudnn_files()]:
        match = names.CUDNN_FILE.fullmatch(path.name)
        # A second main library does no harm, since it forwards to the same sub-libraries.
        if match and match["part"] and not any(_same_file(path, own) for own in release.parts.values()):
            raise LibraryError(
                f"this process has loaded {path}, which is not part of {release}.\n"
                f"  Take the other cuDNN off {names.LINKER_VARIABLE} or uninstall it, and restart Python."
            )


def _adopted() -> Path | None:
    """The main library of the cuDNN in this process, even if only a sub-library is loaded so far."""
    files = process.cudnn_files()
    for path in files:
        match = names.CUDNN_FILE.fullmatch(path.name)
        if match and int(match["major"]) != names.MAJOR:
            raise LibraryError(
                f"this process has loaded {path}, which is cuDNN {match['major']}, but cudnn_py needs "
                f"cuDNN {names.MAJOR}.\n"
                f"  Use a build of PyTorch, JAX or whatever loaded it that is made for cuDNN {names.MAJOR}."
            )
    if main := process.loaded_path(names.MAIN):
        return main
    part = process.loaded_path(names.part("graph")) or next(iter(files), None)
    return part.with_name(names.MAIN) if part else None


def _home(main: Path) -> Path:
    """The folder of sub-libraries that goes with a main library."""
    graph = names.part("graph")
    folder = main.parent if os.path.exists(main.with_name(graph)) else main.resolve().parent
    # The linker may have served a framework from another install of the same release, which is sound.
    loaded = process.loaded_path(graph)
    if loaded and os.path.exists(folder / graph) and graph_version(loaded) == graph_version(folder / graph):
        return loaded.parent
    return folder


def _twin(release: Release) -> Path | None:
    """The graph library of another install of this release, if cuDNN will prefer it to its own.

    On Linux, cuDNN asks for "libcudnn_graph.so.9.19.0", then ".9.19", and only then ".9". Wheels have
    only the last name and system packages have the first, which no preloading can displace.
    """
    for name in names.preferred_names("graph", release.version):
        path = search.opened_by_cudnn(name, release.folder)
        if path is None:
            continue
        if _same_file(path, release.parts["graph"]):
            return None
        if graph_version(path) != release.version:
            raise _shadowed(release, path)
        return path
    return None


def _shadowed(release: Release, other: Path) -> LibraryError:
    return LibraryError(
        f"{release} would load {other} in place of its own sub-library.\n"
        f"  Set {names.VARIABLE} to {other.with_name(names.MAIN)}, or take that copy off "
        f"{names.LINKER_VARIABLE} or uninstall it."
    )


def _same_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:
        return False
