"""Affine grids, and sampling an image at a grid's points."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from cudnn_py.errors import BadParamError
from cudnn_py.ops.spatial_transformer.operation import AffineGrid, GridSample
from cudnn_py.torch import autocast
from cudnn_py.torch.arguments import operation, require_dense
from cudnn_py.torch.dispatch import apply


def affine_grid(theta: torch.Tensor, size: Sequence[int], align_corners: bool | None = None) -> torch.Tensor:
    """As `torch.nn.functional.affine_grid`, for 2-D images. The grid keeps the type of `theta` under autocast."""
    require_dense("affine_grid", theta)
    if len(size) == 4:  # without the batch, one operation serves every size of it
        if theta.shape[:1] != (size[0],):
            raise BadParamError(f"affine_grid: theta has shape {tuple(theta.shape)}, but size has a batch of {size[0]}")
        size = size[2:]
    return apply(operation(AffineGrid, size=tuple(size), align_corners=bool(align_corners)), theta)


def grid_sample(
    input: torch.Tensor,
    grid: torch.Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> torch.Tensor:
    """As `torch.nn.functional.grid_sample`, for 2-D images, with only the default `mode` and `padding_mode`."""
    require_dense("grid_sample", input, grid)
    x, grid = autocast.to_widest(input, grid)
    op = operation(GridSample, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))
    return apply(op, x.contiguous(), grid)
