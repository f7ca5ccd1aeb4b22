"""What operations' typed methods take and give.

All six take the same inputs, and their other parameters are the same in every operation. So the list of public names
has the inputs once for each operation, and the other parameters once for all.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from griffe import Class, Parameter, ParameterKind

from docgen import signatures
from docgen.signatures import spell

METHODS = ("__call__", "forward", "backward", "infer", "infer_forward", "infer_backward")


def _method(kind: Class, name: str) -> Any:
    return next(each.members[name] for each in (kind, *kind.mro()) if name in each.members)


def inputs(kind: Class, name: str = "infer") -> list[Parameter]:
    return list(signatures.unpacked(signatures.parameters(_method(kind, name))))


def _around_inputs(kind: Class, name: str) -> list[Parameter]:
    own, found = {spell([each]) for each in inputs(kind)}, {spell([each]): each for each in inputs(kind, name)}
    if not own <= set(found):
        raise ValueError(f"{kind.name}.{name} must take the inputs of {kind.name}.infer, {spell(inputs(kind))}")
    others = [Parameter(each.name, kind=each.kind, default=each.default) for k, each in found.items() if k not in own]
    return [
        *(each for each in others if each.kind is not ParameterKind.keyword_only),
        Parameter("inputs", kind=ParameterKind.var_positional),
        *(each for each in others if each.kind is ParameterKind.keyword_only),
        Parameter("keywords", kind=ParameterKind.var_keyword),
    ]


def shared_parameters(kinds: Iterable[Class], name: str) -> list[Parameter]:
    """A method's parameters in all these operations, with `*inputs` and `**keywords` for each one's inputs."""
    found = {spell(_around_inputs(kind, name)): kind for kind in kinds}
    if len(found) > 1:
        differences = "; ".join(f"{kind.name} has {signature}" for signature, kind in found.items())
        raise ValueError(f"all operations must have the same parameters in {name}, but {differences}")
    return _around_inputs(found.popitem()[1], name)


def results(kind: Class) -> dict[str, Class]:
    """The named tuples that an operation gives as its "output", "saved" and "grads"."""
    output, forward, grads = (signatures.named_tuples(_method(kind, name).returns) for name in METHODS[:3])
    found = {"output": output, "saved": [each for each in forward if each not in output], "grads": grads}
    return {label: kinds[0] for label, kinds in found.items() if kinds}
