"""Small graphs for every kind of node. The same ones are put to the heuristics and run on a GPU."""

import functools
from fractions import Fraction

import numpy as np

from tests.graph import oracles
from tests.graph.bench import Bench

CASES = {}
LAST = "channels_last"


def case(*rows):
    def register(function):
        for row in rows or [()]:
            words = ["x".join(map(str, part)) if isinstance(part, tuple) else str(part) for part in row]
            CASES["-".join([function.__name__, *words]).replace(" ", "")] = function, row
        return function

    return register


def make(name):
    (function, row), bench = CASES[name], Bench()
    function(bench, bench.graph, *row)
    return bench


@case(*((mode,) for mode in oracles.POINTWISE))
def pointwise(b, g, mode):
    function, kinds = oracles.POINTWISE[mode]
    shape = (16, 32)
    draw = {
        "s": lambda: b.rng.uniform(0.1, 1.4, shape) * b.rng.choice([-1, 1], shape),
        "p": lambda: b.rng.uniform(0.3, 2, shape),
        "w": lambda: b.rng.integers(-1, 2, shape),
        "b": lambda: b.rng.random(shape) < 0.5,
    }
    tensors, values = zip(*(b.given(draw[k](), "bool" if k == "b" else "float16") for k in kinds), strict=True)
    y = g.pointwise(mode, *tensors)
    b.expect(y, function(*values), "bool" if y.dtype == bool else "float16")


@case(
    ("relu", "upper"), ("relu", "lower"), ("relu", "slope"), ("elu", "alpha"), ("softplus", "beta"), ("swish", "beta")
)
def activation(b, g, name, option):
    x, values = b.normal((16, 32))
    y = g.pointwise(f"{name}_fwd", x, **{option: 0.5})
    b.expect(y, oracles.ACTIVATIONS[name](values, **{option: 0.5}), "float16")


@case(
    ((7,), (7,), "packed"),
    ((5, 7), (1, 7), "packed"),
    ((3, 8, 16), (1, 1, 1), "packed"),
    ((3, 8, 16), (1, 1, 16), "packed"),
    ((3, 8, 16), (3, 1, 16), "packed"),
    ((3, 8, 16), (3, 8, 1), "packed"),
    ((1, 8, 3, 3), (1, 8, 1, 1), "packed"),
    ((2, 8, 4, 4), (2, 8, 4, 4), "packed"),
    ((2, 8, 4, 4), (1, 8, 1, 1), LAST),
    ((8, 16), (8, 16), "transposed"),
)
def broadcast(b, g, shape, other, layout):
    (x, xs), (y, ys) = b.normal(shape, "float32", layout), b.normal(other, "float32", layout)
    b.expect(g.pointwise("sub", y, g.pointwise("mul", x, 3)), ys - 3 * xs)


@case((1,), (2,))
def gen_index(b, g, axis):
    x, xs = b.normal((1, 16, 32), "float32")
    b.expect(g.pointwise("add", x, g.pointwise("gen_index", x, axis=axis)), xs + np.indices(xs.shape)[axis])


@case(("float16", 2, "keys"), ("bfloat16", 1, "packed"), ("float32", 2, "packed"))
def matmul(b, g, dtype, batch, layout):
    (x, xs), (w, ws) = b.normal((2, 48, 64), dtype), b.normal((batch, 64, 32), dtype, layout)
    b.options = {"allow_tf32": dtype == "float32"}
    b.expect(g.matmul(x, w), xs @ ws, dtype, "float16" if dtype == "float32" else dtype)  # TF32 has float16's digits


@case()
def matmul_bias_gelu(b, g):
    (x, xs), (w, ws), (bias, biases) = b.normal((2, 48, 64)), b.normal((1, 64, 32)), b.normal((1, 1, 32))
    y = g.pointwise("gelu_fwd", g.pointwise("add", g.matmul(x, w), bias))
    b.expect(y, oracles.ACTIVATIONS["gelu"](xs @ ws + biases), "float16")


