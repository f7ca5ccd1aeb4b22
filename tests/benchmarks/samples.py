"""Made-up results with round figures."""

from report.results import (
    ALLOCATING,
    BARE,
    BOUND,
    CHECKED,
    COPY,
    FIXED_FUNCTION,
    FRONTEND,
    KNOWN_LENGTH,
    OURS,
    PLANNED,
    PYTORCH,
    SECOND_PROCESS,
    Results,
    Row,
    Section,
)
from report.targets import LARGE_SHAPE
from sections import SECTIONS


def sample():
    host = {BOUND: 10, PLANNED: 21, CHECKED: 21, ALLOCATING: 25, PYTORCH: 20, BARE: 8, FRONTEND: 25}
    large, small = {"shape": str(LARGE_SHAPE)}, {"shape": "(8192, 1024)"}
    flash = {"fastest way of PyTorch": "flash"}
    passes = {"compilations, forward": 12, "compilations, backward": 13}
    rows = {
        "host": [Row({"call": call}, dict(host)) for call in ("batch norm, channels last", "fused attention")],
        "batch_norm_training": [
            Row(large, {OURS: 1, PYTORCH: 2.5}, {"route": "graph"}),
            Row(small, {OURS: 1, PYTORCH: 0.9}, {"route": "spatial"}),
        ],
        "batch_norm_inference": [
            Row(large, {OURS: 1.2, PYTORCH: 2.4, COPY: 1}),
            Row(small, {OURS: 2, PYTORCH: 4, COPY: 1}),
        ],
        "batch_norm_random": [Row(large, {OURS: 1, PYTORCH: 1}), Row(small, {OURS: 1, PYTORCH: 2.25})],
        "fp8": [
            Row({"a scale for each": "tensor"}, {OURS: 1, PYTORCH: 0.98}),
            Row({"a scale for each": "row"}, {OURS: 1, PYTORCH: 1.2}),
            Row({"a scale for each": "row"}, {OURS: 1, PYTORCH: 0.9}),
        ],
        "float32_attention": [
            Row({"pass": "forward"}, {OURS: 3, PYTORCH: 1}),
            Row({"pass": "both"}, {OURS: 9, PYTORCH: 2}),
        ],
        "multi_head_attention": [
            Row({"pass": "forward"}, {OURS: 1, PYTORCH: 1, FIXED_FUNCTION: 3}),
            Row({"pass": "forward+backward"}, {OURS: 4, PYTORCH: 3, FIXED_FUNCTION: 8}),
        ],
        "attention": [Row({"pass": "forward"}, {OURS: 1, PYTORCH: 1.1, FRONTEND: 0.97})],
        "decode": [Row({"keys and values": "slices"}, {OURS: 3, PYTORCH: 2}, flash)],
        "paged_decode": [Row({"changing": "both"}, {OURS: 3}, {"compilations, later steps": 1})],
        "dynamic_layer_norm": [
            Row({"time": "wall"}, {OURS: 7, PYTORCH: 2}, passes),
            Row({"time": "kernel"}, {OURS: 1, PYTORCH: 2}),
            Row({"time": "kernel"}, {OURS: 2.2, PYTORCH: 2}),
        ],
        "dynamic_attention": [Row({"lengths": "many"}, {OURS: 7, PYTORCH: 2}, passes | flash)],
        "encoder": [
            Row({"model": "6"}, {OURS: 20, KNOWN_LENGTH: 16, SECOND_PROCESS: 21}, {"compilations, second process": 0})
        ],
        "dynamic_growth": [Row({"operation": "norm"}, {"device": 0, "PyTorch's allocator": 0, "host": 30})],
        "plan_cache": [Row({"plan": "small"}, {"first process": 1200, "second process": 100})],
        "import": [Row({"process": "new"}, {"import numpy": 200, "import cudnn_py": 30})],
        "memory": [Row({"call": "forward"}, {"peak": 5, "results + workspace": 5})],
        "growth": [Row({"calls": "100"}, {"device": 2, "PyTorch's allocator": 0, "host": -1})],
        "models": [
            Row({"model": "GPT-2", "mode": "eager"}, {OURS: 60, PYTORCH: 50}),
            Row({"model": "GPT-2", "mode": "captured"}, {OURS: 50, PYTORCH: 49}, {"kernels": ["a slow kernel"]}),
        ],
    }
    sections = {
        name: Section(SECTIONS[name].title, SECTIONS[name].unit, "How.", found, 1.5, True)
        for name, found in rows.items()
    }
    return Results({"GPU": "A GPU"}, {"cuDNN": "9.0.0"}, ["A note."], sections)
