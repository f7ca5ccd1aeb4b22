"""The faults of the fixed-function calls, but for attention and CTC."""

from cudnn_py.runtime.faults.fault import ON_H100, REPORTED, Lab, row


@row(
    name="batch-norm-misaligned",
    condition="the channels-last persistent batch-norm kernel on data that is not aligned to 16 bytes",
    effect="the kernel faults",
    route="BatchNorm copies such arrays",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="batch-norm-persistent-backward",
    condition="channels-first batch-norm backward in CUDNN_BATCHNORM_SPATIAL_PERSISTENT mode",
    effect="the scale and bias gradients are 2% off when dy is about 1e-8, garbage below that, and NaN at 1e20",
    route="BatchNorm uses the spatial mode or graphs there, and BatchNormDescriptor refuses the call",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="batch-norm-persistent-forward",
    condition="channels-first batch-norm training in CUDNN_BATCHNORM_SPATIAL_PERSISTENT mode, with x near 1e15",
    effect="it succeeds with wrong values",
    route="BatchNorm uses that mode only for float16; with BatchNormDescriptor, keep x below 1e9",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="elu-gradient-near-zero",
    condition="cudnnActivationBackward for an ELU whose alpha is not 1, on a negative x so small that y is 0",
    effect="the slope is 1 in place of alpha",
    route="Activation composes the gradient from x. ActivationDescriptor cannot see the values, "
    "and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="lrn-running-sum",
    condition="local response or divisive normalization after a value of x or dy that dwarfs its neighbours, "
    "or after NaN",
    effect="the window's sum is kept by adding and subtracting, so later results are wrong: "
    "by about 10% after one value of 1e4 among values near 1, in float32",
    route="LocalResponseNorm sums each window by itself. LRNDescriptor cannot see the values, "
    "and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pooling-large-window",
    condition="max pooling with a large window and over 2^23 results",
    effect="the maxima are wrong",
    route="Pooling splits the work for windows of over 27 elements, and PoolingDescriptor refuses the call",
    evidence=REPORTED,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="reduce-lowest",
    condition="cudnnReduceTensor's maximum of only -inf, or minimum of only inf",
    effect="its result is the last finite number",
    route="Reduce corrects it, in a second pass",
    evidence=REPORTED,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="sampler-sizes",
    condition="the spatial transformer on a batch of 65,536, over 1,024 channels, or a 4096 by 4096 output",
    effect="it fails with a bare status",
    route="GridSample and AffineGrid split the work, and SpatialTransformerDescriptor refuses the call",
    evidence=REPORTED,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="softmax-log-huge",
    condition="log-softmax of huge, equal values in float64, by channel, or on rows of over 128",
    effect="the sum's logarithm is lost, and the result is 0",
    route="Softmax makes a second pass",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="softmax-short-rows",
    condition="cudnnSoftmaxForward on a row of 12 with nothing above float32's lowest number",
    effect="it acts as if the row had 16 elements: each gets 1/16, and a row of -inf gets 0 in place of NaN",
    route="Softmax fills rows of up to 2,048 with -inf, to a power of two that is at least 16",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="transform-factors",
    condition="cudnnTransformTensor from another type to float64",
    effect="the kernel for equal, dense layouts reads alpha and beta as floats, and those for a lone element, gaps "
    "or another order of axes read doubles. With the wrong C type, it succeeds with wrong values",
    route="Types are converted only between equal, dense layouts, with doubles for a lone element",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="transform-long-axes",
    condition="cudnnTransformTensor on several permutations, once axes pass about two million elements",
    effect="it fails with status 5003",
    route="Copies are reshaped or split",
)
def _(lab: Lab) -> None:
    raise NotImplementedError
