"""Every kind of backend operation is a node of `Graph`, or is listed here with the reason why not.

A kind becomes a node once it has an engine for an H200 in cuDNN 9.19 or in the newest JIT-only release. Those are the
libraries on which its values can be tested.
"""

import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.arrays.dtypes import cudnn_type
from cudnn_py.graph.backend import attributes, enums
from cudnn_py.graph.core import settings
from cudnn_py.graph.evaluation.evaluator import _RULES
from cudnn_py.graph.structure import Setting
from tests.graph.described import describe
from tests.graph.test_builder import new

HEADS = (2, 4, 128, 64)


def add(g, kind, reads, writes, *own, **options):
    return g._add(kind, kind, reads, writes, own=(*own, *settings(f"operation_{kind}", **options)))


def block_scale_quantize(g):
    """It needs Blackwell, and scales of a type that cudnn_py lacks."""
    y, *statistics = g.norm_forward("layer", new(g, 128, 128, 1, 1), new(g, 1, 128, 1, 1), new(g, 1, 128, 1, 1))[:3]
    writes = {"ydesc": dnn.TensorSpec(y.shape, "float8_e4m3fn"), "scale_desc": dnn.TensorSpec((128, 4, 1, 1), "uint8")}
    size = Setting("operation_block_scale_quantize_block_size", 32, "int32")
    return *statistics, *add(g, "block_scale_quantize", {"xdesc": y}, writes, size, math_prec=y.dtype)


def moe_grouped_matmul_bwd(g):
    """Its one engine is cuBLASLt's, which the JIT-only library lacks. 9.19 does not have the kind."""
    reads = {"doutput_desc": new(g, 1, 256, 128), "token_desc": new(g, 1, 256, 64)}
    reads["first_token_offset_desc"] = new(g, 4, 1, 1, dtype="int32")
    writes = {"dweight_desc": dnn.TensorSpec((4, 64, 128), "float16", (8192, 1, 64))}
    return add(g, "moe_grouped_matmul_bwd", reads, writes, math_prec=c.CUDNN_DATA_FLOAT)


def sdpa_bwd(g):
    """Up to 9.27, its engines need Blackwell. Attention's backward runs as a pattern of other nodes."""
    reads = {f"{name}desc": new(g, *HEADS) for name in ("q", "k", "v", "o", "dod")}
    reads |= {"statsdesc": new(g, *HEADS[:3], 1, dtype="float32"), "scaledesc": g.scalar(0.125)}
    return add(g, "sdpa_bwd", reads, dict.fromkeys(("dqdesc", "dkdesc", "dvdesc"), reads["qdesc"].spec))


def rope_bwd(g):
    """Only the engines of `sdpa_bwd` take it."""
    dq, *others = sdpa_bwd(g)
    reads = {"dydesc": dq, "freqsdesc": new(g, 128, 1, 1, 64, dtype="float32")}
    return *others, *add(g, "rope_bwd", reads, {"dxdesc": dq.spec})


def signal(g):
    """Its one engine takes it only on GPUs before Hopper."""
    y = new(g, 1, 64, 64) @ new(g, 1, 64, 64)
    reads = {"xdesc": y, "flagdesc": new(g, 1, 1, 1, dtype="int64")}
    return add(g, "signal", reads, {"ydesc": y.spec}, mode=c.CUDNN_SIGNAL_SET, value=1)


def transpose(g):
    """No engine of the JIT-only library takes it, and 9.19 does not have the kind. `Graph.transpose` adds a view."""
    writes = {"ydesc": dnn.TensorSpec((2, 32, 64), "float16", (2048, 1, 32))}
    return add(g, "transpose", {"xdesc": new(g, 2, 64, 32)}, writes, permutation=(0, 2, 1))


# With each, what shows that the graph is a sound one: the first release tried in which that GPU has an engine for it,
# or what a later full library says of it.
OTHERS = {
    block_scale_quantize: ((9, 19), "B200", None),
    moe_grouped_matmul_bwd: ((9, 29), None, "engine 0, .*cublasLt"),
    rope_bwd: ((9, 29), "H200", None),
    sdpa_bwd: ((9, 29), "H200", None),
    signal: ((9, 19), "A100", None),
    transpose: ((9, 29), None, "has no engine"),
}


def test_every_kind_is_a_node_or_has_a_reason():
    words = enums.words(c.cudnnBackendDescriptorType_t)
    kinds = [word.removeprefix("operation_") for word in words if word.startswith("operation_")]
    assert sorted(kinds) == sorted([*_RULES, *(other.__name__ for other in OTHERS)]), (
        "see docs/maintaining/new_release.md"
    )


@pytest.mark.parametrize("other", OTHERS, ids=lambda other: other.__name__)
def test_the_reason_holds(other, described, monkeypatch):
    def with_scales(dtype):
        return c.CUDNN_DATA_FP8_E8M0 if dtype == "uint8" else cudnn_type(dtype)

    monkeypatch.setattr(attributes, "cudnn_type", with_scales)
    g, (since, gpu, refusal), library = dnn.Graph(), OTHERS[other], loader.load()
    for number, tensor in enumerate(other(g)):
        g.output(f"y{number}", tensor)
    if gpu and library.version >= since:
        assert g.engines(describe(gpu))
    if gpu != "H200" or library.version < (9, 28):
        with pytest.raises(dnn.NotSupportedError, match=refusal if library.version >= since else None):
            g.engines(described)
