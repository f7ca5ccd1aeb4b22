"""A graph together with its data and the values that NumPy expects of it."""

import numpy as np

import cudnn_py as dnn
from cudnn_py.arrays.dtypes import as_dtype
from cudnn_py.arrays.spec import packed_strides
from tests.helpers import TOLERANCE, Guarded, blank, strides_for


class Bench:
    def __init__(self):
        self.graph, self.rng = dnn.Graph(), np.random.default_rng(0)
        self.inputs, self.expected, self.options, self._shifts = {}, {}, {}, {}

    def given(self, values, dtype, layout="packed", alignment=16):
        """A new input, and its rounded values as float64. `layout` may be strides, or "keys" to swap two axes."""
        values, name = np.asarray(values).astype(as_dtype(dtype)), f"x{len(self.inputs)}"
        swapped = (*range(values.ndim - 2), values.ndim - 1, values.ndim - 2)
        layout = packed_strides(values.shape, swapped) if layout == "keys" else layout
        strides = strides_for(values.shape, layout) if isinstance(layout, str) else layout
        spec = dnn.TensorSpec(values.shape, values.dtype, strides)
        self.inputs[name], self._shifts[name] = (spec, values), alignment % 16 // spec.dtype.itemsize
        return self.graph.input(name, spec, alignment=alignment), values.astype(np.float64)

    def normal(self, shape, dtype="float16", layout="packed", alignment=16):
        return self.given(self.rng.standard_normal(shape), dtype, layout, alignment)

    def expect(self, tensor, values, dtype=None, accuracy=None):
        """`accuracy` is the type whose tolerance holds, where an operand is coarser than the result."""
        assert values is None or tensor.shape == values.shape
        name = f"y{len(self.expected)}"
        self.graph.output(name, tensor, dtype=dtype)
        self.expected[name] = values, TOLERANCE.get(accuracy or tensor.dtype.name, 1e-15)

    def arrays(self):
        return [Guarded(spec, values, self._shifts[name]) for name, (spec, values) in self.inputs.items()]

    def evaluate(self):
        results = self.graph.evaluate(*(values for _, values in self.inputs.values()))
        return results if len(self.expected) > 1 else [results]

    def check(self, plan=None):
        plan = plan or self.graph.build(**self.options)
        several = len(self.expected) > 1
        out = [blank(spec) for spec in (plan.output if several else [plan.output])]
        run = plan.bind(*self.arrays(), out=out if several else out[0])
        for launch in ("first", "second"):  # the second must not build on the first
            run()
            errors = {
                name: (dnn.reference.relative_error(array.numpy(), values), tolerance)
                for array, (name, (values, tolerance)) in zip(out, self.expected.items(), strict=True)
                if values is not None
            }
            assert all(error < most for error, most in errors.values()), (
                f"(error, tolerance) of the {launch} launch: {errors}\n{plan.engine}\n{self.graph}"
            )
        return out
