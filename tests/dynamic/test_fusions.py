"""The operations that fuse several steps, at sizes that change."""

import pytest

from tests.dynamic.calls import above, check_series
from tests.dynamic.cases import attention
from tests.ops.norms.cases import AdaptiveCase, AddNormCase

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("term", ["sinks", "alibi_slopes"])
def test_attention(tensors, term):
    check_series(tensors, lambda size, dynamic: attention(size, causal=True, dynamic=dynamic, **{term: True}))


def test_decoding_with_sinks(tensors):
    options = {"steps": 1, "kv_heads": 2, "causal": "bottom_right", "sinks": True}
    check_series(tensors, lambda size, dynamic: attention(size, dynamic=dynamic, **options))


@pytest.mark.parametrize(("kind", "width"), [("layer", 32), ("rms", 64)], ids=["separate", "fused"])
def test_the_norm_of_a_sum(tensors, kind, width):
    def make(size, **options):
        return AddNormCase(kind, (size, width), "float16", parameters="float16", **options)

    check_series(tensors, make)
    check_series(tensors, make, out=True, **above(256))


@pytest.mark.full_library  # without it, backward compiles for each shape
def test_adaptive_layer_norm(tensors):
    check_series(tensors, lambda size, dynamic: AdaptiveCase((2, size, 32), "float16", dynamic=dynamic))
