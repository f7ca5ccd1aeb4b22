"""On a GPU: `apply` of every operation, on each of PyTorch's paths, beside the NumPy references."""

import contextlib
import functools

import numpy as np
import pytest

import cudnn_py as dnn
from cudnn_py import reference
from cudnn_py.ops.base.contract import arguments_of, traits_of
from tests.helpers import assert_close, host
from tests.ops.batch_norm.cases import BatchNormCase
from tests.ops.cases import parts_of
from tests.ops.discovery import CONTRACT_CASES, DECLARED
from tests.torch.cases import Calls, capture, decode, ours, torch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("torch")]

CASES = CONTRACT_CASES | {"batch norm, returned": functools.partial(BatchNormCase, update="return", residual=True)}
OF_EACH_OPERATION = [next(iter(declared.contract)) for declared in DECLARED]


@pytest.fixture(params=CASES, scope="module")  # so that a case's tests run together, and share its compiled kernels
def make(request):
    return CASES[request.param]


@pytest.fixture
def case(make):
    return make()


def upload(array):
    return torch.tensor(np.asarray(array, "float64")).to("cuda", getattr(torch, array.dtype.name))


def inputs_of(case):
    fields = arguments_of(type(case.op))[2].kind._fields
    return {name: upload(array).requires_grad_(name in fields) for name, array in case.arrays.items()} | case.values


def leaves_of(inputs):
    return {name: value for name, value in inputs.items() if getattr(value, "requires_grad", False)}


def step(case, function, inputs, dys):
    output, leaves = function(case.op, **inputs), leaves_of(inputs)
    grads = torch.autograd.grad(parts_of(output)[: len(dys)], [*leaves.values()], dys)
    return output, dict(zip(leaves, grads, strict=True))


def dys_of(case):
    return [upload(np.asarray(dy)) for dy in parts_of(case.dy)]


def check(case, inputs, output, grads):
    case.check_output(output, inputs)
    kind = arguments_of(type(case.op))[2].kind
    case.check_grads(kind._make(map(grads.get, kind._fields)))


@pytest.mark.parametrize("path", ["eager", "dispatcher", "a mode in backward alone", "compiled", "checkpointed"])
def test_output_and_gradients(case, path, monkeypatch):
    def function(op, **inputs):
        if path == "checkpointed":  # which would update the running statistics twice
            inputs |= {name: inputs[name].clone() for name in op._updates}
        return ours.apply(op, **inputs)

    inputs, dys, calls = inputs_of(case), dys_of(case), Calls()
    if path == "eager":
        monkeypatch.setattr(ours.dispatch, "_apply", None)
        monkeypatch.setattr(ours.custom_ops, "backward", None)
        found = step(case, function, inputs, dys)
    elif path == "compiled":
        torch.compiler.reset()
        found = step(case, torch.compile(function, backend="aot_eager", fullgraph=True), inputs, dys)
    elif path == "checkpointed":
        ours.apply(case.op, **inputs)  # first, since a refusal inside a checkpoint would leave its hooks behind
        found = step(
            case, functools.partial(torch.utils.checkpoint.checkpoint, function, use_reentrant=False), inputs, dys
        )
    elif path == "a mode in backward alone":
        output = function(case.op, **inputs)
        with calls:
            found = step(case, lambda op, **inputs: output, inputs, dys)
        assert calls.names == ["backward"]
    else:
        with calls:
            found = step(case, function, inputs, dys)
        assert calls.names == ["forward", "backward"]
    check(case, inputs, *found)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("through", [contextlib.nullcontext, Calls])
def test_the_output_alone(case, mode, through):
    inputs = inputs_of(case)
    with mode(), through():
        case.check_output(ours.apply(case.op, **inputs), inputs)


def test_each_gradient_alone(case):
    for name, expected in case.expected_grads().items():
        if name in case.arrays:
            inputs = {
                key: x.detach() if torch.is_tensor(x) and key != name else x for key, x in inputs_of(case).items()
            }
            dys = dys_of(case)
            assert_close(step(case, ours.apply, inputs, dys)[1][name], expected, case.dtype, name)


def test_opcheck(case):
    inputs = inputs_of(case)
    with Calls() as calls:
        step(case, ours.apply, inputs, dys_of(case))
    (forward, encoded), (backward, others) = (
        (op, torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args)) for op, args in calls.found
    )
    # A reserve has unwritten bytes, so forward's results are compared only through the whole operation.
    torch.library.opcheck(forward, encoded, test_utils=("test_schema", "test_faketensor"))
    torch.library.opcheck(backward, others)
    call, values = decode(*encoded)
    for name in leaves_of(inputs):
        call.named(values)[name].requires_grad_()
    torch.library.opcheck(torch.ops.cudnn_py.output.default, encoded)


