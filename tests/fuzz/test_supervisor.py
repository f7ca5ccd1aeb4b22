"""Workers that die or hang, with a stand-in for the GPU's work. Each test forks from a process of its own."""

import json

from tests.helpers import run_python

PRELUDE = """
import json, os, signal, time
from tests.fuzz.supervisor import supervise

def run(case):
    if case["route"] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(100 * (case["route"] == "hang"))
    return {"outcome": "not applicable" if case["route"] == "other" else "right", "findings": []}

def batch(*routes):
    return [{"route": route} for route in routes]
"""


def records_of(arguments):
    return json.loads(run_python(script=f"{PRELUDE}\nprint(json.dumps(list(supervise({arguments}))))"))


def test_a_dead_or_hung_worker_is_replaced_and_its_case_named():
    records = records_of("[batch('a', 'die', 'die', 'b'), batch('hang', 'c')], run, patience=2")
    found = [(record["case"]["route"], record["outcome"]) for record in records]
    assert found == [("a", "right"), ("die", "crash"), ("b", "right"), ("hang", "crash"), ("c", "right")]
    assert "SIGKILL" in records[1]["findings"][0][2] and "hung" in records[3]["findings"][0][2]


def test_routes_that_do_not_apply_are_not_counted():
    assert len(records_of("[batch('other', 'a')] * 9, run, cases=3")) == 6


def test_the_time_limit_keeps_what_has_ended():
    assert len(records_of("[batch('a', 'hang')], run, seconds=2")) == 1
