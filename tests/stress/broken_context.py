"""A program that breaks its own CUDA context, and prints how each kind of call then ends."""

import json

import numpy as np

import cudnn_py as dnn
from cudnn_py.runtime import cuda
from tests.stress.streams import new_streams

PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry fault()\n{\ntrap;\n}\n\0"


def fault():
    image = np.frombuffer(PTX, np.uint8)
    with cuda.on_device(0):
        kernel = cuda.call("cuModuleGetFunction", cuda.call("cuModuleLoadData", image.ctypes.data), b"fault")
        cuda.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0)
        cuda.driver().cuCtxSynchronize()


def graph():
    built = dnn.Graph()
    built.output("y", built.pointwise("exp", built.input("x", dnn.TensorSpec((1, 16, 32), "float32"))))
    return built


def outcome(attempt):
    try:
        return "returned False" if attempt() is False else "returned"
    except dnn.CudnnError as error:
        return f"{type(error).__name__}: {error}"


def main():
    op, handle, (stream,) = dnn.BatchNorm(), dnn.Handle(), new_streams(1)
    x, y, other = (dnn.asarray(np.ones((4, 2, 3, 3), "float32")) for _ in range(3))
    layout = dnn.TensorDescriptor(x.shape, x.dtype)
    first, repeated, on_stream = (op.plan(x).bind(x, out=y) for _ in range(3))
    for _ in range(3):
        repeated()
        op(x, out=y)
    relu = dnn.ActivationDescriptor("relu")
    fault()
    attempts = {
        "repeated launch": repeated,
        "first launch": first,
        "repeated call": lambda: op(x, out=y),
        "launch on a stream": lambda: on_stream(stream=stream),
        "launch on a handle": lambda: on_stream(handle=handle),
        "first call": lambda: dnn.Softmax(axis=1)(x, out=other),
        "descriptor's method": lambda: relu.forward(handle, (layout, x), (layout, other)),
        "handle": dnn.Handle,
        "allocation": lambda: dnn.DeviceArray((2**24,), "uint8"),
        "upload": lambda: dnn.asarray([1.0]),
        "download": x.numpy,
        "planning: build": graph().build,
        "planning: is_supported": graph().is_supported,
        "planning: engines": graph().engines,
        "planning: an operation": lambda: dnn.Convolution().plan(x, dnn.TensorSpec((2, 2, 1, 1), "float32")),
    }
    for name, attempt in attempts.items():
        print(json.dumps([name, outcome(attempt)]), flush=True)


if __name__ == "__main__":
    main()
