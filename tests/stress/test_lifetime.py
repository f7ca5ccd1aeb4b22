"""Nothing leaks, nothing is freed early or twice, and no free gets in anyone's way."""

import concurrent.futures
import copy
import ctypes
import gc
import itertools
import pickle
import threading

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays import deferred_free
from cudnn_py.runtime import cuda
from cudnn_py.runtime.owner import live_objects
from cudnn_py.runtime.thread_state import state_of
from tests.arrays.races import DELAY, late_copy
from tests.helpers import Guarded, assert_close, captured, normal, put, run_python
from tests.stress.calls import CALLS, IMAGE, OPERATIONS
from tests.stress.memory import host_use
from tests.stress.streams import in_a_thread, new_streams, pool_bytes, synchronize

CYCLES = 100_000
NORM = dnn.BatchNorm()
VALUES = normal(np.random.default_rng(0), IMAGE.shape, "float32")
EXPECTED = dnn.reference.batch_norm(VALUES).y


def cycle(makers, count):
    for make in itertools.islice(itertools.cycle(makers), count):
        make()


def test_descriptors_leave_nothing_behind():
    calls = [call for name, call in CALLS.items() if name.endswith("Descriptor") and name != "DropoutDescriptor"]
    makers = [lambda call=call: call.function(**call.arguments()) for call in calls]

    def fail_once_created():
        with pytest.raises(dnn.CudnnError):
            dnn.BackendDescriptor("tensor", {})

    cycle([*makers, fail_once_created], 2000)
    before = host_use()
    cycle([*makers, fail_once_created], CYCLES)
    growth = host_use() - before
    assert (growth <= (0, 1000, 2**20)).all(), growth


@pytest.mark.gpu
def test_arrays_calls_and_runs_leave_nothing_behind():
    x, (stream,) = dnn.asarray(VALUES), new_streams(1)
    plan = NORM.plan(x)
    shares = {  # in percent. They take turns in batches, since changing streams is slow on a shared GPU
        lambda: dnn.DeviceArray(IMAGE): 50,
        lambda: dnn.DeviceArray(IMAGE, stream=stream): 5,
        lambda: dnn.DeviceArray(IMAGE).ptr: 10,
        lambda: NORM(x): 25,
        lambda: NORM(x, stream=stream): 2,
        lambda: plan.bind(x)(): 8,
    }

    def churn(count):
        for make, share in shares.items():
            cycle([make], count * share // 100)

    def use():
        gc.collect()
        deferred_free.flush_deferred_frees(0)
        return np.array([pool_bytes(), *host_use()])

    churn(10_000)
    before = use()
    churn(CYCLES)
    assert pool_bytes() - before[0] <= deferred_free.BACKLOG_BYTES
    growth = use() - before
    # A launch remembers up to 256 sets of addresses, and the driver's own queues grow on a busy GPU.
    assert (growth <= (0, 0, 20_000, 2**25)).all(), growth


@pytest.mark.gpu
def test_threads_that_come_and_go_leave_nothing_behind():
    x = dnn.asarray(VALUES)
    for _ in range(2):
        in_a_thread(lambda: NORM(x))
    before = live_objects().count("Handle")
    for _ in range(50):
        y = in_a_thread(lambda: NORM(x))
    assert live_objects().count("Handle") <= before + 1
    assert_close(y, EXPECTED, "float32")


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["call", "run", "exported"])
def test_what_is_dropped_after_a_launch_lasts_until_it_ends(how):
    (worker, spoiler), values = new_streams(2), np.asfortranarray(VALUES)  # a layout that needs a copy
    for delay in (0, DELAY):  # the first round loads the kernels, which may wait for the GPU
        x, y = dnn.asarray(values), dnn.DeviceArray(IMAGE)
        sizes = [x.nbytes, max(NORM.plan(x).workspace_size, 1)]
        with cuda.on_device(0):
            late_copy(x._pointer, x._pointer, 0, delay, worker)
            if how == "run":
                NORM.plan(x).bind(x, out=y)(stream=worker)
            else:
                NORM(x, out=y, stream=worker)
            assert how != "exported" or x.ptr
            del x
            successors = []
            for stream, size in itertools.product((spoiler, 0), sizes * 4):
                successors.append(dnn.DeviceArray((size,), "uint8", stream=stream))
                cuda.call("cuMemsetD8Async", successors[-1]._pointer, 0xFF, size, stream)
        assert_close(y, EXPECTED, "float32")
        synchronize()


