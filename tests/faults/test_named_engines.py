"""The check of the engines that we name by index."""

import json

import pytest

from tests.faults import named_engines
from tests.faults.named_engines import CHANGED, SAME, check, read_records

pytestmark = pytest.mark.usefixtures("described")


def test_every_named_engine_has_a_record():
    names = [f"{kind} {index}" for kind, index in named_engines.named()]
    assert [*read_records()] == names, "run python -m tests.faults.named_engines --write new"


def test_an_engine_that_has_moved_is_found_at_its_new_index():
    record = read_records()["attention forward 2"]
    assert check("attention forward", 2, record) == (SAME, "")
    outcome, detail = check("attention forward", 1, record)
    assert outcome == CHANGED and "engine 2 is like the one recorded" in detail


@pytest.mark.parametrize("change", [{"notes": ["tensor_core"]}, {"knobs": ["ldga"]}])
def test_a_different_record_fails_the_run(change, tmp_path, monkeypatch):
    planted, out = tmp_path / "records.json", tmp_path / "out.jsonl"
    planted.write_text(json.dumps({"attention forward 2": read_records()["attention forward 2"] | change}))
    monkeypatch.setattr(named_engines, "RECORDS", planted)
    monkeypatch.setattr(named_engines, "named", lambda: {("attention forward", 2): True})
    assert named_engines.main(["--out", str(out)]) == 1
    assert json.loads(out.read_text()).items() >= {"name": "attention forward 2", "outcome": CHANGED}.items()
