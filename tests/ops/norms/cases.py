"""Problems for the norms."""

import dataclasses
import functools

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from tests.fuzz import problems, ranges
from tests.fuzz.cancellation import normalizing
from tests.fuzz.problems import maybe, some
from tests.helpers import HALF_TYPES, assert_close, normal
from tests.ops.cases import Case
from tests.ops.declaration import CHANNELS_LAST, FITS, Declaration, Fuzzing, RouteCase, call
from tests.ops.specs import IMAGE, SAMPLE_SHAPE, VAST, f32, half, specs

OPERATIONS = {"layer": dnn.LayerNorm, "rms": dnn.RMSNorm, "instance": dnn.InstanceNorm, "group": dnn.GroupNorm}

# Each has 6 rows of 45 elements, so that they share cuDNN's compiled kernels.
SHAPES = {"layer": (2, 3, 45), "rms": (2, 3, 45), "instance": (2, 3, 5, 9), "group": (3, 6, 5, 3)}


class NormCase(Case):
    """`axes` is how many axes the parameters of layer and RMS norm have. Group norm has two groups by default."""

    siblings = ({"eps": 0.5},)

    def __init__(self, kind, shape=None, dtype="float32", without=(), parameters=None, axes=1, **options):
        rng, shape = np.random.default_rng(0), SHAPES[kind] if shape is None else shape
        own = shape[-axes:] if kind in ("layer", "rms") else shape[1:2]
        wide = "float64" if dtype == "float64" else "float32"
        types = parameters if isinstance(parameters, tuple) else (parameters or wide,) * 2
        arrays = {
            "x": (2 * rng.standard_normal(shape) + 0.5).astype(normal(rng, 1, dtype).dtype),
            "scale": normal(rng, own, types[0]),
            "bias": normal(rng, own, types[1]),
        }
        self.kind, op = kind, OPERATIONS[kind](**({"num_groups": 2} if kind == "group" else {}) | options)
        super().__init__(op, dtype, {name: array for name, array in arrays.items() if name not in without}, {})

    def _options(self):
        names = [name for name in ("eps", "normalized_shape", "num_groups") if hasattr(self.op, name)]
        return {name: getattr(self.op, name) for name in names}

    def expected(self):
        return getattr(reference, f"{self.kind}_norm")(**self.arrays, **self._options())

    def expected_output(self):
        return self.expected().y

    def expected_grads(self):
        return getattr(reference, f"{self.kind}_norm_backward")(self.dy, **self.arrays, **self._options())._asdict()

    def check_saved(self, saved):
        expected = self.expected()
        for name, found in saved._asdict().items():
            assert_close(found, getattr(expected, name), self.dtype, f"saved.{name}")

    def repeatable(self):
        return list(self.arrays)

    def route(self, layout="packed"):
        return self.op.plan_forward(**self.upload(layout)).route


class AddNormCase(NormCase):
    """`kind` is "layer" or "rms". Without `dtotal`, only `y` has a gradient."""

    batched = ("residual",)

    def __init__(self, kind, shape=None, dtype="float32", without=(), parameters=None, axes=1, dtotal=True, **options):
        plain, rng = NormCase(kind, shape, dtype, without, parameters, axes), np.random.default_rng(2)
        x = plain.arrays.pop("x")
        self.kind, op = f"add_{kind}", {"layer": dnn.AddLayerNorm, "rms": dnn.AddRMSNorm}[kind](**options)
        Case.__init__(self, op, dtype, {"x": x, "residual": normal(rng, x.shape, dtype)} | plain.arrays, {})
        self.dy = dnn.AddNormOutput(self.dy, normal(rng, x.shape, dtype) if dtotal else None)

    def check_output(self, output, inputs):
        for name, found in output._asdict().items():
            assert_close(found, getattr(self.expected(), name), self.dtype, name)


class AdaptiveCase(NormCase):
    """With `keep_rank`, the parameters have as many axes as `x`."""

    batched = ("scale", "bias")

    def __init__(self, shape=(2, 3, 48), dtype="float32", without=(), parameters=None, keep_rank=False, **options):
        rng, own = np.random.default_rng(2), (shape[0], *[1] * (len(shape) - 2) * keep_rank, shape[-1])
        plain = NormCase("layer", shape, dtype, without, parameters).arrays
        arrays = {name: array if name == "x" else normal(rng, own, array.dtype.name) for name, array in plain.items()}
        self.kind = "adaptive_layer"
        Case.__init__(self, dnn.AdaptiveLayerNorm(**options), dtype, arrays, {})


TUNED = [  # kind, shape, and the types of the data and the parameters: one for each set of knobs
    ("layer", (512, 768), "bfloat16", "bfloat16"),
    ("rms", (512, 768), "bfloat16", "bfloat16"),
    ("layer", (1024, 1024), "float16", "float32"),
    ("layer", (512, 1152), "bfloat16", "bfloat16"),
    ("rms", (513, 1152), "float16", "float32"),
    ("layer", (512, 4096), "bfloat16", "bfloat16"),
    ("rms", (512, 5120), "float16", "float16"),
    ("layer", (512, 256), "float32", "float32"),
    ("layer", (512, 1024), "float32", "float32"),
    ("rms", (512, 4096), "float32", "float32"),
]


