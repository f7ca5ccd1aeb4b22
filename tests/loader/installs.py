"""Real cuDNN installs, and broken ones made of links to their files."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from cudnn_py.loader.names import dotted

MAIN = "libcudnn.so.9"
GRAPH = "libcudnn_graph.so.9"
WHEEL_FOLDER = "nvidia/cudnn/lib"


@dataclass(frozen=True)
class Install:
    folder: Path
    version: tuple[int, ...]

    @property
    def main(self):
        return self.folder / f"libcudnn.so.{self.version[0]}"

    @property
    def files(self):
        return sorted(self.folder.glob(f"libcudnn*.so.{self.version[0]}"))

    @property
    def dotted(self):
        return dotted(self.version)

    def link(self, folder, without=()):
        """Fill `folder` with links to the libraries, which must never be written through."""
        folder.mkdir(parents=True)
        for file in self.files:
            if file.name not in without:
                (folder / file.name).symlink_to(file)
        return folder

    def link_as_wheel(self, site, package="nvidia_cudnn_cu12", without=()):
        folder = self.link(site / wheel_folder(package), without)
        self.record(site, package)
        return folder

    def record(self, site, package, omit=()):
        """Leave the record that pip would."""
        info = site / f"{package}-{self.dotted}.dist-info"
        info.mkdir()
        rows = [f"{wheel_folder(package)}/{f.name},,{f.stat().st_size}\n" for f in self.files if f.name not in omit]
        (info / "RECORD").write_text("".join(rows))

    def link_as_system_package(self, folder):
        """The same release again, with a graph library of its own under its full version."""
        self.link(folder, without=[GRAPH])
        graph = folder / f"libcudnn_graph.so.{self.dotted}"
        shutil.copyfile(self.folder / GRAPH, graph)
        (folder / GRAPH).symlink_to(graph.name)
        return folder


def wheel_folder(package):
    return "nvidia/cudnn_jit/lib" if "jit" in package else WHEEL_FOLDER


def write_start(source, target, size):
    """A truncated copy."""
    with source.open("rb") as file, target.open("xb") as copy:
        copy.write(file.read(size))


def cudnn_files(outcome):
    """The cuDNN files that a subprocess had in memory."""
    return {Path(path) for path in outcome.mapped if Path(path).name.startswith("libcudnn")}


def assert_runs(outcome, install):
    """The subprocess loaded all of this install and nothing of another, and could use it."""
    assert outcome.error is None
    assert tuple(outcome.version) == install.version
    assert set(outcome.statuses) == {0}
    assert cudnn_files(outcome) == {file.resolve() for file in install.files}
