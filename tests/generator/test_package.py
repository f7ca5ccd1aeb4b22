"""cudnn_ctypes as its users meet it, with the real libcudnn where one is needed."""

import copy
import ctypes
import ctypes.util
import json
import pickle
import re
import shutil
import subprocess
import sys

import pytest

import cudnn_ctypes as c

from .common import BINDINGS


@pytest.fixture(scope="module")
def library(include):
    path = include.parent / "lib" / "libcudnn.so.9"
    if not path.exists():
        pytest.skip(f"there is no {path}")
    return path


def run(code, *arguments):
    """Run in a process that sees only the standard library and cudnn_ctypes; the code prints JSON."""
    prelude = f"import json, sys; sys.path.insert(0, {str(BINDINGS)!r})\n"
    command = [sys.executable, "-I", "-S", "-B", "-c", prelude + code, *arguments]
    return json.loads(subprocess.check_output(command))


def test_every_recorded_name_is_exported(history):
    assert history[max(history)].functions and history[max(history)].enums
    for api in history.values():
        assert api.functions.keys() <= c.PROTOTYPES.keys()
        assert api.names() - api.functions.keys() <= set(dir(c))
    for enum, members in history[max(history)].enums.items():
        assert all(getattr(c, name) is getattr(c, enum)[name] for name in members)


def test_the_same_bindings_serve_every_recorded_version(history):
    describes_the_version = re.compile(r"\w+_(MINOR|PATCH|PATCHLEVEL|VERSION|NUMBER|COUNTS?)")
    newest = history[max(history)]
    for api in history.values():
        for kind in ("functions", "callbacks", "macros"):
            assert all(entry == getattr(newest, kind)[name] for name, entry in getattr(api, kind).items())
        for name in [name for name, fields in api.structs.items() if fields != newest.structs[name]]:
            # A struct may grow at its end if cuDNN only reads it, through a pointer.
            assert [*api.structs[name].items()] == [*newest.structs[name].items()][: len(api.structs[name])]
            slots = [*(entry.parameters for entry in api.functions.values()), *api.structs.values()]
            assert {str(t) for slot in slots for t in slot.values() if t.base == name} == {f"const {name} *"}
        moved = [name for name, value in (api.constants | api.members()).items() if getattr(c, name) != value]
        assert [name for name in moved if not describes_the_version.fullmatch(name)] == []


def test_since_agrees_with_every_record(history):
    assert tuple(sorted(history)) == c.RECORDED_VERSIONS
    names = {version: api.names() for version, api in history.items()}
    for name in names[max(history)]:
        since = c.SINCE.get(name, c.RECORDED_VERSIONS[0])
        assert all((name in names[version]) == (version >= since) for version in history), name
        assert since in history or name in c.STATED
        assert name not in c.PROTOTYPES or c.PROTOTYPES[name].since == since
    assert c.PROTOTYPES["cudnnBackendPopulateCudaGraph"].since == (9, 5, 0)
    assert c.SINCE["CUDNN_POINTWISE_FLOOR_MOD"] == (9, 27, 0)


def test_deprecation_is_visible(history):
    assert history[max(history)].deprecated == c.DEPRECATED
    assert {"cudnnMultiHeadAttnForward", "cudnnAttnDescriptor_t", "CUDNN_DATA_INT8x4"} <= c.DEPRECATED
    assert all(entry.deprecated == (name in c.DEPRECATED) for name, entry in c.PROTOTYPES.items())
    assert c.cudnnActivationMode_t.__doc__ == "Deprecated."


def test_an_alias_shows_the_name_that_is_not_deprecated():
    assert c.CUDNN_STATUS_ARCH_MISMATCH.name == "CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH"


@pytest.mark.parametrize("value", [2999, -7])
def test_unknown_enum_values_pass_through(value):
    status = c.cudnnStatus_t(value)
    assert isinstance(status, c.cudnnStatus_t)
    assert (status, status.value, status.name) == (value, value, f"UNKNOWN_{value}")
    assert repr(status) == f"<cudnnStatus_t.UNKNOWN_{value}: {value}>"
    assert status not in list(c.cudnnStatus_t)


