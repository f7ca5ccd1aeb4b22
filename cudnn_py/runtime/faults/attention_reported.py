"""The faults of fused attention that other projects report, mostly on GPUs other than Hopper."""

from cudnn_py.runtime.faults.fault import IN_FRONTEND, IN_PYTORCH, LATER, Engines, Lab, row

_FORWARD = "attention forward"
_AMPERE, _CAPABILITY_12 = (1,), (4,)
_CAPABILITY_10 = (3, 16)  # the second is for 10.7
_ON_10 = (10, 0), (10, 9)
_TO_AMPERE = "Graph and the operations pass over it, and take Ampere's engine"


@row(
    name="sdpa-9.10",
    condition="fused attention",
    effect="results cannot be trusted: NVIDIA's own frontend refuses these versions",
    route="No fused attention graph is given to them; use cuDNN 9.10.2 or later",
    evidence=IN_FRONTEND,
    versions=((9, 10, 0), (9, 10, 1)),
)
def _(lab: Lab) -> None:
    for causal in (False, True):
        lab.check_attention(lab.attention(kv_heads=2, steps=256, keys=256, size=128, causal=causal), "qkv")


@row(
    name="sdpa-9.14-window",
    condition="fused attention with a sliding window that is not causal, on more than 1,024 keys",
    effect="results cannot be trusted: NVIDIA's own frontend refuses this case",
    route="ScaledDotProductAttention takes its unfused route",
    evidence=IN_FRONTEND,
    versions=((9, 14, 0), (9, 14, 0)),
)
def _(lab: Lab) -> None:
    lab.check_attention(lab.attention(batch=1, heads=2, steps=1280, keys=1280, size=64, window=(256, None)))


@row(
    name="sdpa-decoding",
    condition="fused attention with one query for each sequence",
    effect="the output is corrupt",
    route=f"{_TO_AMPERE}. That has no FP8, which is refused",
    evidence=IN_PYTORCH,
    versions=((9, 19), (9, 25, 0)),
    spared=(9, 24, 1),
    capabilities=((10, 0), (11, 9)),
    engines=(Engines(_FORWARD, _CAPABILITY_10),),
)
def _(lab: Lab) -> None:
    for keys in (257, 1000):
        case = lab.attention(batch=8, heads=12, kv_heads=2, steps=1, keys=keys, size=128)
        case.arrays["q"][4:, ..., :16], case.arrays["k"][4:, ..., :16] = 12, -10  # half have very low scores
        lab.check_attention(case)


@row(
    name="sdpa-decoding-pages",
    condition="paged attention with one query for each sequence and a head size of over 64, "
    "where q is ragged or has 17 or more heads for each of k",
    effect="the output is wrong",
    route=_TO_AMPERE,
    evidence=IN_FRONTEND,
    versions=((9, 28, 1), LATER),
    capabilities=_ON_10,
    engines=(Engines(_FORWARD, _CAPABILITY_10),),
)
def _(lab: Lab) -> None:
    table = [[(3 * page + entry) % 8 for page in range(11)] for entry in range(2)]
    pages = {"page_size": 64, "page_table": table, "kv_lengths": [300, 700]}
    with lab.also_unguarded("sdpa-page-tails"):
        lab.check_attention(lab.attention(heads=32, kv_heads=1, steps=1, size=128, **pages))


@row(
    name="sdpa-decoding-ragged-keys",
    condition="fused attention with one query for each sequence, shared heads, and ragged keys beside a dense q",
    effect="some sequences' outputs are wrong, or the kernel hangs",
    route=_TO_AMPERE,
    evidence=IN_FRONTEND,
    versions=((9, 28, 1), LATER),
    capabilities=_ON_10,
    engines=(Engines(_FORWARD, _CAPABILITY_10),),
)
def _(lab: Lab) -> None:
    offsets = lab.np.cumsum([0, *range(900, 1380, 20)]).tolist()
    lab.check_attention(lab.attention(batch=24, heads=8, kv_heads=2, steps=1, size=128, kv_offsets=offsets))


@row(
    name="sdpa-dropout-rate",
    condition="fused attention with a rate of dropout that is no multiple of 1/16",
    effect="the rate is rounded to one, while the kept values are scaled by the rate as given",
    route="Graph refuses it, and the attentions take their unfused routes, so choose a multiple of 1/16 for speed. "
    "Masks drawn for other routes are made from draws at a rate of 1/2",
    evidence=IN_PYTORCH,
    capabilities=_ON_10,
)
def _(lab: Lab) -> None:
    rate = 25.5 / 256  # rounding it even to 1/256 shows, as the share's deviation is 0.0003
    share = 1 - lab.dropout_mask(lab.attention(batch=8, heads=8, steps=1024, keys=64, size=64, dropout=rate)).mean()
    lab.expect(abs(share - rate) < 0.0012, f"a rate of {rate:.4f} drops {share:.4f}")


