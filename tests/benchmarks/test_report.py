import json
import subprocess
import sys

import pytest
import run
from report import chart, tables, targets
from report.results import FRONTEND, OURS, PYTORCH, WHOLE_CASE, Results

from tests.benchmarks.samples import sample


def target(results, words):
    (found,) = [target for target in targets.judge(results) if words in target.measure]
    return found


@pytest.mark.parametrize(
    ("words", "figure", "verdict"),
    [
        ("attention: bound run / bare", 1.25, "met"),
        ("last: bound run / PyTorch", 0.5, "met"),
        ("last: bound run / frontend", 0.4, "met"),
        ("last: call with out=", 1.05, "missed"),
        ("training: geometric mean", 1.5, "met"),
        ("training: lowest", 0.9, "missed"),
        ("inference: geometric mean", 2, "met"),
        ("plain copy", 1.2, "met"),
        ("random shapes", 1.5, "missed"),
        ("each tensor", 0.98, "met"),
        ("each row", 0.9, "missed"),
        ("float32 attention", 4.5, "missed"),
        ("fixed-function", 3, "met"),
        ("forward: speed ratio", 1, "met"),
        ("forward+backward: speed ratio", 0.75, "missed"),
        ("fused attention: lowest", 0.97, "missed"),
        ("decode", 1.5, "met"),
        ("paged decoding", 1, "missed"),
        ("norm at new sizes: median", 3.5, "met"),
        ("norm at new sizes: compilations in forward", 12, "met"),
        ("norm at new sizes: compilations in backward", 13, "missed"),
        ("highest kernel time", 1.1, "missed"),
        ("new lengths: median", 3.5, "missed"),
        ("new lengths: compilations in forward", 12, "missed"),
        ("encoder: median", 1.25, "met"),
        ("encoder: compilations", 0, "met"),
        ("distinct sizes: host", 30, "missed"),
        ("second process", 12, "met"),
        ("import", 30, "met"),
        ("highest peak", 1, "met"),
        ("calls: device", 2, "missed"),
        ("calls: host", -1, "met"),
        ("training step, GPT-2, eager", 50 / 60, "missed"),
        ("training step, GPT-2, captured", 0.98, "missed"),
    ],
)
def test_targets(words, figure, verdict):
    found = target(sample(), words)
    assert (found.figure, found.verdict) == (pytest.approx(figure), verdict)


def test_a_failed_case_does_not_improve_a_target():
    results = sample()
    slow = results.sections["batch_norm_training"].rows[1]
    slow.errors[OURS] = "wrong values"
    del slow.figures[OURS]
    assert target(results, "training: lowest").verdict == "not measured"
    assert "| (8192, 1024) | failed | 0.9 |  | spatial |" in tables.markdown(results)


def test_an_absent_frontend_is_left_out_but_a_failed_one_is_not():
    results = sample()
    (row,) = results.sections["attention"].rows
    del row.figures[FRONTEND]
    assert target(results, "fused attention: lowest").figure == 1.1
    assert f"{FRONTEND}, ms" not in tables.markdown(results)
    row.errors[FRONTEND] = "wrong values"
    assert target(results, "fused attention: lowest").figure is None


@pytest.mark.parametrize(
    ("section", "side", "lost", "kept"),
    [
        ("dynamic_attention", f"{PYTORCH}/flash", "new lengths: median", "new lengths: compilations in forward"),
        ("dynamic_layer_norm", WHOLE_CASE, "sizes: compilations in forward", "highest kernel time"),
        ("paged_decode", OURS, "paged decoding", "decode step"),
        ("encoder", "compilations", "encoder: compilations", "encoder: median"),
    ],
)
def test_a_failure_costs_only_the_targets_that_depend_on_it(section, side, lost, kept):
    results = sample()
    results.sections[section].rows[0].errors[side] = "no"
    assert target(results, lost).verdict == "not measured"
    assert target(results, kept) == target(sample(), kept)


def test_decoding_beside_one_backend_is_not_judged():
    """Release 0.1.0 stored such rows."""
    results = sample()
    results.sections["decode"].rows[0].details.clear()
    assert target(results, "decode").verdict == "not measured"


def test_an_unfinished_section_is_not_judged():
    results = sample()
    results.sections["batch_norm_training"].complete = False
    assert not any("batch-norm training" in target.measure for target in targets.judge(results))
    assert "did not finish" in tables.markdown(results)


def test_json_round_trip(tmp_path):
    results, path = sample(), tmp_path / "results.json"
    results.save(path, targets.as_json(results))
    assert Results.load(path) == results
    assert {target["verdict"] for target in json.loads(path.read_text())["targets"]} == {"met", "missed"}
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("change", "message"), [({"format": "other"}, "does not hold"), ({"version": 0}, "version 0")])
def test_other_files_are_refused(tmp_path, capsys, change, message):
    sample().save(path := tmp_path / "results.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SystemExit):
        run.main(["--chart", str(path)])
    assert message in capsys.readouterr().err


def test_tables():
    text = tables.markdown(sample())
    heading = f"| shape | {OURS}, ms | {PYTORCH}, ms | speed ratio | route |\n|---|---|---|---|---|\n"
    assert f"{heading}| (128, 256, 56, 56) | 1 | 2.5 | 2.50 | graph |" in text
    assert "| small | 1,200 | 100 |" in text
    assert "| batch-norm training: lowest speed ratio | at least 0.95 | 0.9 | missed |" in text


def test_details_that_are_lists_are_stored_but_not_printed(tmp_path):
    sample().save(path := tmp_path / "results.json")
    assert "a slow kernel" in path.read_text()
    assert "| GPT-2 | captured | 50 | 49 | 0.98 |\n" in tables.markdown(sample())


def test_stored_results_need_neither_pytorch_nor_cudnn_py(tmp_path):
    sample().save(path := tmp_path / "results.json")
    code = "import sys; sys.path.insert(0, sys.argv.pop(1)); sys.modules.update(torch=None, cudnn_py=None); import run"
    command = [sys.executable, "-c", f"{code}; sys.exit(run.main())", run.__file__.removesuffix("run.py")]
    done = subprocess.run([*command, "--chart", path], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == tables.markdown(sample())


def test_a_failure_sets_the_exit_status(tmp_path, capsys):
    results = sample()
    results.sections["decode"].rows[0].errors[PYTORCH] = "Traceback\nValueError: no"
    results.save(path := tmp_path / "results.json")
    assert run.main(["--chart", str(path)]) == 1
    assert "FAILED decode: slices: PyTorch: ValueError: no" in capsys.readouterr().err


def test_the_chart_is_repeatable(tmp_path):
    pytest.importorskip("matplotlib")
    paths = [tmp_path / name for name in ("a.svg", "b.svg")]
    assert all(chart.draw(sample(), path) for path in paths)
    first, second = (path.read_text("utf-8") for path in paths)
    assert first == second
    assert "2.50" in first
    assert "bare ctypes" in first
    assert not chart.draw(Results(), tmp_path / "empty.svg")
