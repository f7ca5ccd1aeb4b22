"""Drawing an operation's options and shapes, as the keywords of its `Case`."""

import functools
import itertools
import math

from tests.ops.activation.cases import MODES as ACTIVATIONS
from tests.ops.elementwise.cases import BINARY, IN_FLOAT64, UNARY
from tests.ops.reduce.cases import MODES as REDUCTIONS

SMALL = (1, 1, 2, 3, 4, 5, 7, 8)
CHANNELS = (1, 2, 3, 4, 5, 8, 8, 12, 16, 17, 32)
HEAD_SIZES = (40, 64, 72, 128, 128, 136, 192, 200, 256, 256)
LONG = (31, 33, 64, 127, 129, 256, 257, 1000, 1025, 2049, 4097)


def maybe(rng, chance, **options):
    return options if rng.random() < chance else {}


def some(rng, names, chance=0.25):
    return tuple(name for name in names if rng.random() < chance)


def count(rng, sizes=SMALL):
    """A size that is sometimes 0."""
    return 0 if rng.random() < 0.04 else rng.choice(sizes)


def shape(rng, least=0, most=5, empty=True):
    sizes = [rng.choice(SMALL) for _ in range(rng.randint(least, most))]
    if sizes and rng.random() < 0.4:
        fitting = [size for size in LONG if size * math.prod(sizes) <= 30000]
        sizes[rng.randrange(len(sizes))] = rng.choice(fitting or SMALL)
    if sizes and empty and rng.random() < 0.05:
        sizes[rng.randrange(len(sizes))] = 0
    return tuple(sizes)


def images(rng, least, most):
    return (
        count(rng, (1, 2, 3, 5)),
        rng.choice(CHANNELS),
        *(rng.choice(SMALL) for _ in range(rng.randint(least, most))),
    )


def broadcasting(rng, sizes):
    return tuple(rng.choice([1, size]) for size in sizes)[rng.randint(0, len(sizes)) :]


def lengths(rng, batch, most):
    return [rng.choice([0, 1, most, *(rng.randint(1, most) for _ in range(5))]) for _ in range(batch)]


def epilogue(rng, dtype):
    modes = ["relu", "relu", *(mode for mode in ACTIVATIONS if (mode, dtype) != ("gelu", "float64"))]
    return maybe(rng, 0.5, activation=rng.choice(modes)) | tf32(rng, dtype)


def tf32(rng, dtype):
    return maybe(rng, 0.2 * (dtype == "float32"), allow_tf32=True)


def activation(rng, dtype):
    mode = rng.choice(ACTIVATIONS)
    coefficient = maybe(rng, 0.5 * (mode in ("leaky_relu", "elu", "softplus")), coefficient=rng.choice([0.25, 2.0]))
    return {"mode": mode, "shape": shape(rng)} | coefficient


def elementwise(rng, dtype):
    mode, whole = rng.choice(IN_FLOAT64 if dtype == "float64" else 2 * BINARY + UNARY), shape(rng)
    if mode in UNARY:
        return {"mode": mode, "a": whole}
    a, b = rng.sample([whole, rng.choice([whole, broadcasting(rng, whole), broadcasting(rng, whole)])], 2)
    return {"mode": mode, "a": a, "b": b}


def reduce(rng, dtype):
    mode = rng.choice(REDUCTIONS)
    sizes = shape(rng, empty=mode not in ("min", "max", "abs_max"))
    axes = some(rng, range(len(sizes)), 0.5) or None
    return {"mode": mode, "shape": sizes, "axes": axes} | maybe(rng, 0.4, keepdims=True)


def softmax(rng, dtype):
    if dtype != "float64" and rng.random() < 0.15:
        return {"shape": (2**20 + 1,), "log": True}
    sizes = shape(rng, 1)
    return {"shape": sizes, "axis": rng.randrange(-len(sizes), len(sizes))} | maybe(rng, 0.5, log=True)


def dropout(rng, dtype):
    seed = rng.choice([rng.randrange(2**40), (rng.randrange(2**40), 0)])
    problem = {"shape": shape(rng), "rate": rng.choice([0.0, 0.1, 0.3, 0.5, 0.9, 1.0]), "seed": seed}
    return problem | maybe(rng, 0.1, training=False)


