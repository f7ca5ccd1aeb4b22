"""Problems for scaled dot-product attention."""

import functools
import itertools
import math
import random

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.arrays.dtypes import as_dtype, compute_type
from tests.fuzz import problems, ranges
from tests.fuzz.cancellation import rms, underflow
from tests.fuzz.problems import maybe, some
from tests.helpers import TOLERANCE, host, normal, put
from tests.ops import attention
from tests.ops.cases import Case
from tests.ops.declaration import FITS, Declaration, Fuzzing, RouteCase, call
from tests.ops.specs import VAST, f32, half, specs

INDICES = ("q_lengths", "kv_lengths", "q_offsets", "kv_offsets", "page_table")
PER_HEAD = ("sinks", "alibi_slopes")
SHORT = {"q_lengths": [33, 7], "kv_lengths": [50, 71]}
RAGGED = {"q_offsets": [0, 33, 103, 103, 110], "kv_offsets": [0, 70, 79, 90, 220]}
PAGED = {"page_size": 16, "page_table": [[7, 2, 5, 0], [1, 6, 3, -1]], "kv_lengths": [61, 35]}

OPTIONS = {
    "plain": {},
    "scale": {"scale": 0.7},
    "causal": {"causal": True},
    "causal, more queries": {"causal": True, "steps": 100},
    "bottom right": {"causal": "bottom_right"},
    "bottom right, more queries": {"causal": "bottom_right", "steps": 100},
    "bottom right, lengths": {"causal": "bottom_right", "q_lengths": [33, 7], "kv_lengths": [20, 71]},
    "window": {"window": (9, 4)},
    "window, more queries": {"window": (9, 4), "steps": 100},
    "window, causal": {"window": (9, None), "causal": True},
    "window, bottom right": {"window": (9, None), "causal": "bottom_right", **SHORT},
    "mask": {"mask": (2, 1, 40, 72)},
    "mask of keys": {"mask": (2, 1, 1, 72)},
    "mask of queries": {"mask": (2, 4, 40, 1)},
    "bias": {"bias": (1, 4, 40, 72)},
    "bias, full, causal": {"bias": (2, 4, 40, 72), "causal": True},
    "bias, one for all": {"bias": (40, 72)},
    "bias of keys": {"bias": (2, 1, 1, 72)},
    "bias and a wider mask": {"bias": (1, 4, 40, 72), "mask": (2, 1, 40, 72)},
    "bias and mask": {"bias": (2, 4, 40, 72), "mask": (40, 72)},
    "bias and lengths": {"bias": (2, 1, 40, 72), **SHORT},
    "softcap": {"softcap": 1.5},
    "softcap, causal": {"softcap": 1.5, "causal": True},
    "softcap, mask": {"softcap": 1.5, "mask": (40, 72)},
    "whole tiles": {"steps": 128, "keys": 256},
    "whole tiles, causal": {"steps": 256, "keys": 256, "size": 128, "causal": True},
    "whole tiles, bottom right": {"steps": 128, "keys": 256, "causal": "bottom_right", "window": (70, None)},
    "grouped": {"kv_heads": 2},
    "multi-query": {"kv_heads": 1},
    "value size": {"size": 64, "v_size": 32},
    "head size 20": {"size": 20, "v_size": 12},
    "one query": {"steps": 1},
    "one query, lengths": {"steps": 1, "kv_heads": 2, "kv_lengths": [50, 71], "causal": "bottom_right"},
    "lengths": SHORT,
    "lengths of 0": {"q_lengths": [0, 7], "kv_lengths": [50, 0]},
    "lengths on the device": {**SHORT, "on_device": True},
    "ragged": RAGGED,
    "ragged, grouped, causal": {**RAGGED, "kv_heads": 2, "causal": True, "v_size": 32},
    "ragged on the device": {**RAGGED, "on_device": True, "max_q_length": 70, "max_kv_length": 130},
    "paged": PAGED,
    "paged decoding on the device": {**PAGED, "steps": 1, "kv_heads": 2, "on_device": True},
    "paged, ragged queries": {**PAGED, "q_offsets": [0, 5, 25], "causal": "bottom_right"},
}
_FORMS = (
    *("plain", "causal", "bottom right", "bottom right, more queries", "bottom right, lengths", "window", "mask"),
    *("bias", "softcap, causal", "whole tiles, causal", "grouped", "head size 20", "one query", "one query, lengths"),
    *("lengths of 0", "lengths on the device", "ragged", "ragged on the device", "paged decoding on the device"),
    "paged, ragged queries",
)
OPTIONS |= {f"{term}, {form}": OPTIONS[form] | {term: True} for term in PER_HEAD for form in _FORMS}
OPTIONS["alibi_slopes, paged"] = PAGED | {"alibi_slopes": True, "kv_heads": 2}
OPTIONS["sinks and alibi_slopes"] = dict.fromkeys(PER_HEAD, True) | {"causal": True}


