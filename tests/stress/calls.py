"""A valid call of everything public that can be tried without a GPU."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import cudnn_py as dnn
from tests.graph.described import H200
from tests.ops.discovery import DECLARATIONS
from tests.ops.specs import IMAGE


class Valid(NamedTuple):
    """`arguments` gives those that are required. `function` takes them and the rest of `names` as keywords."""

    function: Callable
    arguments: Callable[[], dict]
    names: tuple[str, ...]


def spec(*shape, dtype="float32"):
    return dnn.TensorSpec(shape, dtype)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return tuple(p.name for p in found if p.name != "self" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))


def valid(function, /, **arguments):
    return Valid(function, lambda: arguments, parameters(function))


OPERATIONS = {name: declared.valid_call for name, declared in DECLARATIONS.items()}


class Registered:
    """Registering a built-in class would change how later tests read their arguments."""


def _register(cls, **hooks):
    dnn.register_array_type(Registered if isinstance(cls, type) else cls, **hooks)


def _enable_logging(level):
    logger = logging.getLogger("cudnn_py.cudnn")
    before = logger.level
    try:
        dnn.enable_logging(level)
    finally:
        dnn.disable_logging()
        logger.setLevel(before)


def _set_cache_capacity(**capacities):
    plans, kernels, _ = dnn.cache_info()
    try:
        dnn.set_cache_capacity(**capacities)
    finally:
        dnn.set_cache_capacity(plans=plans.capacity, kernels=kernels.capacity)


def _set_cache_dir(path, **options):
    try:
        dnn.set_cache_dir(path, **options)
    finally:
        dnn.set_cache_dir(None)


def _set(**arguments):
    dnn.BackendDescriptor("tensor").set(**arguments)


def _finalized():
    sizes = {"tensor_dimensions": [2, 3], "tensor_strides": [3, 1], "tensor_unique_id": 1, "tensor_byte_alignment": 16}
    return dnn.BackendDescriptor("tensor", sizes | {"tensor_data_type": np.dtype("float32")})


def _method(make, name, /, **arguments):
    """A method of an object that is only made when the test runs."""
    return Valid(lambda **given: getattr(make(), name)(**given), lambda: arguments, tuple(arguments))


_HOOKS = dict.fromkeys(("describe", "allocate", "current_stream"), print)
_FLOAT = {"dtype": "float32"}

CALLS = {
    "ActivationDescriptor": valid(dnn.ActivationDescriptor, mode="elu"),
    "AttentionDescriptor": valid(
        dnn.AttentionDescriptor, **_FLOAT, heads=2, q_size=4, qk_proj=2, max_q_length=3, max_kv_length=3, max_batch=2
    ),
    "BackendDescriptor": valid(dnn.BackendDescriptor, kind="tensor"),
    "BackendDescriptor.get": _method(_finalized, "get", attribute="tensor_dimensions", type="int64"),
    "BatchNormDescriptor": Valid(
        dnn.BatchNormDescriptor,
        lambda: {"x": dnn.TensorDescriptor((2, 4, 6, 6), "float32")},
        parameters(dnn.BatchNormDescriptor),
    ),
    "CTCLossDescriptor": valid(dnn.CTCLossDescriptor),
    "ConvolutionDescriptor": valid(dnn.ConvolutionDescriptor, dimensions=2, **_FLOAT),
    "DeviceArray": valid(dnn.DeviceArray, shape=(2, 3), **_FLOAT),
    "DeviceDescription.load": valid(dnn.DeviceDescription.load, path=H200),
    "DeviceDescription.of": valid(dnn.DeviceDescription.of),
    "DropoutDescriptor": valid(dnn.DropoutDescriptor, rate=0.5, seed=1),
    "DropoutState": valid(dnn.DropoutState, seed=1),
    "Engine": valid(dnn.Engine, index=0, knobs=(), notes=frozenset(), workspace_size=0),
    "FilterDescriptor": valid(dnn.FilterDescriptor, shape=(4, 4, 3, 3), **_FLOAT),
    "Graph": valid(dnn.Graph),
    "Handle": valid(dnn.Handle),
    "Handle.borrow": valid(dnn.Handle.borrow, pointer=4096),
    "LRNDescriptor": valid(dnn.LRNDescriptor, size=3),
    "OpTensorDescriptor": valid(dnn.OpTensorDescriptor, mode="add"),
    "PoolingDescriptor": valid(dnn.PoolingDescriptor, mode="max", kernel_size=(2, 2)),
    "RNNDataDescriptor": valid(dnn.RNNDataDescriptor, shape=(3, 2, 4), **_FLOAT),
    "RNNDescriptor": valid(dnn.RNNDescriptor, **_FLOAT, input_size=4, hidden_size=5),
    "ReduceTensorDescriptor": valid(dnn.ReduceTensorDescriptor, mode="add"),
    "SeqDataDescriptor": valid(dnn.SeqDataDescriptor, shape=(2, 3, 4), **_FLOAT),
    "SpatialTransformerDescriptor": valid(dnn.SpatialTransformerDescriptor, shape=(2, 4, 6, 6), **_FLOAT),
    "TensorDescriptor": valid(dnn.TensorDescriptor, shape=(2, 3), **_FLOAT),
    "TensorSpec": valid(dnn.TensorSpec, shape=(2, 3), **_FLOAT),
    "asarray": valid(dnn.asarray, array=[1.0]),
    "cache_info": valid(dnn.cache_info),
    "check_support": valid(dnn.check_support, cudnn_version=(9, 19, 0), compute_capability=(9, 0), cuda_major=13),
    "clear_cache": valid(dnn.clear_cache),
    "disable_logging": valid(dnn.disable_logging),
    "enable_logging": valid(_enable_logging, level=30),
    "register_array_type": Valid(_register, lambda: {"cls": Registered, **_HOOKS}, parameters(dnn.register_array_type)),
    "set_cache_capacity": Valid(_set_cache_capacity, dict, parameters(dnn.set_cache_capacity)),
    "set_cache_dir": Valid(_set_cache_dir, lambda: {"path": None}, parameters(dnn.set_cache_dir)),
}
for _attribute, _value, _type in [
    ("tensor_dimensions", [1, 2], "int64"),
    ("tensor_data_type", "float32", "data_type"),
    ("tensor_is_virtual", True, "boolean"),
]:
    CALLS[f"BackendDescriptor.set, {_type}"] = Valid(
        _set, functools.partial(dict, attribute=_attribute, value=_value, type=_type), ("attribute", "value", "type")
    )


def is_only_received(kind):
    """Whether users get instances of this class, and never construct one."""
    is_result_tuple = issubclass(kind, tuple) and kind.__module__.startswith("cudnn_py.ops.")
    names = ("DeviceDescription", "GraphTensor", "Operation", "Run")
    return is_result_tuple or kind.__name__ in names or kind.__name__.endswith("Plan")


def _infer(kind, method, options, inputs):
    """Options and inputs are both varied, so that an option that passes its check also meets the arithmetic."""

    def call(**given):
        own = {name.removeprefix("option "): given.pop(name) for name in list(given) if name.startswith("option ")}
        getattr(kind(**own), method)(**given)

    names = (*(f"option {name}" for name in parameters(kind)), *kind._Inputs._fields)
    arguments = {f"option {name}": value for name, value in options.items()} | inputs
    return Valid(call, lambda: arguments, (*names, "needs") if method == "infer_backward" else names)


for _name, (_options, _inputs) in OPERATIONS.items():
    for _which in ("infer", "infer_forward", "infer_backward"):
        CALLS[f"{_name}.{_which}"] = _infer(getattr(dnn, _name), _which, _options, _inputs)


class Input(NamedTuple):
    """Stands for an input of the graph under test."""

    spec: dnn.TensorSpec


def _node(name, /, *, also=(), **arguments):
    def call(**given):
        graph = dnn.Graph()
        given = {k: graph.input(k, v.spec) if isinstance(v, Input) else v for k, v in given.items()}
        if name == "pointwise":
            return graph.pointwise(given.pop("mode"), given.pop("a"), **given)
        if name == "concatenate":
            given.setdefault("tensors", [graph.input(own, IMAGE) for own in "ab"])
        if name in ("output", "build", "engines", "is_supported", "evaluate"):
            result = graph.pointwise("relu_fwd", graph.input("source", IMAGE))
            if name == "output":
                given.setdefault("tensor", result)
            else:
                graph.output("result", result)
        return getattr(graph, name)(**given)

    return Valid(call, lambda: arguments, (*parameters(getattr(dnn.Graph, name)), *also))


_IMAGE, _WEIGHT, _SMALL = Input(IMAGE), Input(spec(4, 4, 3, 3)), Input(spec(2, 4, 4, 4))
_SCALE, _ONE = Input(spec(1, 4, 1, 1)), Input(spec(1, 1, 1, 1, dtype="int64"))
_SLIDING = ("stride", "padding", "dtype", "strides", "compute_dtype")
_CONVOLVING = (*_SLIDING, "dilation")
NODES = {
    "attention": {"q": _IMAGE, "k": _IMAGE, "v": _IMAGE},
    "band_mask": {"x": _IMAGE},
    "batch_norm_backward_weights": {"dy": _IMAGE, "x": _IMAGE, **dict.fromkeys(("scale", "mean", "inv_std"), _SCALE)},
    "batch_norm_finalize": {
        **dict.fromkeys(("sums", "square_sums", "scale", "bias", "running_mean", "running_var"), _SCALE),
        "count": 72,
    },
    "build": {},
    "channel_sums": {"x": _IMAGE},
    "concatenate": {},
    "contract_band": {"x": _IMAGE, "width": 2},
    "convolution": {"x": _IMAGE, "w": _WEIGHT, "also": _CONVOLVING},
    "convolution_backward_data": {"dy": _SMALL, "w": _WEIGHT, "shape": IMAGE.shape, "also": _CONVOLVING},
    "convolution_backward_filter": {"dy": _SMALL, "x": _IMAGE, "shape": (4, 4, 3, 3), "also": _CONVOLVING},
    "dequantize": {"x": Input(spec(1, 4, 8)), "scale": Input(spec(1, 2, 8))},
    "engines": {},
    "evaluate": {"source": np.zeros(IMAGE.shape), "also": ("source",)},
    "expand_band": {"x": _IMAGE, "keys": 8},
    "fused_softmax": {"x": _IMAGE, "dtype": "float16"},
    "grouped_matmul": {
        "x": Input(spec(1, 6, 8)),
        "w": Input(spec(2, 8, 4)),
        "starts": Input(spec(2, 1, 1, dtype="int32")),
    },
    "input": {"name": "x", "spec": IMAGE},
    "is_supported": {},
    "matmul": {"a": _IMAGE, "b": _IMAGE},
    "norm": {"mode": "batch", "x": _IMAGE, "scale": _SCALE, "bias": _SCALE, "mean": _SCALE, "inv_std": _SCALE},
    "norm_backward": {"mode": "batch", "dy": _IMAGE, "x": _IMAGE, "scale": _SCALE, "inv_std": _SCALE, "mean": _SCALE},
    "norm_forward": {"mode": "batch", "x": _IMAGE, "scale": _SCALE, "bias": _SCALE},
    "output": {"name": "y"},
    "paged_cache_load": {
        "container": Input(spec(4, 2, 4, 8)),
        "lengths": Input(spec(2, 1, 1, 1, dtype="int32")),
        "page_table": Input(spec(2, 1, 2, 1, dtype="int32")),
        "shape": (2, 2, 8, 8),
    },
    "pointwise": {"mode": "relu_fwd", "a": _IMAGE, "also": ("a",)},
    "reduce": {"mode": "add", "x": _IMAGE, "axes": 1},
    "resample": {"mode": "max", "x": _IMAGE, "window": 2},
    "resample_backward": {"mode": "avg", "dy": Input(spec(2, 4, 3, 3)), "shape": IMAGE.shape, "window": 2},
    "reshape": {"x": _IMAGE, "shape": (2, 4, 36, 1)},
    "rng": {"shape": IMAGE.shape, "seed": _ONE, "offset": _ONE},
    "rope": {"x": _IMAGE, "angles": Input(spec(6, 1, 1, 6, dtype="float32"))},
    "scalar": {"value": 1.0},
    "sdpa": {"q": _IMAGE, "k": _IMAGE, "v": _IMAGE},
    "slice": {"x": _IMAGE, "index": slice(1)},
    "softmax": {"x": _IMAGE},
    "transpose": {"x": _IMAGE, "axes": (0, 1, 3, 2)},
}
CALLS |= {f"Graph.{name}": _node(name, **arguments) for name, arguments in NODES.items()}