@case()
def matmul_then_sum(b, g):
    (x, xs), (w, ws) = b.normal((2, 48, 64)), b.normal((2, 64, 32))
    b.expect(g.reduce("add", g.matmul(x, w), -1), (xs @ ws).sum(-1, keepdims=True), accuracy="float16")


@case(("add", (0, 2, 3)), ("add", (1,)), ("min", (0, 2, 3)), ("max", (0, 2, 3)), ("amax", (0, 1, 2, 3)))
def reduce(b, g, mode, axes):
    x, xs = b.given(b.rng.standard_normal((3, 16, 8, 8)) + {"min": 9, "max": -9, "amax": -1}.get(mode, 0), "f4", LAST)
    function = {"add": np.sum, "min": np.min, "max": np.max, "amax": np.max}[mode]
    b.expect(g.reduce(mode, x, axes), function(abs(xs) if mode == "amax" else xs, axes, keepdims=True))


_GEOMETRIES = {
    "plain": ((2, 8, 9, 9), (16, 8, 3, 3), 2, [(1, 1), (1, 1)], (1, 1)),
    "grouped": ((2, 8, 9, 8), (6, 4, 3, 2), 1, [(2, 2), (0, 0)], (2, 1)),
    "uneven": ((2, 8, 9, 9), (8, 8, 3, 3), 1, [(0, 1), (2, 1)], (1, 1)),
    "1d": ((2, 8, 11), (8, 8, 3), 2, [(1, 1)], (1,)),
    "3d": ((2, 8, 5, 5, 5), (8, 8, 3, 3, 3), 1, [(1, 1)] * 3, (1, 1, 1)),
}


@case(
    *(
        (result, *row)
        for result in ("y", "dx", "dw")
        for row in [("plain", "float16", LAST), ("plain", "float32", "packed"), ("grouped", "float64", "packed")]
    ),
    *(("y", geometry, "float16", LAST) for geometry in ("uneven", "1d", "3d")),
)
def convolution(b, g, result, geometry, dtype, layout):
    x_shape, w_shape, stride, padding, dilation = _GEOMETRIES[geometry]
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    (x, xs), (w, ws), dy = b.normal(x_shape, dtype, layout), b.normal(w_shape, dtype, layout), None

    def dy_of(shape):
        nonlocal dy
        dy, values = b.normal(shape, dtype, layout)
        return values

    ys, dxs, dws = oracles.convolution(xs, ws, dy_of, **options)
    if result == "y":
        b.expect(g.convolution(x, w, **options), ys, dtype)
    elif result == "dx":
        b.expect(g.convolution_backward_data(dy, w, x_shape, **options), dxs, dtype)
    else:
        b.expect(g.convolution_backward_filter(dy, x, w_shape, **options), dws, dtype)


_NORMS = {  # the shapes of x and scale, the axes that are normalized, and the layout
    "batch": ((4, 16, 4, 4), (1, 16, 1, 1), (0, 2, 3), LAST),
    "instance": ((4, 16, 4, 4), (1, 16, 1, 1), (2, 3), LAST),
    "layer": ((3, 4, 64), (1, 1, 64), (2,), "packed"),
    "rms": ((12, 64), (1, 64), (1,), "packed"),
}


