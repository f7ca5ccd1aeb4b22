import itertools
import types

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.errors import BadParamError, UnsupportedDeviceError
from cudnn_py.runtime import cuda
from cudnn_py.runtime.support import best_fit, check_support


def refusal(version, gpu, cuda, **more):
    """The message, or None if the combination is accepted."""
    try:
        check_support(cudnn_version=version, compute_capability=gpu, cuda_major=cuda, **more)
    except UnsupportedDeviceError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("version", "cuda", "oldest", "too_old"),
    [
        ((9, 0, 0), 11, (5, 0), (3, 7)),
        ((9, 0, 0), 12, (5, 0), (3, 7)),
        ((9, 10, 2), 12, (5, 0), (3, 7)),
        ((9, 11, 0), 12, (7, 5), (7, 2)),
        ((9, 11, 0), 12, (7, 5), (7, 0)),
        ((9, 10, 2), 13, (7, 5), (7, 0)),
        ((9, 12, 0), 13, (7, 5), (7, 0)),
        ((9, 99, 0), 14, (7, 5), (7, 0)),
    ],
)
def test_oldest_gpu(version, cuda, oldest, too_old):
    assert refusal(version, oldest, cuda) is None
    assert f"needs compute capability {oldest[0]}.{oldest[1]}," in refusal(version, too_old, cuda)


def test_message_names_the_gpu_and_the_last_release_for_it():
    assert refusal((9, 12, 0), (6, 1), 12, device_name="Quadro P1000") == (
        "cuDNN 9.12.0 needs compute capability 7.5, and this Quadro P1000 has 6.1.\n"
        '  cuDNN 9.10.2 is the last that runs on it: pip install "nvidia-cudnn-cu12<9.11"'
    )


def test_cure_removes_the_wheel_that_would_be_overwritten():
    message = refusal((9, 19, 0), (7, 0), 13)
    assert "this GPU has 7.0" in message
    assert message.endswith('pip uninstall nvidia-cudnn-cu13 && pip install "nvidia-cudnn-cu12<9.11"')


@pytest.mark.parametrize("version", [(9, 1, 0), (9, 12, 0)])
def test_no_downgrade_is_offered_where_none_would_help(version):
    assert refusal(version, (3, 7), 12).endswith("No cuDNN 9 runs on it.")


@pytest.mark.parametrize("gpu", [(10, 0), (12, 0), (15, 0)])
def test_only_cuda_11_builds_refuse_gpus_newer_than_themselves(gpu):
    assert refusal((9, 1, 0), gpu, 12) is None
    assert refusal((9, 12, 0), gpu, 13) is None
    assert refusal((9, 10, 2), (9, 0), 11) is None
    assert refusal((9, 10, 2), gpu, 11).endswith('pip install "nvidia-cudnn-cu12"')


@pytest.mark.parametrize(
    ("version", "cuda", "too_old", "cure"),
    [
        ((9, 1, 0), 11, (10, 2), "driver to 450.80.02 or later."),
        ((9, 29, 0), 12, (11, 8), "driver to 525.60.13 or later."),
        ((9, 19, 0), 13, (11, 8), "driver to 580.65.06 or later."),
        ((9, 19, 0), 13, (12, 9), "driver to 580.65.06 or later, or use a build for CUDA 12: pip uninstall"),
        ((9, 99, 0), 14, (13, 2), "driver, or use a build for CUDA 13: pip uninstall"),
    ],
)
def test_oldest_driver(version, cuda, too_old, cure):
    assert refusal(version, (8, 0), cuda, driver_version=(cuda, 0)) is None
    assert refusal(version, (8, 0), cuda, driver_version=(cuda + 1, 0)) is None
    message = refusal(version, (8, 0), cuda, driver_version=too_old)
    assert f"this driver supports {too_old[0]}.{too_old[1]}" in message
    assert cure in message


@pytest.mark.parametrize(
    ("cuda", "too_old", "first"), [(11, (10, 2), "452.39"), (12, (11, 8), "527.41"), (13, (12, 9), "580")]
)
def test_windows_has_its_own_driver_numbers(monkeypatch, cuda, too_old, first):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        message = refusal((9, 10, 2), (8, 0), cuda, driver_version=too_old)
    assert f"driver to {first} or later" in message


