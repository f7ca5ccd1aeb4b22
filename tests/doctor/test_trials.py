"""The trials that ship, the checker, and what the doctor makes of each outcome."""

import importlib
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from cudnn_py.doctor import checker, run_trials, trials
from cudnn_py.doctor.checker import Checker, WrongValueError
from tests.helpers import TOLERANCE

from .reports import codes, finding


class Planner(Checker):
    """Takes a trial as far as it goes without a GPU: to the references, and to the heuristics for a described one."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def operation(self, op, inputs, forward, backward, **options):
        def flat(value):
            return np.concatenate([part.ravel() for part in value.values()]) if isinstance(value, dict) else value

        given = {name: flat(value) for name, value in inputs.items()}
        dy = self._dy_for(op.infer(**given))
        results = [
            (op.infer(**given), forward(**inputs, **options)),
            (op.infer_backward(**given), backward(dy, **inputs, **options)),
        ]
        for specs, expected in results:
            for name, spec in checker._fields(specs).items():
                values = flat(checker._field(expected, name))
                assert np.shape(values) == spec.shape and np.isfinite(values).all() and np.any(values), name
        assert op.is_supported(**given, device=self.device, backward=True) is True
        self.routes.append(op)

    def mask(self, op, like, seed):
        return like > 0

    def graph(self, graph, inputs, expected):
        assert graph.is_supported(self.device) is True
        self.routes.append(graph)


@pytest.mark.parametrize("family", run_trials.families())
def test_each_trial_fits_its_references_and_an_h200(family, described):
    planner = Planner(described)
    importlib.import_module(f"{trials.__name__}.{family}").run(planner)
    assert planner.routes


def test_the_tolerances_are_those_of_the_tests():
    assert checker.TOLERANCE == TOLERANCE


class Grads(NamedTuple):
    x: object
    weights: object
    bias: object = None


class Scaling:
    """`y = x * weights["w"]` on the host, with one of its results off by 1%."""

    def __init__(self, spoilt):
        self.factors = {name: 1.01 if name == spoilt else 1 for name in ("y", "x", "weights")}

    def forward(self, x, weights):
        return on_host(x.numpy() * weights.numpy() * self.factors["y"]), ()

    def backward(self, dy, x, weights, y, saved):
        dx, dw = dy.numpy() * weights.numpy(), dy.numpy() * x.numpy()
        return Grads(on_host(dx * self.factors["x"]), on_host(dw * self.factors["weights"]))

    def plan_forward(self, x, weights):
        return SimpleNamespace(route="host")

    def pack_weights(self, w):
        return on_host(w)

    def unpack_weights(self, weights):
        return {"w": weights}


def on_host(array):
    return SimpleNamespace(numpy=lambda: array, shape=array.shape, dtype=array.dtype)


@pytest.mark.parametrize(
    ("spoilt", "named"), [(None, None), ("y", "y"), ("x", "the gradient of x"), ("weights", "the gradient of weights")]
)
def test_the_checker_sees_each_wrong_result(monkeypatch, spoilt, named):
    monkeypatch.setattr(checker, "asarray", on_host)
    check = Checker()
    arguments = (
        Scaling(spoilt),
        {"x": check.normal(5), "weights": {"w": check.normal(5)}},
        lambda x, weights: x.astype("f8") * weights["w"],
        lambda dy, x, weights: Grads(dy.astype("f8") * weights["w"], {"w": dy.astype("f8") * x}),
    )
    if spoilt:
        with pytest.raises(WrongValueError, match=f"^{named} has a relative error of 0.01,"):
            check.operation(*arguments)
    else:
        check.operation(*arguments)
        assert check.routes == ["host"] and 0 < check.worst < 1e-6


def test_nan_is_a_wrong_value():
    with pytest.raises(WrongValueError, match="nan"):
        Checker().compare("y", np.array([np.nan], "float16"), [1])


BODIES = {
    "right": "check.compare('y', np.ones(3, 'float32'), np.ones(3))",
    "refusal": "raise errors.NotSupportedError('needs compute capability 8.0')",
    "off": "check.compare('y', np.ones(3, 'float32'), np.full(3, 2))",
    "abort": "os.abort()",
    "fault": "raise errors.from_status(5000, 'cudnnBackendExecute')",
    "no_nvrtc": "raise errors.from_status(cudnn_ctypes.CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING, 'f')",
    "full": "raise errors.OutOfMemoryError('no memory')",
    "crowded": "if not os.path.exists(mark := __file__ + '~'): open(mark, 'w'); raise errors.OutOfMemoryError('')",
    "fixed_function": "from cudnn_py import raw; raw.cudnnOpsVersionCheck()",
    "unavailable": "from cudnn_py import _foreign; raise _foreign.failure('cudnnBackendFinalize', 3009)",
    "hang": "time.sleep(600)",
}


@pytest.fixture
def tried(examine, tmp_path):
    """The report for a folder of trials of our own."""

    def tried(names, gpus=(("NVIDIA H100", (9, 0)),), timeout=120, library=None):
        for name in names:
            imports = "import os, time, cudnn_ctypes, numpy as np\nfrom cudnn_py import errors"
            (tmp_path / f"{name}.py").write_text(f"{imports}\ndef run(check):\n    {BODIES[name]}\n")
        (report,) = examine(
            f"""
            describe(*{gpus!r})
            trials.__path__.append(folder)
            run_trials._run_on = lambda gpu, _, run_on=run_trials._run_on: run_on(gpu, {timeout})
            if {library is not None}:  # the system may have a full cuDNN
                os.environ["CUDNN_LIB_CONFIG"] = "GRAPH_JIT_ONLY"
            doctor({library and str(library)!r})
            """,
            folder=tmp_path,
        )
        return report

    return tried


def test_a_refusal_is_a_note_and_each_model_is_tried_once(tried):
    report = tried(["right", "refusal"], [("Tesla K80", (3, 7)), *[("Tesla T4", (7, 5))] * 2, ("NVIDIA L4", (8, 9))])
    assert [(trial["gpu"], trial["family"], trial["status"]) for trial in report.trials] == [
        (gpu, *outcome) for gpu in (1, 3) for outcome in (("refusal", "refused"), ("right", "passed"))
    ]
    assert [found["severity"] for found in report.findings if found["code"] == "trial-refused"] == ["note"] * 2
    assert report.ok


def test_each_failure_is_reported_and_spares_the_other_trials(tried):
    report = tried(["abort", "crowded", "fault", "full", "no_nvrtc", "off", "right"])
    statuses = ["crashed", "passed", "failed", "failed", "failed", "wrong", "passed"]
    assert [trial["status"] for trial in report.trials] == statuses
    assert "abort crashed: the process was ended by signal 6" in finding(report, "trial-crashed").message
    assert "relative error of 0.5" in finding(report, "trial-wrong").message
    assert "full could not start: no memory" in finding(report, "gpu-unavailable").message
    assert codes(report).count("trial-failed") == 2
    assert not report.ok


def test_a_trial_that_hangs(tried):
    report = tried(["hang"], timeout=0.3)
    assert "--timeout" in finding(report, "trial-hung").command and not report.ok


def test_to_refuse_everything_is_an_error(tried):
    report = tried(["refusal"])
    assert finding(report, "nothing-ran").severity == "error" and not report.ok


def test_on_a_jit_only_cudnn_what_needs_the_full_one_is_no_failure(tried, jit):
    report = tried(["fixed_function", "right", "unavailable"], library=jit.folder)
    assert report.ok and report.cudnn["jit_only"] and report.cublas is None
    assert [trial["status"] for trial in report.trials] == ["refused", "passed", "refused"]
    assert "fixed_function, unavailable" in finding(report, "trial-needs-full").message
    assert '"nvidia-cudnn-cu1' in finding(report, "jit-only").command
    assert report.recommended["requirement"].startswith("nvidia-cudnn-jit-cu1")
    assert {"trial-refused", "omitted-sub-library"}.isdisjoint(codes(report))
