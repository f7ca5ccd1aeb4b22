"""The manual's figures are those of the recorded results."""

import re
import shutil

import pytest
from report import manual, summary
from report.results import OURS, PYTORCH, Results, Row, Section

STALE = "run `python benchmarks/run.py --manual`"


def attention(*times, **fields):
    rows = [Row({"pass": "forward+backward"}, {OURS: 2.0, PYTORCH: time}, {"route": "fused"}) for time in times]
    section = Section("Attention", "ms", "A method.", rows, **{"complete": True} | fields)
    return Results({"GPU": "NVIDIA B7 9GB"}, {"cuDNN": "9.1.2", "PyTorch": "3.0+cu1"}, [], {"attention": section})


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(manual.ROOT / manual.FOLDER, tmp_path / manual.FOLDER)
    for name in (*manual.PAGES, manual.CHART):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(manual.ROOT / name, tmp_path / name)
    return tmp_path


def test_the_tables_are_current():
    marked = [path for path in manual.ROOT.glob("docs/**/*.md") if "<!-- benchmark:" in path.read_text("utf-8")]
    assert {*marked, manual.ROOT / "README.md"} == {manual.ROOT / page for page in manual.PAGES}
    for page in manual.PAGES:
        text = (manual.ROOT / page).read_text("utf-8")
        assert manual.filled(text, manual.recorded()) == text, STALE


def test_the_chart_is_current():
    """Its other bytes depend on matplotlib's version."""
    lines = summary.lines(manual.recorded())
    texts = re.findall(r">([^<>]+)</text>", (manual.ROOT / manual.CHART).read_text("utf-8"))
    shown = "\n".join(texts).replace("&apos;", "'")
    assert "\n".join([*(line.work.name for line in lines), *(f"{line.mean:.2f}" for line in lines)]) in shown, STALE


def test_a_record_reaches_the_section_the_summary_the_readme_and_the_chart(checkout):
    pytest.importorskip("matplotlib")
    assert manual.record(attention(0.5, 2.0), checkout) == []
    manual.write(checkout)
    readme, page = ((checkout / name).read_text("utf-8") for name in manual.PAGES[:2])
    assert "**Attention** (`attention`; B7, cuDNN 9.1.2, PyTorch 3.0). A method." in page
    assert "| forward+backward | 2 | 0.5 | 0.25 |\n" in page
    assert "| attention in bfloat16 | 0.25 to 1.00 | B7 |" in page
    assert "| attention in bfloat16 | 0.25 to 1.00 |\n" in readme  # now among the slow cases
    assert ">0.50<" in (checkout / manual.CHART).read_text("utf-8")


def test_a_failed_or_unfinished_section_leaves_the_record_alone(checkout):
    failed = attention(1.0)
    failed.sections["attention"].rows[0].errors[OURS] = "wrong values"
    for results in (failed, attention(1.0, complete=False)):
        assert manual.record(results, checkout) == ["attention"]
    assert manual.recorded(checkout) == manual.recorded()
