"""Each broken install, made from the files of real wheels, gives a finding with its cure."""

import os
import subprocess

import pytest

from tests.loader.installs import GRAPH, MAIN, write_start

from .reports import codes, files_in, finding

OPS = "libcudnn_ops.so.9"


def assert_refused(report, problem, command):
    found = finding(report, "load-failed")
    assert problem in found.message
    assert (found.severity, found.command) == ("error", command)
    assert not report.ok and report.cudnn is None


def reinstall(ours):
    return f"pip install --force-reinstall --no-deps nvidia-cudnn-cu12=={ours.dotted}"


def test_a_sound_install(examine, ours, plain, cuda_files):
    (report,) = examine("describe(); doctor()")
    assert report.cudnn["path"] == str(ours.main)
    assert (tuple(report.cudnn["version"]), report.cudnn["cuda_version"]) == (ours.version, plain.cuda_version)
    assert report.cudnn["max_compute_capability"] >= [9, 0]
    loaded = {
        os.path.realpath(file["path"]): tuple(file["version"]) for file in report.files if file["state"] == "loaded"
    }
    assert loaded == {os.path.realpath(file): ours.version for file in ours.files}
    for library, stem in ((report.cublas, "libcublasLt"), (report.nvrtc, "libnvrtc")):
        assert os.path.samefile(library["path"], cuda_files[stem][1])
        assert library["version"][0] == plain.cuda_version[0]
    assert [found["code"] for found in report.findings if found["severity"] == "error"] == ["no-gpu"]


def test_each_sub_library_missing(examine, ours, tmp_path):
    names = [file.name for file in ours.files if file.name != MAIN]
    folders = [ours.link_as_wheel(tmp_path / name, without=[name]) for name in names]
    # A main library that is a link would lead to the graph library beside its target.
    main = folders[names.index(GRAPH)] / MAIN
    main.unlink()
    main.write_bytes(ours.main.read_bytes())
    reports = examine("describe(); hide_installs(); [doctor(folder) for folder in folders]", folders=folders)
    for report, folder, name in zip(reports, folders, names, strict=True):
        assert_refused(report, f"{folder / name} is missing", reinstall(ours))
        assert files_in(report, folder) == {f.name: (ours.version, "refused") for f in ours.files if f.name != name}


def test_a_broken_copy_that_is_no_wheel(examine, ours, tmp_path):
    conda, archive = (ours.link(tmp_path / name / "lib", without=[OPS]) for name in ("conda", "archive"))
    (conda.parent / "conda-meta").mkdir()
    for record in ("libcudnn-9.10.2.21-h0_0", "libcudnn-dev-9.10.2.21-h0_0", "cudnn-9.10.2.21-h0_0"):
        (conda.parent / f"conda-meta/{record}.json").touch()
    reports = examine("describe(); doctor(conda); doctor(archive)", conda=conda, archive=archive)
    command = f'conda install --force-reinstall --prefix "{conda.parent}" cudnn=9.10.2.21 libcudnn=9.10.2.21'
    assert_refused(reports[0], "is missing", command)
    assert_refused(reports[1], "is missing", reports[1].recommended["command"])
    assert reports[1].recommended["command"].startswith("unset CUDNN_PY_LIBRARY && pip install ")


def test_a_reduced_configuration_and_older_bindings(examine):
    (report,) = examine("""
        import cudnn_ctypes
        cudnn_ctypes.CUDNN_MINOR = 0
        os.environ["CUDNN_LIB_CONFIG"] = "GRAPH_JIT_ONLY"
        describe()
        doctor()
    """)
    assert finding(report, "reduced-configuration").command == "unset CUDNN_LIB_CONFIG"
    assert finding(report, "newer-than-bindings").severity == "note"
    assert report.environment["CUDNN_LIB_CONFIG"] == "GRAPH_JIT_ONLY"


def test_a_truncated_file(examine, ours, tmp_path):
    folder = ours.link_as_wheel(tmp_path, without=[OPS])
    write_start(ours.folder / OPS, folder / OPS, 50_000)
    (report,) = examine("describe(); doctor(folder)", folder=folder)
    assert_refused(report, f"{folder / OPS} is truncated", reinstall(ours))
    assert files_in(report, folder)[OPS] == (None, "refused")


@pytest.mark.parametrize(("name", "states_version"), [(OPS, True), ("libcudnn_heuristic.so.9", False)])
def test_a_sub_library_from_another_release(examine, ours, older, tmp_path, name, states_version):
    folder = ours.link_as_wheel(tmp_path, without=[name])
    (folder / name).symlink_to(older.folder / name)
    (report,) = examine("describe(); doctor(folder)", folder=folder)
    assert_refused(report, f"{folder / name} is from", reinstall(ours))
    files = files_in(report, folder)
    assert (files[name][0], files[GRAPH][0]) == (older.version if states_version else None, ours.version)


