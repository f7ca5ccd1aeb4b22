"""The check in `Graph.build`: it passes what rounding explains, and catches a wrong kernel."""

import logging

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays.spec import packed_strides
from cudnn_py.graph.compile import compiler, trial, trial_data
from cudnn_py.graph.compile.search import Search
from cudnn_py.graph.core import contents
from cudnn_py.graph.evaluation.evaluator import Evaluator, converted
from cudnn_py.graph.evaluation.expecting import Expectations
from tests.fuzz.graphs.drawing import FAMILIES, Drawing
from tests.graph import cases, wrong_fusions
from tests.graph.bench import Bench
from tests.helpers import captured

gpu = pytest.mark.gpu


class Rounding(Evaluator):
    """Rounds each result to its declared type."""

    def _stored(self, operands, index, values):
        dtype = self.graph.tensors[index].spec.dtype
        return converted(values, dtype) if dtype.kind in "biu" else values.astype(dtype).astype(float)


@pytest.mark.parametrize("family", FAMILIES)
def test_rounded_values_pass_and_misplaced_ones_mostly_fail(family):
    caught = []
    for seed in range(2 if "attention" in family else 15):
        graph, scalars = contents(Drawing(seed, family).graph)
        if trial_data.why_unchecked(graph):
            continue
        inputs, samples = trial_data.choose(graph, scalars)
        for output, box, expected in samples:
            values = Rounding(graph, scalars, inputs).values(output, box)
            assert expected.why_wrong(values) is None, seed
            caught += [bool(expected.why_wrong(np.roll(values, 1)))] * (values.size > 1)
    assert np.mean(caught) > 0.8


def test_values_that_are_rounded_to_integers_may_be_off_by_one_but_not_zero():
    g = dnn.Graph()
    x, w = (g.input(name, dnn.TensorSpec((64, 64), "float16")) for name in "xw")
    g.output("y", x @ w * 0.37, dtype="int8")
    inputs, ((_, _, expected),) = trial_data.choose(*contents(g))
    exact = inputs[0][0:64, 0:64] @ inputs[1][0:64, 0:64] * 0.37
    assert expected.why_wrong(np.zeros((64, 64)))
    assert not expected.why_wrong(np.trunc(exact)) and not expected.why_wrong(np.rint(exact))


@pytest.mark.parametrize("inner", [16, 4096])
def test_a_wrong_term_shows_beside_a_long_sum(inner):
    g = dnn.Graph()
    x, w, bias = (g.input(f"x{len(s)}", dnn.TensorSpec(s, "float16")) for s in ((2, 8, inner), (inner, 16), (16,)))
    y = x @ w + bias
    g.output("y", y + g.pointwise("gen_index", y, axis=0) * 0.125)
    inputs, ((_, _, expected),) = trial_data.choose(*contents(g))
    product, biases = inputs[0][0:2, 0:8, 0:inner] @ inputs[1][0:inner, 0:16], inputs[2][(slice(0, 16),)]
    indices = np.indices(product.shape)[0] / 8
    assert not expected.why_wrong(product + biases + indices)
    assert expected.why_wrong(product + biases) and expected.why_wrong(product + np.roll(biases, 1) + indices)


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_a_short_mask_takes_both_branches(length):
    g = dnn.Graph()
    x, mask = g.input("x", dnn.TensorSpec((length, 8), "float32")), g.input("mask", dnn.TensorSpec((length, 1), "bool"))
    g.output("y", g.pointwise("binary_select", x, 0.5, mask))
    first, second = (data.inputs[1].period for data in trial_data.rounds(*contents(g)))
    assert {first[0], second[0]} == {False, True} and len(set(first)) == min(length, 2)


def test_the_second_launch_shows_an_input_that_the_first_hides():
    g = dnn.Graph()
    x = g.input("x", dnn.TensorSpec((8, 16), "float32"))
    g.output("y", g.pointwise("min", abs(x), 0.3))  # no whole number but 0 is that small
    first, second = (data.samples[0].expected for data in trial_data.rounds(*contents(g)))
    assert not first.why_wrong(np.full((8, 16), 0.3)) and second.why_wrong(np.full((8, 16), 0.3))


def test_a_value_beside_a_pole_is_not_compared():
    g = dnn.Graph()
    x = g.input("x", dnn.TensorSpec((2,), "float32"))
    g.output("y", 1 / (1 + g.pointwise("erf", x)))  # float32 rounds erf(-5) to -1
    graph, scalars = contents(g)
    expected = Expectations(graph, scalars, {0: np.array([-5.0, 0])}).of(g._outputs[0], (range(2),))
    assert not expected.why_wrong(np.array([np.inf, 1])) and expected.why_wrong(np.array([np.inf, 1.5]))


