"""The declarations of all the operations' folders, by the name of the operation and in that order."""

import importlib
from pathlib import Path

DECLARED = [
    declaration
    for path in sorted(Path(__file__).parent.glob("*/cases.py"))
    for declaration in importlib.import_module(f"tests.ops.{path.parent.name}.cases").DECLARATIONS
]
DECLARATIONS = dict(sorted({found.operation.__name__: found for found in DECLARED}.items()))
CONTRACT_CASES = {name: make for declared in DECLARED for name, make in declared.contract.items()}


def declaration_of(op):
    return DECLARATIONS[type(op).__name__]
