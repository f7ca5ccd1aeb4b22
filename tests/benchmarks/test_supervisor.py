"""A failure costs only its own case."""

import sys
from pathlib import Path

import supervisor
from report.results import WHOLE_CASE, Results

WORKER = """
import os, sys, types
from pathlib import Path

sys.path.insert(0, sys.argv.pop(1))
import worker
from report.results import Results
from sections import SECTIONS, Entry

usable = [True]
steps = {
    "good": lambda row: row.figures.update(process=os.getpid()),
    "raises": lambda row: 1 / 0,
    "dies": lambda row: os._exit(9),
    "spoils": lambda row: usable.clear(),
}
module = sys.modules["sections.made_up"] = types.ModuleType("made_up")
module.mixed = lambda: [({"step": n}, steps[n]) for n in ("good", "raises", "dies", "good", "spoils", "good")]
module.good = lambda: [({"step": "good"}, steps["good"])]
SECTIONS.update(
    mixed=Entry("made_up:mixed", "Mixed"),
    missing=Entry("made_up:missing", "Missing"),
    alone=Entry("made_up:good", "Alone", own_process=True),
)
path = Path(sys.argv[1])
sys.exit(worker.work(Results.load(path), sys.argv[3:], path, sys.stderr, lambda: bool(usable)))
"""


def test_the_run_goes_on_after_each_kind_of_failure(tmp_path):
    path, worker = tmp_path / "results.json", [sys.executable, "-c", WORKER, str(Path(supervisor.__file__).parent)]
    results = supervisor.measure(["mixed", "missing", "alone"], path, worker)
    assert results == Results.load(path)
    assert [section.complete for section in results.sections.values()] == [True] * 3
    raised, died, unlisted = (error for _, error in results.failures())
    assert "Traceback" in raised
    assert "ZeroDivisionError" in raised
    assert "status 9" in died
    assert "AttributeError" in unlisted
    processes = [row.figures["process"] for s in results.sections.values() for row in s.rows if row.figures]
    assert len(processes) == len(set(processes)) == 4


def test_a_worker_that_cannot_start_is_tried_once(tmp_path):
    results = supervisor.measure(["host"], tmp_path / "results.json", [sys.executable, "-c", "raise SystemExit(1)"])
    (row,) = results.sections["worker"].rows
    assert "status 1" in row.errors[WHOLE_CASE]
