"""A loop's passes that are left out of the recording make the same calls as if each were recorded."""

import ctypes

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import _foreign
from cudnn_py._core import recorder as recorders
from cudnn_py._core.arguments import Arguments
from cudnn_py._core.copies import copying
from cudnn_py._core.plan import Plan, Signature, bind_arguments, program_of
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import FIRST_ARRAY, LateArgument, Region
from cudnn_py._core.steps import Loop, count_calls
from cudnn_py.graph import recording
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.common import arithmetic, pointwise_tiles, reductions
from cudnn_py.ops.dropout import routes as dropout
from cudnn_py.ops.local_response_norm import route as local_response_norm
from cudnn_py.runtime.owner import Owner
from tests.graph.described import H200
from tests.helpers import host, normal, put

ARRAY = Region(FIRST_ARRAY, name="x", spec=dnn.TensorSpec((10**6,), "float16"), slot_alignment=16)
PREPARED = type(_foreign.as_pointer(1))
FRAME = [0, 0, 0, *(number << 50 for number in range(30))]


@pytest.fixture
def recorder():
    return Recorder(dnn.DeviceDescription.load(H200))


@pytest.mark.parametrize("count", [0, 1, 9, 34, 35, 100])
@pytest.mark.parametrize("stride", [8, -4, 3])
def test_nested_loops_with_special_ends_and_changing_alignment(recorder, count, stride):
    def record(recorder, passes):
        for outer in passes(count):
            for inner in passes(40):
                part = ARRAY.view((1,), skip=5000 + outer * stride + inner * 1024)
                ends = outer in (0, count - 1), inner in (0, 39)
                recorder.step(print, part, part.alignment, ends, LateArgument("{} {} {}".format, [part, 7, ARRAY]))
        return recorder.program

    short, full = record(recorder, recorder.passes), record(Recorder(recorder.described), range)
    assert len(short.steps) <= 50 * 5 and count_calls(short.steps) == max(len(full.steps), 1)
    assert short.resolve(FRAME) == full.resolve(FRAME) and len(short.steps) == len(full.steps)


def test_passes_that_keep_scratch_are_all_recorded(recorder):
    for _ in recorder.passes(100):
        copying.zero(recorder, recorder.scratch(256))
    assert len(recorder.program.steps) == 100 and recorder.program.workspace_size == 25_600


