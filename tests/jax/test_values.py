"""On a GPU: `apply` of every operation under JAX's transforms, beside the NumPy references."""

import re

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.ops.base.contract import arguments_of
from tests.helpers import assert_close
from tests.ops.cases import each
from tests.ops.discovery import CONTRACT_CASES as CASES
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.stress.memory import host_use

jax = pytest.importorskip("jax", minversion="0.10")

import cudnn_py.jax as ours  # noqa: E402

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("jax")]
jnp = jax.numpy


def case_named(name):
    case = CASES[name]()
    return case.with_options(update="return") if case.op._updates else case


def passes(case, wrap=lambda function: function, **keywords):
    """Make a function from the arrays and dy to the output and the gradients."""
    kind = arguments_of(type(case.op))[2].kind

    def both(arrays, dy):
        def function(leaves):
            return ours.apply(case.op, **arrays | leaves, **case.values, **keywords)

        output, pull = jax.vjp(wrap(function), {name: x for name, x in arrays.items() if name in kind._fields})
        if isinstance(output, tuple):
            given = [*dy, None, None] if isinstance(dy, tuple) else [dy, None, None]
            pairs = zip(output, given, strict=False)
            dy = output._make(y if y is None else jnp.zeros_like(y) if own is None else own for y, own in pairs)
        return output, kind._make(map(pull(dy)[0].get, kind._fields))

    return both


def check(case, results):
    output, grads = jax.tree.map(np.asarray, results)
    case.check_output(output, case.arrays)
    case.check_grads(grads)


def stacked(x):
    return np.stack([np.roll(x, 1, -1) if np.ndim(x) else -x, x])


@pytest.mark.parametrize("name", CASES)
def test_output_and_gradients(name):
    case = case_named(name)
    check(case, jax.jit(passes(case))(case.arrays, case.dy))
    case.check_output(each(np.asarray, ours.apply(case.op, **case.arrays, **case.values)), case.arrays)


@pytest.mark.parametrize("name", CASES)
def test_vmap(name):
    case = case_named(name)
    both = passes(case)
    mapped = jax.jit(jax.vmap(lambda lead, dy: both(case.arrays | {case.lead: lead}, dy)))
    results = mapped(stacked(case.arrays[case.lead]), each(stacked, case.dy))
    check(case, jax.tree.map(lambda x: x[1], results))


SOME = ["batch norm, fused", "convolution: residual", "dot product with sinks", "norms: add and rms", "pooling: max"]


@pytest.mark.parametrize("name", SOME)
def test_scan_remat_and_shard_map(name):
    case = case_named(name)
    both, mesh = passes(case, jax.checkpoint), jax.make_mesh((1,), ("one",))

    def scanned(leads, dys):
        return jax.lax.scan(
            lambda _, step: (None, both(case.arrays | {case.lead: step[0]}, step[1])), None, (leads, dys)
        )[1]

    results = jax.jit(scanned)(stacked(case.arrays[case.lead]), each(stacked, case.dy))
    check(case, jax.tree.map(lambda x: x[1], results))
    check(
        case, jax.jit(jax.shard_map(passes(case), mesh=mesh, in_specs=jax.P(), out_specs=jax.P()))(case.arrays, case.dy)
    )


@pytest.mark.parametrize("name", SOME)
def test_as_if_there_were_several_gpus(name, monkeypatch):
    """Nothing is then planned while tracing, and backward makes an opaque reserve again."""
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    jax.clear_caches()
    case = case_named(name)
    check(case, jax.jit(passes(case))(case.arrays, case.dy))
    jax.clear_caches()


@pytest.mark.parametrize("name", ["convolution: plain", "batch norm", "norms: group", "softmax: last axis"])
def test_an_input_in_another_order(name):
    case = case_named(name)
    check(case, jax.jit(passes(case, layouts={"x": (0, 2, 3, 1)}))(case.arrays, case.dy))


def test_one_step_of_attention_leaves_zeros_in_the_others():
    case = AttentionCase(keys=5)
    expected = np.zeros_like(case.expected_output())
    expected[:, 1] = case.expected_output()[:, 1]
    assert_close(np.asarray(ours.apply(case.op, **case.arrays, step=1)), expected, case.dtype)


def test_xla_replays_the_calls_without_python_and_on_new_data(monkeypatch):
    def layers(x):
        for _ in range(8):
            x = ours.apply(dnn.RMSNorm(eps=1e-6), x) + 1
        return x

    calls, prepare = [], ours.launch._prepare
    monkeypatch.setattr(ours.launch, "_prepare", lambda *given: calls.append(1) or prepare(*given))
    function, rng = jax.jit(layers, donate_argnums=0), np.random.default_rng(0)
    x = jnp.asarray(expected := rng.standard_normal((16, 64), "float32"))
    for _ in range(12):
        x = function(x).block_until_ready()
        for _ in range(8):
            expected = dnn.reference.rms_norm(expected, eps=1e-6)[0] + 1
    assert_close(np.asarray(x), expected, "float32")
    assert 8 <= len(calls) <= 8 * 6


def test_a_route_that_is_refused_raises_while_tracing():
    op = dnn.ScaledDotProductAttention(route="fused")
    with pytest.raises(dnn.NotSupportedError, match="allow only 'unfused'"):
        jax.eval_shape(lambda q: ours.apply(op, q, q, q), jax.ShapeDtypeStruct((1, 1, 4, 8), "float32"))


