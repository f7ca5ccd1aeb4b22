"""Convolution and transposed convolution, one position of the kernel at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from cudnn_py.reference._activation import activation, activation_backward
from cudnn_py.reference._common import Array, float64

_PerAxis: TypeAlias = int | Sequence[int]


class _Options(TypedDict, total=False):
    stride: _PerAxis
    padding: str | int | Sequence[int | Sequence[int]]
    dilation: _PerAxis
    groups: int
    activation: Any
    residual: ArrayLike | None


class ConvolutionGrads(NamedTuple):
    x: Array
    weight: Array
    bias: Array | None

    @property
    def residual(self) -> Array | None:
        """A fourth item in the calls that have a `residual`, and None in others."""
        return None


class ConvolutionGradsWithResidual(NamedTuple):
    x: Array
    weight: Array
    bias: Array | None
    residual: Array


class _Windows:
    """Where a kernel meets an image. A transposed convolution's output is the image."""

    def __init__(self, x: Array, weight: Array, options: _Options, output_padding: _PerAxis | None = None) -> None:
        sizes, self.kernel, self.groups = np.array(x.shape[2:]), weight.shape[2:], options.get("groups", 1)
        self.stride = stride = np.broadcast_to(options.get("stride", 1), sizes.shape)
        self.dilation = np.broadcast_to(options.get("dilation", 1), sizes.shape)
        span = self.dilation * (np.array(self.kernel) - 1) + 1

        padding = options.get("padding", 0)
        if padding == "same":
            image = sizes if output_padding is None else sizes * stride
            total = np.maximum((-(-image // stride) - 1) * stride + span - image, 0)
            before, after = total // 2, total - total // 2
        else:
            items = [0 if padding == "valid" else padding] * len(sizes) if isinstance(padding, str | int) else padding
            before, after = np.array([np.broadcast_to(item, 2) for item in items]).T

        if output_padding is None:
            self.image, self.positions = sizes, (sizes + before + after - span) // stride + 1
        else:
            full = (sizes - 1) * stride + span - before - after + output_padding
            self.image, self.positions = sizes * stride if padding == "same" else full, sizes
        self.padding = [(0, 0), (0, 0), *zip(before, after, strict=True)]

    def _taps(self) -> Iterator[tuple[Any, Any]]:
        """For each position of the kernel, its index in the weight, and that of all it meets in the padded image."""
        for tap in np.ndindex(*self.kernel):
            axes = zip(tap * self.dilation, self.positions, self.stride, strict=True)
            yield (..., *tap), (..., *(slice(first, first + (n - 1) * step + 1, step) for first, n, step in axes))

    def _data(self, array: Array) -> Array:
        """As (N, groups, channels of a group, positions)."""
        return array.reshape(len(array), self.groups, array.shape[1] // self.groups, self.positions.prod())

    def _matrices(self, tap: Array) -> Array:
        return tap.reshape(self.groups, len(tap) // self.groups, tap.shape[1])

    def gather(self, image: Array, weight: Array) -> Array:
        padded, result = np.pad(image, self.padding), np.zeros((len(image), len(weight), *self.positions))
        for tap, met in self._taps():
            result += (self._matrices(weight[tap]) @ self._data(padded[met])).reshape(result.shape)
        return result

    def scatter(self, features: Array, weight: Array) -> Array:
        """The transpose of `gather`."""
        padded = np.pad(np.zeros((len(features), weight.shape[1] * self.groups, *self.image)), self.padding)
        for tap, met in self._taps():
            padded[met] += (self._matrices(weight[tap]).swapaxes(1, 2) @ self._data(features)).reshape(
                padded[met].shape
            )
        inside = (slice(a, size - b) for size, (a, b) in zip(padded.shape, self.padding, strict=True))
        return padded[tuple(inside)]

    def correlate(self, image: Array, features: Array) -> Array:
        """The derivative of `sum(gather(image, weight) * features)` by the weight."""
        padded = np.pad(image, self.padding)
        result = np.zeros((features.shape[1], image.shape[1] // self.groups, *self.kernel))
        for tap, met in self._taps():
            products = self._data(features) @ self._data(padded[met]).swapaxes(2, 3)
            result[tap] = products.sum(0).reshape(result.shape[:2])
        return result


def _biased(y: Array, bias: ArrayLike | None, options: _Options) -> Array:
    y = y if (residual := options.get("residual")) is None else y + float64(residual)
    return y if bias is None else y + float64(bias).reshape(y.shape[1], *(1,) * (y.ndim - 2))


def _activated(z: Array, options: _Options) -> Array:
    return z if options.get("activation") is None else activation(z, options["activation"])


def _grads(dx: Array, dweight: Array, dz: Array, bias: ArrayLike | None, options: _Options) -> ConvolutionGrads:
    grads = ConvolutionGrads(dx, dweight, None if bias is None else np.asarray(dz.sum((0, *range(2, dz.ndim)))))
    return grads if options.get("residual") is None else cast(Any, ConvolutionGradsWithResidual(*grads, dz))


def convolution(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, **options: Unpack[_Options]) -> Array:
    """The output of `Convolution`, with its `stride`, `padding`, `dilation`, `groups`, `activation`, `residual`."""
    x, weight = float64(x), float64(weight)
    return _activated(_biased(_Windows(x, weight, options).gather(x, weight), bias, options), options)


def convolution_backward(
    dy: ArrayLike, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None, **options: Unpack[_Options]
) -> ConvolutionGrads:
    """The gradients of `convolution`."""
    dz, x, weight = float64(dy), float64(x), float64(weight)
    windows = _Windows(x, weight, options)
    if options.get("activation") is not None:
        dz = activation_backward(dz, _biased(windows.gather(x, weight), bias, options), options["activation"]).x
    return _grads(windows.scatter(dz, weight), windows.correlate(x, dz), dz, bias, options)


def convolution_transpose(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    output_padding: _PerAxis = 0,
    **options: Unpack[_Options],
) -> Array:
    """The output of `ConvolutionTranspose`."""
    x, weight = float64(x), float64(weight)
    return _activated(_biased(_Windows(x, weight, options, output_padding).scatter(x, weight), bias, options), options)


def convolution_transpose_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    output_padding: _PerAxis = 0,
    **options: Unpack[_Options],
) -> ConvolutionGrads:
    """The gradients of `convolution_transpose`."""
    dz, x, weight = float64(dy), float64(x), float64(weight)
    windows = _Windows(x, weight, options, output_padding)
    if options.get("activation") is not None:
        dz = activation_backward(dz, _biased(windows.scatter(x, weight), bias, options), options["activation"]).x
    return _grads(windows.gather(dz, weight), windows.correlate(dz, x), dz, bias, options)
