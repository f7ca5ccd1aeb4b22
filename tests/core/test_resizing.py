"""A program that is kept for other sizes makes the calls that a new recording would, and few kernels serve them all."""

import random

import pytest

import cudnn_py as dnn
from cudnn_py._core.copies.by_driver import MATRICES, ROWS
from cudnn_py.arrays.spec import byte_range, packed
from cudnn_py.ops.base.planning import plan_cache
from tests.core.collecting import Array, run_graph

STEPS_OUTSIDE = (0, 2, 1, 3)


def ordered(shape, order):
    return Array(shape, strides=packed(shape, "float16", order).strides)


def rows(count):
    return [Array((count, 256)), Array((256,)), Array((256,))], {}


def attention(steps, batch=2, make=Array, **keywords):
    return [make((batch, 4, steps, 64)) for _ in range(3)], keywords


def in_one_array(shape):
    return Array(shape, strides=(shape[2] * 768, 64, 768, 1))


def decoding(keys, strides=None):
    return [Array((2, 4, 1, 64)), *(Array((2, 4, keys, 64), strides=strides) for _ in range(2))], {}


def paged(batch, width):
    table, lengths = Array((batch, width), "int32"), Array((batch,), "int32")
    pages = [Array((99, 4, 16, 64)) for _ in range(2)]
    return [Array((batch, 4, 1, 64)), *pages], {"page_table": table, "kv_lengths": lengths}


def ragged(tokens, batch):
    offsets = Array((batch + 1,), "int32")
    bounds = {"max_q_length": 512, "max_kv_length": 512}
    return [Array((tokens, 4, 64)) for _ in range(3)], {"q_offsets": offsets, "kv_offsets": offsets, **bounds}


ATTENTION = dnn.ScaledDotProductAttention(dynamic=True)
# The operation, its arguments for a size, and whether it has a backward.
CASES = {
    "layer norm": (dnn.LayerNorm(dynamic=True), rows, True),
    "rms norm": (dnn.RMSNorm(dynamic=True), lambda n: (rows(n)[0][:2], {}), True),
    "linear": (dnn.Linear(dynamic=True), lambda n: ([Array((2, n, 64)), Array((96, 64)), Array((96,))], {}), True),
    "matmul": (dnn.Matmul(dynamic=True), lambda n: ([Array((2, n, 64)), Array((2, 64, n))], {}), False),
    "activation": (dnn.Activation(mode="gelu", dynamic=True), lambda n: ([Array((n, 301))], {}), True),
    "broadcast": (dnn.Elementwise(mode="div", dynamic=True), lambda n: ([Array((n, 256)), Array((n, 1))], {}), False),
    "attention": (ATTENTION, attention, True),
    "attention by step": (ATTENTION, lambda n: attention(n, make=lambda shape: ordered(shape, STEPS_OUTSIDE)), True),
    "attention in one array": (ATTENTION, lambda n: attention(n, 3, in_one_array), True),
    "attention with a mask": (ATTENTION, lambda n: attention(n, mask=Array((2, 1, 1, n), "bool")), True),
    "attention with a bias": (ATTENTION, lambda n: attention(n, bias=Array((1, 4, n, n))), True),
    "decoding in a cache": (ATTENTION, lambda n: decoding(n, (2**20, 2**18, 64, 1)), False),
    "decoding": (ATTENTION, decoding, False),
    "paged": (ATTENTION, lambda n: paged(n % 7 + 2, n), False),
    "ragged": (ATTENTION, lambda n: ragged(n, 3), True),
}


def run(collector, case, size, backward):
    """Make a call, and return its C calls."""
    op, arguments, _ = CASES[case]
    Array.made.clear()
    inputs, keywords = arguments(size)
    if backward:
        y, saved = op.infer_forward(*inputs, **keywords)
        y, dy, *saved = (spec and Array(spec.shape, spec.dtype, spec.strides) for spec in (y, y, *saved))
        op.backward(dy, *inputs, y=y, saved=saved, **keywords)
    else:
        op.forward(*inputs, **keywords)
    require_inside_the_arrays(collector.calls)
    return collector.calls


def touched(name, *arguments):
    """The address and the length of each range of bytes that a call of a graph or of the driver uses."""
    match name, *arguments:
        case run_graph.__name__, _, spans, *addresses:
            return zip(addresses, spans, strict=True)
        case "cuMemcpyDtoDAsync", target, source, size, _:
            return (target, size), (source, size)
        case "cuMemsetD8Async" | "cuMemsetD16Async" | "cuMemsetD32Async", target, _, count, _:
            return [(target, count * int(name[9:-5]) // 8)]
        case "cuMemcpy2DAsync", block, _:
            *sides, width, count = ROWS.unpack(block)
            return [(start, (count - 1) * pitch + width) for _, start, pitch in (sides[:3], sides[3:])]
        case "cuMemcpy3DAsync", block, _:
            *sides, width, count, depth = MATRICES.unpack(block)
            sides = sides[:4], sides[4:]
            return [(start, ((depth - 1) * tall + count - 1) * pitch + width) for _, start, pitch, tall in sides]
    return ()


def require_inside_the_arrays(calls):
    for call in calls:
        if call[0] == run_graph.__name__ and call[1].is_attention:  # it is told of more keys than there may be
            continue
        for address, size in touched(*call):
            ends = [[array.address + end for end in byte_range(array.spec)] for array in Array.made]
            assert any(low <= address <= address + size <= high for low, high in ends), call


@pytest.mark.parametrize(
    ("case", "backward"), [(name, each) for name, case in CASES.items() for each in {False, case[2]}]
)
def test_a_kept_program_makes_the_calls_of_a_new_recording(collector, case, backward):
    sizes = [300, 310, *random.Random(0).sample(range(290, 380), 8), 255, 256, 257, 511, 512, 513, 70, 90, 2]
    kept = {size: run(collector, case, size, backward) for size in dict.fromkeys(sizes)}
    assert collector.checked <= len(kept) - 3
    for size, calls in kept.items():
        plan_cache.clear()
        assert run(collector, case, size, backward) == calls, size


@pytest.mark.parametrize("width", [1, 2, 128])
def test_one_graph_serves_the_batches_of_a_page_table_of_any_width(collector, width):
    for batch in range(1, 17):
        inputs, keywords = paged(batch, width)
        ATTENTION(*inputs, **keywords)
        Array.made.clear()
    assert len(collector.graphs) == 1
