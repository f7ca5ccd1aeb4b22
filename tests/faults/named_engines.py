"""Check that each engine that we name by its index is still the one that was recorded.

cuDNN gives its engines no names. So one is known by its notes, its knobs, the sample graphs that it takes and the
oldest GPU on which it takes each. A release may add to those.
"""

import argparse
import collections
import contextlib
import functools
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "bindings"))

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.graph.backend import enums
from cudnn_py.graph.backend.descriptor import BackendDescriptor
from cudnn_py.graph.backend.lowering import lower
from cudnn_py.graph.compile.rewriting import for_cudnn
from cudnn_py.graph.compile.search import Candidate
from cudnn_py.graph.device import DeviceDescription, as_descriptor
from cudnn_py.loader.names import dotted
from cudnn_py.ops.batch_norm import tuning as inference_tuning
from cudnn_py.ops.linear import backends
from cudnn_py.ops.norms import tuning
from cudnn_py.runtime import cuda, faults
from cudnn_py.runtime.thread_state import default_handle
from tests.graph import cases, special_cases
from tests.graph.described import describe, why_no_planning
from tests.helpers import strides_for, why_no_gpu

RECORDS = Path(__file__).with_suffix(".json")
SAME, CHANGED, MISSING, NOT_RUN = "same", "changed", "missing", "not run"

_LAST, _REAL = "channels_last", "this GPU"
_GENERATIONS = "A100", "H200", "B200", "10.7", "RTX 5090"  # attention has an engine for each
_TELLING_NOTES = {"tensor_core", "runtime_compilation", "fft", "winograd"}


def _input(graph, shape, dtype="float16", layout="packed"):
    return graph.input(f"x{len(graph._tensors)}", dnn.TensorSpec(shape, dtype, strides_for(shape, layout)))


def _convolution(direction, x, w, dtype, layout):
    g, padding = dnn.Graph(), w[-1] // 2
    given, y = functools.partial(_input, g, dtype=dtype, layout=layout), (x[0], w[0], *x[2:])
    if direction == "backward_data":
        result = g.convolution_backward_data(given(y), given(w), x, padding=padding)
    elif direction == "backward_filter":
        result = g.convolution_backward_filter(given(y), given(x), w, padding=padding)
    else:
        result = g.convolution(given(x), given(w), padding=padding)
    if direction == "fused":
        result = g.pointwise("relu_fwd", result + given((1, w[0], *[1] * len(w[2:]))))
    g.output("y", result, dtype=dtype)
    return g


def _convolutions(direction):
    return {
        "1x1": _convolution(direction, (4, 64, 8, 8), (32, 64, 1, 1), "float16", _LAST),
        "3 channels": _convolution(direction, (2, 3, 32, 32), (16, 3, 7, 7), "float16", _LAST),
        "depthwise": _convolution(direction, (2, 32, 12, 12), (32, 1, 3, 3), "float16", "packed"),
        "3-D": _convolution(direction, (2, 8, 5, 5, 5), (8, 8, 3, 3, 3), "bfloat16", _LAST),
    }


def _product(has_bias):
    g = dnn.Graph()
    y = g.matmul(_input(g, (1, 8192, 512)), _input(g, (1, 512, 512)))
    g.output("y", y + _input(g, (1, 1, 512)) if has_bias else y, dtype="float16")
    return g


def _attention():
    g = dnn.Graph()
    g.output("y", g.attention(*(_input(g, (2, 4, 256, 128), "bfloat16") for _ in "qkv")))
    return g


def _norm_backward(length, dtype):
    g, rows = dnn.Graph(), 8 * tuning.MIN_ROWS
    dy, x = (_input(g, (rows, length, 1, 1), dtype) for _ in range(2))
    scale, mean, inv_std = (_input(g, (*shape, 1, 1), "float32") for shape in ((1, length), (rows, 1), (rows, 1)))
    gradients = g.norm_backward("layer", dy, x, scale, mean=mean, inv_std=inv_std)
    for name, tensor in zip(("dx", "dscale", "dbias"), gradients, strict=True):
        g.output(name, tensor, dtype=dtype if name == "dx" else "float32")
    return g


