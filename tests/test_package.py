"""The package as a user meets it."""

import re
import tomllib

import cudnn_py as dnn
from tests.helpers import ROOT, run_python


def test_importing_loads_nothing_heavy():
    script = """
        import sys
        from cudnn_py import *
        heavy = "cuda.core", "cuda.bindings", "ml_dtypes", "torch", "cupy", "jax"
        print([name for name in heavy if name in sys.modules])
        print([line for line in open("/proc/self/maps") if "libcudnn" in line or "libcuda." in line])
    """
    assert run_python(script=script, LD_PRELOAD="").split() == ["[]", "[]"]


def test_every_public_name_loads_on_its_own_and_only_when_used():
    script = """
        import sys, cudnn_py
        assert not [name for name in sys.modules if name.startswith("cudnn_py.")]
        for name in cudnn_py.__all__:
            for module in [module for module in sys.modules if module.startswith("cudnn_py")]:
                del sys.modules[module]
            getattr(__import__("cudnn_py"), name)
            print(name)
    """
    listed = re.findall(r'"(\w+)",', (ROOT / "cudnn_py/__init__.pyi").read_text())
    assert sorted(run_python(script=script).split()) == sorted(listed)


def test_the_long_description_has_no_link_into_the_checkout():
    hook = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["metadata"]["hooks"]
    [rule] = hook["fancy-pypi-readme"]["substitutions"]
    text = re.sub(rule["pattern"], rule["replacement"], (ROOT / "README.md").read_text("utf-8"))
    assert "under the MIT licence." in text and not re.search(r"\]\((?!https://)", text)


def test_the_command_gives_the_version():
    script = "import sys; from cudnn_py.__main__ import run; sys.argv[1:] = ['--version']; run()"
    assert run_python(script=script) == run_python("-m", "cudnn_py", "--version") == f"cudnn_py {dnn.__version__}\n"


def test_a_run_ends_with_the_skips_counted_by_reason(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import pytest\n"
        "@pytest.mark.parametrize('reason', [f'needs a GPU: detail {n}' for n in range(30)] + list('aabcdefghij'))\n"
        "def test_it(reason): pytest.skip(reason)\n"
    )
    output = run_python("-m", "pytest", "-q", "-p", "tests.skips", "-p", "no:cacheprovider", tmp_path)
    lines = [line.split(maxsplit=1) for line in output.partition("skipped, by reason")[2].splitlines()[1:-1]]
    assert lines[:2] == [["30", "needs a GPU"], ["2", "a"]]
    assert len(lines) == 8 and lines[-1] == ["4", "4 other reasons, which -rs lists"]
