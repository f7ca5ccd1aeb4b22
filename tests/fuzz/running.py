"""Running one case on the GPU, and naming its outcome."""

import contextlib
import traceback

import numpy as np

import cudnn_py as dnn
from cudnn_py.ops.base import history, planning
from tests import engines
from tests.fuzz import layouts
from tests.fuzz.building import at_each_size, build
from tests.fuzz.comparing import Judge
from tests.fuzz.expecting import has_backward, named
from tests.fuzz.outcomes import BARE_STATUS, CRASH, FAILURES, INAPPLICABLE, REFUSED, RIGHT, TOUCHED, WRONG, describe
from tests.fuzz.ranges import NOT_FINITE
from tests.helpers import spoil_small_workspace
from tests.ops.cases import each, parts_of


def input_specs(case, literal):
    given = literal.get("layouts", {})
    specs = {name: layouts.placement(array, given.get(name, "packed"))[0] for name, array in case.arrays.items()}
    return specs | case.values


def applies(case, literal):
    """Whether the forced route is among those for these inputs. If there are none at all, the call will say why."""
    try:
        planning.candidates(case.op._described(input_specs(case, literal)))
    except dnn.NotSupportedError as error:
        return not str(error).startswith("route is")
    return True


def is_bare(error):
    """Whether it only passes on a status, also from inside a list of the routes' refusals."""
    is_refusal = isinstance(error, dnn.NotSupportedError | dnn.BadParamError)
    return error.status is not None or not is_refusal or " failed with CUDNN_STATUS" in str(error)


class _Trial:
    """The output alone, forward and backward. `findings` has an (outcome, where, detail) for each failure."""

    def __init__(self, case, literal):
        self.case, self.literal, self.layouts = case, literal, literal.get("layouts", {})
        self.stage, self.findings = "output", []

    def _upload(self, arrays):
        return {name: layouts.put(array, self.layouts.get(name, "packed")) for name, array in arrays.items()}

    def _blank(self, specs, name):
        return each(lambda spec: layouts.blank(spec, self.layouts[name]), specs) if name in self.layouts else None

    def _read_mask(self):
        """Dropout's mask is whatever the seed gives, so it is read off inputs for which it is the output."""
        case = self.case

        def call(arrays):
            y = case.op(**self._upload(arrays), **case.values)
            return y._elements(y.block.numpy())  # its guard bands are read with those of the next call

        if not isinstance(case.op, dnn.Dropout):
            case.keep = case.read_mask(call)
            return
        kept, rate = call(case.arrays | {"x": np.ones_like(case.arrays["x"])}) != 0, case.op.rate
        case.keep = kept / (1 - rate)
        if abs(kept.sum() - (1 - rate) * kept.size) > 4 * kept.size**0.5:
            self.findings.append((WRONG, "mask", f"{kept.sum()} of {kept.size} elements are kept"))

    def _inspect(self, results):
        """Compare the results, and read the guard bands of those and of all that the call allocated."""
        others = [array for array in layouts.Watched.allocated if not any(array is r for r in results.values())]
        layouts.Watched.allocated.clear()
        for name, array in [*results.items(), *(("workspace", array) for array in others)]:
            try:
                values = array.numpy()
            except AssertionError:
                self.findings.append((TOUCHED, f"{self.stage}: {name}", _stray_bytes(array)))
                continue
            if name in self.judge.expected and (why_wrong := self.judge.why_wrong(name, values)):
                self.findings.append((WRONG, f"{self.stage}: {name}", why_wrong))

    def _require_unchanged(self, arrays):
        for name, array in arrays.items():
            if name not in self.case.op._updates and not array.is_untouched():
                self.findings.append((TOUCHED, f"input {name}", "it, or its guard band, was changed"))

    def _spare_spread_nan(self, y):
        """A ReLU has no slope where an engine has spread NaN to, so no gradient is sent there, as at its kink."""
        case, not_finite = self.case, NOT_FINITE.get(self.literal.get("values"))
        if not_finite is not None and getattr(case.op, "activation", None) in ("relu", "leaky_relu"):
            y = y[0] if isinstance(y, tuple) else y
            case.dy[np.isnan(y._elements(y.block.numpy()).astype("float64"))] = 0
            self.judge = Judge(case, not_finite)

    def run(self):
        case, op, specs = self.case, self.case.op, input_specs(self.case, self.literal)
        if op._seeded:
            self._read_mask()
        self.judge, arrays = Judge(case, NOT_FINITE.get(self.literal.get("values"))), self._upload(case.arrays)
        updated = [name for name in op._updates if name in arrays]
        spoil_small_workspace()
        y = op(**arrays, **case.values, out=self._blank(op.infer(**specs), "out"))
        self._inspect(named(y) | {name: arrays[name] for name in updated})

        self.stage = "forward"
        arrays |= self._upload({name: case.arrays[name] for name in updated})
        spoil_small_workspace()
        y, saved = op.forward(**arrays, **case.values, out=self._blank(op.infer(**specs), "out"))
        kept = {f"saved.{name}": part for name, part in named(saved).items()}
        self._inspect(named(y) | kept | {name: arrays[name] for name in updated})

        if has_backward(case):
            self.stage, needs = "backward", self.literal.get("needs")
            self._spare_spread_nan(y)
            dy = each(lambda part: layouts.put(part, self.layouts.get("dy", "packed")), case.dy)
            wanted = op.infer_backward(**specs, needs=needs)
            out = self._blank(wanted, "grads")
            spoil_small_workspace()
            grads = op.backward(dy, **arrays, **case.values, y=y, saved=saved, needs=needs, out=out)
            read = {f"forward's {name}": part for name, part in (named(y) | kept).items()}  # for their guard bands
            self._inspect({f"grads.{name}": getattr(grads, name) for name in named(wanted)} | read)
            arrays |= {f"dy[{number}]": part for number, part in enumerate(parts_of(dy))}
        self._require_unchanged(arrays)


