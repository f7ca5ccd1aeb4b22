"""`cudnn_py.jax` beside JAX's own attention and norm."""

from __future__ import annotations

import importlib.util
import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from harness import alternate, attempt
from report.results import JAX, OURS, Row

import cudnn_py as dnn
from sections import Case

_HEADS, _ROWS, _NORMS, _CALLS = [(4, 4096, 16, 128), (16, 1024, 12, 64)], (64, 1024), 32, 16


def cases() -> Iterator[Case]:
    """Under `jit`, in bfloat16. Causal attention runs forward and backward on (batch, steps, heads, size), beside
    `implementation="cudnn"`, and is timed until the GPU is done. The 32 layer norms of (64, 1024) follow one another,
    beside the formula in `jax.numpy`, and are timed until the call returns.
    """
    if importlib.util.find_spec("jax"):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        yield from (({"work": "attention", "shape": str(shape)}, partial(_attention, shape)) for shape in _HEADS)
        yield {"work": "norms", "shape": str(_ROWS)}, _norms


def _attention(shape: tuple[int, ...], row: Row) -> None:
    import jax

    import cudnn_py.jax

    def both(function: Any, dy: Any, *qkv: Any) -> Any:
        y, pull = jax.vjp(partial(function, is_causal=True), *qkv)
        return y, *pull(dy)

    theirs = partial(jax.nn.dot_product_attention, implementation="cudnn")
    sides = {JAX: partial(both, theirs), OURS: partial(both, cudnn_py.jax.dot_product_attention)}
    inputs = [jax.random.normal(jax.random.key(seed), shape, "bfloat16") for seed in range(4)]
    exact = both(jax.nn.dot_product_attention, *(x[-1:, :, -1:].astype("float32") for x in inputs))
    _compare(row, sides, inputs, True, lambda found: zip((x[-1:, :, -1:] for x in found), exact, strict=True))


def _norms(row: Row) -> None:
    import jax

    import cudnn_py.jax

    def layers(norm: Any, x: Any, scales: Any, biases: Any) -> Any:
        for scale, bias in zip(scales, biases, strict=True):
            x = norm(x, scale, bias)
        return x

    def formula(x: Any, scale: Any, bias: Any) -> Any:
        return (jax.nn.standardize(x.astype("float32"), epsilon=1e-5) * scale + bias).astype(x.dtype)

    values = np.random.default_rng(0).standard_normal((3, *_ROWS))
    x, scales, biases = (jax.numpy.asarray(own, "bfloat16") for own in (values[0], 1 + values[1] / 8, values[2] / 8))
    inputs = [x, [*scales[:_NORMS]], [*biases[:_NORMS]]]
    sides = {JAX: partial(layers, formula), OURS: partial(layers, partial(cudnn_py.jax.apply, dnn.LayerNorm()))}
    exact = layers(formula, x.astype("float32"), *inputs[1:])
    _compare(row, sides, inputs, False, lambda found: [(found, exact)])


def _compare(row: Row, sides: Mapping[str, Any], inputs: list[Any], waits: bool, pairs: Callable[[Any], Any]) -> None:
    import jax

    def batch(function: Any) -> float:
        jax.block_until_ready(function(*inputs))
        start = time.perf_counter()
        for _ in range(_CALLS):
            results = function(*inputs)
        returned = time.perf_counter()
        jax.block_until_ready(results)
        return ((time.perf_counter() if waits else returned) - start) / _CALLS * 1e6

    timers = {}
    for name, function in sides.items():
        with attempt(row, name):
            for found, exact in pairs((jitted := jax.jit(function))(*inputs)):
                if not (error := dnn.reference.relative_error(np.asarray(found), np.asarray(exact))) < 2e-2:
                    raise AssertionError(f"a result has a relative error of {error:.2g}")
            timers[name] = partial(batch, jitted)
    alternate(row, timers)
