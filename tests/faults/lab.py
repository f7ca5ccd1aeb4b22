"""`Lab`: all that a fault's reproducer works with. Its checks raise `ProvokedError` where cuDNN is wrong."""

import contextlib
import itertools
import signal
import time
from unittest import mock

import numpy as np

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import _foreign, loader
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.graph.compile.rewriting import for_cudnn
from cudnn_py.graph.compile.search import Search
from cudnn_py.graph.core import contents
from cudnn_py.runtime import cuda
from tests import helpers
from tests.faults import named_engines
from tests.faults.attention import AttentionChecks
from tests.faults.fixed_function import FixedFunctionChecks
from tests.faults.provoked import NotRunError, ProvokedError
from tests.graph.bench import Bench
from tests.graph.described import describe


def _expect_none(is_wrong, found, expected, what):
    if is_wrong.any():
        raise ProvokedError(f"{what} has {found[is_wrong][0]:.4g} in place of {expected[is_wrong][0]}")


def _also_offering(indices):
    """Inside this, the heuristics seem to list those engines last, if they take the graph."""
    ask = Search._ask

    def with_more(search, lowered, mode):
        more = [named_engines.configuration(lowered, index, **search._device("engine_deviceprop")) for index in indices]
        return (*ask(search, lowered, mode), *filter(None, more if mode == c.CUDNN_HEUR_MODE_FALLBACK else ()))

    return mock.patch.object(Search, "_ask", with_more)


