"""Evaluating a whole graph on a user's host arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cudnn_py import _checks
from cudnn_py.arrays.view import is_device_array
from cudnn_py.errors import BadParamError
from cudnn_py.graph.evaluation.evaluator import Evaluator
from cudnn_py.graph.evaluation.matrices import in_memory, places
from cudnn_py.graph.evaluation.operands import Array
from cudnn_py.graph.structure import Structure, TensorEntry


def evaluate(
    graph: Structure, scalars: Mapping[int, bytes], named: Mapping[str, Any], outputs: Sequence[int]
) -> list[Array]:
    """Compute the tensors at the positions `outputs`, from the inputs by name."""
    given = {i: _read(tensor, named[tensor.name]) for i, tensor in enumerate(graph.tensors) if tensor.role == "input"}
    inputs = dict(given)
    for index, values in given.items():
        if (tensor := graph.tensors[index]).offsets is not None:
            where, is_used = _ragged(tensor, given[tensor.offsets])
            inputs[index] = np.where(is_used, in_memory(values, tensor.spec).take(where, mode="clip"), 0)
    evaluator, results = Evaluator(graph, scalars, inputs), []
    for index in outputs:
        tensor, values = graph.tensors[index], evaluator.all_of(index)
        if tensor.offsets is not None:
            (where, is_used), memory = _ragged(tensor, given[tensor.offsets]), in_memory(np.zeros(()), tensor.spec)
            memory[where[is_used]] = values[is_used]
            values = memory[places(tensor.spec)]
        with np.errstate(invalid="ignore"):
            results.append(values.astype(tensor.spec.dtype if tensor.spec.dtype.kind in "biu" else np.float64))
    return results


def _read(tensor: TensorEntry, given: Any) -> Array:
    if is_device_array(given) and not isinstance(given, np.ndarray):
        raise BadParamError(f"{tensor.name} is on the GPU, but must be on the host")
    if isinstance(given, range):
        _checks.require_few(tensor.name, given)
    try:
        if (values := np.asarray(given)).shape == tensor.spec.shape or values.dtype.kind in "SUO":
            return values.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError, RuntimeError):
        raise BadParamError(f"{tensor.name} is {_checks.brief(given)}, but must be an array of real numbers") from None
    raise BadParamError(f"{tensor.name} has shape {values.shape}, but the graph has it as {tensor.spec.shape}")


def _ragged(tensor: TensorEntry, offsets: Array) -> tuple[Array, Array]:
    """Find where each element lies in memory, and whether that is before the next batch entry starts."""
    spec, bounds = tensor.spec, offsets.astype(np.int64).reshape(-1, *[1] * (tensor.spec.ndim - 1))
    if bounds.min() < 0 or bounds.max() > places(spec).max() + 1 or (bounds[1:] < bounds[:-1]).any():
        raise BadParamError(f"{tensor.name} has the offsets {bounds.ravel()}, but they must rise within its memory")
    where = bounds[:-1] + places(spec)[:1]
    return where, where < bounds[1:]
