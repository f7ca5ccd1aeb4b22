import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from cudnn_py.loader import search
from cudnn_py.loader.release import graph_version

from .installs import GRAPH, WHEEL_FOLDER, Install

ROOT = Path(__file__).parents[2]
RELEASES = "CUDNN_PY_TEST_RELEASES"
_CHOOSING = ("CUDNN_LIB_CONFIG", "CUDNN_PY_LIBRARY", "LD_PRELOAD")


@pytest.fixture(scope="session")
def ours():
    """The cuDNN that this environment has installed."""
    folder = search.installed_cudnn().parent
    if search.is_jit_only(folder):
        pytest.skip("needs the full cuDNN, and the one that is installed is JIT-only")
    return Install(folder, graph_version(folder / GRAPH))


@pytest.fixture(scope="session")
def jit():
    requested = search.requested_cudnn()
    for folder in [*([requested.parent] if requested else []), *search.cudnn_folders()]:
        if (folder / GRAPH).exists() and search.is_jit_only(folder):
            return Install(folder.absolute(), graph_version(folder / GRAPH))
    return pytest.skip("needs a JIT-only cuDNN, which the jit-cu12 extra installs beside the full one")


def extra_release(wanted, description):
    for site in filter(None, os.environ.get(RELEASES, "").split(os.pathsep)):
        (info,) = Path(site).glob("nvidia_cudnn_*.dist-info")
        version = tuple(int(number) for number in info.stem.partition("-")[2].split(".")[:3])
        if wanted(version):
            return Install(Path(site).absolute() / WHEEL_FOLDER, version)
    return pytest.skip(f"needs {description} among the `pip install --target` folders in {RELEASES}")


@pytest.fixture(scope="session")
def older(ours):
    """Another cuDNN 9, old enough to differ from ours in every library."""
    return extra_release(lambda version: (9,) < version < (9, ours.version[1] - 5), "a much older cuDNN 9")


@pytest.fixture(scope="session")
def cudnn8():
    return extra_release(lambda version: version[0] == 8, "cuDNN 8")


@pytest.fixture(scope="session")
def run():
    """Run code after `child.py` in a fresh process, which must exit cleanly; return what it reported."""

    def run(code, linker_path=None, **paths):
        env = {name: value for name, value in os.environ.items() if name not in _CHOOSING}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "bindings"), env.get("PYTHONPATH")]))
        if linker_path:
            env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(linker_path), env.get("LD_LIBRARY_PATH")]))
        program = [
            Path(__file__).with_name("child.py").read_text(),
            *(f"{name} = {json.dumps(value, default=str)}" for name, value in paths.items()),
            textwrap.dedent(code),
        ]
        done = subprocess.run(
            [sys.executable, "-c", "\n".join(program)], env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        return [SimpleNamespace(**report) for report in reports]

    return run


@pytest.fixture(scope="session")
def plain(run, ours):
    """The outcome of loading with nothing arranged."""
    (outcome,) = run("attempt()")
    assert outcome.error is None
    return outcome


@pytest.fixture(scope="session")
def cuda_files(plain):
    """The cuBLASLt, NVRTC and builtins that go with our cuDNN, by the names that they are asked for."""
    major = plain.cuda_version[0]
    files = {}
    for path in map(Path, plain.mapped):
        stem, _, version = path.name.partition(".so.")
        if stem in ("libcublasLt", "libnvrtc"):
            files[stem] = (f"{stem}.so.{major}", path)
        elif stem == "libnvrtc-builtins":
            files[stem] = (f"{stem}.so.{'.'.join(version.split('.')[:2])}", path)
    return files