def test_func_grad_and_vmap(case):
    inputs, dys = inputs_of(case), dys_of(case)
    leaves = {name: value.detach() for name, value in leaves_of(inputs).items()}

    def loss(leaves):
        own = {name: inputs[name].clone() for name in case.op._updates}
        outputs = parts_of(ours.apply(case.op, **inputs | own | leaves))
        return sum((y * dy).sum() for y, dy in zip(outputs, dys, strict=False))

    found = [torch.func.grad(loss)(leaves)]
    if not case.op._updates:  # as in PyTorch, a mapped call cannot update statistics that are not mapped
        lead = leaves[case.lead]
        stacked = torch.stack([lead.roll(1, -1), lead], 1)
        mapped = torch.vmap(lambda x: torch.func.grad(loss)(leaves | {case.lead: x}), 1, randomness="same")(stacked)
        found.append({name: grads[1] for name, grads in mapped.items()})
        whole = torch.func.grad(lambda x: torch.vmap(lambda x: loss(leaves | {case.lead: x}), 1)(x).sum())(stacked)
        found.append({case.lead: whole[:, 1]})
    for grads in found:
        for name, gradient in grads.items():
            assert_close(gradient, case.expected_grads()[name], case.dtype, name)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("dot", "conv", "norms: layer", "pool"))])
def test_vmap_makes_one_call_where_the_batch_can_take_it(name):
    case = CASES[name]()
    inputs = inputs_of(case)
    with torch.no_grad(), Calls() as calls:
        stacked = torch.stack([-inputs[case.lead], inputs[case.lead]])
        found = torch.vmap(lambda x: ours.apply(case.op, **inputs | {case.lead: x}))(stacked)
    assert calls.names == ["output"]
    case.check_output(found[1], inputs)


def test_the_parts_of_every_split_give_the_whole(case):
    """DTensors and vmap rely on it."""
    inputs, dys, expected = inputs_of(case), dys_of(case), case.expected_grads()
    with Calls() as calls, torch.no_grad():
        ours.apply(case.op, **inputs_of(case))
    call, values = decode(*calls.found[0][1])
    for split in () if call.contract.seeded else traits_of(case.op).splits(call.checked_inputs(values)):
        axes = {name: axis for name, axis in split.inputs.items() if name in inputs}
        parts = [
            inputs
            | {
                name: inputs[name].tensor_split(2, axis)[half]
                if torch.is_tensor(inputs[name])
                else np.array_split(inputs[name], 2)[half]
                for name, axis in axes.items()
            }
            for half in range(2)
        ]
        results = [ours.apply(case.op, **part) for part in parts]
        pairs = zip(*map(parts_of, results), strict=True)
        joined = [torch.cat(pair, split.output_axis(position)) for position, pair in enumerate(pairs)]
        grads = torch.autograd.grad(joined[: len(dys)], [*leaves_of(inputs).values()], dys)
        output = results[0]._make([*joined, None][: len(results[0])]) if call.has_several_outputs else joined[0]
        case.check_output(output, inputs)
        for name, gradient in zip(leaves_of(inputs), grads, strict=True):
            assert_close(gradient, expected[name], case.dtype, f"{name} under {split}")


@pytest.mark.fresh_process
@pytest.mark.parametrize("share", range(3))
def test_every_operation_is_captured(share):
    for name in OF_EACH_OPERATION[share::3]:
        case = CASES[name]()
        inputs, dys = inputs_of(case), dys_of(case)
        graph, (output, grads) = capture(functools.partial(step, case, ours.apply, inputs, dys))
        with torch.no_grad():
            for tensor in (*parts_of(output), *grads.values()):
                if all(tensor is not dy and tensor.data_ptr() != dy.data_ptr() for dy in dys):
                    tensor.fill_(torch.nan)
            for key in case.op._updates:
                inputs[key].copy_(upload(case.arrays[key]))
        graph.replay()
        check(case, inputs, output, grads)


def test_an_output_that_is_not_used_needs_no_gradient():
    case = CASES["norms: add and rms"]()
    inputs = inputs_of(case)
    total = ours.apply(case.op, **inputs).total
    for gradient in torch.autograd.grad(total, (inputs["x"], inputs["residual"]), torch.full_like(total, 3)):
        assert_close(gradient, np.full(total.shape, 3.0), "float32")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(50, 8), (3000, 64), (777, 200), (40000, 256)], ids=str)
