"""A graph as plain, hashable data. This form is lowered to cuDNN, used as a cache key, printed and saved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.view import ALIGNMENT


class TensorEntry(NamedTuple):
    """One tensor of a graph. Nodes refer to it by its position in the graph."""

    name: str
    spec: TensorSpec
    role: Literal["input", "output", "scalar", "virtual"]
    alignment: int = ALIGNMENT
    offsets: int | None = None


class Setting(NamedTuple):
    """One attribute with its value. A string is the C name of an enum member, and a fraction is a pair of integers."""

    attribute: str
    value: Any
    type: str | None = None


class Inner(NamedTuple):
    """The descriptor that holds an operation's options, and the operation's attribute that takes it."""

    attribute: str
    kind: str
    settings: tuple[Setting, ...]


Ports = tuple[tuple[str, int], ...]
"""Attributes, each with the position of its tensor. One that takes a list comes as "name.0", "name.1" and so on."""
PRODUCTS = ("matmul", "convolution", "moe_grouped_matmul")
"""How the kinds of node begin that multiply their first two operands on tensor cores."""
REDUCTIONS = ("reduction", "gen_stats", "bn_bwd_weights")
"""The kinds of node whose results an engine combines from many threads, in no fixed order."""


class Node(NamedTuple):
    """One backend operation."""

    kind: str
    """The descriptor type, without "operation_"."""
    mode: str
    reads: Ports
    writes: Ports
    settings: tuple[Setting, ...]
    inner: Inner | None

    @property
    def title(self) -> str:
        return self.mode if self.kind == "pointwise" else f"{self.kind}.{self.mode}".rstrip(".")

    def option(self, ending: str, default: Any = None) -> Any:
        """Get the value of the option whose attribute has this ending."""
        options = self.inner.settings if self.inner else self.settings
        return next((option.value for option in options if option.attribute.endswith(f"_{ending}")), default)


class Structure(NamedTuple):
    """A graph's tensors and nodes. The values of its scalars are left out, since engines read them only at launch."""

    tensors: tuple[TensorEntry, ...]
    nodes: tuple[Node, ...]

    @property
    def is_attention(self) -> bool:
        """Whether the graph has several matmuls or an `sdpa` node, which only the fused attention engines take."""
        return len(self.of_kind("matmul")) > 1 or bool(self.of_kind("sdpa"))

    @property
    def kind(self) -> str:
        """The graph's category, such as "attention forward" or "fused convolution_forward".

        cuDNN numbers its engines separately for each.
        """
        if self.is_attention:
            return "attention forward" if len(self.of_kind("matmul")) <= 2 else "attention backward"
        others = (node for node in self.nodes if node.kind not in ("pointwise", "reduction"))
        main = (*self.of_kind(*PRODUCTS), *others, self.nodes[0])[0]
        return main.kind if len(self.nodes) == 1 else f"fused {main.kind}"

    def used(self) -> list[int]:
        """List the positions of the tensors that cuDNN is given.

        Ragged offsets come before the tensors that use them.
        """
        ported = sorted({index for node in self.nodes for _, index in node.reads + node.writes})
        offsets = [offsets for index in ported if (offsets := self.tensors[index].offsets) is not None]
        return list(dict.fromkeys(offsets + ported))

    def in_memory(self) -> dict[int, TensorEntry]:
        """Give the inputs and outputs that cuDNN is given, by position."""
        return {index: self.tensors[index] for index in self.used() if self.tensors[index].role in ("input", "output")}

    def after(self, start: Node) -> list[Node]:
        """List the nodes that depend on this one."""
        reached, found = {index for _, index in start.writes}, []
        for node in self.nodes:
            if any(index in reached for _, index in node.reads):
                reached |= {index for _, index in node.writes}
                found.append(node)
        return found

    def operands(self, node: Node) -> list[TensorEntry]:
        return [self.tensors[index] for _, index in node.reads]

    def results(self, node: Node) -> list[TensorEntry]:
        return [self.tensors[index] for _, index in node.writes]

    def largest_output(self) -> TensorSpec:
        return max((tensor.spec for tensor in self.tensors if tensor.role == "output"), key=lambda spec: spec.size)

    def of_kind(self, *prefixes: str) -> list[Node]:
        return [node for node in self.nodes if node.kind.startswith(prefixes)]

    def describe(self, node: Node) -> str:
        axis = f", axis={node.option('axis')}" if node.mode == "gen_index" else ""
        return f"{node.title}({', '.join(tensor.name for tensor in self.operands(node))}{axis})"

    def lines(self) -> Iterator[str]:
        for tensor in self.tensors:
            if tensor.role == "input":
                yield f"input {self._declaration(tensor)}"
        for node in self.nodes:
            results = ", ".join("output " * (t.role == "output") + self._declaration(t) for t in self.results(node))
            yield f"{results} = {self.describe(node)}"

    def _declaration(self, tensor: TensorEntry) -> str:
        spec = tensor.spec
        text = f"{tensor.name}: {spec.dtype}{list(spec.shape)}"
        if spec != TensorSpec(spec.shape, spec.dtype):
            text += f" strides {spec.strides}"
        if tensor.alignment < ALIGNMENT:
            text += f" aligned to {tensor.alignment}"
        return text if tensor.offsets is None else f"{text} at {self.tensors[tensor.offsets].name}"

    def to_json(self) -> dict[str, Any]:
        tensors = [(t.name, (t.spec.shape, t.spec.dtype.name, t.spec.strides), *t[2:]) for t in self.tensors]
        return {"tensors": tensors, "nodes": self.nodes}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Structure:
        tensors = tuple(TensorEntry(name, TensorSpec(*spec), *rest) for name, spec, *rest in data["tensors"])
        nodes = tuple(
            Node(kind, mode, reads, writes, _settings(own), inner and Inner(inner[0], inner[1], _settings(inner[2])))
            for kind, mode, reads, writes, own, inner in _frozen(data["nodes"])
        )
        return cls(tensors, nodes)


def axis_order(spec: TensorSpec) -> list[int]:
    """List the axes from outermost to innermost. Of two with equal strides, one of size 1 is the inner."""
    if 0 in spec.strides:
        return list(range(spec.ndim))
    return sorted(range(spec.ndim), key=lambda axis: (-spec.strides[axis], spec.shape[axis] == 1))


def with_rank(spec: TensorSpec, rank: int) -> TensorSpec:
    """Put axes of size 1 in front of a spec that has fewer than `rank`, as broadcasting does."""
    added = max(rank - spec.ndim, 0)
    reach = max(1, *(size * stride for size, stride in zip(spec.shape, spec.strides, strict=True)))
    return TensorSpec((1,) * added + spec.shape, spec.dtype, (reach,) * added + spec.strides)


def _frozen(data: Any) -> Any:
    return tuple(map(_frozen, data)) if isinstance(data, list) else data


def _settings(data: Any) -> tuple[Setting, ...]:
    return tuple(map(Setting._make, data))
