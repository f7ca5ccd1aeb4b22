"""Keeping the shapes of one test from deciding the routes of the next."""

import pytest

from cudnn_py.ops.base import history, slow_routes
from cudnn_py.ops.base.planning import plan_cache


@pytest.fixture(autouse=True)
def no_earlier_shapes():
    """Forget the history, and the launches that were chosen by it. Compiled kernels stay."""
    history.clear()
    plan_cache.clear()
    slow_routes.warned.clear()
