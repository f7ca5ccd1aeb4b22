"""Deciding whether results are right.

NaN and infinities must be where the reference has them. But a result beyond its type's range may be infinite, and an
infinity may have the other sign if a trial gives it that sign. After an input that is not finite, NaN and infinities
may stand for each other, and a gradient is not checked where the reference's is NaN, nor at all if the output has NaN.
Over the other elements, the norm of the error may be the sum of these:

- the tests' tolerance, times the norm of the result. Max pooling has none, and a half type's `lse` a tenth
- underflow: for each element, float16's smallest subnormal number, or 8 times another type's smallest normal one
- conditioning: the most that the reference moves in trials with each input off by about a step of `rounding.py`
- cancellation: one or two steps of the terms, where they cancel for any input, as in the norms and softmax

Half-type data that goes straight into float32 arithmetic moves only by float32's step. `dy` is 0 beside a fused ReLU's
kink, where its output is NaN, and where a pooling window has a tie or only -inf.
"""

import functools

import ml_dtypes
import numpy as np

from tests.fuzz import rounding
from tests.fuzz.expecting import expected
from tests.helpers import HALF_TYPES, TOLERANCE
from tests.ops.discovery import declaration_of

_TRIALS = 16
_SHOWN = 4


def _norm(values):
    """Of the finite elements, without overflow or underflow."""
    values = abs(values[np.isfinite(values)])
    top = values.max(initial=0)
    return float(top * np.linalg.norm(values / top)) if top else 0.0


def _samples(found, wanted, badness):
    places = [np.unravel_index(flat, found.shape) for flat in np.argsort(-badness.ravel(), kind="stable")[:_SHOWN]]
    return "; ".join(
        f"{list(map(int, place))} {found[place]:.9g} for {wanted[place]:.9g}" for place in places if badness[place]
    )


class Judge:
    """Compares one case's results with the reference. Allowances are worked out only for results that need them."""

    def __init__(self, case, not_finite=None):
        """`not_finite` is the NaN or the infinity that an input holds, which leaves some elements open."""
        self.case, self.expected, self._not_finite = case, expected(case), not_finite
        self._fuzzing = declaration_of(case.op).fuzzing
        self._perturbed = functools.cache(functools.partial(rounding.perturbed, case))

    def _tolerance(self, name):
        if name == "y" and self._fuzzing.is_exact(self.case):
            return 0.0
        is_float32 = name == "saved.lse" and self.case.dtype in HALF_TYPES
        return TOLERANCE[rounding.precision(self.case)] / (10 if is_float32 else 1)

    def _open(self, name, found, true):
        """The elements that no rule settles. Kernels differ on slopes at NaN, and on whether 0 times inf is formed."""
        spreads = self._fuzzing.spreads_nan or getattr(self.case.op, "mode", None) in ("pow", "prod")
        is_open = np.isnan(found) & (np.isinf(true) | spreads)
        is_open |= np.isinf(found) & np.isnan(true) & np.isinf(self._not_finite)
        if name.startswith(("grads.", "saved.")):
            is_open |= np.isnan(true) | np.isnan(self.expected["y"]).any()
        return is_open

    def why_wrong(self, name, result):
        """None if the result is right, and otherwise what is wrong with it."""
        found, true, info = result.astype("float64"), self.expected[name], ml_dtypes.finfo(result.dtype)
        if found.shape != true.shape:
            return f"shape {found.shape} for {true.shape}"
        if self._not_finite is not None:
            is_open = self._open(name, found, true)
            found, true = (np.where(is_open, np.nan, values) for values in (found, true))
        largest = float(info.max)
        with np.errstate(all="ignore"):
            # An infinity stands for the largest number where the true value is near that or beyond it.
            overflows = np.isinf(found) & (np.sign(found) * true > largest / 2)
            special = ~(np.isfinite(found) & np.isfinite(true))
            misplaced = special & ~overflows & (found != true) & ~(np.isnan(found) & np.isnan(true))
            for trial in range(_TRIALS):  # an infinity times a sum near 0 has either sign
                if (is_opposite := misplaced & np.isinf(true) & (found == -true)).any():
                    misplaced &= ~(is_opposite & (self._perturbed(trial)[name] == found))
            if misplaced.any():
                where = _samples(found, true, misplaced.astype(int))
                return f"NaN or inf differs in {misplaced.sum()} of {found.size} elements: {where}"
            counts = np.isfinite(true)

            def clipped(values):
                return np.where(counts, np.clip(values, -largest, largest), 0)

            difference = abs(clipped(found) - clipped(true))
            error, size, tolerance = _norm(difference), _norm(clipped(true)), self._tolerance(name)
            # float16 has subnormal numbers. The wider types' may be flushed to 0, before dy multiplies them.
            least = float(info.smallest_subnormal) if result.dtype == "float16" else 8 * float(info.smallest_normal)
            allowed = tolerance * size + least * found.size**0.5
            if error <= allowed:
                return None
            allowed += _norm(np.where(counts, rounding.cancelling(self.case, self.expected).get(name, 0.0), 0))
            spread = 0.0
            for trial in range(_TRIALS):
                if error <= allowed + spread:
                    return None
                spread = max(spread, _norm(clipped(self._perturbed(trial)[name]) - clipped(true)))
        if error <= allowed + spread:
            return None
        unit, kind = (size, "relative") if size else (1, "absolute")
        return (
            f"{kind} error {error / unit:.2g}, allowed {(allowed + spread) / unit:.2g} (tolerance {tolerance:.2g}), "
            f"{found.size} elements: {_samples(found, true, difference)}"
        )
