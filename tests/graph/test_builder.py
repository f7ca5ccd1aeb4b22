"""What a graph infers, prints and refuses before cuDNN is asked anything."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cudnn_py as dnn
from cudnn_py.arrays.spec import packed_strides
from cudnn_py.graph.compile.merging import merge_axes
from cudnn_py.graph.compile.rewriting import for_cudnn
from tests.helpers import strides_for


def new(g, *shape, dtype="float16", layout="packed"):
    return g.input(f"x{len(g._tensors)}", dnn.TensorSpec(shape, dtype, strides_for(shape, layout)))


def test_a_graph_prints_as_a_program():
    g = dnn.Graph()
    a, b = g.input("a", np.empty((1, 4, 8), "float16")), g.input("b", np.empty((1, 2, 8), "float16").mT)
    g.output("y", g.pointwise("mul", g.matmul(a, b), 0.5), dtype="float16")
    assert str(g).splitlines() == [
        "Graph(compute_dtype='float32')",
        "  input a: float16[1, 4, 8]",
        "  input b: float16[1, 8, 2] strides (16, 1, 8)",
        "  %2: float32[1, 4, 2] = matmul(a, b)",
        "  output y: float16[1, 4, 2] = mul(%2, 0.5)",
    ]


def test_results_have_their_spec_from_birth():
    g = dnn.Graph()
    x, w = new(g, 2, 8, 9, 9, layout="channels_last"), new(g, 4, 8, 3, 3)
    y = g.convolution(x, w, stride=2)
    assert y.spec == dnn.TensorSpec((2, 4, 4, 4), "float32", (64, 1, 16, 4))
    assert g.reduce("add", y, (0, 2, -1)).spec == dnn.TensorSpec((1, 4, 1, 1), "float32", (4, 1, 4, 4))
    assert g.pointwise("cmp_gt", y, 0).dtype == bool
    assert g.pointwise("add", new(g, 4, dtype="int32"), 1).dtype == "int32"
    assert g.pointwise("exp", new(g, 4, dtype="float64")).dtype == "float64"
    assert g.matmul(new(g, 2, 6, 5, 4), new(g, 1, 2, 4, 3)).shape == (2, 6, 5, 3)
    assert g.output("y", y, dtype="float16", strides=(64, 16, 4, 1)).spec == dnn.TensorSpec((2, 4, 4, 4), "float16")


def dangling(g, x):
    g.output("y", g.norm_forward("layer", x, new(g, 1, 8, 4, 4)).y)
    g.is_supported()


def grouped(g, starts=(2, 1, 1), **options):
    return g.grouped_matmul(new(g, 1, 4, 8), new(g, 2, 8, 8), new(g, *starts, dtype="int32"), **options)


VALUES = {
    "already has a tensor of that name": lambda g, x: g.input("x0", x.spec),
    r"shape of e\[0\] is 0": lambda g, x: g.input("e", dnn.TensorSpec((0, 2), "float32")),
    r"strides of x1\[0\] is -1": lambda g, x: new(g, 4, layout="reversed"),
    "has 0 axes": lambda g, x: new(g),
    "alignment is 1": lambda g, x: g.input("a", x.spec, alignment=1),
    "offsets has shape .* 3 values": lambda g, x: g.input("r", x.spec, offsets=new(g, 2, 1, 1, 1, dtype="int32")),
    "too large for float16": lambda g, x: g.scalar(1e6, "float16"),
    "value is 2147483648": lambda g, x: g.scalar(2**31, "int32"),
    "tensor is the input x0": lambda g, x: g.output("y", x),
    "overlap itself": lambda g, x: g.output("y", g.pointwise("neg", x), strides=(0, 16, 4, 1)),
    "belongs to another graph": lambda g, x: dnn.Graph().pointwise("neg", x),
    "has no output": lambda g, x: g.is_supported(),
    r"nothing uses the result %\d of norm_forward": dangling,
    "4 columns must match b's 5 rows": lambda g, x: g.matmul(x, new(g, 2, 8, 5, 4)),
    "axis 1 do not broadcast": lambda g, x: g.matmul(x, new(g, 2, 3, 4, 4)),
    "m is float16, but must be int32": lambda g, x: g.matmul(x, x, m=x),
    r"m has shape \(1, 1, 1, 1\), but needs": lambda g, x: g.matmul(x, x, m=new(g, 1, 1, 1, 1, dtype="int32")),
    "nearest are 'relu_fwd'": lambda g, x: g.pointwise("relu_f", x),
    "mT depends on the tensor's own": lambda g, x: g.output("y", (x * 2).mT, strides=x.strides),
    "each needs at least 2 axes": lambda g, x: x @ new(g, 4),
    "k has the size of q": lambda g, x: g.attention(x, new(g, 2, 8, 4, 8), x),
    "the result of score has shape": lambda g, x: g.attention(x, x, x, lambda s: g.reduce("max", s, -1)),
    "do not broadcast": lambda g, x: g.pointwise("add", x, new(g, 1, 2, 1, 1)),
    "beta is given, but mode 'elu_fwd' takes alpha": lambda g, x: g.pointwise("elu_fwd", x, beta=1),
    "axis is 4": lambda g, x: g.pointwise("gen_index", x, axis=4),
    "must divide": lambda g, x: g.reduce("add", x, shape=(2, 3, 4, 4)),
    "another number of elements": lambda g, x: g.reshape(x, (3, 3)),
    "groups must divide K": lambda g, x: g.convolution(x, new(g, 3, 4, 1, 1)),
    "window spans 5 along axis 2": lambda g, x: g.convolution(x, new(g, 8, 8, 3, 3), dilation=2),
    "dy has shape": lambda g, x: g.convolution_backward_data(x, new(g, 8, 8, 3, 3), x.shape),
    "must be one number or 2": lambda g, x: g.resample("max", x, (2, 2, 2)),
    "padding must be smaller": lambda g, x: g.resample("max", x, 2, padding=2),
    "only mode 'max' has one": lambda g, x: g.resample("avg", x, 2, index=True),
    r"needs \(1, 8, 1, 1\) for batch": lambda g, x: g.norm("batch", x, new(g, 1, 4, 1, 1)),
    "mean is missing": lambda g, x: g.norm("batch", x, new(g, 1, 8, 1, 1)),
    "bias is missing": lambda g, x: g.norm_forward("instance", x, new(g, 1, 8, 1, 1)),
    "dense like x": lambda g, x: g.norm("layer", x, new(g, 1, 8, 4, 4, layout="channels_last")),
    "seed has shape": lambda g, x: g.rng(x.shape, seed=new(g, 2, dtype="int64"), offset=x),
    r"page_table has shape .* \(2, 1, 3, 1\)": lambda g, x: g.paged_cache_load(
        x, new(g, 2, 1, 1, 1, dtype="int32"), new(g, 2, 1, 2, 1, dtype="int32"), (2, 8, 9, 4)
    ),
    "must name each of x's 4 axes once": lambda g, x: g.transpose(x, (0, 1, 2, -2)),
    "index has 5 slices": lambda g, x: g.slice(x, np.s_[:, :, :, :, :]),
    r"the step of index\[0\] is -1": lambda g, x: g.slice(x, np.s_[::-1]),
    "leaves nothing of 8 elements": lambda g, x: g.slice(x, np.s_[:, 8:]),
    "1 item, but needs at least 2": lambda g, x: g.concatenate([x]),
    "only axis 1 may differ": lambda g, x: g.concatenate([x, new(g, 2, 8, 4, 5)]),
    r"must be \(N, C, ...\)": lambda g, x: g.channel_sums(new(g, 8)),
    "sums .*float16": lambda g, x: g.batch_norm_finalize(
        *[new(g, 1, 8, 1, 1)] * 4, count=8, running_mean=x, running_var=x
    ),
    "scale has shape": lambda g, x: g.batch_norm_backward_weights(x, x, x, mean=x, inv_std=x),
    r"must be \(1, T, K\) and \(E, K, N\)": lambda g, x: g.grouped_matmul(x, x, x),
    r"starts has shape \(2,\), but must be \(2, 1, 1\)": lambda g, x: grouped(g, (2,)),
    r"must be \(1, R, 1\)": lambda g, x: grouped(g, tokens=new(g, 4, dtype="int64")),
    "where m divides M": lambda g, x: g.dequantize(new(g, 1, 8, 8), new(g, 1, 3, 8)),
    "heads that divide those of q": lambda g, x: g.sdpa(x, new(g, 2, 3, 4, 4), x),
    "both must be even": lambda g, x: g.rope(x, x, size=3),
    "angles has shape": lambda g, x: g.rope(x, new(g, 3, 1, 1, 4, dtype="float32")),
    "sink has shape": lambda g, x: g.fused_softmax(x, "float16", sink=x),
    "nothing would be masked": lambda g, x: g.band_mask(x, after=None),
    "but needs 4 axes": lambda g, x: g.expand_band(new(g, 4, 4), 8),
    "width is 0": lambda g, x: g.contract_band(x, 0),
}
TYPES = {
    r"index\[0\] must be a.* slice": lambda g, x: g.slice(x, 1),
    "must be a tensor of this graph, not ndarray": lambda g, x: g.matmul(x, np.ones(3)),
    "operand 1 must be a tensor of this graph": lambda g, x: x + np.ones(4),
    "score must be a function": lambda g, x: g.attention(x, x, x, 0.5),
    "takes 2 operands, but got 1": lambda g, x: g.pointwise("add", x),
    "either axes or shape": lambda g, x: g.reduce("add", x),
    "unexpected keyword argument 'groups'": lambda g, x: g.convolution(x, x, groups=2),
}
UNSUPPORTED = {
    "cudnn_py takes only": lambda g, x: new(g, 4, dtype="complex64"),
    "'group', for which cuDNN has no engine": lambda g, x: g.norm("group", x, x),
    "index needs channels-last": lambda g, x: g.resample("max", x, 2, index=True),
}
REFUSALS = {
    message: (error, call)
    for error, table in {dnn.BadParamError: VALUES, TypeError: TYPES, dnn.NotSupportedError: UNSUPPORTED}.items()
    for message, call in table.items()
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    (error, call), g = REFUSALS[message], dnn.Graph()
    with pytest.raises(error, match=rf"^Graph\.\w+: .*{message}"):
        call(g, new(g, 2, 8, 4, 4))


@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 8]), min_size=1, max_size=5))
def test_merging_axes_pairs_the_same_addresses(data, shape):
    g, order = dnn.Graph(), data.draw(st.permutations(range(len(shape))))
    other = [size if data.draw(st.booleans()) else 1 for size in shape]
    padded = [size + data.draw(st.sampled_from([0, 0, 0, 1])) for size in shape]
    x = g.input("x", dnn.TensorSpec(shape, "float32", packed_strides(padded, order)))
    b = g.input("b", dnn.TensorSpec(other, "float32", packed_strides(other, order)))
    g.output("y", g.pointwise("add", x, b))

    def meetings(graph):
        addresses = [np.tensordot(t.spec.strides, np.indices(t.spec.shape), 1) for t in graph.tensors]
        return sorted(zip(*(part.flat for part in np.broadcast_arrays(*addresses)), strict=True))

    assert meetings(merge_axes(g._structure())) == meetings(g._structure())


def test_a_comparison_cannot_decide_a_condition():
    x = new(dnn.Graph(), 4)
    for use in (lambda: 0 < x < 1, lambda: max(x, 0), lambda: not (x > 0) & (x < 1)):
        with pytest.raises(TypeError, match="has no value yet"):
            use()
    assert x and x == x and x != x + 0 and len({x, x}) == 1


def test_ranks_stay_apart_where_aligning_them_would_move_the_channels():
    g = dnn.Graph()
    g.output("y", g.convolution(new(g, 2, 8, 4, 4), new(g, 8, 8, 1, 1)) + new(g, 3, 1, 1, 1, 1))
    assert for_cudnn(g._structure()) == g._structure()


@pytest.mark.parametrize(("strides", "reads_twice"), [((8, 1), False), ((1, 4), True)], ids=["beyond x", "shared"])
def test_a_view_that_cannot_replace_its_input_stays_a_node(strides, reads_twice):
    g = dnn.Graph()
    x = new(g, 4, 4)
    g.output("y", g.reshape(x, (4, 4), strides) + (x if reads_twice else 1))
    assert for_cudnn(g._structure()).of_kind("reshape")


def test_a_mask_made_with_pythons_equality_gets_a_warning():
    g = dnn.Graph()
    x, y = new(g, 4, 8), new(g, 4, 8)
    with pytest.warns(RuntimeWarning, match="the mask is the constant False.*cmp_eq") as caught:
        g.pointwise("binary_select", x, 0, x == y)
    assert caught[0].filename == __file__
