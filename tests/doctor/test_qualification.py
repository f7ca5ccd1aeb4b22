"""Which records qualify a cuDNN on a GPU."""

import json

import pytest

from cudnn_py.doctor import qualification
from cudnn_py.doctor.report import Cudnn, Gpu

from .reports import finding

RECORD = {"cudnn": "9.19.0", "jit_only": False, "compute_capability": [9, 0], "passed": True}


@pytest.mark.parametrize(
    ("changes", "jit_only", "why"),
    [
        ({}, False, None),
        ({}, True, None),
        ({"jit_only": True}, True, None),
        ({"jit_only": True}, False, "lacks the precompiled engines"),
        ({"passed": False}, False, "some checks failed"),
        ({"jit_only": True, "passed": False}, False, "have not run"),
        ({"cudnn": "9.19.1"}, False, "have not run"),
        ({"compute_capability": [8, 9]}, False, "have not run"),
    ],
)
def test_a_record(monkeypatch, tmp_path, changes, jit_only, why):
    monkeypatch.setattr(qualification, "RECORDS", tmp_path / "records")
    qualification.RECORDS.write_text(json.dumps([RECORD | changes]))
    cudnn = Cudnn("libcudnn.so.9", (9, 19, 0), (13, 1), (12, 1), jit_only)
    gpus = qualification.with_qualification(cudnn, [Gpu(0, "H200", (9, 0), True), Gpu(1, "K80", (3, 7), False)])
    assert [gpu.qualified for gpu in gpus] == [why is None, None]
    assert [why in found.message for found in qualification.of_gpus(cudnn, gpus)] == ([True] if why else [])


def test_not_to_be_qualified_is_no_failure(examine):
    (report,) = examine("describe(('A GPU that was never made', (8, 1))); doctor()")
    found = finding(report, "not-qualified")
    assert (found.severity, found.command) == ("note", "python tools/qualify.py")
    assert report.ok and report.gpus[0]["qualified"] is False
