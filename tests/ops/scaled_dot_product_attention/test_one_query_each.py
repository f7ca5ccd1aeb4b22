"""Decoding through `q_offsets`."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.graph import recording
from tests.helpers import assert_close, host
from tests.ops.scaled_dot_product_attention.cases import DotProductCase
from tests.ops.specs import half

KEYS = {
    "paged": {
        "page_size": 16,
        "page_table": [[7, 2, 5], [1, 6, 3], [0, 4, 2], [3, 1, 0]],
        "kv_lengths": [48, 35, 0, 9],
    },
    "padded": {"kv_lengths": [72, 35, 1, 9]},
    "whole": {},
}
OFFSETS = {"all": [0, 1, 2, 3, 4], "late start": [2, 3, 4, 5, 6], "some": [0, 0, 1, 2, 2], "gap": [0, 1, 1, 2, 3]}
each_place = pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])


def decoding(keys, offsets, **options):
    options = {"q_offsets": OFFSETS[offsets], "max_q_length": 1, "causal": "bottom_right", **KEYS[keys], **options}
    return DotProductCase(
        batch=4, kv_heads=2, size=64, q_tokens=options["q_offsets"][-1] + (offsets == "gap"), **options
    )


@pytest.mark.gpu
@each_place
@pytest.mark.parametrize("offsets", OFFSETS)
@pytest.mark.parametrize("keys", KEYS)
def test_values(keys, offsets, on_device):
    decoding(keys, offsets, on_device=on_device, route="fused").check(out_layout="packed")


@pytest.mark.gpu
@each_place
@pytest.mark.parametrize(
    "options",
    [
        {"sinks": True},
        {"alibi_slopes": True},
        {"dynamic": True},
        {"window": (20, None)},
        {"causal": True},
        {"v_size": 32},
    ],
    ids=str,
)
def test_with_options(options, on_device):
    decoding("paged", "gap", on_device=on_device, route="fused", **options).check(out_layout="packed")


@pytest.mark.gpu
@each_place
def test_nan_stays_in_its_sequence(on_device):
    case = decoding("paged", "gap", on_device=on_device)
    expected = case.expected_output()
    case.arrays["q"][[0, 3]] = np.nan
    y = host(case.op(**case.upload()))
    assert np.isnan(y[0]).all()
    assert_close(y[1:], expected[1:], case.dtype)


@pytest.mark.gpu
def test_one_plan_serves_decoding_and_then_longer_sequences():
    case = decoding("paged", "all")
    del case.values["max_q_length"]
    plan = case.op.plan(**case.upload())
    for offsets in OFFSETS["all"], [0, 0, 3, 3, 4], OFFSETS["some"]:
        case.values["q_offsets"] = offsets
        case.check_output(plan(**case.upload()), None)


@pytest.mark.parametrize("offsets", [range(33), dnn.TensorSpec((33,), "int32")], ids=["host", "device"])
def test_the_pages_are_read_by_the_graph_of_plain_decoding(described, monkeypatch, offsets):
    graphs, op = [], dnn.ScaledDotProductAttention(causal="bottom_right")
    monkeypatch.setattr(recording, "undecided_reason", lambda graph, *_: graphs.append(graph))
    cache = dict.fromkeys("kv", half(512, 8, 16, 128))
    cache |= {"page_table": dnn.TensorSpec((32, 16), "int32"), "kv_lengths": dnn.TensorSpec((32,), "int32")}
    op.plan(half(32, 32, 1, 128), **cache, device=described)
    (plain,) = graphs
    op.plan(half(32, 32, 128), **cache, q_offsets=offsets, max_q_length=1, device=described)
    assert [graph for graph in graphs[1:] if graph.of_kind("paged_cache_load")] == [plain]
