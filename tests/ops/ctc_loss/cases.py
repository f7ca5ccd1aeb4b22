"""CTC problems with their float64 answers."""

import copy

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference
from tests.fuzz import problems, ranges
from tests.fuzz.problems import maybe
from tests.helpers import assert_close, host, normal
from tests.ops.cases import Case
from tests.ops.declaration import Declaration, Fuzzing, RouteCase, call
from tests.ops.specs import VAST, f32, specs

# Each sample is (steps, labels). None has the label 4 or 2, so that either can be the blank.
ORDINARY = [(6, [1, 3, 3]), (5, [5]), (4, [3, 1, 5]), (6, [5, 1])]
EMPTY_TARGETS = [(4, []), (0, [])]
IMPOSSIBLE = [(3, [1, 1, 3]), (2, [1, 3, 5]), (0, [1])]
MIXED = [IMPOSSIBLE[0], *ORDINARY[:2], EMPTY_TARGETS[0], *IMPOSSIBLE[1:], (3, [3, 3]), EMPTY_TARGETS[1], (1, [])]


def speech(batch, steps):
    """Samples of up to that many steps, with a label from 1 to 28 for every fifth."""
    rng, lengths = np.random.default_rng(0), [steps - n * steps // 20 for n in range(batch)]
    return [(length, rng.integers(1, 29, length // 5).tolist()) for length in lengths]


def assert_same(found, expected, dtype, what):
    """Close where finite, and equal elsewhere."""
    found, finite = host(found).astype("float64"), np.isfinite(expected)
    np.testing.assert_array_equal(np.where(finite, 0, found), np.where(finite, 0, expected), what)
    assert_close(np.asarray(np.where(finite, found, 0)), np.where(finite, expected, 0), dtype, what)


class CTCCase(Case):
    """The scores are logits, with NaN in their padding. `targets` is "padded" or "concatenated"."""

    siblings = ({"reduction": "sum"}, {"blank": 4})

    def __init__(
        self, samples=ORDINARY, dtype="float32", steps=None, classes=6, targets="padded", on_device=False, **options
    ):
        self.samples, lengths = samples, [length for length, _ in samples]
        x = normal(np.random.default_rng(0), (max(lengths) if steps is None else steps, len(samples), classes), dtype)
        self.padding = np.arange(len(x))[:, None] >= lengths
        x[self.padding] = np.nan
        counts = [len(labels) for _, labels in samples]
        rows = np.array([[*labels, *[-7] * (max(counts) + 1 - len(labels))] for _, labels in samples], "int32")
        labels = rows if targets == "padded" else rows[rows >= 0]
        arrays, values = {"log_probs": x}, {"input_lengths": lengths, "target_lengths": counts}
        (arrays if on_device else values)["targets"] = labels
        super().__init__(dnn.CTCLoss(**{"reduction": "none"} | options), dtype, arrays, values)
        self.dy = np.asarray(abs(self.dy) + 0.5, x.dtype)

    def emptied(self):
        case = copy.copy(self)
        case.arrays, case.padding = {"log_probs": self.arrays["log_probs"][:, :0]}, self.padding[:, :0]
        case.values = {name: [] for name in self.values}
        case.dy = self.dy[:0] if self.dy.ndim else self.dy
        return case

    def confident(self, margin):
        """Favour one alignment of each sample by that much, as training does."""
        for n, (steps, labels) in enumerate(self.samples):
            states = [state for label in labels for state in (label, self.op.blank)] or [self.op.blank]
            self.arrays["log_probs"][range(steps), n, np.take(states, np.arange(steps) * len(states) // steps)] += (
                margin
            )
        return self

    def mistaken(self, margin):
        """Favour a random class at each step by that much, whatever the labels are."""
        x = self.arrays["log_probs"]
        x[(*np.indices(x.shape[:2]), np.random.default_rng(0).integers(x.shape[2], size=x.shape[:2]))] += margin
        return self

    def scaled(self, factor):
        self.arrays["log_probs"] *= factor
        return self

    def _arguments(self):
        options = {name: getattr(self.op, name) for name in ("blank", "reduction", "zero_infinity")}
        return self.arrays | self.values | options

    def expected_output(self):
        return reference.ctc_loss(**self._arguments())

    def expected_grads(self):
        return reference.ctc_loss_backward(self.dy, **self._arguments())._asdict()

    def check_output(self, output, inputs):
        assert_same(output, self.expected_output(), self.dtype, "the loss")

    def check_grads(self, grads):
        assert_same(grads.log_probs, self.expected_grads()["log_probs"], self.dtype, "the gradient")
        assert (
            not host(grads.log_probs)
            .reshape(*self.padding.shape, self.arrays["log_probs"].shape[-1])[self.padding]
            .any()
        )


def draw_problem(rng, dtype):
    classes, steps = rng.choice([2, 3, 6, 29]), rng.choice([1, 2, 5, 9, 16])
    blank = rng.choice([0, 0, rng.randrange(classes)])
    labels = [label for label in range(classes) if label != blank]
    samples = [
        (n, rng.choices(labels, k=rng.randint(0, n // 2 + 1))) for n in problems.lengths(rng, rng.randint(1, 4), steps)
    ]
    problem = {"samples": samples, "steps": steps, "classes": classes, "blank": blank}
    problem |= {"reduction": rng.choice(["none", "mean", "sum"])} | maybe(rng, 0.5, zero_infinity=True)
    return problem | maybe(rng, 0.3, targets="concatenated") | maybe(rng, 0.3, on_device=True)


def _cancelling(case, results, dy, stored, inner):
    """Logarithms as large as the loss are added up, and the gradient is a difference of probabilities."""
    losses = reference.ctc_loss(**case._arguments() | {"reduction": "none", "zero_infinity": True})
    terms = abs(results["grads.log_probs"]) + abs(dy)[..., None] * reference.softmax(case.arrays["log_probs"])
    return {"y": inner * len(terms), "grads.log_probs": inner * (1 + losses[:, None]) * terms}


_MARGIN = 25  # the favoured class's probability rounds to 1 in float32
_GAP = 110  # the other classes' probabilities round to 0 in float32
_FACTOR = 25  # some of them do
_RANGES = {
    "confident": lambda case: case.confident(_MARGIN),
    "certain": lambda case: case.confident(_GAP),
    "confident_against": lambda case: case.mistaken(_MARGIN),
    "certain_against": lambda case: case.mistaken(_GAP),
    "large": lambda case: ranges.change(case, "log_probs", _FACTOR),
}

DECLARATIONS = [
    Declaration(
        operation=dnn.CTCLoss,
        contract={
            "ctc_loss: ordinary": lambda dtype="float32", **options: CTCCase(dtype=dtype, **options),
            "ctc_loss: underflowing": lambda dtype="float32", **options: CTCCase(dtype=dtype, **options).mistaken(110),
            "ctc_loss: mixed": lambda dtype="float32", **options: CTCCase(
                MIXED, dtype, steps=7, **{"blank": 2, "reduction": "mean", "zero_infinity": True} | options
            ),
        },
        fuzzing=Fuzzing(
            case=CTCCase,
            draw=draw_problem,
            routes=[RouteCase("fixed_function unfused", "float32")],
            own_ranges=_RANGES,
            more_ranges=lambda problem: [*ranges.PADDED, *_RANGES, *_RANGES],
            read_once=("log_probs",),
            cancelling=_cancelling,
            spreads_nan=True,
        ),
        valid_call=(
            {},
            {"log_probs": f32(5, 2, 4), "targets": [[1, 2], [3, 1]], "input_lengths": [5, 4], "target_lengths": [2, 1]},
        ),
        support_sample=lambda dtype: call(dnn.CTCLoss(), *specs(dtype, (4, 2, 5)), [[1, 2], [3, 4]], [4, 4], [2, 2]),
        past_the_memory=lambda make: call(dnn.CTCLoss(), make(VAST, 1, 4), [1], [5], [1]),
        huge_calls=lambda: [("the limit is 65,535 steps", call(dnn.CTCLoss(), f32(2**26, 1, 4), [1], [2**26], [1]))],
        needs_cublaslt=("float64",),
    )
]
