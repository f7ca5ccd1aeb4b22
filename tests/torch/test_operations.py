"""What needs no GPU: every operation's way through the dispatcher, and programs that 0.1.0 exported."""

import pytest

import cudnn_py as dnn
from tests.helpers import ROOT
from tests.ops.cases import parts_of
from tests.ops.discovery import DECLARATIONS
from tests.torch.cases import Calls, decode, meta, ours, torch

OPS = torch.ops.cudnn_py


def as_tensor(value):
    if not isinstance(value, dnn.TensorSpec):
        return value
    return meta(*value.shape, dtype=getattr(torch, value.dtype.name))


@pytest.mark.parametrize("name", DECLARATIONS)
def test_an_operation_made_in_compiled_code_reaches_the_dispatcher_unchanged(name):
    kind, (options, specs) = DECLARATIONS[name].operation, DECLARATIONS[name].valid_call
    inputs, graphs = {key: as_tensor(spec) for key, spec in specs.items()}, []
    torch.compiler.reset()
    function = torch.compile(
        lambda: ours.apply(kind(**options), **inputs),
        backend=lambda graph, _: graphs.append(graph) or graph,
        fullgraph=True,
    )
    found, expected = parts_of(function()), parts_of(kind(**options).infer(**specs))
    assert [dnn.TensorSpec(y.shape, y.dtype, y.stride()) for y in found] == expected
    [node] = (node for node in graphs[0].graph.nodes if node.target is OPS.apply.default)
    assert decode(node.args[0], [], [])[0].op == kind(**options)


def test_host_values_of_every_form_survive_the_dispatcher():
    q, table = meta(2, 1, 1, 8), [[0, 1], [1, -1]]
    with Calls() as calls:
        op = dnn.ScaledDotProductAttention(dropout=0.5)
        ours.apply(op, q, q, q, page_table=table, kv_lengths=range(1, 3), seed=2**64 - 1)
    call, values = decode(*calls.found[0][1])
    assert call.names[3:] == ("kv_lengths", "page_table", "seed")
    assert values[3:] == [(1, 2), ((0, 1), (1, -1)), 2**64 - 1]


def test_compiled_code_follows_another_operation():
    torch.compiler.reset()
    function = torch.compile(lambda op, x: ours.apply(op, x), backend="eager", fullgraph=True)
    assert [function(dnn.Pooling(kernel_size=size), meta(1, 1, 12)).shape[2] for size in (2, 3, 4)] == [6, 4, 3]


def test_transforms_inside_compiled_code():
    def loss(weight, x):
        return ours.conv1d(x, weight).sum()

    torch.compiler.reset()
    function = torch.compile(torch.vmap(torch.func.grad(loss), (None, 0)), backend="aot_eager", fullgraph=True)
    assert function(meta(4, 3, 2), meta(2, 3, 5)).shape == (2, 4, 3, 2)


def test_the_text_that_0_2_0_exports_is_read():
    text = '{"operation": "Pooling", "options": {"kernel_size": [2, 3]}, "inputs": {"x": "tensor"}}'
    assert OPS.apply(text, [meta(1, 1, 6, 6)], [])[0].shape == (1, 1, 3, 2)


X, C, W, Q = meta(2, 4, 6, 6), meta(4), meta(4, 4, 3, 3), meta(3, 2, 4)
PROJECTED = {"heads": 2, "q_size": 4, "k_size": 4, "v_size": 4, "qk_proj": 2, "v_proj": 2, "out_proj": 4}
EXPORTED = {
    "avg_pool": (
        (X, [2], None, [0], True, False, 3),
        dnn.Pooling(kernel_size=2, mode="avg", ceil_mode=True, count_include_pad=False, divisor_override=3),
    ),
    "batch_norm_inference": ((X, C, None, C, C, 0.5), dnn.BatchNorm(training=False, eps=0.5)),
    "batch_norm_training": ((X, C, None, meta(4), meta(4), 0.3, 0.5), dnn.BatchNorm(momentum=0.3, eps=0.5)),
    "batch_norm_untracked": ((X, None, None, 0.5), dnn.BatchNorm(eps=0.5)),
    "convolution": ((X, W, C, [1], None, [1, 2], 1), dnn.Convolution(padding="same", dilation=(1, 2))),
    "convolution_transpose": (
        (X, W, C, [2], [1], [1], 1, [1]),
        dnn.ConvolutionTranspose(stride=2, padding=1, output_padding=1),
    ),
    "ctc_loss": (
        (Q, None, None, None, [1, 2], [3, 3], [1, 1], 0, "sum", True),
        dnn.CTCLoss(reduction="sum", zero_infinity=True),
    ),
    "layer_norm": ((X, None, None, [6], 0.5), dnn.LayerNorm(normalized_shape=6, eps=0.5)),
    "max_pool": ((X, [3], [2, 1], [1], False), dnn.Pooling(kernel_size=3, stride=(2, 1), padding=1)),
    "multi_head_attention": (
        (Q, Q, Q, meta(64), None, None, None, None, [3, 2], 2, 4, 4, 4, False, False, 0.0, True, None),
        dnn.MultiHeadAttention(**PROJECTED, bias=False, causal=True, axes=("time", "batch", "vector")),
    ),
    "rms_norm": ((X, None, [6, 6], None), dnn.RMSNorm(normalized_shape=(6, 6))),
    "scaled_dot_product_attention": (
        (X, X, X, None, None, None, 0.0, True, 0.5),
        dnn.ScaledDotProductAttention(causal=True, scale=0.5),
    ),
    "softmax": ((X, 1, True), dnn.Softmax(axis=1, log=True)),
}
SCHEMAS = (ROOT / "tests/api/released/custom_ops-0.1.0.txt").read_text("utf-8").splitlines()


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.partition("(")[0])
def test_the_custom_operations_of_0_1_0_remain(schema):
    name = schema.partition("(")[0].removeprefix("cudnn_py::")
    (arguments, expected), op = EXPORTED[name], getattr(OPS, name).default
    assert str(op._schema) == schema
    with Calls() as calls:
        op(*arguments, False, False, False, False)
    assert decode(*calls.found[0][1])[0].op == expected
