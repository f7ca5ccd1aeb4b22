"""The nodes for the products of a mixture of experts, and for weights that have a scale for each block."""

from __future__ import annotations

import cudnn_ctypes as c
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
        dtype: object = None,
        strides: Strides = None,
        compute_dtype: object = None,
    ) -> GraphTensor:
        """Multiply each group of consecutive rows of x (1, T, K) by its own matrix of w (E, K, N).

        `starts` (E, 1, 1) is int32, and holds each group's first row, rising from 0. With `tokens` (1, R, 1), of int64
        or int32, the groups are made of those rows of x, in that order. It needs cuDNN 9.15.
        """
        both = f"x has shape {self._own('x', x).shape} and w has {self._own('w', w).shape}"
        if len(x.shape) != 3 or len(w.shape) != 3 or (x.shape[0], x.shape[2]) != (1, w.shape[1]):
            raise BadParamError(f"{both}, but they must be (1, T, K) and (E, K, N)")
        if self._indices("starts", starts).shape != (w.shape[0], 1, 1):
            raise BadParamError(f"starts has shape {starts.shape}, but must be {(w.shape[0], 1, 1)}, since {both}")
        kind, compute = "moe_grouped_matmul", self._compute(compute_dtype, x, w)
        rows, mode, member = x.shape[1], "", c.CUDNN_MOE_GROUPED_MATMUL_MODE_NONE
        if tokens is not None:
            rows = self._indices("tokens", tokens, ("int64", "int32")).spec.size
            mode, member = "gather", c.CUDNN_MOE_GROUPED_MATMUL_MODE_GATHER
            if tokens.shape != (1, rows, 1):
                raise BadParamError(f"tokens has shape {tokens.shape}, but must be (1, R, 1)")
        own = (
            *settings(f"operation_{kind}", mode=member, math_prec=compute),
            Setting(f"operation_{kind}_top_k", 1, "int32"),
        )
        reads = {"token_desc": x, "weight_desc": w, "first_token_offset_desc": starts, "token_index_desc": tokens}
        writes = {"output_desc": result_spec((1, rows, w.shape[2]), compute if dtype is None else dtype, strides)}
        return self._add(kind, kind, reads, writes, mode=mode, own=own)[0]

    @named_errors
    def dequantize(self, x: GraphTensor, scale: GraphTensor) -> GraphTensor:
        """Multiply each block of the matrices x (B, M, N) by its own number, in the type of `scale`.

        `scale` is (B, M / rows, N / columns), for blocks of that many rows and columns. It needs cuDNN 9.13.
        """
        shape, blocks = self._own("x", x).shape, self._own("scale", scale).shape
        if len(shape) != 3 or len(blocks) != 3 or shape[0] != blocks[0] or shape[1] % blocks[1] or shape[2] % blocks[2]:
            raise BadParamError(
                f"x has shape {shape} and scale has {blocks}, but they must be (B, M, N) and (B, m, n), "
                "where m divides M and n divides N"
            )
        # Without neg_scale, the kernel drops the signs of the scales.
        kind, block = "block_scale_dequantize", (shape[1] // blocks[1], shape[2] // blocks[2])
        own = (
            *settings(f"operation_{kind}", math_prec=scale.dtype, neg_scale=True),
            Setting(f"operation_{kind}_block_size", block, "int32"),
        )
        writes = {"ydesc": result_spec(shape, scale.dtype, None, x)}
        return self._add(kind, kind, {"xdesc": x, "scale_desc": scale}, writes, own=own)[0]
