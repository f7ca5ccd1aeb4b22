"""The manual's `python` blocks, and the programs in examples/. Each runs by itself, in a new process."""

import ast
import doctest
import importlib.util
import re

import pytest

from tests.api.operations import OPERATIONS
from tests.helpers import ROOT, run_python
from tests.manual.pages import PAGES, name_of

PROGRAMS = {path.name: path for path in sorted((ROOT / "examples").glob("*.py"))}
BLOCKS = {
    f"{name_of(page)}-{number}": found
    for page in PAGES
    for number, found in enumerate(
        re.findall(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page.read_text("utf-8"), re.S | re.M), 1
    )
}
"""Each block's code, and the output that the page shows for it, if any."""


def skip_without_imports_of(code):
    for name in re.findall(r"^ *(?:import|from) (cupy|jax|sklearn|torch|tqdm|transformers)\b", code, re.MULTILINE):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")


@pytest.mark.gpu
@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs_and_prints_what_the_page_shows(name):
    code, shown = BLOCKS[name]
    skip_without_imports_of(code)
    printed = run_python(script=f"{code}print('finished')")
    assert printed == f"{shown}finished\n" if shown else printed.endswith("finished\n")


def test_a_block_defines_every_name_that_it_uses(tmp_path):
    pytest.importorskip("ruff")
    for name, (code, _) in BLOCKS.items():
        (tmp_path / f"{name.replace('/', '-')}.py").write_text(code, "utf-8")
    assert "All checks passed" in run_python(
        "-m", "ruff", "check", "--isolated", "--no-cache", "--select=F821", tmp_path
    )


def test_no_example_passes_an_output_as_its_own_gradient():
    sources = {name: code for name, (code, _) in BLOCKS.items()}
    sources |= {name: path.read_text("utf-8") for name, path in PROGRAMS.items()}
    sources |= {name: doctest.script_from_examples(kind.__doc__) for name, kind in OPERATIONS.items()}
    gradients = [
        (name, ast.unparse(node.args[0]))
        for name, code in sources.items()
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("backward") and node.args
    ]
    assert gradients and not [(name, dy) for name, dy in gradients if re.match(r"\(?(y|x|out|loss)\b", dy)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_without_a_gpu_a_program_ends_with_one_line_that_says_so(name):
    output = run_python(PROGRAMS[name], CUDA_VISIBLE_DEVICES="")
    cause = "NVIDIA driver|needs a GPU, PyTorch and transformers" if name.startswith("hugging") else "NVIDIA driver"
    assert re.fullmatch(f"No kernel ran: .*({cause}).*", output.splitlines()[-1])
    assert "relative error" not in output
    assert name != "quickstart.py" or ("AttentionDescriptor(" in output and "TensorSpec((1000, 2), 'float32'" in output)


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"tiny_framework.py"}))
def test_a_program_matches_its_reference(name):
    """Each exits with an error if a result is beyond its tolerance."""
    skip_without_imports_of(PROGRAMS[name].read_text("utf-8"))
    assert "relative error" in run_python(PROGRAMS[name])


@pytest.mark.gpu
def test_the_tiny_framework_learns_the_digits():
    skip_without_imports_of((path := PROGRAMS["tiny_framework.py"]).read_text("utf-8"))
    assert float(re.search(r"held-out digits: ([\d.]+)%", run_python(path))[1]) >= 97
