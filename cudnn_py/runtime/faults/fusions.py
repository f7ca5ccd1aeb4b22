"""The faults of fusions that can crash, which the check in `Graph.build` would not survive."""

from cudnn_py.runtime.faults.fault import Engines, Lab, row

_FORWARD, _DATA, _FILTER = "convolution_forward", "convolution_backward_data", "convolution_backward_filter"


@row(
    name="convolution-fused-layouts",
    condition="pointwise nodes after a convolution, with a tensor in another order than channels-last, or one that "
    "broadcasts along some but not all of the batch and the positions (for a filter, the channels and the taps)",
    effect="the values are wrong, the kernel writes outside its arrays, or it faults",
    route="Graph passes over them, which mostly leaves none. Expand the operand, or split the graph",
    engines=tuple(Engines(f"fused {kind}", ("runtime_compilation",)) for kind in (_FORWARD, _DATA, _FILTER)),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="matmul-fp8-constants",
    condition="a matmul of FP8 data whose result is multiplied by constants",
    effect="the kernel makes an illegal access",
    route="Graph passes over that engine. Scales that are inputs do not count as constants",
    engines=(Engines("fused matmul", (0,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="matmul-narrowed-result",
    condition="a matmul of float32 data whose result is stored in a half type",
    effect="the kernel writes outside its workspace",
    route="Graph passes over that engine",
    engines=(Engines("matmul", (0,)),),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="norm-backward-fused",
    condition="a layer or RMS norm's gradient of x that only feeds other nodes",
    effect="the kernel faults, or the launch is refused",
    route="Graph refuses it; make that gradient an output, and go on in another graph",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="resample-fused-input",
    condition="pooling or upsampling of another node's result",
    effect="the output is never written, or the kernel faults",
    route="Graph refuses it; compute that result in a graph of its own",
    evidence="measured on an H100 and an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    raise NotImplementedError
