"""The same work through nvidia-cudnn-frontend, where it is installed."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from harness import DEVICE, Side, Sides, UnavailableError
from report.results import FRONTEND

cudnn: Any
try:
    cudnn, absence = importlib.import_module("cudnn"), ""
except Exception as error:  # it loads native libraries, which fail in many ways
    cudnn, absence = None, f"{type(error).__name__}: {error}"


@functools.cache
def _handle() -> Any:
    return cudnn.create_handle()


class Launch:
    """A graph with its arrays. After `build`, nothing is left to prepare for a launch."""

    def __init__(self, like: Any) -> None:
        kind = {torch.float16: cudnn.data_type.HALF, torch.bfloat16: cudnn.data_type.BFLOAT16}[like.dtype]
        wide = cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph(
            io_data_type=kind, intermediate_data_type=wide, compute_data_type=wide, handle=_handle()
        )
        self.outputs: list[Any] = []
        self._arrays: list[tuple[Any, Any]] = []

    def inputs(self, *arrays: Any) -> list[Any]:
        tensors = [self.graph.tensor_like(array) for array in arrays]
        self._arrays += zip(tensors, arrays, strict=True)
        return tensors

    def output(self, tensor: Any, array: Any) -> None:
        tensor.set_output(True).set_dim(list(array.shape)).set_stride(list(array.stride()))
        if array.dtype == torch.float32:
            tensor.set_data_type(cudnn.data_type.FLOAT)
        self._arrays.append((tensor, array))
        self.outputs.append(array)

    def build(self) -> Launch:
        self.graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        self._workspace = torch.empty(max(self.graph.get_workspace_size(), 16), dtype=torch.uint8, device=DEVICE)
        self._by_uid = {tensor.get_uid(): array for tensor, array in self._arrays}
        return self

    def by_dict(self) -> Callable[[], object]:
        execute, arrays, workspace, handle = self.graph.execute, self._by_uid, self._workspace, _handle()
        return lambda: execute(arrays, workspace, handle)

    def by_tuple(self) -> Callable[[], object]:
        execute, workspace, handle = self.graph.execute, self._workspace, _handle()
        uids, arrays = zip(*self._by_uid.items(), strict=True)
        return lambda: execute(arrays, workspace, handle, tensor_uids=uids)


def _follow_current_stream() -> None:
    cudnn.set_stream(_handle(), torch.cuda.current_stream().cuda_stream)


def host_sides(build: Callable[[], Launch]) -> Sides:
    """Each public form of `graph.execute`, on one graph."""
    built = functools.cache(build)

    def side(form: Callable[[Launch], Callable[[], object]]) -> Side:
        _follow_current_stream()
        return Side(form(built()), built().outputs)

    forms: Mapping[str, Any] = {"dict": Launch.by_dict, "tuple": Launch.by_tuple} if cudnn else {}
    return {f"{FRONTEND}/{name}": functools.partial(side, form) for name, form in forms.items()}


def batch_norm_inference(x: Any, parameters: Sequence[Any], eps: float) -> Launch:
    """As pointwise nodes, since `batchnorm_inference` alone finds no engine on cuDNN 9.19.

    Like that node it takes the inverse standard deviation, which is computed here once and not timed.
    """
    scale, bias, mean, var = (array.view(1, 1, 1, -1).permute(0, 3, 1, 2) for array in parameters)
    launch = Launch(x)
    graph, (y, *operands) = launch.graph, launch.inputs(x, mean, (var + eps).rsqrt(), scale, bias)
    for node, operand in zip((graph.sub, graph.mul, graph.mul, graph.add), operands, strict=True):
        y = node(y, operand).set_dim(list(x.shape)).set_stride(list(x.stride()))
    launch.output(y, torch.empty_like(x))
    try:
        return launch.build()
    except cudnn.cudnnGraphNotSupportedError as error:
        raise UnavailableError("it finds no engine") from error


def attention_forward(inputs: Sequence[Any], causal: bool = False, training: bool = False) -> Launch:
    q, launch = inputs[0], Launch(inputs[0])
    y, lse = launch.graph.sdpa(*launch.inputs(*inputs), generate_stats=training, **_options(q, causal))
    launch.output(y, torch.empty_like(q))
    if training:
        launch.output(lse, q.new_empty((*q.shape[:3], 1), dtype=torch.float32))
    return launch.build()


def attention(inputs: Sequence[Any], dy: Any, causal: bool) -> Side:
    """The output and, given `dy`, the three gradients."""
    forward = attention_forward(inputs, causal, training=dy is not None)
    calls, outputs = [forward.by_dict()], forward.outputs[:1]
    if dy is not None:
        (y, lse), backward = forward.outputs, Launch(dy)
        gradients = backward.graph.sdpa_backward(*backward.inputs(*inputs, y, dy, lse), **_options(inputs[0], causal))
        for gradient, array in zip(gradients, inputs, strict=True):
            backward.output(gradient, torch.empty_like(array))
        calls.append(backward.build().by_dict())
        outputs += backward.outputs

    def call() -> None:
        _follow_current_stream()
        for launch in calls:
            launch()

    return Side(call, outputs)


def _options(q: Any, causal: bool) -> dict[str, Any]:
    return {"attn_scale": q.shape[-1] ** -0.5, "use_causal_mask": causal}
