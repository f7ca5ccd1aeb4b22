"""Scaling and shifting each channel of row-major (N, C, positions) regions.

That is what batch norm does in inference with a variance of 1. It takes one pass, reads float32 parameters beside
half-type data, and its backward pass sums the parameters' gradients in float32.
"""

from __future__ import annotations

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import compute_type
from cudnn_py.arrays.spec import packed
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.batch_norm.arguments import BatchNormGrads, BatchNormInputs, BatchNormSaved, Settings
from cudnn_py.ops.batch_norm.routes import for_inference
from cudnn_py.ops.norms.arguments import NormGrads


def forward(
    recorder: Recorder,
    x: Region,
    y: Region,
    scale: Region | None,
    bias: Region | None = None,
    mean: Region | None = None,
) -> None:
    """`y = (x - mean) * scale + bias`."""
    with recorder.scope():
        _route(recorder, x).forward(recorder, BatchNormInputs(x, scale, bias, mean, _ones(recorder, x)), y, None)


def backward(recorder: Recorder, x: Region, dy: Region, scale: Region | None, grads: NormGrads) -> None:
    """The gradients of `x * scale + bias`. Only that of the scale depends on `x`."""
    with recorder.scope():
        saved = BatchNormSaved(None, _ones(recorder, x), None)
        _route(recorder, x).backward(recorder, BatchNormInputs(x, scale), dy, None, saved, BatchNormGrads(*grads, None))


def _route(recorder: Recorder, x: Region) -> Route:
    routes = for_inference(x.spec, Settings("spatial", eps=0.0, momentum=0.0, relu=False))
    avoids_compiling = recorder.dynamic and recorder.has_fixed_function
    return next(route for route in routes if not (avoids_compiling and route.compiles_for_each_size))


def _ones(recorder: Recorder, x: Region) -> Region:
    return staging.filled(recorder, packed(x.shape[1:2], compute_type(x.dtype)), 1)
