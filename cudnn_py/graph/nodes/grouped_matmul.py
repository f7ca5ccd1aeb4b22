"""The nodes for the products of a mixture of experts, and for weights that have a scale for each block."""

from __future__ import annotations

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.errors import BadParamError
from cudnn_py.graph.core import GraphCore, GraphTensor, Strides, named_errors, result_spec, settings
from cudnn_py.graph.structure import Setting


class GroupedMatmulNodes(GraphCore):
    @named_errors
    def grouped_matmul(
        self,
        x: GraphTensor,
        w: GraphTensor,
        starts: GraphTensor,
        *,
        tokens: GraphTensor | None = None,
        slots: GraphTensor | None = None,
        top_k: int = 1,
        dtype: object = None,
        strides: Strides = None,
        compute_dtype: object = None,
    ) -> GraphTensor:
        """Multiply each group of consecutive rows of x (1, T, K) by its own matrix of w (E, K, N).

        `starts` (E, 1, 1) holds each group's first row, rising from 0. With `tokens` (1, R, 1), row r of the product is
        made from row `tokens[r]` of x. With `slots` too, it is made from row r, and is written to row
        `tokens[r] * top_k + slots[r]`; those must all differ. The three are int32, and the last two may be int64.
        """
        both = f"x has shape {self._own('x', x).shape} and w has {self._own('w', w).shape}"
        if len(x.shape) != 3 or len(w.shape) != 3 or (x.shape[0], x.shape[2]) != (1, w.shape[1]):
            raise BadParamError(f"{both}, but they must be (1, T, K) and (E, K, N)")
        if slots is not None and tokens is None:
            raise BadParamError("slots is given, but it needs tokens too")
        mode = "scatter" if slots is not None else "" if tokens is None else "gather"
        rows = x.shape[1] if tokens is None or slots is not None else self._own("tokens", tokens).spec.size
        for name, given in ("starts", self._own("starts", starts)), ("tokens", tokens), ("slots", slots):
            shape, types = ((w.shape[0], 1, 1), ["int32"]) if name == "starts" else ((1, rows, 1), ["int32", "int64"])
            if given is not None and self._indices(name, given, types).shape != shape:
                raise BadParamError(f"{name} has shape {given.shape}, but must be {shape}, since {both}")
        if rows % _checks.integer("top_k", top_k, 1, w.shape[0]):
            raise BadParamError(f"top_k is {top_k}, but must divide the {rows} rows")
        if top_k > 1 and slots is None:
            raise BadParamError(f"top_k is {top_k}, but it only counts with slots")

        kind, compute = "moe_grouped_matmul", self._compute(compute_dtype, x, w)
        member = c.cudnnMoeGroupedMatmulMode_t[f"CUDNN_MOE_GROUPED_MATMUL_MODE_{mode.upper() or 'NONE'}"]
        own = settings(f"operation_{kind}", mode=member, math_prec=compute)
        if mode:
            own += (Setting(f"operation_{kind}_top_k", top_k, "int32"),)
        indices = {"first_token_offset_desc": starts, "token_index_desc": tokens, "token_ks_desc": slots}
        writes = {"output_desc": result_spec((1, rows, w.shape[2]), compute if dtype is None else dtype, strides)}
        return self._add(kind, kind, {"token_desc": x, "weight_desc": w, **indices}, writes, mode=mode, own=own)[0]

    @named_errors
    def dequantize(self, x: GraphTensor, scale: GraphTensor) -> GraphTensor:
        """Multiply each block of the matrices x (B, M, N) by its own number, in the type of `scale`.

        `scale` is (B, M / rows, N / columns), for blocks of that many rows and columns.
        """
        shape, blocks = self._own("x", x).shape, self._own("scale", scale).shape
        if len(shape) != 3 or len(blocks) != 3 or shape[0] != blocks[0] or shape[1] % blocks[1] or shape[2] % blocks[2]:
            raise BadParamError(
                f"x has shape {shape} and scale has {blocks}, but they must be (B, M, N) and (B, m, n), "
                "where m divides M and n divides N"
            )
        kind, block = "block_scale_dequantize", (shape[1] // blocks[1], shape[2] // blocks[2])
        own = (
            *settings(f"operation_{kind}", math_prec=scale.dtype),
            Setting(f"operation_{kind}_block_size", block, "int32"),
        )
        writes = {"ydesc": result_spec(shape, scale.dtype, None, x)}
        return self._add(kind, kind, {"xdesc": x, "scale_desc": scale}, writes, own=own)[0]
