"""The backend of `torch.compile(model, backend="cudnn_py")`.

It edits the graph that Dynamo has traced, and lets that run eagerly, so there is no compiler. `patterns.py` finds
what an operation could replace, `safety.py` checks that the program would not notice, and `rules.py` that it is faster.
"""

from __future__ import annotations

import logging
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cudnn_py import _checks
from cudnn_py.arrays import torch_internals
from cudnn_py.errors import BadParamError, CudnnError
from cudnn_py.ops.convolution.operation import Convolution
from cudnn_py.torch.backend import nodes, patterns, rules, safety
from cudnn_py.torch.backend.patterns import Match
from cudnn_py.torch.convolution import following_flags
from cudnn_py.torch.dispatch import apply

NAME = "cudnn_py"
_logger = logging.getLogger("cudnn_py.torch")


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    if mode is not None:
        raise BadParamError(f"mode is {mode!r}, but the {NAME} backend has no modes; capture with torch.cuda.graph")
    given = {"min_elements": rules.MIN_ELEMENTS, **(options or {})}
    for name in given:
        _checks.choice("an option", name, ["min_elements"])
    min_elements = _checks.integer("min_elements", given["min_elements"], 0, 2**63 - 1)
    outcomes = Counter[str]()
    for part in module.modules():  # a checkpointed block has a graph of its own
        if isinstance(part, fx.GraphModule):
            _rewrite(part, min_elements, outcomes)
    for outcome, count in sorted(outcomes.items(), key=lambda item: item[0].startswith("left")):
        _logger.info("%s", outcome.replace("{count}", str(count)))
    return module.forward


def _rewrite(module: fx.GraphModule, min_elements: int, outcomes: Counter[str]) -> None:
    gone: set[fx.Node] = set()
    for node in list(module.graph.nodes):
        if node in gone or not (name := nodes.name_of(node)):
            continue
        refusal = None
        try:
            for match in patterns.find(name, node):
                reason = safety.why_unsafe(match) or rules.why_leave(match, min_elements)
                if reason is None:
                    _replace(module, match)
                    gone.update(match.nodes)
                    outcomes[f"replaced {{count}} of {match.title}"] += 1
                    break
                refusal = refusal or f"left {{count}} of {match.title}: {reason}"
        except (CudnnError, TypeError, patterns.NoMatchError) as error:  # such as an option that cuDNN lacks
            refusal = f"left {{count}} of {name}: {error}"
        if refusal:
            outcomes[refusal] += 1
    module.recompile()


def _replace(module: fx.GraphModule, match: Match) -> None:
    graph = module.graph
    with graph.inserting_before(last := match.nodes[-1]):
        setattr(module, attribute := f"cudnn_py_{last.name}", match.op)
        inputs = {name: given.prepare(graph) for name, given in match.inputs.items()}
        op = graph.create_node("get_attr", attribute)
        if isinstance(match.op, Convolution):  # Dynamo does not guard on cuDNN's flags
            op = graph.call_function(following_flags, (op,))
        call = graph.call_function(apply, (op,), inputs)
        results = [call]
        if len(match.results) > 1:
            results = [graph.call_function(operator.getitem, (call, place)) for place in range(len(match.results))]
    for old, new in zip(match.results, results, strict=True):
        new.meta = dict(old.meta)
        old.replace_all_uses_with(new, lambda user: user not in match.nodes)
    for node in reversed(match.nodes):
        graph.erase_node(node)


def register() -> None:
    """An installed package is already listed, through its entry point."""
    if NAME not in torch.compiler.list_backends():
        torch_internals.register_backend(compile_graph, NAME)
