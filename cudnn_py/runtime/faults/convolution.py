"""The faults of convolution. An engine that was measured on one release is taken to keep its index in others."""

from typing import Any, NamedTuple

import numpy as np

from cudnn_py.runtime.faults.fault import IN_PYTORCH, LATER, ON_H100, Engines, Lab, row

_FORWARD, _DATA, _FILTER = "convolution_forward", "convolution_backward_data", "convolution_backward_filter"
_PASSED_OVER = "Graph and the operations pass over them"

SOUND_CUBLAS = (13, 6, 1)
"""The first cuBLAS without the fault "convolution-cublas"."""


class _Shapes(NamedTuple):
    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: int | tuple[int, int] = 1
    padding: int = 0
    dilation: int | tuple[int, int] = 1


_LAST = "channels_last"
_TYPES, _LAYOUTS = ("float16", "bfloat16", "float32"), ("packed", _LAST)
_ONE_BY_ONE = _Shapes((4, 64, 8, 8), (32, 64, 1, 1)), _Shapes((1, 12, 5, 7), (20, 12, 1, 1))
_VOLUMES = _Shapes((2, 8, 5, 5, 5), (8, 8, 3, 3, 3), padding=1), _Shapes((1, 16, 6, 34, 22), (16, 16, 1, 3, 3))
_NO_CASE = "the report gives no case that fails, so this does not show that the fault is gone"


def _convolution(lab: Lab, kind: str, shapes: _Shapes, dtype: str, layout: str) -> Any:
    """Add a node of that kind, on normal values."""
    options = {"stride": shapes.stride, "padding": shapes.padding, "dilation": shapes.dilation}
    if kind == _FORWARD:
        return lab.g.convolution(lab.input(shapes.x, dtype, layout), lab.input(shapes.w, dtype, layout), **options)
    dy = lab.dnn.Convolution(**options).infer(*(lab.dnn.TensorSpec(own, dtype) for own in (shapes.x, shapes.w))).shape
    given, wanted = (shapes.w, shapes.x) if kind == _DATA else (shapes.x, shapes.w)
    return getattr(lab.g, kind)(lab.input(dy, dtype, layout), lab.input(given, dtype, layout), wanted, **options)


def _check_values(lab: Lab, kind: str, shapes: _Shapes, dtype: str, layout: str) -> None:
    lab.output(_convolution(lab, kind, shapes, dtype, layout), dtype)
    lab.check_graph("float16" if dtype == "float32" else dtype, only_named=True, allow_tf32=True)  # TF32's digits


def _check_not_lost(lab: Lab, value: float, shapes: _Shapes, dtype: str, layout: str, ending: str) -> None:
    """Convolve one such value among zeros with a weight of 4."""
    x = np.zeros(shapes.x)
    x.flat[0] = value
    operands = lab.input(x, dtype, layout), lab.input(np.full(shapes.w, 4), dtype, layout)
    y = lab.g.convolution(*operands, stride=shapes.stride, padding=shapes.padding, dilation=shapes.dilation)
    if ending:
        y += lab.input(np.zeros((1, shapes.w[0], 1, 1)), dtype, layout)
    lab.output(lab.g.pointwise("relu_fwd", y) if ending == "relu" else y, dtype)
    lab.check_not_lost(only_named=True, allow_tf32=True)


@row(
    name="convolution-3d-data-gradient",
    condition="the data gradient of a 3-D convolution",
    effect="some values are wrong",
    route=_PASSED_OVER,
    evidence=IN_PYTORCH,
    engines=(Engines(_DATA, (23,)),),
)
def _(lab: Lab) -> None:
    lab.remark = _NO_CASE
    lab.for_each(_check_values, [_DATA], _VOLUMES, _TYPES, _LAYOUTS)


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
    lab.remark = _NO_CASE
    lab.for_each(_check_values, [_FORWARD], _VOLUMES, _TYPES, _LAYOUTS)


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
    line, w = lab.normal((1, 16, 1, 1, 722), "bfloat16"), lab.normal((16, 16, 1, 3, 3), "bfloat16")
    x = lab.g.input("x", lab.dnn.TensorSpec((1, 16, 124, 1282, 722), "bfloat16"))  # the size that was reported
    lab.output(lab.g.convolution(x, lab.g.input("w", w)), "bfloat16")
    y = next(lab.plans(only_named=True)).bind(lab.repeated(line, x.shape), lab.dnn.asarray(w))()
    expected = lab.dnn.reference.convolution(line.repeat(3, 3), w)[0, :, 0, 0]
    lab.compare(lab.last_rows(y), expected[:, None].repeat(124, 1), "bfloat16")


