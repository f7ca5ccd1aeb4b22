"""The faults of the matmul and resample nodes."""

from cudnn_py.runtime.faults.fault import LATER, ON_H100, Engines, Lab, row


@row(
    name="matmul-described-heuristic",
    condition="the main heuristic on some matmuls outside attention, for a described GPU",
    effect="it divides by zero, which kills the process",
    route="Only the fallback heuristic is asked",
    evidence="measured with 9.10.2; 9.19.0 is free of it",
    versions=((9, 8), (9, 18)),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="matmul-own-sizes",
    condition="a matmul with each batch entry's own m, n or k, outside attention",
    effect="every engine ignores them",
    route="Graph refuses it; clear the padding of the operands instead",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="matmul-tf32",
    condition="a matmul of float32 data",
    effect="every engine rounds it to TF32, for errors near 3e-4",
    route="Graph refuses it unless allow_tf32 is True; Linear and Matmul use a 1x1 convolution or float64",
    capabilities=((8, 0), LATER),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="max-pool-backward-no-index",
    condition="channels-last max-pool backward without an index tensor",
    effect="planning kills the process",
    route="Graph refuses it; pass the index from resample(..., index=True)",
    evidence="measured with 9.19.0, planning for an H200; 9.29.0 finds no engine",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pooling-lowest",
    condition="a max-pooling window that holds only -inf",
    effect="its result is the lowest finite number. The graph's engine also drops NaN",
    route="Pooling corrects both, in a second pass. Graph cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="resample-bfloat16",
    condition="a resample node on bfloat16 with channels last",
    effect="it writes past the end of its output",
    route="Graph passes over that engine, and refuses to fuse other nodes with such a one. "
    "Pooling takes its fixed-function route",
    evidence=ON_H100,
    engines=(Engines("resample_fwd", (3,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError
