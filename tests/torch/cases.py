"""Calls of each function, and what PyTorch gives for them."""

import gc
from typing import Any, NamedTuple

import pytest

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402
from torch.nn.attention.bias import causal_lower_right  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

import cudnn_py.torch as ours  # noqa: E402
from cudnn_py.torch.encoding import decode  # noqa: E402


class T:
    """A random tensor to be. `order` lists its axes in memory, and `then` makes the values fit their use."""

    def __init__(self, *shape, order=None, then=None, grad=True, host=False):
        self.shape, self.order, self.then, self.grad, self.host = shape, order, then, grad, host

    def make(self, generator, dtype, device, rounding):
        values = torch.randn(self.shape, generator=generator, dtype=torch.float64)
        values = self.then(values) if self.then else values
        if values.is_floating_point():
            values = values.to(rounding).to(dtype)
        if self.order:
            values = torch.empty_permuted(self.shape, self.order, dtype=values.dtype).copy_(values)
        values = values if self.host and device != "meta" else values.to(device)
        return values.requires_grad_(self.grad and values.is_floating_point())


class Case(NamedTuple):
    function: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    dtype: Any

    def make(self, device, dtype=None):
        """The same values on any device, also in float64."""
        generator = torch.Generator().manual_seed(0)
        return tree_map(
            lambda item: item.make(generator, dtype or self.dtype, device, self.dtype) if isinstance(item, T) else item,
            (self.args, self.keywords),
        )

    @property
    def ours(self):
        return getattr(ours, self.function)

    @property
    def theirs(self):
        return stock(self.function)


def case(function, *args, of=torch.float64, **keywords):
    return Case(function, args, keywords, of)


def stock(function):
    return stock_multi_head_attention if function == "multi_head_attention" else getattr(functional, function)


def stock_multi_head_attention(
    q, k, v, heads, weight, bias, out_weight, out_bias, is_causal=False, key_lengths=None, batch_first=False
):
    if batch_first:
        q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    keys, keywords = torch.arange(len(k), device=q.device), {"need_weights": False}
    if is_causal:
        keywords["attn_mask"] = keys > torch.arange(len(q), device=q.device)[:, None]
    if key_lengths is not None:
        keywords["key_padding_mask"] = keys >= torch.as_tensor(key_lengths, device=q.device)[:, None]
    if isinstance(weight, tuple):
        keywords |= {f"{name}_proj_weight": matrix for name, matrix in zip("qkv", weight, strict=True)}
        keywords["use_separate_proj_weight"], weight = True, None
    y, _ = functional.multi_head_attention_forward(
        q, k, v, q.shape[-1], heads, weight, bias, None, None, False, 0.0, out_weight, out_bias, **keywords
    )
    return (y.transpose(0, 1) if batch_first else y).contiguous()


def tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if type(leaf) is torch.Tensor]


def differentiable(*trees):
    return [tensor for tensor in tensors(*trees) if tensor.requires_grad]


class Calls(TorchDispatchMode):
    """Collects each of our custom operations that runs, with its arguments."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "cudnn_py":
            self.found.append((op, args))
        return op(*args, **(kwargs or {}))

    @property
    def names(self):
        return [op._opname for op, _ in self.found]

    def option(self, name):
        """Its value in each call's operation."""
        return [getattr(decode(*args[:3])[0].op, name) for _, args in self.found]


def layout(tensor):
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, tensor.dtype, strides if tensor.numel() else None


def meta(*shape, **keywords):
    return torch.empty(shape, device="meta", **keywords)


def capture(work):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    gc.collect()  # freeing an earlier test's array may wait for the GPU, which no capture survives
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        outputs = work()
    return graph, outputs


def running(channels):
    return T(channels, grad=False), T(channels, grad=False, then=torch.exp)


def fixed(values, host=False):
    return T(then=lambda _: torch.tensor(values), host=host)


def log_probs(*shape):
    return T(*shape, then=lambda x: x.log_softmax(-1))


