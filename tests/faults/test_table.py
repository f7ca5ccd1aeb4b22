"""The table of cuDNN's faults, and the page that lists it."""

import pytest

import cudnn_py as dnn
from cudnn_py.runtime import faults
from cudnn_py.runtime.faults.fault import LATER
from tests.helpers import ROOT


def dotted(numbers):
    return ".".join(map(str, numbers))


def span(bounds):
    if bounds is None:
        return "all"
    first, last = bounds
    if last == LATER or first == (9,):
        return f"{dotted(first)} and later" if last == LATER else f"up to {dotted(last)}"
    return " to ".join(dict.fromkeys(map(dotted, bounds)))


def engines(own):
    knobs = " or ".join(f"{knob}={value}" for knob, value in own.knobs)
    text = f"{own.graph.replace('_', ' ')} {', '.join(map(str, own.marks))}" + f" with {knobs}" * bool(knobs)
    text += {None: "", False: " (full library)", True: " (JIT-only)"}[own.jit_only]
    return f"{text} ({span(own.versions)})" if own.versions else text


def row(fault):
    versions = span(fault.versions) + (f", but not {dotted(fault.spared)}" if fault.spared else "")
    versions += ", but not from {} on {}".format(*map(dotted, fault.mended)) if fault.mended else ""
    where = (
        f"`{fault.name}`",
        versions,
        span(fault.capabilities),
        "; ".join(engines(own) for own in fault.engines if own.marks),
    )
    return f"| {' | '.join((*where, fault.condition, fault.effect, fault.route, fault.evidence))} |"


def test_the_manual_lists_the_table():
    listed = [line for line in (ROOT / "docs/faults.md").read_text().splitlines() if line.startswith("| `")]
    wanted = [row(fault) for fault in faults.FAULTS.values()]
    assert listed == wanted, "docs/faults.md lacks:\n" + "\n".join(line for line in wanted if line not in listed)


def test_names_are_unique():
    assert len(faults.FAULTS) == len(faults.TABLE)


@pytest.mark.parametrize(
    ("name", "version", "capability", "expected"),
    [
        ("sdpa-9.10", (9, 10, 1), (9, 0), True),
        ("sdpa-9.10", (9, 10, 2), (9, 0), False),
        ("convolution-3d-half", (9, 7, 9), None, False),
        ("convolution-3d-half", (9, 14, 7), None, True),
        ("matmul-tf32", (9, 19, 0), (7, 5), False),
        ("matmul-tf32", (9, 19, 0), (12, 0), True),
        ("sdpa-no-keys", (9, 26, 1), (9, 0), True),
        ("sdpa-no-keys", (9, 27, 0), (9, 0), False),
        ("sdpa-no-keys", (9, 27, 0), (10, 0), True),
        ("sdpa-no-keys", (9, 27, 0), None, True),
        ("sdpa-low-scores", (9, 99, 0), (8, 6), True),
    ],
)
def test_applies(name, version, capability, expected):
    assert faults.applies(name, version, capability) is expected


def test_an_unknown_name_is_refused():
    with pytest.raises(dnn.BadParamError, match="name is 'sdpa'"):
        faults.applies("sdpa", (9, 19, 0))
