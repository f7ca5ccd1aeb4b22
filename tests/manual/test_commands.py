"""The manual's `sh` blocks. Commands that need no GPU and no network run; the others must name things that exist."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.helpers import ROOT, run_python
from tests.manual.pages import PAGES, blocks, name_of

FOLDERS = ("benchmarks", "bindings", "cudnn_py", "docs", "examples", "tests", "tools", ".ci")
RUNNABLE = ("examples/quickstart.py", "tools/gen_bindings.py", "tools/gen_docs.py")
STOP_ONCE_PARSED = """
    import argparse, os, runpy, sys

    parse = argparse.ArgumentParser.parse_args
    argparse.ArgumentParser.parse_args = lambda *given, **more: (parse(*given, **more), os._exit(0))
    sys.argv = {arguments!r}
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit("it reads no arguments")
"""


def commands(page):
    """Each as its words, without comments and redirections."""
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", "").splitlines():
            for command in re.split(r" && |; | \| ", re.sub(r"(^| )#.*| \d?>+ ?\S+", "", line)):
                yield shlex.split(command)


def arguments_of(program, words):
    """What follows the program, which may itself follow variables or a wrapper."""
    found = [i for i, word in enumerate(words) if re.fullmatch(rf"(.*/)?{program}3?", word)]
    return tuple(words[found[0] + 1 :]) if found and "install" not in words[: found[0]] else ()


def is_runnable(arguments):
    if arguments[0] == "-m":
        return arguments[1] == "cudnn_py"
    return arguments[0] in RUNNABLE and not {"--version", "PATH"} & {*arguments}  # a download, or files


WITH_COMMANDS = [page for page in PAGES if blocks(page, "sh")]
EVERY = [words for page in WITH_COMMANDS for words in commands(page)]
OURS = [["python", "-m", "cudnn_py", *words[1:]] for words in EVERY if words[:1] == ["cudnn-py"]]
PYTHON = list(dict.fromkeys(filter(None, (arguments_of("python", words) for words in EVERY + OURS))))
PYTEST = list(dict.fromkeys(filter(None, (arguments_of("pytest", words) for words in EVERY))))
SCRIPTS = [each for each in PYTHON if each[1:] and (ROOT / each[0]).is_file() and not is_runnable(each)]


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=name_of)
def test_the_syntax_the_files_and_the_extras(page):
    if shutil.which("bash"):
        subprocess.run(["bash", "-n"], input="".join(blocks(page, "sh")), text=True, check=True)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for word in (word for words in commands(page) for word in words):
        if word.partition("/")[0] in FOLDERS or word.endswith(".py"):
            assert any(ROOT.glob(word.partition("::")[0].rstrip("/"))), word
        if asked := re.fullmatch(r"\.\[(.*)\]", word):
            assert set(asked[1].split(",")) <= set(extras), word


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, since the generators write."""
    copy = tmp_path_factory.mktemp("checkout")
    for folder in FOLDERS[:-1]:
        shutil.copytree(ROOT / folder, copy / folder)
    return copy


@pytest.mark.parametrize("arguments", [each for each in PYTHON if is_runnable(each)], ids=" ".join)
def test_it_runs(checkout, arguments):
    if "tools/gen_bindings.py" in arguments:
        pytest.importorskip("clang")
    paths = os.pathsep.join([str(checkout), str(checkout / "bindings"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, timeout=300)
    # The doctor finds no GPU, and a cuDNN without a record makes regeneration due.
    statuses = {1} if "doctor" in arguments else {0, 1} if "--check" in arguments else {0}
    assert done.returncode in statuses and "Traceback" not in done.stderr, done.stdout + done.stderr


@pytest.mark.parametrize("arguments", SCRIPTS, ids=" ".join)
def test_the_script_takes_those_options(arguments):
    """Its own parser judges them, choices such as the benchmarks' sections included."""
    run_python(script=STOP_ONCE_PARSED.format(arguments=[str(ROOT / arguments[0]), *arguments[1:]]))


def test_pytest_takes_those_options_and_finds_those_tests():
    usage = run_python("-m", "pytest", "--help", str(ROOT / "tests"))
    sources = "".join(f"{path}\n{path.read_text('utf-8')}" for path in (ROOT / "tests").rglob("test_*.py"))
    assert PYTEST
    for arguments in PYTEST:
        for option, value in zip(arguments, [*arguments[1:], ""], strict=True):
            if option.startswith("-"):
                name = option.partition("=")[0] if option.startswith("--") else option[:2]
                assert name == "-n" or re.search(rf"\s{name}\b", usage), option  # -n is pytest-xdist's
            if option == "-k":
                assert all(word in sources for word in re.findall(r"\w+", value)), value
