"""Backend descriptors, through the real cuDNN's getters."""

import ctypes
import gc
import types
from fractions import Fraction

import numpy as np
import pytest

import cudnn_ctypes as c
import cudnn_py as dnn
from cudnn_py import BackendDescriptor, _foreign, loader
from cudnn_py._foreign import dotted
from cudnn_py.graph.backend import attributes, enums
from cudnn_py.graph.device import as_descriptor
from cudnn_py.runtime.owner import live_objects


def tensor(uid=7, shape=(1, 4, 8)):
    values = {
        "tensor_data_type": np.dtype("float32"),
        "tensor_dimensions": shape,
        c.CUDNN_ATTR_TENSOR_STRIDES: np.array(dnn.TensorSpec(shape, "float32").strides),
        "tensor_unique_id": uid,
        "tensor_byte_alignment": 16,
        "tensor_is_virtual": False,
    }
    return BackendDescriptor("tensor", values)


def negation(x, y):
    mode = {"pointwise_mode": c.CUDNN_POINTWISE_NEG, "pointwise_math_prec": c.CUDNN_DATA_FLOAT}
    node = BackendDescriptor("operation_pointwise").set("operation_pointwise_alpha1", 1, "float")
    node.set("operation_pointwise_pw_descriptor", BackendDescriptor("pointwise", mode))
    return node.set("operation_pointwise_xdesc", x).set("operation_pointwise_ydesc", y).finalize()


def test_values_come_back():
    x = tensor()
    assert x.get("tensor_dimensions", "int64") == (1, 4, 8) and x.get("tensor_strides", c.CUDNN_TYPE_INT64) == (
        32,
        8,
        1,
    )
    assert x.get("tensor_data_type", "data_type")[0] is c.CUDNN_DATA_FLOAT
    assert x.get("tensor_is_virtual", "boolean") == (False,)
    assert repr(x) == "BackendDescriptor(kind='tensor', finalized=True)"


def test_every_attribute_type_converts():
    for kind in enums.words(c.cudnnBackendAttributeType_t):
        assert len(attributes.buffer(kind, 2)) == 2
    for kind, values in {"fraction": (Fraction(1, 3), 2), "float": (0.5,), "int32": (-1,), "double": (0.1,)}.items():
        assert attributes.decode(kind, attributes.encode(kind, values), len(values)) == values


def test_an_operation_keeps_its_tensors_until_it_goes():
    gc.collect()
    before = live_objects().count("BackendDescriptor")
    with tensor(1) as x, tensor(2) as y:
        node = negation(x, y)
    assert live_objects().count("BackendDescriptor") == before + 4
    node.close()
    assert live_objects().count("BackendDescriptor") == before


def test_an_unwrapped_graph_reaches_the_heuristics(described):
    graph = BackendDescriptor("operationgraph", {"operationgraph_ops": [negation(tensor(1), tensor(2))]})
    device = as_descriptor(described)
    assert "NVIDIA H200" in device.get("deviceprop_json_representation", "char")
    question = {"engineheur_operation_graph": graph, "engineheur_mode": c.CUDNN_HEUR_MODE_A}
    heuristics = BackendDescriptor("engineheur", {**question, "engineheur_deviceprop": device})
    config, *_ = heuristics.get_descriptors("engineheur_results", "enginecfg")
    heuristics.close()
    assert config.get_descriptors("enginecfg_engine", "engine")[0].get("engine_global_index", "int64")[0] >= 0


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (dnn.BadParamError, "kind is 'tenser'.*nearest are 'tensor'", lambda d: BackendDescriptor("tenser")),
        (TypeError, "attribute must be a cudnnBackendAttributeName_t", lambda d: d.set(c.CUDNN_DATA_HALF, 1)),
        (dnn.BadParamError, "UNIQUE_ID: value is 9223372036854775808", lambda d: d.set("tensor_unique_id", 2**63)),
        (dnn.BadParamError, "UNIQUE_ID: cudnnBackendSetAttribute failed", lambda d: d.set("tensor_unique_id", 1.5)),
        (TypeError, "give type=", lambda d: d.set("tensor_unique_id", None)),
        (TypeError, "value is empty", lambda d: d.set("tensor_strides", [])),
        (
            TypeError,
            "must be a BackendDescriptor",
            lambda d: d.set("tensor_ragged_offset_desc", 8, "backend_descriptor"),
        ),
        (dnn.BadParamError, "the tensor descriptor: cudnnBackendFinalize", lambda d: d.finalize()),
        (dnn.BadParamError, "is finalized", lambda d: tensor().set("tensor_unique_id", 1)),
        (dnn.BadParamError, "get_descriptors", lambda d: d.get("tensor_ragged_offset_desc", "backend_descriptor")),
        (dnn.ClosedError, "closed", lambda d: d.close() or d.set("tensor_unique_id", 1)),
        (dnn.ClosedError, "value is a closed", lambda d: d.close() or negation(d, tensor())),
    ],
)
def test_refusals(error, message, call):
    with pytest.raises(error, match=message):
        call(BackendDescriptor("tensor"))


