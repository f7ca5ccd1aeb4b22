"""`GraphTensor`, and the operators that add nodes to its graph."""

# ruff: noqa: SLF001  (a tensor and its graph are two halves of one thing)

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from cudnn_py.arrays.dtypes import DType
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.errors import BadParamError

if TYPE_CHECKING:
    from cudnn_py.graph.structure import TensorEntry


def _binary(mode: str, swaps: bool = False) -> Callable[[GraphTensor, GraphTensor | float], GraphTensor]:
    def method(self: GraphTensor, other: GraphTensor | float) -> GraphTensor:
        result: GraphTensor = self._owner.pointwise(mode, *((other, self) if swaps else (self, other)))
        return _Comparison(self._owner, result._index) if mode.startswith(("cmp_", "logical_")) else result

    return method


def _unary(mode: str) -> Callable[[GraphTensor], GraphTensor]:
    return lambda self: self._owner.pointwise(mode, self)


class GraphTensor:
    """Stands for an input, a constant or a node's result in one graph. It has a shape, strides and a type, but no data.

    `+ - * / **`, `@`, unary minus, `abs`, `< <= > >=` and, on booleans, `& | ~` add nodes, as they would compute in
    NumPy. `==` only tells whether two tensors are the same object.
    """

    __slots__ = ("_graph", "_index", "_table")
    __array_ufunc__ = None  # so that NumPy's numbers leave the operator to us

    def __init__(self, graph: Any, index: int) -> None:
        self._graph, self._index = graph, index
        self._table: list[TensorEntry] = graph._tensors

    @property
    def _owner(self) -> Any:
        if not hasattr(self, "_graph"):
            raise BadParamError("0.1.0 pickled this tensor without its graph; use that graph's methods, not operators")
        return self._graph

    @property
    def spec(self) -> TensorSpec:
        """The shape, type and strides, as a `TensorSpec`."""
        return self._table[self._index].spec

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self.spec.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in elements."""
        return self.spec.strides

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return self.spec.dtype

    @property
    def mT(self) -> GraphTensor:
        """A view with the last two axes swapped. Each use adds a `reshape` node."""
        if len(self.shape) < 2:
            raise BadParamError(f"the tensor has shape {self.shape}, but mT needs two axes")
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return self._owner.reshape(self, shape, strides)  # type: ignore[no-any-return]

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", True)
    __lt__, __le__, __gt__, __ge__ = _binary("cmp_lt"), _binary("cmp_le"), _binary("cmp_gt"), _binary("cmp_ge")
    __and__, __rand__ = _binary("logical_and"), _binary("logical_and", True)
    __or__, __ror__ = _binary("logical_or"), _binary("logical_or", True)
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("logical_not")

    def __matmul__(self, other: GraphTensor) -> GraphTensor:
        return self._owner.matmul(self, other)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        entry = self._table[self._index]
        return f"<{entry.role} {entry.name}: {entry.spec}>"


class _Comparison(GraphTensor):
    """Other tensors count as true, so `0 < x < 1` or `max(x, y)` would silently drop a part of the computation."""

    __slots__ = ()

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a comparison in a graph has no value yet, so it cannot decide `if`, `and`, `or`, `min` or `max`; "
            "use & and |, or pointwise() with 'binary_select', 'min' or 'max'"
        )


def position_in(table: list[TensorEntry], tensor: GraphTensor) -> int | None:
    """Find the tensor among a graph's."""
    return tensor._index if tensor._table is table else None
