"""`Graph.evaluate`, beside the oracles and the operations' references. No test here needs cuDNN."""

import random
from fractions import Fraction

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays.spec import packed_strides
from cudnn_py.graph.core import contents
from cudnn_py.graph.evaluation.evaluator import Evaluator
from cudnn_py.graph.evaluation.operands import cropped, whole
from tests.fuzz.graphs.drawing import FAMILIES, SPECIAL, Drawing
from tests.fuzz.graphs.running import random_inputs
from tests.graph import cases, oracles, wrong_fusions
from tests.graph.bench import Bench
from tests.graph.test_nodes import indexed_pooling
from tests.helpers import run_python


def check(bench, tolerance=1e-6):
    """Scalars and given statistics are rounded to float32, so the results agree only that far."""
    for found, (expected, _) in zip(bench.evaluate(), bench.expected.values(), strict=True):
        assert expected is None or dnn.reference.relative_error(found, expected) < tolerance


@pytest.mark.parametrize("name", cases.CASES)
def test_every_kind_of_node(name):
    check(cases.make(name))


@pytest.mark.parametrize("name", wrong_fusions.WRONG_FUSIONS)
def test_the_fusions_that_cudnn_gets_wrong(name):
    check(wrong_fusions.make(name))


def test_pooling_through_its_index():
    forward, backward_with = indexed_pooling()
    check(forward)
    index = forward.evaluate()[1]
    assert index.dtype == np.int8
    check(backward_with(index))


def test_the_gradient_of_upsampling_is_its_transpose():
    b, half = Bench(), Fraction(1, 2)
    (dy, dys), x = b.normal((1, 2, 6, 8), "float32"), b.rng.standard_normal((1, 2, 3, 4))
    b.expect(b.graph.resample_backward("bilinear", dy, x.shape, 2, stride=half, padding=[(half, 1)] * 2), None)
    assert np.isclose((b.evaluate()[0] * x).sum(), (dys * oracles.upsample_twice(x)).sum())


@pytest.mark.parametrize(
    ("mode", "expected"), [("avg", 1 / 3), ("mul", 0), ("mul_no_zeros", -12), ("norm1", 7), ("norm2", 5)]
)
def test_the_reductions_that_have_no_engine(mode, expected):
    g = dnn.Graph()
    g.output("y", g.reduce(mode, g.input("x", np.zeros(3)), 0))
    assert g.evaluate([4, 0, -3]) == pytest.approx([expected])


def test_a_reduction_to_a_shape_sums_neighbours():
    g = dnn.Graph()
    g.output("y", g.reduce("add", g.input("x", np.zeros(6)), shape=(2,)))
    assert g.evaluate([1, 2, 3, 10, 20, 30]).tolist() == [6, 60]


def test_a_reshape_follows_the_memory():
    g, x = dnn.Graph(), np.arange(24.0).reshape(2, 3, 4)
    stored = g.input("x", dnn.TensorSpec(x.shape, "float32", packed_strides(x.shape, (1, 2, 0))))
    g.output("flat", g.reshape(stored, (4, 6)))
    g.output("turned", g.reshape(stored, (4, 2, 3), (2, 1, 8)))
    flat, turned = g.evaluate(x)
    assert np.array_equal(flat, x.transpose(1, 2, 0).reshape(4, 6)) and np.array_equal(turned, x.transpose(2, 0, 1))


def test_heads_share_a_matrix_of_lower_rank():
    b = Bench()
    (x, xs), (w, ws) = b.normal((2, 4, 3, 5)), b.normal((2, 5, 6))
    b.expect(x @ w, xs @ ws.repeat(2, 0))
    check(b, 1e-12)


def test_softmax_along_any_axis():
    b = Bench()
    x, xs = b.normal((3, 5, 4))
    b.expect(b.graph.softmax(x, 1), dnn.reference.softmax(xs, axis=1))
    check(b, 1e-12)


def test_ragged_attention():
    g, rng, (batch, heads, steps, size) = dnn.Graph(), np.random.default_rng(0), (2, 2, 4, 3)
    spec = dnn.TensorSpec((batch, heads, steps, size), "float16", (heads * steps * size, size, heads * size, 1))
    offsets, lengths = (g.input(name, np.zeros((n, 1, 1, 1), "int32")) for name, n in (("offsets", 3), ("lengths", 2)))
    q, k, v = (g.input(name, spec, offsets=offsets) for name in "qkv")
    scores = g.matmul(q, k.mT, m=lengths, n=lengths)
    scores = g.pointwise("binary_select", scores, -np.inf, g.pointwise("gen_index", scores, axis=3) < lengths)
    g.output("y", g.matmul(g.softmax(scores), v, m=lengths, k=lengths), strides=spec.strides, offsets=offsets)

    tokens = rng.standard_normal((3, batch * steps, heads, size))
    arrays = tokens.reshape(3, batch, steps, heads, size).swapaxes(2, 3)
    y = g.evaluate(np.reshape([0, 18, 30], (3, 1, 1, 1)), np.reshape([3, 2], (2, 1, 1, 1)), *arrays)
    y = y.swapaxes(1, 2).reshape(-1, heads, size)
    for part in (slice(0, 3), slice(3, 5)):
        qs, ks, vs = tokens[:, part].swapaxes(1, 2)
        np.testing.assert_allclose(y[part].swapaxes(0, 1), oracles.attention(qs, ks.mT, vs, True))
    assert not y[5:].any()
    with pytest.raises(dnn.BadParamError, match="must rise within its memory"):
        g.evaluate(np.reshape([0, 18, 99], (3, 1, 1, 1)), np.reshape([3, 2], (2, 1, 1, 1)), *arrays)