def test_dropout_follows_its_key():
    def drop(key):
        y, pull = jax.vjp(lambda x: ours.apply(dnn.Dropout(rate=0.25), x, seed=key), jnp.ones((64, 64)))
        return y, pull(jnp.ones_like(y))[0]

    keys = jax.random.split(jax.random.key(0))
    (y, dx), (other, _) = (jax.jit(drop)(key) for key in keys)
    assert 0.7 < (y != 0).mean() < 0.8 and (y == dx).all() and (y != other).any()
    assert (jax.vmap(drop)(keys)[0] == jnp.stack([y, other])).all()
    assert (drop(jax.random.key_data(keys[0]))[0] == y).all()


def attention_inputs(dtype):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.standard_normal((2, 48, heads, 32)), dtype) for heads in (4, 2, 2)]


MASK = np.random.default_rng(1).random((2, 1, 48, 48)) < 0.7
OPTIONS = {
    "causal": {"is_causal": True, "scale": 0.3},
    "window": {"local_window_size": (5, 2)},
    "bias and mask": {"bias": np.linspace(-2, 2, 4 * 48, dtype="float32").reshape(4, 1, 48), "mask": MASK},
    "lengths": {"query_seq_lengths": np.int32([48, 9]), "key_value_seq_lengths": np.int32([20, 48])},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_attention_is_jaxs_own(name):
    def both(function, dtype):
        options = {key: jnp.asarray(x) if isinstance(x, np.ndarray) else x for key, x in OPTIONS[name].items()}
        inputs = [x.astype(dtype) for x in attention_inputs("float16")]
        y, pull = jax.vjp(lambda *qkv: function(*qkv, **options), *inputs)
        return y, *pull(inputs[0])

    with jax.default_device(jax.devices("cpu")[0]):
        expected = both(jax.nn.dot_product_attention, "float32")
    for found, wanted in zip(both(ours.dot_product_attention, "float16"), expected, strict=True):
        assert_close(np.asarray(found), np.asarray(wanted), "float16")


def test_attention_with_a_soft_cap_sinks_and_alibi_but_no_batch():
    inputs, per_head = attention_inputs("bfloat16"), np.float32([0.5, 0.25, 0.125, 1])
    options = {"softcap": 2.0, "sinks": per_head * 4, "alibi_slopes": per_head}
    y, lse = ours.dot_product_attention(*(x[0] for x in inputs), **options, is_causal=True, return_residual=True)
    heads_first = [np.asarray(x[:1], "float64").swapaxes(1, 2) for x in inputs]
    expected = dnn.reference.scaled_dot_product_attention(*heads_first, **options, causal=True)
    for found, wanted in zip((y, lse), expected, strict=True):
        assert_close(np.asarray(found), wanted[0].swapaxes(0, 1), "bfloat16")


def test_attention_compiles_to_two_calls_and_no_copy():
    def both(*qkv):
        y, pull = jax.vjp(lambda *qkv: ours.dot_product_attention(*qkv, is_causal=True), *qkv)
        return y, pull(y)

    text = jax.jit(both).lower(*attention_inputs("bfloat16")).compile().as_text()
    assert text.count('custom_call_target="cudnn_py"') == 2 and not re.search(r" (transpose|copy|fusion)\(", text)


def test_a_flax_transformer_trains_as_on_its_own_attention():
    nn, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")

    class Transformer(nn.Module):
        attention: object

        @nn.compact
        def __call__(self, tokens):
            x, mask = nn.Embed(32, 64)(tokens), nn.make_causal_mask(tokens)
            for _ in range(2):
                x += nn.MultiHeadDotProductAttention(2, attention_fn=self.attention)(nn.LayerNorm()(x), mask=mask)
                x += nn.Dense(64)(nn.gelu(nn.Dense(128)(nn.LayerNorm()(x))))
            return nn.Dense(32)(x)

    def losses(attention):
        model, text = Transformer(attention), np.random.default_rng(0).integers(0, 32, (4, 17))

        def loss(weights):
            return optax.softmax_cross_entropy_with_integer_labels(
                model.apply(weights, text[:, :-1]), text[:, 1:]
            ).mean()

        def step(weights, _):
            value, grads = jax.value_and_grad(loss)(weights)
            return jax.tree.map(lambda weight, grad: weight - 0.1 * grad, weights, grads), value

        return np.asarray(jax.lax.scan(step, jax.jit(model.init)(jax.random.key(0), text[:, :-1]), length=20)[1])

    with jax.default_matmul_precision("highest"):
        found = losses(ours.dot_product_attention)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = losses(nn.dot_product_attention)
    assert expected[-1] < expected[0] - 1
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_flaxs_newer_layers_take_it_with_dropout():
    nnx = pytest.importorskip("flax.nnx")
    options = {"dropout_rate": 0.5, "broadcast_dropout": False, "decode": False, "dtype": "bfloat16"}
    mine, theirs = (
        nnx.MultiHeadAttention(2, 64, **options, attention_fn=function, rngs=nnx.Rngs(0))
        for function in (ours.dot_product_attention, nnx.dot_product_attention)
    )
    x = jax.random.normal(jax.random.key(1), (2, 16, 64))
    assert_close(
        np.asarray(mine(x, deterministic=True)), np.asarray(theirs(x, deterministic=True), "float64"), "bfloat16"
    )
    assert (mine(x, deterministic=False) != mine(x, deterministic=False)).any()


@pytest.mark.fresh_process
def test_compiling_and_dropping_1000_functions_leaves_memory_flat():
    x, op = jnp.ones((8, 64)), dnn.LayerNorm()

    def after(count):
        for _ in range(count):
            jax.jit(lambda x: ours.apply(op, x))(x).block_until_ready()
        return np.array([*host_use(), jax.devices()[0].memory_stats()["bytes_in_use"]])

    before = after(300)
    descriptors, blocks, resident, on_device = growth = after(1000) - before
    print("growth:", growth)
    assert descriptors <= 0 and blocks < 1000 and resident < 2**24 and on_device <= 0
