"""On a GPU: values and gradients beside PyTorch's in float64."""

from functools import partial

import pytest

from tests.helpers import assert_close, host
from tests.torch.cases import (
    BASIC,
    CASES,
    Model,
    batch_for_model,
    capture,
    differentiable,
    each,
    functional,
    layout,
    ours,
    tensors,
    torch,
)

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.usefixtures("torch", "true_float32"),
    pytest.mark.filterwarnings("ignore:Using padding='same'"),
]


def results(function, args, keywords):
    """The output, the gradients, and the inputs as they were left."""
    y = function(*args, **keywords)
    dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(y)
    return [y, *torch.autograd.grad(y, differentiable(args, keywords), dy), *tensors(args, keywords)]


@each(CASES)
def test_values_and_gradients(case):
    expected = results(case.theirs, *case.make("cpu", torch.float64))
    found = results(case.ours, *case.make("cuda"))
    for number, (mine, theirs) in enumerate(zip(found, expected, strict=True)):
        assert mine.shape == theirs.shape
        assert_close(mine, host(theirs), case.dtype, f"result {number}")
    args, keywords = case.make("cuda")
    with torch.no_grad():
        assert_close(case.ours(*args, **keywords), host(expected[0]), case.dtype, "the output alone")


@each(BASIC)
def test_gradcheck(case):
    args, keywords = case.make("cuda")

    def function(*args):
        if case.function == "ctc_loss":  # as in PyTorch, its gradient is right only through a log-softmax
            args = args[0].log_softmax(-1), *args[1:]
        return case.ours(*args, **keywords)

    assert torch.autograd.gradcheck(function, args, nondet_tol=1e-12)


@pytest.mark.full_library  # for PyTorch's own calls
@each(CASES)
def test_strides_are_those_of_pytorch_on_a_gpu(case):
    """Those of attention depend on the kernel that PyTorch picks, and ours follow the query's."""
    args, keywords = case.make("cuda")
    found = case.ours(*args, **keywords)
    if case.function == "scaled_dot_product_attention":
        args, keywords = case.make("cpu")
    assert layout(found) == layout(case.theirs(*args, **keywords))


@each(
    {name: BASIC[name] for name in BASIC if name.startswith(("conv", "linear"))}
    | {"broadcast": CASES["linear-broadcast"]}
)
def test_second_derivatives(case):
    args, keywords = case.make("cuda")
    assert torch.autograd.gradgradcheck(partial(case.ours, **keywords), args, nondet_tol=1e-12, fast_mode=True)


def test_a_pending_negation_is_carried_out():
    def both(functions, device):
        z = torch.randn(4, 6, dtype=torch.complex128, generator=torch.Generator().manual_seed(0)).to(device)
        x = z.conj().imag.requires_grad_()
        y = functions.linear(x, z.real)
        return y, *torch.autograd.grad(y, x, z[:, :4].conj().imag)

    for _ in range(2):
        for mine, theirs in zip(both(ours, "cuda"), both(functional, "cpu"), strict=True):
            assert_close(mine, host(theirs), "float64")


def test_a_gradient_penalty():
    def penalty(functions, device):
        (x, weight, bias, *options), _ = BASIC["conv2d"].make(device)
        head = torch.linspace(-1, 1, 45, dtype=x.dtype, device=device).view(1, -1).requires_grad_()
        score = functions.linear(functions.conv2d(x, weight, bias, *options).tanh().flatten(1), head)
        [slope] = torch.autograd.grad(score.sum(), x, create_graph=True)
        return torch.autograd.grad((slope.flatten(1).norm(dim=1) - 1).square().mean(), (weight, bias, head))

    for mine, theirs in zip(penalty(ours, "cuda"), penalty(functional, "cpu"), strict=True):
        assert_close(mine, host(theirs), "float64")


@each({name: CASES[name] for name in ("max_pool2d", "max_pool2d-last", "conv2d", "batch_norm", "layer_norm", "linear")})
def test_the_output_may_be_changed_in_place(case):
    def then_relu(function):
        return lambda *args, **keywords: function(*args, **keywords).relu_()

    expected = results(then_relu(case.theirs), *case.make("cpu", torch.float64))
    for mine, theirs in zip(results(then_relu(case.ours), *case.make("cuda")), expected, strict=True):
        assert_close(mine, host(theirs), case.dtype)


@each({name: BASIC[name] for name in ("conv2d", "layer_norm", "linear", "attention", "max_pool2d", "group_norm")})
def test_gradients_for_each_sample(case):
    def per_sample(function, device):
        (x, *others), keywords = case.make(device)
        places = tuple(place for place, arg in enumerate((x, *others)) if torch.is_tensor(arg))
        gradient = torch.func.grad(lambda *args: function(*args, **keywords).sin().sum(), places)
        return torch.vmap(lambda x: gradient(x, *others))(torch.stack([x, x.flip(0) / 2, -x]))

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = per_sample(case.theirs, "cpu")
    for mine, theirs in zip(per_sample(case.ours, "cuda"), expected, strict=True):
        assert_close(mine, host(theirs), "float64")


@each(BASIC)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_autocast_gives_pytorchs_types(case, dtype):
    args, keywords = case.make("cuda", dtype)
    mode = torch._subclasses.FakeTensorMode()
    args = [mode.from_tensor(x.detach()) if torch.is_tensor(x) else x for x in args]
    with mode, torch.autocast("cuda", torch.float16):
        found = case.ours(*args, **keywords).dtype
        # PyTorch's CTC loss is on no list, and has no kernel for half types. Its grid is rounded by a product.
        assert found == (
            dtype if case.function in ("ctc_loss", "affine_grid") else case.theirs(*args, **keywords).dtype
        )


@each({name: CASES[name] for name in ("conv2d-last", "multi_head-half", "log_softmax-half")})
def test_autocast_values(case):
    expected = results(case.theirs, *case.make("cpu", torch.float64))
    found = results(torch.autocast("cuda", torch.float16)(case.ours), *case.make("cuda", torch.float32))
    assert found[0].dtype == (torch.float32 if case.function == "log_softmax" else torch.float16)
    for mine, theirs in zip(found, expected, strict=True):
        assert_close(mine, host(theirs), "float16")


@each({name: CASES[name] for name in ("conv2d-last", "attention-half", "max_pool2d-last")})
def test_deterministic_algorithms_repeat_their_bits(case):
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (results(case.ours, *case.make("cuda")) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))


def test_benchmark_and_tf32_give_right_values(set_flag):
    set_flag(torch.backends.cudnn, "benchmark", True)
    set_flag(torch.backends.cudnn.conv, "fp32_precision", "tf32")
    case = CASES["conv2d-last-weight"]
    expected = results(case.theirs, *case.make("cpu", torch.float64))
    for mine, theirs in zip(results(case.ours, *case.make("cuda", torch.float32)), expected, strict=True):
        assert_close(mine, host(theirs), "float16")  # which has as many digits as TF32


def test_training_may_come_between_an_inference_call_and_its_backward():
    x = torch.randn(6, 4, device="cuda", requires_grad=True)
    mean, var = torch.zeros(4, device="cuda"), torch.full((4,), 4.0, device="cuda")
    y = ours.batch_norm(x, mean, var, eps=1e-12)
    ours.batch_norm(x, mean, var, training=True)
    assert_close(*torch.autograd.grad(y.sum(), x), host(torch.full_like(x, 0.5)), "float32")


def test_training_bumps_the_versions_of_the_running_statistics():
    (x, mean, var, *_), _ = CASES["batch_norm"].make("cuda")
    for training, given in ((True, x), (True, x.detach()), (False, x)):
        before = mean._version, var._version
        ours.batch_norm(given, mean, var, training=training)
        assert (mean._version > before[0], var._version > before[1]) == (training, training)


@each({name: CASES[name] for name in ("attention-half", "multi_head-half")})
def test_dropout_follows_pytorchs_generator(case):
    def dropping(*args, **keywords):
        return case.ours(*args, **keywords, dropout_p=0.5)

    def checkpointed(*args, **keywords):
        return torch.utils.checkpoint.checkpoint(dropping, *args, **keywords, use_reentrant=False)

    torch.manual_seed(0)
    first, second = (results(dropping, *case.make("cuda")) for _ in range(2))
    assert not torch.equal(first[0], second[0])
    torch.manual_seed(0)
    for again, before in zip(results(checkpointed, *case.make("cuda")), first, strict=True):
        assert_close(again, host(before), case.dtype)


@pytest.mark.fresh_process
def test_a_captured_dropout_draws_anew():
    case = CASES["attention-half"]
    args, keywords = case.make("cuda")
    graph, y = capture(lambda: case.ours(*args, **keywords, dropout_p=0.5).detach())
    graph.replay()
    first = y.clone()
    graph.replay()
    assert y.isfinite().all() and not torch.equal(first, y)


def step(model, function, batch):
    loss = function(*batch)
    return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters())), *model.buffers()]


def assert_same_step(found, stock, batch):
    expected = step(stock, stock, [tensor.cpu() for tensor in batch])
    for number, (mine, theirs) in enumerate(zip(found, expected, strict=True)):
        assert_close(mine, host(theirs), "float64", f"result {number}")


@pytest.mark.fresh_process
def test_a_captured_step_follows_new_data():
    model, batch = Model(ours).double().cuda(), batch_for_model(3, "cuda")
    graph, found = capture(lambda: step(model, model, batch))
    model.load_state_dict(Model().state_dict())
    batch[0].neg_()
    graph.replay()
    assert_same_step(found, Model().double(), batch)


@pytest.mark.parametrize("sizes", [(3,), (3, 5)], ids=["static", "dynamic"])
def test_inductor_compiles_a_model_once(sizes):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter, model, stock = CompileCounterWithBackend("inductor"), Model(ours).double().cuda(), Model().double()
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for size in sizes:
        batch = batch_for_model(size, "cuda")
        for tensor in batch if len(sizes) > 1 else ():
            torch._dynamo.mark_dynamic(tensor, 0)
        with torch._inductor.config.patch(compile_threads=1):
            assert_same_step(step(model, compiled, batch), stock, batch)
    assert counter.frame_count == 1


def test_inductor_compiles_batch_norm_and_dropout_without_gradients():
    def function(x, mean, var, q):
        y = ours.batch_norm(ours.batch_norm(x, mean, var, training=True), None, None, training=True)
        return y, ours.scaled_dot_product_attention(q, q, q, is_causal=True, dropout_p=0.5)

    compiled, q = torch.compile(function, fullgraph=True), CASES["attention-half"].make("cuda")[0][0]
    mine, theirs = (CASES["batch_norm"].make("cuda")[0][:3] for _ in range(2))
    with torch.no_grad(), torch._inductor.config.patch(compile_threads=1):
        (y, first), (expected, _) = compiled(*mine, q), function(*theirs, q)
        for found, wanted in zip((y, *mine), (expected, *theirs), strict=True):
            assert_close(found, host(wanted), "float64")
        assert not torch.equal(first, compiled(*mine, q)[1])
