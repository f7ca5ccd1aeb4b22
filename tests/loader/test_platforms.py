"""The names and search paths for Windows and for Linux on Arm, against NVIDIA's wheels for them. Nothing is loaded.

CUDNN_PY_TEST_PLATFORMS lists folders that hold cuDNN, cuBLAS and NVRTC, each filled by
`pip install --target FOLDER --only-binary :all: --platform ...`.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudnn_py.errors import LibraryError
from cudnn_py.loader import names, release, search
from cudnn_py.loader.linux import names as linux
from cudnn_py.loader.windows import names as windows
from cudnn_py.loader.windows.pe import Dll

from .installs import MAIN, write_start

PLATFORMS = "CUDNN_PY_TEST_PLATFORMS"


def sites(main):
    found = [Path(site).absolute() for site in os.environ.get(PLATFORMS, "").split(os.pathsep) if site]
    found = [pytest.param(site, id=site.name) for site in found if (site / main).exists()]
    return found or [pytest.param(None, marks=pytest.mark.skip(f"needs a folder with {main} in {PLATFORMS}"))]


on_windows = pytest.mark.parametrize("site", sites("nvidia/cudnn/bin/cudnn64_9.dll"))
on_arm = pytest.mark.parametrize("site", sites("nvidia/cudnn/lib/libcudnn.so.9"))


def interface(module):
    return {name for name in vars(module) if not name.startswith("_")} - {"os", "platform", "sysconfig"}


@pytest.fixture
def as_windows(monkeypatch, tmp_path):
    """The loader with Windows' names and file format, and no place to search."""
    for name in interface(windows):
        monkeypatch.setattr(names, name, getattr(windows, name))
    monkeypatch.setattr(release, "_Format", Dll)
    for variable in ("CONDA_PREFIX", *names.PREFIX_VARIABLES):
        monkeypatch.delenv(variable, raising=False)
    for variable in ("PATH", "SYSTEMROOT", "PROGRAMFILES"):
        monkeypatch.setenv(variable, str(tmp_path / variable))


