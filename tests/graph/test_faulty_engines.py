"""Which engines are passed over on the GPUs and releases that have a fault, and that the others keep theirs."""

import dataclasses
from unittest import mock

import pytest

import cudnn_py as dnn
from cudnn_py import TensorSpec
from cudnn_py.graph import files, recording
from cudnn_py.graph.compile import guards
from cudnn_py.graph.plan import GraphPlan
from cudnn_py.ops.scaled_dot_product_attention import limits
from cudnn_py.ops.scaled_dot_product_attention.arguments import Settings
from cudnn_py.ops.scaled_dot_product_attention.patterns import Pattern
from cudnn_py.runtime.faults import FAULTS
from cudnn_py.runtime.faults.fault import Engines
from tests.graph import cases
from tests.graph.bench import Bench
from tests.graph.described import OTHERS, describe
from tests.ops.scaled_dot_product_attention.cases import PAGED, RAGGED, SHORT, DotProductCase


def attention(backward=False, dtype="bfloat16", float32_bias=False, **options):
    """The graph that the fused route builds, with no guard in its way."""
    case, graphs = DotProductCase(dtype, route="fused", **{"size": 128} | options), []
    if float32_bias:
        case.arrays["bias"] = case.arrays["bias"].astype("float32")
    dnn.clear_cache()
    with (
        mock.patch.object(recording, "undecided_reason", lambda graph, *_: graphs.append(graph)),
        mock.patch.object(limits, "v_size_for_backward", lambda *_: 0),
        mock.patch.object(limits, "needs_two_queries", lambda *_: False),
    ):
        plan = case.op.plan_forward(**case.arrays, **case.values, device=describe("H200"))
        if backward:
            plan.plan_backward()
    dnn.clear_cache()
    return [graph for graph in graphs if graph.is_attention][-1]


def convolution(result="y", geometry="plain", dtype="float32"):
    b = Bench()
    cases.convolution(b, b.graph, result, geometry, dtype, "packed")
    return b.graph._structure()


def passed_over(graph, capability, version, **options):
    found = guards.faulty_engines(graph, capability, version=version, **options)
    return {fault.name: engines for fault, engines in found.items()}


FP8 = {"dtype": "float8_e4m3fn"}
WIDE_Q = {"backward": True, "size": 256, "v_size": 128, **RAGGED}
MANY_HEADS = {**PAGED, "steps": 1, "heads": 17, "kv_heads": 1}
RAGGED_KEYS = {"steps": 1, "kv_heads": 2, "kv_offsets": [0, 9, 40]}

# The fault, a GPU, a graph that meets it and one that does not, the versions with and without it, and an engine.
ATTENTION = [
    ("decoding", (10, 0), {"steps": 1}, {}, ["9.19.0", "9.24.0", "9.25.0"], ["9.18.1", "9.24.1", "9.25.1"], 3),
    ("decoding", (11, 0), {"steps": 1}, {}, ["9.20.0"], ["9.26.0"], 3),
    ("decoding-pages", (10, 0), MANY_HEADS, MANY_HEADS | {"heads": 16}, ["9.28.1", "9.29.0"], ["9.28.0"], 3),
    ("decoding-ragged-keys", (10, 3), RAGGED_KEYS, RAGGED_KEYS | {"kv_heads": 4}, ["9.28.1"], ["9.27.0"], 3),
    ("empty-queries", (12, 0), RAGGED, {}, ["9.19.0", "9.25.1"], ["9.26.0"], 4),
    ("float32-bias", (10, 0), {"bias": (40, 72), "float32_bias": True}, {"bias": (40, 72)}, ["9.28.0"], ["9.27.0"], 3),
    ("fp8-low-scores", (10, 0), FP8 | {"steps": 1}, FP8, ["9.21.0", "9.24.1"], ["9.20.0", "9.25.1"], 3),
    ("fp8-split", (10, 0), FP8, {}, ["9.24.0", "9.25.1"], ["9.23.2", "9.26.0"], 3),
    ("ragged-ampere", (8, 9), RAGGED, {}, ["9.10.2", "9.18.0"], ["9.18.1"], 1),
    ("ragged-head-sizes", (9, 0), WIDE_Q, WIDE_Q | {"size": 128, "v_size": 256}, ["9.15.0", "9.25.0"], ["9.25.1"], 6),
    ("ragged-head-sizes", (9, 0), WIDE_Q, WIDE_Q | {"v_size": 136}, ["9.10.2", "9.14.0"], ["9.29.0"], 2),
    ("wide-values", (10, 0), {"v_size": 256}, {"size": 256}, ["9.23.1", "9.28.1"], ["9.23.0", "9.29.0"], 3),
]


