"""What every operation promises, whatever it computes."""

import concurrent.futures
import dataclasses

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py._core import dispatch
from cudnn_py.arrays import registry
from cudnn_py.ops.base.planning import plan_cache
from tests.helpers import LAYOUTS, Guarded, assert_close, blank, captured, host, put
from tests.ops.cases import each, first, parts_of
from tests.ops.discovery import CONTRACT_CASES as CASES
from tests.ops.discovery import declaration_of
from tests.ops.multi_head_attention.cases import AttentionCase

pytestmark = pytest.mark.gpu


@pytest.fixture(params=CASES, scope="module")  # so that a case's tests run together, and share its compiled kernels
def make(request):
    return CASES[request.param]


@pytest.fixture
def case(make):
    return make()


@pytest.mark.parametrize("dtype", ["float64", "float16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_alignment(make, layout, dtype):
    make(dtype=dtype).check(layout, layout, layout)


def test_a_stride_of_zero(case):
    repeated = case.repeatable()
    for array in (*parts_of(case.dy), *(case.arrays[name] for name in repeated)):
        if array.ndim:
            array[:] = array[0]
    case.check(dict.fromkeys(repeated, "repeated"), dy_layout="repeated")


def test_an_empty_batch(case):
    case.emptied().check()


def test_a_call_that_differs_in_one_option_gets_a_plan_of_its_own(make):
    case = make()
    case.check()
    for options in case.siblings:
        sibling = make(**options)
        assert sibling.op.plan(**sibling.upload()) is not case.op.plan(**case.upload())
        sibling.check()


def test_a_call_that_differs_in_one_array_s_strides_gets_a_plan_of_its_own(case):
    case.check()
    for name in case.arrays:
        case.check({name: "sliced"})
    case.check(dy_layout="sliced")


def test_backward_overwrites_and_may_be_called_twice(case):
    inputs, dy = case.upload(), case.upload_dy()
    y, saved = case.op.forward(**inputs)
    grads = case.op.backward(dy, **inputs, y=y, saved=saved)
    again = case.op.backward(dy, **inputs, y=y, saved=tuple(saved), out=tuple(grads))
    assert all(a is b for a, b in zip(again, grads, strict=True))
    case.check_grads(again)


def test_each_gradient_alone(case):
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    for name, expected in case.expected_grads().items():
        grads = case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved, needs=[name])._asdict()
        if name in case.arrays:
            assert_close(grads.pop(name), expected, case.dtype, name)
        assert all(other is None for other in grads.values())


@pytest.mark.parametrize("autotune", [False, True])
def test_backward_does_not_depend_on_the_cache(make, autotune):
    case = make(autotune=autotune)
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    plan_cache.clear()
    case.check_grads(case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved))


def test_backward_finds_the_route_that_filled_the_reserve():
    case = CASES["batch norm, fused"]()
    inputs = case.upload()
    y, saved = dnn.BatchNorm(activation="relu", route="transposed").forward(**inputs)
    assert case.op.plan_forward(**inputs).route == "fused"
    case.check_grads(case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved))


def test_a_reserve_from_another_call_is_refused():
    case, other = AttentionCase(), AttentionCase(keys=50)
    _, saved = other.op.forward(**other.upload())
    with pytest.raises(dnn.BadParamError, match=r"saved\.reserve .* not from a forward call with these inputs"):
        case.op.backward(case.upload_dy(), **case.upload(), saved=saved)


def test_bound_runs_use_the_callers_buffers_and_never_allocate(case, monkeypatch):
    specs = {name: dnn.TensorSpec(array.shape, array.dtype) for name, array in case.arrays.items()} | case.values
    plan, forward = case.op.plan(**specs), case.op.plan_forward(**specs)
    backward = forward.plan_backward()

    def workspace(plan):
        return Guarded(dnn.TensorSpec((plan.workspace_size,), "uint8"))

    alone, inputs, spaces = case.upload(), case.upload(), [workspace(p) for p in (plan, forward, backward)]
    out, y, saved, grads = (
        each(blank, plan.output),
        each(blank, forward.output),
        each(blank, forward.saved),
        each(blank, backward.output),
    )
    monkeypatch.setitem(registry._resolved, Guarded, dataclasses.replace(registry.array_type(Guarded), allocate=None))
    runs = [
        plan.bind(**alone, out=out, workspace=spaces[0]),
        forward.bind(**inputs, out=y, saved=saved, workspace=spaces[1]),
        backward.bind(case.upload_dy(), **inputs, y=y, saved=saved, out=grads, workspace=spaces[2]),
    ]
    assert first(out).is_untouched(), "binding launched"
    assert [run() for run in runs] == [out, (y, saved), grads]
    case.check_output(out, alone)
    case.check_output(y, inputs)
    case.check_grads(grads)
    for space in spaces:
        host(space)  # checks the guard bands