def test_outputs_are_named_and_keep_integers_and_booleans():
    g = dnn.Graph()
    x = g.input("x", np.zeros(3, "float16"))
    _ = x * 2  # unlike cuDNN, it allows results that nothing uses
    for name, tensor, dtype in (("third", x / 3, "float16"), ("byte", x * 100, "int8"), ("sign", x > 0, None)):
        g.output(name, tensor, dtype=dtype)
    results = g.evaluate(x=[-2, 0.126, 1])
    assert results.third[2] == 1 / 3 and results.byte.tolist() == [-128, 13, 100]
    assert results.sign.dtype == bool and results.sign.tolist() == [False, True, True]


def test_a_long_chain():
    g = dnn.Graph()
    x = g.input("x", np.zeros(1))
    for _ in range(1500):
        x = -x
    g.output("y", x + 1)
    assert g.evaluate([2]) == 3


def test_refusals():
    g = cases.make("pointwise-add").graph
    x = np.zeros((16, 32))
    for error, message, inputs in [
        (TypeError, "x1 is missing", [x]),
        (dnn.BadParamError, r"x1 has shape \(32,\), but the graph has it as \(16, 32\)", [x, x[0]]),
        (dnn.BadParamError, "x1 is 'text', but must be an array of real numbers", [x, "text"]),
        (dnn.BadParamError, "x1 is .* real numbers", [x, x * 1j]),
    ]:
        with pytest.raises(error, match=rf"(?s)^Graph\.evaluate: {message}"):
            g.evaluate(*inputs)
    with pytest.raises(dnn.NotSupportedError, match=r"^Graph\.evaluate: rng.*give them as an input"):
        cases.dropped_weights(1).evaluate()


def test_it_loads_no_library():
    script = """
        import cudnn_py as dnn
        g = dnn.Graph()
        g.output("y", g.input("x", dnn.TensorSpec((1,), "float32")) * 2)
        print(g.evaluate([4])[0], "libcudnn" in open("/proc/self/maps").read())
    """
    assert run_python(script=script, LD_PRELOAD="").split() == ["8.0", "False"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_box_has_the_values_of_the_whole(family):
    generator = random.Random(0)
    for seed in range(4 if "attention" in family else 8 if family in SPECIAL else 30):
        structure, scalars = contents((drawing := Drawing(seed, family)).graph)
        if structure.of_kind("rng"):
            continue
        inputs = random_inputs(structure)
        for index in drawing.graph._outputs:
            values = Evaluator(structure, scalars, inputs).all_of(index)
            box = tuple(range(*sorted(generator.sample(range(size + 1), 2))) for size in values.shape)
            part = Evaluator(structure, scalars, inputs).values(index, box)
            np.testing.assert_allclose(part, cropped(values, whole(values.shape), box), 1e-9, 1e-9, err_msg=str(seed))


def test_a_sink_counts_in_a_softmaxs_sum():
    g = dnn.Graph()
    x, sink = g.input("x", np.zeros((2, 2))), g.input("sink", np.zeros((2, 1)))
    g.output("y", g.softmax(x, sink=sink))
    found = g.evaluate(np.log([[1, 3], [1, 1]]), np.log([[4], [8]]))
    assert found == pytest.approx(np.array([[1 / 8, 3 / 8], [0.1, 0.1]]))


def test_adaptive_layer_norm_has_parameters_for_each_sample():
    b = Bench()
    (x, xs), (dy, dys), (scale, scales) = (b.normal(shape, "float32") for shape in ((3, 5, 8), (3, 5, 8), (3, 1, 8)))
    y, mean, inv_std, *_ = b.graph.norm_forward("adaptive_layer", x, scale)
    grads = b.graph.norm_backward("adaptive_layer", dy, x, scale, mean=mean, inv_std=inv_std)
    b.expect(y, dnn.reference.adaptive_layer_norm(xs, scales).y)
    expected = dnn.reference.adaptive_layer_norm_backward(dys, xs, scales, np.zeros_like(scales))
    for tensor, values in zip(grads, expected, strict=True):
        b.expect(tensor, values)
    check(b)
