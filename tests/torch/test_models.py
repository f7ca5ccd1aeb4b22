"""On a GPU: other people's models through the backend, and through our attention, beside their own float64 runs."""

import copy
import runpy
import statistics

import pytest

from tests.helpers import ROOT
from tests.torch.blocks import compiled
from tests.torch.cases import Calls, torch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch"), pytest.mark.filterwarnings("ignore")]
nn, functional = torch.nn, torch.nn.functional
TEXT = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 99,
}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = (
            nn.Sequential(nn.Conv2d(inputs, 32, 3, padding=1), nn.GroupNorm(8, 32), nn.SiLU()) for inputs in (8, 32, 64)
        )
        self.first, self.grow, self.last = nn.Conv2d(3, 8, 1), nn.ConvTranspose2d(32, 32, 2, 2), nn.Conv2d(32, 8, 1)

    def forward(self, x):
        skipped = self.down(first := self.first(x))
        grown = self.grow(self.middle(functional.avg_pool2d(skipped, 2)))
        return self.last(self.up(torch.cat([skipped, grown], 1))) + first


def resnet():
    models = pytest.importorskip("torchvision.models.resnet")
    return models.ResNet(models.Bottleneck, [2, 1, 1, 1], num_classes=16)


def convnext():
    return pytest.importorskip("timm.models").ConvNeXt(depths=(1, 2, 1, 1), dims=(32, 32, 64, 64), ls_init_value=0.5)


def vit():
    make = pytest.importorskip("timm.models").VisionTransformer
    return make(64, 8, embed_dim=128, depth=2, num_heads=4, dynamic_img_size=True)


def from_transformers(name, implementation="sdpa", **sizes):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(**TEXT, **sizes, attn_implementation=implementation)
    return getattr(transformers, f"{name}Model")(config)


def bert():
    return from_transformers("Bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)


def llama():
    return from_transformers("Llama", num_key_value_heads=2, use_cache=False)


MODELS = {
    resnet: {"BatchNorm", "BatchNorm+relu", "BatchNorm+residual+relu"},
    convnext: {"Convolution", "LayerNorm"},
    vit: {"LayerNorm"},
    UNet: {"Convolution"},
    bert: {"LayerNorm"},
    llama: {"RMSNorm"},
}
"""Each with some of the calls that must replace PyTorch's."""


def inputs_for(make, size, dtype):
    generator = torch.Generator().manual_seed(size)
    if make in (bert, llama):
        mask = torch.arange(size) < torch.tensor([[size], [size - 5], [9]])
        return torch.randint(99, mask.shape, generator=generator).cuda(), mask.long().cuda()
    images = torch.randn(8, 3, 64, size, generator=generator).bfloat16()
    return (images.to("cuda", dtype, memory_format=torch.channels_last),)


def step(model, run, inputs, autocast=False):
    """The output, each parameter's gradient, and the running statistics."""
    with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
        y = run(*inputs)
    y = y if torch.is_tensor(y) else y.last_hidden_state
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)
    parameters = dict(model.named_parameters())
    grads = torch.autograd.grad(y, [*parameters.values()], dy, allow_unused=True)
    found = {"output": y, **dict(zip(parameters, grads, strict=True))}
    found |= {name: buffer for name, buffer in model.named_buffers() if "running" in name}
    return {name: tensor.detach().double() for name, tensor in found.items() if tensor is not None}


def assert_as_accurate(found, expected, exact):
    """Ours may stray from the exact run about as far as PyTorch does in the same type."""
    assert found.keys() == exact.keys()
    size = statistics.median(float(tensor.square().mean().sqrt()) for tensor in exact.values())
    own, theirs = (
        # Some gradients are 0 but for rounding, such as that of the keys' bias.
        {
            name: float((side[name] - x).norm() / (x.norm() + 0.01 * size * x.numel() ** 0.5))
            for name, x in exact.items()
        }
        for side in (found, expected)
    )
    usual = statistics.median(theirs.values())
    assert not {name: (error, theirs[name]) for name, error in own.items() if not error < 3 * max(theirs[name], usual)}
    assert statistics.median(own.values()) < 1.5 * usual


@pytest.mark.full_library
@pytest.mark.parametrize("lengths", ["fixed, under autocast", "changing, in bfloat16"])
@pytest.mark.parametrize("make", MODELS, ids=lambda make: make.__name__)
def test_the_backend_keeps_outputs_and_gradients(make, lengths, set_flag):
    torch.manual_seed(0)
    autocast, model = lengths.startswith("fixed"), make().bfloat16()
    dtype = torch.float32 if autocast else torch.bfloat16
    mine, stock, exact = (
        copy.deepcopy(model).to("cuda", own, memory_format=torch.channels_last) for own in (dtype, dtype, torch.float64)
    )
    run, names = compiled(mine, fullgraph=False)
    for size in (64,) if autocast else (40, 33, 57, 20, 48) if make in (bert, llama) else (64, 96, 128):
        inputs = inputs_for(make, size, dtype)
        set_flag(torch.backends.cudnn, "enabled", False)
        wanted = step(exact, exact, inputs_for(make, size, torch.float64))
        set_flag(torch.backends.cudnn, "enabled", True)
        assert_as_accurate(step(mine, run, inputs, autocast), step(stock, stock, inputs, autocast), wanted)
    assert set(names) >= MODELS[make]
    # This ViT's position embedding makes Dynamo trace each size anew, so its attention never sees a changing one.
    assert ("ScaledDotProductAttention" in names) == (make in (bert, llama) and not autocast)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Gemma2", {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 1}),
        ("GptOss", {"num_local_experts": 2, "num_experts_per_tok": 2, "experts_implementation": "eager"}),
    ],
)
def test_the_example_for_hugging_face(name, options):
    """Both models alternate between a window and none. The first has a soft cap, and the second sinks."""
    pytest.importorskip("transformers")
    runpy.run_path(str(ROOT / "examples/hugging_face_attention.py"))
    torch.manual_seed(0)
    sizes = {"head_dim": 32, "num_key_value_heads": 2, "sliding_window": 8, "initializer_range": 0.1, **options}
    mine, stock, exact = (
        from_transformers(name, way, **sizes).bfloat16().cuda() for way in ("cudnn_py", "eager", "eager")
    )
    for model in (mine, exact.float()):
        model.load_state_dict(stock.state_dict())
    tokens, padded = torch.randint(99, (2, 24)).cuda(), (torch.arange(24) < torch.tensor([[24], [19]])).long().cuda()
    for inputs in ((tokens,), (tokens, padded)):
        with Calls() as calls:
            found = step(mine, mine, inputs)
        assert calls.option("window")[:2] == [(7, 0) if len(inputs) == 1 else None, None]
        assert_as_accurate(found, step(stock, stock, inputs), step(exact, exact, inputs))

    def decode(model):
        cache = model(tokens[:, :-1], use_cache=True).past_key_values
        return {"output": model(tokens[:, -1:], past_key_values=cache).last_hidden_state.double()}

    with torch.no_grad():
        assert_as_accurate(*map(decode, (mine, stock, exact)))
