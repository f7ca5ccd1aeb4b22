"""`Lab`: all that a fault's reproducer works with. Its checks raise `ProvokedError` where cuDNN is wrong."""

import contextlib

import numpy as np

import cudnn_py as dnn
from cudnn_py import loader
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.graph.core import contents
from tests import helpers
from tests.faults.fixed_function import FixedFunctionChecks
from tests.graph.bench import Bench
from tests.graph.described import describe


class ProvokedError(Exception):
    """cuDNN has shown the fault."""


class Lab(FixedFunctionChecks):
    dnn, np = dnn, np

    def __init__(self, fault):
        self.fault, self.remark = fault, ""
        self.new_graph()

    def expect(self, is_right, otherwise):
        if not is_right:
            raise ProvokedError(otherwise)

    def normal(self, shape, dtype="float16", scale=1.0):
        """Random values on the host."""
        return helpers.normal(self._bench.rng, shape, dtype, scale)

    put, blank = staticmethod(helpers.put), staticmethod(helpers.blank)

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
        if not np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
            raise ProvokedError(f"{what} has {found[~is_finite][0]:.4g} in place of {expected[~is_finite][0]}")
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

    def new_graph(self):
        self._bench = Bench()
        self.g = self._bench.graph

    def input(self, shape_or_values, dtype="float16", layout="packed"):
        """Add an input to `g`. A tuple is a shape, and gives it normal values."""
        add = self._bench.normal if isinstance(shape_or_values, tuple) else self._bench.given
        return add(shape_or_values, dtype, layout)[0]

    def output(self, tensor, dtype=None, **options):
        return self.g.output(f"y{len(self.g._outputs)}", tensor, dtype=dtype, **options)

    def plan_graph(self, gpu="H200", **options):
        """Ask the heuristics about `g`, for a described GPU."""
        self.g.is_supported(describe(gpu), **options)

    def launches(self, **options):
        """Launch `g` on a few configurations of the engines that the row names, and yield each list of outputs.

        If it names none, or none of them is on offer, the first configuration of each of the first engines is taken.
        """
        offered = self.g.engines(**options)
        faulty = self.fault.engines_for(contents(self.g)[0].kind, loader.load().version)
        chosen = [own for own in offered if faulty and faulty.include(own.index, own.notes, own.knobs)]
        if faulty and not chosen:
            self.remark = "the engines that the row names are not on offer"
        refusals = []
        for engine in (chosen := chosen[:6] or [*{own.index: own for own in reversed(offered)}.values()][-3:]):
            try:
                plan = self.g.build(engine=engine, check=False, **options)
            except dnn.NotSupportedError as error:
                refusals.append(error)
                continue
            with self.no_status():
                results = plan(*self._bench.arrays())
            yield engine, list(results) if isinstance(results, tuple) else [results]
        if len(refusals) == len(chosen):
            raise refusals[0]

    def check_graph(self, accuracy="float16", **options):
        """Compare each of `launches` with `g.evaluate`."""
        expected = self.g.evaluate(*(values for _, values in self._bench.inputs.values()))
        for engine, results in self.launches(**options):
            for found, values in zip(results, expected if len(results) > 1 else [expected], strict=True):
                self.compare(found, values, accuracy, f"engine {engine.index}'s result")
