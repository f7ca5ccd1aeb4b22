"""Convolutions with their float64 answers."""

import functools
import math

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.arrays.dtypes import as_dtype
from tests.fuzz import problems, ranges
from tests.fuzz.problems import maybe
from tests.helpers import HALF_TYPES, assert_close, normal
from tests.ops.activation.cases import draw_epilogue
from tests.ops.cases import Case
from tests.ops.declaration import CHANNELS_LAST, FITS, Declaration, Fuzzing, RouteCase, call
from tests.ops.specs import IMAGE, PAST_THE_MEMORY, SAMPLE_SHAPE, VAST, f32, half, specs

LAST = {"layout": "channels_last", "dy_layout": "channels_last"}


class ConvolutionCase(Case):
    """With `whole`, all data is -1, 0 or 1, so that sums of any length are exact in float32."""

    kind, forward, backward = dnn.Convolution, reference.convolution, reference.convolution_backward
    geometry = ("stride", "padding", "dilation", "groups")
    siblings = ({"activation": "sigmoid"}, {"dilation": (2, 1)})
    batched = ("residual",)

    def __init__(self, x=(2, 8, 7, 6), weight=(16, 8, 3, 3), dtype="float32", bias=True, whole=False, **options):
        has_residual = options.pop("residual", False)
        op, rng = self.kind(**options), np.random.default_rng(0)

        def draw(shape, scale=1.0):
            return rng.integers(-1, 2, shape).astype(as_dtype(dtype)) if whole else normal(rng, shape, dtype, scale)

        arrays = {"x": draw(x), "weight": draw(weight, max(math.prod(weight[1:]), 1) ** -0.5)}
        shape = op.infer(**arrays).shape
        arrays |= {"bias": draw(shape[1]) if bias else None, "residual": draw(shape) if has_residual else None}
        super().__init__(op, dtype, arrays, {})
        self.dy = draw(shape)
        if op.activation in ("relu", "leaky_relu"):  # rounding decides the gradient at a kink, so none is sent there
            self.dy[abs(self.pre_activation()) < 0.05] = 0

    def options(self):
        return {name: getattr(self.op, name) for name in self.geometry}

    def pre_activation(self):
        return type(self).forward(**self.arrays, **self.options())

    def expected_output(self):
        return type(self).forward(**self.arrays, **self.options(), activation=self.op.activation)

    def expected_grads(self):
        return type(self).backward(self.dy, **self.arrays, **self.options(), activation=self.op.activation)._asdict()

    def check_saved(self, saved):
        if self.op.activation not in (None, "relu"):
            assert_close(saved.pre_activation, self.pre_activation(), self.dtype, "saved.pre_activation")


class TransposeCase(ConvolutionCase):
    kind = dnn.ConvolutionTranspose
    forward, backward = reference.convolution_transpose, reference.convolution_transpose_backward
    geometry = (*ConvolutionCase.geometry, "output_padding")

    def __init__(self, x=(2, 16, 4, 3), weight=(16, 8, 3, 3), dtype="float32", **options):
        super().__init__(x, weight, dtype, **options)


def _row(kind, x, weight, **options):
    return lambda dtype="float32", **more: kind(x, weight, dtype, **options | more)


GEOMETRIES = {
    "1-D": _row(ConvolutionCase, (2, 8, 11), (8, 8, 3), stride=2, padding=1),
    "3-D": _row(ConvolutionCase, (2, 8, 5, 6, 4), (8, 8, 3, 2, 3), stride=(1, 2, 1), padding=(1, 0, 1)),
    "1x1, strided": _row(ConvolutionCase, (2, 8, 7, 6), (16, 8, 1, 1), stride=2),
    "odd channels": _row(ConvolutionCase, (3, 3, 9, 8), (5, 3, 3, 2), stride=(2, 1), padding="valid"),
    "dilated": _row(ConvolutionCase, (2, 8, 9, 8), (8, 8, 3, 2), dilation=(2, 3), padding=(2, 0)),
    "grouped": _row(ConvolutionCase, (2, 8, 7, 6), (6, 4, 3, 3), groups=2, padding=1),
    "depthwise": _row(ConvolutionCase, (2, 8, 7, 6), (8, 1, 3, 3), groups=8, padding=1),
    "uneven": _row(ConvolutionCase, (2, 8, 9, 9), (8, 8, 3, 3), padding=((0, 1), (2, 1))),
    "same, even kernel": _row(ConvolutionCase, (2, 8, 7, 6), (8, 8, 2, 4), padding="same"),
    "same, strided": _row(ConvolutionCase, (2, 8, 8, 7), (8, 8, 3, 3), padding="same", stride=2),
    "wide padding": _row(ConvolutionCase, (2, 8, 2, 3), (8, 8, 3, 3), padding=3),
    "one pixel": _row(ConvolutionCase, (4, 8, 1, 1), (16, 8, 1, 1)),
    "transposed 1-D": _row(TransposeCase, (2, 8, 6), (8, 8, 4), stride=2, padding=1),
    "transposed 3-D": _row(TransposeCase, (2, 8, 3, 2, 4), (8, 8, 2, 2, 2), stride=2),
    "transposed, grouped": _row(TransposeCase, (2, 8, 4, 3), (8, 3, 3, 3), groups=2, stride=2, output_padding=(1, 0)),
    "transposed, same": _row(TransposeCase, (2, 8, 4, 3), (8, 8, 3, 3), stride=2, padding="same"),
    "transposed, uneven": _row(TransposeCase, (2, 8, 5, 4), (8, 8, 3, 3), padding=((0, 1), (2, 1))),
    "transposed, past the last window": _row(
        TransposeCase, (2, 8, 4, 3), (8, 8, 2, 2), dilation=3, padding=(1, 0), output_padding=2
    ),
}


