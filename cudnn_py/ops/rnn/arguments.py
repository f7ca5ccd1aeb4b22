"""What a recurrent network takes and returns."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypedDict

from cudnn_py.descriptors.rnn_sizes import RNNSizes
from cudnn_py.ops.base.aliases import A, Array, Integers


class RNNInputs(NamedTuple):
    x: Any
    weights: Any
    h_0: Any = None
    c_0: Any = None
    lengths: Any = None
    seed: Any = None


class RNNKeywords(TypedDict, total=False):
    """The inputs after `c_0`."""

    lengths: Integers | None
    seed: int | Array | None


class RNNOutput(NamedTuple, Generic[A]):
    """The last layer's output at every position, and every layer's final states. Only an LSTM has `c_n`."""

    y: A
    h_n: A
    c_n: A | Any


class RNNSaved(NamedTuple, Generic[A]):
    """What `RNN` keeps for backward. `reserve` is opaque."""

    reserve: A


class RNNGrads(NamedTuple, Generic[A]):
    """The gradients of `RNN`. That of `weights` is packed as they are."""

    x: A | Any
    weights: A | Any
    h_0: A | Any
    c_0: A | Any


class Settings(NamedTuple):
    """The options that the route needs."""

    sizes: RNNSizes
    batch_first: bool
    dropout: float
    allow_tf32: bool
