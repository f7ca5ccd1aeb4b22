"""Saving and opening the files that descriptions and plans share."""

import json
import os
import stat
import sys

import pytest

import cudnn_py as dnn
from tests.graph import cases
from tests.graph.described import H200

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's links and modes")


def test_a_description_round_trips(tmp_path):
    first = dnn.DeviceDescription.load(H200)
    assert (first.name, first.compute_capability) == ("NVIDIA H200", (9, 0))
    first.save(tmp_path / "gpu.json")
    assert {first, dnn.DeviceDescription.load(tmp_path / "gpu.json")} == {first}
    assert (tmp_path / "gpu.json").read_text() == H200.read_text()
    with pytest.raises(AttributeError):
        first.name = "another"


def with_version(version):
    return lambda text: text.replace('"version": 1', f'"version": {version}')


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (dnn.BadParamError, "checksum", lambda text: text.replace(": 132", ": 133")),
        (dnn.BadParamError, r"damaged .* line \d+", lambda text: text[:200]),
        (dnn.BadParamError, "not a saved GPU description", lambda text: json.dumps(json.loads(text)["content"])),
        (dnn.NotSupportedError, "format version 2", with_version("2")),
        (dnn.BadParamError, "version is the string '1', but must be a number", with_version('"1"')),
        (dnn.BadParamError, r"version is the value \[1\]", with_version("[1]")),
        (dnn.BadParamError, "version is the value 0", with_version("0")),
        (dnn.BadParamError, "version is the value nan", with_version("NaN")),
        (dnn.BadParamError, "version is missing", lambda text: text.replace('"version"', '"release"')),
    ],
)
def test_a_bad_file_is_refused(tmp_path, error, message, change):
    (tmp_path / "gpu.json").write_text(change(H200.read_text()))
    with pytest.raises(error, match=message):
        dnn.DeviceDescription.load(tmp_path / "gpu.json")


@pytest.fixture(params=["description", pytest.param("plan", marks=pytest.mark.gpu)])
def stored(request):
    return (
        dnn.DeviceDescription.load(H200)
        if request.param == "description"
        else cases.make("pointwise-add").graph.build()
    )


@posix
@pytest.mark.parametrize("exists", [False, True])
def test_saving_writes_through_links(stored, tmp_path, exists):
    (target := tmp_path / "elsewhere" / "file.json").parent.mkdir()
    if exists:
        target.write_text("old")
    (inner := tmp_path / "inner").symlink_to("elsewhere/file.json")
    (outer := tmp_path / "outer").symlink_to(inner)
    stored.save(outer)
    assert outer.is_symlink() and inner.is_symlink()
    assert type(type(stored).load(target)) is type(stored)
    assert {path.name for path in tmp_path.rglob("*")} == {"elsewhere", "file.json", "inner", "outer"}


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666], ids=oct)
def test_saving_keeps_the_permissions_and_replaces_in_one_step(stored, tmp_path, mode):
    (path := tmp_path / "file.json").write_text("old")
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(path, *owner)
    path.chmod(mode)
    with path.open() as reader:
        stored.save(path)
        assert reader.read() == "old"
    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert type(type(stored).load(path)) is type(stored)


def test_a_new_file_is_like_any_other_and_may_have_a_long_name(stored, tmp_path):
    (other := tmp_path / "other").touch()
    stored.save(path := tmp_path / ("n" * 250))
    assert path.stat().st_mode == other.stat().st_mode


@posix
def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        dnn.DeviceDescription.load(H200).save(path)
        assert reader.read() == H200.read_bytes() and path.is_fifo()


@posix
def test_a_failed_save_changes_nothing(stored, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "file.json").write_text("old")
    (loop := tmp_path / "loop").symlink_to(loop)
    monkeypatch.setattr(os, "fsync", full)
    for target, cause in [(path, "No space left"), (loop, "symbolic links"), (tmp_path, "Is a directory")]:
        with pytest.raises(dnn.BadParamError, match=f"cannot be written: .*{cause}"):
            stored.save(target)
    assert path.read_text() == "old" and set(tmp_path.iterdir()) == {path, loop}
