"""The package as a user meets it."""

import importlib.util
import re

import pytest

from tests.helpers import ROOT, run_python
from tests.manual import pages

TRAINING = ROOT / "examples/tiny_framework.py"
PLUG_IN = ROOT / "examples/hugging_face_attention.py"  # no program: tests/torch/test_models.py runs models on it
PROGRAMS = sorted({*(ROOT / "examples").glob("*.py")} - {TRAINING, PLUG_IN})


def skip_without_imports_of(code):
    for name in re.findall(r"^(?:import|from) (cupy|jax|sklearn|tqdm)\b", code, re.MULTILINE):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")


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


def test_quickstart_without_a_gpu_says_so():
    output = run_python(ROOT / "examples/quickstart.py", CUDA_VISIBLE_DEVICES="")
    assert "AttentionDescriptor(" in output and "TensorSpec((1000, 2), 'float32'" in output
    assert re.search("No kernel ran: .*NVIDIA driver", output) and "relative error" not in output


@pytest.mark.gpu
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_examples_match_the_reference(path):
    """Each example exits with an error if a result is beyond its tolerance."""
    assert "relative error" in run_python(path)


@pytest.mark.gpu
def test_the_tiny_framework_learns_the_digits():
    skip_without_imports_of(TRAINING.read_text())
    assert float(re.search(r"held-out digits: ([\d.]+)%", run_python(TRAINING))[1]) >= 97


@pytest.mark.gpu
@pytest.mark.parametrize(
    "path", [page for page in pages.PAGES if pages.blocks(page, "python")], ids=lambda path: path.name
)
def test_the_manuals_code_runs(path):
    blocks = pages.blocks(path, "python")
    skip_without_imports_of("\n".join(blocks))
    assert run_python(script="\n".join([*blocks, "print('finished')"])).endswith("finished\n")
