"""Plain calls without a GPU: they are planned for a described one, and their C calls are collected instead of made."""

import functools
import re

import cudnn_py as dnn
from cudnn_py._core import dispatch, launch
from cudnn_py._core.recorder import Recorder
from cudnn_py.arrays.spec import byte_range
from cudnn_py.graph import recording
from cudnn_py.graph.device import total_memory
from cudnn_py.ops.base import calling, plans

_APART, _MOST_ARRAYS = 2**40, 64


class Array:
    """An address and a spec. Each has a range of addresses to itself."""

    made = []  # noqa: RUF012

    def __init__(self, shape, dtype="float16", strides=None, skip=0):
        Array.made.append(self)
        self.address, self.spec = len(Array.made) * _APART + skip, dnn.TensorSpec(shape, dtype, strides)


dnn.register_array_type(
    Array,
    describe=lambda array: (array.address, array.spec, 0),
    allocate=lambda spec, device, stream: Array(spec.shape, spec.dtype, spec.strides),
    current_stream=lambda device: 0,
)


class Collector:
    """Takes the place of a thread's state. `calls` has the last launch's, and `checked` counts the full checks."""

    pointer = 1

    def __init__(self, monkeypatch, gpu):
        self.calls, self.checked, self.graphs = [], 0, set()
        start, check, regions = Recorder.__init__, dispatch._checked, recording._checked_regions

        def checked(*arguments):
            self.checked += 1
            return check(*arguments)

        def with_a_step(recorder, graph, named):
            """A described GPU's graphs leave no step, so this adds one with the bytes that each tensor spans."""
            slots = regions(recorder, graph, named)
            tensors = [graph.tensors[index] for index in slots]
            spans = tuple(0 if tensor.offsets is not None else byte_range(tensor.spec)[1] for tensor in tensors)
            self.graphs.add(graph)
            recorder.step(run_graph, graph, spans, *slots.values())
            return slots

        monkeypatch.setattr(Recorder, "__init__", lambda own, device, *rest, **named: start(own, gpu, *rest, **named))
        monkeypatch.setattr(recording, "_checked_regions", with_a_step)
        monkeypatch.setattr(recording, "undecided_reason", _ask(recording.undecided_reason))
        monkeypatch.setattr(plans, "total_memory", lambda device: total_memory(gpu))
        monkeypatch.setattr(dispatch, "_checked", checked)
        monkeypatch.setattr(launch.thread_states, "by_device", {0: self})
        monkeypatch.setattr(launch, "captured_programs", set())
        monkeypatch.setattr(calling, "state_of", lambda device: self)

    def is_capturing(self, stream):
        return stream == CAPTURED

    def small_workspace(self, stream):
        return 0

    def run_calls(self, stream, calls, handle=None, is_new=False):
        self.calls = [plain_call(function.__name__, arguments) for function, arguments in calls]


CAPTURED = 2**13
"""The stream that counts as being captured."""


def run_graph(graph, spans, *addresses):
    raise AssertionError("collected calls are never made")


@functools.cache
def _ask(undecided_reason):
    return functools.cache(undecided_reason)


def plain_call(name, arguments):
    """Make a C call comparable. Descriptors and host buffers, whose addresses vary, are left out.

    Only its place in the call tells a host address from a size, since some builds of Python have a low heap.
    """
    on_host = range(len(arguments)) if name.startswith("cudnn") else [1] if name == "cuMemcpyHtoDAsync" else []
    return name, *(_plain(argument, position in on_host) for position, argument in enumerate(arguments))


def _plain(argument, may_be_on_host):
    if "CArg" in type(argument).__name__ and (pointer := re.match(r"<cparam 'P' \((0x\w+)?", repr(argument))):
        address = int(pointer[1] or "0", 16)
        is_on_host = may_be_on_host and address and not _APART <= address < _MOST_ARRAYS * _APART
        return "on the host" if is_on_host else address
    return argument if isinstance(argument, int | str | bytes | tuple) else type(argument)