def check_bounds(name, capability, graph, harmless, faulty, sound, index):
    faulty, sound = ([tuple(map(int, text.split("."))) for text in texts] for texts in (faulty, sound))
    for version in faulty:
        assert index in passed_over(graph, capability, version)[name].marks
        assert name not in passed_over(harmless, capability, version)
        assert FAULTS[name].capabilities is None or name not in passed_over(graph, (7, 5), version)
    for version in sound:
        assert name not in passed_over(graph, capability, version)


@pytest.mark.parametrize("row", ATTENTION, ids=lambda row: row[0])
def test_the_bounds_of_attentions_faults(row):
    name, capability, meeting, harmless, *rest = row
    check_bounds(f"sdpa-{name}", capability, attention(**meeting), attention(**harmless), *rest)


HALF_VOLUME = {"geometry": "3d", "dtype": "float16"}
CONVOLUTION = [
    ("3d-data-gradient", (8, 0), {"result": "dx", "geometry": "3d"}, {"result": "dx"}, ["9.1.0", "9.29.0"], [], 23),
    ("3d-forward", (9, 0), {"geometry": "3d"}, {}, ["9.8.0", "9.14.2"], ["9.7.1", "9.15.0"], 23),
    ("3d-half", (9, 0), HALF_VOLUME, {"dtype": "float16"}, ["9.8.0", "9.14.2"], ["9.7.1", "9.15.0"], 23),
    ("3d-half", (9, 0), HALF_VOLUME | {"dtype": "bfloat16"}, {"geometry": "3d"}, ["9.10.2"], ["9.19.0"], 23),
    ("varying", (8, 6), {}, {"result": "dx"}, ["9.23.1", "9.23.2"], ["9.23.0", "9.24.0"], 5),
]


@pytest.mark.parametrize("row", CONVOLUTION, ids=lambda row: row[0])
def test_the_bounds_of_convolutions_faults(row):
    name, capability, meeting, harmless, *rest = row
    check_bounds(f"convolution-{name}", capability, convolution(**meeting), convolution(**harmless), *rest)


@pytest.mark.full_library
@pytest.mark.parametrize(("result", "index"), [("y", 58), ("dx", 63), ("dw", 63)])
def test_the_engines_that_call_cublas_need_a_sound_one(result, index, monkeypatch):
    graph = convolution(result)
    assert guards.cublas_version()[0] == dnn.loader.load().cuda_version[0]
    monkeypatch.setattr(guards, "cublas_version", lambda: (13, 6, 0))
    assert passed_over(graph, (12, 0), (9, 24, 0))["convolution-cublas"].marks == (index,)
    assert not passed_over(graph, (12, 0), (9, 22, 0)) and not passed_over(graph, (10, 0), (9, 24, 0))
    monkeypatch.setattr(guards, "cublas_version", lambda: (13, 6, 1))
    assert not passed_over(graph, (12, 0), (9, 24, 0))


LONE_ROW = {"backward": True, "batch": 1, "heads": 1, "steps": 1}


@pytest.mark.parametrize(
    ("name", "capability", "meeting", "harmless", "faulty", "sound"),
    [
        ("sdpa-9.10", (9, 0), {}, None, [(9, 10, 0), (9, 10, 1)], [(9, 9, 0), (9, 10, 2)]),
        (
            "sdpa-lone-row",
            (8, 0),
            LONE_ROW,
            LONE_ROW | {"heads": 2},
            [(9, 26, 0), (9, 28, 1)],
            [(9, 25, 1), (9, 29, 0)],
        ),
        ("sdpa-dropout-rate", (10, 0), {"dropout": 0.1}, {"dropout": 0.125}, [(9, 19, 0)], []),
    ],
)
def test_a_fault_of_every_engine_is_refused(name, capability, meeting, harmless, faulty, sound):
    graph, harmless = attention(**meeting), attention(**harmless) if harmless else convolution()
    for version in faulty:
        assert name not in passed_over(harmless, capability, version)
        with pytest.raises(dnn.NotSupportedError, match=f"'{name}' of cuDNN 9.{version[1]}"):
            passed_over(graph, capability, version)
    for version in sound:
        assert name not in passed_over(graph, capability, version)


