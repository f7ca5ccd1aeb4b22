"""The hardware and the libraries of a run, and the state of its GPU."""

from __future__ import annotations

import gc
import platform
import re
from pathlib import Path

import frontend
import torch
from report.results import Results

import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.runtime import cuda


def describe(results: Results) -> None:
    if not torch.cuda.is_available():
        raise RuntimeError("the benchmarks need a GPU, and a PyTorch with CUDA")
    torch.manual_seed(0)
    results.hardware = {"GPU": torch.cuda.get_device_name(), "CPU": _processor()}
    results.versions = {
        "cudnn_py": dnn.__version__,
        "cuDNN": ".".join(map(str, loader.load().version)),
        "PyTorch": str(torch.__version__),
        "CUDA driver": ".".join(map(str, cuda.driver_version())),
        "Python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
    }
    if frontend.cudnn is None:
        results.notes = [f"nvidia-cudnn-frontend could not be imported ({frontend.absence}), so it is left out."]
    else:
        results.versions["nvidia-cudnn-frontend"] = frontend.cudnn.__version__
    gc.freeze()  # so that collecting after each case need not walk through PyTorch's modules


def recover() -> bool:
    """Free the last case's memory. False if a faulty kernel or a failed capture has left the GPU unusable."""
    gc.collect()
    try:
        torch.randn(1, device="cuda").item()
        torch.cuda.empty_cache()
    except Exception:
        return False
    return True


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found and found[1] != "unknown" else platform.processor() or platform.machine()
