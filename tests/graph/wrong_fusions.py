"""Graphs that cuDNN 9.19 accepts on an H100, and that some engine then computes wrongly or crashes on."""

import numpy as np

from cudnn_py.arrays.spec import packed_strides
from tests.graph import oracles
from tests.graph.bench import Bench

LAST = "channels_last"
WRONG_FUSIONS = {}


def make(name):
    function, row = WRONG_FUSIONS[name]
    function(bench := Bench(), bench.graph, *row)
    return bench


def fusion(*rows):
    def register(function):
        for row in rows or [()]:
            WRONG_FUSIONS["-".join([function.__name__, *map(str, row)]).replace(" ", "")] = function, row
        return function

    return register


def expect(b, tensor, values):
    b.expect(tensor, values, "float32", "float16")


def convolved(b, g, result, x_shape, w_shape, dtype="float16", **options):
    def whole_numbers(shape):
        return b.given(b.rng.integers(-3, 4, shape), dtype, LAST)

    def dy_of(shape):
        given["dy"], values = whole_numbers(shape)
        return values

    given, axes = {}, len(x_shape) - 2
    (x, xs), (w, ws) = whole_numbers(x_shape), whole_numbers(w_shape)
    ys, dxs, dws = oracles.convolution(xs, ws, dy_of, 1, [(0, 0)] * axes, [1] * axes)
    if result == "y":
        return g.convolution(x, w, **options), ys
    if result == "dx":
        return g.convolution_backward_data(given["dy"], w, x_shape, **options), dxs
    return g.convolution_backward_filter(given["dy"], x, w_shape, **options), dws


@fusion(
    ("y", (2, 8, 6, 8), (8, 8, 1, 1), (2, 8, 1, 1)),
    ("y", (2, 8, 6, 8), (8, 8, 1, 1), (1, 1, 6, 1)),
    ("y", (2, 8, 6, 8), (8, 8, 1, 1), (2, 1, 1, 1)),
    ("y", (2, 8, 6, 8), (8, 8, 1, 1), (1, 8, 6, 8)),
    ("y", (2, 8, 4, 6, 8), (8, 8, 1, 1, 1), (2, 8, 1, 1, 1)),
    ("dx", (2, 8, 6, 8), (8, 8, 1, 1), (2, 8, 1, 1)),
    ("dw", (2, 16, 6, 8), (16, 16, 3, 3), (16, 16, 1, 1)),
)
def convolution_and_broadcast(b, g, result, x_shape, w_shape, shape):
    (y, ys), (other, others) = convolved(b, g, result, x_shape, w_shape), b.normal(shape, layout=LAST)
    expect(b, *((y + other, ys + others) if result == "dw" else (y * other, ys * others)))


@fusion()
def narrow_groups(b, g):
    (dy, dys), (w, ws) = (b.normal(shape, "float32", LAST) for shape in ((3, 32, 6, 5), (32, 4, 1, 1)))
    dxs = np.einsum("ngkhw,gkc->ngchw", dys.reshape(3, 2, 16, 6, 5), ws.reshape(2, 16, 4)).reshape(3, 8, 6, 5)
    b.options = {"allow_tf32": True}
    b.expect(g.convolution_backward_data(dy, w, dxs.shape) * 3, dxs * 3, "float16")


@fusion(("y",), ("dx",))
def pointwise_before_channels_first(b, g, result):
    (x, xs), (w, ws) = b.normal((3, 32, 6, 5)), b.normal((32, 32, 1, 1))
    x = g.pointwise("neg", x, dtype="float16")
    y = g.convolution(x, w) if result == "y" else g.convolution_backward_data(x, w, x.shape)
    expect(b, y, np.einsum("nchw,kc->nkhw" if result == "y" else "nkhw,kc->nchw", -xs, ws[..., 0, 0]))


@fusion(("add",), ("multiply",), ("subtract",))
def input_before_a_norm(b, g, name):
    (x, xs), (other, others), (scale, scales) = (b.normal((*rows, 1024)) for rows in ((2, 6), (2, 6), (1, 1)))
    ys = oracles.norm(xs, scales, 0, xs, (2,), True, 1e-5)[0]
    b.expect(g.pointwise(name[:3], other, g.norm("layer", x, scale)), getattr(np, name)(others, ys), "float16")


@fusion()
def sum_of_a_masked_operand_in_another_order(b, g):
    (x, xs), (w, ws) = b.normal((3, 24, 16)), b.normal((3, 16, 16))
    mask, masks = b.given([[[0]], [[1]], [[1]]], "bool")
    other, others = b.given(b.rng.standard_normal((3, 1, 16)), "float32", (1, 3, 3))
    total = g.reduce("add", g.pointwise("binary_select", x @ w + other, 0.5, mask), (0, 1, 2))
    expect(b, total, np.where(masks, xs @ ws + others, 0.5).sum(keepdims=True))


@fusion()
def int8_convolution(b, g):
    b.expect(*convolved(b, g, "y", (2, 16, 6, 8), (16, 16, 3, 3), "int8", compute_dtype="int32"))


