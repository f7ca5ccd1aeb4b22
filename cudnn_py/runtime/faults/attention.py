"""The faults of fused attention that were measured."""

from typing import Any

from cudnn_py.runtime.faults.fault import IN_FRONTEND, LATER, ON_H100, Engines, Lab, row

_FORWARD, _BACKWARD = "attention forward", "attention backward"
# Each generation of GPUs has an engine of its own. Ampere's, 1 in forward, also runs on the later ones.
_AMPERE, _HOPPER, _CAPABILITY_12 = (1,), (2,), (4,)
_CAPABILITY_10 = (3, 16)  # the second is for 10.7
_AFTER_AMPERE = _HOPPER + _CAPABILITY_10 + _CAPABILITY_12
_OLD_NUMBERS, _NEW_NUMBERS = ((9,), (9, 14)), ((9, 15), LATER)  # backward had forward's indices at first


@row(
    name="sdpa-broadcast-bias",
    condition="fused attention with a bias that has a size of 1 for several queries: "
    "in backward, or with one value for each sequence or head",
    effect="it succeeds with wrong values",
    route="Graph refuses it; give that axis its full size and a stride of 0, as ScaledDotProductAttention does",
)
def _(lab: Lab) -> None:
    with lab.bias_as_given():
        for shape, needs in ((1, 4, 1, 203), "qkv"), ((2, 4, 1, 1), ""), ((2, 1, 1, 1), ""):
            lab.check_attention(lab.attention(steps=300, keys=203, size=64, bias=shape), needs)


