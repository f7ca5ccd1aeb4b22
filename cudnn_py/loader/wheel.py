"""What pip recorded about the cuDNN in a folder, if it came from a wheel, and how to reinstall it."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from cudnn_py.loader import names

_CONDA_RECORDS = ("conda-meta/*cudnn-[0-9]*.json", "conda-meta/*cudnn-jit-[0-9]*.json")


class Wheel(NamedTuple):
    package: str
    version: str
    sizes: dict[str, int]  # of each cuDNN library, by file name

    @property
    def pin(self) -> str:
        return f"{self.package}=={self.version}"


def wheels_in(folder: Path) -> list[Wheel]:
    """The wheels that installed libraries there. There are two if one has overwritten the other."""
    site = folder.parent.parent.parent
    wheels = []
    for info in sorted(site.glob(names.CUDNN_WHEEL_INFO)):
        try:
            rows = [line.split(",") for line in (info / "RECORD").read_text("latin-1").splitlines()]
        except OSError:
            continue
        files = {site / row[0]: int(row[-1]) for row in rows if row[-1].isdecimal()}
        sizes = {
            path.name: size
            for path, size in files.items()
            if path.parent == folder and names.CUDNN_FILE.fullmatch(path.name)
        }
        if sizes:
            package, _, version = info.stem.partition("-")
            wheels.append(Wheel(package.replace("_", "-"), version, sizes))
    return wheels


def foreign_file(wheels: list[Wheel], files: list[Path]) -> Path | None:
    """A file that did not come with the wheel that the others came with.

    If no file has its recorded size, the wheel was repackaged, and its record says nothing.
    """
    mismatched = [[path for path in files if path.stat().st_size != w.sizes.get(path.name)] for w in wheels]
    fewest = min(mismatched, key=len, default=[])
    return fewest[0] if 0 < len(fewest) < len(files) else None


def _conda_records(folder: Path) -> list[Path]:
    """Conda's records are named `name-version-build.json`. The files are in `cudnn`, or in newer builds `libcudnn`."""
    prefixes = [prefix for prefix in folder.parents[:3] if folder in names.prefix_folders(str(prefix))]
    return sorted(record for prefix in prefixes for pattern in _CONDA_RECORDS for record in prefix.glob(pattern))


def conda_packages(folder: Path) -> list[str]:
    """The packages of cuDNN that conda has installed there, as `name=version`."""
    return ["=".join(record.stem.rsplit("-", 2)[:2]) for record in _conda_records(folder)]


def reinstall(folder: Path) -> str:
    """How to repair the cuDNN in this folder, keeping the version that a framework may have pinned."""
    wheels = wheels_in(folder)
    if len(wheels) > 1:
        packages = " ".join(dict.fromkeys(wheel.package for wheel in wheels))
        return (
            f"{' and '.join(wheel.pin for wheel in wheels)} overwrite each other's files: "
            f"pip uninstall {packages}, then install only one of them."
        )
    if wheels:
        return f"Reinstall cuDNN: pip install --force-reinstall --no-deps {wheels[0].pin}"
    if records := _conda_records(folder):
        pins = " ".join(conda_packages(folder))
        return f'Reinstall cuDNN: conda install --force-reinstall --prefix "{records[0].parents[1]}" {pins}'
    return f"Reinstall cuDNN, or set {names.VARIABLE} to the {names.MAIN} of a complete one."
