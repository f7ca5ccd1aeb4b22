"""The findings for GPUs and drivers that are described, since no one machine has them all."""

import pytest

from cudnn_py.doctor import advice, machine_findings
from cudnn_py.doctor.probes import Libraries, Machine
from cudnn_py.doctor.report import CudaLibrary, Cudnn, Driver, Gpu
from cudnn_py.loader.wheel import Wheel

from .reports import finding

PASCAL, HOPPER, BLACKWELL = ("Quadro P1000", (6, 1)), ("NVIDIA H100", (9, 0)), ("NVIDIA B200", (10, 0))


@pytest.fixture(autouse=True)
def no_chosen_library(monkeypatch):
    monkeypatch.delenv("CUDNN_PY_LIBRARY", raising=False)


def findings(gpus, version, cuda=12, driver=(12, 8), kernels_to=(12, 0), nvrtc_to=(12, 1)):
    """The findings for a wheel of this cuDNN, by code."""
    cudnn = Cudnn("libcudnn.so.9", version, (cuda, 0), kernels_to)
    libraries = Libraries(cudnn, None, None, CudaLibrary("libnvrtc.so", (cuda, 4)), nvrtc_to)
    machine = Machine(Driver(None, None, driver), tuple(Gpu(index, *gpu) for index, gpu in enumerate(gpus)), 12, 0)
    recommended = advice.recommend(machine, cuda, [Wheel(f"nvidia-cudnn-cu{cuda}", "9", {})])
    judged = machine_findings.with_support(cudnn, machine)
    return {found.code: found for found in machine_findings.of_gpus(libraries, machine, judged, recommended)}


def test_a_supported_gpu_has_no_finding():
    assert findings([HOPPER, BLACKWELL], (9, 19, 0)) == findings([PASCAL], (9, 10, 2)) == {}


def test_pascal_is_sent_to_9_10_2():
    (found,) = findings([PASCAL], (9, 12, 0)).values()
    assert (found.code, found.severity) == ("unsupported-gpu", "error")
    assert found.message == "cuDNN 9.12.0 needs compute capability 7.5, and this Quadro P1000 has 6.1."
    assert found.cure == "cuDNN 9.10.2 is the last that runs on it."
    assert found.command.startswith('pip install --upgrade "nvidia-cudnn-cu12>=9.1,<9.11" nvidia-cublas-cu12 ')


def test_an_unsupported_gpu_beside_a_supported_one_is_a_warning():
    assert findings([PASCAL, HOPPER], (9, 12, 0))["unsupported-gpu"].severity == "warning"


def test_no_command_is_given_where_none_would_help():
    found = findings([("Tesla K80", (3, 7)), HOPPER], (9, 10, 2))["unsupported-gpu"]
    assert (found.cure, found.command) == ("No cuDNN 9 runs on it.", None)


def test_a_driver_too_old_for_the_build():
    found = findings([HOPPER], (9, 19, 0), cuda=13)["unsupported-gpu"]
    assert "this driver supports 12.8" in found.message and "Update the NVIDIA driver to 580" in found.cure
    assert found.command.startswith('pip uninstall -y nvidia-cudnn-cu13 && pip install --upgrade "nvidia-cudnn-cu12>')


def test_blackwell_on_libraries_from_before_it():
    found = findings([BLACKWELL], (9, 1, 0), kernels_to=(9, 0), nvrtc_to=(9, 0))
    assert {code: each.severity for code, each in found.items()} == {
        "forward-compatibility": "warning",
        "old-nvrtc": "warning",
    }
    assert '--upgrade "nvidia-cudnn-cu12>=9.1,<10"' in found["forward-compatibility"].command
    assert found["old-nvrtc"].command == "pip install --upgrade nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12"
    assert findings([HOPPER], (9, 1, 0), kernels_to=(9, 0), nvrtc_to=(9, 0)) == {}


