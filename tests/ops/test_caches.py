"""The capacities of the caches in memory, and the count of what CUDA graphs keep alive."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py._core.cache import Cache
from cudnn_py._core.recorder import Recorder
from cudnn_py.graph.compile import compiler
from cudnn_py.graph.compile.kernel import Kernel
from cudnn_py.ops import caches
from tests.helpers import captured, normal, put


@pytest.fixture(autouse=True)
def restored():
    plans, kernels, _ = dnn.cache_info()
    dnn.clear_cache()
    yield
    dnn.clear_cache()
    dnn.set_cache_capacity(plans=plans.capacity, kernels=kernels.capacity)


def capacities():
    plans, kernels, _ = dnn.cache_info()
    return plans.capacity, kernels.capacity


def test_each_capacity_is_set_on_its_own():
    dnn.set_cache_capacity(plans=5000)
    assert capacities() == (5000, 256)
    dnn.set_cache_capacity(kernels=np.int64(1))
    dnn.set_cache_capacity()
    assert capacities() == (5000, 1)


def test_shrinking_drops_the_entries_used_longest_ago_and_growing_drops_none():
    cache = compiler.kernel_cache
    for key in "abcd":
        cache.put(key, key)
    cache.get("a")
    dnn.set_cache_capacity(kernels=6)
    assert len(cache) == 4
    dnn.set_cache_capacity(kernels=2)
    assert [cache.get(key) for key in "abcd"] == ["a", None, None, "d"]


def test_planning_keeps_to_the_capacity(described):
    dnn.set_cache_capacity(plans=1)
    for rows in range(1, 5):
        assert dnn.Softmax().is_supported(dnn.TensorSpec((rows, 16), "float32"), device=described) is True
    assert dnn.cache_info().plans.size == 1


@pytest.mark.parametrize(
    ("kernels", "error"), [(0, dnn.BadParamError), (-1, dnn.BadParamError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_capacity_changes_nothing(kernels, error):
    with pytest.raises(error, match=r"^set_cache_capacity: kernels "):
        dnn.set_cache_capacity(plans=5, kernels=kernels)
    assert capacities() == (1024, 256)


def test_captured_programs_and_their_distinct_kernels_are_counted(described, monkeypatch):
    def kernel():
        unbuilt = object.__new__(Kernel)
        unbuilt.plan, unbuilt.workspace_size = dnn.BackendDescriptor("execution_plan"), 0
        return unbuilt

    monkeypatch.setattr(caches, "captured_programs", programs := set())
    before, common = dnn.cache_info(), kernel()
    for _ in range(3):
        recorder = Recorder(described)
        common.record(recorder, {}, {})
        recorder.reuse(Cache(1), "key", lambda inner: kernel().record(inner, {}, {}))
        programs.add(recorder.program)
    dnn.clear_cache()
    info = dnn.cache_info()
    assert before.captured == (0, 0) and info.captured == (3, 4) and len(info) == 3
    assert repr(info).endswith(", captured=CapturedInfo(programs=3, kernels=4))")
    assert pickle.loads(pickle.dumps(info)).captured == (3, 4)


@pytest.mark.gpu
def test_a_capture_is_counted_once_and_outlasts_clearing():
    rng = np.random.default_rng(0)
    inputs = [put(normal(rng, shape, "float16")) for shape in [(64, 256), (256,), (256,)]]
    run = dnn.LayerNorm().plan(*inputs).bind(*inputs)
    run()
    before = dnn.cache_info().captured
    for _ in range(2):
        with captured(lambda stream: run(stream=stream)) as replay:
            replay()
    dnn.clear_cache()
    after = dnn.cache_info().captured
    assert after.programs == before.programs + 1 and after.kernels > before.kernels


def test_a_route_that_refused_keeps_nothing_of_the_caller_alive(described):
    def call():
        held, spec = np.zeros(1), dnn.TensorSpec((1, 2, 16, 8), "float16")
        assert dnn.ScaledDotProductAttention(scale=-1.0).plan(spec, spec, spec, device=described).route == "unfused"
        return weakref.ref(held)

    gc.disable()
    try:
        assert call()() is None
    finally:
        gc.enable()
