"""Computing one of a convolution's image, weight and features from the other two, with cuDNN's graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from cudnn_py import _foreign, loader
from cudnn_py._core.copies import copying, staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import FLOAT32, FLOAT64, DType, compute_type
from cudnn_py.arrays.spec import TensorSpec, image_order, packed
from cudnn_py.descriptors.convolution import MAX_AXIS
from cudnn_py.descriptors.tensor import MAX_ELEMENTS
from cudnn_py.errors import NotSupportedError
from cudnn_py.graph.builder import Graph
from cudnn_py.graph.core import GraphTensor
from cudnn_py.graph.recording import record_graph
from cudnn_py.ops.common.activations import activation_node
from cudnn_py.ops.convolution.geometry import Axis
from cudnn_py.ops.convolution.padding import Frame
from cudnn_py.ops.convolution.splitting import Blocks, Operands, Role
from cudnn_py.runtime.faults import has_fault

_WIDE_INDICES = (9, 3)  # the first version with engines for 2^31 elements and more


def working_type(x: TensorSpec) -> DType:
    """The type that cuDNN is given."""
    is_faulty = x.ndim == 5 and x.dtype.itemsize == 2 and has_fault("convolution-3d-half")
    return FLOAT32 if is_faulty else x.dtype


class Epilogue(NamedTuple):
    """What a kernel applies to the features, in the order that the precompiled engines know."""

    residual: Region | None = None
    bias: Region | None = None
    activation: str | None = None


_NONE = Epilogue()


@dataclass(frozen=True, kw_only=True)
class Products:
    axes: Sequence[Axis]
    channels_last: bool
    dtype: DType
    deterministic: bool
    allow_tf32: bool
    autotune: bool
    max_workspace: int | None

    def compute(self, recorder: Recorder, target: Role, operands: Operands, epilogue: Epilogue = _NONE) -> None:
        """Write the target. An epilogue needs features whose channels are not split, and a residual whole ones."""
        if not all(region.size for region in operands):
            staging.clear(recorder, getattr(operands, target))
            return
        _require_within_limits(operands)
        if len(self.axes) == 1:  # most engines want two axes
            operands = Operands(*(region.unsqueeze(2) for region in operands))
        blocks = Blocks(operands, target)
        for terms in blocks.parts(recorder):
            with recorder.scope():
                if blocks.has_sums:
                    self._sum(recorder, target, terms)
                else:
                    self._launch(recorder, target, next(terms), epilogue)

    def _order(self, rank: int) -> tuple[int, ...]:
        return image_order(rank, self.channels_last or loader.load().jit_only)  # it has no engine for channels first

    def _spec(self, shape: Sequence[int], dtype: DType | None = None) -> TensorSpec:
        """Engines tell layouts apart by the strides of size-1 axes too, so they get the textbook ones."""
        return packed(shape, self.dtype if dtype is None else dtype, self._order(len(shape)))

    def _sum(self, recorder: Recorder, target: Role, terms: Iterator[Operands]) -> None:
        first = next(terms)
        part = getattr(first, target)
        total = recorder.scratch(self._spec(part.shape, compute_type(self.dtype)))
        term = recorder.scratch(self._spec(part.shape))
        for number, operands in enumerate(chain([first], terms)):
            with recorder.scope():
                self._launch(recorder, target, operands._replace(**{str(target): term}))
            copying.copy(recorder, term, total, add=number > 0)
        copying.copy(recorder, total, part)

    def _launch(self, recorder: Recorder, target: Role, operands: Operands, epilogue: Epilogue = _NONE) -> None:
        residual, bias, activation = epilogue
        axes = [Axis(), *self.axes] if len(self.axes) == 1 else self.axes
        rank = len(axes) + 2
        # With unequal sides, float64 has only the slowest engine, and no framework vouches for the weight's gradient.
        frame = Frame(axes, operands.image, operands.features, uneven=target != "weight" and self.dtype != FLOAT64)
        with ExitStack() as stack:
            regions = {}
            if target == "image":
                regions["image"] = stack.enter_context(frame.writable(recorder, self.dtype, self._order(rank)))
            else:
                regions["image"] = frame.readable(recorder, self.dtype, self._order(rank))
            for role, region in (("weight", operands.weight), ("features", operands.features)):
                if role == target:
                    regions[role] = stack.enter_context(staging.writable(recorder, region, self._spec(region.shape)))
                else:
                    regions[role] = staging.readable(recorder, region, self._spec(region.shape))

            graph, spec = Graph(), regions[target].spec
            given = {role: graph.input(role, region.spec) for role, region in regions.items() if role != target}
            result = _product(graph, given, spec, axes, frame.padding)
            if residual is not None:
                residual = residual if len(residual.shape) == rank else residual.unsqueeze(2)
                regions["residual"] = staging.readable(recorder, residual, spec)
                result = graph.pointwise("add", result, graph.input("residual", spec), strides=spec.strides)
            if bias is not None:
                column = self._spec((1, bias.size, *(1,) * (rank - 2)))
                regions["bias"] = staging.readable(recorder, bias, packed(bias.shape, self.dtype))
                result = graph.pointwise("add", result, graph.input("bias", column), strides=spec.strides)
            if activation is not None:
                result = activation_node(graph, activation, result, spec.dtype)
            graph.output(target, result, dtype=spec.dtype, strides=spec.strides)
            record_graph(
                recorder,
                graph,
                regions,
                deterministic=self.deterministic,
                allow_tf32=self.allow_tf32,
                autotune=self.autotune,
                max_workspace=self.max_workspace,
            )


def _product(
    graph: Graph,
    given: dict[str, GraphTensor],
    result: TensorSpec,
    axes: Sequence[Axis],
    padding: Sequence[tuple[int, int]],
) -> GraphTensor:
    """The node for the operand that is not given."""
    stride, dilation = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    options: Any = {"stride": stride, "dilation": dilation, "padding": padding, "strides": result.strides}
    if "image" not in given:
        return graph.convolution_backward_data(given["features"], given["weight"], result.shape, **options)
    if "weight" not in given:
        return graph.convolution_backward_filter(given["features"], given["image"], result.shape, **options)
    return graph.convolution(given["image"], given["weight"], **options)


def _require_within_limits(operands: Operands) -> None:
    if operands.weight.size > MAX_ELEMENTS:
        raise NotSupportedError(f"weight has {operands.weight.size:,} elements, but cuDNN's limit is {MAX_ELEMENTS:,}")
    version = loader.load().version
    for region in (operands.image, operands.features):
        if len(region.shape) == 5 and max(region.shape[2:]) > MAX_AXIS:
            raise NotSupportedError(
                f"{region.name} has the sizes {region.shape[2:]}, but in 3-D cuDNN is only trusted up to {MAX_AXIS:,}"
            )
        if max(region.shape[2:]) > MAX_ELEMENTS:
            raise NotSupportedError(
                f"{region.name} has the sizes {region.shape[2:]}, but cuDNN's limit for an axis is {MAX_ELEMENTS:,}"
            )
        if (size := region.size // region.shape[0]) > MAX_ELEMENTS and version < _WIDE_INDICES:
            raise NotSupportedError(
                f"one sample of {region.name} has {size:,} elements, but the limit of cuDNN "
                f"{_foreign.dotted(version)} is {MAX_ELEMENTS:,}; use cuDNN {_foreign.dotted(_WIDE_INDICES)} or later"
            )
