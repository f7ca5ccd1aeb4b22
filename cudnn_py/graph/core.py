"""A graph's tensors, and the base class through which every node is added."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

import cudnn_ctypes as c
from cudnn_py import _checks
from cudnn_py.arrays.dtypes import FLOAT64, DType, as_dtype, cudnn_type
from cudnn_py.arrays.spec import TensorSpec, moving_axes, packed, repeats_elements
from cudnn_py.arrays.view import ALIGNMENT, spec_of
from cudnn_py.errors import BadParamError
from cudnn_py.graph.structure import Inner, Node, Ports, Setting, Structure, TensorEntry, axis_order
from cudnn_py.graph.tensor import GraphTensor as GraphTensor  # pickles of 0.1.0 look for it here
from cudnn_py.graph.tensor import position_in

Strides: TypeAlias = Sequence[int] | None

_P = ParamSpec("_P")
_R = TypeVar("_R")


def named_errors(method: Callable[_P, _R]) -> Callable[_P, _R]:
    """Decorate a method of `Graph` so that its errors begin with its name."""

    @functools.wraps(method)
    def wrapper(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        with _checks.within(f"Graph.{method.__name__}"):
            return method(*arguments, **keywords)

    return wrapper


def result_spec(shape: Sequence[int], dtype: object, strides: Strides, like: GraphTensor | None = None) -> TensorSpec:
    """Make the spec of a node's result. Without `strides`, it is packed with its axes in the order of `like`."""
    if strides is not None:
        return _checked("the result", TensorSpec(shape, dtype, strides))
    return _checked("the result", packed(shape, dtype, None if like is None else axis_order(like.spec)))


def settings(prefix: str, **values: Any) -> tuple[Setting, ...]:
    """Make a `Setting` of each keyword, with `prefix` before its name. Values of None are left out."""
    return tuple(Setting(f"{prefix}_{key}", _plain(value)) for key, value in values.items() if value is not None)


def _plain(value: Any) -> Any:
    if isinstance(value, np.dtype):
        value = cudnn_type(value)
    return value.name if isinstance(value, c.CEnum) else value


def _checked(name: str, spec: TensorSpec) -> TensorSpec:
    shape = _checks.integers(f"the shape of {name}", spec.shape, 1)
    if not 1 <= len(shape) <= c.CUDNN_DIM_MAX:
        raise BadParamError(f"{name} has {len(shape)} axes, but cuDNN takes 1 to {c.CUDNN_DIM_MAX}")
    _checks.integers(f"the strides of {name}", spec.strides, 0, 2**63 - 1)
    cudnn_type(spec.dtype)
    return spec


