"""A decoding loop over a paged KV cache, with one plan for all lengths. Needs a GPU."""

import sys
from typing import Any

import numpy as np

import cudnn_py as dnn
from cudnn_py import reference

try:
    dnn.Handle().close()
except (dnn.NoDeviceError, dnn.UnsupportedDeviceError) as error:
    print(f"No kernel ran: {error.reason}")
    sys.exit()

HEADS, KV_HEADS, SIZE, PAGES, PAGE_SIZE = 8, 2, 64, 12, 16
rng = np.random.default_rng(0)

# Two sequences own scattered pages of one cache. A real model would write each new key and value into its page;
# here the cache is filled in advance, and the lengths say how much of it each sequence has reached.
k, v = rng.standard_normal((2, PAGES, KV_HEADS, PAGE_SIZE, SIZE)).astype("float16")
page_table = rng.permutation(PAGES).reshape(2, -1).astype("int32")
lengths = np.array([5, 60], "int32")
cache: dict[str, Any] = {"k": dnn.asarray(k), "v": dnn.asarray(v), "page_table": dnn.asarray(page_table)}

attention = dnn.ScaledDotProductAttention(causal="bottom_right")  # each query is its sequence's newest token
plan = attention.plan(dnn.TensorSpec((2, HEADS, 1, SIZE), "float16"), **cache, kv_lengths=dnn.TensorSpec((2,), "int32"))
y, errors = dnn.DeviceArray(plan.output), []

for _ in range(30):
    lengths += 1
    q = rng.standard_normal((2, HEADS, 1, SIZE)).astype("float16")
    plan(dnn.asarray(q), **cache, kv_lengths=dnn.asarray(lengths), out=y)

    expected = reference.scaled_dot_product_attention(q, k, v, page_table=page_table, kv_lengths=lengths)
    errors.append(reference.relative_error(y.numpy(), expected.y))

print(f"{len(errors)} steps on the {plan.route} route: largest relative error {np.max(errors):.1e}")
if not np.max(errors) < 5e-3:
    sys.exit("the results do not match the float64 reference")