def mask(*shape):
    return T(*shape, then=lambda x: (x > -0.5).index_fill(-1, torch.tensor(0), True))


def weight(*shape):
    return T(*shape, then=lambda x: x / shape[-1] ** 0.5)


def layer(size):
    return weight(3 * size, size), T(3 * size), weight(size, size), T(size)


LAST, BSHD = (0, 2, 3, 1), (0, 2, 1, 3)
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
SDPA, MHA = "scaled_dot_product_attention", "multi_head_attention"

# One for each function but `rnn`, small enough for finite differences.
BASIC = {
    "batch_norm": case("batch_norm", T(3, 2, 4), *running(2), T(2), T(2), True, 0.3, 1e-3),
    "batch_norm-untracked": case("batch_norm", T(3, 2, 4), None, None, T(2), T(2), True),
    "batch_norm-inference": case("batch_norm", T(3, 2, 4), *running(2), T(2), T(2)),
    "layer_norm": case("layer_norm", T(3, 2, 4), (2, 4), T(2, 4), T(2, 4), 1e-3),
    "rms_norm": case("rms_norm", T(3, 5), [5], T(5)),
    "attention": case(SDPA, T(2, 2, 3, 4), T(2, 2, 5, 4), T(2, 2, 5, 2), T(3, 5), scale=0.7),
    "conv1d": case("conv1d", T(2, 2, 7), T(4, 1, 3), T(4), (2,), 1, 1, 2),
    "conv2d": case("conv2d", T(2, 2, 5, 4), T(3, 2, 3, 2), T(3), (2, 1), (1,)),
    "conv3d": case("conv3d", T(2, 2, 3, 3, 3), T(2, 2, 2, 2, 2), padding="valid"),
    "conv_transpose2d": case("conv_transpose2d", T(2, 2, 3, 3), T(2, 3, 3, 3), T(3), 2, 1, 1),
    "max_pool2d": case("max_pool2d", T(2, 2, 6, 5), 3, 2, 1, ceil_mode=True),
    "avg_pool2d": case("avg_pool2d", T(2, 2, 6, 5), (3, 2), None, 1, count_include_pad=False),
    "conv_transpose1d": case("conv_transpose1d", T(2, 2, 4), T(2, 3, 3), T(3), 2, 1, 1),
    "conv_transpose3d": case("conv_transpose3d", T(2, 2, 2, 2, 2), T(2, 1, 2, 2, 2), groups=2),
    "max_pool1d": case("max_pool1d", T(2, 2, 7), 3, 2, 1),
    "max_pool3d": case("max_pool3d", T(2, 2, 4, 3, 4), 2),
    "avg_pool1d": case("avg_pool1d", T(2, 2, 7), 3, 2, 1, True, False),
    "avg_pool3d": case("avg_pool3d", T(2, 2, 4, 3, 4), (2, 3, 2), divisor_override=5),
    "group_norm": case("group_norm", T(2, 4, 3), 2, T(4), T(4)),
    "instance_norm": case("instance_norm", T(2, 3, 4), None, None, T(3), T(3)),
    "linear": case("linear", T(2, 3, 4), T(5, 4), T(5)),
    "affine_grid": case("affine_grid", T(2, 2, 3), (2, 1, 3, 4), False),
    "grid_sample": case("grid_sample", T(2, 2, 4, 5), T(2, 3, 2, 2, then=torch.tanh), align_corners=False),
    "softmax": case("softmax", T(2, 3, 4), 1),
    "log_softmax": case("log_softmax", T(3, 5), -1),
    "ctc_loss": case("ctc_loss", log_probs(5, 2, 4), fixed([[1, 2], [3, 1]]), (5, 4), (2, 1)),
    "multi_head": case(MHA, T(3, 2, 4), T(5, 2, 4), T(5, 2, 4), 2, *layer(4)),
}
CASES = BASIC | {
    "batch_norm-bare": case("batch_norm", T(6, 3), None, None, training=True, of=F32),
    "batch_norm-last": case("batch_norm", T(4, 8, 5, 5, order=LAST), *running(8), T(8), T(8), True, of=F16),
    "batch_norm-6d": case("batch_norm", T(2, 3, 2, 2, 2, 2), *running(3), training=True),
    "layer_norm-transposed": case("layer_norm", T(4, 3, 8, order=(1, 0, 2)), (8,)),
    "layer_norm-half": case("layer_norm", T(4, 64), (64,), T(64), T(64), of=BF16),
    "rms_norm-default-eps": case("rms_norm", T(4, 64, then=lambda x: x * 1e-8), (64,)),
    "attention-half": case(SDPA, *[T(2, 2, 64, 32, order=BSHD)] * 3, is_causal=True, of=BF16),
    "attention-gqa": case(SDPA, T(2, 4, 64, 32), *[T(2, 2, 64, 32)] * 2, mask(2, 1, 64, 64), enable_gqa=True, of=F16),
    "attention-unequal-groups": case(SDPA, T(2, 4, 3, 4), T(2, 2, 5, 4), T(2, 1, 5, 4), enable_gqa=True),
    "attention-2d": case(SDPA, T(3, 4), T(5, 4), T(5, 6), mask(3, 5), of=F32),
    "attention-3d": case(SDPA, T(2, 3, 4), T(1, 5, 4), T(1, 5, 4), T(2, 1, 5)),
    "attention-5d": case(SDPA, T(2, 3, 1, 3, 4), T(3, 2, 5, 4), T(2, 1, 2, 5, 4), T(2, 1, 1, 3, 5)),
    "attention-lower-right": case(SDPA, T(2, 2, 3, 8), *[T(2, 2, 5, 8)] * 2, causal_lower_right(3, 5)),
    "attention-lower-right-half": case(
        SDPA, T(2, 2, 16, 32), *[T(2, 2, 64, 32)] * 2, causal_lower_right(16, 64), of=F16
    ),
    "batch_norm-transposed": case("batch_norm", T(4, 3, 5, order=(0, 2, 1)), *running(3), T(3), T(3), True, of=F32),
    "instance_norm-tracked": case("instance_norm", T(2, 3, 4, 2), *running(3), T(3), T(3), True, 0.3),
    "instance_norm-stored": case("instance_norm", T(2, 3, 4), *running(3), use_input_stats=False),
    "linear-broadcast": case("linear", T(3, 4), T(5, 4), T(3, 1)),
    "linear-half": case("linear", T(4, 6, 32, order=(1, 0, 2)), weight(16, 32), T(16), of=BF16),
    "grid_sample-last": case("grid_sample", T(2, 3, 4, 5, order=LAST), T(2, 3, 2, 2), align_corners=True, of=F32),
    "conv1d-transposed": case("conv1d", T(2, 3, 8, order=(0, 2, 1)), T(4, 3, 3), of=F32),
    "conv2d-one-channel": case("conv2d", T(2, 1, 6, 6), T(8, 1, 3, 3, order=LAST), of=F32),
    "conv1d-unbatched": case("conv1d", T(2, 9), T(3, 2, 4), padding="same", dilation=(3,)),
    "conv2d-last": case("conv2d", T(2, 8, 6, 6, order=LAST), T(8, 8, 3, 3, order=LAST), T(8), padding=1, of=F16),
    "conv2d-last-weight": case("conv2d", T(2, 8, 6, 6), T(8, 8, 3, 3, order=LAST), of=BF16),
    "conv2d-float32": case("conv2d", T(2, 16, 6, 6), T(16, 16, 1, 1), of=F32),
    "conv2d-empty": case("conv2d", T(0, 2, 4, 4), T(3, 2, 3, 3)),
    "conv_transpose2d-unbatched": case("conv_transpose2d", T(4, 3, 3), T(4, 1, 2, 2), groups=2, dilation=2),
    "max_pool2d-last": case("max_pool2d", T(2, 8, 6, 6, order=LAST), (3,), 2, 1, of=F32),
    "max_pool2d-unbatched": case("max_pool2d", T(2, 6, 6), 2, [], of=F32),
    "avg_pool2d-divisor": case("avg_pool2d", T(2, 5, 5), 2, ceil_mode=True, divisor_override=-3),
    "softmax-dtype": case("softmax", T(4, 6, order=(1, 0)), 0, dtype=torch.float64),
    "softmax-scalar": case("softmax", T(), 0),
    "log_softmax-half": case("log_softmax", T(4, 32), 1, of=F16),
    "ctc_loss-tensors": case(
        "ctc_loss", log_probs(6, 2, 4), fixed([0, 1, 1]), fixed([6, 5]), fixed([1, 2]), 3, "none", of=F32
    ),
    "ctc_loss-infinite": case(
        "ctc_loss", log_probs(3, 2, 4), fixed([[1, 1], [2, 3]], True), (2, 3), (2, 2), 0, "sum", True, of=F32
    ),
    "ctc_loss-unbatched": case("ctc_loss", log_probs(5, 4), fixed([1, 2]), fixed(5, True), fixed(2, True), 0, "none"),
    "multi_head-half": case(MHA, *[T(2, 16, 32)] * 3, 2, *layer(32), is_causal=True, batch_first=True, of=F16),
    "multi_head-lengths": case(MHA, T(3, 2, 4), T(5, 2, 4), T(5, 2, 4), 2, *layer(4), key_lengths=(5, 2), of=F32),
    "multi_head-separate": case(
        MHA, T(3, 4), T(5, 6), T(5, 2), 2, (weight(4, 4), weight(4, 6), weight(4, 2)), None, weight(4, 4), T(4)
    ),
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


class Model(torch.nn.Module):
    """Uses many functions, from `cudnn_py.torch` or else from PyTorch, on images of (N, 4, 8, 8)."""

    def __init__(self, functions=None):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        shapes = {"c1": (8, 8, 1), "c2": (8, 4, 3, 3), "c3": (1, 1, 1, 1, 3), "up": (8, 8, 2, 2)}
        shapes |= {"scale": (8,), "bias": (8,), "qkv": (24, 8), "out": (8, 8)}
        for name, shape in shapes.items():
            setattr(self, name, torch.nn.Parameter(torch.randn(shape, generator=generator) / 2))
        self.register_buffer("mean", torch.zeros(8))
        self.register_buffer("var", torch.ones(8))
        self.f = functions or functional
        self.multi_head = ours.multi_head_attention if functions else stock_multi_head_attention

    def forward(self, x, targets, input_lengths, target_lengths):
        f = self.f
        x = f.conv2d(x, self.c2, padding="same")
        x = f.batch_norm(x, self.mean, self.var, self.scale, self.bias, self.training).relu_()
        x = f.avg_pool2d(f.conv_transpose2d(f.max_pool2d(x, 2), self.up, stride=2), 2)
        x = f.conv3d(x.unsqueeze(1), self.c3).squeeze(1)
        x = f.layer_norm(f.conv1d(x.flatten(2), self.c1).transpose(1, 2), (8,), self.scale, self.bias)
        heads = x.unflatten(2, (2, 4)).transpose(1, 2)
        x = f.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)
        x = f.rms_norm(x, (8,), self.scale).transpose(0, 1)
        x = self.multi_head(x, x, x, 2, self.qkv, None, self.out, None)
        return f.ctc_loss(f.log_softmax(x + f.softmax(x, 0), 2), targets, input_lengths, target_lengths)


def batch_for_model(size, device, dtype=torch.float64):
    generator = torch.Generator().manual_seed(size)
    x = torch.randn(size, 4, 8, 8, generator=generator).to(device, dtype)
    targets = torch.randint(1, 8, (size, 2), generator=generator).to(device)
    return x, targets, torch.full((size,), 8), torch.full((size,), 2)
