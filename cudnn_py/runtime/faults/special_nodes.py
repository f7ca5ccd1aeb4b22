"""The faults of bands, concatenation, batch-norm finalize, grouped matmul, RoPE and slices."""

from typing import Any

from cudnn_py.runtime.faults.fault import LATER, Engines, Lab, row

_LAST = "channels_last"
_ON_BOTH, _ON_9_27 = "measured on an H200 with 9.19.0 and 9.27.0", "measured on an H200 with 9.27.0"
_IN_PLANNING = "measured with 9.19.0 and 9.27.0, for a described H200"


def _image(lab: Lab) -> Any:
    return lab.input((2, 32, 8, 8), layout=_LAST)


def _convolved(lab: Lab, x: Any) -> Any:
    return lab.g.convolution(x, lab.input((32, x.shape[1], 1, 1), layout=_LAST))


def _grouped(lab: Lab, **options: Any) -> Any:
    x, w = lab.input((1, 256, 128)), lab.input((2, 128, 256), layout="keys")
    return lab.g.grouped_matmul(x, w, lab.input([[[0]], [[100]]], "int32"), **options)


def _rotated(lab: Lab) -> list[Any]:
    angles = lab.input((100, 1, 1, 64), "float32")
    return [lab.g.rope(lab.input((2, 2, 100, 64)), angles) for _ in "qk"]


