"""`Operation`: the methods that every operation has."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from cudnn_py import _checks
from cudnn_py._core.arguments import host_value, is_host_value
from cudnn_py._core.dispatch import Keywords, Values, dispatch
from cudnn_py._core.plan import Plan, program_of, with_values
from cudnn_py.arrays.spec import TensorSpec
from cudnn_py.arrays.view import device_of, is_device_array, spec_of
from cudnn_py.errors import BadParamError, NotSupportedError
from cudnn_py.graph.device import DeviceDescription, can_describe, require_support
from cudnn_py.ops.base import calling, history, planning
from cudnn_py.ops.base.contract import Definition, Specs
from cudnn_py.ops.base.planning import plan_cache
from cudnn_py.ops.base.plans import ForwardPlan, OutputPlan, Problem, needed
from cudnn_py.runtime import cuda
from cudnn_py.runtime.handle import Handle

_Plan = TypeVar("_Plan", OutputPlan, ForwardPlan)


@dataclass(frozen=True, kw_only=True)
class Operation(Definition):
    """The base class of all operations. One is an immutable, hashable set of options; arrays come with each call.

    Every operation has these options:

    - `deterministic`: use only routes that give the same bits each time.
    - `allow_tf32`: let float32 products be rounded to TF32, which is faster and keeps 10 bits of the mantissa.
    - `allow_copy`: if False, raise `NotSupportedError` where every route would have to copy an input or an output
      into another layout, type or alignment, or pad it. Scratch work that belongs to the computation itself, such as
      softmax's padding of short rows in the workspace, is not refused.
    - `autotune`: time the routes that apply, on scratch arrays, instead of choosing by rule. That waits for the GPU.
    - `dynamic`: True serves all sizes from a few kernels, and False compiles for each shape. None starts with exact
      kernels, and turns to dynamic ones while sizes keep changing.
    - `route`: force one, for tests and benchmarks. The names may change between releases.

    Besides its inputs, a call of any operation takes these keywords:

    - `out`: the array to write the result to, in any strides, or a tuple of them for several results. What is None
      or left out is allocated, in the class of the first input. An array that is written must not overlap any other.
    - `stream`: a CUDA stream's address, or a stream from cuda.core, PyTorch, CuPy or Numba. Work goes to `stream`,
      else to the stream of `handle`, else to the first input's current stream.
    - `handle`: the `Handle` to launch with, in place of the thread's own.
    """

    @abstractmethod
    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Compute the output alone. Besides the inputs, this takes `out`, `stream` and `handle`."""

    @abstractmethod
    def forward(self, *inputs: Any, **keywords: Any) -> tuple[Any, Any]:
        """Compute the output, and a NamedTuple of the arrays that `backward` needs. `saved=` may give those arrays."""

    @abstractmethod
    def backward(self, *inputs: Any, **keywords: Any) -> Any:
        """Compute the gradients, as a NamedTuple named after the inputs.

        Pass `dy`, the gradient of the output, then forward's inputs and keywords again, and its results as `y=` and
        `saved=`. Gradients that are not named in `needs`, and those of inputs that were None, are None.
        """

    @abstractmethod
    def infer(self, *inputs: Any, **keywords: Any) -> Any:
        """Predict the output's spec. Like the other `infer` methods, this takes specs or arrays, and needs no GPU."""

    @abstractmethod
    def infer_forward(self, *inputs: Any, **keywords: Any) -> tuple[Any, Any]:
        """Predict the specs of what `forward` returns. An opaque `reserve` has the shape `(None,)`."""

    @abstractmethod
    def infer_backward(self, *inputs: Any, **keywords: Any) -> Any:
        """Predict the specs of the gradients, from forward's inputs and `needs`."""

    def plan(self, *inputs: Any, device: int | None = None, **keywords: Any) -> OutputPlan:
        """Plan the output alone, for `device`, else the inputs' device, else the current one."""
        return self._plan(OutputPlan, inputs, keywords, device)

    def plan_forward(self, *inputs: Any, device: int | None = None, **keywords: Any) -> ForwardPlan:
        """Plan `forward`. The plan's `plan_backward` then gives one for `backward`."""
        return self._plan(ForwardPlan, inputs, keywords, device)

    def is_supported(
        self, *inputs: Any, device: int | DeviceDescription | None = None, backward: bool = False, **keywords: Any
    ) -> bool | None:
        """Tell whether some route takes these inputs, and with `backward` also gives all their gradients.

        `device` may describe a GPU that is not here. The answer is then None where only that GPU could tell.
        """
        backward, is_refusal_final = _checks.flag("backward", backward), True
        try:
            if isinstance(device, DeviceDescription):
                require_support(device)
                if not can_describe():  # every graph will be refused unasked, so only the types and shapes can say no
                    self._infer(inputs, keywords, backward)
                    is_refusal_final = False
            plans: list[Plan]
            if backward:
                forward = self._plan(ForwardPlan, inputs, keywords, device)
                plans = [forward, forward.plan_backward()]
            else:
                plans = [self._plan(OutputPlan, inputs, keywords, device)]
        except NotSupportedError:
            return False if is_refusal_final else None
        return None if any(program_of(plan).undecided for plan in plans) else True

    # Each typed method is one call of these. `values` starts with any number of the inputs, in the order of
    # `_Inputs`, and `keywords` has the others. A seed must be among those, so that it stays out of the key.

    def _call(self, values: Values, stream: object, handle: Handle | None, keywords: Keywords = None) -> Any:
        """Compute the output. `values` ends with `out`."""
        key, title = [self._identity, "output"], type(self).__name__
        return dispatch(title, plan_cache, key, self._prepare_output, values, keywords, stream, handle)

    def _forward(self, values: Values, stream: object, handle: Handle | None, keywords: Keywords = None) -> Any:
        """Run forward. `values` ends with `out` and `saved`."""
        key, title = [self._identity, "forward"], type(self).__name__
        return dispatch(title, plan_cache, key, self._prepare_forward, values, keywords, stream, handle)

    def _backward(self, values: Values, stream: object, handle: Handle | None, keywords: Keywords = None) -> Any:
        """Run backward. `values` ends with `dy`, `y`, `saved`, `out` and `needs`."""
        key, title = [self._identity, "backward"], type(self).__name__
        return dispatch(title, plan_cache, key, self._prepare_backward, values, keywords, stream, handle)

    def _infer_output(self, values: Values, keywords: Keywords = None) -> Any:
        return self._infer(values, keywords, False).output

    def _infer_forward(self, values: Values, keywords: Keywords = None) -> Any:
        return self._infer(values, keywords, True)[:2]

    def _infer_backward(self, values: Values, needs: object, keywords: Keywords = None) -> Any:
        with _checks.within(type(self).__name__):
            return needed(self._infer(values, keywords, True).grads, self._contract().parse_needs(needs))

    def _prepare_output(self, *call: Any) -> calling.Prepared:
        return calling.output(self._contract(), *call)

    def _prepare_forward(self, *call: Any) -> calling.Prepared:
        return calling.forward(self._contract(), *call)

    def _prepare_backward(self, *call: Any) -> calling.Prepared:
        return calling.backward(self._contract(), *call)

    def _described(self, named: Mapping[str, Any]) -> Problem:
        """State the problem that named specs or arrays pose, on no device yet."""
        arrays, values = {}, {}
        for name in self._Inputs._fields:
            if (value := named.get(name)) is None:
                continue
            if not is_host_value(name, value, self._host_names):
                arrays[name] = spec = spec_of(name, value)
                if spec.size is None:
                    raise BadParamError(f"{name} has shape {spec.shape}, but an input needs a size")
            elif name != "seed":
                values[name] = host_value(name, value)
        return Problem(self._contract(), -1, arrays, values)

    def _infer(self, values: Values, keywords: Keywords, for_backward: bool) -> Specs:
        with _checks.within(type(self).__name__):
            named = calling.all_by_position(self._contract().inputs).parse(values, keywords)
            return self._specs(self._described(named).inputs, for_backward)

    def _plan(
        self, kind: type[_Plan], inputs: Values, keywords: Keywords, device: int | DeviceDescription | None
    ) -> _Plan:
        with _checks.within(type(self).__name__):
            named = self._contract().inputs.parse(inputs, keywords)
            problem = self._described(named)
            for name, spec in problem.arrays.items():
                if not all(type(extent) is int for extent in spec.shape + spec.strides):
                    raise BadParamError(f"{name} has the symbolic shape {spec.shape}, but a plan needs integers")
            self._specs(problem.inputs, kind is ForwardPlan)
            first = named[name := self._Inputs._fields[0]]
            if device is None and not isinstance(first, TensorSpec) and is_device_array(first):
                device = device_of(name, first)
            problem = problem._replace(
                device=device if isinstance(device, DeviceDescription) else cuda.resolve_device(device)
            )
            return with_values(planning.plan_for(kind, history.for_plan(problem)), problem.values)
