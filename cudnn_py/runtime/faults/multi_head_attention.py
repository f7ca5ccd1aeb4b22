"""The faults of the fixed-function multi-head attention."""

from cudnn_py.runtime.faults.fault import ON_H100, Lab, row


@row(
    name="attention-dropout-backward",
    condition="cudnnMultiHeadAttnBackwardData with attention dropout",
    effect="it differentiates the softmax after dropout, so the gradients of q and k are wrong",
    route="MultiHeadAttention takes another route, and AttentionDescriptor refuses the call",
    evidence="measured on an H100 and an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="attention-fewer-steps",
    condition="cudnnMultiHeadAttnBackwardData on fewer queries than the descriptor's maximum",
    effect="the gradients of q and k are wrong in some runs",
    route="MultiHeadAttention pads to the maximum, and AttentionDescriptor refuses the call",
    evidence="measured on an H100 and an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="attention-lone-key",
    condition="cudnnMultiHeadAttnBackwardData in a half type on a single key, "
    "where the longest query length is a multiple of 8 and the array's is not",
    effect="the gradients of v and its weights are wrong after the first head",
    route="MultiHeadAttention pads the queries to a multiple of 8, and AttentionDescriptor refuses the call",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="attention-long-sequences",
    condition="cudnnMultiHeadAttnForward with 65,536 or more keys, or 70,000 queries",
    effect="it succeeds with wrong values",
    route="MultiHeadAttention takes another route, and AttentionDescriptor refuses such a maximum",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="attention-padding",
    condition="cudnnMultiHeadAttn calls on sequences shorter than their arrays",
    effect="NaN in the padding reaches real outputs, dy in the padding changes the weight gradient, "
    "and padded output rows hold junk",
    route="MultiHeadAttention clears the padding of its inputs' copies and of its outputs",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="attention-time-major",
    condition="cudnnMultiHeadAttn calls with an output projection but no value projection, and time outside the batch",
    effect="it reads outside the values, and the output and the gradients of q and k are wrong",
    route="MultiHeadAttention uses batch-major copies, and AttentionDescriptor refuses the call",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError
