"""What needs no GPU: signatures, fake kernels, tracing and refusals."""

import inspect
import itertools

import numpy as np
import pytest

import cudnn_py as dnn
from tests.helpers import cublaslt_answer
from tests.torch.cases import (
    BASIC,
    CASES,
    Calls,
    Model,
    batch_for_model,
    decode,
    differentiable,
    each,
    functional,
    layout,
    meta,
    ours,
    torch,
)

# isort: split
from torch.utils import flop_counter
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
TRACED = ("attention-5d", "attention-lower-right", "conv2d-last-weight", "ctc_loss-tensors", "instance_norm-tracked")


def their_parameters(name):
    """(name, default, whether it is keyword-only). For a built-in function, they come from its schema."""
    function = getattr(functional, f"_{name}" if name.startswith("max_pool") else name)
    if inspect.isfunction(function):
        return parameters(function)
    packet = getattr(torch.ops.aten, name)
    found = []
    for item in getattr(packet, packet.overloads()[0])._schema.arguments:
        default = item.default_value if item.has_default_value() else inspect.Parameter.empty
        if isinstance(default, list):
            default = default[0] if default else None
        found.append(("input" if item.name == "self" else item.name, default, item.kwarg_only))
    return found


def parameters(function):
    return [(p.name, p.default, p.kind is p.KEYWORD_ONLY) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"apply", "multi_head_attention", "rnn"}))
def test_signatures_are_those_of_the_namesakes(name):
    assert parameters(getattr(ours, name)) == their_parameters(name)


@each(CASES)
def test_fake_results_are_laid_out_as_pytorchs(case):
    args, keywords = case.make("cpu")
    expected = case.theirs(*args, **keywords)
    args, keywords = case.make("meta")
    with torch.no_grad():
        assert layout(case.ours(*args, **keywords)) == layout(expected)
    y = case.ours(*args, **keywords)
    assert layout(y) == layout(expected)
    inputs = differentiable(args, keywords)
    grads = torch.autograd.grad(y, inputs, torch.empty_like(y))
    assert [(grad.shape, grad.dtype) for grad in grads] == [(x.shape, x.dtype) for x in inputs]


@each(CASES)
def test_each_case_plans_and_its_padded_reserve_fits(case, described):
    args, keywords = case.make("cpu")
    with Calls() as calls, pytest.raises(dnn.NotSupportedError, match="the tensors are on the CPU"):
        case.ours(*args, **keywords)
    ((_, encoded),) = calls.found
    call, values = decode(*encoded)
    specs = {
        name: dnn.TensorSpec(value.shape, value.dtype, value.stride()) if torch.is_tensor(value) else value
        for name, value in call.named(values).items()
    }
    host = call.contract.inputs.host_names
    specs |= {
        name: value.tolist() for name, value in call.named(values).items() if name in host and torch.is_tensor(value)
    }
    # Past these widths, they multiply in float64.
    widths = {"scaled_dot_product_attention": 2, "ctc_loss": 4, "linear": 4, "affine_grid": 8}
    answer = call.op.is_supported(**specs, device=described, backward=True)
    assert answer is (cublaslt_answer() if case.dtype.itemsize > widths.get(case.function, 8) else True)
    if case.function.startswith("max_pool") or (case.function == "multi_head_attention" and case.dtype.itemsize == 2):
        assert call.op.plan_forward(**specs, device=described).saved.reserve.size <= ours.reserve.padded_size(
            call, specs
        )


@each(BASIC | {name: CASES[name] for name in TRACED})
def test_each_function_traces_whole_with_symbolic_sizes(case):
    torch.compiler.reset()
    args, keywords = case.make("meta")
    compiled = torch.compile(case.ours, backend="eager", fullgraph=True, dynamic=True)
    assert layout(compiled(*args, **keywords)) == layout(case.ours(*args, **keywords))


def test_channels_last_is_what_pytorch_takes_for_it():
    for shape in itertools.product((1, 2), repeat=4):
        for order, step in itertools.product(itertools.permutations(range(4)), (1, 2)):
            x = torch.empty_permuted([size * step for size in shape], order)[::step, ::step, ::step, ::step]
            assert ours.layouts.is_channels_last(x) == torch.ops.aten.is_strides_like_format(x, torch.channels_last)


def test_only_what_is_needed_is_computed():
    x, weight = meta(2, 3, 5, 5), meta(4, 3, 3, 3, requires_grad=True)
    with Calls() as calls:
        ours.conv2d(x, weight.detach())
        ours.conv2d(x, weight, meta(4)).sum().backward()
    assert calls.names == ["output", "forward", "backward"]
    assert calls.found[2][1][3] == "weight"


def test_backward_keeps_the_flags_of_forward(monkeypatch):
    x = meta(2, 3, 5, 5, requires_grad=True)
    with Calls() as calls:
        for flag, value in (("deterministic", True), ("benchmark", True), ("allow_tf32", False)):
            monkeypatch.setattr(torch.backends.cudnn, flag, value)
        y = ours.conv2d(x, meta(4, 3, 3, 3))
        monkeypatch.undo()
        y.sum().backward()
        ours.conv2d(x, meta(4, 3, 3, 3))
    assert calls.option("deterministic") == calls.option("autotune") == [True, True, False]
    assert calls.option("allow_tf32") == [False, False, True]


def test_attention_follows_the_matmul_flag(set_flag):
    q = meta(1, 1, 4, 8)
    with Calls() as calls:
        ours.scaled_dot_product_attention(q, q, q)
        set_flag(torch.backends.cuda.matmul, "fp32_precision", "tf32")
        ours.scaled_dot_product_attention(q, q, q)
    assert calls.option("allow_tf32") == [False, True]


@pytest.mark.parametrize("warn_only", [False, True])
def test_a_refusal_of_determinism_is_a_warning_only_on_request(warn_only, monkeypatch):
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        with Calls() as calls:
            ours.softmax(meta(3), 0)
    finally:
        torch.use_deterministic_algorithms(False)
    call, values = decode(*calls.found[0][1])

    def run(title, launches, key, *rest):
        if key[0].op.deterministic:
            raise dnn.NotSupportedError("no engine")

    monkeypatch.setattr(ours.call, "dispatch", run)
    with pytest.warns(match="no engine.*warn_only") if warn_only else pytest.raises(dnn.NotSupportedError):
        call.output(values)


def test_compiled_code_follows_a_changed_flag(set_flag):
    convolve = torch.compile(lambda x: ours.conv2d(x, x), backend=lambda graph, _: spy(graph), fullgraph=True)
    seen = []

    def spy(graph):
        def run(*args):
            with Calls() as calls:
                result = graph(*args)
            seen.extend(calls.option("allow_tf32"))
            return result

        return run

    for precision in ("tf32", "ieee", "tf32"):
        set_flag(torch.backends.cudnn.conv, "fp32_precision", precision)
        convolve(meta(2, 2, 3, 3))
    assert seen == [True, False, True]


@pytest.mark.parametrize("training", [True, False])
def test_a_model_compiles_once_for_every_batch_size(training):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    counter, model = CompileCounterWithBackend("aot_eager"), Model(ours).double().to("meta").train(training)
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for size in (3, 5, 64):
        batch = [tensor.to("meta") for tensor in batch_for_model(size, "meta")]
        for tensor in batch:
            torch._dynamo.mark_dynamic(tensor, 0)
        compiled(*batch).backward()
    assert counter.frame_count == 1 and all(parameter.grad is not None for parameter in model.parameters())


def test_a_model_exports_with_a_dynamic_batch():
    batch = {0: torch.export.Dim("batch", min=2)}
    program = torch.export.export(Model(ours).double(), batch_for_model(3, "cpu"), dynamic_shapes=[batch] * 4)
    targets = [str(node.target) for node in program.graph.nodes]
    assert targets.count("cudnn_py.apply.default") == 14


def test_running_statistics_may_change_before_backward():
    x, mean, var = meta(4, 3, requires_grad=True), meta(3), meta(3)
    y = ours.batch_norm(x, mean, var, training=True).relu_()
    mean.add_(1)
    y.sum().backward()


@pytest.mark.filterwarnings("ignore")
def test_sizes_in_tensors_and_the_older_tracers():
    def function(x):
        return ours.layer_norm(ours.avg_pool2d(x, x.size()[2:]).flatten(1), x.shape[1:2])

    x = meta(2, 3, 4, 4)
    assert torch.jit.trace(function, x, check_trace=False)(x).shape == (2, 3)
    assert torch.fx.symbolic_trace(lambda x: ours.softmax(ours.layer_norm(x, [4]), 1))(x).shape == x.shape
    assert ours.max_pool2d(x, (torch.tensor(2), np.int64(1)), torch.tensor(2)).shape == (2, 3, 2, 2)
    assert ours.ctc_loss(meta(5, 4), torch.tensor([1, 2]), np.int64(5), np.int64(2)).shape == ()


def test_vmap_keeps_channels_last():
    x, weight = meta(5, 2, 6, 6, 3).movedim(-1, 2), meta(4, 3, 3, 3)
    assert torch.vmap(lambda x: ours.max_pool2d(ours.conv2d(x, weight), 2))(x).stride(2) == 1


def test_other_derivatives_raise():
    x = meta(4, 3, requires_grad=True)
    (dx,) = torch.autograd.grad(ours.layer_norm(x, [3]), x, meta(4, 3), create_graph=True)
    with pytest.raises(dnn.NotSupportedError, match="LayerNorm: its gradients cannot be differentiated"):
        (dx + x).sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(dnn.NotSupportedError, match="no forward-mode"):
        ours.softmax(torch.autograd.forward_ad.make_dual(meta(3), meta(3)), 0)
    with pytest.raises(dnn.NotSupportedError, match="is_grads_batched"):
        torch.autograd.grad(ours.softmax(x, 0), x, meta(2, 4, 3), is_grads_batched=True)
    with pytest.raises(dnn.NotSupportedError, match="running_mean requires a gradient"):
        ours.batch_norm(x, meta(3, requires_grad=True), meta(3)).sum().backward()


def test_softmax_chooses_a_missing_dim_as_pytorch_does():
    with Calls() as calls, pytest.warns(UserWarning, match="dim is None"):
        for rank in range(5):
            ours.softmax(meta(*[2] * rank))
    assert calls.option("axis") == [0, 0, 1, 0, 1]


IMAGE, KERNEL, HEADS, STEPS = meta(2, 3, 8, 8), meta(4, 3, 3, 3), meta(2, 4, 5, 8), meta(5, 2, 4)
LOWER_RIGHT = CASES["attention-lower-right"].args[3]


