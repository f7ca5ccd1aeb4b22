"""Described GPUs, for asking cuDNN's real heuristics on a machine without a GPU."""

import ctypes
import functools
import json
from pathlib import Path

import pytest

from cudnn_py import loader
from cudnn_py.graph.device import DeviceDescription

H200 = Path(__file__).with_name("h200.json")

_FIELDS = ("deviceVer", "multiProcessorCount", "maxSharedMemoryPerBlockOptin", "maxThreadsPerSM")
# Public figures for what the heuristics tell GPUs apart by. The other fields stay the H200's, which were read from one.
OTHERS = {
    "A100": (800, 108, 166912, 2048),
    "L40S": (890, 142, 101376, 1536),
    "B200": (1000, 148, 232448, 2048),
    "RTX 5090": (1200, 170, 101376, 1536),
}


@functools.cache
def why_no_planning():
    if loader.load().version < (9, 8):
        return "planning for a described GPU needs cuDNN 9.8"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "planning needs a loadable libcuda.so.1; NVIDIA's stub on LD_LIBRARY_PATH serves"
    return None


@pytest.fixture
def described():
    return describe("H200")


def describe(name):
    """An H200, or one of `OTHERS`. The test skips where no GPU can be planned for."""
    if reason := why_no_planning():
        pytest.skip(reason)
    changes = dict(zip(_FIELDS, OTHERS[name], strict=True)) if name != "H200" else {}
    return DeviceDescription._from(json.loads(H200.read_text())["content"] | changes | {"deviceName": f"NVIDIA {name}"})
