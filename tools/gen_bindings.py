"""Record one cuDNN version's API from its headers and render cudnn_ctypes from all the records, or compare two."""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bindgen import actions, diff, headers, limits, output, records, report, wheels
from bindgen.model import MAJOR, Api, GeneratorError, Version, dotted
from bindgen.overlay import Overlay
from bindgen.usage import Usage

BINDINGS = Path(__file__).resolve().parent.parent / "bindings"


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="With none of --version, --headers and --diff, it reads the installed cuDNN's headers. It exits with 1 "
        "if --check finds a difference, if --diff finds an ABI break, or if the records hold one that overlay.toml "
        "does not accept; and with 2 if the input can't be used.",
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--version", metavar="X", help="fetch this release with pip: 9.19, 9.19.0, 9.19.0.56 or newest")
    source.add_argument(
        "--headers", type=Path, metavar="PATH", help="the folder with cudnn.h, an install prefix, a wheel or an archive"
    )
    source.add_argument(
        "--diff",
        nargs=2,
        metavar=("OLD", "NEW"),
        help="write nothing; compare two APIs, each a recorded version, a record's file or what --headers takes",
    )
    parser.add_argument("--check", action="store_true", help="write nothing; fail if any file would change")
    parser.add_argument(
        "--bindings",
        type=Path,
        default=BINDINGS,
        metavar="DIR",
        help="the folder with overlay.toml, api/ and cudnn_ctypes/ (default: this checkout's)",
    )
    args = parser.parse_args(argv)
    if args.diff and args.check:
        parser.error("argument --check: not allowed with argument --diff")
    return args


def _fetch(text: str) -> Api:
    start = wheels.wanted(text, MAJOR)
    if start[0] != MAJOR:
        raise GeneratorError(f"--version is {text}, but the bindings are for cuDNN {MAJOR}; --diff takes any wheel")
    headers.need_libclang()
    wheel = wheels.resolve(start)
    print(f"Fetching {wheel.pin} ...", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        api = headers.read(wheels.download(wheel, Path(folder)))
    if api.version != wheel.version[:3]:
        raise GeneratorError(f"{wheel.pin} holds the headers of cuDNN {dotted(api.version)}")
    return api


def _operand(text: str, bindings: Path) -> Api:
    """One side of --diff. A version means its record, even if a folder has that name."""
    path, numbers = Path(text), wheels.numbers(text)
    if numbers is None:
        return records.load(path) if path.suffix == ".json" else headers.read(path)
    apis = records.load_all(bindings / "api")
    if matches := [version for version in apis if version[: len(numbers)] == numbers[:3]]:
        return apis[max(matches)]
    raise GeneratorError(
        f"cuDNN {text} has no record; {bindings / 'api'} has {', '.join(map(dotted, sorted(apis))) or 'none'}. "
        f"Give the path of its headers, or of its wheel: pip download --no-deps 'nvidia-cudnn-cu12=={text}.*'"
    )


def _compare(old: Api, new: Api, bindings: Path) -> int:
    differences, usage = diff.compare(old, new), Usage(bindings.resolve().parent)
    print(report.to_do([*actions.for_breaks(differences, usage), *actions.for_additions(differences)]), end="\n\n")
    print(report.markdown(old.version, new.version, differences, usage))
    return int(any(entry.breaks for entry in differences))


def _report(api: Api, recorded: dict[Version, Api], overlay: Overlay, bindings: Path) -> tuple[int, int]:
    """Print what to do and what changed, if anything. Returns the numbers of open ABI breaks and of other actions.

    All the records are compared, so that a break stays in every report until the overlay accepts it.
    """
    apis = recorded | {api.version: api}
    steps = [(apis[old], apis[new]) for old, new in itertools.pairwise(sorted(apis))]
    if api.version in recorded:  # another build of the same version
        steps.append((recorded[api.version], api))
    breaks = [entry for step in steps for entry in diff.compare(*step) if entry.breaks and not overlay.accepts(entry)]
    earlier = [version for version in recorded if version <= api.version]
    before = recorded[max(earlier)] if earlier else api
    if before == api and not breaks:
        return 0, 0

    usage = Usage(bindings.resolve().parent)
    additions = [*actions.for_additions(diff.compare(recorded[max(recorded)], apis[max(apis)]))]
    print(report.to_do([*actions.for_breaks(breaks, usage), *additions]), end="\n\n")
    if before != api:
        print(report.markdown(before.version, api.version, diff.compare(before, api), usage), end="\n\n")
    return len(breaks), len(additions)


def _generate(args: argparse.Namespace) -> int:
    bindings, check = args.bindings, args.check
    overlay, recorded = Overlay(bindings), records.load_all(bindings / "api")  # before any download
    api = headers.read(args.headers or headers.installed()) if args.version is None else _fetch(args.version)
    limits.check(api)
    apis = recorded | {api.version: api}
    changes = output.pending_changes(bindings, output.expected_files(bindings, apis.values()))
    if not check:
        output.apply(changes)

    breaks, additions = _report(api, recorded, overlay, bindings)
    for change in changes:
        print(f"{change.problem if check else change.action}: {change.path}")
    if check and changes:
        print(f"Regeneration is due: run this command without --check (cuDNN {dotted(api.version)}).")
        return 1
    state = f"read cuDNN {dotted(api.version)}; the bindings declare {dotted(max(apis))}"
    if breaks or additions:
        print(f'Not finished: {state}. See "To do" above{", which has an ABI break" if breaks else ""}.')
    else:
        print(f"Up to date: {state}.")
    return int(breaks > 0)


def main(argv: Sequence[str] | None = None) -> int:
    args = _arguments(argv)
    try:
        if args.diff:
            old, new = (_operand(text, args.bindings) for text in args.diff)
            return _compare(old, new, args.bindings)
        return _generate(args)
    except (GeneratorError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