@row(
    name="sdpa-byte-mask",
    condition="fused attention with a boolean input as the mask of binary_select, or its forward with any one-byte "
    "input that varies along both queries and keys",
    effect="the values are wrong, the kernel faults, or planning kills the process",
    route="Graph refuses it; give the mask as int32, or as a bias. The operations turn masks into biases",
    evidence="measured on an H200 with 9.19.0. Planning dies with 9.13.1 to 9.27, but not with 9.12 or 9.28.1",
    versions=((9, 13), (9, 28, 0)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    q, k, v = (lab.input((2, 2, 64, 64)) for _ in "qkv")
    mask = lab.input(lab.normal((64, 64)) < 0.5, "bool")
    lab.output(lab.g.attention(q, k, v, lambda scores: lab.g.pointwise("binary_select", scores, -lab.np.inf, mask)))
    lab.plan_graph()
    if lab.has_gpu():
        lab.check_graph()


@row(
    name="sdpa-decoding-dropout",
    condition="fused attention with dropout and one query for each sequence",
    effect="the kernel for decoding faults",
    route="Graph and the operations pass over that kernel, which is 35 in 9.19 and 2 in later releases",
    engines=(Engines(_FORWARD, _AMPERE, (("kernel_cfg", 35), ("kernel_cfg", 2))),),
)
def _(lab: Lab) -> None:
    for kv_heads in (2, 8):
        case = lab.attention(heads=8, kv_heads=kv_heads, steps=1, keys=300, size=64, dropout=0.1, seed=3)
        lab.check_attention(case, configurations=3)


@row(
    name="sdpa-dropout-repeats",
    condition="fused attention with dropout",
    effect="four queries among each eight share one mask, and offsets that are closer than 32 * batch * heads "
    "share most of their numbers. PyTorch's cuDNN backend and NVIDIA's frontend have the same masks",
    route="Advance the seed rather than the offset. Masks drawn for other routes take one query of each four",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    case = lab.attention(steps=128, keys=64, size=64, dropout=0.5)
    masks = [lab.dropout_mask(case, offset).reshape(-1, 64) for offset in (0, 4)]
    for rows, whose in (masks[0], "one offset"), (lab.np.concatenate(masks), "the offsets 0 and 4"):
        distinct = len(lab.np.unique(rows, axis=0))
        lab.expect(distinct == len(rows), f"{len(rows)} queries have {distinct} different masks, with {whose}")


@row(
    name="sdpa-decoding-index",
    condition="fused attention with one query, whose scores get a term made of gen_index and a value for each head",
    effect="the kernel for decoding gives wrong values, with shared heads or with several tiles of keys",
    route="For ALiBi, ScaledDotProductAttention writes that term out as a bias. Graph's check passes over the kernel",
)
def _(lab: Lab) -> None:
    for kv_heads in (4, 2):
        lab.check_attention(lab.attention(steps=1, kv_heads=kv_heads, keys=300, size=64, alibi_slopes=True))


@row(
    name="sdpa-empty-keys",
    condition="fused attention backward with ragged keys beside a dense q, where a sequence has no keys",
    effect="the kernel stores that sequence's gradients all the same, and meets an illegal instruction",
    route="ScaledDotProductAttention describes q as ragged too, and the kernel then leaves such sequences out. "
    "Graph cannot see the offsets, and leaves that to the caller",
    evidence="measured on an H200 with 9.27.0. The store is in the kernel source of 9.26.0 and 9.29.0, but not of "
    "9.25.1",
    versions=((9, 26), LATER),
    capabilities=((9, 0), (9, 0)),
)
def _(lab: Lab) -> None:
    lab.check_attention(lab.attention(kv_offsets=[0, 0, 59], causal=True), "qkv", configurations=1)


@row(
    name="sdpa-fp8-last-queries",
    condition="FP8 attention backward on a number of queries that is no multiple of 16",
    effect="half of the last queries' gradient is zeros",
    route="ScaledDotProductAttention adds queries of zeros, up to a multiple of 64",
    evidence="measured on an H200 with 9.19.0; 9.27.0 is free of it",
    versions=((9,), (9, 26)),
    capabilities=((9, 0), (9, 0)),
)
def _(lab: Lab) -> None:
    case = lab.attention("float8_e4m3fn", steps=8, keys=16, size=128)
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    dq = case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved).q.numpy()
    lab.expect((dq != 0).mean() > 0.75, f"{(dq == 0).mean():.0%} of the gradient of q is zeros")


@row(
    name="sdpa-idle-query",
    condition="fused attention with one query for each sequence, and a length of 0 among q_lengths",
    effect="that query attends to its keys as if it were real",
    route="ScaledDotProductAttention gives that sequence no keys",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    for kv_heads, size in (1, 16), (4, 16), (1, 64):
        lab.check_attention(lab.attention(steps=1, kv_heads=kv_heads, size=size, q_lengths=[0, 1]))


@row(
    name="sdpa-lone-hidden-key",
    condition="fused attention backward on a single key, with -inf in the bias",
    effect="the gradients are infinite or NaN",
    route="With a single key and a bias or a mask, ScaledDotProductAttention takes its unfused route",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    case = lab.attention(keys=1, bias=(2, 4, 40, 1))
    case.arrays["bias"][:, :, ::3] = -lab.np.inf
    with lab.also_unguarded("sdpa-low-scores"), lab.row_terms_as_given():
        lab.check_attention(case, ("q", "k", "v", "bias"), cancelling=("q", "k", "bias"))
        lab.check_attention(lab.attention(keys=1, mask=(2, 4, 40, 1)), "qkv", cancelling=("q", "k"))


@row(
    name="sdpa-lone-row",
    condition="fused attention backward with one sequence, one head and one query",
    effect="planning kills the process",
    route="Graph refuses it, and the attentions take another route",
    evidence="measured with 9.26.0 and 9.28.1, planning for an A100, an H200 and a B200; 9.25.1 and 9.29.0 are "
    "free of it",
    versions=((9, 26), (9, 28)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    lab.plan_attention(lab.attention(batch=1, heads=1, steps=1, keys=64, size=64))


@row(
    name="sdpa-low-scores",
    condition="fused attention backward with all scores near -120, and 64, 192 or 704 keys or one query",
    effect="the gradients are NaN",
    route="ScaledDotProductAttention gives its backward graph lengths unless both are multiples of 128",
)
def _(lab: Lab) -> None:
    for steps, keys in (64, 64), (192, 192), (1, 128):
        case = lab.attention("float16", batch=1, heads=2, steps=steps, keys=keys, size=64)
        case.arrays["q"][..., :8], case.arrays["k"][..., :8] = 12, -10
        lab.check_attention(case, "qkv", cancelling=("q",))


@row(
    name="sdpa-misaligned",
    condition="fused attention on data that is not aligned to 16 bytes",
    effect="it succeeds with wrong values",
    route="Graph and the operations copy a misaligned array, whatever alignment its input was declared with",
)
def _(lab: Lab) -> None:
    lab.output(lab.g.attention(*(lab.input((2, 4, 64, 64), alignment=2) for _ in "qkv")))
    lab.check_graph()


@row(
    name="sdpa-nan-lse",
    condition="fused attention with NaN among a query's scores",
    effect="its lse is -inf in place of NaN, and the gradients of v and the bias may then be infinite",
    route="None, since that would cost each call a pass. The output and the gradients of q and k are NaN",
    evidence="measured on an H200 with 9.27.0. It is in the kernel source of 9.25.1 and 9.29.0, but not of 9.24.1",
    versions=((9, 25), LATER),
    capabilities=((9, 0), (9, 0)),
)
def _(lab: Lab) -> None:
    case = lab.attention("float16", bias=(2, 4, 40, 72))
    case.arrays["bias"][1, 2, 3, 4] = lab.np.nan
    lab.check_attention(case, configurations=1)


@row(
    name="sdpa-no-keys",
    condition="fused attention on a sequence with a length of 0 among its keys",
    effect="its output, and on some engines its lse, are left as they were",
    route="ScaledDotProductAttention clears its results first, unless every query is known to see a key",
    evidence=f"{ON_H100}; 9.27.0 is free of it on an H200",
    mended=((9, 27), (9, 0)),
)
def _(lab: Lab) -> None:
    lab.check_attention(lab.attention(kv_lengths=[0, 7]))
    lab.check_attention(lab.attention(kv_lengths=[7, 0], steps=1))
    lab.check_attention(lab.attention(kv_offsets=[0, 0, 59], causal=True))
    lab.check_attention(lab.attention(**lab.PAGED | {"kv_lengths": [61, 0]}), configurations=1)


@row(
    name="sdpa-padding",
    condition="fused attention with lengths on arrays that are not ragged",
    effect="NaN in the padding reaches real outputs and gradients",
    route="On compute capability 9 to 11, the attentions describe padded arrays as ragged ones. Elsewhere, and "
    "for a single query, they take Ampere's engines. Graph cannot see the values, and leaves that to the caller",
    evidence=f"{ON_H100}, where Ampere's engines are free of it",
    engines=(
        Engines(_FORWARD, _AFTER_AMPERE),
        Engines(_BACKWARD, (2, 3), versions=_OLD_NUMBERS),
        Engines(_BACKWARD, (5, 6), versions=_NEW_NUMBERS),
    ),
)
def _(lab: Lab) -> None:
    case = lab.attention("float16", q_lengths=[33, 7], kv_lengths=[50, 71])
    q, k, v = case.arrays.values()
    q[:, :, 33:] = case.dy[:, :, 33:] = k[0, :, 50:] = v[0, :, 50:] = lab.np.nan
    lab.check_attention(case, "qkv")


@row(
    name="sdpa-page-tails",
    condition="paged attention with NaN in v past a sequence's end, in its last page",
    effect="that sequence's output is NaN",
    route="ScaledDotProductAttention takes Ampere's engine, which is right. That has no FP8, so start an FP8 value "
    "cache as zeros. Graph cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
    engines=(Engines(_FORWARD, _AFTER_AMPERE),),
)
def _(lab: Lab) -> None:
    case = lab.attention(size=64, **lab.PAGED)
    case.arrays["v"][0, :, 13:] = case.arrays["v"][3, :, 3:] = lab.np.nan
    lab.check_attention(case)


@row(
    name="sdpa-ragged-head-sizes",
    condition="fused attention backward on a ragged batch, with head sizes of 193 to 256 in q and 65 to 128 in v",
    effect="half of the keys are left out, so the gradients are wrong",
    route="The attentions pad v to a size of 136. Graph passes over that engine",
    evidence=f"{ON_H100}; the bounds are {IN_FRONTEND}",
    versions=((9,), (9, 25, 0)),
    capabilities=((9, 0), (9, 0)),
    engines=(Engines(_BACKWARD, (2,), versions=_OLD_NUMBERS), Engines(_BACKWARD, (6,), versions=_NEW_NUMBERS)),
)
def _(lab: Lab) -> None:
    offsets = {"q_offsets": [0, 100, 228], "kv_offsets": [0, 128, 300]}
    lab.check_attention(lab.attention(size=256, v_size=128, causal=True, **offsets), "qkv", configurations=1)


@row(
    name="sdpa-select-order",
    condition="fused attention with a binary_select that has a constant or an input first, and the scores second",
    effect="asking for an engine kills the process",
    route="Graph refuses it; put the scores first, and reverse the condition",
    evidence="measured with 9.19.0, for a described H200 and B200; 9.27.0 and 9.29.0 do not crash",
    versions=((9,), (9, 26)),
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    def score(scores: Any) -> Any:
        query, key = (lab.g.pointwise("gen_index", scores, axis=axis) for axis in (2, 3))
        return lab.g.pointwise("binary_select", -1e9, scores, key > query)

    lab.output(lab.g.attention(*(lab.input((2, 4, 128, 64)) for _ in "qkv"), score))
    lab.plan_graph()


@row(
    name="sdpa-softcap-bias-gradient",
    condition="fused attention backward with a soft cap and the gradient of a bias",
    effect="the gradient of q or of the bias is wrong",
    route="ScaledDotProductAttention takes its unfused route",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    lab.check_attention(lab.attention(softcap=1.5, bias=(1, 4, 40, 72)), ("q", "k", "v", "bias"))


@row(
    name="sdpa-strided-operand",
    condition="fused attention with a pointwise node on the scores, and an input whose keys are not adjacent in memory",
    effect="the values are wrong, or the kernel faults",
    route="Graph refuses it; give that input a stride of 1 along the keys. The operations copy such a bias",
    evidence="measured on an H200 with 9.27.0",
)
def _(lab: Lab) -> None:
    q, k, v = (lab.input((1, 4, steps, 64)) for steps in (64, 200, 200))
    bias = lab.input((1, 4, 64, 200), layout=(256, 1, 4, 256))
    lab.output(lab.g.attention(q, k, v, lambda scores: lab.g.pointwise("binary_select", scores, 0.5, scores >= bias)))
    lab.check_graph()
