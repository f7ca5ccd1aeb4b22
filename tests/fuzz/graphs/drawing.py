"""Drawing a random graph from a seed: one main node or pattern, with chains of pointwise nodes before and after it."""

import math
import random
from fractions import Fraction

import cudnn_py as dnn
from cudnn_py.arrays.spec import packed_strides
from cudnn_py.graph.structure import axis_order
from tests.fuzz.graphs import special

_ACTIVATIONS = ("relu", "elu", "gelu", "gelu_approx_tanh", "sigmoid", "softplus", "swish", "tanh")
_UNARY = ("abs", "ceil", "cos", "erf", "floor", "identity", "neg", "sin", *(f"{name}_fwd" for name in _ACTIVATIONS))
_OF_POSITIVE = ("log", "reciprocal", "rsqrt", "sqrt")
_BINARY = (*["add", "mul"] * 5, "sub", "sub", "max", "min", "add_square", "div")
_HALVES = ("float16", "float16", "bfloat16")
_COMPARISONS = ("cmp_ge", "cmp_gt", "cmp_le", "cmp_lt", "cmp_eq", "cmp_neq")


class Drawing:
    """`graph` is the result, `options` are for building it, and `family` names its main part."""

    def __init__(self, seed, family=None):
        self.random = random.Random(seed)
        self.graph, self.options, self._count = dnn.Graph(), {}, 0
        self._misaligns = random.Random(f"{seed}/alignment")
        self._share_misaligned = 0.5 * (self._misaligns.random() < 0.08)
        self.half = self.pick(*_HALVES)
        self.family = family or self.random.choice(SPECIAL if seed < 0 else _WEIGHTED)
        FAMILIES[self.family](self, self.graph)

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, probability):
        return self.random.random() < probability

    def _name(self, letter):
        self._count += 1
        return f"{letter}{self._count}"

    def order(self, usual):
        """Mostly the usual order of axes, and else any."""
        return self.random.sample(list(usual), len(usual)) if self.maybe(0.08) else usual

    def input(self, shape, dtype=None, order=None):
        return self._declare(dnn.TensorSpec(shape, dtype or self.half, packed_strides(shape, order)))

    def _declare(self, spec):
        least = self._misaligns.choice([2, 4, 8]) if self._misaligns.random() < self._share_misaligned else 16
        return self.graph.input(self._name("x"), spec, alignment=max(least, spec.dtype.itemsize))

    def beside(self, x, dtype=None):
        """An input that broadcasts against `x`. Leading axes of size 1 may be left off."""
        shape = [1 if self.maybe(0.5) else size for size in x.shape] if self.maybe(0.7) else list(x.shape)
        strides = list(packed_strides(shape, self.order(axis_order(x.spec))))
        while len(shape) > 1 and shape[0] == 1 and self.maybe(0.3):
            del shape[0], strides[0]
        dtype = dtype or self.pick(self.half, self.half, "float32")
        return self._declare(dnn.TensorSpec(shape, dtype, strides))

    def output(self, x, dtype=None):
        dtype = dtype or ("bool" if x.dtype == bool else self.pick(self.half, "float32"))
        strides = packed_strides(x.shape, self.order(axis_order(x.spec)))
        return self.graph.output(self._name("y"), x, dtype=dtype, strides=strides)

    def step(self, x):
        g, kind = self.graph, self.random.random()
        if kind < 0.45:
            return g.pointwise(self.pick(*_BINARY), *self.pick((x, other := self.beside(x)), (x, other), (other, x)))
        if kind < 0.55:
            return g.pointwise(self.pick("mul", "add", "sub", "div", "max"), x, self.pick(0.5, 0.25, 3.0, -1.5))
        if kind < 0.75:
            return g.pointwise(self.pick(*_UNARY), x)
        if kind < 0.8:
            return g.pointwise(self.pick(*_OF_POSITIVE), abs(x) + 0.5)
        if kind < 0.83:
            return g.pointwise("exp", -abs(x))
        if kind < 0.88:
            return g.pointwise(f"{self.pick(*_ACTIVATIONS)}_bwd", x, self.beside(x))
        if kind < 0.93:
            return x + g.pointwise("gen_index", x, axis=self.random.randrange(len(x.shape))) * 0.125
        mask = self.beside(x, "bool") if self.maybe(0.5) else g.pointwise(self.pick(*_COMPARISONS), x, self.beside(x))
        return g.pointwise("binary_select", x, 0.5, mask)

    def before(self, x, probability=0.2):
        """Mostly `x` itself, and else a short chain on it that ends in its type."""
        if not self.maybe(probability):
            return x
        y = self.step(x) if self.maybe(0.5) else x
        return self.graph.pointwise(self.pick("relu_fwd", "neg", "identity"), y, dtype=x.dtype)

    def finish(self, x, lengths=(0, 1, 1, 2, 3), reduces=0.12):
        """End in a chain, any of whose results may be an output, and perhaps in a reduction."""
        for _ in range(self.pick(*lengths)):
            x = self.step(self.output(x) if self.maybe(0.12) else x)
        if self.maybe(reduces):
            axes = self.random.sample(range(rank := len(x.shape)), self.random.randint(1, rank))
            x = self.output(x) if self.maybe(0.5) else x
            self.output(self.graph.reduce(self.pick("add", "add", "max", "min", "amax"), x, axes), "float32")
        else:
            self.output(x)

    def image_order(self, rank, last=0.85):
        return (0, *range(2, rank), 1) if self.maybe(last) else tuple(range(rank))