def test_a_fault_whose_engine_is_known_only_for_a_lone_node_is_refused_in_a_fusion():
    graph = dnn.Graph()
    x, w = (graph.input(name, TensorSpec((8, 8, 3, 3, 3), "float16")) for name in "xw")
    graph.output("y", graph.pointwise("relu_fwd", graph.convolution(x, w)), dtype="float16")
    with pytest.raises(dnn.NotSupportedError, match="'convolution-3d-half'"):
        passed_over(graph._structure(), (9, 0), (9, 10, 2))


@pytest.mark.parametrize("bias", [(2, 4, 1, 1), (2, 1, 1, 1)])
def test_a_bias_with_one_value_for_each_sequence_is_refused(bias):
    specs = {"q": (2, 4, 64, 16), "k": (2, 4, 16, 64), "v": (2, 4, 64, 16), "y": (2, 4, 64, 16), "bias": bias}
    settings = Settings(1.0, False, None, None, 0.0, False, False)
    graph = Pattern(settings, {name: TensorSpec(shape, "float16") for name, shape in specs.items()}).forward()
    with pytest.raises(dnn.NotSupportedError, match="'sdpa-broadcast-bias'"):
        passed_over(graph._structure(), (9, 0), (9, 19, 0))


@pytest.mark.parametrize(
    ("name", "options"), [("sdpa-padding", {**SHORT, "steps": 1, "q_lengths": [1, 1]}), ("sdpa-page-tails", PAGED)]
)
def test_faults_that_depend_on_the_padding_are_left_to_a_graphs_author(name, options):
    graph = attention(**options)
    assert name not in passed_over(graph, (9, 0), (9, 19, 0))
    assert 2 in passed_over(graph, (9, 0), (9, 19, 0), dirty_padding=True)[name].marks


@pytest.mark.parametrize(
    ("knobs", "is_faulty"), [([("tile_m", 3), ("tile_n", 1)], True), ([("tile_n", 2)], False), ([], True)]
)
def test_a_fault_of_one_knob_spares_the_engines_other_configurations(knobs, is_faulty):
    engines = FAULTS["sdpa-float32-bias"].engines_for("attention forward", (9, 28, 1))
    assert engines.include(3, (), knobs) is is_faulty and not engines.include(1, (), knobs)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["max", "avg"])
def test_resampling_bfloat16_with_channels_last_is_right_on_the_other_engine(mode):
    b = Bench()
    x, values = b.normal((2, 8, 8, 10), "bfloat16", "channels_last")
    b.expect(b.graph.resample(mode, x, 2), dnn.reference.pooling(values, mode=mode, kernel_size=2), "bfloat16")
    b.check()


@pytest.mark.gpu
def test_a_saved_plan_on_an_engine_since_found_faulty_is_built_anew(tmp_path, monkeypatch):
    b, path = cases.make("convolution-y-plain-float32-packed"), tmp_path / "plan.json"
    b.graph.build().save(path)
    index = files.read(path, "graph plan")["engine"][0]
    found = dataclasses.replace(FAULTS["convolution-varying"], versions=None, capabilities=None)
    monkeypatch.setitem(
        FAULTS, found.name, dataclasses.replace(found, engines=(Engines("convolution_forward", (index,)),))
    )
    dnn.clear_cache()
    loaded = GraphPlan.load(path)
    dnn.clear_cache()
    assert loaded.engine.index != index
    b.check(loaded)


@pytest.mark.parametrize("gpu", OTHERS)
def test_a_3d_convolution_trains_on_each_gpu_without_its_faulty_engine(gpu):
    b = Bench()
    cases.convolution(b, b.graph, "dx", "3d", "float16", "channels_last")
    indices = {engine.index for engine in b.graph.engines(describe(gpu))}
    assert indices and 23 not in indices