@case(*((mode, phase) for mode in _NORMS for phase in ("inference", "forward", "backward")), ("layer", "unbiased"))
def norm(b, g, mode, phase):
    shape, parameters, axes, layout = _NORMS[mode]
    (x, xs), (dy, dys) = b.given(b.rng.normal(1, 2, shape), "float16", layout), b.normal(shape, layout=layout)
    scale, scales = b.normal(parameters, "float32", layout)
    has_bias, centred = mode != "rms" and phase != "unbiased", mode != "rms"
    bias, biases = b.normal(parameters, "float32", layout) if has_bias else (None, 0)
    ys, means, inv_stds, dxs, dscales, dbiases = oracles.norm(xs, scales, biases, dys, axes, centred, eps=0.25)
    statistics = {"inv_std": b.given(inv_stds, "float32", layout)[0]}
    if centred:
        statistics["mean"] = b.given(means, "float32", layout)[0]

    if phase == "backward":
        y, *rest = g.norm_backward(mode, dy, x, scale, bias=has_bias, **statistics)
        expected = dxs, dscales, dbiases
    elif phase != "forward":
        y, rest, expected = g.norm(mode, x, scale, bias, eps=0.25, **statistics if mode == "batch" else {}), [], [ys]
    elif mode == "batch":
        (mean, old_mean), (var, old_var) = (b.given(b.rng.random(parameters), "float32", layout) for _ in range(2))
        y, *rest = g.norm_forward(mode, x, scale, bias, eps=0.25, running_mean=mean, running_var=var, momentum=0.3)
        variance = xs.var(axes, ddof=1, keepdims=True)
        expected = ys, means, inv_stds, 0.7 * old_mean + 0.3 * means, 0.7 * old_var + 0.3 * variance
    else:
        (y, *rest), expected = g.norm_forward(mode, x, scale, bias, eps=0.25), (ys, means, inv_stds, None, None)
    b.expect(y, expected[0], "float16")
    for tensor, values in zip(rest, expected[1:], strict=True):
        if tensor is not None:
            b.expect(tensor, values, accuracy="float16")


def distinct(b, layout):
    """No two values tie for a maximum, and all are negative, so padding with zeros would show."""
    return b.given(-1 - b.rng.permutation(2 * 8 * 8 * 8).reshape(2, 8, 8, 8) / 64, "float16", layout)


@case(
    *((mode, layout, (1, 1)) for mode in ("max", "avg", "avg_exclude_padding") for layout in ("packed", LAST)),
    ("max", "packed", (0, 1)),
    ("max", LAST, (0, 1)),
)
def pool(b, g, mode, layout, pair):
    x, xs = distinct(b, layout)
    b.expect(g.resample(mode, x, 3, stride=2, padding=[pair] * 2), oracles.pool(mode, xs, 3, 2, [pair] * 2), "float16")


@case(("max", "packed"), ("avg", "packed"), ("avg", LAST), ("avg_exclude_padding", LAST))
def pool_backward(b, g, mode, layout):
    (x, xs), (dy, dys) = distinct(b, layout), b.normal((2, 8, 4, 4), layout=layout)
    pool = functools.partial(oracles.pool, mode, xs, 3, 2, [(1, 1)] * 2)
    forward = {} if layout == LAST else {"x": x, "y": b.given(pool(), "float16")[0]}
    b.expect(g.resample_backward(mode, dy, x.shape, 3, stride=2, padding=1, **forward), pool(dys), "float16")


@case()
def upsample(b, g):
    (x, xs), half = b.normal((2, 8, 4, 5), "float32", LAST), Fraction(1, 2)
    b.expect(g.resample("bilinear", x, 2, stride=half, padding=[(half, 1)] * 2), oracles.upsample_twice(xs))


@case()
def operators(b, g):
    (x, xs), (y, ys) = b.normal((4, 8, 16), "float32"), b.normal((16,), "float32")

    def function(x, y, where):
        return where((x > 0) & ~(y >= x) | (x <= -1) & (y < 1), 1 - x / (2 + abs(y)) ** 2, np.float32(3) * -x)

    expected = function(xs, ys, np.where)
    b.expect(function(x, y, lambda mask, *pair: g.pointwise("binary_select", *pair, mask)), expected)


@case(((48, 64), False), ((48, 64), True), ((3, 48, 64), True))
def linear(b, g, shape, is_transposed):
    (x, xs), (w, ws), (bias, biases) = b.normal(shape), b.normal((64, 64)), b.normal((64,))
    b.expect(x @ (w.mT if is_transposed else w) + bias, xs @ (ws.T if is_transposed else ws) + biases, "float16")


