"""The faults of fused attention that other projects report, mostly on GPUs other than Hopper."""

from cudnn_py.runtime.faults.fault import IN_FRONTEND, IN_PYTORCH, LATER, Engines, Lab, row

_FORWARD, _BACKWARD = "attention forward", "attention backward"
# Each generation of GPUs has an engine of its own. Ampere's, 1 in forward, also runs on the later ones.
_AMPERE, _HOPPER, _CAPABILITY_12 = (1,), (2,), (4,)
_CAPABILITY_10 = (3, 16)  # the second is for 10.7
_AFTER_AMPERE = _HOPPER + _CAPABILITY_10 + _CAPABILITY_12
_OLD_NUMBERS, _NEW_NUMBERS = ((9,), (9, 14)), ((9, 15), LATER)  # backward had forward's indices at first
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
    raise NotImplementedError


@row(
    name="sdpa-9.14-window",
    condition="fused attention with a sliding window that is not causal, on more than 1,024 keys",
    effect="results cannot be trusted: NVIDIA's own frontend refuses this case",
    route="ScaledDotProductAttention takes its unfused route",
    evidence=IN_FRONTEND,
    versions=((9, 14, 0), (9, 14, 0)),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError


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
    raise NotImplementedError