@pytest.mark.parametrize(
    ("cuda", "status", "visible", "code", "cure"),
    [
        (None, None, None, "no-driver", "Install the NVIDIA driver"),
        (None, 34, None, "stub-driver", "off LD_LIBRARY_PATH"),
        ((11, 8), 0, None, "old-driver", "to 525.60.13 or later"),
        ((12, 4), 100, None, "no-gpu", "--gpus all"),
        ((12, 4), 100, "", "no-gpu", "unset CUDA_VISIBLE_DEVICES"),
        ((12, 4), 101, "0,0", "no-gpu", "unset CUDA_VISIBLE_DEVICES"),
        ((12, 4), 802, None, "driver-failed", "systemctl start nvidia-fabricmanager"),
        ((12, 4), 803, "0", "driver-failed", "Reboot"),
        ((12, 4), 804, None, "driver-failed", "cuda-compat"),
        ((12, 4), 999, None, "driver-failed", "modprobe nvidia_uvm"),
        ((12, 4), 3, None, "driver-failed", "nvidia-smi"),
    ],
)
def test_why_there_is_no_gpu(monkeypatch, cuda, status, visible, code, cure):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    driver = None if status is None else Driver("libcuda.so.1", None, cuda)
    (found,) = machine_findings.of_driver(Machine(driver, (), 12, status))
    assert (found.code, found.severity) == (code, "error")
    assert cure in f"{found.cure} {found.command}"


def test_the_statuses_are_the_drivers():
    from cuda.bindings.driver import CUresult

    statuses = [machine_findings._STUB, machine_findings._NO_DEVICE, machine_findings._INVALID_DEVICE]
    assert [
        CUresult(status).name.removeprefix("CUDA_ERROR_") for status in [*statuses, *machine_findings._START_FAILURES]
    ] == [
        *("STUB_LIBRARY", "NO_DEVICE", "INVALID_DEVICE", "SYSTEM_NOT_READY", "SYSTEM_DRIVER_MISMATCH"),
        *("COMPAT_NOT_SUPPORTED_ON_DEVICE", "UNKNOWN"),
    ]


def test_bindings_newer_than_the_driver():
    (found,) = machine_findings.of_driver(Machine(Driver(None, None, (12, 4)), (Gpu(0, *HOPPER),), 13, 0))
    assert (found.code, found.command) == ("bindings-too-new", 'pip install --upgrade "cuda-bindings==12.*"')


def test_the_command_finds_bindings_newer_than_the_driver(examine):
    (report,) = examine(
        "import cuda.bindings as bindings; bindings.__version__ = '13.0.3'; from cudnn_py.runtime import cuda as ours;"
        "ours.driver, ours.driver_version, ours.call = lambda: None, lambda: (12, 4), lambda name: 0; doctor()"
    )
    found = finding(report, "bindings-too-new")
    assert "supports 12.4" in found.message and "autotune" in found.message
    assert found.command == 'pip install --upgrade "cuda-bindings==12.*"'


def test_no_bindings(examine):
    (report,) = examine("sys.modules['cuda.bindings'] = None; doctor()")
    assert finding(report, "no-bindings").command.startswith('pip install --upgrade "cuda-bindings==')
    assert report.cudnn is not None


def test_a_driver_that_crashes_hides_nothing_else(examine, ours):
    (report,) = examine("probes.machine = os.abort; doctor()")
    assert "signal 6" in finding(report, "driver-crashed").message
    assert not report.ok and tuple(report.cudnn["version"]) == ours.version


def test_each_gpu_is_judged_for_the_loaded_cudnn(examine, ours, plain):
    (report,) = examine("describe(('Tesla K80', (3, 7)), ('Quadro P1000', (6, 1)), ('NVIDIA H100', (9, 0))); doctor()")
    runs_on_pascal = ours.version < (9, 11) and plain.cuda_version[0] < 13
    assert [gpu["supported"] for gpu in report.gpus] == [False, runs_on_pascal, True]
    assert report.recommended["requirement"] == "nvidia-cudnn-cu12>=9.1,<9.11"
