"""Making a cache key from a call's arguments, without checking them.

Two calls get the same key only if their arguments have the same structure, layouts and host values. An integer seed
and the arrays' addresses are left out, and come back beside the key.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cudnn_py import _checks
from cudnn_py.arrays.registry import array_type, readers
from cudnn_py.arrays.view import ALIGNMENT, alignment_of

_MOST_HOST_VALUES = 2**16


def read(
    values: Iterable[Any], keywords: Mapping[str, Any] | None, key: list[Any]
) -> tuple[list[Any], list[int], int, int]:
    """Extend the key by a call's arguments. Raises if no key can stand for one of them.

    Returns their arrays, those arrays' addresses, the seed or 0, and the key's length without the arrays' layouts.
    """
    arrays: list[Any] = []
    _read_structure(values, key, arrays)
    seed = 0
    if keywords:
        if (given := keywords.get("seed")) is not None and not array_type(type(given)):
            seed, keywords = _checks.integer("seed", given, 0, _checks.SEED_MAX), {**keywords, "seed": 0}
        key.append(tuple(keywords))
        _read_structure(keywords.values(), key, arrays)
    reader, length = readers[type(arrays[0])], len(key)
    if key.count(reader) == len(arrays):
        return arrays, reader(arrays, key), seed, length
    return arrays, [readers[type(array)]([array], key)[0] for array in arrays], seed, length


def layouts_in(end: Sequence[Any], addresses: Sequence[int]) -> tuple[list[Any], list[int]]:
    """From the end of a key, list each array's rank, alignment, type and device, and each one's shape and strides."""
    kinds: list[Any] = []
    numbers: list[int] = []
    for (layouts,) in end:
        for layout in layouts:
            address = addresses[len(kinds)]
            kinds.append((len(layout[0]), address % ALIGNMENT and alignment_of(address), layout[2:]))
            numbers += layout[0]
            numbers += layout[1]
    return kinds, numbers


def _read_structure(values: Iterable[Any], key: list[Any], arrays: list[Any]) -> None:
    """Extend the key by all but the arrays' layouts. Each array's reader holds its place."""
    for value in values:
        if value is None:
            key.append(None)
        elif reader := readers.get(kind := type(value)):
            key.append(reader)
            arrays.append(value)
        elif kind is int or kind is str:
            key.append(value)
        elif isinstance(value, (tuple, list)):
            key += list, len(value)
            _read_structure(value, key, arrays)
        elif kind is set or kind is frozenset:
            key.append(frozenset(map(str.__str__, value)))
        elif _is_plain_numpy(value) and value.dtype.kind in "iu" and value.size <= _MOST_HOST_VALUES:
            key += np.ndarray, value.dtype.str, value.shape, value.tobytes()
        elif array_type(kind) and kind in readers:  # the first of its class
            _read_structure((value,), key, arrays)
        else:
            raise LookupError(kind)


def _is_plain_numpy(value: object) -> bool:
    """A subclass of NumPy's array may be a device array, as Numba's managed ones are."""
    return type(value) is np.ndarray or isinstance(value, np.integer)
