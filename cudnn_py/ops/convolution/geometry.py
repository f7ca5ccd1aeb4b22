"""The options that place a kernel on an image, and the sizes that follow from them.

A convolution turns an *image* (N, C, ...) into *features* (N, K, ...). A transposed one goes the other way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from cudnn_py import _checks

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[int | tuple[int, int]] | Literal["same", "valid"]


def check_padding(padding: object) -> object:
    if isinstance(padding, str):
        return _checks.choice("padding", padding, ("same", "valid"))
    return _checks.per_axis("padding", padding, lambda name, item: _checks.sides(name, item, _checks.integer))


def spread(name: str, value: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """An option's value for each spatial axis of an x of that shape."""
    hint = "; unequal sides are written ((before, after),)" if name == "padding" and len(shape) == 3 else ""
    return _checks.spread(name, value, len(shape) - 2, shape, hint)


class Axis(NamedTuple):
    """How the kernel slides along one spatial axis. The defaults are for an axis of size 1."""

    taps: Any = 1
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] | None = (0, 0)
    """None stands for "same", whose amounts depend on the size."""

    @property
    def span(self) -> Any:
        return self.dilation * (self.taps - 1) + 1

    def features(self, image: Any) -> Any:
        if self.padding is None:
            return (image + self.stride - 1) // self.stride
        return (image + sum(self.padding) - self.span) // self.stride + 1

    def image(self, features: Any) -> Any:
        if self.padding is None:
            return features * self.stride
        return (features - 1) * self.stride + self.span - sum(self.padding)

    def overhang(self, image: int, features: int) -> tuple[int, int]:
        """How far the first and the last window reach past the image. The last may stop short of its end."""
        total = (features - 1) * self.stride + self.span - image
        before = max(total, 0) // 2 if self.padding is None else self.padding[0]
        return before, total - before


def axes_of(
    x: Sequence[Any], weight: Sequence[Any], stride: PerAxis, padding: Padding, dilation: PerAxis
) -> list[Axis]:
    """The arguments are the two shapes, and the options in their checked form."""
    amounts = {"same": None, "valid": 0}[padding] if isinstance(padding, str) else padding
    sides = [(item, item) if isinstance(item, int) else item for item in spread("padding", amounts, x)]
    return list(map(Axis, weight[2:], spread("stride", stride, x), spread("dilation", dilation, x), sides))
