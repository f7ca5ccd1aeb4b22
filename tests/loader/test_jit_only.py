"""A JIT-only cuDNN loads, says what it lacks, and is kept apart from any full one."""

from pathlib import Path

from cudnn_py.loader import search

from .installs import GRAPH, MAIN, cudnn_files

ENGINES = "libcudnn_engines_runtime_compiled.so.9"


def test_it_loads_without_cublas_and_refuses_what_it_lacks_before_the_call(run, jit):
    (outcome,) = run(
        """
        linux.LINKER_CACHE, names.system_folders = os.devnull, tuple  # the system may have a full one
        os.environ["CUDNN_PY_LIBRARY"] = folder
        import cudnn_ctypes
        from cudnn_py import NotSupportedError, _foreign, raw
        from cudnn_py.loader.identity import build_identity
        refusals = {}
        for name in cudnn_ctypes.PROTOTYPES:
            try:
                _foreign.function(name)
            except NotSupportedError as error:
                refusals[name] = str(error)
        report(
            jit_only=load().jit_only, cuda=load().cuda_version[0], identity=build_identity()[0], refusals=refusals,
            version=raw.cudnnGetVersion(), unavailable=str(_foreign.failure("cudnnBackendFinalize", 3009)),
        )
        """,
        folder=jit.folder,
    )
    assert outcome.jit_only is True and tuple(outcome.identity) == jit.version
    assert not any("cublas" in path for path in outcome.mapped)
    assert {"cudnnCreate", "cudnnSetStream", "cudnnBackendExecute", "cudnnSetCallback"}.isdisjoint(outcome.refusals)
    lacking = ("cudnnCreateTensorDescriptor", "cudnnConvolutionForward", "cudnnRNNForward")
    for message in [*map(outcome.refusals.get, lacking), outcome.unavailable]:
        assert "JIT-only" in message and f"nvidia-cudnn-cu{outcome.cuda}" in message and "\n" not in message


def test_it_is_found_only_where_there_is_no_full_one(run, jit, ours, tmp_path):
    archive = ours.link(tmp_path / "lib")
    alone, beside = run(
        """
        from cudnn_py.loader.search import installed_cudnn
        hide_installs()
        sys.path.append(site)
        report(path=str(installed_cudnn()))
        os.environ["CUDNN_PATH"] = root
        report(path=str(installed_cudnn()))
        """,
        site=jit.link_as_wheel(tmp_path / "site", "nvidia_cudnn_jit_cu12").parents[2],
        root=tmp_path,
    )
    assert (alone.path, beside.path) == (str(tmp_path / "site/nvidia/cudnn_jit/lib" / MAIN), str(archive / MAIN))


def test_a_full_one_that_lost_its_files_is_not_taken_for_it(run, ours, tmp_path):
    lost = [file.name for file in ours.files if file.name not in (MAIN, GRAPH, ENGINES)]
    wheel, conda = ours.link_as_wheel(tmp_path / "site", without=lost), ours.link(tmp_path / "conda/lib", lost)
    assert search.is_jit_only(conda) and not search.is_jit_only(ours.link(tmp_path / "archive", lost[1:]))
    (tmp_path / "conda/conda-meta").mkdir()
    record = tmp_path / "conda/conda-meta/libcudnn-jit-9.19.0.56-h0_0.json"
    record.touch()
    assert search.is_jit_only(conda)
    record.rename(record.with_name("libcudnn-9.19.0.56-h0_0.json"))
    outcomes = run("attempt(wheel); attempt(conda)", wheel=wheel, conda=conda)
    for outcome, package in zip(outcomes, ("nvidia-cudnn-cu12==", " libcudnn=9.19.0.56"), strict=True):
        assert "libcudnn_ops.so.9 is missing" in outcome.error and package in outcome.error


def test_a_broken_one_is_cured_by_its_own_wheel(run, jit, tmp_path):
    folder = jit.link_as_wheel(tmp_path, "nvidia_cudnn_jit_cu12", without=[ENGINES])
    (outcome,) = run("attempt(folder)", folder=folder)
    assert f"{folder / ENGINES} is missing" in outcome.error
    assert outcome.error.endswith(f"--no-deps nvidia-cudnn-jit-cu12=={jit.dotted}")


def test_it_may_not_take_the_files_that_it_lacks_from_another(run, jit, ours):
    (on_path,) = run("attempt(folder)", folder=jit.folder, linker_path=ours.folder)
    assert f"would load {ours.folder}" in on_path.error and cudnn_files(on_path) == set()
    (loaded,) = run("ctypes.CDLL(main); attempt(folder)", main=ours.main, folder=jit.folder)
    assert f"has already loaded {ours.main}" in loaded.error


def test_its_variable_keeps_it_apart_from_a_full_one_whose_engines_it_then_leaves_alone(run, jit, ours, tmp_path):
    older = ours.link(tmp_path / "older", without=["libcudnn_engines_tensor_ir.so.9"])
    refused, configured = run(
        """
        attempt(folder)
        os.environ["CUDNN_LIB_CONFIG"] = "GRAPH_JIT_ONLY"
        load().cdll.cudnnCreate(ctypes.byref(ctypes.c_void_p()))
        report()
        """,
        folder=jit.folder,
        linker_path=older,
    )
    assert "CUDNN_LIB_CONFIG to GRAPH_JIT_ONLY" in refused.error
    assert {Path(path).parent for path in cudnn_files(configured)} == {jit.folder}
