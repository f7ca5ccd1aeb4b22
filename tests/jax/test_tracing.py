"""What needs only JAX's CPU build: shapes, refusals, XLA's interface, and the partitioning over several devices."""

import ctypes
import inspect

import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import run_python
from tests.ops.cases import parts_of
from tests.ops.discovery import DECLARATIONS

jax = pytest.importorskip("jax", minversion="0.10")

import cudnn_py.jax as ours  # noqa: E402

jnp, S = jax.numpy, jax.ShapeDtypeStruct


@pytest.mark.parametrize("name", DECLARATIONS)
def test_every_operation_traces_with_its_gradients_under_vmap(name):
    options, specs = DECLARATIONS[name].valid_call
    op = DECLARATIONS[name].operation(**options | ({"update": "return"} if name == "BatchNorm" else {}))
    arrays = {key: S(spec.shape, spec.dtype) for key, spec in specs.items() if isinstance(spec, dnn.TensorSpec)}
    leaves = {key: arrays.pop(key) for key, spec in op.infer_backward(**specs)._asdict().items() if spec}

    def both(leaves, others):
        output, pull = jax.vjp(lambda leaves: ours.apply(op, **specs | others | leaves), leaves)
        return output, *pull(output)

    stacked = jax.tree.map(lambda x: S((3, *x.shape), x.dtype), leaves)
    output, grads = jax.eval_shape(jax.vmap(both, (0, None)), stacked, arrays)
    expected = [((3, *spec.shape), spec.dtype) for spec in parts_of(op.infer(**specs))]
    assert [(y.shape, y.dtype) for y in parts_of(output)] == expected and grads == stacked


def test_attention_starts_with_the_parameters_of_jaxs_own():
    mine, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(module.dot_product_attention).parameters.values()]
        for module in (ours, jax.nn)
    )
    assert mine[: len(theirs)] == theirs


X, C, Q = S((4, 8), "float32"), S((8,), "float32"), S((2, 16, 2, 32), "float16")


def twice(function):
    return jax.grad(lambda x: jax.grad(lambda x: function(x).sum())(x).sum())


@pytest.mark.parametrize(
    ("function", "shapes", "kind", "message"),
    [
        (lambda x: ours.apply(dnn.LayerNorm(), x, x[0, :3]), [X], dnn.BadParamError, r"scale has shape \(3,\)"),
        (lambda x, c: ours.apply(dnn.BatchNorm(), x, c, c, c, c), [X, C], dnn.BadParamError, 'update="return"'),
        (lambda x: ours.apply(dnn.Dropout(), x), [X], dnn.BadParamError, "needs a key"),
        (lambda x: ours.apply(dnn.Softmax(), x, layouts={"x": (0, 0)}), [X], dnn.BadParamError, "each axis"),
        (lambda x: ours.apply(dnn.Dropout(), x, seed=x.argmax()), [X], dnn.BadParamError, "one JAX key"),
        (lambda x: ours.apply(jnp.sin, x), [X], TypeError, "one of cudnn_py's operations"),
        (lambda x: dnn.Softmax()(x), [X], dnn.BadParamError, r"cudnn_py\.jax\.apply"),
        (twice(lambda x: ours.apply(dnn.Softmax(), x)), [X], dnn.NotSupportedError, "no second derivatives"),
        (
            jax.grad(lambda c, x: ours.apply(dnn.BatchNorm(training=False), x, None, None, c, c).sum()),
            [C, X],
            dnn.NotSupportedError,
            "running_.* has no gradient",
        ),
        (lambda q: ours.dot_product_attention(q, q, q, implementation="xla"), [Q], dnn.BadParamError, "'xla'"),
        (
            lambda q: ours.dot_product_attention(q, q, q, dropout_rate=0.1, broadcast_dropout=True),
            [Q],
            dnn.NotSupportedError,
            "broadcast_dropout=False",
        ),
    ],
)
def test_refusals_come_while_tracing(function, shapes, kind, message):
    with pytest.raises(kind, match=message):
        jax.eval_shape(function, *shapes)


def test_an_empty_mapped_axis_and_a_traced_scale():
    assert jax.eval_shape(jax.vmap(lambda x: ours.apply(dnn.LayerNorm(), x)), S((0, 4, 8), "float32")).shape == (
        0,
        4,
        8,
    )
    assert jax.eval_shape(lambda q, c: ours.dot_product_attention(q, q, q, scale=c[0]), Q, C).dtype == Q.dtype


def test_nothing_falls_back_to_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(dnn.NotSupportedError, match="on a CUDA device"):
        ours.apply(dnn.Softmax(), np.ones((2, 3), "float32"))


def test_a_target_gets_its_text_and_buffers_and_its_error_reaches_the_caller():
    def copy(text, addresses, where):
        ctypes.memmove(addresses[2], addresses[int(text)], 12)

    ours.ffi.register("a copy for this test", "cpu", copy)
    with jax.default_device(jax.devices("cpu")[0]):
        operands, call = (
            (np.float32([1, 2, 3]), np.float32([4, 5, 6])),
            jax.ffi.ffi_call("a copy for this test", S((3,), "float32")),
        )
        assert [call(*operands, call=text).tolist() for text in "01"] == [[1, 2, 3], [4, 5, 6]]
        with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError: invalid literal"):
            call(*operands, call="neither").block_until_ready()


def test_sharded_and_mapped_calls_on_four_cpus():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    assert "all right" in run_python("-m", "tests.jax.four_cpus", **settings)
