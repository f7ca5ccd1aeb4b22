"""What the backend replaces, which needs no GPU, and that the results stay the same, which does."""

import contextlib
import logging
import tomllib
from importlib.metadata import EntryPoint

import pytest

import cudnn_py as dnn
from tests.helpers import ROOT, assert_close, host
from tests.torch.blocks import BLOCKS, compiled
from tests.torch.cases import differentiable, functional, layout, meta, ours, tensors, torch


@pytest.mark.parametrize("name", BLOCKS)
def test_what_is_replaced(name, monkeypatch):
    """PyTorch's results on the CPU are laid out as on a GPU, unlike those on the meta device."""
    monkeypatch.setattr(ours.backend.rules, "DEVICES", ("cpu",))
    case, expected = BLOCKS[name]
    function, names = compiled(case.function, dynamic="changing" in name)
    refusal = pytest.raises(dnn.NotSupportedError, match="on the CPU") if expected else contextlib.nullcontext()
    with torch.enable_grad(), refusal:  # which may come inside the graph's own `no_grad`
        function(*case.make("cpu")[0])
    assert names == expected


def returned(total, y):
    return total, y


def hooked(total, y):
    total.register_hook(torch.neg)
    return y + total


@pytest.mark.parametrize(("then", "needs"), [(returned, True), (hooked, True), (torch.add, False)])
def test_a_sum_whose_gradient_could_tell_is_not_fused(then, needs):
    def function(x, scale):
        return then(total := x + x.sin(), functional.layer_norm(total, (8,), scale))

    run, names = compiled(function, fullgraph=False)
    run(meta(4, 8, requires_grad=needs), meta(8, requires_grad=True))
    assert names == ["LayerNorm"]


def results(function, args):
    y = function(*args)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)
    return [y, *torch.autograd.grad(y, differentiable(args), dy), *tensors(args)]


@pytest.mark.gpu
@pytest.mark.full_library
@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("name", BLOCKS)
def test_values_and_gradients(name):
    """Where a ReLU's input is near 0, rounding decides a gradient. So PyTorch's own error is allowed too."""
    case, expected = BLOCKS[name]
    function, names = compiled(case.function, dynamic="changing" in name)
    found, eager = (results(side, case.make("cuda")[0]) for side in (function, case.function))
    assert names == expected and layout(found[0]) == layout(eager[0])
    exact = results(case.function, case.make("cpu", torch.float64)[0])
    for number, (mine, theirs, wanted) in enumerate(zip(found, eager, exact, strict=True)):
        error, allowed = (dnn.reference.relative_error(host(side), host(wanted)) for side in (mine, theirs))
        if error > 2 * allowed:
            assert_close(mine, host(wanted), case.dtype, f"result {number}")


def test_the_log_says_what_was_replaced_and_why_the_rest_was_not(caplog):
    def function(x, weight):
        x = functional.layer_norm(functional.layer_norm(x, (1024,)), (1024,))
        small = functional.layer_norm(x[:1], (1024,))
        return functional.linear(x, weight).softmax(-1), small, functional.layer_norm(x.double(), (1024,))

    torch.compiler.reset()
    with caplog.at_level(logging.INFO, "cudnn_py.torch"):
        torch.compile(function, backend="cudnn_py", fullgraph=True)(meta(4096, 1024), meta(8, 1024))
    assert caplog.messages == [
        "replaced 2 of layer_norm",
        "left 1 of layer_norm: the result has fewer than 2,097,152 elements",
        "left 1 of linear: PyTorch's own kernels are as fast or faster",
        "left 1 of softmax: PyTorch's own kernels are as fast or faster",
        "left 1 of layer_norm: cuDNN has no fast kernels for torch.float64",
    ]


def test_a_model_on_the_cpu_is_left_alone():
    case, _ = BLOCKS["a_sum_and_its_layer_norm"]
    function, names = compiled(case.function)
    assert torch.equal(function(*case.make("cpu")[0]), case.function(*case.make("cpu")[0])) and not names


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"mode": "max-autotune"}, "has no modes"), ({"options": {"size": 1}}, "must be one of 'min_elements'")],
)
def test_wrong_settings_are_refused(keywords, message):
    with pytest.raises(dnn.BadParamError, match=message):
        ours.backend.compile_graph(None, [], **keywords)


def test_the_entry_point_names_the_backend():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["entry-points"]
    [(name, value)] = points["torch_dynamo_backends"].items()
    assert name == "cudnn_py" and EntryPoint(name, value, "").load() is ours.backend.compile_graph
