"""The generator on small headers of our own: what it expresses, and what stops it."""

import ast
import contextlib
import ctypes
import itertools
from pathlib import Path

import pytest

from .common import Compiler, contents, needs_libclang

pytestmark = needs_libclang


def test_values_and_layouts_are_the_c_compilers(project, tmp_path):
    header = """
    typedef enum { LOW = -2, NEXT, HIGH = 1 << 30, SAME = NEXT } level_t;
    #define ALL_BITS (~0U)
    #define WIDE 0xFFFFFFFFFFFFFFFFULL
    #define OCTAL 017
    #define ROUNDED (-7 / 2) /* toward zero */
    #define SINGLE 0.1f
    #define SHIFTED (1U << (NEXT + 4))
    #define MIX(a, b) ((a) / (b) * 100 + (a) % (b) - (~(a) & 0x3 | 1 << 2) + LOW)
    typedef struct { char tag; double value; } inner_t;
    typedef struct { int8_t small; inner_t pair[2]; level_t level; const inner_t *next; short tail; } outer_t;
    """
    assert project.generate(header) == 0
    c = project.load()
    names = ["LOW", "NEXT", "HIGH", "SAME", "ALL_BITS", "WIDE", "OCTAL", "ROUNDED", "SINGLE", "SHIFTED"]
    ours = {name: getattr(c, name) for name in names}
    ours |= {f"MIX({a}, {b})": c.MIX(a, b) for a in (-7, 0, 7) for b in (-2, 2)}
    ours |= {f"offsetof(outer_t, {name})": getattr(c.outer_t, name).offset for name, _ in c.outer_t._fields_}
    ours["sizeof(outer_t)"] = ctypes.sizeof(c.outer_t)
    assert Compiler(project.header, tmp_path).evaluate(ours) == ours


def test_a_parameter_or_field_that_is_a_keyword_gets_an_underscore(project):
    project.overlay.write_text('[device]\ncudnnF = ["from"]')
    header = """
    typedef struct { int from; struct { int in; } is; } s_t;
    int cudnnF(float lambda, const float *from, int lambda_);
    #define TWICE(lambda) (2 * (lambda))
    """
    assert project.generate(header) == 0
    c = project.load()
    assert c.s_t(from_=3, is_=c.s_t_is(in_=4)).is_.in_ == 4 and c.s_t.from_.offset == 0
    assert c.TWICE(lambda_=4) == 8
    parameters = {parameter.name: parameter.device for parameter in c.PROTOTYPES["cudnnF"].parameters}
    assert parameters == {"lambda__": False, "from_": True, "lambda_": False}
    stub = ast.parse((project.bindings / "cudnn_ctypes" / "signatures.pyi").read_text())
    assert [argument.arg for argument in stub.body[-1].args.posonlyargs] == [*parameters]


def test_older_headers_add_history_and_never_downgrade(project):
    assert project.generate("int cudnnOld(void); int cudnnNew(int n);", (9, 10, 0)) == 0
    assert project.generate("int cudnnOld(void); int cudnnGone(void);", (9, 2, 0)) == 1  # an ABI break
    c = project.load()
    assert c.CUDNN_MINOR == 10
    since = {name: prototype.since for name, prototype in c.PROTOTYPES.items()}
    assert since == {"cudnnNew": (9, 10, 0), "cudnnOld": (9, 2, 0)}