def batch_norm(rng, dtype):
    sizes, training = images(rng, 0, 3), rng.random() < 0.7
    if rng.random() < 0.15:
        sizes = (2, rng.choice([3, 8]), 16, 32)
    problem = {"training": training, "without": some(rng, ("scale", "bias"))}
    problem |= maybe(rng, 0.2, mode="per_activation") | maybe(rng, 0.4, activation="relu")
    if training:
        problem["without"] += ("running_mean", "running_var") * (rng.random() < 0.2)
        problem |= maybe(rng, 0.3, momentum=0.75) | maybe(rng, 0.3 * (len(problem["without"]) < 2), update="return")
        sizes = (2, *sizes[1:]) if sizes[0] == 1 and ("mode" in problem or math.prod(sizes[2:]) == 1) else sizes
    problem |= maybe(rng, 0.3, residual=True) | maybe(rng, 0.2, parameters=dtype) | maybe(rng, 0.2, eps=1e-3)
    return {"shape": sizes} | problem


def norm(kind, rng, dtype):
    if kind in ("layer", "rms"):
        sizes = shape(rng, 1, 4)
        axes = rng.randint(1, min(2, len(sizes)))
        problem = {"shape": sizes} | ({"axes": axes, "normalized_shape": sizes[-axes:]} if all(sizes) else {})
    else:
        problem = {"shape": (sizes := images(rng, 1, 3))}
    if kind == "group":
        problem["num_groups"] = rng.choice([sizes[1], *(n for n in range(1, sizes[1] + 1) if sizes[1] % n == 0)])
    problem |= maybe(rng, 0.3, parameters=dtype) | maybe(rng, 0.2, eps=1e-3)
    return problem | {"without": some(rng, ("scale", "bias"))}


def local_response_norm(rng, dtype):
    problem = {"shape": images(rng, 0, 3), "size": rng.choice([1, 2, 3, 3, 4, 5, 5, 15, 17])}
    return problem | {"alpha": rng.choice([1e-4, 1.25]), "beta": rng.choice([0.5, 0.75, 1.0]), "k": rng.choice([1, 2])}


