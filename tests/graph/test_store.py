"""The disk cache's folder: damage, permissions, eviction, failing disks and other processes. None of it needs cuDNN."""

import errno
import io
import logging
import os
import stat
import subprocess
import sys
import time

import pytest

from cudnn_py.graph.cache import store as module
from cudnn_py.graph.cache.store import Store
from tests.helpers import ROOT

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX owners, modes and links")
VALUE = {"compiled": "x" * 900}  # an entry of about 1,000 bytes


@pytest.fixture
def store(tmp_path):
    """One that holds `VALUE` for "key"."""
    store = Store(tmp_path / "deep" / "cache", 10**6)
    store.write("key", VALUE)
    return store


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def failing(code):
    def fail(*arguments, **keywords):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_hit_is_quiet_and_lists_no_folder(store, monkeypatch, caplog):
    assert store.size() == store._path("key").stat().st_size
    for name in ("listdir", "scandir"):
        monkeypatch.setattr(os, name, lambda path: pytest.fail("the folder was listed"))
    assert Store(store.folder, 10**6).read("key") == VALUE
    assert store.read("other") is None and not caplog.text


def test_only_writing_creates_the_folder(tmp_path, caplog):
    store = Store(tmp_path / "cache", 10**6)
    store.clear()
    assert store.read("key") is None and store.size() == 0
    assert not store.folder.exists() and not caplog.text


def test_every_truncation_and_every_changed_byte_is_noticed(store, caplog):
    store.write("key", [1, "two"])
    path = store._path("key")
    good = path.read_bytes()
    for i in range(len(good)):
        for bad in (good[:i], good[:i] + bytes([good[i] ^ 1]) + good[i + 1 :], good + bytes(i + 1)):
            path.write_bytes(bad)
            assert store.read("key") is None
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert f"{path} is ignored: it is damaged" in caplog.text
    store.write("key", VALUE)
    assert store.read("key") == VALUE


def test_a_renamed_entry_is_not_read(store):
    store._path("key").rename(store._path("other"))
    assert store.read("other") is None


def test_an_entry_in_another_format_is_not_read(store, monkeypatch):
    old = store._path("key")
    monkeypatch.setattr(module, "VERSION", module.VERSION + 1)
    assert store.read("key") is None
    old.rename(store._path("key"))
    assert store.read("key") is None


def test_the_manual_has_the_formats_version():
    assert f"## Format, version {module.VERSION}\n" in (ROOT / "docs/reference/stability.md").read_text()


@posix
def test_it_is_private_under_any_umask(tmp_path):
    store, previous = Store(tmp_path / "cache", 10**6), os.umask(0)
    try:
        store.write("key", VALUE)
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (store.folder, store._path("key"))] == [0o700, 0o600]


@posix
@pytest.mark.parametrize(
    ("kind", "cause"),
    [(0o770, "can write"), (0o1777, "can write"), ("link", "it is a link"), ("foreign", "another user owns it")],
)
def test_a_folder_that_is_not_private_is_left_alone(store, kind, cause, monkeypatch, caplog):
    if kind == "link":
        store.folder.symlink_to(store.folder.rename(store.folder.with_name("real")))
    elif kind == "foreign":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        store.folder.chmod(kind)
    before = contents(store.folder)
    store.write("other", VALUE)
    store.clear()
    assert store.read("key") is None and store.size() == 0
    assert contents(store.folder) == before
    assert len(caplog.records) == 1 and f"{store.folder} is not used" in caplog.text and cause in caplog.text


@pytest.mark.parametrize("below", ["", "cache"])
def test_a_file_in_place_of_the_folder(tmp_path, below, caplog):
    (tmp_path / "file").write_text("mine")
    store = Store(tmp_path / "file" / below, 10**6)
    store.write("key", VALUE)
    assert store.read("key") is None and str(store.folder) in caplog.text
    assert (tmp_path / "file").read_text() == "mine"


@posix
@pytest.mark.parametrize(
    ("kind", "cause"), [("link", "a link"), ("pipe", "not a plain"), ("folder", "not a plain"), ("foreign", "owns")]
)
def test_an_entry_that_is_not_ours_is_left_alone(store, kind, cause, tmp_path, caplog):
    path = store._path("key")
    if kind == "foreign":
        if os.geteuid():
            pytest.skip("only root can give a file away")
        os.chown(path, 1, -1)
    else:
        moved = path.rename(tmp_path / "moved")
        {"link": lambda: path.symlink_to(moved), "pipe": lambda: os.mkfifo(path), "folder": path.mkdir}[kind]()
    before = path.lstat()
    store.write("key", VALUE)
    store.clear()
    assert store.read("key") is None and path.lstat().st_ino == before.st_ino
    assert str(path) in caplog.text and cause in caplog.text


@posix
def test_the_owner_of_the_opened_file_is_what_counts(store, monkeypatch, caplog):
    status = list(store._path("key").stat())
    status[stat.ST_UID] += 1
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", lambda descriptor: os.stat_result(status))
        assert store.read("key") is None
    assert "another user owns it" in caplog.text


