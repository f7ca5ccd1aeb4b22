"""A plugin that skips, on a JIT-only cuDNN, the tests that need the full library.

Those are the ones with the mark `full_library`, and those that fail on the error which names that library.
tests/manual/test_support_page.py checks that the error comes only where the manual says so.
"""

import functools
import os
from unittest import mock

import pytest

import cudnn_py as dnn
from cudnn_py import _foreign, loader
from cudnn_py.ops.base.operation import Operation

_NEED = "needs the full cuDNN"
_REASON = "needs the full cuDNN, and this one is JIT-only"


def is_jit_only():
    return loader.load().jit_only


def pytest_configure(config):
    config.addinivalue_line("markers", "full_library: skipped on a JIT-only cuDNN")
    config.addinivalue_line("markers", "jit_only: runs only on a JIT-only cuDNN, and never skips for what that lacks")
    if os.environ.get("CUDNN_PY_LIBRARY"):  # PyTorch would load its own cuDNN while the tests are collected
        loader.load()


def pytest_runtest_setup(item):
    if item.get_closest_marker("full_library") and is_jit_only():
        pytest.skip(_REASON)
    if item.get_closest_marker("jit_only") and not is_jit_only():
        pytest.skip("is for the library without precompiled engines")


@pytest.fixture(autouse=True)
def _notes_a_no_for_that_reason(request, monkeypatch):
    """`is_supported` gives no reason, so the item is told when it says no after meeting that error."""

    def watched(is_supported):
        @functools.wraps(is_supported)
        def wrapper(*arguments, **keywords):
            with mock.patch.object(_foreign, "needs_full_library", wraps=_foreign.needs_full_library) as sentence:
                answer = is_supported(*arguments, **keywords)
            request.node.was_told_no = answer is False and sentence.called
            return answer

        return wrapper

    for owner in (Operation, dnn.Graph) if is_jit_only() else ():
        monkeypatch.setattr(owner, "is_supported", watched(owner.is_supported))


def _names_the_full_library(error):
    """Also inside the output of a subprocess, or of a check that expected another error."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_names_the_full_library, error.exceptions))
    return _NEED in str(error)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if not (report.failed and call.excinfo and is_jit_only()) or item.get_closest_marker("jit_only"):
        return report
    if getattr(item, "was_told_no", False) or _names_the_full_library(call.excinfo.value):
        report.outcome, report.longrepr = "skipped", (__file__, 0, f"Skipped: {_REASON}")
    return report