class DotProductCase(Case):
    """`bias` and `mask` are given as shapes, and `sinks` and `alibi_slopes` as True.

    A ragged side has `q_tokens` or `kv_tokens` in all, and by default three unused ones at its end.
    """

    siblings = ({"causal": True}, {"scale": 0.5})
    batched = ("k", "v")

    def __init__(
        self, dtype="bfloat16", batch=2, heads=4, kv_heads=None, steps=40, keys=72, size=16, v_size=None, **options
    ):
        rng, kv_heads, self.keep = np.random.default_rng(0), kv_heads or heads, 1.0
        values = {
            name: options.pop(name) for name in (*INDICES, "max_q_length", "max_kv_length", "seed") if name in options
        }
        bias, mask, page_size, on_device = (
            options.pop(name, None) for name in ("bias", "mask", "page_size", "on_device")
        )
        queries, cache = (batch, heads, steps), (batch, kv_heads, keys)
        if "q_offsets" in values:
            queries = options.pop("q_tokens", values["q_offsets"][-1] + 3), heads
        if "kv_offsets" in values:
            cache = options.pop("kv_tokens", values["kv_offsets"][-1] + 3), kv_heads
        cache = (8, kv_heads, page_size) if page_size else cache
        arrays = {
            "q": normal(rng, (*queries, size), dtype),
            "k": normal(rng, (*cache, size), dtype),
            "v": normal(rng, (*cache, v_size or size), dtype),
            "bias": bias and normal(rng, bias, dtype),
            "mask": mask and rng.random(mask) < 0.7,
        }
        if options.pop("sinks", False):
            arrays["sinks"] = (2 + 2 * rng.standard_normal(heads)).astype(compute_type(as_dtype(dtype)))
        if options.pop("alibi_slopes", False):
            arrays["alibi_slopes"] = 2 ** -np.linspace(1, 6, heads, dtype="float32")
        if on_device:
            arrays |= {name: np.maximum(values.pop(name), 0).astype("int32") for name in INDICES if name in values}
        self.has_backward = not page_size
        super().__init__(dnn.ScaledDotProductAttention(**options), dtype, arrays, values)

    def reference_arguments(self):
        options = {name: getattr(self.op, name) for name in ("causal", "scale", "window", "softcap")}
        indices = {name: value for name, value in self.values.items() if name in INDICES}
        return self.arrays | indices | options | {"keep": self.keep}

    def expected_output(self):
        return reference.scaled_dot_product_attention(**self.reference_arguments()).y

    def expected_grads(self):
        return reference.scaled_dot_product_attention_backward(self.dy, **self.reference_arguments())._asdict()

    def read_mask(self, call):
        """Dropout's factors, from `call(arrays)`. With equal scores and one-hot values, the output shows the mask."""
        probe = {name: np.zeros_like(self.arrays[name]) for name in (*"qkv", *PER_HEAD) if name in self.arrays}
        (*_, keys, width), blocks = probe["v"].shape, []
        for start in range(0, keys, width):
            probe["v"][...] = np.eye(keys, width, -start)
            blocks.append(call(self.arrays | probe) != 0)
        return np.concatenate(blocks, -1)[..., :keys] / (1 - self.op.dropout)

    def with_its_mask(self, **values):
        def call(arrays):
            return host(self.op(**{name: put(array) for name, array in arrays.items()}, **self.values | values))

        self.keep = self.read_mask(call)
        return self

    def check_saved(self, saved):
        expected = reference.scaled_dot_product_attention(**self.reference_arguments()).lse
        np.testing.assert_allclose(host(saved.lse), expected, TOLERANCE[self.dtype] / 10, TOLERANCE[self.dtype] / 10)

    def check(self, layout="packed", out_layout=None, dy_layout="packed"):
        layouts = layout if isinstance(layout, dict) else dict.fromkeys(("q", "k", "v"), layout)
        return super().check(layouts, out_layout, dy_layout, self.has_backward)