def _arrays(stream):
    used, exported = dnn.asarray(VALUES), dnn.asarray(VALUES)
    assert exported.ptr
    return [dnn.asarray(VALUES), used, exported, NORM(used, stream=stream)]


def _run(stream):
    x = put(VALUES)
    plan = NORM.plan(x)
    run = plan.bind(x, workspace=Guarded(dnn.TensorSpec((plan.workspace_size + 16,), "uint8")))
    run(stream=stream)
    return [run]


def _plan(stream):
    """The last owner of a kernel that was compiled at run time."""
    x = dnn.asarray(VALUES)
    plan = dnn.Activation(mode="gelu").plan(x)
    plan.bind(x)(stream=stream)
    dnn.clear_cache()
    return [plan]


def _thread_state(stream):
    return [in_a_thread(lambda: state_of(0))]


def _collect(victims):
    loop = [victims.copy()]
    loop.append(loop)
    victims.clear()
    del loop
    gc.collect()


@pytest.mark.gpu
@pytest.mark.fresh_process
@pytest.mark.parametrize("blocking", [False, True], ids=["non-blocking", "blocking"])
@pytest.mark.parametrize("make", [_arrays, _run, _plan, _thread_state])
def test_dropping_things_spoils_no_capture(make, blocking):
    (stream,), target = new_streams(1), dnn.asarray(np.zeros(3, "int32"))
    make(stream)
    gc.collect()
    deferred_free.flush_deferred_frees(0)
    before = pool_bytes()
    dropped, collected, elsewhere = (make(stream) for _ in range(3))
    drops = [dropped.clear, lambda: _collect(collected), lambda: in_a_thread(elsewhere.clear)]

    def work(capturing):
        for index, drop in enumerate(drops):
            drop()
            cuda.call("cuMemsetD32Async", target._pointer + 4 * index, 7, 1, capturing)

    with captured(work, blocking, "GLOBAL") as replay:
        replay()
    assert target.numpy().tolist() == [7, 7, 7]
    deferred_free.flush_deferred_frees(0)
    assert pool_bytes() <= before


@pytest.mark.gpu
def test_a_free_leaves_its_threads_context_alone():
    arrays = _arrays(*new_streams(1))
    assert in_a_thread(lambda: (arrays.clear(), int(cuda.call("cuCtxGetCurrent")))) == (None, 0)


@pytest.mark.gpu
def test_clearing_the_cache_frees_exported_arrays():
    gc.collect()
    deferred_free.flush_deferred_frees(0)
    before = pool_bytes()
    assert dnn.DeviceArray((2**20,), "uint8").ptr
    dnn.clear_cache()
    assert pool_bytes() <= before


def close_under(use, owner):
    """Close the owner once four threads are using it. Each must end with `ClosedError`."""
    started = threading.Barrier(5, timeout=60)

    def work():
        use()
        started.wait()
        with pytest.raises(dnn.ClosedError):
            while True:
                use()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(work) for _ in range(4)]
        try:
            started.wait()
        finally:
            owner.close()
            for future in futures:
                future.result()


def test_closing_a_descriptor_that_other_threads_use():
    gc.collect()
    before = len(live_objects())
    for rows in range(1, 30):
        descriptor = dnn.TensorDescriptor((rows, 8), "float32")

        def use(descriptor=descriptor, rows=rows):
            size = ctypes.c_size_t()
            dnn.raw.cudnnGetTensorSizeInBytes(descriptor, ctypes.byref(size))
            assert size.value == 32 * rows

        close_under(use, descriptor)
    gc.collect()
    assert len(live_objects()) <= before