@posix
def test_an_entry_that_others_can_write_is_replaced(store, caplog):
    store._path("key").chmod(0o660)
    assert store.read("key") is None and "other users can write to it" in caplog.text
    store.write("key", VALUE)
    assert store.read("key") == VALUE


def test_the_entries_used_longest_ago_go_first(store):
    store = Store(store.folder, 5500)
    for i in range(20):
        store.write(str(i), VALUE)
        assert store.read("key") == VALUE and store.size() <= store.limit
    assert [i for i in range(20) if store.read(str(i))] == [16, 17, 18, 19]


def test_the_limit_holds_without_a_listing_for_each_write(tmp_path, monkeypatch):
    store, listings, listdir = Store(tmp_path / "cache", 160_000), [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or listdir(path))
    for i in range(400):
        store.write(str(i), VALUE)
        assert sum(entry.stat().st_size for entry in os.scandir(store.folder)) <= store.limit
    assert len(listings) < 60


def test_an_entry_above_the_limit_displaces_nothing(store, caplog):
    store.write("large", "x" * store.limit)
    assert store.read("large") is None and store.read("key") == VALUE and "max_bytes" in caplog.text


def test_other_files_are_neither_counted_nor_removed(store):
    entry = store._path("key").name
    others = dict.fromkeys(["notes.txt", "a.cudnn_py-plan", entry + ".bak", entry[:64], "x" + entry], bytes(5000))
    for name, data in others.items():
        (store.folder / name).write_bytes(data)
        os.utime(store.folder / name, (0, 0))
    store = Store(store.folder, 1500)
    store.write("other", VALUE)
    assert store.read("key") is None and store.read("other") == VALUE
    store.clear()
    assert contents(store.folder) == others and store.size() == 0


def test_a_read_only_disk_still_serves(store, monkeypatch, caplog):
    def read_only(path, flags, *rest, real=os.open):
        return (failing(errno.EROFS) if flags & os.O_CREAT else real)(path, flags, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", read_only)
        for name in ("mkdir", "replace", "unlink", "utime"):
            patch.setattr(os, name, failing(errno.EROFS))
        for each in (store, Store(store.folder, 1500), Store(store.folder / "new", 1500)):
            each.write("other", VALUE)
            each.clear()
        assert store.read("key") == VALUE and store.read("other") is None
    assert f"cannot be written: {os.strerror(errno.EROFS)}" in caplog.text


@pytest.mark.parametrize("step", ["write", "replace"])
def test_a_full_disk_leaves_the_old_entry_and_no_draft(store, step, monkeypatch, caplog):
    class Full(io.FileIO):
        def write(self, data):
            super().write(data[:100])
            failing(errno.ENOSPC)()

    before = contents(store.folder)
    with monkeypatch.context() as patch:
        if step == "write":
            patch.setattr(module, "open", Full, raising=False)
        else:
            patch.setattr(os, "replace", failing(errno.ENOSPC))
        store.write("key", "new")
        store.write("other", "new")
    assert contents(store.folder) == before
    assert len(caplog.records) == 1 and os.strerror(errno.ENOSPC) in caplog.text


SHARER = """
import io, pathlib, sys
from cudnn_py.graph.cache import store as module

class Stalling(io.FileIO):
    def write(self, data):
        super().write(data[: len(data) // 2])
        print("halfway", flush=True)
        sys.stdin.read()

store, role = module.Store(pathlib.Path(sys.argv[1]), 100_000), sys.argv[2]
if role == "victim":
    module.open = Stalling
    store.write("0", "0" * 5000)
print("ready", flush=True)
sys.stdin.readline()
for i in range(300):
    store.write(str(i % 30), str(i % 30) * 5000)
    for key in map(str, (0, i % 30, i * 7 % 30)):
        assert store.read(key) in (None, key * 5000)
"""


def test_processes_share_the_folder_while_one_is_killed_mid_write(tmp_path):
    folder, pipes = tmp_path / "cache", dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    victim, *others = processes = [
        subprocess.Popen([sys.executable, "-c", SHARER, folder, role], env=environment, text=True, **pipes)
        for role in ("victim", "a", "b", "c")
    ]
    try:
        assert [process.stdout.readline() for process in processes] == ["halfway\n", *["ready\n"] * 3]
        (draft,) = folder.iterdir()
        half = draft.read_bytes()
        for process in others:
            print(file=process.stdin, flush=True)
        victim.kill()
        for process in others:
            _, errors = process.communicate(timeout=120)
            assert process.returncode == 0 and "damaged" not in errors, errors
    finally:
        for process in processes:
            with process:
                process.kill()

    draft.write_bytes(half)  # it may have been evicted, like any old file
    Store(folder, 10**6).write("0", "new")
    assert draft.exists(), "a recent draft may be that of a live writer"
    os.utime(draft, (time.time() - 601,) * 2)
    Store(folder, 10**6).write("0", "new")
    assert {path.suffix for path in folder.iterdir()} == {".cudnn_py-plan"}
    store = Store(folder, 100_000)
    store.write("0", "newer")
    assert store.read("0") == "newer" and store.size() <= store.limit
