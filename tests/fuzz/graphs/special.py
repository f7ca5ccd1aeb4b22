"""The families of graphs around the nodes that only some releases have. `d` is a `Drawing`, and `g` its graph."""

_LAST = (0, 2, 3, 1)


def _image(d, channels=None, like=None):
    batch, _, *sizes = like.shape if like else (d.pick(1, 2, 4), 0, d.pick(4, 7, 16), d.pick(5, 8))
    return d.input((batch, channels or d.pick(8, 24, 32, 64), *sizes), order=d.order(_LAST))


def _convolved(d, g, x):
    taps = d.pick(1, 3)
    w = d.input((d.pick(8, 32, 40, 64), x.shape[1], taps, taps), order=_LAST)
    return g.convolution(x, w, padding=taps // 2)


def channel_sums(d, g):
    if d.maybe(0.15):
        y = d.input((d.pick(1, 2), 48, 32)) @ d.input((1, 32, 64))
    else:
        x = _image(d)
        if d.maybe(0.3):
            scale, bias = (d.input((1, x.shape[1], 1, 1), order=_LAST) for _ in range(2))
            x = g.pointwise("relu_fwd", x * scale + bias, dtype=d.pick(d.half, "float32"))
        y = _convolved(d, g, x)
    y = d.step(y) if d.maybe(0.3) else y
    for number, sums in enumerate(g.channel_sums(d.output(y, d.half) if d.maybe(0.7) else y)):
        g.output(f"sums{number}", sums)


def batch_norm_steps(d, g):
    x = _image(d)

    def per_channel(count):
        return [d.input((1, x.shape[1], 1, 1), "float32", _LAST) for _ in range(count)]

    if d.maybe(0.4):
        *operands, mean, var = per_channel(6)
        options = {"count": d.pick(64, 1000, 2**33), "eps": d.pick(1e-5, 0.5), "dtype": d.pick(d.half, "float32")}
        results = g.batch_norm_finalize(*operands, running_mean=mean, running_var=var, **options)
    else:
        (mean, inv_std, scale, bias), dz, taps = per_channel(4), _image(d, like=x), d.pick(1, 3)
        w = d.input((dz.shape[1], x.shape[1], taps, taps), order=_LAST)
        dy = g.convolution_backward_data(dz, w, x.shape, padding=taps // 2)
        dy = dy + _image(d, x.shape[1], x) if d.maybe(0.3) else dy
        dy = d.output(g.pointwise("relu_bwd", dy, (x - mean) * inv_std * scale + bias), d.half)
        results = g.batch_norm_backward_weights(dy, x, scale, mean=mean, inv_std=inv_std)
    for name, tensor in results._asdict().items():
        g.output(name, tensor)


def concatenate(d, g):
    x = _image(d)
    parts = [_image(d, like=x) for _ in range(d.pick(1, 1, 2))]
    if d.maybe(0.1):
        d.finish(_convolved(d, g, g.concatenate([d.before(x, 0.15), *parts])), (0, 0, 1), reduces=0)
    else:
        y = _convolved(d, g, x)
        parts.insert(d.random.randint(0, len(parts)), d.step(y) if d.maybe(0.1) else y)
        d.finish(g.concatenate(parts), (0, 0, 0, 0, 1), reduces=0)


def _dequantized(d, g, shape, order, scales):
    batch, rows, columns = shape
    inner, outer = d.pick(32, 64, 128, 128), d.pick(1, 1, 1, 16)
    blocks = (max(rows // inner, 1), columns // outer) if order else (rows // outer, max(columns // inner, 1))
    x = d.input(shape, d.pick("int8", "float8_e4m3fn"), order)
    return g.dequantize(x, d.input((batch, *blocks), scales, d.pick(order, order, None)))


def grouped_matmul(d, g):
    experts, rows, inner, columns = d.pick(1, 2, 4, 9), d.pick(16, 100, 256, 520), d.pick(32, 128), d.pick(16, 48, 256)
    dtype = d.pick(*[d.half] * 6, "float32", "float8_e4m3fn")
    tokens = d.input((1, rows, 1), d.pick("int32", "int64")) if d.maybe(0.35) else None
    d.options["allow_tf32"] = dtype == "float32"
    x, shape = d.input((1, rows // d.pick(1, 2) if tokens else rows, inner), dtype), (experts, inner, columns)
    if dtype == d.half and d.maybe(0.3):
        w = _dequantized(d, g, shape, (0, 2, 1), d.half)
    else:
        w = d.input(shape, dtype, (0, 2, 1) if d.maybe(0.85) else None)
    d.finish(g.grouped_matmul(d.before(x, 0.1), w, d.input((experts, 1, 1), "int32"), tokens=tokens), (0, 0, 1, 2))


def _sliced(d, g, shape, order):
    starts = [d.pick(0, 0, 1, 8, 16) for _ in shape]
    x = d.input([size + at + -at % 8 + d.pick(0, 8) for at, size in zip(starts, shape, strict=True)], order=order)
    return g.slice(x, tuple(slice(at, at + size) for at, size in zip(starts, shape, strict=True)))


def matmul_operands(d, g):
    batch, m, n, k = d.pick(1, 1, 2), d.pick(16, 64, 144), d.pick(16, 64, 256), d.pick(64, 128, 256)
    is_sliced, changed = d.maybe(0.5), d.pick("a", "b", "b", "ab")
    scales, operands = d.pick(d.half, "float32") if changed == "ab" else d.half, []
    for name, shape, order in ("a", (batch, m, k), None), ("b", (batch, k, n), d.pick((0, 2, 1), (0, 2, 1), None)):
        if name not in changed:
            operands.append(d.input(shape, order=order))
        else:
            operands.append(_sliced(d, g, shape, order) if is_sliced else _dequantized(d, g, shape, order, scales))
    d.finish(g.matmul(*operands), (0, 0, 1, 2))


def single_attention(d, g):
    batch, heads, size, order = d.pick(1, 2), d.pick(2, 4), d.pick(32, 64, 80, 128), d.pick(None, (0, 2, 1, 3))
    queries, keys, kv_heads = d.pick(1, 16, 100, 128), d.pick(64, 100, 200), d.pick(heads, 1, 2)
    q, k = (d.input((batch, *own, size), order=order) for own in ((heads, queries), (kv_heads, keys)))
    v = d.input((*k.shape[:3], d.pick(size, size, 64)), order=order)
    if d.maybe(0.5):
        options = {"size": d.pick(size, size // 2), "scale": d.pick(1, 0.5)}
        angles = d.input((d.pick(max(queries, keys), 256), 1, 1, options["size"]), "float32")
        q, k = (g.rope(x, angles, **options) for x in (q, k))
        if d.maybe(0.9):
            q, k = (d.output(x, d.half) for x in (q, k))
    y, lse = g.sdpa(q, k, v, causal=d.maybe(0.4))
    d.output(y, d.half)
    if d.maybe(0.5):
        g.output("lse", lse)


def band(d, g, scores):
    """A bias for the scores, and its width."""
    batch, heads, queries, keys = scores.shape
    width = d.pick(8, 32, 64, 128, 20)
    return g.expand_band(d.input((d.pick(batch, batch, 1), d.pick(heads, heads, 1), queries, width)), keys), width
