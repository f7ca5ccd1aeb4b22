"""JAX arrays in and out. Those tests without the gpu mark need only JAX's CPU build."""

import itertools

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py.arrays import registry
from cudnn_py.arrays.spec import packed
from tests.helpers import assert_close, run_python
from tests.ops.batch_norm.cases import BatchNormCase
from tests.ops.cases import parts_of
from tests.ops.multi_head_attention.cases import AttentionCase
from tests.ops.rnn.cases import RNNCase
from tests.ops.scaled_dot_product_attention.cases import DotProductCase


def test_arrays_without_data_on_one_gpu_are_inferred_from_but_refused():
    pytest.importorskip("jax")
    script = r"""
        import jax, pytest, cudnn_py as dnn
        op, x = dnn.Softmax(), jax.numpy.ones((2, 3), "bfloat16")

        def check(array, reason):
            assert op.infer(array) == dnn.TensorSpec((2, 3), "bfloat16")
            with pytest.raises(dnn.BadParamError, match=f"Softmax: x: .*{reason}"):
                op(array)

        def traced(array):
            check(array, r"call cudnn_py\.jax\.apply")
            q, lengths = array.reshape(2, 1, 1, 3), array[:, 0].astype("int32")
            assert dnn.ScaledDotProductAttention().infer(q, q, q, kv_lengths=lengths).shape == q.shape
            return array.sum()

        jax.jit(traced)(x), jax.grad(traced)(x), jax.vmap(traced)(x[None])
        check(jax.ShapeDtypeStruct(x.shape, x.dtype), "only infer")
        check(x, "device_put")
        mesh = jax.sharding.Mesh(jax.devices(), "rows")
        check(jax.device_put(x, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))), "on 2 devices")
        x.delete()
        check(x, "deleted or donated")
    """
    run_python(script=script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


@pytest.mark.parametrize("array", ["jax.ShapeDtypeStruct((2, 3), 'float32')", "jax.numpy.ones((2, 3))"])
def test_each_class_may_be_the_first_that_is_seen(array):
    pytest.importorskip("jax")
    script = f"import jax, cudnn_py as dnn; assert dnn.Softmax().infer({array}).shape == (2, 3)"
    run_python(script=script, JAX_PLATFORMS="cpu")


def test_an_older_jax_is_named(monkeypatch):
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones((2, 3))
    monkeypatch.setattr(jax, "__version_info__", (0, 6, 2))
    for method in (dnn.Softmax(), dnn.Softmax().infer, dnn.asarray):
        with pytest.raises(dnn.NotSupportedError, match=r"need JAX 0\.7 or later"):
            method(x)
    assert dnn.Softmax().infer(jax.ShapeDtypeStruct(x.shape, x.dtype)).shape == x.shape


def test_a_result_in_any_order_of_axes_becomes_a_copy_of_jaxs_own():
    jax = pytest.importorskip("jax")
    from cudnn_py.arrays.jax_adapter import _as_stored, _transposed_copy

    data = np.arange(6, dtype="float32")
    for order in itertools.permutations(range(3)):
        spec = packed((2, 1, 3), "float32", order)
        stored, axes = _as_stored(spec)
        borrowed = jax.numpy.asarray(data.reshape(stored.shape))
        copy = _transposed_copy(borrowed, axes)
        assert np.array_equal(copy, np.ndarray(spec.shape, spec.dtype, data, 0, [4 * s for s in spec.strides]))
        assert copy.unsafe_buffer_pointer() != borrowed.unsafe_buffer_pointer()
    assert registry.array_type(type(copy)) and type(copy) not in registry.readers


def on_host(parts):
    if isinstance(parts, tuple):
        return parts._make(map(on_host, parts))
    return None if parts is None else np.asarray(parts)


@pytest.mark.gpu
def test_results_saved_and_gradients_are_jax_arrays(jax):
    for case in (
        BatchNormCase(update="return"),
        BatchNormCase((50, 8), "bfloat16", update="return", activation="relu"),
        BatchNormCase((6, 1, 5, 1), update="return"),
        AttentionCase(kv_lengths=[3, 1, 2, 2]),
        DotProductCase("float16", steps=9, keys=12),
        RNNCase("float32"),
    ):
        inputs = jax.tree.map(jax.numpy.asarray, case.arrays) | case.values
        for _ in range(2):  # a repeated call must not skip the ordering
            y, saved = case.op.forward(**inputs)
        grads = case.op.backward(jax.tree.map(jax.numpy.asarray, case.dy), **inputs, y=y, saved=saved)
        assert all(isinstance(part, jax.Array) for whole in (y, saved, grads) for part in parts_of(whole))
        case.check_output(on_host(y), inputs)
        case.check_grads(on_host(grads))
        assert all(np.array_equal(inputs[name], array) for name, array in case.arrays.items())


@pytest.mark.gpu
def test_nothing_that_jax_has_is_written_or_kept_from_donation(jax):
    case = BatchNormCase(without=["scale", "bias"])
    inputs = jax.tree.map(jax.numpy.asarray, case.arrays)
    x, expected = inputs["x"], case.expected_output()
    with pytest.raises(dnn.BadParamError, match=r'running_mean is read-only.*update="return"'):
        case.op(**inputs)
    with pytest.raises(dnn.BadParamError, match=r"out is read-only.*leave it out"):
        case.op(x, out=x + 1)

    out = dnn.DeviceArray(x.shape, x.dtype)
    assert case.op(x, out=out) is out
    assert_close(out, expected, "float32")
    mixed = dnn.Elementwise(mode="add")(out, x)
    assert_close(mixed, expected + case.arrays["x"], "float32")

    run = case.op.plan(x).bind(x)
    first, second = run(), run()
    assert run.result is second and first.unsafe_buffer_pointer() != second.unsafe_buffer_pointer()
    add = jax.jit(lambda a, b: (a + 1, b + 1), donate_argnums=(0, 1))
    assert_close(np.asarray(add(first, x)[0]), expected + 1, "float32")
    assert_close(np.asarray(second), expected, "float32")
    with pytest.raises(dnn.BadParamError, match=r"x: .*deleted or donated"):
        run()


@pytest.mark.gpu
def test_wide_empty_and_transposed_results(jax):
    values, op = np.random.default_rng(0).standard_normal((4, 16, 8)), dnn.Softmax()
    with jax.enable_x64(True):
        wide = jax.numpy.asarray(values)
        assert_close(np.asarray(op(wide)), dnn.reference.softmax(values), "float64")
    with pytest.raises(dnn.NotSupportedError, match=r"float64, which JAX would narrow.*jax_enable_x64"):
        op(wide)

    x = jax.numpy.asarray(values, "float32")
    empty = op(x[:0])
    assert isinstance(empty, jax.Array) and (empty.shape, empty.devices()) == ((0, 16, 8), x.devices())
    assert_close(np.asarray(dnn.Reduce(mode="sum")(x * x)), np.sum(values**2), "float32")
    assert_close(np.asarray(jax.jit(lambda: op(x) + 1)()), dnn.reference.softmax(values) + 1, "float32")

    a, b = (jax.numpy.asarray(part, "float16") for part in (values, values.transpose(0, 2, 1)))
    graph = dnn.Graph()
    graph.output("y", graph.matmul(graph.input("a", a), graph.input("b", b)), dtype="float16")
    y = graph.build().bind(a, b)()
    assert isinstance(y, jax.Array)
    assert_close(np.asarray(y), dnn.reference.matmul(np.asarray(a), np.asarray(b)), "float16")

    transposed = registry.array_type(type(x)).copy_of(dnn.asarray(values.transpose(1, 2, 0), "float32"), 0)
    assert np.array_equal(transposed, values.transpose(1, 2, 0).astype("float32"))


@pytest.mark.gpu
def test_packed_weights(jax):
    op = dnn.MultiHeadAttention(heads=2, q_size=4, k_size=4, v_size=4, qk_proj=2, v_proj=2, out_proj=4, bias=False)
    matrices = dict(zip("qkvo", jax.numpy.arange(64.0).reshape(4, 4, 4), strict=True))
    weights = op.pack_weights(**matrices)
    for name, matrix in op.unpack_weights(weights).items():
        assert isinstance(weights, jax.Array) and isinstance(matrix, jax.Array)
        assert np.array_equal(matrix, matrices[name])
