"""A broken install raises, names the file and the cure, and leaves no cuDNN behind."""

import pytest

from .installs import GRAPH, MAIN, assert_runs, cudnn_files, write_start

TENSOR_IR = "libcudnn_engines_tensor_ir.so.9"


@pytest.fixture
def refusals(run, ours):
    """Try each folder in one process, which must still be able to load a sound install afterwards."""

    def refusals(folders, **options):
        mains = [*(folder / MAIN for folder in folders), ours.main]
        *failures, last = run("for main in mains: attempt(main)", mains=mains, **options)
        assert [cudnn_files(failure) for failure in failures] == [set()] * len(folders)
        assert_runs(last, ours)
        return [failure.error for failure in failures]

    return refusals


def test_no_cudnn(run):
    (outcome,) = run("hide_installs(); attempt()")
    assert "libcudnn.so.9 is in no wheel" in outcome.error
    assert 'pip install --upgrade "nvidia-cudnn-cu12>=9.1,<10" ' in outcome.error


def test_variable_names_something_else(run, ours, tmp_path):
    (tmp_path / "text").write_text("INPUT(libcudnn.so.9)\n" * 10)
    expected = {
        tmp_path / "absent": "does not exist",
        tmp_path: "does not exist",
        tmp_path / "text": "is not a 64-bit shared library",
        ours.folder / GRAPH: "is not cuDNN's main library",
    }
    outcomes = run("for path in paths: attempt(path)", paths=list(expected))
    for outcome, (path, problem) in zip(outcomes, expected.items(), strict=True):
        assert str(path) in outcome.error
        assert problem in outcome.error
        assert "CUDNN_PY_LIBRARY" in outcome.error
        assert outcome.mapped == []


def test_each_sub_library_missing(refusals, ours, tmp_path):
    names = [file.name for file in ours.files if file.name != MAIN]
    folders = [ours.link_as_wheel(tmp_path / name, without=[name]) for name in names]
    # A main library that is a link would lead to the graph library beside its target.
    main = folders[names.index(GRAPH)] / MAIN
    main.unlink()
    main.write_bytes(ours.main.read_bytes())

    # That a complete copy is on the linker path changes nothing.
    for error, folder, name in zip(refusals(folders, linker_path=ours.folder), folders, names, strict=True):
        assert f"{folder / name} is missing" in error
        assert f"pip install --force-reinstall --no-deps nvidia-cudnn-cu12=={ours.dotted}" in error


def test_each_library_truncated(refusals, ours, tmp_path):
    cuts = [(file, 50_000) for file in ours.files]
    cuts += [(ours.main, size) for size in (0, 3, 64, ours.main.stat().st_size - 1)]
    targets = []
    for index, (file, size) in enumerate(cuts):
        targets.append(ours.link(tmp_path / str(index), without=[file.name]) / file.name)
        write_start(file, targets[-1], size)
    for error, target in zip(refusals([target.parent for target in targets]), targets, strict=True):
        assert f"{target} is truncated" in error
        assert "Reinstall cuDNN" in error


@pytest.mark.parametrize("wheel", [True, False], ids=["wheel", "no record"])
def test_each_library_from_another_release(refusals, ours, older, tmp_path, wheel):
    # Only a wheel's record gives away an older main library, which does nothing but forward calls.
    foreign = [file for file in older.files if wheel or file.name != MAIN]
    link = ours.link_as_wheel if wheel else ours.link
    folders = [link(tmp_path / str(index), without=[file.name]) for index, file in enumerate(foreign)]
    for folder, file in zip(folders, foreign, strict=True):
        (folder / file.name).symlink_to(file)
    for error, file in zip(refusals(folders), foreign, strict=True):
        assert file.name in error
        assert "is from" in error
        assert "Reinstall cuDNN" in error


def test_two_wheels_that_overwrote_each_other(refusals, ours, tmp_path):
    folder = ours.link_as_wheel(tmp_path, without=["libcudnn_ops.so.9"])
    ours.record(tmp_path, "nvidia_cudnn_cu13")
    (error,) = refusals([folder])
    assert "pip uninstall nvidia-cudnn-cu12 nvidia-cudnn-cu13, then install only one" in error


def test_leftovers_of_another_release_are_not_loaded(run, ours, tmp_path):
    folder = ours.link(tmp_path / "cudnn")
    write_start(ours.main, folder / "libcudnn_leftover.so.9", 50_000)
    (outcome,) = run("attempt(folder)", folder=folder)
    assert_runs(outcome, ours)


def test_a_wheel_shipped_without_a_sub_library_that_another_copy_has(run, ours, tmp_path):
    if not (ours.folder / TENSOR_IR).exists():
        pytest.skip(f"cuDNN {ours.dotted} has no {TENSOR_IR}")
    folder = ours.link(tmp_path / "nvidia/cudnn/lib", without=[TENSOR_IR])
    ours.record(tmp_path, "nvidia_cudnn_cu13", omit=[TENSOR_IR])
    (outcome,) = run("attempt(folder)", folder=folder, linker_path=ours.folder)
    assert f"has no {TENSOR_IR}, and would load {ours.folder / TENSOR_IR}" in outcome.error
    assert outcome.mapped == []


@pytest.mark.parametrize("damage", ["missing", "truncated"])
@pytest.mark.parametrize(
    ("stem", "package"),
    [
        ("libcublasLt", "nvidia-cublas"),
        ("libnvrtc", "nvidia-cuda-nvrtc"),
        ("libnvrtc-builtins", "nvidia-cuda-nvrtc"),
    ],
)
def test_cuda_library(run, ours, cuda_files, tmp_path, stem, package, damage):
    folder = ours.link(tmp_path / "cudnn")
    for other, (name, file) in cuda_files.items():
        if other != stem:
            (folder / name).symlink_to(file)
        elif damage == "truncated":
            write_start(file, folder / name, 50_000)
    name, file = cuda_files[stem]
    broken, mended = run(
        """
        hide_installs()
        attempt(folder)
        os.symlink(file, target + ".new")
        os.replace(target + ".new", target)
        attempt(folder)
        """,
        folder=folder,
        file=file,
        target=folder / name,
    )
    assert (f"{name}, which was not found" if damage == "missing" else f"{name} is truncated") in broken.error
    assert package in broken.error
    assert cudnn_files(broken) == set()
    assert_runs(mended, ours)
