"""The faults outside attention and convolution."""

from cudnn_py.runtime.faults.fault import IN_FRONTEND, IN_SOURCE, LATER, ON_H100, REPORTED, Engines, Fault

TABLE = (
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
        evidence=ON_H100,
    ),
    Fault(
        name="boolean-bits",
        condition="an array of one-byte booleans given as CUDNN_DATA_BOOLEAN",
        effect="it is taken to hold eight elements in each byte",
        route="Graph declares boolean inputs and outputs as int8",
        evidence=IN_FRONTEND,
    ),
    Fault(
        name="ctc-certain",
        condition="a CTC sample whose labels have a probability that rounds to 1",
        effect="the gradient of the likeliest class is 1 in place of 0",
        route="CTCLoss caps the gradient at the loss, which a true one never exceeds. "
        "CTCLossDescriptor cannot see the values, and leaves that to the caller",
        evidence=ON_H100,
    ),
    Fault(
        name="ctc-drift",
        condition="a CTC sample with many steps or a large loss",
        effect="float32's roundings build up in the gradient: 0.1% at 1,000 steps, and 2.6% if the scores are equal",
        route="CTCLoss normalizes each step, and runs its float64 recursion if too much is left. "
        "CTCLossDescriptor cannot see the values, and leaves that to the caller",
    ),
    Fault(
        name="ctc-empty-target",
        condition="a CTC sample without labels",
        effect="its loss and gradient are wrong",
        route="CTCLoss computes that sample on its unfused route",
        evidence=REPORTED,
    ),
    Fault(
        name="ctc-impossible",
        condition="a CTC sample with too few steps for its labels",
        effect="its loss is 0, and with more labels than steps the kernel goes out of bounds",
        route="CTCLoss gives inf, and never passes the second case to cuDNN",
        evidence=REPORTED,
    ),
    Fault(
        name="ctc-non-deterministic",
        condition="the non-deterministic CTC algorithm on confident predictions",
        effect="the gradient is NaN",
        route="CTCLoss and CTCLossDescriptor use the deterministic one",
        evidence=REPORTED,
    ),
    Fault(
        name="ctc-underflow",
        condition="a CTC sample whose alignments need a probability below about e^-87",
        effect="those alignments are left out, so the loss is too large or inf, and the gradient is wrong",
        route="CTCLoss reads back whether that can have mattered, and then runs its float64 recursion, as it always "
        "does in a captured graph. CTCLossDescriptor cannot see the values, and leaves that to the caller",
        evidence=ON_H100,
    ),
    Fault(
        name="elu-gradient-near-zero",
        condition="cudnnActivationBackward for an ELU whose alpha is not 1, on a negative x so small that y is 0",
        effect="the slope is 1 in place of alpha",
        route="Activation composes the gradient from x. ActivationDescriptor cannot see the values, "
        "and leaves that to the caller",
        evidence=ON_H100,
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
        evidence=ON_H100,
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
        effect="every engine ignores them",
        route="Graph refuses it; clear the padding of the operands instead",
        evidence=ON_H100,
    ),
    Fault(
        name="matmul-tf32",
        condition="a matmul of float32 data",
        effect="every engine rounds it to TF32, for errors near 3e-4",
        route="Graph refuses it unless allow_tf32 is True; Linear and Matmul use a 1x1 convolution or float64",
        capabilities=((8, 0), LATER),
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
        evidence=ON_H100,
    ),
    Fault(
        name="pointwise-fast-math",
        condition="the pointwise modes pow, sin, cos, tan, min and max",
        effect="pow may be NaN for a negative base, the trigonometric ones lose accuracy outside -pi to pi, "
        "and min and max drop NaN",
        route="Graph cannot see the values, and leaves that to the caller; the operations compute them another way",
        evidence=IN_SOURCE,
    ),
    Fault(
        name="pointwise-gaps",
        condition="a pointwise graph on a tensor that has no axis with a stride of 1",
        effect="it succeeds with wrong values",
        route="Graph refuses it; declare the tensor packed, and bind will copy an array in other strides",
        evidence=ON_H100,
    ),
    Fault(
        name="pointwise-leaky-gradient",
        condition="the gradient of a ReLU with a slope, at an infinite x",
        effect="it is 0",
        route="The operations use the sign of x. Graph cannot see the values, and leaves that to the caller",
        evidence=ON_H100,
    ),
    Fault(
        name="pointwise-long-rows",
        condition="a pointwise graph whose axes merge into a row of about a million elements or more",
        effect="it fails to launch with status 5001",
        route="Graph folds a row whose length is a multiple of 8, and refuses other rows of over 65,535",
        evidence=ON_H100,
    ),
    Fault(
        name="pointwise-rough-tanh",
        condition="tanh, or GELU's tanh approximation, in a graph of float32 data",
        effect="it uses an instruction with errors near 5e-4",
        route="Graph refuses it; Activation computes them to float32's accuracy",
        evidence=IN_SOURCE,
        capabilities=((7, 5), LATER),
    ),
    Fault(
        name="pointwise-steep-relu",
        condition="relu_fwd with a slope above 1",
        effect="it applies the slope above the lower clip instead of below it",
        route="Graph refuses it; take the min of x and slope * x",
        evidence=IN_SOURCE,
    ),
    Fault(
        name="pointwise-swish-gradient",
        condition="the pointwise mode swish_bwd on a huge x",
        effect="its two terms cancel, and leave 0 in place of dy",
        route="Operations multiply dy by s * (1 + x * (1 - s)), where s is the sigmoid; in a Graph, do the same",
        evidence=ON_H100,
    ),
    Fault(
        name="pooling-large-window",
        condition="max pooling with a large window and over 2^23 results",
        effect="the maxima are wrong",
        route="Pooling splits the work for windows of over 27 elements, and PoolingDescriptor refuses the call",
        evidence=REPORTED,
    ),
    Fault(
        name="matmul-fp8-constants",
        condition="a matmul of FP8 data whose result is multiplied by constants",
        effect="the kernel makes an illegal access",
        route="Graph passes over that engine. Scales that are inputs do not count as constants",
        engines=(Engines("fused matmul", (0,)),),
    ),
    Fault(
        name="matmul-narrowed-result",
        condition="a matmul of float32 data whose result is stored in a half type",
        effect="the kernel writes outside its workspace",
        route="Graph passes over that engine",
        engines=(Engines("matmul", (0,)),),
    ),
    Fault(
        name="norm-backward-fused",
        condition="a layer or RMS norm's gradient of x that only feeds other nodes",
        effect="the kernel faults, or the launch is refused",
        route="Graph refuses it; make that gradient an output, and go on in another graph",
    ),
    Fault(
        name="resample-fused-input",
        condition="pooling or upsampling of another node's result",
        effect="the output is never written, or the kernel faults",
        route="Graph refuses it; compute that result in a graph of its own",
        evidence="measured on an H100 and an H200 with 9.19.0",
    ),
    Fault(
        name="pooling-lowest",
        condition="a max-pooling window that holds only -inf",
        effect="its result is the lowest finite number. The graph's engine also drops NaN",
        route="Pooling corrects both, in a second pass. Graph cannot see the values, and leaves that to the caller",
        evidence=ON_H100,
    ),
    Fault(
        name="reduce-lowest",
        condition="cudnnReduceTensor's maximum of only -inf, or minimum of only inf",
        effect="its result is the last finite number",
        route="Reduce corrects it, in a second pass",
        evidence=REPORTED,
    ),
    Fault(
        name="resample-bfloat16",
        condition="a resample node on bfloat16 with channels last",
        effect="it writes past the end of its output",
        route="Graph passes over that engine, and refuses to fuse other nodes with such a one. "
        "Pooling takes its fixed-function route",
        evidence=ON_H100,
        engines=(Engines("resample_fwd", (3,)),),
    ),
    Fault(
        name="sampler-sizes",
        condition="the spatial transformer on a batch of 65,536, over 1,024 channels, or a 4096 by 4096 output",
        effect="it fails with a bare status",
        route="GridSample and AffineGrid split the work, and SpatialTransformerDescriptor refuses the call",
        evidence=REPORTED,
    ),
    Fault(
        name="softmax-log-huge",
        condition="log-softmax of huge, equal values in float64, by channel, or on rows of over 128",
        effect="the sum's logarithm is lost, and the result is 0",
        route="Softmax makes a second pass",
        evidence=ON_H100,
    ),
    Fault(
        name="softmax-short-rows",
        condition="cudnnSoftmaxForward on a row of 12 with nothing above float32's lowest number",
        effect="it acts as if the row had 16 elements: each gets 1/16, and a row of -inf gets 0 in place of NaN",
        route="Softmax fills rows of up to 2,048 with -inf, to a power of two that is at least 16",
        evidence=ON_H100,
    ),
    Fault(
        name="transform-factors",
        condition="cudnnTransformTensor from another type to float64",
        effect="the kernel for equal, dense layouts reads alpha and beta as floats, and those for a lone element, gaps "
        "or another order of axes read doubles. With the wrong C type, it succeeds with wrong values",
        route="Types are converted only between equal, dense layouts, with doubles for a lone element",
    ),
    Fault(
        name="transform-long-axes",
        condition="cudnnTransformTensor on several permutations, once axes pass about two million elements",
        effect="it fails with status 5003",
        route="Copies are reshaped or split",
    ),
)
