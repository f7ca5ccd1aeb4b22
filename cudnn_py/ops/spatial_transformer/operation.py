"""`AffineGrid` and `GridSample`: their options, their checks and their choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT64, compute_type, require_float
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import NothingSaved, Route, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Traits, by_batch
from cudnn_py.ops.common.layouts import channel_order, like
from cudnn_py.ops.spatial_transformer import affine_grid, grid_sample
from cudnn_py.ops.spatial_transformer.affine_grid import AffineGridGrads, AffineGridInputs
from cudnn_py.ops.spatial_transformer.grid_sample import GridSampleGrads, GridSampleInputs
from cudnn_py.ops.spatial_transformer.tiles import tile_size
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class AffineGrid(Operation):
    """The points at which `GridSample` applies an affine transform to images: `op(theta)`.

    `theta` is (N, 2, 3). The output is (N, H, W, 2): `theta` times the (x, y, 1) of each pixel's centre.

    - `size`: (H, W), or (N, C, H, W) as in PyTorch.
    - `align_corners`: put -1 and 1 at the centres of the corner pixels, instead of at their outer edges.

    >>> identity = dnn.asarray([[[1, 0, 0], [0, 1, 0]]], "float32")
    >>> grid = dnn.AffineGrid(size=(2, 2))(identity)
    >>> print(grid.numpy()[0, 0].round(2))  # the top row's points
    [[-0.5 -0.5]
     [ 0.5 -0.5]]
    """

    size: Sequence[int]
    align_corners: bool = False

    _Inputs: ClassVar[Any] = AffineGridInputs
    _Saved: ClassVar[Any] = NothingSaved
    _Grads: ClassVar[Any] = AffineGridGrads
    _positional: ClassVar[int] = 1
    _route_names: ClassVar[tuple[str, ...]] = (affine_grid.FixedFunction.name, affine_grid.Unfused.name)

    def __call__(self, theta: A, *, out: Array | None = None, stream: object = None, handle: Handle | None = None) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((theta, out), stream, handle)

    def forward(
        self,
        theta: A,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, NothingSaved]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((theta, out, saved), stream, handle)

    def backward(
        self,
        dy: Array,
        theta: A,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["theta"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> AffineGridGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((theta, dy, y, saved, out, needs), stream, handle)

    def infer(self, theta: SpecLike) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((theta,))

    def infer_forward(self, theta: SpecLike) -> tuple[TensorSpec, NothingSaved]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((theta,))

    def infer_backward(
        self, theta: SpecLike, *, needs: Needs[Literal["theta"]] | None = None
    ) -> AffineGridGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((theta,), needs)

    def _check_options(self) -> dict[str, object]:
        size = _checks.integers("size", self.size)
        if len(size) in (3, 5):
            raise NotSupportedError(f"size is {size}, but cuDNN has only 2-D grids; it must be (H, W) or (N, C, H, W)")
        if len(size) not in (2, 4):
            raise BadParamError(f"size is {_checks.brief(size)}, but must be (H, W) or (N, C, H, W)")
        return {"size": size, "align_corners": _checks.flag("align_corners", self.align_corners)}

    def _specs(self, inputs: AffineGridInputs, for_backward: bool) -> Specs:
        theta = inputs.theta
        require_float("theta", theta.dtype)
        if theta.shape[1:] != (2, 3):
            raise BadParamError(f"theta has shape {theta.shape}, but must be (N, 2, 3)")
        if len(self.size) == 4 and theta.shape[0] != self.size[0]:
            raise BadParamError(f"theta has shape {theta.shape}, but size {self.size} has a batch of {self.size[0]}")
        return Specs(
            packed((theta.shape[0], *self.size[-2:], 2), theta.dtype), NothingSaved(), AffineGridGrads(like(theta))
        )

    @property
    def _traits(self) -> Traits:
        return Traits(splits=by_batch("theta")) if len(self.size) == 2 else Traits()

    def _routes(self, inputs: AffineGridInputs) -> Sequence[Route]:
        size = tuple(self.size[-2:])
        unfused = affine_grid.Unfused(size, self.align_corners)
        if inputs.theta.dtype == FLOAT64 or min(size) < 2:
            return [unfused]
        if any(own > most for own, most in zip(size, tile_size(size, affine_grid.TILE_POINTS), strict=True)):
            return [unfused]
        return [affine_grid.FixedFunction(size, self.align_corners, self.deterministic), unfused]


@dataclass(frozen=True, kw_only=True)
class GridSample(Operation):
    """Bilinear sampling of images: `op(x, grid)`.

    `x` is (N, C, H, W), with zeros all around it. `grid` is (N, H_out, W_out, 2), in the type of `x` or, for half
    types, in float32. It holds (x, y) points, where the image goes from -1 to 1. The output is (N, C, H_out, W_out),
    with its channels first or last as `x` has them. Backward uses atomics, so it refuses `deterministic=True`.

    - `align_corners`: put -1 and 1 at the centres of the corner pixels, instead of at their outer edges.
    - `mode`, `padding_mode`: as in PyTorch, but cuDNN has only the defaults.

    >>> x = dnn.asarray([[[[1, 2], [3, 4]]]], "float32")
    >>> grid = dnn.asarray([[[[-1, -1], [0, 0]]]], "float32")  # the top left pixel, and the middle
    >>> print(dnn.GridSample(align_corners=True)(x, grid).numpy().round(2))
    [[[[1.  2.5]]]]
    """

    mode: Literal["bilinear"] = "bilinear"
    padding_mode: Literal["zeros"] = "zeros"
    align_corners: bool = False

    _Inputs: ClassVar[Any] = GridSampleInputs
    _Saved: ClassVar[Any] = NothingSaved
    _Grads: ClassVar[Any] = GridSampleGrads
    _positional: ClassVar[int] = 2
    _route_names: ClassVar[tuple[str, ...]] = (grid_sample.FixedFunction.name,)

    def __call__(
        self, x: A, grid: Array, *, out: Array | None = None, stream: object = None, handle: Handle | None = None
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((x, grid, out), stream, handle)

    def forward(
        self,
        x: A,
        grid: Array,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, NothingSaved]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, grid, out, saved), stream, handle)

    def backward(
        self,
        dy: Array,
        x: A,
        grid: Array,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["x", "grid"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> GridSampleGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, grid, dy, y, saved, out, needs), stream, handle)

    def infer(self, x: SpecLike, grid: SpecLike) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x, grid))

    def infer_forward(self, x: SpecLike, grid: SpecLike) -> tuple[TensorSpec, NothingSaved]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, grid))

    def infer_backward(
        self, x: SpecLike, grid: SpecLike, *, needs: Needs[Literal["x", "grid"]] | None = None
    ) -> GridSampleGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x, grid), needs)

    def _check_options(self) -> dict[str, object]:
        options: dict[str, object] = {"align_corners": _checks.flag("align_corners", self.align_corners)}
        for name, known in (
            ("mode", ("bilinear", "nearest", "bicubic")),
            ("padding_mode", ("zeros", "border", "reflection")),
        ):
            options[name] = _checks.choice(name, getattr(self, name), known)
            if options[name] != known[0]:
                raise NotSupportedError(f"{name} is {options[name]!r}, but cuDNN has only {known[0]!r}")
        return options

    def _specs(self, inputs: GridSampleInputs, for_backward: bool) -> Specs:
        x, grid = inputs
        require_float("x", x.dtype)
        if x.ndim == 5:
            raise NotSupportedError(f"x has shape {x.shape}, but cuDNN samples only 2-D images, (N, C, H, W)")
        if x.ndim != 4:
            raise BadParamError(f"x has shape {x.shape}, but must be (N, C, H, W)")
        if grid.ndim != 4 or grid.shape[0] != x.shape[0] or grid.shape[3] != 2:
            raise BadParamError(f"grid has shape {grid.shape}, but must be ({x.shape[0]}, H_out, W_out, 2)")
        if grid.dtype not in (x.dtype, wide := compute_type(x.dtype)):
            also = "" if x.dtype == wide else f" or {wide}"
            raise BadParamError(f"grid is {grid.dtype}, but for {x.dtype} images it must be {x.dtype}{also}")
        order = channel_order(x)
        return Specs(
            packed((*x.shape[:2], *grid.shape[1:3]), x.dtype, order),
            NothingSaved(),
            GridSampleGrads(packed(x.shape, x.dtype, order), packed(grid.shape, grid.dtype)),
        )

    @property
    def _traits(self) -> Traits:
        return Traits(splits=by_batch("x", "grid"))

    def _routes(self, inputs: GridSampleInputs) -> Sequence[Route]:
        return [grid_sample.FixedFunction(inputs.x, inputs.grid, self.align_corners, self.deterministic)]
