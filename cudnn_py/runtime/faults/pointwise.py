"""The faults of pointwise graphs."""

import numpy as np

from cudnn_py.runtime.faults.fault import IN_FRONTEND, IN_SOURCE, LATER, ON_H100, Lab, row


@row(
    name="boolean-bits",
    condition="an array of one-byte booleans given as CUDNN_DATA_BOOLEAN",
    effect="it is taken to hold eight elements in each byte",
    route="Graph declares boolean inputs and outputs as int8",
    evidence=IN_FRONTEND,
)
def _(lab: Lab) -> None:
    x, mask = lab.input((8, 64), "float32"), lab.input(lab.normal((8, 64)) > 0, "bool")
    lab.output(lab.g.pointwise("binary_select", x, -x, mask))
    with lab.booleans_as_such():
        lab.check_graph("float32")


@row(
    name="graph-many-starts",
    condition="a graph with many nodes that read no other node's result",
    effect="each one more than doubles the time to plan, which is about 5 s for 13",
    route="Graph refuses more than 14; chain the nodes, or split the graph",
    evidence="measured with 9.19.0 and 9.29.0, planning pointwise graphs for an H200",
    is_in_planning=True,
)
def _(lab: Lab) -> None:
    lab.require_full_library()
    seconds = []
    for starts in (1, 6, 12):  # the first loads the engines
        lab.new_graph()
        for _ in range(starts):
            lab.output(-lab.input((8, 16)))
        seconds.append(lab.seconds_to_plan())
    lab.expect(seconds[2] < 8 * seconds[1] + 0.1, f"6 starts take {seconds[1]:.2g} s, and 12 take {seconds[2]:.2g} s")


@row(
    name="pointwise-batch-broadcast",
    condition="a pointwise graph of 3 axes with an operand that is broadcast along the first, "
    "by a size of 1 or a stride of 0",
    effect="it succeeds, and is wrong after the first sample",
    route="Graph merges axes where that removes the broadcast, and refuses the rest; "
    "repeat the operand over the batch, or use 4 axes in channels-last strides",
)
def _(lab: Lab) -> None:
    column = lab.normal((1, 8, 1), "float32")
    for values, layout in ((column, "packed"), (column.repeat(4, 0), (0, 1, 1))):
        lab.new_graph()
        lab.output(lab.input((4, 8, 16)) + lab.input(values, "float32", layout))
        lab.check_graph()


@row(
    name="pointwise-columns",
    condition="a pointwise node whose operands are all broadcast along the output's contiguous axis",
    effect="it succeeds with wrong values",
    route="Graph refuses it; compute that node in a graph of its own",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    column = lab.g.pointwise("rsqrt", lab.input((64, 1), "float32") + 9.0)
    lab.output(lab.input((64, 48)) * column)
    lab.check_graph()


@row(
    name="pointwise-fast-math",
    condition="the pointwise modes pow, sin, cos, tan, min and max",
    effect="pow may be NaN for a negative base, the trigonometric ones lose accuracy outside -pi to pi, "
    "and min and max drop NaN",
    route="Graph cannot see the values, and leaves that to the caller; the operations compute them another way",
    evidence=IN_SOURCE,
)
def _(lab: Lab) -> None:
    angles, powers = np.array([[1e4, -1e5, 1e6, 1]]), np.array([[-2, -2, -2, 2], [2, 3, -1, 0.5]])
    nans = np.array([[np.nan, 1, 2, -np.inf], [1, np.nan, 3, 1]])
    for mode, rows in {"pow": powers, "min": nans, "max": nans, "sin": angles, "cos": angles, "tan": angles}.items():
        lab.new_graph()
        lab.output(lab.g.pointwise(mode, *(lab.input(np.tile(row, (4, 2)), "float32") for row in rows)))
        lab.check_graph("float32")


@row(
    name="pointwise-fp8-overflow",
    condition="a pointwise graph whose result is stored in FP8, where it is past that type's range",
    effect="it becomes NaN, where a matmul's engines store the type's largest number",
    route="Linear and Matmul clip it first. Graph cannot see the values, and leaves that to the caller",
    evidence="measured on an H200 with 9.19.0",
)
def _(lab: Lab) -> None:
    x, scale = (lab.input(np.full(shape, 300), "float32") for shape in ((40, 48), (1, 1)))
    lab.output(x * scale, "float8_e4m3fn")
    for _, (y,) in lab.launches():
        lab.compare(y, np.full((40, 48), 448), "float32")


@row(
    name="pointwise-gaps",
    condition="a pointwise graph on a tensor that has no axis with a stride of 1",
    effect="it succeeds with wrong values",
    route="Graph refuses it; declare the tensor dense, and bind will copy an array in other strides",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    lab.output(-lab.input((64,), "float32", "sliced"))
    lab.check_graph("float32")


@row(
    name="pointwise-leaky-gradient",
    condition="the gradient of a ReLU with a slope, at an infinite x",
    effect="it is 0",
    route="The operations use the sign of x. Graph cannot see the values, and leaves that to the caller",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    dy, x = (lab.input(np.tile(row, (4, 4)), "float32") for row in ([1, 1], [np.inf, -np.inf]))
    lab.output(lab.g.pointwise("relu_bwd", dy, x, slope=0.25))
    for _, (dx,) in lab.launches():
        lab.compare(dx, np.tile([1, 0.25], (4, 4)), "float32")


@row(
    name="pointwise-long-rows",
    condition="a pointwise graph whose axes merge into a row of about a million elements or more",
    effect="it fails to launch with status 5001",
    route="Graph folds a row whose length is a multiple of 8, and refuses other rows of over 65,535",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    lab.output(-lab.input(np.ones(2**24 + 1, "float16")), "float16")
    lab.check_graph()


@row(
    name="pointwise-rough-tanh",
    condition="tanh, or GELU's tanh approximation, in a graph of float32 data",
    effect="it uses an instruction with errors near 5e-4",
    route="Graph refuses it; Activation computes them to float32's accuracy",
    evidence=IN_SOURCE,
    capabilities=((7, 5), LATER),
)
def _(lab: Lab) -> None:
    for mode in ("tanh_fwd", "gelu_approx_tanh_fwd"):
        lab.new_graph()
        lab.output(lab.g.pointwise(mode, lab.input((64, 64), "float32")))
        lab.check_graph(5e-7)  # the instruction's typical error is far below its worst


@row(
    name="pointwise-steep-relu",
    condition="relu_fwd with a slope above 1",
    effect="it applies the slope above the lower clip instead of below it",
    route="Graph refuses it; take the min of x and slope * x",
    evidence=IN_SOURCE,
)
def _(lab: Lab) -> None:
    lab.output(lab.g.pointwise("relu_fwd", lab.input((4, 8), "float32"), slope=2))
    lab.check_graph("float32")


@row(
    name="pointwise-swish-gradient",
    condition="the pointwise mode swish_bwd on a huge x",
    effect="its two terms cancel, and leave 0 in place of dy",
    route="Operations multiply dy by s * (1 + x * (1 - s)), where s is the sigmoid; in a Graph, do the same",
    evidence=ON_H100,
)
def _(lab: Lab) -> None:
    dy, x = lab.input((4, 8), "float32"), lab.input(lab.normal((4, 8), "float32", 1e12), "float32")
    lab.output(lab.g.pointwise("swish_bwd", dy, x))
    lab.check_graph("float32")
