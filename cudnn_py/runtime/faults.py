"""Where cuDNN is known to crash or to give wrong values, and how each case is avoided.

docs/faults.md lists this table, and a test keeps the two in step.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cudnn_py import _checks, _foreign
from cudnn_py.errors import NotSupportedError


@dataclass(frozen=True, kw_only=True)
class Fault:
    """A fault counts for every version and GPU that it is not known to spare."""

    name: str
    condition: str
    effect: str
    route: str
    """What is done about it, or what the caller can do."""
    evidence: str = "measured on an H200 with 9.19.0"
    versions: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The first and last that have it. (9, 14) stands for every 9.14.x."""
    capabilities: tuple[tuple[int, int], tuple[int, int]] | None = None
    """The lowest and highest compute capability that have it."""

    def applies(self, version: Sequence[int], compute_capability: Sequence[int] | None = None) -> bool:
        return _between(version, self.versions) and _between(compute_capability, self.capabilities)

    def refusal(self, version: Sequence[int], subject: str) -> NotSupportedError:
        return NotSupportedError(
            f"{subject} meets the fault {self.name!r} of cuDNN {_foreign.dotted(version)}. "
            f"For {self.condition}, {self.effect}.\n  {self.route}"
        )


def _between(value: Sequence[int] | None, bounds: tuple[tuple[int, ...], tuple[int, ...]] | None) -> bool:
    return (
        value is None or bounds is None or (bounds[0] <= tuple(value) and tuple(value[: len(bounds[1])]) <= bounds[1])
    )


_ON_H100 = "measured on an H100 with 9.19.0"
_REPORTED = "reported by users of other bindings"
_IN_SOURCE = "read in the kernel source that 9.19.0 compiles at run time"

