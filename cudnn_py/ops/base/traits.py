"""What an operation tells a framework about itself: what to keep for backward, how to cut a call, and its cost.

`cudnn_py.torch` and `cudnn_py.jax` read these, and so their `apply` has no code for single operations. The functions
take the operation's NamedTuple of checked inputs, with a spec for each array. Sizes may be symbolic.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Split(NamedTuple):
    """An axis along which a call may be cut into independent calls, such as the batch.

    The parts' results, joined along their axes, are the whole call's. The gradient of an input that is cut is joined
    like that input, and that of any other is the sum of the parts'. Only the random masks differ. Where the cut inputs
    differ in size, as shared heads do, each must divide into equal parts.
    """

    inputs: Mapping[str, int]
    """The axis of each input that is cut, if it is given. The others go whole to every part."""
    output: int | tuple[int, ...]
    """The axis of the outputs, or of each."""
    saved: int | None = None
    """The axis of the arrays in `saved`, or None if every part has the same. An opaque reserve cannot be joined."""

    def output_axis(self, position: int) -> int:
        return self.output if isinstance(self.output, int) else self.output[position]


class Traits(NamedTuple):
    """Outputs are named by their fields, and a single one is "y"."""

    needs_outputs: tuple[str, ...] = ()
    """The outputs to give to backward. The others may be dropped or overwritten."""
    reuses_outputs: bool = False
    """Whether backward is faster with the output, which it otherwise computes again, in a larger workspace."""
    substitutes: Mapping[str, str] = {}
    """For each input whose values backward never reads, what to pass instead: an output, a saved array or "dy"."""
    equal_grads: Mapping[str, str] = {}
    """The gradients that need no computing, each with the other gradient, or "dy", that it equals."""
    constant_outputs: tuple[str, ...] = ()
    """The outputs that no gradient flows through."""
    factors: tuple[str, ...] = ()
    """Two inputs, if the output is linear in each, plus the others. Higher derivatives are then more such calls."""
    seeds_on_host: bool = False
    """Whether `seed` cannot be a (seed, offset) on the device."""
    splits: Callable[[Any], Sequence[Split]] = lambda inputs: ()
    """Lists the ways to cut a call, best first."""
    flops: Callable[[Any, Collection[str] | None], Any] = lambda inputs, needs: 0
    """Counts the multiplications and additions in products: of forward for None, and else of those gradients."""
    reserve_bound: Callable[[Any], Any] | None = None
    """Gives the bytes of an opaque reserve that the usual routes fit in, for tracers that must know them early."""

    def usable_splits(self, inputs: Any, on_host: Collection[str]) -> list[Split]:
        """Leave out those that would have to cut one of these host values."""
        return [split for split in self.splits(inputs) if split.inputs.keys().isdisjoint(on_host)]


def by_batch(*names: str, saved: int | None = 0) -> Callable[[Any], Sequence[Split]]:
    """Make the `splits` of an operation that may be cut along the first axis of these inputs."""
    return lambda inputs: [Split(dict.fromkeys(names, 0), 0, saved)]


def along(names: Iterable[str], axes: Iterable[int]) -> list[Split]:
    """List the splits along axes that these inputs share with the results."""
    return [Split(dict.fromkeys(names, axis), axis, axis) for axis in axes]


def broadcast_axes(inputs: Any, names: Iterable[str], from_end: int, size: Any) -> dict[str, int]:
    """Find a negative axis in each of these inputs that has it at full size, and so is not broadcast along it."""
    specs = {name: getattr(inputs, name) for name in names}
    return {
        name: spec.ndim + from_end
        for name, spec in specs.items()
        if spec is not None and spec.ndim >= -from_end and spec.shape[from_end] == size
    }


def product_flops(terms: Any, factors: Iterable[str], needs: Collection[str] | None) -> Any:
    """Count for a product of so many terms in all. Each factor's gradient is another product of that size."""
    return 2 * terms * (1 if needs is None else sum(name in needs for name in factors))


def attention_flops(scores: Any, key_size: Any, value_size: Any, needs: Collection[str] | None) -> Any:
    """Count as PyTorch does: masks save nothing, and backward computes the scores again and all three gradients."""
    return 2 * scores * (key_size + value_size if needs is None else 3 * key_size + 2 * value_size)
