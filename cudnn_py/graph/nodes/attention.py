"""Softmax and attention, as the patterns of nodes that cuDNN's attention engines match."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, overload

from cudnn_py import _checks
from cudnn_py.errors import BadParamError
from cudnn_py.graph.core import GraphTensor, named_errors
from cudnn_py.graph.nodes.matmul import MatmulNodes
from cudnn_py.graph.nodes.movement import MovementNodes
from cudnn_py.graph.nodes.pointwise import PointwiseNodes
from cudnn_py.graph.nodes.reduction import ReductionNodes

_Score = Callable[[GraphTensor], GraphTensor] | None
_Sink = GraphTensor | None
_Pair = tuple[GraphTensor, GraphTensor]


class AttentionNodes(MatmulNodes, MovementNodes, PointwiseNodes, ReductionNodes):
    @overload
    def softmax(
        self, x: GraphTensor, axis: int = -1, *, lse: Literal[False] = False, dtype: object = None, sink: _Sink = None
    ) -> GraphTensor: ...

    @overload
    def softmax(
        self, x: GraphTensor, axis: int = -1, *, lse: Literal[True], dtype: object = None, sink: _Sink = None
    ) -> _Pair: ...

    @named_errors
    def softmax(
        self, x: GraphTensor, axis: int = -1, *, lse: bool = False, dtype: object = None, sink: _Sink = None
    ) -> GraphTensor | _Pair:
        """Take the softmax along an axis. With `lse=True`, also return the logarithm of the sum of `exp(x)`.

        cuDNN runs it only between attention's two matmuls. So after a matmul, the result has the type of that one's
        left operand, as the next one needs it. `sink` is one more value for each row, which counts in the sum alone.
        """
        rank = len(self._own("x", x).shape)
        axes, lse = [_checks.integer("axis", axis, -rank, rank - 1)], _checks.flag("lse", lse)
        if dtype is None and (products := [node for node in self._nodes if node.kind == "matmul"]):
            dtype = self._tensors[products[-1].reads[0][1]].spec.dtype
        top = self.reduce("max", x, axes)
        if sink is not None:
            top = self.pointwise("max", top, self._own("sink", sink))
        powers = self.pointwise("exp", x - top)
        total = self.reduce("add", powers, axes)
        if sink is not None:
            total = total + self.pointwise("exp", sink - top)
        logarithm = top + self.pointwise("log", total)
        self._allow_unused(logarithm)
        weights = self.pointwise("div", powers, total, dtype=dtype)
        return (weights, logarithm) if lse else weights

    @overload
    def attention(
        self,
        q: GraphTensor,
        k: GraphTensor,
        v: GraphTensor,
        score: _Score = None,
        *,
        scale: float | None = None,
        lse: Literal[False] = False,
    ) -> GraphTensor: ...

    @overload
    def attention(
        self,
        q: GraphTensor,
        k: GraphTensor,
        v: GraphTensor,
        score: _Score = None,
        *,
        scale: float | None = None,
        lse: Literal[True],
    ) -> _Pair: ...

    @named_errors
    def attention(
        self,
        q: GraphTensor,
        k: GraphTensor,
        v: GraphTensor,
        score: _Score = None,
        *,
        scale: float | None = None,
        lse: bool = False,
    ) -> GraphTensor | _Pair:
        """Compute `softmax(score(scale * q @ k.mT)) @ v` on (batch, heads, tokens, size) inputs, in the type of q.

        `score` gets the (batch, heads, queries, keys) scores, and returns new ones that pointwise nodes made of them.
        `scale` defaults to 1 / sqrt(size). `k` and `v` may have fewer heads than `q`. `lse` is as in `softmax`.
        """
        shapes = [self._own(name, tensor).shape for name, tensor in (("q", q), ("k", k), ("v", v))]
        if {len(shape) for shape in shapes} != {4} or q.shape[3] != k.shape[3] or k.shape[2] != v.shape[2]:
            raise BadParamError(
                f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}, but must be (batch, heads, steps, size), "
                "where k has the size of q and the steps of v"
            )
        if score is not None and not callable(score):
            raise TypeError(f"score must be a function from the scores to new ones, not {type(score).__name__}")
        scale = q.shape[3] ** -0.5 if scale is None else _checks.real("scale", scale, -1e38, 1e38)
        lse = _checks.flag("lse", lse)

        scores = q @ k.mT * scale
        changed = scores if score is None else self._own("the result of score", score(scores))
        if changed.shape != scores.shape:
            raise BadParamError(f"the result of score has shape {changed.shape}, but the scores have {scores.shape}")
        weights, logarithm = self.softmax(changed, lse=True, dtype=q.dtype)
        y = self.matmul(weights, v, dtype=q.dtype)
        return (y, logarithm) if lse else y