def draw_problem(kind, rng, dtype):
    if kind in ("layer", "rms"):
        sizes = problems.shape(rng, 1, 4)
        axes = rng.randint(1, min(2, len(sizes)))
        problem = {"shape": sizes} | ({"axes": axes, "normalized_shape": sizes[-axes:]} if all(sizes) else {})
    else:
        problem = {"shape": (sizes := problems.images(rng, 1, 3))}
    if kind == "group":
        problem["num_groups"] = rng.choice([sizes[1], *(n for n in range(1, sizes[1] + 1) if sizes[1] % n == 0)])
    problem |= maybe(rng, 0.3, parameters=dtype) | maybe(rng, 0.2, eps=1e-3)
    return problem | {"without": some(rng, ("scale", "bias"))}


def _resize_rows(rng, problem):
    shape, axes = problem["shape"], problem.get("axes", 1)
    shape = shape if len(shape) > axes else (1, *shape)
    return [{"shape": new} for new in problems.resized(rng, shape, range(len(shape) - axes))]


def _declare(kind, routes):
    """Layer and RMS norm work on rows, and the other two on images."""
    operation, on_rows = OPERATIONS[kind], kind in ("layer", "rms")
    options, one_group = ({"num_groups": 2}, {"num_groups": 1}) if kind == "group" else ({}, {})
    too_long, many = ((8, 2**30), (2**30, 8)) if on_rows else ((2, 4, 2**30), (2**29, 2, 4))
    return Declaration(
        operation=operation,
        contract={f"norms: {kind}": functools.partial(NormCase, kind)},
        fuzzing=Fuzzing(
            case=functools.partial(NormCase, kind),
            draw=functools.partial(draw_problem, kind),
            routes=routes,
            resize=_resize_rows if on_rows else problems.resize_images,
            usual_layout="packed" if on_rows else "channels_last",
            compiled_dtypes=("float32", *HALF_TYPES),
            tunes_engines=True,
            results=NormCase.expected,
            read_once=("x",),
            cancelling=normalizing,
            spreads_nan=kind == "rms",
        ),
        valid_call=(options, {"x": IMAGE, "scale": f32(6 if on_rows else 4)}),
        support_sample=lambda dtype: call(operation(**options), *specs(dtype, SAMPLE_SHAPE)),
        past_the_memory=lambda make: call(operation(**options), make(VAST, 4, 6, 6)),
        huge_calls=lambda: [
            ("limit is 1,073,741,823", call(operation(**one_group), half(*too_long))),
            (FITS, call(operation(**one_group), half(*many))),
        ],
    )


def _declare_sum(kind, operation):
    plain = _declare(kind, [RouteCase("fused separate batch_norm", "float32", {"shape": (2, 3, 64)})])
    case, x = functools.partial(AddNormCase, kind), half(2**29, 8)

    def draw(rng, dtype):
        return draw_problem(kind, rng, dtype) | maybe(rng, 0.3, dtotal=False)

    def scale(case, exponent):
        ranges.scale_inputs(case, exponent, "x", "residual")

    changes = {"case": case, "draw": draw, "scale": scale, "read_once": ()}
    return Declaration(
        operation=operation,
        contract={f"norms: add and {kind}": case},
        fuzzing=dataclasses.replace(plain.fuzzing, **changes),
        valid_call=({}, {"x": IMAGE, "residual": IMAGE, "scale": f32(6)}),
        support_sample=lambda dtype: call(operation(), *specs(dtype, SAMPLE_SHAPE) * 2),
        past_the_memory=lambda make: call(operation(), *[make(VAST, 4, 6, 6)] * 2),
        huge_calls=lambda: [
            ("limit is 1,073,741,823", call(operation(), *[half(2, 2**30)] * 2)),
            (FITS, call(operation(), x, x)),
        ],
    )


def _draw_adaptive(rng, dtype):
    problem = {"shape": problems.shape(rng, 2, 4), "without": some(rng, ("scale", "bias"))}
    return problem | maybe(rng, 0.3, parameters=dtype) | maybe(rng, 0.2, eps=1e-3) | maybe(rng, 0.3, keep_rank=True)


_ADAPTIVE = Declaration(
    operation=dnn.AdaptiveLayerNorm,
    contract={"norms: adaptive": AdaptiveCase},
    fuzzing=dataclasses.replace(
        _declare("layer", [RouteCase("fused rows batch_norm", "float32")]).fuzzing,
        case=AdaptiveCase,
        draw=_draw_adaptive,
    ),
    valid_call=({}, {"x": IMAGE, "scale": f32(IMAGE.shape[0], 6)}),
    support_sample=lambda dtype: call(dnn.AdaptiveLayerNorm(), *specs(dtype, SAMPLE_SHAPE)),
    past_the_memory=lambda make: call(dnn.AdaptiveLayerNorm(), make(VAST, 4, 6, 6)),
    huge_calls=lambda: [(FITS, call(dnn.AdaptiveLayerNorm(), half(2**15, 2**15, 8)))],
)
_IMAGES = {"shape": (3, 8, 5, 3)}
_NOT_FUSED = RouteCase("rows batch_norm", "float32")

DECLARATIONS = [
    _declare("layer", [RouteCase("fused batch_norm", "float32")]),
    _declare("rms", [RouteCase("fused batch_norm", "float32")]),
    _declare_sum("layer", dnn.AddLayerNorm),
    _declare_sum("rms", dnn.AddRMSNorm),
    _ADAPTIVE,
    _declare("instance", [RouteCase("fused", "float16", _IMAGES, CHANNELS_LAST), _NOT_FUSED]),
    _declare("group", [RouteCase("fused", "float32", _IMAGES | {"num_groups": 8}, CHANNELS_LAST), _NOT_FUSED]),
]
