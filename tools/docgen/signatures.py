"""What griffe's parameters and annotations mean to a caller, through aliases, constants and `Unpack`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import griffe
from griffe import Class, Expr, ExprAttribute, ExprCall, ExprKeyword, ExprName, Function, Parameter, ParameterKind

Annotation = str | Expr | None


def target(expression: Annotation) -> Any:
    """The package's own object that a name stands for, or None."""
    if not isinstance(expression, ExprName | ExprAttribute) or not expression.canonical_path.startswith("cudnn_py."):
        return None
    scope: Any = expression
    while isinstance(scope, Expr):
        scope = scope.first if isinstance(scope, ExprAttribute) else scope.parent  # type: ignore[attr-defined]
    found = scope.modules_collection[expression.canonical_path]
    return found.final_target if found.is_alias else found


def meaning(alias: griffe.Attribute) -> Annotation:
    """An alias's value, or a type variable's bound."""
    if isinstance(value := alias.value, ExprCall):
        return next((a.value for a in value.arguments if isinstance(a, ExprKeyword) and a.name == "bound"), None)
    return value.strip("'") if isinstance(value, str) else value


def _leaves(annotation: Annotation) -> Iterator[Any]:
    """The pieces of text and the package's classes in an annotation, through its aliases."""
    if (found := target(annotation)) is not None:
        yield from _leaves(meaning(found)) if found.is_attribute else [found]
    elif isinstance(annotation, Expr) and not isinstance(annotation, ExprName | ExprAttribute):
        yield from (leaf for part in annotation for leaf in _leaves(part))
    elif isinstance(annotation, str):
        yield annotation


def choices(annotation: Annotation) -> list[str]:
    """The strings of its `Literal`s, in quotes."""
    return [leaf for leaf in _leaves(annotation) if isinstance(leaf, str) and leaf.startswith("'")]


def is_named_tuple(kind: object) -> bool:
    return isinstance(kind, Class) and any("NamedTuple" in map(str, each.bases) for each in (kind, *kind.mro()))


def named_tuples(annotation: Annotation) -> list[Class]:
    return list(filter(is_named_tuple, _leaves(annotation)))


def fields(kind: Class) -> list[Parameter]:
    """The public names that a class's own body annotates."""
    found = (each for each in kind.members.values() if isinstance(each, griffe.Attribute))
    return [
        Parameter(each.name, annotation=each.annotation, default=each.value, kind=ParameterKind.positional_or_keyword)
        for each in found
        if each.annotation and "property" not in each.labels and not each.name.startswith("_")
    ]


def items(kind: Class) -> list[str]:
    """A named tuple's `_fields`."""
    return [each.name for each in fields([kind, *kind.mro()][-1])]


def by_keyword(parameter: Parameter, default: Annotation) -> Parameter:
    return Parameter(parameter.name, annotation=parameter.annotation, default=default, kind=ParameterKind.keyword_only)


def parameters(function: Function) -> list[Parameter]:
    """Without `self` or `cls`."""
    is_bound = isinstance(function.parent, Class) and "staticmethod" not in function.labels
    return list(function.parameters)[is_bound:]


def unpacked(given: Iterable[Parameter], default: str = "None") -> Iterator[Parameter]:
    """With the keys of a `**keywords: Unpack[...]` in its place."""
    for parameter in given:
        if str(parameter.annotation).startswith("Unpack["):
            [keywords] = (leaf for leaf in _leaves(parameter.annotation) if isinstance(leaf, Class))
            yield from (by_keyword(key, default) for each in (*keywords.mro(), keywords) for key in fields(each))
        else:
            yield parameter


def default(parameter: Parameter) -> str | None:
    """A named constant is given by its value."""
    if parameter.default is None or parameter.kind in (ParameterKind.var_positional, ParameterKind.var_keyword):
        return None
    constant = target(parameter.default)
    return repr(eval(str(constant.value), {})) if constant else str(parameter.default)


def spell(given: Iterable[Parameter]) -> str:
    """A signature without its types."""
    plain = [Parameter(each.name, kind=each.kind, default=default(each)) for each in given]
    return Function("", parameters=griffe.Parameters(*plain)).signature().replace(" = ", "=")
