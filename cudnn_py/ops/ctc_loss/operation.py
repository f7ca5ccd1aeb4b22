"""`CTCLoss`: its options, its checks and its choice of route."""

# mypy: warn-return-any=False

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT64, compute_type, require_float
from cudnn_py.arrays.spec import TensorSpec, packed
from cudnn_py.descriptors.ctc_loss import MAX_AXIS
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Integers, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.ctc_loss.arguments import (
    CTCLossGrads,
    CTCLossInputs,
    CTCLossSaved,
    Reduction,
    Settings,
    check_length_shapes,
    check_samples,
    unread_lengths,
)
from cudnn_py.ops.ctc_loss.route import FixedFunction, Unfused
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class CTCLoss(Operation):
    """Connectionist temporal classification: `op(log_probs, targets, input_lengths, target_lengths)`.

    `log_probs` is (T, N, C), for T positions, N samples and C classes, or (T, C) for one sample. It goes through a
    log-softmax over its classes, which leaves log-probabilities as they are, so logits serve too. The gradient
    includes that log-softmax, as PyTorch's does.

    `targets` is (N, S) with padding, or all samples' labels concatenated: on the host, or an int32 device array.
    Both lengths are host sequences. Positions past an input's length never affect a result, and have a gradient of 0.

    The call and `forward` may wait for their stream, since they read back a check of cuDNN's accuracy.

    - `blank`: the class that stands for no label.
    - `reduction`: "mean" divides each loss by its target's length (at least 1) and averages those; "sum"; or "none".
    - `zero_infinity`: a sample that cannot be aligned has a loss and gradient of 0, instead of inf and NaN.

    >>> log_probs = dnn.asarray(np.log(np.full((2, 1, 2), 0.5)), "float32")
    >>> loss = dnn.CTCLoss()(log_probs, targets=[[1]], input_lengths=[2], target_lengths=[1])
    >>> round(loss.numpy().item(), 2)  # -log(3 / 4), as three of the four paths spell the target
    0.29
    """

    blank: int = 0
    reduction: Reduction = "mean"
    zero_infinity: bool = False

    _Inputs: ClassVar[Any] = CTCLossInputs
    _Saved: ClassVar[Any] = CTCLossSaved
    _Grads: ClassVar[Any] = CTCLossGrads
    _positional: ClassVar[int] = 4
    _host_names: ClassVar[tuple[str, ...]] = ("targets", "input_lengths", "target_lengths")
    _route_names: ClassVar[tuple[str, ...]] = (FixedFunction.name, Unfused.name)

    def __call__(
        self,
        log_probs: A,
        targets: Integers,
        input_lengths: Integers,
        target_lengths: Integers,
        *,
        out: Array | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> A:
        """Compute the output, into `out` if it is given."""
        return self._call((log_probs, targets, input_lengths, target_lengths, out), stream, handle)

    def forward(
        self,
        log_probs: A,
        targets: Integers,
        input_lengths: Integers,
        target_lengths: Integers,
        *,
        out: Array | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> tuple[A, CTCLossSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((log_probs, targets, input_lengths, target_lengths, out, saved), stream, handle)

    def backward(
        self,
        dy: Array,
        log_probs: A,
        targets: Integers,
        input_lengths: Integers,
        target_lengths: Integers,
        *,
        y: Array | None = None,
        saved: Arrays,
        needs: Needs[Literal["log_probs"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
    ) -> CTCLossGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward(
            (log_probs, targets, input_lengths, target_lengths, dy, y, saved, out, needs), stream, handle
        )

    def infer(
        self, log_probs: SpecLike, targets: Integers, input_lengths: Integers, target_lengths: Integers
    ) -> TensorSpec:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((log_probs, targets, input_lengths, target_lengths))

    def infer_forward(
        self, log_probs: SpecLike, targets: Integers, input_lengths: Integers, target_lengths: Integers
    ) -> tuple[TensorSpec, CTCLossSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((log_probs, targets, input_lengths, target_lengths))

    def infer_backward(
        self,
        log_probs: SpecLike,
        targets: Integers,
        input_lengths: Integers,
        target_lengths: Integers,
        *,
        needs: Needs[Literal["log_probs"]] | None = None,
    ) -> CTCLossGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((log_probs, targets, input_lengths, target_lengths), needs)

    def _check_options(self) -> dict[str, object]:
        return {
            "blank": _checks.integer("blank", self.blank),
            "reduction": _checks.choice("reduction", self.reduction, ("none", "mean", "sum")),
            "zero_infinity": _checks.flag("zero_infinity", self.zero_infinity),
        }

    def _specs(self, inputs: CTCLossInputs, for_backward: bool) -> Specs:
        x = inputs.log_probs
        require_float("log_probs", x.dtype)
        if x.ndim not in (2, 3):
            raise BadParamError(f"log_probs has shape {x.shape}, but must be (T, N, C) or (T, C)")
        if self.blank >= x.shape[-1]:
            raise BadParamError(f"blank is {self.blank}, but must be below the {x.shape[-1]} classes of log_probs")
        if unread_lengths(inputs):  # enough for a tracer's shapes, though no route takes them
            check_length_shapes(inputs)
        else:
            check_samples(inputs, self.blank)
        return Specs(
            packed(x.shape[1:-1] if self.reduction == "none" else (), x.dtype),
            CTCLossSaved(packed(x.shape, compute_type(x.dtype))),
            CTCLossGrads(packed(x.shape, x.dtype)),
        )

    def _routes(self, inputs: CTCLossInputs) -> Sequence[Route]:
        if names := unread_lengths(inputs):
            raise NotSupportedError(
                f"{names[0]} is a device array, but is needed on the host; pass a list or a NumPy array"
            )
        settings, x = Settings(self.blank, self.reduction, self.zero_infinity, self.allow_tf32), inputs.log_probs
        if x.dtype == FLOAT64 or x.shape[-1] > MAX_AXIS:
            return [Unfused(settings)]
        return [FixedFunction(settings), Unfused(settings)]