def test_a_first_version_comes_from_the_headers_unless_a_record_contradicts_them(project):
    assert project.generate("typedef enum { OLD, LATE } e_t;", (9, 2, 0)) == 0
    header = """
    typedef enum {
        OLD,     /**< @since cuDNN 9.0.0 */
        LATE,    /**< @since cuDNN 9.4.0 */
        RIGHT,   /**< Secret words.
                      @since cuDNN 9.5.1 */
        SILENT,
        EARLY,   /**< @since cuDNN 9.2.0 */
        FUTURE,  /**< @since cuDNN 9.9.0 */
        VAGUE,   /**< @since cuDNN 9.NEXT @deprecated Since cuDNN 9.7.0. */
    } e_t;
    /** @since cuDNN 9.6.0 */
    int cudnnNew(void);
    int cudnnNext(void);
    """
    assert project.generate(header, (9, 8, 0)) == 0
    c = project.load()
    stated = {"RIGHT": (9, 5, 1), "cudnnNew": (9, 6, 0)}
    assert dict.fromkeys(["SILENT", "EARLY", "FUTURE", "VAGUE", "cudnnNext"], (9, 8, 0)) | stated == c.SINCE
    assert {*stated} == c.STATED and c.PROTOTYPES["cudnnNew"].since == (9, 6, 0)
    assert not any(b"Secret" in content for content in contents(project.bindings).values())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("int cudnnF(missing_t x);", "unknown type name"),
        ("#warning look here", "look here"),
        ('#include "absent.h"', "file not found"),
        ("int cudnnF(int n, ...);", "no fixed list of parameters"),
        ("int cudnnF();", "no fixed list of parameters"),
        ("int cudnnF(int);", "can't express the name ''"),
        ("typedef enum { None } e_t;", "can't express the name 'None'"),
        ("int cudnnF(long double x);", "'long double'"),
        ("int cudnnF(volatile int *x);", "'volatile int'"),
        ("int cudnnF(int grid[2][3]);", "'int[3]'"),
        ("int cudnnF(void (*f)(int));", "'void (int)'"),
        ("int cudnnF(void *const *p);", "a pointer to a const pointer"),
        ('int cudnnF(void) __asm__("other");', "symbol has another name"),
        ("static inline int cudnnF(void) { return 1; }", "FUNCTION_DECL"),
        ("extern int cudnnCounter;", "VAR_DECL"),
        ("static int cudnnF(void);", "which is static"),
        ("__attribute__((ms_abi)) int cudnnF(int n);", "a calling convention of its own"),
        ("typedef void (__attribute__((ms_abi)) *f_t)(int n);", "can't express f_t"),
        ("typedef int *counts_t;", "a typedef of 'int *'"),
        ("typedef float four_t __attribute__((vector_size(16)));", "can't express four_t"),
        ("typedef union { int a; } u_t; int cudnnF(u_t u);", "does not pass a union by value"),
        ("typedef struct { union { int a; } u[2]; } s_t; s_t cudnnF(void);", "does not pass a union by value"),
        ("typedef struct { union { int a; }; int b; } s_t;", "not the type of a named field"),
        ("typedef struct { union { int a; } u, v; } s_t; typedef int s_t_u;", "our name for an inner"),
        ("typedef int s_t_u; typedef struct { union { int a; } u; } s_t;", "its name s_t_u is taken"),
        ("typedef struct { enum { A } e; } s_t;", "ENUM_DECL inside a struct"),
        ("typedef struct { int ctypes; } s_t;", "field ctypes hides a name"),
        ("typedef enum { mro } e_t;", "a name that the package needs"),
        ("#define SINCE 3", "a name that the package needs"),
        ("#define CUDNN_TWICE(enums) ((enums) * 2)", "parameter enums hides a name"),
        ("#pragma scalar_storage_order big-endian", "unknown pragma"),
        ("typedef struct { int a : 3; } s_t;", "bit field"),
        ("typedef struct { int n; int rest[]; } s_t;", "'int[]'"),
        ("typedef struct __attribute__((packed)) { char a; int b; } s_t;", "PACKED_ATTR"),
        ('_Pragma("pack(1)") typedef struct { char a; int b; } s_t; _Pragma("pack()")', "packed or over"),
        ('_Pragma("pack(1)") typedef struct { int a; char b; } s_t; _Pragma("pack()")', "packed or over"),
        ("#pragma pack(1)", "#pragma pack"),
        ("typedef struct { _Alignas(16) int a; } s_t;", "packed or over-aligned"),
        ("typedef struct { int a; } s_t __attribute__((aligned(16)));", "an alignment of its own"),
        ("typedef void (*f_t)(void); typedef struct { f_t f; } s_t;", "a callback inside a struct"),
        ("struct s { int a; };", "has no typedef"),
        ("enum { LOOSE };", "has no typedef"),
        ("typedef enum { BIG = 0x80000000 } e_t;", "not stored as an int"),
        ("typedef enum __attribute__((packed)) { SMALL } e_t;", "not stored as an int"),
        ('#define CUDNN_NAME "text"', "CUDNN_NAME is not a finite number"),
        ("#define CUDNN_LATER undefined_name", "CUDNN_LATER is not a number"),
        ("#define CUDNN_OPEN {", "CUDNN_OPEN is not a number"),
        ("#define CUDNN_MAX(a, b) ((a) > (b) ? (a) : (b))", "not signed integer arithmetic"),
        ("#define CUDNN_BIT(n) (1U << (n))", "not signed integer arithmetic"),
        ("#define CUDNN_CALL(n) other(n)", "not signed integer arithmetic"),
    ],
)
def test_what_cannot_be_expressed_is_fatal(project, refused, text, reason):
    message = refused(text)
    assert message.startswith(f"error: {project.header}:5: ")
    assert reason in message


