"""`python -m cudnn_py doctor`, as a user runs it."""

import dataclasses
import json
import os
import re
import resource
import sys
import time
import typing

import pytest

from cudnn_py.doctor import report as shapes
from cudnn_py.doctor import run_trials
from cudnn_py.doctor.text import as_text
from tests.helpers import ROOT, why_no_gpu

from .reports import command, python

MANUAL = "".join((ROOT / "docs" / page).read_text() for page in ("guides/troubleshooting.md", "reference/stability.md"))
NO_GPU = {"no-driver", "stub-driver", "no-gpu", "driver-failed", "old-driver"}


def test_without_a_gpu_the_json_says_why():
    # cuDNN's log goes to the standard output, and must stay out of the report.
    logging = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": "stdout"}
    done = command("doctor", "--json", "--timeout", "400", CUDA_VISIBLE_DEVICES="", **logging)
    report = json.loads(done.stdout)
    assert (done.returncode, report["version"], report["ok"], report["gpus"], report["trials"]) == (1, 1, False, [], [])
    assert list(report) == ["version", "ok", *(field.name for field in dataclasses.fields(shapes.Report))]
    assert report["cudnn"]["version"][0] == 9
    (error,) = (found for found in report["findings"] if found["severity"] == "error")
    assert error["code"] in NO_GPU and error["cure"]


def test_the_text_survives_a_path_that_cannot_be_printed(tmp_path):
    odd = str(tmp_path / "caf\u00e9")
    done = command("doctor", CUDA_VISIBLE_DEVICES="", CUDNN_PY_LIBRARY=odd, PYTHONIOENCODING="ascii")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "\n      unset CUDNN_PY_LIBRARY\n" in done.stdout
    assert done.stdout.endswith("cuDNN cannot run properly here.\n")


@pytest.mark.parametrize("arguments", [[], ["doctor", "--timeout", "nan"]])
def test_wrong_arguments(arguments):
    done = command(*arguments)
    assert done.returncode == 2 and "usage: python -m cudnn_py" in done.stderr


def test_the_text_shows_all_that_was_found():
    report = shapes.Report(
        *("0.1.0", "3.12.1", "linux-x86_64", {"CUDA_HOME": "/cuda"}),
        shapes.Cudnn("/a/libcudnn.so.9", (9, 19, 0), (13, 1), (12, 1)),
        [
            shapes.File("/a/libcudnn.so.9", (9, 19, 0), "loaded", "nvidia-cudnn-cu13==9.19.0.56"),
            shapes.File("/b/libcudnn.so.9", None, "shadowed", None),
        ],
        shapes.CudaLibrary("/a/libcublasLt.so.13", (13, 1, 0)),
        shapes.CudaLibrary("/a/libnvrtc.so.13", (13, 0)),
        shapes.Driver("/lib/libcuda.so.1", "580.65.06", (13, 0)),
        [shapes.Gpu(0, "Tesla T4", (7, 5), True), shapes.Gpu(1, "Quadro P1000", (6, 1), False)],
        shapes.Recommendation("nvidia-cudnn-cu12<9.11", "pip install"),
        [shapes.Trial("batch_norm", 0, "passed", "spatial", 5e-8), shapes.Trial("graph", 0, "refused")],
        [shapes.Finding("warning", "code", "Trouble:\nits detail", "The cure.", "pip install " + "x " * 80 + "y")],
    )
    lines = [" ".join(line.split()) for line in as_text(report).splitlines()]
    assert lines[-1] == "cuDNN runs here."
    assert set(lines) >= {
        *("CUDA_HOME=/cuda", "nvidia-cudnn-cu12<9.11"),
        "libcudnn.so.9 9.19.0 loaded nvidia-cudnn-cu13==9.19.0.56",
        *("/b", "libcudnn.so.9 unknown shadowed"),
        "cuDNN 9.19.0 for CUDA 13.1 /a/libcudnn.so.9",
        *("cuBLASLt 13.1.0 /a/libcublasLt.so.13", "NVRTC 13.0 /a/libnvrtc.so.13"),
        "driver 580.65.06 for CUDA 13.0 /lib/libcuda.so.1",
        *("0 Tesla T4 compute capability 7.5 supported", "1 Quadro P1000 compute capability 6.1 not supported"),
        *("GPU 0 batch_norm passed relative error 5e-08 spatial", "GPU 0 graph refused"),
        *("warning: Trouble:", "its detail", "The cure.", report.findings[0].command),
    }


def test_the_manual_names_every_field_value_and_code():
    classes = [value for value in vars(shapes).values() if dataclasses.is_dataclass(value)]
    words = {field.name for kind in classes for field in dataclasses.fields(kind)}
    words.update(*map(typing.get_args, (shapes.Severity, shapes.FileState, shapes.TrialStatus)))
    for name in ("install_findings", "machine_findings", "qualification", "run_trials"):
        words.update(re.findall(r'"([a-z]+(?:-[a-z]+)+)",', (ROOT / f"cudnn_py/doctor/{name}.py").read_text()))
    assert {word for word in words if f"`{word}`" not in MANUAL} <= {"cuda-nvrtc"}


def timed(*arguments, **environment):
    """Seconds on the clock, and seconds of processor time in the process and its children."""

    def now():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), usage.ru_utime + usage.ru_stime

    start = now()
    assert "Traceback" not in python(*arguments, **environment).stderr
    return [after - before for before, after in zip(start, now(), strict=True)]


@pytest.mark.parametrize("environment", [{}, {"LD_LIBRARY_PATH": None}], ids=["as it is", "without the stub"])
def test_two_seconds_without_a_gpu(environment, tmp_path_factory):
    if why_no_gpu() is None:
        pytest.skip("the limit is for machines without a GPU")
    # An installed package has its bytecode. The first run writes that.
    if sys.dont_write_bytecode or not os.access(ROOT, os.W_OK):
        cache = str(tmp_path_factory.getbasetemp() / "bytecode")
        environment = environment | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": None}
    seconds = []
    for _ in range(6):
        elapsed, _ = timed("-m", "cudnn_py", "doctor", **environment)
        if elapsed >= 2:  # Discount the time that other programs take, as a job that never waits shows it.
            clock, processor = timed("-c", "sum(range(20_000_000))", **environment)
            elapsed /= max(1, clock / processor)
        if elapsed < 2:
            return
        seconds.append(elapsed)
    pytest.fail(f"the doctor took {seconds} seconds")


@pytest.mark.gpu
def test_on_a_gpu_every_trial_passes():
    done = command("doctor", "--json", "--timeout", "400")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    gpu = report["gpus"][0]
    assert report["ok"] and gpu["supported"] and gpu["name"], done.stdout
    assert report["driver"]["cuda_version"][0] >= report["cudnn"]["cuda_version"][0]
    statuses = {trial["family"]: trial["status"] for trial in report["trials"] if trial["gpu"] == 0}
    assert list(statuses) == run_trials.families()
    # Older GPUs and releases may lack engines.
    complete = gpu["compute_capability"] >= [8, 0] and report["cudnn"]["version"] >= [9, 10, 2]
    if report["cudnn"]["jit_only"]:
        assert not complete or statuses["graph"] == statuses["scaled_dot_product_attention"] == "passed", done.stdout
        complete = False
    assert set(statuses.values()) <= ({"passed"} if complete else {"passed", "refused"}), done.stdout