def _instance_norm_backward():
    g = dnn.Graph()
    dy, x = (_input(g, (4, 8, 4, 4), layout=_LAST) for _ in range(2))
    scale, mean, inv_std = (_input(g, (rows, 8, 1, 1), "float32", _LAST) for rows in (1, 4, 4))
    for number, tensor in enumerate(g.norm_backward("instance", dy, x, scale, mean=mean, inv_std=inv_std)):
        g.output(f"y{number}", tensor)
    return g


def _scale_and_shift():
    g = dnn.Graph()
    scale, shift = (_input(g, (1, 1, 256), "float32") for _ in range(2))
    g.output("y", _input(g, (1, 4096, 256)) * scale + shift, dtype="float16")
    return g


_SAMPLES = {
    "attention forward": lambda: {"plain": _attention()},
    "attention backward": lambda: {"plain": cases.make("attention_backward").graph},
    "convolution_forward": lambda: _convolutions("forward"),
    "convolution_backward_data": lambda: _convolutions("backward_data"),
    "convolution_backward_filter": lambda: _convolutions("backward_filter"),
    "fused convolution_forward": lambda: _convolutions("fused"),
    "fused moe_grouped_matmul": lambda: {"weighted": special_cases.make("grouped_matmul-weighted-bfloat16").graph},
    "fused pointwise": lambda: {"scale": _scale_and_shift()},
    "matmul": lambda: {"plain": _product(False)},
    "fused matmul": lambda: {"bias": _product(True)},
    "norm_backward": lambda: {"layer": _norm_backward(768, "float16"), "instance": _instance_norm_backward()},
    "resample_fwd": lambda: {"max": cases.make("pool-max-channels_last-1x1").graph},
}


@functools.cache
def _preferences():
    """Each `PreferredEngine`, with a graph for which it is meant."""
    found = [(_product(True), backends._LARGE_TILES)]
    found += [(_scale_and_shift(), engine) for engine in inference_tuning._TILES.values()]
    for dtype in map(as_dtype, ("float16", "float32")):
        for length in tuning._VALUES[dtype.itemsize]:
            best = tuning.backward_engines(tuning.MIN_ROWS, length, dtype, (9, 0))[:1]
            found += [(_norm_backward(length, dtype), engine) for engine in best]
    return found


def named():
    """Map each (kind of graph, index) that we name to whether it is named for the loaded release."""
    found, version = collections.defaultdict(bool), loader.load().version
    for fault in faults.TABLE:
        for own in fault.engines:
            for index in (mark for mark in own.marks if isinstance(mark, int)):
                found[own.graph, index] |= fault.engines_for(own.graph, version) is own
    found |= {(graph._structure().kind, preferred.engine): True for graph, preferred in _preferences()}
    return dict(sorted(found.items()))


@functools.cache
def _described(gpu):
    if gpu != "10.7":
        return describe(gpu)
    return DeviceDescription._from(json.loads(describe("B200")._properties) | {"deviceVer": 1070})


def configuration(lowered, index, knobs=(), **device):
    """The configuration of that engine, whether or not the heuristics offer it. None if it refuses the graph."""
    with contextlib.suppress(dnn.CudnnError):
        choices = [
            BackendDescriptor("knob_choice", {"knob_choice_knob_type": _knob(kind), "knob_choice_knob_value": value})
            for kind, value in knobs
        ]
        attributes = {"enginecfg_engine": _engine(lowered, index, **device)}
        return BackendDescriptor("enginecfg", attributes | ({"enginecfg_knob_choices": choices} if knobs else {}))
    return None


def _knob(kind):
    return enums.member("a knob", kind, c.cudnnBackendKnobType_t)


