import gc
import os

import hypothesis
import pytest

import cudnn_py as dnn

pytest.register_assert_rewrite("tests.helpers", "tests.ops.cases", "tests.ops.scaled_dot_product_attention.cases")
pytest.register_assert_rewrite("tests.graph.bench")

from tests.graph.described import described  # noqa: E402, F401
from tests.helpers import run_python, why_no_gpu  # noqa: E402
from tests.isolation import no_earlier_shapes  # noqa: E402, F401

pytest_plugins = ["tests.crashes", "tests.jit_only", "tests.skips"]

os.environ["CUDNN_PY_CACHE_DIR"] = ""  # for subprocesses too: tests neither use nor fill the user's cache
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # JAX would take most of a GPU that other workers share

hypothesis.settings.register_profile("repeatable", deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, without a usable GPU")


def pytest_collection_finish():
    """Spare each later garbage collection the thousands of collected tests, and the modules that they import."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if item.config.getoption("--require-gpu"):
            pytest.fail(f"--require-gpu is given, but {reason}", pytrace=False)
        pytest.skip(f"needs a GPU: {reason}")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Once JAX has run, a thread of XLA's polls its streams, which spoils any capture in CUDA's global mode."""
    if not pyfuncitem.get_closest_marker("fresh_process") or "CUDNN_PY_TEST_IS_FRESH" in os.environ:
        return None
    test = f"{pyfuncitem.path}::{pyfuncitem.name}"
    assert "1 passed" in run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", test, CUDNN_PY_TEST_IS_FRESH="1")
    return True


@pytest.fixture
def handle():
    with dnn.Handle() as handle:
        yield handle


@pytest.fixture
def torch():
    """PyTorch with CUDA."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def jax():
    """JAX with CUDA."""
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax
