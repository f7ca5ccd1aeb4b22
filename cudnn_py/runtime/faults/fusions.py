"""The faults of fusions that the check in `Graph.build` would not survive, or could miss."""

from cudnn_py.runtime.faults.fault import ON_H100, Engines, Lab, row

_FORWARD, _DATA, _FILTER = "convolution_forward", "convolution_backward_data", "convolution_backward_filter"
_LAST = "channels_last"


def _cublaslt(graph: str) -> tuple[Engines, ...]:
    return Engines(graph, (0,), jit_only=False), Engines(graph, (), jit_only=True)


def _compiled(*kinds: str) -> tuple[Engines, ...]:
    return tuple(Engines(f"fused {kind}", ("runtime_compilation",)) for kind in kinds)


@row(
    name="convolution-fused-groups",
    condition="pointwise nodes after a grouped convolution or its data gradient, with a tensor of a narrower type than "
    "the operands', in which a group's channels take no multiple of 16 bytes",
    effect="the kernel faults",
    route="Graph passes over them. Give that tensor the operands' type",
    evidence=ON_H100,
    engines=_compiled(_FORWARD, _DATA),
)
def _(lab: Lab) -> None:
    dy, w = (lab.input(shape, "float32", _LAST) for shape in ((3, 32, 6, 5), (32, 4, 3, 3)))
    lab.output(lab.g.convolution_backward_data(dy, w, (3, 8, 6, 5), padding=1) * 3, "float16")
    lab.check_graph(allow_tf32=True)


@row(
    name="convolution-fused-input",
    condition="pointwise nodes before a convolution or its gradients, unless both operands are channels-last",
    effect="the kernel never ends",
    route="Graph passes over them, which leaves none. Use channels-last, or split the graph",
    evidence=ON_H100,
    engines=_compiled(_FORWARD, _DATA, _FILTER),
)
def _(lab: Lab) -> None:
    dy, w = lab.g.pointwise("neg", lab.input((3, 32, 6, 5)), dtype="float16"), lab.input((32, 32, 3, 3))
    lab.output(lab.g.convolution_backward_data(dy, w, (3, 32, 6, 5), padding=1))
    with lab.no_hang():
        lab.check_graph()


@row(
    name="convolution-fused-layouts",
    condition="pointwise nodes after a convolution, with a tensor in another order than channels-last, or one that "
    "broadcasts along some but not all of the batch and the positions (for a filter, the channels and the taps)",
    effect="the values are wrong, the kernel writes outside its arrays, or it faults",
    route="Graph passes over them, which mostly leaves none. Expand the operand, or split the graph",
    engines=_compiled(_FORWARD, _DATA, _FILTER),
)
def _(lab: Lab) -> None:
    x, w, scale = (lab.input(shape, layout=_LAST) for shape in ((2, 8, 6, 8), (8, 8, 1, 1), (2, 8, 1, 1)))
    lab.output(lab.g.convolution(x, w) * scale)
    lab.check_graph()


@row(
    name="graph-misaligned",
    condition="an input that was declared with an alignment below 16 bytes, except in a lone convolution on a "
    "precompiled engine",
    effect="the values are wrong, the kernel faults, or the launch fails",
    route="Graph copies such an input if its array is misaligned, and counts that copy in workspace_size",
    evidence="measured on an H200 with 9.19.0 and 9.27.0",
)
def _(lab: Lab) -> None:
    x, w = (lab.input(shape, layout=_LAST, alignment=2) for shape in ((2, 16, 6, 8), (8, 16, 1, 1)))
    lab.output(lab.g.pointwise("sin", lab.g.convolution(x, w)))
    lab.check_graph()


@row(
    name="convolution-fused-reduction",
    condition="a reduction after a convolution or one of its gradients, unless both operands are channels-last",
    effect="the operands are read as if they were channels-last, which the reduction may hide from the check",
    route="Graph passes over them, which leaves none. Use channels-last, or split the graph",
    evidence="measured on an H200 with 9.19.0",
    engines=_compiled(_FORWARD, _DATA, _FILTER),
)
def _(lab: Lab) -> None:
    y = lab.g.convolution(lab.input((1, 16, 5, 5)), lab.input((8, 16, 1, 1)))
    lab.output(lab.g.reduce("add", lab.g.pointwise("softplus_fwd", y), (2, 3)))
    lab.check_graph()


