"""The faults of the fixed-function calls, but for attention and CTC."""

from cudnn_py.runtime.faults.fault import ON_H100, Lab, row


@row(
    name="batch-norm-misaligned",
    condition="the channels-last persistent batch-norm kernel on data that is not aligned to 16 bytes",
    effect="the kernel faults",
    route="BatchNorm copies such arrays",
)
def _(lab: Lab) -> None:
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        with lab.known_right():
            lab.check_batch_norm_kernels((32, 16, 28, 28), dtype, layout="channels_last")
        lab.check_batch_norm_kernels((32, 16, 28, 28), dtype, layout="channels_last", shift=1)


@row(
    name="batch-norm-persistent-backward",
    condition="channels-first batch-norm backward in CUDNN_BATCHNORM_SPATIAL_PERSISTENT mode",
    effect="the scale and bias gradients are 2% off when dy is about 1e-8, garbage below that, and NaN at 1e20",
    route="BatchNorm uses the spatial mode or graphs there, and BatchNormDescriptor refuses the call",
)
def _(lab: Lab) -> None:
    for size in (1e-8, 1e-20, 1e20):
        with lab.known_right():
            lab.check_batch_norm_kernels((32, 16, 28, 28), "float32", "spatial", dy_size=size, forward=False)
        lab.check_batch_norm_kernels((32, 16, 28, 28), "float32", dy_size=size, forward=False)


