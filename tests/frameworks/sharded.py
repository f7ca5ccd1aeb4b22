"""Calls on DTensors, each compared with its part of a call on whole tensors."""

from functools import partial

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn import functional

import cudnn_py as dnn
import cudnn_py.torch as ours

ATTENTION, HEADS, SHARED = "scaled_dot_product_attention", (4, 4, 5, 8), (4, 2, 6, 8)
# A function, each input's shape and sharded axis, the output's axis, and keywords. The batches of 5 divide unevenly.
CALLS = [
    ("conv2d", [((5, 3, 6, 6), 0), ((4, 3, 3, 3), None), ((4,), None)], 0, {}),
    ("linear", [((4, 6, 8), 1), ((3, 8), None)], 1, {}),
    ("group_norm", [((5, 4, 6), 0)], 0, {"num_groups": 2}),
    ("layer_norm", [((5, 3, 8), 0)], 0, {"normalized_shape": (8,)}),
    ("max_pool2d", [((4, 2, 6, 6), 0)], 0, {"kernel_size": 2}),
    ("softmax", [((4, 6), 0)], 0, {"dim": 1}),
    (ATTENTION, [(HEADS, 0), (SHARED, 0), (SHARED, 0), ((1, 4, 5, 6), None)], 0, {"enable_gqa": True}),
    (ATTENTION, [(HEADS, 1), (SHARED, 1), (SHARED, 1), ((1, 4, 5, 6), 1)], 1, {"enable_gqa": True}),
]


def part(tensor, axis, mesh):
    return tensor if axis is None else tensor.chunk(mesh.size(), axis)[mesh.get_local_rank()]


def distributed(tensor, axis, mesh):
    placements = [Replicate() if axis is None else Shard(axis)]
    local = part(tensor.detach(), axis, mesh).to(mesh.device_type).contiguous()
    return DTensor.from_local(local, mesh, placements, shape=tensor.shape, stride=tensor.stride())


def check(mesh, name, inputs, axis, keywords, wrap=lambda function: function):
    torch.manual_seed(0)
    whole = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape, _ in inputs]
    expected = getattr(functional, name)(*whole, **keywords)
    dy = torch.randn(expected.shape, dtype=torch.float64)
    leaves = [distributed(x, cut, mesh).requires_grad_() for x, (_, cut) in zip(whole, inputs, strict=True)]
    function = wrap(partial(getattr(ours, name), **keywords))
    with CommDebugMode() as communication:
        y = function(*leaves)
        grads = torch.autograd.grad(y, leaves, distributed(dy, axis, mesh))
    assert communication.get_total_counts() == 0 and y.placements == (Shard(axis),) and y.shape == expected.shape
    torch.testing.assert_close(y.to_local().cpu(), part(expected, axis, mesh))
    for found, wanted, (_, cut) in zip(grads, torch.autograd.grad(expected, whole, dy), inputs, strict=True):
        local = found.to_local().cpu().contiguous()
        if cut is None:
            assert found.placements[0].is_partial()
            torch.distributed.all_reduce(local)
        torch.testing.assert_close(local, part(wanted, cut, mesh))


def check_all(mesh):
    for call in CALLS:
        check(mesh, *call)
    ones = distributed(torch.ones(8, 64), 0, mesh)
    kept = ours.apply(dnn.Dropout(rate=0.5), ones).to_local().cpu() / 2
    torch.distributed.all_reduce(kept)
    assert (kept == 1).any(), "the processes dropped the same elements"
