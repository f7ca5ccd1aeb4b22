"""The part of `Lab` that runs fused attention."""

from unittest import mock

import numpy as np

import cudnn_py as dnn
from cudnn_py.ops.scaled_dot_product_attention import fused
from cudnn_py.runtime.faults.fault import Fault
from tests.engines import autotuned_to
from tests.graph.described import describe
from tests.ops.scaled_dot_product_attention import cases

_FP8_ACCURACY = 2**-4  # half a unit in the last place of float8_e4m3fn


class AttentionChecks:
    PAGED, RAGGED = cases.PAGED, cases.RAGGED

    def attention(self, dtype="bfloat16", **options):
        """A `DotProductCase` on the fused route, with exact sizes. Its `arrays` may be changed."""
        return cases.DotProductCase(dtype, route="fused", dynamic=False, autotune=True, **options)

    def also_unguarded(self, name):
        """Inside this, another fault's guard is out of the way too."""
        applies = Fault.applies
        return mock.patch.object(Fault, "applies", lambda own, *where: own.name != name and applies(own, *where))

    def bias_as_given(self):
        """Inside this, the engines get the bias in its own shape."""
        return mock.patch.object(fused, "_score_terms", lambda recorder, inputs, *_: [inputs.bias])

    def row_terms_as_given(self):
        """Inside this, a bias that is the same for all keys reaches the engines, and is not put into the lse."""
        return mock.patch.object(fused, "_row_terms", lambda terms: [])

    def plan_attention(self, case):
        """Plan forward and backward for a described GPU."""
        case.op.plan_forward(**case.arrays, **case.values, device=describe("H200")).plan_backward()

    def dropout_mask(self, case, offset=0):
        """Whether each (batch, head, query, key) is kept."""
        with self.no_status():
            return case.with_its_mask(seed=dnn.asarray([7, offset], "int64")).keep != 0

    def check_attention(self, case, needs=(), cancelling=(), configurations=2):
        """Compare the output, the lse and the gradients in `needs` with the reference.

        Those in `cancelling` are rounding noise around 0, and need only be finite. The configurations are the first
        of each engine, then the second of each, and so on. Dropout's mask is taken from the same kernel.
        """
        for position in range(configurations):
            with autotuned_to(position) as counts, self.no_status():
                self._check_passes(case.with_its_mask() if case.op.dropout else case, needs, cancelling)
            if position + 1 >= max(counts):
                return

    def _check_passes(self, case, needs, cancelling):
        accuracy = _FP8_ACCURACY if case.dtype.startswith("float8") else case.dtype
        inputs, expected = case.upload(), dnn.reference.scaled_dot_product_attention(**case.reference_arguments())
        if not needs:
            self.compare(case.op(**inputs), expected.y, accuracy, "the output")
        y, saved = case.op.forward(**inputs)
        self.compare(y, expected.y, accuracy, "the output")
        self.compare(saved.lse, expected.lse, accuracy, "the lse")
        if not needs:
            return
        grads = case.op.backward(case.upload_dy(), **inputs, y=y, saved=saved, needs=tuple(needs))
        for name, values in case.expected_grads().items():
            found, what = getattr(grads, name), f"the gradient of {name}"
            if name in cancelling:
                self.expect(np.isfinite(self.read(found).astype(np.float64)).all(), f"{what} is not finite")
            elif name in needs:
                self.compare(found, values, accuracy, what)