def _stray_bytes(array):
    data = array.block.numpy()
    array._elements(data)[...] = array._elements(array.initial)
    places = np.flatnonzero(data != array.initial) - array.offset
    return f"{len(places)} bytes outside {array.spec} were written, from {places[0]} to {places[-1]} after its start"


def context_is_broken():
    try:
        layouts.put(np.zeros(1), "packed").numpy()
    except dnn.CudnnError:
        return True
    return False


def _on_its_engines(literal):
    """`engines` is "Ampere" for attention as on that generation, or else the position of autotuning's choice."""
    if (choice := literal.get("engines")) is None:
        return contextlib.nullcontext()
    return engines.as_on_ampere() if choice == "Ampere" else engines.autotuned_to(choice)


def run(literal):
    """A record with the `outcome`, and `findings` as (outcome, where, detail). After a `fatal` one, nothing runs.

    A case with several sizes runs them in a row, up to the first that fails. It is right if all that apply are.
    """
    # A case must take the same way when it is replayed alone.
    history.clear()
    planning.plan_cache.clear()
    records = []
    with _on_its_engines(literal):
        for number, sized in enumerate(at_each_size(literal)):
            records.append(record := _run_one_size(sized))
            if number:
                prefix = f"with then[{number - 1}]: "
                record["findings"] = [(kind, where, prefix + detail) for kind, where, detail in record["findings"]]
            if record["outcome"] in FAILURES:
                return record
    return min(records, key=lambda record: (REFUSED, RIGHT, INAPPLICABLE).index(record["outcome"]))


def _run_one_size(literal):
    trial, findings, fatal = None, [], False
    try:
        case = build(literal)
        if not applies(case, literal):
            return {"outcome": INAPPLICABLE, "findings": []}
        trial = _Trial(case, literal)
        findings = trial.findings
        if isinstance(literal.get("engines"), int):
            case.with_options(autotune=True)
        trial.run()
    except (dnn.NoDeviceError, dnn.UnsupportedDeviceError, dnn.LibraryError) as error:
        return {"outcome": CRASH, "findings": [(CRASH, "starting", str(error))], "fatal": True, "hopeless": True}
    except Exception as error:
        stage, fatal = trial.stage if trial else "building", context_is_broken()
        if isinstance(error, dnn.CudnnError) and trial and not fatal:
            findings.append((BARE_STATUS if is_bare(error) else REFUSED, stage, f"{type(error).__name__}: {error}"))
        else:
            findings.append((CRASH, stage, "".join(traceback.format_exception(error, limit=-5))))
    layouts.Watched.allocated.clear()
    kinds = [kind for kind, _, _ in findings]
    outcome = next((kind for kind in (CRASH, TOUCHED, BARE_STATUS, WRONG, REFUSED) if kind in kinds), RIGHT)
    return {"outcome": outcome, "findings": findings, "fatal": fatal}


def check(literal):
    """Replay a printed case in a test. It must be right: a refusal fails too."""
    record = run(literal)
    assert record["outcome"] == RIGHT, describe(record | {"case": literal})
