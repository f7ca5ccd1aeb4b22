"""The time of whole training steps."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from harness import DEVICE, alternate, attempt, capture
from kernel_profile import costliest_kernels
from report.results import OURS, PYTORCH, Row
from training import resnet, transformer
from training.counting import Counted
from training.stepping import step

from sections import Case

_IMAGES, _SIDE, _SEQUENCES = 128, 224, 8
_WARM_STEPS, _CHECKED_STEPS, _TIMED_STEPS = 2, 5, 3
_LOSS_TOLERANCE = 0.1  # as a share of how far PyTorch's loss falls
_FUNCTIONS = {PYTORCH: "torch.nn.functional", OURS: "cudnn_py.torch"}

_Run = Callable[[], Any]
"""Takes one step, and gives its loss."""


def _resnet(functions: Any, autocast: Any) -> _Run:
    model = resnet.ResNet50(functions).to(memory_format=torch.channels_last)
    images, labels = resnet.batch(_IMAGES, _SIDE)
    batch = images.contiguous(memory_format=torch.channels_last), labels
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    # The default scale overflows at first, and the sides might then skip different steps.
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**8) if autocast == torch.float16 else None
    return partial(step, model, optimizer, batch, autocast, scaler)


def _transformer(functions: Any, autocast: Any) -> _Run:
    model = transformer.Transformer(functions)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=DEVICE == "cuda")
    return partial(step, model, optimizer, transformer.batch(_SEQUENCES), autocast)


_MODELS = {"ResNet-50": (_resnet, resnet.CALLS), "GPT-2": (_transformer, transformer.CALLS)}


def cases() -> Iterator[Case]:
    """Forward, backward and a fused optimizer's update, under autocast, with `cudnn_py.torch` in place of PyTorch's
    functions. ResNet-50 is torchvision's, on 128 channels-last images of 224 by 224, with SGD. GPT-2 has 124 million
    parameters and takes 8 sequences of 1,024 tokens, with AdamW. The sides' losses must agree over the first steps.
    """
    models = [("ResNet-50", "bfloat16"), ("ResNet-50", "float16")] if importlib.util.find_spec("torchvision") else []
    # Eager cases come first, since the profiler, which follows each captured one, may leave launches slower.
    for mode, (model, dtype) in product(("eager", "captured"), [*models, ("GPT-2", "bfloat16")]):
        yield {"model": model, "autocast": dtype, "mode": mode}, partial(_measure, model, dtype, mode == "captured")


def _measure(model: str, dtype: str, captured: bool, row: Row) -> None:
    (build, calls), timers, eager, losses = _MODELS[model], {}, {}, {}
    for side, module in _FUNCTIONS.items():
        with attempt(row, side):
            functions = importlib.import_module(module)
            counted = Counted(functions)
            torch.manual_seed(0)
            with torch.device(DEVICE):
                eager[side] = build(counted if side == OURS else functions, getattr(torch, dtype))
            found = [float(eager[side]()) for _ in range(_WARM_STEPS)]
            if side == OURS and counted.calls != {name: count * _WARM_STEPS for name, count in calls.items()}:
                raise AssertionError(f"{_WARM_STEPS} steps made the calls {dict(counted.calls)}, but each has {calls}")
            run = _replaying(eager[side]) if captured else eager[side]
            losses[side] = found + [float(run()) for _ in range(_CHECKED_STEPS)]
            row.details[f"losses of {side}"] = [f"{loss:.4f}" for loss in losses[side]]
            _check(losses[side], losses.get(PYTORCH))
            timers[side] = partial(_time, run)
    alternate(row, timers)
    if captured:
        for side in timers:
            row.details[f"costliest kernels of {side}"] = costliest_kernels(eager[side])


def _check(found: Sequence[float], expected: Sequence[float] | None) -> None:
    if expected is None:
        raise AssertionError("PyTorch gave no losses to compare with")
    limit = _LOSS_TOLERANCE * (expected[0] - min(expected))
    if not all(abs(loss - wanted) < limit for loss, wanted in zip(found, expected, strict=True)):
        raise AssertionError(f"the losses {found} must fall, and stay within {limit:.2g} of PyTorch's {expected}")


def _replaying(run: _Run) -> _Run:
    graph, loss = capture(run, 1)

    def replay() -> Any:
        graph.replay()
        return loss

    return replay


def _time(run: _Run) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()  # lets the host get ahead of the GPU, as it does in training
    start.record()
    for _ in range(_TIMED_STEPS):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / _TIMED_STEPS
