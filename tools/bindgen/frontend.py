"""libclang, set up so that a header means the same on every machine."""

import ctypes
import keyword
from pathlib import Path
from typing import Any

from clang import cindex

from bindgen.model import GeneratorError, Headers

# libclang ships no type hints.
Cursor = Any
Unit = Any

STAND_INS = Path(__file__).parent / "include"

_ARGUMENTS = [
    "--target=x86_64-linux-gnu",
    "-std=c11",
    "-nostdinc",
    f"-I{STAND_INS}",
    "-DCUDNN_WARN_DEPRECATED",  # without it, the headers hide what is deprecated
    "-Wsystem-headers",
    "-Wunknown-pragmas",  # one might change a layout for another compiler
    "-Wno-deprecated-declarations",  # deprecated functions take deprecated types
]
_EVALUATED_INT, _EVALUATED_FLOAT = 1, 2  # CXEvalResultKind


def translate(headers: Headers, epilogue: str = "") -> Unit:
    """Parse cudnn.h, and then `epilogue`, whose lines are numbered from 1 in the unit's main file."""
    main = headers.main.absolute()
    files = [(str(main.with_name(name)), content) for name, content in headers.files.items()]
    return cindex.Index.create().parse(
        "epilogue.c",
        args=[*_ARGUMENTS, f"-I{main.parent}", "-include", str(main)],
        unsaved_files=[("epilogue.c", epilogue), *files],
        options=cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
    )


def place_of(item: Cursor) -> str:
    return f"{item.location.file}:{item.location.line}"


def error_at(item: Cursor, message: str) -> GeneratorError:
    """An error at the place of a cursor or a diagnostic."""
    return GeneratorError(f"{place_of(item)}: {message}")


def name_of(cursor: Cursor) -> str:
    """The name of a declaration, if Python can use it. Only a parameter or field may be a keyword."""
    name: str = cursor.spelling
    is_local = cursor.kind in (cindex.CursorKind.PARM_DECL, cindex.CursorKind.FIELD_DECL)
    if not name.isidentifier() or (keyword.iskeyword(name) and not is_local) or name.startswith("_"):
        raise error_at(cursor, f"can't express the name {name!r} in Python")
    return name


def evaluate(variable: Cursor) -> int | float | None:
    """The number that a variable is initialized to. libclang's Python package leaves these calls out."""

    def call(name: str, returns: Any, argument: Any) -> Any:
        function = cindex.conf.lib[f"clang_{name}"]
        function.restype, function.argtypes = returns, [type(argument)]
        return function(argument)

    result = ctypes.c_void_p(call("Cursor_Evaluate", ctypes.c_void_p, variable))
    if not result:
        return None
    try:
        kind = call("EvalResult_getKind", ctypes.c_int, result)
        if kind == _EVALUATED_FLOAT:
            return float(call("EvalResult_getAsDouble", ctypes.c_double, result))
        if kind != _EVALUATED_INT:
            return None
        if call("EvalResult_isUnsignedInt", ctypes.c_uint, result):
            return int(call("EvalResult_getAsUnsigned", ctypes.c_ulonglong, result))
        return int(call("EvalResult_getAsLongLong", ctypes.c_longlong, result))
    finally:
        call("EvalResult_dispose", None, result)
