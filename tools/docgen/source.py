"""Signatures, docstrings and attributes, read from source text.

That text is the same under every Python, and can be read where PyTorch is not installed.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import itertools
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Parameter(NamedTuple):
    name: str
    annotation: ast.expr | None = None
    default: ast.expr | None = None


@functools.cache
def tree(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))


def namespace(module: str) -> Mapping[str, Any]:
    return {} if module.startswith(("cudnn_py.torch", "cudnn_py.jax")) else vars(importlib.import_module(module))


def definition(module: str, name: str) -> ast.FunctionDef | ast.ClassDef:
    """The last one of that name, which follows any overloads."""
    found = [node for node in tree(module).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    return {node.name: node for node in found}[name]


def exports(package: str) -> list[tuple[str, str]]:
    """Each name in a package's `__all__`, with the module that it is imported from."""
    body = tree(package).body
    homes = {alias.name: node.module for node in body if isinstance(node, ast.ImportFrom) for alias in node.names}
    [names] = (
        node.value for node in body if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    return [(str(homes[name]), name) for name in ast.literal_eval(names)]


def parameters(function: ast.FunctionDef, is_bound: bool) -> list[Parameter]:
    """With "/" and "*" in their places. A bound method's first is left out."""
    given = function.args
    leading = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(leading) - len(given.defaults)) + given.defaults
    found = [Parameter(each.arg, each.annotation, default) for each, default in zip(leading, defaults, strict=True)]
    if given.posonlyargs:
        found.insert(len(given.posonlyargs), Parameter("/"))
    if given.vararg or given.kwonlyargs:
        found.append(Parameter(f"*{given.vararg.arg if given.vararg else ''}"))
    for each, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        found.append(Parameter(each.arg, each.annotation, default))
    if given.kwarg:
        found.append(Parameter(f"**{given.kwarg.arg}"))
    return list(itertools.dropwhile(lambda each: each.name == "/", found[is_bound:]))


def is_named_tuple(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "_fields")


def fields(node: ast.ClassDef) -> Iterator[tuple[Parameter, str]]:
    """The public names that a class body annotates, each with the docstring that follows it."""
    for statement, after in itertools.zip_longest(node.body, node.body[1:]):
        if isinstance(statement, ast.AnnAssign) and not (name := ast.unparse(statement.target)).startswith("_"):
            text = after.value.value if isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant) else ""
            yield Parameter(name, statement.annotation, statement.value), str(text)


def assigned(node: ast.ClassDef) -> Iterator[str]:
    """The public attributes that a class's methods give to `self`, directly or through an owner's `_set`."""
    for part in ast.walk(node):
        names: Sequence[str | None] = ()
        if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store) and ast.unparse(part.value) == "self":
            names = [part.attr]
        elif isinstance(part, ast.Call) and ast.unparse(part.func) == "self._set":
            names = [keyword.arg for keyword in part.keywords]
        yield from (name for name in names if name and not name.startswith("_"))


def mentioned(annotation: ast.expr | None, scope: Mapping[str, Any]) -> Iterator[Any]:
    """The classes and aliases that an annotation names."""
    for part in ast.walk(annotation) if annotation else ():
        if isinstance(part, ast.Name) and part.id in scope:
            yield scope[part.id]
        elif isinstance(part, ast.Attribute) and inspect.ismodule(module := scope.get(ast.unparse(part.value))):
            yield getattr(module, part.attr)


def choices(annotation: ast.expr | None, scope: Mapping[str, Any]) -> list[str]:
    """The strings of the `Literal`s in an annotation, through any aliases and the bounds of type variables."""

    def strings(kind: Any) -> Iterator[str]:
        for argument in typing.get_args(kind.__bound__ if isinstance(kind, typing.TypeVar) else kind):
            yield from [argument] if isinstance(argument, str) else strings(argument)

    spelled = [part.value for part in ast.walk(annotation) if isinstance(part, ast.Constant)] if annotation else []
    named = [text for kind in mentioned(annotation, scope) for text in strings(kind)]
    return [text for text in (*spelled, *named) if isinstance(text, str)]


def spell(parameter: Parameter, scope: Mapping[str, Any]) -> str:
    """As a caller sees it. A default that is a named constant is given by its value."""
    name, _, default = parameter
    if default is None:
        return name
    is_named = isinstance(default, ast.Name) and default.id in scope
    return f"{name}={repr(scope[ast.unparse(default)]) if is_named else ast.unparse(default)}"
