"""From a call to its `Launch`: found by a key, made from one for other sizes, or else built by the full checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from cudnn_py import _checks
from cudnn_py._core.arguments import Arguments
from cudnn_py._core.cache import Cache
from cudnn_py._core.keys import layouts_in, read
from cudnn_py._core.launch import Launch
from cudnn_py._core.resizing import Templates
from cudnn_py.arrays.registry import Reader
from cudnn_py.errors import CudnnError
from cudnn_py.runtime.handle import Handle

Values = tuple[Any, ...]
Keywords = Mapping[str, Any] | None
Prepare = Callable[[Values, Keywords, object, Handle | None], tuple[Launch, Arguments]]
"""Runs every check on a call, and allocates its results."""


def dispatch(
    title: str,
    launches: Cache[Any],
    key: Any,
    prepare: Prepare,
    values: Any,
    keywords: Keywords,
    stream: object,
    handle: Handle | None,
    reader: Reader | None = None,
) -> Any:
    """Launch a call, and return its results.

    `key` is a new list of what tells this kind of call from the others in `launches`. Errors start with `title`.
    With a `reader`, the values are all arrays that it reads, and `key` already stands for their roles.
    """
    try:
        try:
            if reader is None:
                arrays, addresses, seed, length = read(values, keywords, key)
            else:
                arrays, length, seed, addresses = [*values], len(key), 0, reader(values, key)
            launch = kept = launches.find(key := tuple(key))
            if launch is None and (templates := launches.find(key[:length])):
                launch = templates.launch_for(*layouts_in(key[length:], addresses))
        except Exception:  # whatever is odd about the arguments, the checks will name it
            key, launch, arrays, length = None, None, [], 0
        if launch is not None:
            if (result := launch.call(arrays, addresses, seed, stream, handle)) is not None:
                if kept is None:  # only now, while the GPU works
                    launches.put(key, launch)
                return result
            if launch.tally and launch.tally.is_exact:
                launches.discard(key)
            else:  # only these addresses need another launch
                key = None
        return _checked(launches, key, length, arrays, *prepare(values, keywords, stream, handle))
    except (CudnnError, TypeError) as error:
        _checks.attribute(error, title)
        raise


def _checked(
    launches: Cache[Any], key: Values | None, length: int, keyed: list[Any], launch: Launch, arguments: Arguments
) -> Any:
    """Launch a call that has just passed the checks, and keep its `Launch` for the next one with this key."""
    arrays = list(arguments.arrays.values())
    given = arrays[: len(arrays) - len(arguments.allocated)]
    result = launch.call(arrays, list(launch.addresses), arguments.seed, arguments.given_stream, arguments.handle)
    # The lists differ if a host value came from an array, whose contents are no part of the key.
    if key is not None and launch.is_reusable and list(map(id, keyed)) == list(map(id, given)):
        if dynamic := launch.dynamic:
            launch.tally = dynamic.tally
            kinds, numbers = layouts_in(key[length:], launch.addresses)
            launches.put(key[:length], Templates()).learn(kinds, numbers, launch, dynamic, arguments)
        launches.put(key, launch)
    return result
