"""Running a case through plain calls, alone or at each size of a series. No call here asks for a plan."""

import contextlib
import itertools

import numpy as np

import cudnn_py as dnn
from tests.helpers import spoil_small_workspace, strides_for
from tests.ops.cases import each, parts_of

IN_ONE_RANGE = (99, 102, 104, 109)
"""A program is kept from the third size on, so it serves the fourth."""
SIZES = (*IN_ONE_RANGE, 128, 129)
LATER = (101, 106, 107)
"""These lie between those of `IN_ONE_RANGE`, so they need no other kernels."""
FIRST_THREE = (91, 92, 93)
"""These use up the shapes that are exact by default."""

_GUARD = 1024  # elements


def above(edge):
    """The keywords of `check_series` for sizes above a power of two, which take two blocks that overlap."""
    sizes = (*(edge + more for more in (19, 22, 24, 29)), edge, edge + 1, edge - 1, 2 * edge - 1)
    return {"sizes": sizes, "later": (edge + 21, edge + 26, edge + 27)}


class Tensors:
    """Makes PyTorch tensors that have NaN around and between their elements."""

    def __init__(self, torch):
        self.torch = torch

    def put(self, values, layout="packed"):
        values = np.asarray(values)
        torch, dtype, strides = self.torch, getattr(self.torch, values.dtype.name), strides_for(values.shape, layout)
        span = sum(max(size - 1, 0) * stride for size, stride in zip(values.shape, strides, strict=True)) + 1
        around = torch.nan if dtype.is_floating_point else 1
        memory = torch.full((span + 2 * _GUARD,), around, dtype=dtype, device="cuda")
        tensor = memory.as_strided(values.shape, strides, _GUARD + (layout == "misaligned"))
        return tensor.copy_(torch.from_numpy(values.astype("float64")).to(dtype))

    def discard(self, results, were_given):
        """Fill results with NaN, since PyTorch hands their memory to the next call. Check around the given ones."""
        for tensor in parts_of(results):
            if tensor.is_floating_point():
                tensor.fill_(self.torch.nan)
                assert not were_given or tensor._base.isnan().all(), "memory outside the array was written"


class DeviceArrays:
    def put(self, values, layout="packed"):
        assert layout == "packed"
        return dnn.asarray(values)

    def discard(self, results, were_given):
        """They cannot be filled in place."""


def upload(library, case, layout="packed"):
    """The case's inputs by name. `layout` is that of the arrays that hold the data, and not of their parameters."""
    data = (case.lead, "k", "v", "residual")
    arrays = {name: library.put(array, layout if name in data else "packed") for name, array in case.arrays.items()}
    return arrays | case.values


def blank(library, specs, layout="packed"):
    return each(lambda spec: library.put(np.full(spec.shape, np.nan, spec.dtype), layout), specs)


def check_output(library, case, layout="packed", out=False):
    inputs = upload(library, case, layout)
    given = blank(library, case.op.infer(**inputs), layout) if out else None
    spoil_small_workspace()
    y = case.op(**inputs, out=given)
    assert not out or all(a is b for a, b in zip(parts_of(y), parts_of(given), strict=True))
    case.check_output(y, inputs)
    library.discard(y, out)


def check_both_passes(library, case, layout="packed", out=False, backward_op=None):
    inputs, dy = upload(library, case, layout), each(lambda dy: library.put(dy, layout), case.dy)
    given = blank(library, case.op.infer(**inputs), layout) if out else None
    spoil_small_workspace()
    y, saved = case.op.forward(**inputs, out=given)
    case.check_output(y, inputs)
    case.check_saved(saved)

    given = blank(library, case.op.infer_backward(**inputs)) if out else None
    spoil_small_workspace()
    grads = (backward_op or case.op).backward(dy, **inputs, y=y, saved=saved, out=given)
    case.check_grads(grads)
    for results, were_given in ((y, out), (grads, out), (saved, False)):
        library.discard(results, were_given)


def kernels_built():
    return dnn.cache_info().kernels.misses


@contextlib.contextmanager
def building_nothing():
    before = kernels_built()
    yield
    assert kernels_built() == before, f"{kernels_built() - before} more kernels were built"


def check_series(library, make, check=check_both_passes, *, dynamic=True, sizes=SIZES, later=LATER, **keywords):
    """Check the case `make(size, dynamic=...)` at each size, and then that the later sizes build no kernel."""
    for size in itertools.chain(FIRST_THREE if dynamic is None else (), sizes):
        check(library, make(size, dynamic=dynamic), **keywords)
    with building_nothing():
        for size in later:
            check(library, make(size, dynamic=dynamic), **keywords)