@pytest.mark.gpu
@pytest.mark.full_library
def test_closing_a_handle_that_other_threads_use():
    x, results = dnn.asarray(VALUES), []
    for _ in range(3):
        handle = dnn.Handle()
        close_under(lambda handle=handle: results.append(NORM(x, handle=handle)), handle)
        for y in results[-4:]:
            assert_close(y, EXPECTED, "float32")


@pytest.mark.full_library
def test_exit_with_descriptors_alive_in_other_threads_is_quiet():
    script = """
        import os, threading, cudnn_py as dnn
        os.dup2(1, 2)
        kept, ready = [], threading.Event()
        def work():
            while True:
                kept[:] = [dnn.BatchNormDescriptor(dnn.TensorDescriptor((8, 4), "float32"))]
                ready.set()
        threading.Thread(target=work, daemon=True).start()
        ready.wait()
    """
    assert run_python(script=script) == ""


@pytest.mark.gpu
def test_a_fork_and_then_an_exit_with_handles_alive_in_other_threads():
    script = """
        import gc, os, threading, time, warnings, numpy as np, cudnn_py as dnn
        warnings.simplefilter("ignore")
        os.dup2(1, 2)
        op, x, handle = dnn.BatchNorm(), dnn.asarray(np.ones((4, 2), "float32")), dnn.Handle()
        layout, kept, ready = dnn.TensorDescriptor((4, 2), "float32"), [], threading.Event()
        y = op(x)
        if not os.fork():
            for use in (
                dnn.Handle, x.numpy, lambda: handle.stream, lambda: op(x), lambda: op(x, out=y, handle=handle),
                lambda: op.plan(x), lambda: dnn.asarray([1.0]), lambda: dnn.DropoutState(1),
                lambda: layout.transform(handle, x, (layout, y)),
            ):
                try:
                    use()
                except dnn.NotInitializedError as error:
                    print("does not survive a fork" in str(error), flush=True)
            del x, y, handle, layout, use
            gc.collect()
            os._exit(0)
        print(os.wait()[1], abs(op(x).numpy()).max() > 0.01)

        def work(forever):
            own = dnn.Handle()
            kept.extend([own, op(x, handle=own), op(x).ptr, op.plan(x).bind(x)])
            while forever:
                op(x, out=y)
                ready.set()
                time.sleep(0.01)

        threading.Thread(target=work, args=(False,)).start()
        threading.Thread(target=work, args=(True,), daemon=True).start()
        assert ready.wait(120)
    """
    assert run_python(script=script).split() == ["True"] * 9 + ["0", "False"]


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_pickle_the_same_before_and_after_use(name):
    options, inputs = OPERATIONS[name]
    op = getattr(dnn, name)(**options)
    unused = pickle.dumps(op)
    with pytest.raises(dnn.BadParamError, match="host array"):
        op(
            **{
                key: np.ones(value.shape) if isinstance(value, dnn.TensorSpec) else value
                for key, value in inputs.items()
            }
        )
    assert "_identity" in vars(op) and pickle.dumps(op) == unused
    for twin in (pickle.loads(unused), copy.copy(op), copy.deepcopy(op)):
        assert (twin, hash(twin), twin._identity) == (op, hash(op), op._identity)
        assert twin.infer(**inputs) == op.infer(**inputs)


def test_a_plan_is_shared_by_copies_and_says_why_it_does_not_pickle(described):
    plan = NORM.plan(IMAGE, device=described)
    assert copy.deepcopy([plan])[0] is plan and copy.copy(plan).output == plan.output
    with pytest.raises(TypeError, match="a plan belongs to this process"):
        pickle.dumps(plan)


@pytest.mark.gpu
def test_copies_of_an_array_own_their_memory_and_a_run_has_none():
    x = dnn.asarray(VALUES)
    twins = [copy.copy(x), pickle.loads(pickle.dumps(x))]
    assert len({array._pointer for array in (x, *twins)}) == 3
    run = NORM.plan(x).bind(x)
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="bind the plan again"):
            duplicate(run)
    del x, run
    assert all(np.array_equal(twin.numpy(), VALUES) for twin in twins)
