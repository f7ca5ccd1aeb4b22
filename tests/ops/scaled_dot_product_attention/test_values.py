"""Scaled dot-product attention on a GPU, against the reference."""

import copy

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.runtime import cuda
from cudnn_py.runtime.faults import has_fault
from tests.helpers import assert_close, blank, host, put
from tests.ops.scaled_dot_product_attention.cases import OPTIONS, PAGED, RAGGED, SHORT, DotProductCase, random_case

pytestmark = pytest.mark.gpu

both_routes = pytest.mark.parametrize(("route", "dtype"), [("fused", "float16"), ("unfused", "float64")])


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_fused(name):
    dtype = ("bfloat16", "float16")[list(OPTIONS).index(name) % 2]
    DotProductCase(dtype, route="fused", **OPTIONS[name]).check()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_unfused(name, dtype):
    case = DotProductCase(dtype, **OPTIONS[name])
    if case.arrays.keys() & {"q_offsets", "page_table"}:
        with pytest.raises(
            dnn.NotSupportedError, match="is a device array, but without fusion it is needed on the host"
        ):
            case.op(**case.upload())
    else:
        case.check()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("seed", range(24))
def test_random_mixes_of_options(seed, dtype):
    case, layout = random_case(seed, dtype)
    case.check(layout)


@pytest.mark.parametrize("layout", ["bshd", "qkv", "misaligned", "transposed"])
def test_layouts(layout):
    """cuDNN succeeds with wrong values on data that starts 2 bytes off."""
    case = DotProductCase(route="fused", allow_copy=layout in ("misaligned", "transposed"))
    y, _ = case.check(layout, *[layout if layout != "qkv" else "bshd"] * 2)
    assert layout not in ("bshd", "qkv") or y.spec.strides == (2560, 16, 64, 1)


@pytest.mark.parametrize("layout", ["bshd", "sbhd"])
def test_layouts_with_lengths(layout):
    DotProductCase(route="fused", kv_heads=2, **SHORT).check(layout)


def test_saved_statistics_and_gradients_in_other_layouts():
    case = DotProductCase(route="fused")
    inputs = case.upload()
    y, saved = case.op.infer_forward(**inputs)
    y, saved = case.op.forward(**inputs, out=blank(y, "bshd"), saved=[blank(saved.lse, "transposed")])
    case.check_saved(saved)
    case.check_grads(case.op.backward(put(case.dy), **inputs, y=y, saved=saved))


@pytest.mark.parametrize("layout", ["misaligned", "sliced", "transposed"])
def test_masks_and_biases_in_any_layout(layout):
    DotProductCase(route="fused", bias=(1, 4, 40, 72), mask=(40, 72)).check({"bias": layout, "mask": layout})


@pytest.mark.parametrize(
    ("steps", "keys"),
    [
        (64, 64),
        (192, 192),
        (704, 704),
        (1, 128),
        (1, 64),
        (100, 100),
        (128, 320),
        (128, 128),
        (256, 384),
        (384, 128),
        (640, 640),
        (1, 1024),
    ],
)
def test_scores_that_are_all_very_low(steps, keys):
    """Given no lengths, cuDNN's backward gives NaN for several of these."""
    case = DotProductCase("float16", batch=1, heads=2, steps=steps, keys=keys, size=64, route="fused")
    case.arrays["q"][..., :8], case.arrays["k"][..., :8] = 12, -10
    assert case.op.plan(**case.upload()).route == "fused"
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    case.check_output(y, inputs)
    case.check_saved(saved)
    grads, expected = case.op.backward(put(case.dy), **inputs, y=y, saved=saved), case.expected_grads()
    assert all(np.isfinite(host(gradient)).all() for gradient in grads[:3])
    # Along the first 8 axes all keys are equal, so the true gradient of q there is a cancellation to 0.
    assert_close(host(grads.q)[..., 8:], expected["q"][..., 8:], "float16")
    assert_close(grads.k, expected["k"], "float16")
    assert_close(grads.v, expected["v"], "float16")


@pytest.mark.parametrize("low", [-1e4, -1e9, np.finfo("float32").min])
def test_a_row_whose_bias_is_all_very_low_keeps_its_softmax(low):
    case = DotProductCase("float32", bias=(2, 1, 40, 72))
    case.arrays["bias"][0, :, 3] = low
    case.check()


@pytest.mark.parametrize("options", [{}, {"v_size": 1}, {"bias": (1, 1, 1, 5)}], ids=str)
def test_arrays_of_one_element_in_float32(options):
    """With one query in one head, `lse` is a single number, which the unfused route widens."""
    DotProductCase("float32", batch=1, heads=1, steps=1, keys=5, **options).check()


def test_autotuned_engines_are_right_too():
    DotProductCase(steps=128, keys=128, size=64, causal=True, autotune=True).check()


def test_a_batch_of_65536_is_split():
    DotProductCase(batch=65_536, heads=1, steps=2, keys=3, size=8, route="fused").check()


