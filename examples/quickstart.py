"""Attention and batch norm, forward and backward through cuDNN, with no framework."""

import sys
from typing import Any

import numpy as np

import cudnn_py as dnn
from cudnn_py import loader, reference

rng = np.random.default_rng(0)


def random(*shape: int) -> Any:
    return rng.standard_normal(shape, "float32")


def compare(name: str, found: dnn.DeviceArray, expected: Any, tolerance: float = 1e-5) -> None:
    error = reference.relative_error(found.numpy(), expected)
    print(f"  {name:<12} relative error {error:.1e}")
    if not error < tolerance:
        sys.exit(f"{name} does not match the float64 reference")


attention = dnn.MultiHeadAttention(heads=2, q_size=6, k_size=6, v_size=5, qk_proj=4, v_proj=3, out_proj=6, causal=True)
q, k, v, lengths = random(4, 3, 6), random(4, 3, 6), random(4, 3, 5), [1, 2, 3, 1]
matrices = {name: random(*shape) / 2 for name, shape in attention.weight_shapes.items()}

batch_norm = dnn.BatchNorm()
x, scale, bias = random(1000, 2), random(2), random(2)


def describe() -> None:
    """Descriptors need the library, but no GPU."""
    print(dnn.SeqDataDescriptor(q.shape, "float32", lengths=lengths))
    print(dnn.AttentionDescriptor("float32", heads=2, q_size=6, v_size=5, max_q_length=3, max_kv_length=3, max_batch=4))
    print(dnn.BatchNormDescriptor(dnn.TensorDescriptor(x.shape, "float32")))


def infer() -> None:
    weights = dnn.TensorSpec((sum(matrix.size for matrix in matrices.values()),), "float32")
    print("attention gives", attention.infer(q, k, v, weights))
    print("batch norm gives", batch_norm.infer(x, scale, bias))


def run_attention() -> None:
    inputs = (*map(dnn.asarray, (q, k, v)), attention.pack_weights(**matrices))
    dy = random(4, 3, 6)
    y, saved = attention.forward(*inputs, q_lengths=lengths)
    grads = attention.backward(dnn.asarray(dy), *inputs, q_lengths=lengths, y=y, saved=saved)

    print("Multi-head attention")
    options = {"heads": 2, "causal": True, "q_lengths": lengths}
    expected = reference.multi_head_attention_backward(dy, q, k, v, matrices, **options)
    compare("y", y, reference.multi_head_attention(q, k, v, matrices, **options))
    for name in "qkv":
        compare(f"d{name}", getattr(grads, name), getattr(expected, name))
    for name, gradient in attention.unpack_weights(grads.weights).items():
        if name != "k_bias":  # its gradient is 0, which has no relative error
            compare(f"dw[{name}]", gradient, expected.weights[name])


def run_dot_product_attention() -> None:
    op = dnn.ScaledDotProductAttention()
    dy, *arrays = (random(2, 4, steps, 16).astype("float16") for steps in (40, 40, 72, 72))
    inputs = [dnn.asarray(array) for array in arrays]
    y, saved = op.forward(*inputs)
    grads = op.backward(dnn.asarray(dy), *inputs, y=y, saved=saved)

    print("Scaled dot-product attention, in float16")
    expected = reference.scaled_dot_product_attention_backward(dy, *arrays)
    compare("y", y, reference.scaled_dot_product_attention(*arrays).y, 5e-3)
    for name in "qkv":
        compare(f"d{name}", getattr(grads, name), getattr(expected, name), 5e-3)


def run_batch_norm() -> None:
    inputs = [dnn.asarray(array) for array in (x, scale, bias)]
    dy = random(1000, 2)
    y, saved = batch_norm.forward(*inputs)
    grads = batch_norm.backward(dnn.asarray(dy), *inputs, y=y, saved=saved)

    print("Batch norm")
    expected = reference.batch_norm_backward(dy, x, scale, bias)
    compare("y", y, reference.batch_norm(x, scale, bias).y)
    for name in ("x", "scale", "bias"):
        compare(f"d{name}", getattr(grads, name), getattr(expected, name))


print("cuDNN", dnn.raw.cudnnGetVersion(), "(JIT-only)" if loader.load().jit_only else "")
for step in (describe, infer, run_attention, run_dot_product_attention, run_batch_norm):
    try:
        step()
    except (dnn.NoDeviceError, dnn.UnsupportedDeviceError) as error:
        print(f"No kernel ran: {error.reason}")
        break
    except dnn.NotSupportedError as error:  # as for the fixed-function calls, if cuDNN is JIT-only
        print(f"Skipped {step.__name__}: {error}")
