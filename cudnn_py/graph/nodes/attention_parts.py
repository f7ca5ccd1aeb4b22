"""The single nodes that cuDNN has for attention and for its steps, beside the patterns of `attention.py`."""

from __future__ import annotations

import math
from typing import NamedTuple

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT32
from cudnn_py.arrays.spec import TensorSpec, require_like
from cudnn_py.errors import BadParamError
from cudnn_py.graph.core import GraphCore, GraphTensor, named_errors, result_spec, settings
from cudnn_py.graph.structure import Setting


class SoftmaxResults(NamedTuple):
    y: GraphTensor
    lse: GraphTensor
    max: GraphTensor
    sum: GraphTensor


class AttentionPartNodes(GraphCore):
    @named_errors
    def sdpa(
        self, q: GraphTensor, k: GraphTensor, v: GraphTensor, *, scale: float | None = None, causal: bool = False
    ) -> tuple[GraphTensor, GraphTensor]:
        """Compute `attention` as one node, which `rope` can precede. It needs cuDNN 9.13, and `causal` 9.21.

        Returns the result, in the type and layout of q, and the scores' `lse`, which may stay unused. With `causal`,
        query i sees the keys up to i.
        """
        batch, heads, queries, size = self._four_axes("q", q)
        shapes = [self._four_axes(name, tensor) for name, tensor in (("k", k), ("v", v))]
        if k.shape[3] != size or k.shape[2] != v.shape[2] or any(own[0] != batch or heads % own[1] for own in shapes):
            raise BadParamError(
                f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}, but need one batch, heads that divide "
                "those of q, and a k with the size of q and the steps of v"
            )
        scale = size**-0.5 if scale is None else _checks.real("scale", scale, -1e38, 1e38)
        reads = {"qdesc": q, "kdesc": k, "vdesc": v, "scaledesc": self.scalar(scale, FLOAT32, 4)}
        if _checks.flag("causal", causal):  # lowering makes a graph that masks the scores with this value
            reads["subgraph"] = self.scalar(-math.inf, FLOAT32, 4)
        writes = {
            "odesc": result_spec((batch, heads, queries, v.shape[3]), q.dtype, None, q),
            "statsdesc": result_spec((batch, heads, queries, 1), FLOAT32, None),
        }
        y, lse = self._add("sdpa_fwd", "sdpa_fwd", reads, writes)
        return y, lse

    @named_errors
    def rope(self, x: GraphTensor, angles: GraphTensor, *, size: int | None = None, scale: float = 1.0) -> GraphTensor:
        """Apply rotary position embeddings to x (batch, heads, tokens, D), and then `scale`. It needs cuDNN 9.24.

        Of each head's last `size` values, by default all, value i and value `i + size / 2` turn together by
        `angles[token, 0, 0, i]`. `angles` is float32, of (tokens or more, 1, 1, size); its second half is not read.
        """
        *_, steps, whole = self._four_axes("x", x)
        size = whole if size is None else _checks.integer("size", size, 2, whole)
        if whole % 2 or size % 2:
            raise BadParamError(f"x has heads of size {whole}, of which {size} values turn, but both must be even")
        wanted = TensorSpec((max(steps, self._four_axes("angles", angles)[0]), 1, 1, size), FLOAT32)
        require_like("angles", angles.spec, wanted)
        own = (
            Setting("operation_rope_fwd_rope_dim", size),
            Setting("operation_rope_fwd_output_scale", _checks.real("scale", scale, -1e38, 1e38), "float"),
        )
        writes = {"ydesc": result_spec(x.shape, x.dtype, None, x)}
        return self._add("rope_fwd", "rope_fwd", {"xdesc": x, "freqsdesc": angles}, writes, own=own)[0]

    @named_errors
    def fused_softmax(self, x: GraphTensor, dtype: object, *, sink: GraphTensor | None = None) -> SoftmaxResults:
        """Take the `softmax` of scores (batch, heads, queries, keys) as one node. It needs cuDNN 9.21.

        Returns `y`, of type `dtype`, and for each row `lse`, the largest score `max`, and the `sum` of `exp(x - max)`.
        Those three may stay unused. `sink` is one more score for each head: float32, of (1, heads, 1, 1).
        """
        batch, heads, queries, _ = self._four_axes("x", x)
        if sink is not None:
            require_like("sink", self._own("sink", sink).spec, TensorSpec((1, heads, 1, 1), FLOAT32))
        row = result_spec((batch, heads, queries, 1), FLOAT32, None)
        writes = {"ydesc": result_spec(x.shape, dtype, None), "stats_desc": row, "max_desc": row, "sum_exp_desc": row}
        return SoftmaxResults._make(self._add("softmax", "softmax", {"xdesc": x, "sink_desc": sink}, writes))

    @named_errors
    def band_mask(self, x: GraphTensor, before: int | None = None, after: int | None = 0) -> GraphTensor:
        """Keep the scores of query i for the keys from `i - before` to `i + after`, and make the others -inf.

        x is (batch, heads, queries, keys). None sets no bound, so the defaults give a causal mask. It needs cuDNN 9.21.
        """
        self._four_axes("x", x)
        if before is None and after is None:
            raise BadParamError("before and after are both None, so nothing would be masked")
        sides = []
        if after is not None:
            sides.append(
                ("shift_right_bound_desc", _checks.integer("after", after, 0, 2**30), c.CUDNN_POINTWISE_CMP_GE)
            )
        if before is not None:
            sides.append(("left_bound_desc", _checks.integer("before", before, 0, 2**30) + 1, c.CUDNN_POINTWISE_CMP_GT))
        for port, bound, comparison in sides:  # a node takes only one
            reads = {"xdesc": x, "bdesc": self.scalar(-math.inf, FLOAT32, 4)}
            if bound:
                reads[port] = self.scalar(bound, "int32", 4)
            kind, writes = "diagonal_band_mask", {"ydesc": result_spec(x.shape, FLOAT32, None)}
            (x,) = self._add(kind, kind, reads, writes, own=settings(f"operation_{kind}", comparison_mode=comparison))
        return x

    @named_errors
    def expand_band(self, x: GraphTensor, keys: int) -> GraphTensor:
        """Spread a band (batch, heads, queries, width) over that many keys, with zeros around it. It needs cuDNN 9.10.

        Row i of x goes to the keys that end at i. Added to the scores, it is a bias for recent keys.
        """
        return self._band("expand", x, self._four_axes("x", x)[3], _checks.integer("keys", keys, 1))

    @named_errors
    def contract_band(self, x: GraphTensor, width: int) -> GraphTensor:
        """Take from row i of x (batch, heads, queries, keys) the `width` keys that end at i. It needs cuDNN 9.10.

        Keys that do not exist give zeros. This is the gradient of `expand_band`.
        """
        self._four_axes("x", x)
        return self._band("contract", x, width := _checks.integer("width", width, 1), width)

    def _band(self, direction: str, x: GraphTensor, width: int, columns: int) -> GraphTensor:
        kind = f"{direction}_band_matrix"
        own = settings(f"operation_{kind}", lower_bandwidth=width - 1, upper_bandwidth=0, axis=3)
        writes = {"ydesc": result_spec((*x.shape[:3], columns), x.dtype, None)}
        return self._add(kind, kind, {"xdesc": x}, writes, own=own)[0]

    def _four_axes(self, name: str, tensor: GraphTensor) -> tuple[int, ...]:
        if len(self._own(name, tensor).shape) != 4:
            raise BadParamError(f"{name} has shape {tensor.shape}, but needs 4 axes")
        return tensor.shape
