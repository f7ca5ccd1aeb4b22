"""One small case of every route of every operation."""

_LAST = {"x": "channels_last", "dy": "channels_last"}
_IMAGES = {"shape": (3, 8, 5, 3)}
_INFERENCE = _IMAGES | {"training": False}
_LENGTHS = {"q_lengths": [7, 3], "kv_lengths": [5, 19]}
_HEADS = {"batch": 2, "heads": 2, "steps": 7, "keys": 19}
_LAYER = _HEADS | _LENGTHS | dict.fromkeys(("q_size", "k_size", "v_size", "qk_proj", "v_proj", "out_proj"), 8)
_ROW = {"a": (5, 16), "b": (16, 8), "bias": (8,), "activation": "relu"}

_TABLE = [  # operation, routes, type, problem and layouts
    ("ScaledDotProductAttention", "fused unfused", "float16", _HEADS | _LENGTHS, {}),
    ("ScaledDotProductAttention", "decoding", "bfloat16", _HEADS | {"steps": 2}, {}),
    ("MultiHeadAttention", "graph fixed_function unfused", "float16", _LAYER, {}),
    ("Activation", "mapped graph fixed_function", "float16", {"mode": "silu"}, {}),
    ("AffineGrid", "fixed_function unfused", "float32", {}, {}),
    ("BatchNorm", "fused", "float16", _IMAGES | {"activation": "relu", "residual": True}, _LAST),
    ("BatchNorm", "graph persistent per_activation transposed", "float16", _IMAGES, _LAST),
    ("BatchNorm", "spatial persistent summed", "float16", {"shape": (2, 3, 16, 32)}, {}),
    ("BatchNorm", "graph per_activation spatial", "float32", _INFERENCE, _LAST),
    ("CTCLoss", "fixed_function unfused", "float32", {}, {}),
    ("Convolution", "fused separate", "float16", {"activation": "relu", "padding": 1}, _LAST),
    ("ConvolutionTranspose", "separate", "float32", {"stride": 2}, {}),
    ("Dropout", "drawn", "float32", {"seed": (7, 0)}, {}),
    ("Dropout", "fixed_function", "float32", {}, {}),
    ("Dropout", "trivial", "float32", {"training": False}, {}),
    ("Elementwise", "mapped graph fixed_function", "float32", {}, {}),
    ("GridSample", "fixed_function", "float32", {}, {}),
    ("GroupNorm", "fused", "float32", _IMAGES | {"num_groups": 8}, _LAST),
    ("GroupNorm", "rows batch_norm", "float32", {}, {}),
    ("InstanceNorm", "fused", "float16", _IMAGES, _LAST),
    ("InstanceNorm", "rows batch_norm", "float32", {}, {}),
    ("LayerNorm", "fused batch_norm", "float32", {}, {}),
    ("RMSNorm", "fused batch_norm", "float32", {}, {}),
    ("Linear", "fused matmul", "float16", {"activation": "relu"}, {}),
    ("Linear", "convolution float64", "float32", {}, {}),
    ("Matmul", "fused matmul", "bfloat16", _ROW, {}),
    ("Matmul", "convolution float64", "float32", {}, {}),
    ("LocalResponseNorm", "graph unfused", "float32", {}, {}),
    ("Pooling", "graph fixed_function padded", "float16", {}, _LAST),
    ("RNN", "fixed_function", "float32", {"lengths": [2, 5, 0, 4]}, {}),
    ("Reduce", "fixed_function", "float32", {}, {}),
    ("Softmax", "rows channels", "float32", {"axis": 1}, {}),
    ("Softmax", "float64", "float32", {"shape": (2**20 + 1,)}, {}),
]

EVERY_ROUTE = [
    {"operation": operation, "dtype": dtype, "problem": problem, "route": route, "layouts": layouts}
    for operation, routes, dtype, problem, layouts in _TABLE
    for route in routes.split()
]
"""Batch norm's inference routes, and its two persistent kernels, have cases of their own."""
