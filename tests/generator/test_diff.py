"""--diff: on small headers, on the records, and on the real break from 8.9.7 to 9.1.0."""

import itertools
import re

import pytest

from bindgen import diff
from bindgen.actions import _RULES
from bindgen.overlay import Overlay
from bindgen.usage import Usage
from cudnn_py.graph.backend import enums
from gen_bindings import main
from tests.graph import cases

from .common import BINDINGS, ROOT, Compiler, contents, needs_libclang
from .project import header_text

BREAK = "**ABI break.** "


def sections(markdown):
    """The items under each heading, each on one line."""
    parts = re.split(r"^#### (.*)\n\n", markdown.replace("\n  ", " "), flags=re.MULTILINE)
    return {
        title: re.findall(r"^- (.*)", text, re.MULTILINE) for title, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def to_do(markdown):
    """The actions with which a report starts, each on one line."""
    heading, items, *_ = markdown.split("\n\n")
    assert heading == "### To do"
    return re.findall(r"^- (.*)", items.replace("\n  ", " "), re.MULTILINE)


@pytest.fixture
def compare(project, tmp_path, capsys):
    def compare(*texts):
        for minor, text in enumerate(texts):
            (tmp_path / f"v{minor}").mkdir()
            (tmp_path / f"v{minor}" / "cudnn.h").write_text(header_text(text, (9, minor, 0)))
        before = contents(project.bindings)
        status = project.run("--diff", tmp_path / "v0", tmp_path / "v1")
        assert contents(project.bindings) == before
        return status, capsys.readouterr().out

    return compare


def enum(members):
    return f"typedef enum {{ {members} }} e_t;"


def struct(fields, name="s_t"):
    return f"typedef struct {{ {fields} }} {name};"


@needs_libclang
@pytest.mark.parametrize(
    ("old", "new", "title", "item"),
    [
        ("", "int f(void); int g(void);", "Added", "Functions: `f`, `g`"),
        (enum("A"), enum("A, B"), "Added", "`e_t` member: `B`"),
        ("", struct("int a;"), "Added", "Struct: `s_t`"),
        ("", "#define M(a) (a)", "Added", "Macro: `M`"),
        ("int f(void);", "__attribute__((deprecated)) int f(void);", "Deprecated", "Function: `f`"),
        (enum("A"), enum("A __attribute__((deprecated))"), "Deprecated", "`e_t` member: `A`"),
        ("__attribute__((deprecated)) int f(void);", "int f(void);", "No longer deprecated", "Function: `f`"),
        ("int f(int a);", "int f(int b);", "Changed", "Function `f`: parameter `a` is now named `b`."),
        ("int f(int *a);", "int f(const int32_t *a);", "Changed", "parameter `a` was `int *`, is `const int32_t *`."),
        (enum("A, N_COUNT"), enum("A, B, N_COUNT"), "Changed", "Enum member `N_COUNT`: was 1, is 2."),
        ("#define A 0", enum("A"), "Changed", "Enum member `A`: was a macro, is in `e_t`."),
        ("#define M(a) (a)", "#define M(b) (b)", "Changed", "Macro `M`: was `(a) -> a`, is `(b) -> b`."),
        ("#define CUDNN_MAX_DEVICE_VERSION 900", "#define CUDNN_MAX_DEVICE_VERSION 1200", "Changed", "is 1200."),
    ],
)
def test_what_breaks_nothing(compare, old, new, title, item):
    status, markdown = compare(old, new)
    (found,) = sections(markdown)[title]
    assert found.endswith(item) and BREAK not in found
    assert status == 0 and "No ABI break." in markdown


@needs_libclang
@pytest.mark.parametrize(
    ("old", "new", "item"),
    [
        ("int f(void);", "", "Function `f`."),
        (enum("A, B"), enum("A"), "Enum member `B`."),
        (struct("int a;"), "", "Struct `s_t`."),
        ("#define M 1", "", "Macro `M`."),
        ("int f(int a);", "int f(int64_t a);", "Function `f`: parameter `a` was `int`, is `int64_t`."),
        ("int f(int a);", "int f(int a, int b);", "Function `f`: gained parameter `b`."),
        ("int f(int a, int b);", "int f(int b, int a);", "Function `f`: parameter `b` is where `a` was;"),
        ("int f(void);", "void f(void);", "Function `f`: returned `int`, returns `void`."),
        ("typedef void (*c_t)(int a);", "typedef void (*c_t)(void);", "Type `c_t`: lost parameter `a`."),
        (enum("A, B"), enum("A, C, B"), "Enum member `B`: was 1, is 2."),
        (enum("A_COUNT, B = 9"), enum("A_COUNT = 1, B = 9"), "Enum member `A_COUNT`: was 0, is 1."),
        ("#define DIM_COUNT 4", "#define DIM_COUNT 5", "Macro `DIM_COUNT`: was 4, is 5."),
        ("#define M(a, b) (a - b)", "#define M(b, a) (a - b)", "Macro `M`: was `(a, b) -> a - b`"),
        (struct("int a[2];"), struct("int a[3];"), "Struct `s_t`: field `a` was `int[2]`, is `int[3]`."),
        (struct("int a, b;"), "typedef union { int a, b; } s_t;", "Struct `s_t`: was a struct, is a union."),
        (
            struct("int a;") + struct("s_t s;", "t_t") + struct("t_t t;", "u_t"),
            struct("int a, b;") + struct("s_t s;", "t_t") + struct("t_t t;", "u_t"),
            "Struct `u_t`: field `t` is a `t_t`, which changed.",
        ),
        ("typedef int n_t;", "typedef short n_t;", "Type `n_t`: was `int`, is `short`."),
        ("typedef void *e_t;", enum("A"), "Type `e_t`: was a handle, is an enum."),
    ],
)
def test_what_breaks_the_abi(compare, old, new, item):
    status, markdown = compare(old, new)
    assert any(found.startswith(BREAK + item) for found in itertools.chain(*sections(markdown).values())), markdown
    assert status == 1


@needs_libclang
def test_a_whole_report(compare, tmp_path):
    files = {
        "cudnn_py/one.py": "raw.cudnnGone()",
        "cudnn_py/other.py": "raw.cudnnGoneEx()",
        "docs/page.md": "`cudnnGone`",
        "bindings/cudnn_ctypes/prototypes.py": "cudnnGone",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    status, markdown = compare("int cudnnGone(void);", "int cudnnNew(void);")
    assert "`cudnn_py/one.py`" in to_do(markdown)[0]
    assert (status, markdown[markdown.index("### cuDNN") :]) == (
        1,
        "### cuDNN 9.0.0 to 9.1.0\n\n1 added, 1 removed. **1 ABI break.**\n\n"
        "#### Added\n\n- Function: `cudnnNew`\n\n"
        "#### Removed\n\n- **ABI break.** Function `cudnnGone`. Touches `cudnn_py/one.py`, `docs/page.md`.\n",
    )


def test_the_overlay_accepts_every_break_between_the_records(history):
    steps = itertools.pairwise(history[version] for version in sorted(history))
    breaks = [entry for step in steps for entry in diff.compare(*step) if entry.breaks]
    assert breaks and all(map(Overlay(BINDINGS).accepts, breaks)), breaks


def test_the_report_starts_with_actions_in_files_that_exist(capsys):
    assert main(["--diff", "9.27", "9.29"]) == 1
    assert to_do(capsys.readouterr().out)[0].startswith("**ABI break** in struct `cudnnGnnCscGraph_t`: gained field")
    assert main(["--diff", "9.1", "9.29"]) == 0
    actions = to_do(capsys.readouterr().out)
    for name, file in {
        "CUDNN_DATA_FP8_E5M3": "cudnn_py/arrays/dtypes.py",
        "CUDNN_BACKEND_OPERATION_ROPE_FWD_DESCRIPTOR": "cudnn_py/graph/nodes/",
        "CUDNN_POINTWISE_FLOOR_MOD": "cudnn_py/graph/nodes/pointwise.py",
        "CUDNN_NUMERICAL_NOTE_FULL_PRECISION_MATH": "cudnn_py/graph/compile/search.py",
        "CUDNN_BEHAVIOR_NOTE_CUBLASLT_DEPENDENCY": "cudnn_py/graph/compile/search.py",
    }.items():
        assert [f"`{file}`" in action for action in actions if name in action] == [True], name
    assert not any("CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR" in action for action in actions)
    files = [file for rule in _RULES for file in re.findall(r"`(\w+/\S*)`", rule.task)]
    assert [file for file in files if not (ROOT / file).exists()] == []


@needs_libclang
@pytest.mark.parametrize("order", [(1, 2), (2, 1)], ids=["newer", "older"])
def test_a_break_fails_every_run_until_the_overlay_accepts_it(project, capsys, order):
    def generate(minor):
        return project.generate(struct(" ".join(f"int f{i};" for i in range(minor))), (9, minor, 0))

    assert generate(order[0]) == 0
    capsys.readouterr()
    for run in (lambda: generate(order[1]), lambda: project.run("--headers", project.header, "--check")):
        assert run() == 1
        printed = capsys.readouterr().out
        (action,) = to_do(printed)
        assert "Up to date" not in printed
    project.overlay.write_text("[accepted_breaks]\n" + re.search(r"add `(.*?)` under", action)[1])
    assert generate(order[1]) == 0 and capsys.readouterr().out.startswith("Up to date")
    assert generate(3) == 1 and "gained field `f2`" in to_do(capsys.readouterr().out)[0]


@needs_libclang
def test_another_build_of_a_version_is_compared_with_its_record(project):
    assert project.generate(enum("A, B")) == 0
    assert project.generate(enum("B, A")) == 1


def test_each_way_to_name_a_record(capsys):
    for name in ("9.19", "9.19.0.56", str(BINDINGS / "api" / "9.19.0.json")):
        assert main(["--diff", "9.19.0", name]) == 0
        assert capsys.readouterr().out == (
            "### To do\n\nNothing.\n\n### cuDNN 9.19.0 to 9.19.0\n\nThe API is the same.\n"
        )
    assert main(["--diff", "9.1.0", "9.0.7"]) == 2
    assert re.search(r"cuDNN 9\.0\.7 has no record; .* has 9\.1\.0, .*pip download", capsys.readouterr().err)


def test_lower_case_names_lead_to_the_files_that_put_them_together():
    usage = Usage(ROOT)
    for kind in enums._PREFIXES:
        assert {usage.short_name(name, kind.__name__) for name in kind.__members__} >= {*enums.words(kind)}
    kind = "cudnnBackendAttributeName_t"
    assert "cudnn_py/graph/backend/lowering.py" in usage.files("CUDNN_ATTR_TENSOR_STRIDES", kind)
    nodes = {node for name in cases.CASES for node in cases.make(name).graph._structure().nodes}
    for attribute in {entry[0] for node in nodes for entry in (*node.reads, *node.writes, *node.settings)}:
        files = usage.files(f"CUDNN_ATTR_{attribute.upper()}", kind)
        assert any(file.startswith("cudnn_py/graph/nodes/") for file in files), attribute


@needs_libclang
def test_the_real_break_from_8_9_7_to_9_1_0(release, tmp_path, capsys):
    """What the report must say comes from the C compiler."""
    sites = [release("8.9.7"), release("9.1.0")]
    compilers = [Compiler(site / "nvidia/cudnn/include/cudnn.h", tmp_path) for site in sites]
    code = [compiler.compile("", "-E", "-P").stdout for compiler in compilers]
    old, new = (set(re.findall(r"\b(cudnn\w+)\s*\([^()]*\)\s*;", text)) for text in code)
    members = set.intersection(*(set(re.findall(r"\bCUDNN_\w+", text)) for text in code))
    before, after = (compiler.evaluate(members) for compiler in compilers)

    assert main(["--diff", *map(str, sites)]) == 1
    markdown = capsys.readouterr().out
    assert main(["--diff", str(sites[0]), "9.1.0"]) == 1 and capsys.readouterr().out == markdown
    assert "\n### cuDNN 8.9.7 to 9.1.0\n" in markdown
    found = {title: "\n".join(items) for title, items in sections(markdown).items()}

    assert set(re.findall(rf"{re.escape(BREAK)}Function `(\w+)`", found["Removed"])) == old - new
    assert len(old - new) == 55 and f"{BREAK}Struct `cudnnAlgorithm_t`." in found["Removed"]
    assert set(re.findall(r"\w+", re.search("Functions: (.*)", found["Added"])[1])) == new - old
    moved = re.findall(r"(\*\* )?Enum member `(\w+)`: was (\d+), is (\d+)", found["Changed"])
    assert {name: (int(was), int(now)) for _, name, was, now in moved} == {
        name: (before[name], after[name]) for name in members if before[name] != after[name]
    }
    failures = {name for name in members if name.startswith("CUDNN_STATUS_")} - {"CUDNN_STATUS_SUCCESS"}
    assert {name for mark, name, _, _ in moved if mark} == failures
    assert re.search(r"`CUDNN_STATUS_BAD_PARAM`: was 3, is 2000\. Touches .*`tests/test_raw\.py`", found["Changed"])
    assert re.search(
        r"`cudnnMultiHeadAttnForward`\. Touches .*`cudnn_py/descriptors/attention\.py`", found["Deprecated"]
    )