@pytest.mark.parametrize(
    ("overlay", "line", "reason"),
    [
        ('[device]\ncudnnF = ["x"]\ncudnnGone = ["x"]', 3, "stale entry"),
        ('[device]\ncudnnF = [\n"x",\n# y\n"y",\n]', 5, "stale entry"),
        ('[device]\ncudnnF = ["x"]\n[host]\ncudnnF = ["n"]', 4, "stale entry"),
        ('[host]\ncudnnF = ["x"]\n"cudnnSet*" = ["*"]', 3, "stale entry"),
        ('[device]\ncudnnF = "x"', 2, "needs a list"),
        ("[accepted_breaks]\ncudnnF = true", 2, "needs a list of changes"),
        ('\n[devise]\ncudnnF = ["x"]', 2, "unknown table devise"),
        ("\n[device]", 2, 'list these pointers under [device] or [host]:\n  cudnnF = ["x"]'),
    ],
)
def test_a_wrong_overlay_is_fatal(project, refused, overlay, line, reason):
    project.overlay.write_text(overlay)
    message = refused("int cudnnF(const float *x, int n);")
    assert message.startswith(f"error: {project.overlay}:{line}: ")
    assert reason in message


def test_an_overlay_that_is_not_toml_is_fatal(project, refused):
    project.overlay.write_text("[device]\n= 1\n")
    message = refused("")
    assert message.startswith(f"error: {project.overlay}:2: ")


def test_an_unlisted_pointer_leads_to_its_declaration(project, refused):
    assert f'cudnnF = ["x"]  # {project.header}:6\n' in refused("\nint cudnnF(float *x);")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"format": 1', '"format": 2', ": has format 2"),
        ('"format": 1', '"format" 1', ":2: "),
        ('"handles"', '"other"', ": is not a record"),
        ('"CUDNN_MINOR": 0', '"CUDNN_MINOR": 5', ": holds the record of 9.5.0"),
    ],
)
def test_a_damaged_record_is_fatal(project, refused, old, new, reason):
    path = project.bindings / "api" / "9.0.0.json"
    path.write_text(path.read_text().replace(old, new))
    assert f"{path}{reason}" in refused("")


def test_another_major_version_is_refused(project, refused):
    assert f"{project.header}:1: this is cuDNN 10.0.0" in refused("", (10, 0, 0))


@pytest.mark.parametrize("method", ["write_bytes", "replace"])
@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()], ids=["full", "ctrl-c"])
def test_a_failure_at_any_step_of_writing_leaves_the_old_output_whole(project, monkeypatch, method, failure):
    assert project.generate("int cudnnOld(void);") == 0
    (project.bindings / "cudnn_ctypes" / "leftover.py").touch()
    before, real = contents(project.bindings), getattr(Path, method)

    def fail_once(*arguments):
        if next(calls) == step:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(Path, method, fail_once)
    for step in itertools.count():  # noqa: B007
        calls = itertools.count()
        with contextlib.suppress(KeyboardInterrupt):
            if project.generate("int cudnnOld(void); int cudnnNew(void);", (9, 1, 0)) == 0:
                break
        assert contents(project.bindings) == before
    assert step >= 5  # a record and four modules change
    assert "cudnnNew" in project.load().PROTOTYPES and project.run("--headers", project.header, "--check") == 0
