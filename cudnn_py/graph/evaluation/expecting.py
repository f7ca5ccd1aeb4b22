"""What a right kernel may give: the evaluator's values, and how far rounding can move them.

The graph is evaluated again with each inexact result off by a little more than a kernel's rounding. So an element
that cancels, or that lies beside a jump, gets a wide allowance. One at NaN, a pole or an overflow is not compared.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from cudnn_py.arrays.dtypes import DType, as_dtype
from cudnn_py.graph.evaluation.evaluator import Evaluator, converted
from cudnn_py.graph.evaluation.operands import Array, Box, Operands
from cudnn_py.graph.evaluation.pointwise import kinks
from cudnn_py.graph.structure import PRODUCTS, Node, Structure

_SIGNS = (0, 1, -1, None, None)  # of the errors in each evaluation. None draws them
_SPREADS, _TYPICAL = 4, 95  # the second is a percentile of the magnitudes
_OF_TYPICAL, _OF_TYPICAL_IF_ROUGH = 2**-7, 2**-5
_BESIDE_POLE = 64  # a value that any rounding shrinks by this factor is that near a pole
_MASKED = 2**-20  # attention's engines skip what a mask hides, even if its scores are only low
_HALF_TYPES = ("CUDNN_DATA_HALF", "CUDNN_DATA_BFLOAT16")
_STRAYS, _STRAYS_BESIDE_JUMPS = 0.005, 0.02

# fmt: off
_EXACT_MODES = frozenset((
    "abs", "add", "add_square", "amax", "binary_select", "ceil", "floor", "gen_index", "identity", "max", "min", "mul",
    "neg", "relu_bwd", "relu_fwd", "sub", "",
))
_JUMPS = ("atan2", "ceil", "cmp_", "div", "elu_bwd", "floor", "mod", "pow", "reciprocal", "relu_bwd", "tan")
# fmt: on


class Expected(NamedTuple):
    values: Array
    allowance: Array
    """For each element's error. It is NaN where any value would do."""
    strays: float
    """The share of the elements that may exceed it."""

    def share_telling(self) -> float:
        """Measure the share of the elements in which an unrelated value would mostly be noticed."""
        return float(np.mean(self.allowance <= np.maximum(abs(self.values), _typical(self.values)) / 2))

    def why_wrong(self, found: Array) -> str | None:
        """Describe the difference, or return None if `found` may be right."""
        is_compared = ~np.isnan(self.allowance)
        with np.errstate(invalid="ignore"):
            found = found.astype(np.float64)
            is_wrong = is_compared & ~(abs(found - self.values) <= self.allowance)
        if is_wrong.sum() <= self.strays * is_compared.sum():
            return None
        example = f"{found[is_wrong][0]:.4g} in place of {self.values[is_wrong][0]:.4g}"
        return f"{is_wrong.sum():,} of {is_compared.sum():,} values were wrong, such as {example}"


class Expectations:
    """Tells what to expect of boxes of a graph's outputs, on one set of inputs."""

    def __init__(self, graph: Structure, scalars: Mapping[int, bytes], inputs: Mapping[int, Any]) -> None:
        generator = np.random.default_rng(0)
        self._evaluators = [_Inexact(graph, scalars, inputs, sign, generator) for sign in _SIGNS]
        has_jumps = any(node.mode.startswith(_JUMPS) for node in graph.nodes)
        self._strays = _STRAYS_BESIDE_JUMPS if has_jumps else _STRAYS
        self._of_typical = _OF_TYPICAL_IF_ROUGH if _has_rough_sums(graph) else _OF_TYPICAL
        self._least = _MASKED * graph.is_attention

    def of(self, index: int, box: Box, budget: float = np.inf) -> Expected:
        """Raises `TooMuchWorkError` if the box needs over `budget` elements that earlier boxes did not."""
        for evaluator in self._evaluators:
            evaluator.budget = budget
        values, *others = (evaluator.values(index, box) for evaluator in self._evaluators)
        with np.errstate(invalid="ignore"):
            allowance = _SPREADS * abs(np.array(others) - values).max(0)
        is_at_pole = abs(values) > _BESIDE_POLE * abs(np.array(others)).max(0)  # rounding may land on the pole itself
        allowance += self._of_typical * _typical(values[~is_at_pole]) + self._least
        return Expected(values, np.where(np.isfinite(allowance) & ~is_at_pole, allowance, np.nan), self._strays)


