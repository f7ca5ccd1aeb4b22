"""What the norms' routes share: empty input, and flat stand-ins for the arrays."""

from __future__ import annotations

from abc import abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cudnn_py._core.copies import staging
from cudnn_py._core.recorder import Recorder
from cudnn_py._core.region import Region
from cudnn_py.arrays.dtypes import DType
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.errors import NotSupportedError
from cudnn_py.ops.base.contract import Route
from cudnn_py.ops.norms.arguments import NormGrads, NormInputs, Settings
from cudnn_py.ops.norms.geometry import MAX_ROW, Geometry


class Statistics(NamedTuple):
    """One value for each row. RMS norm has no mean."""

    mean: Region | None
    inv_std: Region


@dataclass(frozen=True)
class NormRoute(Route):
    """Subclasses get flat, aligned regions in the geometry's order, none of them empty."""

    name: str
    settings: Settings
    geometry: Geometry
    backward_fallback: Route | None = field()  # with no default, unlike the base class

    @abstractmethod
    def _forward(self, recorder: Recorder, inputs: NormInputs, y: Region, statistics: Statistics) -> None: ...

    @abstractmethod
    def _backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, statistics: Statistics, grads: NormGrads
    ) -> None: ...

    def _parameter_type(self, recorder: Recorder, inputs: NormInputs, backward: bool) -> DType:
        """The type in which the route takes the parameters and gives their gradients."""
        return self.geometry.parameter.dtype

    def forward(self, recorder: Recorder, inputs: NormInputs, output: Region, saved: Any) -> None:
        if not output.size:
            staging.clear(recorder, *saved or ())
            return
        if self.geometry.length > MAX_ROW:
            raise NotSupportedError(
                f"x {output.shape} has {self.geometry.length:,} elements to normalize together, "
                f"but the limit is {MAX_ROW:,}"
            )
        with ExitStack() as stack:

            def target(region: Region | None, spec: TensorSpec) -> Region:
                return stack.enter_context(staging.writable(recorder, region, spec)).flat()

            statistic = self.geometry.statistic
            mean = target(saved and saved.mean, statistic) if self.settings.centred else None
            statistics = Statistics(mean, target(saved and saved.inv_std, statistic))
            inputs = NormInputs(*_flat(recorder, inputs, self._specs(recorder, inputs, False)))
            self._forward(recorder, inputs, target(output, self.geometry.data), statistics)

    def backward(
        self, recorder: Recorder, inputs: NormInputs, dy: Region, y: Any, saved: Any, grads: NormGrads
    ) -> None:
        if not dy.size:
            staging.clear(recorder, *grads)
            return
        specs, statistic = self._specs(recorder, inputs, True), self.geometry.statistic
        mean = saved.mean if self.settings.centred else None
        given = inputs.x, inputs.scale, None if inputs.scale else inputs.bias, dy, mean, saved.inv_std
        x, scale, bias, dy, mean, inv_std = _flat(recorder, given, (*specs, specs[0], statistic, statistic))
        bias = inputs.bias and (bias or scale)  # its values are never read, so the scale saves converting them
        with ExitStack() as stack:
            targets = NormGrads._make(
                region and stack.enter_context(staging.writable(recorder, region, spec)).flat()
                for region, spec in zip(grads, specs, strict=True)
            )
            self._backward(recorder, NormInputs(x, scale, bias), dy, Statistics(mean, inv_std), targets)

    def _specs(self, recorder: Recorder, inputs: NormInputs, backward: bool) -> tuple[TensorSpec, ...]:
        """Those in which the route takes the inputs."""
        shape, strides = self.geometry.parameter.shape, self.geometry.parameter.strides
        parameter = TensorSpec(shape, self._parameter_type(recorder, inputs, backward), strides)
        return self.geometry.data, parameter, parameter


def _flat(recorder: Recorder, regions: tuple[Region | None, ...], specs: tuple[TensorSpec, ...]) -> list[Any]:
    pairs = zip(regions, specs, strict=True)
    return [region and staging.readable(recorder, region, spec).flat() for region, spec in pairs]