@pytest.mark.parametrize(("stem", "part"), [("libcublasLt", "cublas"), ("libnvrtc", "cuda-nvrtc")])
def test_a_cuda_library_missing(examine, ours, plain, cuda_files, tmp_path, stem, part):
    folder, major = ours.link(tmp_path / "cudnn"), plain.cuda_version[0]
    for other, (name, file) in cuda_files.items():
        if other != stem:
            (folder / name).symlink_to(file)
    (report,) = examine("describe(); hide_installs(); doctor(folder)", folder=folder)
    wheel = f"nvidia-{part}-cu12" if major == 12 else f'"nvidia-{part}=={major}.*"'
    assert_refused(report, f"needs {cuda_files[stem][0]}", f"pip install {wheel}")


def test_another_cudnn_on_the_linker_path(examine, ours, older, tmp_path):
    innocent = tmp_path / "two words"
    (report,) = examine("describe(); doctor()", linker_path=f"{older.folder}:{innocent}")
    assert tuple(report.cudnn["version"]) == ours.version
    assert files_in(report, older.folder) == {file.name: (older.version, "shadowed") for file in older.files}
    (found,) = (found for found in report.findings if str(older.folder.resolve()) in found["message"])
    assert (found["code"], found["severity"]) == ("other-cudnn-on-path", "warning")
    after = subprocess.check_output(["sh", "-c", found["command"] + '; echo "$LD_LIBRARY_PATH"'], text=True)
    assert after.strip().split(":")[0] == str(innocent) and str(older.folder) not in after


def test_a_second_copy_of_the_same_release_is_listed_and_harmless(examine, ours, tmp_path):
    copy = ours.link(tmp_path / "copy")
    (report,) = examine("describe(); doctor(main)", main=ours.main, linker_path=copy)
    assert files_in(report, copy) == {file.name: (ours.version, "shadowed") for file in ours.files}
    assert not any(str(copy) in found["message"] for found in report.findings)


def test_a_system_package_that_displaces_the_wheels_sub_libraries(examine, ours, tmp_path):
    system = ours.link_as_system_package(tmp_path / "system")
    (report,) = examine("describe(); doctor()", linker_path=system)
    assert f"set CUDNN_PY_LIBRARY to {system / MAIN}" in finding(report, "split-install").cure
    assert files_in(report, system)[GRAPH] == (ours.version, "loaded")
    assert [files_in(report, ours.folder)[name][1] for name in (MAIN, GRAPH)] == ["loaded", "unused"]


def test_cudnn_8(examine, cudnn8):
    installed, named = examine(
        """
        describe(("NVIDIA L4", (8, 9)), driver=(12, 4))
        hide_installs()
        sys.path.append(site)
        doctor()
        doctor(main)
        """,
        site=cudnn8.folder.parents[2],
        main=cudnn8.main,
    )
    assert f"found only {cudnn8.main}" in finding(installed, "no-cudnn").message
    assert finding(installed, "no-cudnn").command.startswith('pip install --upgrade "nvidia-cudnn-cu12>=9.1,<10" ')
    assert files_in(installed, cudnn8.folder) == {file.name: (cudnn8.version, "shadowed") for file in cudnn8.files}
    assert_refused(named, f"{cudnn8.main} is cuDNN 8", "unset CUDNN_PY_LIBRARY")


def test_no_cudnn_is_cured_by_the_one_for_this_gpu_and_driver(examine):
    pascal, hopper, kepler = examine("""
        hide_installs()
        for gpu, driver in [((6, 1), (13, 0)), ((9, 0), (13, 0)), ((3, 7), (12, 0))]:
            describe(("GPU", gpu), driver=driver)
            doctor()
    """)
    assert finding(pascal, "no-cudnn").command == (
        'pip install --upgrade "nvidia-cudnn-cu12>=9.1,<9.11" nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12 '
        "nvidia-cuda-runtime-cu12"
    )
    assert finding(hopper, "no-cudnn").command.startswith('pip install --upgrade "nvidia-cudnn-cu13>=9.1,<10" ')
    assert finding(kepler, "no-cudnn").command is None and kepler.recommended is None
    assert (hopper.ok, hopper.files, hopper.trials, hopper.gpus[0]["supported"]) == (False, [], [], None)


def test_the_variable_names_nothing(examine, ours, tmp_path):
    (report,) = examine("describe(); doctor(path)", path=tmp_path / "absent")
    assert_refused(report, "does not exist", "unset CUDNN_PY_LIBRARY")
    assert files_in(report, ours.folder)[MAIN] == (ours.version, "shadowed")


