"""On a GPU: `rnn` beside the module itself, in float64 on the CPU."""

import copy

import pytest

from tests.helpers import assert_close, host
from tests.torch.cases import layout, ours, tensors, torch

pytestmark = [pytest.mark.gpu, pytest.mark.full_library, pytest.mark.usefixtures("torch")]
pytestmark.append(pytest.mark.filterwarnings("ignore:LSTM with proj"))
nn = torch.nn

MODULES = {
    "lstm": lambda: nn.LSTM(3, 5, 2, bidirectional=True, proj_size=4),
    "gru, batch first": lambda: nn.GRU(3, 4, 2, batch_first=True),
    "relu, no bias": lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False),
    "evaluated dropout": lambda: nn.LSTM(3, 4, 2, dropout=0.5).eval(),
    # Too rare to drop anything here, and enough to make the layers run one by one.
    "by layer": lambda: nn.LSTM(3, 4, 3, dropout=1e-12, bidirectional=True),
}


def results(run, module, form, has_states):
    device, generator = module.weight_ih_l0.device, torch.Generator().manual_seed(1)

    def random(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(device).requires_grad_()

    batch = () if form == "unbatched" else (4,)
    x = random(*batch, 6, 3) if module.batch_first else random(6, *batch, 3)
    sizes = (module.proj_size or module.hidden_size, module.hidden_size)[: 1 + (module.mode == "LSTM")]
    states = [random(module.num_layers * (1 + module.bidirectional), *batch, size) for size in sizes if has_states]
    given = nn.utils.rnn.pack_padded_sequence(x, [2, 6, 1, 4], module.batch_first, False) if form == "packed" else x
    y, finals = run(module, given, None if not states else tuple(states) if len(states) > 1 else states[0])
    outputs = [y.data if form == "packed" else y, *tensors(finals)]
    loss = sum((output * random(*output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, [x, *states, *module.parameters()])]


@pytest.mark.parametrize("has_states", [False, True])
@pytest.mark.parametrize("form", ["batched", "unbatched", "packed"])
@pytest.mark.parametrize("name", MODULES)
def test_outputs_and_gradients(name, form, has_states):
    torch.manual_seed(0)
    module = MODULES[name]().double()
    expected = results(lambda module, *inputs: module(*inputs), module, form, has_states)
    found = results(ours.rnn, copy.deepcopy(module).cuda(), form, has_states)
    assert layout(found[0]) == layout(expected[0])
    for number, (mine, theirs) in enumerate(zip(found, expected, strict=True)):
        assert mine.shape == theirs.shape
        assert_close(mine, host(theirs), "float64", f"result {number}")


def test_dropout_follows_pytorchs_generator_and_autocast_its_type():
    module, x = nn.GRU(8, 16, 2, dropout=0.5).cuda(), torch.ones(5, 4, 8, device="cuda")
    with torch.autocast("cuda", torch.float16):
        torch.manual_seed(0)
        first, second = (ours.rnn(module, x)[0] for _ in range(2))
        torch.manual_seed(0)
        assert torch.equal(ours.rnn(module, x)[0], first)
    assert first.dtype == torch.float16 and not torch.equal(first, second)
