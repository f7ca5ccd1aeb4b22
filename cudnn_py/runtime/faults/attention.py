"""The faults of fused attention and of the fixed-function multi-head attention."""

from cudnn_py.runtime.faults.fault import ON_H100, Fault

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
        evidence="read in cudnn-frontend 1.35",
        versions=((9, 10, 0), (9, 10, 1)),
    ),
    Fault(
        name="sdpa-9.14-window",
        condition="fused attention with a sliding window that is not causal, on more than 1,024 keys",
        effect="results cannot be trusted: NVIDIA's own frontend refuses this case",
        route="ScaledDotProductAttention takes its unfused route",
        evidence="read in cudnn-frontend 1.35",
        versions=((9, 14, 0), (9, 14, 0)),
    ),
    Fault(
        name="sdpa-dropout-repeats",
        condition="fused attention with dropout",
        effect="four queries among each eight share one mask, and offsets that are closer than 32 * batch * heads "
        "share most of their numbers",
        route="Advance the seed rather than the offset. Masks drawn for other routes take one query of each four",
        evidence=ON_H100,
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
        route="ScaledDotProductAttention describes padded arrays as ragged ones",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-page-tails",
        condition="paged attention with several queries, and NaN in v past a sequence's end, in its last page",
        effect="that sequence's output is NaN",
        route="There is none: start a value cache as zeros, or any finite numbers",
        evidence=ON_H100,
    ),
    Fault(
        name="sdpa-softcap-bias-gradient",
        condition="fused attention backward with a soft cap and the gradient of a bias",
        effect="the gradient of q is wrong",
        route="ScaledDotProductAttention takes its unfused route",
        evidence=ON_H100,
    ),
)
