"""The speed ratios that open the manual's performance page, and those that the README repeats."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import geometric_mean
from typing import NamedTuple

from report.results import ALLOCATING, BOUND, COMPILED, JAX, OURS, PYTORCH, Results


class Work(NamedTuple):
    """The cases of a section whose label has each of `words`, and none of `but_not`. `ours` and `rival` are sides."""

    name: str
    section: str
    words: tuple[str, ...] = ()
    rival: str = PYTORCH
    ours: str = OURS
    but_not: tuple[str, ...] = ()
    is_headline: bool = False


class Line(NamedTuple):
    work: Work
    ratios: list[float]
    gpu: str

    @property
    def mean(self) -> float:
        return geometric_mean(self.ratios)


_BOTH = "forward+backward"
_WORK = (
    Work("layer and RMS norm", "norms", (_BOTH,), is_headline=True),
    Work("fused convolution, on one shape", "fusions", ("convolution", _BOTH), is_headline=True),
    Work("multi-head attention", "multi_head_attention", (_BOTH,), is_headline=True),
    Work("batch norm", "batch_norm_training", is_headline=True),
    Work("batch norm, inference", "batch_norm_random"),
    Work("attention in bfloat16", "attention", (_BOTH,), is_headline=True),
    Work("attention under jit, beside JAX", "jax", ("attention",), rival=JAX),
    Work("convolution", "convolution"),
    Work("FP8 product, a scale for each tensor", "fp8", ("tensor",)),
    Work("FP8 product, a scale for each row", "fp8", ("row",)),
    Work("max pooling", "operations", ("max pooling",)),
    Work("GELU", "operations", ("GELU",)),
    Work("softmax", "operations", ("softmax",), is_headline=True),
    Work("attention in float32", "float32_attention", (_BOTH,), is_headline=True),
    Work("CTC loss on new labels", "ctc", ("new",), is_headline=True),
    Work("models via torch.compile, in a CUDA graph", "backend", ("captured",), is_headline=True),
    Work("models via torch.compile, eager", "backend", ("eager",)),
    Work("models via torch.compile, beside Inductor", "backend", rival=COMPILED),
    Work("models without torch.compile, eager", "models", ("eager",), is_headline=True),
    Work("a bound run's time on the CPU", "host", ours=BOUND),
    Work("a plain call's time on the CPU", "host", ours=ALLOCATING, but_not=("forward", "backward")),
    Work("layer norm at a new size", "dynamic_layer_norm", ("wall",)),
    Work("decoding at a new length", "decode", is_headline=True),
)


def lines(recorded: Mapping[str, Results]) -> list[Line]:
    """`recorded` has the results that hold each section. Cases that lack one of the two sides are left out."""
    found = []
    for work in _WORK:
        results = recorded[work.section]
        rows = (row for row in results.sections[work.section].rows if all(word in row.label for word in work.words))
        rows = (row for row in rows if not any(word in row.label for word in work.but_not))
        ratios = [ratio for row in rows if (ratio := row.ratio(work.rival, work.ours))]
        found.append(Line(work, ratios, results.hardware["GPU"]))
    return found
