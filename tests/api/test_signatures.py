"""The typed methods, which are written by hand, agree with each operation's inputs and pass every argument on."""

import pickle
import typing

import pytest

import cudnn_py as dnn
from tests.api.operations import METHODS, OPERATIONS, parameters

# For each method: the one that it calls, what follows the inputs in the tuple, and the arguments after the tuple.
CALLS = {
    "__call__": ("_call", ["out"], ["stream", "handle"]),
    "forward": ("_forward", ["out", "saved"], ["stream", "handle"]),
    "backward": ("_backward", ["dy", "y", "saved", "out", "needs"], ["stream", "handle"]),
    "infer": ("_infer_output", [], []),
    "infer_forward": ("_infer_forward", [], []),
    "infer_backward": ("_infer_backward", [], ["needs"]),
}

each_operation = pytest.mark.parametrize("kind", OPERATIONS.values(), ids=OPERATIONS)


def by_position(kind, method):
    return ["dy"] * (method == "backward") + list(kind._Inputs._fields[: kind._positional])


@each_operation
def test_the_parameters_are_the_inputs(kind):
    for method in METHODS:
        _, last, others = CALLS[method]
        found = list(parameters(getattr(kind, method)).values())[1:]
        assert sorted(each.name for each in found) == sorted([*kind._Inputs._fields, *last, *others]), method
        assert [each.name for each in found if each.kind is not each.KEYWORD_ONLY] == by_position(kind, method)
        required = {*kind._Inputs._fields} - {*kind._Inputs._field_defaults}
        required |= {"dy", "saved"} if method == "backward" else set()
        assert {each.name for each in found if each.default is not None} == required, method
        assert getattr(kind, method).__doc__, method


@each_operation
@pytest.mark.parametrize("positional", [False, True])
def test_each_argument_reaches_its_place(kind, positional, monkeypatch):
    """Each argument is its own name."""
    fields = kind._Inputs._fields
    for method in METHODS:
        callee, last, others = CALLS[method]
        monkeypatch.setattr(dnn.Operation, callee, lambda self, *arguments: arguments)
        leading = by_position(kind, method) if positional else []
        named = {name: name for name in (*fields, *last, *others) if name not in leading}
        values, *rest = getattr(kind, method)(object.__new__(kind), *leading, **named)
        count = len(values) - len(last)
        assert values == (*fields[:count], *last) and "seed" not in values, method
        assert rest == others + ([{name: name for name in fields[count:]}] if fields[count:] else []), method


def mentioned(annotation):
    yield typing.get_origin(annotation) or annotation
    for argument in typing.get_args(annotation):
        yield from mentioned(argument)


@each_operation
def test_the_annotations_name_the_operations_own_tuples(kind):
    hints = {method: typing.get_type_hints(getattr(kind, method)) for method in METHODS}
    for method in ("forward", "infer_forward"):
        assert next(mentioned(typing.get_args(hints[method]["return"])[1])) is kind._Saved
    for method in ("backward", "infer_backward"):
        assert issubclass(kind._Grads, grads := typing.get_origin(hints[method]["return"]))
        assert all(hasattr(grads, name) for name in kind._Grads._fields)
        names = [each for each in mentioned(hints[method]["needs"]) if isinstance(each, str)]
        assert tuple(dict.fromkeys(names)) == kind._Grads._fields
    assert all(getattr(dnn, each.__name__) is each for each in (kind._Saved, grads))


def test_a_tuple_of_gradients_is_longer_only_with_the_input_that_came_later():
    x, weight = dnn.TensorSpec((1, 2, 3), "float32"), dnn.TensorSpec((2, 2, 1), "float32")
    plain, longer = (dnn.Convolution().infer_backward(x, weight, residual=residual) for residual in (None, x))
    assert (len(plain), plain.residual, longer, longer.residual) == (3, None, (*plain, x), x)
    assert isinstance(longer, dnn.ConvolutionGrads) and pickle.loads(pickle.dumps(longer)).residual == x
    assert dnn.Convolution().infer_backward(x, weight, residual=x, needs=["x"]) == (x, None, None, None)


def test_operations_on_one_base_with_the_same_options_differ():
    assert dnn.LayerNorm(eps=0.1) != dnn.RMSNorm(eps=0.1) and dnn.Linear() != dnn.Matmul()


def test_type_arguments_change_nothing_when_the_program_runs():
    op = dnn.BatchNorm[typing.Literal["return"]](update="return")
    assert op == dnn.BatchNorm(update="return") and vars(op) == vars(dnn.BatchNorm(update="return"))
    assert type(dnn.NormSaved[int](1, 2)) is dnn.NormSaved


def test_pytorch_sees_the_items_of_a_generic_tuple():
    pytree = pytest.importorskip("torch.utils._pytree")
    assert pytree.tree_map(abs, dnn.NormSaved(-1, -2)) == dnn.NormSaved(1, 2)
