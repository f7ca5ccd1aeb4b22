"""Products with their float64 answers. Half types reuse a few shapes, since each may cost a compilation."""

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.ops.linear.fp8 import FP8
from tests.fuzz import problems, ranges
from tests.helpers import HALF_TYPES, assert_close, normal
from tests.ops.activation.cases import draw_epilogue
from tests.ops.cases import Case
from tests.ops.declaration import FITS, Declaration, Fuzzing, RouteCase, call
from tests.ops.specs import IMAGE, VAST, f32, repeated, specs

SHAPES = [  # of a, b and bias
    ((5, 7), (7, 6), None),
    ((7,), (7,), ()),
    ((7,), (7, 6), (6,)),
    ((5, 7), (7,), (5,)),
    ((7,), (2, 3, 7, 6), (3, 1)),
    ((2, 3, 5, 7), (7,), (1,)),
    ((3, 5, 7), (3, 7, 6), (3, 5, 6)),
    ((3, 5, 7), (7, 6), (5, 1)),
    ((5, 7), (3, 7, 6), (1, 6)),
    ((2, 1, 5, 7), (3, 7, 6), (2, 1, 1, 6)),
    ((2, 3, 1, 4, 7), (1, 3, 2, 7, 6), None),
    ((3, 1, 7), (3, 7, 1), None),
    ((3, 5, 1), (3, 1, 6), None),
    ((1, 1), (1, 1), (1, 1)),
]


E4M3, E5M2 = FP8
_SHARE_OF_FP8 = 0.4


def _quantized(values, dtype, shape, rng):
    """The values in FP8, and a descale of that shape, whose elements differ by up to 16 times."""
    if shape is None:
        return values.astype(as_dtype(dtype)), None
    descale = np.asarray(2 ** rng.uniform(-6, -2, shape), "float32")
    return (values / (descale.item() if descale.size == 1 else descale)).clip(-448, 448).astype(
        as_dtype(dtype)
    ), descale


class ProductCase(Case):
    """`fp8` has the types of the two operands, and `descales` the kinds of theirs. `dtype` is then the output's."""

    siblings = ({"activation": "sigmoid"},)

    def __init__(self, kind, names, shapes, dtype, fp8=None, descales=(None, None), bias_dtype=None, **options):
        rng, scales = np.random.default_rng(0), (1, max(shapes[0][-1], 1) ** -0.5, 1)
        op, self.fp8 = kind(**options, out_dtype=fp8 and dtype), fp8
        arrays = {
            name: np.asarray(normal(rng, shape, dtype, scale))
            for name, shape, scale in zip(names, shapes, scales, strict=True)
            if shape is not None
        }
        for name, own, descale in zip(names, fp8 or (), descales, strict=False):
            shape = _descale_shape(descale, arrays[name].shape, -2 if name == "b" else -1)
            arrays[name], arrays[f"{name}_descale"] = _quantized(arrays[name].astype("float32"), own, shape, rng)
        if bias_dtype and "bias" in arrays:
            arrays["bias"] = arrays["bias"].astype(as_dtype(bias_dtype))
        super().__init__(op, dtype, arrays, {})
        self.dy = np.asarray(self.dy)
        if op.activation in ("relu", "leaky_relu"):  # rounding decides the gradient at the kink, so none is sent there
            self.dy[abs(self.forward(**self.arrays)) < 0.05] = 0

    @property
    def precision(self):
        """Hopper's FP8 sums have errors up to 6e-4, so a float32 output is judged as float16."""
        return "float16" if self.fp8 and self.dtype == "float32" else self.dtype

    def check_output(self, output, inputs):
        assert_close(output, self.expected_output(), self.precision, "the output")

    def in_whole_numbers(self):
        """With sums that float32 holds exactly, in whatever order they are taken."""
        rng = np.random.default_rng(2)
        for array in (*self.arrays.values(), self.dy):
            array[...] = rng.integers(-1, 2, array.shape)
        return self

    def expected_output(self):
        return self.forward(**self.arrays, activation=self.op.activation)

    def expected_grads(self):
        return self.backward(self.dy, **self.arrays, activation=self.op.activation)._asdict()


class LinearCase(ProductCase):
    forward, backward = staticmethod(reference.linear), staticmethod(reference.linear_backward)

    def __init__(self, x=(4, 10, 32), weight=(24, 32), bias=(24,), dtype="float32", **options):
        super().__init__(dnn.Linear, ("x", "weight", "bias"), (x, weight, bias), dtype, **options)

    def repeatable(self):
        return list(self.arrays)


class MatmulCase(ProductCase):
    forward, backward = staticmethod(reference.matmul), staticmethod(reference.matmul_backward)

    def __init__(self, a=(2, 3, 4, 7), b=(3, 7, 6), bias=None, dtype="float32", **options):
        super().__init__(dnn.Matmul, ("a", "b", "bias"), (a, b, bias), dtype, **options)

    def repeatable(self):
        return list(self.arrays)

    def wrong_inputs(self):
        yield "b", self.arrays["b"].astype("float64"), "b is float64"
        yield "b", self.arrays["b"][..., 1:, :], "b has shape"


def _descale_shape(kind, operand, summed_axis):
    """For a kind of descale: None, "tensor", "rows", or "matrices" for one that only the batch axes have."""
    if kind in (None, "tensor"):
        return kind and ()
    ones = {summed_axis % len(operand)} if kind == "rows" else {len(operand) - 1, len(operand) - 2}
    return tuple(1 if axis in ones else size for axis, size in enumerate(operand))


