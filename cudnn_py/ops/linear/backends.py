"""The kinds of graph that multiply a batch of matrices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from cudnn_py import _foreign
from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder, round_up
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, DType, compute_type
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.view import ALIGNMENT
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.engines import PreferredEngine
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.base.contract import Definition
from cudnn_py.ops.common.activations import activation_node
from cudnn_py.ops.linear import fp8

# On Hopper, the heuristics put a configuration for small fused products first. On (8192, 512) @ (512, 512), their third
# takes two thirds of its time.
_LARGE_TILES = PreferredEngine(4, (("kernel_cfg", 21),), when="offered")
_LARGE_SIDE, _LARGE_RESULT = 512, 2**22
_MOST_MATRICES = 65535


class Sizes(NamedTuple):
    """Of (matrices, rows, terms) @ (matrices, terms, columns)."""

    matrices: int
    rows: int
    terms: int
    columns: int


class Scales(NamedTuple):
    """What multiplies FP8 operands, and an FP8 result.

    Each has one element, or else `a` has one for each row of each matrix, and `b` one for each column.
    """

    a: Region | None = None
    b: Region | None = None
    out: Region | None = None


UNSCALED = Scales()


class Product(NamedTuple):
    """`out = activation(a @ b + bias)`, on regions of three axes. `bias` is (1, 1, columns)."""

    a: Region
    b: Region
    out: Region
    bias: Region | None = None
    activation: str | None = None
    scales: Scales = UNSCALED

    @property
    def sizes(self) -> Sizes:
        matrices, rows, terms = self.a.shape
        return Sizes(matrices, rows, terms, self.b.shape[2])


def is_column_major(matrices: Region) -> bool:
    """Whether the elements of a column lie closer together than those of a row. A vector counts as row-major."""
    return min(matrices.shape[1:]) > 1 and 0 < abs(matrices.strides[1]) < abs(matrices.strides[2])


@dataclass(frozen=True)
class ProductBackend(ABC):
    """It takes aligned, packed operands of `dtype`, of which one may be column-major, and a row-major result."""

    dtype: DType
    options: Definition
    longest: ClassVar[int]
    """The most rows, terms or columns in one launch."""

    @property
    def itemsize(self) -> int:
        """The bytes that an element counts for in the limit on a launch."""
        return self.dtype.itemsize

    def most_matrices(self, sizes: Sizes) -> int:
        return _MOST_MATRICES

    def by_column(self, a: Region, b: Region) -> tuple[bool, bool]:
        """Whether it wants each of these operands column-major."""
        return is_column_major(a) and not is_column_major(b), is_column_major(b)

    def operand(self, recorder: Recorder, region: Region, spec: TensorSpec) -> Region:
        """Give an operand or the bias in the shape and strides of `spec`, and in the type that it takes."""
        return staging.padded(recorder, region, spec)

    def result_type(self, wanted: DType) -> DType:
        return max(self.dtype, wanted, key=lambda dtype: dtype.itemsize)

    def padded(self, sizes: Sizes, a_by_column: bool, b_by_column: bool) -> Sizes:
        """The sizes that the operands must be filled up to."""
        return sizes

    @abstractmethod
    def record(self, recorder: Recorder, product: Product) -> None: ...

    def _launch(
        self, recorder: Recorder, graph: Graph, regions: dict[str, Region], preferred: tuple[PreferredEngine, ...] = ()
    ) -> None:
        op = self.options
        record_graph(
            recorder,
            graph,
            regions,
            deterministic=op.deterministic,
            allow_tf32=op.allow_tf32,
            autotune=op.autotune,
            preferred=preferred,
        )


class MatmulBackend(ProductBackend):
    """A matmul node. Its engines round float32 to TF32, and fuse nothing with float64."""

    longest = 2**19  # so that the tiles along an axis fit any dimension of a grid

    def padded(self, sizes: Sizes, a_by_column: bool, b_by_column: bool) -> Sizes:
        """Tensor cores load lines that start on 16 bytes, and cuBLASLt's engine may refuse the strides of a vector."""
        unit = 1 if self.dtype == FLOAT64 else ALIGNMENT // self.dtype.itemsize
        innermost = a_by_column, b_by_column or not a_by_column, True
        pairs = zip(sizes[1:], innermost, strict=True)
        return Sizes(sizes.matrices, *(round_up(max(size, 2), unit if inner else 1) for size, inner in pairs))

    def record(self, recorder: Recorder, product: Product) -> None:
        a, b, out, bias, activation, scales = product
        graph, regions = Graph(compute_dtype=compute_type(self.dtype)), {"a": a, "b": b, "out": out}

        def then(result: GraphTensor, mode: Literal["add", "mul"], name: str, operand: Region | None) -> GraphTensor:
            if operand is None:
                return result
            regions[name] = operand
            return graph.pointwise(mode, result, graph.input(name, operand.spec))

        result = graph.matmul(graph.input("a", a.spec), graph.input("b", b.spec))
        result = then(then(result, "mul", "a_descale", scales.a), "mul", "b_descale", scales.b)
        result = then(result, "add", "bias", bias)
        if activation is not None:
            result = activation_node(graph, activation, result, out.dtype)
        result = fp8.saturated(graph, then(result, "mul", "out_scale", scales.out), out.dtype)
        graph.output("out", result, dtype=out.dtype)
        self._launch(recorder, graph, regions, self._preferred(recorder, product))

    def _preferred(self, recorder: Recorder, product: Product) -> tuple[PreferredEngine, ...]:
        is_fused, (_, rows, terms, columns) = product.bias or product.activation, product.sizes
        is_large = min(rows, terms, columns) >= _LARGE_SIDE and rows * columns >= _LARGE_RESULT
        suits = is_fused and is_large and self.dtype.itemsize == 2 and recorder.compute_capability == (9, 0)
        return (_LARGE_TILES,) if suits else ()