def test_a_bound_run_keeps_its_arrays_and_can_be_repeated(case):
    inputs = {name: dnn.asarray(array) for name, array in case.arrays.items()} | case.values
    run = case.op.plan(**inputs).bind(**inputs)
    del inputs
    plan_cache.clear()
    clutter = [dnn.asarray(np.full_like(array, np.nan)) for array in case.arrays.values()]
    for _ in clutter[:2]:
        assert_close(first(run()), first(case.expected_output()), case.dtype)


def test_plans_can_be_called_on_new_arrays(case):
    specs = {name: dnn.TensorSpec(array.shape, array.dtype) for name, array in case.arrays.items()} | case.values
    plan, forward = case.op.plan(**specs), case.op.plan_forward(**specs)
    backward, earlier = forward.plan_backward(), []
    for _ in range(2):
        alone, inputs, dy = case.upload(), case.upload(), case.upload_dy()
        out = plan(**alone)
        case.check_output(out, alone)
        y, saved = forward(**inputs)
        case.check_output(y, inputs)
        case.check_saved(saved)
        grads = backward(dy, **inputs, y=y, saved=saved)
        case.check_grads(grads)
        # These stay allocated and become NaN, so the next calls cannot pass by reading or returning them.
        earlier += [given[name] for given in (alone, inputs) for name in case.arrays]
        earlier += [part for parts in (out, y, saved, dy, grads) for part in parts_of(parts)]
        for array in earlier:
            array.fill_with_nan()


def test_a_repeated_call_skips_the_checks_on_other_arrays(case, monkeypatch):
    def step():
        alone, inputs = case.upload(), case.upload()
        case.check_output(case.op(**alone), alone)
        y, saved = case.op.forward(**inputs)
        case.check_output(y, inputs)
        case.check_grads(case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved))
        return alone, inputs, y, saved

    kept = step()
    monkeypatch.setattr(dispatch, "_checked", None)
    assert step()[0][case.lead].block._pointer != kept[0][case.lead].block._pointer


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_forward_and_backward_can_be_captured(make, dtype):
    case = make(dtype=dtype)
    inputs, dy = case.upload(), case.upload_dy()
    forward = case.op.plan_forward(**inputs)
    first_run = forward.bind(**inputs)
    y, saved = first_run.result
    second_run = forward.plan_backward().bind(dy, **inputs, y=y, saved=saved)
    with captured(lambda stream: (first_run(stream=stream), second_run(stream=stream))) as replay:
        assert first(y).is_untouched(), "capturing launched"
        replay()
        case.check_output(y, inputs)
        case.check_grads(second_run.result)


@pytest.mark.parametrize("binds", [True, False], ids=["bound", "called"])
def test_a_plan_takes_other_host_values_but_not_fewer(binds):
    planned, case = AttentionCase(kv_lengths=[1, 1, 1, 1]), AttentionCase(kv_lengths=[3, 1, 2, 2])
    plan, inputs = planned.op.plan(**planned.upload()), case.upload()
    method = plan.bind if binds else plan
    case.check_output(method(**inputs)() if binds else method(**inputs), inputs)
    with pytest.raises(dnn.BadParamError, match=r"kv_lengths\[0\] is 4"):
        method(**inputs | {"kv_lengths": [4, 1, 1, 1]})
    with pytest.raises(dnn.BadParamError, match="kv_lengths is missing"):
        method(**inputs | {"kv_lengths": None})


def test_plans_are_reused(case):
    assert case.op.plan(**case.upload()) is case.op.plan(**case.upload())


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(plan_cache, "capacity", 3)
    for size in range(2, 9):
        dnn.BatchNorm(eps=0.125).plan(dnn.TensorSpec((size, 3), "float32"))
    assert len(plan_cache) == 3


def as_out(case, array):
    """`out=` with only the first output given, and that output's name in a message."""
    kind = case.op._Output
    return ({"out": (array,)}, rf"out\.{kind._fields[0]}") if kind else ({"out": array}, "out")


