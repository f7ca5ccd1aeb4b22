"""What tools/qualify.py makes of its stages' results."""

import json

import pytest

import qualify
from cudnn_py.runtime.faults import FAULTS
from qualification import report, results
from tests.helpers import why_no_gpu

WHERE = {"cudnn": "9.27.0", "cuda": 13, "jit_only": True, "gpu": "NVIDIA H200", "compute_capability": [9, 0]}
SKIP = '<testcase name="b"><skipped message="needs the full cuDNN, and this one is JIT-only"/></testcase>'
FAILURE = '<testcase classname="tests.c" name="d"><error message="worker crashed"/></testcase>'


def record_of(folder, faults=None, engine="same", fuzzed="right", tests="", status=0):
    guarded = {name for name, own in FAULTS.items() if own.applies((9, 27, 0), None if own.is_in_planning else (9, 0))}
    outcomes = {name: "present" if name in guarded else "absent" for name in FAULTS}
    outcomes = {name: outcome for name, outcome in (outcomes | (faults or {})).items() if outcome}
    cases = [{"outcome": outcome, "case": "{'seed': 3}"} for outcome in ("right", "refused", fuzzed)]
    lines = {
        "engines": [{"name": "matmul 0", "outcome": engine, "detail": "other notes"}],
        "reproducers": [{"name": name, "outcome": own, "detail": "it needs more"} for name, own in outcomes.items()],
        "operations": cases[:2],
        "graphs": cases,
    }
    texts = {name: "".join(json.dumps(line) + "\n" for line in own) for name, own in lines.items()}
    for name, text in (texts | {"suite": f'<testsuite><testcase name="a"/>{SKIP}{tests}</testsuite>'}).items():
        (folder / name).write_text(text)
    return results.read(WHERE, {name: (folder / name, status * (name == "suite")) for name in (*texts, "suite")})


def test_a_fault_that_is_gone_is_listed_and_no_failure(tmp_path):
    record = record_of(tmp_path, {"matmul-tf32": "absent", "ctc-drift": "not run"})
    text = report.markdown([record])
    assert (
        record["passed"] and record["faults"]["gone"] == ["matmul-tf32"] and "sdpa-9.10" in record["faults"]["bounded"]
    )
    assert "still guarded:** `matmul-tf32`." in text and "since it needs more:** `ctc-drift`." in text
    assert "| 9.27.0 JIT-only, CUDA 13 | NVIDIA H200 | passed | 1 passed, 1 skipped, 0 failed |" in text
    assert "precompiled engines and fixed-function calls have not run" in text


def test_a_fault_of_a_described_gpu_is_no_failure_beside_another(tmp_path):
    record = record_of(tmp_path, {"convolution-described-heuristic": "present"})
    assert record["passed"] and "convolution-described-heuristic" in record["faults"]["present"]


@pytest.mark.parametrize(
    ("change", "failure"),
    [
        ({"faults": {"sdpa-9.10": "present"}}, "`sdpa-9.10` is present outside the bounds"),
        ({"faults": {"ctc-drift": "broken"}}, "reproducer of `ctc-drift` is broken"),
        ({"faults": {"ctc-drift": None}}, "1 reproducers gave no result"),
        ({"engine": "changed"}, "the engine matmul 0 has changed"),
        ({"fuzzed": "crash"}, "fuzzing graphs: crash in `{'seed': 3}`"),
        ({"tests": FAILURE, "status": 1}, "`tests.c.d`: worker crashed"),
        ({"status": 3}, "suite ended with status 3"),
    ],
)
def test_new_failures(tmp_path, change, failure):
    record = record_of(tmp_path, **change)
    assert not record["passed"] and len(record["failures"]) == 1 and failure in report.markdown([record])


def test_a_record_replaces_the_one_for_the_same_library_and_generation(tmp_path, monkeypatch):
    monkeypatch.setattr(qualify, "RECORDS", tmp_path / "records")
    monkeypatch.setattr(qualify, "PAGE", tmp_path / "page")
    record = record_of(tmp_path)
    qualify.RECORDS.write_text(json.dumps([record | {"gpu": "NVIDIA H100"}, older := record | {"cudnn": "9.9.0"}]))
    (tmp_path / "new").write_text(json.dumps(record))
    assert qualify.main(["--add", str(tmp_path / "new")]) == 0
    assert json.loads(qualify.RECORDS.read_text()) == [older, record] and "H100" not in qualify.PAGE.read_text()
    with pytest.raises(SystemExit):
        qualify.main(["--add", str(qualify.PAGE)])
    assert json.loads(qualify.RECORDS.read_text()) == [older, record]


def test_the_manual_shows_the_records():
    assert qualify.PAGE.read_text() == report.page(json.loads(qualify.RECORDS.read_text()))


def test_without_a_gpu_it_says_so(capsys):
    if not why_no_gpu():
        pytest.skip("needs a machine without a GPU")
    with pytest.raises(SystemExit, match="2"):
        qualify.main([])
    assert "needs cuDNN and a GPU" in capsys.readouterr().err
