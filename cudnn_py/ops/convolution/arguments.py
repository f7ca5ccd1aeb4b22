"""What a convolution takes and gives."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

from cudnn_py.ops.base.aliases import A
from cudnn_py.ops.base.contract import with_further_item


class ConvolutionInputs(NamedTuple):
    x: Any
    weight: Any
    bias: Any = None
    residual: Any = None


class ConvolutionSaved(NamedTuple, Generic[A]):
    """The convolution plus the bias and the residual. It is None without an activation, and for a ReLU."""

    pre_activation: A | Any


class ConvolutionGrads(NamedTuple, Generic[A]):
    """The gradients of `Convolution` and `ConvolutionTranspose`."""

    x: A | Any
    weight: A | Any
    bias: A | Any

    @property
    def residual(self) -> A | Any:
        """A fourth item in the calls that have a `residual`, and None in others."""
        return None


ConvolutionGradsWithResidual = with_further_item(ConvolutionGrads, "residual")
