"""Described GPUs, the filters on engines, and what is said when none fits."""

import dataclasses
import re
from types import SimpleNamespace

import pytest

import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py._core.recorder import Recorder
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.graph import device, files
from cudnn_py.graph.compile.search import Search
from cudnn_py.graph.engines import Filters, PreferredEngine
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.norms import tuning
from tests.graph import cases
from tests.graph.bench import Bench
from tests.graph.described import H200
from tests.helpers import cublaslt_answer, run_python


@pytest.mark.full_library
def test_a_cudnn_that_cannot_read_a_description_never_says_no_for_that(monkeypatch):
    if loader.load().version >= (9, 8):
        older = dataclasses.replace(loader.load(), version=(9, 7, 1))
        monkeypatch.setattr(device, "loader", SimpleNamespace(load=lambda: older))
    dnn.clear_cache()
    gpu, q = dnn.DeviceDescription.load(H200), dnn.TensorSpec((2, 2, 64, 64), "float16")
    for backward in (False, True):
        assert dnn.ScaledDotProductAttention().is_supported(q, q, q, device=gpu, backward=backward) is None
        assert dnn.Matmul().is_supported(q, q, device=gpu, backward=backward) is None
        assert dnn.Softmax().is_supported(q, device=gpu, backward=backward) is True
    volume, grid = dnn.TensorSpec((1, 1, 2, 2, 2), "float32"), dnn.TensorSpec((1, 2, 2, 2, 3), "float32")
    assert dnn.GridSample().is_supported(volume, grid, device=gpu) is False
    for method in (double_product().is_supported, double_product().engines):
        with pytest.raises(dnn.NotSupportedError, match=r"description needs cuDNN 9\.8 or later, and this is 9\.[0-7]"):
            method(gpu)
    dnn.clear_cache()


@pytest.mark.gpu
def test_a_real_gpu_answers_like_its_description(tmp_path):
    dnn.DeviceDescription.of().save(tmp_path / "gpu.json")
    description, graph = dnn.DeviceDescription.load(tmp_path / "gpu.json"), cases.make("pointwise-add").graph
    assert graph.engines(description) == graph.engines(0)
    assert graph.is_supported() is True and graph.is_supported(description) is True


def test_the_answer_depends_on_the_gpu(described, tmp_path):
    files.write(tmp_path / "t4.json", "GPU description", {**files.read(H200, "GPU description"), "deviceVer": 750})
    graph = cases.make("paged_attention").graph
    assert (
        graph.is_supported(described) and graph.is_supported(dnn.DeviceDescription.load(tmp_path / "t4.json")) is False
    )


def test_filters(described):
    graph = cases.make("convolution-dw-plain-float32-packed").graph
    everything = graph.engines(described, allow_tf32=True)
    assert len(set(everything)) == len(everything)
    for options, keeps in [
        ({"allow_tf32": False}, lambda engine: not engine.notes & {"tensor_core", "down_convert_inputs"}),
        ({"deterministic": True}, lambda engine: "nondeterministic" not in engine.notes),
        ({"exclude": ["tensor_core"]}, lambda engine: "tensor_core" not in engine.notes),
        ({"max_workspace": 0}, lambda engine: not engine.workspace_size),
    ]:
        found = graph.engines(described, **{"allow_tf32": True, **options})
        assert found == list(filter(keeps, everything)) != everything, options
    with pytest.raises(dnn.BadParamError, match="a note in exclude is 'fast'"):
        graph.engines(described, exclude=["fast"])


def test_a_filter_that_leaves_nothing_is_named(described):
    with pytest.raises(dnn.NotSupportedError, match="has the note 'runtime_compilation', but exclude names it"):
        cases.make("pointwise-add").graph.engines(described, exclude=["runtime_compilation"])
    with pytest.raises(dnn.NotSupportedError, match="order of the terms"):
        cases.make("matmul_then_sum").graph.engines(described, deterministic=True)


def test_a_refusal_gives_the_limit_and_cudnns_reasons_in_brief(described):
    b = Bench()
    b.expect(b.graph.reduce("add", b.normal((2, 8, 16))[0], 2), None)
    assert b.graph.is_supported(described) is False
    with pytest.raises(dnn.NotSupportedError, match="no engine for this graph on NVIDIA H200") as caught:
        b.graph.engines(described)
    limit, *reasons = caught.value.reason.splitlines()
    assert "4 channels-last axes" in limit and len(str(caught.value)) < 1200
    explained = r"engine \d+, layout: .*NHWC"
    unexplained = r"engines that declined without a reason: \d"  # as on 9.10.2
    assert re.search(explained if loader.load().version >= (9, 19) else f"{explained}|{unexplained}", reasons[0])


