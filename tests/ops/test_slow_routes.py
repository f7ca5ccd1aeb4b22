"""The warning that an operation has fallen to a slow route."""

import pytest

import cudnn_py as dnn
from tests.ops.specs import f32, half

pytestmark = pytest.mark.full_library
SDPA = dnn.ScaledDotProductAttention


@pytest.fixture
def logged(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "cudnn_py.routes"]


def test_it_comes_once_and_names_the_type(described, logged):
    for steps in (8, 9):
        SDPA().plan_forward(*[f32(2, 2, steps, 16)] * 3, device=described).plan_backward()
    (message,) = logged()
    assert message.startswith("ScaledDotProductAttention takes its route 'unfused'") and "float32" in message


def test_it_gives_the_faster_routes_refusal(described, logged):
    SDPA(scale=-1.0).plan(*[half(2, 2, 8, 16)] * 3, device=described)
    assert "fused attention needs one above 0" in logged()[0]


def test_backward_alone_can_fall(described, logged):
    forward = SDPA(softcap=2.0).plan_forward(*[half(2, 2, 8, 16)] * 3, bias=half(8, 8), device=described)
    assert not logged()
    forward.plan_backward()
    assert "in backward" in logged()[0] and "softcap" in logged()[0]


def test_each_operation_has_its_own(described, logged):
    dnn.Matmul().plan(*[f32(2000, 4, 4)] * 2, device=described)
    dnn.LocalResponseNorm(size=17).plan(f32(2, 32, 4, 4), device=described)
    assert [message.split("'")[1] for message in logged()] == ["float64", "unfused"]


def test_ctc_falls_for_single_samples(described, logged):
    dnn.CTCLoss().plan(f32(256, 1, 4), [[1, 2] * 128], [256], [256], device=described)
    assert "over 255 labels" in logged()[0]


def test_there_is_none_for_what_the_user_asked_for(described, logged):
    SDPA(route="unfused").plan(*[half(2, 2, 8, 16)] * 3, device=described)
    SDPA().plan(*[dnn.TensorSpec((2, 2, 8, 16), "float64")] * 3, device=described)
    assert not logged()
