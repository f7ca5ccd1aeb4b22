"""The norms' references, against PyTorch on the CPU and against finite differences."""

import numpy as np
import pytest

from cudnn_py import reference
from tests.reference.checks import assert_like_pytorch

CASES = [  # the reference, the shapes of x and the parameters, and the options
    ("layer_norm", (3, 4, 5), (5,), {}),
    ("layer_norm", (3, 4, 5), (4, 5), {"normalized_shape": (4, 5), "eps": 0.5}),
    ("layer_norm", (5,), (5,), {}),
    ("layer_norm", (4, 1), (1,), {}),
    ("rms_norm", (3, 4, 5), (5,), {}),
    ("rms_norm", (3, 4, 5), (4, 5), {"normalized_shape": (4, 5), "eps": 0.5}),
    ("instance_norm", (3, 4, 5), (4,), {}),
    ("instance_norm", (2, 3, 2, 4), (3,), {"eps": 0.5}),
    ("group_norm", (3, 6), (6,), {"num_groups": 2}),
    ("group_norm", (2, 6, 2, 3), (6,), {"num_groups": 3, "eps": 0.5}),
]
all_cases = pytest.mark.parametrize(("name", "shape", "own", "options"), CASES, ids=str)


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) + 0.5 for shape in shapes]


@all_cases
@pytest.mark.parametrize("count", [1, 2, 3], ids=["bare", "scaled", "shifted"])
def test_against_pytorch(name, shape, own, options, count):
    torch = pytest.importorskip("torch")
    dy, *inputs = draw(shape, shape, own, own)[: count + 1]
    tensors = [torch.tensor(array, requires_grad=True) for array in inputs]
    x, scale, bias = tensors + [None] * (3 - count)
    function = getattr(torch.nn.functional, name)
    given = {"normalized_shape": own} | options if name in ("layer_norm", "rms_norm") else options
    if name == "rms_norm":  # PyTorch's has no bias
        y = function(x, weight=scale, **given) + (0 if bias is None else bias)
    else:
        y = function(x, weight=scale, bias=bias, **given)
    np.testing.assert_allclose(getattr(reference, name)(*inputs, **options).y, y.detach(), 1e-10, 1e-10)
    grads = getattr(reference, f"{name}_backward")(dy, *inputs, **options)
    for found, expected in zip(grads, torch.autograd.grad(y, tensors, torch.tensor(dy)), strict=False):
        np.testing.assert_allclose(found, expected, 1e-10, 1e-10)


@all_cases
def test_against_finite_differences(name, shape, own, options):
    dy, *inputs = draw(shape, shape, own, own)
    grads, step = getattr(reference, f"{name}_backward")(dy, *inputs, **options), 1e-6
    for array, grad in zip(inputs, grads, strict=True):
        for index in np.ndindex(array.shape):
            value, sides = array[index], []
            for moved in (value + step, value - step):
                array[index] = moved
                sides.append((getattr(reference, name)(*inputs, **options).y * dy).sum())
            array[index] = value
            assert grad[index] == pytest.approx((sides[0] - sides[1]) / (2 * step), abs=1e-6)


def test_statistics_against_pytorch():
    torch = pytest.importorskip("torch")
    (x,) = draw((3, 6, 5))
    found = [reference.layer_norm(x), reference.group_norm(x, num_groups=2)]
    expected = [
        torch.native_layer_norm(torch.tensor(x), (5,), None, None, 1e-5),
        torch.native_group_norm(torch.tensor(x), None, None, 3, 6, 5, 2, 1e-5),
    ]
    for ours, theirs in zip(found, expected, strict=True):
        for part, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(part, other.squeeze(-1), 1e-10)


@pytest.mark.parametrize(("dtype", "size"), [("float64", 1e-8), ("float32", 3e-4)])
def test_rms_norms_default_eps_is_pytorchs(dtype, size):
    torch = pytest.importorskip("torch")
    x = (draw((3, 8))[0] * size).astype(dtype)
    np.testing.assert_allclose(reference.rms_norm(x).y, torch.nn.functional.rms_norm(torch.tensor(x), (8,)), 1e-5)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_the_norm_of_a_sum_against_pytorch(name):
    def function(torch, x, residual, scale):
        return torch.stack([getattr(torch.nn.functional, name)(x + residual, (5,), scale, eps=0.1), x + residual])

    dy, *inputs = draw((2, 3, 5), (3, 5), (3, 5), (5,))
    result = getattr(reference, f"add_{name}")(*inputs, eps=0.1)
    grads = getattr(reference, f"add_{name}_backward")(dy, *inputs, eps=0.1)
    assert_like_pytorch(np.stack(result[:2]), grads[:3], function, inputs, dy)


@pytest.mark.parametrize("own", [(3, 5), (3, 1, 1, 5)], ids=str)
def test_adaptive_layer_norm_against_pytorch(own):
    def function(torch, x, scale, bias):
        return torch.nn.functional.layer_norm(x, (5,)) * scale.view(3, 1, 1, 5) + bias.view(3, 1, 1, 5)

    dy, *inputs = draw((3, 2, 4, 5), (3, 2, 4, 5), own, own)
    y, grads = reference.adaptive_layer_norm(*inputs).y, reference.adaptive_layer_norm_backward(dy, *inputs)
    assert_like_pytorch(y, grads, function, inputs, dy)