@row(
    name="convolution-channels-first",
    condition="a lone convolution or one of its gradients on a JIT-only cuDNN, unless all tensors are channels-last",
    effect="it succeeds with wrong values",
    route="Graph passes over them, which leaves none. The operations copy to channels-last there",
    evidence="measured on an H200 with 9.27.0",
    engines=tuple(Engines(kind, ("runtime_compilation",)) for kind in (_FORWARD, _DATA, _FILTER)),
)
def _(lab: Lab) -> None:
    lab.output(_convolution(lab, _FORWARD, _Shapes((1, 8, 5, 6), (16, 8, 3, 3), padding=1), "float16", "packed"))
    lab.require_jit_only()
    lab.check_graph()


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
    lab.remark = _NO_CASE
    lab.for_each(_check_values, (_FORWARD, _DATA, _FILTER), _ONE_BY_ONE[:1], _TYPES, _LAYOUTS)


@row(
    name="convolution-described-heuristic",
    condition="the main heuristic on a convolution, for a described GPU",
    effect="it kills the process",
    route="Only the fallback heuristic is asked",
    evidence="measured planning for a B200: with 9.8.0 and 9.10.2 on a machine without a GPU, and with 9.19.0 "
    "beside an H100 or an H200",
    capabilities=((10, 0), (10, 9)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    lab.require_full_library()
    lab.remark = "" if lab.has_gpu() else "from 9.11 on, it shows only beside a real GPU"
    for kind in (_DATA, _FORWARD):
        lab.new_graph()
        lab.output(_convolution(lab, kind, _VOLUMES[0], "float16", _LAST), "float16")
        lab.plan_graph("B200")


@row(
    name="convolution-minus-infinity",
    condition="a float16 convolution, alone or with a bias",
    effect="a result that is -inf, or overflows to it, comes out as 0",
    route=f"{_PASSED_OVER}. ConvolutionDescriptor leaves the kernel to cuDNN",
    evidence=ON_H100,
    engines=(Engines(_FORWARD, (47,)), Engines(f"fused {_FORWARD}", (32,))),
)
def _(lab: Lab) -> None:
    small = _Shapes((3, 8, 4, 3), (8, 8, 2, 2), stride=(1, 3), dilation=(1, 2))
    stem = _Shapes((2, 3, 32, 32), (16, 3, 7, 7), stride=2, padding=3)
    lab.for_each(_check_not_lost, [-6e4], (small, stem), ["float16"], [_LAST], ("", "bias"))


@row(
    name="convolution-relu-nan",
    condition="a 1x1 convolution with a bias and a ReLU",
    effect="some of its kernels give 0 for NaN",
    route=_PASSED_OVER,
    evidence=ON_H100,
    engines=(Engines(f"fused {_FORWARD}", (39,)),),
)
def _(lab: Lab) -> None:
    lab.for_each(_check_not_lost, [np.nan], _ONE_BY_ONE, _TYPES, [_LAST], ["relu"])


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
    def repeat(lab: Lab, shapes: _Shapes) -> None:
        lab.output(_convolution(lab, _FORWARD, shapes, "float16", "packed"), "float16")
        plan, arrays = next(lab.plans(only_named=True)), lab.arrays()
        lab.expect(len({lab.read(plan(*arrays)).tobytes() for _ in range(10)}) == 1, "the results differ")

    of_mobilenet = _Shapes((4, 96, 112, 112), (96, 1, 3, 3), 2, 1), _Shapes((4, 144, 56, 56), (144, 1, 3, 3), 1, 1)
    lab.remark = _NO_CASE
    lab.for_each(repeat, of_mobilenet)


@row(
    name="convolution-winograd-nan",
    condition="a half-type convolution or its data gradient",
    effect="some of their kernels give -inf for NaN and inf",
    route=_PASSED_OVER,
    evidence=ON_H100,
    engines=tuple(Engines(fused + kind, ("winograd",)) for kind in (_FORWARD, _DATA) for fused in ("", "fused ")),
)
def _(lab: Lab) -> None:
    shapes = [_Shapes((2, 32, 12, 12), (32, channels, 3, 3), padding=1) for channels in (1, 32)]
    lab.for_each(_check_not_lost, (np.nan, np.inf), shapes, _TYPES[:2], ["packed"], ("", "bias", "relu"))