def test_values_from_a_later_cudnn_have_names_that_lead_back():
    for kind in enums._PREFIXES:
        assert enums.member("value", enums.word(kind(99999)), kind) == 99999
    # The first new member takes the value of the closing count.
    assert enums.word(c.CUDNN_KNOB_TYPE_COUNTS) == f"unknown_knob_type_{c.CUDNN_KNOB_TYPE_COUNTS.value}"
    assert attributes.decode("data_type", attributes.encode("data_type", [999]), 1)[0].name == "UNKNOWN_999"
    with pytest.raises(dnn.NotSupportedError, match="type is unknown_type_999, whose size these bindings don't know"):
        BackendDescriptor("tensor").set("tensor_unique_id", 1, 999)


@pytest.mark.parametrize("node", [lambda g, x: g.pointwise(9999, x), lambda g, x: g.reduce(9999, x, 0)])
def test_a_node_needs_a_mode_that_the_bindings_know(node):
    graph = dnn.Graph()
    with pytest.raises(dnn.NotSupportedError, match=r"mode is 9999, a cudnn\w+ that the bindings don't know"):
        node(graph, graph.input("x", dnn.TensorSpec((2, 8), "float32")))


def test_a_descriptor_type_is_refused_only_if_cudnn_refuses_it():
    for kind in [kind for kind in c.cudnnBackendDescriptorType_t if kind.name in c.SINCE]:
        pointer = ctypes.c_void_p()
        if _foreign.function("cudnnBackendCreateDescriptor")(kind, pointer):
            with pytest.raises(dnn.NotSupportedError, match=f"{kind.name} .*{dotted(c.SINCE[kind.name])} has it"):
                BackendDescriptor(kind)
        else:
            dnn.raw.cudnnBackendDestroyDescriptor(pointer)
            assert BackendDescriptor(kind).ptr


@pytest.mark.parametrize(
    ("kind", "attribute", "value", "first"),
    [
        ("engineheur", "engineheur_shared_memory_limit", (1024, "int32"), (9, 27)),  # the headers say 9.28
        ("operation_reshape", "operation_reshape_mode", (c.CUDNN_RESHAPE_LOGICAL,), (9, 22)),
        ("pointwise", "pointwise_mode", (c.CUDNN_POINTWISE_FLOOR_MOD,), (9, 27)),
        ("tensor", "tensor_data_type", (c.CUDNN_DATA_FP8_E8M0,), (9, 7)),
    ],
)
def test_an_attribute_or_value_is_taken_from_its_first_version(kind, attribute, value, first):
    descriptor = BackendDescriptor(kind)
    if loader.load().version >= first:
        assert descriptor.set(attribute, *value) is descriptor
    else:
        with pytest.raises(dnn.NotSupportedError, match=rf"cuDNN {dotted(first)}\.0 has it"):
            descriptor.set(attribute, *value)


@pytest.mark.parametrize(
    ("member", "version", "unasked", "refused"),
    [
        (c.CUDNN_POINTWISE_FLOOR_MOD, (9, 27, 0), None, None),
        (c.CUDNN_POINTWISE_FLOOR_MOD, (9, 26, 1), "is not in", "may not be in"),
        (c.CUDNN_POINTWISE_FLOOR_MOD, (9, 19, 0), "is not in", "is not in"),
        # The headers give no version for this one.
        (c.CUDNN_OPERATIONGRAPH_MODE_AUTO, (9, 22, 0), None, "may not be in"),
        (c.CUDNN_OPERATIONGRAPH_MODE_AUTO, (9, 12, 0), "is not in", "is not in"),
        # 9.27 has this one under another name.
        (c.CUDNN_ATTR_OPERATION_REDUCTION_IDENTITY_VALUES, (9, 27, 0), None, None),
    ],
)
def test_only_what_is_known_is_said_of_a_version(monkeypatch, member, version, unasked, refused):
    monkeypatch.setattr(loader, "load", lambda: types.SimpleNamespace(version=version))
    for refusal, words in ((None, unasked), (dnn.BadParamError("its reason"), refused)):
        error = enums.too_new(member, refusal)
        assert error is None if words is None else f"{member.name} {words} cuDNN {dotted(version)}" in str(error)
        assert ("its reason" in str(error)) == (words == "may not be in")


def test_a_renamed_member_keeps_its_old_name():
    names = ["operation_reduction_init_values", "operation_reduction_identity_values"]
    assert len({enums.member("attribute", name, c.cudnnBackendAttributeName_t) for name in names}) == 1
