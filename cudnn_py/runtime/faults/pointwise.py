"""The faults of pointwise graphs."""

from cudnn_py.runtime.faults.fault import IN_FRONTEND, IN_SOURCE, LATER, ON_H100, Lab, row


@row(
    name="boolean-bits",
    condition="an array of one-byte booleans given as CUDNN_DATA_BOOLEAN",
    effect="it is taken to hold eight elements in each byte",
    route="Graph declares boolean inputs and outputs as int8",
    evidence=IN_FRONTEND,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="graph-many-starts",
    condition="a graph with many nodes that read no other node's result",
    effect="each one more than doubles the time to plan, which is about 5 s for 13",
    route="Graph refuses more than 14; chain the nodes, or split the graph",
    evidence="measured with 9.19.0 and 9.29.0, planning pointwise graphs for an H200",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-batch-broadcast",
    condition="a pointwise graph of 3 axes with an operand that is broadcast along the first, "
    "by a size of 1 or a stride of 0",
    effect="it succeeds, and is wrong after the first sample",
    route="Graph merges axes where that removes the broadcast, and refuses the rest; "
    "repeat the operand over the batch, or use 4 axes in channels-last strides",
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-columns",
    condition="a pointwise node whose operands are all broadcast along the output's contiguous axis",
    effect="it succeeds with wrong values",
    route="Graph refuses it; compute that node in a graph of its own",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-fast-math",
    condition="the pointwise modes pow, sin, cos, tan, min and max",
    effect="pow may be NaN for a negative base, the trigonometric ones lose accuracy outside -pi to pi, "
    "and min and max drop NaN",
    route="Graph cannot see the values, and leaves that to the caller; the operations compute them another way",
    evidence=IN_SOURCE,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-gaps",
    condition="a pointwise graph on a tensor that has no axis with a stride of 1",
    effect="it succeeds with wrong values",
    route="Graph refuses it; declare the tensor packed, and bind will copy an array in other strides",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-leaky-gradient",
    condition="the gradient of a ReLU with a slope, at an infinite x",
    effect="it is 0",
    route="The operations use the sign of x. Graph cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-long-rows",
    condition="a pointwise graph whose axes merge into a row of about a million elements or more",
    effect="it fails to launch with status 5001",
    route="Graph folds a row whose length is a multiple of 8, and refuses other rows of over 65,535",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-rough-tanh",
    condition="tanh, or GELU's tanh approximation, in a graph of float32 data",
    effect="it uses an instruction with errors near 5e-4",
    route="Graph refuses it; Activation computes them to float32's accuracy",
    evidence=IN_SOURCE,
    capabilities=((7, 5), LATER),
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-steep-relu",
    condition="relu_fwd with a slope above 1",
    effect="it applies the slope above the lower clip instead of below it",
    route="Graph refuses it; take the min of x and slope * x",
    evidence=IN_SOURCE,
)
def _(lab: Lab) -> None:
    raise NotImplementedError


@row(
    name="pointwise-swish-gradient",
    condition="the pointwise mode swish_bwd on a huge x",
    effect="its two terms cancel, and leave 0 in place of dy",
    route="Operations multiply dy by s * (1 + x * (1 - s)), where s is the sigmoid; in a Graph, do the same",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    raise NotImplementedError