@pytest.mark.parametrize("residual", [False, True])
def test_batch_norms_mask_fits_its_bound(shape, dtype, residual):
    x, op = dnn.TensorSpec(shape, dtype), dnn.BatchNorm(activation="relu")
    specs = {"x": x, "residual": x if residual else None}
    bound = traits_of(op).reserve_bound(op._contract().as_inputs(specs))
    assert op.plan_forward(**specs).saved.reserve.size <= bound


def test_a_list_that_changes_before_backward_has_no_effect():
    case = CASES["attention, lengths"]()
    inputs = inputs_of(case) | {"kv_lengths": [*case.values["kv_lengths"]]}
    output = ours.apply(case.op, **inputs)
    inputs["kv_lengths"][:] = [1] * 4
    check(case, inputs, *step(case, lambda op, **inputs: output, inputs, dys_of(case)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("on_device", [False, True])
def test_ragged_training_and_paged_decoding(compiled, on_device):
    torch.compiler.reset()
    function = torch.compile(lambda op, *a, **k: ours.apply(op, *a, **k), backend="aot_eager", fullgraph=True)
    function, rng = function if compiled else ours.apply, np.random.default_rng(0)

    def indices(**named):
        return {
            name: torch.tensor(x, dtype=torch.int32, device="cuda") if on_device else x for name, x in named.items()
        }

    q, k, v, dy = rng.standard_normal((4, 40, 2, 32)).astype("float16")
    leaves, offsets = (
        [upload(x).requires_grad_() for x in (q, k, v)],
        dict.fromkeys(("q_offsets", "kv_offsets"), (0, 25, 40)),
    )
    op = dnn.ScaledDotProductAttention(causal=True, softcap=5.0)
    y = function(op, *leaves, **indices(**offsets), max_q_length=25, max_kv_length=25)
    options = {"causal": True, "softcap": 5.0, **offsets}
    assert_close(y, reference.scaled_dot_product_attention(q, k, v, **options)[0], "float16")
    expected = reference.scaled_dot_product_attention_backward(dy, q, k, v, **options)
    for found, wanted in zip(torch.autograd.grad(y, leaves, upload(dy)), expected, strict=False):
        assert_close(found, wanted, "float16")

    q, (k, v) = (
        rng.standard_normal((2, 2, 1, 32)).astype("float16"),
        rng.standard_normal((2, 5, 2, 16, 32)).astype("float16"),
    )
    pages = {"page_table": [[3, 0], [4, 1]], "kv_lengths": [20, 7]}
    y = function(dnn.ScaledDotProductAttention(), *map(upload, (q, k, v)), **indices(**pages))
    assert_close(y, reference.scaled_dot_product_attention(q, k, v, **pages)[0], "float16")


def test_dropout_draws_its_seed_and_repeats_it_in_backward():
    x, op = torch.ones(64, 64, device="cuda", requires_grad=True), dnn.Dropout(rate=0.5)
    torch.manual_seed(0)
    first, second = ours.apply(op, x), ours.apply(op, x)
    assert 0.4 < host(first != 0).mean() < 0.6 and not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    with Calls():
        assert torch.equal(ours.apply(op, x), first)
    assert not torch.equal(*torch.vmap(lambda x: ours.apply(op, x), randomness="different")(x.expand(2, -1, -1)))
    assert torch.equal(*torch.vmap(lambda x: ours.apply(op, x), randomness="same")(x.expand(2, -1, -1)))


@pytest.mark.parametrize("through", [contextlib.nullcontext, Calls])
def test_a_recurrent_networks_dropout_draws_its_seed_on_the_host(through):
    op = dnn.RNN(cell="tanh", input_size=8, hidden_size=8, num_layers=2, dropout=0.5)
    x = torch.ones(5, 4, 8, device="cuda", dtype=torch.float64, requires_grad=True)
    weights = torch.linspace(-0.3, 0.3, 2 * 2 * 72, device="cuda", dtype=torch.float64).sin()

    def seeded(x, seed=0):
        torch.manual_seed(seed)
        return ours.apply(op, x, weights).y

    with through():
        assert not torch.equal(seeded(x), seeded(x, 1))
        assert torch.autograd.gradcheck(seeded, x, fast_mode=True, nondet_tol=1e-12)


def test_a_dropout_state_serves_eager_calls_only():
    x, op, state = torch.ones(64, 64, device="cuda", requires_grad=True), dnn.Dropout(rate=0.5), dnn.DropoutState(1)
    y = ours.apply(op, x, seed=state)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y) and 0.4 < host(y != 0).mean() < 0.6
    with Calls(), pytest.raises(dnn.NotSupportedError, match="seed is a DropoutState"):
        ours.apply(op, x, seed=state)
