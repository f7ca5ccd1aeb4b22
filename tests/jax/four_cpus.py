"""How calls are cut, on four CPU devices: `python -m tests.jax.four_cpus`.

Formulas in `jax.numpy` take the place of each device's launch. So this shows which part each device gets, and that the
parts are joined rightly, but nothing about cuDNN.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import mlir
from jax.sharding import AxisType, NamedSharding

import cudnn_py as dnn
import cudnn_py.jax as ours
from cudnn_py.jax import launch

P, NORM, launched = jax.P, dnn.RMSNorm(eps=1e-3), []


def norm(x, scale):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-3) * scale


def attention(q, k, v, bias):
    return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), bias).swapaxes(1, 2)


def dropout(x, seed):
    return x * jax.random.bernoulli(jax.random.key(seed.sum()), 0.5, x.shape) * 2


def stand_in(*given, call, names):
    arrays = dict(zip(names, given, strict=True))
    inputs = {name: array for name, array in arrays.items() if "." not in name}
    formula = {dnn.RMSNorm: norm, dnn.ScaledDotProductAttention: attention, dnn.Dropout: dropout}[type(call.op)]
    launched.append((call.part, inputs["x" if "x" in inputs else "q"].shape))
    y, pull = jax.vjp(lambda inputs: formula(**inputs), inputs)
    found = {f"d.{name}": grad for name, grad in pull(arrays["dy.y"])[0].items()} if call.needs else {"y.y": y}
    specs = call.results(call.inputs(arrays), 0)
    return [found[name] if name in found else jnp.zeros_like(y, s.dtype, s.shape) for name, s in specs.items()]


def with_gradients(function):
    def both(*inputs):
        y, pull = jax.vjp(function, *inputs)
        return y, pull(jnp.cos(y))

    return both


def check(mine, theirs, inputs, local, placed=None, gathers=False):
    launched.clear()
    jax.clear_caches()
    compiled = jax.jit(with_gradients(mine)).lower(*(placed or inputs)).compile()
    found = compiled(*(placed or inputs))
    assert set(launched) == {("forward", local), ("backward", local)}, launched
    assert ("all-gather" in compiled.as_text()) == gathers
    with jax.set_mesh(None):
        expected = jax.jit(with_gradients(theirs))(*inputs)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)


def place(mesh, arrays, *specs):
    return [jax.device_put(x, NamedSharding(mesh, spec)) for x, spec in zip(arrays, specs, strict=True)]


def our_norm(x, scale):
    return ours.apply(NORM, x, scale)


def our_attention(q, k, v, bias):
    return ours.dot_product_attention(q, k, v, bias)


def main():
    mlir.register_lowering(launch._primitive, mlir.lower_fun(stand_in), platform="cpu")
    rng = np.random.default_rng(0)
    rows = [rng.standard_normal(shape, "float32") for shape in ((4, 6, 8), (8,))]
    heads = [rng.standard_normal(shape, "float32") for shape in ((4, 5, 4, 8), *[(4, 6, 2, 8)] * 2, (1, 4, 5, 6))]
    by_both = *[P("data", None, "model")] * 3, P(None, "model")
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2, 2), ("data", "model"), (kind, kind))
        with jax.set_mesh(mesh if kind == AxisType.Explicit else None):
            check(our_norm, norm, rows, (2, 3, 8), place(mesh, rows, P("data", "model"), P()))
            check(our_norm, norm, rows, (2, 6, 8), place(mesh, rows, P("data", None, "model"), P()), gathers=True)
            check(our_attention, jax.nn.dot_product_attention, heads, (2, 2, 5, 8), place(mesh, heads, *by_both))

    with jax.set_mesh(mesh):
        by_hand = jax.shard_map(our_norm, in_specs=(P("data"), P()), out_specs=P("data"))
        check(by_hand, norm, rows, (2, 6, 8), place(mesh, rows, P("data"), P()))
        mapped = (jax.vmap(own, (0, None)) for own in (our_norm, norm))
        check(*mapped, rows, (12, 8), place(mesh, rows, P("data"), P()))
        found = jax.jit(jax.vmap(with_gradients(our_norm), (0, None)))(*place(mesh, rows, P("data"), P()))
        assert found[1][1].sharding.spec[0] == "data"
        [ones] = place(mesh, [np.ones((2, 64), "float32")], P("data"))
        first, second = np.asarray(ours.apply(dnn.Dropout(), ones, seed=jax.random.key(0)))
        assert (first != second).any(), "the devices dropped the same elements"

    # The mapped axis joins the batch. The scale's gradient for each item takes a loop.
    check(jax.vmap(our_norm, (1, None)), jax.vmap(norm, (1, None)), rows, (24, 8))
    launched.clear()
    found, expected = (jax.vmap(with_gradients(own), (0, None))(*rows) for own in (our_norm, norm))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), found, expected)
    assert ("backward", (6, 8)) in launched
    print("all right")


if __name__ == "__main__":
    main()
