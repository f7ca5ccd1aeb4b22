"""The rules for convolution and resampling. A box of results reads only what its windows cover."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cudnn_py import reference
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.evaluation.operands import Array, Box, Operands, reframed, whole, widened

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
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    held = box if groups == 1 else widened(box, specs[key].shape, (0, 1) if key == "dw" else (1,))
    if key == "y":
        image = operands.read_padded("x", (box[0], range(x[1]), *windows.covered_by(box[2:])))
        values = reference.convolution(image, operands.read("w", (held[1], range(w[1]), *taps)), **options)
    elif key == "dx":
        met = windows.meeting(box[2:], y[2:])
        weights = operands.read("w", (range(w[0]), held[1], *taps) if groups == 1 else None)
        values = reference.convolution_transpose(operands.read("dy", (box[0], range(y[1]), *met)), weights, **options)
        held = (*held[:2], *windows.covered_by(met))
    else:
        channels, held = held[1] if groups == 1 else range(x[1]), (*held[:2], *taps)
        image = operands.read_padded("x", (range(x[0]), channels, *windows.covered_by(whole(y[2:]))))
        dy = operands.read("dy", (range(y[0]), held[0], *whole(y[2:])))
        values = reference.convolution_backward(dy, image, np.zeros([*map(len, held)]), **options).weight
    return reframed(values, held, box)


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
