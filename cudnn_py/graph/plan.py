"""`GraphPlan`: a graph compiled for one GPU, and its file."""

from __future__ import annotations

import collections
import contextlib
import functools
import keyword
from collections.abc import Mapping, Sequence
from typing import Any, Self

from cudnn_py import _checks
from cudnn_py._core.arguments import Group, Parameters
from cudnn_py._core.plan import Plan, Signature
from cudnn_py.errors import BadParamError, CudnnError
from cudnn_py.graph import files
from cudnn_py.graph.cache import saved_kernel
from cudnn_py.graph.compile.compiler import compile_graph, planning
from cudnn_py.graph.compile.guards import with_sound_alignment
from cudnn_py.graph.compile.kernel import Kernel
from cudnn_py.graph.compile.search import Search
from cudnn_py.graph.engines import Engine, Filters
from cudnn_py.graph.recording import can_restride, record_staged
from cudnn_py.graph.structure import Structure
from cudnn_py.runtime import cuda
from cudnn_py.runtime.thread_state import default_handle

_WHAT = "graph plan"
_KEYWORDS = ("out", "workspace", "stream", "handle")


class GraphPlan(Plan):
    """A graph that `Graph.build` has compiled for one GPU. Call it on arrays, or `bind` it to them.

    The inputs come in the order of their declaration, or by name. `output` is a `TensorSpec` or, for several outputs,
    a named tuple of them.
    """

    def __init__(
        self,
        graph: Structure,
        scalars: Mapping[int, bytes],
        outputs: Sequence[int],
        device: int,
        filters: Filters,
        kernel: Kernel | None = None,
        autotune: bool = False,
    ) -> None:
        self._graph, self._scalars, self._order, self._filters = graph, scalars, tuple(outputs), filters
        self._inputs = {t.name: t for t in graph.tensors if t.role == "input"}
        self._outputs = {graph.tensors[index].name: graph.tensors[index] for index in outputs}
        for name in self._inputs.keys() & _KEYWORDS:
            raise BadParamError(f"an input is named {name!r}, which is a keyword of bind(); rename it")
        for name in (*self._inputs, *self._outputs):
            if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                raise BadParamError(f"a tensor is named {name!r}, but must have a public Python name; rename it")
        if not self._inputs:
            raise BadParamError("the graph has no input, but needs one to tell the arrays' library and stream")
        several = collections.namedtuple("Outputs", self._outputs)  # type: ignore[misc]
        self._out = Group("out", several if len(self._outputs) > 1 else None)

        self._kernel = kernel or compile_graph(graph, scalars, default_handle(device), filters, autotune)
        self.engine: Engine = self._kernel.engine
        written = dict(zip(self._out.names, self._outputs.values(), strict=True))
        declared = {**self._inputs, **written}
        sound = {t.name: t for t in with_sound_alignment(graph, self.engine).tensors if t.role == "input"}
        tensors = {**sound, **written}
        signature = Signature(
            {name: tensor.spec for name, tensor in self._inputs.items()},
            {name: tensor.spec for name, tensor in written.items()},
            {},
            fixed=[name for name, tensor in tensors.items() if not can_restride(tensor)],
            partial=any(tensor.offsets is not None for tensor in written.values()),
        )
        self.output = self._package(signature.writes)
        record = functools.partial(record_staged, graph, scalars, self._kernel, tensors)
        parameters = Parameters(tuple(self._inputs), len(self._inputs), groups=(self._out,))
        super().__init__("Graph", f"engine {self.engine.index}", device, signature, record, parameters=parameters)
        if tensors != declared:  # the copies that the caller cannot foresee
            layouts = tuple((name, tensor.spec, tensor.alignment) for name, tensor in declared.items())
            with contextlib.suppress(CudnnError):  # some arrays cannot be copied, and a call on those says so
                self.workspace_size = self._program(layouts, {}).workspace_size

    def _package(self, parts: Mapping[str, Any]) -> Any:
        return self._out.unflatten(parts)

    def save(self, path: files.PathLike) -> None:
        """Write the graph, the options and the compiled plan to a file."""
        content = {
            "graph": self._graph.to_json(),
            "scalars": [(index, data.hex()) for index, data in self._scalars.items()],
            "outputs": self._order,
            "filters": self._filters[:4],
            "check": self._filters.check,
            "origin": saved_kernel.origin(self.device),
            **saved_kernel.to_json(self._kernel, self.device),
        }
        files.write(path, _WHAT, content)

    @classmethod
    def load(cls, path: files.PathLike, *, device: int | None = None) -> Self:
        """Open a saved plan. One from another cuDNN or another model of GPU is built anew from its graph.

        So is one whose engine has since been found faulty. The file holds GPU code, so open only those that you trust.
        """
        with _checks.within("GraphPlan.load"):
            content = files.read(path, _WHAT)
            graph = Structure.from_json(content["graph"])
            scalars = {index: bytes.fromhex(data) for index, data in content["scalars"]}
            deterministic, allow_tf32, max_workspace, exclude = content["filters"]
            check = content.get("check", True)
            filters = Filters.checked(deterministic, allow_tf32, max_workspace, exclude, check=check)
            handle, kernel = default_handle(cuda.resolve_device(device)), None
            search = Search(graph, handle, filters)  # it refuses known faults
            if content["origin"] == saved_kernel.origin(handle.device):
                with planning(handle):
                    engine, kernel = saved_kernel.from_json(content, handle)
                if search.fault_of(engine):
                    kernel = None
                else:
                    filters = filters._replace(engine=engine.index, knobs=engine.knobs)
            return cls(graph, scalars, content["outputs"], handle.device, filters, kernel)
