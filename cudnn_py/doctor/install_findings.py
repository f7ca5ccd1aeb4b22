"""What is wrong with the files: a cuDNN that does not load, or one that has troublesome neighbours."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cudnn_ctypes as c
from cudnn_py.doctor import advice
from cudnn_py.doctor.probes import Libraries
from cudnn_py.doctor.report import File, Finding, Recommendation, Severity
from cudnn_py.doctor.workers import Failure
from cudnn_py.graph.cache import disk_cache
from cudnn_py.loader import names, search
from cudnn_py.loader.choice import is_configured_as_jit_only
from cudnn_py.loader.cures import reinstall

_CURED_BY_ANOTHER = ("Reinstall cuDNN", "Upgrade this cuDNN")


def of_failure(failure: Failure, files: Sequence[File], recommended: Recommendation | None) -> Iterator[Finding]:
    """Why cuDNN did not load."""
    if failure.error is None:
        cure = reinstall(Path(files[0].path).parent if files else Path())
        finding = advice.with_cure(
            "error", f"load-{failure.kind}", f"Loading cuDNN {failure.kind}: {failure.text}", cure
        )
    else:
        finding = advice.from_error("error", "load-failed", failure.error)

    if finding.cure == f"{search.INSTALL}.":
        finding = Finding("error", "no-cudnn", finding.message, "No cuDNN 9 would run on this GPU with this driver.")
        if recommended:
            cure = f"Set {names.VARIABLE} to a {names.MAIN}, or install the cuDNN that suits this machine."
            finding = replace(finding, cure=cure, command=recommended.command)
    elif failure.text.endswith(search.CORRECT_VARIABLE):
        finding = replace(finding, command=advice.unset(names.VARIABLE))
    elif clash := _two_wheels("error", files, recommended):
        yield clash
        finding = replace(finding, cure=clash.cure, command=clash.command)
    elif recommended and not finding.command and (finding.cure or "").startswith(_CURED_BY_ANOTHER):
        cure = f"{finding.cure} The newest cuDNN for this machine would also do."
        finding = replace(finding, cure=cure, command=recommended.command)
    yield finding


def of_libraries(libraries: Libraries, files: Sequence[File], recommended: Recommendation | None) -> Iterator[Finding]:
    """What may yet go wrong with a cuDNN that loads."""
    release = libraries.release
    if clash := _two_wheels("warning", files, recommended):
        yield clash
    yield from _on_linker_path(libraries, files)
    if Path(os.path.realpath(release.folder)) not in (release.main.parent.resolve(), release.main.resolve().parent):
        yield Finding(
            "warning",
            "split-install",
            f"{release.main} takes its sub-libraries from {release.folder}, because cuDNN prefers a system package of "
            "its own release. Upgrading either copy will change which files are used.",
            f"Uninstall one of the two, or set {names.VARIABLE} to {release.folder / names.MAIN}.",
        )
    if is_configured_as_jit_only() and not release.jit_only:
        variable = names.CONFIGURATION
        message = f"{variable} is {names.JIT_CONFIGURATION}, which turns off the fixed-function calls and most engines."
        yield Finding("warning", "reduced-configuration", message, "Unset it.", advice.unset(variable))
    for part in () if release.jit_only else release.omitted:
        yield Finding(
            "note",
            "omitted-sub-library",
            f"{release} looks for {names.part(part)}, but was shipped without it. It runs without those engines, "
            "as long as no other cuDNN on this machine has that file.",
            *(("Upgrade cuDNN.", recommended.command) if recommended else ()),
        )
    if release.version[:2] > (c.CUDNN_MAJOR, c.CUDNN_MINOR):
        yield Finding(
            "note",
            "newer-than-bindings",
            f"cuDNN {names.dotted(release.version)} is newer than these bindings, which are for "
            f"{c.CUDNN_MAJOR}.{c.CUDNN_MINOR}. It works, but what it added is out of reach.",
            "Upgrade cudnn_py, or regenerate its bindings.",
        )


def of_jit_only(full: Recommendation | None) -> Finding:
    message = (
        "This cuDNN is JIT-only. It runs graphs, and the operations that are made of them, with kernels that it "
        "compiles at run time. It has no precompiled engines and no fixed-function calls."
    )
    cure = "If you need those, install the full cuDNN, which is then used in its place."
    return Finding("note", "jit-only", message, cure, full.command if full else None)


def _two_wheels(severity: Severity, files: Sequence[File], recommended: Recommendation | None) -> Finding | None:
    wheels = advice.installed_wheels(files)
    if len(wheels) < 2:
        return None
    folder = Path(files[0].path).parent
    cure, command = "Uninstall both, then install only one.", advice.uninstall(wheels)
    if needed := advice.needed_wheel(wheels, folder.parents[2]):
        cure = f"Uninstall both, then install the one that {needed[1]} needs."
        command += f" && pip install {needed[0].pin}"
    elif recommended:
        cure, command = "Uninstall both, then install the one that suits this machine.", recommended.command
    message = f"{' and '.join(wheel.pin for wheel in wheels)} overwrite each other's files in {folder}."
    return Finding(severity, "two-wheels", message, cure, command)


def _on_linker_path(libraries: Libraries, files: Sequence[File]) -> Iterator[Finding]:
    """Other releases of cuDNN 9 that the linker would offer to a program that is less careful than the loader."""
    others = {
        os.path.realpath(Path(file.path).parent): file.version
        for file in files
        if file.state == "shadowed" and file.version and file.version[0] == names.MAJOR
        if file.version != libraries.cudnn.version
    }
    entries = search.linker_folders()
    for folder, version in others.items():
        rest = [str(entry) for entry in entries if os.path.realpath(entry) != folder]
        if len(rest) == len(entries):
            continue
        variable, kept = names.LINKER_VARIABLE, os.pathsep.join(rest)
        assignment = f'set "{variable}={kept}"' if sys.platform == "win32" else f"export {variable}={shlex.quote(kept)}"
        yield Finding(
            "warning",
            "other-cudnn-on-path",
            f"cuDNN {names.dotted(version)} in {folder} is on {variable}. cudnn_py keeps it out, but a framework "
            f"that uses cuDNN first can mix it with {names.dotted(libraries.cudnn.version)}.",
            f"Remove that copy, or take its folder off {variable} if nothing else there is needed.",
            assignment if rest else advice.unset(variable),
        )


def of_disk_cache() -> Iterator[Finding]:
    """Examine the folder's owner and mode. No entry is read, and nothing is created."""
    if reason := disk_cache.why_unusable():
        message = f"Compiled kernels are not kept on disk, so each process compiles them anew: {reason}."
        yield Finding("note", "disk-cache-unusable", message, "Set CUDNN_PY_CACHE_DIR to a folder of your own.")
