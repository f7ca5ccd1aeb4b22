"""The faults of convolution. An engine that was measured on one release is taken to keep its index in others."""

from cudnn_py.runtime.faults.fault import IN_PYTORCH, LATER, ON_H100, Engines, Lab, row

_FORWARD, _DATA, _FILTER = "convolution_forward", "convolution_backward_data", "convolution_backward_filter"
_PASSED_OVER = "Graph and the operations pass over them"

SOUND_CUBLAS = (13, 6, 1)
"""The first cuBLAS without the fault "convolution-cublas"."""


@row(
    name="convolution-3d-data-gradient",
    condition="the data gradient of a 3-D convolution",
    effect="some values are wrong",
    route=_PASSED_OVER,
    evidence=IN_PYTORCH,
    engines=(Engines(_DATA, (23,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-3d-forward",
    condition="a forward 3-D convolution of any type",
    effect="some values are wrong",
    route=_PASSED_OVER,
    evidence=IN_PYTORCH,
    versions=((9, 8), (9, 14)),
    engines=(Engines(_FORWARD, (23,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-3d-half",
    condition="3-D convolution in float16 or bfloat16",
    effect="some kernels give wrong values",
    route="Convolution goes through float32. Graph passes over that engine, and refuses to fuse other nodes with "
    "such a convolution; or use cuDNN 9.15 or later",
    evidence=IN_PYTORCH,
    versions=((9, 8), (9, 14)),
    engines=(Engines(_FORWARD, (23,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-cublas",
    condition="a convolution or its gradients on the engines that call cuBLAS, where that is older than 13.6.1",
    effect="the kernel faults",
    route=_PASSED_OVER,
    evidence=IN_PYTORCH,
    versions=((9, 23), LATER),
    capabilities=((12, 0), (12, 0)),
    engines=(Engines(_FORWARD, (58,)), Engines(_DATA, (63,)), Engines(_FILTER, (63,))),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-described-heuristic",
    condition="the main heuristic on a convolution, for a described GPU",
    effect="it kills the process",
    route="Only the fallback heuristic is asked",
    evidence="measured planning for a B200: with 9.8.0 and 9.10.2 on a machine without a GPU, and with 9.19.0 "
    "beside an H100 or an H200",
    capabilities=((10, 0), (10, 9)),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-minus-infinity",
    condition="a float16 convolution, alone or with a bias",
    effect="a result that is -inf, or overflows to it, comes out as 0",
    route=f"{_PASSED_OVER}. ConvolutionDescriptor leaves the kernel to cuDNN",
    evidence=ON_H100,
    engines=(Engines(_FORWARD, (47,)), Engines(f"fused {_FORWARD}", (32,))),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-relu-nan",
    condition="a 1x1 convolution with a bias and a ReLU",
    effect="some of its kernels give 0 for NaN",
    route=_PASSED_OVER,
    evidence=ON_H100,
    engines=(Engines(f"fused {_FORWARD}", (39,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-varying",
    condition="a forward convolution",
    effect="the results differ from run to run, though the engine's notes do not say so",
    route=_PASSED_OVER,
    evidence=IN_PYTORCH,
    versions=((9, 23, 1), (9, 23)),
    capabilities=((8, 6), (8, 6)),
    engines=(Engines(_FORWARD, (5,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="convolution-winograd-nan",
    condition="a half-type convolution or its data gradient",
    effect="some of their kernels give -inf for NaN and inf",
    route=_PASSED_OVER,
    evidence=ON_H100,
    engines=tuple(Engines(fused + kind, ("winograd",)) for kind in (_FORWARD, _DATA) for fused in ("", "fused ")),
)
def _(lab: Lab) -> None:
    raise NotImplementedError
