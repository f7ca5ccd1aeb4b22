"""The descriptor of connectionist temporal classification."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT32, INT32
from cudnn_py.arrays.spec import packed, same_layout
from cudnn_py.descriptors.launch import Launcher, launching
from cudnn_py.descriptors.tensor import Tensor, TensorDescriptor, require_same_shape, unpair
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.faults import has_fault
from cudnn_py.runtime.handle import Handle, ask_size
from cudnn_py.runtime.owner import Owner, require_open

MAX_LABELS = 255
"""The longest target that the deterministic algorithm takes."""
MAX_AXIS = 65535

ImpossibleMode = Literal["zero", "skip"]

_MODES: dict[ImpossibleMode, int] = {"zero": c.CUDNN_CTC_ZERO_OOB_GRADIENTS, "skip": c.CUDNN_CTC_SKIP_OOB_GRADIENTS}
# The other algorithm takes longer targets, but see the fault 'ctc-non-deterministic'.
_ALGORITHM = c.CUDNN_CTC_LOSS_ALGO_DETERMINISTIC


class _Scores(Owner):
    """A `TensorDescriptor` of (steps, batch, classes), without the fourth axis that it adds for other calls."""

    def __init__(self, name: str, descriptor: TensorDescriptor) -> None:
        spec = require_open(name, descriptor, TensorDescriptor).spec
        if spec.ndim != 3 or spec.shape[2] < 2:
            raise BadParamError(f"{name} has shape {spec.shape}, but must be (T, N, C) with at least 2 classes")
        if spec.dtype != FLOAT32:
            raise NotSupportedError(f"{name} is {spec.dtype}, but cuDNN's CTC loss takes only float32")
        if max(spec.shape) > MAX_AXIS:
            raise NotSupportedError(f"{name} has shape {spec.shape}, but no axis may be longer than {MAX_AXIS:,}")
        wanted = packed(spec.shape, FLOAT32)
        if not same_layout(spec, wanted):
            raise NotSupportedError(f"{name} has strides {spec.strides}, but must be row-major")
        self._create("cudnnCreateTensorDescriptor", "cudnnDestroyTensorDescriptor")
        raw.cudnnSetTensorNdDescriptor(self, c.CUDNN_DATA_FLOAT, 3, wanted.shape, wanted.strides)


class CTCLossDescriptor(Owner):
    """The CTC loss of float32 scores (T, N, C), to which cuDNN applies a softmax, with class 0 as the blank.

    A sample needs one position for each label, and another for each label that repeats the one before it. With too
    few its cost is 0, and `impossible` says whether to "zero" its gradient or to "skip" writing that.
    """

    _shown = ("max_label_length", "impossible")
    max_label_length: int
    impossible: ImpossibleMode

    def __init__(self, *, max_label_length: int = MAX_LABELS, impossible: ImpossibleMode = "zero") -> None:
        with _checks.within("CTCLossDescriptor"):
            most = _checks.integer("max_label_length", max_label_length, 1)
            if most > MAX_LABELS:
                raise NotSupportedError(
                    f"max_label_length is {most}, but cuDNN's limit is {MAX_LABELS}; CTCLoss takes longer targets"
                )
            impossible = _checks.choice("impossible", impossible, _MODES)
            self._create("cudnnCreateCTCLossDescriptor", "cudnnDestroyCTCLossDescriptor")
            softmax = c.CUDNN_LOSS_NORMALIZATION_SOFTMAX
            raw.cudnnSetCTCLossDescriptor_v9(self, c.CUDNN_DATA_FLOAT, softmax, _MODES[impossible], most)
        self._set(max_label_length=most, impossible=impossible)

    def workspace_size(self, handle: Handle | Launcher, x: TensorDescriptor) -> int:
        """The bytes that `compute` needs."""
        with launching(self, "workspace_size", handle) as launch:
            return self._device_size(launch, _Scores("x", x))

    def compute(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        dx: Tensor,
        *,
        labels: Any,
        label_lengths: Any,
        input_lengths: Any,
        costs: Any,
        workspace: Any,
        stream: object = None,
    ) -> None:
        """Write the (N,) `costs`, and each one's gradient to `dx`. Positions past an input's length are not written.

        The concatenated `labels` and both lengths are int32 device arrays, whose values are the caller's duty:
        labels from 1 to C - 1, and from 1 to `max_label_length` of them in each sample, but no more than its length.
        """
        with launching(self, "compute", handle, stream) as launch:
            scores, shape, x_data, results = _buffers(launch, x, dx, costs)
            lengths, size = packed(shape[1:2], INT32), self._device_size(launch, scores)
            integers = (
                launch.opaque("labels", labels, lengths.nbytes, write=False, dtype=INT32),
                launch.tensor("label_lengths", label_lengths, lengths),
                launch.tensor("input_lengths", input_lengths, lengths),
            )
            scratch = launch.opaque("workspace", workspace, size)
            launch.call("cudnnCTCLoss_v8", _ALGORITHM, self, scores, x_data, *integers, *results, size, scratch)

    def host_workspace_size(
        self,
        handle: Handle | Launcher,
        x: TensorDescriptor,
        *,
        labels: Sequence[int],
        label_lengths: Sequence[int],
        input_lengths: Sequence[int],
    ) -> int:
        """The bytes that `compute_from_host` needs."""
        with launching(self, "host_workspace_size", handle) as launch:
            scores = _Scores("x", x)
            return self._host_size(launch, scores, self._checked(x.shape, labels, label_lengths, input_lengths))

    def compute_from_host(
        self,
        handle: Handle | Launcher,
        x: Tensor,
        dx: Tensor,
        *,
        labels: Sequence[int],
        label_lengths: Sequence[int],
        input_lengths: Sequence[int],
        costs: Any,
        workspace: Any,
        stream: object = None,
    ) -> None:
        """`compute` for labels and lengths on the host, which are checked. It cannot be captured in a CUDA graph."""
        with launching(self, "compute_from_host", handle, stream) as launch:
            scores, shape, x_data, results = _buffers(launch, x, dx, costs)
            integers = self._checked(shape, labels, label_lengths, input_lengths)
            size = self._host_size(launch, scores, integers)
            scratch = launch.opaque("workspace", workspace, size)
            launch.call("cudnnCTCLoss", scores, x_data, *integers, *results, _ALGORITHM, self, scratch, size)

    def _device_size(self, launch: Launcher, scores: _Scores) -> int:
        return ask_size(launch.handle, "cudnnGetCTCLossWorkspaceSize_v8", _ALGORITHM, self, scores, scores)

    def _host_size(self, launch: Launcher, scores: _Scores, integers: Sequence[object]) -> int:
        return ask_size(launch.handle, "cudnnGetCTCLossWorkspaceSize", scores, scores, *integers, _ALGORITHM, self)

    def _checked(
        self, shape: Sequence[int], labels: object, label_lengths: object, input_lengths: object
    ) -> Sequence[Sequence[int]]:
        steps, batch, classes = shape
        flat = _checks.integers("labels", labels, 1, classes - 1)
        fewest = 1 if has_fault("ctc-empty-target") else 0
        counts = _checks.integers("label_lengths", label_lengths, fewest, self.max_label_length)
        lengths = _checks.integers("input_lengths", input_lengths, 1, steps)
        for name, values in (("label_lengths", counts), ("input_lengths", lengths)):
            if len(values) != batch:
                raise BadParamError(f"{name} has {_checks.count(len(values), 'item')}, but x has a batch of {batch}")
        if len(flat) != sum(counts):
            raise BadParamError(f"labels has {_checks.count(len(flat), 'item')}, but needs {sum(counts)}")
        for n, (count, length) in enumerate(zip(counts, lengths, strict=True)):
            if count > length and has_fault("ctc-impossible"):
                raise NotSupportedError(
                    f"label_lengths[{n}] is {count}, but input_lengths[{n}] is only {length}; CTCLoss takes that"
                )
        return flat, counts, lengths


def _buffers(
    launch: Launcher, x: Tensor, dx: Tensor, costs: Any
) -> tuple[_Scores, Sequence[int], object, Sequence[object]]:
    """The C descriptor, shape and pointer of `x`, and the three arguments that take the results."""
    (x_desc, x_data), (dx_desc, dx_data) = unpair("x", x, TensorDescriptor), unpair("dx", dx, TensorDescriptor)
    scores = _Scores("x", x_desc)
    require_same_shape({"x": x_desc, "dx": dx_desc})
    results = (
        launch.tensor("costs", costs, packed(x_desc.shape[1:2], FLOAT32), write=True),
        _Scores("dx", dx_desc),
        launch.tensor("dx", dx_data, dx_desc.spec, write=True),
    )
    return scores, x_desc.shape, launch.tensor("x", x_data, x_desc.spec), results
