"""A plugin that skips, on a JIT-only cuDNN, the tests that need the full library.

Those are the ones with the mark `full_library`, and those that end in the error which names that library.
tests/manual/test_support_page.py checks that the error comes only where the manual says so.
"""

import os
import re

import pytest

import cudnn_py as dnn
from cudnn_py import loader

_NEED = re.compile(r"needs the full cuDNN")
_REASON = "needs the full cuDNN, and this one is JIT-only"


def is_jit_only():
    return loader.load().jit_only


def pytest_configure(config):
    config.addinivalue_line("markers", "full_library: skipped on a JIT-only cuDNN")
    if os.environ.get("CUDNN_PY_LIBRARY"):  # PyTorch would load its own cuDNN while the tests are collected
        loader.load()


def pytest_runtest_setup(item):
    if item.get_closest_marker("full_library") and is_jit_only():
        pytest.skip(_REASON)


def _names_the_full_library(error):
    """Also inside the output of a subprocess, or of a check that expected another error."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_names_the_full_library, error.exceptions))
    return isinstance(error, dnn.NotSupportedError | AssertionError) and _NEED.search(str(error))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.excinfo and _names_the_full_library(call.excinfo.value) and is_jit_only():
        report.outcome, report.longrepr = "skipped", (__file__, 0, f"Skipped: {_REASON}")
    return report
