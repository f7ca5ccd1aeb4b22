"""Macros: clang evaluates the constants, and integer arithmetic is translated into Python."""

import ast
import keyword
import math
import re

from clang.cindex import CursorKind

from bindgen.frontend import Cursor, error_at, evaluate, name_of, place_of, translate
from bindgen.model import Api, Headers, Macro, python_name

# These have the same precedence in C and Python. Division and remainder differ for negative operands.
_OPERATORS = {"+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "~", "(", ")"}
_TRUNCATING = {ast.Div: "c_divide", ast.Mod: "c_remainder"}
_SIGNED_LITERAL = re.compile(r"0|[1-9][0-9]*|0[xX][0-9a-fA-F]+")


def add_macros(api: Api, headers: Headers, definitions: list[Cursor]) -> None:
    """Add the macros to `api`, which already holds the enums that they may use."""
    constants, functions = [], []
    for cursor in definitions:
        name, *tokens = cursor.get_tokens()
        words = [token.spelling for token in tokens if token.kind.name != "COMMENT"]
        if not words or words[0] == "__attribute__":
            continue  # an include guard or a decoration
        api.places[cursor.spelling] = place_of(cursor)
        if words[0] == "(" and tokens[0].extent.start.offset == name.extent.end.offset:
            functions.append((cursor, words))
        else:
            constants.append(cursor)
    api.constants = _evaluate_all(headers, constants)
    api.macros = {name_of(cursor): _translate(api, cursor, words) for cursor, words in functions}


def _evaluate_all(headers: Headers, macros: list[Cursor]) -> dict[str, int | float]:
    """Initialize one variable from each macro, each on its own line, and ask clang for the values."""
    lines = [f"const __auto_type value{i} = ({name_of(macro)});\n" for i, macro in enumerate(macros)]
    unit = translate(headers, "".join(lines))
    for diagnostic in unit.diagnostics:
        macro = macros[min(diagnostic.location.line, len(macros)) - 1]
        raise error_at(macro, f"macro {macro.spelling} is not a number: {diagnostic.spelling}")
    variables = [cursor for cursor in unit.cursor.get_children() if cursor.kind == CursorKind.VAR_DECL]
    values = {}
    for macro, variable in zip(macros, variables, strict=True):
        value = evaluate(variable)
        if value is None or not math.isfinite(value):
            raise error_at(macro, f"macro {macro.spelling} is not a finite number")
        values[macro.spelling] = value
    return values


def _translate(api: Api, cursor: Cursor, words: list[str]) -> Macro:
    close = words.index(")")
    renamed = {word: python_name(word, words) for word in words[1:close:2]}
    parameters, body = [*renamed.values()], [renamed.get(word, word) for word in words[close + 1 :]]
    known = {*parameters, *api.members()}
    refusal = f"can't express macro {cursor.spelling}, which is not signed integer arithmetic"

    def convert(node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(int()):
                return node
            case ast.Name(name) if name in known:
                return node
            case ast.UnaryOp(operator, operand):
                return ast.UnaryOp(operator, convert(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _TRUNCATING:
                return ast.Call(ast.Name(_TRUNCATING[type(operator)]), [convert(left), convert(right)], [])
            case ast.BinOp(left, operator, right):
                return ast.BinOp(convert(left), operator, convert(right))
            case ast.Call(ast.Name(name), [operand]) if name in api.enums:  # how Python reads a C cast
                return ast.Call(ast.Name(name), [convert(operand)], [])
        raise error_at(cursor, f"{refusal}: {ast.unparse(node)}")

    for word in [*parameters, *body]:
        is_name = word.isidentifier() and not keyword.iskeyword(word)
        if not (word in _OPERATORS or is_name or _SIGNED_LITERAL.fullmatch(word)):
            raise error_at(cursor, f"{refusal}: {word}")
    try:
        expression = ast.parse(" ".join(body), mode="eval").body
    except SyntaxError:
        raise error_at(cursor, refusal) from None
    return Macro(parameters, ast.unparse(convert(expression)))