def test_one_query_and_one_key_give_v():
    case = DotProductCase(steps=1, keys=1)
    y, _ = case.check()
    assert np.array_equal(host(y), case.arrays["v"])


@pytest.mark.parametrize(
    ("batch", "heads", "causal"), [(b, h, c) for b in (2, 12) for h in (1, 3) for c in (False, True)]
)
def test_length_1030_with_head_size_16(batch, heads, causal):
    DotProductCase(batch=batch, heads=heads, steps=1030, keys=1030, causal=causal, route="fused").check()


@both_routes
@pytest.mark.parametrize("how", ["mask", "bias"])
def test_a_fully_masked_row_gives_zeros(how, route, dtype):
    case = DotProductCase(dtype, route=route, **{how: (2, 4, 40, 72)})
    case.arrays[how][0, :, 3] = False if how == "mask" else -np.inf
    case.arrays[how][1, :, 5, :70] = False if how == "mask" else -np.inf
    y, _ = case.check()
    assert not host(y)[0, :, 3].any()


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "device"])
@pytest.mark.parametrize(
    "keys",
    [{}, {"kv_lengths": [50, 71]}, {"kv_offsets": [0, 9, 40]}, PAGED, {"bias": (2, 1, 1, 72)}],
    ids=["full", "padded", "ragged", "paged", "bias"],
)
@pytest.mark.parametrize("kv_heads", [1, 4])
def test_a_single_query_with_a_length_of_0_gives_zeros(kv_heads, keys, on_device):
    case = DotProductCase(route="fused", steps=1, kv_heads=kv_heads, q_lengths=[0, 1], on_device=on_device, **keys)
    case.arrays["q"][0] = case.dy[0] = np.nan
    y, _ = case.check()
    assert not host(y)[0].any()


@pytest.mark.parametrize(
    "options",
    [
        {"kv_lengths": [0, 7]},
        {"kv_lengths": [7, 0], "on_device": True, "deterministic": True},
        {"kv_lengths": [7, 0], "steps": 1},
        {"kv_offsets": [0, 0, 59], "causal": True},
        {**PAGED, "kv_lengths": [61, 0]},
        {"q_lengths": [0, 7]},
        {"steps": 40, "keys": 300, "causal": True},
        {"steps": 40, "keys": 300, "window": (3, 0), "causal": "bottom_right", "deterministic": True},
        {"steps": 300, "keys": 5, "causal": "bottom_right"},
        {"steps": 300, "keys": 5, "window": (3, 0), "deterministic": True},
        {"steps": 300, "keys": 300, "kv_lengths": [300, 2], "causal": "bottom_right"},
    ],
    ids=str,
)
def test_results_that_the_engines_have_no_work_for_are_written(options):
    DotProductCase(route="fused", **options).check()


def test_a_lone_ragged_query_ignores_the_keys_padding():
    case = DotProductCase(route="fused", batch=1, q_offsets=[0, 1], kv_lengths=[50])
    case.arrays["q"], case.dy = case.arrays["q"][:1], case.dy[:1]
    case.arrays["k"][:, :, 50:] = case.arrays["v"][:, :, 50:] = np.nan
    case.check()


@pytest.mark.parametrize("keys", [2, 3, 17])
def test_whole_rows_of_few_keys_are_hidden(keys):
    DotProductCase(route="fused", keys=keys, mask=(2, 4, 40, 1)).check()


@both_routes
@pytest.mark.parametrize("name", ["q", "k", "bias"])
def test_nan_among_the_scores_reaches_the_output_and_the_gradients(name, route, dtype):
    """Loss scaling relies on that."""
    case = DotProductCase(dtype, route=route, bias=(2, 4, 40, 72))
    case.arrays[name][1, 2, 3, 4] = np.nan
    inputs = case.upload()
    y, saved = case.op.forward(**inputs)
    assert np.array_equal(np.isnan(host(y)), np.isnan(case.expected_output()))
    grads = case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved)
    loses_nan = route == "fused" and has_fault("sdpa-nan-lse", cuda.device_info(0).compute_capability)
    for other, expected in case.expected_grads().items():
        found = host(getattr(grads, other))[np.isnan(expected)]
        assert (~np.isfinite(found) if loses_nan and other in ("v", "bias") else np.isnan(found)).all(), other


@both_routes
@pytest.mark.parametrize(
    "options",
    [SHORT, {**SHORT, "steps": 1, "q_lengths": [1, 1]}, RAGGED, PAGED, {**PAGED, "steps": 1}],
    ids=["padded", "decoding", "ragged", "paged", "paged decoding"],
)
def test_nan_in_padding_never_matters(options, route, dtype):
    case = DotProductCase(dtype, route=route, **options)
    q, k, v = (case.arrays[name] for name in "qkv")
    if options is RAGGED:
        q[-3:] = k[-3:] = v[-3:] = case.dy[-3:] = np.nan
    elif "page_table" in options:
        k[0, :, 13:] = k[3, :, 3:] = k[4] = v[0, :, 13:] = v[3, :, 3:] = v[4] = np.nan
    else:
        for i, (steps, keys) in enumerate(zip(options["q_lengths"], options["kv_lengths"], strict=True)):
            q[i, :, steps:] = case.dy[i, :, steps:] = k[i, :, keys:] = v[i, :, keys:] = np.nan
    case.check()


