"""A C compiler reads the real headers, and must agree with the committed package. No libclang is used."""

import ctypes
import re
from pathlib import Path

import pytest

import cudnn_ctypes as c
from bindgen.model import CType, python_name

from .common import Compiler

INTEGER, POINTER, REAL, STRUCT = 1, 5, 8, 12  # what __builtin_classify_type returns


def kind(ctype):
    if issubclass(ctype, ctypes.Structure):
        return STRUCT
    if issubclass(ctype, ctypes.c_void_p | ctypes.c_char_p | ctypes._Pointer | ctypes._CFuncPtr):
        return POINTER
    return REAL if ctype in (ctypes.c_float, ctypes.c_double) else INTEGER


def as_recorded(record, ctype):
    """A struct without the fields that later versions added. test_package.py limits which ones may have grown."""
    count = len(record.structs.get(ctype.__name__, ()))
    if count and count < len(ctype._fields_):
        return type(ctype.__name__, (ctypes.Structure,), {"_fields_": ctype._fields_[:count]})
    return ctype


def claims(record, value, ctype, spelled):
    """C expressions about `value`, with the results that they have if `ctype` describes it."""
    found = {f"sizeof({value})": ctypes.sizeof(as_recorded(record, ctype))}
    if issubclass(ctype, ctypes.Array):
        return found | claims(record, f"({value})[0]", ctype._type_, spelled)
    found[f"__builtin_classify_type({value})"] = kind(ctype)
    if issubclass(ctype, ctypes._Pointer):
        found |= claims(record, f"*({value})", ctype._type_, spelled)
    elif kind(ctype) == STRUCT:
        found[f"__builtin_types_compatible_p(__typeof__({value}), {ctype.__name__})"] = 1
    elif kind(ctype) == INTEGER and spelled.base not in {*record.enums, "char"}:  # C leaves their sign open
        found[f"(__typeof__({value}))-1 < 0"] = ctype(-1).value < 0
    return found


def assert_all(compiler, pairs):
    """Pairs, not a dict: two declarations can make different claims about one expression."""
    assert pairs
    actual = compiler.evaluate(dict(pairs))
    assert [(text, value, actual[text]) for text, value in pairs if actual[text] != value] == []


def signature_claims(record, name, signature, restype, argtypes):
    parameters = ", ".join(map(str, signature.parameters.values())) or "void"
    # This ties the recorded C types to the header. The rest ties the ctypes types to the recorded ones.
    pairs = [(f"__builtin_types_compatible_p(__typeof__({name}), {signature.returns} (*)({parameters}))", 1)]
    types = list(zip(signature.parameters.values(), argtypes, strict=True))
    assert (restype is None) == (signature.returns == CType("void")), name
    if restype is not None:
        types.append((signature.returns, restype))
    for spelled, ctype in types:
        pairs += claims(record, f"*({spelled} *)0", ctype, spelled).items()
    return pairs


def test_enum_and_macro_values(compiler, record, history):
    recorded = record.constants | record.members()
    actual = compiler.evaluate(recorded)
    assert {name: repr(value) for name, value in actual.items()} == {
        name: repr(value) for name, value in recorded.items()
    }
    newest = history[max(history)]
    newest_values = newest.constants | newest.members()
    for name, value in actual.items():
        if newest_values[name] == recorded[name]:  # test_package.py limits which ones may differ
            assert getattr(c, name) == value, name


def test_function_like_macros(compiler, record):
    pairs = []
    for name, macro in record.macros.items():
        for first in (
            0,
            7,
            999,
            1000,
            2001,
            5003,
            12345,
            *([-1, -2001] if len(macro.parameters) == 1 else []),
        ):
            arguments = [first + 3 * i for i in range(len(macro.parameters))]
            pairs.append((f"{name}({', '.join(map(str, arguments))})", getattr(c, name)(*arguments)))
    assert_all(compiler, pairs)


def test_sizes_and_offsets(compiler, record):
    pairs = [(f"sizeof({name})", ctypes.sizeof(ctypes.c_int)) for name in record.enums]
    for name in record.handles:
        pairs += claims(record, f"({name})0", getattr(c, name), CType(name)).items()
    for name, fields in record.structs.items():
        struct = getattr(c, name)
        assert [field for field, _ in struct._fields_] == list(struct.__annotations__)
        struct = as_recorded(record, struct)
        pairs += [(f"sizeof({name})", ctypes.sizeof(struct)), (f"_Alignof({name})", ctypes.alignment(struct))]
        for field, (ours, ctype) in zip(fields, struct._fields_, strict=True):
            assert ours == python_name(field, fields)
            pairs.append((f"offsetof({name}, {field})", getattr(struct, ours).offset))
            pairs += claims(record, f"(({name} *)0)->{field}", ctype, fields[field]).items()
    assert_all(compiler, pairs)


def test_prototypes(compiler, record):
    pairs = []
    for name, signature in record.functions.items():
        prototype = c.PROTOTYPES[name]
        argtypes = [parameter.ctype for parameter in prototype.parameters]
        pairs += signature_claims(record, f"&{name}", signature, prototype.restype, argtypes)
        assert prototype.returns_status == (signature.returns == CType("cudnnStatus_t"))
        assert [p.const for p in prototype.parameters] == [t.const for t in signature.parameters.values()]
    for name, signature in record.callbacks.items():
        callback = getattr(c, name)
        pairs += signature_claims(record, name, signature, callback._restype_, callback._argtypes_)
    assert_all(compiler, pairs)


def test_deprecation(compiler, record):
    uses = [f"__typeof__({name}) *use_{name};" for name in (*record.functions, *record.members())]
    uses += [f"{name} *use_{name};" for name in record.type_names()]
    warnings = compiler.compile("\n".join(uses), "-DCUDNN_WARN_DEPRECATED", "-fsyntax-only").stderr
    deprecated = set(re.findall(r"^probe\.c:\S+ warning: '(\w+)' is deprecated", warnings, re.MULTILINE))
    assert deprecated == record.deprecated


def test_nothing_in_the_preprocessed_headers_is_left_out(compiler, record):
    code = compiler.compile("", "-E", "-P").stdout
    functions = {
        name: [] if text == "void" else re.findall(r"(\w+)\s*(?:\[\w*\])?\s*(?:,|$)", text)
        for name, text in re.findall(r"\b(cudnn\w+)\s*\(([^()]*)\)\s*;", code)
    }
    assert functions == {name: list(signature.parameters) for name, signature in record.functions.items()}
    ours = {name for name in record.names() if name.lower().startswith("cudnn")}
    assert set(re.findall(r"\bcudnn\w+_t\b", code)) == ours & record.type_names()
    assert set(re.findall(r"\bCUDNN_\w+", code)) == ours & record.members().keys()
    definitions = compiler.compile("", "-E", "-dM").stdout
    macros = re.findall(r"^#define (CUDNN\w+)\S* +\S", definitions, re.MULTILINE)
    assert set(macros) == {*record.constants, *record.macros}


def test_the_stand_ins_agree_with_cuda(tmp_path):
    folder = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    if folder is None:
        pytest.skip("the CUDA runtime's headers are not installed")
    compiler = Compiler(Path(folder, "library_types.h"), tmp_path)
    assert_all(compiler, [(member.name, member) for member in c.libraryPropertyType])
    # The wheels lack files that this header includes, so it can only be read.
    driver_types = Path(folder, "driver_types.h").read_text()
    for name in ("cudaGraph_t", "cudaStream_t"):
        assert re.search(rf"typedef .*struct \w+ *\* *{name};", driver_types)
