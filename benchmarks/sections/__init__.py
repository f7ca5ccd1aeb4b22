"""The list of sections. A section's module is imported only when it runs, since most need PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from report.results import Row

Case = tuple[dict[str, str], Callable[[Row], None]]
"""A row's labels, and the function that measures it and fills it in."""

COMPILING_SECONDS = 600  # Inductor takes minutes for a whole model on a slow host


class Entry(NamedTuple):
    """`cases` names a function that lists the section's cases. Its docstring is printed as the method."""

    cases: str
    title: str
    unit: str = "ms"
    default: bool = True
    own_process: bool = False
    seconds: int = 120
    """After these, a case counts as hung."""


SECTIONS = {
    "host": Entry("host:cases", "Host time per call", "µs"),
    "batch_norm_training": Entry("batch_norm:training", "Batch-norm training"),
    "batch_norm_inference": Entry("batch_norm:inference", "Batch-norm inference"),
    "multi_head_attention": Entry("multi_head_attention:cases", "Multi-head attention"),
    "attention": Entry("attention:cases", "Fused attention"),
    "plan_cache": Entry("startup:plan_cache", "Plans from the disk cache"),
    "graph_check": Entry("startup:graph_check", "The check in Graph.build", default=False),
    "import": Entry("startup:importing", "Import"),
    "memory": Entry("memory:peaks", "GPU memory of a call", "MiB"),
    "growth": Entry("memory:growth", "Memory over repeated calls", "MiB"),
    "norms": Entry("norms:cases", "Layer and RMS norm", default=False),
    "fusions": Entry("fusions:cases", "Fusions", default=False),
    "fp8": Entry("fp8:cases", "FP8 Linear", default=False),
    "float32_attention": Entry("attention:float32", "Attention in float32", default=False),
    "batch_norm_random": Entry("batch_norm:random_inference", "Batch-norm inference on random shapes", default=False),
    "operations": Entry("operations:cases", "Other operations", default=False),
    "ctc": Entry("ctc:cases", "CTC loss", default=False),
    "convolution": Entry("convolution:half", "Convolution, float16", default=False),
    "convolution_tf32": Entry("convolution:tf32", "Convolution, TF32", default=False),
    "fused_statistics": Entry("fused_statistics:cases", "Batch norm's sums in the convolution", default=False),
    "autograd": Entry("autograd:cases", "Host time under autograd", "µs", default=False),
    "models": Entry("models:cases", "Training steps", default=False),
    "backend": Entry("models:backend", "The backend", default=False, own_process=True, seconds=COMPILING_SECONDS),
    "first_step": Entry("models:first_steps", "The first step", "s", default=False, seconds=COMPILING_SECONDS),
    # These follow the fixed shapes, whose routes would depend on the sizes that they leave in cudnn_py's memory.
    "decode": Entry("decode:cases", "Decoding at new key lengths"),
    "paged_decode": Entry("decode:paged", "Paged decoding at new sizes", default=False),
    "dynamic_layer_norm": Entry("norms:dynamic_layer", "Layer norm at new sizes", default=False),
    "dynamic_rms_norm": Entry("norms:dynamic_rms", "RMS norm at new sizes", default=False),
    "dynamic_attention": Entry("attention:dynamic", "Attention at new lengths", default=False),
    "encoder": Entry("encoder:cases", "An encoder at new lengths", default=False),
    "dynamic_growth": Entry("memory:dynamic_growth", "Memory over distinct sizes", "MiB", default=False),
    # PyTorch would reuse the engines that it chose for the same shapes without timing them.
    "convolution_autotune": Entry("convolution:autotuned", "Convolution, autotuned", default=False, own_process=True),
    # Last, since a thread of XLA's would spoil the captures of later sections.
    "jax": Entry("with_jax:cases", "JAX", "µs", default=False, own_process=True),
}
