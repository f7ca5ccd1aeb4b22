"""The spatial transformer descriptor: affine grids and bilinear sampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT64, DType, as_dtype, cudnn_type, require_float
from cudnn_py.arrays.spec import packed, same_layout
from cudnn_py.descriptors.launch import Launcher, factor, launching
from cudnn_py.descriptors.tensor import MAX_ELEMENTS, Tensor, TensorDescriptor, unpair
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.handle import Handle
from cudnn_py.runtime.owner import Owner

MAX_AXIS = 65535
"""For the batch, and for the output's height and width."""


def max_channels(dtype: DType) -> int:
    """The sampler's backward can fail past 1,024 float32 channels. Float64 gets a margin."""
    return 256 if dtype == FLOAT64 else 1024


def max_points(channels: int) -> int:
    """The most output pixels in one image. This is a precaution: 9.19.0 sampled twice as many rightly on an H200."""
    return 2**25 >> max((channels - 1).bit_length(), 2)


class SpatialTransformerDescriptor(Owner):
    """Bilinear sampling into an output of `shape` (N, C, H, W), in float64, float32 or float16.

    A grid is a row-major (N, H, W, 2) array of (x, y) points, and `theta` a row-major (N, 2, 3). The centres of the
    corner pixels are at -1 and 1, which is PyTorch's `align_corners=True`. Pixels outside the image are 0.
    """

    _shown = ("shape", "dtype")
    shape: tuple[int, ...]
    dtype: DType

    def __init__(self, shape: Sequence[int], dtype: object) -> None:
        with _checks.within("SpatialTransformerDescriptor"):
            shape, dtype = _checks.integers("shape", shape, 1), as_dtype(dtype)
            require_float("dtype", dtype)
            if len(shape) != 4:
                raise BadParamError(f"shape is {shape}, but must be (N, C, H, W)")
            if dtype.name == "bfloat16":
                raise NotSupportedError("dtype is bfloat16, but cuDNN samples only float64, float32 and float16")
            if max(shape[2:]) > MAX_AXIS or (shape[0] > MAX_AXIS and has_fault("sampler-sizes")):
                raise NotSupportedError(f"shape is {shape}, but the limit on N, H and W is {MAX_AXIS:,}")
            if (size := packed((shape[0], *shape[2:], 2), dtype).size) > MAX_ELEMENTS:
                raise NotSupportedError(
                    f"shape {shape} has a grid of {size:,} elements, but cuDNN's limit is {MAX_ELEMENTS:,}"
                )
            self._create("cudnnCreateSpatialTransformerDescriptor", "cudnnDestroySpatialTransformerDescriptor")
            raw.cudnnSetSpatialTransformerNdDescriptor(self, c.CUDNN_SAMPLER_BILINEAR, cudnn_type(dtype), 4, shape)
        self._set(shape=shape, dtype=dtype)

    def grid_forward(self, handle: Handle | Launcher, theta: Any, grid: Any, *, stream: object = None) -> None:
        """Write `grid`: `theta` times the (x, y, 1) of each output pixel."""
        with launching(self, "grid_forward", handle, stream) as launch:
            arrays = self._theta(launch, "theta", theta, False), self._grid(launch, "grid", grid, True)
            launch.call("cudnnSpatialTfGridGeneratorForward", self, *arrays)

    def grid_backward(self, handle: Handle | Launcher, dgrid: Any, dtheta: Any, *, stream: object = None) -> None:
        """Write `dtheta`. Its last bits vary from run to run."""
        with launching(self, "grid_backward", handle, stream) as launch:
            arrays = self._grid(launch, "dgrid", dgrid, False), self._theta(launch, "dtheta", dtheta, True)
            launch.call("cudnnSpatialTfGridGeneratorBackward", self, *arrays)

    def sample_forward(
        self, handle: Handle | Launcher, x: Tensor, grid: Any, y: Tensor, *, stream: object = None
    ) -> None:
        """Write `y`: the values of `x` at the points of `grid`. Both are row-major."""
        with launching(self, "sample_forward", handle, stream) as launch:
            self._require_samplable()
            image, points = self._image(launch, "x", x, None, False), self._grid(launch, "grid", grid, False)
            output = self._image(launch, "y", y, self.shape[2:], True)
            one, zero = factor(1, self.dtype), factor(0, self.dtype)
            launch.call("cudnnSpatialTfSamplerForward", self, one, *image, points, zero, *output)

    def sample_backward(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        grid: Any,
        dy: Tensor,
        dx: Tensor,
        dgrid: Any,
        *,
        stream: object = None,
    ) -> None:
        """Write `dx` and `dgrid`. It adds with atomics, so their last bits may differ from run to run."""
        with launching(self, "sample_backward", handle, stream) as launch:
            self._require_samplable()
            image, points = self._image(launch, "x", x, None, False), self._grid(launch, "grid", grid, False)
            given = self._image(launch, "dy", dy, self.shape[2:], False)
            to_image = self._image(launch, "dx", dx, image[0].shape[2:], True)
            to_points = self._grid(launch, "dgrid", dgrid, True)
            one, zero = factor(1, self.dtype), factor(0, self.dtype)
            launch.call(
                "cudnnSpatialTfSamplerBackward",
                self,
                one,
                *image,
                zero,
                *to_image,
                one,
                *given,
                points,
                zero,
                to_points,
            )

    def _theta(self, launch: Launcher, name: str, buffer: Any, write: bool) -> object:
        if 1 in self.shape[2:]:
            raise NotSupportedError(
                f"shape is {self.shape}, but one pixel cannot be at both -1 and 1; AffineGrid takes an axis of size 1"
            )
        return launch.tensor(name, buffer, packed((self.shape[0], 2, 3), self.dtype), write=write)

    def _grid(self, launch: Launcher, name: str, buffer: Any, write: bool) -> object:
        return launch.tensor(name, buffer, packed((self.shape[0], *self.shape[2:], 2), self.dtype), write=write)

    def _require_samplable(self) -> None:
        _, channels, height, width = self.shape
        for found, most, noun in (
            (channels, max_channels(self.dtype), "channels"),
            (height * width, max_points(channels), "pixels"),
        ):
            if found > most and has_fault("sampler-sizes"):
                raise NotSupportedError(
                    f"shape {self.shape} has {found:,} {noun}, but the limit is {most:,}; GridSample splits that"
                )

    def _image(
        self, launch: Launcher, name: str, pair: Tensor, size: Sequence[int] | None, write: bool
    ) -> tuple[TensorDescriptor, object]:
        """The arguments for images of that height and width, or of any."""
        descriptor, data = unpair(name, pair, TensorDescriptor)
        shape = descriptor.shape
        if len(shape) != 4 or shape != (*self.shape[:2], *(size or shape[2:])):
            wanted = ", ".join(map(str, (*self.shape[:2], *(size or "HW"))))
            raise BadParamError(f"{name} has shape {shape}, but must be ({wanted})")
        if descriptor.dtype != self.dtype:
            raise BadParamError(f"{name} is {descriptor.dtype}, but must be {self.dtype}")
        if not same_layout(descriptor.spec, packed(shape, self.dtype)):
            raise NotSupportedError(f"{name} has strides {descriptor.strides}, but must be row-major")
        return descriptor, launch.tensor(name, data, descriptor.spec, write=write)
