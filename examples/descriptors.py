"""Attention and batch norm with descriptors alone: one C call at a time, on buffers allocated here. Needs a GPU."""

import sys
from typing import Any

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference

rng = np.random.default_rng(0)


def random(*shape: int) -> dnn.DeviceArray:
    return dnn.asarray(rng.standard_normal(shape, "float32") / 2)


def empty(*shape: int, dtype: str = "float32") -> dnn.DeviceArray:
    return dnn.DeviceArray(shape, dtype)


def report(title: str, found: list[dnn.DeviceArray], expected: list[Any]) -> None:
    errors = [reference.relative_error(a.numpy(), b) for a, b in zip(found, expected, strict=True)]
    print(f"{title}: largest relative error {max(errors):.1e}")
    if not all(error < 1e-5 for error in errors):
        sys.exit("the results do not match the float64 reference")


def attention(handle: dnn.Handle) -> None:
    attn = dnn.AttentionDescriptor(
        "float32", heads=2, q_size=6, v_size=5, out_proj=7, bias=False, max_q_length=3, max_kv_length=3, max_batch=4
    )
    sizes = attn.buffer_sizes(handle, training=True)
    workspace, reserve = empty(sizes.workspace, dtype="uint8"), empty(sizes.reserve, dtype="uint8")
    q, k, v, dy = ((dnn.SeqDataDescriptor((4, 3, size), "float32"), random(4, 3, size)) for size in (6, 6, 5, 7))
    weights = random(10, 7)  # the only matrix is the output's, and cuDNN stores it transposed
    y, dq, dk, dv, dweights = empty(4, 3, 7), empty(4, 3, 6), empty(4, 3, 6), empty(4, 3, 5), empty(10, 7)

    buffers: dict[str, Any] = {"weights": weights, "workspace": workspace, "reserve": reserve}
    attn.forward(handle, q, k, v, (dy[0], y), **buffers)
    done = attn.backward_data(handle, q, k, v, dy, dq=dq, dk=dk, dv=dv, **buffers)
    attn.backward_weights(handle, done, dweights=dweights)

    inputs = (q[1].numpy(), k[1].numpy(), v[1].numpy(), {"o": weights.numpy().T})
    grads = reference.multi_head_attention_backward(dy[1].numpy(), *inputs, heads=2)
    expected = [reference.multi_head_attention(*inputs, heads=2), grads.q, grads.k, grads.v, grads.weights["o"].T]
    report("Attention", [y, dq, dk, dv, dweights], expected)


def batch_norm(handle: dnn.Handle) -> None:
    bn = dnn.BatchNormDescriptor(dnn.TensorDescriptor((1000, 2), "float32"), mode="spatial_persistent")
    workspace = empty(bn.buffer_sizes(handle).workspace, dtype="uint8")
    x, dy, scale, bias = random(1000, 2), random(1000, 2), random(2), random(2)
    y, dx, dscale, dbias = empty(1000, 2), empty(1000, 2), empty(2), empty(2)

    buffers: dict[str, Any] = {"saved_mean": empty(2), "saved_inv_std": empty(2), "workspace": workspace}
    bn.forward_training(handle, x, y, scale=scale, bias=bias, **buffers)
    bn.backward(handle, x, dy, dx, scale=scale, dscale=dscale, dbias=dbias, **buffers)

    inputs = x.numpy(), scale.numpy(), bias.numpy()
    grads = reference.batch_norm_backward(dy.numpy(), *inputs)
    report("Batch norm", [y, dx, dscale, dbias], [reference.batch_norm(*inputs).y, grads.x, grads.scale, grads.bias])


try:
    with dnn.Handle() as handle:
        attention(handle)
        batch_norm(handle)
except (dnn.NoDeviceError, dnn.UnsupportedDeviceError) as error:
    print(f"No kernel ran: {error.reason}")
