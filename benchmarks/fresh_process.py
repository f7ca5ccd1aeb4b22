"""`fresh_process.py import|plan|encoder|build|step ...` measures one first use, and prints the figures as JSON.

It imports almost nothing beforehand, so that cudnn_py pays for every module that it needs.
"""

import sys
from time import perf_counter


def time_import() -> dict[str, float]:
    marks = [perf_counter()]
    import numpy  # noqa: F401

    marks.append(perf_counter())
    import cudnn_py as dnn

    marks.append(perf_counter())
    dnn.BatchNorm()
    marks.append(perf_counter())
    names = ("import numpy", "import cudnn_py", "first dnn.BatchNorm()")
    return {name: (end - start) * 1e3 for name, start, end in zip(names, marks, marks[1:], strict=False)}


def time_plan() -> dict[str, float]:
    import numpy as np

    import cudnn_py as dnn

    values = np.random.default_rng(0).standard_normal((3, 2, 4, 256, 64)).astype("float16")
    inputs = [dnn.asarray(array) for array in values]
    dnn.Softmax()(inputs[0]).numpy()
    op, specs = dnn.ScaledDotProductAttention(causal=True), [array.spec for array in inputs]

    start = perf_counter()
    plan = op.plan(*specs)
    elapsed = perf_counter() - start

    q, k, v = values
    expected, _ = dnn.reference.scaled_dot_product_attention(q, k, v, causal=True)
    if not (error := dnn.reference.relative_error(plan.bind(*inputs)().numpy(), expected)) < 5e-3:
        raise AssertionError(f"the result has a relative error of {error:.2g}")
    return {"plan": elapsed * 1e3}


def time_build(name: str, check: str) -> dict[str, float]:
    import cudnn_py as dnn

    g = dnn.Graph()

    def given(name: str, *shape: int, strides: tuple[int, ...] | None = None) -> dnn.GraphTensor:
        return g.input(name, dnn.TensorSpec(shape, "float16", strides))

    if name == "pointwise":
        y = g.pointwise("relu_fwd", given("x", 8192, 8192) * given("scale", 8192) + 1)
    elif name == "matmul":
        y = g.pointwise("gelu_fwd", given("x", 8192, 4096) @ given("w", 8192, 4096).mT + given("bias", 8192))
    elif name == "convolution":
        x = given("x", 64, 256, 64, 64, strides=(2**20, 1, 2**14, 256))
        y = g.convolution(x, given("w", 256, 256, 3, 3, strides=(2304, 1, 768, 256)), padding=1) * 0.5
    else:
        q, k, v = (given(name, 16, 16, 2048, 128) for name in "qkv")
        y = g.attention(q, k, v)
    g.output("y", y, dtype="float16")
    dnn.Softmax()(dnn.asarray([[1, 2]], "float32")).numpy()

    start = perf_counter()
    g.build(check=check == "checked")
    return {"build": (perf_counter() - start) * 1e3}


def time_encoder() -> dict[str, float]:
    from sections import encoder

    return encoder.second_process()


def time_step(model: str, side: str) -> dict[str, float]:
    from sections import models

    return models.time_first_step(model, side)


if __name__ == "__main__":
    figures = globals()[f"time_{sys.argv[1]}"](*sys.argv[2:])
    import json

    print(json.dumps(figures))
