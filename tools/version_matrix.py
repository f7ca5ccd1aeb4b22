"""Run the tests that need no GPU against real cuDNN wheels.

Arguments after `--` go to pytest. This environment supplies pytest and the other dependencies, and is not changed.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

from bindgen import records, wheels
from bindgen.installs import Installs
from bindgen.model import MAJOR, GeneratorError, Version, dotted
from bindgen.wheels import Wheel

ROOT = Path(__file__).resolve().parent.parent
RELEASES = ["9.1.0", "9.10.2", "9.19.0:cu13", wheels.NEWEST]
OLDEST = "oldest"

# The loader's tests build broken installs from these, and the generator's tests compare their headers.
_OTHERS_VARIABLE = "CUDNN_PY_TEST_RELEASES"
_OTHERS = [Wheel((9, 1, 0, 70), 12), Wheel((8, 9, 7, 29), 12)]
_PROBE = "from cudnn_py import loader; library = loader.load(); print(*library.version, library.cuda_version[0])"


class _Outcome(NamedTuple):
    passed: bool
    seconds: float


def _arguments(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "releases",
        nargs="*",
        default=RELEASES,
        metavar="RELEASE",
        help=f"a version, oldest or newest, with :cu13 for that build (default: {' '.join(RELEASES)})",
    )
    parser.add_argument(
        "--installs", type=Path, metavar="DIR", help="keep the wheels' installs here, and reuse those that are there"
    )
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="test this many releases at once")
    end = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse_args(argv[:end])
    if args.jobs < 1:
        parser.error(f"--jobs is {args.jobs}, but must be at least 1")
    return args, list(argv[end + 1 :])


def _choose(release: str, installs: Installs) -> Wheel:
    text, _, build = release.partition(":")
    builds = {"": wheels.CUDA_MAJORS, **{f"cu{cuda}": (cuda,) for cuda in wheels.CUDA_MAJORS}}
    if build not in builds:
        raise GeneratorError(f"the build in {release} must be one of {', '.join(filter(None, builds))}")
    start = wheels.wanted(RELEASES[0] if text == OLDEST else text, MAJOR)
    if start[0] != MAJOR:
        raise GeneratorError(f"the release is {release}, but cudnn_py needs cuDNN {MAJOR}")
    at_hand = installs.at_hand(start, builds[build][0]) if len(start) >= 3 else None  # "newest" must be asked
    return at_hand or wheels.resolve(start, builds[build])


def _passes(wheel: Wheel, installs: Installs, pytest_arguments: list[str], log: IO[str] | None) -> bool:
    paths = [*installs.path_for(wheel), ROOT, ROOT / "bindings", os.environ.get("PYTHONPATH")]
    env = {name: value for name, value in os.environ.items() if name != "CUDNN_PY_LIBRARY"}
    env["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    if _OTHERS_VARIABLE not in env:
        env[_OTHERS_VARIABLE] = os.pathsep.join(str(installs.folder_of(other)) for other in _OTHERS)

    probe = subprocess.run([sys.executable, "-c", _PROBE], env=env, cwd=ROOT, capture_output=True, text=True)
    if probe.stdout.split() != [*map(str, wheel.version[:3]), str(wheel.cuda)]:
        found = probe.stdout + probe.stderr
        print(f"{wheel.pin} did not load. The version and CUDA that did, or the error:\n{found}", file=log)
        return False
    command = [sys.executable, "-m", "pytest", "-m", "not gpu", *pytest_arguments]
    return subprocess.run(command, env=env, cwd=ROOT, stdout=log, stderr=log).returncode == 0


def run(
    releases: Sequence[str], installs: Installs, recorded: Version, pytest_arguments: list[str], jobs: int = 1
) -> int:
    """Test each release, and sum up. `recorded` is the version of the newest record.

    The verdict depends on the checkout alone, not on what NVIDIA has shipped since. So a failure on a release that is
    newer than every record does not count, and the newest recorded release is tested in its place.
    """

    def test(wheel: Wheel) -> _Outcome:
        started, heading = time.monotonic(), f"\n#### {wheel.pin}"
        if jobs == 1:
            print(heading, flush=True)
            return _Outcome(_passes(wheel, installs, pytest_arguments, None), time.monotonic() - started)
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            passed = _passes(wheel, installs, pytest_arguments, log)
            log.seek(0)
            print(f"{heading}\n{log.read()}", flush=True)
        return _Outcome(passed, time.monotonic() - started)

    chosen = list(dict.fromkeys(_choose(release, installs) for release in releases))
    with ThreadPoolExecutor(jobs) as pool:
        outcomes = dict(zip(chosen, pool.map(test, chosen), strict=True))
    excused = [wheel for wheel in chosen if wheel.version[:3] > recorded and not outcomes[wheel].passed]
    if excused and all(wheel.version[:3] != recorded for wheel in chosen):
        substitute = _choose(dotted(recorded), installs)
        outcomes[substitute] = test(substitute)

    print()
    for wheel, (passed, seconds) in outcomes.items():
        verdict = "passed" if passed else "FAILED, which counts once it is recorded" if wheel in excused else "FAILED"
        print(f"{wheel.pin:<30} {seconds:4.0f} s  {verdict}")
    newest = max(wheel.version[:3] for wheel in chosen)
    if newest > recorded:
        print(
            f"\nRegeneration is due: cuDNN {dotted(newest)} is out, and the newest record is {dotted(recorded)}. "
            "See docs/maintaining/new_release.md."
        )
    return int(any(not passed and wheel not in excused for wheel, (passed, _) in outcomes.items()))


def main(argv: Sequence[str]) -> int:
    """Exit with 0 on success, 1 if tests failed, and 2 if a release can't be had."""
    args, pytest_arguments = _arguments(argv)
    try:
        with contextlib.nullcontext(args.installs) if args.installs else tempfile.TemporaryDirectory() as folder:
            installs = Installs(Path(folder).absolute(), ROOT / "pyproject.toml")
            recorded = max(records.load_all(ROOT / "bindings" / "api"))
            return run(args.releases, installs, recorded, pytest_arguments, args.jobs)
    except (GeneratorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
