"""Running a graph on one of its engines, with other data than the check in `build` had."""

import random
import traceback

import numpy as np

import cudnn_py as dnn
from cudnn_py.arrays.spec import byte_range
from cudnn_py.graph.compile import trial_data
from cudnn_py.graph.core import contents
from cudnn_py.graph.evaluation.expecting import Expectations
from cudnn_py.graph.evaluation.operands import whole
from tests.fuzz.graphs.drawing import Drawing
from tests.fuzz.outcomes import BARE_STATUS, CRASH, FAILURES, INAPPLICABLE, REFUSED, RIGHT, TOUCHED, WRONG
from tests.fuzz.running import context_is_broken
from tests.helpers import Guarded

CAUGHT, MISJUDGED = "caught", "right but refused"
_SECOND_OPINIONS = {}, {"step": 0.5}, {"spread": 3}  # a refused kernel counts as right if it is on all of this data
GRAPH_FAILURES = (*FAILURES, MISJUDGED)


def random_inputs(structure, step=2**-7, spread=1):
    """By position. Lengths, offsets and page tables are valid.

    Floats are normal, and rounded to the middles of steps. So TF32 holds them exactly, and large steps give ties.
    """
    generator = np.random.default_rng(0)
    fixed, inputs = trial_data.valid_indices(structure, generator), {}
    for index, tensor in enumerate(structure.tensors):
        if tensor.role == "input":
            spec = tensor.spec
            count = byte_range(spec)[1] // spec.dtype.itemsize
            if spec.dtype.kind in "biu":
                period = generator.integers(-4 * (spec.dtype == np.int8), 5, count)
            else:
                period = (generator.normal(0, spread / (1 + structure.is_attention), count) // step + 0.5) * step
            memory = trial_data.Repeating(spec, fixed.get(index, period))
            inputs[index] = memory[tuple(map(slice, [0] * spec.ndim, spec.shape))]
    return inputs


def verdict(graph, plan, **data):
    """Launch the plan between guard bands, and give the outcome with its cause."""
    structure, scalars = contents(graph)
    inputs = random_inputs(structure, **data)
    given = ((structure.tensors[index], values) for index, values in inputs.items())
    arrays = [Guarded(t.spec, values, t.alignment % 16 // t.spec.dtype.itemsize) for t, values in given]
    workspace = Guarded(dnn.TensorSpec((max(plan.workspace_size, 16),), "uint8"))
    results = plan(*arrays, workspace=workspace)
    try:
        workspace.numpy()
        found = [array.numpy() for array in (results if isinstance(results, tuple) else [results])]
        assert all(array.is_untouched() for array in arrays), "an input was written"
    except AssertionError as error:
        return TOUCHED, str(error)
    if reason := trial_data.why_unchecked(structure):
        return INAPPLICABLE, reason
    expectations = Expectations(structure, scalars, inputs)
    for index, values in zip(graph._outputs, found, strict=True):
        is_compared = index in trial_data.compared_outputs(structure)
        if is_compared and (reason := expectations.of(index, whole(values.shape)).why_wrong(values)):
            return WRONG, f"in {structure.tensors[index].name}, {reason}"
    return RIGHT, ""


def _engine(graph, options, seed, position):
    """A configuration of the engine at this position among those on offer: its first, or as often a random one."""
    offered = graph.engines(**options)
    indices = list(dict.fromkeys(engine.index for engine in offered))
    generator = random.Random(seed)
    indices[1:] = generator.sample(indices[1:], len(indices) - 1)
    own = [engine for engine in offered if engine.index in indices[position : position + 1]]
    return own and generator.choice([own[0], generator.choice(own)])


def _outcome(graph, options, check):
    try:
        plan = graph.build(check=check, **options)
    except dnn.NotSupportedError as error:
        if "failed the check" not in error.reason:
            raise
        can_launch = "refused to launch" not in error.reason
        plan = can_launch and graph.build(check=False, **options)
        is_right = plan and all(verdict(graph, plan, **data)[0] == RIGHT for data in _SECOND_OPINIONS)
        return MISJUDGED if is_right else CAUGHT, error.reason.partition("\n")[0]
    return verdict(graph, plan)


def run(case):
    """Give the record of {"seed": ..., "route": the engine's position, "check": whether `build` checks}."""
    drawing = Drawing(case["seed"])
    record = {"engine": None}
    try:
        if not (engine := _engine(drawing.graph, drawing.options, case["seed"], case["route"])):
            return record | {"outcome": INAPPLICABLE, "findings": []}
        record["engine"] = engine.index
        outcome, detail = _outcome(drawing.graph, drawing.options | {"engine": engine}, case["check"])
    except (dnn.NoDeviceError, dnn.UnsupportedDeviceError, dnn.LibraryError) as error:
        outcome, detail, record = CRASH, str(error), record | {"fatal": True, "hopeless": True}
    except Exception as error:
        record["fatal"] = context_is_broken()
        if record["fatal"] or not isinstance(error, dnn.CudnnError):
            outcome, detail = CRASH, "".join(traceback.format_exception(error, limit=-3))
        elif isinstance(error, dnn.NotSupportedError):
            outcome, detail = INAPPLICABLE if case["route"] and record["engine"] is None else REFUSED, str(error)
        else:
            outcome, detail = BARE_STATUS, str(error)
    return record | {"outcome": outcome, "findings": [(outcome, f"engine {record['engine']}", detail)]}
