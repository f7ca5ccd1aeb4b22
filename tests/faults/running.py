"""Running one reproducer with its fault's guard out of the way, and naming the outcome."""

import traceback
from unittest import mock

import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.runtime import cuda, faults
from cudnn_py.runtime.faults.fault import ROWS, Fault, span
from tests.faults.lab import Lab
from tests.faults.provoked import NotRunError, ProvokedError
from tests.fuzz.running import context_is_broken
from tests.helpers import why_no_gpu

PRESENT, ABSENT, REFUSED, NOT_RUN, BROKEN = "present", "absent", "refused", "not run", "broken"


def unguarded(fault):
    applies = Fault.applies
    return mock.patch.object(Fault, "applies", lambda own, *where: own is not fault and applies(own, *where))


def _why_not_run(fault, on_any_gpu):
    if fault.is_in_planning:
        return None
    if why_no_gpu():
        return "it needs a GPU"
    if not on_any_gpu and not fault.is_on(cuda.device_info(0).compute_capability):
        return f"it needs a GPU of compute capability {span(fault.capabilities)}"
    return None


def _outcome(fault):
    lab = Lab(fault)
    try:
        with unguarded(fault):
            ROWS[fault](lab)
    except ProvokedError as error:
        return PRESENT, str(error)
    except NotRunError as error:
        return NOT_RUN, str(error)
    except Exception as error:
        if not why_no_gpu() and context_is_broken():
            return PRESENT, "it broke the CUDA context"
        if isinstance(error, dnn.OutOfMemoryError):
            return NOT_RUN, "it needs more of the GPU's memory"
        if isinstance(error, dnn.NotSupportedError):
            if "JIT-only" in str(error):
                return NOT_RUN, "it needs the full library"
            return REFUSED, str(error)
        return BROKEN, "".join(traceback.format_exception(error, limit=-3))
    return ABSENT, lab.remark


def run(case):
    """Give the record of {"route": a fault's name, "on_any_gpu": ...}. The process is then spent."""
    fault = faults.FAULTS[case["route"]]
    loader.load()
    reason = _why_not_run(fault, case["on_any_gpu"])
    outcome, detail = (NOT_RUN, reason) if reason else _outcome(fault)
    return {"outcome": outcome, "findings": [(outcome, "the reproducer", detail)], "fatal": reason is None}