@both_routes
@pytest.mark.parametrize(
    "options", [{"batch": 0}, {"steps": 0}, {"keys": 0}, {"q_offsets": [0, 0], "kv_offsets": [0, 0]}], ids=str
)
def test_empty_input(options, route, dtype):
    DotProductCase(dtype, route=route, **options).check()


@pytest.mark.parametrize(
    ("options", "forward", "backward"),
    [
        ({"scale": -0.5}, "unfused", "unfused"),
        ({"causal": "bottom_right", "bias": (40, 72)}, "unfused", "unfused"),
        ({"softcap": 2.0, "bias": (1, 4, 40, 72)}, "fused", "unfused"),
        ({"keys": 1, "mask": (2, 4, 40, 1)}, "fused", "unfused"),
        ({"size": 320}, None, "unfused"),
    ],
    ids=str,
)
def test_what_the_fused_engines_refuse_is_still_right(options, forward, backward):
    case = DotProductCase(**options)
    case.check()
    plan = case.op.plan_forward(**case.upload())
    assert forward in (None, plan.route) and plan.plan_backward().route == backward


@pytest.mark.parametrize("shape", [{"batch": 70_000}, {"steps": 70_000}, {"keys": 70_000}, {"keys": 300_000}], ids=str)
def test_unfused_on_long_axes(shape):
    DotProductCase("float64", **{"batch": 1, "heads": 2, "steps": 2, "keys": 3, "size": 3} | shape).check()


def kept(case, seed):
    return copy.copy(case).with_its_mask(seed=seed).keep


@both_routes
@pytest.mark.parametrize("causal", [False, True])
def test_dropout_follows_its_seed_forward_and_backward(causal, route, dtype):
    case = DotProductCase(dtype, keys=64, size=64, dropout=0.25, seed=2**40 + 7, route=route, causal=causal)
    case.keep = kept(case, 2**40 + 7)
    assert causal or abs((case.keep == 0).mean() - 0.25) < 0.02
    assert not np.array_equal(case.keep, kept(case, 7))
    case.check()


@both_routes
def test_dropout_with_a_bias_grouped_heads_and_lengths(route, dtype):
    options = {"bias": (1, 4, 40, 64), "kv_heads": 2, "q_lengths": [33, 7], "kv_lengths": [50, 64]}
    case = DotProductCase(dtype, keys=64, size=64, dropout=0.25, seed=7, route=route, **options)
    case.keep = kept(case, 7)
    case.check()


def test_a_device_seed_is_read_at_each_launch():
    case = DotProductCase("float16", keys=64, size=64, dropout=0.25, route="fused")
    first, second = (kept(case, dnn.asarray([7, offset], "int64")) for offset in (0, 4096))
    assert np.array_equal(first, kept(case, 7)) and not np.array_equal(first, second)
    with pytest.raises(dnn.NotSupportedError, match="seed must be an integer, or a device int64"):
        kept(case, dnn.DropoutState(7))


@pytest.mark.parametrize("bias", [None, (512, 1024)])
def test_deterministic_backward_gives_the_same_bits(bias):
    case = DotProductCase(steps=512, keys=1024, size=64, kv_heads=2, bias=bias, deterministic=True, route="fused")
    inputs, dy = case.upload(), put(case.dy)
    y, saved = case.op.forward(**inputs)
    runs = [case.op.backward(dy, **inputs, y=y, saved=saved) for _ in range(5)]
    case.check_grads(runs[0])
    assert len({b"".join(host(gradient).tobytes() for gradient in grads if gradient) for grads in runs}) == 1


@both_routes
def test_key_blocks_merge_by_lse_forward_and_backward(route, dtype):
    case = DotProductCase(dtype, keys=144, route=route)
    q, blocks = (
        put(case.arrays["q"]),
        [[put(case.arrays[name][:, :, s]) for name in "kv"] for s in (slice(72), slice(72, None))],
    )
    ys, lses = zip(
        *((host(y), host(saved.lse)) for y, saved in (case.op.forward(q, *block) for block in blocks)), strict=True
    )
    lse = np.logaddexp(*lses)
    y = sum(part * np.exp(own - lse)[..., None] for part, own in zip(ys, lses, strict=True)).astype(case.dy.dtype)
    assert_close(y, case.expected_output(), dtype)
    grads = [case.op.backward(put(case.dy), q, *block, y=put(y), saved=[put(lse)]) for block in blocks]
    assert_close(sum(host(part.q).astype("float64") for part in grads), case.expected_grads()["q"], dtype)
    assert_close(np.concatenate([host(part.k) for part in grads], 2), case.expected_grads()["k"], dtype)