@pytest.mark.parametrize("whole", [True, False], ids=["still whole", "damaged"])
def test_the_cu12_and_cu13_wheels_together(examine, ours, plain, tmp_path, whole):
    folder = ours.link_as_wheel(tmp_path, without=[] if whole else [OPS])
    ours.record(tmp_path, "nvidia_cudnn_cu13")
    alone, beside_framework = examine(
        """
        describe()
        doctor(folder)
        os.mkdir(info)
        with open(info + "/METADATA", "w") as file:
            file.write(metadata)
        doctor(folder)
        """,
        folder=folder,
        info=tmp_path / "framework-1.dist-info",
        metadata="Name: framework\nRequires-Dist: nvidia-cudnn-cu12; extra == 'a'\nRequires-Dist: nvidia_cudnn_cu13>9",
    )
    uninstall = "pip uninstall -y nvidia-cudnn-cu12 nvidia-cudnn-cu13 && pip install"
    found = finding(alone, "two-wheels")
    assert found.severity == ("warning" if whole else "error")
    kept = plain.cuda_version[0] if whole else 12
    assert found.command.startswith(f'unset CUDNN_PY_LIBRARY && {uninstall} --upgrade "nvidia-cudnn-cu{kept}>')
    found = finding(beside_framework, "two-wheels")
    assert "framework needs" in found.cure and found.command == f"{uninstall} nvidia-cudnn-cu13=={ours.dotted}"
    assert whole or finding(beside_framework, "load-failed").command == found.command


def test_a_wheel_that_was_shipped_without_a_sub_library(examine, ours, tmp_path):
    name = "libcudnn_engines_tensor_ir.so.9"
    if not (ours.folder / name).exists():
        pytest.skip(f"cuDNN {ours.dotted} has no {name}")
    folder = ours.link(tmp_path / "nvidia/cudnn/lib", without=[name])
    ours.record(tmp_path, "nvidia_cudnn_cu13", omit=[name])
    (report,) = examine("describe(); linux.LINKER_CACHE = os.devnull; doctor(folder)", folder=folder)
    assert name in finding(report, "omitted-sub-library").message
    assert report.cudnn is not None


def test_a_cudnn_that_aborts(examine, ours, tmp_path):
    """Without the loader's checks, a main library that finds no sub-library ends the process."""
    main = tmp_path / MAIN
    main.write_bytes(ours.main.read_bytes())
    (report,) = examine(
        """
        def unchecked():
            ctypes.CDLL(main).cudnnGetVersion()
            raise LibraryError("this machine has another cuDNN")
        describe(("NVIDIA L4", (8, 9)))
        probes.libraries = unchecked
        doctor(main)
        """,
        main=main,
    )
    if "load-failed" in codes(report):
        pytest.skip("the linker knows another cuDNN, whose sub-libraries the main library takes")
    found = finding(report, "load-crashed")
    assert "was ended by signal" in found.message
    assert "Reinstall cuDNN" in found.cure
    assert not report.ok and report.gpus[0]["name"] == "NVIDIA L4"


def test_a_cudnn_that_hangs(examine, ours, tmp_path):
    """Opening a pipe blocks, as a file on a dead network drive does."""
    folder = ours.link_as_wheel(tmp_path, without=[OPS])
    try:
        os.mkfifo(folder / OPS)
    except OSError as error:
        pytest.skip(f"this file system has no named pipes: {error}")
    (report,) = examine("describe(); doctor(folder, timeout=1)", folder=folder)
    if "load-failed" in codes(report):
        pytest.skip("named pipes do not block on this file system")
    found = finding(report, "load-hung")
    assert "no answer in 1 s" in found.message and found.command == reinstall(ours)
    assert not report.ok


def test_in_a_conda_environment_the_cures_use_conda_unless_cudnn_is_a_wheel(examine, ours, plain, tmp_path):
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/cuda-bindings-13.2.0-h0_0.json").touch()
    nothing, own, wheel = examine(
        """
        describe(("NVIDIA L4", (8, 9)), driver=(12, 4))
        described = described._replace(bindings_major=13)
        hide_installs()
        sys.prefix = prefix
        doctor()
        doctor(own)
        doctor(wheel)
        """,
        prefix=tmp_path,
        own=ours.link(tmp_path / "lib64/cudnn"),
        wheel=ours.link_as_wheel(tmp_path / "site"),
    )
    install = f'conda install --prefix "{tmp_path}" --channel conda-forge'
    assert finding(nothing, "no-cudnn").command == f'{install} "cudnn>=9.1,<10" cuda-version=12'
    assert finding(nothing, "bindings-too-new").command == f"{install} cuda-bindings=12"
    assert_refused(own, "libcublasLt", f"{install} libcublas cuda-version={plain.cuda_version[0]}")
    assert finding(wheel, "load-failed").command.startswith("pip install ")
