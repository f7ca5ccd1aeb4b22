"""The faults of fused attention and of the fixed-function multi-head attention."""

from cudnn_py.runtime.faults.fault import IN_FRONTEND, IN_PYTORCH, LATER, ON_H100, Engines, Fault

_FORWARD, _BACKWARD = "attention forward", "attention backward"
# Each generation of GPUs has an engine of its own. Ampere's, 1 in forward, also runs on the later ones.
_AMPERE, _HOPPER, _CAPABILITY_12 = (1,), (2,), (4,)
_CAPABILITY_10 = (3, 16)  # the second is for 10.7
_AFTER_AMPERE = _HOPPER + _CAPABILITY_10 + _CAPABILITY_12
_OLD_NUMBERS, _NEW_NUMBERS = ((9,), (9, 14)), ((9, 15), LATER)  # backward had forward's indices at first
_ON_10 = (10, 0), (10, 9)
_TO_AMPERE = "Graph and the operations pass over it, and take Ampere's engine"

TABLE = (
    Fault(
        name="attention-dropout-backward",
        condition="cudnnMultiHeadAttnBackwardData with attention dropout",
        effect="it differentiates the softmax after dropout, so the gradients of q and k are wrong",
        route="MultiHeadAttention takes another route, and AttentionDescriptor refuses the call",
        evidence="measured on an H100 and an H200 with 9.19.0",
    ),
    Fault(
        name="attention-fewer-steps",
        condition="cudnnMultiHeadAttnBackwardData on fewer queries than the descriptor's maximum",
        effect="the gradients of q and k are wrong in some runs",
        route="MultiHeadAttention pads to the maximum, and AttentionDescriptor refuses the call",
        evidence="measured on an H100 and an H200 with 9.19.0",
    ),
    Fault(
        name="attention-lone-key",
        condition="cudnnMultiHeadAttnBackwardData in a half type on a single key, "
        "where the longest query length is a multiple of 8 and the array's is not",
        effect="the gradients of v and its weights are wrong after the first head",
        route="MultiHeadAttention pads the queries to a multiple of 8, and AttentionDescriptor refuses the call",
        evidence=ON_H100,
    ),
    Fault(
        name="attention-long-sequences",
        condition="cudnnMultiHeadAttnForward with 65,536 or more keys, or 70,000 queries",
        effect="it succeeds with wrong values",
        route="MultiHeadAttention takes another route, and AttentionDescriptor refuses such a maximum",
    ),
    Fault(
        name="attention-padding",
        condition="cudnnMultiHeadAttn calls on sequences shorter than their arrays",
        effect="NaN in the padding reaches real outputs, dy in the padding changes the weight gradient, "
        "and padded output rows hold junk",
        route="MultiHeadAttention clears the padding of its inputs' copies and of its outputs",
    ),
    Fault(
        name="attention-time-major",
        condition="cudnnMultiHeadAttn calls with an output projection but no value projection, "
        "and time outside the batch",
        effect="it reads outside the values, and the output and the gradients of q and k are wrong",
        route="MultiHeadAttention uses batch-major copies, and AttentionDescriptor refuses the call",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-9.10",
        condition="fused attention",
        effect="results cannot be trusted: NVIDIA's own frontend refuses these versions",
        route="No fused attention graph is given to them; use cuDNN 9.10.2 or later",
        evidence=IN_FRONTEND,
        versions=((9, 10, 0), (9, 10, 1)),
    ),
    Fault(
        name="sdpa-9.14-window",
        condition="fused attention with a sliding window that is not causal, on more than 1,024 keys",
        effect="results cannot be trusted: NVIDIA's own frontend refuses this case",
        route="ScaledDotProductAttention takes its unfused route",
        evidence=IN_FRONTEND,
        versions=((9, 14, 0), (9, 14, 0)),
    ),
    Fault(
        name="sdpa-broadcast-bias",
        condition="fused attention with a bias that has a size of 1 for several queries: "
        "in backward, or with one value for each sequence or head",
        effect="it succeeds with wrong values",
        route="Graph refuses it; give that axis its full size and a stride of 0, as ScaledDotProductAttention does",
    ),
    Fault(
        name="sdpa-byte-mask",
        condition="fused attention with a boolean input as the mask of binary_select, or its forward with any one-byte "
        "input that varies along both queries and keys",
        effect="the values are wrong, the kernel faults, or planning kills the process",
        route="Graph refuses it; give the mask as int32, or as a bias. The operations turn masks into biases",
        evidence="measured on an H200 with 9.19.0. Planning dies with 9.13.1 to 9.27, but not with 9.12 or 9.28.1",
        versions=((9, 13), (9, 28, 0)),
    ),
    Fault(
        name="sdpa-decoding",
        condition="fused attention with one query for each sequence",
        effect="the output is corrupt",
        route=f"{_TO_AMPERE}. That has no FP8, which is refused",
        evidence=IN_PYTORCH,
        versions=((9, 19), (9, 25, 0)),
        spared=(9, 24, 1),
        capabilities=((10, 0), (11, 9)),
        engines=(Engines(_FORWARD, _CAPABILITY_10),),
    ),
    Fault(
        name="sdpa-decoding-dropout",
        condition="fused attention with dropout and one query for each sequence",
        effect="the kernel for decoding faults",
        route="Graph and the operations pass over that kernel, which is 35 in 9.19 and 2 in later releases",
        engines=(Engines(_FORWARD, _AMPERE, (("kernel_cfg", 35), ("kernel_cfg", 2))),),
    ),
    Fault(
        name="sdpa-decoding-pages",
        condition="paged attention with one query for each sequence and a head size of over 64, "
        "where q is ragged or has 17 or more heads for each of k",
        effect="the output is wrong",
        route=_TO_AMPERE,
        evidence=IN_FRONTEND,
        versions=((9, 28, 1), LATER),
        capabilities=_ON_10,
        engines=(Engines(_FORWARD, _CAPABILITY_10),),
    ),
    Fault(
        name="sdpa-decoding-ragged-keys",
        condition="fused attention with one query for each sequence, shared heads, and ragged keys beside a dense q",
        effect="some sequences' outputs are wrong, or the kernel hangs",
        route=_TO_AMPERE,
        evidence=IN_FRONTEND,
        versions=((9, 28, 1), LATER),
        capabilities=_ON_10,
        engines=(Engines(_FORWARD, _CAPABILITY_10),),
    ),
    Fault(
        name="sdpa-dropout-rate",
        condition="fused attention with a rate of dropout that is no multiple of 1/16",
        effect="the rate is rounded to one, while the kept values are scaled by the rate as given",
        route="Graph refuses it, and the attentions take their unfused routes, so choose a multiple of 1/16 for speed. "
        "Masks drawn for other routes are made from draws at a rate of 1/2",
        evidence=IN_PYTORCH,
        capabilities=_ON_10,
    ),
    Fault(
        name="sdpa-dropout-repeats",
        condition="fused attention with dropout",
        effect="four queries among each eight share one mask, and offsets that are closer than 32 * batch * heads "
        "share most of their numbers. PyTorch's cuDNN backend and NVIDIA's frontend have the same masks",
        route="Advance the seed rather than the offset. Masks drawn for other routes take one query of each four",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-empty-queries",
        condition="fused attention on a ragged batch in which a sequence has no queries",
        effect="the kernel meets an illegal instruction",
        route=f"{_TO_AMPERE}, for every ragged batch",
        evidence=IN_FRONTEND,
        versions=((9,), (9, 25)),
        capabilities=((12, 0), (12, 9)),
        engines=(Engines(_FORWARD, _CAPABILITY_12),),
    ),
    Fault(
        name="sdpa-float32-bias",
        condition="fused attention on a half type with a float32 bias",
        effect="the kernel reads from a misaligned address",
        route="Graph and the operations pass over that configuration",
        evidence=IN_FRONTEND,
        versions=((9, 28), LATER),
        capabilities=_ON_10,
        engines=(Engines(_FORWARD, _CAPABILITY_10, (("tile_n", 1),)),),
    ),
    Fault(
        name="sdpa-fp8-low-scores",
        condition="FP8 attention with one query for each sequence, whose scores are all very low",
        effect="the output is 0",
        route="Graph and ScaledDotProductAttention pass over it. No other engine takes FP8, so use a half type",
        evidence=IN_FRONTEND,
        versions=((9, 21), (9, 25, 0)),
        capabilities=_ON_10,
        engines=(Engines(_FORWARD, _CAPABILITY_10),),
    ),
    Fault(
        name="sdpa-fp8-split",
        condition="FP8 attention with the keys split between blocks",
        effect="the output is 16 to 28 times too large",
        route="Graph and ScaledDotProductAttention pass over that configuration",
        evidence=IN_FRONTEND,
        versions=((9, 24), (9, 25)),
        capabilities=_ON_10,
        engines=(Engines(_FORWARD, _CAPABILITY_10, (("stream_k", 1),)),),
    ),
    Fault(
        name="sdpa-idle-query",
        condition="fused attention with one query for each sequence, and a length of 0 among q_lengths",
        effect="that query attends to its keys as if it were real",
        route="ScaledDotProductAttention gives that sequence no keys",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-lone-hidden-key",
        condition="fused attention backward on a single key, with -inf in the bias",
        effect="the gradients are infinite or NaN",
        route="With a single key and a bias or a mask, ScaledDotProductAttention takes its unfused route",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-lone-row",
        condition="fused attention backward with one sequence, one head and one query",
        effect="planning kills the process",
        route="Graph refuses it, and the attentions take another route",
        evidence="measured with 9.26.0 and 9.28.1, planning for an A100, an H200 and a B200; 9.25.1 and 9.29.0 are "
        "free of it",
        versions=((9, 26), (9, 28)),
    ),
    Fault(
        name="sdpa-low-scores",
        condition="fused attention backward with all scores near -120, and 64, 192 or 704 keys or one query",
        effect="the gradients are NaN",
        route="ScaledDotProductAttention gives its backward graph lengths unless both are multiples of 128",
    ),
    Fault(
        name="sdpa-misaligned",
        condition="fused attention on data that is not aligned to 16 bytes",
        effect="it succeeds with wrong values",
        route="Every array's address is checked when it is bound, and a misaligned one is copied",
    ),
    Fault(
        name="sdpa-no-keys",
        condition="fused attention on a sequence with a length of 0 among its keys",
        effect="its output, and on some engines its lse, are left as they were",
        route="ScaledDotProductAttention clears its results first, unless every query is known to see a key",
        evidence=ON_H100,
    ),
    Fault(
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
    ),
    Fault(
        name="sdpa-page-tails",
        condition="paged attention with NaN in v past a sequence's end, in its last page",
        effect="that sequence's output is NaN",
        route="ScaledDotProductAttention takes Ampere's engine, which is right. That has no FP8, so start an FP8 value "
        "cache as zeros. Graph cannot see the values, and leaves that to the caller",
        evidence=ON_H100,
        engines=(Engines(_FORWARD, _AFTER_AMPERE),),
    ),
    Fault(
        name="sdpa-ragged-ampere",
        condition="fused attention on a ragged batch",
        effect="results cannot be trusted: NVIDIA's own frontend refuses this case",
        route="Graph and the operations pass over it, and ScaledDotProductAttention takes its unfused route, which "
        "needs offsets and page tables on the host; or use cuDNN 9.18.1 or later",
        evidence=IN_FRONTEND,
        versions=((9,), (9, 18, 0)),
        capabilities=((8, 0), (8, 9)),
        engines=(Engines(_FORWARD, _AMPERE),),
    ),
    Fault(
        name="sdpa-ragged-head-sizes",
        condition="fused attention backward on a ragged batch, with head sizes of 193 to 256 in q and 65 to 128 in v",
        effect="half of the keys are left out, so the gradients are wrong",
        route="The attentions pad v to a size of 136. Graph passes over that engine",
        evidence=f"{ON_H100}; the bounds are {IN_FRONTEND}",
        versions=((9,), (9, 25, 0)),
        capabilities=((9, 0), (9, 0)),
        engines=(Engines(_BACKWARD, (2,), versions=_OLD_NUMBERS), Engines(_BACKWARD, (6,), versions=_NEW_NUMBERS)),
    ),
    Fault(
        name="sdpa-softcap-bias-gradient",
        condition="fused attention backward with a soft cap and the gradient of a bias",
        effect="the gradient of q is wrong",
        route="ScaledDotProductAttention takes its unfused route",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-wide-values",
        condition="fused attention with a head size of up to 128 in q, and of over 128 in v",
        effect="the output is wrong",
        route=_TO_AMPERE,
        evidence=IN_FRONTEND,
        versions=((9, 23, 1), (9, 28)),
        capabilities=_ON_10,
        engines=(Engines(_FORWARD, _CAPABILITY_10),),
    ),
)