_TABLE = (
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
        evidence=_ON_H100,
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
        evidence=_ON_H100,
    ),
    Fault(
        name="batch-norm-misaligned",
        condition="the channels-last persistent batch-norm kernel on data that is not aligned to 16 bytes",
        effect="the kernel faults",
        route="BatchNorm copies such arrays",
    ),
    Fault(
        name="batch-norm-persistent-backward",
        condition="channels-first batch-norm backward in CUDNN_BATCHNORM_SPATIAL_PERSISTENT mode",
        effect="the scale and bias gradients are 2% off when dy is about 1e-8, garbage below that, and NaN at 1e20",
        route="BatchNorm uses the spatial mode or graphs there, and BatchNormDescriptor refuses the call",
    ),
    Fault(
        name="batch-norm-persistent-forward",
        condition="channels-first batch-norm training in CUDNN_BATCHNORM_SPATIAL_PERSISTENT mode, with x near 1e15",
        effect="it succeeds with wrong values",
        route="BatchNorm uses that mode only for float16; with BatchNormDescriptor, keep x below 1e9",
        evidence=_ON_H100,
    ),
    Fault(
        name="boolean-bits",
        condition="an array of one-byte booleans given as CUDNN_DATA_BOOLEAN",
        effect="it is taken to hold eight elements in each byte",
        route="Graph declares boolean inputs and outputs as int8",
        evidence="read in cudnn-frontend 1.35",
    ),
    Fault(
        name="convolution-3d-bfloat16",
        condition="3-D convolution in bfloat16",
        effect="some kernels give wrong values",
        route="Graph refuses it; Convolution goes through float32; or use cuDNN 9.15 or later",
        evidence=_REPORTED,
        versions=((9, 8), (9, 14)),
    ),
    Fault(
        name="convolution-minus-infinity",
        condition="a float16 convolution on engine 47, or with a bias on engine 32",
        effect="a result that is -inf, or overflows to it, comes out as 0",
        route="Graph and the operations pass over those engines. ConvolutionDescriptor leaves the kernel to cuDNN",
        evidence=_ON_H100,
    ),
    Fault(
        name="convolution-relu-nan",
        condition="a 1x1 convolution with a bias and a ReLU on engine 39",
        effect="some of its kernels give 0 for NaN",
        route="Graph and the operations pass over that engine",
        evidence=_ON_H100,
    ),
    Fault(
        name="convolution-winograd-nan",
        condition="a half-type convolution or its data gradient on a Winograd engine",
        effect="some of their kernels give -inf for NaN and inf",
        route="Graph and the operations pass over those engines",
        evidence=_ON_H100,
    ),
    Fault(
        name="ctc-certain",
        condition="a CTC sample whose labels have a probability that rounds to 1",
        effect="the gradient of the likeliest class is 1 in place of 0",
        route="CTCLoss caps the gradient at the loss, which a true one never exceeds. "
        "CTCLossDescriptor cannot see the values, and leaves that to the caller",
        evidence=_ON_H100,
    ),
    Fault(
        name="ctc-empty-target",
        condition="a CTC sample without labels",
        effect="its loss and gradient are wrong",
        route="CTCLoss computes that sample on its unfused route",
        evidence=_REPORTED,
    ),
    Fault(
        name="ctc-impossible",
        condition="a CTC sample with too few steps for its labels",
        effect="its loss is 0, and with more labels than steps the kernel goes out of bounds",
        route="CTCLoss gives inf, and never passes the second case to cuDNN",
        evidence=_REPORTED,
    ),
    Fault(
        name="ctc-non-deterministic",
        condition="the non-deterministic CTC algorithm on confident predictions",
        effect="the gradient is NaN",
        route="CTCLoss and CTCLossDescriptor use the deterministic one",
        evidence=_REPORTED,
    ),
    Fault(
        name="elu-gradient-near-zero",
        condition="cudnnActivationBackward for an ELU whose alpha is not 1, on a negative x so small that y is 0",
        effect="the slope is 1 in place of alpha",
        route="Activation composes the gradient from x. ActivationDescriptor cannot see the values, "
        "and leaves that to the caller",
        evidence=_ON_H100,
    ),
    Fault(
        name="graph-many-starts",
        condition="a graph with many nodes that read no other node's result",
        effect="each one more than doubles the time to plan, which is about 5 s for 13",
        route="Graph refuses more than 14; chain the nodes, or split the graph",
        evidence="measured with 9.19.0 and 9.29.0, planning pointwise graphs for an H200",
    ),
    Fault(
        name="lrn-running-sum",
        condition="local response or divisive normalization after a value of x or dy that dwarfs its neighbours, "
        "or after NaN",
        effect="the window's sum is kept by adding and subtracting, so later results are wrong: "
        "by about 10% after one value of 1e4 among values near 1, in float32",
        route="LocalResponseNorm sums each window by itself. LRNDescriptor cannot see the values, "
        "and leaves that to the caller",
        evidence=_ON_H100,
    ),
    Fault(
        name="matmul-described-heuristic",
        condition="the main heuristic on some matmuls outside attention, for a described GPU",
        effect="it divides by zero, which kills the process",
        route="Only the fallback heuristic is asked",
        evidence="measured with 9.10.2; 9.19.0 is free of it",
        versions=((9, 8), (9, 18)),
    ),
    Fault(
        name="matmul-own-sizes",
        condition="a matmul with each batch entry's own m, n or k, outside attention",
        effect="cuBLASLt's engine ignores them",
        route="Graph refuses it; clear the padding of the operands instead",
        evidence=_ON_H100,
    ),
    Fault(
        name="matmul-tf32",
        condition="a matmul of float32 data",
        effect="every engine rounds it to TF32, for errors near 3e-4",
        route="Graph refuses it unless allow_tf32 is True; Linear and Matmul use a 1x1 convolution or float64",
        capabilities=((8, 0), (99, 9)),
    ),
    Fault(
        name="max-pool-backward-no-index",
        condition="channels-last max-pool backward without an index tensor",
        effect="planning kills the process",
        route="Graph refuses it; pass the index from resample(..., index=True)",
        evidence="measured with 9.19.0, planning for an H200; 9.29.0 finds no engine",
    ),
    Fault(
        name="pointwise-batch-broadcast",
        condition="a pointwise graph of 3 axes with an operand that is broadcast along the first, "
        "by a size of 1 or a stride of 0",
        effect="it succeeds, and is wrong after the first sample",
        route="Graph merges axes where that removes the broadcast, and refuses the rest; "
        "repeat the operand over the batch, or use 4 axes in channels-last strides",
    ),
    Fault(
        name="pointwise-columns",
        condition="a pointwise node whose operands are all broadcast along the output's contiguous axis",
        effect="it succeeds with wrong values",
        route="Graph refuses it; compute that node in a graph of its own",
        evidence=_ON_H100,
    ),
    Fault(
        name="pointwise-fast-math",
        condition="the pointwise modes pow, sin, cos, tan, min and max",
        effect="pow may be NaN for a negative base, the trigonometric ones lose accuracy outside -pi to pi, "
        "and min and max drop NaN",
        route="Graph cannot see the values, and leaves that to the caller; the operations compute them another way",
        evidence=_IN_SOURCE,
    ),
    Fault(
        name="pointwise-gaps",
        condition="a pointwise graph on a tensor that has no axis with a stride of 1",
        effect="it succeeds with wrong values",
        route="Graph refuses it; declare the tensor packed, and bind will copy an array in other strides",
        evidence=_ON_H100,
    ),
    Fault(
        name="pointwise-leaky-gradient",
        condition="the gradient of a ReLU with a slope, at an infinite x",
        effect="it is 0",
        route="The operations use the sign of x. Graph cannot see the values, and leaves that to the caller",
        evidence=_ON_H100,
    ),
    Fault(
        name="pointwise-long-rows",
        condition="a pointwise graph whose axes merge into a row of about a million elements or more",
        effect="it fails to launch with status 5001",
        route="Graph folds a row whose length is a multiple of 8, and refuses other rows of over 65,535",
        evidence=_ON_H100,
    ),
    Fault(
        name="pointwise-rough-tanh",
        condition="tanh, or GELU's tanh approximation, in a graph of float32 data",
        effect="it uses an instruction with errors near 5e-4",
        route="Graph refuses it; Activation computes them to float32's accuracy",
        evidence=_IN_SOURCE,
        capabilities=((7, 5), (99, 9)),
    ),
    Fault(
        name="pointwise-steep-relu",
        condition="relu_fwd with a slope above 1",
        effect="it applies the slope above the lower clip instead of below it",
        route="Graph refuses it; take the min of x and slope * x",
        evidence=_IN_SOURCE,
    ),
    Fault(
        name="pointwise-swish-gradient",
        condition="the pointwise mode swish_bwd on a huge x",
        effect="its two terms cancel, and leave 0 in place of dy",
        route="Operations multiply dy by s * (1 + x * (1 - s)), where s is the sigmoid; in a Graph, do the same",
        evidence=_ON_H100,
    ),
    Fault(
        name="pooling-large-window",
        condition="max pooling with a large window and over 2^23 results",
        effect="the maxima are wrong",
        route="Pooling splits the work for windows of over 27 elements, and PoolingDescriptor refuses the call",
        evidence=_REPORTED,
    ),
    Fault(
        name="pooling-lowest",
        condition="a max-pooling window that holds only -inf",
        effect="its result is the lowest finite number. The graph's engine also drops NaN",
        route="Pooling corrects both, in a second pass. Graph cannot see the values, and leaves that to the caller",
        evidence=_ON_H100,
    ),
    Fault(
        name="reduce-lowest",
        condition="cudnnReduceTensor's maximum of only -inf, or minimum of only inf",
        effect="its result is the last finite number",
        route="Reduce corrects it, in a second pass",
        evidence=_REPORTED,
    ),
    Fault(
        name="resample-bfloat16",
        condition="a resample node on bfloat16 with channels last",
        effect="it writes past the end of its output",
        route="Graph refuses it; Pooling takes its fixed-function route",
        evidence=_ON_H100,
    ),
    Fault(
        name="sampler-sizes",
        condition="the spatial transformer on a batch of 65,536, over 1,024 channels, or a 4096 by 4096 output",
        effect="it fails with a bare status",
        route="GridSample and AffineGrid split the work, and SpatialTransformerDescriptor refuses the call",
        evidence=_REPORTED,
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
        evidence=_ON_H100,
    ),
    Fault(
        name="sdpa-idle-query",
        condition="fused attention with one query for each sequence, and a length of 0 among q_lengths",
        effect="that query attends to its keys as if it were real",
        route="ScaledDotProductAttention gives that sequence no keys",
        evidence=_ON_H100,
    ),
    Fault(
        name="sdpa-lone-hidden-key",
        condition="fused attention backward on a single key, with -inf in the bias",
        effect="the gradients are infinite or NaN",
        route="With a single key and a bias or a mask, ScaledDotProductAttention takes its unfused route",
        evidence=_ON_H100,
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
        evidence=_ON_H100,
    ),
    Fault(
        name="sdpa-padding",
        condition="fused attention with lengths on arrays that are not ragged",
        effect="NaN in the padding reaches real outputs and gradients",
        route="ScaledDotProductAttention describes padded arrays as ragged ones",
        evidence=_ON_H100,
    ),
    Fault(
        name="sdpa-page-tails",
        condition="paged attention with several queries, and NaN in v past a sequence's end, in its last page",
        effect="that sequence's output is NaN",
        route="There is none: start a value cache as zeros, or any finite numbers",
        evidence=_ON_H100,
    ),
    Fault(
        name="sdpa-softcap-bias-gradient",
        condition="fused attention backward with a soft cap and the gradient of a bias",
        effect="the gradient of q is wrong",
        route="ScaledDotProductAttention takes its unfused route",
        evidence=_ON_H100,
    ),
    Fault(
        name="softmax-log-huge",
        condition="log-softmax of huge, equal values in float64, by channel, or on rows of over 128",
        effect="the sum's logarithm is lost, and the result is 0",
        route="Softmax makes a second pass",
        evidence=_ON_H100,
    ),
    Fault(
        name="softmax-short-rows",
        condition="cudnnSoftmaxForward on a row of 12 with nothing above float32's lowest number",
        effect="it acts as if the row had 16 elements: each gets 1/16, and a row of -inf gets 0 in place of NaN",
        route="Softmax fills rows of up to 2,048 with -inf, to a power of two that is at least 16",
        evidence=_ON_H100,
    ),
    Fault(
        name="transform-conversion",
        condition="cudnnTransformTensor from float32 to float64, with gaps in the target or a nonzero beta",
        effect="it succeeds with wrong values, or with only float32's accuracy",
        route="Types are converted only between equal, dense layouts",
        evidence=_ON_H100,
    ),
    Fault(
        name="transform-lone-element",
        condition="cudnnTransformTensor from another type to float64, on a single element",
        effect="it succeeds, and the result is 0",
        route="Operations convert it among four, and TensorDescriptor refuses the call",
        evidence=_ON_H100,
    ),
    Fault(
        name="transform-long-axes",
        condition="cudnnTransformTensor on several permutations, once axes pass about two million elements",
        effect="it fails with status 5003",
        route="Copies are reshaped or split",
    ),
)

FAULTS = {fault.name: fault for fault in _TABLE}


def applies(name: str, version: Sequence[int], compute_capability: Sequence[int] | None = None) -> bool:
    """Whether that cuDNN has the fault, on a GPU of that compute capability or, for None, on any."""
    return FAULTS[_checks.choice("name", name, FAULTS)].applies(version, compute_capability)