PROBLEMS = {  # the operation, and the shapes of its inputs
    "long rows": (dnn.Elementwise(mode="sub"), (12, 1), (65_539,)),
    "short rows": (dnn.Elementwise(mode="mul"), (6003, 13), (13,)),
    "reduce": (dnn.Reduce(mode="max", axes=1), (3, 12_001, 4)),
    "sum": (dnn.Reduce(axes=1), (3, 12_001, 4)),
    "softmax": (dnn.Softmax(), (10 * 65_535, 3)),
    "dropout": (dnn.Dropout(), (50_001,)),
    "matmul": (dnn.Matmul(), (3, 10 * 2**14 + 5), (10 * 2**14 + 5, 2)),
    "convolution": (dnn.Convolution(), (1000, 3, 5), (2, 3, 3)),
    "pooling": (dnn.Pooling(kernel_size=5, stride=1, padding=2, mode="avg", count_include_pad=False), (1, 1, 20_003)),
    "max pooling": (dnn.Pooling(kernel_size=3, stride=2, padding=1, deterministic=True), (1, 1, 3, 4001)),
    "pooling in blocks": (dnn.Pooling(kernel_size=2), (400, 3, 4, 5)),
    "layer norm": (dnn.LayerNorm(), (2001, 9), (9,)),
    "group norm": (dnn.GroupNorm(num_groups=2), (501, 4, 9), (4,)),
    "batch norm": (dnn.BatchNorm(training=False), (1001, 3, 7), *[(3,)] * 4),
    "local response norm": (dnn.LocalResponseNorm(size=3), (601, 3, 7)),
    "many steps": (dnn.RNN(input_size=8, hidden_size=8), (350, 1, 8), (576,)),
    "many sequences": (dnn.RNN(input_size=8, hidden_size=8), (2, 170, 8), (576,)),
}


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with loops and then without, in small tiles."""
    for module, name in [(copying, "MAX_SPAN"), (local_response_norm, "BLOCK")]:
        monkeypatch.setattr(module, name, 1024)
    for module in (reductions, dropout):
        monkeypatch.setattr(module, "TILE", 4096)

    def run(function, tile):
        monkeypatch.setattr(pointwise_tiles, "TILE", tile)
        for few in (recorders._FEW_PASSES, 2**62):
            monkeypatch.setattr(recorders, "_FEW_PASSES", few)
            plan_cache.clear()
            yield function()
        plan_cache.clear()

    return run


def setting(name, monkeypatch):
    op, *shapes = PROBLEMS[name]
    if isinstance(op, dnn.Elementwise | dnn.Softmax | dnn.Matmul | dnn.Reduce | dnn.Dropout):
        monkeypatch.setattr(copying, "MAX_SPAN", 2**30)
    monkeypatch.setattr("cudnn_py.ops.convolution.splitting.MAX_SPAN", 1024)
    return op, shapes, {"seed": 1} if name == "dropout" else {}, 4096 if name == "short rows" else 2**24


def plain(argument):
    if isinstance(argument, Owner):
        return repr(argument)
    return bytes(argument) if isinstance(argument, ctypes.Array) else argument


def listing(program):
    """The numbers that ctypes has prepared are equal only as text."""
    return [
        (function, [repr(value) if type(value) is PREPARED else value for value in arguments])
        for function, arguments in program.resolve(FRAME)
    ]


@pytest.mark.full_library
@pytest.mark.parametrize("name", PROBLEMS)
def test_routes_make_the_same_calls(name, described, both_ways, monkeypatch):
    def cudnn(self, function, *arguments):
        _foreign.convert(function, arguments)
        self.step(function, *map(plain, arguments))

    def checked_regions(recorder, graph, regions, real=recording._checked_regions):
        recorder.step("graph", graph, *real(recorder, graph, regions).values())

    def constant(self, name, constant):
        region = self.scratch(dnn.TensorSpec((constant.values.size,), constant.values.dtype))
        self.step("constant", region, constant.values.tobytes())
        return region

    def calls():
        forward = op.plan_forward(*(dnn.TensorSpec(shape, "float32") for shape in shapes), device=described, **keywords)
        programs = [program_of(plan) for plan in (forward, forward.plan_backward())]
        has_loop = any(isinstance(step, Loop) for program in programs for step in program.steps)
        return has_loop, [(program.workspace_size, listing(program)) for program in programs]

    op, shapes, keywords, tile = setting(name, monkeypatch)
    monkeypatch.setattr(Recorder, "cudnn", cudnn)
    monkeypatch.setattr(Recorder, "constant", constant)
    monkeypatch.setattr(recording, "_checked_regions", checked_regions)
    (has_loop, short), (_, full) = both_ways(calls, tile)
    assert has_loop and short == full


@pytest.mark.full_library
@pytest.mark.gpu
@pytest.mark.parametrize("name", PROBLEMS)
def test_routes_give_the_same_values(name, both_ways, monkeypatch):
    def results():
        y, saved = op.forward(*inputs, **keywords)
        first = y[0] if isinstance(y, tuple) else y
        grads = op.backward(first, *inputs, y=y, saved=saved, **keywords)
        return [host(array) for array in (first, *grads) if array is not None]

    op, shapes, keywords, tile = setting(name, monkeypatch)
    rng = np.random.default_rng(0)
    inputs = [put(np.abs(normal(rng, shape, "float32"))) for shape in shapes]
    for found, expected in zip(*both_ways(results, tile), strict=True):
        assert dnn.reference.relative_error(found, expected) < 1e-6


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_long_range_is_counted_on_the_device(dtype):
    values = range(-7, 3 * 2**20, 3)

    def record(recorder, parts):
        math = arithmetic.Arithmetic(recorder, np.dtype(dtype))
        math.store(math.constant(values, (len(values),)), parts["out"])

    out = dnn.DeviceArray((len(values),), dtype)
    plan = Plan("test", "test", out.device, Signature({}, {"out": out.spec}, {}), record)
    bind_arguments(plan, Arguments({"out": out}))()
    np.testing.assert_array_equal(host(out), values)
