"""One crashed kernel fails one test."""

import textwrap

import pytest

from tests.helpers import run_python

TESTS = """
    import numpy as np
    import pytest

    import cudnn_py as dnn
    from tests.stress.broken_context import fault

    @pytest.mark.gpu
    @pytest.mark.parametrize("number", range(4))
    def test_one_crashes(number):
        assert dnn.asarray(np.ones(1)).numpy() == 1
        if number == 1:
            fault()
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("workers", "summary"), [(1, "1 failed, 3 passed"), (0, "1 failed, 1 passed")])
def test_the_tests_after_a_crash_do_not_fail(tmp_path, workers, summary):
    pytest.importorskip("xdist")
    (path := tmp_path / "test_inner.py").write_text(textwrap.dedent(TESTS))
    arguments = [str(path), "-q", "-p", "xdist.plugin", "-p", "tests.crashes", f"-n{workers}", f"--rootdir={tmp_path}"]
    script = f"import pytest; assert pytest.main({arguments}) == 1"
    assert summary in run_python(script=script, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
