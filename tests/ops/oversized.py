"""A program that plans every operation at huge sizes for a described H200, with 1 GiB of the host's memory.

It prints each answer with the seconds of processor time that it took.
"""

import json
import resource
import sys
import time

import cudnn_py as dnn
from tests.graph.described import H200

MEMORY, VAST = "the GPU's memory is 150,109,880,320 bytes", 2**40


def spec(*shape, dtype="float32"):
    return dnn.TensorSpec(shape, dtype)


def half(*shape):
    return spec(*shape, dtype="float16")


def repeated(*shape):
    return dnn.TensorSpec(shape, "float32", (0,) * len(shape))


def call(op, *inputs, **keywords):
    return op, inputs, keywords


def rnn(steps, batch, size=1, make=spec, **options):
    op = dnn.RNN(input_size=size, hidden_size=size, **options)
    return call(op, make(steps, batch, size), spec(op._sizes.weight_count))


def past_the_memory(make):
    """Every operation. With `repeated`, the inputs take no room, and the results or the workspace take it all."""
    image, channels = make(VAST, 4, 6, 6), spec(4)
    return [
        call(dnn.Activation(mode="relu"), image),
        call(dnn.AffineGrid(size=(6, 6)), make(VAST, 2, 3)),
        call(dnn.BatchNorm(training=False), image, *[channels] * 4),
        call(dnn.CTCLoss(), make(VAST, 1, 4), [1], [5], [1]),
        call(dnn.Convolution(), image, spec(4, 4, 3, 3)),
        call(dnn.ConvolutionTranspose(), image, spec(4, 4, 3, 3)),
        call(dnn.Dropout(), image, seed=1),
        call(dnn.Elementwise(mode="sub"), make(200_000, 1), make(200_000)),
        call(dnn.GridSample(), image, make(VAST, 3, 3, 2)),
        call(dnn.GroupNorm(num_groups=2), image),
        call(dnn.InstanceNorm(), image),
        call(dnn.LayerNorm(), image),
        call(dnn.Linear(), image, spec(3, 6)),
        call(dnn.LocalResponseNorm(size=3), image),
        call(dnn.Matmul(), make(2**20, 1), make(1, 2**20)),
        call(dnn.MultiHeadAttention(heads=2, q_size=4), *[make(VAST, 3, 4)] * 3),
        call(dnn.Pooling(kernel_size=2), image),
        call(dnn.RMSNorm(), image),
        rnn(2**30, 2**30, make=make),
        call(dnn.Reduce(), image),
        call(dnn.ScaledDotProductAttention(), image, image, image),
        call(dnn.Softmax(), make(VAST, 8)),
    ]


PAST_A_LIMIT = [  # a part of the message, and the call
    (MEMORY, call(dnn.Softmax(), spec(2**62, 2**62))),
    (MEMORY, call(dnn.Convolution(padding=2**30), spec(1, 1, 1, 1), spec(1, 1, 1, 1))),
    ("the workspace at least", call(dnn.Elementwise(mode="sub"), spec(150_000, 1), spec(150_000))),
    ("launches, but the limit is 4,194,304", call(dnn.Matmul(), repeated(2**60), repeated(2**60))),
    ("trains on at most 2,147,483,647", call(dnn.BatchNorm(), half(2**21, 4, 16, 16))),
    ("the limit is 65,535 steps", call(dnn.CTCLoss(), spec(2**26, 1, 4), [1], [2**26], [1])),
    ("trusted up to 65,535", call(dnn.Convolution(), half(1, 1, 2, 2, 2**30), half(1, 1, 1, 1, 1))),
    ("trusted up to 65,535", call(dnn.ConvolutionTranspose(), half(1, 1, 2, 2, 2**30), half(1, 1, 1, 1, 1))),
    ("limit for an axis is 2,147,483,647", call(dnn.Convolution(), half(1, 1, 2**31), half(1, 1, 1))),
    ("weight has 4,294,967,296", call(dnn.Convolution(), half(1, 2**16, 1), half(2**16, 2**16, 1))),
    ("serves up to 268,435,456", call(dnn.Dropout(), half(2**33), seed=spec(2, dtype="int64"))),
    ("limit is 2,147,483,647", call(dnn.GridSample(), spec(1, 1, 2**16, 2**16), spec(1, 1, 1, 2))),
    ("limit is 2,147,483,647", call(dnn.GridSample(), spec(1, 1, 1, 2**31), spec(1, 1, 1, 2))),
    ("limit is 1,073,741,823", call(dnn.GroupNorm(num_groups=1), half(2, 4, 2**30))),
    ("limit is 1,073,741,823", call(dnn.InstanceNorm(), half(2, 4, 2**30))),
    ("limit is 1,073,741,823", call(dnn.LayerNorm(), half(8, 2**30))),
    ("limit is 1,073,741,823", call(dnn.RMSNorm(), half(8, 2**30))),
    ("limits are 65,535 along an axis", call(dnn.Pooling(kernel_size=2**16), half(1, 1, 2**33))),
    ("limit is 1,073,741,824", call(dnn.MultiHeadAttention(heads=1, q_size=8), *[spec(1, 2**26, 8)] * 3)),
    ("cannot be run in parts", rnn(2**30, 1, bidirectional=True)),
    ("2,147,483,647", rnn(1, 1, 128, num_layers=65_535)),
    ("limit is 1,073,741,824", call(dnn.ScaledDotProductAttention(), *[spec(1, 1, 2**26, 8)] * 3)),
    ("limit is 1,073,741,824", call(dnn.Softmax(), half(2**33))),
]

