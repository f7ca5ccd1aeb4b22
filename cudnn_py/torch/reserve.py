"""An opaque `reserve` in a tensor whose size follows from the shapes alone, as tracing needs.

Only a plan knows the true size. So forward returns a padded tensor that the usual routes fit in, and uses the start
of it. A reserve that does not fit is dropped, and backward runs forward again to get it back.
It is always the last item of `saved`.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.ops.base.plans import MAX_ROUTES, has_opaque_reserve
from cudnn_py.torch.call import Call, Values


class Padding(NamedTuple):
    call: Call
    """With options that leave the route, and so the size, to the shapes alone."""
    size: int
    padded_size: int

    def within(self, padded: Any) -> Any:
        """Give the part that is the reserve, or None if it does not fit."""
        return padded[: self.size] if self.size <= self.padded_size else None


def padded_size(call: Call, specs: dict[str, Any]) -> Any:
    bound = call.traits.reserve_bound(call.contract.as_inputs(specs)) if call.traits.reserve_bound else 0
    # A plan rounds up, then adds its route's position. A whole multiple keeps stacked reserves aligned.
    return (bound // MAX_ROUTES + 3) * MAX_ROUTES


def padding_of(call: Call, values: Values) -> Padding | None:
    """Plan a call on real tensors, if it has a reserve to pad."""
    if not call.is_padded or "reserve" not in call.saved:
        return None
    layouts = [
        (True, (value.shape, value.dtype, value.stride()))
        if isinstance(value, torch.Tensor)
        else (False, 0 if name == "seed" else value)
        for name, value in zip(call.names, values, strict=True)
    ]
    return _padding(call, tuple(layouts), values[0].get_device())


@functools.lru_cache(maxsize=1024)
def _padding(call: Call, layouts: tuple[Any, ...], device: int) -> Padding | None:
    specs = call.named([TensorSpec(*parts) if is_tensor else parts for is_tensor, parts in layouts])
    if not has_opaque_reserve(call.op.infer_forward(**specs)[1]):
        return None
    call = call.with_options(dynamic=bool(call.op.dynamic), autotune=False)
    size = call.op.plan_forward(**specs, device=device).saved.reserve.size
    if isinstance(specs.get("seed"), int):
        del specs["seed"]
    return Padding(call, size, padded_size(call, specs))