class Lab(AttentionChecks, FixedFunctionChecks):
    dnn, np = dnn, np

    def __init__(self, fault):
        self.fault, self.remark = fault, ""
        self.new_graph()

    def expect(self, is_right, otherwise):
        if not is_right:
            raise ProvokedError(otherwise)

    def has_gpu(self):
        return not helpers.why_no_gpu()

    def require_full_library(self):
        if loader.load().jit_only:
            raise dnn.NotSupportedError(_foreign.needs_full_library("this reproducer"))

    def require_jit_only(self):
        if not loader.load().jit_only:
            raise NotRunError("it needs the library without precompiled engines")

    def normal(self, shape, dtype="float16", scale=1.0):
        """Random values on the host."""
        return helpers.normal(self._bench.rng, shape, dtype, scale)

    put, blank = staticmethod(helpers.put), staticmethod(helpers.blank)

    def repeated(self, values, shape):
        """A device array of that shape, which broadcasts the values with strides of 0."""
        array = dnn.asarray(np.ascontiguousarray(values))
        strides = [stride * (size > 1) for size, stride in zip(array.shape, array.strides, strict=True)]
        array._spec = dnn.TensorSpec(shape, array.dtype, strides)
        return array

    def last_rows(self, array):
        """The last row of each matrix of a packed array (1, ..., rows, columns), which is too large to read whole."""
        rows = np.empty((*array.shape[1:-2], array.shape[-1]), array.dtype)
        with cuda.on_device(array.device):
            cuda.call("cuCtxSynchronize")
            for count, row in enumerate(rows.reshape(-1, array.shape[-1]), 1):
                end = array.ptr + count * array.shape[-2] * row.nbytes
                cuda.call("cuMemcpyDtoH", row.ctypes.data, end - row.nbytes, row.nbytes)
        return rows

    def read(self, array):
        """An array's values on the host. Its guard bands must be whole."""
        try:
            return helpers.host(array)
        except AssertionError as error:
            raise ProvokedError(str(error)) from None

    def compare(self, found, expected, accuracy, what="the result"):
        """`accuracy` is a relative error, or the type whose tolerance holds. NaN and infinities must match."""
        found, expected = self.read(found).astype(np.float64), np.asarray(expected, np.float64)
        is_finite = np.isfinite(expected)
        _expect_none(~is_finite & (found != expected) & ~(np.isnan(found) & np.isnan(expected)), found, expected, what)
        error = dnn.reference.relative_error(found[is_finite], expected[is_finite])
        most = accuracy if isinstance(accuracy, float) else helpers.TOLERANCE[as_dtype(accuracy).name]
        self.expect(error < most, f"{what} has a relative error of {error:.2g}")

    @contextlib.contextmanager
    def no_status(self):
        """Inside this, any status other than success is the fault."""
        try:
            yield
        except dnn.CudnnError as error:
            if error.status is None or "JIT-only" in str(error):
                raise
            raise ProvokedError(str(error).partition("\n")[0]) from None

    @contextlib.contextmanager
    def no_hang(self, seconds=15):
        """Inside this, the process dies if the work takes that long. An endless kernel slows all others on its GPU."""
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(seconds)
        try:
            yield
        finally:
            signal.alarm(0)

    def new_graph(self):
        self._bench = Bench()
        self.g = self._bench.graph

    def input(self, shape_or_values, dtype="float16", layout="packed", alignment=16):
        """Add an input to `g`. A tuple is a shape, and gives it normal values."""
        add = self._bench.normal if isinstance(shape_or_values, tuple) else self._bench.given
        return add(shape_or_values, dtype, layout, alignment)[0]

    def output(self, tensor, dtype=None, **options):
        return self.g.output(f"y{len(self.g._outputs)}", tensor, dtype=dtype, **options)

    def plan_graph(self, gpu="H200", **options):
        """Ask the heuristics about `g`, for a described GPU."""
        self.g.is_supported(describe(gpu), **options)

    def seconds_to_plan(self):
        """The processor time that `g.engines` takes for a described GPU."""
        gpu, start = describe("H200"), time.process_time()
        self.g.engines(gpu)
        return time.process_time() - start

    def booleans_as_such(self):
        """Inside this, boolean inputs and outputs are not declared as int8."""
        return mock.patch.object(c, "CUDNN_DATA_INT8", c.CUDNN_DATA_BOOLEAN)

    def for_each(self, check, *choices):
        """Call `check(lab, ...)` on a new graph, for each combination. cuDNN may refuse all but one of them."""
        combinations, refusals = [*itertools.product(*choices)], []
        for combination in combinations:
            self.new_graph()
            try:
                check(self, *combination)
            except dnn.NotSupportedError as error:
                refusals.append(error)
            except ProvokedError as error:
                raise ProvokedError(f"{error}, for {combination}") from None
        if len(refusals) == len(combinations):
            raise refusals[0]

    def arrays(self):
        """The inputs of `g`, on the GPU."""
        return self._bench.arrays()

    def _faulty_engines(self):
        """The engines that the row names for `g`. Those that are precompiled need the full library."""
        kind, records = for_cudnn(contents(self.g)[0]).kind, named_engines.read_records()
        faulty = self.fault.engines_for(kind, loader.load().version)
        marks = faulty.marks if faulty and "runtime_compilation" not in faulty.marks else ()
        if marks and all(named_engines.is_precompiled(records.get(f"{kind} {mark}")) for mark in marks):
            self.require_full_library()
        return faulty

    def plans(self, only_named=False, most=3, **options):
        """Build `g` on a few configurations of the engines that the row names.

        If none is named or on offer, the first configuration of each of the `most` first engines is taken.
        With `only_named`, they are built even if the heuristics leave them out, and no others stand in for them.
        """
        if only_named:
            self.require_full_library()  # the JIT-only one has other numbers
        faulty = self._faulty_engines()
        indices = [mark for mark in faulty.marks if isinstance(mark, int)] if only_named else []
        with _also_offering(indices):
            offered = self.g.engines(**options)
        chosen = [own for own in offered if faulty and faulty.include(own.index, own.notes, own.knobs)]
        if only_named and not chosen:
            raise dnn.NotSupportedError("the engines that the row names do not take the graph")
        if faulty and not chosen:
            self.remark = "the engines that the row names are not on offer"
        firsts = [*{own.index: own for own in reversed(chosen or offered)}.values()]
        chosen, refusals = [*dict.fromkeys(firsts[::-1] + chosen)][:6] if chosen else firsts[-most:], []
        for engine in chosen:
            try:
                with _also_offering(indices):
                    plan = self.g.build(engine=engine, check=False, **options)
            except dnn.NotSupportedError as error:
                refusals.append(error)
            else:
                yield plan
        if len(refusals) == len(chosen):
            raise refusals[0]

    def launches(self, **options):
        """Launch each of `plans`, and yield its engine and its list of outputs."""
        for plan in self.plans(**options):
            with self.no_status():
                workspace = helpers.blank(dnn.TensorSpec((max(plan.workspace_size, 16),), "uint8"))
                results = plan(*self.arrays(), workspace=workspace)
            self.read(workspace)
            yield plan.engine, list(results) if isinstance(results, tuple) else [results]

    def _evaluate(self):
        return self.g.evaluate(*(values for _, values in self._bench.inputs.values()))

    def check_graph(self, accuracy="float16", **options):
        """Compare each of `launches` with `g.evaluate`."""
        expected = self._evaluate()
        for engine, results in self.launches(**options):
            for found, values in zip(results, expected if len(results) > 1 else [expected], strict=True):
                self.compare(found, values, accuracy, f"engine {engine.index}'s result")

    def check_captured(self):
        """Compare the replay of a captured launch with `g.evaluate`. It lacks whatever went to another stream."""
        for plan in self.plans():
            run = plan.bind(*self.arrays())
            with self.no_status(), helpers.captured(lambda stream, run=run: run(stream=stream)) as replay:
                replay()
            for found, values in zip(run.result, self._evaluate(), strict=True):
                self.compare(found, values, "float16", f"engine {plan.engine.index}'s result")

    def check_not_lost(self, **options):
        """Check that the one output keeps its NaN, infinities and overflows. An infinity may turn into NaN."""
        for engine, (result,) in self.launches(**options):
            found = self.read(result)
            with np.errstate(all="ignore"):
                expected, found = self._evaluate().astype(found.dtype).astype(np.float64), found.astype(np.float64)
            is_lost = ~np.isfinite(expected) & ~np.isnan(found) & (found != expected)
            _expect_none(is_lost, found, expected, f"engine {engine.index}'s result")