def draw_problem(transposed, rng, dtype):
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
        "x": (problems.count(rng, (1, 2, 3)), ins * groups, *(size + rng.randrange(12 // rank) for size in least)),
        "weight": (ins * groups, outs, *kernel) if transposed else (outs * groups, ins, *kernel),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
    }
    if transposed and padding != "same":
        problem["output_padding"] = tuple(rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    return problem | maybe(rng, 0.3, bias=False) | maybe(rng, 0.3, residual=True) | draw_epilogue(rng, dtype)


def _resize(rng, problem):
    """Change the batch or one spatial axis. No size drawn here is below 5, which is the widest window."""
    x = problem["x"]
    axis = rng.choice([0, rng.randrange(2, len(x))])
    return [{"x": (*x[:axis], size, *x[axis + 1 :])} for size in problems.nearby(rng, 64)]


_FUZZING = {
    "resize": _resize,
    "usual_layout": "channels_last",
    "compiled_dtypes": HALF_TYPES,
    "tunes_engines": True,
    "scale": ranges.scale_with_bias,
    "spreads_nan": True,
}
_INPUTS = {"x": IMAGE, "weight": f32(4, 4, 3, 3), "bias": f32(4)}

DECLARATIONS = [
    Declaration(
        operation=dnn.Convolution,
        contract={
            "convolution: plain": _row(ConvolutionCase, (2, 4, 5, 4), (6, 4, 3, 2), padding=(1, 0), activation="relu"),
            "convolution: residual": _row(ConvolutionCase, (2, 4, 5, 4), (6, 4, 3, 2), residual=True),
        },
        fuzzing=Fuzzing(
            case=ConvolutionCase,
            draw=functools.partial(draw_problem, False),
            routes=[RouteCase("fused separate", "float16", {"activation": "relu", "padding": 1}, CHANNELS_LAST)],
            turns=2,
            **_FUZZING,
        ),
        valid_call=({}, _INPUTS),
        support_sample=lambda dtype: call(dnn.Convolution(), *specs(dtype, SAMPLE_SHAPE, (8, 8, 3, 3))),
        past_the_memory=lambda make: call(dnn.Convolution(), make(VAST, 4, 6, 6), f32(4, 4, 3, 3)),
        huge_calls=lambda: [
            (PAST_THE_MEMORY, call(dnn.Convolution(padding=2**30), f32(1, 1, 1, 1), f32(1, 1, 1, 1))),
            ("trusted up to 65,535", call(dnn.Convolution(), half(1, 1, 2, 2, 2**30), half(1, 1, 1, 1, 1))),
            ("limit for an axis is 2,147,483,647", call(dnn.Convolution(), half(1, 1, 2**31), half(1, 1, 1))),
            ("weight has 4,294,967,296", call(dnn.Convolution(), half(1, 2**16, 1), half(2**16, 2**16, 1))),
            (FITS, call(dnn.Convolution(), f32(2**31, 1, 1), f32(1, 1, 1))),
        ],
    ),
    Declaration(
        operation=dnn.ConvolutionTranspose,
        contract={
            "convolution: transposed": _row(TransposeCase, (2, 4, 3, 4), (4, 3, 3, 2), stride=2, output_padding=(1, 0))
        },
        fuzzing=Fuzzing(
            case=TransposeCase,
            draw=functools.partial(draw_problem, True),
            routes=[RouteCase("separate", "float32", {"stride": 2})],
            **_FUZZING,
        ),
        valid_call=({"stride": 2}, _INPUTS),
        support_sample=lambda dtype: call(dnn.ConvolutionTranspose(), *specs(dtype, SAMPLE_SHAPE, (8, 8, 3, 3))),
        past_the_memory=lambda make: call(dnn.ConvolutionTranspose(), make(VAST, 4, 6, 6), f32(4, 4, 3, 3)),
        huge_calls=lambda: [
            ("trusted up to 65,535", call(dnn.ConvolutionTranspose(), half(1, 1, 2, 2, 2**30), half(1, 1, 1, 1, 1))),
            (FITS, call(dnn.ConvolutionTranspose(), f32(2**31, 1, 1), f32(1, 1, 1))),
        ],
    ),
]