@pytest.mark.parametrize("value", ["CUDNN_STATUS_SUCCESS", 0.5, None])
def test_enums_refuse_what_is_not_an_integer(value):
    with pytest.raises(ValueError, match="not a valid cudnnStatus_t"):
        c.cudnnStatus_t(value)


@pytest.mark.parametrize("member", [c.CUDNN_STATUS_BAD_PARAM, c.cudnnStatus_t(2999)])
def test_enum_members_pickle_and_copy(member):
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    for twin in [copy.deepcopy(member), *(pickle.loads(pickle.dumps(member, p)) for p in protocols)]:
        assert (type(twin), twin, twin.name) == (c.cudnnStatus_t, member, member.name)


def test_host_and_device_pointers():
    parameters = {p.name: p for p in c.PROTOTYPES["cudnnMultiHeadAttnForward"].parameters}
    assert parameters["loWinIdx"] == ("loWinIdx", ctypes.POINTER(ctypes.c_int), True, False)
    assert parameters["devSeqLengthsQO"] == ("devSeqLengthsQO", ctypes.c_void_p, True, True)
    assert parameters["out"] == ("out", ctypes.c_void_p, False, False)
    every = [p for prototype in c.PROTOTYPES.values() for p in prototype.parameters]
    assert {p.device for p in every if re.match("dev[A-Z]", p.name)} == {True}
    assert {p.device for p in every if re.match("host[A-Z]", p.name)} == {False}


def test_a_callback_can_read_past_the_first_nul():
    seen = []
    callback = c.cudnnCallback_t(lambda severity, data, debug, message: seen.append(message[:9]))
    callback(c.CUDNN_SEV_INFO, None, None, b"one\0two\0\0")
    assert seen == [b"one\0two\0\0"]


def test_bind_raises_attribute_error_for_a_missing_symbol():
    with pytest.raises(AttributeError, match="cudnnCreate"):
        c.PROTOTYPES["cudnnCreate"].bind(ctypes.CDLL(ctypes.util.find_library("m")))


def test_import_needs_only_the_standard_library_and_loads_nothing():
    code = """
import ctypes
loaded = []
sys.addaudithook(lambda event, details: loaded.append(details) if event == "ctypes.dlopen" else None)
import cudnn_ctypes
print(json.dumps(loaded))
"""
    assert run(code) == []


def test_the_library_exports_what_the_record_declares(record, library):
    if shutil.which("nm") is None:
        pytest.skip("nm is not installed")
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    exported = set(re.findall(r" T (cudnn\w+)", symbols))
    assert record.functions.keys() <= exported
    headers = "".join(path.read_text() for path in (library.parent.parent / "include").glob("cudnn*.h"))
    assert [name for name in exported - record.functions.keys() if re.search(rf"\b{name}\(", headers)] == []


def test_the_declarations_alone_drive_the_real_library(record, library):
    if not library.with_name("libcudnn_ops.so.9").exists():
        pytest.skip("tensor descriptors need the full cuDNN")
    code = """
import ctypes
import cudnn_ctypes as c
library = ctypes.CDLL(sys.argv[1])
def call(name, *arguments):
    return c.PROTOTYPES[name].bind(library)(*arguments)
descriptor, size = c.cudnnTensorDescriptor_t(), ctypes.c_size_t()
shape, strides = (ctypes.c_int * 4)(2, 3, 4, 5), (ctypes.c_int * 4)(60, 20, 5, 1)
statuses = [
    call("cudnnCreateTensorDescriptor", descriptor),
    call("cudnnSetTensorNdDescriptor", descriptor, c.CUDNN_DATA_HALF, 4, shape, strides),
    call("cudnnGetTensorSizeInBytes", descriptor, size),
    call("cudnnDestroyTensorDescriptor", descriptor),
]
first, second = (c.PROTOTYPES["cudnnGetVersion"].bind(library) for _ in range(2))
shared = first is second or library.cudnnGetVersion.argtypes is not None
text = call("cudnnGetErrorString", c.CUDNN_STATUS_BAD_PARAM).decode()
print(json.dumps([statuses, size.value, first(), text, shared]))
"""
    version = record.constants["CUDNN_VERSION"]
    assert run(code, library) == [[0, 0, 0, 0], 2 * 120, version, "CUDNN_STATUS_BAD_PARAM", False]
