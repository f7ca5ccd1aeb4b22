"""A matmul, a bias and GELU as one kernel, through `cudnn_py.Graph`."""

import math
import sys

import numpy as np

import cudnn_py as dnn

rng = np.random.default_rng(0)
x = rng.standard_normal((4, 128, 256)).astype("float16")
w = (rng.standard_normal((256, 64)) / 16).astype("float16")
bias = rng.standard_normal(64).astype("float16")

graph = dnn.Graph()
shifted = graph.input("x", x) @ graph.input("w", w) + graph.input("bias", bias)
graph.output("y", graph.pointwise("gelu_fwd", shifted), dtype="float16")
print(graph)

try:
    plan = graph.build()
except (dnn.NoDeviceError, dnn.UnsupportedDeviceError) as error:
    print(f"No kernel ran: {error.reason}")
    sys.exit()

y = plan(dnn.asarray(x), dnn.asarray(w), dnn.asarray(bias))

z = x.astype("float64") @ w + bias
expected = z / 2 * (1 + np.vectorize(math.erf)(z / math.sqrt(2)))
difference = dnn.reference.relative_error(y.numpy(), expected)
print(f"{plan.route}: relative error {difference:.1e}")
if not difference < 2e-3:
    sys.exit("y does not match the float64 reference")
