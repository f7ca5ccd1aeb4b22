"""--version, with the real pip and a folder of small wheels in place of an index."""

import pytest

from bindgen import wheels
from bindgen.model import GeneratorError

from .common import contents, needs_libclang

pytestmark = needs_libclang


def test_a_release_is_fetched_recorded_and_reported(project, offer, capsys):
    assert project.generate("int cudnnOld(void);", (9, 1, 0)) == 0
    capsys.readouterr()
    offer("9.2.0.7", "int cudnnOld(void); int cudnnNew(void);")
    offer("9.2.1.3")
    assert project.run("--version", "9.2.0") == 0
    assert project.load().PROTOTYPES["cudnnNew"].since == (9, 2, 0)
    printed = capsys.readouterr().out
    assert f"wrote: {project.bindings / 'api' / '9.2.0.json'}" in printed
    assert "### cuDNN 9.1.0 to 9.2.0" in printed and "- Function: `cudnnNew`" in printed
    assert printed.startswith("### To do\n\n- **New function:** `cudnnNew`") and "Up to date" not in printed


@pytest.mark.parametrize(
    ("text", "pin"),
    [
        ("9.1.0.5", "cu12==9.1.0.5"),
        ("9.1.0", "cu12==9.1.0.70"),
        ("9.1", "cu13==9.1.1.2"),
        ("newest", "cu12==9.10.0.1"),
    ],
)
def test_each_form_of_a_version(offer, text, pin):
    for version in ("9.1.0.5", "9.1.0.70", "9.9.0.1", "9.10.0.1", "9.11.0.1.dev4", "10.0.0.1"):
        offer(version)
    for version in ("9.1.1.2", "9.10.0.1"):
        offer(version, cuda=13)
    assert wheels.resolve(wheels.wanted(text, 9)).pin == f"nvidia-cudnn-{pin}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9.5.0", "no cuDNN 9.5.0 for this platform; the nearest: 9.2.0.7, 9.7.0.1; the newest: 9.8.0.1"),
        ("9.7.0", "nvidia-cudnn-cu12==9.7.0.1 holds the headers of cuDNN 9.6.0"),
        ("8.9.7", "the bindings are for cuDNN 9"),
        ("v9.2", "the version is 'v9.2', but must be like 9.19, 9.19.0 or 9.19.0.56, or 'newest'"),
        ("", "the version is ''"),
    ],
)
def test_a_release_that_cannot_be_had_changes_nothing(project, offer, capsys, text, message):
    offer("9.2.0.7")
    offer("9.7.0.1", holds=(9, 6, 0))
    offer("9.8.0.1")
    before = contents(project.bindings)
    assert project.run("--version", text) == 2
    assert message in capsys.readouterr().err
    assert contents(project.bindings) == before


def test_a_broken_overlay_stops_the_run_before_pip_is_asked(project, offer, capsys):
    project.overlay.write_text("[devise]")
    assert project.run("--version", "newest") == 2
    assert capsys.readouterr().err.startswith(f"error: {project.overlay}:1: unknown table")


def test_pips_own_complaints_are_passed_on(offer, tmp_path):
    with pytest.raises(GeneratorError, match=r"check its index and the network(?s:.*)No matching distribution"):
        wheels.resolve((9,), [12])
    offer("9.2.0.7").write_text("not a zip")
    with pytest.raises(GeneratorError, match=r"pip download .* failed:(?s:.*)invalid"):
        wheels.download(wheels.Wheel((9, 2, 0, 7), 12), tmp_path / "downloads")
