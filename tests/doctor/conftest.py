import textwrap
from pathlib import Path

import pytest

from tests.loader.conftest import cuda_files, cudnn8, jit, older, ours, plain, run  # noqa: F401


@pytest.fixture(scope="session")
def examine(run):  # noqa: F811
    """Run code after both `child.py`s in a fresh process, and return the report of each `doctor()` in it."""
    start = Path(__file__).with_name("child.py").read_text()
    return lambda code, **options: run(start + textwrap.dedent(code), **options)
