"""Batch norm problems with their float64 answers."""

import math

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from tests.fuzz import problems, ranges
from tests.fuzz.cancellation import normalizing
from tests.fuzz.problems import maybe, some
from tests.helpers import assert_close, normal
from tests.ops.cases import Case, first
from tests.ops.declaration import CHANNELS_LAST, FITS, Declaration, Fuzzing, RouteCase, call
from tests.ops.specs import IMAGE, SAMPLE_SHAPE, VAST, f32, half, specs


class BatchNormCase(Case):
    siblings = ({"eps": 0.5}, {"momentum": 0.75})
    batched = ("residual",)

    def __init__(self, shape=(6, 8, 5, 3), dtype="float32", without=(), residual=False, parameters=None, **options):
        rng = np.random.default_rng(0)
        own = shape[1:] if options.get("mode") == "per_activation" else shape[1:2]
        parameters = parameters or ("float64" if dtype == "float64" else "float32")
        arrays = {name: normal(rng, own, parameters) for name in ("scale", "bias", "running_mean", "running_var")}
        arrays["running_var"] = (abs(arrays["running_var"]) + 0.5).astype(arrays["scale"].dtype)
        x = (2 * rng.standard_normal(shape) + 0.5).astype(normal(rng, 1, dtype).dtype)
        arrays = {"x": x, **arrays, "residual": normal(rng, shape, dtype) if residual else None}
        super().__init__(dnn.BatchNorm(**options), dtype, {k: v for k, v in arrays.items() if k not in without}, {})
        if self.op.activation:
            # Rounding decides the ReLU's gradient at its kink, so none is sent there.
            before = reference.batch_norm(**self.arrays, **self._options() | {"activation": None}).y
            self.dy[abs(before) < 0.05] = 0

    def repeatable(self):
        return ["scale"]

    def _options(self):
        return {name: getattr(self.op, name) for name in ("training", "eps", "momentum", "mode", "activation")}

    def expected_output(self):
        return reference.batch_norm(**self.arrays, **self._options()).y

    def expected_grads(self):
        return reference.batch_norm_backward(self.dy, **self.arrays, **self._options())._asdict()

    def check_output(self, output, inputs):
        super().check_output(first(output), inputs)
        expected = reference.batch_norm(**self.arrays, **self._options())
        for name in ("running_mean", "running_var"):
            if name in self.arrays:
                found = getattr(output, name) if self.op.update == "return" else inputs[name]
                assert_close(found, getattr(expected, name), self.arrays[name].dtype, name)


def graph_for(options):
    return None if options.get("dtype") == "float64" else "graph"


def draw_problem(rng, dtype):
    sizes, training = problems.images(rng, 0, 3), rng.random() < 0.7
    if rng.random() < 0.15:
        sizes = (2, rng.choice([3, 8]), 16, 32)
    elif not training and rng.random() < 0.3:  # enough samples for the graph to make a row of each
        sizes = (rng.randint(32, 40), *sizes[1:])
    problem = {"training": training, "without": some(rng, ("scale", "bias"))}
    problem |= maybe(rng, 0.2, mode="per_activation") | maybe(rng, 0.4, activation="relu")
    if training:
        problem["without"] += ("running_mean", "running_var") * (rng.random() < 0.2)
        problem |= maybe(rng, 0.3, momentum=0.75) | maybe(rng, 0.3 * (len(problem["without"]) < 2), update="return")
        sizes = (2, *sizes[1:]) if sizes[0] == 1 and ("mode" in problem or math.prod(sizes[2:]) == 1) else sizes
    problem |= maybe(rng, 0.3, residual=True) | maybe(rng, 0.2, parameters=dtype) | maybe(rng, 0.2, eps=1e-3)
    return {"shape": sizes} | problem


def _resize(rng, problem):
    if "mode" in problem:  # its parameters have the spatial axes too
        return [{"shape": shape} for shape in problems.resized(rng, problem["shape"], [0])]
    return problems.resize_images(rng, problem)


def _scale(case, exponent):
    if case.arrays.get("running_var", case.arrays["x"]).dtype != "float16":
        ranges.change(case, "running_var", 4.0**exponent)
    ranges.scale_inputs(case, exponent, "x", "running_mean")


def _results(case):
    """No statistics are promised for an empty batch."""
    results = reference.batch_norm(**case.arrays, **case._options())
    return results if case.dy.size else results._replace(mean=None, inv_std=None)


_IMAGES = {"shape": (3, 8, 5, 3)}
_ROUTES = [  # the inference routes, and the two persistent kernels, have cases of their own
    RouteCase("fused", "float16", _IMAGES | {"activation": "relu", "residual": True}, CHANNELS_LAST),
    RouteCase("graph persistent per_activation transposed", "float16", _IMAGES, CHANNELS_LAST),
    RouteCase("spatial persistent summed", "float16", {"shape": (2, 3, 16, 32)}),
    RouteCase("graph per_activation spatial", "float32", _IMAGES | {"training": False}, CHANNELS_LAST),
]

DECLARATIONS = [
    Declaration(
        operation=dnn.BatchNorm,
        contract={
            "batch norm": lambda **options: BatchNormCase(**options),
            "batch norm, inference": lambda **options: BatchNormCase(training=False, **options),
            "batch norm, fused": lambda **options: BatchNormCase((50, 8), activation="relu", residual=True, **options),
            "batch norm, graph": lambda **options: BatchNormCase(
                (50, 8), activation="relu", route=graph_for(options), **options
            ),
            "batch norm, inference graph": lambda **options: BatchNormCase(
                training=False, route=graph_for(options), **options
            ),
        },
        fuzzing=Fuzzing(
            case=BatchNormCase,
            draw=draw_problem,
            routes=_ROUTES,
            resize=_resize,
            turns=2,
            usual_layout="channels_last",
            tunes_engines=True,
            scale=_scale,
            results=_results,
            read_once=("x",),
            cancelling=normalizing,
        ),
        valid_call=({}, {"x": IMAGE} | dict.fromkeys(("scale", "bias", "running_mean", "running_var"), f32(4))),
        support_sample=lambda dtype: call(dnn.BatchNorm(), *specs(dtype, SAMPLE_SHAPE)),
        past_the_memory=lambda make: call(dnn.BatchNorm(training=False), make(VAST, 4, 6, 6), *[f32(4)] * 4),
        huge_calls=lambda: [
            ("trains on at most 2,147,483,647", call(dnn.BatchNorm(), half(2**21, 4, 16, 16))),
            (FITS, call(dnn.BatchNorm(training=False), half(2**27, 3, 4, 4), *[f32(3)] * 4)),
        ],
    )
]
