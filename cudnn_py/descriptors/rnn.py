"""The RNN descriptor, which leads the `cudnnRNN*` calls."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import cudnn_ctypes as c
from cudnn_py import _checks, raw
from cudnn_py.arrays.dtypes import FLOAT32, DType, as_dtype, compute_type, cudnn_type
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.descriptors.dropout import BlankDropout, DropoutDescriptor
from cudnn_py.descriptors.launch import Launcher, launching
from cudnn_py.descriptors.rnn_data import RNNDataDescriptor, require_rnn_type
from cudnn_py.descriptors.rnn_sizes import Cell, RNNSizes
from cudnn_py.descriptors.tensor import MAX_ELEMENTS, TensorDescriptor, unpair
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.runtime.handle import Handle, ask, ask_size
from cudnn_py.runtime.owner import Owner, require_open

MAX_HIDDEN_SIZE = 65535
"""cuDNN describes more, but its kernels are not known to take it."""
ANY_ADDRESS = 4096
"""For the queries that want an address on the device, but never read from it."""

Sequences: TypeAlias = tuple[RNNDataDescriptor, Any]

_CELLS = {"lstm": c.CUDNN_LSTM, "gru": c.CUDNN_GRU, "tanh": c.CUDNN_RNN_TANH, "relu": c.CUDNN_RNN_RELU}


class RNNBufferSizes(NamedTuple):
    """In bytes."""

    weights: int
    workspace: int
    reserve: int


class _BackwardArguments(NamedTuple):
    descriptor: RNNDescriptor
    x: Sequences
    y: Sequences
    h_0: Any
    workspace: Any
    reserve: Any


@dataclass(frozen=True)
class RNNDataGradientsDone:
    """What `backward_data` returns and `backward_weights` takes, since it is wrong in any other order."""

    _used: _BackwardArguments


class _NoDropout(Owner):
    """A dropout descriptor that is never set. It drops nothing, and needs no GPU."""

    def __init__(self) -> None:
        self._create("cudnnCreateDropoutDescriptor", "cudnnDestroyDropoutDescriptor")


class RNNDescriptor(Owner):
    """A recurrent network, run by cuDNN's standard algorithm. The sizes and options mean what they do in `RNN`.

    The methods are cuDNN's calls as they are. A state, or its gradient, is a row-major buffer of
    (layers * directions, batch, size). One that is read may be None for zeros, and one that is written may be None
    if it is not wanted. Dropout applies only in training, that is, with a `reserve`.
    """

    _shown = ("dtype", *RNNSizes._fields)
    dtype: DType
    cell: Cell
    input_size: int
    hidden_size: int
    num_layers: int
    bias: bool
    bidirectional: bool
    proj_size: int
    dropout: BlankDropout | None
    _sizes: RNNSizes

    def __init__(
        self,
        dtype: object,
        *,
        cell: Cell = "lstm",
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        bidirectional: bool = False,
        proj_size: int = 0,
        dropout: BlankDropout | None = None,
        allow_tf32: bool = False,
    ) -> None:
        with _checks.within("RNNDescriptor"):
            dtype = as_dtype(dtype)
            require_rnn_type(dtype)
            sizes = RNNSizes.check(cell, input_size, hidden_size, num_layers, bias, bidirectional, proj_size)
            if sizes.hidden_size > MAX_HIDDEN_SIZE:
                raise NotSupportedError(f"hidden_size is {sizes.hidden_size:,}, but the limit is {MAX_HIDDEN_SIZE:,}")
            if (count := sizes.weight_count) > MAX_ELEMENTS:
                raise NotSupportedError(f"these sizes make {count:,} weights, but the limit is {MAX_ELEMENTS:,}")
            # Default math gives float32 only the accuracy of TF32.
            exact = not _checks.flag("allow_tf32", allow_tf32) and dtype == FLOAT32
            fastest = c.CUDNN_TENSOR_OP_MATH if dtype.itemsize == 2 else c.CUDNN_DEFAULT_MATH
            kind = BlankDropout if isinstance(dropout, BlankDropout) else DropoutDescriptor
            held = (_NoDropout() if dropout is None else require_open("dropout", dropout, kind))._as_parameter_
            self._create("cudnnCreateRNNDescriptor", "cudnnDestroyRNNDescriptor", parents=held)
            raw.cudnnSetRNNDescriptor_v8(
                self,
                c.CUDNN_RNN_ALGO_STANDARD,
                _CELLS[sizes.cell],
                c.CUDNN_RNN_DOUBLE_BIAS if sizes.bias else c.CUDNN_RNN_NO_BIAS,
                c.CUDNN_BIDIRECTIONAL if sizes.bidirectional else c.CUDNN_UNIDIRECTIONAL,
                c.CUDNN_LINEAR_INPUT,
                cudnn_type(dtype),
                cudnn_type(compute_type(dtype)),
                c.CUDNN_FMA_MATH if exact else fastest,
                sizes.input_size,
                sizes.hidden_size,
                sizes.h_size,
                sizes.num_layers,
                held,
                c.CUDNN_RNN_PADDED_IO_ENABLED,
            )
        self._set(dtype=dtype, dropout=dropout, _sizes=sizes, **sizes._asdict())

    def weight_size(self, handle: Handle | Launcher) -> int:
        """The bytes of the weights, and of their gradient."""
        with launching(self, "weight_size", handle) as launch:
            return ask_size(launch.handle, "cudnnGetRNNWeightSpaceSize", self)

    def weight_layout(self, handle: Handle | Launcher) -> dict[str, list[tuple[int, TensorSpec]]]:
        """Where cuDNN expects each matrix and bias, by its name in `RNN.pack_weights`.

        Each gate's rows are an item: their offset in elements, and their spec.
        """
        gates, layout = self._sizes.gates, dict[str, list[tuple[int, TensorSpec]]]()
        kinds = ["ih"] * gates + ["hh"] * gates + ["hr"] * bool(self.proj_size)  # in cuDNN's numbering
        with launching(self, "weight_layout", handle) as launch:
            size = self.weight_size(launch)
            matrix, bias = ((TensorDescriptor((1,), self.dtype), ctypes.c_void_p()) for _ in range(2))
            results = matrix[0], ctypes.byref(matrix[1]), bias[0], ctypes.byref(bias[1])
            for layer, suffix in enumerate(self._sizes.suffixes()):
                for number, kind in enumerate(kinds):
                    ask(launch.handle, "cudnnGetRNNWeightParams", self, layer, size, ANY_ADDRESS, number, *results)
                    layout.setdefault(f"weight_{kind}{suffix}", []).append(_place(*matrix, rank=2))
                    if self.bias and kind != "hr":
                        layout.setdefault(f"bias_{kind}{suffix}", []).append(_place(*bias, rank=1))
        return layout

    def buffer_sizes(self, handle: Handle | Launcher, x: RNNDataDescriptor, *, training: bool = True) -> RNNBufferSizes:
        """The bytes that the calls need. They depend on the layout and the lengths of `x`, as well as on its shape."""
        with launching(self, "buffer_sizes", handle) as launch:
            return self._buffer_sizes(
                launch, require_open("x", x, RNNDataDescriptor), _checks.flag("training", training)
            )

    def forward(
        self,
        handle: Handle | Launcher,
        x: Sequences,
        y: Sequences,
        *,
        weights: Any,
        h_0: Any = None,
        c_0: Any = None,
        h_n: Any = None,
        c_n: Any = None,
        workspace: Any = None,
        reserve: Any = None,
        stream: object = None,
    ) -> None:
        """Write `y`, `h_n` and `c_n`. With a `reserve`, also keep there what backward needs."""
        with launching(self, "forward", handle, stream) as launch:
            (x_desc, x_data), (y_desc, y_data) = self._pairs(x, y)
            training = reserve is not None
            if training and self.dropout is not None:
                launch.opaque("the dropout state", self.dropout.state, 0)
            sizes = self._buffer_sizes(launch, x_desc, training)
            launch.call(
                "cudnnRNNForward",
                self,
                _mode(training),
                None,  # cuDNN 9 takes the lengths from the descriptors alone
                x_desc,
                launch.tensor("x", x_data, x_desc.spec),
                y_desc,
                launch.tensor("y", y_data, y_desc.spec, write=True),
                *self._states(launch, x_desc, "h", "h_n", h_0=h_0, h_n=h_n),
                *self._states(launch, x_desc, "c", "c_n", c_0=c_0, c_n=c_n),
                sizes.weights,
                launch.opaque("weights", weights, sizes.weights, write=False, dtype=self.dtype),
                *_spaces(launch, sizes, workspace, reserve),
            )

    def backward_data(
        self,
        handle: Handle | Launcher,
        x: Sequences,
        y: Sequences,
        dy: Any,
        *,
        dx: Any,
        weights: Any,
        h_0: Any = None,
        c_0: Any = None,
        dh_n: Any = None,
        dc_n: Any = None,
        dh_0: Any = None,
        dc_0: Any = None,
        workspace: Any = None,
        reserve: Any,
        stream: object = None,
    ) -> RNNDataGradientsDone:
        """Write `dx`, `dh_0` and `dc_0`. `dy` is laid out like `y`, and `dx` like `x`, but its padding may be junk.

        This changes forward's `reserve`, which then serves only `backward_weights`.
        """
        with launching(self, "backward_data", handle, stream) as launch:
            (x_desc, x_data), (y_desc, y_data) = self._pairs(x, y)
            launch.tensor("x", x_data, x_desc.spec)  # backward_weights reads it, so nothing may be written over it
            sizes = self._buffer_sizes(launch, x_desc, True)
            launch.call(
                "cudnnRNNBackwardData_v8",
                self,
                None,
                y_desc,
                launch.tensor("y", y_data, y_desc.spec),
                launch.tensor("dy", dy, y_desc.spec),
                x_desc,
                launch.tensor("dx", dx, x_desc.spec, write=True),
                *self._states(launch, x_desc, "h", "dh_0", h_0=h_0, dh_n=dh_n, dh_0=dh_0),
                *self._states(launch, x_desc, "c", "dc_0", c_0=c_0, dc_n=dc_n, dc_0=dc_0),
                sizes.weights,
                launch.opaque("weights", weights, sizes.weights, write=False, dtype=self.dtype),
                *_spaces(launch, sizes, workspace, reserve),
            )
        return RNNDataGradientsDone(_BackwardArguments(self, x, y, h_0, workspace, reserve))

    def backward_weights(
        self, handle: Handle | Launcher, done: RNNDataGradientsDone, *, dweights: Any, stream: object = None
    ) -> None:
        """Add to `dweights`, which cuDNN cannot overwrite. `done` is the result of `backward_data`."""
        with launching(self, "backward_weights", handle, stream) as launch:
            used = done._used if isinstance(done, RNNDataGradientsDone) else None  # noqa: SLF001
            if used is None or used.descriptor is not self:
                raise BadParamError("done must be what this descriptor's backward_data returned")
            (x_desc, x_data), (y_desc, y_data) = self._pairs(used.x, used.y)
            sizes = self._buffer_sizes(launch, x_desc, True)
            launch.call(
                "cudnnRNNBackwardWeights_v8",
                self,
                c.CUDNN_WGRAD_MODE_ADD,
                None,
                x_desc,
                launch.tensor("x", x_data, x_desc.spec),
                *self._states(launch, x_desc, "h", "", h_0=used.h_0),
                y_desc,
                launch.tensor("y", y_data, y_desc.spec),
                sizes.weights,
                launch.opaque("dweights", dweights, sizes.weights, dtype=self.dtype),
                *_spaces(launch, sizes, used.workspace, used.reserve),
            )

    def _buffer_sizes(self, launch: Launcher, x: RNNDataDescriptor, training: bool) -> RNNBufferSizes:
        self._require_vectors("x", x, self.input_size)
        if (elements := x.spec.size // self.input_size * self._sizes.step_elements) > MAX_ELEMENTS:
            raise NotSupportedError(
                f"x has shape {x.shape}, which makes {elements:,} values in the gates, "
                f"but the limit is {MAX_ELEMENTS:,}"
            )
        workspace, reserve = ctypes.c_size_t(), ctypes.c_size_t()
        ask(launch.handle, "cudnnGetRNNTempSpaceSizes", self, _mode(training), x, workspace, reserve)
        return RNNBufferSizes(self.weight_size(launch), workspace.value, reserve.value if training else 0)

    def _require_vectors(self, name: str, data: RNNDataDescriptor, size: int) -> None:
        if data.dtype != self.dtype:
            raise BadParamError(f"{name} is {data.dtype}, but the network is {self.dtype}")
        if data.shape[-1] != size:
            raise BadParamError(f"{name} has shape {data.shape}, but the network needs vectors of {size} there")

    def _pairs(self, x: Sequences, y: Sequences) -> tuple[Sequences, Sequences]:
        x, y = unpair("x", x, RNNDataDescriptor), unpair("y", y, RNNDataDescriptor)
        self._require_vectors("y", y[0], self._sizes.out_size)
        for name, found, wanted in (
            ("layout", y[0].layout, x[0].layout),
            ("leading axes", y[0].shape[:-1], x[0].shape[:-1]),
            ("lengths", y[0].lengths, x[0].lengths),
        ):
            if found != wanted:
                raise BadParamError(f"y has the {name} {_checks.brief(found)}, but x has {_checks.brief(wanted)}")
        return x, y

    def _states(self, launch: Launcher, x: RNNDataDescriptor, kind: str, written: str, **buffers: Any) -> list[object]:
        """The descriptor of h or of c, and then the pointers that share it."""
        size = self._sizes.h_size if kind == "h" else self.hidden_size
        descriptor = TensorDescriptor((self._sizes.depth, len(x.lengths), size), self.dtype)
        arguments: list[object] = [descriptor]
        for name, buffer in buffers.items():
            if buffer is not None and kind == "c" and self.cell != "lstm":
                raise BadParamError(f"{name} is given, but only an LSTM has a cell state, and cell is {self.cell!r}")
            arguments.append(launch.optional(name, buffer, descriptor.spec, write=name == written))
        return arguments


def sizes_of(network: RNNDescriptor) -> RNNSizes:
    return network._sizes  # noqa: SLF001


def _mode(training: bool) -> int:
    return c.CUDNN_FWD_MODE_TRAINING if training else c.CUDNN_FWD_MODE_INFERENCE


def _spaces(launch: Launcher, sizes: RNNBufferSizes, workspace: Any, reserve: Any) -> tuple[object, ...]:
    scratch = launch.opaque("workspace", workspace, sizes.workspace)
    return sizes.workspace, scratch, sizes.reserve, launch.opaque("reserve", reserve, sizes.reserve)


def _place(found: TensorDescriptor, address: ctypes.c_void_p, rank: int) -> tuple[int, TensorSpec]:
    """cuDNN describes a matrix as (1, rows, columns), and a bias as (1, rows, 1)."""
    shape, strides = (ctypes.c_int * 3)(), (ctypes.c_int * 3)()
    raw.cudnnGetTensorNdDescriptor(found, 3, ctypes.byref(ctypes.c_int()), ctypes.byref(ctypes.c_int()), shape, strides)
    offset = ((address.value or 0) - ANY_ADDRESS) // found.dtype.itemsize
    return offset, TensorSpec(shape[1 : 1 + rank], found.dtype, strides[1 : 1 + rank])