def read_site(monkeypatch, site):
    """The release that the search finds there, checked against the wheels' own names and file lists."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(site)])
        main = search.installed_cudnn()
        found = release.read_release(main, main.parent)
        major = found.cuda_major
        (info,) = site.glob("nvidia_cudnn_*.dist-info")
        assert info.name.startswith(f"nvidia_cudnn_cu{major}-{names.dotted(found.version)}.")
        (compiler,) = site.glob(f"nvidia_cuda_nvrtc*-{major}.*.dist-info")
        builtins = names.nvrtc_builtins(tuple(map(int, compiler.name.partition("-")[2].split(".")[:2])))
        for name in (names.cublas(major), names.cublaslt(major), names.nvrtc(major), builtins):
            path = search.cuda_library(name, major, found.folder)
            assert path.is_relative_to(site)
            with release.opened(path, "") as file:
                assert (file.soname, file.machine) == (names.soname(name), found.machine)
    assert {main, *found.parts.values()} == {*main.parent.glob("*.dll"), *main.parent.glob("*.so.*")}
    return found


def test_both_platforms_name_the_same_things():
    assert interface(linux) - interface(windows) == {"DEFAULT_TOOLKIT", "LINKER_CACHE"}
    assert interface(windows) <= interface(linux)


@on_windows
def test_windows_wheels(as_windows, monkeypatch, site):
    found = read_site(monkeypatch, site)
    assert found.machine == "x86_64"
    loaded, named = set(), set()
    for path in [*found.parts.values(), found.main]:
        with Dll(path) as file:
            # Windows would search PATH for any that is not loaded yet.
            assert {name for name in file.import_table if re.match("cu|nv|zlib", name)} <= loaded, path
            named.update(file.mentions(re.compile(rb"((?:cudnn|cublas|nvrtc)\w*64_[\d_]+\.dll|nvcuda\.dll)\0")))
        loaded.add(path.name)
    known = {*loaded, *map(names.part, found.omitted), names.nvrtc(found.cuda_major)}
    assert named - known == {names.cublaslt(found.cuda_major), names.DRIVER}


@on_windows
def test_the_dll_reader_agrees_with_objdump(site):
    path = site / "nvidia/cudnn/bin/cudnn_cnn64_9.dll"
    done = shutil.which("objdump") and subprocess.run(["objdump", "-p", path], capture_output=True, text=True)
    if not done or done.returncode:
        pytest.skip("needs an objdump that reads DLLs")
    imports, _, exports = done.stdout.partition("[Ordinal/Name Pointer] Table")
    with Dll(path) as file:
        assert list(file.import_table) == re.findall(r"DLL Name: (\S+)", imports)
        assert file.imports == set(re.findall(r"^\t[0-9a-f]+\s+(?:<none>\s+)?[0-9a-f]+  (\S+)$", imports, re.MULTILINE))
        assert file.exports == {line.split()[-1] for line in exports.partition("\n\n")[0].splitlines() if "[" in line}


@on_windows
def test_broken_windows_wheels(as_windows, site, tmp_path):
    files = sorted((site / "nvidia/cudnn/bin").glob("*.dll"))
    (info,) = site.glob("nvidia_cudnn_*.dist-info")
    assert files
    for index, (broken, size) in enumerate((file, size) for file in files for size in (None, 1, 200, 50_000)):
        folder = tmp_path / str(index) / "nvidia/cudnn/bin"
        folder.mkdir(parents=True)
        (folder.parents[2] / info.name).symlink_to(info)
        for file in files:
            if file != broken:
                (folder / file.name).symlink_to(file)
            elif size:
                write_start(file, folder / file.name, size)
        problem = "is truncated" if size else "is missing"
        with pytest.raises(LibraryError, match=rf"(?s){broken.name} {problem}.*pip install --force-reinstall"):
            release.read_release(folder / windows.MAIN, folder)


def test_search_order_on_windows(as_windows, monkeypatch, tmp_path):
    installer = "PROGRAMFILES/NVIDIA/CUDNN"
    places = [
        *("site/nvidia/cudnn/bin", "site/torch/lib", "conda/Library/bin", "PATH", "archive/bin/x64", "archive/bin"),
        *("v12.6/bin", "SYSTEMROOT/System32"),
        # The newest release first, and of its builds the one for the toolkit in CUDA_PATH.
        *(f"{installer}/v9.19/bin/12.9/x64", f"{installer}/v9.19/bin/13.1/x64", f"{installer}/v9.7/bin/12.8"),
        "PROGRAMFILES/NVIDIA GPU Computing Toolkit/CUDA/v13.0/bin/x64",
    ]
    mains = [tmp_path / place / windows.MAIN for place in places]
    for main in mains:
        main.parent.mkdir(parents=True, exist_ok=True)
        main.touch()
    for variable, folder in {"CONDA_PREFIX": "conda", "CUDNN_PATH": "archive", "CUDA_PATH": "v12.6"}.items():
        monkeypatch.setenv(variable, str(tmp_path / folder))
    monkeypatch.syspath_prepend(tmp_path / "site")
    for main in mains:
        assert search.installed_cudnn() == main
        main.unlink()


@on_arm
def test_arm_wheels(monkeypatch, site):
    assert read_site(monkeypatch, site).machine == "aarch64"


def test_system_folders_on_arm(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert Path("/usr/lib/aarch64-linux-gnu") in search.cudnn_folders()


def test_a_cudnn_for_another_processor(run, ours):
    other = "aarch64" if names.machine() == "x86_64" else "x86_64"
    (outcome,) = run("names.machine = lambda: other; attempt()", other=other)
    assert f"{ours.folder / MAIN} is built for {names.machine()}, but this Python runs on {other}" in outcome.error
    assert outcome.mapped == []