class Fp8Backend(MatmulBackend):
    """A matmul node on a row-major `a` and a column-major `b`, each of either FP8 type, and then their scales."""

    @property
    def itemsize(self) -> int:
        return FLOAT32.itemsize  # the widest result

    def by_column(self, a: Region, b: Region) -> tuple[bool, bool]:
        return False, True

    def operand(self, recorder: Recorder, region: Region, spec: TensorSpec) -> Region:
        spec = TensorSpec(spec.shape, region.dtype, spec.strides)
        return staging.padded(recorder, fp8.in_order_of(recorder, region, spec), spec)

    def result_type(self, wanted: DType) -> DType:
        return wanted

    def padded(self, sizes: Sizes, a_by_column: bool, b_by_column: bool) -> Sizes:
        return sizes._replace(terms=round_up(sizes.terms, ALIGNMENT), columns=round_up(sizes.columns, ALIGNMENT))

    def record(self, recorder: Recorder, product: Product) -> None:
        if recorder.compute_capability < (8, 9):
            found = _foreign.dotted(recorder.compute_capability)
            raise NotSupportedError(f"an FP8 product needs compute capability 8.9, not {found}")
        (a, b, _), is_bare = product.scales, not product.bias and product.activation in (None, "relu")
        if is_bare and not (a and b) and all(scale.size == 1 for scale in (a, b) if scale):
            one = staging.filled(recorder, TensorSpec((1, 1, 1), FLOAT32), 1)  # cuBLASLt's engine wants both
            product = product._replace(scales=product.scales._replace(a=a or one, b=b or one))
        super().record(recorder, product)


class ConvolutionBackend(ProductBackend):
    """A 1x1 convolution, which has engines that keep all of float32's digits.

    Each of its three directions transposes other operands, so one of them fits the arrays as they are.
    """

    longest = 2**14  # longer float32 sums drift

    def most_matrices(self, sizes: Sizes) -> int:
        return self.longest // max(sizes[1:])  # they share the axis of the channels

    def record(self, recorder: Recorder, product: Product) -> None:
        matrices, rows, terms, columns = product.sizes
        layout = is_column_major(product.a), is_column_major(product.b)
        a_shape = (terms, rows) if layout[0] else (rows, terms)
        b_shape = (columns, terms) if layout[1] else (terms, columns)
        stored = {"a": a_shape, "b": b_shape, "out": (rows, columns)}
        roles = (_AS_SAMPLES if matrices == 1 else _AS_GROUPS)[layout]
        regions = {}
        for role, name in roles.items():
            outer, inner = stored[name]
            is_image = matrices > 1 and role != "w"
            shape = (1, matrices * outer, 1, inner) if is_image else (matrices * outer, inner, 1, 1)
            regions[role] = getattr(product, name).view(shape)

        graph, wanted = Graph(), next(role for role, name in roles.items() if name == "out")
        given = {role: graph.input(role, region.spec) for role, region in regions.items() if role != wanted}
        if wanted == "y":
            result = graph.convolution(given["x"], given["w"])
        elif wanted == "x":
            result = graph.convolution_backward_data(given["y"], given["w"], regions["x"].shape)
        else:
            result = graph.convolution_backward_filter(given["y"], given["x"], regions["w"].shape)
        graph.output(wanted, result, strides=regions[wanted].strides)
        self._launch(recorder, graph, regions)


# The array that plays each part of the convolution, by whether `a` and `b` are column-major.
_AS_SAMPLES = {  # one matrix: y = x @ w.T, with a sample in each row
    (False, True): {"x": "a", "w": "b", "y": "out"},
    (False, False): {"x": "out", "w": "b", "y": "a"},
    (True, False): {"x": "b", "w": "out", "y": "a"},
}
_AS_GROUPS = {  # several: y = w @ x in each group, with a pixel in each column
    (False, False): {"x": "b", "w": "a", "y": "out"},
    (True, False): {"x": "out", "w": "a", "y": "b"},
    (False, True): {"x": "b", "w": "out", "y": "a"},
}
