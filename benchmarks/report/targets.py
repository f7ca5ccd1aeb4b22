"""The project's speed and memory targets, and whether a run met them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

from report.results import (
    ALLOCATING,
    BARE,
    BOUND,
    CHECKED,
    COMPILATIONS,
    COMPILED,
    COPY,
    FIXED_FUNCTION,
    FRONTEND,
    JAX,
    KNOWN_LENGTH,
    OURS,
    PLANNED,
    PYTORCH,
    SECOND_PROCESS,
    UNCHECKED,
    UNFUSED,
    WHOLE_CASE,
    WITH_CHECK,
    Results,
    Row,
    compilations_in,
    fastest_way_of,
)

LARGE_SHAPE = (128, 256, 56, 56)
"""The batch-norm shape that is far larger than the GPU's cache."""

PAGED_WARM_STEPS = 10
"""The steps in which paged decoding may compile."""
FIRST_STEPS, LATER_STEPS = f"first {PAGED_WARM_STEPS} steps", "later steps"

_RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}
_HOST_CALLS = ("batch norm, channels last", "fused attention")


class Target(NamedTuple):
    """`figure` is None if any case that it depends on has no result."""

    measure: str
    relation: str
    limit: float
    figure: float | None

    @property
    def verdict(self) -> str:
        if self.figure is None:
            return "not measured"
        return "met" if _RELATIONS[self.relation](self.figure, self.limit) else "missed"


def as_json(results: Results) -> list[dict[str, Any]]:
    return [{**target._asdict(), "verdict": target.verdict} for target in judge(results)]


def judge(results: Results) -> list[Target]:
    """The targets of the sections that have finished."""
    return [
        target
        for name, targets in _BY_SECTION.items()
        if name in results.sections and results.sections[name].complete
        for target in targets(results.sections[name].rows)
    ]


def _over(combine: Callable[[list[float]], float], figures: Iterable[float | None]) -> float | None:
    found = list(figures)
    known = [figure for figure in found if figure is not None]
    return combine(known) if known and len(known) == len(found) else None


def _where(rows: list[Row], label: str, value: str) -> list[Row]:
    return [row for row in rows if row.case.get(label) == value]


def _host(rows: list[Row]) -> Iterator[Target]:
    pairs = (
        *((BOUND, BARE, 1.3), (BOUND, PYTORCH, 0.5), (BOUND, FRONTEND, 0.5)),
        *((CHECKED, PYTORCH, 1.0), (ALLOCATING, PYTORCH, 1.15), (PLANNED, CHECKED, 1.0)),
    )
    for call in _HOST_CALLS:
        for ours, theirs, limit in pairs:
            figure = _over(max, (row.ratio(ours, theirs) for row in _where(rows, "call", call)))
            yield Target(f"host time of {call}: {ours} / {theirs}", "at most", limit, figure)


def _speeds(what: str, rows: list[Row], mean: float) -> Iterator[Target]:
    ratios = [row.speed_ratio for row in rows]
    yield Target(f"{what}: geometric mean of the speed ratios", "at least", mean, _over(geometric_mean, ratios))
    yield Target(f"{what}: lowest speed ratio", "at least", 0.95, _over(min, ratios))


def _training(rows: list[Row]) -> Iterator[Target]:
    return _speeds("batch-norm training", rows, 1.4)


def _inference(rows: list[Row]) -> Iterator[Target]:
    yield from _speeds("batch-norm inference", rows, 1.7)
    figure = _over(max, (row.ratio(OURS, COPY) for row in _where(rows, "shape", str(LARGE_SHAPE))))
    yield Target(f"batch-norm inference on {LARGE_SHAPE}: highest time / {COPY}", "at most", 1.3, figure)


def _random_inference(rows: list[Row]) -> Iterator[Target]:
    figure = _over(geometric_mean, (row.speed_ratio for row in rows))
    yield Target("batch-norm inference on random shapes: geometric mean of the speed ratios", "at least", 1.7, figure)


def _multi_head_attention(rows: list[Row]) -> Iterator[Target]:
    figure = _over(min, (row.ratio(FIXED_FUNCTION, OURS) for row in _where(rows, "pass", "forward")))
    yield Target(f"multi-head attention, forward: speed over the {FIXED_FUNCTION}", "at least", 2.5, figure)
    for name in ("forward", "forward+backward"):
        figure = _over(min, (row.speed_ratio for row in _where(rows, "pass", name)))
        yield Target(f"multi-head attention, {name}: speed ratio", "at least", 0.95, figure)


