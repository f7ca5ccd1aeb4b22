"""Attention's tests again, run as compute capability 8.x would run them, whose engines work on later GPUs too."""

import pytest

import cudnn_py as dnn
from tests import engines
from tests.ops.multi_head_attention import test_graph as multi_head
from tests.ops.scaled_dot_product_attention import test_decoding as decoding
from tests.ops.scaled_dot_product_attention import test_values as single
from tests.ops.scaled_dot_product_attention.cases import OPTIONS, SHORT, DotProductCase

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_ampere(monkeypatch):
    """On Hopper, Ampere's backward engine takes no ragged keys, so forcing the fused route checks forward alone."""
    check = DotProductCase.check

    def check_what_runs(case, *layouts):
        case.has_backward &= not (case.op.route and "kv_offsets" in case.arrays | case.values)
        return check(case, *layouts)

    monkeypatch.setattr(DotProductCase, "check", check_what_runs)
    with engines.as_on_ampere():
        yield


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option(name):
    case = DotProductCase(("float16", "bfloat16")[list(OPTIONS).index(name) % 2], **OPTIONS[name])
    plan = case.op.plan_forward(**case.upload())
    assert plan.route in ("fused", "decoding")
    if "q_offsets" in case.arrays:
        with pytest.raises(dnn.NotSupportedError, match="without fusion it is needed on the host"):
            plan.plan_backward()
        case.has_backward = False
    elif case.has_backward:
        has_diagonals = (
            "alibi_slopes" in case.arrays and case.op.causal == "bottom_right" and "kv_lengths" in case.values
        )
        is_unfused = case.op.softcap or "q_offsets" in case.values or has_diagonals
        assert (plan.plan_backward().route == "unfused") is bool(is_unfused)
    case.check()


@pytest.mark.parametrize("options", [SHORT, {"steps": 1, "kv_lengths": [50, 71]}, {"steps": 1, "kv_heads": 2}], ids=str)
def test_dropout(options):
    DotProductCase(route="fused", size=64, dropout=0.1, seed=3, **options).with_its_mask().check()


@pytest.mark.parametrize("seed", range(24))
def test_random_mixes_of_options(seed):
    single.test_random_mixes_of_options(seed, "float16")


@pytest.mark.parametrize(
    "options", [SHORT, {**SHORT, "steps": 1, "q_lengths": [1, 1]}, single.PAGED], ids=["padded", "decoding", "paged"]
)
def test_nan_in_padding_never_matters(options):
    single.test_nan_in_padding_never_matters(options, "fused", "float16")


@pytest.mark.parametrize("form", decoding.FORMS)
@pytest.mark.parametrize("options", [{"steps": 1, "softcap": 2.0}, {"steps": 5, "causal": "bottom_right"}], ids=str)
def test_decoding(form, options):
    decoding.check(form, route="decoding", keys=77, **options)


test_layouts = single.test_layouts
test_layouts_with_lengths = single.test_layouts_with_lengths
test_masks_and_biases_in_any_layout = single.test_masks_and_biases_in_any_layout
test_scores_that_are_all_very_low = single.test_scores_that_are_all_very_low
test_length_1030_with_head_size_16 = single.test_length_1030_with_head_size_16
test_a_fully_masked_row_gives_zeros = single.test_a_fully_masked_row_gives_zeros
test_a_single_query_with_a_length_of_0_gives_zeros = single.test_a_single_query_with_a_length_of_0_gives_zeros
test_results_that_the_engines_have_no_work_for_are_written = (
    single.test_results_that_the_engines_have_no_work_for_are_written
)
test_whole_rows_of_few_keys_are_hidden = single.test_whole_rows_of_few_keys_are_hidden
test_nan_among_the_scores = single.test_nan_among_the_scores_reaches_the_output_and_the_gradients
test_dropout_follows_its_seed = single.test_dropout_follows_its_seed_forward_and_backward
test_dropout_with_a_bias_grouped_heads_and_lengths = single.test_dropout_with_a_bias_grouped_heads_and_lengths
test_deterministic_backward_gives_the_same_bits = single.test_deterministic_backward_gives_the_same_bits
test_multi_head_with_nan_in_any_padding = multi_head.test_each_option_with_nan_in_any_padding
test_multi_head_dropout = multi_head.test_dropout_follows_its_seed_forward_and_backward