def pointwise(d, g):
    shape = [d.pick(1, 2, 3, 8, 16) for _ in range(d.pick(0, 1, 2, 2, 3, 3, 4))] + [d.pick(8, 16, 24, 7)]
    order = d.image_order(len(shape), 0.5) if len(shape) > 3 else None
    d.finish(d.step(d.input(shape, d.pick(d.half, "float32"), order)), (0, 1, 2, 4), reduces=0)


def reduction(d, g):
    x = d.input((d.pick(1, 2, 3), d.pick(8, 16, 40), d.pick(1, 4, 5), d.pick(4, 6)), order=(0, 2, 3, 1))
    axes = d.pick((1,), (0, 2, 3), (0, 1, 2, 3), (2, 3))
    d.output(g.reduce(d.pick("add", "max", "min", "amax"), d.before(x, 0.5), axes), "float32")


def matmul(d, g):
    dtype = d.pick(*[d.half] * 7, "float32", "float8_e4m3fn", "int8")
    m, n, k = d.pick(16, 24, 64, 130, 256), d.pick(16, 48, 64, 144), d.pick(16, 32, 80, 256)
    d.options["allow_tf32"], is_byte = dtype == "float32", dtype in ("int8", "float8_e4m3fn")
    batch = d.pick((), (1,), (2,), (3,))
    a = d.input((*batch, k, m), dtype).mT if d.maybe(0.15) and not is_byte else d.input((*batch, m, k), dtype)
    batch = batch if d.maybe(0.6) else d.pick((), batch and (1,))
    b = d.input((*batch, n, k), dtype).mT if d.maybe(0.5) or is_byte else d.input((*batch, k, n), dtype)
    compute = "int32" if dtype == "int8" else None
    d.finish(g.matmul(d.before(a, 0.15), d.before(b, 0.1), compute_dtype=compute))


