"""The fuzzer at work. It forks, so it runs in a process that has not started CUDA."""

import pytest

from tests.fuzz import outcomes
from tests.fuzz.routes import EVERY_ROUTE
from tests.fuzz.running import check, run
from tests.helpers import run_python

pytestmark = pytest.mark.gpu

WRONG_ALGORITHM = """
from tests.fuzz.__main__ import main
from cudnn_py._core.recorder import Recorder

def faulty(self, name, *rest, record=Recorder.cudnn):
    if name == "cudnnSoftmaxBackward":  # softmax's gradient for log-softmax's, and the other way round
        rest = rest[0], 3 - rest[1], *rest[2:]
    record(self, name, *rest)

Recorder.cudnn = faulty
assert main({arguments!r}) == 1
"""


@pytest.mark.full_library
def test_a_short_run_is_clean():
    text = run_python("-m", "tests.fuzz", "--cases", "40", "--workers", "2", "--only", "Softmax", "AffineGrid")
    assert int(next(line for line in text.splitlines() if line.startswith("all ")).split()[2]) >= 20


def test_a_case_runs_each_of_its_sizes():
    literal = {"operation": "Activation", "dtype": "float32", "problem": {"shape": (99,), "dynamic": True}}
    check(literal | {"then": [{"shape": (size,)} for size in (102, 104, 128)]})
    record = run(literal | {"then": [{"shape": (102,)}, {"shape": (-1,)}]})
    assert record["outcome"] == outcomes.CRASH and record["findings"][0][2].startswith("with then[1]: ")


def test_a_planted_fault_is_caught_and_its_case_replays(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    text = run_python(
        script=WRONG_ALGORITHM.format(arguments=["--cases", "20", "--only", "Softmax", "--out", str(first)])
    )
    assert "wrong value in backward: grads.x" in text

    run_python(script=WRONG_ALGORITHM.format(arguments=["--replay", str(first), "--out", str(second)]))
    assert {outcomes.from_line(line)["outcome"] for line in second.read_text().splitlines()} == {outcomes.WRONG}
    eval(next(line for line in text.splitlines() if line.startswith("check(")), {"check": check})  # without the fault


def test_a_part_of_the_routes_runs_without_guard_bands():
    part = [(case["operation"], case["route"]) for case in EVERY_ROUTE].index(("BatchNorm", "persistent")) + 1
    assert "1 cases ran, and all were right" in run_python("-m", "tests.fuzz", "--routes", "--part", f"{part}/1000")


def test_an_engine_may_spread_nan_into_a_relu():
    """This engine multiplies the other group's infinity by 0, and the ReLU's slope at that NaN is open."""
    problem = {"x": (41, 8, 5), "weight": (8, 1, 3), "stride": (1,), "padding": "same", "dilation": (1,), "groups": 2}
    problem |= {"activation": "relu", "dynamic": True}
    call = {"values": "one_inf", "route": "separate", "layouts": {"x": "reversed"}, "engines": 16}
    check({"operation": "ConvolutionTranspose", "dtype": "float16", "problem": problem} | call)
