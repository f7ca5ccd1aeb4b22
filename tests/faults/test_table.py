"""The table of cuDNN's faults, and the page that lists it."""

import pytest

import cudnn_py as dnn
from cudnn_py.runtime import faults
from docgen.faults import page
from tests.helpers import ROOT


def test_the_manual_lists_the_table():
    assert (ROOT / "docs/reference/faults.md").read_text("utf-8") == page(), "run `python tools/gen_docs.py`"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("sdpa-decoding", "cuDNN 9.19 to 9.25.0, but not 9.24.1. GPUs 10.0 to 11.9. Engines: attention forward 3, 16."),
        ("sdpa-no-keys", "Not from cuDNN 9.27 on GPUs of 9.0."),
        ("instance-norm-stream", "cuDNN up to 9.21."),
        ("resample-bfloat16", "resample fwd 3 (full library); resample fwd 2 (JIT-only)"),
    ],
)
def test_an_entry_gives_its_bounds(name, words):
    assert words in " ".join(page().partition(f"## {name}\n")[2].partition("## ")[0].split())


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
