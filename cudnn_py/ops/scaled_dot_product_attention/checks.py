"""Checks of scaled dot-product attention's inputs, whose arrays are specs here."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT32, FLOATS, INT32, compute_type
from cudnn_py.arrays.spec import TensorSpec, require_like
from cudnn_py.errors import BadParamError
from cudnn_py.ops.scaled_dot_product_attention.arguments import (
    FP8,
    FP8_GRADIENT_SCALES,
    FP8_SCALES,
    PER_HEAD,
    AttentionInputs,
    Extents,
    has_offsets,
    on_host,
    shape_of,
)


def check(inputs: AttentionInputs) -> None:
    _check_forms(inputs)
    extents = Extents.of(inputs)
    _check_data(inputs, extents)
    for side, total in (("q", extents.steps), ("kv", extents.keys)):
        _check_side(side, inputs, extents.batch, total)
    if inputs.page_table is not None:
        _check_pages(inputs, extents.batch)
    _check_score_terms(inputs, extents)
    for name in PER_HEAD:
        if (spec := getattr(inputs, name)) is not None:
            _check_per_head(name, spec, inputs.q)
    for name in FP8_SCALES + FP8_GRADIENT_SCALES:
        if (spec := getattr(inputs, name)) is not None:
            if inputs.q.dtype.name not in FP8:
                raise BadParamError(f"{name} is given, but it is for FP8, and q is {inputs.q.dtype}")
            if spec.size != 1 or spec.dtype != FLOAT32:
                raise BadParamError(f"{name} is {spec.dtype} {spec.shape}, but must be a single float32")


def _check_per_head(name: str, spec: TensorSpec, q: TensorSpec) -> None:
    if spec.shape != q.shape[1:2]:
        raise BadParamError(f"{name} has shape {spec.shape}, but must be {q.shape[1:2]}, one for each head of q")
    if spec.dtype not in (FLOAT32, compute_type(q.dtype)):
        raise BadParamError(f"{name} is {spec.dtype}, but must be float32, or float64 for float64 data")


def _check_forms(inputs: AttentionInputs) -> None:
    if inputs.q.dtype.name not in (*FLOATS, *FP8):
        raise BadParamError(f"q is {inputs.q.dtype}, but must be one of {', '.join((*FLOATS, *FP8))}")
    for name, side in (("q", "q"), ("k", "kv"), ("v", "kv")):
        spec, offsets = getattr(inputs, name), getattr(inputs, f"{side}_offsets")
        if offsets is not None and (len(shape := shape_of(offsets)) != 1 or shape[0] < 1):
            raise BadParamError(f"{side}_offsets has shape {shape}, but must list each sequence's start, then the end")
        if spec.ndim != (4 if offsets is None else 3):
            form = "(batch, heads, steps, size)" if offsets is None else f"(tokens, heads, size) with {side}_offsets"
            raise BadParamError(f"{name} has shape {spec.shape}, but must be {form}")
        if spec.shape[-1] < 1:
            raise BadParamError(f"{name} has shape {spec.shape}, but its vectors need a size of at least 1")
    if inputs.page_table is not None and len(shape := shape_of(inputs.page_table)) != 2:
        raise BadParamError(f"page_table has shape {shape}, but must be (batch, pages)")


def _check_data(inputs: AttentionInputs, extents: Extents) -> None:
    q, k, v = inputs.q, inputs.k, inputs.v
    first = extents.batch if inputs.kv_offsets is None and inputs.page_table is None else k.shape[0]
    require_like("k", k, TensorSpec((first, *k.shape[1:-1], q.shape[-1]), q.dtype))
    require_like("v", v, TensorSpec((*k.shape[:-1], v.shape[-1]), q.dtype))
    if extents.kv_heads < 1 or extents.heads % extents.kv_heads:
        raise BadParamError(f"k has {extents.kv_heads} heads, but that must divide q's {extents.heads}")


def _indices(name: str, value: Any, shape: tuple[Any, ...], most: Any) -> None:
    """A host sequence, whose values are checked, or an int32 device array, whose values cannot be."""
    if isinstance(value, TensorSpec):
        require_like(name, value, TensorSpec(shape, INT32))
    elif (found := len(_checks.integers(name, value, 0, most))) != shape[0]:
        raise BadParamError(f"{name} has {_checks.count(found, 'value')}, but needs {shape[0]}")


def _check_side(side: str, inputs: AttentionInputs, batch: Any, total: Any) -> None:
    names = f"{side}_lengths", f"{side}_offsets", f"max_{side}_length"
    lengths, offsets, bound = (getattr(inputs, name) for name in names)
    if lengths is not None:
        if offsets is not None:
            raise BadParamError(f"{names[0]} is given, but {names[1]} already sets the lengths")
        _indices(names[0], lengths, (batch,), total)
    if bound is not None:
        _checks.integer(names[2], bound)
        if offsets is None:
            raise BadParamError(f"{names[2]} is given, but it only bounds {names[1]}")
    if offsets is not None:
        _indices(names[1], offsets, (batch + 1,), total)
        for i, (start, stop) in enumerate(pairwise(offsets) if on_host(offsets) else ()):
            if stop < start or (bound is not None and stop - start > bound):
                most = "" if bound is None else f" and at most {names[2]}, {bound}"
                raise BadParamError(
                    f"{names[1]} gives sequence {i} the length {stop - start}, but it must be at least 0{most}"
                )


def _check_pages(inputs: AttentionInputs, batch: Any) -> None:
    table, lengths = inputs.page_table, inputs.kv_lengths
    if lengths is None:
        raise BadParamError("kv_lengths is missing, but page_table needs it")
    width, (pages, _, page_size, _) = shape_of(table)[1], inputs.k.shape
    if isinstance(table, TensorSpec):
        _indices("page_table", table, (batch, width), pages - 1)
        return
    if len(table) != batch:
        raise BadParamError(f"page_table has {_checks.count(len(table), 'row')}, but the batch has {batch}")
    for i, row in enumerate(table):
        if len(_checks.integers(f"page_table[{i}]", row, -1)) != width:
            raise BadParamError(f"page_table[{i}] has {len(row)} pages, but page_table[0] has {width}; pad with -1")
        used = -(-lengths[i] // max(page_size, 1)) if on_host(lengths) else 0
        _checks.integers(f"page_table[{i}]", row[:used], 0, pages - 1)
        _checks.integers(f"page_table[{i}]", row, -1, pages - 1)


def _check_score_terms(inputs: AttentionInputs, extents: Extents) -> None:
    scores = (extents.batch, extents.heads, extents.steps, extents.keys)
    floats = list(dict.fromkeys([inputs.q.dtype.name, compute_type(inputs.q.dtype).name]))
    for name, dtypes in (("bias", floats), ("mask", ["bool"])):
        if (spec := getattr(inputs, name)) is None:
            continue
        if has_offsets(inputs):
            raise BadParamError(f"{name} is given, but a ragged batch has no rectangle of scores; use lengths instead")
        if spec.dtype.name not in dtypes:
            hint = "; pass a boolean array as mask=, and a float one as bias="
            raise BadParamError(f"{name} is {spec.dtype}, but must be {' or '.join(dtypes)}{hint}")
        pairs = zip(reversed(spec.shape), reversed(scores), strict=False)
        if spec.ndim > 4 or any(size != 1 and size != full for size, full in pairs):
            raise BadParamError(f"{name} has shape {spec.shape}, but must broadcast to the scores' {scores}")
