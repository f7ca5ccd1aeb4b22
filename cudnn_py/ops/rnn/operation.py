"""`RNN`: its options and its checks."""

# mypy: warn-return-any=False

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Unpack

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import INT32, require_float
from cudnn_py.arrays.spec import TensorSpec, byte_spec, packed, require_like
from cudnn_py.descriptors.rnn_sizes import Cell, RNNSizes
from cudnn_py.descriptors.seq_data import check_lengths
from cudnn_py.errors import BadParamError
from cudnn_py.ops.base.aliases import A, Array, Arrays, Needs, SpecLike
from cudnn_py.ops.base.contract import Route, Specs
from cudnn_py.ops.base.operation import Operation
from cudnn_py.ops.base.traits import Split, Traits, product_flops
from cudnn_py.ops.common import packing
from cudnn_py.ops.rnn.arguments import RNNGrads, RNNInputs, RNNKeywords, RNNOutput, RNNSaved, Settings
from cudnn_py.ops.rnn.fixed_function import FixedFunction
from cudnn_py.runtime.handle import Handle


@dataclass(frozen=True, kw_only=True)
class RNN(Operation):
    """Recurrent layers: `y, h_n, c_n = op(x, weights, h_0, c_0)`, where `weights` is from `pack_weights`.

    `cell` is "lstm", "gru", "tanh" or "relu". The other options and the shapes are those of `torch.nn.LSTM`:
    `x` is (positions, batch, input_size), or has the batch first, and a state is (layers * directions, batch, size).
    An initial state left out is zeros. Only an LSTM has `c_0` and `c_n`.

    Backward needs `y`. Its `dy` is the gradient of `y`, or a tuple that goes on to those of `h_n` and `c_n`.

    Keywords of a call:

    - `lengths`: each sequence's length, on the host. Padding never affects a result, and comes back as zeros.
    - `seed`: an integer or a `DropoutState`, required with `dropout`, which applies between layers in every call.

    >>> op = dnn.RNN(cell="relu", input_size=1, hidden_size=1)
    >>> one = np.ones((1, 1), "float32")
    >>> weights = op.pack_weights(weight_ih_l0=one, weight_hh_l0=one)
    >>> y, h_n, _ = op(dnn.asarray([[[1]], [[2]], [[3]]], "float32"), weights)
    >>> print(y.numpy().ravel().round(2), h_n.numpy().ravel().round(2))  # a running sum
    [1. 3. 6.] [6.]
    """

    cell: Cell = "lstm"
    input_size: int
    hidden_size: int
    num_layers: int = 1
    bias: bool = True
    batch_first: bool = False
    dropout: float = 0.0
    bidirectional: bool = False
    proj_size: int = 0

    _Inputs: ClassVar[Any] = RNNInputs
    _Saved: ClassVar[Any] = RNNSaved
    _Grads: ClassVar[Any] = RNNGrads
    _positional: ClassVar[int] = 4
    _host_names: ClassVar[tuple[str, ...]] = ("lengths", "seed")
    _route_names: ClassVar[tuple[str, ...]] = (FixedFunction.name,)

    def __call__(
        self,
        x: A,
        weights: Array,
        h_0: Array | None = None,
        c_0: Array | None = None,
        *,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[RNNKeywords],
    ) -> RNNOutput[A]:
        """Compute the output, into `out` if it is given."""
        return self._call((x, weights, h_0, c_0, out), stream, handle, keywords)

    def forward(
        self,
        x: A,
        weights: Array,
        h_0: Array | None = None,
        c_0: Array | None = None,
        *,
        out: Arrays | None = None,
        saved: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[RNNKeywords],
    ) -> tuple[RNNOutput[A], RNNSaved[A]]:
        """Compute the output, and the `saved` that `backward` takes."""
        return self._forward((x, weights, h_0, c_0, out, saved), stream, handle, keywords)

    def backward(
        self,
        dy: Array | Arrays,
        x: A,
        weights: Array,
        h_0: Array | None = None,
        c_0: Array | None = None,
        *,
        y: Array | Arrays | None = None,
        saved: Arrays,
        needs: Needs[Literal["x", "weights", "h_0", "c_0"]] | None = None,
        out: Arrays | None = None,
        stream: object = None,
        handle: Handle | None = None,
        **keywords: Unpack[RNNKeywords],
    ) -> RNNGrads[A]:
        """Compute the gradients named in `needs`, or all, from `dy` and forward's inputs and results."""
        return self._backward((x, weights, h_0, c_0, dy, y, saved, out, needs), stream, handle, keywords)

    def infer(
        self,
        x: SpecLike,
        weights: SpecLike,
        h_0: SpecLike | None = None,
        c_0: SpecLike | None = None,
        **keywords: Unpack[RNNKeywords],
    ) -> RNNOutput[TensorSpec]:
        """Give the spec of the output, from specs or arrays. It needs no GPU."""
        return self._infer_output((x, weights, h_0, c_0), keywords)

    def infer_forward(
        self,
        x: SpecLike,
        weights: SpecLike,
        h_0: SpecLike | None = None,
        c_0: SpecLike | None = None,
        **keywords: Unpack[RNNKeywords],
    ) -> tuple[RNNOutput[TensorSpec], RNNSaved[TensorSpec]]:
        """Give the specs of what `forward` returns."""
        return self._infer_forward((x, weights, h_0, c_0), keywords)

    def infer_backward(
        self,
        x: SpecLike,
        weights: SpecLike,
        h_0: SpecLike | None = None,
        c_0: SpecLike | None = None,
        *,
        needs: Needs[Literal["x", "weights", "h_0", "c_0"]] | None = None,
        **keywords: Unpack[RNNKeywords],
    ) -> RNNGrads[TensorSpec]:
        """Give the specs of what `backward` returns."""
        return self._infer_backward((x, weights, h_0, c_0), needs, keywords)

    @property
    def _Output(self) -> Any:
        return RNNOutput

    @property
    def _layer_sizes(self) -> RNNSizes:
        return RNNSizes.check(*(getattr(self, name) for name in RNNSizes._fields))

    def _check_options(self) -> dict[str, object]:
        return {
            **self._layer_sizes._asdict(),
            "batch_first": _checks.flag("batch_first", self.batch_first),
            "dropout": _checks.probability("dropout", self.dropout),
        }

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each matrix and bias that `pack_weights` takes."""
        return {name: weight.shape for name, weight in self._layer_sizes.weights.items()}

    def pack_weights(self, *, stream: object = None, handle: Handle | None = None, **weights: Any) -> Any:
        """One flat device array from matrices and biases that are named and ordered as in `torch.nn.LSTM`.

        The names are such as `weight_ih_l0` and `bias_hh_l1_reverse`. A bias left out is zeros. Host arrays are
        uploaded.
        """
        with _checks.within(type(self).__name__):
            return packing.pack(type(self).__name__, self._layer_sizes, weights, stream, handle)

    def unpack_weights(self, weights: Any, *, stream: object = None, handle: Handle | None = None) -> dict[str, Any]:
        """Copies of the matrices and biases in packed weights or their gradient, as `pack_weights` takes them."""
        with _checks.within(type(self).__name__):
            return packing.unpack(type(self).__name__, self._layer_sizes, weights, stream, handle)

    @property
    def _seeded(self) -> bool:
        return bool(self.dropout)

    def _specs(self, inputs: RNNInputs, for_backward: bool) -> Specs:
        sizes, x = self._layer_sizes, inputs.x
        require_float("x", x.dtype)
        if x.ndim != 3 or x.shape[2] != sizes.input_size:
            axes = "batch, steps" if self.batch_first else "steps, batch"
            raise BadParamError(f"x has shape {x.shape}, but must be ({axes}, {sizes.input_size})")
        steps, batch = x.shape[1::-1] if self.batch_first else x.shape[:2]
        h, c = (packed((sizes.depth, batch, size), x.dtype) for size in (sizes.h_size, sizes.hidden_size))
        if inputs.c_0 is not None and self.cell != "lstm":
            raise BadParamError(f"c_0 is given, but only an LSTM has a cell state, and cell is {self.cell!r}")
        packing.check_packed(sizes, inputs.weights)
        wanted = RNNGrads(packed(x.shape, x.dtype), packed(inputs.weights.shape, x.dtype), h, c)._asdict()
        for name, spec in wanted.items():
            if getattr(inputs, name) is None:
                wanted[name] = None
            else:
                require_like(name, getattr(inputs, name), spec)
        if isinstance(inputs.lengths, TensorSpec):
            require_like("lengths", inputs.lengths, TensorSpec((batch,), INT32))
        elif inputs.lengths is not None:
            check_lengths("lengths", inputs.lengths, batch, 1, steps)
        output = RNNOutput(packed((*x.shape[:2], sizes.out_size), x.dtype), h, c if self.cell == "lstm" else None)
        return Specs(output, RNNSaved(byte_spec(None)), RNNGrads(**wanted))

    @property
    def _traits(self) -> Traits:
        batch = 0 if self.batch_first else 1
        split = Split({"x": batch, "h_0": 1, "c_0": 1, "lengths": 0}, (batch, 1, 1))
        return Traits(needs_outputs=("y",), seeds_on_host=True, splits=lambda inputs: [split], flops=self._flops)

    def _flops(self, inputs: RNNInputs, needs: Collection[str] | None) -> Any:
        """Backward always passes the gradient back through the steps."""
        terms = sum(math.prod(shape) for shape in self.weight_shapes.values() if len(shape) == 2)
        terms *= math.prod(inputs.x.shape[:2])
        return product_flops(terms, ("x", "weights"), None if needs is None else {"x", *needs})

    def _routes(self, inputs: RNNInputs) -> Sequence[Route]:
        dropout = self.dropout if self.num_layers > 1 else 0.0
        return [FixedFunction(Settings(self._layer_sizes, self.batch_first, dropout, self.allow_tf32), inputs.x)]