class GraphCore:
    """Holds a graph's tensors and nodes. The classes in `nodes/` add the node methods."""

    _may_be_unused: frozenset[int] = frozenset()

    def __init__(self, *, compute_dtype: object = "float32") -> None:
        self._compute_dtype = as_dtype(compute_dtype)
        cudnn_type(self._compute_dtype)
        self._tensors: list[TensorEntry] = []
        self._nodes: list[Node] = []
        self._scalars: dict[int, bytes] = {}
        self._outputs: list[int] = []

    @named_errors
    def input(
        self, name: str, spec: Any, *, offsets: GraphTensor | None = None, alignment: int = ALIGNMENT
    ) -> GraphTensor:
        """Declare an input with the shape, type and strides of `spec`, which is an array or a `TensorSpec`.

        `offsets` makes the input ragged: it holds the element at which each batch entry starts, and then the end.
        `alignment` promises that the data's address is a multiple of that many bytes.
        """
        spec = _checked(self._fresh(name), spec_of(name, spec))
        if _checks.integer("alignment", alignment) not in (1, 2, 4, 8, 16) or alignment < spec.dtype.itemsize:
            raise BadParamError(
                f"alignment is {alignment}, but must be a power of two from {spec.dtype.itemsize} to 16"
            )
        return self._new(TensorEntry(name, spec, "input", alignment, self._offsets(offsets, spec)))

    @named_errors
    def scalar(self, value: float, dtype: object = "float32", rank: int | None = None) -> GraphTensor:
        """Declare a constant, which is passed by value.

        It has `rank` axes of size 1, by default as many as the first input.
        """
        dtype = as_dtype(dtype)
        if rank is None:
            rank = self._tensors[0].spec.ndim if self._tensors else 4
        spec = _checked("the scalar", TensorSpec((1,) * _checks.integer("rank", rank, 1, c.CUDNN_DIM_MAX), dtype))
        number = _checks.any_real("value", value)
        if dtype.kind in "iu":
            _checks.integer("value", value, np.iinfo(dtype).min, np.iinfo(dtype).max)
        with np.errstate(over="ignore"):
            data = np.array(value if dtype.kind in "iu" else number).astype(dtype)
        if np.isfinite(number) and not np.isfinite(data):
            raise BadParamError(f"value is {_checks.brief(value)}, which is too large for {dtype}")
        self._scalars[len(self._tensors)] = data.tobytes()
        return self._new(TensorEntry("scalar", spec, "scalar"))

    @named_errors
    def output(
        self,
        name: str,
        tensor: GraphTensor,
        *,
        dtype: object = None,
        strides: Strides = None,
        offsets: GraphTensor | None = None,
    ) -> GraphTensor:
        """Make a node's result an output, which is written to memory, and return it. It may still feed other nodes.

        `dtype` and `strides` store it in another type or layout, and `offsets` makes it ragged, as in `input`.
        """
        entry = self._tensors[self._position(self._own("tensor", tensor))]
        if entry.role != "virtual":
            raise BadParamError(
                f"tensor is the {entry.role} {entry.name}, but must be a node's result that is no output yet; "
                "pass it through pointwise('identity', ...)"
            )
        dtype, strides = tensor.dtype if dtype is None else dtype, tensor.strides if strides is None else strides
        spec = _checked(self._fresh(name), TensorSpec(tensor.shape, dtype, strides))
        if repeats_elements(spec):
            raise BadParamError(f"strides is {spec.strides}, but an output of shape {spec.shape} would overlap itself")
        views = {index for node in self._nodes if node.kind == "reshape" for _, index in node.reads + node.writes}
        if self._position(tensor) in views and moving_axes(spec) != moving_axes(tensor.spec):
            raise BadParamError(
                f"strides is {spec.strides}, but a reshape or mT depends on the tensor's own; "
                "pass it through pointwise('identity', ...)"
            )
        self._tensors[self._position(tensor)] = TensorEntry(name, spec, "output", offsets=self._offsets(offsets, spec))
        self._outputs.append(self._position(tensor))
        return tensor

    def _fresh(self, name: str) -> str:
        _checks.instance("name", name, str)
        if any(entry.name == name and entry.role in ("input", "output") for entry in self._tensors):
            raise BadParamError(f"name is {name!r}, but the graph already has a tensor of that name")
        return name

    def _offsets(self, offsets: GraphTensor | None, spec: TensorSpec) -> int | None:
        if offsets is None:
            return None
        self._indices("offsets", offsets, ("int32", "int64"))
        if offsets.spec.size != spec.shape[0] + 1:
            raise BadParamError(f"offsets has shape {offsets.shape}, but must hold {spec.shape[0] + 1} values")
        return self._position(offsets)

    def _share_offsets(self, source: GraphTensor, view: GraphTensor) -> None:
        """Make `view` ragged if `source` is."""
        offsets = self._tensors[self._position(source)].offsets
        self._tensors[self._position(view)] = self._tensors[self._position(view)]._replace(offsets=offsets)

    def _new(self, entry: TensorEntry) -> GraphTensor:
        self._tensors.append(entry)
        return GraphTensor(self, len(self._tensors) - 1)

    def _own(self, name: str, tensor: object) -> GraphTensor:
        if not isinstance(tensor, GraphTensor):
            raise TypeError(
                f"{name} must be a tensor of this graph, not {type(tensor).__name__}; declare it with input()"
            )
        self._position(tensor, name)
        return tensor

    def _position(self, tensor: GraphTensor, name: str = "a tensor") -> int:
        if (position := position_in(self._tensors, tensor)) is None:
            raise BadParamError(f"{name} belongs to another graph; declare it in this one with input()")
        return position

    def _allow_unused(self, tensor: GraphTensor) -> None:
        self._may_be_unused |= {self._position(tensor)}

    def _indices(self, name: str, tensor: GraphTensor, dtypes: Sequence[str] = ("int32",)) -> GraphTensor:
        if self._own(name, tensor).dtype.name not in dtypes:
            raise BadParamError(f"{name} is {tensor.dtype}, but must be {' or '.join(dtypes)}")
        return tensor

    def _compute(self, given: object, *operands: GraphTensor) -> DType:
        """Choose the type that a node computes in: `given`, or else float64 for float64 data, or else the graph's."""
        if given is not None:
            return as_dtype(given)
        return FLOAT64 if any(operand.dtype == FLOAT64 for operand in operands) else self._compute_dtype

    def _add(
        self,
        kind: str,
        prefix: str,
        reads: Mapping[str, GraphTensor | None],
        writes: Mapping[str, TensorSpec],
        *,
        mode: str = "",
        own: tuple[Setting, ...] = (),
        inner: Inner | None = None,
    ) -> list[GraphTensor]:
        """Add a node and return its results. Each tensor's attribute is named "operation_<prefix>_<key>"."""

        def ports(tensors: Mapping[str, GraphTensor | None]) -> Ports:
            return tuple(
                (f"operation_{prefix}_{key}", self._position(t)) for key, t in tensors.items() if t is not None
            )

        results = {key: self._new(TensorEntry(f"%{len(self._tensors)}", s, "virtual")) for key, s in writes.items()}
        self._nodes.append(Node(kind, mode, ports(reads), ports(results), own, inner))
        return list(results.values())

    def _structure(self, is_for_cudnn: bool = True) -> Structure:
        if not self._outputs:
            raise BadParamError("the graph has no output; mark a node's result with output()")
        graph = Structure(tuple(self._tensors), tuple(self._nodes))
        wanted = self._may_be_unused.union(index for node in graph.nodes for _, index in node.reads)
        # Attention's pattern has statistics, wanted or not.
        for node in graph.nodes if is_for_cudnn and not graph.is_attention else ():
            for _, index in node.writes:
                if graph.tensors[index].role == "virtual" and index not in wanted:
                    raise BadParamError(
                        f"nothing uses the result {graph.tensors[index].name} of {graph.describe(node)}; "
                        "give it to output() or to another node"
                    )
        return graph

    def _constants(self) -> dict[int, bytes]:
        """The value of each scalar that a node reads."""
        read = {index for node in self._nodes for _, index in node.reads}
        return {index: data for index, data in self._scalars.items() if index in read}

    def __repr__(self) -> str:
        tensors = list(self._tensors)
        for index, data in self._scalars.items():
            tensors[index] = tensors[index]._replace(name=str(np.frombuffer(data, tensors[index].spec.dtype)[0]))
        lines = Structure(tuple(tensors), tuple(self._nodes)).lines()
        return "\n  ".join([f"Graph(compute_dtype={self._compute_dtype.name!r})", *lines])


def contents(graph: GraphCore) -> tuple[Structure, dict[int, bytes]]:
    """The graph's structure and the values of its scalars. Raises if it has no output, or an unused result."""
    return graph._structure(), graph._constants()  # noqa: SLF001