@row(
    name="batch-norm-persistent-forward",
    condition="channels-first batch-norm training in CUDNN_BATCHNORM_SPATIAL_PERSISTENT mode, with x near 1e15",
    effect="it succeeds with wrong values",
    route="BatchNorm uses that mode only for float16; with BatchNormDescriptor, keep x below 1e9",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    for dtype, size in (("float32", 1e14), ("bfloat16", 1e14), ("float32", 1e15)):
        with lab.known_right():
            lab.check_batch_norm_kernels((32, 16, 56, 56), dtype, "spatial", x_size=size, backward=False)
        lab.check_batch_norm_kernels((32, 16, 56, 56), dtype, x_size=size, backward=False)


@row(
    name="elu-gradient-near-zero",
    condition="cudnnActivationBackward for an ELU whose alpha is not 1, on a negative x so small that y is 0",
    effect="the slope is 1 in place of alpha",
    route="Activation composes the gradient from x. ActivationDescriptor cannot see the values, "
    "and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    elu = lab.dnn.ActivationDescriptor("elu", coefficient=0.25)
    for dtype, size in (("float32", 1), ("float32", 2.0**-30), ("float64", 2.0**-100)):
        x, dy = lab.normal((5, 7), dtype, size), lab.normal((5, 7), dtype)
        with lab.known_right(size == 1):
            expected = dy * lab.np.where(x > 0, 1, 0.25 * lab.np.exp(x.astype("float64")))
            lab.compare(lab.there_and_back(elu, x, dy)[1], expected, dtype, "the gradient")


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
    options, reference = {"size": 5, "alpha": 1.25, "k": 2.0}, lab.dnn.reference
    for sizes in ((1, 1), (2**30, 1), (1, 2**30)):
        x, dy = arrays = lab.normal((2, 2, 16, 4, 4), "float32")
        arrays[:, :, 3] *= lab.np.reshape(sizes, (2, 1, 1, 1))
        with lab.known_right(sizes == (1, 1)):
            y, dx = lab.there_and_back(lab.dnn.LRNDescriptor(**options), x, dy)
            lab.compare(y[:, 8:], reference.local_response_norm(x, **options)[:, 8:], "float32")
            lab.compare(dx[:, 8:], reference.local_response_norm_backward(dy, x, **options).x[:, 8:], "float32", "dx")


@row(
    name="pooling-large-window",
    condition="max pooling with a large window and over 2^23 results",
    effect="the maxima are wrong",
    route="Pooling splits the work for windows of over 27 elements, and PoolingDescriptor refuses the call",
)
def _(lab: Lab) -> None:
    with lab.known_right():
        lab.check_sliding_maximum((8, 65_535), (3, 2049))
    lab.check_sliding_maximum((32, 320_001), (3, 2049))
    lab.check_sliding_maximum((160, 65_535), (3, 2049))


@row(
    name="reduce-lowest",
    condition="cudnnReduceTensor's maximum of only -inf, or minimum of only inf",
    effect="its result is the last finite number",
    route="Reduce corrects it, in a second pass",
)
def _(lab: Lab) -> None:
    for mode, sign in (("max", -1), ("min", 1)):
        with lab.known_right():
            lab.compare(lab.reduce_row(mode, [1, 2, sign * lab.np.inf]), [[1.5 - sign / 2]], "float32")
        lab.compare(lab.reduce_row(mode, [sign * lab.np.inf] * 3), [[sign * lab.np.inf]], "float32")


@row(
    name="sampler-sizes",
    condition="the spatial transformer on a batch of 65,536, over 1,024 channels, or a 4096 by 4096 output",
    effect="it fails with a bare status",
    route="GridSample and AffineGrid split the work, and SpatialTransformerDescriptor refuses the call",
    evidence=(
        "measured on an H200 with 9.19.0, for the grid generator's batch and for the channels in the sampler's "
        "backward. The sampler's batch and output size did not fail there, and are limited as a precaution"
    ),
)
def _(lab: Lab) -> None:
    with lab.known_right():
        lab.check_sampler((2, 1024, 3, 2), (2, 3), more_rows=2)
        lab.check_grid_generator(65_535)
    lab.check_sampler((65_536, 1, 2, 2), (1, 1))
    lab.check_grid_generator(65_536)
    lab.check_sampler((2, 1025, 3, 2), (2, 3))
    lab.check_sampler((1, 1, 5, 6), (1, 4096), more_rows=4095)


@row(
    name="softmax-log-huge",
    condition="log-softmax of huge, equal values in float64, by channel, or on rows of over 128",
    effect="the sum's logarithm is lost, and the result is 0",
    route="Softmax makes a second pass",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    for shape, dtype in (((8, 16), "float64"), ((8, 12, 3), "float32"), ((8, 129), "float32"), ((8, 1500), "float32")):
        with lab.known_right():
            lab.check_softmax_kernel(lab.normal(shape, dtype), log=True)
        lab.check_softmax_kernel(lab.np.full(shape, 3e38, dtype), log=True)


@row(
    name="softmax-short-rows",
    condition="cudnnSoftmaxForward on a row of 12 with nothing above float32's lowest number",
    effect="it acts as if the row had 16 elements: each gets 1/16, and a row of -inf gets 0 in place of NaN",
    route="Softmax fills rows of up to 2,048 with -inf, to a power of two that is at least 16",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    for length, dtype in ((12, "float32"), (33, "float32"), (1000, "float32"), (2047, "float32"), (12, "float64")):
        with lab.known_right():
            lab.check_softmax_kernel(lab.normal((3, length), dtype))
        for lowest in (lab.np.finfo(dtype).min, -lab.np.inf):
            lab.check_softmax_kernel(lab.np.full((3, length), lowest, dtype))


@row(
    name="transform-factors",
    condition="cudnnTransformTensor from another type to float64",
    effect="the kernel for equal, dense layouts reads alpha and beta as floats, and those for a lone element, gaps "
    "or another order of axes read doubles. With the wrong C type, it succeeds with wrong values",
    route="Types are converted only between equal, dense layouts, with doubles for a lone element",
)
def _(lab: Lab) -> None:
    for dtype in ("float32", "float16", "bfloat16"):
        with lab.known_right():
            lab.check_widening((3, 4, 5), dtype)
        lab.check_widening((1,), dtype)
        for layout in ("sliced", "transposed", "packed"):
            lab.check_widening((3, 4, 5), dtype, layout, alpha=2, beta=-1)


@row(
    name="transform-long-axes",
    condition="cudnnTransformTensor on several permutations, once axes pass about two million elements",
    effect="it fails with status 5003",
    route="Copies are reshaped or split",
)
def _(lab: Lab) -> None:
    with lab.known_right():
        lab.check_permutations(20, 2, 2, 2)
    for sizes in ((2_200_000, 2), (2_200_000, 2, 2), (1500, 1500, 2), (2_200_000, 2, 2, 2)):
        lab.check_permutations(*sizes)
