"""The rules for convolution and resampling. A box of results reads only what its windows cover."""

# mypy: warn-return-any=False

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cudnn_py import reference
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.evaluation.operands import Array, Box, Operands, reframed, whole

_COST_OF_A_TAP = 4096  # in elements
_DOUBLING = ((2, 1), (1, 2), (1, 2), (1, 1))  # the window, the stride and the padding, as fractions


class _Windows(NamedTuple):
    """One item for each spatial axis."""

    span: Sequence[int]
    stride: Sequence[int]
    before: Sequence[int]

    def covered_by(self, results: Box) -> Box:
        """Find the positions of the padded image that these windows cover."""
        axes = zip(results, *self, strict=True)
        return tuple(range(own.start * step - pad, own[-1] * step - pad + span) for own, span, step, pad in axes)

    def meeting(self, image: Box, counts: Sequence[int]) -> Box:
        """Find the windows that cover some of the image, or else a near one."""
        found = []
        for own, count, span, step, pad in zip(image, counts, *self, strict=True):
            last = min((own[-1] + pad) // step, count - 1)
            found.append(range(min(max((own.start + pad - span) // step + 1, 0), last), last + 1))
        return tuple(found)


def convolution(operands: Operands, key: str, box: Box) -> Array:
    node, specs = operands.node, operands.specs
    x, w, y = (specs.get(name, specs.get(f"d{name}")).shape for name in "xwy")  # type: ignore[union-attr]
    dilation, stride, groups = node.option("dilations"), node.option("filter_strides"), x[1] // w[1]
    span = [gap * (size - 1) + 1 for gap, size in zip(dilation, w[2:], strict=True)]
    windows, taps = _Windows(span, stride, node.option("pre_paddings")), whole(w[2:])
    inputs, outputs = _channels(key, box, groups, w)
    own = inputs if groups == 1 else range(w[1])  # the filters' channels
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": len(inputs) // len(own)}
    batch = range(x[0]) if key == "dw" else box[0]
    results = box[2:] if key == "y" else windows.meeting(box[2:], y[2:]) if key == "dx" else whole(y[2:])
    covered, count = windows.covered_by(results), math.prod(map(len, (batch, *results)))
    operands.spend(math.prod(w[2:]) * (_COST_OF_A_TAP + count * (len(inputs) + len(outputs)) // 8))
    if key == "y":
        image, weights = operands.read_padded("x", (batch, inputs, *covered)), operands.read("w", (outputs, own, *taps))
        return reframed(reference.convolution(image, weights, **options), (batch, outputs, *results), box)
    dy = operands.read("dy", (batch, outputs, *results))
    if key == "dx":
        values = reference.convolution_transpose(dy, operands.read("w", (outputs, own, *taps)), **options)
        return reframed(values, (batch, inputs, *covered), box)
    image, held = operands.read_padded("x", (batch, inputs, *covered)), (outputs, own, *taps)
    return reframed(reference.convolution_backward(dy, image, np.zeros([*map(len, held)]), **options).weight, held, box)


def _channels(key: str, box: Box, groups: int, w: Sequence[int]) -> tuple[range, range]:
    """Find the channels of x and of y that the box needs. With groups, those of each group that it meets."""
    if groups == 1:
        return {"y": (range(w[1]), box[1]), "dx": (box[1], range(w[0])), "dw": (box[1], box[0])}[key]
    sizes = w[1], w[0] // groups
    part, size = box[0 if key == "dw" else 1], sizes[0 if key == "dx" else 1]
    first, stop = part.start // size, part[-1] // size + 1
    return range(first * sizes[0], stop * sizes[0]), range(first * sizes[1], stop * sizes[1])


def resample(operands: Operands, key: str, box: Box) -> Array:
    node = operands.node
    ratios = [node.option(name) for name in ("window_dims", "strides", "pre_paddings", "post_paddings")]
    if node.mode == "bilinear" and set(zip(*ratios, strict=True)) == {_DOUBLING}:
        return _doubling(operands, key, box)
    if node.mode in ("bilinear", "nearest") or any(below != 1 for own in ratios for _, below in own):
        raise NotSupportedError("cuDNN defines and runs no upsampling but 'bilinear' by a factor of 2")
    windows = _Windows(*([above for above, _ in own] for own in ratios[:3]))
    results = windows.meeting(box[2:], operands.specs["dy"].shape[2:]) if key == "dx" else box[2:]
    covered = (*box[:2], *windows.covered_by(results))
    options: dict[str, Any] = {"kernel_size": windows.span, "stride": windows.stride}
    options["mode"] = "max" if node.mode == "max" else "avg"
    operands.spend(math.prod(map(len, (*box[:2], *results))) * math.prod(windows.span))
    shares: Any = 1  # of each window, that count
    if node.mode == "avg_exclude_padding":
        sizes = operands.specs["dx" if key == "dx" else "x"].shape[2:]
        inside = reframed(np.broadcast_to(1, sizes), whole(sizes), covered[2:])
        shares = reference.pooling(inside[None, None], **options)
    fill = -np.inf if node.mode == "max" else 0
    if key == "y":
        return reference.pooling(operands.read_padded("x", covered, fill), **options) / shares
    if key == "idx":
        return np.argmax(_taps(operands.read_padded("x", covered, fill), windows), 0)

    dy, dx = operands.read("dy", (*box[:2], *results)), np.zeros([*map(len, covered)])
    if "idx" in operands.reads:
        chosen = operands.read("idx", (*box[:2], *results))
        for number, tap in enumerate(_taps(dx, windows)):
            tap += np.where(chosen == number, dy, 0)
    elif node.mode != "max":
        dx = reference.pooling_backward(dy / shares, dx, **options).x
    elif "x" in operands.reads:
        dx = reference.pooling_backward(dy, operands.read_padded("x", covered, fill), **options).x
    else:
        raise NotSupportedError("max pooling's gradient needs forward's index, or its x and y")
    return reframed(dx, covered, box)


def _taps(image: Array, windows: _Windows) -> list[Array]:
    """For each position in a window, in row-major order, view the elements that it meets."""
    axes, taps = [*zip(image.shape[2:], windows.span, windows.stride, strict=True)], []
    for tap in np.ndindex(*windows.span):
        parts = [slice(at, size - span + at + 1, step) for at, (size, span, step) in zip(tap, axes, strict=True)]
        taps.append(image[:, :, *parts])
    return taps


def _doubling(operands: Operands, key: str, box: Box) -> Array:
    """Result `i` is the value at `i / 2`, and the last one repeats the edge."""
    source = "x" if key == "y" else "dy"
    image = operands.specs["x" if key == "y" else "dx"].shape[2:]
    small = [range(own.start // 2, own.stop // 2 + 1) if key == "y" else own for own in box[2:]]
    small = [range(own.start, min(own.stop, size)) for own, size in zip(small, image, strict=True)]
    large = box[2:] if key == "y" else [range(max(2 * own.start - 1, 0), 2 * own.stop) for own in small]
    values = operands.read(source, (*box[:2], *(small if key == "y" else large)))
    for axis, (few, many, size) in enumerate(zip(small, large, image, strict=True), 2):
        weights = np.maximum(1 - abs(np.subtract.outer(np.minimum(np.asarray(many) / 2, size - 1), few)), 0)
        values = np.moveaxis(np.tensordot(weights if key == "y" else weights.T, values, (1, axis)), 0, axis)
    return values
