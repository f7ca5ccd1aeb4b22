"""Nodes that present data in another shape, and compute nothing."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Sequence

from cudnn_py import _checks
from cudnn_py.errors import BadParamError
from cudnn_py.graph.core import GraphCore, GraphTensor, Strides, named_errors, result_spec, settings


class MovementNodes(GraphCore):
    @named_errors
    def reshape(
        self, x: GraphTensor, shape: Sequence[int], strides: Strides = None, *, dtype: object = None
    ) -> GraphTensor:
        """View the memory of `x` under another shape and strides. Permuting both gives a transpose."""
        shape = _checks.integers("shape", shape, 1)
        if math.prod(shape) != self._own("x", x).spec.size:
            raise BadParamError(f"shape is {shape}, but x has shape {x.shape}, with another number of elements")
        result = result_spec(shape, x.dtype if dtype is None else dtype, strides)
        (y,) = self._add("reshape", "reshape", {"xdesc": x}, {"ydesc": result})
        self._share_offsets(x, y)
        return y

    @named_errors
    def transpose(self, x: GraphTensor, axes: Sequence[int]) -> GraphTensor:
        """View x with its axes in this order. It adds a `reshape` node."""
        rank = len(self._own("x", x).shape)
        order = [axis % rank for axis in _checks.integers("axes", axes, -rank, rank - 1)]
        if sorted(order) != [*range(rank)]:
            raise BadParamError(f"axes is {_checks.brief(axes)}, but must name each of x's {rank} axes once")
        return self.reshape(x, [x.shape[axis] for axis in order], [x.strides[axis] for axis in order])

    @named_errors
    def slice(self, x: GraphTensor, index: builtins.slice | tuple[builtins.slice, ...]) -> GraphTensor:
        """View a part of x, as `x[index]` does in NumPy. It needs cuDNN 9.22.

        `index` has a slice for each of the first axes, such as `np.s_[:, 16:48]`. Steps are positive.
        """
        parts, shape = index if isinstance(index, tuple) else (index,), self._own("x", x).shape
        if len(parts) > len(shape):
            raise BadParamError(f"index has {len(parts)} slices, but x has shape {shape}")
        kept = [*map(range, shape)]
        for axis, part in enumerate(parts):
            if _checks.instance(f"index[{axis}]", part, slice).step is not None:
                _checks.integer(f"the step of index[{axis}]", part.step, 1)
            kept[axis] = kept[axis][part]
            if not kept[axis]:
                raise BadParamError(f"index[{axis}] is {part}, which leaves nothing of {shape[axis]} elements")
        starts, limits, steps = zip(*((own.start, own.stop, own.step) for own in kept), strict=True)
        result = result_spec([*map(len, kept)], x.dtype, [*map(operator.mul, x.strides, steps)])
        options = settings("operation_slice", start_indices=starts, limit_indices=limits, strides=steps)
        return self._add("slice", "slice", {"xdesc": x}, {"ydesc": result}, own=options)[0]

    @named_errors
    def concatenate(self, tensors: Sequence[GraphTensor], axis: int = 1, *, dtype: object = None) -> GraphTensor:
        """Join tensors along an axis. The result has the first one's order of axes and, by default, its type."""
        parts = [self._own(f"tensors[{at}]", own) for at, own in enumerate(_checks.sequence("tensors", tensors))]
        if len(parts) < 2:
            raise BadParamError(f"tensors has {_checks.count(len(parts), 'item')}, but needs at least 2")
        shape = [*parts[0].shape]
        axis = _checks.integer("axis", axis, -len(shape), len(shape) - 1) % len(shape)
        if len({(len(own.shape), *own.shape[:axis], *own.shape[axis + 1 :]) for own in parts}) > 1:
            raise BadParamError(f"tensors have shapes {[own.shape for own in parts]}, but only axis {axis} may differ")
        shape[axis] = sum(own.shape[axis] for own in parts)
        reads = {f"input_descs.{at}": own for at, own in enumerate(parts)}
        writes = {"output_desc": result_spec(shape, parts[0].dtype if dtype is None else dtype, None, parts[0])}
        return self._add("concat", "concat", reads, writes, own=settings("operation_concat", axis=axis))[0]

    @named_errors
    def paged_cache_load(
        self,
        container: GraphTensor,
        lengths: GraphTensor,
        page_table: GraphTensor,
        shape: Sequence[int],
        strides: Strides = None,
        *,
        dtype: object = None,
    ) -> GraphTensor:
        """Read each sequence's keys or values from the pages of a cache, for attention.

        `container` is (pages, heads, page size, D), `lengths` (B, 1, 1, 1) and `page_table` (B, 1, pages each, 1).
        `shape` is (B, heads, S, D) for values; for keys it is (B, heads, D, S), with a stride of 1 along D.
        """
        shape = _checks.integers("shape", shape, 1)
        if len(self._own("container", container).shape) != 4 or len(shape) != 4:
            raise BadParamError(f"container has shape {container.shape} and shape is {shape}, but both need 4 axes")
        _, heads, page, size = container.shape
        if shape[1] != heads or size not in shape[2:]:
            raise BadParamError(f"shape is {shape}, but container has {heads} heads of size {size}")
        if self._indices("lengths", lengths).shape != (shape[0], 1, 1, 1):
            raise BadParamError(f"lengths has shape {lengths.shape}, but must be {(shape[0], 1, 1, 1)}")
        table = (shape[0], 1, -(-shape[2] * shape[3] // size // page), 1)
        if self._indices("page_table", page_table).shape != table:
            raise BadParamError(f"page_table has shape {page_table.shape}, but must be {table} for pages of {page}")
        return self._add(
            "paged_cache_load",
            "paged_cache_load",
            {"container_desc": container, "page_table_desc": page_table, "sequence_desc": lengths},
            {"ydesc": result_spec(shape, container.dtype if dtype is None else dtype, strides)},
        )[0]