@case()
def bias_of_lower_rank(b, g):
    (x, xs), (w, ws) = b.normal((2, 8, 6, 8), layout=LAST), b.normal((16, 8, 1, 1), layout=LAST)
    bias, biases = b.normal((16, 1, 1))
    b.expect(g.convolution(x, w) + bias, np.einsum("nchw,kc->nkhw", xs, ws[..., 0, 0]) + biases, "float16")


@case((0,), (1,))
def index_in_a_matrix(b, g, axis):
    x, xs = b.normal((16, 32), "float32")
    b.expect(x + g.pointwise("gen_index", x, axis=axis), xs + np.indices(xs.shape)[axis])


@case(((256,),), ((1, 1, 256),))
def norm_with_one_added_to_its_scale(b, g, shape):
    (x, xs), (w, ws) = b.normal((2, 12, 256), "bfloat16"), b.normal(shape, "bfloat16")
    expected = xs / np.sqrt((xs**2).mean(-1, keepdims=True) + 1e-6) * (ws + 1)
    b.expect(g.norm("rms", x, w + 1, eps=1e-6), expected, "bfloat16")


@case(("plain",), ("by hand",), ("causal",), ("alibi",), ("capped",), ("logic",), ("documents",))
def attention(b, g, kind):
    (q, qs), (k, ks), (v, vs) = b.normal((2, 4, 128, 64), layout="bshd"), *(b.normal((2, 2, 192, 64)) for _ in "kv")
    rows, columns = np.indices((128, 192))
    scores = qs @ ks.repeat(2, 1).mT / 8

    def index(scores, axis):
        return g.pointwise("gen_index", scores, axis=axis)

    if kind == "by hand":
        y = g.softmax(q @ k.mT / 8) @ v
    elif kind == "causal":
        y = g.attention(q, k, v, lambda s: g.pointwise("binary_select", s, -np.inf, index(s, 2) >= index(s, 3)))
        scores = np.where(rows >= columns, scores, -np.inf)
    elif kind == "alibi":
        slope, slopes = b.given(0.5 ** np.arange(3, 7).reshape(4, 1, 1), "float32")
        y = g.attention(q, k, v, lambda s: s + (index(s, 3) - index(s, 2)) * slope)
        scores = scores + (columns - rows) * slopes
    elif kind == "logic":

        def window_or_first_keys(s):
            row, column = index(s, 2), index(s, 3)
            return g.pointwise("binary_select", s, -np.inf, ~(column > row) & (column > row - 32) | (column < 4))

        y = g.attention(q, k, v, window_or_first_keys)
        scores = np.where((columns <= rows) & (columns > rows - 32) | (columns < 4), scores, -np.inf)
    elif kind == "documents":
        start, starts = b.given(np.arange(128)[:, None] // 50 * 50, "int32")
        y = g.attention(q, k, v, lambda s: g.pointwise("binary_select", s, -np.inf, index(s, 3) >= start))
        scores = np.where(columns >= starts, scores, -np.inf)
    elif kind == "capped":
        bias, biases = b.normal((128, 192))
        y = g.attention(q, k, v, lambda s: g.pointwise("tanh_fwd", s / 2) * 2 + bias)
        scores = np.tanh(scores / 2) * 2 + biases
    else:
        y, lse = g.attention(q, k, v, lse=True)
        b.expect(lse, np.log(np.exp(scores).sum(-1, keepdims=True)), accuracy="float16")
    b.expect(y, np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ vs.repeat(2, 1), "float16")


def softmax(g, scores, keep=None):
    """In the pattern that the attention engines match, which has the statistics whether or not they are wanted."""
    top = g.reduce("max", scores, -1)
    powers = g.pointwise("exp", g.pointwise("sub", scores, top))
    total = g.reduce("add", powers, -1)
    g.pointwise("add", top, g.pointwise("log", total))
    weights = g.pointwise("div", powers, total, dtype="float32" if keep else "float16")
    return keep(weights) if keep else weights


@case()
def attention_backward(b, g):
    """The one pattern in which an engine takes reshapes."""
    shape, swapped = (2, 2, 64, 32), (2, 2, 32, 64)
    (q, qs), (dy, dys) = b.given(b.rng.normal(0, 0.3, shape), "float16"), b.normal(shape)
    (k, ks), (v, vs) = b.normal(swapped, layout="keys"), b.normal(swapped, layout="keys")
    lses = np.log(np.exp(qs @ ks / 2).sum(-1, keepdims=True))
    ps = np.exp(qs @ ks / 2 - lses)
    (y, ys), (lse, _) = b.given(ps @ vs.mT, "float16"), b.given(lses, "float32")
    dots = (dys * ys).sum(-1, keepdims=True)
    dscores = ps * (dys @ vs - dots) / 2

    def transposed(x):
        return g.reshape(x, *((*axes[:2], axes[3], axes[2]) for axes in (x.shape, x.strides)))

    dot = g.pointwise("mul", g.reduce("add", g.pointwise("mul", dy, y), -1), 1)
    b.expect(dot, None)
    p = g.pointwise("exp", g.pointwise("sub", g.pointwise("mul", g.matmul(q, k), 0.5), lse))
    b.expect(g.matmul(transposed(p), dy), ps.mT @ dys, "float16")
    ds = g.pointwise("mul", g.pointwise("mul", g.pointwise("sub", g.matmul(dy, v), dot), p), 0.5)
    b.expect(g.matmul(transposed(ds), q), dscores.mT @ qs, "float16")
    dq = g.matmul(ds, transposed(k))
    b.expect(dq, None)
    b.expect(g.pointwise("identity", dq), dscores @ ks.mT, "float16")


@case()
def paged_attention(b, g):
    q, qs = b.given(b.rng.normal(0, 0.3, (2, 2, 16, 32)), "float16")
    (k, ks), (v, vs) = b.normal((8, 2, 16, 32)), b.normal((8, 2, 16, 32))
    pages = b.rng.permutation(8).reshape(2, 1, 4, 1)
    (k_table, _), (v_table, _) = b.given(pages, "int32"), b.given(pages, "int32")
    q_lengths, _ = b.given(np.full((2, 1, 1, 1), 16), "int32")
    lengths, counts = b.given(np.reshape([64, 37], (2, 1, 1, 1)), "int32")

    keys = g.paged_cache_load(k, lengths, k_table, (2, 2, 32, 64), (4096, 2048, 1, 32))
    scores = g.pointwise("mul", g.matmul(q, keys, m=q_lengths, n=lengths), 0.5)
    rows, columns = (g.pointwise("gen_index", scores, axis=axis) for axis in (2, 3))
    inside = g.pointwise("logical_and", g.pointwise("cmp_lt", rows, q_lengths), g.pointwise("cmp_lt", columns, lengths))
    weights = softmax(g, g.pointwise("binary_select", scores, -np.inf, inside))
    y = g.matmul(weights, g.paged_cache_load(v, lengths, v_table, (2, 2, 64, 32)), m=q_lengths, k=lengths)

    ks, vs = (pool[pages.reshape(2, 4)].swapaxes(1, 2).reshape(2, 2, 64, 32) for pool in (ks, vs))
    b.expect(y, oracles.attention(qs / 2, ks.mT, vs, np.arange(64) < counts), "float16")


def dropped_weights(seed):
    """Attention with equal scores and the identity for values, so that its output is the random mask."""
    b, shape = Bench(), (2, 2, 64, 64)
    g, (q, _), (v, _) = b.graph, b.given(np.zeros(shape), "float16"), b.given(np.broadcast_to(np.eye(64), shape), "f2")
    k, _ = b.given(np.zeros(shape), "float16", "keys")
    seed, offset = (b.given(np.full((1, 1, 1, 1), value), "int64")[0] for value in (seed, 0))

    def keep(weights):
        kept = g.pointwise("mul", weights, g.rng(shape, probability=0.75, seed=seed, offset=offset))
        return g.pointwise("mul", kept, 64, dtype="float16")

    b.expect(g.matmul(softmax(g, g.pointwise("mul", g.matmul(q, k), 1), keep), v), None, "float16")
    return b
