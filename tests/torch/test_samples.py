"""On a GPU: the sample inputs that PyTorch tests its own functions with give its values, or a stated refusal."""

import re

import hypothesis
import pytest

import cudnn_py as dnn
from tests.helpers import TOLERANCE
from tests.torch.cases import differentiable, functional, layout, ours, tensors, torch, tree_map

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32"), pytest.mark.filterwarnings("ignore")]

ATTENTION = "scaled_dot_product_attention"
WITHOUT_SAMPLES = {"apply", "multi_head_attention", "rnn", "affine_grid"}
REFUSALS = re.compile(r"return_indices is|dilation is|mode is|only 2-D|momentum is -|eps is -|x has shape \(0,\)")
"""The limits in docs/guides/pytorch.md."""
RUNS = [(name, "float32") for name in sorted(set(ours.__all__) - WITHOUT_SAMPLES)]
RUNS += [(ATTENTION, "bfloat16"), ("conv2d", "float16"), ("linear", "bfloat16")]


def samples(name, dtype):
    pytest.importorskip("expecttest")
    with torch.backends.__allow_nonbracketed_mutation():  # the import would freeze PyTorch's flags for later tests
        from torch.testing._internal.common_methods_invocations import op_db
    hypothesis.settings.load_profile("repeatable")  # and it loads a profile of its own

    torch.manual_seed(0)
    names = (name,) if name.endswith("softmax") else (f"nn.functional.{name}",)
    for info in (info for info in op_db if info.name in names and "cudnn" not in info.variant_test_name):
        for sample in info.sample_inputs("cuda", dtype, requires_grad=True):
            args, keywords = [sample.input, *sample.args], dict(sample.kwargs)
            if "dropout_p" in keywords:  # the masks would differ
                keywords["dropout_p"] = 0.0
            if name.endswith("softmax") and len(args) == 3:  # these samples are for `torch.softmax`
                keywords["dtype"] = args.pop()
            if name.startswith("max_pool") and keywords.get("dilation") in (1, (1,), (1, 1), (1, 1, 1)):
                keywords["return_indices"] = False
            yield args, keywords


def dy_for(y):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)


def results(function, call, convert):
    def copied(item):
        return convert(item.detach()).clone().requires_grad_(item.requires_grad) if torch.is_tensor(item) else item

    args, keywords = tree_map(copied, call)
    y = function(*args, **keywords)
    grads = torch.autograd.grad(y, differentiable(args, keywords), dy_for(y), materialize_grads=True)
    return [y, *grads, *tensors(args, keywords)]


def exactly(tensor):
    return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()


def from_the_output(y, exact, q, k):
    """Bound what the gradients of q and k inherit: fused attention takes a row's `sum(dy * y)` from the rounded y."""
    if not (y.numel() and k.numel()):
        return {}
    shift = float(((exactly(y.detach()) - exact.detach()) * dy_for(exact)).sum(-1).norm()) / q.shape[-1] ** 0.5
    return {number: shift * float(other.detach().float().norm(dim=-1).max()) for number, other in ((1, k), (2, q))}


@pytest.mark.parametrize(("name", "dtype"), RUNS)
def test_pytorchs_samples(name, dtype):
    """An element may be off by the tolerance times 1, besides its own size, since some gradients cancel to 0."""
    compared = 0
    for call in samples(name, getattr(torch, dtype)):
        try:
            found = results(getattr(ours, name), call, lambda tensor: tensor)
        except (dnn.NotSupportedError, dnn.BadParamError) as error:
            if not REFUSALS.search(str(error)):
                raise
            continue
        theirs, described = getattr(functional, name), tree_map(lambda x: getattr(x, "shape", x), call)
        expected = results(theirs, call, exactly)
        inherited = from_the_output(found[0], expected[0], *call[0][:2]) if name == ATTENTION else {}
        for number, (mine, exact) in enumerate(zip(found, expected, strict=True)):
            mine, exact = exactly(mine.detach()).double(), exact.detach().double()
            assert mine.shape == exact.shape and torch.equal(mine.isfinite(), exact.isfinite()), (number, described)
            error, size = ((x.nan_to_num(0, 0, 0)).norm() for x in (mine - exact, exact))
            assert error <= TOLERANCE[dtype] * (size + exact.numel() ** 0.5) + inherited.get(number, 0), (
                number,
                described,
            )
        if name != ATTENTION:  # whose strides depend on the kernel that PyTorch picks
            assert layout(found[0]) == layout(theirs(*call[0], **call[1])), described
        compared += 1
    assert compared >= 2
