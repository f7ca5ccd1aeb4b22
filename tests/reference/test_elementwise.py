import numpy as np
import pytest

from cudnn_py import reference
from tests.ops.elementwise.cases import BINARY, UNARY, ElementwiseCase
from tests.reference.checks import assert_like_differences, assert_like_pytorch


def compare(mode, inputs, dy):
    grads = reference.elementwise_backward(dy, *inputs, mode=mode)[: len(inputs)]
    name = {"min": "minimum", "max": "maximum"}.get(mode, mode)
    y = reference.elementwise(*inputs, mode=mode)
    assert_like_pytorch(y, grads, lambda torch, *x: getattr(torch, name)(*x), inputs, dy)


@pytest.mark.parametrize("mode", BINARY + UNARY)
def test_against_differences_and_pytorch(mode):
    case = ElementwiseCase(mode, (3, 1, 5), (4, 1), dtype="float64")
    inputs = list(case.arrays.values())
    grads = reference.elementwise_backward(case.dy, *inputs, mode=mode)[: len(inputs)]
    assert_like_differences(grads, lambda *x: reference.elementwise(*x, mode=mode), inputs, case.dy)
    compare(mode, inputs, case.dy)


@pytest.mark.parametrize(("mode", "inputs"), [("pow", (0, -1.5)), ("sqrt", (-np.inf,)), ("rsqrt", (-np.inf,))])
def test_results_that_are_not_finite_as_in_pytorch(mode, inputs):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(float(x), dtype=torch.float64, requires_grad=True) for x in inputs]
    y = getattr(torch, mode)(*tensors)
    np.testing.assert_array_equal(reference.elementwise(*inputs, mode=mode), y.item())
    grads = reference.elementwise_backward(1, *inputs, mode=mode)[: len(inputs)]
    np.testing.assert_array_equal(grads, [grad.item() for grad in torch.autograd.grad(y, tensors)])


@pytest.mark.parametrize("mode", ["min", "max", "pow", "abs"])
def test_ties_and_zeros_as_in_pytorch(mode):
    inputs = [np.array([0.0, 0.0, 2.0, 1.0]), np.array([0.0, 2.0, 2.0, 0.0])]
    compare(mode, inputs[: 1 if mode == "abs" else 2], np.arange(1.0, 5))