@pytest.mark.parametrize(
    ("function", "args", "kind", "message"),
    [
        ("max_pool2d", (IMAGE, 2, 2, 0, 1, False, True), dnn.NotSupportedError, "return_indices is True"),
        ("max_pool2d", (IMAGE, 2, 2, 0, 2), dnn.NotSupportedError, "dilation is 2"),
        ("avg_pool2d", (meta(3, 3), 2), dnn.BadParamError, "must have 4 axes, or 3"),
        ("conv2d", (IMAGE, KERNEL, None, 2, "same"), dnn.BadParamError, "needs a stride of 1"),
        ("conv2d", (IMAGE, KERNEL, None, 1, "full"), dnn.BadParamError, "padding is 'full'"),
        ("conv2d", (IMAGE, KERNEL.half()), dnn.BadParamError, "weight is float16"),
        ("batch_norm", (IMAGE, None, None), dnn.BadParamError, "running_mean is None"),
        ("layer_norm", (IMAGE, [7]), dnn.BadParamError, "normalized_shape is"),
        ("scaled_dot_product_attention", (HEADS, *[HEADS[:, :2]] * 2), dnn.BadParamError, "unless enable_gqa"),
        ("scaled_dot_product_attention", (HEADS, *[meta(3, 4, 5, 8)] * 2), dnn.BadParamError, "batch axes"),
        ("scaled_dot_product_attention", (*[HEADS] * 3, LOWER_RIGHT), dnn.BadParamError, r"for \(3, 5\) queries"),
        ("grid_sample", (IMAGE, meta(2, 4, 4, 2), "nearest"), dnn.NotSupportedError, "mode is 'nearest'"),
        ("affine_grid", (meta(2, 2, 3), (3, 1, 4, 4)), dnn.BadParamError, "a batch of 3"),
        ("rnn", (torch.nn.Linear(2, 2), STEPS), TypeError, "module must be"),
        ("rnn", (torch.nn.LSTM(4, 2), STEPS, meta(1, 2, 2)), dnn.BadParamError, r"\(h_0, c_0\)"),
        ("apply", (torch.relu, IMAGE), TypeError, "must be one of cudnn_py's operations"),
        ("apply", (dnn.Softmax(), [1.0]), TypeError, "x must be a tensor"),
        ("apply", (dnn.Softmax(), IMAGE, IMAGE), TypeError, "got 2 inputs"),
        ("apply", (dnn.Linear(), IMAGE), TypeError, "weight is missing"),
        ("ctc_loss", (STEPS, meta(2, 2), [5, 5], [2, 2]), dnn.BadParamError, "must hold integers"),
        ("ctc_loss", (STEPS, meta(2, 2).int(), [5], [2, 2]), dnn.BadParamError, "a batch of 2"),
        ("multi_head_attention", (*[STEPS] * 3, 3, *[None] * 4), dnn.BadParamError, "num_heads is 3"),
        ("multi_head_attention", (*[STEPS] * 3, 2, *[meta(4, 12), None] * 2), dnn.BadParamError, r"need \(12, 4\)"),
    ],
)
def test_refusals_name_the_cause(function, args, kind, message):
    with pytest.raises(kind, match=message):
        getattr(ours, function)(*args)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("kind", [torch.strided, torch.jagged, torch.sparse_coo], ids=str)
def test_nested_and_sparse_tensors_are_refused_by_every_function(kind):
    for case in BASIC.values():
        (x, *others), keywords = case.make("cpu")
        x = x.detach()
        x = x.to_sparse() if kind == torch.sparse_coo else torch.nested.nested_tensor([x[0], x[0, :1]], layout=kind)
        with pytest.raises(dnn.NotSupportedError, match=r"(nested|sparse_coo) tensor, but cuDNN takes only dense"):
            case.ours(x, *others, **keywords)


@each({name: BASIC[name] for name in ("conv2d", "conv3d", "conv_transpose2d", "linear", "multi_head")})
def test_flops_are_counted_as_for_pytorchs_products(case):
    counts = []
    for function in (case.ours, case.theirs):
        args, keywords = case.make("meta")
        with FlopCounterMode(display=False) as forward:
            y = function(*args, **keywords)
        with FlopCounterMode(display=False) as backward:
            y.sum().backward()
        counts.append((forward.get_total_flops(), backward.get_total_flops()))
    # PyTorch's unfused attention keeps the scores, of which ours computes each again.
    again = 2 * (2 * 2 * 3 * 5) * 2 if case.function == "multi_head_attention" else 0
    assert counts[0] == (counts[1][0], counts[1][1] + again)


def test_attentions_flops_follow_pytorchs_formulas():
    q, k, v = (meta(2, 4, steps, size, requires_grad=True) for steps, size in ((5, 8), (7, 8), (7, 16)))
    with FlopCounterMode(display=False) as counter:
        (y := ours.scaled_dot_product_attention(q, k, v)).sum().backward()
    shapes = q.shape, k.shape, v.shape
    expected = flop_counter.sdpa_flop_count(*shapes) + flop_counter.sdpa_backward_flop_count(y.shape, *shapes)
    assert counter.get_total_flops() == expected
