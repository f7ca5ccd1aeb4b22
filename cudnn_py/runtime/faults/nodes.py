"""The faults of the matmul, norm and resample nodes."""

import numpy as np

from cudnn_py.runtime.faults.fault import LATER, ON_H100, Engines, Lab, row

_LAST = "channels_last"


@row(
    name="instance-norm-stream",
    condition="instance norm's backward on several samples, on a non-blocking stream or in a CUDA graph",
    effect="the samples' gradients of the scale and the bias are added up on the default stream, so they are wrong",
    route="Graph and the operations pass over that engine. The other needs the gradient of x in the type of x",
    evidence="measured on an H200 with 9.19.0. That launch has no stream in 9.21.1 either, but has one in 9.22.0",
    versions=((9,), (9, 21)),
    engines=(Engines("norm_backward", (0,)),),
)
def _(lab: Lab) -> None:
    dy, x = (lab.input((4, 8, 4, 4), layout=_LAST) for _ in range(2))
    scale, mean, inv_std = (lab.input((rows, 8, 1, 1), "float32", _LAST) for rows in (1, 4, 4))
    for gradient in lab.g.norm_backward("instance", dy, x, scale, mean=mean, inv_std=inv_std, dtype="float16"):
        lab.output(gradient)
    lab.check_captured()


@row(
    name="matmul-described-heuristic",
    condition="the main heuristic on some matmuls outside attention, for a described GPU",
    effect="it divides by zero, which kills the process",
    route="Only the fallback heuristic is asked",
    evidence="measured with 9.10.2; 9.19.0 is free of it",
    versions=((9, 8), (9, 18)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    lab.require_full_library()
    lab.output(lab.input((1, 4096, 2048)) @ lab.input((1, 2048, 768)), "float16")
    lab.plan_graph()


@row(
    name="matmul-batched-index",
    condition="gen_index along the batch or the rows after a matmul with several matrices, outside attention",
    effect="the index is too low by 1 in some rows of the later matrices, which may be too few for the check to notice",
    route="Graph refuses it; pass the indices as an input",
    evidence="measured on an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    y = lab.input((3, 16, 16)) @ lab.input((3, 16, 48))
    lab.output(y + lab.g.pointwise("gen_index", y, axis=0) * 8)
    lab.check_graph()


@row(
    name="matmul-own-sizes",
    condition="a matmul with each batch entry's own m, n or k, outside attention",
    effect="every engine ignores them",
    route="Graph refuses it; clear the padding of the operands instead",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    a, b, k = lab.input((2, 48, 64)), lab.input((2, 64, 32)), lab.input([[[32]], [[64]]], "int32")
    lab.output(lab.g.matmul(a, b, k=k), "float16")
    lab.check_graph()


@row(
    name="matmul-tf32",
    condition="a matmul of float32 data",
    effect="every engine rounds it to TF32, for errors near 3e-4",
    route="Graph refuses it unless allow_tf32 is True; Linear and Matmul use a 1x1 convolution or float64",
    capabilities=((8, 0), LATER),
)
def _(lab: Lab) -> None:
    lab.output(lab.input((2, 48, 64), "float32") @ lab.input((2, 64, 32), "float32"))
    claims_float32 = lab.g.is_supported(check=False)
    lab.check_graph("float32", allow_tf32=not claims_float32)


@row(
    name="max-pool-backward-no-index",
    condition="channels-last max-pool backward without an index tensor",
    effect="planning kills the process",
    route="Graph refuses it; pass the index from resample(..., index=True)",
    evidence="measured with 9.19.0, planning for an H200; 9.27.0 and 9.29.0 find no engine",
    versions=((9,), (9, 26)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    dy, x, y = (lab.input((2, 8, side, side), layout=_LAST) for side in (2, 4, 2))
    lab.output(lab.g.resample_backward("max", dy, x.shape, 2, x=x, y=y), "float16")
    lab.plan_graph()


@row(
    name="pooling-lowest",
    condition="a max-pooling window that holds only -inf",
    effect="its result is the lowest finite number. The graph's engine also drops NaN",
    route="Pooling corrects both, in a second pass. Graph cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    values = np.full((2, 8, 8, 8), -np.inf, "float16")
    values[1, 1, 3, 3] = np.nan
    lab.output(lab.g.resample("max", lab.input(values, layout=_LAST), 3, stride=2, padding=1), "float16")
    lab.check_graph()
    x, y = lab.put(values[:1]), lab.blank(lab.dnn.TensorSpec((1, 8, 4, 4), "float16"))
    pairs = [(lab.dnn.TensorDescriptor(array.spec.shape, array.spec.dtype), array) for array in (x, y)]
    lab.dnn.PoolingDescriptor("max", (2, 2)).forward(lab.dnn.Handle(), *pairs)
    lab.compare(y, values[:1, :, :4, :4], "float16", "cudnnPoolingForward's result")


@row(
    name="resample-bfloat16",
    condition="a resample node on bfloat16 with channels last",
    effect="it writes past the end of its output",
    route="Graph passes over that engine, and refuses to fuse other nodes with such a one. "
    "Pooling takes its fixed-function route",
    evidence=ON_H100,
    engines=(Engines("resample_fwd", (3,), jit_only=False), Engines("resample_fwd", (2,), jit_only=True)),
)
def _(lab: Lab) -> None:
    for mode, shape, window, padding in (("max", (2, 8, 8, 10), 3, (1, 2)), ("avg", (2, 16, 7, 7), 7, (0, 0))):
        lab.new_graph()
        x = lab.input(shape, "bfloat16", _LAST)
        lab.output(lab.g.resample(mode, x, window, stride=2, padding=[padding] * 2), "bfloat16")
        lab.check_graph("bfloat16")
