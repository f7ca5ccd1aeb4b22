"""Whole models train with `cudnn_py.torch` as they do with PyTorch's own functions.

The loss alone is a blunt check, since most wrong gradients still point downhill. So each test also compares how far
every parameter and running statistic has moved, under SGD, which unlike Adam does not hide a gradient's scale.
"""

import functools
import importlib
import statistics
from typing import Any, NamedTuple

import pytest

pytest.importorskip("torch")

import torch
from torch.nn import functional as stock

from benchmarks.training import resnet, transformer
from benchmarks.training.counting import Counted
from benchmarks.training.stepping import step

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch")]

DEVICE, STEPS = "cuda", 20


class History(NamedTuple):
    losses: Any
    moves: dict[str, Any]


@pytest.fixture
def ours():
    yield Counted(importlib.import_module("cudnn_py.torch"))
    torch.cuda.empty_cache()  # other test processes may share the GPU


def train(model, batch, rate, autocast):
    """On one batch, so that the loss falls far, and at a rate at which it falls smoothly."""
    state = {name: value for name, value in model.state_dict().items() if value.is_floating_point()}
    start = {name: value.clone() for name, value in state.items()}
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.5)
    losses = torch.stack([step(model, optimizer, batch, autocast) for _ in range(STEPS)])
    return History(losses.double(), {name: value - start[name] for name, value in state.items()})


def train_resnet(functions, size, dtype, layout=torch.contiguous_format, autocast=None):
    pytest.importorskip("torchvision")
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, (images, labels) = resnet.ResNet50(functions), resnet.batch(size, 64)
    model, images = (x.to(dtype=dtype, memory_format=layout) for x in (model, images))
    return train(model, (images, labels), size / 4000, autocast)


def train_transformer(functions, autocast=None):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, batch = transformer.Transformer(functions), transformer.batch(2, distinct=64)
    losses, moves = train(model, batch, 3e-4, autocast)  # at 1e-3, the loss starts to oscillate
    for name in [name for name in moves if name.endswith("qkv.weight")]:  # or the values' rows would drown the others
        moves |= {f"{name}, {part}": rows for part, rows in zip("qkv", moves.pop(name).chunk(3), strict=True)}
    return History(losses, moves)


def errors(found, exact):
    """The relative error of each move."""
    return {name: float((found.moves[name] - move).norm() / move.norm()) for name, move in exact.moves.items()}


def assert_follows(found, expected, share):
    """At each step, the loss is within that share of its whole fall."""
    fall, gap = float(expected.losses[0] - expected.losses[-1]), float((found.losses - expected.losses).abs().max())
    print(f"the loss fell by {fall:.3g}, and the sides were at most {gap:.3g} apart")
    assert fall > 1, f"PyTorch's loss hardly moved: {expected.losses.tolist()}"
    assert gap < share * fall, f"the losses are {found.losses.tolist()}, but PyTorch's {expected.losses.tolist()}"


def assert_as_accurate(found, expected, exact):
    """Rounding sets the tolerance: ours may stray from an exact run about as far as PyTorch does in the same type."""
    own, theirs = errors(found, exact), errors(expected, exact)
    typical, usual = statistics.median(own.values()), statistics.median(theirs.values())
    print(f"the median error of the moves is {typical:.3g}, and PyTorch's {usual:.3g}")
    beyond = {name: (error, theirs[name]) for name, error in own.items() if not error < 3 * max(theirs[name], usual)}
    assert not beyond, f"{len(beyond)} of {len(own)} moves have over three times PyTorch's error"
    assert typical < 1.5 * usual


def assert_ran(ours, calls):
    assert ours.calls == {name: STEPS * count for name, count in calls.items()}


def test_resnet_50_in_float64(ours):
    """Only float64 allows a sharp check: in float32, a few ReLUs flip, and two correct runs' moves soon differ."""
    found, expected = (train_resnet(functions, 8, torch.float64) for functions in (ours, stock))
    assert_ran(ours, resnet.CALLS)
    assert_follows(found, expected, 1e-8)
    assert not {name: error for name, error in errors(found, expected).items() if not error < 1e-6}


def test_resnet_50_channels_last_under_autocast(ours):
    run = functools.partial(train_resnet, size=32, dtype=torch.float32, layout=torch.channels_last)
    found, expected = (run(functions, autocast=torch.bfloat16) for functions in (ours, stock))
    assert_ran(ours, resnet.CALLS)
    assert_follows(found, expected, 0.01)
    assert_as_accurate(found, expected, train_resnet(stock, 32, torch.float64))


def test_gpt_2_under_autocast(ours):
    found, expected = (train_transformer(functions, torch.bfloat16) for functions in (ours, stock))
    assert_ran(ours, transformer.CALLS)
    assert_follows(found, expected, 0.01)
    assert_as_accurate(found, expected, train_transformer(stock))
