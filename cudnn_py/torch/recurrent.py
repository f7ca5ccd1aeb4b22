"""Running a `torch.nn.LSTM`, `GRU` or `RNN` on its own parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from cudnn_py.errors import BadParamError
from cudnn_py.ops.dropout.operation import Dropout
from cudnn_py.ops.rnn.operation import RNN
from cudnn_py.torch import autocast, flags
from cudnn_py.torch.arguments import operation, require_dense
from cudnn_py.torch.dispatch import apply

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


def rnn(module: torch.nn.RNNBase, input: Any, hx: Any = None) -> tuple[Any, Any]:
    """What `module(input, hx)` gives, for a `torch.nn.LSTM`, `nn.GRU` or `nn.RNN`, with its parameters' gradients.

    `input` may be batched, unbatched or a `PackedSequence`. The module's hooks do not run.
    """
    if not isinstance(module, torch.nn.RNNBase):
        raise TypeError(f"rnn: module must be a torch.nn.LSTM, GRU or RNN, not {type(module).__name__}")
    count = 2 if module.mode == "LSTM" else 1
    states = [] if hx is None else list(hx) if isinstance(hx, (tuple, list)) else [hx]
    if states and len(states) != count:
        raise BadParamError(f"rnn: hx must be {'(h_0, c_0)' if count == 2 else 'one tensor'} for {module.mode}")
    if isinstance(input, PackedSequence):
        y, finals = _on_packed(module, input, states)
    else:
        require_dense("rnn", input)
        if input.dim() == 2:
            y, finals = _layers(module, input.unsqueeze(1), [state.unsqueeze(1) for state in states])
            y, finals = y.squeeze(1), [final.squeeze(1) for final in finals]
        elif module.batch_first and input.dim() == 3:  # PyTorch's output is such a view too
            y, finals = _layers(module, input.transpose(0, 1), states)
            y = y.transpose(0, 1)
        else:
            y, finals = _layers(module, input, states)
    return y, tuple(finals) if count == 2 else finals[0]


def _on_packed(module: Any, packed: Any, states: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The data has its sequences from longest to shortest, and the states have them in the caller's order."""
    x, lengths = pad_packed_sequence(PackedSequence(packed.data, packed.batch_sizes))
    if packed.sorted_indices is not None:
        states = [state.index_select(1, packed.sorted_indices) for state in states]
    y, finals = _layers(module, x, states, lengths)
    if packed.unsorted_indices is not None:
        finals = [final.index_select(1, packed.unsorted_indices) for final in finals]
    return packed._replace(data=pack_padded_sequence(y, lengths).data), finals


def _layers(module: Any, x: Any, states: Sequence[Any], lengths: Any = None) -> tuple[Any, list[Any]]:
    """cuDNN's own dropout between layers cannot follow PyTorch's generator, so with dropout they run one by one."""
    x, *states = autocast.to_lower_precision(x, *states)
    if not (module.training and module.dropout and module.num_layers > 1):
        return _run(module, 0, module.num_layers, x, states, lengths)
    directions, finals = 1 + module.bidirectional, []
    for state in states:
        if state.shape[:1] != (depth := module.num_layers * directions,):
            raise BadParamError(f"rnn: a state has shape {tuple(state.shape)}, but its first size must be {depth}")
    for layer in range(module.num_layers):
        x = apply(operation(Dropout, rate=module.dropout), x) if layer else x
        own = [state[layer * directions : (layer + 1) * directions] for state in states]
        x, final = _run(module, layer, 1, x, own, lengths)
        finals.append(final)
    return x, [torch.cat(parts) for parts in zip(*finals, strict=True)]


def _run(module: Any, first: int, count: int, x: Any, states: Sequence[Any], lengths: Any) -> tuple[Any, list[Any]]:
    directions = ("", "_reverse")[: 1 + module.bidirectional]
    op = operation(
        RNN,
        cell=_CELLS[module.mode],
        input_size=(module.proj_size or module.hidden_size) * len(directions) if first else module.input_size,
        hidden_size=module.hidden_size,
        num_layers=count,
        bias=bool(module.bias),
        bidirectional=bool(module.bidirectional),
        proj_size=module.proj_size,
        allow_tf32=flags.get("rnn"),
    )
    # This is what `pack_weights` gives, in steps that autograd can follow.
    matrices = ("weight_ih", "weight_hh", "weight_hr")[: 3 if module.proj_size else 2]
    parts = [
        getattr(module, f"{name}_l{layer}{direction}").flatten()
        for names in (matrices, ("bias_ih", "bias_hh") if module.bias else ())
        for layer in range(first, first + count)
        for direction in directions
        for name in names
    ]
    y, *finals = apply(op, x, *autocast.to_lower_precision(torch.cat(parts)), *states, lengths=lengths)
    return y, [final for final in finals if final is not None]