@row(
    name="band-first-operand",
    condition="a pointwise node in attention that reads an expanded band, unless its first operand is the scores",
    effect="asking for an engine kills the process",
    route="Graph swaps the operands of add, mul, min and max, and refuses the others. Put the scores first",
    evidence=_IN_PLANNING,
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    q, k, v, band = (lab.input((2, 2, 64, 32)) for _ in range(4))
    lab.output(lab.g.attention(q, k, v, lambda scores: lab.g.expand_band(band, 64) - scores))
    lab.plan_graph()


@row(
    name="band-more-queries",
    condition="contracting a band from more queries than keys",
    effect="the kernel writes outside its workspace",
    route="Graph refuses it; pad the keys, and mask those",
)
def _(lab: Lab) -> None:
    g, (q, y, dy) = lab.g, (lab.input((1, 2, 128, 64)) for _ in range(3))
    k, v = (lab.input((1, 2, 64, 64), layout="keys") for _ in range(2))
    dots = lab.output(g.reduce("add", dy * y, -1) * 1)
    scores = q @ k * 0.125 + g.expand_band(lab.input((1, 2, 128, 32)), 64)
    p = g.pointwise("exp", scores - lab.input((1, 2, 128, 1), "float32"))
    lab.output(p.mT @ dy, "float16")
    lab.output(g.contract_band(ds := (dy @ v - dots) * p, 32), "float16")
    lab.output((ds := ds * 0.125).mT @ q, "float16")
    lab.output(g.pointwise("identity", lab.output(ds @ k.mT)), "float16")
    list(lab.launches())


@row(
    name="concatenate-computed",
    condition="a concatenation with a pointwise node's result among its parts",
    effect="asking for an engine kills the process, or the build or the kernel never ends",
    route="Graph refuses it; compute that part in a graph of its own",
    evidence=_ON_BOTH,
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    y = _convolved(lab, _image(lab))
    lab.output(lab.g.concatenate([y, -y]), "float16")
    lab.plan_graph()


@row(
    name="concatenate-partial",
    condition="a concatenation after a convolution",
    effect="only the convolution's part is written, and at the start of the output",
    route="Graph copies the other parts, and tells the kernel that the output starts where that part belongs",
    evidence=_ON_BOTH,
)
def _(lab: Lab) -> None:
    lab.output(lab.g.concatenate([_image(lab), _convolved(lab, _image(lab))]))
    lab.check_graph()


@row(
    name="concatenate-placement",
    condition="a concatenation, unless it joins inputs to a convolution's virtual result, in a channels-last output "
    "that no node reads, where each part's channels take a multiple of 16 bytes",
    effect="the kernel faults, or the values are wrong",
    route="Graph refuses it; join those arrays outside the graph",
)
def _(lab: Lab) -> None:
    lab.output(_convolved(lab, lab.g.concatenate([_image(lab), _image(lab)])))
    lab.check_graph()


@row(
    name="finalize-repeated-operand",
    condition="a batch_norm_finalize that is given one tensor for several of its operands",
    effect="the kernel makes an illegal access",
    route="Graph refuses it; declare the array once for each operand",
)
def _(lab: Lab) -> None:
    x = lab.input(lab.np.ones((1, 64, 1, 1)), "float32", _LAST)
    for result in lab.g.batch_norm_finalize(x, x, x, x, count=64, running_mean=x, running_var=x):
        lab.output(result)
    lab.check_graph()


@row(
    name="grouped-matmul-computed",
    condition="a grouped matmul whose starts or tokens are another node's result",
    effect="the kernel makes an illegal access",
    route="Graph refuses it; compute them in a graph of their own",
    evidence=_ON_9_27,
)
def _(lab: Lab) -> None:
    tokens = lab.g.pointwise("identity", lab.input(lab.np.arange(256)[None, :, None], "int64"), dtype="int64")
    lab.output(_grouped(lab, tokens=tokens), "float16")
    lab.check_graph()


@row(
    name="grouped-matmul-operand",
    condition="a pointwise node after a grouped matmul, with an input that varies along both rows and columns",
    effect="the values are wrong, for some or all starts",
    route="Graph passes over that engine, which leaves none in 9.19. Use a later cuDNN, or split the graph",
    evidence=_ON_BOTH,
    engines=(Engines("fused moe_grouped_matmul", (7,), versions=((9, 19), LATER)),),
)
def _(lab: Lab) -> None:
    lab.output(_grouped(lab) * lab.input((1, 256, 256)))
    lab.check_graph()


@row(
    name="grouped-matmul-tokens",
    condition="a grouped matmul that gathers its rows by int32 tokens",
    effect="the kernel reads them as int64, and so reads far outside x",
    route="Graph refuses it; give int64 tokens",
    evidence="measured on an H200 with 9.19.0; 9.27.0 is right",
    versions=((9,), (9, 26)),
)
def _(lab: Lab) -> None:
    lab.output(_grouped(lab, tokens=lab.input(lab.np.arange(256)[None, ::-1, None], "int32")), "float16")
    lab.check_graph()


@row(
    name="rope-virtual",
    condition="a rope whose result is no output",
    effect="cuDNN builds a plan, but refuses to launch it",
    route="Graph refuses it; give the rotated q and k to output()",
    evidence=_ON_9_27,
    versions=((9, 24), LATER),
)
def _(lab: Lab) -> None:
    lab.output(lab.g.sdpa(*_rotated(lab), lab.input((2, 2, 100, 64)))[0])
    lab.check_graph()


@row(
    name="sdpa-node-layout",
    condition="an sdpa or rope node on a tensor whose last axis has a stride other than 1, or whose rows do not start "
    "at multiples of 16 bytes",
    effect="the values are wrong, or the kernel faults",
    route="Graph refuses it; keep each head's values adjacent",
    evidence=_ON_BOTH,
)
def _(lab: Lab) -> None:
    y = lab.g.sdpa(*(lab.input((2, 2, 100, 64)) for _ in "qkv"))[0]
    lab.output(y, strides=(12800, 1, 128, 2))
    lab.check_graph()


@row(
    name="slice-misaligned",
    condition="a slice whose first element does not lie at a multiple of 16 bytes",
    effect="the values are wrong, or the kernel faults",
    route="Graph refuses it; declare the part as an input of its own, with its alignment",
    evidence=_ON_9_27,
    versions=((9, 22), LATER),
)
def _(lab: Lab) -> None:
    lab.output(lab.g.slice(lab.input((1, 64, 96)), lab.np.s_[:, :, 3:67]) @ lab.input((1, 64, 32)))
    lab.check_graph()
