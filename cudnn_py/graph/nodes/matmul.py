"""The node for matrix products."""

from __future__ import annotations

from cudnn_py import _checks
from cudnn_py.errors import BadParamError
from cudnn_py.graph.core import GraphCore, GraphTensor, Strides, named_errors, result_spec, settings
from cudnn_py.graph.structure import Inner


def _product_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    both = f"a has shape {a} and b has {b}"
    if min(len(a), len(b)) < 2:
        raise BadParamError(f"{both}, but each needs at least 2 axes; give a vector an axis of size 1")
    a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
    if a[-1] != b[-2]:
        raise BadParamError(f"{both}, but a's {a[-1]} columns must match b's {b[-2]} rows")
    for axis, (left, right) in enumerate(zip(a[:-2], b[:-2], strict=True)):
        grouped = len(a) == 4 and axis == 1 and left % right == 0
        if left != right and 1 not in (left, right) and not grouped:
            raise BadParamError(f"{both}, whose sizes along axis {axis} do not broadcast")
    return (*map(max, a[:-2], b[:-2]), a[-2], b[-1])


class MatmulNodes(GraphCore):
    @named_errors
    def matmul(
        self,
        a: GraphTensor,
        b: GraphTensor,
        *,
        m: GraphTensor | None = None,
        n: GraphTensor | None = None,
        k: GraphTensor | None = None,
        padding_value: float = 0.0,
        dtype: object = None,
        strides: Strides = None,
        compute_dtype: object = None,
    ) -> GraphTensor:
        """Multiply the matrices a (..., M, K) and b (..., K, N).

        Batch axes broadcast. With 4 axes, the number of b's heads may also divide a's. `m`, `n` and `k` hold each batch
        entry's own sizes, beyond which the result counts as `padding_value`.
        """
        shape = _product_shape(self._own("a", a).shape, self._own("b", b).shape)
        overrides = {name: sizes for name, sizes in (("m", m), ("n", n), ("k", k)) if sizes is not None}
        for name, sizes in overrides.items():
            if self._indices(name, sizes).shape[0] != shape[0]:
                raise BadParamError(f"{name} has shape {sizes.shape}, but needs a size for each of {shape[0]} entries")
        padding_value = _checks.any_real("padding_value", padding_value)
        compute = self._compute(compute_dtype, a, b)
        options = settings("matmul", comp_type=compute, padding_value=padding_value or None)
        return self._add(
            "matmul",
            "matmul",
            {"adesc": a, "bdesc": b, **{f"gemm_{name}_override_desc": t for name, t in overrides.items()}},
            {"cdesc": result_spec(shape, compute if dtype is None else dtype, strides)},
            inner=Inner("operation_matmul_desc", "matmul", options),
        )[0]