def pooling(rng, dtype):
    kernel = tuple(rng.choice([1, 2, 2, 3, 3, 5]) for _ in range(rng.randint(1, 3)))
    padding = tuple(rng.randint(0, size // 2) for size in kernel)
    sizes = (*images(rng, 0, 0), *(max(k - 2 * p, 1) + rng.randrange(7) for k, p in zip(kernel, padding, strict=True)))
    problem = {"shape": sizes, "kernel_size": kernel, "stride": tuple(rng.randint(1, 3) for _ in kernel)}
    problem |= {"padding": padding} | maybe(rng, 0.4, ceil_mode=True)
    if rng.random() < 0.5:
        problem |= {"mode": "avg"} | maybe(rng, 0.4, count_include_pad=False) | maybe(rng, 0.15, divisor_override=3)
    return problem


def convolution(transposed, rng, dtype):
    rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 1, 2, 3, 8])
    ins, outs = (rng.choice([1, 3, 4, 8, 8, 16] if groups == 1 else [1, 1, 2, 4]) for _ in range(2))
    kernel, stride, dilation = (
        tuple(rng.choice(sizes) for _ in range(rank)) for sizes in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 1, 2])
    )
    uneven = tuple((rng.randint(0, 2), rng.randint(0, 2)) for _ in kernel)
    padding = rng.choice([0, 1, 1, "same", uneven])
    least = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    if transposed:
        least = [1 if padding in (0, "same") else 5] * rank
    problem = {
        "x": (count(rng, (1, 2, 3)), ins * groups, *(size + rng.randrange(12 // rank) for size in least)),
        "weight": (ins * groups, outs, *kernel) if transposed else (outs * groups, ins, *kernel),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
    }
    if transposed and padding != "same":
        problem["output_padding"] = tuple(rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    return problem | maybe(rng, 0.3, bias=False) | epilogue(rng, dtype)


def linear(rng, dtype):
    ins, outs = (count(rng, (*CHANNELS, 64, 129)) for _ in range(2))
    rows = tuple(count(rng) for _ in range(rng.randint(0, 3)))
    return {"x": (*rows, ins), "weight": (outs, ins), "bias": rng.choice([None, (outs,), (outs,)])} | epilogue(
        rng, dtype
    )


def matmul(rng, dtype):
    m, k, n = (count(rng, (*CHANNELS, 65)) for _ in range(3))
    batch = tuple(rng.choice([1, 2, 3]) for _ in range(rng.randint(0, 3)))
    a = (*batch, m, k) if rng.random() < 0.9 else (k,)
    b = (*broadcasting(rng, batch), k, n) if rng.random() < 0.9 else (k,)
    last = (*a[-2:-1], *((n,) if len(b) > 1 else ()))
    bias = rng.choice([None, last[-1:], broadcasting(rng, last[-1:] if 1 in (len(a), len(b)) else last)])
    return {"a": a, "b": b, "bias": bias} | epilogue(rng, dtype)


def masking(rng):
    window = rng.choice([(0, 0), (3, None), (9, 4), (None, 2)])
    problem = maybe(rng, 0.5, causal=rng.choice([True, "bottom_right"])) | maybe(rng, 0.25, window=window)
    return problem | maybe(rng, 0.2, scale=rng.choice([0.05, 0.3, 0.3, -0.2]))


def sequences(rng, side, form, batch, most):
    if form == "lengths":
        return {f"{side}_lengths": lengths(rng, batch, most)}
    return {f"{side}_offsets": [0, *itertools.accumulate(lengths(rng, batch, most))]} if form == "ragged" else {}


def dot_product_attention(rng, dtype):
    batch, kv_heads = rng.randint(1, 3), rng.randint(1, 2)
    steps, keys = rng.choice([1, 1, 2, 7, 16, 33, 64, 128, 270]), rng.choice([1, 2, 5, 17, 64, 65, 128, 192, 270])
    heads, size = kv_heads * rng.choice([1, 1, 2, 3]), rng.choice([1, 8, 16, 20, 32, 64, 128])
    problem = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "steps": steps, "keys": keys, "size": size}
    problem |= masking(rng) | maybe(rng, 0.2, v_size=rng.choice([8, 12, 32])) | maybe(rng, 0.15, softcap=1.5)
    problem |= maybe(rng, 0.3, size=rng.choice(HEAD_SIZES), v_size=rng.choice(HEAD_SIZES))
    forms = ["full"] * 4 + ["lengths"] * 3 + ["ragged"] * 2
    kv_form = rng.choice([*forms, "paged"])
    q_form = rng.choice(forms) if kv_form == "paged" or rng.random() < 0.4 else kv_form
    if rng.random() < (0.4 if steps == 1 else 0.15) and not {q_form, kv_form} & {"ragged", "paged"}:
        problem |= {"dropout": rng.choice([0.1, 0.25]), "seed": rng.randrange(2**40)}
        problem["v_size"] = max(problem.get("v_size", size), keys // 8)  # each call shows the mask of so many keys
    elif q_form == kv_form == "full":
        problem[rng.choice(["batch", "steps", "keys"])] *= rng.random() > 0.1
    problem |= sequences(rng, "q", q_form, batch, steps) | sequences(rng, "kv", kv_form, batch, keys)
    if kv_form == "paged":
        page = rng.choice([4, 16, 12])
        table = [rng.sample(range(8), 3) for _ in range(batch)]
        problem |= {"page_size": page, "page_table": table, "kv_lengths": lengths(rng, batch, 3 * page)}
    if {q_form, kv_form} != {"full"}:
        problem |= maybe(rng, 0.3, on_device=True)
    if not {q_form, kv_form} & {"ragged", "paged"}:
        for name in some(rng, ("bias", "mask")):
            leading = (rng.choice([1, problem[axis]]) for axis in ("batch", "heads", "steps"))
            problem[name] = (*leading, rng.choice([1, *[problem["keys"]] * 3]))
    return problem


def multi_head_attention(rng, dtype):
    batch, steps, keys = count(rng, (1, 2, 3)), rng.choice([1, 2, 5, 16, 17, 33]), rng.choice([1, 2, 3, 8, 17, 64])
    sizes = rng.choice([(8, 16), (3, 5, 6, 8), (1, 2, 17)])
    problem = {"batch": batch, "steps": steps, "keys": keys, "heads": rng.randint(1, 3)}
    problem |= {name: rng.choice(sizes) for name in ("q_size", "k_size", "v_size", "qk_proj", "v_proj", "out_proj")}
    problem |= dict.fromkeys(some(rng, ("qk_proj", "v_proj", "out_proj"), 0.2))
    problem |= maybe(rng, 0.15, qk_proj=rng.choice(HEAD_SIZES), v_proj=rng.choice(HEAD_SIZES))
    if problem["qk_proj"] is None:
        problem["k_size"] = problem["q_size"]
    axes = ["batch", "time"]
    if rng.random() < 0.25:
        axes.append("beam")
        problem |= {"beams": 2, "kv_beams": rng.choice([1, 2])}
    problem |= maybe(rng, 1 if "beam" in axes else 0.3, axes=(*rng.sample(axes, len(axes)), "vector"))
    problem |= maybe(rng, 0.4, q_lengths=lengths(rng, batch, steps))
    problem |= maybe(rng, 0.4, kv_lengths=lengths(rng, batch, keys))
    problem |= masking(rng)
    ranges = [tuple(sorted(rng.randint(0, keys) for _ in range(2))) for _ in range(steps)]
    problem |= maybe(rng, 0.15 * (problem.get("causal") != "bottom_right"), ranges=ranges)
    return problem | maybe(rng, 0.3, bias=False) | maybe(rng, 0.3, residual=True) | tf32(rng, dtype)


def rnn(rng, dtype):
    cell, steps, batch = rng.choice(["lstm", "lstm", "gru", "tanh", "relu"]), rng.choice(SMALL), count(rng)
    problem = {"cell": cell, "steps": steps, "batch": batch, "num_layers": rng.choice([1, 1, 2, 3])}
    problem |= {"input_size": rng.choice(CHANNELS), "hidden_size": (hidden := rng.choice(CHANNELS))}
    problem |= dict.fromkeys(some(rng, ("batch_first", "bidirectional"), 0.4), True) | maybe(rng, 0.25, bias=False)
    problem |= maybe(rng, 0.4 * (cell == "lstm"), proj_size=rng.randrange(hidden))
    problem |= maybe(rng, 0.5, lengths=lengths(rng, batch, steps)) | tf32(rng, dtype)
    return problem | {"without": some(rng, ("h_0", "c_0", "h_n", "c_n"))}


def ctc_loss(rng, dtype):
    classes, steps = rng.choice([2, 3, 6, 29]), rng.choice([1, 2, 5, 9, 16])
    blank = rng.choice([0, 0, rng.randrange(classes)])
    labels = [label for label in range(classes) if label != blank]
    samples = [(n, rng.choices(labels, k=rng.randint(0, n // 2 + 1))) for n in lengths(rng, rng.randint(1, 4), steps)]
    problem = {"samples": samples, "steps": steps, "classes": classes, "blank": blank}
    problem |= {"reduction": rng.choice(["none", "mean", "sum"])} | maybe(rng, 0.5, zero_infinity=True)
    return problem | maybe(rng, 0.3, targets="concatenated") | maybe(rng, 0.3, on_device=True)


def affine_grid(rng, dtype):
    size = tuple(rng.choice([*SMALL, 17, 33]) for _ in range(2))
    return {"batch": count(rng), "size": size} | maybe(rng, 0.5, align_corners=True)


def grid_sample(rng, dtype):
    problem = {"shape": images(rng, 2, 2), "size": (rng.choice(SMALL), rng.choice(SMALL))}
    return problem | maybe(rng, 0.5, align_corners=True) | maybe(rng, 0.4 * ("16" in dtype), grid_dtype="float32")


DRAW = {
    "Activation": activation,
    "AffineGrid": affine_grid,
    "BatchNorm": batch_norm,
    "CTCLoss": ctc_loss,
    "Convolution": functools.partial(convolution, False),
    "ConvolutionTranspose": functools.partial(convolution, True),
    "Dropout": dropout,
    "Elementwise": elementwise,
    "GridSample": grid_sample,
    "GroupNorm": functools.partial(norm, "group"),
    "InstanceNorm": functools.partial(norm, "instance"),
    "LayerNorm": functools.partial(norm, "layer"),
    "Linear": linear,
    "LocalResponseNorm": local_response_norm,
    "Matmul": matmul,
    "MultiHeadAttention": multi_head_attention,
    "Pooling": pooling,
    "RMSNorm": functools.partial(norm, "rms"),
    "RNN": rnn,
    "Reduce": reduce,
    "ScaledDotProductAttention": dot_product_attention,
    "Softmax": softmax,
}
