"""The summary of a run."""

import collections
import re

import cudnn_py as dnn
from tests.fuzz.outcomes import FAILURES, INAPPLICABLE, REFUSED, RIGHT, describe


def _failures(records):
    """One group for each operation, route, range and first result that failed, with its shortest case."""
    groups = collections.defaultdict(list)
    for record in records:
        if record["outcome"] in FAILURES:
            case = record["case"]
            where = next(where for kind, where, _ in record["findings"] if kind == record["outcome"])
            key = case["operation"], str(case["route"]), case.get("values", "ordinary"), record["outcome"], where
            groups[key].append(record)
    for key, group in sorted(groups.items()):
        types = ", ".join(sorted({record["case"]["dtype"] for record in group}))
        yield f"== {' / '.join(key)}: {len(group)} in {types}"
        yield describe(min(group, key=lambda record: len(repr(record["case"]))))


def _refusals(records):
    causes = collections.Counter(
        re.sub(r"\([-\d, ]*\)|(?<![a-z\d])\d+", "#", " ".join(record["findings"][-1][2].split()))[:200]
        for record in records
        if record["outcome"] == REFUSED
    )
    return [f"{number:5} {cause}" for cause, number in causes.most_common()]


def _table(records):
    columns = (RIGHT, REFUSED, *FAILURES, INAPPLICABLE)
    yield f"{'':26}cases  " + "  ".join(columns) + "  share refused  seconds"
    for name in [*sorted({record["case"]["operation"] for record in records}), "all"]:
        own = [record for record in records if name in ("all", record["case"]["operation"])]
        counts = collections.Counter(record["outcome"] for record in own)
        total, seconds = len(own) - counts[INAPPLICABLE], sum(record.get("seconds", 0) for record in own)
        cells = "  ".join(f"{counts[column]:{len(column)}}" for column in columns)
        yield f"{name:26}{total:5}  {cells}  {counts[REFUSED] / max(total, 1):13.1%}  {seconds:7.1f}"


def _unproven(records):
    right = {(record["case"]["operation"], record["case"]["route"]) for record in records if record["outcome"] == RIGHT}
    names = sorted({record["case"]["operation"] for record in records})
    return [
        f"{name}/{route}" for name in names for route in getattr(dnn, name)._route_names if (name, route) not in right
    ]


def summary(records):
    unproven = f"Routes without a right case: {', '.join(_unproven(records)) or 'none'}"
    return "\n".join(
        ["Failures:", *_failures(records), "", "Refusals:", *_refusals(records), "", *_table(records), unproven]
    )
