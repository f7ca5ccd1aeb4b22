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
    options = {"steps": 40, "keys": 5, "heads": 1, "qk_proj": None, "v_proj": None, "out_proj": None}
    with lab.known_right():
        lab.check_multi_head(**options)
    lab.check_multi_head(**options, dropout=0.5)


@row(
    name="attention-fewer-steps",
    condition="cudnnMultiHeadAttnBackwardData on fewer queries than the descriptor's maximum",
    effect="the gradients of q and k are wrong in some runs",
    route="MultiHeadAttention pads to the maximum, and AttentionDescriptor refuses the call",
    evidence="measured on an H100 and an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    beams = {"axes": ("batch", "beam", "time", "vector"), "beams": 3, "qk_proj": None, "out_proj": None}
    problems: list[tuple[int, dict[str, object]]] = [
        (10, {"batch": 3, "steps": 4, "keys": 6, "ranges": [(0, 3), (0, 4), (0, 5), (0, 6)]}),
        (3, {"batch": 9, "steps": 1, "keys": 2}),
        (
            12,
            {"batch": 4, "steps": 6, "keys": 6, "ranges": [(max(stop - 3, 0), stop) for stop in range(1, 7)], **beams},
        ),
    ]
    for most, options in problems * 20:
        with lab.known_right():
            lab.check_multi_head("float64", **options)
        lab.check_multi_head("float64", **options, max_q_length=most)


@row(
    name="attention-lone-key",
    condition="cudnnMultiHeadAttnBackwardData in a half type on a single key, "
    "where the longest query length is a multiple of 8 and the array's is not",
    effect="the gradients of v and its weights are wrong after the first head",
    route="MultiHeadAttention pads the queries to a multiple of 8, and AttentionDescriptor refuses the call",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    sizes = dict.fromkeys(("q_size", "k_size", "v_size", "qk_proj", "v_proj", "out_proj"), 8)
    options = {"batch": 2, "keys": 1, "q_lengths": [8, 8], "gradients": ("v", "weights"), **sizes}
    for dtype in ("float16", "bfloat16"):
        with lab.known_right():
            lab.check_multi_head(dtype, steps=16, **options)
        lab.check_multi_head(dtype, steps=9, **options)


@row(
    name="attention-long-sequences",
    condition="cudnnMultiHeadAttnForward with 65,536 or more keys, or 70,000 queries",
    effect="it succeeds with wrong values",
    route="MultiHeadAttention takes another route, and AttentionDescriptor refuses such a maximum",
)
def _(lab: Lab) -> None:
    with lab.known_right():
        lab.check_multi_head("float64", batch=1, keys=65_535)
    for long in ({"keys": 65_536}, {"steps": 70_000}):
        lab.check_multi_head("float64", batch=1, **long)
        lab.check_multi_head("float32", batch=1, **long, accuracy=1e-3)  # such long sums drift in float32


@row(
    name="attention-padding",
    condition="cudnnMultiHeadAttn calls on sequences shorter than their arrays",
    effect="NaN in the padding reaches real outputs, dy in the padding changes the weight gradient, "
    "and padded output rows hold junk",
    route="MultiHeadAttention clears the padding of its inputs' copies and of its outputs",
)
def _(lab: Lab) -> None:
    lengths = {"q_lengths": [1, 2, 3, 1], "kv_lengths": [3, 1, 2, 2]}
    with lab.known_right():
        lab.check_multi_head(**lengths)
    lab.check_multi_head(**lengths, padding=lab.np.nan)


@row(
    name="attention-time-major",
    condition="cudnnMultiHeadAttn calls with an output projection but no value projection, and time outside the batch",
    effect="it reads outside the values, and the output and the gradients of q and k are wrong",
    route="MultiHeadAttention uses batch-major copies, and AttentionDescriptor refuses the call",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    options = {"steps": 4, "keys": 6, "axes": ("time", "batch", "vector")}
    with lab.known_right():
        lab.check_multi_head(**options)
    lab.check_multi_head(**options, v_proj=None)
    lab.check_multi_head(**options, v_proj=None, out_proj=None)