def test_a_small_term_shows_beside_the_large_numbers_for_a_maximum():
    g = dnn.Graph()
    x, w, scale = (g.input(f"x{s[1]}", dnn.TensorSpec(s, "float16")) for s in ((2, 130, 16), (2, 16, 48), (2, 1, 1)))
    y = x @ w * scale
    g.output("top", g.reduce("amax", g.output("y", y + g.pointwise("gen_index", y, axis=0) * 0.125), 1))
    inputs, ((_, _, expected), _) = trial_data.rounds(*contents(g))[-1]
    without_it = inputs[0][0:2, 0:130, 0:16] @ inputs[1][0:2, 0:16, 0:48] * inputs[2][0:2, 0:1, 0:1]
    with_it = without_it + np.indices(y.shape)[0] / 8
    assert expected.why_wrong(without_it) and not expected.why_wrong(with_it)


@gpu
@pytest.mark.parametrize("kind", ["attention", "convolution", "matmul", "pointwise"])
def test_inputs_that_were_declared_as_misaligned_are_right_within_the_plans_workspace(kind):
    b = Bench()
    layout = "channels_last" if kind == "convolution" else "packed"
    shapes = ((2, 16, 6, 8), (8, 16, 1, 1)) if kind == "convolution" else [(2, 64, 64)] * 2
    shapes = [(2, 1, 64, 64)] * 2 if kind == "attention" else shapes
    (x, xs), (w, ws) = (b.normal(shape, layout=layout, alignment=2) for shape in shapes)
    if kind == "attention":
        v, vs = b.normal(x.shape, alignment=4)
        y, ys = b.graph.attention(x, w, v), dnn.reference.scaled_dot_product_attention(xs, ws, vs).y
    elif kind == "convolution":
        y, ys = -b.graph.convolution(x, w), -np.einsum("nchw,kc->nkhw", xs, ws[..., 0, 0])
    else:
        y, ys = (x @ w, xs @ ws) if kind == "matmul" else (x * w, xs * ws)
    b.expect(y, ys, "float16")
    plan = b.graph.build()
    workspace = dnn.DeviceArray((max(plan.workspace_size, 16),), "uint8")
    assert dnn.reference.relative_error(plan(*b.arrays(), workspace=workspace).numpy(), ys) < 5e-3


def test_a_length_that_only_a_comparison_reads_is_tried_in_full():
    g = dnn.Graph()
    q, k, v = (g.input(name, dnn.TensorSpec((1, 1, 24, 8), "float16")) for name in "qkv")
    length = g.input("length", dnn.TensorSpec((1,), "int32"))

    def score(s):
        return g.pointwise("binary_select", s, -np.inf, g.pointwise("gen_index", s, axis=3) < length)

    g.output("y", g.attention(q, k, v, score))
    assert trial_data.choose(*contents(g)).inputs[3].period.tolist() == [24]


@pytest.mark.parametrize(("dtype", "is_checked"), [("int32", False), ("int64", True)])
def test_offsets_never_wrap(dtype, is_checked):
    g = dnn.Graph()
    offsets = g.input("offsets", dnn.TensorSpec((3, 1, 1), dtype))
    g.output("y", -g.input("x", dnn.TensorSpec((2, 2**15, 2**15), "float16"), offsets=offsets))
    assert (trial_data.why_unchecked(g._structure()) is None) == is_checked


def test_what_takes_too_long_to_evaluate_gets_no_samples():
    taps, chain = dnn.Graph(), dnn.Graph()
    x, w = (taps.input(name, dnn.TensorSpec((1, 1, size), "float16")) for name, size in (("x", 160_000), ("w", 16_000)))
    taps.output("y", taps.convolution(x, w))
    x = chain.input("x", dnn.TensorSpec((8,), "float16"))
    for _ in range(1000):
        x = -x
    chain.output("y", x)
    assert trial_data.choose(*contents(taps)).samples == trial_data.choose(*contents(chain)).samples == []


def large(kind):
    """A graph with 2^26 outputs."""
    g = dnn.Graph()

    def new(*shape, order=None):
        return g.input(f"x{len(g._tensors)}", dnn.TensorSpec(shape, "float16", packed_strides(shape, order)))

    last = (0, 2, 3, 1)
    y = {
        "pointwise": lambda: new(2**13, 2**13) * new(2**13) + 1,
        "matmul": lambda: g.pointwise("gelu_fwd", new(2**13, 2**12) @ new(2**13, 2**12).mT + new(2**13)),
        "convolution": lambda: g.convolution(new(1, 64, 1026, 1026, order=last), new(64, 64, 3, 3, order=last)),
        "norm": lambda: g.norm("rms", new(4, 2**12, 2**12), new(2**12) + 1),
        "attention": lambda: g.attention(*(new(4, 32, 2**12, 128) for _ in range(3))),
    }[kind]()
    assert y.spec.size == 2**26
    g.output("y", y, dtype="float16")
    return g


LARGE = ["pointwise", "matmul", "convolution", "norm", "attention"]


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_output_is_sampled_at_both_ends(kind):
    graph, scalars = contents(large(kind))
    first, _, last = trial_data.choose(graph, scalars).samples
    assert not any(part.start for part in first.box)
    assert tuple(part.stop for part in last.box) == graph.largest_output().shape
    assert first.expected.share_telling() > 0.5 and first.expected.values.size >= 64


@gpu
@pytest.mark.parametrize("kind", LARGE)
def test_a_large_graph_passes(kind, trials):
    assert large(kind).build().output.size == 2**26 and trials[-1] is None