@row(
    name="sdpa-empty-queries",
    condition="fused attention on a ragged batch in which a sequence has no queries",
    effect="the kernel meets an illegal instruction",
    route=f"{_TO_AMPERE}, for every ragged batch",
    evidence=IN_FRONTEND,
    versions=((9,), (9, 25)),
    capabilities=((12, 0), (12, 9)),
    engines=(Engines(_FORWARD, _CAPABILITY_12),),
)
def _(lab: Lab) -> None:
    lab.check_attention(lab.attention(size=128, q_tokens=110, kv_tokens=220, **lab.RAGGED))


@row(
    name="sdpa-float32-bias",
    condition="fused attention on a half type with a float32 bias",
    effect="the kernel reads from a misaligned address",
    route="Graph and the operations pass over that configuration",
    evidence=IN_FRONTEND,
    versions=((9, 28), LATER),
    capabilities=_ON_10,
    engines=(Engines(_FORWARD, _CAPABILITY_10, (("tile_n", 1),)),),
)
def _(lab: Lab) -> None:
    case = lab.attention(steps=256, keys=256, size=128, bias=(1, 4, 256, 256))
    case.arrays["bias"] = case.arrays["bias"].astype("float32")
    lab.check_attention(case, configurations=6)


@row(
    name="sdpa-fp8-low-scores",
    condition="FP8 attention with one query for each sequence, whose scores are all very low",
    effect="the output is 0",
    route="Graph and ScaledDotProductAttention pass over it. No other engine takes FP8, so use a half type",
    evidence=IN_FRONTEND,
    versions=((9, 21), (9, 25, 0)),
    capabilities=_ON_10,
    engines=(Engines(_FORWARD, _CAPABILITY_10),),
)
def _(lab: Lab) -> None:
    for keys in (257, 2048):
        case = lab.attention("float8_e4m3fn", steps=1, keys=keys, size=128)
        case.arrays["q"][...], case.arrays["k"][...], case.arrays["v"][...] = -8, 2, 1
        with lab.also_unguarded("sdpa-decoding"):
            lab.check_attention(case)


@row(
    name="sdpa-fp8-split",
    condition="FP8 attention with the keys split between blocks",
    effect="the output is 16 to 28 times too large",
    route="Graph and ScaledDotProductAttention pass over that configuration",
    evidence=IN_FRONTEND,
    versions=((9, 24), (9, 25)),
    capabilities=_ON_10,
    engines=(Engines(_FORWARD, _CAPABILITY_10, (("stream_k", 1),)),),
)
def _(lab: Lab) -> None:
    case = lab.attention("float8_e4m3fn", batch=1, heads=2, steps=128, keys=8192, size=128)
    case.arrays["q"][...], case.arrays["v"][...] = 0, 1
    lab.check_attention(case, configurations=6)


@row(
    name="sdpa-ragged-ampere",
    condition="fused attention on a ragged batch",
    effect="results cannot be trusted: NVIDIA's own frontend refuses this case",
    route="Graph and the operations pass over it, and ScaledDotProductAttention takes its unfused route, which "
    "needs offsets and page tables on the host; or use cuDNN 9.18.1 or later",
    evidence=IN_FRONTEND,
    versions=((9,), (9, 18, 0)),
    capabilities=((8, 0), (8, 9)),
    engines=(Engines(_FORWARD, _AMPERE),),
)
def _(lab: Lab) -> None:
    lab.check_attention(lab.attention(kv_heads=2, size=64, causal=True, **lab.RAGGED))


@row(
    name="sdpa-wide-values",
    condition="fused attention with a head size of up to 128 in q, and of over 128 in v",
    effect="the output is wrong",
    route=_TO_AMPERE,
    evidence=IN_FRONTEND,
    versions=((9, 23, 1), (9, 28)),
    capabilities=_ON_10,
    engines=(Engines(_FORWARD, _CAPABILITY_10),),
)
def _(lab: Lab) -> None:
    shapes = {"batch": 1, "heads": 16, "kv_heads": 4, "steps": 1024, "keys": 1024, "size": 128, "v_size": 256}
    lab.check_attention(lab.attention(causal=True, **shapes))
