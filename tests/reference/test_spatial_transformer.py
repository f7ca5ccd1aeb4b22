"""The spatial transformer's references against PyTorch and finite differences."""

import numpy as np
import pytest

from cudnn_py import reference

pytestmark = pytest.mark.parametrize("align_corners", [False, True])
SIZES = [(4, 5), (1, 3), (2, 1), (1, 1)]


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("size", SIZES)
def test_affine_grid_against_pytorch(size, align_corners):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    theta, dy = rng.standard_normal((3, 2, 3)), rng.standard_normal((3, *size, 2))
    leaf, options = torch.tensor(theta, requires_grad=True), {"size": (3, 7, *size), "align_corners": align_corners}
    expected = torch.nn.functional.affine_grid(leaf, **options)
    expected.backward(torch.tensor(dy))
    assert reference.relative_error(reference.affine_grid(theta, **options), expected.detach()) < 1e-13
    assert reference.relative_error(reference.affine_grid_backward(dy, theta, **options).theta, leaf.grad) < 1e-13


def sampling(size):
    rng = np.random.default_rng(0)
    return rng.standard_normal((2, 3, 6, 7)), rng.standard_normal((2, 3, *size)), rng.uniform(-2.5, 2.5, (2, 6, 7, 2))


@pytest.mark.parametrize("size", SIZES)
def test_grid_sample_against_pytorch(size, align_corners):
    torch, (dy, *inputs) = pytest.importorskip("torch"), sampling(size)
    leaves = [torch.tensor(array, requires_grad=True) for array in inputs]
    expected = torch.nn.functional.grid_sample(*leaves, align_corners=align_corners)
    expected.backward(torch.tensor(dy))
    found = reference.grid_sample(*inputs, align_corners=align_corners)
    assert reference.relative_error(found, expected.detach()) < 1e-13
    for grad, leaf in zip(
        reference.grid_sample_backward(dy, *inputs, align_corners=align_corners), leaves, strict=True
    ):
        assert reference.relative_error(grad, leaf.grad) < 1e-13


def test_both_against_finite_differences(align_corners):
    (dy, x, _), rng = sampling((4, 5)), np.random.default_rng(1)
    theta, dtheta, dx = rng.standard_normal((2, 2, 3)), rng.standard_normal((2, 2, 3)), rng.standard_normal(x.shape)
    options = {"size": (6, 7), "align_corners": align_corners}

    def loss(step):
        grid = reference.affine_grid(theta + step * dtheta, **options)
        return (reference.grid_sample(x + step * dx, grid, align_corners=align_corners) * dy).sum()

    grads = reference.grid_sample_backward(dy, x, reference.affine_grid(theta, **options), align_corners=align_corners)
    slope = (grads.x * dx).sum() + (reference.affine_grid_backward(grads.grid, theta, **options).theta * dtheta).sum()
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, 1e-7)


def test_nan_reaches_only_the_points_beside_it(align_corners):
    torch, (_, x, grid) = pytest.importorskip("torch"), sampling((4, 5))
    x[:, :, 0, 0] = np.nan
    expected = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), align_corners=align_corners)
    found = reference.grid_sample(x, grid, align_corners=align_corners)
    assert np.array_equal(np.isnan(found), expected.isnan()) and 0 < np.isnan(found).mean() < 0.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("axis", [0, 1])
def test_an_infinite_coordinate_is_outside(axis, size, align_corners):
    dy, x, grid = sampling(size)
    grid[0, ..., axis], grid[1, ..., axis] = np.inf, -np.inf
    assert not reference.grid_sample(x, grid, align_corners=align_corners).any()
    assert not any(map(np.any, reference.grid_sample_backward(dy, x, grid, align_corners=align_corners)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_huge_coordinate_is_like_a_large_one_in_pytorch(axis, size, align_corners):
    torch, (_, x, grid) = pytest.importorskip("torch"), sampling(size)
    grid[0, ..., axis], grid[1, ..., axis] = 100, -100
    expected = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), align_corners=align_corners)
    grid[..., axis] *= 1.7e306
    assert np.allclose(reference.grid_sample(x, grid, align_corners=align_corners), expected, 0, 1e-13)
    assert expected.any() == (align_corners and size[1 - axis] == 1)