@pytest.mark.parametrize("gpu", [(5, 0), (5, 2), (6, 0), (6, 1), (7, 0), (7, 2)])
def test_the_last_release_for_maxwell_pascal_and_volta(gpu):
    assert refusal((9, 10, 2), gpu, 12) is None
    assert "cuDNN 9.10.2 is the last" in refusal((9, 11, 0), gpu, 12)


@pytest.mark.parametrize(
    ("gpus", "driver", "installed", "fit"),
    [
        ([(9, 0)], (13, 0), None, (13, None)),
        ([(9, 0)], (14, 0), None, (13, None)),
        ([(9, 0)], (12, 9), None, (12, None)),
        ([(9, 0)], (12, 0), 13, (12, None)),
        ([(9, 0)], (13, 0), 12, (12, None)),
        ([(9, 0)], (13, 0), 11, (13, None)),
        ([(9, 0)], (11, 8), None, None),
        ([(7, 5)], (13, 0), None, (13, None)),
        ([(7, 2)], (13, 0), 13, (12, (9, 11))),
        ([(5, 0), (12, 0)], (13, 0), None, (12, (9, 11))),
        ([(3, 7), (8, 0)], (13, 0), None, (13, None)),
        ([(3, 7)], (12, 0), None, None),
        ([], None, None, (12, None)),
        ([], None, 13, (13, None)),
    ],
)
def test_best_fit(gpus, driver, installed, fit):
    assert best_fit(gpus, driver, installed) == fit


def test_the_best_fit_passes_the_check():
    gpus = [(5, 0), (7, 0), (7, 5), (9, 0), (12, 0)]
    for pair, driver, installed in itertools.product(itertools.combinations(gpus, 2), [(12, 0), (13, 0)], [11, 12, 13]):
        cuda, before = best_fit(pair, driver, installed)
        newest = (9, before[1] - 1, 99) if before else (9, 99, 0)
        assert [refusal(newest, gpu, cuda, driver_version=driver) for gpu in pair] == [None, None]


def test_an_old_gpu_is_reported_before_a_driver_update_that_could_not_help():
    assert "compute capability" in refusal((9, 19, 0), (6, 1), 13, driver_version=(12, 4))


def test_lists_and_numpy_integers_serve():
    assert "has 6.1" in refusal([9, 12, 0], (np.int32(6), np.int64(1)), np.int64(12))


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("cudnn_version", 91200, TypeError),
        ("cudnn_version", "9.12.0", TypeError),
        ("cudnn_version", (9, 12), BadParamError),
        ("cudnn_version", (8, 9, 7), BadParamError),
        ("cudnn_version", (10, 0, 0), BadParamError),
        ("compute_capability", 7.5, TypeError),
        ("compute_capability", (7.0, 5), TypeError),
        ("compute_capability", (8, -1), BadParamError),
        ("cuda_major", "12", TypeError),
        ("cuda_major", True, TypeError),
        ("cuda_major", 10, BadParamError),
        ("driver_version", 12040, TypeError),
        ("driver_version", (580, 65, 6), BadParamError),
        ("device_name", b"H200", TypeError),
    ],
)
def test_wrong_argument_is_named(name, value, kind):
    arguments = {"cudnn_version": (9, 12, 0), "compute_capability": (9, 0), "cuda_major": 12}
    with pytest.raises(kind, match=name):
        check_support(**arguments | {name: value})


@pytest.mark.parametrize(("supported", "kind"), [(12040, dnn.NotInitializedError), (13000, RuntimeError)])
def test_bindings_newer_than_the_driver_are_named(monkeypatch, supported, kind):
    def lacking(*events):
        raise RuntimeError('Function "cuEventElapsedTime_v2" not found')

    driver = types.SimpleNamespace(cuEventElapsedTime=lacking, cuDriverGetVersion=lambda: (0, supported))
    monkeypatch.setattr(cuda, "driver", lambda: driver)
    monkeypatch.setattr("cuda.bindings.__version__", "13.0.3")
    with pytest.raises(kind, match="not found" if kind is RuntimeError else r"(?s)13.0.3 .* 12.4.*bindings==12"):
        cuda.call("cuEventElapsedTime", None, None)
