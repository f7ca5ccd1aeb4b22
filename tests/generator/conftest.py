import functools
import os
import re
import shutil
from pathlib import Path

import pytest

from bindgen import headers, records
from bindgen.model import VERSION_MACROS, GeneratorError, dotted

from .common import BINDINGS, Compiler, contents
from .project import Project, write_wheel


@pytest.fixture(scope="session")
def history():
    """The committed records, by version."""
    return records.load_all(BINDINGS / "api")


@pytest.fixture(scope="session")
def include():
    """The installed cuDNN's include folder."""
    try:
        return headers.installed()
    except GeneratorError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def record(history, include):
    """The committed record of the installed cuDNN. Finding it needs no libclang."""
    text = (include / "cudnn_version.h").read_text()
    version = tuple(int(re.search(rf"#define {name} (\d+)", text)[1]) for name in VERSION_MACROS)
    if version not in history:
        due = version > max(history)
        pytest.skip(
            f"cuDNN {dotted(version)} has no record"
            + due * ", so regeneration is due: see docs/maintaining/new_release.md"
        )
    return history[version]


@pytest.fixture(scope="session")
def release():
    """The folder of an unpacked wheel, by version, from among those in CUDNN_PY_TEST_RELEASES."""

    def find(version):
        for site in filter(None, os.environ.get("CUDNN_PY_TEST_RELEASES", "").split(os.pathsep)):
            if any(Path(site).glob(f"nvidia_cudnn_*-{version}.*.dist-info")):
                return Path(site)
        return pytest.skip(f"needs cuDNN {version} among the `pip install --target` folders in CUDNN_PY_TEST_RELEASES")

    return find


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Cut pip off from every index, and give a function that offers it a small wheel instead."""
    pytest.importorskip("pip")
    folder = tmp_path / "offered"
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(folder)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    return functools.partial(write_wheel, folder)


@pytest.fixture
def compiler(include, tmp_path):
    return Compiler(include / "cudnn.h", tmp_path)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the committed bindings/ that a test may change."""
    return shutil.copytree(BINDINGS, tmp_path / "bindings", ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def refused(project, capsys):
    """Generate over good output, expect that to fail and change nothing, and give the message."""
    assert project.generate("int cudnnOld(void);") == 0

    def attempt(text, version=(9, 1, 0)):
        before = contents(project.bindings)
        assert project.generate(text, version) == 2
        assert contents(project.bindings) == before
        return capsys.readouterr().err

    return attempt