@row(
    name="matmul-fp8-constants",
    condition="a matmul of FP8 data whose result is multiplied by constants",
    effect="the kernel makes an illegal access",
    route="Graph passes over that engine. Scales that are inputs do not count as constants",
    engines=_cublaslt("fused matmul"),
)
def _(lab: Lab) -> None:
    x, w = lab.input((1, 256, 512), "float8_e4m3fn"), lab.input((1, 512, 384), "float8_e4m3fn", "keys")
    lab.output(x @ w * 0.5 * 0.25)
    lab.check_graph(only_named=True)


@row(
    name="matmul-narrowed-result",
    condition="a matmul of float32 data whose result is stored in a half type",
    effect="the kernel writes outside its workspace",
    route="Graph passes over that engine",
    engines=_cublaslt("matmul"),
)
def _(lab: Lab) -> None:
    lab.output(lab.input((256, 16), "float32") @ lab.input((144, 16), "float32").mT, "float16")
    lab.check_graph(only_named=True, allow_tf32=True)


@row(
    name="norm-backward-add",
    condition="an input like x that is added to a layer or RMS norm's gradient of x, and no other node",
    effect="the kernel faults, or the launch is refused",
    route="Graph refuses it, and AddLayerNorm and AddRMSNorm add in a step of their own",
    evidence="measured on an H200 with 9.19.0; 9.27.0 is free of it",
    versions=((9,), (9, 26)),
)
def _(lab: Lab) -> None:
    dy, x, other, scale = (lab.input(shape, "float32") for shape in (*[(24, 1024)] * 3, (1024,)))
    mean, inv_std = (lab.input((24, 1), "float32") for _ in range(2))
    dx, *others = lab.g.norm_backward("layer", dy, x, scale, mean=mean, inv_std=inv_std)
    for result in (dx + other, *others):
        lab.output(result)
    lab.check_graph(most=4)


@row(
    name="norm-backward-fused",
    condition="any other use of a layer or RMS norm's gradient of x that only feeds other nodes",
    effect="the kernel faults, or the launch is refused",
    route="Graph refuses it; make that gradient an output, and go on in another graph",
    evidence="measured on an H200 with 9.19.0 and 9.27.0",
)
def _(lab: Lab) -> None:
    dy, x, scale = (lab.input(shape, "float32") for shape in ((24, 1024), (24, 1024), (1024,)))
    mean, inv_std = (lab.input((24, 1), "float32") for _ in range(2))
    dx, *others = lab.g.norm_backward("layer", dy, x, scale, mean=mean, inv_std=inv_std)
    for result in (lab.g.pointwise("max", dx, 0.25), *others):
        lab.output(result)
    lab.check_graph(most=4)


@row(
    name="norm-fused-order",
    condition="a pointwise node after a layer or RMS norm, whose first operand is an input of the norm's shape",
    effect="the kernel faults",
    route="Graph swaps the operands of add, mul, min and max, and refuses the others. Put the norm's result first",
    evidence="measured on an H100 and an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    x, scale, other = (lab.input(shape) for shape in ((2, 6, 1024), (1, 1, 1024), (2, 6, 1024)))
    lab.output(other - lab.g.norm("layer", x, scale), "float16")
    lab.check_graph()


@row(
    name="resample-fused-input",
    condition="pooling, upsampling or their gradient, of another node's result",
    effect="the output is never written, or the kernel faults",
    route="Graph refuses it; compute that result in a graph of its own",
    evidence="measured on an H100 and an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    lab.output(lab.g.resample("max", -lab.input((2, 8, 8, 8), layout=_LAST), 2))
    lab.check_graph()


@row(
    name="sdpa-strided-heads",
    condition="fused attention whose q, k, v or result has a stride other than 1 along the head's size",
    effect="asking for an engine kills the process",
    route="Graph refuses it; keep each head's values adjacent",
    evidence="measured with 9.19.0 and 9.27.0, for a described H200; 9.29.0 does not crash",
    versions=((9,), (9, 28)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    q, k = (lab.input((1, 4, 128, 64)) for _ in "qk")
    lab.output(lab.g.attention(q, k, lab.input((1, 4, 128, 64), layout="keys")))
    lab.plan_graph()
