"""The tables in docs/reference/support.md say what the product answers, with whichever cuDNN is loaded."""

import dataclasses
import itertools
import re
import types
import typing

import pytest

import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.scaled_dot_product_attention import limits
from cudnn_py.runtime import faults
from tests.graph.described import H200
from tests.helpers import ROOT, cublaslt_answer
from tests.manual.pages import table
from tests.ops.discovery import DECLARATIONS, declaration_of
from tests.ops.specs import half

PAGE = ROOT / "docs/reference/support.md"
HEADER, *ROWS = table(PAGE, "Operations")


def modes(name, cell):
    """The options that a row stands for."""
    if not cell:
        return [{}]
    named = set(re.findall(r'"(\w+)"', cell))
    if not named:
        listed = {mode for row in ROWS if row[0] == f"`{name}`" for mode in re.findall(r'"(\w+)"', row[1])}
        named = set(typing.get_args(typing.get_type_hints(getattr(dnn, name))["mode"])) - listed
    return [{"mode": mode} for mode in sorted(named)]


def cells(row):
    name = row[0].strip("`")
    assert HEADER[2:] and modes(name, row[1])
    for column, expected in zip(HEADER[2:], row[2:], strict=True):
        for dtype in ["float8_e4m3fn", "float8_e5m2"] if column == "FP8" else [column]:
            for mode in modes(name, row[1]):
                yield expected, *DECLARATIONS[name].support_sample(dtype, **mode)


def is_inferred(method, inputs, keywords):
    try:
        method(*inputs, **keywords)
    except (dnn.BadParamError, dnn.NotSupportedError):
        return False
    return True


def test_every_operation_has_a_row():
    assert {row[0].strip("`") for row in ROWS} == DECLARATIONS.keys()


@pytest.mark.parametrize("row", ROWS, ids=lambda row: " ".join(row[:2]))
def test_infer_takes_the_types_that_are_listed(row):
    for expected, op, inputs, keywords in cells(row):
        if expected != "no":
            assert is_inferred(op.infer, inputs, keywords), (op, inputs)
        elif is_inferred(op.infer, inputs, keywords):  # then a route refuses the type, before it asks cuDNN
            with pytest.raises(dnn.NotSupportedError, match=inputs[0].dtype.name):
                op.plan(*inputs, **keywords, device=dnn.DeviceDescription.load(H200))
        assert expected != "yes" or is_inferred(op.infer_backward, inputs, keywords), (op, inputs)


@pytest.mark.full_library
@pytest.mark.parametrize("row", ROWS, ids=lambda row: " ".join(row[:2]))
def test_the_types_that_are_listed_have_a_route(described, row):
    for expected, op, inputs, keywords in cells(row):
        yes = cublaslt_answer() if inputs[0].dtype.name in declaration_of(op).needs_cublaslt else True
        for backward, is_listed in ((False, expected != "no"), (True, expected == "yes")):
            try:
                answer = op.is_supported(*inputs, **keywords, device=described, backward=backward)
            except dnn.BadParamError:
                answer = False
            assert answer is (yes if is_listed else False), (op, inputs, backward)


@pytest.mark.jit_only
@pytest.mark.parametrize("row", table(PAGE, "The JIT-only cuDNN")[1:], ids=lambda row: row[0])
def test_what_runs_on_the_jit_only_cudnn(described, row):
    types = ["float16", "bfloat16"] * ("half" in row[1]) + ["float32"] * ("float32" in row[1])
    for name in re.findall(r"`(\w+)`", row[0]):
        every_mode = [mode for own in ROWS if own[0] == f"`{name}`" for mode in modes(name, own[1])]
        for dtype, mode in itertools.product(types or ["float16"], every_mode):
            op, inputs, keywords = DECLARATIONS[name].support_sample(dtype, **mode)
            if types:
                op.plan_forward(*inputs, **keywords, device=described).plan_backward()
            else:
                with pytest.raises(dnn.NotSupportedError, match=r"JIT-only.*nvidia-cudnn-cu1"):
                    op.plan(*inputs, **keywords, device=described)


PAGED = {"k": half(4, 2, 32, 64), "v": half(4, 2, 32, 64), "page_table": [[0, 1], [2, 3]], "kv_lengths": [64, 40]}
RAGGED = {"q": half(128, 2, 64), "q_offsets": [0, 64, 128]}
BIAS = {"bias": half(1, 1, 64, 64)}
FUSED = {  # the options and the inputs of each row
    "half types, with or without `causal=True`": ({"causal": True}, {}),
    "the gradient of a bias": ({}, BIAS),
    "paging": ({}, PAGED),
    "lengths": ({}, {"kv_lengths": [64, 40]}),
    "ragged batches": ({}, RAGGED),
    '`causal="bottom_right"`': ({"causal": "bottom_right"}, {"q": half(2, 2, 32, 64)}),
    "paging with ragged queries": ({}, PAGED | RAGGED),
    "a window that is not top-left causal": ({"window": (8, 8)}, {}),
    "a window with a bias, a mask or dropout": ({"causal": True, "window": (8, None)}, BIAS),
    "`causal` or a window on one query": ({"causal": True}, {"q": half(2, 2, 1, 64)}),
}
VERSIONS = {name: tuple(map(int, version.split("."))) for name, version in table(PAGE, "Fused attention")[1:]}


def plan_fused(feature, device):
    options, inputs = FUSED[feature]
    op, inputs = (
        dnn.ScaledDotProductAttention(route="fused", **options),
        dict.fromkeys("qkv", half(2, 2, 64, 64)) | inputs,
    )
    plan_cache.clear()
    if "gradient" in feature:
        return op.plan_forward(**inputs, device=device).plan_backward()
    return op.plan(**inputs, device=device)


@pytest.mark.parametrize("feature", VERSIONS)
def test_fused_attention_has_each_feature_from_its_version(described, feature):
    if loader.load().version < max(VERSIONS[feature], (9, 10, 2)):
        pytest.skip("this cuDNN's fused attention is too old, or has a known fault")
    assert plan_fused(feature, described).route == "fused"


@pytest.mark.parametrize("feature", VERSIONS)
def test_fused_attention_draws_the_line_at_that_version(monkeypatch, feature):
    """The limits are told of another version than the one loaded, and cuDNN is asked nothing."""
    monkeypatch.setattr("cudnn_py.graph.recording.undecided_reason", lambda *arguments: "")
    library, gpu, first = loader.load(), dnn.DeviceDescription.load(H200), VERSIONS[feature]

    def plan_on(version):
        claimed = dataclasses.replace(library, version=version)
        for module in (limits, faults):
            monkeypatch.setattr(module, "loader", types.SimpleNamespace(load=lambda: claimed))
        try:
            return plan_fused(feature, gpu)
        finally:
            plan_cache.clear()

    assert plan_on(first).route == "fused"
    if first > (9, 1, 0):
        with pytest.raises(dnn.NotSupportedError, match=f"needs cuDNN {'.'.join(map(str, first))}"):
            plan_on((9, first[1] - 1, 0))
