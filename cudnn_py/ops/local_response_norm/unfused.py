"""The formula step by step in float64, for that type and for the options that the graphs do not take.

The arrays are matrices with a row for each channel, so a window's sum is a sum of shifted copies. It works with
`base = 1 + alpha / k * mean(x ** 2)`, which leaves `k ** -beta` as a factor of the result.
"""

from __future__ import annotations

import cudnn_ctypes as c
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT64
from cudnn_py.arrays.spec import packed
from cudnn_py.descriptors.lrn import LRNDescriptor
from cudnn_py.descriptors.tensor import TensorDescriptor
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.common.pointwise import apply, combine
from cudnn_py.ops.local_response_norm.route import BLOCK, BlockRoute

_ROW = 256


class Unfused(BlockRoute):
    name = "unfused"
    is_last_resort = is_slow = True

    def _factors(self) -> tuple[float, float]:
        """`alpha / (k * size)` and `k ** -beta`."""
        if not self._has_k_within(100):
            raise NotSupportedError(
                f"k is {self.k:g} and beta {self.beta:g}, but both k and k ** beta must be from 1e-100 to 1e100; "
                "in place of 0, use a k that is negligible beside your data, such as 1e-30"
            )
        return self.alpha / (self.k * self.size), self.k**-self.beta

    def _forward(self, recorder: Recorder, x: Region, y: Region) -> None:
        values = _load(recorder, x)
        result = _power(recorder, self._excess(recorder, values), self.beta)
        combine(recorder, "mul", result, values, result)
        copying.copy(recorder, self._scaled(recorder, result), y)

    def _backward(self, recorder: Recorder, x: Region, dy: Region, dx: Region) -> None:
        values, gradient = _load(recorder, x), _load(recorder, dy)
        excess = self._excess(recorder, values)
        direct, terms = _power(recorder, excess, self.beta), _power(recorder, excess, 1)
        combine(recorder, "mul", direct, gradient, direct)
        for other in (values, direct):
            combine(recorder, "mul", terms, other, terms)
        sums = _window_sums(recorder, terms, *self._reach[::-1])
        combine(recorder, "mul", sums, values, sums)
        copying.copy(recorder, sums, direct, scale=-2 * self.beta * self._factors()[0], add=True)
        copying.copy(recorder, self._scaled(recorder, direct), dx)

    def _excess(self, recorder: Recorder, values: Region) -> Region:
        """`base - 1`."""
        squares = recorder.scratch(values.spec)
        combine(recorder, "mul", values, values, squares)
        sums = _window_sums(recorder, squares, *self._reach)
        copying.copy(recorder, sums, squares, scale=self._factors()[0])
        return squares

    def _scaled(self, recorder: Recorder, result: Region) -> Region:
        """Before any conversion to a narrower type, whose range the result may have only now."""
        if (factor := self._factors()[1]) != 1:
            combine(recorder, "mul", result, factor, result)
        return result


def _load(recorder: Recorder, region: Region) -> Region:
    return staging.readable(recorder, region, packed(region.shape, FLOAT64))


def _window_sums(recorder: Recorder, x: Region, before: int, after: int) -> Region:
    """For each row, the sum from `before` rows earlier to `after` rows later. Nothing is ever subtracted."""
    rows = x.shape[0]
    before, after = min(before, rows - 1), min(after, rows - 1)
    size, sums = before + 1 + after, staging.filled(recorder, x.spec, 0)
    with recorder.scope():
        spec = packed((rows + size - 1, *x.shape[1:]), x.dtype)
        runs, spare = staging.filled(recorder, spec, 0), recorder.scratch(spec)
        copying.copy(recorder, x, runs.narrow(0, before, rows))
        # Each row of `runs` is the sum of `length` rows. The window is one such run for each bit of its size.
        for length in (2**bit for bit in range(size.bit_length())):
            if size & length:
                copying.copy(recorder, runs.narrow(0, size % length, rows), sums, add=True)
            if 2 * length <= size:
                count = spec.shape[0] - 2 * length + 1
                copying.copy(recorder, runs.narrow(0, 0, count), spare.narrow(0, 0, count))
                copying.copy(recorder, runs.narrow(0, length, count), spare.narrow(0, 0, count), add=True)
                runs, spare = spare, runs
    return sums


def _power(recorder: Recorder, excess: Region, exponent: float) -> Region:
    """`(1 + excess) ** -exponent`.

    cuDNN's only power in float64 is that of normalization itself. On the two channels 1 and `sqrt(2 * excess)`, with
    k and alpha / size both 1/2, the first channel of its result is the one wanted. Its running sum has
    subtracted nothing by then.
    """
    if exponent < c.CUDNN_LRN_MIN_BETA:
        result = _power(recorder, excess, exponent + 1)
        with recorder.scope():
            base = staging.filled(recorder, excess.spec, 1)
            copying.copy(recorder, excess, base, add=True)
            combine(recorder, "mul", result, base, result)
        return result
    result, descriptor = recorder.scratch(excess.spec), LRNDescriptor(3, alpha=1.5, beta=exponent, k=0.5)
    for ((start, length),) in copying.tiles(recorder, (excess.size, BLOCK)):
        with recorder.scope():
            spec = packed((1, 2, round_up(length, _ROW) // _ROW, _ROW), FLOAT64)
            pairs, normalized = staging.filled(recorder, spec, 1), recorder.scratch(spec)
            second = pairs.view((length,), skip=spec.strides[1])
            copying.copy(recorder, excess.flat().narrow(0, start, length), second, scale=2)
            apply(recorder, "sqrt", second, second)
            image = TensorDescriptor(spec.shape, FLOAT64)
            descriptor.forward(recorder, (image, pairs), (image, normalized))
            copying.copy(recorder, normalized.view((length,)), result.flat().narrow(0, start, length))
    return result