FITTING = [
    call(dnn.AffineGrid(size=(1, 2**31 - 1)), spec(1, 2, 3)),
    call(dnn.GridSample(), spec(2**27, 1, 4, 4), spec(2**27, 4, 4, 2)),
    call(dnn.Activation(mode="relu"), half(2**34)),
    call(dnn.BatchNorm(training=False), half(2**27, 3, 4, 4), *[spec(3)] * 4),
    call(dnn.Convolution(), spec(2**31, 1, 1), spec(1, 1, 1)),
    call(dnn.ConvolutionTranspose(), spec(2**31, 1, 1), spec(1, 1, 1)),
    call(dnn.Dropout(), half(2**34), seed=1),
    call(dnn.Elementwise(mode="sub"), half(100_000, 1), half(100_000)),
    call(dnn.Elementwise(mode="max"), spec(2**31, 2), spec(2)),
    call(dnn.GroupNorm(num_groups=1), half(2**29, 2, 4)),
    call(dnn.InstanceNorm(), half(2**29, 2, 4)),
    call(dnn.LayerNorm(), half(2**30, 8)),
    call(dnn.Linear(), spec(2**31, 2), spec(2, 2)),
    call(dnn.LocalResponseNorm(size=3), half(2**27, 3, 4, 4)),
    call(dnn.Matmul(), spec(2**32), spec(2**32)),
    call(dnn.Pooling(kernel_size=3, padding=1), spec(1, 1, 2**32)),
    call(dnn.RMSNorm(), half(2**30, 8)),
    rnn(2**28, 1),
    rnn(1, 2**28),
    call(dnn.Reduce(mode="max", axes=1), spec(2**29, 8)),
    call(dnn.ScaledDotProductAttention(), *[spec(256, 32, 1024, 64)] * 3),
    call(dnn.ScaledDotProductAttention(), *[half(2**27, 1, 2, 8)] * 3),
    call(dnn.Softmax(), spec(2**30, 8)),
]


def relu_graph(*shape):
    graph = dnn.Graph()
    graph.output("y", graph.pointwise("relu_fwd", graph.input("x", spec(*shape))))
    return graph


def answer(name, expected, is_supported, plan):
    start, message = time.process_time(), None
    try:
        plan()
    except dnn.NotSupportedError as error:
        message = str(error)
        assert isinstance(error, dnn.OutOfMemoryError) or expected != MEMORY, error
    seconds = time.process_time() - start
    return {"name": name, "expected": expected, "message": message, "seconds": seconds, "answer": is_supported()}


def main():
    # Unlike the address space, this leaves out the code of the mapped libraries.
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    gpu, graph = dnn.DeviceDescription.load(H200), relu_graph(2**20, 2**10, 2**10)
    cases = [(MEMORY, case) for make in (spec, repeated) for case in past_the_memory(make)] + PAST_A_LIMIT
    relu_graph(1, 8, 8).engines(gpu)  # loads the engines
    cases += [(None, case) for case in FITTING]
    answers = [answer("Graph", MEMORY, lambda: graph.is_supported(gpu), lambda: graph.engines(gpu))]
    for expected, (op, inputs, keywords) in cases:
        given = {"device": gpu, **keywords}
        answers.append(
            answer(
                type(op).__name__,
                expected,
                lambda: op.is_supported(*inputs, backward=True, **given),  # noqa: B023
                lambda: op.plan_forward(*inputs, **given).plan_backward(),  # noqa: B023
            )
        )
    json.dump(answers, sys.stdout)


if __name__ == "__main__":
    main()