def double_product():
    b = Bench()
    b.expect(b.graph.matmul(b.normal((1, 8, 8), "float64")[0], b.normal((1, 8, 8), "float64")[0]), None)
    return b.graph


@pytest.mark.full_library
def test_cublaslt_alone_is_never_denied(described):
    assert double_product().is_supported(described) is cublaslt_answer()


def test_a_long_sum_does_not_kill_the_process(described):
    """The main heuristic of 9.10.2 would."""
    graph = dnn.Graph()
    a, b = (dnn.TensorSpec(shape, "float16") for shape in [(1, 4096, 2048), (1, 2048, 768)])
    graph.output("y", graph.matmul(graph.input("a", a), graph.input("b", b)), dtype="float16")
    assert graph.is_supported(described) is True


def configurations(graph, described, *preferred, **filters):
    search = Search(graph._structure(), described, Filters(preferred=preferred, **filters))
    return [(candidate.index, candidate.knobs) for candidate in search.candidates()]


def rms_backward(rows, length):
    graph = dnn.Graph()
    shapes = {"dy": (rows, length, 1, 1), "x": (rows, length, 1, 1), "scale": (1, length, 1, 1)}
    dy, x, scale = (graph.input(name, dnn.TensorSpec(shape, "bfloat16")) for name, shape in shapes.items())
    inv_std = graph.input("inv_std", dnn.TensorSpec((rows, 1, 1, 1), "float32"))
    grads = graph.norm_backward("rms", dy, x, scale, inv_std=inv_std, bias=False)
    graph.output("dx", grads.x, dtype="bfloat16")
    graph.output("dscale", grads.scale)
    return graph


def test_preferred_engines_go_first_in_their_order_if_they_are_offered(described):
    graph = cases.make("convolution-y-plain-float16-channels_last").graph
    usual = configurations(graph, described)
    second, third = (PreferredEngine(*pair, "offered") for pair in usual[1:3])
    assert configurations(graph, described, third, second)[:3] == [usual[2], usual[1], usual[0]]
    assert configurations(graph, described, third._replace(engine=9999)) == usual
    assert third[:2] not in configurations(graph, described, third, engine=usual[0][0], knobs=usual[0][1])


@pytest.mark.parametrize("rows", [16384, 3000], ids=["tuned by the heuristics", "left untuned"])
def test_preferred_engines_go_before_the_first_that_is_untuned(described, rows):
    if loader.load().version < (9, 10):
        pytest.skip("the knobs are for cuDNN 9.10 and later")
    graph, best = rms_backward(rows, 4096), tuning.backward_engines(rows, 4096, as_dtype("bfloat16"), (9, 0))[0]
    usual = configurations(graph, described)
    place = [knobs for _, knobs in usual].index(())
    found = configurations(graph, described, best._replace(engine=9999), best)
    assert found == [*usual[:place], best[:2], *usual[place:]]


def record(graph, described, **options):
    recorder = Recorder(described)
    regions = {t.name: recorder.scratch(t.spec) for t in graph._tensors if t.role in ("input", "output")}
    record_graph(recorder, graph, {**regions, **options.pop("change", lambda regions: {})(regions)}, **options)
    return recorder.program


@pytest.mark.full_library
def test_recording_for_a_description_only_asks(described):
    graph = cases.make("attention_backward").graph
    program = record(graph, described)
    assert not program.steps and not program.undecided
    assert bool(record(double_product(), described).undecided) == (cublaslt_answer() is None)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("x0 is aligned to 2 bytes", lambda x: x.view(x.shape, skip=1)),
        ("x0 has strides", lambda x: x.view(x.shape, (1, 16))),
        ("x0 has shape", lambda x: x.narrow(0, 0, 8)),
    ],
)
def test_recording_checks_the_regions(described, message, change):
    with pytest.raises(dnn.BadParamError, match=message):
        record(cases.make("pointwise-add").graph, described, change=lambda regions: {"x0": change(regions["x0"])})


@pytest.mark.full_library
def test_without_a_driver_library_the_answer_is_not_no(described):
    script = """
        import cudnn_py as dnn
        from tests.graph import cases, described
        print(cases.make("pointwise-add").graph.is_supported(dnn.DeviceDescription.load(described.H200)))
    """
    assert run_python(script=script, LD_LIBRARY_PATH="").strip() in ("None", "True")  # True with a system driver
