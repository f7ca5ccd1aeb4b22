"""Small graphs for the nodes that only some releases have, or only the full library."""

import numpy as np

import cudnn_py as dnn
from cudnn_py import loader
from tests.graph import oracles
from tests.graph.bench import Bench

CASES = {}
LAST = "channels_last"


def case(*rows, since=(9,), full_library=False):
    """`since` is the first release that is known to have an engine for an H200."""

    def register(function):
        for row in rows or [()]:
            CASES["-".join([function.__name__, *map(str, row)]).replace(" ", "")] = function, row, since, full_library
        return function

    return register


def make(name):
    (function, row, *_), bench = CASES[name], Bench()
    function(bench, bench.graph, *row)
    return bench


def has_engine(name):
    *_, since, full_library = CASES[name]
    return loader.load().version >= since and not (full_library and loader.load().jit_only)


def _channels(b, low=-1, high=1):
    return b.given(b.rng.uniform(low, high, (1, 32, 1, 1)), "float32", LAST)


def _convolved(b, g):
    x, xs = b.normal((4, 64, 8, 6), layout=LAST)
    w, ws = b.given(b.rng.normal(0, 0.1, (32, x.shape[1], 3, 3)), "float16", LAST)
    return g.convolution(x, w, padding=1), oracles.convolution(xs, ws, np.zeros, 1, [(1, 1)] * 2, (1, 1))[0]


@case(("stored",), ("virtual",), since=(9, 19))
def channel_sums(b, g, kind):
    y, ys = _convolved(b, g)
    if kind == "stored":
        b.expect(y, ys, "float16")
    for tensor, terms in zip(g.channel_sums(y), (ys, ys * ys), strict=True):
        b.expect(tensor, terms.sum((0, 2, 3), keepdims=True), accuracy="float16")


@case(("float32",), ("float16",), since=(9, 19), full_library=True)
def batch_norm_finalize(b, g, dtype):
    xs, axes = b.rng.normal(1, 2, (3, 32, 2, 2)), (0, 2, 3)
    sums = [b.given(terms.sum(axes, keepdims=True), "float32", LAST)[0] for terms in (xs, xs * xs)]
    (scale, scales), (bias, biases), (mean, means), (var, variances) = (_channels(b, 0.5, 2) for _ in range(4))
    options = {"count": 12, "running_mean": mean, "running_var": var, "eps": 0.25, "momentum": 0.3}
    results = g.batch_norm_finalize(*sums, scale, bias, dtype=dtype, **options)
    ys, new_means, inv_stds, *_ = oracles.norm(xs, scales, biases, xs, axes, True, 0.25)
    lines = np.array([np.polyfit(xs[:, channel].ravel(), ys[:, channel].ravel(), 1) for channel in range(32)])
    running = 0.7 * means + 0.3 * new_means, 0.7 * variances + 0.3 * xs.var(axes, ddof=1, keepdims=True)
    for tensor, values in zip(results, (*lines.T.reshape(2, 1, 32, 1, 1), new_means, inv_stds, *running), strict=True):
        b.expect(tensor, values)


@case(since=(9, 19), full_library=True)
def batch_norm_backward_weights(b, g):
    """The backward pass through a convolution, a ReLU and the batch norm before them."""
    (x, xs), (w, ws) = b.normal((4, 32, 8, 6), layout=LAST), b.normal((64, 32, 1, 1), layout=LAST)
    (scale, scales), (bias, biases) = _channels(b, 1, 2), _channels(b)
    dz, dzs = b.normal((4, 64, 8, 6), layout=LAST)
    ys, means, inv_stds, *_ = oracles.norm(xs, scales, biases, xs, (0, 2, 3), True, 1e-5)
    dys = np.einsum("nkhw,kc->nchw", dzs, ws[..., 0, 0]) * (ys > 0)
    *_, dxs, dscales, dbiases = oracles.norm(xs, scales, biases, dys, (0, 2, 3), True, 1e-5)
    terms = np.stack([dys, xs, np.ones_like(xs)], -1)
    factors = [np.linalg.lstsq(terms[:, own].reshape(-1, 3), dxs[:, own].ravel(), None)[0] for own in range(32)]

    mean, inv_std = (b.given(values, "float32", LAST)[0] for values in (means, inv_stds))
    dy = g.pointwise("relu_bwd", g.convolution_backward_data(dz, w, x.shape), (x - mean) * inv_std * scale + bias)
    b.expect(dy, dys, "float16")
    results = g.batch_norm_backward_weights(dy, x, scale, mean=mean, inv_std=inv_std)
    for tensor, values in zip(results, (dscales, dbiases, *np.transpose(factors).reshape(3, 1, 32, 1, 1)), strict=True):
        b.expect(tensor, values, accuracy="float16")


