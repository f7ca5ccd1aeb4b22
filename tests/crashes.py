"""A plugin that makes a crashed kernel fail one test. Every later call in its process would fail too.

A worker of pytest-xdist ends there, and is replaced. Without workers, the run stops.
"""

import os
import sys

import pytest

from cudnn_py.runtime import context_errors, cuda


def _why_broken():
    if not cuda.is_started():
        return None
    with cuda.on_device(0):
        cuda.driver().cuCtxSynchronize()  # so that a kernel that is still running counts for the test that launched it
        return context_errors.diagnose("the test")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "teardown" or not item.get_closest_marker("gpu") or not (error := _why_broken()):
        return report
    if hasattr(item.config, "workerinput"):  # pytest-xdist reports the test that a worker dies in
        print(f"\n{item.nodeid} broke the CUDA context.\n{report.longreprtext or error}", file=sys.stderr, flush=True)
        os._exit(1)
    report.outcome, report.longrepr = "failed", report.longreprtext or str(error)
    item.session.shouldfail = "a kernel broke the CUDA context; with pytest-xdist's -n, the other tests would go on"
    return report
