"""`Graph`, which joins the node methods to those that find engines and build a plan."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

from cudnn_py import _checks
from cudnn_py._core.arguments import Parameters
from cudnn_py._core.capacity import require_fit
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph import stand_ins  # noqa: F401  (it gives the copies their graphs)
from cudnn_py.graph.compile.compiler import compile_graph, planning, require_intact
from cudnn_py.graph.compile.search import Search, undecided_reason
from cudnn_py.graph.core import named_errors
from cudnn_py.graph.device import DeviceDescription, as_descriptor, total_memory
from cudnn_py.graph.engines import Engine, Filters
from cudnn_py.graph.nodes.attention import AttentionNodes
from cudnn_py.graph.nodes.attention_parts import AttentionPartNodes
from cudnn_py.graph.nodes.batch_statistics import BatchStatisticsNodes
from cudnn_py.graph.nodes.convolution import ConvolutionNodes
from cudnn_py.graph.nodes.grouped_matmul import GroupedMatmulNodes
from cudnn_py.graph.nodes.resample import ResampleNodes
from cudnn_py.graph.nodes.rng import RngNodes
from cudnn_py.graph.plan import GraphPlan
from cudnn_py.graph.structure import Structure
from cudnn_py.runtime import cuda
from cudnn_py.runtime.thread_state import default_handle


class Graph(
    AttentionNodes,
    AttentionPartNodes,
    BatchStatisticsNodes,
    ConvolutionNodes,
    GroupedMatmulNodes,
    ResampleNodes,
    RngNodes,
):
    """Describes operations for one of cuDNN's engines to run together. Adding nodes needs neither cuDNN nor a GPU.

    A node's result is virtual, so it stays inside the kernel, until `output` names it. Its type is the one that the
    node computes in, which is `compute_dtype` unless the node is given another. A node's `dtype=` and `strides=` choose
    another type and layout for its result.

    `is_supported`, `engines` and `build` take the same filters. `deterministic` asks for the same bits on every run.
    `allow_tf32` lets float32 products be rounded to TF32. `max_workspace` is in bytes. `exclude` lists notes that the
    engine must not have, such as "fft" or "runtime_compilation".
    """

    @named_errors
    def evaluate(self, /, *inputs: Any, **keywords: Any) -> Any:
        """Compute the outputs from host arrays, with NumPy and node by node. It needs neither cuDNN nor a GPU.

        The arguments and the result are arranged as in a plan's call. Floats are float64 throughout, whatever their
        declared type.
        """
        from cudnn_py.graph.evaluation import on_host

        graph = self._structure(is_for_cudnn=False)
        names = tuple(tensor.name for tensor in graph.tensors if tensor.role == "input")
        named = Parameters(names, len(names)).parse(inputs, keywords)
        results = on_host.evaluate(graph, self._constants(), named, self._outputs)
        fields = [graph.tensors[index].name for index in self._outputs]
        return namedtuple("Outputs", fields, rename=True)(*results) if len(results) > 1 else results[0]

    @named_errors
    def is_supported(
        self,
        device: int | DeviceDescription | None = None,
        *,
        deterministic: bool = False,
        allow_tf32: bool = False,
        max_workspace: int | None = None,
        exclude: Sequence[str] = (),
        check: bool = True,
    ) -> bool | None:
        """Tell whether an engine can run the graph. On a real GPU, this builds the graph to find out, as `build` would.

        For a described GPU, the answer is None if only the real one can tell.
        """
        graph = self._structure()
        filters = Filters.checked(deterministic, allow_tf32, max_workspace, exclude, check=check)
        if isinstance(device, DeviceDescription):
            as_descriptor(device)  # a cuDNN that cannot read descriptions must raise, rather than answer False
        try:
            _require_fit(graph, device)
            if isinstance(device, DeviceDescription):
                return None if undecided_reason(graph, device, filters) else True
            compile_graph(graph, self._constants(), default_handle(cuda.resolve_device(device)), filters)
        except NotSupportedError:
            return False
        return True

    @named_errors
    def engines(
        self,
        device: int | DeviceDescription | None = None,
        *,
        deterministic: bool = False,
        allow_tf32: bool = False,
        max_workspace: int | None = None,
        exclude: Sequence[str] = (),
    ) -> list[Engine]:
        """List the engine configurations that cuDNN's heuristics offer for the graph, best first.

        Raises `NotSupportedError`, with cuDNN's reasons, if there are none.
        """
        graph, filters = self._structure(), Filters.checked(deterministic, allow_tf32, max_workspace, exclude)
        _require_fit(graph, device)
        if isinstance(device, DeviceDescription):
            search = Search(graph, device, filters)
            found = [candidate.engine() for candidate in search.candidates()]
        else:
            handle = default_handle(cuda.resolve_device(device))
            search = Search(graph, handle, filters)
            with planning(handle):
                found = [candidate.engine() for candidate in search.candidates()]
                if not found:
                    require_intact()
        if not found:
            if reason := search.why_inconclusive():
                search.add_refusal(f"a real GPU may have one: {reason}")
            raise search.refusal()
        return list(dict.fromkeys(found))

    @named_errors
    def build(
        self,
        *,
        device: int | None = None,
        deterministic: bool = False,
        allow_tf32: bool = False,
        max_workspace: int | None = None,
        exclude: Sequence[str] = (),
        autotune: bool = False,
        engine: Engine | int | None = None,
        check: bool = True,
    ) -> GraphPlan:
        """Compile the graph, as it is now, into a plan for a GPU of this machine.

        `autotune` times the first few engines and keeps the fastest. `engine` selects one: give an item of `engines()`,
        or its `index`. Unless `check` is False, a new kernel runs once on scratch arrays, and its engine is passed over
        if the results differ from `evaluate`'s. Raises `NotSupportedError` if no engine is left.
        """
        if isinstance(device, DeviceDescription):
            raise TypeError("device is a description, but building needs a real GPU; is_supported() takes descriptions")
        graph, autotune = self._structure(), _checks.flag("autotune", autotune)
        filters = Filters.checked(deterministic, allow_tf32, max_workspace, exclude, engine, check)
        _require_fit(graph, device)
        return GraphPlan(graph, self._constants(), self._outputs, cuda.resolve_device(device), filters, None, autotune)


def _require_fit(graph: Structure, device: int | DeviceDescription | None) -> None:
    """Raise if the tensors exceed the GPU's memory. Ragged ones do not count, as only their offsets give their size."""
    tensors = [tensor for index in graph.used() if (tensor := graph.tensors[index]).offsets is None]
    require_fit(
        total_memory(device if isinstance(device, DeviceDescription) else cuda.resolve_device(device)),
        [tensor.spec for tensor in tensors if tensor.role == "input"],
        {tensor.name: tensor.spec for tensor in tensors if tensor.role == "output"},
    )
