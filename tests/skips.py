"""A plugin that ends a run with the number of tests that were skipped for each reason. `-rs` lists them all."""

from collections import Counter

_MOST_LINES = 8


def _reason(report):
    """Without the details, which follow a colon."""
    return report.longrepr[2].removeprefix("Skipped: ").partition(": ")[0].partition("\n")[0]


def pytest_terminal_summary(terminalreporter):
    counts = Counter(map(_reason, terminalreporter.stats.get("skipped", ()))).most_common()
    if len(counts) > _MOST_LINES:
        rest = counts[_MOST_LINES - 1 :]
        counts[_MOST_LINES - 1 :] = [(f"{len(rest)} other reasons, which -rs lists", sum(n for _, n in rest))]
    if counts:
        terminalreporter.section("skipped, by reason")
    for reason, count in counts:
        terminalreporter.line(f"{count:>7,}  {reason}")