def _engine(lowered, index, **device):
    return BackendDescriptor("engine", {"engine_operation_graph": lowered, "engine_global_index": index, **device})


class _Question:
    """One graph on one GPU, put to cuDNN past our guards."""

    def __init__(self, graph, gpu):
        self.lowered = lower(for_cudnn(graph._structure()), default_handle(0) if gpu == _REAL else None)
        self.device = {} if gpu == _REAL else {"engine_deviceprop": as_descriptor(_described(gpu))}
        self.is_safe_to_ask = graph._structure().is_attention or not faults.has_fault("matmul-described-heuristic")

    @functools.cached_property
    def offered(self):
        found, device = [], {key.replace("engine", "engineheur"): own for key, own in self.device.items()}
        for mode in (*[c.CUDNN_HEUR_MODE_A] * self.is_safe_to_ask, c.CUDNN_HEUR_MODE_FALLBACK):
            with contextlib.suppress(dnn.CudnnError):
                attributes = {"engineheur_operation_graph": self.lowered, "engineheur_mode": mode, **device}
                found += BackendDescriptor("engineheur", attributes).get_descriptors("engineheur_results", "enginecfg")
        return [*map(Candidate, found)]

    def traits(self, index):
        """The engine's notes and knobs. Many engines tell them only for a graph that they take."""
        with contextlib.suppress(dnn.CudnnError):
            engine = _engine(self.lowered, index, **self.device)
            notes = engine.get("engine_numerical_note", "numerical_note")
            notes += engine.get("engine_behavior_note", "behavior_note")
            infos = engine.get_descriptors("engine_knob_info", "knob_info")
            knobs = [info.get("knob_info_type", "knob_type")[0] for info in infos]
            return {
                "notes": sorted(_TELLING_NOTES & {*map(enums.word, notes)}),
                "knobs": sorted(map(enums.word, knobs)),
            }
        return None

    def is_taken_by(self, index):
        """Some engines refuse everything until the heuristics have chosen their knobs."""
        return bool(configuration(self.lowered, index, **self.device)) or any(o.index == index for o in self.offered)


@functools.cache
def _questions(kind, is_real):
    gpus = [_REAL] if is_real else _GENERATIONS if kind.startswith("attention") else ["H200"]
    return {(sample, gpu): _Question(graph, gpu) for sample, graph in _SAMPLES[kind]().items() for gpu in gpus}


def observe(kind, index, is_real=False):
    """What identifies the engine, or None if it does not answer."""
    traits, takes = None, {}
    for (sample, gpu), question in _questions(kind, is_real).items():
        if sample not in takes and (own := question.traits(index)):
            traits = traits or own
            takes |= {sample: gpu} if question.is_taken_by(index) else {}
    return traits and {"release": dotted(loader.load().version), **traits, "takes": takes}


def _differences(record, found):
    if found["notes"] != record["notes"]:
        yield f"its notes are {found['notes']}, not {record['notes']}"
    older, newer = sorted((record, found), key=lambda own: [*map(int, own["release"].split("."))])
    if not {*older["knobs"]} <= {*newer["knobs"]}:
        yield f"its knobs are {found['knobs']}, not {record['knobs']}"
    for sample, gpu in record["takes"].items():
        if (own := found["takes"].get(sample)) != gpu:
            yield f"it takes the sample {sample!r} " + (f"from the {own} on, not the {gpu}" if own else "no longer")


def _look_alikes(kind, record, is_real):
    lowered = next(iter(_questions(kind, is_real).values())).lowered
    others = range(lowered.get("operationgraph_engine_global_count", "int64")[0])
    seen = ((other, observe(kind, other, is_real)) for other in others)
    return [other for other, found in seen if found and not any(_differences(record, found))]


