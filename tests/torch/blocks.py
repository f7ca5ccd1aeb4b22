"""Small programs for the backend, each with the operations that it should leave in the graph."""

from tests.torch.cases import BF16, BSHD, LAST, T, functional, running, torch, weight
from tests.torch.cases import case as _case

F = functional
IMAGES, ROWS, SCALE = T(4, 16, 6, 6, order=LAST), T(2, 8, 64), T(64)
NORM = (*running(16), T(16), T(16))
FILTERS = T(16, 16, 3, 3, order=LAST, then=lambda x: x / 12), T(16)
HEADS = T(2, 2, 32, 32, order=BSHD)
BLOCKS = {}


def block(expected, *args, of=BF16):
    """`expected` has a name for each call, with a "+" before each of its fusions."""

    def add(function):
        BLOCKS[function.__name__] = _case(function, *args, of=of), expected.split()

    return add


def llama(x, scale):
    wide = x.to(torch.float32)
    return scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@block("BatchNorm BatchNorm+residual+relu", IMAGES, IMAGES, *NORM, *NORM)
def a_residual_block_at_changing_sizes(x, other, *norms):
    y = F.batch_norm(x, *norms[:4], True)
    y += F.batch_norm(other, *norms[4:], True)
    return F.relu(y, inplace=True)


@block("BatchNorm+relu", IMAGES, *NORM)
def batch_norm_in_inference(x, *norm):
    return F.batch_norm(x, *norm).relu()


@block("BatchNorm", IMAGES, *NORM)
def a_result_that_is_used_twice(x, *norm):
    y = F.batch_norm(x, *norm, True)
    return y.relu() + y


@block("BatchNorm", IMAGES, IMAGES, *NORM)
def a_sum_that_is_written_into_the_residual(x, other, *norm):
    other = other * 2
    view = other[0]
    other += F.batch_norm(x, *norm, True)
    return other.relu() + view


@block("BatchNorm", IMAGES, T(16, 1, 1), *NORM)
def a_residual_that_is_broadcast(x, other, *norm):
    return (F.batch_norm(x, *norm, True) + other).relu()


@block("BatchNorm", IMAGES, IMAGES, *NORM)
def a_scaled_residual(x, other, *norm):
    return torch.add(F.batch_norm(x, *norm, True), other, alpha=2).relu()


@block("BatchNorm", IMAGES, *NORM)
def statistics_that_are_read_in_between(x, *norm):
    y = F.batch_norm(x, *norm, True)
    return (y + (x * 0 + norm[0].view(-1, 1, 1))).relu()


@block("BatchNorm", IMAGES, *NORM)
def a_mode_that_changes_in_between(x, *norm):
    y = F.batch_norm(x, *norm, True)
    with torch.no_grad():
        y = y.relu()
    return y * x * norm[2].view(-1, 1, 1) + norm[3].view(-1, 1, 1)


@block("Convolution+residual+relu", IMAGES, *FILTERS)
def convolution_with_everything(x, filters, bias):
    return (x + F.conv2d(x, filters, bias, padding=1)).relu_()


@block("Convolution", IMAGES, *FILTERS)
def convolution_before_a_gelu_in_training(x, filters, bias):
    return F.gelu(F.conv2d(x, filters, bias, 2))


@block("Convolution+gelu_tanh", IMAGES, *FILTERS)
def convolution_before_a_gelu_without_gradients(x, filters, bias):
    with torch.no_grad():
        y = F.gelu(F.conv2d(x, filters, bias, padding="same"), approximate="tanh")
    return y * x + filters.sum() * bias.sum()


@block("", IMAGES, FILTERS[0], weight(6, 6))
def what_pytorch_does_as_well(x, filters, matrix):
    return F.linear(F.conv2d(x, filters, padding=1), matrix).softmax(-1)


@block("AddLayerNorm+residual", ROWS, ROWS, SCALE, SCALE)
def a_sum_and_its_layer_norm(x, other, scale, bias):
    total = x + other
    return F.layer_norm(total, (64,), scale, bias) * total


@block("LayerNorm", ROWS, ROWS)
def a_sum_that_is_used_before_its_norm(x, other):
    total = x + other
    return total.sin() * F.layer_norm(total, (64,))


@block("RMSNorm", ROWS, ROWS, SCALE)
def a_sum_that_others_can_see(x, other, scale):
    x = x * 2
    view = x[0]
    x += other
    return F.rms_norm(x, (64,), scale, 1e-6) + view


@block("AddRMSNorm+residual", ROWS, ROWS, SCALE)
def llamas_norm_of_a_sum_at_changing_sizes(x, other, scale):
    total = x + other
    return llama(total, scale) + total


@block("RMSNorm", ROWS, SCALE)
def gemmas_norm(x, scale):
    wide = x.float()
    y = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return (y * (1.0 + scale.float())).type_as(x)


@block("RMSNorm", ROWS, SCALE)
def t5s_norm(x, scale):
    return scale * (x * torch.rsqrt(x.to(torch.float32).pow(2).mean(-1, keepdim=True) + 1e-6)).to(scale.dtype)


@block("RMSNorm", ROWS, of=torch.float32)
def a_norm_by_division(x):
    return x / torch.sqrt(0.5 + torch.mean(x * x, dim=2, keepdim=True))


@block("", ROWS, of=torch.float32)
def almost_norms(x):
    over_another_axis = x * torch.rsqrt(x.square().mean(1, keepdim=True) + 0.5)
    of_other_data = x.sin() * torch.rsqrt(x.square().mean(-1, keepdim=True) + 0.5)
    of_another_power = x * torch.rsqrt((x**4).mean(-1, keepdim=True) + 0.5)
    upside_down = torch.sqrt(x.square().mean(-1, keepdim=True) + 0.5) / (x.abs() + 1)
    return over_another_axis + of_other_data + of_another_power + upside_down


@block("RMSNorm", ROWS, SCALE)
def a_norm_whose_input_changes_afterwards(x, scale):
    x = x * 2
    y = llama(x, scale)
    F.leaky_relu(x, 0.5, True)
    return y + x


@block("ScaledDotProductAttention", HEADS, HEADS, HEADS)
def attention_at_changing_sizes(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2)


@block("", HEADS, HEADS, HEADS)
def attention_at_fixed_sizes(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


@block("Pooling", T(2, 8, 6, 6, order=LAST), of=torch.float16)
def max_pooling_before_a_relu_in_place(x):
    return F.max_pool2d(x, 2).relu_()


@block("LayerNorm", ROWS, SCALE)
def a_checkpointed_norm(x, scale):
    return torch.utils.checkpoint.checkpoint(F.layer_norm, x, (64,), scale, use_reentrant=False)


def compiled(function, **keywords):
    """Also give a list that gets the names of the calls in each compiled graph."""
    from cudnn_py.torch import apply, backend

    names = []

    def spy(module, inputs):
        run = backend.compile_graph(module, inputs, options={"min_elements": 0})
        for part in module.modules():
            for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
                if node.target is apply:
                    op = getattr(part, (node.args[0].args or node.args)[0].target)
                    fusions = ["residual" in node.kwargs and "residual", getattr(op, "activation", None)]
                    names.append("+".join(filter(None, [type(op).__name__, *fusions])))
        return run

    torch.compiler.reset()
    return torch.compile(function, backend=spy, **{"fullgraph": True} | keywords), names