def wrong_arguments(case, inputs, out):
    name, spec = case.lead, inputs[case.lead].spec
    wider = dnn.TensorSpec((*out.spec.shape[:-1], sum(out.spec.shape[-1:]) + 1), out.spec.dtype)
    overlapping = Guarded(out.spec)
    overlapping.block, overlapping.offset = inputs[name].block, inputs[name].offset + spec.dtype.itemsize
    closed = dnn.Handle()
    closed.close()
    yield {name: case.arrays[name]}, dnn.BadParamError, f"{name} is a host array .* asarray"
    yield {name: "text"}, TypeError, f"{name} must be a CUDA array"
    yield {name: spec}, TypeError, f"{name} must be a CUDA array"
    yield {name: put(np.zeros(spec.shape, "int32"))}, dnn.BadParamError, f"{name} is int32"
    for other, array, message in case.wrong_inputs():
        yield {other: put(array)}, dnn.BadParamError, message
    outs = [
        (Guarded(wider), "has shape"),
        (Guarded(dnn.TensorSpec(out.spec.shape, "float64")), "is float64"),
        (overlapping, f"overlaps {name}"),
    ]
    if out.spec.ndim and out.spec.shape[0] > 1:
        outs.append((blank(out.spec, "repeated"), "would be written, but its strides"))
    for array, message in outs:
        change, label = as_out(case, array)
        yield change, dnn.BadParamError, f"{label} {message}"
    yield {"handle": closed}, dnn.ClosedError, "handle is a closed Handle"
    yield {"stream": 2**64}, dnn.BadParamError, "stream is 18446744073709551616"
    yield {"stream": "main"}, TypeError, "stream must be"


def test_wrong_arguments_are_named_and_nothing_is_written(case):
    inputs = case.upload()
    out = blank(first(case.op.infer(**inputs)))
    for method in (case.op, case.op.forward):  # a call that has succeeded before must refuse the same
        method(**case.upload(), **as_out(case, blank(out.spec))[0])
    for change, kind, message in wrong_arguments(case, inputs, out):
        for method in (case.op, case.op.forward):
            with pytest.raises(kind, match=f"^{type(case.op).__name__}: {message}"):
                method(**inputs | as_out(case, out)[0] | change)
    for method in (case.op, case.op.forward):
        with pytest.raises(TypeError, match=r"(unexpected keyword argument|has no input) 'colour'"):
            method(**inputs, **as_out(case, out)[0], colour=1)
    assert out.is_untouched() and all(inputs[name].is_untouched() for name in case.arrays)


def test_arrays_on_another_device_and_read_only_outputs_are_refused(case):
    class Elsewhere(Guarded):
        pass

    class Frozen(Guarded):
        pass

    hooks = vars(registry.array_type(Guarded))
    dnn.register_array_type(Elsewhere, **hooks | {"describe": lambda array: (*hooks["describe"](array)[:2], 1)})
    dnn.register_array_type(Frozen, **hooks | {"writable": False})
    inputs = case.upload()
    for kind, message in ((Elsewhere, f"is on GPU 1, but {case.lead} is on GPU 0"), (Frozen, "is read-only")):
        out, label = as_out(case, kind(first(case.op.infer(**inputs))))
        with pytest.raises(dnn.BadParamError, match=f"{label} {message}"):
            case.op(**inputs, **out)


def test_a_plan_refuses_what_it_was_not_made_for(case):
    inputs = case.upload("sliced")
    plan = case.op.plan(**inputs)
    for method in (plan.bind, plan):
        method(**inputs)  # a call that has succeeded before must refuse the same
        if (size := plan.workspace_size) > 8:
            with pytest.raises(dnn.BadParamError, match=f"workspace has 8 bytes, but cuDNN needs {size:,}"):
                method(**inputs, workspace=dnn.DeviceArray((8,), "uint8"))
        with pytest.raises(dnn.BadParamError, match=f"{case.lead} has strides .* but the plan is for"):
            method(**case.upload())


def test_backward_refuses_a_wrong_dy_and_a_missing_y():
    case = CASES["batch norm, fused"]()
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    with pytest.raises(dnn.BadParamError, match=r"dy has shape \(49, 8\)"):
        case.op.backward(put(case.dy[1:]), **inputs, y=y, saved=saved)
    with pytest.raises(dnn.BadParamError, match="y is missing"):
        case.op.backward(case.upload_dy(), **inputs, saved=saved)


@pytest.mark.parametrize("name", ["batch norm", "batch norm, inference", "batch norm, fused", "attention"])
def test_packed_arrays_need_no_copy_and_others_are_refused_on_request(name):
    case = CASES[name](allow_copy=False)
    case.check()
    for layout in ("sliced", "misaligned"):
        with pytest.raises(dnn.NotSupportedError, match=f"{case.lead} would have to be copied"):
            case.op(**case.upload({case.lead: layout}))


def test_threads_that_share_a_plan_and_a_handle_get_the_same_bits(make, handle):
    case = make(deterministic=True)
    if not declaration_of(case.op).can_be_deterministic:
        with pytest.raises(dnn.NotSupportedError, match="deterministic"):
            case.check()
        return

    def work(number):
        inputs, given = case.upload(), {"handle": handle} if number % 2 else {}
        y, saved = case.op.forward(**inputs, **given)
        grads = case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved, **given)
        return [host(array).tobytes() for array in parts_of(y) + parts_of(grads)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [work(0)] * 8
