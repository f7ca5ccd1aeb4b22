"""The convolution references, against finite differences and against PyTorch on the CPU."""

import numpy as np
import pytest

from cudnn_py import reference
from tests.ops.convolution.cases import GEOMETRIES, TransposeCase
from tests.reference.checks import assert_gradient

# PyTorch has no "same" with a stride, and none when transposed, so these are worked out from the definition.
SAME = {"same, strided": ((0, 1), (1, 1)), "transposed, same": ((0, 1), (0, 1))}


@pytest.mark.parametrize("activation", [None, "silu"])
@pytest.mark.parametrize("name", GEOMETRIES)
def test_gradients(name, activation):
    case = GEOMETRIES[name]("float64", activation=activation)
    for key, gradient in case.expected_grads().items():
        assert_gradient(case.expected_output, case.dy, case.arrays[key], gradient)


@pytest.mark.parametrize("name", ["1-D", "transposed 1-D"])
def test_a_residual_comes_before_the_activation(name):
    case = GEOMETRIES[name]("float64", activation="tanh", residual=True)
    plain = type(case).forward(*[*case.arrays.values()][:3], **case.options())
    np.testing.assert_allclose(case.expected_output(), np.tanh(plain + case.arrays["residual"]), atol=1e-12)
    for key, array in case.arrays.items():
        assert_gradient(case.expected_output, case.dy, array, case.expected_grads()[key])


def with_pytorch(functional, case, options, x, weight, bias):
    """PyTorch has no unequal sides, so those are added before, or cut off after."""
    transposed, padding = isinstance(case, TransposeCase), options["padding"]
    function = getattr(functional, f"conv{'_transpose' * transposed}{x.ndim - 2}d")
    if not isinstance(padding, tuple) or isinstance(padding[0], int):
        return function(x, weight, bias, **options)
    sides, options = [side for pair in padding[::-1] for side in pair], options | {"padding": 0}
    if transposed:
        return functional.pad(function(x, weight, bias, **options), [-side for side in sides])
    return function(functional.pad(x, sides), weight, bias, **options)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", GEOMETRIES)
def test_against_pytorch(name):
    torch = pytest.importorskip("torch")
    case = GEOMETRIES[name]("float64", activation="relu")
    options = case.options() | ({"padding": SAME[name]} if name in SAME else {})
    inputs = {key: torch.tensor(array, requires_grad=True) for key, array in case.arrays.items()}
    y = with_pytorch(torch.nn.functional, case, options, **inputs).relu()
    y.backward(torch.tensor(case.dy))
    np.testing.assert_allclose(case.expected_output(), y.detach(), atol=1e-12)
    for key, gradient in case.expected_grads().items():
        np.testing.assert_allclose(gradient, inputs[key].grad, atol=1e-12)


def test_same_padding_of_a_kernel_shorter_than_the_stride():
    x, weight = np.array([[[1, 2]]]), np.array([[[1, 10]]])
    y = reference.convolution_transpose(x, weight, stride=3, padding="same")
    assert y.tolist() == [[[1, 10, 0, 2, 20, 0]]]
    assert reference.convolution(y, weight, stride=3, padding="same").tolist() == [[[101, 202]]]