def _has_rough_sums(graph: Structure) -> bool:
    """Whether an engine may round the terms of a sum to a half type, or transform them as Winograd's method does."""
    types = {node.option("comp_type") for node in graph.nodes}
    return graph.is_attention or graph.kind.startswith("convolution") or not types.isdisjoint(_HALF_TYPES)


def _typical(values: Array) -> float:
    finite = abs(values[np.isfinite(values)])
    return float(np.percentile(finite, _TYPICAL)) if finite.size else 0.0


class _Inexact(Evaluator):
    """Adds errors with this sign to the results, and gives NaN wherever kernels may differ from each other."""

    def __init__(
        self,
        graph: Structure,
        scalars: Mapping[int, bytes],
        inputs: Mapping[int, Any],
        sign: int | None,
        generator: np.random.Generator,
    ) -> None:
        super().__init__(graph, scalars, inputs)
        self._sign, self._generator = sign, generator
        # Engines may keep a virtual float32 tensor in a half type, and round a product's operand to the other's type.
        names = {tensor.spec.dtype.name for tensor in graph.tensors}
        self._half = as_dtype("bfloat16" if "bfloat16" in names else "float16")
        self._types: dict[int, DType] = {}
        for node in graph.of_kind(*PRODUCTS):
            coarsest = min((tensor.spec.dtype for tensor in graph.operands(node)[:2]), key=lambda own: own.itemsize)
            self._types |= {index: coarsest for _, index in node.reads[:2] if coarsest.itemsize <= 2}

    def _stored(self, operands: Operands, index: int, values: Array) -> Array:
        node, declared = operands.node, self.graph.tensors[index].spec.dtype
        is_open = np.isnan(values) | _is_left_open(node, operands.seen, values)
        for dtype in {declared, self._types.get(index, declared)}:
            if dtype.kind in "iu":
                is_open |= (values < np.iinfo(dtype).min) | (values > np.iinfo(dtype).max)
                if self._sign != 0:  # a kernel may round either way
                    values = np.where(self._signs(values) < 0, np.floor(values), np.ceil(values))
            elif dtype.kind != "b":
                is_open |= np.isfinite(values) & (abs(values) > float(ml_dtypes.finfo(dtype).max))
        if self._sign != 0 and declared.kind not in "biu" and not node.mode.startswith(("cmp_", "logical_", "gen_")):
            rounded = self._types.get(index, declared)
            values = self._moved(node, values, rounded if rounded.itemsize == 1 and rounded.kind not in "iu" else None)
        return np.where(is_open, np.nan, converted(values, declared))

    def _moved(self, node: Node, values: Array, fp8: DType | None) -> Array:
        dtype = self._half if fp8 is None else fp8
        info, is_exact = ml_dtypes.finfo(dtype), node.mode in _EXACT_MODES
        errors = float(info.eps) * abs(values) + float(info.smallest_subnormal)
        if is_exact:
            errors = np.where(values.astype(dtype).astype(np.float64) == values, 0, errors)
        elif node.mode not in ("exp", "div"):  # fast instructions have an absolute error too
            errors += 2**-13
        return values + self._signs(values) * np.where(np.isfinite(errors), errors, 0)  # type: ignore[no-any-return]

    def _signs(self, values: Array) -> Any:
        return self._sign or self._generator.integers(0, 2, values.shape) * 2 - 1


def _is_left_open(node: Node, operands: list[Array], values: Array) -> Any:
    """Find the results of a pointwise node that come from NaN, a pole, an overflow or a kink."""
    if node.kind != "pointwise" or not operands:
        return False
    has_nan, is_finite = np.zeros(values.shape, bool), np.ones(values.shape, bool)
    for operand in operands:
        has_nan, is_finite = has_nan | np.isnan(operand), is_finite & np.isfinite(operand)
    is_open = has_nan | (is_finite & np.isinf(values))
    if node.mode in ("relu_bwd", "elu_bwd"):
        is_open |= np.isin(operands[1], kinks(node))
    if node.mode == "pow":  # the fault "pointwise-fast-math"
        is_open |= operands[0] <= 0
    return is_open | (operands[0] == 0) if node.mode == "atan2" else is_open  # where the sign of 0 would count