def _draw_fp8(rng, dtype):
    if dtype == "float64" or rng.random() >= _SHARE_OF_FP8:
        return {}
    kinds = tuple(rng.choice([None, "tensor", "tensor", "rows", "rows", "matrices"]) for _ in range(2))
    problem = {"fp8": (rng.choice(FP8), rng.choice(FP8)), "descales": kinds}
    return problem | problems.maybe(rng, 0.3, bias_dtype="float32")


def _scale(case, exponent):
    """FP8's range is narrow, so its descale moves instead."""
    if not case.fp8:
        ranges.scale_with_bias(case, exponent)
    elif f"{case.lead}_descale" in case.arrays:
        ranges.scale_inputs(case, exponent, f"{case.lead}_descale", "bias")


def draw_linear(rng, dtype):
    ins, outs = (problems.count(rng, (*problems.CHANNELS, 64, 129)) for _ in range(2))
    rows = tuple(problems.count(rng) for _ in range(rng.randint(0, 3)))
    problem = {"x": (*rows, ins), "weight": (outs, ins), "bias": rng.choice([None, (outs,), (outs,)])}
    return problem | draw_epilogue(rng, dtype) | _draw_fp8(rng, dtype)


def draw_matmul(rng, dtype):
    m, k, n = (problems.count(rng, (*problems.CHANNELS, 65)) for _ in range(3))
    batch = tuple(rng.choice([1, 2, 3]) for _ in range(rng.randint(0, 3)))
    a = (*batch, m, k) if rng.random() < 0.9 else (k,)
    b = (*problems.broadcasting(rng, batch), k, n) if rng.random() < 0.9 else (k,)
    last = (*a[-2:-1], *((n,) if len(b) > 1 else ()))
    bias = rng.choice([None, last[-1:], problems.broadcasting(rng, last[-1:] if 1 in (len(a), len(b)) else last)])
    return {"a": a, "b": b, "bias": bias} | draw_epilogue(rng, dtype) | _draw_fp8(rng, dtype)


def _resize_linear(rng, problem):
    rows, ins = problem["x"][:-1] or (1,), problem["x"][-1]
    larger = (*rows, max(problem["weight"]))  # of x and y, which bounds the rows
    return [{"x": (*new[:-1], ins)} for new in problems.resized(rng, larger, range(len(rows)))]


def _resize_matmul(rng, problem):
    """Change some of the sizes in (m, k) @ (k, n), or a new first axis of the batch. A vector becomes a matrix."""
    a, b = problem["a"], problem["b"]
    (*a_batch, m, k), (*b_batch, _, n) = a if len(a) > 1 else (1, *a), b if len(b) > 1 else (*b, 1)
    changing, bias = rng.choice(["m", "m", "m", "k", "n", "mn", "mk", "b"]), rng.choice([None, "n", "mn", "m1"])
    changes = []
    for size in problems.nearby(rng, 64 if changing == "b" else 256):
        sizes = {"m": m, "k": k, "n": n, "1": 1} | dict.fromkeys(changing, size)
        a, b = (*a_batch, sizes["m"], sizes["k"]), (*b_batch, sizes["k"], sizes["n"])
        if changing == "b":
            a, b = (size, *a[-2:]), (size, *b[-2:])[not b_batch :]
        changes.append({"a": a, "b": b, "bias": bias and tuple(sizes[name] for name in bias)})
    return changes


_FUZZING = {"compiled_dtypes": HALF_TYPES, "tunes_engines": True, "scale": _scale}
_ONE_PRODUCT = {"a": (5, 16), "b": (16, 8), "bias": (8,), "activation": "relu"}

DECLARATIONS = [
    Declaration(
        operation=dnn.Linear,
        contract={"linear: layer": lambda **options: LinearCase(**{"activation": "relu"} | options)},
        fuzzing=Fuzzing(
            case=LinearCase,
            draw=draw_linear,
            resize=_resize_linear,
            routes=[
                RouteCase("fused matmul", "float16", {"activation": "relu"}),
                RouteCase("fused matmul", "bfloat16", {"fp8": FP8, "descales": ("rows", "rows")}),
                RouteCase("convolution float64", "float32"),
            ],
            **_FUZZING,
        ),
        valid_call=({}, {"x": IMAGE, "weight": f32(3, 6), "bias": f32(3)}),
        support_sample=lambda dtype: call(dnn.Linear(), *specs(dtype, (16, 32), (8, 32))),
        past_the_memory=lambda make: call(dnn.Linear(), make(VAST, 4, 6, 6), f32(3, 6)),
        huge_calls=lambda: [(FITS, call(dnn.Linear(), f32(2**31, 2), f32(2, 2)))],
        needs_cublaslt=("float64",),
    ),
    Declaration(
        operation=dnn.Matmul,
        contract={"linear: batches": lambda **options: MatmulCase(**options)},
        fuzzing=Fuzzing(
            case=MatmulCase,
            draw=draw_matmul,
            resize=_resize_matmul,
            routes=[RouteCase("fused matmul", "bfloat16", _ONE_PRODUCT), RouteCase("convolution float64", "float32")],
            **_FUZZING,
        ),
        valid_call=({}, {"a": IMAGE, "b": IMAGE}),
        support_sample=lambda dtype: call(dnn.Matmul(), *specs(dtype, (16, 32), (32, 8))),
        past_the_memory=lambda make: call(dnn.Matmul(), make(2**20, 1), make(1, 2**20)),
        huge_calls=lambda: [
            ("launches, but the limit is 4,194,304", call(dnn.Matmul(), repeated(2**60), repeated(2**60))),
            (FITS, call(dnn.Matmul(), f32(2**32), f32(2**32))),
        ],
        needs_cublaslt=("float64",),
    ),
]
