"""What can come of a case, and its record as text."""

import ast
import json

RIGHT, REFUSED, INAPPLICABLE = "right", "refused", "not applicable"
WRONG, BARE_STATUS, TOUCHED, CRASH = FAILURES = "wrong value", "bare status", "touched memory", "crash"


def describe(record):
    """Its last line is a statement for a test that imports `check` from `tests.fuzz.running`."""
    lines = [f"{kind} in {where}: {detail}" for kind, where, detail in record["findings"]] or [record["outcome"]]
    return "\n".join([*lines, f"check({record['case']!r})"])


def to_line(record):
    """JSON, with the case as Python source, since JSON has no tuples."""
    return json.dumps(record | {"case": repr(record["case"])})


def from_line(line):
    record = json.loads(line)
    return record | {"case": ast.literal_eval(record["case"])}