def _check_knobs(kind, index):
    remark, is_hopper = "", not why_no_gpu() and cuda.device_info(0).compute_capability == (9, 0)
    for graph, (engine, knobs, when) in _preferences():
        if (graph._structure().kind, engine) == (kind, index):
            question = _Question(graph, _REAL if is_hopper else "H200")
            if not configuration(question.lowered, index, knobs, **question.device):
                if not is_hopper and not question.is_taken_by(index):
                    return SAME, "only a real Hopper GPU can tell whether it accepts our knobs"
                return CHANGED, f"it refuses the knobs that we prefer, {dict(knobs)}"
            if when == "offered" and (index, knobs) not in [(own.index, own.knobs) for own in question.offered]:
                remark = f"the heuristics do not list {dict(knobs)}, so preferring it has no effect"
    return SAME, remark


def _needs_gpu(record):
    """Convolution's engines that call cuBLAS answer only on a real GPU. Their records are None until one is asked."""
    return record is None or _REAL in record["takes"].values()


def is_precompiled(record):
    return record is None or "runtime_compilation" not in record["notes"]


def check(kind, index, record):
    """Give the outcome and its detail."""
    is_real = _needs_gpu(record)
    if loader.load().jit_only and is_precompiled(record):
        if (found := observe(kind, index)) and found["takes"]:
            return CHANGED, f"in the JIT-only library, that is another engine: {found}"
        return MISSING, "it needs the full library"
    if is_real and why_no_gpu():
        return NOT_RUN, "it answers only on a real GPU"
    found = observe(kind, index, is_real)
    if record is None:
        return NOT_RUN, f"it is not recorded yet, which `--write new` does on a GPU. It is {found}"
    differences = [*_differences(record, found)] if found else ["no engine of that index answers"]
    if not differences:
        return _check_knobs(kind, index)
    others = _look_alikes(kind, record, is_real) if record["takes"] else []
    if found and record["takes"] and not others:  # an engine has lost this note, and stayed in place
        but_for_it = (own | {"notes": sorted({*own["notes"], "tensor_core"})} for own in (record, found))
        if not any(_differences(*but_for_it)):
            return _check_knobs(kind, index)
    differences += [f"engine {other} is like the one recorded from {record['release']}" for other in others]
    return CHANGED if found or others else MISSING, "; ".join(differences)


def read_records():
    return json.loads(RECORDS.read_text())


def _write(records, only_new):
    """Record the engines that answer. The others keep their records, which may be from another release.

    Beside a real GPU, described ones get other answers. So there, only the engines that need one are recorded.
    """
    is_real, lines = not why_no_gpu(), []
    for (kind, index), is_named_now in named().items():
        record = records.get(name := f"{kind} {index}")
        is_due = (not is_real or _needs_gpu(record)) and not (record and only_new)
        if is_named_now and is_due and not (loader.load().jit_only and name in records):
            found = observe(kind, index, is_real)
            record = found if found and (found["takes"] or not is_real) else record
        lines.append(f"  {json.dumps(name)}: {json.dumps(record)}")
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def report(records):
    """Yield a result for each engine that we name."""
    for (kind, index), is_named_now in named().items():
        name = f"{kind} {index}"
        reason = why_no_planning() if is_named_now else "it is named only for other releases"
        outcome, detail = (NOT_RUN, reason) if reason else check(kind, index, records[name])
        yield {"name": name, "outcome": outcome, "detail": detail}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.faults.named_engines", description=__doc__)
    parser.add_argument("--out", type=Path, help="gets a line of JSON for each engine")
    parser.add_argument("--write", choices=("all", "new"), help=f"first record this cuDNN's engines in {RECORDS.name}")
    options = parser.parse_args(arguments)
    if options.write:
        _write(read_records(), options.write == "new")
    results = [*report(read_records())]
    for result in results:
        print("{name}: {outcome}".format(**result) + f": {result['detail']}" * bool(result["detail"]))
    if options.out:
        options.out.write_text("".join(json.dumps(result) + "\n" for result in results))
    return int(any(result["outcome"] == CHANGED for result in results))


if __name__ == "__main__":
    sys.exit(main())
