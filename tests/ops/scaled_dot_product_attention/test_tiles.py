"""The unfused route's tiles: their workspace, and the values where a call has many."""

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.ops.common import attention, attention_tiles
from cudnn_py.ops.scaled_dot_product_attention import operation
from tests.helpers import Guarded, assert_close, host
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.ops.scaled_dot_product_attention.cases import OPTIONS, SHORT, DotProductCase
from tests.ops.specs import f32

pytestmark = pytest.mark.full_library
FORMS = [
    *("plain", "causal", "causal, more queries", "bottom right", "bottom right, more queries", "bottom right, lengths"),
    *("window", "window, more queries", "window, bottom right", "mask", "mask of queries", "bias of keys"),
    *("bias and a wider mask", "bias and lengths", "softcap, causal", "multi-query", "value size", "lengths of 0"),
    *(
        "lengths on the device",
        "ragged, grouped, causal",
        "paged",
        "alibi_slopes, bottom right",
    ),
    "alibi_slopes, window",
]


@pytest.fixture
def small_tiles(monkeypatch):
    """Of about 16 queries and 32 keys."""
    monkeypatch.setattr(attention_tiles, "_TILE_BYTES", 2**16)
    monkeypatch.setattr(attention_tiles, "_FEWEST_ROWS", 16)
    monkeypatch.setattr(attention, "_SMALL_MASK", 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", FORMS)
def test_each_option_in_small_tiles(small_tiles, name):
    DotProductCase("float64", **OPTIONS[name]).check()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_sums_over_tiles_in_narrower_types(small_tiles, dtype):
    DotProductCase(dtype, kv_heads=1, bias=(1, 4, 1, 72), causal=True, sinks=True, route="unfused").check("bshd")


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2**18, 2**20, 2**21])
def test_tiles_of_several_heads_or_sequences(monkeypatch, size):
    monkeypatch.setattr(attention_tiles, "_TILE_BYTES", size)
    DotProductCase("float64", heads=6, kv_heads=2, bias=(1, 6, 40, 72), mask=(2, 1, 40, 72), **SHORT).check()


@pytest.mark.gpu
def test_a_row_with_a_very_low_bias_keeps_its_gradient_over_several_blocks_of_keys(small_tiles):
    case = DotProductCase("float32", batch=1, heads=1, steps=4, keys=100, bias=(4, 100))
    case.arrays["bias"][1] = -1e9
    case.check()


@pytest.mark.gpu
def test_a_transposed_mask(small_tiles):
    case = DotProductCase("float64", batch=1, heads=1, mask=(40, 72))
    mask = Guarded(dnn.TensorSpec((40, 72), "bool", (1, 40)), case.arrays["mask"])
    case.check_output(case.op(**case.upload() | {"mask": mask}), None)


@pytest.mark.gpu
def test_very_many_tiles(monkeypatch):
    monkeypatch.setattr(attention_tiles, "_TILE_BYTES", 2**12)
    DotProductCase("float64", batch=12, heads=12, steps=4, keys=6, size=4, bias=(1, 12, 4, 6), causal=True).check()


@pytest.mark.gpu
@pytest.mark.parametrize("on_device", [False, True])
def test_all_passes_draw_one_dropout_mask(small_tiles, on_device):
    case = DotProductCase("float64", keys=48, causal=True, dropout=0.25, seed=7)
    case.values["seed"] = dnn.asarray([7, 0], "int64") if on_device else 7
    case.with_its_mask().check()


@pytest.mark.gpu
def test_multi_head_attention_in_small_tiles(small_tiles):
    AttentionCase("float64", steps=70, keys=200, causal=True, route="unfused").check()


@pytest.mark.gpu
def test_nan_in_a_later_key_does_not_reach_earlier_queries():
    case = DotProductCase("float32", causal=True)
    expected = case.expected_output()
    case.arrays["k"][:, :, 30] = np.nan
    y = host(case.op(**case.upload()))
    assert np.isnan(y[:, :, 30:]).all()
    assert_close(y[:, :, :30], expected[:, :, :30], "float32")


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in FORMS[::2] if "bias" not in name])
def test_tf32_has_the_accuracy_of_float16(monkeypatch, name):
    monkeypatch.setattr(operation, "_WORTH_TF32", 0)
    monkeypatch.setattr(attention_tiles, "_FEWEST_ROWS", 16)
    case = DotProductCase("float32", allow_tf32=True, **OPTIONS[name])
    case.dtype = "float16"
    case.check()
    assert case.op.plan(**case.upload())._route.dtype == "float32"


@pytest.mark.gpu
@pytest.mark.parametrize("name", FORMS)
def test_each_option_where_bands_of_rows_share_their_keys(monkeypatch, name):
    monkeypatch.setattr(attention_tiles, "_FEWEST_ROWS", 7)
    monkeypatch.setattr(attention_tiles, "_TILE_BYTES", 2**19 if "causal" in OPTIONS[name] else 2**18)
    DotProductCase("float32", **OPTIONS[name] | {"size": 15}).check("packed" if "ragged" in name else "bshd")


@pytest.mark.gpu
def test_a_packed_float64_call_needs_no_leave_to_copy(small_tiles):
    DotProductCase("float64", causal=True, allow_copy=False).check()


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (700, 0)}, {"mask": (1100, 1100)}], ids=str)
def test_a_large_float32_call(options):
    DotProductCase("float32", batch=1, kv_heads=2, steps=1100, keys=1100, size=64, **options).check("bshd")


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"causal": True, "allow_tf32": True}], ids=str)
@pytest.mark.parametrize(
    ("queries", "keys"),
    [((16, 16, 2048, 128),) * 2, ((256, 12, 128, 64),) * 2, ((1, 1, 512, 128), (1, 1, 2**18, 128))],
    ids=str,
)
def test_the_workspace_stays_under_256_mib(queries, keys, options):
    forward = dnn.ScaledDotProductAttention(**options).plan_forward(f32(*queries), f32(*keys), f32(*keys))
    assert max(forward.workspace_size, forward.plan_backward().workspace_size) < 256 * 2**20