def _attention(rows: list[Row]) -> Iterator[Target]:
    yield Target("fused attention: lowest speed ratio", "at least", 0.98, _over(min, (row.speed_ratio for row in rows)))


def _has_failed(row: Row, *sides: str) -> bool:
    return any(name.startswith((WHOLE_CASE, *sides)) for name in row.errors)


def _time_over(rival: str, row: Row) -> float | None:
    """Unknown if any of the rival's ways failed, since that one may be the fastest."""
    return None if _has_failed(row, OURS, rival) else row.ratio(OURS, rival)


def _compilations(phase: str, row: Row) -> float | None:
    """Unknown unless we got through all sizes."""
    count = row.details.get(compilations_in(phase))
    return count if isinstance(count, int | float) and not _has_failed(row, OURS) else None


def _new_sizes(what: str, rows: list[Row], slowdown: float, compilations: int) -> Iterator[Target]:
    figure = _over(max, (_time_over(PYTORCH, row) for row in rows))
    yield Target(f"{what}: median wall time / {PYTORCH}", "at most", slowdown, figure)
    for name in ("forward", "backward"):
        figure = _over(max, (_compilations(name, row) for row in rows))
        yield Target(f"{what}: compilations in {name}", "at most", compilations, figure)


def _dynamic_norm(norm: str, rows: list[Row]) -> Iterator[Target]:
    yield from _new_sizes(f"{norm} at new sizes", _where(rows, "time", "wall"), 4, 12)
    figure = _over(max, (_time_over(PYTORCH, row) for row in _where(rows, "time", "kernel")))
    yield Target(f"{norm} with dynamic=True: highest kernel time / {PYTORCH}", "at most", 1, figure)


def _dynamic_attention(rows: list[Row]) -> Iterator[Target]:
    return _new_sizes("attention at new lengths", rows, 3, 6)


def _decode(rows: list[Row]) -> Iterator[Target]:
    for row in rows:
        # Results stored by release 0.1.0 have PyTorch's cuDNN backend alone.
        figure = _time_over(PYTORCH, row) if fastest_way_of(PYTORCH) in row.details else None
        yield Target(f"decode step, {row.label}: median time / {PYTORCH}'s fastest", "at most", 2, figure)


def _paged_decode(rows: list[Row]) -> Iterator[Target]:
    figure = _over(max, (_compilations(LATER_STEPS, row) for row in rows))
    yield Target(f"paged decoding: compilations after the {FIRST_STEPS}", "at most", 0, figure)


def _encoder(rows: list[Row]) -> Iterator[Target]:
    figure = _over(max, (_time_over(KNOWN_LENGTH, row) for row in rows))
    yield Target(f"encoder: median step at a new length / {KNOWN_LENGTH}", "at most", 1.3, figure)
    # Without a count from the first process, the second's zero would prove nothing.
    counts = (None if COMPILATIONS in row.errors else _compilations(SECOND_PROCESS, row) for row in rows)
    yield Target("encoder: compilations in a new process", "at most", 0, _over(max, counts))


def _plan_cache(rows: list[Row]) -> Iterator[Target]:
    figure = _over(min, (row.ratio("first process", "second process") for row in rows))
    yield Target("first attention plan: first process / second process", "at least", 10, figure)


def _import(rows: list[Row]) -> Iterator[Target]:
    figure = _over(max, (row.figures.get("import cudnn_py") for row in rows))
    yield Target("import cudnn_py beyond NumPy, ms", "under", 100, figure)


def _memory(rows: list[Row]) -> Iterator[Target]:
    figure = _over(max, (row.ratio("peak", "results + workspace") for row in rows))
    yield Target("GPU memory of a call: highest peak / (results + workspace)", "at most", 1, figure)


def _growth(over: str, rows: list[Row]) -> Iterator[Target]:
    # The host's allocator takes and returns memory in arenas of 1 MiB, so its figure wavers by a few of those.
    for name, limit in (("device", 0), ("PyTorch's allocator", 0), ("host", 4)):
        figure = _over(max, (row.figures.get(name) for row in rows))
        yield Target(f"growth over {over}: {name}, MiB", "at most", limit, figure)


def _models(rows: list[Row]) -> Iterator[Target]:
    for row in rows:
        least = 1 if row.case["mode"] == "captured" else 0.9
        yield Target(f"training step, {row.label}: speed ratio", "at least", least, row.speed_ratio)


