"""Any broadcast product, and either of its gradients, as one batch of matrix products.

Each batch axis joins one of the four axes of (matrices, rows, terms) @ (matrices, terms, columns), according to
the arrays that have it. So nothing is ever repeated, and a broadcast operand's gradient needs no sum of its own.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Sequence

from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.spec import TensorSpec, moving_axes, packed
from cudnn_py.ops.linear.backends import UNSCALED, Product, ProductBackend, Scales
from cudnn_py.ops.linear.tiling import FORWARD, RIGHT_GRADIENT, Names, multiply

_ONES = 8  # the narrowest operand that a matmul takes without padding

_Groups = Sequence[Sequence[int]]


def contract(
    recorder: Recorder,
    backend: ProductBackend,
    a: Region,
    b: Region,
    out: Region,
    bias: Region | None = None,
    activation: str | None = None,
    names: Names = FORWARD,
    scales: Scales = UNSCALED,
) -> None:
    """`out = activation(a @ b + bias)`, summed over the batch axes where `out` has size 1.

    The three have the same number of axes, and at least two. `bias` is (1, 1, columns). It needs a `b` without a
    batch, and neither it nor `activation` goes with an empty operand. Each of `scales` broadcasts to its array,
    with a size of 1 along the terms.
    """
    if not (a.size and b.size):
        staging.clear(recorder, out)
        return
    last = len(out.shape) - 1

    def held_by(*wanted: bool) -> list[int]:
        return [axis for axis in range(last - 1) if tuple(x.shape[axis] > 1 for x in (a, b, out)) == wanted]

    matrices, rows = held_by(True, True, True), [*held_by(True, False, True), last - 1]
    terms, columns = held_by(True, True, False), [*held_by(False, True, True), last]
    with recorder.scope(), contextlib.ExitStack() as stack:

        def as_matrices(region: Region, *groups: Sequence[int]) -> Region:
            if not _merges(region, groups):
                spec = _grouped(region, groups)
                if region is out:
                    region = stack.enter_context(staging.writable(recorder, region, spec))
                else:
                    region = staging.readable(recorder, region, spec)
            shape = [math.prod(region.shape[axis] for axis in group) for group in groups]
            return region.view(shape, [_step(region, group) for group in groups])

        def as_vectors(scale: Region | None, shape: Sequence[int], *groups: Sequence[int]) -> Region | None:
            if scale is None or scale.without_repeats().size == 1:
                return scale and scale.view((1, 1, 1))
            return as_matrices(scale.broadcast(shape), matrices, *groups)

        left, right = (
            as_matrices(a, matrices, rows, [*terms, last]),
            as_matrices(b, matrices, [*terms, last - 1], columns),
        )
        result = as_matrices(out, matrices, rows, columns)
        scales = Scales(
            as_vectors(scales.a, (*a.shape[:-1], 1), rows, [last]),
            as_vectors(scales.b, (*b.shape[:-2], 1, b.shape[-1]), [last - 1], columns),
            as_vectors(scales.out, ()),
        )
        multiply(recorder, backend, Product(left, right, result, bias, activation, scales), names)


def _moving(region: Region, group: Sequence[int]) -> list[tuple[int, int]]:
    return moving_axes(region.permute(group).spec)


def _step(region: Region, group: Sequence[int]) -> int:
    """The stride of the group's last axis that is longer than 1."""
    return next((stride for stride, _ in reversed(_moving(region, group))), 1)


def _merges(region: Region, groups: _Groups) -> bool:
    """Whether the strides let each group be viewed as one axis."""
    pairs = (pair for group in groups for pair in itertools.pairwise(_moving(region, group)))
    return all(outer == stride * size for (outer, _), (stride, size) in pairs)


def _grouped(region: Region, groups: _Groups) -> TensorSpec:
    """A layout in which the groups merge, and the matrices stay row-major or column-major."""
    batch, rows, columns = groups
    by_column = 0 < abs(_step(region, rows)) < abs(_step(region, columns))
    order = [*batch, *columns, *rows] if by_column else [*batch, *rows, *columns]
    return packed(region.shape, region.dtype, order)


def sum_rows(recorder: Recorder, backend: ProductBackend, x: Region, out: Region) -> None:
    """Sum along all axes but the last, by a product with ones, which sums in float32 without a wider copy of `x`."""
    rank, names = len(x.shape), ("ones", *RIGHT_GRADIENT[1:])
    with recorder.scope():
        ones = staging.filled(recorder, packed((*x.shape[:-1], _ONES), x.dtype), 1)
        sums = recorder.scratch(packed((_ONES, x.shape[-1]), x.dtype)).with_rank(rank)
        contract(recorder, backend, ones.permute((*range(rank - 2), rank - 1, rank - 2)), x, sums, names=names)
        copying.copy(recorder, sums.view(out.shape), out)