@case((0, "float16"), (1, "float32"), (2, "float16"), since=(9, 19))
def concatenate(b, g, position, dtype):
    parts = [b.normal((4, channels, 8, 6), layout=LAST) for channels in (32, 64)]
    parts.insert(position, _convolved(b, g))
    tensors, values = zip(*parts, strict=True)
    b.expect(g.concatenate(tensors), np.concatenate(values, 1), dtype, "float16")


def _experts(b, g, x, xs, w, ws, mode, index_type="int32"):
    (starts, _), rows, tokens = b.given(np.reshape([0, 70, 70, 201], (4, 1, 1)), "int32"), np.arange(256), None
    if mode == "gather":
        tokens, _ = b.given((rows := b.rng.permutation(256) // 2).reshape(1, 256, 1), index_type)
    ys = np.einsum("rk,rkn->rn", xs[0, rows], ws[np.repeat([0, 2, 3], [70, 131, 55])])
    return g.grouped_matmul(x, w, starts, tokens=tokens), ys[None]


@case(("times", "float16"), ("gather", "float16", "int32"), since=(9, 27))
@case(("plain", "float16"), ("gather", "bfloat16", "int64"), ("weighted", "bfloat16"), since=(9, 19))
def grouped_matmul(b, g, mode, dtype, *index_type):
    x, w = b.normal((1, 128 if mode == "gather" else 256, 64), dtype), b.normal((4, 64, 48), dtype, "keys")
    y, ys = _experts(b, g, *x, *w, mode, *index_type)
    if mode in ("weighted", "times"):
        factor, factors = b.normal((1, 256, 48 if mode == "times" else 1), dtype)
        y, ys = y * factor, ys * factors
    b.expect(y, ys, dtype)


@case(("int8", 1), ("float8_e4m3fn", 1), ("int8", 4), since=(9, 19))
def dequantize(b, g, dtype, experts):
    (x, xs), (w, ws) = b.normal((1, 256, 256)), b.given(b.rng.integers(-7, 8, (experts, 256, 64)), dtype, "keys")
    scale, scales = b.normal((experts, 2, 64), layout="keys")
    w, ws = g.dequantize(w, scale), ws * scales.repeat(128, 1)
    b.expect(*((x @ w, xs @ ws) if experts == 1 else _experts(b, g, x, xs, w, ws, "plain")), "float16")


@case(("rows",), ("inner",), ("batch",), since=(9, 27))
def slice_before_matmul(b, g, part):
    index = {"rows": np.s_[:, 19:-5], "inner": np.s_[:, :, 32:], "batch": np.s_[1:]}[part]
    x, xs = b.normal((3, 64, 96))
    w, ws = b.normal((len(xs[index]), xs[index].shape[2], 32))
    b.expect(g.slice(x, index) @ w, xs[index] @ ws, "float16")


@case()
def transpose(b, g):
    (x, xs), (w, ws) = b.normal((48, 2, 64)), b.normal((2, 32, 64))
    b.expect(g.transpose(x, (1, 0, -1)) @ g.transpose(w, (0, 2, 1)), np.einsum("mbk,bnk->bmn", xs, ws), "float16")


def _qkv(b, kv_heads=4):
    return b.normal((1, 4, 200, 64), layout="bshd"), *(b.normal((1, kv_heads, 200, 64)) for _ in "kv")


_DISTANCES = np.subtract(*np.indices((200, 200)))  # how far each key lies before each query


def _lse(scores):
    return np.log(np.exp(scores).sum(-1, keepdims=True))


@case((True, True), since=(9, 27))
@case((False, False), (False, True), since=(9, 19))
def sdpa(b, g, causal, has_lse):
    (q, qs), (k, ks), (v, vs) = _qkv(b, 2)
    y, lse = g.sdpa(q, k, v, scale=0.1, causal=causal)
    b.expect(y, dnn.reference.scaled_dot_product_attention(qs, ks, vs, scale=0.1, causal=causal).y)
    if has_lse:
        scores = np.where(causal * _DISTANCES >= 0, qs @ ks.repeat(2, 1).mT / 10, -np.inf)
        b.expect(lse, _lse(scores), accuracy="float16")


@case((64, 1, False), (32, 0.75, True), since=(9, 27))
def rope(b, g, size, scale, causal):
    (angles, values), (*pairs, (v, vs)) = b.given(b.rng.uniform(-9, 9, (208, 1, 1, size)), "float32"), _qkv(b, 2)
    cos, sin = (np.tile(function(values[:200, 0, 0, : size // 2]), 2) for function in (np.cos, np.sin))
    tensors, expected = [], []
    for x, xs in pairs:
        part = xs[..., -size:]
        turned = part * cos + np.roll(part, size // 2, -1) * np.repeat([-1, 1], size // 2) * sin
        tensors.append(g.rope(x, angles, size=size, scale=scale))
        expected.append(np.concatenate([xs[..., :-size], turned], -1) * scale)
        b.expect(tensors[-1], expected[-1])
    y = g.sdpa(*tensors, v, causal=causal)[0]
    b.expect(y, dnn.reference.scaled_dot_product_attention(*expected, vs, causal=causal).y)


@case(("",), ("lse",), ("max sum",), ("lse sink",), ("lse max sum sink",), since=(9, 27))
def fused_softmax(b, g, wanted):
    (q, qs), (k, ks), (v, vs) = _qkv(b)
    sink, sinks = b.given(np.reshape([-1, 2, 4, 6], (1, 4, 1, 1)), "float32") if "sink" in wanted else (None, -np.inf)
    results = g.fused_softmax(q @ k.mT * 0.125, "float16", sink=sink)
    scores = np.concatenate([qs @ ks.mT / 8, np.broadcast_to(sinks, (1, 4, 200, 1))], -1)
    lses, tops = _lse(scores), scores.max(-1, keepdims=True)
    b.expect(results.y @ v, np.exp(scores - lses)[..., :-1] @ vs, "float16")
    for name, values in ("lse", lses), ("max", tops), ("sum", np.exp(lses - tops)):
        if name in wanted:
            b.expect(getattr(results, name), values, accuracy="float16")


@case((None, 0), (None, 70), (40, 0), (0, None), (150, 3), since=(9, 27))
def band_mask(b, g, before, after):
    (q, qs), (k, ks), (v, vs) = _qkv(b)
    is_kept = ((200 if before is None else before) >= _DISTANCES) & ((200 if after is None else after) >= -_DISTANCES)
    y = g.attention(q, k, v, lambda scores: g.band_mask(scores, before, after))
    b.expect(y, oracles.attention(qs / 8, ks.mT, vs, is_kept))


def _band(b, g, width):
    """A band as a bias, with the full matrices that it stands for."""
    (band, values), full = b.normal((1, 4, 200, width)), np.zeros((1, 4, 200, 200))
    rows, columns = np.nonzero((_DISTANCES >= 0) & (width > _DISTANCES))
    full[..., rows, columns] = values[..., rows, width - 1 - rows + columns]
    return g.expand_band(band, 200), full


def _causal(g, scores):
    rows, columns = (g.pointwise("gen_index", scores, axis=axis, dtype="int32") for axis in (2, 3))
    return g.pointwise("binary_select", scores, -np.inf, rows >= columns)


@case((32, True), (32, False), (128, True), since=(9, 19))
def expand_band(b, g, width, causal):
    ((q, qs), (k, ks), (v, vs)), (bias, biases) = _qkv(b), _band(b, g, width)
    y = g.attention(q, k, v, lambda scores: _causal(g, scores + bias) if causal else scores + bias)
    b.expect(y, dnn.reference.scaled_dot_product_attention(qs, ks, vs, bias=biases, causal=causal).y)


@case((32, True), (32, False), (128, True), since=(9, 19))
def contract_band(b, g, width, causal):
    """Attention's backward, with the gradient of a banded bias."""
    (q, qs), (dy, dys) = (b.normal((1, 4, 200, 64)) for _ in range(2))
    (k, ks), (v, vs) = (b.normal((1, 4, 64, 200), layout="keys") for _ in range(2))
    bias, biases = _band(b, g, width)
    scores = np.where(causal * _DISTANCES >= 0, qs @ ks / 8 + biases, -np.inf)
    ps = np.exp(scores - _lse(scores))
    (y, ys), (lse, _) = b.given(ps @ vs.mT, "float16"), b.given(_lse(scores), "float32")
    dscores = ps * (dys @ vs - (dys * ys).sum(-1, keepdims=True))
    padded = np.pad(dscores, [(0, 0)] * 3 + [(width - 1, 0)])

    b.expect(dots := g.reduce("add", dy * y, -1) * 1, None)
    s = q @ k * 0.125 + bias
    p = g.pointwise("exp", (_causal(g, s) if causal else s) - lse)
    b.expect(p.mT @ dy, ps.mT @ dys, "float16")
    ds = (dy @ v - dots) * p
    b.expect(g.contract_band(ds, width), np.stack([padded[..., i, i : i + width] for i in range(200)], 2), "float16")
    b.expect((ds := ds * 0.125).mT @ q, dscores.mT @ qs / 8, "float16")
    b.expect(dq := ds @ k.mT, None)
    b.expect(g.pointwise("identity", dq), dscores @ ks.mT / 8, "float16")