def _autograd(rows: list[Row]) -> Iterator[Target]:
    for row in _where(rows, "threads", "2"):
        yield Target(
            f"host time of {row.case['function']} under autograd / {PYTORCH}", "at most", 1.6, _time_over(PYTORCH, row)
        )


def _backend(rows: list[Row]) -> Iterator[Target]:
    speeds = (
        *(("ResNet-50", "eager", PYTORCH, 1.0), ("ResNet-50", "captured", PYTORCH, 1.3)),
        *(("ResNet-50", "captured", COMPILED, 0.95), ("Llama", "captured", PYTORCH, 1.1)),
    )
    for model, mode, rival, least in speeds:
        figure = _over(min, (row.ratio(rival, OURS) for row in _where(_where(rows, "model", model), "mode", mode)))
        yield Target(f"the backend on {model}, {mode}: speed over {rival}", "at least", least, figure)


def _first_step(rows: list[Row]) -> Iterator[Target]:
    for row in rows:
        yield Target(f"first step of {row.label}: time / {COMPILED}", "under", 1 / 3, _time_over(COMPILED, row))


def _jax(rows: list[Row]) -> Iterator[Target]:
    for row in rows:
        most = 1 if row.case["work"] == "attention" else 1.5
        yield Target(f"{row.label} under jit: time / {JAX}", "at most", most, _time_over(JAX, row))


def _graph_check(rows: list[Row]) -> Iterator[Target]:
    added = (None if row.errors else row.figures[WITH_CHECK] - row.figures[UNCHECKED] for row in rows)
    yield Target("ms that the check adds to building a graph with 2^26 outputs", "at most", 1000, _over(max, added))


def _fusions(rows: list[Row]) -> Iterator[Target]:
    one, both = "forward", "forward+backward"
    speeds = (
        *(("sinks", name, UNFUSED, 0.97) for name in (one, both)),
        *(("ALiBi", both, UNFUSED, 1.9), ("ALiBi", both, COMPILED, 1.25)),
        *(("add + RMS norm", one, PYTORCH, 1.3), ("add + RMS norm", one, COMPILED, 0.91)),
        ("add + RMS norm", both, PYTORCH, 1.4),
        *(("adaptive layer norm", one, COMPILED, 2), ("adaptive layer norm", both, PYTORCH, 1.5)),
        ("convolution + bias + residual + ReLU", one, PYTORCH, 1.9),
    )
    for fusion, name, rival, least in speeds:
        figure = _over(min, (row.ratio(rival, OURS) for row in _where(_where(rows, "fusion", fusion), "pass", name)))
        yield Target(f"{fusion}, {name}: speed over {rival}", "at least", least, figure)


def _fp8(rows: list[Row]) -> Iterator[Target]:
    for scales in ("tensor", "row"):
        figure = _over(min, (row.speed_ratio for row in _where(rows, "a scale for each", scales)))
        yield Target(f"FP8 Linear with a scale for each {scales}: lowest speed ratio", "at least", 0.97, figure)


def _float32_attention(rows: list[Row]) -> Iterator[Target]:
    figure = _over(max, (_time_over(PYTORCH, row) for row in rows))
    yield Target(f"float32 attention: highest time / {PYTORCH}", "at most", 4, figure)


_BY_SECTION: dict[str, Callable[[list[Row]], Iterator[Target]]] = {
    "host": _host,
    "batch_norm_training": _training,
    "batch_norm_inference": _inference,
    "multi_head_attention": _multi_head_attention,
    "attention": _attention,
    "fusions": _fusions,
    "fp8": _fp8,
    "float32_attention": _float32_attention,
    "batch_norm_random": _random_inference,
    "plan_cache": _plan_cache,
    "graph_check": _graph_check,
    "import": _import,
    "memory": _memory,
    "growth": partial(_growth, "repeated calls"),
    "autograd": _autograd,
    "models": _models,
    "backend": _backend,
    "first_step": _first_step,
    "jax": _jax,
    "decode": _decode,
    "paged_decode": _paged_decode,
    "dynamic_layer_norm": partial(_dynamic_norm, "layer norm"),
    "dynamic_rms_norm": partial(_dynamic_norm, "RMS norm"),
    "dynamic_attention": _dynamic_attention,
    "encoder": _encoder,
    "dynamic_growth": partial(_growth, "distinct sizes"),
}
