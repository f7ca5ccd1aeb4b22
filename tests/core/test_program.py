"""A program's listing, and how a launch fills in its blanks."""

import cudnn_py as dnn
from cudnn_py._core.arguments import Arguments
from cudnn_py._core.plan import Plan, Signature, prepare_launch, program_of
from cudnn_py._core.program import picker
from tests.core.arrays import Array
from tests.core.collecting import plain_call

SPEC = dnn.TensorSpec((4, 8), "float32")


def plan_on(described):
    def record(recorder, parts):
        recorder.driver("cuMemcpyDtoDAsync", recorder.scratch(128), parts["a"], 128)
        for row in recorder.passes(40):
            recorder.step(print, parts["b"].narrow(0, row, 1), parts["out"])

    return Plan("test", "test", described, Signature({"a": SPEC, "b": SPEC}, {"out": SPEC}, {}), record)


def test_the_repr_lists_the_calls(described):
    assert repr(program_of(plan_on(described))).splitlines() == [
        "<program with a workspace of 128 bytes>",
        "  cuMemcpyDtoDAsync(workspace, a, stream)",
        "  print(b, out)",
        "  print(b+32, out)",
        "  print(b+64, out)",
        "  36 more times:",
        "    print(b+64, out)",
        "  print(b+1248, out)",
    ]


def test_arrays_reach_their_slots_in_whatever_order_they_came(described):
    plan = plan_on(described)
    arguments = Arguments({"a": Array(4096)})
    arguments.device = described  # so that the plan takes them
    for name, address in (("workspace", 2**16), ("out", 2**20), ("b", 8192)):
        arguments.add(name, Array(address))
    launch = prepare_launch(plan, arguments)
    calls = launch.resolve(1, 77, 0, *launch.addresses)
    assert launch.program is program_of(plan)
    assert [plain_call(function.__name__, arguments) for function, arguments in calls[:2]] == [
        ("cuMemcpyDtoDAsync", 2**16, 4096, 128, 77),
        ("print", 8192, 2**20),
    ]
    assert launch.package(["a", "workspace", "out", "b"]) == ("out",)


def test_any_number_of_items_is_picked_as_a_sequence():
    assert [list(picker(positions)("abc")) for positions in ([], [1], [2, 0])] == [[], ["b"], ["c", "a"]]