def convolution(d, g):
    axes, dtype = d.pick(2, 2, 2, 3, 1), d.pick(*[d.half] * 8, "float32", "int8")
    channels, filters, groups = d.pick(8, 16, 32), d.pick(8, 16, 32), d.pick(*[1] * 7, 2)
    taps, order = d.pick(1, 3, 3, 2), d.image_order(axes + 2)
    window = {"stride": d.pick(1, 1, 2), "padding": d.pick(0, taps // 2), "dilation": d.pick(1, 1, 1, 2)}
    x = (d.pick(1, 2, 3), channels, *(d.pick(5, 6, 8) for _ in range(axes)))
    w = (filters, channels // groups, *[taps] * axes)
    span = window["dilation"] * (taps - 1) + 1
    y = (x[0], filters, *((size + 2 * window["padding"] - span) // window["stride"] + 1 for size in x[2:]))
    d.options["allow_tf32"] = dtype == "float32"
    if dtype == "int8":
        window["compute_dtype"] = "int32"
    method, first, second, *shape = d.pick(
        *[(g.convolution, x, w)] * 3, (g.convolution_backward_data, y, w, x), (g.convolution_backward_filter, y, x, w)
    )
    operands = d.before(d.input(first, dtype, order), 0.1), d.input(second, dtype, order)
    result = method(*operands, *shape, **window)
    if dtype == "int8" and d.maybe(0.5):
        d.output(result, d.pick("int32", "float32"))
    else:
        d.finish(result)


def norm(d, g):
    mode, dtype = d.pick("layer", "layer", "rms", "rms", "batch", "instance"), d.pick(d.half, d.half, "float32")
    if mode in ("layer", "rms"):
        rows, row, order = d.pick((24,), (512,), (2, 6)), (d.pick(64, 96, 1024), *d.pick((), (), (1, 1))), None
        shape, parameter, statistic = rows + row, d.pick(row, (1,) * len(rows) + row), rows + (1,) * len(row)
    else:
        shape, order = (d.pick(2, 4), channels := d.pick(8, 16, 32), 4, d.pick(4, 6)), d.image_order(4)
        parameter, statistic = (1, channels, 1, 1), (shape[0] if mode == "instance" else 1, channels, 1, 1)
    x, own_type = d.input(shape, dtype, order), d.pick(dtype, "float32") if order is None else "float32"
    scale, phase = d.input(parameter, own_type, order), d.pick("inference", "forward", "backward")
    if phase == "backward":
        given = {name: d.input(statistic, "float32", order) for name in ("inv_std", "mean")[: 1 + (mode != "rms")]}
        dy = d.before(d.input(shape, dtype, order), 0.15)
        main, *rest = g.norm_backward(mode, dy, x, scale, bias=mode != "rms", **given)
    else:
        bias = d.input(parameter, own_type, order) if order or d.maybe(0.5) else None
        x = g.pointwise("add", x, d.input(shape, dtype, order), dtype=dtype) if d.maybe(0.25) else d.before(x, 0.1)
        scale = scale + 1 if bias is None and d.maybe(0.4) else scale
        names = {"inference": ("mean", "inv_std"), "forward": ("running_mean", "running_var")}[phase]
        is_given = mode == "batch" and (phase == "inference" or d.maybe(0.5))
        given = {name: d.input(statistic, "float32", order) for name in names if is_given}
        if phase == "inference":
            main, rest = g.norm(mode, x, scale, bias, **given), ()
        else:
            main, *rest = g.norm_forward(mode, x, scale, bias, **given)
    for _ in range(d.pick(0, 0, 1, 1, 2)):
        main = d.step(main)
    g.output("main", main, dtype=dtype)
    for number, tensor in enumerate(filter(None, rest)):
        g.output(f"rest{number}", tensor)


def resample(d, g):
    mode, dtype = d.pick("max", "max", "avg", "avg_exclude_padding", "bilinear"), d.pick(d.half, "float32")
    shape = (d.pick(1, 2), d.pick(8, 16), *(d.pick(6, 7, 8) for _ in range(d.pick(2, 2, 3))))
    order, window = d.image_order(len(shape), 0.8), d.pick(2, 3)
    options = {"stride": d.pick(1, 2), "padding": d.pick(0, 1)}
    if mode == "bilinear":
        dtype, window = "float32", 2
        options = {"stride": Fraction(1, 2), "padding": [(Fraction(1, 2), 1)] * (len(shape) - 2)}
    has_index = mode == "max" and order[-1] == 1
    if d.maybe(0.3):
        other = dnn.Graph()
        pooled = other.resample(mode, other.input("x", dnn.TensorSpec(shape, dtype)), window, **options).shape
        index = d.input(pooled, "int8", order) if has_index else None
        dy = d.before(d.input(pooled, dtype, order), 0.1)
        y = g.resample_backward(mode, dy, shape, window, index=index, **options)
    elif has_index and d.maybe(0.4):
        y, index = g.resample(mode, d.input(shape, dtype, order), window, index=True, **options)
        g.output("index", index)
    else:
        y = g.resample(mode, d.before(d.input(shape, dtype, order), 0.15), window, **options)
    if d.maybe(0.5):
        g.output("y", y, dtype=dtype)
    else:
        d.finish(y, (1, 1, 2), reduces=0)


def _attention_shapes(d):
    batch, heads, size = d.pick(1, 2), d.pick(2, 4), d.pick(32, 64, 128)
    return (batch, heads, d.pick(16, 64, 100, 128), size), (batch, heads, d.pick(64, 96, 128, 200), size)


def _masked(d, g, scores):
    if d.maybe(0.5):
        mask = g.pointwise("gen_index", scores, axis=2) >= g.pointwise("gen_index", scores, axis=3)
    else:
        mask = d.input([1 if d.maybe(0.5) else size for size in scores.shape], d.pick("bool", "int32"))
    return g.pointwise("binary_select", scores, d.pick(-math.inf, -30.0), mask)


def _score(d, g, scores):
    for _ in range(d.pick(0, 1, 1, 2)):
        kind = d.random.random()
        if kind < 0.25:
            scores = scores + d.input([1 if d.maybe(0.4) else size for size in scores.shape])
        elif kind < 0.4:
            distances = g.pointwise("gen_index", scores, axis=3) - g.pointwise("gen_index", scores, axis=2)
            scores = scores + distances * d.input((scores.shape[1], 1, 1), "float32") * 0.05
        else:
            scores = g.pointwise("tanh_fwd", scores / 2) * 2 if kind < 0.55 else d.step(scores)
    return _masked(d, g, scores) if d.maybe(0.5) else scores


def attention(d, g):
    (q_shape, kv_shape), order = _attention_shapes(d), d.pick(None, (0, 2, 1, 3))
    kv_shape = (kv_shape[0], d.pick(kv_shape[1], 1, 2), *kv_shape[2:])
    q, k, v = (d.input(shape, order=order) for shape in (q_shape, kv_shape, kv_shape))
    if d.maybe(0.75):
        y, lse = g.attention(q, k, v, lambda scores: _score(d, g, scores), lse=True)
    else:  # by hand, to reach the maximum and to draw random numbers
        scores = _score(d, g, q @ k.mT * 0.125)
        top = g.reduce("max", scores, -1)
        powers = g.pointwise("exp", scores - (g.output("top", top) if d.maybe(0.4) else top))
        total = g.reduce("add", powers, -1)
        lse, drops = top + g.pointwise("log", total), d.maybe(0.4)
        weights = g.pointwise("div", powers, total, dtype="float32" if drops else d.half)
        if drops:
            seed, offset = (d.input((1, 1, 1, 1), "int64") for _ in range(2))
            weights = g.pointwise("mul", weights * g.rng(scores.shape, seed=seed, offset=offset), 2, dtype=d.half)
        y = weights @ v
    if d.maybe(0.5):
        g.output("lse", lse)
    g.output("y", y * 2 if d.maybe(0.1) else y, dtype=d.half, strides=q.strides)


def paged_attention(d, g):
    shape, page, pages = _attention_shapes(d)[0], d.pick(16, 32), d.pick(2, 4)
    (batch, heads, _, size), keys = shape, page * pages
    q, (q_lengths, lengths) = d.input(shape), (d.input((batch, 1, 1, 1), "int32") for _ in range(2))

    def cache(*layout):
        table = d.input((batch, 1, pages, 1), "int32")
        return g.paged_cache_load(d.input((batch * pages, heads, page, size)), lengths, table, *layout)

    k = cache((batch, heads, size, keys), (heads * keys * size, keys * size, 1, size))
    scores = _score(d, g, g.matmul(q, k, m=q_lengths, n=lengths) * 0.125)
    rows, columns = (g.pointwise("gen_index", scores, axis=axis) for axis in (2, 3))
    weights = g.softmax(g.pointwise("binary_select", scores, -math.inf, (rows < q_lengths) & (columns < lengths)))
    g.output("y", g.matmul(weights, cache((batch, heads, keys, size)), m=q_lengths, k=lengths), dtype=d.half)


def attention_steps(d, g):
    q_shape, kv_shape = _attention_shapes(d)
    q, k, v = (d.input(shape) for shape in (q_shape, kv_shape, kv_shape))
    scores, has_band = q @ k.mT * 0.125, d.maybe(0.4)
    if has_band:
        scores = scores + special.band(d, g, scores)[0]
    if d.maybe(0.3):
        scores = _score(d, g, scores)
    if d.maybe(0.3 if has_band else 0.7):
        scores = g.band_mask(scores, *d.pick((None, 0), (None, 20), (0, 0), (31, 0), (70, 5), (10, None)))
    if d.maybe(0.7 if has_band else 0.3):
        weights = g.softmax(scores, dtype=d.half)
    else:
        sink = d.input((1, q.shape[1], 1, 1), "float32") if d.maybe(0.3) else None
        weights, *statistics = g.fused_softmax(scores, d.half, sink=sink)
        for number, tensor in enumerate(statistics):
            if d.maybe(0.4):
                g.output(f"row{number}", tensor)
    g.output("y", weights @ v, dtype=d.half)


def banded_attention_backward(d, g):
    attention_backward(d, g, has_band=True)


def attention_backward(d, g, has_band=False):
    shape, (batch, heads, keys, size) = _attention_shapes(d)
    q, y, dy = (d.input(shape) for _ in range(3))
    k, v = (d.input((batch, heads, size, keys), order=(0, 1, 3, 2)) for _ in range(2))
    dots = g.output("dots", g.reduce("add", dy * y, -1) * 1)
    scores = q @ k * 0.125
    if has_band:
        bias, width = special.band(d, g, scores)
        scores = scores + bias
    scores = scores + d.input([1 if d.maybe(0.3) else own for own in scores.shape]) if d.maybe(0.3) else scores
    scores = scores - d.input((*shape[:3], 1), "float32")
    weights = g.pointwise("exp", _masked(d, g, scores) if d.maybe(0.6) else scores)
    g.output("dv", weights.mT @ dy, dtype=d.half)
    dscores = (dy @ v - dots) * weights
    if has_band and d.maybe(0.7):
        g.output("dband", g.contract_band(dscores, width), dtype=d.half)
    dscores = dscores * 0.125
    g.output("dk", dscores.mT @ q, dtype=d.half)
    g.output("dq", g.pointwise("identity", g.output("dq_sum", dscores @ k.mT)), dtype=d.half)


_WITH_ONE_MAIN_NODE = pointwise, reduction, matmul, convolution, norm, resample
FAMILIES = {own.__name__: own for own in (*_WITH_ONE_MAIN_NODE, attention, paged_attention, attention_backward)}
_WEIGHTED = (*FAMILIES, "matmul", "convolution", "pointwise")
# Negative seeds draw these, which leaves the graphs of the other seeds as they are.
_WITH_SPECIAL_NODES = (
    *(special.channel_sums, special.batch_norm_steps, special.concatenate, special.grouped_matmul),
    *(special.matmul_operands, special.single_attention, attention_steps, banded_attention_backward),
)
FAMILIES |= {own.__name__: own for own in _WITH_SPECIAL_NODES}
SPECIAL = tuple(own.__name__ for own in _WITH_SPECIAL_NODES)


def family_of(seed):
    """The family that `Drawing(seed)` has, without the cost of drawing it."""
    generator = random.Random(seed)
    generator.choice(_HALVES)
    return generator.choice(SPECIAL if seed < 0 else _WEIGHTED)