def random_case(seed, dtype):
    rng = random.Random(seed)
    batch, kv_heads, steps, keys = rng.randint(1, 3), rng.randint(1, 2), rng.randint(1, 150), rng.randint(2, 200)
    heads = kv_heads * rng.randint(1, 3)
    options = {
        "causal": rng.choice([False, True, "bottom_right"]),
        "window": rng.choice([None, None, (rng.randint(3, 80), rng.choice([None, 5]))]),
        "softcap": rng.choice([None, None, 2.0]),
        "deterministic": rng.random() < 0.3,
        "size": rng.choice([8, 20, 64, 128]),
        "v_size": rng.choice([None, None, 32]),
    }
    form = rng.choice(["full", "lengths", "ragged"])
    for side, most in (("q", steps), ("kv", keys)) if form != "full" else ():
        lengths = [rng.randint(most // 2 + 1, most) for _ in range(batch)]
        options |= (
            {f"{side}_lengths": lengths}
            if form == "lengths"
            else {f"{side}_offsets": np.cumsum([0, *lengths]).tolist()}
        )
    for name in ("bias", "mask"):
        if form != "ragged" and rng.random() < 0.3:
            options[name] = (rng.choice([1, batch]), rng.choice([1, heads]), steps, keys)
    return DotProductCase(dtype, batch, heads, kv_heads, steps, keys, **options), rng.choice(["packed", "bshd", "qkv"])


def _draw_sequences(rng, side, form, batch, most):
    if form == "lengths":
        return {f"{side}_lengths": problems.lengths(rng, batch, most)}
    return (
        {f"{side}_offsets": [0, *itertools.accumulate(problems.lengths(rng, batch, most))]} if form == "ragged" else {}
    )


def draw_problem(rng, dtype):
    batch, kv_heads = rng.randint(1, 3), rng.randint(1, 2)
    steps, keys = rng.choice([1, 1, 2, 7, 16, 33, 64, 128, 270]), rng.choice([1, 2, 5, 17, 64, 65, 128, 192, 270])
    heads, size = kv_heads * rng.choice([1, 1, 2, 3]), rng.choice([1, 8, 16, 20, 32, 64, 128])
    problem = {"batch": batch, "heads": heads, "kv_heads": kv_heads, "steps": steps, "keys": keys, "size": size}
    problem |= (
        attention.draw_masking(rng) | maybe(rng, 0.2, v_size=rng.choice([8, 12, 32])) | maybe(rng, 0.15, softcap=1.5)
    )
    problem |= maybe(rng, 0.2, sinks=True) | maybe(rng, 0.2, alibi_slopes=True)
    problem |= maybe(rng, 0.3, size=rng.choice(attention.HEAD_SIZES), v_size=rng.choice(attention.HEAD_SIZES))
    forms = ["full"] * 4 + ["lengths"] * 3 + ["ragged"] * 2
    kv_form = rng.choice([*forms, "paged"])
    q_form = rng.choice(forms) if kv_form == "paged" or rng.random() < 0.4 else kv_form
    if rng.random() < (0.4 if steps == 1 else 0.15) and not {q_form, kv_form} & {"ragged", "paged"}:
        problem |= {"dropout": rng.choice([0.1, 0.25]), "seed": rng.randrange(2**40)}
        problem["v_size"] = max(problem.get("v_size", size), keys // 8)  # each call shows the mask of so many keys
    elif q_form == kv_form == "full":
        problem[rng.choice(["batch", "steps", "keys"])] *= rng.random() > 0.1
    problem |= _draw_sequences(rng, "q", q_form, batch, steps) | _draw_sequences(rng, "kv", kv_form, batch, keys)
    if kv_form == "paged":
        page = rng.choice([4, 16, 12])
        table = [rng.sample(range(8), 3) for _ in range(batch)]
        problem |= {"page_size": page, "page_table": table, "kv_lengths": problems.lengths(rng, batch, 3 * page)}
    if {q_form, kv_form} != {"full"}:
        problem |= maybe(rng, 0.3, on_device=True)
    if q_form == "ragged" and steps == 1:
        problem["max_q_length"] = 1
    if not {q_form, kv_form} & {"ragged", "paged"}:
        for name in some(rng, ("bias", "mask")):
            leading = (rng.choice([1, problem[axis]]) for axis in ("batch", "heads", "steps"))
            problem[name] = (*leading, rng.choice([1, *[problem["keys"]] * 3]))
    return problem


def _resize_pages(rng, problem):
    """Change the table's width, and the batch too unless the queries have lengths. The table is on the device."""
    changes, has_rows = [], {"q_lengths", "q_offsets"} & problem.keys()
    for width in problems.nearby(rng, 16):
        batch = problem["batch"] if has_rows else rng.randint(1, 9)
        table = [rng.choices(range(8), k=width) for _ in range(batch)]
        lengths = problems.lengths(rng, batch, width * problem["page_size"])
        changes.append({"batch": batch, "page_table": table, "kv_lengths": lengths, "on_device": True})
    return changes


def _resize_tokens(rng, problem):
    """Change how many tokens the ragged sides have, under the same offsets."""
    sizes, offsets = problems.nearby(rng, 256, 32), {}
    sides = [side for side in ("q", "kv") if f"{side}_offsets" in problem]
    for side in sides:
        ends = [rng.randint(0, min(sizes)) for _ in range(problem["batch"] - 1)]
        offsets[f"{side}_offsets"] = [0, *sorted(ends), min(sizes)]
    offsets |= {"max_q_length": min(sizes)} if "max_q_length" in problem else {}
    return [offsets | {f"{side}_tokens": size for side in sides} for size in sizes]


def _resize(rng, problem):
    if "page_table" in problem:
        return _resize_pages(rng, problem)
    if {"q_offsets", "kv_offsets"} & problem.keys():
        return _resize_tokens(rng, problem)
    is_light = problem["steps"] <= 2 and problem["size"] <= 32 and "dropout" not in problem
    changes, axes = attention.resize(rng, problem, 4096 if is_light else 256), ("batch", "heads", "steps", "keys")
    most_keys = max(change.get("keys", problem["keys"]) for change in changes)
    for change in changes:
        for name in (name for name in ("bias", "mask") if name in problem):  # they stay broadcast where they were
            pairs = zip(axes, problem[name], strict=True)
            change[name] = tuple(1 if size == 1 else change.get(axis, size) for axis, size in pairs)
        if "dropout" in problem:
            change["v_size"] = max(problem["v_size"], most_keys // 8)
    return changes


def _lower_scores(case):
    """Put all scores near -120."""
    scale = case.op.scale or case.arrays["q"].shape[-1] ** -0.5
    root = math.sqrt(abs(120 / scale))
    case.arrays["q"][..., 0], case.arrays["k"][..., 0] = math.copysign(root, scale), -root
    ranges.change(case, "sinks", shift=-(case.op.softcap or 120))


def _cancelling(case, results, dy, stored, inner):
    """The gradient of a sink is a sum of `dy * y`, of either sign, in which `y` is rounded."""
    terms = dy.size / dy.shape[1]
    return {"saved.lse": inner, "grads.sinks": (stored * rms(results["y"]) + underflow(case)) * rms(dy) * terms**0.5}


def _small_case(dtype="float32", **options):
    return DotProductCase(dtype, steps=9, keys=12, **options)


def _support_sample(dtype):
    scales = ["q_descale", "k_descale", "v_descale", "out_scale"] if dtype.startswith("float8") else []
    return call(dnn.ScaledDotProductAttention(), *specs(dtype, (2, 2, 64, 64)) * 3, **dict.fromkeys(scales, f32(1)))


DECLARATIONS = [
    Declaration(
        operation=dnn.ScaledDotProductAttention,
        contract={
            "dot product": _small_case,
            "dot product with sinks": functools.partial(_small_case, sinks=True, alibi_slopes=True),
        },
        fuzzing=Fuzzing(
            case=DotProductCase,
            draw=draw_problem,
            routes=[
                RouteCase("fused unfused", "float16", attention.HEADS | attention.LENGTHS),
                RouteCase("decoding", "bfloat16", attention.HEADS | {"steps": 2}),
            ],
            resize=_resize,
            turns=2,
            own_ranges={"negative": _lower_scores, "nan_padding": attention.spoil_padding},
            results=lambda case: reference.scaled_dot_product_attention(**case.reference_arguments()),
            read_once=("q", "k", "bias"),
            cancelling=_cancelling,
            **attention.FUZZING,
        ),
        valid_call=({}, dict.fromkeys("qkv", half(2, 2, 4, 8))),
        support_sample=_support_sample,
        past_the_memory=lambda make: call(dnn.ScaledDotProductAttention(), *[make(VAST, 4, 6, 6)] * 3),
        huge_calls=lambda: [
            ("limit is 1,073,741,824", call(dnn.ScaledDotProductAttention(), *[f32(1, 1, 2**26, 8)] * 3)),
            (FITS, call(dnn.ScaledDotProductAttention(), *[f32(256, 32, 1024, 64)] * 3)),
            (FITS, call(dnn.ScaledDotProductAttention(), *[half(2**27, 1, 2, 8)] * 3)),
        ],
        needs_cublaslt=("float64", "float32"),
    )
]
