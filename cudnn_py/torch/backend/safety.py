"""Whether the rest of a graph would notice that a match runs as one call, at the place of its last node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import fx

from cudnn_py.torch.backend.nodes import storages, value_of, written_by
from cudnn_py.torch.backend.patterns import Match
from cudnn_py.torch.convolution import following_flags
from cudnn_py.torch.dispatch import apply
from cudnn_py.torch.layouts import in_format


def why_unsafe(match: Match) -> str | None:
    inner = set(match.nodes)
    if any(user not in inner for node in inner.difference(match.results) for user in node.users):
        return "another node uses one of its steps"
    if not inner.isdisjoint(given.node for given in match.inputs.values()):
        return "one of its steps is also an input"
    for node in match.nodes:
        if any(target not in inner and not _is_private(target, node) for target in written_by(node)):
            return "it changes a tensor in place that others can see"
    touched: set[Any] = set()
    for node in _from(match.nodes[0]):
        if node is match.nodes[-1]:
            break
        if node in inner:
            touched |= storages([node, *node.all_input_nodes])
        elif _changes_state(node) or touched & storages(node.all_input_nodes):
            return "a node between its steps uses their tensors, or changes a mode"
    return _why_gradients_differ(match) if value_of(match.results[0]).requires_grad else None


def _why_gradients_differ(match: Match) -> str | None:
    [output] = match.nodes[0].graph.find_nodes(op="output")
    returned = storages(output.all_input_nodes)
    for total in match.results[1:]:
        # The sum becomes a sibling of its norm, so the norm's share of the gradient no longer passes through it.
        is_watched = any(
            "hook" in str(user.target) or user.target == "retain_grad"
            for node in _from(total)
            if storages([node]) & storages([total])
            for user in node.users
        )
        if (
            is_watched
            or storages([total]) & returned
            or not value_of(total).requires_grad
            or not match.results[0].users
        ):
            return "the gradient of the sum may be read, or is not that of its norm"
    if match.is_written_out:
        # Backward reads this, where the model's own steps may have kept a float32 copy.
        kept = storages([match.results[1] if len(match.results) > 1 else match.inputs["x"].node])
        if kept & returned and value_of(match.inputs["x"].node).dtype.itemsize < 4:
            return "its input leaves the graph, and may be changed in place there"
        kept |= storages([match.inputs["scale"].node] if "scale" in match.inputs else [])
        if any(kept & storages(written_by(node)) for node in _from(match.nodes[-1].next)):
            return "its input is changed in place afterwards"
    return None


def _from(node: fx.Node) -> Iterator[fx.Node]:
    while node.op != "output":
        yield node
        node = node.next


def _is_private(target: fx.Node, writer: fx.Node) -> bool:
    """Tell whether a tensor was made in the graph, for this one use."""
    if target.op in ("placeholder", "get_attr") or len(target.users) > 1 or value_of(target) is None:
        return False
    earlier = [node for node in writer.graph.nodes if node < writer and node is not target]
    return not storages([target]) & storages(earlier)


def _changes_state(node: fx.Node) -> bool:
    """A call that gives no value may switch autocast, gradients or the stream."""
    is_ours = node.target in (apply, following_flags, in_format, "to")
    return node.op in ("call_function", "call_method") and not is_ours and node.meta.get("example_value") is None
