"""What pip recorded about the cuDNN in a folder, if it came from a wheel."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from cudnn_py.loader import names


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
