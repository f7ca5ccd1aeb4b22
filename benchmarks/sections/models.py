"""The time of whole training steps."""

from __future__ import annotations

import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from harness import DEVICE, alternate, attempt, capture
from kernel_profile import costliest_kernels
from report.results import COMPILED, OURS, PYTORCH, Row
from torch.nn import functional
from training import llama, resnet, transformer
from training.counting import Counted
from training.stepping import step

import cudnn_py.torch
from sections import COMPILING_SECONDS, Case, startup

_IMAGES, _SIDE, _SEQUENCES, _LONG_SEQUENCES = 128, 224, 8, 4
_WARM_STEPS, _CHECKED_STEPS, _TIMED_STEPS = 2, 5, 3
_LOSS_TOLERANCE = 0.1  # as a share of how far PyTorch's loss falls
_MODES = ("eager", "captured")
_BACKENDS = {PYTORCH: None, OURS: "cudnn_py", COMPILED: "inductor"}

_Run = Callable[[], Any]
"""Takes one step, and gives its loss."""


def _same(model: Any) -> Any:
    return model


def _resnet(functions: Any, autocast: Any, wrap: Callable[[Any], Any] = _same) -> _Run:
    model = resnet.ResNet50(functions).to(memory_format=torch.channels_last)
    images, labels = resnet.batch(_IMAGES, _SIDE)
    batch = images.contiguous(memory_format=torch.channels_last), labels
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    # The default scale overflows at first, and the sides might then skip different steps.
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**8) if autocast == torch.float16 else None
    return partial(step, wrap(model), optimizer, batch, autocast, scaler)


def _adam(model: Any) -> Any:
    return torch.optim.AdamW(model.parameters(), 1e-4, fused=True, capturable=DEVICE == "cuda")


def _transformer(functions: Any, autocast: Any) -> _Run:
    model = transformer.Transformer(functions)
    return partial(step, model, _adam(model), transformer.batch(_SEQUENCES), autocast)


def _llama(functions: Any, dtype: Any, wrap: Callable[[Any], Any]) -> _Run:
    model = llama.Llama().to(dtype)
    return partial(step, wrap(model), _adam(model), llama.batch(_LONG_SEQUENCES))


_MODELS: dict[str, Callable[..., _Run]] = {"ResNet-50": _resnet, "GPT-2": _transformer, "Llama": _llama}
_CALLS = {"ResNet-50": resnet.CALLS, "GPT-2": transformer.CALLS}


def _built(model: str, functions: Any, dtype: str, *more: Any) -> _Run:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        return _MODELS[model](functions, getattr(torch, dtype), *more)


def _available(*models: str) -> list[str]:
    return [model for model in models if model != "ResNet-50" or importlib.util.find_spec("torchvision")]


def cases() -> Iterator[Case]:
    """Forward, backward and a fused optimizer's update, under autocast, with `cudnn_py.torch` in place of PyTorch's
    functions. ResNet-50 is torchvision's, on 128 channels-last images of 224 by 224, with SGD. GPT-2 has 124 million
    parameters and takes 8 sequences of 1,024 tokens, with AdamW. The sides' losses must agree over the first steps.
    """
    models = [(model, dtype) for model in _available("ResNet-50") for dtype in ("bfloat16", "float16")]
    # Eager cases come first, since the profiler, which follows each captured one, may leave launches slower.
    for mode, (model, dtype) in product(_MODES, [*models, ("GPT-2", "bfloat16")]):
        sides = {PYTORCH: partial(_built, model, functional, dtype), OURS: partial(_with_functions, model, dtype)}
        yield {"model": model, "autocast": dtype, "mode": mode}, partial(_measure, sides, mode == "captured")


def backend() -> Iterator[Case]:
    """Training steps of unmodified models, under `torch.compile` with our backend, and with Inductor as "compiled".
    ResNet-50 is as in the section on training steps, under autocast to bfloat16. The Llama-style model has 8 layers of
    width 2,048 with bfloat16 parameters, and takes 4 sequences of 2,048 tokens, with AdamW.
    """
    for mode, model in product(_MODES, _available("ResNet-50", "Llama")):
        sides = {side: partial(_unmodified, model, name) for side, name in _BACKENDS.items()}
        yield {"model": model, "mode": mode}, partial(_measure, sides, mode == "captured")


def first_steps() -> Iterator[Case]:
    """The wall time of the first step of those models, in a new process with empty disk caches on every side."""
    for model in _available("ResNet-50", "Llama"):
        yield {"model": model}, partial(_first_step, model)


def _with_functions(model: str, dtype: str) -> _Run:
    """The first step must make each call through our functions. Later ones are not slowed by counting."""
    run = _built(model, counted := Counted(cudnn_py.torch), dtype)

    def counting() -> Any:
        loss = run()
        if counted.calls != _CALLS[model]:
            raise AssertionError(f"a step made the calls {dict(counted.calls)}, but has {_CALLS[model]}")
        counted.stop()
        return loss

    return counting


def _unmodified(model: str, backend: str | None) -> _Run:
    return _built(model, functional, "bfloat16", partial(torch.compile, backend=backend) if backend else _same)


def time_first_step(model: str, side: str) -> dict[str, float]:
    run = _unmodified(model, _BACKENDS[side])
    torch.cuda.synchronize()
    start = time.perf_counter()
    float(run())
    return {side: time.perf_counter() - start}


def _first_step(model: str, row: Row) -> None:
    for side in _BACKENDS:
        with attempt(row, side), tempfile.TemporaryDirectory() as folder:
            caches = {f"{name}_CACHE_DIR": f"{folder}/{name}" for name in ("TORCHINDUCTOR", "TRITON", "CUDNN_PY")}
            row.figures |= startup.in_fresh_process(f"step {model} {side}", COMPILING_SECONDS, **caches)


def _measure(sides: Mapping[str, Callable[[], _Run]], captured: bool, row: Row) -> None:
    timers, eager, losses = {}, {}, {}
    for side, build in sides.items():
        with attempt(row, side):
            eager[side] = build()
            found = [float(eager[side]()) for _ in range(_WARM_STEPS)]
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