@fusion()
def pointwise_before_resample(b, g):
    x, xs = b.normal((2, 8, 8, 8), layout=LAST)
    expect(b, g.resample("max", -x, 2), oracles.pool("max", -xs, 2, 2, [(0, 0)] * 2))


@fusion((0,), (1,))
def index_after_a_batched_matmul(b, g, axis):
    (x, xs), (w, ws) = b.normal((3, 32, 16)), b.normal((3, 16, 32))
    y = x @ w
    expect(b, y + g.pointwise("gen_index", y, axis=axis), xs @ ws + np.indices(y.shape)[axis])


@fusion(*((kind, odd) for kind in ("matmul", "convolution", "pointwise") for odd in ("operand", "output")))
def mixed_orders(b, g, kind, odd):
    if kind == "convolution":
        (y, ys), usual, order = convolved(b, g, "y", (2, 8, 6, 8), (8, 8, 1, 1)), LAST, (0, 3, 2, 1)
    else:
        (y, ys), usual, order = b.normal((2, 32, 32)), "packed", (1, 0, 2)
    if kind == "matmul":
        w, ws = b.normal((2, 32, 32))
        y, ys = y @ w, ys @ ws
    strides = packed_strides(y.shape, order)
    other, others = b.given(b.rng.standard_normal(y.shape), "float16", strides if odd == "operand" else usual)
    expect(b, g.pointwise("add", y, other, strides=strides if odd == "output" else None), ys + others)


@fusion()
def fp8_matmul_and_two_scales(b, g):
    (x, xs), (w, ws) = b.normal((1, 256, 512), "float8_e4m3fn"), b.normal((1, 512, 384), "float8_e4m3fn", "keys")
    expect(b, x @ w * 0.5 * 0.25, xs @ ws / 8)


@fusion()
def float32_matmul_into_float16(b, g):
    (x, xs), (w, ws) = b.normal((256, 16), "float32"), b.normal((144, 16), "float32")
    b.options = {"allow_tf32": True}
    b.expect(x @ w.mT, xs @ ws.T, "float16")


@fusion()
def add_after_norm_backward(b, g):
    shape = (512, 1024, 1, 1)
    (x, xs), (dy, dys), (other, others) = (b.normal(shape, layout=LAST) for _ in range(3))
    scale, scales = b.normal((1, *shape[1:]), layout=LAST)
    _, means, inv_stds, dxs, dscales, dbiases = oracles.norm(xs, scales, 0, dys, (1, 2, 3), True, 1e-5)
    mean, inv_std = (b.given(values, "float32", LAST)[0] for values in (means, inv_stds))
    gradients = g.norm_backward("layer", dy, x, scale, mean=mean, inv_std=inv_std, dtype="float16")
    b.expect(gradients.x + other, dxs + others, "float16")
    b.expect(gradients.scale, dscales)
    b.expect(gradients.bias, dbiases)


@fusion(((2, 1, 64, 1), "bool"), ((2, 1, 1, 64), "bool"), ((2, 1, 1, 64), "int32"))
def attention_backward_with_a_mask(b, g, shape, dtype):
    (q, qs), (y, ys), (dy, dys) = (b.normal((2, 2, 64, 32)) for _ in range(3))
    (k, ks), (v, vs) = (b.normal((2, 2, 32, 64), layout="keys") for _ in range(2))
    (lse, lses), (mask, masks) = (
        b.given(b.rng.normal(4, 1, (2, 2, 64, 1)), "f4"),
        b.given(b.rng.random(shape) < 0.7, dtype),
    )
    ps = np.exp(qs @ ks / 4 - lses) * masks
    dscores = ps * (dys @ vs - (dys * ys).sum(-1, keepdims=True)) / 4

    b.expect(dots := g.reduce("add", dy * y, -1) * 1, None)
    p = g.pointwise("exp", g.pointwise("binary_select", q @ k * 0.25 - lse, -np.inf, mask))
    b.expect(p.mT @ dy, ps.mT @ dys, "float16")
    ds = (dy @ v - dots) * p * 0.25
    b.expect(ds.mT @ q, dscores.mT @ qs, "float16")
    b.expect(dq := ds @ k.mT, None)
    b.expect(g.pointwise("identity", dq), dscores @ ks.mT, "float16")


@fusion()
def attention_with_its_maximum(b, g):
    (q, qs), (k, ks), (v, vs) = (b.normal((2, 2, 64, 32)) for _ in range(3))
    scores, values = q @ k.mT * 0.25, qs @ ks.mT / 4
    expect(b, top := g.reduce("max", scores, -1), values.max(-1, keepdims=True))
    total = g.reduce("add", powers := g.pointwise("exp", scores - top), -1)
    expect(b, top + g.pointwise("log", total), np.log(np.exp(values).sum(-1, keepdims=True)))
    y = g.pointwise("div", powers, total, dtype="float16") @ v
    b.expect(y, oracles.attention(qs / 4, ks.mT, vs, True), "float16")
