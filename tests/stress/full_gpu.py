"""A program that takes all of the GPU's memory, and makes each kind of call for the first time. It must run alone.

cuDNN needs memory of its own to make a handle and to load a kernel. A call may succeed without, or raise
`OutOfMemoryError`. Afterwards each must give the right values, or say that its kernel is lost.
"""

import contextlib
import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "bindings"))

import cudnn_py as dnn
from cudnn_py.runtime import cuda
from tests.fuzz import outcomes, running
from tests.fuzz.building import build
from tests.fuzz.routes import EVERY_ROUTE

OPERATIONS = ("ScaledDotProductAttention", "MultiHeadAttention", "BatchNorm", "Convolution", "Linear", "RNN", "Softmax")
# Each on the route that it chooses, so that falling back on another would show.
LITERALS = {literal["operation"]: literal | {"route": None} for literal in EVERY_ROUTE[::-1]}


@contextlib.contextmanager
def full():
    blocks = []
    with cuda.on_device(0):
        cuda.call("cuCtxSynchronize")
        for size in (2**bit for bit in range(37, 7, -1)):
            with contextlib.suppress(dnn.OutOfMemoryError):
                while True:
                    blocks.append(cuda.call("cuMemAlloc", size))
        yield
        for block in blocks:
            cuda.call("cuMemFree", block)


def failures(stage, attempts):
    with full():
        for name, attempt in attempts.items():
            try:
                attempt()
                print(f"{stage} {name}: returned", flush=True)
            except dnn.CudnnError as error:
                print(f"{stage} {name}: {type(error).__name__}: {error}", flush=True)
                if not isinstance(error, dnn.OutOfMemoryError):
                    yield f"{stage} {name}"


def plan(name):
    case = build(LITERALS[name])
    return case.op.plan_forward(**running.input_specs(case, {}))


def is_lost(name):
    """Whether it now says that CUDA gave up on one of its kernels, and does so again."""
    said = [running.run(LITERALS[name])["findings"] for _ in range(2)]
    print(f"afterwards {name}: {said[-1][0][2] if said[-1] else 'right'}", flush=True)
    return all(findings and "restart the process" in findings[0][2] for findings in said)


def main():
    wrong = [*failures("making", {"a handle": dnn.Handle, "an array": partial(dnn.DeviceArray, (2**24,), "uint8")})]
    dnn.Softmax().plan(dnn.TensorSpec((2, 2), "float32"))  # the thread's own handle
    wrong += failures("planning", {name: partial(plan, name) for name in OPERATIONS})
    routes = {name: plan(name).route for name in OPERATIONS}
    wrong += failures("launching", {name: plan(name).bind(**build(LITERALS[name]).upload()) for name in OPERATIONS})
    for name in OPERATIONS:
        record = running.run(LITERALS[name]) | {"case": LITERALS[name]}
        if record["findings"] and not is_lost(name):
            wrong.append(outcomes.describe(record))
    dnn.clear_cache()
    wrong += [f"{name} kept the route {route}" for name, route in routes.items() if plan(name).route != route]
    print("\n".join(["Wrong:", *wrong]) if wrong else "Each call was right, or named the lack of memory.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