@pytest.fixture
def trials(monkeypatch):
    """The verdicts of the trials from now on, which start from empty caches."""
    verdicts, why_wrong = [], trial.Trial.why_wrong

    def noted(self, kernel):
        verdicts.append(why_wrong(self, kernel))
        return verdicts[-1]

    monkeypatch.setattr(trial.Trial, "why_wrong", noted)
    monkeypatch.setattr(compiler.disk_cache, "current", lambda: None)
    compiler.kernel_cache.clear()
    yield verdicts
    compiler.kernel_cache.clear()


def pair(mode="add", rows=64):
    b = Bench()
    (x, xs), (y, ys) = b.normal((1, rows, 32), "float32"), b.normal((1, rows, 32), "float32")
    b.expect(b.graph.pointwise(mode, x, y), xs + ys)
    return b


def plant(monkeypatch, other, then_its_own=False):
    """Offer the real kernel of another graph, as engine 99."""
    kernel, built = other.graph.build(check=False)._kernel, compiler._built
    kernel.engine = dnn.Engine(99, (), frozenset(), 0)

    def offered(*arguments):
        yield kernel
        yield from built(*arguments) if then_its_own else ()

    monkeypatch.setattr(compiler, "_built", offered)


@gpu
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"mode": "sub"}, r"in y0, [\d,]+ of 2,048 values were wrong"),
        ({"rows": 63}, "in y0, 32 elements were never written"),
        ({"rows": 65}, "it wrote outside y0"),
    ],
)
def test_a_planted_kernel_is_caught(monkeypatch, trials, other, message):
    plant(monkeypatch, pair(**other))
    with pytest.raises(dnn.NotSupportedError, match=f"no engine that is right.*\n.*99 failed the check: {message}"):
        pair().graph.build()
    assert pair().graph.is_supported() is False
    assert pair().graph.build(check=False).engine.index == 99 and len(trials) == 2


@gpu
@pytest.mark.parametrize("autotune", [False, True])
def test_the_next_engine_takes_a_wrong_ones_place(monkeypatch, trials, caplog, autotune):
    plant(monkeypatch, pair("sub"), then_its_own=True)
    with caplog.at_level(logging.INFO, "cudnn_py.check"):
        pair().check(pair().graph.build(autotune=autotune))
    assert trials[0] and trials[1] is None and "engine 99 is passed over" in caplog.text


def test_the_refusal_says_how_to_split_the_graph(described):
    search = Search(cases.make("matmul_bias_gelu").graph._structure(), described, compiler.Filters())
    for index in {candidate.index for candidate in search.candidates()}:
        search.pass_over(index, "it was wrong")
    assert not list(search.candidates())
    assert "build matmul(x0, x1) alone" in str(search.refusal())


@gpu
def test_the_verdict_is_kept_in_memory_and_on_disk(monkeypatch, trials, tmp_path):
    store = compiler.disk_cache.Store(tmp_path / "kernels", 2**30, logging.WARNING)
    monkeypatch.setattr(compiler.disk_cache, "current", lambda: store)
    pair().graph.build(check=False)
    assert not trials
    for _ in range(2):
        pair().graph.build()
    compiler.kernel_cache.clear()
    pair().check(pair().graph.build())
    assert trials == [None] and store.hits == 1


@gpu
def test_operations_are_not_checked(trials):
    x = dnn.TensorSpec((24, 136), "float16")
    dnn.RMSNorm().plan(x)
    assert len(compiler.kernel_cache) and not trials


@gpu
def test_a_full_gpu_gives_an_unchecked_plan_and_a_warning(monkeypatch, trials):
    def no_room(*arguments):
        raise dnn.OutOfMemoryError("GPU 0 has no room")

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="not checked, since GPU 0 has no room"):
        patch.setattr(trial, "Memory", no_room)
        plan = pair().graph.build()
    pair().check(plan)
    pair().graph.build()
    assert trials == [None]


@gpu
@pytest.mark.parametrize("blocking", [False, True])
def test_a_trial_does_not_spoil_a_capture(trials, blocking):
    graph = pair().graph
    kernel = graph.build()._kernel
    with captured(lambda stream: trial.Trial(*contents(graph), 0).why_wrong(kernel), blocking):
        assert trials == [None, None]


# Some engine is right on these, and on 9.19 it is not always the first.
_HAVE_A_RIGHT_ENGINE = ("int8_convolution", "fp8_matmul", "mixed_orders-matmul", "mixed_orders-pointwise")
_HAVE_A_RIGHT_ENGINE += ("input_before_a_norm-add", "input_before_a_norm-multiply")


@gpu
@pytest.mark.parametrize("name", wrong_fusions.WRONG_FUSIONS)
def test_a_fusion_that_cudnn_gets_wrong_is_right_or_refused(name):
    bench = wrong_fusions.make(name)
    if name.startswith(_HAVE_A_RIGHT_ENGINE) or bench.graph.is_supported(**bench.options):
        bench.check()
    else:
        with pytest.raises(dnn.NotSupportedError, match=r"failed the check|the fault '"):
            bench.graph.build(**bench.options)
